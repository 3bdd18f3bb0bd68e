"""Writes a node's rules as an Ocean `resources` list."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Required, TypedDict

from headroom.common import units
from integrations.ocean.resources import BUILT_IN, BYTES_FROM
from nodes.records import NodeSpec
from policies.rules.document import PolicyDocument
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import FeasibleRegion
from policies.rules.kinds.bounds import Maximum
from policies.rules.kinds.quotas import Per
from policies.rules.kinds.ratios import Ratio
from policies.rules.node_size import NodeSize
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.reasons import Code
from policies.rules.registry import VALUE_FIELDS
from policies.rules.relaxing import relaxed
from policies.rules.scope import Subject
from policies.rules.sentences import chain_sentences

UNSUPPORTED_KEYS = (
    "keep_per_idle_gpu",
    "skus",
    *(key for key in VALUE_FIELDS if key != "max_duration"),
    "valid_until",
    "lending",
)
ALMOST_ZERO = 0.001
"""This stands for none of cpu, ram or disk, since Ocean 3.2 reads 0 there as the whole machine."""
JOB_SCOPE_KEYS = ("apps", "tiers", "users", "groups")


class ExportedResource(TypedDict, total=False):
    """An entry of Ocean's `resources` list, with bare amounts."""

    id: Required[str]
    type: str
    total: float
    min: float
    max: float
    constraints: list[dict[str, Any]]


@dataclass(frozen=True)
class OceanExport:
    resources: list[ExportedResource]
    notes: list[str]


def export(
    node: NodeSpec,
    documents: Sequence[PolicyDocument],
    *,
    app: str,
    now: float,
    origins: Mapping[str, str] | None = None,
) -> OceanExport:
    """Return the list for the enforced policies that bind any user's job of that app, since Ocean has only one."""
    chosen = []
    notes = []
    for document in documents:
        ruleset = Ruleset.read(document, (origins or {}).get(document["name"], ""))
        if not (ruleset.in_force(now) and ruleset.covers_node(node)):
            continue
        if ruleset.mode != ENFORCE:
            notes.append(f"{ruleset.name} is left out: its mode is {ruleset.mode}, and Ocean only enforces.")
        elif ruleset.covers_subject(Subject(app=app)):
            chosen.append(ruleset)
            notes += (f"{ruleset.name}: {note}" for note in _inexpressible(document))
        else:
            notes.append(f"{ruleset.name} is left out: it is only for some jobs ({', '.join(_job_scopes(document))}).")
    policy = EffectivePolicy(relaxed(chosen), node.overhead, NodeSize.of(node.allocatable))
    totals = _totals(node, policy)
    ratios = [ratio for ratio in policy.region.ratios if not ratio.leaves]
    region = FeasibleRegion([*policy.region.minimums.values(), *policy.region.maximums.values(), *ratios])
    bounded = region.plus(Maximum(None, name, totals.get(name, 0), Code.EXCEEDS_NODE) for name in region.resources)
    if chain := bounded.contradiction({}):
        notes.append(f"No job is legal on {node.name}, so the list allows no CPU. {' '.join(chain_sentences(chain))}")
        region = FeasibleRegion([Maximum(None, units.CPU, 0)])
    named = {
        *region.minimums,
        *region.maximums,
        *(name for ratio in region.ratios for name in (ratio.parent, ratio.resource)),
    }
    resources = [_entry(name, totals.get(name, 0), region) for name in units.ordered({*named, *totals, units.DISK})]
    for entry in resources:
        notes += _fit_to_ocean(entry, node)
    return OceanExport(resources, notes + list(_caveats(totals, region)))


def _fit_to_ocean(entry: ExportedResource, node: NodeSpec) -> list[str]:
    """Rewrite what Ocean 3.2 would read otherwise when it starts, and return notes on what does not survive."""
    name = entry["id"]
    if name not in BUILT_IN:
        if entry.get("max") == 0:  # Ocean replaces a max of 0 with the total.
            entry["total"] = 0
        return []
    notes = []
    if "constraints" in entry:
        notes.append(
            f"Ocean 3.2 drops the constraints on {name} when it starts, so it will not enforce them. It keeps those"
            " on cards, and those in a free block."
        )
    if not node.allocatable.get(name):
        del entry["total"]
        if name == units.DISK:
            entry["total"] = 1
            notes.append(f"Ocean 3.2 demands a disk, and {node.name} has none here. Replace its total of 1 GiB.")
    for word in ("total", "max"):
        if entry.get(word) == 0:
            entry[word] = ALMOST_ZERO
            notes.append(f"Ocean 3.2 reads {word}: 0 for {name} as no limit, so {ALMOST_ZERO} is written instead.")
    return notes


def _job_scopes(document: Mapping[str, Any]) -> list[str]:
    """Return the fields by which a policy picks out jobs, such as `except.users`."""
    return [
        f"{side}.{key}" for side in ("applies_to", "except") for key in JOB_SCOPE_KEYS if key in document.get(side, {})
    ]


def _inexpressible(document: PolicyDocument) -> Iterator[str]:
    for entry in document.get("resources", []):
        yield from (f"Ocean cannot express {key} (of {entry['id']})." for key in ("step", "default") if key in entry)
        for constraint in entry.get("constraints", []):
            place = f"of {constraint['id']}, under {entry['id']}"
            yield from (f"Ocean cannot express {key} ({place})." for key in ("default", "leave") if key in constraint)
        if "min_real" in entry:
            yield f"min_real (of {entry['id']}) is written as a min, with the node's overhead added."
    yield from (f"Ocean cannot express {key}." for key in UNSUPPORTED_KEYS if document.get(key, False) is not False)
    for per in sorted({quota["per"] for quota in document.get("quotas", [])} - {Per.NODE.value}):
        yield f"Ocean cannot express quotas per {per}."
    if "job_limits" in document:
        yield "The list cannot express job_limits. An environment's maxJobs limits all its jobs together."
    if "max_duration" in document:
        yield f"The list cannot express max_duration. Set maxJobDuration to {document['max_duration']} beside it."
    for scope in _job_scopes(document):
        if scope != "applies_to.apps":
            yield f"Ocean cannot express {scope}, so these rules will bind every job."


def _totals(node: NodeSpec, policy: EffectivePolicy) -> units.Amounts:
    totals = dict(node.allocatable)
    for quota in policy.quotas:
        if quota.per == Per.NODE and quota.resource in totals:
            totals[quota.resource] = min(totals[quota.resource], quota.limit(node.allocatable, node.capacity))
    return totals


def _entry(name: str, total: int, region: FeasibleRegion) -> ExportedResource:
    entry: ExportedResource = {"id": name, "type": name, "total": units.bare(name, total)}
    if name in region.minimums:
        entry["min"] = units.bare(name, region.minimums[name].limit)
    constraints = _constraints([ratio for ratio in region.ratios if ratio.parent == name])
    if any(each.get("min", 0) > each.get("max", each.get("min", 0)) for each in constraints):
        return entry | {"max": 0}  # Two policies' constraints leave no job that takes any of it.
    if name in region.maximums and not _would_be_bytes(name, Fraction(region.maximums[name].limit, units.scale(name))):
        entry["max"] = units.bare(name, region.maximums[name].limit)
    return entry | {"constraints": constraints} if constraints else entry


def _constraints(ratios: Sequence[Ratio]) -> list[dict[str, Any]]:
    """Return the ratios as constraints. Of several bounds on the same thing, the tightest stands."""
    tightest: dict[tuple[str, bool], dict[str, Fraction]] = {}
    for ratio in ratios:
        if not (ratio.upper and _would_be_bytes(ratio.resource, ratio.written)):
            bounds = tightest.setdefault((ratio.resource, ratio.per_unit), {})
            key, tighter = ("max", min) if ratio.upper else ("min", max)
            bounds[key] = tighter(ratio.written, bounds.get(key, ratio.written))
    return [
        {"id": resource}
        | {key: units.plain(bounds[key]) for key in ("min", "max") if key in bounds}
        | ({} if per_unit else {"perUnit": False})
        for (resource, per_unit), bounds in tightest.items()
    ]


def _would_be_bytes(resource: str, bare: Fraction) -> bool:
    """Return whether a size is so large that it binds on no node, and a reader would take it for bytes."""
    return resource in units.SIZES and bare >= BYTES_FROM


def _caveats(totals: units.Amounts, region: FeasibleRegion) -> Iterator[str]:
    if any(not ratio.per_unit for ratio in region.ratios):
        yield "per_unit is written as perUnit, which Ocean 3.2 does not know: it would read that bound as a ratio."
    if totals.get(units.GPU):
        yield (
            "The cards are one resource, gpu, that still needs its init block. If you list them one by one,"
            " give each card's ratios aggregate: true."
        )

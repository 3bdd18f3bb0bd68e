"""Finds what is wrong with a policy, by itself or beside the others, before it is saved."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial, reduce
from itertools import product
from operator import and_
from typing import Any

from headroom.common.names import Names
from headroom.common.units import CARD, CPU, GPU, Amounts, describe, scale, title
from nodes.records import NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import Chain, ExtremeRequest, FeasibleRegion, violations
from policies.rules.kinds.bounds import Maximum
from policies.rules.kinds.ratios import Ratio, UnitDefault
from policies.rules.node_classes import NodeClass
from policies.rules.node_size import NO_SIZE, NodeSize
from policies.rules.policy import ENFORCE, WARN, Ruleset
from policies.rules.reasons import Code
from policies.rules.relaxing import exceptions_by_policy, relaxed, shared_rules
from policies.rules.scope import TIERS, Subject
from policies.rules.sentences import chain_sentences, counted, listing

MADE_UP = "\0"
"""No policy can list this as an app or a user."""


@dataclass(frozen=True)
class PolicyFinding:
    code: str
    message: str


def contradiction(ruleset: Ruleset) -> str | None:
    """Name the rules that together leave no legal job of any size, unless that is a deliberate ban."""
    chain = _clash(_with_quotas([ruleset], {}), {}) or _clash(_on_any_node(ruleset), {})
    return None if chain is None else f"No job of any size satisfies these rules together: {_in_words(chain)}"


def review(ruleset: Ruleset, fleet: Sequence[NodeClass], others: Sequence[Ruleset], now: float) -> list[PolicyFinding]:
    """Review a policy on the node classes that it covers, beside the other policies in force, in order of name."""
    findings = list(_by_itself(ruleset, now))
    if not fleet:
        findings.append(PolicyFinding("no_nodes", "Its scope matches no node."))
    elif contradiction(ruleset) is None:
        findings += _on_the_fleet(ruleset, fleet, others)
    return findings


def review_exception(ruleset: Ruleset, saved: Sequence[Ruleset], now: float) -> Iterator[PolicyFinding]:
    """Say why a policy that relaxes another would not, or not as far as it says. `saved` has all the others."""
    if not ruleset.relaxes:
        return
    draft = replace(ruleset, mode=ENFORCE)
    by_policy = exceptions_by_policy([draft, *saved])
    target = next((policy for policy, exceptions in by_policy.items() if draft in exceptions), None)
    if target is None:
        text = f"It relaxes nothing: no policy written here is named {ruleset.relaxes}. Its own rules still bind."
        yield PolicyFinding("relaxes_nothing", text)
        return
    if not shared_rules(ruleset, target):
        text = f"It relaxes nothing: {target.name} has none of its rules, with the same key, resource and “per”."
        yield PolicyFinding("relaxes_nothing", text)
    elif ruleset.mode == WARN:
        yield PolicyFinding("relaxes_nothing", f"It relaxes {target.name} only once it is enforced.")
    for other in by_policy[target]:
        if other is not draft and other.in_force(now) and shared_rules(ruleset, other) and common_subject(draft, other):
            text = f"{other.name} is an exception to the same rule. Where both apply, the stricter one holds."
            yield PolicyFinding("two_exceptions", text)


def _by_itself(ruleset: Ruleset, now: float) -> Iterator[PolicyFinding]:
    region = _with_quotas([ruleset], {})
    if ruleset.valid_until is not None and ruleset.valid_until < now:
        yield PolicyFinding("lapsed", "Its end date has passed, so it counts as off.")
    if common_subject(ruleset, ruleset) is None:
        yield PolicyFinding("no_jobs", "Its exceptions leave no job that it applies to.")
    if problem := contradiction(ruleset):
        yield PolicyFinding("unsatisfiable", problem)
        return
    chain = _clash(region, {GPU: 1}) or _clash(_on_any_node(ruleset), {GPU: 1})
    if chain and not _bans(region, CPU) and not region.sku_lists:
        yield PolicyFinding("no_gpu_jobs", f"No job with a GPU satisfies these rules together: {_in_words(chain)}")
    for name, amount in ruleset.defaults.items():
        if not _bans(region, CPU) and not region.minimal({name: amount}, {name: amount}):
            yield PolicyFinding("unused_default", f"The default of {describe(name, amount)} breaks its own rules.")
    for default in ruleset.unit_defaults:
        if broken_by := _bounds_against(default, ruleset):
            text = f"A default breaks its own rules, and is moved to fit them: {_in_words((default, *broken_by))}"
            yield PolicyFinding("unused_default", text)
    for name, sku in ruleset.skus.items():
        if not region.minimal(sku, sku):
            broken = [reason.rule for reason in violations(region.rules, sku)]
            yield PolicyFinding("illegal_sku", f"SKU “{name}” breaks its own rules: {_in_words(tuple(broken))}")


def _on_any_node(ruleset: Ruleset) -> FeasibleRegion:
    """Return the region of the policy's percentages on a made-up node. They clash on every node or on none."""
    size = NodeSize.of({name: 1000 * scale(name) for name in ruleset.sized_by})
    return FeasibleRegion(EffectivePolicy([ruleset], {}, size).relative_ratios)


def _bounds_against(default: UnitDefault, ruleset: Ruleset) -> list[Any]:
    """Return the bounds that a constraint's default breaks, of those that are written in the same way as it is."""
    relative = [(ratio, ratio.percent) for ratio in ruleset.relative_ratios if not ratio.leaves]
    fixed = [(ratio, ratio.written) for ratio in ruleset.rules_of(Ratio) if ratio.per_unit == default.per_unit]
    return [
        ratio
        for ratio, bound in (relative if default.relative else fixed)
        if (ratio.parent, ratio.resource) == (default.parent, default.resource)
        and (default.written > bound if ratio.upper else default.written < bound)
    ]


def _on_the_fleet(ruleset: Ruleset, fleet: Sequence[NodeClass], in_force: Sequence[Ruleset]) -> list[PolicyFinding]:
    classes_by_finding: dict[PolicyFinding, dict[int, NodeClass]] = {}
    met_together = cache(partial(_policies_met_together, ruleset))
    regions: dict[tuple, tuple[FeasibleRegion, PolicyFinding | None]] = {}
    for node_class in fleet:
        node = node_class.example
        covering = tuple(other for other in in_force if other.covers_node(node))
        for others in met_together(covering):
            has_gpus = bool(node.allocatable.get(GPU))
            size = NodeSize.of(node.allocatable, ruleset.sized_by.union(*(other.sized_by for other in others)))
            key = (others, has_gpus, size, *node.overhead.items())
            if key not in regions:
                region = _with_quotas([replace(ruleset, mode=ENFORCE), *others], node.overhead, size)
                regions[key] = region, _between_policies(ruleset, region, has_gpus=has_gpus)
            region, finding = regions[key]
            if finding := finding or _against_the_node(ruleset, region, node):
                classes_by_finding.setdefault(finding, {})[node.id] = node_class
        if _escapable(ruleset, covering):
            text = "A job names its own app, and no policy limits one that makes up another name."
            classes_by_finding.setdefault(PolicyFinding("made_up_app", text), {})[node.id] = node_class
    return [
        replace(found, message=f"{_where(list(classes.values()))}: {found.message}")
        for found, classes in classes_by_finding.items()
    ]


def _between_policies(ruleset: Ruleset, region: FeasibleRegion, *, has_gpus: bool) -> PolicyFinding | None:
    for low, jobs in (({}, "job"), ({GPU: 1}, "job with a GPU"))[: 1 + has_gpus]:
        chain = _clash(region, low) or ()
        others = sorted({rule.policy for rule in chain if rule.policy} - {ruleset.name})
        if others and any(rule.policy == ruleset.name for rule in chain):
            text = f"It clashes with {listing(others)}, and no {jobs} can satisfy them together. "
            return PolicyFinding("clash", text + " ".join(chain_sentences(_as_written(chain))))
        if not others and _as_written(chain) != chain:
            text = f"As its percentages come out there, no {jobs} satisfies these rules together: {_in_words(chain)}"
            return PolicyFinding("clash", text)
    return None


def _against_the_node(ruleset: Ruleset, region: FeasibleRegion, node: NodeSpec) -> PolicyFinding | None:
    allocatable = node.allocatable
    for resource, jobs in ((CPU, "job"), (GPU, "job with a GPU")):
        extremes = _least_with(region, resource) if allocatable.get(resource) else []
        lacking = [
            [name for name, amount in extreme.amounts.items() if amount > allocatable.get(name, 0)]
            for extreme in extremes
        ]
        for name in lacking[0] if lacking and all(lacking) else ():
            if any(rule.policy == ruleset.name for rule in extremes[0].why[name]):
                why = " ".join(chain_sentences(_as_written(extremes[0].why[name])))
                return PolicyFinding("too_small", f"There is too little {title(name)} for any legal {jobs}. {why}")
    return None


@lru_cache(maxsize=256)
def _least_with(region: FeasibleRegion, resource: str) -> list[ExtremeRequest]:
    return region.minimal({resource: 1}, {})


def _policies_met_together(ruleset: Ruleset, others: Sequence[Ruleset]) -> list[tuple[Ruleset, ...]]:
    """Return the sets of enforced policies that some job would meet together with this one."""
    enforced = [other for other in others if other.mode == ENFORCE]
    subjects = {subject for other in (ruleset, *enforced) if (subject := common_subject(ruleset, other))}
    sets = {tuple(other for other in enforced if other.covers_subject(subject)) for subject in subjects}
    return sorted(sets, key=lambda policies: [other.name for other in policies])


def common_subject(one: Ruleset, other: Ruleset) -> Subject | None:
    """Return the subject of a job that both policies cover, if there can be one."""

    def choices(key: str, anything: Sequence[str]) -> list[str]:
        lists = [listed for ruleset in (one, other) if (listed := getattr(ruleset.applies_to, key))]
        allowed = reduce(and_, lists) if lists else Names(anything)
        return sorted(allowed - getattr(one.exempt, key) - getattr(other.exempt, key), reverse=True)[:1]

    exempt = one.exempt.groups | other.exempt.groups
    groups = frozenset(group for ruleset in (one, other) for group in sorted(ruleset.applies_to.groups - exempt)[:1])
    for user, app, tier in product(choices("users", [MADE_UP]), choices("apps", [MADE_UP]), choices("tiers", TIERS)):
        subject = Subject(user, groups, app, tier)
        if one.covers_subject(subject) and other.covers_subject(subject):
            return subject
    return None


def _escapable(ruleset: Ruleset, others: Sequence[Ruleset]) -> bool:
    """Return whether a job escapes all limits by naming an app that no policy lists."""
    if not ruleset.applies_to.apps or not ruleset.restricts:
        return False
    anybody = common_subject(*[replace(ruleset, applies_to=replace(ruleset.applies_to, apps=Names()))] * 2)
    return anybody is not None and not any(
        other.mode == ENFORCE and other.restricts and other.covers_subject(anybody) for other in others
    )


def _with_quotas(rulesets: Sequence[Ruleset], overhead: Amounts, size: NodeSize = NO_SIZE) -> FeasibleRegion:
    """Return the policies' feasible region, in which no single job is larger than a quota."""
    policy = EffectivePolicy(relaxed(rulesets), overhead, size)
    # A job on a mixed node can hold more than a quota on one model allows.
    fixed = (quota for quota in policy.quotas if quota.resource and quota.percent is None)
    fixed = (quota for quota in fixed if quota not in policy.model_quotas or quota.amount < CARD)
    return policy.region.plus(Maximum(quota.policy, quota.resource or "", quota.amount, Code.QUOTA) for quota in fixed)


def _bans(region: FeasibleRegion, resource: str) -> bool:
    return resource in region.maximums and region.maximums[resource].limit == 0


def _clash(region: FeasibleRegion, low: Amounts) -> Chain | None:
    deliberate = _bans(region, CPU) or any(_bans(region, resource) for resource in low)
    return None if deliberate else region.contradiction(low)


def _as_written(rules: Sequence[Any]) -> tuple[Any, ...]:
    """Put percentages in place of what they came to, so that one finding serves nodes of all sizes."""
    return tuple(getattr(rule, "source", None) or rule for rule in rules)


def _in_words(rules: Sequence[Any]) -> str:
    return " ".join(rule.sentence() for rule in _as_written(rules))


def _where(classes: Sequence[NodeClass]) -> str:
    others = sum(node_class.count for node_class in classes) - 1
    return f"On {classes[0].example.name}" + (f" and {counted(others, 'other node')}" if others else "")

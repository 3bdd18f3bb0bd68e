"""Reads the entries of an Ocean `resources` list."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction

from headroom.common import units
from headroom.common.cards import MAX_GIGABYTES, UNKNOWN_TYPE, CardType, model_name
from headroom.core.rest.serializers import hint
from integrations.parsing.json_tree import JsonValue, fold_key

MAX_ENTRIES = 256
BYTES_FROM = 10**7
"""Older nodes give sizes in bytes and newer ones in GiB. No host has this many GiB, and no limit is so few bytes."""

KEYS = ("id", "type", "kind", "total", "min", "max", "inUse", "constraints", "shareable", "cpuList")
HARDWARE = ("description", "init", "platform", "driverVersion", "memoryTotal")
CONSTRAINT_KEYS = ("id", "type", "min", "max", "perUnit", "aggregate")
BUILT_IN = (units.CPU, units.RAM, units.DISK)
"""Ocean 3.2 makes its own entries for these at start, and copies only a total, a min and a max that are not 0."""
_CORES = re.compile(r"(\d{1,5})(?:-(\d{1,5}))?", re.ASCII)

Bounds = dict[str, Fraction]


@dataclass(frozen=True)
class OceanConstraint:
    written: JsonValue
    target: str
    """This is the id of a resource, or a type when the constraint bounds a `group`."""
    group: bool
    per_unit: bool
    aggregate: bool


@dataclass(frozen=True)
class OceanResource:
    """One entry of a `resources` list, such as a single card. Its amounts are bare numbers."""

    written: JsonValue
    id: str
    name: str
    """The entry counts toward this Headroom resource."""
    amounts: Bounds = field(default_factory=dict)
    """These are `total`, `min`, `max` and `inuse`, as far as they are given."""
    constraints: tuple[OceanConstraint, ...] = ()
    discrete: bool = False
    """The entry is a device, so every environment that offers it reports the same use of it."""
    shareable: bool = False
    card_type: CardType = UNKNOWN_TYPE


def read_resources(listed: JsonValue, bases: Mapping[str, OceanResource], notes: list[str]) -> list[OceanResource]:
    """Return the listed resources. One whose id is among the `bases` takes from there whatever it does not say."""
    found: dict[str, OceanResource] = {}
    for written in listed.entries(MAX_ENTRIES):
        resource = _resource(written, bases, notes)
        if resource.id in found:
            raise written.error(f"The resource {resource.id[:60]!r} is listed twice. Merge the two entries.")
        found[resource.id] = resource
    return list(found.values())


def as_ocean_starts(resources: Sequence[OceanResource], whose: str, notes: list[str]) -> list[OceanResource]:
    """Return a configured list as Ocean 3.2 reads it at start, with a note wherever that is not what it says.

    Constraints that Ocean drops are kept, since Headroom can enforce them.
    """
    # Only versions after Ocean 3.2 know the key `kind`.
    if any("kind" in each.written.members() for each in resources):
        return list(resources)
    totals = {each.id for each in resources if each.amounts.get("total")}
    if totals and units.DISK not in totals:  # A list without any totals holds only rules, and is no configuration yet.
        notes.append(f"Ocean 3.2 would not start with {whose[:60]}, which gives no total of disk.")
    started = []
    for resource in resources:
        amounts = dict(resource.amounts)
        name = resource.id[:60]
        if resource.id in BUILT_IN and resource.constraints:
            text = f"Ocean 3.2 drops the constraints on {name} when it starts. Headroom enforces them."
            notes.append(resource.written.note(text))
        for word in ("total", "max") if resource.id in BUILT_IN else ("max",):
            if amounts.get(word) != 0:
                continue
            if resource.id in BUILT_IN or amounts.get("total"):
                del amounts[word]
                text = f"Ocean 3.2 reads {word}: 0 for {name} as no limit, so it is left out."
                notes.append(resource.written.note(text))
            elif "total" not in amounts:
                text = f"{name} is banned here, but Ocean 3.2 reads max: 0 as no limit. Give it total: 0 too."
                notes.append(resource.written.note(text))
        started.append(replace(resource, amounts=amounts))
    return started


def _resource(written: JsonValue, bases: Mapping[str, OceanResource], notes: list[str]) -> OceanResource:
    members = written.members()
    if "id" not in members:
        raise written.error('A resource needs an id, as in {"id": "cpu", "max": 8}.')
    notes += unknown_keys(members, KEYS, quiet=HARDWARE)
    key = members["id"].text().lower()
    base = bases.get(key) or OceanResource(written, key, _name(key, members))
    amounts = {
        word: amount(members[word], base.name, notes) for word in ("total", "min", "max", "inuse") if word in members
    }
    if "cpulist" in members:
        amounts["total"] = _cores(members["cpulist"])
        notes.append(members["cpulist"].note("Only the number of cores in cpuList is carried over, not which ones."))
    if amounts.get("max") and amounts.get("min", 0) > amounts["max"]:
        raise members["min"].error(f"For {key[:60]}, min is above max.")
    device = base.name == units.GPU or "init" in members or ("kind" in members and members["kind"].value == "discrete")
    return replace(
        base,
        written=written,
        amounts=base.amounts | amounts,
        constraints=tuple(_constraints(members["constraints"], notes))
        if "constraints" in members
        else base.constraints,
        discrete=base.discrete or device,
        shareable=members["shareable"].switch() if "shareable" in members else base.shareable,
        card_type=_card_type(members) or base.card_type,
    )


def _card_type(members: Mapping[str, JsonValue]) -> CardType:
    """Return what an entry's `description` and `memoryTotal`, such as "3072 MiB", say. Ocean checks neither."""
    description, written = (members[key].value if key in members else None for key in ("description", "memorytotal"))
    model = model_name(description) if isinstance(description, str) else None
    memory = 0
    if isinstance(written, str):
        with suppress(units.AmountError):
            memory = units.parse(units.RAM, written)
    return CardType(memory if memory <= MAX_GIGABYTES * units.GIB else 0, model or "")


def _name(key: str, members: Mapping[str, JsonValue]) -> str:
    name = members["type"].text().lower() if "type" in members and key not in units.STANDARD else key
    if not units.RESOURCE_NAME.fullmatch(name := re.sub(r"\s", "-", name or key)):
        raise members["id"].error(f'{name[:60]!r} cannot name a resource. If it is a card, give it "type": "gpu".')
    return name


def _constraints(listed: JsonValue, notes: list[str]) -> Iterator[OceanConstraint]:
    for written in listed.entries(32):
        members = written.members()
        target = members.get("type") or members.get("id")
        if target is None:
            raise written.error('A constraint needs an id or a type, as in {"id": "ram", "min": 1}.')
        notes += unknown_keys(members, CONSTRAINT_KEYS)
        per_unit = "perunit" not in members or members["perunit"].switch()
        aggregate = "aggregate" in members and members["aggregate"].switch()
        yield OceanConstraint(written, target.text().lower(), "type" in members, per_unit, aggregate)


def amount(written: JsonValue, resource: str, notes: list[str]) -> Fraction:
    try:
        if resource in units.SIZES and _in_bytes(written.value):
            notes.append(f"Sizes of {units.title(resource)} from {BYTES_FROM:,} up are read as bytes, not as GiB.")
            return units.parse_exact(resource, f"{units.nearest(units.parse_number(written.value))}B")
        return units.parse_exact(resource, written.value)
    except units.AmountError as error:
        raise written.error(f"For {resource[:60]}, {written.title}: {error}") from None


def _in_bytes(written: object) -> bool:
    try:
        return units.parse_number(written) >= BYTES_FROM
    except units.AmountError:
        return False


def _cores(written: JsonValue) -> Fraction:
    ranges = [_CORES.fullmatch(part.strip()) for part in written.text().split(",")]
    counts = [int(match[2] or match[1]) - int(match[1]) + 1 if match else 0 for match in ranges]
    if min(counts) < 1:
        raise written.error('A cpuList names cores and rising ranges of them, as in "0-15,32".')
    return Fraction(sum(counts))


def unknown_keys(members: Mapping[str, JsonValue], known: Iterable[str], *, quiet: Iterable[str] = ()) -> Iterator[str]:
    """Yield a note for each key that is neither read nor known to hold no limit."""
    spelt = {fold_key(key): key for key in known}
    harmless = set(map(fold_key, quiet))
    for key, written in members.items():
        if key not in spelt and key not in harmless:
            yield written.note(f"The key {written.title} is not carried over. {hint(key, spelt.values())}")

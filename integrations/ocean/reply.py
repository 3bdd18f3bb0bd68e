"""Reads a running Ocean node's reply to `computeEnvironments` as one mirrored node and its policies."""

import json
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from headroom.common import units
from headroom.common.cards import CardType
from headroom.common.samples import MAX_CARDS
from integrations.imports.contents import ImportContents, NodeEntry, UnreadableFile, slug
from integrations.ocean import OCEAN
from integrations.ocean.environments import MAX_ENVIRONMENTS, DockerDaemon, Environment, add_up, read_daemons
from integrations.ocean.reader import policies_of
from integrations.ocean.resources import Bounds, OceanResource
from integrations.parsing.json_tree import JsonValue
from nodes.readings import MirrorState
from nodes.records import JOBS

MAX_BYTES = 2**20
BENCHMARK = "Auto-generated benchmark environment"
"""Ocean gives the environment of this description the whole machine."""


def read_environments(page: bytes) -> list[DockerDaemon]:
    if len(page) > MAX_BYTES:
        raise UnreadableFile(None, f"The reply is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        value = json.loads(page)
    except (ValueError, RecursionError):
        raise UnreadableFile(None, "The reply is not JSON. Is this the Ocean node's HTTP port?") from None
    if not isinstance(value, list):
        raise UnreadableFile(None, "The reply is not a list of compute environments.")
    if not value:
        # Ocean also answers with an empty list while Docker is down, which must not read as a node of no size.
        raise UnreadableFile(None, "It offers no compute environment.")
    return read_daemons(JsonValue(value).entries(MAX_ENVIRONMENTS))


def needs_machine_size(daemons: Sequence[DockerDaemon]) -> bool:
    """Return whether the capacity depends on the size of the machine that the Ocean node runs on."""
    return len(daemons) == 1 and sum(not each.free for each in daemons[0].environments) > 1


def read_machine_size(page: bytes) -> Bounds:
    """Return the cores and whole GiB in the reply to the `status` command, or nothing if it is not one."""
    try:
        platform = json.loads(page)["platform"]
        ram = units.parse_number(platform["totalmem"]) // units.GIB
        return {units.CPU: units.parse_number(platform["cpus"]), units.RAM: Fraction(ram)}
    except (ValueError, RecursionError, LookupError, TypeError):
        return {}


def contents(daemons: Sequence[DockerDaemon], *, node: str, machine: Bounds) -> ImportContents:
    """Return the node and its policies. With several Docker daemons it is still one node, with all their capacity."""
    capacity = units.summed(_whole_units(_capacity(daemon, machine)) for daemon in daemons)
    allocated = units.summed(_whole_units(daemon.in_use()) for daemon in daemons)
    for daemon in daemons:
        for index, environment in enumerate(daemon.environments):
            if environment.free:
                daemon.environments[index] = _within(environment, daemon.environments[index - 1])
    environments = [each for daemon in daemons for each in daemon.environments]
    uses = [_use(each) for each in environments]
    if any(amount > units.max_amount(name) for amounts in (allocated, *uses) for name, amount in amounts.items()):
        raise UnreadableFile(None, "Its inUse figures add up to an absurd amount.")

    policies = [policy.on_node(node) for policy in policies_of(daemons, prefix=f"{slug(node, 100)}:")]
    # A mirror has nobody to hand its notes to, so each environment's go into its policy.
    for index, environment in enumerate(environments):
        description = " ".join(dict.fromkeys([environment.description, *environment.notes])).strip()[:1000]
        policies[index] = replace(policies[index], document=policies[index].document | {"description": description})
    # The last policy holds a job that names no environment to the first one.
    policy_use = {policy.document["name"]: use for policy, use in zip(policies, uses + uses[:1], strict=True)}
    mirrored = MirrorState(OCEAN.name, allocated=allocated, ready=True, policy_use=policy_use)
    entry = NodeEntry(
        {"name": node, "capacity": units.bare_all(capacity)}, mirrored=mirrored, card_types=_card_types(daemons)
    )
    return ImportContents([entry], policies)


def _card_types(daemons: Sequence[DockerDaemon]) -> list[CardType]:
    """Return the type of each card, or nothing if no entry describes one. Several environments may offer a card."""
    types: list[CardType] = []
    for daemon in daemons:
        entries: dict[str, list[OceanResource]] = {}
        for resource in daemon.resources():
            if resource.name == units.GPU:
                entries.setdefault(resource.id, []).append(resource)
        for same_card in entries.values():
            count = max(int(each.amounts.get("total", 0)) for each in same_card)
            types += [max(each.card_type for each in same_card)] * min(count, MAX_CARDS - len(types))
    return types if any(types) else []


def _capacity(daemon: DockerDaemon, machine: Bounds) -> Bounds:
    """Return what Ocean lets all its jobs hold: the sum of the environments' totals, up to the machine's size."""
    largest = daemon.capacity()
    added = daemon.added_totals()
    for environment in daemon.environments:
        if environment.description == BENCHMARK:
            machine = add_up(environment.resources, "total")
    # Environments that overlap in cores or RAM are taken to overlap in disk too, whose size Ocean does not report.
    overlap = any(total > machine[name] for name, total in added.items() if name in machine)
    limits = {name: machine.get(name, largest[name] if overlap else total) for name, total in added.items()}
    return largest | {name: max(largest[name], min(total, limits[name])) for name, total in added.items()}


def _within(free: Environment, paid: Environment) -> Environment:
    """Return a `free` block with what is left of its environment's limits too, since a free job counts toward both."""
    outer = {each.id: each.amounts for each in paid.resources}
    resources = []
    for resource in free.resources:
        own = resource.amounts
        limits = [
            (each["total"], each.get("inuse", Fraction(0)))
            for each in (own, outer.get(resource.id, {}))
            if "total" in each
        ]
        if limits:
            total, in_use = _tighter(limits)
            resource = replace(resource, amounts=own | {"total": total, "inuse": in_use})
        resources.append(resource)
    jobs = [(Fraction(each.max_jobs), Fraction(each.running_jobs)) for each in (free, paid) if each.max_jobs]
    max_jobs, running = _tighter(jobs) if jobs else (0, free.running_jobs)
    return replace(free, resources=resources, max_jobs=int(max_jobs), running_jobs=int(running))


def _tighter(limits: Sequence[tuple[Fraction, Fraction]]) -> tuple[Fraction, Fraction]:
    """Return one limit and its use, which leave as little as the fullest of these."""
    limit = min(limit for limit, _ in limits)
    return limit, limit - min(own - used for own, used in limits)


def _use(environment: Environment) -> units.Amounts:
    held = add_up((each for each in environment.resources if not each.shareable), "inuse")
    return _whole_units(held) | {JOBS: environment.running_jobs}


def _whole_units(bare: Bounds) -> units.Amounts:
    return {name: units.nearest(amount * units.scale(name)) for name, amount in bare.items()}

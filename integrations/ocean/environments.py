"""Reads Ocean's three shapes of configuration, and its `computeEnvironments` reply, as daemons with environments."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from headroom.common import units
from integrations.imports.contents import slug
from integrations.ocean.resources import Bounds, OceanResource, as_ocean_starts, read_resources, unknown_keys
from integrations.parsing.json_tree import JsonValue, fold_key

MAX_ENVIRONMENTS = 100
KEYS = ("id", "description", "resources", "free", "maxJobs", "maxJobDuration")
CONNECTION = (
    *("environments", "socketPath", "protocol", "host", "port", "caPath", "certPath", "keyPath"),
    *("imageRetentionDays", "imageCleanupInterval", "paymentClaimInterval", "scanImages", "scanImageDBUpdateInterval"),
)
STATE = (
    *("consumerAddress", "platform", "runningJobs", "runningfreeJobs", "queuedJobs", "queuedFreeJobs"),
    *("queMaxWaitTime", "queMaxWaitTimeFree", "runMaxWaitTime", "runMaxWaitTimeFree"),
)
LEFT_TO_OCEAN = (
    *("fees", "access", "minJobDuration", "storageExpiry", "enableNetwork", "allowImageBuild", "features"),
    *("minServiceDuration", "maxServiceDuration", "serviceOnDemand"),
)
_HASHED = re.compile(r"(?:0x)?([0-9a-f]{64})-(?:0x)?([0-9a-f]{64})")
"""This matches a running node's id for an environment: a hash of its Docker connection, and one of its own."""


@dataclass(frozen=True)
class Environment:
    """An environment, or its `free` block."""

    written: JsonValue
    apps: tuple[str, ...]
    """A job may call it by any of these names. The short one is first."""
    resources: list[OceanResource]
    free: bool = False
    bans_unlisted: bool = False
    """It offers no CPU, RAM or disk that it does not list. No environment offers a device that it does not list."""
    description: str = ""
    max_jobs: int = 0
    max_duration: int = 0
    running_jobs: int = 0
    notes: list[str] = field(default_factory=list)


@dataclass
class DockerDaemon:
    """One Docker daemon that an Ocean node runs jobs on."""

    written: JsonValue
    name: str
    hardware: dict[str, OceanResource] = field(default_factory=dict)
    environments: list[Environment] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def resources(self) -> list[OceanResource]:
        """Return the hardware and each environment's entries. A free job's use is already part of its environment's."""
        offered = (each for environment in self.environments if not environment.free for each in environment.resources)
        return [resource for resource in (*self.hardware.values(), *offered) if not resource.shareable]

    def capacity(self) -> Bounds:
        """Return what the machine surely has. Environments may offer the same cores, so only cards add up."""
        stated = {key for key, resource in self.hardware.items() if "total" in resource.amounts}
        return _add_up_once(
            (each for each in self.resources() if each.id not in stated or each is self.hardware[each.id]), "total"
        )

    def added_totals(self) -> Bounds:
        """Return the sum of the environments' totals, of what is neither a device nor stated for the whole machine."""
        stated = {key for key, resource in self.hardware.items() if "total" in resource.amounts}
        shares = (each for each in self.resources() if not each.discrete and each.id not in stated)
        return add_up((each for each in shares if each is not self.hardware.get(each.id)), "total")

    def in_use(self) -> Bounds:
        devices = _add_up_once((each for each in self.resources() if each.discrete), "inuse")
        return add_up((each for each in self.resources() if not each.discrete), "inuse", start=devices)


def add_up(resources: Iterable[OceanResource], key: str, *, start: Bounds | None = None) -> Bounds:
    """Return the sum of one of the resources' amounts, by Headroom's name. Those that lack it are left out."""
    sums = dict(start or {})
    for resource in resources:
        if key in resource.amounts:
            sums[resource.name] = sums.get(resource.name, 0) + resource.amounts[key]
    return sums


def _add_up_once(resources: Iterable[OceanResource], key: str) -> Bounds:
    """Return the sum of one of the amounts by Headroom's name, counting each id once, at its largest."""
    largest: dict[tuple[str, str], OceanResource] = {}
    for resource in resources:
        earlier = largest.get((resource.name, resource.id))
        if key in resource.amounts and (earlier is None or resource.amounts[key] > earlier.amounts[key]):
            largest[resource.name, resource.id] = resource
    return add_up(largest.values(), key)


def describes_daemon(written: JsonValue) -> bool:
    """Return whether an entry is a connection or an environment, as against a resource."""
    marks = ("resources", "free", "maxJobs", "maxJobDuration", "fees", "runningJobs", *CONNECTION)
    return isinstance(written.value, dict) and not written.members().keys().isdisjoint(map(fold_key, marks))


def read_daemons(entries: list[JsonValue]) -> list[DockerDaemon]:
    daemons: dict[str, DockerDaemon] = {}
    for written in entries:
        members = written.members()
        if not describes_daemon(written):
            raise written.error("This is neither a Docker connection nor an environment: it has no resources.")
        address, name = _address(members)
        daemon = daemons.setdefault(address, DockerDaemon(written, name))
        hardware: dict[str, OceanResource] = {}
        if "environments" in members:
            daemon.notes += _not_carried(members, ("resources", "environments"), "the connection")
            if "resources" in members:
                hardware = {each.id: each for each in read_resources(members["resources"], {}, daemon.notes)}
                daemon.hardware |= hardware
        for environment in (
            members["environments"].entries(MAX_ENVIRONMENTS) if "environments" in members else [written]
        ):
            daemon.environments += _environments(environment, hardware, daemon)
            if sum(len(each.environments) for each in daemons.values()) > 2 * MAX_ENVIRONMENTS:
                raise environment.error(f"There are more than {MAX_ENVIRONMENTS} environments.")
    names = Counter(daemon.name for daemon in daemons.values())
    return [
        replace(daemon, name=f"{daemon.name}-{number}") if names[daemon.name] > 1 else daemon
        for number, daemon in enumerate(daemons.values(), 1)
    ]


def _address(members: Mapping[str, JsonValue]) -> tuple[str, str]:
    """Return what tells an entry's Docker daemon from the others, and a name for its node."""
    if "host" in members and (hostname := members["host"].text().lower()) not in ("", "localhost", "127.0.0.1"):
        return hostname, slug(hostname)
    if "id" in members and (hashed := _HASHED.fullmatch(members["id"].text())):
        return hashed[1], "ocean"
    return "", "ocean"


def _environments(
    written: JsonValue, hardware: Mapping[str, OceanResource], daemon: DockerDaemon
) -> Iterator[Environment]:
    members = written.members()
    apps = _apps(members, sum(not each.free for each in daemon.environments))
    if clash := {app for each in daemon.environments for app in each.apps} & {*apps, f"{apps[0]}-free"}:
        raise members.get("id", written).error(f"Two environments are named {min(clash)[:60]!r}.")
    paid = _environment(written, apps, hardware)
    # A running node reports what it made of its configuration, and only later versions have hardware on the connection.
    running = members.keys() & map(fold_key, STATE) or any("inuse" in each.amounts for each in paid.resources)
    if not (running or hardware):
        paid = replace(paid, resources=as_ocean_starts(paid.resources, apps[0], paid.notes))
    yield replace(paid, running_jobs=_whole_number(members.get("runningjobs")))
    if "free" in members:
        # A free entry builds on the hardware's, or else on its environment's without the constraints.
        bases = {each.id: replace(each, constraints=()) for each in paid.resources} | dict(hardware)
        free = _environment(members["free"], tuple(f"{app}-free" for app in apps), bases)
        listed = "resources" in members["free"].members()
        yield replace(
            free,
            resources=free.resources if listed else paid.resources,
            free=True,
            description=f"Free jobs. {paid.description}".strip(),
            bans_unlisted=listed,
            running_jobs=_whole_number(members.get("runningfreejobs")),
        )


def _apps(members: Mapping[str, JsonValue], earlier: int) -> tuple[str, ...]:
    name = members["id"].text() if "id" in members else ""
    if len(name) > 240:
        raise members["id"].error("An environment's id is at most 240 characters long.")
    if hashed := _HASHED.fullmatch(name):
        return hashed[2][:8], name
    return (name or (f"default-{earlier + 1}" if earlier else "default"),)


def _environment(written: JsonValue, apps: tuple[str, ...], bases: Mapping[str, OceanResource]) -> Environment:
    members = written.members()
    notes = list(_not_carried(members, KEYS, apps[0]))
    return Environment(
        written,
        apps,
        read_resources(members["resources"], bases, notes) if "resources" in members else [],
        description=members["description"].text()[:300] if "description" in members else "",
        max_jobs=_whole_number(members.get("maxjobs")),
        max_duration=_whole_number(members.get("maxjobduration")),
        notes=notes,
    )


def _not_carried(members: Mapping[str, JsonValue], read: Iterable[str], whose: str) -> Iterator[str]:
    if left := [key for key in LEFT_TO_OCEAN if fold_key(key) in members]:
        yield f"Of {whose[:60]}, these stay with Ocean and are not carried over: {', '.join(left)}."
    yield from unknown_keys(members, read, quiet=(*CONNECTION, *STATE, *LEFT_TO_OCEAN, "notes"))


def _whole_number(written: JsonValue | None) -> int:
    if written is None:
        return 0
    try:
        number = units.parse_number(written.value)
    except units.AmountError as error:
        raise written.error(f"{written.title}: {error}") from None
    if number < 0 or number.denominator != 1:
        raise written.error(f"{written.title} has to be a whole number, and 0 for no limit.")
    return number.numerator

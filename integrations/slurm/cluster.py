"""Describes a Slurm cluster in Slurm's own units: CPUs, MiB, whole cards and seconds. None is no limit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

Tres = Mapping[str, int]
"""These are trackable resources by Slurm's names: `cpu`, `mem` in MiB, `node`, `gres/gpu`, `gres/gpu:a100`."""
Limits = Mapping[str, Tres]
"""These are limits by sacctmgr's names, such as `MaxTRESPerJob`. Counts are under `JOBS`, and spans under `WALL`."""
JOBS = "jobs"
WALL = "wall"
UNLIMITED = 10 * 365 * 86400
"""A job without a time limit counts as having this one."""

UNREACHABLE_STATES = frozenset({"DOWN", "ERROR", "FUTURE", "UNKNOWN", "NOT_RESPONDING", "INVALID_REG", "INVALID"})
DRAINED_STATES = frozenset({"DRAIN", "FAIL", "MAINTENANCE", "RESERVED", "REBOOT_REQUESTED", "REBOOT_ISSUED"})


class Gres(NamedTuple):
    """A node has `total` of a generic resource such as `gpu`. `model` is what Slurm calls its type, or empty."""

    name: str
    model: str
    total: int
    allocated: int = 0


@dataclass(frozen=True)
class SlurmNode:
    name: str
    cpus: int
    """Jobs can be given this many CPUs, which leaves out the specialized cores."""
    memory: int
    """This is RealMemory. Jobs can be given all but `reserved_memory`."""
    sockets: int = 1
    cores_per_socket: int = 1
    threads_per_core: int = 1
    reserved_cpus: int = 0
    reserved_memory: int = 0
    tmp_disk: int = 0
    allocated_cpus: int = 0
    allocated_memory: int = 0
    gres: tuple[Gres, ...] = ()
    features: frozenset[str] = frozenset()
    partitions: tuple[str, ...] = ()
    weight: int = 1
    states: frozenset[str] = frozenset({"IDLE"})
    reason: str = ""

    @property
    def takes_jobs(self) -> bool:
        return self.states.isdisjoint(UNREACHABLE_STATES | DRAINED_STATES)


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool = False
    state: str = "UP"
    qos: str = ""
    max_time: int | None = None
    default_time: int | None = None
    settings: Mapping[str, str] = field(default_factory=dict)
    """This holds every field of `scontrol show partition` as it was printed, such as `DefMemPerCPU`."""

    def number(self, setting: str) -> int | None:
        """Return a numeric setting, or None if it is absent or UNLIMITED."""
        text = self.settings.get(setting, "")
        return int(text) if text.isdecimal() else None

    def names(self, setting: str) -> frozenset[str] | None:
        """Return a list such as `AllowAccounts`, or None if it is absent or ALL."""
        text = self.settings.get(setting, "ALL")
        return None if text == "ALL" else frozenset(text.split(","))


@dataclass(frozen=True)
class Qos:
    name: str
    flags: frozenset[str] = frozenset()
    """These are spelled as sacctmgr prints them, such as `DenyOnLimit` and `OverPartQOS`."""
    limits: Limits = field(default_factory=dict)
    limit_factor: float | None = None


@dataclass(frozen=True)
class Association:
    """An account's own association has no `user`. Every `Max` limit that it inherits is among its `limits`."""

    account: str
    user: str = ""
    partition: str = ""
    parent: str = ""
    """This names the account above an account. It is empty for `root` and for a user."""
    is_default: bool = False
    qos: frozenset[str] = frozenset()
    default_qos: str = ""
    limits: Limits = field(default_factory=dict)


class UsageRow(NamedTuple):
    """These are the jobs of one user, account, partition and QOS, added up. `tres` is what the running ones hold."""

    user: str
    account: str
    partition: str
    qos: str
    running: int
    pending: int
    tres: Tres
    nodes: Sequence[str] = ()
    """The running jobs are on these nodes. Slurm counts a node once, however many of them share it."""
    eligible: int = 0
    """This many pending jobs wait only for room, and not for a release, a time, another job or a limit."""


@dataclass(frozen=True, eq=False)
class Cluster:
    name: str
    config: Mapping[str, str] = field(default_factory=dict)
    """This holds the lines of `scontrol show config` that bear on jobs, as they were printed."""
    nodes: Mapping[str, SlurmNode] = field(default_factory=dict)
    partitions: Mapping[str, Partition] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()
    usage: tuple[UsageRow, ...] = ()
    operators: frozenset[str] = frozenset()
    """PrivateData hides nothing from these users."""
    node_names: Mapping[str, str] = field(default_factory=dict)
    """This holds Headroom's name for each node whose own name was not free."""
    read_at: float | None = None
    """The nodes were last read at this Unix time."""
    problems: tuple[str, ...] = ()
    """These sentences say what is out of date or hidden."""

    @property
    def origin(self) -> str:
        """Return the origin of its jobs and policies."""
        return f"slurm:{self.name}"

    def node_name(self, slurm_name: str) -> str:
        """Return the name that one of its nodes has in the fleet."""
        return self.node_names.get(slurm_name, slurm_name)

    def flags(self, setting: str) -> frozenset[str]:
        """Return the items of a list in the configuration, such as `SelectTypeParameters`, in lower case."""
        return frozenset(self.config.get(setting, "").lower().split(",")) - {"", "(null)", "none"}

    def enforces(self, what: str) -> bool:
        """Return whether AccountingStorageEnforce has `associations`, `limits` or `qos`."""
        return what in self.flags("AccountingStorageEnforce")

    @property
    def keeps_accounting(self) -> bool:
        return self.config.get("AccountingStorageType", "slurmdbd").endswith("slurmdbd")

    @cached_property
    def default_partition(self) -> Partition | None:
        return next((partition for partition in self.partitions.values() if partition.is_default), None)

    @cached_property
    def partition_nodes(self) -> dict[str, list[SlurmNode]]:
        members: dict[str, list[SlurmNode]] = {name: [] for name in self.partitions}
        for node in self.nodes.values():
            for name in node.partitions:
                members.setdefault(name, []).append(node)
        return members

    @cached_property
    def accounts(self) -> dict[str, Association]:
        return {association.account: association for association in self.associations if not association.user}

    @cached_property
    def user_associations(self) -> dict[str, list[Association]]:
        by_user: dict[str, list[Association]] = {}
        for association in self.associations:
            if association.user:
                by_user.setdefault(association.user, []).append(association)
        return by_user

    def association(self, user: str, account: str = "", partition: str = "") -> Association | None:
        """Return the association that a job gets. Without an account, that is in the user's default one."""
        own = self.user_associations.get(user, [])
        account = account or next((each.account for each in own if each.is_default), "")
        by_partition = {each.partition: each for each in own if each.account == account}
        return by_partition.get(partition) or by_partition.get("")

    def lineage(self, account: str) -> Iterator[Association]:
        """Yield an account and those above it, ending with `root`."""
        seen = set()
        while account in self.accounts and account not in seen:
            seen.add(account)
            yield self.accounts[account]
            account = self.accounts[account].parent

"""Finds the limits that bind a job, by the order of precedence in Slurm's manual (resource_limits).

Of each limit, for each resource, the first that is set counts: the partition's QOS, the job's QOS, the association.
A `Grp` limit that no QOS sets binds at every account up to `root`. The partition's MaxTime and node counts bind too.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from integrations.slurm.cluster import JOBS, WALL, Association, Cluster, Partition, Qos, UsageRow

ASSOCIATION_NAMES = {"MaxJobs": "MaxJobsPerUser", "MaxSubmitJobs": "MaxSubmitJobsPerUser"}
"""An association's limit gives way to the QOS limit of the same name. These two have other names in a QOS."""
SCALED = ("GrpTRES", "MaxTRESPerJob")
"""The LimitFactor of a QOS multiplies these limits of an association."""


class Holder(NamedTuple):
    """A limit is set on a partition, a QOS, an account or a user's association."""

    kind: Literal["partition", "qos", "account", "user"]
    name: str
    account: str = ""
    partition: str = ""

    def __str__(self) -> str:
        if self.kind == "user":
            return f"user {self.name} in account {self.account}"
        return f"{'QOS' if self.kind == 'qos' else self.kind} {self.name}"


@dataclass(frozen=True)
class Limit:
    """One limit on one resource. `name` is sacctmgr's or scontrol's, and `tres` is a TRES, `JOBS` or `WALL`."""

    holder: Holder
    name: str
    tres: str
    amount: int

    @property
    def adds_up(self) -> bool:
        """Return whether the limit is on several jobs together."""
        return self.tres == JOBS or self.name.startswith("Grp") or self.name.endswith(("PerUser", "PerAccount"))


def holder_of(association: Association) -> Holder:
    if association.user:
        return Holder("user", association.user, association.account, association.partition)
    return Holder("account", association.account)


def limits_of(owner: Qos | Association) -> list[Limit]:
    """Return the limits that are set on a QOS or an association, one for each resource."""
    holder = Holder("qos", owner.name) if isinstance(owner, Qos) else holder_of(owner)
    return [
        Limit(holder, name, tres, amount) for name, amounts in owner.limits.items() for tres, amount in amounts.items()
    ]


def binding_limits(
    cluster: Cluster, partition: Partition, qos: Qos | None, association: Association | None
) -> list[Limit]:
    """Return every limit that binds a job of this association in this partition and QOS."""
    limits = list(_partition_limits(partition, qos))
    if not cluster.enforces("limits"):
        return limits
    order = [cluster.qos.get(partition.qos), qos]
    if qos and "OverPartQOS" in qos.flags:
        order.reverse()
    of_qos: dict[tuple[str, str], Limit] = {}
    for each in filter(None, order):
        for limit in limits_of(each):
            of_qos.setdefault((limit.name, limit.tres), limit)
    limits += of_qos.values()
    if association is None:
        return limits
    factor = next((each.limit_factor for each in order if each and each.limit_factor), 1)
    for level in (association, *cluster.lineage(association.account)):
        for limit in limits_of(level):
            gives_way = (ASSOCIATION_NAMES.get(limit.name, limit.name), limit.tres) in of_qos
            if not gives_way and (level is association or limit.name.startswith("Grp")):
                limits.append(replace(limit, amount=int(limit.amount * factor)) if limit.name in SCALED else limit)
    return limits


def _partition_limits(partition: Partition, qos: Qos | None) -> Iterator[Limit]:
    flags = qos.flags if qos else frozenset()
    for name, tres, amount, lifted_by in (
        ("MaxTime", WALL, partition.max_time, "PartitionTimeLimit"),
        ("MaxNodes", "node", partition.number("MaxNodes"), "PartitionMaxNodes"),
        ("MinNodes", "node", partition.number("MinNodes") or None, "PartitionMinNodes"),
    ):
        if amount is not None and lifted_by not in flags:
            yield Limit(Holder("partition", partition.name), name, tres, amount)


def memory_setting(cluster: Cluster, partition: Partition, prefix: str) -> Limit | None:
    """Return `DefMem` or `MaxMem`, per CPU or per node. The partition's comes before the cluster's."""
    for settings in (partition.settings, cluster.config):
        for name in (f"{prefix}PerCPU", f"{prefix}PerNode"):
            text = settings.get(name, "")
            if text.isdecimal() and int(text):
                return Limit(Holder("partition", partition.name), name, "mem", int(text))
    return None


def used_under(cluster: Cluster, limit: Limit, *, user: str, account: str, nodes: Collection[str]) -> int:
    """Return what other jobs take of a limit that `adds_up`, for a job of this user and account on these nodes."""
    rows = [row for row in cluster.usage if _counts(cluster, limit, row, user, account)]
    if limit.tres == "node":
        return len({node for row in rows for node in row.nodes}.difference(nodes))
    if limit.tres != JOBS:
        return sum(row.tres.get(limit.tres, 0) for row in rows)
    return sum(row.running + (row.pending if "Submit" in limit.name else 0) for row in rows)


def _counts(cluster: Cluster, limit: Limit, row: UsageRow, user: str, account: str) -> bool:
    holder = limit.holder
    if holder.kind == "account":
        return any(level.account == holder.name for level in cluster.lineage(row.account))
    if holder.kind == "user":
        if (row.user, row.account) != (holder.name, holder.account):
            return False
        association = cluster.association(row.user, row.account, row.partition)
        return association is not None and association.partition == holder.partition
    if limit.name.endswith("PerUser") and row.user != user:
        return False
    if limit.name.endswith("PerAccount") and row.account != account:
        return False
    partition = cluster.partitions.get(row.partition)
    return holder.name in (row.qos, partition.qos if partition else None)

"""Finds a job's account and QOS in a partition, and says why Slurm would not let it use them."""

from collections.abc import Iterator
from dataclasses import dataclass

from integrations.slurm.cluster import Association, Cluster, Partition, Qos
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.request import BatchRequest
from integrations.slurm.sbatch.script import quoted
from policies.rules.reasons import Code
from policies.rules.sentences import listing

NORMAL = "normal"


@dataclass(frozen=True)
class Access:
    """A job runs in this partition, account and QOS. Without a `user`, it stands for anybody's, and has no account."""

    cluster: Cluster
    partition: Partition
    user: str
    association: Association | None
    qos_name: str

    @classmethod
    def of(cls, cluster: Cluster, partition: Partition, user: str, request: BatchRequest) -> "Access":
        association = cluster.association(user, request.account, partition.name) if user else None
        return cls(cluster, partition, user, association, request.qos or _default_qos(association))

    @property
    def account(self) -> str:
        return self.association.account if self.association else ""

    @property
    def qos(self) -> Qos | None:
        return self.cluster.qos.get(self.qos_name)

    def denials(self, request: BatchRequest) -> Iterator[SlurmFinding]:
        """Yield why the user has no such account or QOS."""
        cluster = self.cluster
        # Where accounting is missing or PrivateData hides users, a user may have an account that was not seen.
        hidden = "users" in cluster.flags("PrivateData") and self.user not in cluster.user_associations
        known = cluster.associations and not hidden
        if self.user and not self.association and known and cluster.enforces("associations"):
            accounts = sorted({each.account for each in cluster.user_associations.get(self.user, [])})
            wanted = f"account {quoted(request.account)}" if request.account else "default account"
            theirs = f" Their accounts are: {listing(accounts)}." if accounts else ""
            fact = f"User {self.user} has no {wanted} for partition {self.partition.name} in Slurm.{theirs}"
            yield SlurmFinding(Code.NOT_ALLOWED, fact, option="account")
        if request.qos and cluster.qos and not self.qos:
            yield SlurmFinding(Code.NOT_ALLOWED, f"Slurm has no QOS {quoted(request.qos)}.", option="qos")
        elif self.association and cluster.enforces("qos") and self.qos_name not in self.association.qos:
            allowed = listing(sorted(self.association.qos), "or")
            fact = f"User {self.user} may not use QOS {self.qos_name} in account {self.account}, only {allowed}."
            yield SlurmFinding(Code.NOT_ALLOWED, fact, option="qos")

    def partition_denials(self, request: BatchRequest) -> Iterator[SlurmFinding]:
        """Yield why the partition is closed to this job."""
        partition = self.partition
        accounts = {self.account, *(level.account for level in self.cluster.lineage(self.account))}
        # Since Slurm 23.02, what holds for an account holds for those below it.
        inherits = self.cluster.config.get("SLURM_VERSION", "") >= "23"
        for kind, name, names, setting in (
            ("account", self.account, accounts if inherits else {self.account}, "Accounts"),
            ("QOS", self.qos_name if self.qos else "", {self.qos_name}, "Qos"),
        ):
            allowed = partition.names(f"Allow{setting}")
            denied = partition.names(f"Deny{setting}") or frozenset()
            if name and allowed is not None and allowed.isdisjoint(names):
                fact = f"takes only {kind} {listing(sorted(allowed), 'or')} (Allow{setting}), and this job's is {name}"
                yield SlurmFinding(Code.NOT_ALLOWED, f"Partition {partition.name} {fact}.", option=kind.lower())
            elif name and not denied.isdisjoint(names):
                fact = f"Partition {partition.name} does not take {kind} {name} (Deny{setting})."
                yield SlurmFinding(Code.NOT_ALLOWED, fact, option=kind.lower())
        if partition.state in ("DRAIN", "INACTIVE"):
            yield SlurmFinding(
                Code.NOT_ALLOWED, f"Partition {partition.name} takes no new jobs (State={partition.state})."
            )
        if partition.settings.get("RootOnly") == "YES" and self.user != "root":
            yield SlurmFinding(Code.NOT_ALLOWED, f"Only root may submit to partition {partition.name} (RootOnly).")
        if partition.settings.get("ReqResv") == "YES" and "reservation" not in request.options:
            yield SlurmFinding(Code.NOT_ALLOWED, f"Partition {partition.name} needs a --reservation (ReqResv).")


def _default_qos(association: Association | None) -> str:
    if association is None:
        return NORMAL
    return association.default_qos or (next(iter(association.qos)) if len(association.qos) == 1 else NORMAL)

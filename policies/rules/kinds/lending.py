"""`lending` offers booked but idle CPU and RAM to `mid` and `batch` jobs. Percentages round down."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from headroom.common.units import CPU, RAM, title
from policies.rules.document import PolicyDocument
from policies.rules.node_size import NO_SIZE, NodeSize
from policies.rules.reasons import Code
from policies.rules.rule import DocumentField, Rule, RuleKind
from policies.rules.scope import BATCH, MID, PROD
from policies.rules.sentences import counted, listing, number, span

LENT = (CPU, RAM)

DEFAULTS: dict[str, Any] = {
    MID: {"threshold_percent": 100, "unallocated_percent": 0, "cap_total": False},
    BATCH: {"threshold_percent": {CPU: 60, RAM: 65}, "by": "usage"},
    "warm_up": 86400,
    "stale_after": 900,
    "evict_above_percent": 90,
    "evict_after": 60,
}

Percents = Mapping[str, Fraction]


@dataclass(frozen=True)
class MidTier:
    threshold: Percents
    unallocated: Percents
    cap_total: bool


@dataclass(frozen=True)
class BatchTier:
    threshold: Percents
    by: str


@dataclass(frozen=True, eq=False)
class Lending(Rule):
    policy: str
    mid: MidTier | None
    batch: BatchTier | None
    warm_up: int
    stale_after: int
    evict_above: Percents
    evict_after: int
    key = "lending"
    restricts = False

    @classmethod
    def read(cls, policy: str, document: Mapping[str, Any]) -> "Lending":
        mid = None
        batch = None
        if MID in document:
            threshold = _percents(document[MID], DEFAULTS[MID], "threshold_percent")
            unallocated = _percents(document[MID], DEFAULTS[MID], "unallocated_percent")
            mid = MidTier(threshold, unallocated, (DEFAULTS[MID] | document[MID])["cap_total"])
        if BATCH in document:
            threshold = _percents(document[BATCH], DEFAULTS[BATCH], "threshold_percent")
            batch = BatchTier(threshold, (DEFAULTS[BATCH] | document[BATCH])["by"])
        given = {**DEFAULTS, **document}
        evict_above = _percents(document, DEFAULTS, "evict_above_percent")
        return cls(policy, mid, batch, given["warm_up"], given["stale_after"], evict_above, given["evict_after"])

    def offers(self, tier: str) -> bool:
        return {MID: self.mid, BATCH: self.batch}.get(tier) is not None

    def sentence(self) -> str:
        return " ".join(self.sentences(NO_SIZE))

    def sentences(self, size: NodeSize) -> list[str]:
        lines = []
        if mid := self.mid:
            idle = "Mid jobs borrow CPU and RAM that prod jobs booked and leave idle"
            extra = f", plus {_shares(mid.unallocated)} of what is not booked" if any(mid.unallocated.values()) else ""
            limit = f", up to {_shares(mid.threshold)} of the node"
            lines += [
                idle + (f"{extra}{limit}." if mid.cap_total else f"{limit}{extra}."),
                f"A prod job's booking is lent once it has run for {span(self.warm_up)}.",
            ]
        if batch := self.batch:
            by = {"usage": "what they use", "request": "what they booked", "max": "the greater of use and booking"}
            lines += [
                f"Batch jobs may fill a node up to {_shares(batch.threshold)}, counting other jobs by {by[batch.by]}."
            ]
        return lines and [
            *lines,
            f"Nothing is lent after {span(self.stale_after)} without a sample.",
            f"Lent jobs are evicted when use stays above {_shares(self.evict_above)} for {span(self.evict_after)}.",
        ]


def _percents(given: Mapping[str, Any], defaults: Mapping[str, Any], key: str) -> Percents:
    percents = by_resource(defaults[key]) | by_resource(given.get(key, {}))
    return {resource: Fraction(str(percent)) for resource, percent in percents.items()}


def by_resource(value: Any) -> dict[str, Any]:
    """Return a percentage for each resource, where the document may give one for both."""
    return value if isinstance(value, dict) else dict.fromkeys(LENT, value)


def _shares(percents: Percents) -> str:
    if len(set(percents.values())) == 1:
        return f"{number(percents[CPU])}%"
    return listing(f"{number(percent)}% ({title(resource)})" for resource, percent in percents.items())


def read(document: PolicyDocument) -> list[Lending]:
    return [Lending.read(document["name"], document["lending"])] if "lending" in document else []


KIND = RuleKind(
    fields={"lending": DocumentField("nested")},
    read=read,
    messages={
        Code.TIER_NOT_OFFERED: lambda reason: (
            f"No policy lends to the {reason.rule} tier on {counted(reason.nodes, 'node')}."
        ),
        Code.METRICS_STALE: lambda reason: (
            f"Nothing is lent on {counted(reason.nodes, 'node')} without recent measurements."
        ),
    },
)


@dataclass(frozen=True)
class JobLoad:
    """This describes a running job in one resource. None means not measured."""

    tier: str
    request: int
    age: float
    use: int | None = None
    peak: int | None = None


@dataclass(frozen=True)
class NodeLoad:
    """This describes a node in one resource. `peak` is predicted for its use less that of its lent jobs."""

    capacity: int
    reserved: int
    use: int
    peak: int
    jobs: Sequence[JobLoad]

    @property
    def prod_requests(self) -> int:
        return sum(job.request for job in self.jobs if job.tier == PROD)

    @property
    def system_use(self) -> int:
        """Return the system's reserve, or all the use that no job accounts for if that is more."""
        return max(self.reserved, self.use - sum(job.use or 0 for job in self.jobs))


@dataclass(frozen=True)
class Pool:
    """This holds a pool's whole size in one resource, and the term of its formula that binds."""

    size: int
    term: str
    policy: str = ""


FORMULA_TERMS = {
    "by_job": "what prod jobs booked beyond their predicted peaks",
    "by_node": "what prod jobs booked beyond the node's predicted peak",
    "node_use": "what the node is not using right now",
    "threshold": "the policy's threshold",
    "taken": "what the system and higher tiers leave under the threshold",
    "unmeasured": "its use is not measured",
}


def share(amount: int, percent: Fraction) -> int:
    return int(amount * percent / 100)


def reclaimable(load: NodeLoad, warm_up: int) -> Pool:
    """Return what prod jobs have booked and are not expected to use. A job never measured counts whole."""
    settled = [job for job in load.jobs if job.tier == PROD and job.age >= warm_up]
    by_job = sum(max(0, job.request - (job.peak or 0)) for job in settled)
    by_node = max(0, min(load.prod_requests, load.capacity - load.reserved) - load.peak)
    return _smallest(Pool(by_job, "by_job"), Pool(by_node, "by_node"))


def mid_pool(load: NodeLoad, spare: Pool, mid: MidTier, resource: str) -> Pool:
    # Without the bound by the node's use, a node that is already oversold would lend the oversold part again.
    idle = _smallest(spare, Pool(max(0, load.capacity - load.use), "node_use"))
    threshold = Pool(share(load.capacity, mid.threshold[resource]), "threshold")
    extra = share(max(0, load.capacity - load.system_use - load.prod_requests), mid.unallocated[resource])
    if mid.cap_total:
        return _smallest(Pool(idle.size + extra, idle.term), threshold)
    limited = _smallest(idle, threshold)
    return Pool(limited.size + extra, limited.term)


def batch_pool(load: NodeLoad, batch: BatchTier, resource: str) -> Pool:
    def taken(job: JobLoad) -> int:
        if job.use is None or batch.by == "request":
            return job.request
        return job.use if batch.by == "usage" else max(job.use, job.request)

    higher = sum(taken(job) for job in load.jobs if job.tier != BATCH)
    system = load.reserved if batch.by == "request" else load.system_use
    return Pool(max(0, share(load.capacity, batch.threshold[resource]) - system - higher), "taken")


def pool(load: NodeLoad, lendings: Sequence[Lending], tier: str, resource: str) -> Pool:
    """Return the smallest pool among the policies that offer the tier. At least one must."""
    pools = []
    for lending in lendings:
        if tier == MID and lending.mid:
            found = mid_pool(load, reclaimable(load, lending.warm_up), lending.mid, resource)
        elif tier == BATCH and lending.batch:
            found = batch_pool(load, lending.batch, resource)
        else:
            continue
        pools.append(Pool(found.size, found.term, lending.policy))
    return _smallest(*pools)


def largest_pool(capacity: int, reserved: int, lendings: Sequence[Lending], tier: str, resource: str) -> int:
    """Return the most that a tier's pool can ever hold on a node. At least one policy must offer the tier.

    A batch pool is largest on the idle node. A mid pool is largest when prod jobs have booked up to its threshold and
    use nothing.
    """
    sizes = []
    for lending in (lending for lending in lendings if lending.offers(tier)):
        threshold = share(capacity, lending.mid.threshold[resource]) if tier == MID and lending.mid else 0
        booked = JobLoad(PROD, min(max(0, capacity - reserved), threshold), lending.warm_up, use=0, peak=0)
        sizes.append(pool(NodeLoad(capacity, reserved, 0, 0, [booked]), [lending], tier, resource).size)
    return min(sizes)


def _smallest(*pools: Pool) -> Pool:
    return min(pools, key=lambda candidate: candidate.size)

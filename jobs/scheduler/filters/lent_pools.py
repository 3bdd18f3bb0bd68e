"""Works out each node's lent pools from its latest metrics and its jobs."""

from collections.abc import Sequence
from math import inf

import numpy as np

from headroom.common.units import Amounts
from jobs.scheduler.filters.feasibility import Feasibility
from jobs.scheduler.state import Fleet, Mask, NodeState
from policies.rules.kinds.lending import LENT, JobLoad, Lending, NodeLoad, Pool, pool

Pools = dict[str, Pool]
"""A tier has one pool for each resource."""


def pools(fleet: Fleet, node: NodeState, lendings: Sequence[Lending], tier: str) -> Pools | None:
    """Return a tier's pools on a node, or None if it is not offered or is withdrawn for want of a recent sample."""
    return _pools_until(fleet, node, lendings, tier)[0]


def _pools_until(fleet: Fleet, node: NodeState, lendings: Sequence[Lending], tier: str) -> tuple[Pools | None, float]:
    """Return the pools, and when they next change by themselves: a job warms up, or the sample goes stale."""
    offering = tuple(lending for lending in lendings if lending.offers(tier))
    if not offering or node.metrics.at is None or not node.metrics.used.keys() & set(LENT):
        return None, inf
    stale_at = node.metrics.at + min(lending.stale_after for lending in offering)
    if fleet.now > stale_at:
        return None, inf
    stamp = (offering, fleet.columns["version"][node.row], fleet.columns["readings"][node.row])
    known = fleet.derived.setdefault(("pools", tier), {})
    known_stamp, found, warm_at = known.get(node.row, (None, None, inf))
    if known_stamp != stamp or fleet.now >= warm_at:
        warm = (job.started_at + lending.warm_up for job in node.running_jobs.values() for lending in offering)
        warm_at = min((at for at in warm if at > fleet.now), default=inf)
        found = {name: _pool(node, offering, tier, name, fleet.now) for name in LENT}
        known[node.row] = stamp, found, warm_at
    return found, min(warm_at, stale_at)


class PoolTable:
    """A memo of what is free of one tier's pools, by row. Only the rows that have changed are worked out again."""

    def __init__(self, size: int) -> None:
        self.offered = np.zeros(size, bool)
        self.free = {name: np.zeros(size, np.int64) for name in LENT}
        self._stamps = np.full(size, -1)
        self._since = np.full(size, -inf)
        self._until = np.full(size, inf)

    @classmethod
    def of(cls, feasibility: Feasibility, nodes: Mask) -> "PoolTable":
        """Return the table for a request, up to date on these nodes, which must be among its candidates."""
        fleet = feasibility.fleet
        tier = feasibility.request.tier
        known = fleet.layout.get(
            ("pools", fleet.policies.about(feasibility.subject), tier), lambda: cls(fleet.columns.size)
        )
        stamps = fleet.columns["version"] + fleet.columns["readings"]
        due = (stamps != known._stamps) | (fleet.now < known._since) | (fleet.now >= known._until)
        for row in np.flatnonzero(due & nodes).tolist():
            known._stamps[row] = stamps[row]
            known._rewrite(fleet, fleet.nodes[row], feasibility.candidates.at(row).policy.lendings, tier)
        return known

    def _rewrite(self, fleet: Fleet, node: NodeState, lendings: Sequence[Lending], tier: str) -> None:
        sizes, self._until[node.row] = _pools_until(fleet, node, lendings, tier)
        self.offered[node.row] = sizes is not None
        self._since[node.row] = fleet.now if sizes is None else -inf
        left = pool_free(node, sizes or {}, tier)
        for name, column in self.free.items():
            column[node.row] = left.get(name, 0)


def pool_free(node: NodeState, sizes: Pools, tier: str) -> Amounts:
    """Return what a tier's pools have free, which is nothing once a pool has shrunk below what it has lent."""
    lent: Amounts = node.lent.get(tier, {})
    return {name: max(0, size.size - lent.get(name, 0)) for name, size in sizes.items()}


def _pool(node: NodeState, lendings: Sequence[Lending], tier: str, name: str, now: float) -> Pool:
    metrics = node.metrics
    if name not in metrics.used:
        return Pool(0, "unmeasured")
    job_loads = [
        JobLoad(
            job.tier,
            job.amounts.get(name, 0),
            max(0, now - job.started_at),
            metrics.jobs.get(job.id, {}).get(name),
            metrics.job_peaks.get(job.id, {}).get(name),
        )
        for job in node.running_jobs.values()
    ]
    use = metrics.used[name]
    load = NodeLoad(
        node.spec.capacity.get(name, 0), node.spec.reserved.get(name, 0), use, metrics.peak.get(name, use), job_loads
    )
    return pool(load, lendings, tier, name)

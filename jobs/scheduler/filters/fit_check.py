"""Checks a request against the fleet as it is now, apart from the backfill reservations."""

from collections.abc import Iterator

import numpy as np

from headroom.common.units import DISK, GPU, RAM
from jobs.scheduler.filters.card_filters import matching_pieces
from jobs.scheduler.filters.feasibility import Feasibility, FilledRequest
from jobs.scheduler.filters.lent_pools import PoolTable
from jobs.scheduler.filters.node_filters import FilterResult, nodes_passing, short_of
from jobs.scheduler.records import from_pool
from jobs.scheduler.state import Mask, as_told_to, horizon, room_column
from policies.rules.reasons import Code, Reason
from policies.rules.scope import PROD


class FitCheck:
    def __init__(self, feasibility: Feasibility, variant: FilledRequest) -> None:
        self.feasibility = feasibility
        self.variant = variant
        self.results = list(self._filter())
        self.fitting = nodes_passing(self.results, variant.possible)
        """The job can start on these nodes, unless it would delay a reservation."""

    def _filter(self) -> Iterator[FilterResult]:
        fleet = self.feasibility.fleet
        rulesets = self.feasibility.candidates.enforced
        yield FilterResult(Code.NODE_DRAINING, fleet.columns["draining"])
        yield FilterResult(Code.NODE_UNREACHABLE, fleet.unreachable())
        if fleet.maintenance.upcoming:
            yield self._in_maintenance()
        for name, amount in self.variant.taken.items():
            yield from self._without_room(name, amount)
        if self.feasibility.request.tier != PROD:
            yield from self.pool_results()
        yield from self.feasibility.policy_results(rulesets, self.variant, self.variant.possible, idle=False)

    def _in_maintenance(self) -> FilterResult:
        """Return the nodes whose next maintenance begins before the job would end."""
        fleet = self.feasibility.fleet
        closed_from = fleet.columns["closed_from"]

        def explain(nodes: Mask) -> Reason:
            last = int(np.where(nodes, closed_from, -np.inf).argmax())
            return Reason(
                Code.MAINTENANCE, rule=as_told_to(self.feasibility.request.user, fleet.maintenance.upcoming[last])
            )

        ends_at = fleet.now + self.feasibility.durations(horizon(None))
        return FilterResult(Code.MAINTENANCE, closed_from < ends_at, explain)

    def _without_room(self, name: str, amount: int) -> Iterator[FilterResult]:
        """Yield the nodes that have too little of a resource left, by who took it: jobs, or use outside jobs."""
        columns = self.feasibility.fleet.columns
        large_enough = columns["allocatable", name] >= amount
        free = columns["piece" if name == GPU else ("free", name)]
        room = columns[room_column(name)]
        if name == GPU and self.feasibility.request.cards:
            free, room = matching_pieces(
                self.feasibility.fleet, self.feasibility.request, amount, self.variant.possible
            )
        taken_by_jobs = free < amount
        yield short_of(Code.NO_ROOM, name, amount, room, large_enough & taken_by_jobs)
        if name == GPU:
            yield short_of(Code.CARD_IN_USE, name, amount, room, ~taken_by_jobs)
        elif name in (RAM, DISK):
            outlasts_jobs = large_enough & (columns["usable", name] < amount)
            yield short_of(Code.USED_OUTSIDE, name, amount, room, ~taken_by_jobs | outlasts_jobs)

    def pool_results(self) -> Iterator[FilterResult]:
        """Yield the nodes whose lent pool is withdrawn, or has too little left."""
        columns = self.feasibility.fleet.columns
        candidates = self.feasibility.candidates
        tier = self.feasibility.request.tier
        wanted = from_pool(self.variant.amounts, tier)
        offering = candidates.mask(
            [number for number, group in enumerate(candidates.groups) if group.policy.offers(tier)]
        )
        pools = PoolTable.of(self.feasibility, offering & self.variant.nodes)
        measured = offering & self.variant.nodes & pools.offered
        for name in wanted:
            measured &= columns["measured", name] > 0
        yield FilterResult(Code.METRICS_STALE, offering & ~measured)
        for name, amount in wanted.items():
            where = measured & (columns["allocatable", name] >= amount)
            yield short_of(Code.NO_ROOM, name, amount, pools.free[name], where, tier)

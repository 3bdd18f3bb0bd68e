"""Counts the cards that stand free while waiting jobs would take them but for that node's CPU, RAM or disk.

Each card and each job counts once. A job that a quota, a reservation or its own selector keeps off a node strands
nothing there, and one that `keep_per_idle_gpu` keeps off does, since more CPU or RAM would let it start.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from headroom.common.units import CARD, CPU, DISK, GPU, RAM, Amounts
from jobs.scheduler.filters import feasibility_of, limit_on, matching, take
from jobs.scheduler.records import ResourceRequest, RunningJob
from jobs.scheduler.state import Fleet, Mask
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.kinds.quotas import Quota

BESIDE_CARDS = (CPU, RAM, DISK)


@dataclass(eq=False)
class CardDemand:
    """This stands for the waiting jobs that make one request, whatever their durations."""

    request: ResourceRequest
    amounts_by_row: dict[int, Amounts]
    """The policies allow it on these nodes, with these amounts."""
    policy_by_row: dict[int, EffectivePolicy]
    gpu: int
    waiting: int = 0


class StrandingMeter:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._by_request: dict[ResourceRequest, CardDemand] = {}
        self._by_job: dict[int, CardDemand] = {}
        self._by_gpu: defaultdict[int, dict[CardDemand, None]] = defaultdict(dict)

    def queued(self, job_id: int, request: ResourceRequest) -> None:
        key = replace(request, duration=None)
        if key not in self._by_request:
            self._by_request[key] = self._demand(key, request)
        demand = self._by_job[job_id] = self._by_request[key]
        demand.waiting += 1
        if demand.gpu:
            self._by_gpu[demand.gpu][demand] = None

    def left(self, job_id: int) -> None:
        """Note that a job does not wait, or no longer does."""
        if demand := self._by_job.pop(job_id, None):
            demand.waiting -= 1
            if not demand.waiting:
                del self._by_request[demand.request]
                self._by_gpu[demand.gpu].pop(demand, None)

    def cards(self) -> float:
        """Deal the free cards to the waiting jobs, largest first, and return how many were taken."""
        sizes = sorted((gpu for gpu, demands in self._by_gpu.items() if demands), reverse=True)
        if not sizes:
            return 0
        fleet = self._fleet
        pieces = fleet.columns["piece"]
        rows = np.flatnonzero(pieces >= sizes[-1])
        free = {row: fleet.nodes[row].free_cards() for row in rows[pieces[rows].argsort(kind="stable")].tolist()}
        rooms = {row: fleet.nodes[row].room for row in free}
        charged: Counter[tuple] = Counter()
        total = 0
        for gpu in sizes:
            for row, cards in free.items():
                for demand in self._by_gpu[gpu] if pieces[row] >= gpu else ():
                    if sum(cards.values()) < gpu:
                        break
                    amounts = demand.amounts_by_row.get(row)
                    if amounts and _lacks_only_the_rest(amounts, rooms[row], demand.policy_by_row[row]):
                        total += sum(self._deal(demand, row, cards, charged))
        return total / CARD

    def _deal(self, demand: CardDemand, row: int, cards: dict[int, int], charged: Counter[tuple]) -> Iterator[int]:
        """Take a node's cards for as many of a demand's jobs as are left, and yield the GPU of each."""
        amounts = demand.amounts_by_row[row]
        node = self._fleet.nodes[row].spec
        request = demand.request
        gpu = amounts[GPU]
        while charged[demand,] < demand.waiting:
            fullest_first = dict(sorted(cards.items(), key=lambda card: card[1]))
            slots = take(node, matching(node, request.cards, gpu, fullest_first), gpu, {})
            job = RunningJob(0, request.user, node.id, amounts, slots, request.app)
            if not slots or not self._charge(job, row, demand.policy_by_row[row].quotas, charged):
                return
            charged[demand,] += 1
            for slot in slots:
                cards[slot] -= min(gpu, CARD)
            yield gpu

    def _charge(self, job: RunningJob, row: int, binding: Sequence[Quota], charged: Counter[tuple]) -> bool:
        """Count a job under its quotas, beside those that were dealt cards before it. Return whether it fits them."""
        fleet = self._fleet
        if not binding:
            return True
        demands = {}
        for quota, holder in fleet.quotas_of(job):
            if quota in binding or (quota.model is not None and any(quota in each.copies.values() for each in binding)):
                key = quota, holder, quota.per_node and row + 1
                demands[key] = fleet.demand_of(job, quota)
                used = fleet.quota_usage.on(quota, holder, row) + charged[key]
                if demands[key] and used + demands[key] > limit_on(fleet, quota, fleet.nodes[row].spec):
                    return False
        charged.update(demands)
        return True

    def _demand(self, key: ResourceRequest, request: ResourceRequest) -> CardDemand:
        feasibility = feasibility_of(self._fleet, request)
        candidates = feasibility.candidates
        by_row: dict[int, Amounts] = {}
        for variant in feasibility.variants:
            if variant.amounts.get(GPU):
                nodes: Mask = variant.legal & (self._fleet.columns["allocatable", GPU] >= variant.amounts[GPU])
                by_row |= dict.fromkeys(np.flatnonzero(nodes).tolist(), variant.amounts)
        policies = {row: candidates.at(row).policy for row in by_row}
        return CardDemand(key, by_row, policies, min((amounts[GPU] for amounts in by_row.values()), default=0))


def _lacks_only_the_rest(amounts: Amounts, room: Amounts, policy: EffectivePolicy) -> bool:
    if short := [name for name, amount in amounts.items() if amount > room.get(name, 0)]:
        return all(name in BESIDE_CARDS for name in short)
    return not all(reserve.allows(amounts, room) for reserve in policy.gpu_reserves)

"""Finds the running jobs whose eviction lets a waiting job start now.

Any job may evict those that are past `max_idle`, and a `prod` job also the lent jobs that hold cards. The test is an
ordinary `Decision` on the fleet without them, so every quota, reservation and rule binds as ever.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import numpy as np

from headroom.common.units import GPU, Amounts
from jobs.scheduler.decision import Decision
from jobs.scheduler.filters import feasibility_of
from jobs.scheduler.idleness import IdleRun, idle_run
from jobs.scheduler.promises import promised_row
from jobs.scheduler.records import PendingJob, ResourceRequest, RunningJob, Verdict, from_node, per_card
from jobs.scheduler.state import Fleet, NodeState, largest_piece
from policies.rules.kinds.max_idle import MaxIdle
from policies.rules.reasons import Code, Reason
from policies.rules.scope import BATCH, PROD

MAX_REQUESTS = 64
"""Each user's oldest job may evict, and so may the first of the others, up to this many different requests."""
MAX_COMPARED = 32
"""The victims of this many nodes are compared by their amounts."""
MAX_TRIED = 8
"""The best of those nodes are tried with a real decision, up to this many."""
KEEP_SECONDS = 10
"""A result is used again for this long, unless a node or a job changes."""


@dataclass(frozen=True)
class Victim:
    job: RunningJob
    idle: IdleRun | None
    """It is None for a job that is evicted because it is lent."""

    @property
    def rank(self) -> tuple[int, float, int]:
        """Return its place in line: the longest idle first, then batch jobs before mid ones and the newest first."""
        if self.idle:
            return 0, self.idle.since, self.job.id
        return 1 if self.job.tier == BATCH else 2, -self.job.started_at, -self.job.id


Victims = Sequence[Victim]


def next_preemption(fleet: Fleet) -> tuple[PendingJob, Victims] | None:
    """Return the first job in the queue's order that can start by evicting others, with those others."""
    pending = fleet.pending
    if not (pending.jobs and fleet.preemptible and _Preemptions.of(fleet).candidates):
        return None
    columns = pending.columns
    rows = pending.in_order(columns["live"], fleet.now)
    firsts = np.sort(np.unique(columns["equivalence_hash"][rows], return_index=True)[1])
    tried = columns["protected"][rows]
    tried[firsts[:MAX_REQUESTS]] = True
    return _first_to_evict(fleet, [pending.at(row) for row in rows[tried]])


def preemption_for_promise(fleet: Fleet) -> tuple[PendingJob, Victims] | None:
    """Return the first promised job that has no room at its time and gets some by evicting, with its victims."""
    due = (job for job in fleet.promises.values() if _is_due(fleet, job)) if fleet.preemptible else ()
    broken = sorted((job for job in due if promised_row(fleet, job) is None), key=lambda job: job.id)
    return _first_to_evict(fleet, broken[:MAX_REQUESTS])


def _is_due(fleet: Fleet, job: PendingJob) -> bool:
    return (job.request.start_at or 0) <= fleet.now < job.booked_until


def _first_to_evict(fleet: Fleet, jobs: Sequence[PendingJob]) -> tuple[PendingJob, Victims] | None:
    for job in jobs:
        if not _Preemptions.of(fleet).victims(job.request, job):
            continue
        # A job may have resumed since its last sample, so only a sample from after this arrival can condemn it.
        arrival = job.request.start_at or job.submitted_at
        candidates = [each for each in _Preemptions.of(fleet).candidates if not each.idle or each.idle.until >= arrival]
        if victims := _search(fleet, job.request, job, candidates):
            return job, victims
    return None


def preemption_reasons(decision: Decision) -> list[Reason]:
    """Return whom a job that waits is about to evict, as reasons. There are none if evictions cannot start it."""
    fleet = decision.fleet
    if decision.verdict != Verdict.WAITS or not fleet.preemptible:
        return []
    victims = _Preemptions.of(fleet).victims(decision.request, decision.pending_job)
    counts = Counter(
        (MaxIdle.code, victim.idle.rule.policy) if victim.idle else (Code.EVICTS_LENT_JOBS, None) for victim in victims
    )
    return [Reason(code, policy, given=count, nodes=1, lasting=False) for (code, policy), count in counts.items()]


class _Preemptions:
    """A memo of the jobs that may be evicted, and of each request's victims among them."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._version = fleet.version
        self._period = fleet.now // KEEP_SECONDS
        self._readings = -1
        self._victims: dict[object, Victims] = {}
        self.candidates: list[Victim] = []

    @classmethod
    def of(cls, fleet: Fleet) -> "_Preemptions":
        known = fleet.derived.get(cls)
        if known is None or (known._version, known._period) != (fleet.version, fleet.now // KEEP_SECONDS):
            known = fleet.derived[cls] = cls(fleet)
        known._follow_samples()
        return known

    def _follow_samples(self) -> None:
        readings = int(self._fleet.columns["readings"].sum())
        if readings != self._readings:
            self._readings = readings
            before = [victim.rank for victim in self.candidates]
            self.candidates = sorted(_evictable(self._fleet), key=lambda victim: victim.rank)
            if before != [victim.rank for victim in self.candidates]:
                self._victims.clear()

    def victims(self, request: ResourceRequest, job: PendingJob | None) -> Victims:
        fleet = self._fleet
        # A user's unprotected jobs with one request fare alike, or the later ones worse.
        key = request, job is None, job == fleet.pending.protected.get(request.user)
        if key not in self._victims:
            self._victims[key] = _search(fleet, request, job, self.candidates)
            self._version = fleet.version  # The trials raise it, but leave the fleet as it was.
        return self._victims[key]


def _evictable(fleet: Fleet) -> Iterator[Victim]:
    for job in fleet.preemptible.values():
        cards = fleet.by_id[job.node_id].metrics.cards
        if any(cards[slot].intruders for slot in job.slots if slot in cards):
            continue  # Its card would still be in use.
        run = idle_run(fleet, job)
        if run and run.overdue:
            yield Victim(job, run)
        elif job.tier != PROD:
            yield Victim(job, None)


def _search(fleet: Fleet, request: ResourceRequest, job: PendingJob | None, candidates: Victims) -> Victims:
    """Return the cheapest victims on one node, given the candidates in their order, or none if no eviction helps."""
    if not candidates or (request.start_at and not (job and _is_due(fleet, job))):
        return []
    options = sorted(islice(_options(fleet, request, candidates), MAX_COMPARED), key=lambda option: option[0])

    def lets_it_start(victims: Victims) -> bool:
        with _without(fleet, victims):
            if job and request.start_at and promised_row(fleet, job) is not None:
                return True
            return Decision(fleet, request, pending_job=job).verdict == Verdict.FITS

    for _, on_node in options[:MAX_TRIED]:
        if lets_it_start(on_node):
            return _fewest(on_node, lets_it_start)
    return []


def _options(fleet: Fleet, request: ResourceRequest, candidates: Victims) -> Iterator[tuple[tuple, Victims]]:
    """Yield the candidates of each node on which they hold enough for a request, after the cost of that room."""
    is_open = ~fleet.unschedulable()
    for variant in feasibility_of(fleet, request).variants:
        takes_back = request.tier == PROD and bool(variant.taken.get(GPU))
        by_node = defaultdict(list)
        for victim in candidates:
            if victim.idle or takes_back:
                by_node[victim.job.node_id].append(victim)
        for node_id, on_node in by_node.items():
            node = fleet.by_id[node_id]
            if variant.possible[node.row] and is_open[node.row]:
                makes_room = _room_test(node, variant.taken)
                if makes_room(on_node):
                    yield _cost(_fewest(on_node, makes_room) or on_node[:1]), on_node


def _room_test(node: NodeState, taken: Amounts) -> Callable[[Victims], bool]:
    """Return a quick test of whether some victims leave these amounts free on a node."""
    room = node.room
    open_cards = node.open_cards()

    def makes_room(victims: Victims) -> bool:
        free = Counter(room)
        cards = dict(open_cards)
        for victim in victims:
            free.update(from_node(victim.job.amounts, victim.job.tier))
            for slot in cards.keys() & victim.job.slots:
                cards[slot] += per_card(victim.job.amounts)
        free[GPU] = largest_piece(list(cards.values()), free[GPU])
        return all(free[name] >= amount for name, amount in taken.items())

    return makes_room


def _fewest(candidates: Victims, suffice: Callable[[Victims], bool]) -> Victims:
    """Spare as many candidates as possible. Sparing the last in line first and the smallest first are both tried."""
    last_first = candidates[::-1]
    smallest_first = sorted(last_first, key=lambda victim: (bool(victim.idle), victim.job.amounts[GPU]))
    results = []
    for order in [last_first] if smallest_first == last_first else [last_first, smallest_first]:
        victims = list(candidates)
        for spared in order:
            rest = [victim for victim in victims if victim is not spared]
            if suffice(rest):
                victims = rest
        results.append(victims)
    return min(results, key=_cost)


def _cost(victims: Victims) -> tuple:
    """Return what orders the choices: the fewest jobs that lose work, the fewest jobs, then their places in line."""
    return sum(not victim.idle for victim in victims), len(victims), [victim.rank for victim in reversed(victims)]


@contextmanager
def _without(fleet: Fleet, victims: Victims) -> Iterator[None]:
    """Take jobs off their nodes for a trial, as if they had just ended, and then put them back."""
    released = {victim.job.node_id: dict(fleet.by_id[victim.job.node_id].released) for victim in victims}
    for victim in victims:
        fleet.set_released(victim.job.node_id, dict.fromkeys(victim.job.slots, fleet.now))
        fleet.forget(victim.job.id)
    try:
        yield
    finally:
        for node_id, times in released.items():
            fleet.by_id[node_id].released = times
        for victim in victims:
            fleet.add_running(victim.job)

"""Puts the promised and the reserving jobs in line, and works out when each of them can start on its node."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from headroom.common.units import GPU, Amounts
from jobs.scheduler.backfill.schedule import ProfileKey, ReservationRequest, Schedule, open_nodes, sparing_later
from jobs.scheduler.backfill.timeline import ordered_cards
from jobs.scheduler.filters import feasibility_of
from jobs.scheduler.records import PendingJob, Priority, ResourceRequest
from jobs.scheduler.state import Fleet
from policies.rules.scope import PROD

WIND_DOWN = 120
"""For this many seconds after a job has left a node, use outside jobs may be its last processes."""
NEAR = 900
"""A node that is not reporting breaks a promise only this many seconds before its time."""

Requests = dict[tuple[ResourceRequest, int, int], ReservationRequest]
"""The key is a request, a node's row and the layout's version."""


@dataclass(frozen=True, eq=False)
class ScheduleEntry:
    """One job's part of the schedule. It is used again for as long as the profiles that it rests on are the same."""

    request: ReservationRequest
    start: float | None
    open_ended: bool
    """The job may keep what it needs although its start is unknown."""
    before: dict[ProfileKey, Any]
    after: dict[ProfileKey, Any]
    """These are the profiles that it changes. There are none when it keeps nothing."""
    planned_at: float
    """For a promise, this is the time from which it keeps its room, even if `start` says that it cannot be kept."""


@dataclass(frozen=True)
class BackfillReservation:
    job: PendingJob
    entry: ScheduleEntry
    number: int
    """This many reservations are ahead of it in line."""
    turn: float
    """It binds every job whose id is higher than this."""
    priority: Priority
    """It binds every job that is behind this too. Both bounds take in those of the reservations behind it in line."""

    @property
    def row(self) -> int:
        return self.entry.request.row

    @property
    def at(self) -> float | None:
        """Return when the job can start, if that is known."""
        return self.entry.start

    @property
    def taken(self) -> Amounts:
        return self.entry.request.node.taken

    def slots(self, fleet: Fleet) -> tuple[int, ...]:
        """Return the cards that the job counts on, as things stand."""
        at = self.entry.planned_at if self.at is None else self.at
        before, after = (profiles[self.row].step_at(at).cards for profiles in (self.entry.before, self.entry.after))
        cards = zip(ordered_cards(fleet.nodes[self.row]), before, after, strict=True)
        return tuple(sorted(slot for slot, free, left in cards if left < free))


class LineBuilder:
    """Builds the line of reservations, and uses again what has not changed since it last did."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._entries: dict[int, ScheduleEntry] = {}
        # A long list of jobs pushes these jobs' feasibility out of the fleet's memo, so the result is kept here too.
        self._requests: Requests = {}

    def build(self) -> list[BackfillReservation]:
        pending = self._fleet.pending
        priorities = {job.id: self._priority(job) for job in pending.reserving.values()}
        schedule = Schedule(self._fleet)
        known = self._requests
        self._requests = {}
        promised = self._schedule_promises(schedule, known)
        in_line = line_up(sorted(pending.reserving.values(), key=lambda job: priorities[job.id]))
        reserving = self._schedule(schedule, in_line, known)
        self._entries = promised | reserving
        line = []
        turn = inf
        priority = inf, inf
        for number, job_id in reversed(list(enumerate(reserving, len(promised)))):
            turn = min(turn, pending.jobs[job_id].turn)
            priority = min(priority, priorities[job_id])
            line.append(BackfillReservation(pending.jobs[job_id], self._entries[job_id], number, turn, priority))
        promises = [
            BackfillReservation(self._fleet.promises[job_id], entry, number, -inf, (-inf, -inf))
            for number, (job_id, entry) in enumerate(promised.items())
        ]
        return promises + line[::-1]

    def _schedule_promises(self, schedule: Schedule, known: Requests) -> dict[int, ScheduleEntry]:
        """Return the entries of the promises by their times, and then of those that cannot be kept.

        These still keep what they can, since what is in their way may go.
        """
        fleet = self._fleet
        entries = {}
        broken = []
        unreachable = fleet.unreachable()
        promised = list(self._promised(known))
        requests = sparing_later(fleet, [(start, request) for _, start, request in promised])
        for (job, start, _), request in zip(promised, requests, strict=True):
            closed = fleet.nodes[request.row].spec.draining or (unreachable[request.row] and start <= fleet.now + NEAR)
            if not closed and (entry := self._promise_entry(schedule, job, request, start, kept=True)):
                entries[job.id] = entry
            else:
                broken.append((job, request, start))
        for job, request, start in broken:
            if entry := self._promise_entry(schedule, job, request, start, kept=False):
                entries[job.id] = entry
        return entries

    def _promised(self, known: Requests) -> Iterator[tuple[PendingJob, float, ReservationRequest]]:
        """Yield the promises whose nodes could take them, by their times, each with its start and its request."""
        fleet = self._fleet
        for job in sorted(fleet.promises.values(), key=lambda job: (job.request.start_at, job.id)):
            node = fleet.by_id.get(job.held_node or 0)
            if node is None or job.booked_until <= fleet.now:
                continue
            key = job.request, node.row, fleet.layout_version
            if key not in known:
                feasibility = feasibility_of(fleet, job.request)
                if not any(variant.possible[node.row] for variant in feasibility.variants):
                    continue
                known[key] = ReservationRequest.of(feasibility, node.row)
            self._requests[key] = known[key]
            yield job, *known[key].promised(job.request.start_at or 0, fleet.now)

    def _promise_entry(
        self, schedule: Schedule, job: PendingJob, request: ReservationRequest, start: float, *, kept: bool
    ) -> ScheduleEntry | None:
        """Add a promise to the schedule and return its entry, unless it is to be `kept` and does not fit."""
        before = _profiles(schedule, request)
        entry = self._entries.get(job.id)
        if not (entry and entry.request is request and entry.before == before and bool(entry.start) == kept):
            if kept and not schedule.starts_at(request.without_gpu_reserves, start):
                return None
            last = entry if entry and entry.request is request and bool(entry.start) == kept else None
            same = {key: last.after[key] for key in before if last and last.before[key] is before[key]}
            after = schedule.profiles_with(request, start, same)
            if kept and GPU in request.node.taken and not (request.node.card_groups or request.row in same):
                profile = after[request.row]
                after[request.row] = replace(profile, promised=(*profile.promised, request.card_use(start)))
            entry = ScheduleEntry(request, start if kept else None, False, before, after, start)
        schedule.reserved.update(entry.after)
        return entry

    def _priority(self, job: PendingJob) -> Priority:
        """Return a job's priority without its user's later jobs, which would otherwise delay it through their share."""
        rank, turn = self._fleet.pending.priority(job.request.user, job, self._fleet.now)
        return min(rank, self._fleet.fair_share.before(job.request.user, turn)), turn

    def _schedule(self, schedule: Schedule, jobs: list[PendingJob], known: Requests) -> dict[int, ScheduleEntry]:
        """Return, by job id and in order, the entries of those jobs whose reserved node could take them."""
        unschedulable = self._fleet.unschedulable()
        entries = {}
        for job in jobs:
            node = self._fleet.by_id.get(job.held_node or 0)
            if node is None or unschedulable[node.row]:
                continue
            key = job.request, node.row, self._fleet.layout_version
            request = known.get(key)
            if request is None or job.request.tier != PROD:  # A lent pool can shrink while the layout stays the same.
                feasibility = feasibility_of(self._fleet, job.request)
                if not any(open_nodes(feasibility, variant)[node.row] for variant in feasibility.variants):
                    continue
                request = request or ReservationRequest.of(feasibility, node.row)
            self._requests[key] = request
            entries[job.id] = self._entry(schedule, job, request)
            schedule.reserved.update(entries[job.id].after)
        return entries

    def _entry(self, schedule: Schedule, job: PendingJob, request: ReservationRequest) -> ScheduleEntry:
        now = self._fleet.now
        before = _profiles(schedule, request)
        open_ended = job.is_open_ended(now) or self._is_winding_down(request.row)
        last = self._entries.get(job.id)
        if last and (last.request is not request or last.open_ended != open_ended):
            last = None
        if last and last.before == before and last.planned_at - 1 <= now <= (last.start or inf):
            return last
        start = schedule.earliest(request)
        if start == inf:
            after = schedule.profiles_with_open_ended(request) if open_ended else {}
            return ScheduleEntry(request, None, open_ended, before, after, now)
        # A change to a shared quota reaches every job, and usually moves none. Their other profiles stay as they are.
        same = {
            key: last.after[key] for key in before if last and last.start == start and last.before[key] is before[key]
        }
        return ScheduleEntry(request, start, open_ended, before, schedule.profiles_with(request, start, same), now)

    def _is_winding_down(self, row: int) -> bool:
        node = self._fleet.nodes[row]
        in_use = node.unbooked or node.outside
        return bool(in_use) and self._fleet.now < max(node.released.values(), default=-inf) + WIND_DOWN


def _profiles(schedule: Schedule, request: ReservationRequest) -> dict[ProfileKey, Any]:
    profiles: dict[ProfileKey, Any] = {key: schedule.quota(key) for key in request.quotas}
    return profiles | {request.row: schedule.node(request.row)}


def line_up(jobs: Sequence[PendingJob]) -> list[PendingJob]:
    """Take jobs in the queue's order, but put before each one those that were protected before it arrived."""
    by_turn = sorted(range(len(jobs)), key=lambda rank: jobs[rank].turn)
    turns = [jobs[rank].turn for rank in by_turn]
    ranks = np.array(by_turn, float)
    line: list[PendingJob] = []
    stack: list[int] = []
    while len(line) < len(jobs):
        # The jobs that have to go before the one on top of the stack are at the front of `turns`.
        count = bisect_left(turns, jobs[by_turn[stack[-1]]].id) if stack else len(turns)
        best = int(ranks[:count].argmin()) if count else None
        if best is not None and ranks[best] < inf:
            ranks[best] = inf
            stack.append(best)
        else:
            line.append(jobs[by_turn[stack.pop()]])
    return line

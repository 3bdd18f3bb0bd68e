"""Estimates when pending jobs can start, if every job runs for its whole duration and nobody else submits."""

from itertools import islice

import numpy as np

from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.backfill.schedule import Schedule
from jobs.scheduler.filters import Feasibility, feasibility_of
from jobs.scheduler.records import PendingJob, ResourceRequest
from jobs.scheduler.state import Fleet, Mask, Memo

HORIZON = 32
"""With more unprotected jobs than this ahead of it on its nodes, a job's start is too far off to estimate."""
MAX_SELECTORS = 128
KEEP_SECONDS = 10
"""A forecast is used again for this long, unless a node or a job changes."""


class Forecast:
    """The unprotected jobs that compete for some nodes, scheduled in their order behind all the reservations.

    It is shared by every job that names those nodes, and goes only as far down the queue as it is asked.
    """

    def __init__(self, fleet: Fleet, request: ResourceRequest) -> None:
        self._fleet = fleet
        competing = _competing(fleet, request) & ~fleet.pending.columns["protected"]
        self._jobs = [fleet.pending.at(row) for row in fleet.pending.in_order(competing, fleet.now)[: HORIZON + 1]]
        self._schedules = [BackfillReservations.of(fleet).schedule_before(None)]
        """This has the schedule before each job, and the one after the last."""
        self._starts: list[float | None] = []

    @classmethod
    def of(cls, fleet: Fleet, request: ResourceRequest) -> "Forecast":
        latest = fleet.derived.setdefault(cls, Memo(1))
        by_selector = latest.get((fleet.version, fleet.now // KEEP_SECONDS), lambda: Memo(MAX_SELECTORS))
        return by_selector.get(request.selector, lambda: cls(fleet, request))

    def start_of(self, pending_job: PendingJob) -> float | None:
        number = next((number for number, job in enumerate(self._jobs) if job.id == pending_job.id), None)
        if number is None:
            return None
        self._schedule_first(number + 1)
        return self._starts[number]

    def start_of_new(self, feasibility: Feasibility) -> float | None:
        fleet = self._fleet
        priority = fleet.pending.priority(feasibility.request.user, None, fleet.now)
        count = sum(fleet.pending.priority(job.request.user, job, fleet.now) < priority for job in self._jobs)
        if count > HORIZON:
            return None
        self._schedule_first(count)
        found = self._schedules[count].soonest(feasibility)
        return found and found[0]

    def _schedule_first(self, count: int) -> None:
        for pending_job in self._jobs[len(self._starts) : count]:
            schedule = self._schedules[-1]
            found = schedule.soonest(feasibility_of(self._fleet, pending_job.request))
            if found:
                start, request = found
                schedule = Schedule(self._fleet, schedule.reserved | schedule.profiles_with(request, start))
            self._starts.append(found and found[0])
            self._schedules.append(schedule)


def estimate(feasibility: Feasibility, pending_job: PendingJob | None) -> float | None:
    """Return when a pending job, or a new one, can start. For a protected job that is its reservation's start."""
    fleet = feasibility.fleet
    if not feasibility.possible or not (fleet.has_known_future or fleet.pending.reserving):
        return None
    reservations = BackfillReservations.of(fleet)
    protected = fleet.pending.protected.get(feasibility.request.user)
    reservation = reservations.by_job.get(pending_job.id) if pending_job else None
    start: float | None
    if reservation and reservation.at:
        start = reservation.at
    elif protected is None or (pending_job and protected.id == pending_job.id):
        found = reservations.schedule_before(pending_job).soonest(feasibility)
        start = found and found[0]
    elif pending_job:
        start = Forecast.of(fleet, feasibility.request).start_of(pending_job)
    else:
        start = Forecast.of(fleet, feasibility.request).start_of_new(feasibility)
    return start and max(start, fleet.now)


def _competing(fleet: Fleet, request: ResourceRequest) -> Mask:
    """Return the pending jobs that may run on one of the nodes that the request names."""
    columns = fleet.pending.columns
    if not request.selector:
        return columns["live"]
    nodes = fleet.selected_by(request)
    competing = columns["pinned"] & np.isin(columns["node"], fleet.columns["name"][nodes])
    unpinned = columns["live"] & ~columns["pinned"]
    rows = np.flatnonzero(unpinned)
    selectors, firsts = np.unique(columns["selector"][rows], return_index=True)
    apart = [
        selector
        for selector, row in islice(zip(selectors, rows[firsts], strict=True), MAX_SELECTORS)
        if not (fleet.selected_by(fleet.pending.at(row).request) & nodes).any()
    ]
    return competing | (unpinned & ~np.isin(columns["selector"], apart))

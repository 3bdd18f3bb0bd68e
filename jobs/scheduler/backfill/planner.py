"""Chooses the node that each protected job reserves, and moves a reservation when another node offers more."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.backfill.schedule import nearest_to_fitting
from jobs.scheduler.filters import feasibility_of
from jobs.scheduler.records import DAY, PendingJob
from jobs.scheduler.state import Fleet
from policies.rules.scope import PROD

FEW_JOBS = 8
"""With up to this many protected jobs, reservations move at every change. With more, the clock tries this many."""
SHORT_QUEUE_USERS = 32
SHORT_QUEUE_JOBS = 1000
SHORT_QUEUE_NODES = 100
REVIEW_SECONDS = 10
"""The clock reviews every protected job this often, for what changes without a job's end, such as a lent pool."""


def is_short_queue(fleet: Fleet) -> bool:
    """Return whether each request can afford to finish the queue's work, and leave none to the clock.

    Who goes next then follows from the order of the requests alone, whenever the clock ticks.
    """
    pending = fleet.pending
    return (
        len(pending.protected) <= SHORT_QUEUE_USERS
        and len(pending.jobs) <= SHORT_QUEUE_JOBS
        and len(fleet.nodes) <= SHORT_QUEUE_NODES
    )


@dataclass(frozen=True)
class ReservationChange:
    """The node that a job is to reserve from now on, for the ledger to store."""

    job: PendingJob
    node_id: int | None
    begins_open_ended: bool = False
    """The job begins the one day for which it may reserve a node although its start is unknown."""


class BackfillPlanner:
    """One pass over the protected jobs for which something has changed.

    It looks for a node for up to `budget` jobs that have no known start, and for a better node for a few of the rest.
    A job that has only just become protected is outside the budget, so no later job can arrive before its reservation.
    """

    def __init__(self, fleet: Fleet, budget: int, *, moves_reservations: bool = False) -> None:
        self.finished = True
        """No job was left out that may have a known start and reserves nothing."""
        self.startable: set[int] = set()
        """These jobs could start at once, and so got no reservation. Clear it to have them reviewed again."""
        self._fleet = fleet
        self._budget = budget
        self._short = is_short_queue(fleet)
        reviews_all = self._short or len(fleet.pending.protected) <= FEW_JOBS
        self._moves_left = inf if reviews_all else FEW_JOBS if moves_reservations else 0
        self._periodic = moves_reservations or not self._short
        self._reviewed: dict[int, tuple[object, object]] = fleet.derived.setdefault(BackfillPlanner, {})
        """This has what each job's last review rested on, by job id and least recent first."""

    def changes(self) -> Iterator[ReservationChange]:
        """Yield the changes one by one. Store each before asking for the next."""
        self.finished = True
        for job in self._review_order():
            if not self._needs_review(job) or not self._spend_budget_on(job):
                continue
            if change := self._review(job):
                yield change
            if job.id not in self.startable:
                self._reviewed.pop(job.id, None)
                self._reviewed[job.id] = self._stamp(job), self._timing(job)

    def _review_order(self) -> list[PendingJob]:
        """Return the protected jobs, oldest first. Of many, those that were reviewed longest ago come first."""
        protected = {job.id: job for job in sorted(self._fleet.pending.protected.values(), key=lambda job: job.turn)}
        for job_id in self._reviewed.keys() - protected.keys():
            del self._reviewed[job_id]
        if self._short or len(protected) <= FEW_JOBS:
            return list(protected.values())
        unreviewed = [job for job in protected.values() if job.id not in self._reviewed]
        return unreviewed + [protected[job_id] for job_id in self._reviewed]

    def _needs_review(self, job: PendingJob) -> bool:
        may_reserve = self._fleet.has_known_future or job.held_node or self._may_be_open_ended(job)
        if not may_reserve or job.id in self.startable:
            return False
        stamp, timing = self._reviewed.get(job.id, (None, None))
        return stamp != self._stamp(job) or (self._periodic and timing != self._timing(job))

    def _spend_budget_on(self, job: PendingJob) -> bool:
        """Count a job's review against this pass's budgets, and return whether they cover it."""
        if self._start_of(job) is not None:
            self._moves_left -= 1
            return self._moves_left >= 0
        if job.id not in self._reviewed and job.turn >= self._fleet.last_job_id:
            return True
        self._budget -= 1
        self.finished &= self._budget >= 0
        return self._budget >= 0

    def _start_of(self, job: PendingJob) -> float | None:
        reservation = BackfillReservations.of(self._fleet).by_job.get(job.id)
        return reservation.at if reservation else None

    def _stamp(self, job: PendingJob) -> object:
        """Return what a job's best node depends on.

        A start or a new reservation seldom makes a node a better one, so a long queue leaves those to the next period.
        """
        fleet = self._fleet
        taken = self._short and (len(fleet.running_jobs), len(fleet.pending.reserving))
        return fleet.release_version, self._may_be_open_ended(job), taken

    def _timing(self, job: PendingJob) -> object:
        """Return what time and measurements change. In a short queue, only the clock looks at it."""
        return self._start_of(job), self._fleet.now // REVIEW_SECONDS

    def _review(self, job: PendingJob) -> ReservationChange | None:
        feasibility = feasibility_of(self._fleet, job.request)
        node = self._fleet.by_id.get(job.held_node or 0)
        row = node.row if node else None
        soonest = BackfillReservations.of(self._fleet).schedule_before(job).soonest(feasibility, row)
        if soonest and soonest[0] <= self._fleet.now and node is None:
            self.startable.add(job.id)  # It never had a known start, so it takes its turn by fair share.
            return None
        begins_open_ended = False
        if soonest:
            row = soonest[1].row
        elif self._may_be_open_ended(job):
            row = nearest_to_fitting(feasibility, row)
            begins_open_ended = row is not None and job.holding_since is None
        elif not self._is_interrupted(job, row):
            row = None
        node_id = None if row is None else self._fleet.nodes[row].spec.id
        unchanged = node_id == job.held_node and not begins_open_ended
        return None if unchanged else ReservationChange(job, node_id, begins_open_ended)

    def _may_be_open_ended(self, job: PendingJob) -> bool:
        """Return whether a job has waited a day, or is within its day of reserving a node with no known start."""
        if job.holding_since is not None:
            return job.is_open_ended(self._fleet.now)
        return job.request.tier == PROD and job.submitted_at <= self._fleet.now - DAY

    def _is_interrupted(self, job: PendingJob, row: int | None) -> bool:
        """Return whether a start is unknown only for now: its node is not reporting, or a job is winding down."""
        reservation = BackfillReservations.of(self._fleet).by_job.get(job.id)
        return row is not None and bool(
            self._fleet.unreachable()[row] or (reservation and reservation.entry.open_ended)
        )

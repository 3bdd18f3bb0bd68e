"""Keeps a ledger in memory, so that jobs can be played through the scheduler on a simulated clock."""

from dataclasses import dataclass, replace
from math import inf

from headroom.common.units import Amounts
from jobs.scheduler.backfill.planner import FEW_JOBS, ReservationChange, is_short_queue
from jobs.scheduler.cycle import CLOCK_PASSES, expire_due, is_cycle_due, run_cycle
from jobs.scheduler.decision import Decision
from jobs.scheduler.idleness import IdleWarning
from jobs.scheduler.ledger import passing_on_protection
from jobs.scheduler.preemption import Victim
from jobs.scheduler.promises import PromiseChange
from jobs.scheduler.records import DAY, Assignment, PendingJob, ResourceRequest, RunningJob, from_node
from jobs.scheduler.state import Fleet

MAX_REVIEWED = 24
"""After each event in a long queue, up to this many more reservations are reviewed than one tick would."""


@dataclass
class SimulatedJob:
    """What became of a job. One that has ended without an assignment was refused, or was ended while it waited."""

    request: ResourceRequest
    id: int = 0
    assignment: Assignment | None = None
    started_at: float | None = None
    ended_at: float | None = None


class MemoryLedger:
    """A ledger for a fleet that has no jobs yet, and whose nodes and policies stay as they are. It knows no leases."""

    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self.live: dict[int, SimulatedJob] = {}
        """These are the pending, promised and running jobs, by id."""
        self._settled_until = -inf
        """The last `settle` left a short queue, in which the clock has no work of its own before this time."""

    def tick(self) -> bool:
        """Do what the clock does in one second, and return whether that may have left work for the next."""
        for limits in CLOCK_PASSES:
            if not is_cycle_due(self.fleet, limits):
                return False
            expire_due(self)
            run_cycle(self, limits)
        return True

    def settle(self) -> float:
        """Do what the clock would do after an event, and return when it next has something to do."""
        due = self._catch_up() if self.fleet.pending.jobs or self.fleet.promises else inf
        self._settled_until = due if is_short_queue(self.fleet) else -inf
        return due

    def _catch_up(self) -> float:
        fleet = self.fleet
        short = is_short_queue(fleet)
        has_work = fleet.promises or fleet.pending.freed_rows or fleet.pending.columns["awake"].any()
        if (has_work or not short or fleet.now >= self._settled_until) and self.tick():
            return fleet.now + 1
        # In a long queue a tick reviews only a few reservations, and a real clock comes to the rest within seconds.
        for _ in range(0 if short else min(len(fleet.pending.protected) - 1, MAX_REVIEWED) // FEW_JOBS):
            self.tick()
        since = (
            at
            for job in fleet.pending.protected.values()
            for at in (job.submitted_at, job.protected_at, job.holding_since)
        )
        return min([self.next_due(), *(at + DAY for at in since if at is not None and at + DAY > fleet.now)])

    def next_due(self) -> float:
        """Return when a job next expires, a booking next begins or maintenance next ends."""
        fleet = self.fleet
        starts = (job.request.start_at or 0 for job in fleet.promises.values())
        return min(fleet.deadlines.earliest(), fleet.maintenance.until, *(at for at in starts if at > fleet.now))

    def job(self, job_id: int) -> SimulatedJob:
        return self.live[job_id]

    def accept(self, job: SimulatedJob, decision: Decision) -> int:
        fleet = self.fleet
        if not job.id:
            self._number(job, decision)
        self.live[job.id] = job
        job.assignment = decision.assignment
        if job.assignment is None:
            node_id = None if decision.row is None else fleet.nodes[decision.row].spec.id
            request = job.request.promising(decision.amounts) if decision.promise else job.request
            queued = PendingJob(job.id, request, fleet.now, turn=job.id, protected_at=fleet.now, held_node=node_id)
            fleet.enqueue(queued)
            fleet.deadlines.set(job.id, queued.booked_until)
            return job.id
        job.started_at = job.assignment.since or fleet.now
        running_job = RunningJob.starting(job.id, job.request, job.assignment, fleet.now)
        with passing_on_protection(self, job.id, job.request.user):
            fleet.add_running(running_job)
        fleet.deadlines.set(job.id, running_job.ends_at)
        return job.id

    def refuse(self, job: SimulatedJob, decision: Decision, *, queue: bool) -> None:
        self._number(job, decision)
        job.ended_at = self.fleet.now

    def reserve(self, change: ReservationChange) -> None:
        since = self.fleet.now if change.begins_open_ended else change.job.holding_since
        self.fleet.enqueue(replace(change.job, held_node=change.node_id, holding_since=since))

    def change_promise(self, change: PromiseChange) -> None:
        since = self.fleet.now if change.broken_by else None
        request = change.job.request.promising(change.amounts) if change.amounts else change.job.request
        self.fleet.enqueue(replace(change.job, request=request, held_node=change.node_id, impossible_since=since))

    def protect(self, job_id: int, turn: float) -> None:
        fleet = self.fleet
        fleet.enqueue(replace(fleet.pending.jobs[job_id], turn=turn, protected_at=fleet.now, held_node=None))

    def expire(self, job_ids: list[int]) -> None:
        for job_id in job_ids:
            self.end(job_id)

    def warn(self, warning: IdleWarning) -> None:
        job = warning.run.job
        self.fleet.add_running(replace(job, idle_warned_at=self.fleet.now, evictable_at=warning.evictable_at))

    def evict(self, victim: Victim, waiting_job_id: int) -> None:
        job = victim.job
        self.fleet.set_released(job.node_id, dict.fromkeys(job.slots, self.fleet.now))
        self.end(job.id)

    def _number(self, job: SimulatedJob, decision: Decision) -> None:
        job.id = self.fleet.last_job_id = self.fleet.last_job_id + 1
        self.observe(job, from_node(decision.amounts, job.request.tier))

    def observe(self, job: SimulatedJob, taken: Amounts) -> None:
        """Let placement learn from a new job."""
        self.fleet.workload.observe(taken, job.request.labels)

    def end(self, job_id: int) -> None:
        """End a live job now. What it frees goes to the queue in the next cycle."""
        job = self.live.pop(job_id)
        job.ended_at = self.fleet.now
        with passing_on_protection(self, job_id, job.request.user):
            self.fleet.forget(job_id)
        self.fleet.deadlines.set(job_id, inf)

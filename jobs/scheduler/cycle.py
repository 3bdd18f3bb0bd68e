"""Runs the scheduling cycle, which moves the queue on, and admits new jobs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from jobs.scheduler import debug_log
from jobs.scheduler.active_queue import ActiveQueue
from jobs.scheduler.backfill.planner import BackfillPlanner, is_short_queue
from jobs.scheduler.decision import Decision
from jobs.scheduler.idleness import warnings_due
from jobs.scheduler.ledger import JobRecord, Ledger
from jobs.scheduler.preemption import Victims, next_preemption, preemption_for_promise
from jobs.scheduler.promises import next_start, promise_changes
from jobs.scheduler.records import PendingJob, ResourceRequest, Verdict
from jobs.scheduler.state import Fleet

MAX_FAILED_ATTEMPTS = 8
"""A request stops scanning the queue after this many jobs fail to fit. The clock scans the rest within a second."""
THOROUGH = 50
"""The clock's cycles stop after this many, and so do a request's in a short queue."""
MAX_ROUNDS = 8
"""One cycle goes through a short queue at most this many times."""
MAX_CHANGES = 200
"""One cycle starts or expires at most this many jobs, so that it does not hold the ledger's lock for long."""
MAX_PREEMPTIONS = 8
"""One cycle starts at most this many jobs by evicting others."""
MAX_PROBED = 500
"""The clock looks for work, without the ledger's lock, until this many jobs have failed to fit."""


@dataclass(frozen=True)
class CycleLimits:
    """How much work one cycle may do. What it leaves undone stays due for the next."""

    expired: int = 0
    started: int = MAX_CHANGES
    failed_attempts: int = MAX_FAILED_ATTEMPTS
    moves_reservations: bool = False
    """Among many reservations, a few move to a node with an earlier start. Among few, they always do."""
    preempts: bool = False
    """It warns idle jobs and evicts. Only the clock does, so that no request waits for the search."""


IN_REQUEST = CycleLimits(expired=MAX_CHANGES)
AFTER_CHANGE = CycleLimits()
"""This follows a cycle in the same transaction, so nothing is left to expire."""
BEFORE_NEW_JOB = CycleLimits(started=1000, failed_attempts=1000)
"""This is thorough, because a new job must not overtake a pending one."""
CLOCK_PASSES = (
    CycleLimits(failed_attempts=THOROUGH, moves_reservations=True, preempts=True),
    *[CycleLimits(failed_attempts=THOROUGH, preempts=True)] * 4,
)
"""Each tick of the clock runs these cycles in turn, for as long as one is due."""


def run_cycle(ledger: Ledger, limits: CycleLimits = IN_REQUEST, ahead_of_user: str | None = None) -> bool:
    """Expire the jobs that are due and start those that can start. Return whether it got through the whole queue.

    With `ahead_of_user`, it tries only the reserving jobs and those that go before a new job of that user.
    """
    fleet = ledger.fleet

    # 1. Expire the jobs whose duration or lease has run out, keep the promises, and warn the idle jobs.
    expire_due(ledger, limits.expired)
    if fleet.promises:
        _keep_promises(ledger)
    if limits.preempts:
        for _ in _evicting_for(ledger, preemption_for_promise):
            _keep_promises(ledger)
        for warning in list(islice(warnings_due(fleet), MAX_CHANGES)):
            ledger.warn(warning)
    if not fleet.pending.jobs:
        fleet.pending.freed_rows.clear()
        return True

    # 2 to 6. Reserve and start. A short queue is gone through until nothing changes, which leaves the clock no work.
    settles = is_short_queue(fleet)
    attempts = max(limits.failed_attempts, THOROUGH) if settles else limits.failed_attempts
    max_running = len(fleet.running_jobs) + limits.started
    for _ in range(MAX_ROUNDS if settles else 1):
        version = fleet.version
        planner = BackfillPlanner(fleet, attempts, moves_reservations=limits.moves_reservations)
        active = ActiveQueue(fleet, attempts, ahead_of_user)
        _go_through_queue(ledger, planner, active, max_running)
        if fleet.version == version or not (active.exhausted and fleet.pending.jobs):
            break

    # 7. Start the jobs that still wait, if evicting idle or lent jobs lets them.
    if limits.preempts and active.exhausted:
        _preempt(ledger, planner)
    return active.exhausted and planner.finished


def _go_through_queue(ledger: Ledger, planner: BackfillPlanner, active: ActiveQueue, max_running: int) -> None:
    fleet = ledger.fleet

    # 2. Give each protected job a reservation on the node where it can start soonest.
    _place_reservations(ledger, planner)

    # 3. Prefilter the queue, and take the first of the jobs that may fit after what has changed.
    while len(fleet.running_jobs) < max_running and (job := active.head()):
        # 4. Decide. A job that cannot start sleeps until a change that may help it.
        decision = Decision(fleet, job.request, pending_job=job)
        debug_log.decided(decision)
        if decision.verdict != Verdict.FITS:
            active.put_to_sleep(decision)
            continue

        # 5. Start it. That protects its user's next job, whose reservation must bind the very next decision.
        ledger.accept(ledger.job(job.id), decision)
        _place_reservations(ledger, planner)
    active.close()

    # 6. Reserve for the protected jobs that could have started in step 2, and whose room others have taken.
    if active.exhausted and planner.startable & fleet.pending.jobs.keys():
        planner.startable.clear()
        _place_reservations(ledger, planner)


def _preempt(ledger: Ledger, planner: BackfillPlanner) -> None:
    for job in _evicting_for(ledger, next_preemption):
        ledger.accept(ledger.job(job.id), Decision(ledger.fleet, job.request, pending_job=job))
        _place_reservations(ledger, planner)
        if ledger.fleet.pending.jobs and _can_start_one(ledger.fleet):
            return  # What is left of the victims' room goes to the queue before anybody else is evicted.


def _evicting_for(ledger: Ledger, find: Callable[[Fleet], tuple[PendingJob, Victims] | None]) -> Iterator[PendingJob]:
    """Yield each job that `find` returns, once its victims are evicted. Start it before asking for the next."""
    for _ in range(MAX_PREEMPTIONS):
        if (found := find(ledger.fleet)) is None:
            return
        job, victims = found
        for victim in victims:
            ledger.evict(victim, job.id)
        yield job


def expire_due(ledger: Ledger, limit: int = MAX_CHANGES) -> None:
    if limit and (job_ids := ledger.fleet.deadlines.due(ledger.fleet.now)):
        ledger.expire(sorted(job_ids[:limit]))


def is_cycle_due(fleet: Fleet, limits: CycleLimits) -> bool:
    """Return whether a cycle would write to the ledger. Like a cycle, it puts the jobs that cannot start to sleep."""
    if fleet.promises and (fleet.deadlines.due(fleet.now) or next_start(fleet) or any(promise_changes(fleet))):
        return True
    if _can_start_one(fleet):
        return True
    planner = BackfillPlanner(fleet, limits.failed_attempts, moves_reservations=limits.moves_reservations)
    if any(planner.changes()) or fleet.deadlines.due(fleet.now):
        return True
    return limits.preempts and bool(any(warnings_due(fleet)) or preemption_for_promise(fleet) or next_preemption(fleet))


def _can_start_one(fleet: Fleet) -> bool:
    active = ActiveQueue(fleet, MAX_PROBED)
    while job := active.head():
        decision = Decision(fleet, job.request, pending_job=job)
        if decision.verdict == Verdict.FITS:
            active.close()
            return True
        debug_log.decided(decision)
        active.put_to_sleep(decision)
    return False


def admit(ledger: Ledger[JobRecord], job: JobRecord, request: ResourceRequest, *, queue: bool) -> Verdict:
    """Start, queue or refuse a new job, once the pending jobs that go before it have had their turn."""
    exhausted = run_cycle(ledger)
    decision = Decision(ledger.fleet, request)
    if not exhausted and decision.verdict == Verdict.FITS:
        run_cycle(ledger, BEFORE_NEW_JOB, request.user)
        decision = Decision(ledger.fleet, request)
    apply_decision(ledger, job, decision, queue=queue)
    if ledger.fleet.pending.jobs and (decision.verdict == Verdict.FITS or is_short_queue(ledger.fleet)):
        run_cycle(ledger, AFTER_CHANGE)
    return decision.verdict


def apply_decision(ledger: Ledger[JobRecord], job: JobRecord, decision: Decision, *, queue: bool) -> None:
    """Write the decision on a new job to the ledger. With `queue`, a job that has to wait may do so."""
    debug_log.decided(decision)
    if decision.verdict == Verdict.FITS:
        ledger.accept(job, decision)
    elif decision.promise:
        ledger.refuse(job, decision, queue=True)
    elif decision.verdict == Verdict.REFUSED or not queue or decision.queue_full:
        ledger.refuse(job, decision, queue=queue)
    elif ledger.accept(job, decision) == ledger.fleet.pending.protected[decision.request.user].id:
        _place_reservations(ledger, BackfillPlanner(ledger.fleet, budget=0))


def _keep_promises(ledger: Ledger) -> None:
    for change in promise_changes(ledger.fleet):
        ledger.change_promise(change)
    for _ in range(MAX_CHANGES):
        decision = next_start(ledger.fleet)
        if not (decision and decision.pending_job):
            return
        ledger.accept(ledger.job(decision.pending_job.id), decision)


def _place_reservations(ledger: Ledger, planner: BackfillPlanner) -> None:
    for change in planner.changes():
        ledger.reserve(change)
        debug_log.reserved(ledger.fleet, change)

"""Keeps the promises to the jobs that are booked ahead: it starts them, moves them, or says why it cannot."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from headroom.common.units import CARD, GPU, Amounts
from jobs.scheduler.backfill.planner import REVIEW_SECONDS
from jobs.scheduler.backfill.reservation_line import BackfillReservation
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.decision import Decision
from jobs.scheduler.filters import feasibility_of, nodes_passing
from jobs.scheduler.records import PendingJob, per_card
from jobs.scheduler.scoring.choice import assignment_on
from jobs.scheduler.scoring.node_share import grown
from jobs.scheduler.state import Fleet
from policies.rules.reasons import Code, Reason

ON_TIME = 30
"""A job that starts within this many seconds of its time counts as started then. A later one loses the difference."""
MAX_REVIEWED = 50
"""One cycle looks for another node for at most this many promises."""


@dataclass(frozen=True)
class PromiseChange:
    """The node that is promised to a job from now on, for the ledger to store."""

    job: PendingJob
    node_id: int | None
    broken_by: tuple[Reason, ...] = ()
    """With any of these, no node can keep the promise."""
    amounts: Amounts | None = None
    """These are promised from now on, if it has moved or its share of the node has given way."""


def promised_row(fleet: Fleet, job: PendingJob) -> int | None:
    """Return the row of the node that is promised to a job, if the promise can be kept there."""
    reservation = BackfillReservations.of(fleet).by_job.get(job.id)
    return reservation.row if reservation and reservation.at else None


def promise_changes(fleet: Fleet) -> Iterator[PromiseChange]:
    """Yield each promise that moves, breaks or holds again. Store one before asking for the next."""
    reviewed: dict[int, object] = fleet.derived.setdefault(PromiseChange, {})
    for job_id in reviewed.keys() - fleet.promises.keys():
        del reviewed[job_id]
    budget = MAX_REVIEWED
    for job in sorted(fleet.promises.values(), key=lambda job: (job.id in reviewed, job.request.start_at)):
        stamp = fleet.release_version, fleet.now // REVIEW_SECONDS
        if promised_row(fleet, job) is not None:
            reviewed.pop(job.id, None)
            if job.impossible_since:
                yield PromiseChange(job, job.held_node)
        elif budget and job.booked_until > fleet.now and reviewed.get(job.id) != stamp:
            budget -= 1
            decision = Decision(fleet, job.request, pending_job=job)
            if decision.promise and decision.promise.row is not None:
                yield PromiseChange(job, fleet.nodes[decision.promise.row].spec.id, amounts=decision.amounts)
            elif job.impossible_since is None:
                yield PromiseChange(job, job.held_node, tuple(decision.reasons))
            reviewed[job.id] = stamp


def next_start(fleet: Fleet) -> Decision | None:
    """Return the decision that starts the first promised job whose time has come, if there is one."""
    for reservation in BackfillReservations.of(fleet).promises:
        is_due = reservation.at and (reservation.job.request.start_at or 0) <= fleet.now
        if is_due and (decision := _starting(fleet, reservation)):
            return decision
    return None


def _starting(fleet: Fleet, reservation: BackfillReservation) -> Decision | None:
    """Check a promised start against the node as it is, since jobs that are due may have yet to be expired."""
    job = reservation.job
    start_at = job.request.start_at or 0
    left = int(job.booked_until - fleet.now)
    decision = Decision(fleet, replace(job.request, start_at=None), pending_job=job)
    check = next(check for check in decision.fit_checks if check.variant.nodes[reservation.row])
    # The promise allowed for maintenance and other promises by its own end, and for idle GPUs when it was made.
    allowed_for = Code.MAINTENANCE, Code.WOULD_STRAND_GPUS, Code.BOOKED_AHEAD
    binding = (each for each in check.results if each.code not in allowed_for)
    slots = reservation.slots(fleet)
    cards = fleet.nodes[reservation.row].open_cards()
    clear = [slot for slot in slots if cards[slot] >= per_card(check.variant.amounts)]
    on_time = fleet.now - start_at <= ON_TIME
    if len(clear) * CARD < check.variant.amounts.get(GPU, 0) or not (on_time or left):
        return None
    if not nodes_passing(binding, check.variant.possible)[reservation.row]:
        return None
    why = "It was booked for this time." if on_time else "It starts late, and still ends when its booking does."
    assignment = replace(assignment_on(decision.feasibility, reservation.row, slots, why), duration=left or 1)
    if job.request.grows:
        larger = grown(feasibility_of(fleet, decision.request.as_asked), assignment, job)
        if all(larger.amounts.get(name, 0) >= amount for name, amount in assignment.amounts.items()):
            assignment = larger
    decision.assignment = replace(assignment, since=start_at, duration=job.request.duration) if on_time else assignment
    return decision

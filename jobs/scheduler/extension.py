"""Checks whether a job may have another duration."""

from dataclasses import replace
from math import inf

from jobs.scheduler.backfill.reservation_line import BackfillReservation
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.decision import Decision
from jobs.scheduler.filters import feasibility_of
from jobs.scheduler.promises import promised_row
from jobs.scheduler.records import PendingJob, RunningJob
from jobs.scheduler.state import Fleet, overlapped
from nodes.records import MaintenanceWindow
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.policy import ENFORCE
from policies.rules.reasons import Reason
from policies.rules.relaxing import relaxed
from policies.rules.rule import RequestRule


def too_long(fleet: Fleet, job_id: int, duration: int) -> list[Reason]:
    """Return the rules that a duration breaks: on a running job's node, or on all that could take a pending one."""
    if job := fleet.running_jobs.get(job_id):
        subject = fleet.policies.subject(job.user, job.app, job.tier)
        return fleet.policy_on(fleet.by_id[job.node_id], subject).request_violations(job.app, duration, job.amounts)
    longer = feasibility_of(fleet, replace(_queued(fleet, job_id).request, duration=duration))
    if longer.possible:
        return []
    if not longer.candidates.groups:  # Its nodes are gone, so the policies for its user on any node stand in.
        about = sorted(fleet.policies.about(longer.subject), key=lambda ruleset: ruleset.name)
        policy = EffectivePolicy([ruleset for ruleset in relaxed(about) if ruleset.mode == ENFORCE], {})
        return policy.request_violations(longer.request.app, duration, dict(longer.request.stated))
    return [reason for broken in longer.violations for reason in broken if isinstance(reason.rule, RequestRule)]


def delayed_reservation(fleet: Fleet, job_id: int, duration: float) -> BackfillReservation | None:
    """Return another job's reservation that would start later if this job had this duration.

    A job that is booked ahead gets its own, if that could no longer be kept.
    It changes the fleet for a moment to find out, so call it only while holding the ledger.
    """
    before = [
        reservation
        for reservation in BackfillReservations.of(fleet).line
        if reservation.at and (reservation.job.id != job_id or job_id in fleet.promises)
    ]
    if not before:
        return None
    job = fleet.running_jobs.get(job_id) or _queued(fleet, job_id)
    if isinstance(job, RunningJob):
        _put(fleet, replace(job, ends_at=job.started_at + duration))
    else:
        _put(fleet, replace(job, request=replace(job.request, duration=int(duration))))
    try:
        after = {reservation.job.id: reservation.at or inf for reservation in BackfillReservations.of(fleet).line}
    finally:
        _put(fleet, job)
    return next(
        (
            reservation
            for reservation in before
            if after.get(reservation.job.id, inf) > max(reservation.at or 0, fleet.now)
        ),
        None,
    )


def maintenance_in_the_way(fleet: Fleet, job_id: int, duration: float) -> MaintenanceWindow | None:
    """Return a window that a running or promised job would overlap in the time that it gains by this duration."""
    if job := fleet.running_jobs.get(job_id):
        node = fleet.by_id.get(job.node_id)
        ends_at = job.ends_at
        gained = job.started_at + duration - ends_at
    else:
        queued = _queued(fleet, job_id)
        node = fleet.by_id.get(queued.held_node or 0)
        ends_at = queued.booked_until
        gained = (queued.request.start_at or 0) + duration - ends_at
    return overlapped(node.spec.maintenance, ends_at, gained) if node and gained > 0 else None


def keeps_promises(fleet: Fleet, job_id: int, duration: float) -> bool:
    """Return whether a running job may have this duration without running into a promise or maintenance."""
    delayed = delayed_reservation(fleet, job_id, duration) if fleet.promises else None
    return not (delayed and delayed.job.request.start_at) and not maintenance_in_the_way(fleet, job_id, duration)


def ends_for_promises(fleet: Fleet, gained: float) -> dict[int, float]:
    """Return when running jobs have to end, by id, now that all ends have moved on by `gained` seconds.

    They would have ended in time for a promise that no other node can keep. Call it only while holding the ledger.
    """
    before = dict(fleet.running_jobs)
    for promised in sorted(fleet.promises.values(), key=lambda job: job.booked_until):
        start_at = promised.request.start_at or 0
        if promised.booked_until <= fleet.now or promised_row(fleet, promised) is not None:
            continue
        if Decision(fleet, promised.request, pending_job=promised).row is not None:
            continue
        late = [job for job in fleet.running_jobs.values() if 0 < job.ends_at - start_at <= gained + 0.001]
        for job in late:
            fleet.add_running(replace(job, ends_at=start_at))
        helps = promised_row(fleet, promised) is not None
        for job in late:
            fleet.add_running(job)
            if helps and promised_row(fleet, promised) is None:
                fleet.add_running(replace(job, ends_at=start_at))
    ends = {job.id: job.ends_at for job in fleet.running_jobs.values() if job.ends_at != before[job.id].ends_at}
    for job_id in ends:
        fleet.add_running(before[job_id])
    return ends


def _queued(fleet: Fleet, job_id: int) -> PendingJob:
    return fleet.promises.get(job_id) or fleet.pending.jobs[job_id]


def _put(fleet: Fleet, job: RunningJob | PendingJob) -> None:
    if isinstance(job, RunningJob):
        fleet.add_running(job)
    else:
        fleet.enqueue(job)

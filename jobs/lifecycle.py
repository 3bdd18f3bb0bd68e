"""Ends, renews and extends the jobs that have been accepted."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.db.models import F

from headroom.core.changes.authors import Author, Via, current_author
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import State, record
from headroom.core.errors import Conflict, Refused
from jobs import leases, polling
from jobs.answers import JobStatus, job_status
from jobs.ledger import DatabaseLedger, open_ledger, with_ledger
from jobs.models import Job
from jobs.scheduler import AFTER_CHANGE, delayed_reservation, expire_due, maintenance_in_the_way, run_cycle, too_long
from nodes import generations
from policies.rules.messages import message
from policies.rules.sentences import span, utc


def end_job(
    *, job: Job, state: str, by: str, now: datetime, exit_status: int | None = None, ended_ago: float = 0
) -> JobStatus:
    """End a job, and give what it frees to the queue.

    A job that has already ended stays as it is, but for the exit status of a command that was stopped afterwards.
    A report that is `ended_ago` seconds late is believed as far back as the job's last heartbeat.
    """
    author = current_author()  # Under group commit, the release may run on another request's thread.

    def release(ledger: DatabaseLedger) -> JobStatus:
        current = ledger.job(job.pk)
        heard_at = current.heard_at
        at = max(heard_at, now - timedelta(seconds=ended_ago)) if ended_ago and heard_at else None
        # An engine reports the ends of other people's jobs through the API. On a page, somebody steps in.
        is_ordinary = state == Job.State.FINISHED and (by == current.user.username or author.via != Via.PAGE)
        with nullcontext() if is_ordinary else _recording(current, replace(author, user=by)):
            ledger.end(current, state, f"{state.capitalize()} by {by}.", at=at)
        if exit_status is not None and current.exit_status is None and current.started_at:
            ledger.save(current, exit_status=exit_status)
        run_cycle(ledger)
        return job_status(ledger.fleet, current)

    return with_ledger(release, now)


def finish(*, job: Job, by: str, now: datetime, exit_status: int | None = None, ended_ago: float = 0) -> JobStatus:
    return end_job(job=job, state=Job.State.FINISHED, by=by, now=now, exit_status=exit_status, ended_ago=ended_ago)


def cancel(*, job: Job, by: str, now: datetime) -> JobStatus:
    return end_job(job=job, state=Job.State.CANCELLED, by=by, now=now)


def heartbeat(*, job: Job, now: datetime) -> JobStatus:
    leases.renew(job, now)
    return polling.RECENT.status(job, now)


def extend(*, job: Job, duration: int, by: str, now: datetime) -> JobStatus:
    """Set a job's whole duration, counted from its start."""
    with open_ledger(now) as ledger:
        expire_due(ledger)
        fleet = ledger.fleet
        job = ledger.job(job.pk)
        if not job.live:
            raise Conflict(f"Job {job.pk} is {job.state}, so it cannot be extended.", code="job_ended")
        if reasons := too_long(fleet, job.pk, duration):
            raise Refused(f"{message(reasons[0])} ({reasons[0].policy})", code=reasons[0].code, attr="duration")
        if job.started_at and job.started_at + timedelta(seconds=duration) <= now:
            ran = span(int((now - job.started_at).total_seconds()))
            raise Refused(f"It has already run for {ran}. Give the whole duration.", code="too_short", attr="duration")
        if window := maintenance_in_the_way(fleet, job.pk, duration):
            detail = f"That would run into its node's maintenance, which begins at {utc(window.starts_at)}."
            raise Conflict(detail, code="maintenance", attr="duration")
        if reservation := delayed_reservation(fleet, job.pk, duration):
            if reservation.job.id == job.pk:
                raise Conflict("Its node or quota is not free for that long.", code="booked_ahead", attr="duration")
            if booked_at := reservation.job.request.start_at:
                detail = f"That would overlap job {reservation.job.id}, which is booked ahead for {utc(booked_at)}."
                raise Conflict(detail, code="booked_ahead", attr="duration")
            when = f" at {utc(reservation.at)}" if reservation.at else ""
            detail = f"That would delay job {reservation.job.id}, which is waiting to start on {job.node_name}{when}."
            raise Conflict(detail, code="held_for_earlier_job", attr="duration")
        if duration == job.duration:
            ledger.save(job, stated_duration=duration)
        else:
            kind = "limited" if job.duration is None else "extended" if duration > job.duration else "shortened"
            before = f"It was {span(job.duration)}." if job.duration else "It had no limit."
            text = f"Its duration was set to {span(duration)} by {by}. {before}"
            with _recording(job, replace(current_author(), user=by)):
                ledger.record(job, kind, text, duration=duration, stated_duration=duration)
        run_cycle(ledger, AFTER_CHANGE)
        return job_status(fleet, ledger.job(job.pk))


def forgive_downtime(*, gap: timedelta, **details: Any) -> None:
    """Lengthen every lease by the time for which the web server was down, when no heartbeat could arrive."""
    with generations.fleet_lock():
        Job.objects.filter(state__in=Job.LIVE, lease_until__isnull=False).update(
            lease_until=F("lease_until") + gap, lease_forgiven=F("lease_forgiven") + gap.total_seconds()
        )


def _logged_state(job: Job) -> State:
    return {
        "user": job.user.username,
        "name": job.name,
        "node": job.node_name,
        "state": str(job.state),
        "duration": job.duration,
    }


@contextmanager
def _recording(job: Job, author: Author) -> Iterator[None]:
    """Record in the change log what a person does to a job."""
    before = _logged_state(job)
    yield
    record(SubjectKind.JOB, str(job.pk), before, _logged_state(job), author=author)

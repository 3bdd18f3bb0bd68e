"""Finds the jobs that are stored already under another key, as a file of sacct's can leave them.

A file that was read in the wrong time zone has shifted times, and JobIDRaw gives an array's tasks other ids.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet

from headroom.common.names import Names, fold
from jobs.mirrored.reports import ReportedJob
from jobs.mirrored.rows import user_name
from jobs.mirrored.store import not_yet_stored, related_origins
from jobs.models import DeletedJob, Job

ZONE_STEP = 15 * 60
MAX_SHIFT = timedelta(hours=26)
"""Two time zones differ by a multiple of `ZONE_STEP` seconds, and by no more than this."""
COLUMNS = ("origin_id", "user__username", "submitted_at", "started_at", "ended_at")


def stored_shifts(origin: str, jobs: Sequence[ReportedJob], among: QuerySet[Job]) -> dict[int, timedelta]:
    """For each ended job that has a copy `among` the stored ones, return by key how much later the copy's times are.

    A copy has the job's user and id, and times in another zone. Or one of the two is a task and the other has its raw
    id: then all their times are equal, or shifted as the cluster's others are.
    """
    if not _near(origin, jobs, among).exists():
        return {}
    new = not_yet_stored(origin, jobs)
    users = Names(map(user_name, {job.user for job in new.values()}))
    rows = _near(origin, new.values(), among).values_list(*COLUMNS, named=True).iterator(5000)
    stored = [row for row in rows if row.user__username in users]
    by_id = {_mark(row.origin_id, row.user__username, row.submitted_at, row.started_at): row for row in stored}
    shifts = {}
    for key, job in new.items():
        row = by_id.get(_mark(job.id, user_name(job.user), job.submitted_at, job.started_at))
        if row and timedelta() < abs(row.submitted_at - job.submitted_at) <= MAX_SHIFT:
            shifts[key] = row.submitted_at - job.submitted_at
    runs = {("_" in job_id, fold(user), *times) for job_id, user, *times in stored}
    for shift in _zone_shifts(stored, new.values()):
        for key, job in new.items():
            times = [time + shift for time in (job.submitted_at, job.started_at, job.ended_at) if time]
            if ("_" not in job.id, fold(user_name(job.user)), *times) in runs:
                shifts.setdefault(key, shift)
    return shifts


def close_imported(origin: str, jobs: Iterable[ReportedJob]) -> None:
    """Mark as counted the jobs of a mirror that a file has brought under other keys, so that they are not stored."""
    ran = [job for job in jobs if job.started_at and job.ended_at]
    keys = stored_shifts(origin, ran, Job.objects.filter(imported_at__isnull=False))
    DeletedJob.objects.bulk_create((DeletedJob(origin_key=key) for key in keys), ignore_conflicts=True)


def _near(origin: str, jobs: Iterable[ReportedJob], among: QuerySet[Job]) -> QuerySet[Job]:
    """Return the cluster's jobs that are running, or that ended when these did in some time zone."""
    ends = [job.ended_at for job in jobs if job.ended_at]
    if not ends:
        return among.none()
    near = Q(state=Job.State.RUNNING) | Q(ended_at__range=(min(ends) - MAX_SHIFT, max(ends) + MAX_SHIFT))
    return among.filter(near, origin__in=[origin, *related_origins(origin)], started_at__isnull=False).order_by()


def _zone_shifts(stored: Sequence[Any], jobs: Iterable[ReportedJob]) -> set[timedelta]:
    """Return zero, and how much later any of these jobs or arrays is stored as submitted.

    One task of an array has the array's own number as its raw id.
    """
    submitted = {row.origin_id.partition("_")[0]: row.submitted_at for row in stored}
    shifts = {submitted[number] - job.submitted_at for job in jobs if (number := job.id.partition("_")[0]) in submitted}
    return {timedelta(), *(each for each in shifts if abs(each) <= MAX_SHIFT and not each.total_seconds() % ZONE_STEP)}


def _mark(job_id: str, user: str, *times: datetime | None) -> tuple[str | float, ...]:
    """Return what tells one run of a job from the others in every time zone."""
    return job_id, fold(user), *(time.timestamp() % ZONE_STEP for time in times if time)

"""Adds up hours booked and used, by user or group. Ended jobs are added to daily totals, which outlive them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import chain
from typing import Any

from django.conf import settings
from django.db.models import Count, Q, QuerySet, Sum

from headroom.common import units
from headroom.core.database.bulk import repeat_with_pauses, upsert
from jobs.capacity.totals import CAPACITY_TOTALS
from jobs.lookups import groups_by_user
from jobs.metering.job_use import within_request
from jobs.metering.settling import BATCH, Settlement, after
from jobs.models import DeletedJob, Job, JobUse, UsageTotal
from jobs.rows import moment

KEPT_PER_USER = 1000
DAY = 86400
COLUMNS = (
    "pk",
    "revision",
    "user__username",
    "resources",
    "started_at",
    "ended_at",
    "use__mean",
    "use__self_reported",
    "account",
)
HOURS = ("allocated_hours", "measured_hours", "used_hours")
USER, GROUP = UsageTotal.By.USER.value, UsageTotal.By.GROUP.value
NO_GROUP = ""
"""The hours of users without a group are counted under this name."""


@dataclass
class Usage:
    """The hours are those of one bare unit: core-hours, GiB-hours or card-hours."""

    name: str
    resource: str
    allocated_hours: float = 0
    measured_hours: float = 0
    """These are the allocated hours of the jobs that were measured, to be compared with `used_hours`."""
    used_hours: float | None = None

    @property
    def share_used(self) -> float | None:
        """Return the part of what the measured jobs booked that they used, from 0 to 1."""
        return min(1, (self.used_hours or 0) / self.measured_hours) if self.measured_hours else None

    def add(self, allocated: float, measured: float, used: float | None) -> None:
        self.allocated_hours += allocated
        self.measured_hours += measured
        if used is not None:
            self.used_hours = (self.used_hours or 0) + used


def usage(*, start: datetime | None, end: datetime | None, now: datetime, by: str = USER) -> list[Usage]:
    """Return usage by name, then resource. Whole UTC days are cheapest, since any part of one is read from its jobs."""
    first = start.timestamp() if start else 0
    last = min(end or now, now).timestamp()
    if first >= last:
        return []
    # Days whose jobs may have expired count whole, and today counts whole if the period runs to now.
    kept = now.timestamp() - settings.JOBS_KEEP
    first_day = math.floor(first / DAY) if first < kept else math.ceil(first / DAY)
    last_day = math.ceil(last / DAY) if last < kept or end is None or end >= now else math.floor(last / DAY)
    edges = [(first, last)] if first_day >= last_day else [(first, first_day * DAY), (last_day * DAY, last)]

    while True:
        cursor = USAGE_TOTALS.position()
        totals = UsageTotal.objects.filter(by=by, day__gte=first_day, day__lt=last_day)
        sums = list(totals.values_list("name", "resource").annotate(*(Sum(column) for column in HOURS)))
        unsettled = Job.objects.filter(Q(state=Job.State.RUNNING) | after(cursor))
        spans = [(job, first, last) for job in _rows(unsettled)]
        if USAGE_TOTALS.position() == cursor:  # Else some jobs were settled in between, and might count twice.
            break
    for since, until in edges:
        if since < until:
            jobs = Job.objects.filter(ended_at__gt=moment(since), started_at__lt=moment(until)).exclude(after(cursor))
            spans += [(job, since, until) for job in _rows(jobs)]

    found: dict[tuple[str, str], Usage] = {}
    groups = groups_by_user(user__username__in={job.user__username for job, _, _ in spans}) if by == GROUP else None
    of_jobs = (
        (name, *hours)
        for job, since, until in spans
        for name in ([job.user__username] if groups is None else _groups_of(job, groups))
        for hours in _hours(job, since, until)
    )
    for name, resource, *hours in chain(sums, of_jobs):
        if (name, resource) not in found:
            found[name, resource] = Usage(name, resource)
        found[name, resource].add(*hours)
    order = units.ordered({resource for _, resource in found})
    return sorted(found.values(), key=lambda row: (row.name, order.index(row.resource)))


def start_of(day: date, now: datetime) -> datetime:
    """Return the site's midnight. Where jobs have been deleted it is UTC's, by which their totals are kept."""
    midnight = datetime.combine(day, time(), settings.SITE_TIME_ZONE)
    return midnight if midnight.timestamp() >= now.timestamp() - settings.JOBS_KEEP else midnight.replace(tzinfo=UTC)


def _rows(jobs: QuerySet[Job]) -> Iterable[Any]:
    return jobs.filter(started_at__isnull=False).order_by().values_list(*COLUMNS, named=True)


def _hours(job: Any, since: float, until: float) -> Iterator[tuple[str, float, float, float | None]]:
    """Yield a job's hours within a period. Its mean use stands for all of its time, so a gap does not count as zero."""
    resources = job.resources
    mean = within_request(job.use__mean, resources) if job.use__self_reported else job.use__mean
    end = min(until, job.ended_at.timestamp()) if job.ended_at else until
    hours = (end - max(since, job.started_at.timestamp())) / 3600
    if hours > 0:
        for resource in {name for name, amount in resources.items() if amount} | (mean or {}).keys():
            allocated = resources.get(resource, 0) / units.scale(resource) * hours
            if mean and resource in mean:
                yield resource, allocated, allocated, mean[resource] / units.scale(resource) * hours
            else:
                yield resource, allocated, 0, None


def _groups_of(job: Any, groups: dict[str, frozenset[str]]) -> Iterable[str]:
    """Return the groups that a job's hours go to: its user's, and the account that its origin charges."""
    names = {*groups.get(job.user__username, ()), job.account} - {NO_GROUP}
    return names or [NO_GROUP]


def settle(*, now: datetime) -> None:
    """Add each ended job to the totals, exactly once."""
    for settlement in SETTLEMENTS:
        settlement.settle(now)


def withdraw(job_ids: Sequence[int]) -> None:
    """Take ended jobs back out of the totals. Call this in the transaction that gives them a new revision."""
    if job_ids:
        for settlement in SETTLEMENTS:
            settlement.withdraw(job_ids)


def _add_to_totals(ended: Sequence[Any], sign: int) -> None:
    jobs = [job for job in ended if job.started_at]
    JobUse.objects.filter(pk__in=[job.pk for job in jobs]).update(histograms={})
    groups = groups_by_user(user__username__in={job.user__username for job in jobs})
    sums: dict[tuple[str, int, str, str], Usage] = {}
    for job in jobs:
        user = job.user__username
        for day in range(int(job.started_at.timestamp() // DAY), int(job.ended_at.timestamp() // DAY) + 1):
            for resource, allocated, measured, used in _hours(job, day * DAY, (day + 1) * DAY):
                for by, name in [(USER, user), *((GROUP, group) for group in _groups_of(job, groups))]:
                    total = sums.setdefault((by, day, name, resource), Usage(name, resource))
                    total.add(sign * allocated, sign * measured, used and sign * used)
    key = ("by", "day", "name", "resource")
    stored = UsageTotal.objects.filter(
        by__in=(USER, GROUP), day__in={day for _, day, _, _ in sums}, name__in={name for _, _, name, _ in sums}
    )
    for row in stored.values_list(*key, *HOURS):
        if row[:4] in sums:
            sums[row[:4]].add(*row[4:])
    upsert([UsageTotal(by=by, day=day, **vars(row)) for (by, day, _, _), row in sums.items()], key=key)


USAGE_TOTALS = Settlement(1, COLUMNS, _add_to_totals)
SETTLEMENTS = (USAGE_TOTALS, CAPACITY_TOTALS)


def expire_jobs(*, now: datetime) -> None:
    """Delete jobs that ended, and were imported, longer ago than the setting says, once the totals include them."""
    oldest_kept = now - timedelta(seconds=settings.JOBS_KEEP)
    settled = min(settlement.position() for settlement in SETTLEMENTS)
    old = Job.objects.filter(ended_at__lt=oldest_kept).exclude(imported_at__gte=oldest_kept).exclude(after(settled))

    def step() -> bool:
        keys = dict(old.order_by().values_list("pk", "origin_key")[:BATCH])
        deleted = [DeletedJob(origin_key=key) for key in keys.values() if key is not None]
        DeletedJob.objects.bulk_create(deleted, ignore_conflicts=True)
        return bool(keys) and Job.objects.filter(pk__in=keys).only("pk").delete()[0] > 0

    repeat_with_pauses(step)


def delete_oldest_refusals() -> None:
    """Delete all but each user's latest jobs that were refused on arrival. They held nothing, so usage is unchanged."""
    refused = Job.objects.filter(origin="", state=Job.State.REFUSED, impossible_since=None)
    over = refused.order_by().values("user").annotate(count=Count("pk")).filter(count__gt=KEPT_PER_USER)
    users = list(over.values_list("user", flat=True))

    def delete_batch() -> bool:
        newest_first = refused.filter(user=users[-1]).order_by("-pk").values_list("pk", flat=True)
        ids = list(newest_first[KEPT_PER_USER : KEPT_PER_USER + BATCH])
        Job.objects.filter(pk__in=ids).only("pk").delete()
        if len(ids) < BATCH:
            users.pop()
        return bool(users)

    if users:
        repeat_with_pauses(delete_batch)

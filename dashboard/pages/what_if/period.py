"""Finds the days that have jobs to replay."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta

from django.conf import settings
from django.db.models import Count, Max, Min
from django.utils import timezone

from jobs.models import Job
from jobs.replays.history import MAX_JOBS
from jobs.replays.serializers import DEFAULT_DAYS


@dataclass(frozen=True)
class RecordedDays:
    """Jobs that ran were submitted from `first` to `last`. A replay begins at `usual` unless it is told otherwise."""

    first: date
    usual: date
    last: date


def recorded_days() -> RecordedDays | None:
    jobs = Job.objects.filter(started_at__isnull=False, tier=Job.Tier.PROD)
    whole = jobs.aggregate(first=Min("submitted_at"), last=Max("submitted_at"))
    if whole["last"] is None:
        return None
    last = day_of(whole["last"])
    latest = jobs.filter(submitted_at__gte=_midnight(last - timedelta(DEFAULT_DAYS - 1)))
    recent = latest.aggregate(first=Min("submitted_at"), jobs=Count("pk"))
    days = (last - day_of(recent["first"])).days
    return RecordedDays(
        day_of(whole["first"]), last - timedelta(min(days, days * MAX_JOBS // 2 // recent["jobs"])), last
    )


def day_of(moment: datetime) -> date:
    return timezone.localdate(moment, settings.SITE_TIME_ZONE)


def period_of(first: date, last: date) -> dict[str, str]:
    """Return whole days in the installation's time zone, as a request for a run names them."""
    return {"from": _midnight(first).isoformat(), "to": _midnight(last + timedelta(1)).isoformat()}


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time(), settings.SITE_TIME_ZONE)

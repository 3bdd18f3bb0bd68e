"""Finds the days that have jobs to replay."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from django.db.models import Count, Max, Min

from jobs.capacity.days import day_of, midnight
from jobs.models import Job
from jobs.replays.history import MAX_JOBS
from jobs.replays.serializers import DEFAULT_DAYS
from jobs.rows import moment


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
    last = day_of(whole["last"].timestamp())
    latest = jobs.filter(submitted_at__gte=moment(midnight(last - timedelta(DEFAULT_DAYS - 1))))
    recent = latest.aggregate(first=Min("submitted_at"), jobs=Count("pk"))
    days = (last - day_of(recent["first"].timestamp())).days
    # On a busy site, fewer days keep the period well within what a replay takes.
    days = min(days, days * MAX_JOBS // 2 // recent["jobs"])
    return RecordedDays(day_of(whole["first"].timestamp()), last - timedelta(days), last)


def period_of(first: date, last: date) -> dict[str, datetime]:
    """Return whole days in the site's time zone, as a request for a run names them."""
    return {"from": moment(midnight(first)), "to": moment(midnight(last + timedelta(1)))}

"""Cuts time into the days of the site's time zone."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from django.conf import settings

ONE_DAY = timedelta(days=1)


def day_of(at: float) -> date:
    return datetime.fromtimestamp(at, settings.SITE_TIME_ZONE).date()


def midnight(day: date) -> float:
    """Return the Unix time at which a day begins."""
    return _midnight(day, settings.SITE_TIME_ZONE)


@lru_cache(4096)
def _midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def hours_by_day(since: float, until: float) -> Iterator[tuple[date, float]]:
    """Yield each day that lies partly between two Unix times, with the hours that do."""
    day = day_of(since)
    while since < until:
        end = min(until, midnight(day + ONE_DAY))
        yield day, (end - since) / 3600
        since = end
        day += ONE_DAY

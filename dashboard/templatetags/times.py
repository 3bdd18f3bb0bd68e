"""Prints times and durations in templates. Use `{% load times %}`."""

import re
from contextlib import suppress
from datetime import UTC, datetime

from django import template
from django.utils import timezone
from django.utils.html import format_html, format_html_join

from dashboard.templatetags.amounts import UNKNOWN
from policies.rules import sentences

register = template.Library()

UTC_TIME = re.compile(r"(2\d{3}-\d\d-\d\d \d\d:\d\d UTC)")
TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))

register.filter("exact_span", sentences.span)


@register.filter
def span(seconds: float | None, parts: int = 2) -> str:
    """Print seconds in their largest units, such as "2 h 5 min"."""
    if seconds is None:
        return UNKNOWN
    rest = round(seconds)
    words = []
    for name, size in [(name, size) for name, size in TIME_UNITS if size <= rest][:parts]:
        count, rest = divmod(rest, size)
        if count:
            words.append(f"{count} {name}")
    return " ".join(words) or "0 s"


@register.filter
def rough_span(seconds: float | None) -> str:
    """Print a mean or an estimate as `span` does, but in whole minutes from five on."""
    return span(round(seconds / 60) * 60 if seconds and seconds >= 300 else seconds)


@register.filter
def when(at: datetime | float | None) -> str:
    """Print a datetime or Unix seconds as a date and time, which the browser puts into the viewer's zone."""
    if at is None:
        return UNKNOWN
    moment = _in_utc(at)
    return format_html('<time datetime="{}" data-local>{}</time>', moment.isoformat(), f"{moment:%b %d, %H:%M} UTC")


@register.filter
def local_times(text: str) -> str:
    """Print a message, with each of its times in UTC as one that the browser puts into the viewer's zone."""
    parts = UTC_TIME.split(str(text))
    for index in range(1, len(parts), 2):
        with suppress(ValueError):  # A user's own words may only look like a time.
            parts[index] = when(datetime.fromisoformat(parts[index].replace(" UTC", "Z")))
    return format_html_join("", "{}", zip(parts))


@register.filter
def ago(at: datetime | float | None) -> str:
    """Print a time relative to now, such as "4 s ago" or "in 2 h", with the local time as its tooltip."""
    if at is None:
        return UNKNOWN
    moment = _in_utc(at)
    age = (timezone.now() - moment).total_seconds()
    words = f"{span(max(age, 0), 1)} ago" if age > -1 else f"in {span(-age, 2 if age < -3600 else 1)}"
    return format_html('<time datetime="{}">{}</time>', moment.isoformat(), words)


def _in_utc(at: datetime | float) -> datetime:
    return at.astimezone(UTC) if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)

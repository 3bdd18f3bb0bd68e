"""Reads and shows typed times in the viewer's own zone, which `page.js` names in a cookie."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from functools import cache, wraps
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString

ZONE_COOKIE = "headroom_zone"
YEARS = range(1970, 9000)
known_zones = cache(available_timezones)


def in_viewers_zone(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Make the viewer's zone the current one while a view runs."""

    @wraps(view)
    def zoned(request: HttpRequest, *args: Any, **options: Any) -> HttpResponse:
        name = request.COOKIES.get(ZONE_COOKIE, "")
        with timezone.override(name if name and name in known_zones() else UTC):
            return view(request, *args, **options)

    return zoned


def instant_text(moment: datetime) -> str:
    """Write a time for a URL, so that it means the same to whoever opens it."""
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _parsed(text: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(text).strip())
    except ValueError:
        return None
    return moment if moment.year in YEARS else None


def _wall_clock(moment: datetime) -> str:
    return f"{timezone.localtime(moment):%Y-%m-%dT%H:%M}"


class LocalTimeInput(forms.DateTimeInput):
    """An exact time is shown on the viewer's clock, and stays exact for as long as that is not edited."""

    input_type = "datetime-local"

    def render(self, name: str, value: Any, attrs: Any = None, renderer: Any = None) -> SafeString:
        moment = _parsed(value)
        exact = instant_text(moment) if moment and moment.tzinfo else ""
        attrs = (attrs or {}) | {"data-zone": timezone.get_current_timezone_name()}
        shown = super().render(name, _wall_clock(moment) if moment and exact else value, attrs, renderer)
        return format_html('{}<input type="hidden" name="{}_exact" value="{}">', shown, name, exact)

    def value_from_datadict(self, data: Mapping[str, Any], files: Any, name: str) -> Any:
        exact = _parsed(data.get(f"{name}_exact"))
        unedited = exact and exact.tzinfo and _wall_clock(exact) == data.get(name)
        return data.get(f"{name}_exact" if unedited else name)


class LocalTimeField(forms.Field):
    widget = LocalTimeInput

    def to_python(self, value: Any) -> datetime | None:
        if value in self.empty_values:
            return None
        if (moment := _parsed(value)) is None:
            raise forms.ValidationError("Give a date and a time, such as 2030-01-31 14:00.")
        if moment.tzinfo:
            return moment.astimezone(UTC)
        zone = timezone.get_current_timezone()
        first, second = (moment.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
        clock = f"{moment:%H:%M} on {moment.day} {moment:%B}"
        if first > second:
            raise forms.ValidationError(
                f"There is no {clock} in {zone}: the clocks go forward then. Pick another time."
            )
        if first < second:
            raise forms.ValidationError(f"{clock} comes twice in {zone}: the clocks go back then. Pick another time.")
        return first

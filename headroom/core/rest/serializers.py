"""Serializer parts that every app shares."""

import re
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import cached_property
from math import ceil, inf
from operator import attrgetter
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.utils.dateparse import parse_datetime
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ErrorDetail, ValidationError

from headroom.common import durations

MAX_SECONDS = 10 * 365 * 86400
MAX_WRONG_ITEMS = 50
_EPOCH = re.compile(r"\d{1,14}(\.\d+)?", re.ASCII)
_LOST_PLUS = re.compile(r"(:\d\d(?:[.,]\d+)?) (\d\d:?\d\d)\Z")


def hint(word: str, known: Iterable[str]) -> str:
    """Return the end of a message about a misspelt word: the likely spelling, or else the choices."""
    known = sorted(known)
    close = get_close_matches(word[:100].lower(), known, n=1)
    return f"Did you mean “{close[0]}”?" if close else f"Choose from: {', '.join(known)}."


def printable(key: str) -> str:
    """Return a client's own key in a form that is safe to name in an error."""
    return key[:100].encode(errors="replace").decode()


class StrictSerializer(serializers.Serializer):
    """Refuses unknown keys, so that a misspelt limit is not silently no limit. Read-only keys are ignored."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping) and (unknown := [key for key in data if key not in self.fields]):
            known = [name for name, field in self.fields.items() if not field.read_only]
            raise ValidationError(
                {
                    printable(key): [ErrorDetail(f"Unknown field. {hint(key, known)}", "unknown_field")]
                    for key in unknown[:20]
                }
            )
        try:
            return super().to_internal_value(data)
        except ValidationError as error:
            self._name_choices(data, error.detail)
            raise

    def _name_choices(self, data: Any, errors: Any) -> None:
        for name, field in self.fields.items():
            if (
                isinstance(field, serializers.ChoiceField)
                and name in errors
                and errors[name][0].code == "invalid_choice"
            ):
                word = printable(str(data[name]))
                detail = f"“{word}” is not a valid choice. {hint(word, map(str, field.choices))}"
                errors[name] = [ErrorDetail(detail, "invalid_choice")]


class QuerySerializer(serializers.Serializer):
    def to_internal_value(self, data: Any) -> Any:
        """Treat a blank parameter, which a form or a dashboard's unset variable sends, as left out."""
        return super().to_internal_value({key: value for key, value in data.items() if value})


class AttributeSerializer(serializers.Serializer):
    """Writes a reply from plain attributes. Allowing for mappings and callables, as DRF does, takes twice as long."""

    @cached_property
    def _readers(self) -> list[tuple[Any, Callable[[Any], Any]]]:
        return [(field, _reader(str(field.source))) for field in self._readable_fields]

    def to_representation(self, instance: Any) -> dict[str, Any]:
        reply = {}
        for field, read in self._readers:
            try:
                value = read(instance)
            except ObjectDoesNotExist:
                value = None
            reply[field.field_name] = None if value is None else field.to_representation(value)
        return reply


def _reader(source: str) -> Callable[[Any], Any]:
    return (lambda instance: instance) if source == "*" else attrgetter(source)


class BoundedListField(serializers.ListField):
    """A list whose length is checked before any of its items."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and self.max_length is not None and len(data) > self.max_length:
            self.fail("max_length", max_length=self.max_length)
        return super().to_internal_value(data)

    def run_child_validation(self, data: Any) -> list[Any]:
        """Validate the items, giving up early: an error takes a thousand times the memory of its item."""
        items: list[Any] = []
        errors: dict[Any, Any] = {}
        for index, item in enumerate(data):
            try:
                items.append(self.child.run_validation(item))
            except ValidationError as error:
                errors[index] = error.detail
                if len(errors) == MAX_WRONG_ITEMS:
                    break
        if errors:
            raise ValidationError(errors)
        return items


class BoundedDictField(serializers.DictField):
    """A mapping of bounded size whose keys are short, printable text."""

    def __init__(self, *, max_entries: int = 64, **options: Any) -> None:
        super().__init__(**options)
        self.max_entries = max_entries

    def run_child_validation(self, data: Any) -> Any:
        if len(data) > self.max_entries:
            raise ValidationError(f"At most {self.max_entries} entries are allowed.", "max_length")
        for key in data:
            if not (0 < len(key) <= 320 and key.isprintable()):
                raise ValidationError({printable(key) or "key": ["A key is 1 to 320 printable characters."]})
        return super().run_child_validation(data)


@extend_schema_field(
    {"oneOf": [{"type": "integer", "minimum": 0, "maximum": MAX_SECONDS}, {"type": "string", "example": "90 min"}]}
)
class SecondsField(serializers.IntegerField):
    """A duration, as seconds or as text with units. It is kept in whole seconds, so a fraction is rounded up."""

    default_error_messages = {
        "max_value": "Give at most 10 years.",
        "min_value": "Give at least {min_value} s.",
    }

    def __init__(self, *, min_value: int = 1, **options: Any) -> None:
        super().__init__(min_value=min_value, max_value=MAX_SECONDS, **options)

    def to_internal_value(self, data: Any) -> int:
        if isinstance(data, str):
            try:
                return durations.parse(data)
            except durations.DurationError as error:
                raise ValidationError(str(error), "invalid") from None
        return super().to_internal_value(ceil(data) if isinstance(data, float) and 0 < data < inf else data)


class InstantField(serializers.DateTimeField):
    """A time that states its offset from UTC, since the server cannot know the zone of whoever sent it."""

    default_error_messages = {
        "invalid": "Give a date, a time and its offset from UTC, such as 2030-01-31T09:00+01:00.",
        "naive": "This time has no zone. Add its offset from UTC, such as +01:00, or Z for UTC.",
        "year": "Give a time between the years 2000 and 2999.",
    }

    def to_internal_value(self, value: Any) -> datetime:
        try:
            parsed = value if isinstance(value, datetime) else parse_datetime(value.strip())
        except (AttributeError, TypeError, ValueError):
            parsed = None
        if parsed is None:
            self.fail("invalid")
        if parsed.tzinfo is None:
            self.fail("naive")
        if not 2000 <= parsed.year < 3000:
            self.fail("year")
        return parsed.astimezone(UTC)


@extend_schema_field({"type": "string", "example": "2026-01-31T09:00:00Z"})
class TimestampField(serializers.DateTimeField):
    """A time in ISO 8601, or in milliseconds since 1970 as Grafana sends it."""

    default_error_messages = {
        "invalid": "Give a time in ISO 8601, such as 2026-01-31T09:00:00Z, or milliseconds since 1970."
    }

    def to_internal_value(self, value: Any) -> datetime:
        text = str(value).strip()
        if _EPOCH.fullmatch(text):
            # A number of that size would be before 1974 as milliseconds, so it is seconds.
            return datetime.fromtimestamp(float(text) / (1 if 1e8 <= float(text) < 1e11 else 1000), UTC)
        # A "+" that was not escaped in a query arrives as a space.
        return super().to_internal_value(_LOST_PLUS.sub(r"\1+\2", text))


class PeriodSerializer(serializers.Serializer):
    """A period, whose validated data have `start` and `end` where they were given."""

    def get_fields(self) -> dict[str, serializers.Field]:
        return {
            "from": TimestampField(source="start", required=False, help_text="ISO 8601, or milliseconds since 1970."),
            "to": TimestampField(source="end", required=False, help_text="The same. The default is now."),
        } | super().get_fields()

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "start" in attrs and attrs["start"] > attrs.get("end", attrs["start"]):
            raise ValidationError({"from": "This is after `to`."})
        return attrs

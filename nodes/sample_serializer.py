"""Validates pushed samples, as far as that needs no database."""

import re
from collections import Counter
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from headroom.common import units
from headroom.common.cards import MAX_GIGABYTES, MAX_MODEL, model_name
from headroom.common.samples import (
    MAX_CARDS,
    MAX_ERROR,
    MAX_PROCESS_TEXT,
    MAX_PROCESSES,
    UUID,
    CardSample,
    ProcessSample,
    Sample,
)
from headroom.core.rest.serializers import BoundedDictField, BoundedListField, StrictSerializer
from nodes.fields import AMOUNT_SCHEMA, AmountsField, measurement
from nodes.serializers import whole_cards

MAX_SAMPLES = 2000
MAX_JOBS = 2000
CLOCK_SKEW = timedelta(seconds=30)
"""A sender's clock may be this far ahead. Its sample then counts as taken now."""


@extend_schema_field({"type": "number", "minimum": 0, "maximum": 1, "nullable": True})
class Utilization(serializers.Field):
    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or not isinstance(data, int | float) or not 0 <= data <= 1:
            raise ValidationError("Give a number from 0 to 1 (not a percentage), or null if it is unknown.")
        return float(data)


@extend_schema_field({"oneOf": [*AMOUNT_SCHEMA["oneOf"], {"enum": [None]}]})
class Memory(serializers.Field):
    def to_internal_value(self, data: Any) -> int:
        try:
            return measurement(units.RAM, data)
        except units.AmountError as error:
            raise ValidationError(str(error)) from None


class ProcessSampleSerializer(StrictSerializer):
    pid = serializers.IntegerField(min_value=0, max_value=2**32 - 1)
    user = serializers.CharField(
        max_length=MAX_PROCESS_TEXT, required=False, allow_null=True, allow_blank=True, help_text="Its Unix user."
    )
    name = serializers.CharField(
        max_length=MAX_PROCESS_TEXT,
        required=False,
        allow_null=True,
        allow_blank=True,
        help_text="Its program's name, without arguments.",
    )
    memory = Memory(required=False, allow_null=True, help_text="GiB of the card's memory.")
    util = Utilization(required=False, allow_null=True, help_text="The part of the time that it kept the card busy.")
    job = serializers.IntegerField(
        min_value=1, max_value=10**18, required=False, allow_null=True, help_text="Its job's id, if the sender knows."
    )


class CardSampleSerializer(StrictSerializer):
    index = serializers.IntegerField(min_value=0, max_value=MAX_CARDS - 1, required=False, allow_null=True)
    uuid = serializers.RegexField(
        UUID,
        required=False,
        allow_null=True,
        error_messages={"invalid": "Give the card's UUID as its driver does, such as GPU-5fd4c2a1-…"},
    )
    util = Utilization(required=False, allow_null=True)
    memory = Memory(required=False, allow_null=True, help_text="GiB in use.")
    model = serializers.CharField(max_length=MAX_MODEL, required=False, allow_null=True, allow_blank=True)
    memory_total = Memory(required=False, allow_null=True, help_text="GiB, as its driver reports.")
    processes = BoundedListField(
        child=ProcessSampleSerializer(), max_length=MAX_PROCESSES, required=False, allow_null=True
    )

    def validate_processes(self, processes: list[dict[str, Any]] | None) -> tuple[ProcessSample, ...] | None:
        return None if processes is None else tuple(ProcessSample(**process) for process in processes)

    def validate_model(self, model: str | None) -> str | None:
        return model_name(model or "")

    def validate_memory_total(self, memory: int | None) -> int | None:
        if memory and memory > MAX_GIGABYTES * units.GIB:
            raise ValidationError("No card has this much. A bare number is in GiB; write MiB as “46068Mi”.")
        return memory

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if attrs.get("index") is None and attrs.get("uuid") is None:
            raise ValidationError({"index": "Name the card by its index, its uuid or both."}, "required")
        return attrs


class SampleSerializer(StrictSerializer):
    at = serializers.DateTimeField(required=False, help_text="When it was measured. The default is now.")
    used = AmountsField(read=measurement, required=False)
    capacity = AmountsField(read=whole_cards, required=False, help_text="What the sender has discovered.")
    cards = BoundedListField(child=CardSampleSerializer(), max_length=MAX_CARDS, required=False)
    jobs = BoundedDictField(
        child=AmountsField(read=measurement), max_entries=MAX_JOBS, required=False, help_text="By job id."
    )
    error = serializers.CharField(
        max_length=MAX_ERROR, allow_blank=True, required=False, help_text="What an agent could not measure, and why."
    )

    def validate_at(self, at: datetime) -> datetime:
        now = timezone.now()
        if at > now + CLOCK_SKEW:
            ahead = (at - now).total_seconds()
            raise ValidationError(f"This is {ahead:,.0f} s in the future. Check the sender's clock.", "future")
        if at < now - timedelta(seconds=max(settings.HISTORY_KEEP.values())):
            raise ValidationError("This is older than any history that is kept. Check the sender's clock.", "too_old")
        return at

    def validate_cards(self, cards: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for key in ("index", "uuid"):
            for name, times in Counter(card.get(key) for card in cards).items():
                if name is not None and times > 1:
                    raise ValidationError(f"The card with {key} {name} is listed {times} times.", "duplicate")
        return cards

    def validate_jobs(self, jobs: dict[str, units.Amounts]) -> dict[int, units.Amounts]:
        for key in jobs:
            if not re.fullmatch(r"[1-9][0-9]{0,17}", key):
                raise ValidationError({key: ["This is not a job's id."]}, "unknown_job")
        return {int(key): used for key, used in jobs.items()}


# A serializer copies its fields each time it is made, which costs more than validating. These keep no state.
SAMPLE = SampleSerializer()
SAMPLES = BoundedListField(child=SampleSerializer())


def read_samples(data: Any, *, now: datetime) -> list[Sample]:
    """Read one sample or a list of them, or raise a `ValidationError` that names the place."""
    many = isinstance(data, list)
    if many and len(data) > MAX_SAMPLES:
        raise ValidationError(f"Send at most {MAX_SAMPLES:,} samples at a time.", "max_length")
    validated = (SAMPLES if many else SAMPLE).run_validation(data)
    return [
        Sample(
            at=min(fields.get("at", now), now).timestamp(),
            used=fields.get("used", {}),
            capacity=fields.get("capacity", {}),
            cards=tuple(CardSample(**card) for card in fields.get("cards", ())),
            jobs=fields.get("jobs", {}),
            error=fields.get("error", ""),
            error_prefix=f"{position}." if many else "",
        )
        for position, fields in enumerate(validated if many else [validated])
    ]

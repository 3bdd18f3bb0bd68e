"""Validates the job requests that the API and the forms share."""

from typing import Any

from django.contrib.auth.validators import UnicodeUsernameValidator
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from headroom.common.units import CARD, GPU
from headroom.core.rest.serializers import InstantField, SecondsField, StrictSerializer
from jobs.scheduler import FILLS
from jobs.specs import JobSpec
from nodes.fields import AmountsField, GpuMemoryField, GpuModelsField, JobSelector, job_amount
from policies.rules.scope import PROD, TIERS


def _text(max_length: int, **options: Any) -> serializers.CharField:
    return serializers.CharField(max_length=max_length, required=False, allow_blank=True, **options)


class JobSpecSerializer(StrictSerializer):
    """This validates a request to check or submit a job, and returns a `JobSpec`."""

    resources = AmountsField(read=job_amount, required=False)
    gpu_memory = GpuMemoryField(
        required=False, help_text="The least that the job's part of each card has. A number is GB, as on the box."
    )
    gpu_model = GpuModelsField(required=False, help_text="The card's model contains one of these, in any letter case.")
    sku = _text(100)
    name = _text(200)
    app = _text(200)
    tier = serializers.ChoiceField(TIERS, required=False)
    node = _text(253)
    # `JobSpec` trims these after it has taken its digest, which covers the labels as they were sent.
    labels = JobSelector(required=False)
    duration = SecondsField(required=False, help_text="It expires this long after it starts.")
    start_at = InstantField(required=False, help_text="Books ahead, for this time. It needs a `duration`.")
    lease = SecondsField(required=False, help_text="It expires this long after its last heartbeat.")
    fill = serializers.ChoiceField(
        FILLS,
        required=False,
        help_text="`share`: omitted amounts get the cards' share of the node, as far as it is free.",
    )
    queue = serializers.BooleanField(required=False, help_text="False: start now or not at all.")
    user = _text(150, validators=[UnicodeUsernameValidator()], help_text="Operators only: on behalf of this user.")

    def validate(self, attrs: dict[str, Any]) -> JobSpec:
        if attrs.get("sku") and attrs.get("resources"):
            raise ValidationError({"sku": "Give either a sku or resources, not both."})
        if (attrs.get("gpu_memory") or attrs.get("gpu_model")) and not attrs.get("sku"):
            attrs["resources"] = {GPU: CARD} | attrs.get("resources", {})
            if not attrs["resources"][GPU]:
                field = "gpu_memory" if attrs.get("gpu_memory") else "gpu_model"
                raise ValidationError({field: "This job asks for 0 GPUs. Ask for a card, or leave this out."})
        if attrs.get("start_at") and not attrs.get("duration"):
            raise ValidationError({"duration": "A job that is booked ahead needs a duration."}, "required")
        if attrs.get("start_at") and attrs.get("tier", PROD) != PROD:
            raise ValidationError({"tier": "Lent capacity can go at any time, so only a prod job can be booked ahead."})
        return JobSpec(**attrs)


class ExtensionSerializer(StrictSerializer):
    duration = SecondsField(help_text="The whole duration, counted from the job's start.")

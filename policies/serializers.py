"""Validates a policy document, for the API, the admin and the importers.

Its output is the stored form: bare numbers, with nothing that is absent, null or empty.
"""

from collections.abc import Callable, Iterator, Mapping
from datetime import UTC
from functools import partial
from typing import Any, cast

from rest_framework import serializers
from rest_framework.exceptions import ErrorDetail, ValidationError

from headroom.common import units
from headroom.common.names import fold
from headroom.core.rest.serializers import BoundedDictField, BoundedListField, SecondsField, StrictSerializer, hint
from nodes import inventory
from nodes.fields import AmountsField, NodeNameField, label_selector
from policies.fields import (
    OneOf,
    Percents,
    RawAmountField,
    bare_amount,
    bare_job_amount,
    kept_amount,
    left_share,
    outright_amount,
    quota_amount,
    ratio_or_percentage,
)
from policies.rules.document import PolicyDocument, percentage
from policies.rules.kinds.quotas import Count, Per
from policies.rules.policy import ENFORCE, MODES
from policies.rules.registry import VALUE_FIELDS
from policies.rules.scope import TIERS

MAX_RESOURCES = 16
MAX_QUOTAS = 32
MAX_SKUS = 100
MAX_LISTED = 20_000
VALUE_TYPES: dict[str, Callable[..., serializers.Field]] = {
    "span": SecondsField,
    "count": partial(serializers.IntegerField, min_value=0, max_value=units.MAX_BARE),
    "flag": serializers.BooleanField,
}


class DocumentPartSerializer(StrictSerializer):
    """A part of a document. Null and empty say the same as leaving a key out."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            data = {key: value for key, value in data.items() if value is not None or key not in self.fields}
        found = super().to_internal_value(data)
        return {key: value for key, value in found.items() if value not in ([], {}) or self.kept_empty(key)}

    def kept_empty(self, key: str) -> bool:
        return self.fields[key].required


def read_bounds(attrs: dict[str, Any], readers: Mapping[str, Callable[[str, Any], Any]]) -> dict[str, Any]:
    errors = {}
    if attrs["id"] != attrs["id"].lower():
        raise ValidationError({"id": f"A resource's name is lower case. {hint(attrs['id'], units.STANDARD)}"})
    for key in readers.keys() & attrs.keys():
        try:
            attrs[key] = readers[key](attrs["id"], attrs[key])
        except units.AmountError as error:
            errors[key] = [str(error)]
    if errors:
        raise ValidationError(errors)
    if "min" in attrs and "max" in attrs and _above(attrs["min"], attrs["max"]):
        raise ValidationError({"min": f"For {attrs['id']}, min ({attrs['min']}) is above max ({attrs['max']})."})
    return attrs


def _above(least: Any, most: Any) -> bool:
    """Return whether a min is above its max. An amount and a percentage compare only on a node, so they pass."""
    if isinstance(least, str) != isinstance(most, str):
        return False
    return (percentage(least) or 0) > (percentage(most) or 0) if isinstance(least, str) else least > most


def refuse_repeats(field: str, keys: list[Any], name: Callable[[Any], str]) -> None:
    for index, key in enumerate(keys):
        if key in keys[:index]:
            detail = ErrorDetail(f"{name(key)} is listed twice. Merge the two entries.", "duplicate")
            raise ValidationError({field: {str(index): {"id": [detail]}}})


class BoundsSerializer(DocumentPartSerializer):
    id = serializers.CharField(max_length=63)
    min = RawAmountField()
    max = RawAmountField()
    default = RawAmountField()


class ConstraintSerializer(BoundsSerializer):
    leave = RawAmountField()
    per_unit = serializers.BooleanField(required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        read = ratio_or_percentage if attrs.get("per_unit", True) else outright_amount
        readers = {"min": read, "max": read, "default": read, "leave": left_share}
        if not readers.keys() & attrs.keys():
            text = f"Give the constraint on {attrs['id']} a min, a max or a default."
            raise ValidationError({"min": text}, "required")
        return read_bounds(attrs, readers)


class ResourceRuleSerializer(BoundsSerializer):
    step = RawAmountField()
    min_real = RawAmountField()
    constraints = BoundedListField(child=ConstraintSerializer(), max_length=2 * MAX_RESOURCES, required=False)

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        readers = dict.fromkeys(("min", "max", "step", "min_real"), bare_amount)
        attrs = read_bounds(attrs, readers | {"default": bare_job_amount})
        if attrs.get("step") == 0:
            raise ValidationError({"step": "A step is more than 0. Leave it out to allow any amount."})
        constraints = attrs.get("constraints", [])
        for index, constraint in enumerate(constraints):
            if constraint["id"] == attrs["id"]:
                text = f"{attrs['id']} cannot be constrained by itself. Use its own min and max."
                raise ValidationError({"constraints": {str(index): {"id": [text]}}})
        keys = [(constraint["id"], constraint.get("per_unit", True)) for constraint in constraints]
        refuse_repeats("constraints", keys, lambda key: f"Under {attrs['id']}, {key[0]}")
        return attrs


def name_list(**options: Any) -> BoundedListField:
    return BoundedListField(
        child=serializers.CharField(max_length=253, **options), max_length=MAX_LISTED, required=False
    )


class ScopeSerializer(DocumentPartSerializer):
    nodes = name_list()
    labels = label_selector(required=False)
    apps = name_list(allow_blank=True)
    tiers = BoundedListField(child=OneOf(TIERS), max_length=len(TIERS), required=False)
    users = name_list()
    groups = name_list()


class JobLimitSerializer(DocumentPartSerializer):
    per = OneOf([per.value for per in Per])
    count = OneOf([count.value for count in Count], required=False)
    max = serializers.IntegerField(min_value=0, max_value=units.MAX_BARE)
    per_processor = serializers.BooleanField(required=False)

    def validate_per(self, per: str) -> str:
        if per == Per.USER_ON_MODEL:
            raise ValidationError("Jobs are not counted by card model. Write a quota on gpu instead.")
        return per


class QuotaSerializer(DocumentPartSerializer):
    per = OneOf([per.value for per in Per])
    resources = AmountsField(read=quota_amount, help_text='An amount, or a share of the allocatable such as "50%".')
    at_least_one_node = serializers.BooleanField(
        required=False, help_text="A percentage of several nodes is never less than the largest of them has."
    )

    def validate_resources(self, resources: dict[str, Any]) -> dict[str, Any]:
        if not resources:
            raise ValidationError("Name at least one resource.", "required")
        return resources

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        for name in sorted(attrs["resources"].keys() - {units.GPU}) if attrs["per"] == Per.USER_ON_MODEL else ():
            raise ValidationError({"resources": {name: "A quota on each card model counts only gpu."}})
        return super().validate(attrs)


class MidSerializer(DocumentPartSerializer):
    threshold_percent = Percents()
    unallocated_percent = Percents()
    cap_total = serializers.BooleanField(required=False)


class BatchSerializer(DocumentPartSerializer):
    threshold_percent = Percents()
    by = OneOf(["usage", "request", "max"], required=False)


class LendingSerializer(DocumentPartSerializer):
    mid = MidSerializer(required=False)
    batch = BatchSerializer(required=False)
    warm_up = SecondsField(min_value=0, required=False)
    stale_after = SecondsField(required=False)
    evict_above_percent = Percents()
    evict_after = SecondsField(min_value=0, required=False)

    def kept_empty(self, key: str) -> bool:
        return key in ("mid", "batch")  # Even an empty `mid` or `batch` offers that tier.


class FindingSerializer(serializers.Serializer):
    code = serializers.CharField()
    message = serializers.CharField()


class PolicySerializer(DocumentPartSerializer):
    """Put `resources` in the context to accept names that nodes imported alongside will bring."""

    name = NodeNameField()
    description = serializers.CharField(max_length=1000, required=False, allow_blank=True)
    mode = OneOf(MODES, default=ENFORCE)
    relaxes = serializers.CharField(
        max_length=253,
        required=False,
        help_text="Another policy. Where this one applies, its rules take the place of the same rules in that one.",
    )
    applies_to = ScopeSerializer(required=False)
    resources = BoundedListField(child=ResourceRuleSerializer(), max_length=MAX_RESOURCES, required=False)
    keep_per_idle_gpu = AmountsField(read=kept_amount, required=False)
    valid_until = serializers.DateTimeField(required=False, default_timezone=UTC)
    skus = BoundedDictField(child=AmountsField(read=bare_job_amount), max_entries=MAX_SKUS, required=False)
    job_limits = BoundedListField(child=JobLimitSerializer(), max_length=MAX_QUOTAS, required=False)
    quotas = BoundedListField(child=QuotaSerializer(), max_length=MAX_QUOTAS, required=False)
    lending = LendingSerializer(required=False)

    revision = serializers.IntegerField(required=False, help_text="When given, it must be the current one.")
    comment = serializers.CharField(max_length=500, write_only=True, required=False, allow_blank=True)
    origin = serializers.CharField(read_only=True, allow_null=True)
    updated_at = serializers.DateTimeField(read_only=True)
    sentences = serializers.ListField(child=serializers.CharField(), read_only=True)
    warnings = FindingSerializer(many=True, read_only=True)

    def get_fields(self) -> dict[str, serializers.Field]:
        declared = {key: VALUE_TYPES[field.type](required=False) for key, field in VALUE_FIELDS.items()}
        return super().get_fields() | declared | {"except": ScopeSerializer(required=False)}

    def validate_valid_until(self, moment: Any) -> str:
        return moment.isoformat().replace("+00:00", "Z")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        if "relaxes" in attrs and fold(attrs["relaxes"]) == fold(attrs.get("name", "")):
            raise ValidationError({"relaxes": "A policy cannot relax itself. Name another one."}, "relaxes_itself")
        refuse_repeats("resources", [entry["id"] for entry in attrs.get("resources", [])], str)
        for name, amounts in attrs.get("skus", {}).items():
            if len(name) > 100 or not amounts:
                raise ValidationError({"skus": {name: "A SKU has a name of at most 100 characters, and an amount."}})
            if attrs.get("skus_only") and units.CPU not in amounts:
                raise ValidationError({"skus": {name: "Where only SKUs are allowed, each one states its cpu."}})
        unusual = {
            place: name for place, name in resources_named(cast(PolicyDocument, attrs)) if name not in units.STANDARD
        }
        known = inventory.known_resources() | set(self.context.get("resources", ())) if unusual else set()
        errors = {
            place: [ErrorDetail(f"No node has a resource named “{name}”. {hint(name, known)}", "unknown_resource")]
            for place, name in unusual.items()
            if name not in known
        }
        if errors:
            raise ValidationError(errors)
        return attrs


def resources_named(document: PolicyDocument) -> Iterator[tuple[str, str]]:
    """Yield each resource that a document names, with the dotted path of the place."""
    for index, entry in enumerate(document.get("resources", [])):
        yield f"resources.{index}.id", entry["id"]
        for inner, constraint in enumerate(entry.get("constraints", [])):
            yield f"resources.{index}.constraints.{inner}.id", constraint["id"]
    places: dict[str, Mapping[str, object]] = {"keep_per_idle_gpu": document.get("keep_per_idle_gpu", {})}
    places |= {f"skus.{name}": amounts for name, amounts in document.get("skus", {}).items()}
    places |= {
        f"quotas.{index}.resources": quota["resources"] for index, quota in enumerate(document.get("quotas", []))
    }
    for place, amounts in places.items():
        yield from ((f"{place}.{name}", name) for name in amounts)

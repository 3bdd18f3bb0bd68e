"""Defines serializer fields for amounts and labels."""

from collections.abc import Callable
from itertools import chain
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from headroom.common import cards, units
from headroom.common.names import NAME, NAME_RULE
from headroom.core.rest.serializers import BoundedDictField, BoundedListField, printable
from nodes.labels import trim_labels

MAX_RESOURCES = 32
AMOUNT_SCHEMA = {"oneOf": [{"type": "number", "minimum": 0}, {"type": "string", "example": "8 GiB"}]}


def job_amount(resource: str, written: object) -> int:
    """Parse an amount that one job can ask for."""
    amount = units.parse(resource, written)
    if resource == units.CPU and not amount:
        raise units.AmountError("A job needs some CPU: at least 0.001.")
    if resource == units.GPU and amount > units.CARD and amount % units.CARD:
        raise units.AmountError("Ask for whole cards, or for a fraction below 1 of a single card.")
    return amount


def measurement(resource: str, written: object) -> int:
    """Read measured use for an `AmountsField`: rounded, where a request would be refused as too fine."""
    return units.parse(resource, written, measured=True)


class NodeNameField(serializers.RegexField):
    """This is the name of a node or a policy, which is also part of its URL."""

    def __init__(self, **options: Any) -> None:
        super().__init__(NAME, max_length=253, error_messages={"invalid": NAME_RULE}, **options)


@extend_schema_field({"type": "object", "additionalProperties": AMOUNT_SCHEMA})
class AmountsField(serializers.Field):
    """Amounts by resource come in as people write them, through `read`. Whole units go out as bare numbers."""

    def __init__(self, *, read: Callable[[str, Any], Any] = units.parse, **options: Any) -> None:
        super().__init__(**options)
        self.read = read

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise ValidationError('Give amounts by resource, such as {"cpu": 2, "ram": "8 GiB"}.')
        if len(data) > MAX_RESOURCES:
            raise ValidationError(f"At most {MAX_RESOURCES} resources are allowed.", "max_length")
        amounts, errors = {}, {}
        for resource, written in data.items():
            try:
                if not units.RESOURCE_NAME.fullmatch(resource):
                    raise units.AmountError("A resource's name is lower case: letters, digits and . _ / -")
                amounts[resource] = self.read(resource, written)
            except units.AmountError as error:
                errors[printable(resource) or "resource"] = [str(error)]
        if errors:
            raise ValidationError(errors)
        return amounts

    def to_representation(self, value: Any) -> Any:
        return units.bare_all(value)


class LabelValue(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=253, allow_blank=True, trim_whitespace=False, **options)


@extend_schema_field({"oneOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]})
class LabelChoice(LabelValue):
    """This is one value that a label must have, or a list of values."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        one = super().run_validation
        if not isinstance(data, list):
            return one(data)
        if not 0 < len(data) <= 256:
            raise ValidationError("List from 1 to 256 values.")
        return [one(value) for value in data]

    def to_representation(self, value: Any) -> Any:
        return value


class LabelsField(BoundedDictField):
    """These are a node's labels, or a selector of nodes, without the spaces around keys and values."""

    def run_child_validation(self, data: Any) -> Any:
        entries = {key.strip(): value for key, value in data.items()}
        if len(entries) < len(data):
            raise ValidationError("Two keys differ only in the spaces around them.", "duplicate")
        return trim_labels(super().run_child_validation(entries))


def label_selector(**options: Any) -> BoundedDictField:
    return LabelsField(child=LabelChoice(), **options)


class JobSelector(BoundedDictField):
    """A job selects nodes by these labels. Every process keeps them in memory, so their total size is limited too."""

    MAX_VALUES = 512
    MAX_BYTES = 8192

    def __init__(self, **options: Any) -> None:
        super().__init__(child=LabelChoice(), **options)

    def run_child_validation(self, data: Any) -> Any:
        choices = [choice if isinstance(choice, list) else [choice] for choice in data.values()]
        if sum(map(len, choices)) > self.MAX_VALUES:
            raise ValidationError(f"A job selects by at most {self.MAX_VALUES} values in all.", "max_length")
        labels = super().run_child_validation(data)
        if sum(len(str(text).encode()) for text in chain(labels, *choices)) > self.MAX_BYTES:
            raise ValidationError(f"A job's labels take at most {self.MAX_BYTES:,} bytes in all.", "max_length")
        return labels


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "string"}]})
class GpuMemoryField(serializers.Field):
    def to_internal_value(self, data: Any) -> cards.WrittenMemory:
        try:
            return cards.parse_memory(data)
        except units.AmountError as error:
            raise ValidationError(str(error)) from None

    def to_representation(self, value: cards.WrittenMemory) -> cards.WrittenMemory:
        return value


class GpuModelsField(BoundedListField):
    """This is a list of parts of models' names. One name may stand in for a list."""

    def __init__(self, **options: Any) -> None:
        name = serializers.CharField(max_length=cards.MAX_MODEL)
        super().__init__(child=name, max_length=cards.MAX_MODELS, **options)

    def to_internal_value(self, data: Any) -> Any:
        return tuple(dict.fromkeys(super().to_internal_value([data] if isinstance(data, str) else data)))

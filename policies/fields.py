"""Reads the values in a policy document. Amounts and percentages become bare numbers."""

from collections.abc import Sequence
from typing import Any

from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.exceptions import ValidationError

from headroom.common import units
from nodes.fields import AMOUNT_SCHEMA, AmountsField, job_amount
from policies.rules.kinds.lending import LENT

MAX_KEPT = 10**6
MAX_PERCENT = 100_000


class OneOf(serializers.ChoiceField):
    def __init__(self, choices: Sequence[str], **options: Any) -> None:
        super().__init__(choices, error_messages={"invalid_choice": f"Choose from: {', '.join(choices)}."}, **options)


@extend_schema_field(AMOUNT_SCHEMA)
class RawAmountField(serializers.Field):
    """This field passes an amount on as written. Its resource is named beside it, so the serializer reads it."""

    def __init__(self) -> None:
        super().__init__(required=False)

    def to_internal_value(self, data: Any) -> Any:
        return data


def bare_amount(resource: str, written: object) -> int | float:
    if is_percentage(written):
        raise units.AmountError("Give an amount. A percentage goes in a ratio, in a quota or beside idle GPUs.")
    return units.bare(resource, units.parse(resource, written))


def bare_job_amount(resource: str, written: object) -> int | float:
    return units.bare(resource, job_amount(resource, written))


def ratio_or_percentage(resource: str, written: object) -> int | float | str:
    """Read a bound per unit: an amount, or a percentage of the node's own ratio."""
    if is_percentage(written):
        return f"{percent(written, most=MAX_PERCENT)}%"
    ratio = units.parse_exact(resource, written)
    if 0 < ratio < 1e-12:
        raise units.AmountError("A ratio cannot be finer than 0.000000000001.")
    return units.plain(ratio)


def is_percentage(written: object) -> bool:
    return isinstance(written, str) and written.strip().endswith("%")


def outright_amount(resource: str, written: object) -> int | float:
    if is_percentage(written):
        raise units.AmountError("A percentage is of the node's own ratio, so it goes only with a bound per unit.")
    return bare_amount(resource, written)


def left_share(resource: str, written: object) -> str:
    if not is_percentage(written):
        raise units.AmountError("Give a percentage of the node's own ratio, such as “25%”.")
    return f"{percent(written)}%"


def kept_amount(resource: str, written: object) -> int | float | str:
    if resource == units.GPU:
        raise units.AmountError("Name what each idle GPU keeps, such as cpu and ram.")
    if not isinstance(amount := quota_amount(resource, written), str) and amount > MAX_KEPT:
        raise units.AmountError(f"An idle GPU keeps at most {MAX_KEPT:,} {units.unit(resource)}.")
    return amount


def percent(written: object, most: int = 100) -> int | float:
    value = units.parse_number(written.strip().removesuffix("%") if isinstance(written, str) else written)
    if not 0 <= value <= most:
        raise units.AmountError(f"A percentage is from 0 to {most}.")
    return units.plain(round(value, 6))


def quota_amount(resource: str, written: object) -> int | float | str:
    return f"{percent(written)}%" if is_percentage(written) else bare_amount(resource, written)


@extend_schema_field({"oneOf": [{"type": "number"}, {"type": "object", "additionalProperties": {"type": "number"}}]})
class Percents(AmountsField):
    """This field takes one percentage, or one for CPU and one for RAM."""

    def __init__(self) -> None:
        super().__init__(read=self.one, required=False)

    @staticmethod
    def one(resource: str, written: object) -> int | float:
        if resource not in LENT:
            raise units.AmountError("Only cpu and ram are lent.")
        return percent(written)

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, dict):
            return super().to_internal_value(data)
        try:
            return percent(data)
        except units.AmountError as error:
            raise ValidationError(str(error)) from None

"""Prints amounts of resources and shares in templates. Use `{% load amounts %}`."""

import re
from collections.abc import Mapping

from django import template

from dashboard.resources import resource_title
from headroom.common import units

register = template.Library()

UNKNOWN = "–"

register.filter("unit", units.unit)
register.filter(resource_title)


@register.filter
def figure(amount: int | None, resource: str) -> str:
    """Print a limit or a request as an exact number without its unit."""
    return UNKNOWN if amount is None else units.figure(resource, amount)


@register.filter
def figure_down(amount: int | None, resource: str) -> str:
    """Print a maximum or an available amount, to three decimals."""
    return UNKNOWN if amount is None else units.figure(resource, amount, units.DOWN)


@register.filter
def figure_up(amount: int | None, resource: str) -> str:
    """Print a minimum, to three decimals."""
    return UNKNOWN if amount is None else units.figure(resource, amount, units.UP)


@register.filter
def rough(amount: float | None, resource: str) -> str:
    """Print a measurement or a total to about three digits, without its unit."""
    return UNKNOWN if amount is None else number(amount / units.scale(resource))


@register.filter
def rough_down(amount: int | None, resource: str) -> str:
    """Print an available amount as `rough` would, but never as more than there is."""
    if amount is None:
        return UNKNOWN
    value = amount / units.scale(resource)
    return number(float(units.decimals(resource, int(amount), _decimals(value), units.DOWN)) or min(value, 0.001))


@register.filter
def at_most(amount: int, resource: str) -> str:
    """Print a maximum in few digits. It is rounded down, so that what it says can be asked for."""
    if amount >= 10 * units.scale(resource):
        return units.decimals(resource, amount, 0, units.DOWN)
    return units.figure(resource, amount, units.DOWN)


@register.filter
def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if 0 < value < 0.005:
        return "<0.01"
    text = f"{value:,.{_decimals(value)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _decimals(value: float) -> int:
    return 0 if value >= 100 else 1 if value >= 10 else 2


@register.filter
def describe(amount: int, resource: str) -> str:
    return units.describe(resource, amount)


@register.filter
def describe_down(amount: int, resource: str) -> str:
    return units.describe(resource, amount, units.DOWN)


@register.filter
def describe_all(amounts: Mapping[str, int]) -> str:
    return _keep_units_on_line(units.describe_all(amounts))


@register.filter
def describe_exactly(amounts: Mapping[str, int]) -> str:
    """Print a request that somebody may type back."""
    return _keep_units_on_line(units.describe_all(amounts, units.EXACT))


@register.filter
def rough_all(amounts: Mapping[str, int]) -> str:
    """Print measurements in words. A measured zero is kept."""
    numbers = {resource: rough(amounts[resource], resource) for resource in units.ordered(amounts)}
    phrases = (f"{text} {units.noun(resource, plural=text != '1')}" for resource, text in numbers.items())
    return _keep_units_on_line(", ".join(phrases))


def _keep_units_on_line(amounts: str) -> str:
    """Let a line break between two amounts, but not between a number and its unit."""
    return re.sub("(?<!,) ", "\N{NO-BREAK SPACE}", amounts)


@register.filter
def unit_of(amount: int, resource: str) -> str:
    """Print the unit as it follows this amount: "core" or "cores"."""
    return units.unit(resource).removesuffix("s" if amount == units.scale(resource) else "")


@register.filter
def with_unit(value: float, resource: str) -> str:
    """Print a number of bare units, such as a mean, to about three digits: "2.5 cards"."""
    return f"{number(value)} {units.unit(resource).removesuffix('s' if number(value) == '1' else '')}"


@register.filter
def noun(amount: int, resource: str) -> str:
    return units.noun(resource, plural=amount != units.scale(resource))


@register.filter
def percent(part: float | None, whole: float | None = 1) -> str:
    return UNKNOWN if part is None or not whole else f"{part / whole:.0%}"


@register.filter
def width(part: float | None, whole: float | None = 1) -> str:
    """Print a share as a CSS length of at most 100%."""
    return f"{min(part / whole, 1) * 100:.4g}%" if part and whole else "0%"


@register.filter
def get(mapping: Mapping[str, object], key: str) -> object:
    return mapping.get(key)

"""Reads and writes Kubernetes quantities. Their grammar is not Headroom's: `1G` is a size, and `1GB` is an error."""

import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache
from math import ceil

from headroom.common import units
from headroom.core.caches import cache_short_texts

NANO = 10**9
Nanos = dict[str, int]
"""These amounts go by Kubernetes' names, and are in billionths, which is the precision that it keeps."""

MAX_LENGTH = 100
MAX_EXPONENT = 2 * MAX_LENGTH
"""With a larger exponent, a number is absurd or rounds up to one billionth, so the power need not be worked out."""
NVIDIA = "nvidia.com/gpu"
SHARED = "nvidia.com/gpu.shared"
GPU_KEYS = (NVIDIA, SHARED, "amd.com/gpu", "gpu.intel.com/i915", "gpu.intel.com/xe", "intel.com/gpu")
HAMI_KEYS = ("nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores")
"""These say how much of each card a container gets. They are not resources of a node."""
SUFFIX_FROM = 10**6
"""An extended resource is written with a suffix from here up, where it is surely in bytes."""
KEYS = {units.CPU: "cpu", units.RAM: "memory", units.DISK: "ephemeral-storage", units.GPU: NVIDIA}

_RESOURCES = {key: resource for resource, key in KEYS.items()} | dict.fromkeys(GPU_KEYS, units.GPU)
_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[eE]([+-]?\d+)|([KMGTPE]i|[numkMGTPE])?)", re.ASCII)
_BINARY = {f"{prefix}i": 1024**power for power, prefix in enumerate("KMGTPE", start=1)}
_DECIMAL = {prefix: 1000**power for power, prefix in enumerate("kMGTPE", start=1)}
_FACTORS = _BINARY | _DECIMAL | {prefix: Fraction(1, 1000**power) for power, prefix in enumerate("mun", start=1)}


@lru_cache(4096)
def parse(text: str) -> int:
    """Return a quantity in billionths, rounded up as Kubernetes does."""
    match = _QUANTITY.fullmatch(text) if len(text) <= MAX_LENGTH else None
    if match is None:
        advice = "Write decimals with a point." if "," in text else "Write it like 2, 500m, 1.5Gi or 8G."
        raise units.AmountError(f"{text[:40]!r} is not a Kubernetes quantity. {advice}")
    number, exponent, suffix = match.groups()
    power = Fraction(10) ** max(-MAX_EXPONENT, min(int(exponent or 0), MAX_EXPONENT))
    value = Fraction(number) * power * _FACTORS.get(suffix, 1)
    if value < 0:
        raise units.AmountError(f"{text[:40]!r} is negative, and an amount cannot be.")
    return ceil((min(value, Fraction(2**63 - 1)) if suffix in _BINARY else value) * NANO)


def write(resource: str, amount: int) -> str:
    """Return whole units as the shortest quantity that means exactly the same."""
    if resource not in units.SIZES:
        if amount % units.MILLI:
            return f"{amount}m"
        amount //= units.MILLI
        if amount < SUFFIX_FROM or resource in units.STANDARD:
            return str(amount)
    exact = (f"{amount // size}{suffix}" for suffix, size in (_BINARY | _DECIMAL).items() if amount % size == 0)
    return min((str(amount), *exact), key=len)


@cache_short_texts(4096)
def resource_of(key: str) -> str | None:
    """Return Headroom's name for a resource, or None if it has no unit for it, as for `pods` and huge pages."""
    if key in _RESOURCES:
        return _RESOURCES[key]
    if key in HAMI_KEYS:
        return None
    return key.lower() if "/" in key and units.RESOURCE_NAME.fullmatch(key.lower()) else None


def whole_units(nanos: Mapping[str, int]) -> units.Amounts:
    """Return the amounts by Headroom's names, rounded up, without zeros."""
    amounts: units.Amounts = {}
    for key, value in nanos.items():
        if value and (resource := resource_of(key)):
            per_unit = NANO if resource in units.SIZES else NANO // units.MILLI
            amounts[resource] = amounts.get(resource, 0) - (-value // per_unit)
    return amounts


def clamped(amounts: Mapping[str, int]) -> units.Amounts:
    """Return the amounts cut to what Headroom can store. Kubernetes accepts a request for 1e30 CPUs."""
    return {resource: min(amount, units.max_amount(resource)) for resource, amount in amounts.items()}

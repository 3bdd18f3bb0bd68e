"""Parses and prints amounts. Inside Headroom they are whole: bytes of RAM and disk, thousandths of all else."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import Enum, auto
from fractions import Fraction
from functools import lru_cache

Amounts = dict[str, int]

CPU, RAM, DISK, GPU = "cpu", "ram", "disk", "gpu"
STANDARD = (CPU, RAM, DISK, GPU)
SIZES = (RAM, DISK)

GIB = 2**30
MILLI = 1000
CORE = CARD = MILLI
MAX_BARE = 10**9
MAX_EXTENDED = 10**15
"""A resource with a / in its name is one of Kubernetes' extended resources, whose unit may be the byte."""

RESOURCE_NAME = re.compile(r"[a-z][a-z0-9._/-]{0,62}")

_WRITTEN = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,3})?)\s*([A-Za-z]*)", re.ASCII)
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}


class Rounding(Enum):
    """This says how an amount is printed when a few decimals cannot hold it."""

    NEAREST = auto()
    DOWN = auto()
    """A maximum or an available amount uses this: typed back, the text is not above the amount."""
    UP = auto()
    """A minimum uses this: typed back, the text is not below the amount."""
    EXACT = auto()
    """A request to copy, or a limit with no slack, uses this: typed back, the text is the same amount."""


NEAREST, DOWN, UP, EXACT = Rounding


class AmountError(ValueError):
    """The message says, in words for the person who typed it, why something is not an amount."""


def scale(resource: str) -> int:
    """Return the whole units in one bare unit, which is a GiB, a core or a card."""
    return GIB if resource in SIZES else MILLI


def max_amount(resource: str) -> int:
    """Return the largest amount that is taken, in whole units."""
    return (MAX_EXTENDED if "/" in resource else MAX_BARE) * scale(resource)


def nearest(value: Fraction) -> int:
    return (2 * value.numerator + value.denominator) // (2 * value.denominator)


def parse_exact(resource: str, written: object) -> Fraction:
    """Return the bare number that `written` stands for, unrounded: 0.5 for "512Mi" of RAM or "500m" of CPU."""
    number, suffix = _split(written)
    value = number * _unit(resource, suffix)
    if value < 0:
        raise AmountError("An amount cannot be negative.")
    if value > (limit := max_amount(resource) // scale(resource)):
        advice = " A bare number is in GiB; write bytes as “1024B”." if resource in SIZES and not suffix else ""
        raise AmountError(f"An amount cannot be over {limit:,} {unit(resource)}.{advice}")
    return value


def parse(resource: str, written: object, *, measured: bool = False) -> int:
    """Return whole units. Sizes and measurements are rounded, and any other amount must be whole thousandths."""
    if type(written) is int and 0 <= written <= MAX_BARE:
        return written * scale(resource)
    if measured and type(written) is float and 0 <= written <= MAX_BARE:
        return int(written * scale(resource) + 0.5)  # Samples are full of these, and exact fractions are slow.
    value = parse_exact(resource, written) * scale(resource)
    if value.denominator != 1 and resource not in SIZES and not measured:
        raise AmountError("An amount cannot be finer than 0.001.")
    return nearest(value)


def parse_number(written: object) -> Fraction:
    """Return a plain number, as the exact decimal that was written."""
    number, suffix = _split(written)
    if suffix:
        raise AmountError("Give a plain number, with no unit.")
    return number


def _split(written: object) -> tuple[Fraction, str]:
    if isinstance(written, bool) or not isinstance(written, int | float | str):
        raise AmountError("Give a number, or text such as “8 GiB” or “500m”.")
    if isinstance(written, int):
        return Fraction(written), ""
    text = str(written).strip()
    match = _WRITTEN.fullmatch(text) if len(text) <= 64 else None
    if match is None:
        advice = "Write decimals with a point, and no thousands separator." if "," in text else "Give a finite number."
        raise AmountError(f"{text[:40]!r} is not an amount. {advice}")
    return Fraction(match[1]), match[2]


def _unit(resource: str, suffix: str) -> Fraction:
    if not suffix:
        return Fraction(1)
    if resource not in SIZES:
        if suffix == "m":
            return Fraction(1, MILLI)
        if "/" in resource and suffix.lower() in _BYTES:
            return Fraction(_BYTES[suffix.lower()])
        raise AmountError(
            f"“{suffix}” is not a unit here. Give a number of {unit(resource)}, or thousandths as “500m”."
        )
    if suffix == "m":
        raise AmountError("“m” means thousandths, which is not a size. Write “Mi” or “MB”.")
    if suffix.lower() not in _BYTES:
        raise AmountError(f"“{suffix}” is not a unit of size. Use B, kB, MB, GB, TB, KiB, MiB, GiB or TiB.")
    return Fraction(_BYTES[suffix.lower()], GIB)


def plain(value: Fraction) -> int | float:
    """Return a JSON number, which is whole where it can be."""
    return value.numerator if value.denominator == 1 else float(value)


def bare(resource: str, amount: int) -> int | float:
    """Return the number that replies carry: cores, GiB, cards or units."""
    whole, rest = divmod(amount, scale(resource))
    if not rest:
        return whole
    # 2.3 GiB is not a whole number of bytes. It reads back as it was written, since that names the same byte.
    short = round(amount / scale(resource), 5)
    return short if abs(short * scale(resource) - amount) < 0.49 and amount < 2**44 else amount / scale(resource)


def bare_all(amounts: Mapping[str, int]) -> dict[str, int | float]:
    return {resource: bare(resource, amounts[resource]) for resource in ordered(amounts)}


def nonzero(amounts: Amounts) -> Amounts:
    return {resource: amount for resource, amount in amounts.items() if amount}


def summed(parts: Iterable[Mapping[str, int]]) -> Amounts:
    """Add up amounts by name. Zeros stay."""
    total: Counter[str] = Counter()
    for amounts in parts:
        total.update(amounts)
    return dict(total)


def ordered(resources: Iterable[str]) -> list[str]:
    """Sort resources with CPU, RAM, disk and GPU first, and then the rest by name."""
    return sorted(resources, key=lambda name: (STANDARD.index(name) if name in STANDARD else len(STANDARD), name))


def unit(resource: str) -> str:
    return {CPU: "cores", RAM: "GiB", DISK: "GiB", GPU: "cards"}.get(resource, "units")


def title(resource: str) -> str:
    """Return a resource's name inside a sentence."""
    return {CPU: "CPU", RAM: "RAM", GPU: "GPU"}.get(resource, resource)


@lru_cache(4096)
def figure(resource: str, amount: int, rounding: Rounding = NEAREST, *, unlike: int | None = None) -> str:
    """Return the bare number as it can be typed back, so with no thousands separator.

    It has three decimals at most, or as many as tell it apart from zero and from `unlike`.
    """
    others = {0, unlike or 0} - {amount}
    for digits in range(3, 12):
        text = decimals(resource, amount, digits, rounding)
        if rounding is EXACT:
            if nearest(Fraction(text) * scale(resource)) == amount:
                break
        elif all(text != decimals(resource, other, digits) for other in others):
            break
    return text


def decimals(resource: str, amount: int, digits: int, rounding: Rounding = NEAREST) -> str:
    """Return the bare number with at most this many decimals."""
    size = scale(resource)
    shift = 10**digits
    shifted = nearest(Fraction(amount * shift, size))
    # The comparison is with what `parse` would read, since 2.3 GiB is not a whole number of bytes.
    typed_back = nearest(Fraction(shifted * size, shift))
    if rounding is DOWN and typed_back > amount:
        shifted -= 1
    elif rounding is UP and typed_back < amount:
        shifted += 1
    whole, rest = divmod(abs(shifted), shift)
    return f"{'-' if shifted < 0 else ''}{whole}.{rest:0{digits}}".rstrip("0").rstrip(".")


def admitted_figure(resource: str, amount: int, admits: Callable[[int], bool]) -> str:
    """Return a short figure next to the amount that `admits` accepts when it is typed back, or else the exact one."""
    for rounding in (NEAREST, DOWN, UP):
        text = figure(resource, amount, rounding)
        typed_back = nearest(Fraction(text) * scale(resource))
        if typed_back == amount or admits(typed_back):
            return text
    return figure(resource, amount, EXACT)


def noun(resource: str, *, plural: bool = True) -> str:
    """Return the words that follow a figure, such as "CPUs" or "GiB of RAM"."""
    if resource in SIZES:
        return f"GiB of {title(resource)}"
    return title(resource) + ("s" if plural and resource in STANDARD else "")


def describe(resource: str, amount: int, rounding: Rounding = NEAREST, *, unlike: int | None = None) -> str:
    """Return an amount in words: "1 CPU", "0.5 GPUs", "8 GiB of RAM"."""
    return f"{figure(resource, amount, rounding, unlike=unlike)} {noun(resource, plural=amount != scale(resource))}"


def describe_all(amounts: Mapping[str, int], rounding: Rounding = NEAREST) -> str:
    """Return a request in words, without its zeros."""
    return ", ".join(describe(name, amounts[name], rounding) for name in ordered(amounts) if amounts[name])

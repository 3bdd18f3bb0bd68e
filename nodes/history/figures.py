"""Defines what a row of history holds.

A sample has, by resource, one amount for each of `LINES`. A rollup has the peak of use, then a count and a sum for each
line, so that rollups add up exactly and an unknown amount is not a zero. Unknown lines at the end are left off.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from headroom.common.units import Amounts

FLEET = 0
"""This is the series of the whole fleet. A node's series is its id."""
CARD_MODELS = -1
"""This series has the fleet's GPUs, with the names of their models in place of resources."""
NODE_COUNT = "(nodes)"
"""Each sample of `CARD_MODELS` has this as well, so that the samples without a model can be counted."""
RAW = 0
STEPS = (300, 3600, 86400)
LINES = ("allocatable", "allocated", "used", "mid", "batch", "measured")
USED = LINES.index("used")

Figures = dict[str, list[Any]]


class HistoryEntry(NamedTuple):
    """This is a sample of one series, at a time in Unix seconds."""

    series: int
    at: float
    figures: Figures


class Point(NamedTuple):
    """A point is one resource from a Unix time on: means in whole units, and the `peak` of use. Unknown is `None`."""

    at: float
    allocatable: int | None = None
    allocated: int | None = None
    used: int | None = None
    peak: int | None = None
    mid: int | None = None
    batch: int | None = None
    measured: int | None = None
    """In the fleet's series, this is the capacity of the nodes whose use was measured. `used` is a part of it."""


def figures(
    *,
    allocatable: Amounts,
    allocated: Amounts,
    used: Amounts,
    pools: Mapping[str, Amounts | None] | None = None,
    measured: Amounts | None = None,
) -> Figures:
    """Return a sample's figures. `pools` is by tier."""
    mid, batch = ((pools or {}).get(tier) or {} for tier in ("mid", "batch"))
    optional = (used, mid, batch, measured or {})
    return {
        name: _trimmed([allocatable.get(name, 0), allocated.get(name, 0), *(line.get(name) for line in optional)])
        for name in allocatable | allocated | used
        if name in allocatable or name in used or allocated[name]
    }


def _trimmed(amounts: list[Any]) -> list[Any]:
    while amounts[-1] is None:
        amounts.pop()
    return amounts


def total(samples: Iterable[Figures]) -> Figures:
    """Return the sum over nodes. A line is the sum over those that know it, and is unknown where none does."""
    sums: Figures = {}
    for sample in samples:
        for resource, amounts in sample.items():
            lines = sums.setdefault(resource, [None] * len(LINES))
            for line, amount in enumerate(amounts):
                if amount is not None:
                    lines[line] = (lines[line] or 0) + amount
    return {resource: _trimmed(lines) for resource, lines in sums.items()}


def as_rollup(sample: Figures) -> Figures:
    rollup = {}
    for resource, amounts in sample.items():
        row = rollup[resource] = [amounts[USED] or 0 if len(amounts) > USED else 0]
        for amount in amounts:
            row += (0, 0) if amount is None else (1, amount)
    return rollup


def add(rollup: Figures, other: Figures) -> None:
    """Add a rollup to another."""
    for resource, more in other.items():
        row = rollup.setdefault(resource, [0])
        row += [0] * (len(more) - len(row))
        row[0] = max(row[0], more[0])
        for place in range(1, len(more)):
            row[place] += more[place]


def point(at: float, row: list[int]) -> Point:
    """Return the means of one resource of a rollup."""
    means = [
        (row[place + 1] + row[place] // 2) // row[place] if row[place] else None for place in range(1, len(row), 2)
    ]
    allocatable, allocated, used, mid, batch, measured = means + [None] * (len(LINES) - len(means))
    return Point(at, allocatable, allocated, used, None if used is None else row[0], mid, batch, measured)


def round_down(at: float, step: float) -> float:
    return at // step * step

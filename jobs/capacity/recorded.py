"""Reads from the fleet's history what the nodes offered and were measured to use, by day."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, datetime

from headroom.common import units
from headroom.common.units import CARD, GPU
from jobs.capacity.card_names import CardIndex
from jobs.capacity.days import ONE_DAY, hours_by_day, midnight
from jobs.capacity.totals import RESOURCES, Supply
from nodes.history import CARD_MODELS, FLEET, LINES, NODE_COUNT, Figures, long_rollups


@dataclass
class NodeHours:
    """Each field has the hours of one of history's lines, in bare units."""

    allocatable: float = 0
    allocated: float = 0
    used: float = 0
    measured: float = 0


Means = dict[str, dict[str, float]]
"""These are, by resource or by model, the mean amounts of some of the lines."""
DailyNodeHours = defaultdict[tuple[date, Supply], NodeHours]


def daily_node_hours(
    first: float, last: float, cards: CardIndex, booked: Iterable[tuple[date, Supply]], now: datetime
) -> tuple[DailyNodeHours, float]:
    """Return the hours between two Unix times, and the time until which today's nodes stand in for a record."""
    totals: DailyNodeHours = defaultdict(NodeHours)
    assumed_until = first
    for series, today in ((FLEET, cards.allocatable), (CARD_MODELS, cards.by_model)):
        rollups = long_rollups(series, first, last, now)
        if today:
            assumed_until = max(assumed_until, min(last, rollups[0][0]) if rollups else last)
        for since, until, means in _stretches(rollups, {name: {"allocatable": today[name]} for name in today}):
            for day, hours in hours_by_day(max(since, first), min(until, last)):
                for name, lines in means.items():
                    supply = Supply(name) if series == FLEET else Supply(GPU, name)
                    if supply.resource in RESOURCES and name != NODE_COUNT:
                        total = vars(totals[day, supply])
                        for line, amount in lines.items():
                            total[line] += amount / units.scale(supply.resource) * hours
    for day, supply in sorted(booked):
        if supply.model in cards.by_model and not totals[day, supply].allocatable:
            reached = _backdate(totals, supply, cards.by_model[supply.model] / CARD, max(first, midnight(day)), last)
            assumed_until = max(assumed_until, reached)
    return totals, assumed_until


def _backdate(totals: DailyNodeHours, model: Supply, cards: float, since: float, until: float) -> float:
    """Count a model's cards from when jobs had them until its record begins, and return when that is.

    A cluster that is newly mirrored brings jobs that are older than its nodes' record.
    """
    for day, hours in hours_by_day(since, until):
        recorded = totals[day, model].allocatable
        for supply in (model, Supply(GPU)):
            totals[day, supply].allocatable += max(0, cards * hours - recorded)
        if recorded:
            return min(until, midnight(day + ONE_DAY))
    return until


def _stretches(rollups: list[tuple[float, int, Figures]], capacity: Means) -> Iterator[tuple[float, float, Means]]:
    """Cover all of time. A gap in the record keeps the capacity from before it, and its use is unknown."""
    reached = 0.0
    for at, step, rollup in rollups:
        if reached < at:
            yield reached, at, capacity
        means = _means(rollup)
        reached = at + step
        yield at, reached, means
        capacity = {name: {"allocatable": lines["allocatable"]} for name, lines in means.items()}
    yield reached, float("inf"), capacity


def _means(rollup: Figures) -> Means:
    """Return the means over all of a rollup's samples, so that what was there for half of them counts half."""
    samples = max((row[1] for row in rollup.values()), default=1)
    wanted = vars(NodeHours())
    means = {
        name: {line: total / samples for line, total in zip(LINES, row[2::2], strict=False) if line in wanted}
        for name, row in rollup.items()
    }
    for lines in means.values():
        if "measured" not in lines:  # The oldest history has use, but not the capacity that it is a share of.
            lines.pop("used", None)
    return means

"""Reads a series at the finest step that keeps it to a few hundred points, so that any span costs about the same."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from headroom.common.samples import STALE_AFTER
from headroom.common.units import ordered
from nodes.history.figures import RAW, STEPS, Figures, Point, add, as_rollup, point, round_down
from nodes.history.writing import horizon
from nodes.models import HistoryRow

MAX_POINTS = 750
MAX_RAW_SPAN = 3 * 3600


def series(
    series_id: int, *, start: datetime, end: datetime, now: datetime, gaps: bool = True
) -> dict[str, list[Point]]:
    """Return the history of a node, by its id, or of `FLEET`: each resource's points in time order.

    With `gaps`, a point that holds only its time marks each stretch with no record, so that a chart breaks its line.
    """
    first = start.timestamp()
    last = min(end, now).timestamp()
    step = _step(first, last, now)
    rollups = _load(series_id, step, first, last)
    while rollups and step != RAW:
        # The records may fill so little of the span that a finer step fits them.
        first = max(first, min(rollups))
        last = min(last, max(rollups) + step)
        if (finer := _step(first, last, now)) >= step:
            break
        step = finer
        rollups = _load(series_id, step, first, last)
    if len(rollups) > MAX_POINTS:
        step, rollups = _downsample(rollups, step)

    points = defaultdict(list)
    for at in sorted(rollups):
        for resource, row in rollups[at].items():
            points[resource].append(point(at, row))
    lines = {resource: _without_interruptions(points[resource]) for resource in ordered(points)}
    return {resource: list(_with_gaps(line, step)) for resource, line in lines.items()} if gaps else lines


def long_rollups(series_id: int, first: float, last: float, now: datetime) -> list[tuple[float, int, Figures]]:
    """Return each rollup's time, step and figures in order, from the last one before `first`.

    They are hours where those are still kept, and days before that.
    """
    hour, day = STEPS[-2:]
    earlier = HistoryRow.objects.filter(series=series_id, step=day, at__lte=first - day).order_by("-at")
    first = earlier.values_list("at", flat=True).first() or first - day
    hours_from = round_down(horizon(hour, now), day) + day
    days = _load(series_id, day, first, min(last, hours_from - 0.001)) if first < hours_from else {}
    hours = _load(series_id, hour, max(first, hours_from), last)
    return [(at, step, found[at]) for step, found in ((day, days), (hour, hours)) for at in sorted(found)]


def recorded_since(series_id: int) -> float | None:
    """Return the start of the UTC day of a series' oldest rollup, or else the time of its oldest sample."""
    rows = HistoryRow.objects.filter(series=series_id).order_by("at").values_list("at", flat=True)
    return rows.filter(step=STEPS[-1]).first() or rows.filter(step=RAW).first()


def _step(first: float, last: float, now: datetime) -> int:
    for step in (RAW, *STEPS):
        if last - first <= (step * MAX_POINTS or MAX_RAW_SPAN) and round_down(first, step or 1) >= horizon(step, now):
            return step
    return STEPS[-1]


def _load(series_id: int, step: int, first: float, last: float) -> dict[float, Figures]:
    columns = ("step", "at", "figures")
    rows = HistoryRow.objects.filter(series=series_id, at__gte=round_down(first, step) if step else first, at__lte=last)
    if step == RAW:
        return {at: as_rollup(figures) for _, at, figures in rows.filter(step=RAW).values_list(*columns)}
    rollups: dict[float, Figures] = defaultdict(dict)
    # One statement, so that a sample which is being rolled up meanwhile is counted exactly once.
    pending = rows.filter(pending=True).values_list(*columns)
    for span, at, figures in rows.filter(step=step).values_list(*columns).union(pending, all=True):
        add(rollups[round_down(at, step)], figures if span else as_rollup(figures))
    return rollups


def _downsample(rollups: dict[float, Figures], step: int) -> tuple[int, dict[float, Figures]]:
    unit = step or 1
    wider = unit * math.ceil((max(rollups) - min(rollups)) / (MAX_POINTS - 1) / unit)
    merged: dict[float, Figures] = defaultdict(dict)
    for at, figures in rollups.items():
        add(merged[round_down(at, wider)], figures)
    return wider, merged


def _without_interruptions(points: list[Point]) -> list[Point]:
    """Drop points without use from between measurements that are close together.

    They come from a sample of other resources, or were written while an agent held its samples back. Neither is a gap.
    """
    kept: list[Point] = []
    measured = None
    for current in points:
        if current.used is not None:
            if measured is not None and current.at - kept[measured].at <= STALE_AFTER:
                del kept[measured + 1 :]
            measured = len(kept)
        kept.append(current)
    return kept


def _with_gaps(points: list[Point], step: int) -> Iterator[Point]:
    longest = max(step, STALE_AFTER)
    for before, current in zip([points[0], *points], points, strict=False):
        if current.at - before.at > longest:
            yield Point(before.at + longest)
        yield current

"""Capacity, allocation, use and lent pools over time."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from nodes import units
from nodes.history import Point

Figure = dict[str, Any]

CEILING = {"color": "var(--muted)", "width": 1.25, "dash": "dot", "shape": "hv"}
FILLED = {"color": "var(--fill)", "width": 1.5, "shape": "hv"}
MEASURED = {"color": "var(--ink)", "width": 1.25}
PEAK = {"color": "var(--ink)/0.25", "width": 1}
TICKS = [
    {"dtickrange": [None, 59_999], "value": "%H:%M:%S"},
    {"dtickrange": [60_000, 86_399_999], "value": "%H:%M\n%b %-d"},
    {"dtickrange": [86_400_000, None], "value": "%b %-d"},
]


def over_time(points: Sequence[Point], resource: str, *, now: datetime, view: str) -> Figure:
    """`view` names the span that is shown. The viewer's zoom lasts until it changes."""
    allocated = _amounts(points, "allocated", resource)
    used, peak = _amounts(points, "used", resource), _amounts(points, "peak", resource)
    data = [
        _area(allocated),
        _line("Allocatable", _amounts(points, "allocatable", resource), CEILING, resource),
        _line("Allocated", allocated, FILLED, resource),
    ]
    if peak != used:
        data.append(_line("Peak use", peak, PEAK, resource))
    if any(amount is not None for amount in used):
        data.append(_line("Measured use", used, MEASURED, resource))
    return _figure(data, points, resource, now, view)


def pool_over_time(points: Sequence[Point], resource: str, tier: str, *, now: datetime, view: str) -> Figure:
    """A pool's whole size. Where it was withdrawn, the line has a gap."""
    size = _amounts(points, tier, resource)
    return _figure([_area(size), _line("Pool", size, FILLED, resource)], points, resource, now, view)


def _amounts(points: Sequence[Point], line: str, resource: str) -> list[float | None]:
    amounts = (getattr(point, line) for point in points)
    return [None if amount is None else round(amount / units.scale(resource), 2) for amount in amounts]


def _line(name: str, amounts: list[float | None], style: dict[str, Any], resource: str) -> dict[str, Any]:
    hover = f"%{{y:,.2~f}} {units.unit(resource)}"
    return {"type": "scatter", "mode": "lines", "name": name, "y": amounts, "line": style, "hovertemplate": hover}


def _area(amounts: list[float | None]) -> dict[str, Any]:
    """The shade under a line. Plotly would fill across a gap, so the shade drops to nothing there."""
    return {
        "type": "scatter",
        "mode": "lines",
        "y": [amount or 0 for amount in amounts],
        "line": {"width": 0, "shape": "hv"},
        "fill": "tozeroy",
        "fillcolor": "var(--fill)/0.18",
        "hoverinfo": "skip",
    }


def _figure(data: list[dict[str, Any]], points: Sequence[Point], resource: str, now: datetime, view: str) -> Figure:
    return {
        "x": [datetime.fromtimestamp(int(point.at), UTC) for point in points],
        "data": data,
        "layout": {
            "uirevision": f"{resource} {view}",
            "hovermode": "x unified",
            "showlegend": False,
            "margin": {"l": 56},
            # A fixed range would change with every refresh, and Plotly would then drop the viewer's zoom.
            "xaxis": {
                "type": "date",
                "showgrid": False,
                "tickangle": 0,
                "tickformatstops": TICKS,
                "autorangeoptions": {"include": now},
                "hoverformat": "%b %-d, %H:%M",
            },
            "yaxis": {"rangemode": "tozero", "fixedrange": True, "nticks": 5, "title": {"text": units.unit(resource)}},
        },
    }

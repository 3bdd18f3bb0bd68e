"""Hours booked against hours used."""

from collections.abc import Iterable
from typing import Any

from django.utils.text import Truncator

from jobs.metering.usage import Usage

MOST_BARS = 10


def booked_and_used(rows: Iterable[Usage]) -> dict[str, Any]:
    """A bar for each of those who booked most of one resource, with their measured use inside it."""
    top = sorted(rows, key=lambda row: -row.allocated_hours)[:MOST_BARS]
    places = list(range(len(top)))
    bar = {"type": "bar", "orientation": "h", "y": places, "hovertemplate": "%{x:,.1f} hours"}
    booked = {"name": "Booked", "x": [row.allocated_hours for row in top], "marker": {"color": "var(--fill)/0.3"}}
    used = {"name": "Measured use", "x": [row.used_hours for row in top], "marker": {"color": "var(--fill)"}}
    names = [Truncator(row.name).chars(20) for row in top]
    return {
        "data": [bar | booked, bar | used] if any(row.measured_hours for row in top) else [bar | booked],
        "layout": {
            "barmode": "overlay",
            "bargap": 0.35,
            "barcornerradius": 3,
            "hovermode": "y unified",
            "height": 90 + 28 * len(top),
            "xaxis": {"fixedrange": True, "ticksuffix": " h", "nticks": 5, "tickangle": 0},
            "yaxis": {"tickvals": places, "ticktext": names, "autorange": "reversed", "fixedrange": True},
        },
    }

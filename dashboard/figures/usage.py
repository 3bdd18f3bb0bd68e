"""Draws the hours that were booked against the hours that were used."""

from collections.abc import Iterable, Sequence

import plotly.graph_objects as go
from django.utils.text import Truncator

from dashboard.figures.parts import Figure, FigurePart, PlotlyJson, colour, styled, to_json
from jobs.metering.usage import Usage

MAX_BARS = 10


def usage_figure(rows: Iterable[Usage]) -> Figure:
    """Draw a bar for each of those who booked most of one resource, cut into hours used, unused and not measured."""
    top = sorted(rows, key=lambda row: -row.allocated_hours)[:MAX_BARS]
    positions = list(range(len(top)))
    used = [(row.share_used or 0) * row.measured_hours for row in top]
    unused = [row.measured_hours - hours for row, hours in zip(top, used, strict=True)]
    unmeasured = [max(0, row.allocated_hours - row.measured_hours) for row in top]
    segments = [
        ("Used", colour("fill"), used),
        ("Unused", colour("fill", 0.3), unused),
        ("Not measured", colour("edge"), unmeasured),
    ]
    traces = [
        to_json(
            styled(go.Bar, name=name, orientation="h", marker_color=color, hovertemplate="%{x:,.1f} hours"),
            x=hours,
            y=positions,
        )
        for name, color, hours in segments
        if any(hours)
    ]
    layout = styled(
        go.Layout,
        barmode="stack",
        bargap=0.35,
        barcornerradius=3,
        showlegend=True,
        legend_traceorder="normal",
        hovermode="y unified",
        height=90 + 28 * len(top),
    )
    return hours_figure([Truncator(row.name or "No group").chars(20) for row in top], traces, layout)


def hours_figure(names: Sequence[str], traces: list[PlotlyJson], layout: FigurePart) -> Figure:
    """Put horizontal bars of hours beside their names, which run from top to bottom."""
    x_axis = styled(go.layout.XAxis, fixedrange=True, ticksuffix=" h", nticks=5, tickangle=0)
    y_axis = styled(go.layout.YAxis, fixedrange=True, autorange="reversed")
    labelled = to_json(y_axis, tickvals=list(range(len(names))), ticktext=names)
    return Figure(data=traces, layout=to_json(layout, xaxis=to_json(x_axis), yaxis=labelled))

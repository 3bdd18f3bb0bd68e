"""Draws the share of capacity that was booked and used, waits, and unmet demand."""

from collections.abc import Sequence

import plotly.graph_objects as go

from dashboard.figures.parts import Figure, PlotlyJson, colour, styled, to_json
from headroom.common import units
from jobs.capacity.summary import CapacityFigures

WAIT_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def shares_figure(steps: Sequence[CapacityFigures]) -> Figure:
    booked = _bars("Booked", [step.share_booked for step in steps], "%{y:.0%}")
    used = _dots("Used", [step.share_used for step in steps], "%{y:.0%}")
    most = max(1, *(step.share_booked or 0 for step in steps))
    return _figure(steps, [booked, used], tickformat=".0%", range=(0, round(most * 1.03, 1) + 0.02))


def waits_figure(steps: Sequence[CapacityFigures]) -> Figure:
    medians = [step.wait_median for step in steps]
    longest = [step.wait_p95 for step in steps]
    most = max(wait or 0 for wait in longest)
    unit, size = next(((unit, size) for unit, size in WAIT_UNITS if most >= 3 * size), WAIT_UNITS[-1])
    traces = [
        draw(name, [wait and wait / size for wait in waits], f"%{{y:,.1~f}} {unit}")
        for draw, name, waits in ((_bars, "Median", medians), (_dots, "95th percentile", longest))
    ]
    return _figure(steps, traces, title_text=unit)


def waiting_figure(steps: Sequence[CapacityFigures], resource: str) -> Figure:
    unit = units.unit(resource)
    waiting = _bars("Waited for", [step.mean_waiting for step in steps], f"%{{y:,.2~f}} {unit}")
    return _figure(steps, [waiting], title_text=unit)


def turned_away_figure(steps: Sequence[CapacityFigures]) -> Figure:
    refused = _bars("Refused", [step.refused_jobs for step in steps], "%{y:,} jobs")
    given_up = _bars("Given up", [step.given_up_jobs for step in steps], "%{y:,} jobs", opacity=0.3)
    few = all(step.refused_jobs + step.given_up_jobs < 5 for step in steps)
    return _figure(steps, [refused, given_up], title_text="jobs", dtick=1 if few else None)


def _bars(name: str, values: Sequence[float | None], hover: str, opacity: float = 0.75) -> PlotlyJson:
    return to_json(styled(go.Bar, name=name, marker_color=colour("fill", opacity), hovertemplate=hover), y=values)


def _dots(name: str, values: Sequence[float | None], hover: str) -> PlotlyJson:
    style = {"marker_color": colour("ink"), "marker_size": 5, "line_width": 1, "cliponaxis": False}
    return to_json(styled(go.Scatter, name=name, mode="lines+markers", hovertemplate=hover, **style), y=values)


def _figure(steps: Sequence[CapacityFigures], traces: list[PlotlyJson], **y_axis: object) -> Figure:
    """Put the traces that have a known value over the steps' first days."""
    layout = styled(go.Layout, barmode="stack", hovermode="x unified", showlegend=True, legend_traceorder="normal")
    days = [step.first.isoformat() for step in steps]
    tick_format = "%b %-d" if (steps[-1].last - steps[0].first).days < 366 else "%b %Y"
    x_axis = styled(
        go.layout.XAxis,
        type="date",
        fixedrange=True,
        showgrid=False,
        tickangle=0,
        tickformat=tick_format,
        hoverformat="%b %-d, %Y",
    )
    return Figure(
        x=days,
        data=[trace for trace in traces if any(value is not None for value in trace["y"])],
        layout=to_json(
            layout,
            height=230,
            xaxis=to_json(x_axis, tickvals=days[:: len(days) // 5 + 1]),
            yaxis=to_json(styled(go.layout.YAxis, fixedrange=True, rangemode="tozero", nticks=5, **y_axis)),
        ),
    )

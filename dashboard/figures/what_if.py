"""Draws a replay's baseline beside its scenario. The last side is in the fill colour, and an earlier one is grey."""

from collections.abc import Mapping, Sequence
from typing import Any

import plotly.graph_objects as go
from django.utils.text import Truncator

from dashboard.figures.parts import Figure, PlotlyJson, colour, styled, time_axis, to_json
from dashboard.figures.usage import hours_figure

HEIGHT = 260


def waits_figure(bands: Sequence[str], jobs: Mapping[str, Sequence[int]]) -> Figure:
    """Draw how many jobs waited how long, on each side."""
    positions = list(range(len(bands)))
    style = {"orientation": "h", "hovertemplate": "%{x:,} jobs", "textposition": "outside", "cliponaxis": False}
    traces = [
        to_json(
            styled(go.Bar, name=name, marker_color=colour(shade), constraintext="none", textfont_size=11, **style),
            x=counts,
            y=positions,
            text=[f"{count:,}" for count in counts],
        )
        for (name, counts), shade in zip(jobs.items(), ("edge", "fill")[-len(jobs) :], strict=True)
    ]
    layout = styled(
        go.Layout, bargap=0.25, barcornerradius=3, showlegend=len(jobs) > 1, hovermode="y unified", height=HEIGHT
    )
    longest = max(max(counts) for counts in jobs.values())
    return Figure(
        data=traces, layout=to_json(layout, xaxis=_bare_axis(0, 1.2 * longest or 1), yaxis=_names_axis(bands))
    )


def series_figure(times: Sequence[str], values: Mapping[str, Sequence[float]]) -> Figure:
    """Draw one figure over the period, on each side."""
    styles = [
        {"line_width": 0, "fill": "tozeroy", "fillcolor": colour("edge", 0.8)},
        {"line_width": 2, "line_color": colour("fill")},
    ]
    traces = [
        to_json(styled(go.Scatter, name=name, mode="lines", hovertemplate="%{y:,.1f}", **style), y=heights)
        for (name, heights), style in zip(values.items(), styles[-len(values) :], strict=True)
    ]
    layout = styled(
        go.Layout, showlegend=len(values) > 1, legend_traceorder="normal", hovermode="x unified", height=HEIGHT
    )
    y_axis = to_json(styled(go.layout.YAxis, fixedrange=True, rangemode="tozero", nticks=5))
    return Figure(data=traces, layout=to_json(layout, xaxis=to_json(time_axis()), yaxis=y_axis), x=list(times))


def change_figure(rows: Sequence[tuple[str, int, int, str]]) -> Figure:
    """Draw a bar for each row of a name, the seconds of waiting added, the refusals added, and those in words.

    Gains go left and losses right. Refusals are hatched, and have a scale of their own.
    """
    names, seconds, refused, words = zip(*rows, strict=True)
    most_seconds = max(map(abs, seconds)) or 1
    most_refused = max(map(abs, refused)) or 1
    lengths = [jobs / most_refused or wait / most_seconds for wait, jobs in zip(seconds, refused, strict=True)]
    marker = to_json(
        styled(go.bar.Marker),
        color=[colour("warn-fill" if length > 0 else "fill") for length in lengths],
        pattern=to_json(styled(go.bar.marker.Pattern, solidity=0.5), shape=["/" if jobs else "" for jobs in refused]),
    )
    bars = styled(go.Bar, orientation="h", hoverinfo="skip")
    trace = to_json(bars, x=lengths, y=list(range(len(rows))), marker=marker)
    layout = styled(go.Layout, bargap=0.35, barcornerradius=3, showlegend=False, height=24 + 28 * len(rows))
    # The words stand in a column of their own, where no bar runs into them however narrow the chart is.
    beside = _names_axis(words, side="right", overlaying="y")
    anchor = to_json(styled(go.Scatter, yaxis="y2", hoverinfo="skip"), x=[], y=[])
    x_axis = _bare_axis(min(0, *lengths) - 0.02, max(0, *lengths) + 0.02)
    figure = to_json(layout, xaxis=x_axis, yaxis=_names_axis(names)) | {"yaxis2": beside}
    return Figure(data=[trace, anchor], layout=figure)


def savings_figure(servers: Sequence[Mapping[str, Any]]) -> Figure:
    """Draw a bar for the hours of waiting that each kind of server would save."""
    bars = styled(go.Bar, orientation="h", marker_color=colour("fill"), hovertemplate="%{x:,.1f} hours<extra></extra>")
    trace = to_json(bars, x=[server["saved_hours"] for server in servers], y=list(range(len(servers))))
    layout = styled(go.Layout, bargap=0.35, barcornerradius=3, hovermode="y", height=50 + 32 * len(servers))
    return hours_figure([f"Like {Truncator(server['like']).chars(20)}" for server in servers], [trace], layout)


def _bare_axis(low: float, high: float) -> PlotlyJson:
    axis = styled(
        go.layout.XAxis,
        fixedrange=True,
        showgrid=False,
        showticklabels=False,
        zeroline=True,
        zerolinecolor=colour("edge"),
    )
    return to_json(axis, range=[low, high])


def _names_axis(names: Sequence[str], **style: str) -> PlotlyJson:
    """Return an axis with the names from top to bottom. They label positions, so that none is read as a number."""
    return to_json(
        styled(go.layout.YAxis, fixedrange=True, showgrid=False, **style),
        range=[len(names) - 0.5, -0.5],
        tickvals=list(range(len(names))),
        ticktext=[Truncator(name).chars(20) for name in names],
    )

"""Prepares the Usage page's section on capacity."""

from typing import Any

from dashboard.figures.capacity import shares_figure, turned_away_figure, waiting_figure, waits_figure
from dashboard.resources import resource_title
from jobs.capacity.card_names import ANY_MODEL
from jobs.capacity.summary import CapacityRow, CapacitySummary


def capacity_context(summary: CapacitySummary, chosen: str) -> dict[str, Any]:
    """Return the rows by their titles, and the charts of the chosen one. That is the first, unless it is named."""
    models = [row for row in summary.rows if row.model and row.model != ANY_MODEL]
    rows = {row.model or resource_title(row.resource): row for row in summary.rows if not row.model or len(models) > 1}
    if not rows:
        return {}
    title = chosen if chosen in rows else next(iter(rows))
    return {
        "summary": summary,
        "rows": rows,
        "title": title,
        "row": rows[title],
        "charts": _charts(rows[title]) if len(rows[title].steps) > 1 else {},
        "has_unplaced": ANY_MODEL in rows,
        "has_lent": any(row.total.lent_hours for row in summary.rows),
        "overbooked": any((row.total.share_booked or 0) > 1.005 for row in summary.rows),
    }


def _charts(row: CapacityRow) -> dict[str, Any]:
    """Return the charts that have something to show."""
    total = row.total
    return {
        "shares": total.capacity_hours and shares_figure(row.steps),
        "waits": any(step.wait_p95 for step in row.steps) and waits_figure(row.steps),
        "waiting": total.waiting_hours and waiting_figure(row.steps, row.resource),
        "turned_away": (total.refused_jobs or total.given_up_jobs) and turned_away_figure(row.steps),
    }

"""Serves the Usage page and its CSV."""

from dataclasses import asdict
from datetime import date, datetime, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from dashboard.figures.capacity import shares_figure, turned_away_figure, waiting_figure, waits_figure
from dashboard.figures.usage import usage_figure
from dashboard.pages.fields import DaysForm
from dashboard.pages.report import downloadable, wants_report
from dashboard.resources import resource_title
from headroom.accounts.access import AccessLevel, requires
from headroom.common import units
from headroom.core.rest.spreadsheets import csv_response
from jobs.capacity.card_names import ANY_MODEL
from jobs.capacity.summary import CapacityRow, CapacitySummary, capacity_summary
from jobs.metering.usage import GROUP, HOURS, USER, Usage, start_of, usage

PERIODS = {"Today": 1, "7 days": 7, "30 days": 30, "Year": 365}
SHOWN_RESOURCES = (units.GPU, units.CPU)
PER_PAGE = 50


class UsageQuery(DaysForm):
    by = forms.ChoiceField(label="Per", choices=[(USER, "User"), (GROUP, "Group")])

    @classmethod
    def of(cls, request: HttpRequest, today: date) -> "UsageQuery":
        given = {name: value for name, value in request.GET.items() if value}
        return cls({"first": today - timedelta(days=29), "last": today, "by": USER} | given)

    def rows(self, by: str, now: datetime) -> list[Usage]:
        start = start_of(self.cleaned_data["first"], now)
        end = start_of(self.cleaned_data["last"] + timedelta(days=1), now)
        return usage(start=start, end=end, now=now, by=by)


@requires(AccessLevel.VIEW)
@downloadable
def usage_page(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    today = timezone.localdate(now, settings.SITE_TIME_ZONE)
    form = UsageQuery.of(request, today)
    periods = {title: today - timedelta(days=days - 1) for title, days in PERIODS.items()}
    context: dict[str, Any] = {"form": form, "periods": periods, "today": today, "zone": settings.SITE_TIME_ZONE}
    if form.is_valid():
        by = form.cleaned_data["by"]
        rows = form.rows(by, now)
        # A user can be in several groups, so only the users' hours add up to the fleet's.
        context |= {"by": by, "summaries": _summaries(rows, rows if by == USER else form.rows(USER, now))}
        per_page = len(rows) + 1 if wants_report(request) else PER_PAGE
        context["page"] = Paginator(_table(rows), per_page).get_page(request.GET.get("page"))
        summary = capacity_summary(first=form.cleaned_data["first"], last=form.cleaned_data["last"], now=now)
        context["capacity"] = capacity_context(summary, request.GET.get("of", ""))
    return render(request, "usage/usage.html", context)


@requires(AccessLevel.VIEW)
def usage_csv(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    form = UsageQuery.of(request, timezone.localdate(now, settings.SITE_TIME_ZONE))
    if not form.is_valid():
        return HttpResponse(form.errors.as_text(), "text/plain; charset=utf-8", status=400)
    by = form.cleaned_data["by"]
    rows = [asdict(row) | {by: row.name, "unit": units.unit(row.resource)} for row in form.rows(by, now)]
    filename = "usage-by-{by}-{first}-to-{last}.csv".format_map(form.cleaned_data)
    return csv_response(rows, columns=[by, "resource", "unit", *HOURS], filename=filename)


def _summaries(rows: list[Usage], of_users: list[Usage]) -> list[dict[str, Any]]:
    summaries = []
    for resource in SHOWN_RESOURCES:
        total = Usage("", resource)
        for row in of_users:
            if row.resource == resource:
                total.add(row.allocated_hours, row.measured_hours, row.used_hours)
        if total.allocated_hours:
            figure = usage_figure(row for row in rows if row.resource == resource)
            summaries.append({"resource": resource, "total": total, "figure": figure})
    return summaries


def _table(rows: list[Usage]) -> list[tuple[str, dict[str, Usage]]]:
    """Return each name with its usage of each resource, ordered by GPU hours and then by CPU hours."""
    table: dict[str, dict[str, Usage]] = {}
    for row in rows:
        table.setdefault(row.name, {resource: Usage(row.name, resource) for resource in SHOWN_RESOURCES})[
            row.resource
        ] = row
    return sorted(
        table.items(), key=lambda entry: [-entry[1][resource].allocated_hours for resource in SHOWN_RESOURCES]
    )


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
        "charts": _capacity_charts(rows[title]) if len(rows[title].steps) > 1 else {},
        "has_unplaced": ANY_MODEL in rows,
        "has_lent": any(row.total.lent_hours for row in summary.rows),
        "overbooked": any((row.total.share_booked or 0) > 1.005 for row in summary.rows),
    }


def _capacity_charts(row: CapacityRow) -> dict[str, Any]:
    """Return the charts that have something to show."""
    total = row.total
    return {
        "shares": total.capacity_hours and shares_figure(row.steps),
        "waits": any(step.wait_p95 for step in row.steps) and waits_figure(row.steps),
        "waiting": total.waiting_hours and waiting_figure(row.steps, row.resource),
        "turned_away": (total.refused_jobs or total.given_up_jobs) and turned_away_figure(row.steps),
    }

"""Serves the Fleet page, and the first steps that it offers while the fleet is empty."""

import socket
from datetime import datetime
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from dashboard.figures.history import history_figure
from dashboard.pages.fleet.bars import NodeView, idle_jobs
from dashboard.pages.fleet.selection import PROBLEM_VIEWS, VIEWS, FleetQuery, NodeSelection
from dashboard.pages.page_cache import cached_for, same_policies
from dashboard.pages.submit.form import card_url
from dashboard.resources import in_page_order
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.common.names import NAME
from headroom.common.units import GPU
from headroom.core.errors import Invalid
from jobs.fleet_view import viewing
from nodes import history, inventory
from nodes.models import Node
from nodes.sources.local import LOCAL

PER_PAGE = 25
MAX_MODELS = 48
HEAT_MAP_FROM = 100
LARGE_FROM = 1000
"""Nobody reads a fleet of this size by name, so it opens with what needs attention."""


@requires(AccessLevel.PUBLIC)
@cached_for(same_policies)
def fleet_page(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    caller = Caller.of(request)
    query = FleetQuery(request.GET)
    private = caller.may(AccessLevel.VIEW)
    idle = list(idle_jobs(now).values_list("job_id", "job__node_id", "idle_since")) if private else []
    with viewing(now) as fleet:
        nodes = NodeSelection(fleet, {node_id for _, node_id, _ in idle})
        if large := len(nodes.names) >= LARGE_FROM:
            query.fields["sort"].initial = "trouble"
        matches = nodes.matching(query.value("q"))
        indexes = nodes.ordered(matches & nodes.views[query.value("show")], query.value("sort"))
        page = Paginator(indexes, PER_PAGE).get_page(request.GET.get("page"))
        subject = fleet.subject(caller.name)
        idle_since = {job_id: since for job_id, _, since in idle}
        rows = [
            NodeView(fleet.node_status(node), fleet.node_limits(node, subject), idle_since, private)
            for node in (nodes.summary.nodes[index] for index in page)
        ]
        only_mirrors = fleet.only_mirrors()
        models = fleet.model_availability(nodes.summary)
        may_add = caller.may(AccessLevel.OPERATE) and not settings.DEMO and not fleet.node_named(_machine_name())
        may_add = may_add and not fleet.remember(_reads_this_machine, _reads_this_machine)
    if not nodes.summary.nodes:
        return render(request, "fleet/first_run.html", {"machine": _machine_name()})
    counts = {view: int((matches & mask).sum()) for view, mask in nodes.views.items()}
    context = {
        "query": query,
        "asked": {name: query.value(name) for name in query.fields},
        "summary": nodes.summary,
        "totals": nodes.totals(),
        "models": [(model, card_url(model.card)) for model in models[:MAX_MODELS]],
        "seconds": 15 if large else 5,
        "stranded": nodes.summary.stranded.sum(dtype=float),
        "stranded_nodes": int(nodes.views["stranded"].sum()),
        "may_add_this_machine": may_add,
        "only_mirrors": only_mirrors,
        "has_policies": fleet.has_policies,
        "views": [
            {"key": view, "title": title, "count": counts[view], "is_problem": view in PROBLEM_VIEWS}
            for view, title in VIEWS.items()
            if counts[view] or view in ("all", query.value("show"))
        ],
        "heat_map": nodes.heat_map(indexes) if len(indexes) >= HEAT_MAP_FROM else None,
        "page": page,
        "rows": rows,
    }
    return render(request, "fleet/fleet.html", context | _history(query, now))


def _history(query: FleetQuery, now: datetime) -> dict[str, Any]:
    series = query.series(history.FLEET, now)
    resources = in_page_order(name for name, points in series.items() if any(point.allocatable for point in points))
    resource = next((name for name in (query.value("resource"), GPU, *resources) if name in resources), None)
    figure = history_figure(series[resource], resource, now=now, span=query.value("span")) if resource else None
    return {"resources": resources, "resource": resource, "history": figure}


def _reads_this_machine() -> bool:
    return Node.objects.filter(sources__icontains=f'"{LOCAL.name}"').exists()


def _machine_name() -> str:
    return name if NAME.match(name := socket.gethostname()) else "local"


@requires(AccessLevel.OPERATE)
@require_POST
def add_this_machine(request: HttpRequest) -> HttpResponse:
    try:
        node = inventory.add_node(name=_machine_name(), sources=[{"kind": LOCAL.name}])
    except Invalid as error:
        messages.error(request, error.detail)
    else:
        messages.success(request, f"{node.name} was added.")
    return redirect("fleet")

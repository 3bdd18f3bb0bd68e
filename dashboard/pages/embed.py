"""Serves the small view of available capacity and limits that another site may frame."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from django import forms
from django.conf import settings
from django.contrib.auth.models import AnonymousUser
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.utils import timezone
from django.views.decorators.cache import never_cache

from dashboard.pages.page_cache import cached_for, same_user
from headroom.common.units import CPU, GPU, RAM
from headroom.core.web.problems import problem
from jobs.fleet_view import FleetView, viewing
from jobs.scheduler.reports.class_limits import ClassLimits
from jobs.scheduler.reports.fleet_summary import FleetSummary
from policies.rules.limits import RatioRange, ratios
from policies.rules.node_classes import NodeClass
from policies.rules.scope import Subject, has_labels, read_labels

MAX_CLASSES = 12
THEMES = ("light", "dark")


@dataclass(frozen=True)
class EmbeddedClass:
    limits: ClassLimits
    available: Mapping[str, tuple[int, int]]
    ratios: list[RatioRange]
    max_duration: int | None
    only_skus: bool


@never_cache
def embed_page(request: HttpRequest) -> HttpResponse:
    """Show everybody what a stranger may see. The middleware of logins and cookies is skipped for this path."""
    if not (settings.PUBLIC_READ and settings.FRAME_ORIGINS):
        detail = "This view is off. It needs both HEADROOM_PUBLIC_READ and HEADROOM_FRAME_ORIGINS."
        return problem(request, 404, "not_found", detail)
    request.user = AnonymousUser()
    return _view(request)


@cached_for(same_user)
def _view(request: HttpRequest) -> HttpResponse:
    theme = request.GET.get("theme", "").lower()
    context: dict[str, Any] = {"theme": theme if theme in THEMES else ""}
    with viewing(timezone.now()) as fleet:
        try:
            context |= _figures(fleet, request.GET)
        except forms.ValidationError as error:
            context["problem"] = error.message
    return render(request, "embed.html", context)


def _figures(fleet: FleetView, query: QueryDict) -> dict[str, Any]:
    summary = fleet.fleet_summary()
    chosen = _chosen_ids(fleet, summary, query)
    subject = fleet.subject("", query.get("app", ""))
    classes = [
        alike if alike.ids <= chosen else NodeClass(tuple(node for node in alike.nodes if node.id in chosen))
        for alike in fleet.similar_size_classes(subject)
        if not alike.ids.isdisjoint(chosen)
    ]
    return {
        "totals": _available(summary, chosen),
        "classes": [_describe(fleet, summary, subject, alike) for alike in classes[:MAX_CLASSES]],
        "more_nodes": sum(alike.count for alike in classes[MAX_CLASSES:]),
    }


def _chosen_ids(fleet: FleetView, summary: FleetSummary, query: QueryDict) -> frozenset[int]:
    nodes = list(summary.nodes)
    if names := [name.strip() for text in query.getlist("node") for name in text.split(",") if name.strip()]:
        nodes = [node for node in map(fleet.node_named, set(names)) if node]
    wanted: dict[str, list[str]] = {}
    for text in filter(None, query.getlist("label")):
        key, equals, value = text.partition("=")
        if not equals:
            raise forms.ValidationError("Write a label as label=KEY=VALUE.")
        wanted.setdefault(key, []).append(value)
    labels = read_labels(wanted)
    if chosen := frozenset(node.id for node in nodes if has_labels(node, labels)):
        return chosen
    raise forms.ValidationError("No node has that name or label." if names or labels else "There are no nodes yet.")


def _available(summary: FleetSummary, ids: frozenset[int]) -> dict[str, tuple[int, int]]:
    """Return what is available and what is allocatable on these nodes together."""
    rows = np.isin(summary.ids, list(ids))
    return {
        name: (int(summary.available[name][rows].sum(dtype=float)), whole)
        for name in (GPU, CPU, RAM)
        if name in summary.allocatable and (whole := int(summary.allocatable[name][rows].sum(dtype=float)))
    }


def _describe(fleet: FleetView, summary: FleetSummary, subject: Subject, alike: NodeClass) -> EmbeddedClass:
    limits = fleet.class_limits(subject, alike)
    policy = fleet.node_limits(limits.with_most_ram, subject).policy
    return EmbeddedClass(
        limits,
        _available(summary, alike.ids),
        ratios(policy.region, limits.ranges),
        policy.max_duration,
        bool(policy.region.sku_lists),
    )

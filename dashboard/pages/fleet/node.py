"""Serves the Node page, and what operators do there."""

from datetime import datetime
from math import inf
from typing import Any

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from dashboard.figures.history import history_figure, pool_figure
from dashboard.pages.changes.differences import ShownChange, shown
from dashboard.pages.fields import text_field
from dashboard.pages.fleet.bars import NodeView, idle_jobs
from dashboard.pages.fleet.causes import CAUSE_STYLES
from dashboard.pages.fleet.spans import SpanQuery
from dashboard.pages.jobs.lists import JOBS_WITH_USE, JobListFilter, LiveJobIds
from dashboard.pages.page_cache import cached_for, same_user
from dashboard.pages.policies import PolicyView, for_other_people, names_people, rules_behind
from dashboard.resources import in_page_order, resource_title
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.common.units import STANDARD
from headroom.core.changes.models import Change, SubjectKind, subject_key
from headroom.core.errors import HeadroomError, Invalid
from headroom.core.forms.drafts import form_for
from headroom.core.forms.local_time import LocalTimeField, in_viewers_zone
from headroom.core.forms.questions import ask_first
from integrations.registry import node_sections
from jobs.fleet_view import viewing
from jobs.metering.job_use import MeteredJob
from jobs.models import Job
from jobs.scheduler.records import Unavailable
from jobs.scheduler.reports.node_status import NodeStatus
from nodes import inventory, maintenance, readings
from nodes.history import Point
from nodes.models import MAX_REASON, Node
from nodes.records import SYSTEM_PERCENT
from nodes.source_urls import mask_sources
from nodes.sources.registry import kind_of
from policies.rules.kinds.lending import FORMULA_TERMS, LENT
from policies.rules.limits import AmountRange

JOBS_PER_PAGE = 25
CHANGES_SHOWN = 5


class DrainForm(forms.Form):
    reason = forms.CharField(max_length=MAX_REASON, required=False)


class ClearForm(forms.Form):
    """The button that was pressed names one card or one resource."""

    card = forms.IntegerField(required=False)
    resource = forms.ChoiceField(choices=[(name, name) for name in readings.OUTSIDE_RESOURCES], required=False)


@requires(AccessLevel.PUBLIC)
@cached_for(same_user)
def node_page(request: HttpRequest, name: str) -> HttpResponse:
    now = timezone.now()
    caller = Caller.of(request)
    private = caller.may(AccessLevel.VIEW)
    query = SpanQuery(request.GET)
    node = Node.named_or_404(name)
    with viewing(now) as fleet:
        if (spec := fleet.node_with_id(node.pk)) is None:
            raise Http404
        subject = fleet.subject(caller.name)
        view = NodeView(fleet.node_status(spec), fleet.node_limits(spec, subject), idle_since={}, private=private)
        origins = fleet.origins if private and view.status.holdings else {}
        (ahead,) = fleet.node_calendars([spec], now.timestamp(), inf)
        reservations = fleet.node_schedule(spec).reservations
        rulesets = [
            ruleset
            for ruleset in fleet.policies_in_force
            if ruleset.covers_node(spec) and (private or not names_people(ruleset.applies_to))
        ]
    if not caller.may(AccessLevel.OPERATE):
        rulesets = [ruleset for ruleset in rulesets if not for_other_people(ruleset, subject)]
    rulesets.sort(key=lambda ruleset: not ruleset.covers_subject(subject))
    series = query.series(node.pk, now)
    span = query.value("span")
    # Jobs are looked up by id, so that a node's ended jobs cost nothing.
    running = [job.id for job in view.jobs]
    view.idle_since = dict(idle_jobs(now).filter(job__in=running).values_list("job_id", "idle_since"))
    listed: Any = LiveJobIds(running, Job.State.RUNNING, JobListFilter(node=node.name), origins)
    page = Paginator(listed, JOBS_PER_PAGE).get_page(request.GET.get("page"))
    jobs = JOBS_WITH_USE.filter(pk__in=page.object_list).order_by("pk")
    limits = view.limits.ranges
    unavailable = view.status.availability.unavailable
    context = {
        "node": node,
        "view": view,
        "status": view.status,
        "closed": Unavailable.NODE_CLOSED in unavailable,
        "causes": [
            (style.heading, unavailable[cause]) for cause, style in CAUSE_STYLES.items() if cause in unavailable
        ],
        "outside": _outside_use(node, view.status),
        "system_percent": SYSTEM_PERCENT,
        "holds": reservations,
        "promised": [job for job in ahead.spans if job.kind == "promised"],
        "windows": ahead.closed,
        "maintenance_form": MaintenanceForm(),
        "query": query,
        "asked": {"span": span},
        "charts": {name: history_figure(series[name], name, now=now, span=span) for name in in_page_order(series)},
        "cards": [(card, view.jobs_on(card)) for card in view.status.cards],
        "page": page,
        "changes": _latest_changes(node) if caller.may(AccessLevel.OPERATE) else [],
        "labels": sorted(node.all_labels.items()),
        "jobs": [(job, _job_facts(job, view.status, now)) for job in jobs],
        "metered": [bar.resource for bar in view.bars if bar.resource in STANDARD and not node.mirrored],
        "limits": [(name, limits[name], _policy_rules(limits[name])) for name in in_page_order(limits)],
        "policies": [
            (PolicyView.of(ruleset, spec, private=private), ruleset.covers_subject(subject)) for ruleset in rulesets
        ],
        "integration_sections": node_sections(
            node=node, visible_policies={ruleset.name for ruleset in rulesets}, now=now
        ),
        "pools": [_pool(view.status, tier, series, now, span) for tier in view.status.offered],
        "sources": [
            (kind_of(source).title, source.get("url") if private else None) for source in mask_sources(node.sources)
        ],
    }
    return render(request, "node/node.html", context)


def _latest_changes(node: Node) -> list[ShownChange]:
    return shown(Change.objects.filter(subject=subject_key(SubjectKind.NODE, node.pk))[:CHANGES_SHOWN])


def _policy_rules(limit: AmountRange) -> list[tuple[str, str]]:
    return [(text, policy) for text, policy in rules_behind(limit.min_why + limit.max_why) if policy]


def _outside_use(node: Node, status: NodeStatus) -> list[dict[str, Any]]:
    """Return the resources whose use outside jobs is more than is left to the system."""
    amounts = {} if node.mirrored else status.metrics.outside
    names = [name for name in in_page_order(amounts) if status.spec.excess_use(name, amounts[name])]
    return [{"resource": name, **node.reading.outside[name]} for name in names]


def _job_facts(job: Job, status: NodeStatus, now: datetime) -> dict[str, Any]:
    return {
        "cards": [status.spec.card(slot).index for slot in job.slots],
        "used": MeteredJob.of(job).used_at(now.timestamp()),
    }


def _pool(status: NodeStatus, tier: str, series: dict[str, list[Point]], now: datetime, span: str) -> dict[str, Any]:
    sizes = status.pools[tier] or {}
    parts = []
    for resource in LENT:
        points = series.get(resource, [])
        recorded = any(getattr(point, tier) is not None for point in points)
        parts.append(
            {
                "resource": resource,
                "pool": sizes.get(resource),
                "term": FORMULA_TERMS[sizes[resource].term] if resource in sizes else "",
                "lent": status.lent[tier].get(resource, 0),
                "figure": pool_figure(points, resource, tier, now=now, span=span) if recorded else None,
            }
        )
    return {"tier": tier, "withdrawn": not sizes, "parts": parts}


@requires(AccessLevel.OPERATE)
@require_POST
def set_state(request: HttpRequest, name: str, state: str) -> HttpResponse:
    form = DrainForm(request.POST)
    if not form.is_valid():
        messages.error(request, f"Nothing was changed. A reason is plain text of at most {MAX_REASON} characters.")
        return redirect("node", name)
    inventory.change_node(node=Node.named_or_404(name), state=state, drain_reason=form.cleaned_data["reason"])
    effect = "takes new jobs again" if state == Node.State.OPEN else "takes no new jobs. Running jobs go on"
    messages.success(request, f"{name} {effect}.")
    return redirect("node", name)


@requires(AccessLevel.OPERATE)
@require_POST
def clear_use(request: HttpRequest, name: str) -> HttpResponse:
    node = Node.named_or_404(name)
    form = ClearForm(request.POST)
    try:
        if form.is_valid() and (card := form.cleaned_data["card"]) is not None:
            readings.clear_use(node=node, cards=[card])
            cleared = f"GPU {card}"
        elif form.is_valid() and (resource := form.cleaned_data["resource"]):
            readings.clear_use(node=node, resources=[resource])
            cleared = resource_title(resource)
        else:
            raise Invalid("Name a card or a resource to clear.")
    except Invalid as error:
        messages.error(request, error.detail)
    else:
        messages.success(request, f"{cleared} of {node.name} counts as clear, unless a new sample shows it in use.")
    return redirect("node", node.name)


class MaintenanceForm(forms.Form):
    starts_at = LocalTimeField(label="From")
    ends_at = LocalTimeField(label="Until")
    reason = text_field("Reason", MAX_REASON, hint="Driver upgrade")


@requires(AccessLevel.OPERATE)
@in_viewers_zone
def plan_maintenance(request: HttpRequest, name: str) -> HttpResponse:
    """Add a window. The Node page's form comes back on a page of its own if it has an error or a question."""
    node = Node.named_or_404(name)
    now = timezone.now()
    question = None
    form = form_for(request, MaintenanceForm)
    if form.is_valid():
        try:
            warnings = maintenance.proposed_change(node=node, now=now, **form.cleaned_data).warnings()
            if not (question := ask_first(request, warnings, heading="Not planned yet", action="Plan it anyway")):
                maintenance.add_window(node=node, now=now, **form.cleaned_data)
                messages.success(request, f"Maintenance is planned. {node.name} starts no job that would overlap it.")
                return redirect("node", node.name)
        except HeadroomError as error:
            form.add_error({"from": "starts_at", "to": "ends_at"}.get(error.attr or ""), error.detail)
    context = {"node": node, "maintenance_form": form, "question": question}
    return render(request, "node/plan_maintenance.html", context, status=400 if form.errors else 200)


@requires(AccessLevel.OPERATE)
@require_POST
def cancel_maintenance(request: HttpRequest, name: str, window_id: int) -> HttpResponse:
    node = Node.named_or_404(name)
    if maintenance.remove_windows(node=node, window_id=window_id):
        messages.success(request, f"That maintenance of {node.name} is cancelled.")
    else:
        messages.info(request, "That maintenance had already been cancelled.")
    return redirect("node", node.name)

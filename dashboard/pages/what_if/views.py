"""Serves the form that starts a run, and the page of a run of any kind."""

from collections.abc import Callable, Iterator
from typing import Any

from django.conf import settings
from django.core.exceptions import BadRequest
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from django_htmx.http import HTMX_STOP_POLLING

from dashboard.pages.fields import MAX_KNOWN
from dashboard.pages.report import downloadable
from dashboard.pages.what_if.form import WhatIfForm
from dashboard.pages.what_if.outcome import outcome_context, proposal_context, purchase_context
from dashboard.pages.what_if.period import recorded_days
from headroom.accounts.access import AccessLevel, requires
from headroom.core.forms.drafts import pop_draft, prefill
from jobs.fleet_view import viewing
from jobs.models import ReplayRun
from jobs.replays import runs
from policies.editor.wording import PolicyDescription
from policies.rules.policy import OFF
from policies.rules.sentences import counted, listing

Kind = ReplayRun.Kind
PER_PAGE = 10
TITLES: dict[str, str] = {
    Kind.REPLAY: "Replay",
    Kind.PROPOSAL: "Suggested limits",
    Kind.PURCHASE: "Which server should we add?",
}
BODIES: dict[str, Callable[[ReplayRun], dict[str, Any]]] = {
    Kind.REPLAY: outcome_context,
    Kind.PROPOSAL: proposal_context,
    Kind.PURCHASE: purchase_context,
}
"""Each function gives the context of `what_if/KIND.html`, which shows a run that is done."""


@requires(AccessLevel.OPERATE)
def what_if_page(request: HttpRequest) -> HttpResponse:
    number = request.GET.get("again", "")
    earlier = ReplayRun.objects.filter(pk=number).first() if number.isdecimal() and len(number) < 19 else None
    with viewing(timezone.now()) as fleet:
        nodes = sorted(fleet.nodes(), key=lambda node: node.name)
    context: dict[str, Any] = {"nodes": nodes[:MAX_KNOWN], "earlier": earlier, "zone": settings.SITE_TIME_ZONE}
    if nodes and (days := recorded_days()):
        form = WhatIfForm(request.POST if request.method == "POST" else None, days=days, nodes=nodes, earlier=earlier)
        prefill(form, pop_draft(request))
        kind = request.POST.get("kind", Kind.REPLAY)
        if kind not in TITLES:
            raise BadRequest("There is no such kind of run.")
        if run := form.start(request, kind):
            return redirect("what_if_run", run.pk)
        context |= {"form": form, "days": days}
    page = Paginator(ReplayRun.objects.defer("result", "editor_draft"), PER_PAGE).get_page(request.GET.get("page"))
    context["recent"] = [{"run": run, "title": TITLES[run.kind], "changes": list(_changes(run))} for run in page]
    busy = any(run.live for run in page)
    context |= {"page": page, "busy": busy}
    return render(request, "what_if/what_if.html", context, status=_status(request, busy))


@requires(AccessLevel.OPERATE)
@downloadable
def run_page(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(ReplayRun, pk=pk)
    context: dict[str, Any] = {"run": run, "title": TITLES[run.kind], "changes": list(_changes(run))}
    context["tried"] = [PolicyDescription.of(document) for document in run.request.get("policies", ())]
    if run.state == ReplayRun.State.WAITING:
        context["ahead"] = ReplayRun.objects.filter(state__in=ReplayRun.LIVE, pk__lt=pk).count()
    if run.state == ReplayRun.State.DONE:
        context |= BODIES[run.kind](run) | {"body": f"what_if/{run.kind}.html"}
    return render(request, "what_if/run.html", context, status=_status(request, run.live))


@requires(AccessLevel.OPERATE)
@require_POST
def cancel_run(request: HttpRequest, pk: int) -> HttpResponse:
    runs.cancel_run(run=get_object_or_404(ReplayRun, pk=pk), now=timezone.now())
    return redirect("what_if_run", pk)


def _status(request: HttpRequest, live: bool) -> int:
    """Return the status of a page, which tells a browser to stop refreshing it once nothing more will change."""
    return HTMX_STOP_POLLING if "X-Refresh" in request.headers and not live else 200


def _changes(run: ReplayRun) -> Iterator[str]:
    """Yield a few words for each change that a replay tries."""
    for document in run.request.get("policies", ()):
        yield f"{'Turn off' if document.get('mode') == OFF else 'Try'} {document['name']}"
    if without := run.request.get("without"):
        yield f"Leave out {listing(without)}"
    for added in run.request.get("add_nodes", ()):
        yield f"Add {counted(added['count'], 'node')} like {added['like']}"
    if removed := run.request.get("remove_nodes"):
        yield f"Remove {listing(removed)}"

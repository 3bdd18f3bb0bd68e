"""Serves the Jobs page."""

from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from dashboard.figures.timeline import timeline_figure
from dashboard.pages.fields import known_names, text_field
from dashboard.pages.jobs.lists import ENDED, JOBS_WITH_USE, JobListFilter, LiveJobIds, longest_idle
from dashboard.pages.page_cache import cached_for, same_user
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.accounts.models import User
from jobs.fleet_view import viewing
from jobs.listing import FAILED_STATE, OWN
from jobs.models import Job
from jobs.polling import job_statuses
from nodes.models import Node

IDLE = "idle"
ENDED_STATES = {ENDED: "All", FAILED_STATE: "Failed"} | {
    state.value: state.label for state in Job.State if state not in Job.LIVE
}
PROMISED = "promised"
STATES = {
    "": "Overview",
    "queued": "Waiting",
    PROMISED: "Booked ahead",
    "running": "Running",
    IDLE: "Idle",
    ENDED: "Ended",
}
PER_PAGE = 25
OVERVIEW_ROWS = 8
OWN_JOB_ROWS = 5
NODES_PER_PAGE = 12


class JobsQuery(forms.Form):
    """A value that is wrong is named on the page, which is then shown without it."""

    state = forms.ChoiceField(label="State", choices=list((STATES | ENDED_STATES).items()), required=False)
    user = text_field("User", 150, hint="Any user")
    node = text_field("Node", 253, hint="Any node", choices="known-nodes")
    origin = forms.CharField(label="Run by", max_length=120, required=False, widget=forms.Select)
    before = forms.IntegerField(label="Before", min_value=1, max_value=2**62, required=False)


@requires(AccessLevel.VIEW)
@cached_for(same_user)
def jobs_page(request: HttpRequest) -> HttpResponse:
    now = timezone.now()
    viewer = Caller.of(request).name
    form = JobsQuery(request.GET)
    form.is_valid()
    query = form.cleaned_data
    state = query.get("state", "")
    job_filter = JobListFilter(
        User.spelling(query.get("user", "")), Node.spelling(query.get("node", "")), query.get("origin", "")
    )
    own = JobListFilter(viewer) if not state and job_filter == JobListFilter() else None
    idle = longest_idle()
    with viewing(now) as fleet:
        origins = fleet.origins
        ids: dict[str, Any] = {
            "queued": fleet.pending_ids(job_filter.user, job_filter.node),
            "running": fleet.running_ids(job_filter.user, job_filter.node),
            IDLE: fleet.running_ids(job_filter.user, job_filter.node, among=idle),
            PROMISED: fleet.promised_ids(job_filter.user, job_filter.node) if job_filter.includes_own else [],
        }
        mine = fleet.pending_ids(viewer) + fleet.running_ids(viewer) + fleet.promised_ids(viewer) if own else []
        context: dict[str, Any] = {"form": form, "state": state, "filter": job_filter, "known": known_names(fleet)}
    if origins or job_filter.origin:
        choices = [("", "Any system"), (OWN, "Headroom"), *((name, name) for name in sorted(origins))]
        form.fields["origin"].widget.choices = choices
        context["origins"] = True
        for live in Job.LIVE:
            ids[live.value] = LiveJobIds(ids[live], live, job_filter, origins)
            mine += LiveJobIds([], live, own, origins)[:OWN_JOB_ROWS] if own else []
        ids[IDLE] = ids[IDLE] if job_filter.includes_own else []
    tabs = [key for key in STATES if key != PROMISED or ids[PROMISED] or state == PROMISED]
    context["tabs"] = [(key, STATES[key], len(ids[key]) if key in ids else None) for key in tabs]
    context["counts"] = {key: len(job_ids) for key, job_ids in ids.items()}
    if state in ids:
        context["page"] = Paginator(ids[state], PER_PAGE).get_page(request.GET.get("page"))
        shown = {state: list(context["page"])}
    elif state:
        ended = job_filter.ended(state, PER_PAGE + 1, query.get("before"))
        shown = {ENDED: ended[:PER_PAGE]}
        context |= {"endings": ENDED_STATES, "older": ended[PER_PAGE - 1] if ended[PER_PAGE:] else None}
    else:
        shown = {key: job_ids[:OVERVIEW_ROWS] for key, job_ids in ids.items()}
        shown |= (
            {"mine": (mine + own.ended(ENDED, OWN_JOB_ROWS))[:OWN_JOB_ROWS]}
            if own
            else {ENDED: job_filter.ended(ENDED, OVERVIEW_ROWS)}
        )
    jobs = list(JOBS_WITH_USE.filter(pk__in={pk for job_ids in shown.values() for pk in job_ids}))
    by_id = {status.job.pk: status for status in job_statuses(jobs, now)}
    with viewing(now) as fleet:
        context["only_mirrors"] = fleet.only_mirrors()
        nodes = Paginator(
            []
            if state or not job_filter.includes_own
            else fleet.busy_nodes(job_filter.user, job_filter.node, viewer=viewer),
            NODES_PER_PAGE,
        )
        context["node_page"] = nodes.get_page(request.GET.get("page"))
        schedules = [fleet.node_schedule(node) for node in sorted(context["node_page"], key=lambda node: node.name)]
        if state in ("", "queued") and job_filter.includes_own:
            context["shares"] = fleet.user_shares(
                largest=OVERVIEW_ROWS,
                always={viewer, job_filter.user, *(job.user.username for job in jobs if job.live)},
            )
        if state in ("", IDLE):
            context["intruded"] = [card for card in fleet.intruded_cards(job_filter.node) if card.holders]
            context["unbooked"], context["unbooked_count"] = fleet.unbooked_cards(
                job_filter.node, PER_PAGE if state else OVERVIEW_ROWS
            )
    context["lists"] = {key: [by_id[pk] for pk in job_ids if pk in by_id] for key, job_ids in shown.items()}
    if schedules:
        context["timeline"] = timeline_figure(schedules, now=now, user=job_filter.user or viewer, idle=set(idle))
    return render(request, "jobs/jobs.html", context)

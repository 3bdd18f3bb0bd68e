"""Serves a job's page, and what its owner and operators do there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from dashboard.pages.jobs.duration import DurationForm
from dashboard.pages.jobs.lists import JOBS_WITH_USE
from dashboard.pages.refresh_budget import within_refresh_budget
from dashboard.pages.submit.form import check_url, label_pairs
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.common.cards import CardSelector
from headroom.common.samples import STALE_AFTER
from headroom.common.units import nonzero, ordered
from headroom.core.forms.drafts import form_for
from jobs import held_back
from jobs.answers import JobStatus
from jobs.fleet_view import viewing
from jobs.models import Job, JobEvent, JobUse, Origin
from jobs.right_sizing import spec_of, suggested_specs
from jobs.rows import cards_of
from policies.editor.granting import with_grant_links

MAX_NODES = 64


@dataclass(frozen=True)
class ResourceUse:
    """This is what a job booked and used of one resource. What was not measured is None."""

    resource: str
    booked: int
    latest: int | None
    mean: float | None
    peak: int | None

    @property
    def over(self) -> bool:
        return self.peak is not None and self.peak > self.booked

    @property
    def peak_over_mean(self) -> float:
        """Return how far the peak lies above the mean."""
        return (self.peak or 0) - (self.mean or 0)

    @property
    def bar_size(self) -> int:
        return max(self.booked, self.peak or 0)


@requires(AccessLevel.VIEW)
@within_refresh_budget
def job_page(request: HttpRequest, pk: int) -> HttpResponse:
    """Show a job, or on a POST change its duration."""
    now = timezone.now()
    if request.method == "POST":
        job = _job_to_manage(request, pk)
        form = DurationForm(request.POST)
        if form.is_valid() and form.save(request, job, now):
            return redirect("job", pk)
    else:
        job = get_object_or_404(JOBS_WITH_USE, pk=pk)
        form = form_for(request, DurationForm)
    return _render(request, job, form, now)


@requires(AccessLevel.SUBMIT)
@require_POST
def end_job(request: HttpRequest, pk: int, end: Callable[..., JobStatus]) -> HttpResponse:
    job = _job_to_manage(request, pk)
    if job.live:
        end(job=job, by=Caller.of(request).name, now=timezone.now())
    else:
        messages.info(request, f"Nothing was done: job {job.pk} was already {job.state}.")
    return redirect("job", pk)


def _job_to_manage(request: HttpRequest, pk: int) -> Job:
    job = get_object_or_404(JOBS_WITH_USE, pk=pk)
    if job.origin:
        raise PermissionDenied(f"Job {job.pk} is read-only, since {job.system} runs it.")
    if not Caller.of(request).may_manage(job.user_id):
        raise PermissionDenied
    return job


def _render(request: HttpRequest, job: Job, form: DurationForm, now: datetime) -> HttpResponse:
    use = getattr(job, "use", None) or JobUse()
    spec = spec_of(job)
    sized = job.state == Job.State.FINISHED and use.peak and not job.origin
    with viewing(now) as fleet:
        status = fleet.job_status(job)
        rulesets = fleet.policies_in_force if Caller.of(request).may(AccessLevel.OPERATE) else ()
        on_node = fleet.intruded_cards(job.node_name) if job.live and job.slots else []
        lends = fleet.lends
        share = fleet.dominant_share(job.user.username)
        enough = fleet.smallest_sufficient(job, use) if sized else None
    fresh = job.live and use.at and (now - use.at).total_seconds() <= STALE_AFTER
    columns = (use.used if fresh else {}, use.mean, use.peak)
    names = ordered(nonzero(job.resources) | nonzero(use.peak))
    context: dict[str, Any] = {
        "job": job,
        "status": status,
        "reasons": with_grant_links(
            status.reasons,
            rulesets,
            user=job.user.username,
            amounts=job.resources,
            back=request.path if job.live else check_url(replace(spec, user=job.user.username)),
        ),
        "share": share,
        "lends": lends,
        "use": use,
        "uses": [
            ResourceUse(name, job.resources.get(name, 0), *(column.get(name) for column in columns)) for name in names
        ],
        "enough": enough,
        "enough_url": enough and check_url(enough),
        "enough_cards": enough and CardSelector(enough.gpu_memory, enough.gpu_model),
        "wanted_cards": cards_of(job),
        "again_url": check_url(spec),
        "suggestions": [(kind, other, check_url(other)) for kind, other in suggested_specs(job, status.suggestions)],
        "events": list(map(_shown_event, job.events)),
        "labels": list(label_pairs(job.labels)),
        "waited": max(
            0, ((job.started_at or job.ended_at or now) - (job.start_at or job.submitted_at)).total_seconds()
        ),
        "ran": job.started_at and ((job.ended_at or now) - job.started_at).total_seconds(),
        "held_back_by": held_back.holders(job),
        "intruded": [card for card in on_node if job.pk in (holder.id for holder in card.holders)],
        "may_manage": not job.origin and Caller.of(request).may_manage(job.user_id),
        "may_run_inside": _may_run_inside(Caller.of(request), job),
        "form": form,
    }
    if job.origin:
        context |= _origin_facts(job, now)
    return render(request, "jobs/job.html", context, status=400 if form.errors else 200)


def _origin_facts(job: Job, now: datetime) -> dict[str, Any]:
    reported = job.reported or {}
    silent = Origin.objects.filter(name=job.origin, read_at__lt=now - timedelta(seconds=STALE_AFTER))
    return {
        "origin_details": sorted(reported.get("details", {}).items()),
        "shares": sorted(reported.get("nodes", {}).items())[:MAX_NODES],
        "origin_silent": job.live and silent.values_list("read_at", flat=True).first(),
    }


def _may_run_inside(caller: Caller, job: Job) -> bool:
    """Return whether this is the caller's own booking. A job with a lease has a command already."""
    own = caller.name == job.user.username and caller.may(AccessLevel.SUBMIT)
    return own and job.live and not job.lease and not job.origin


def _shown_event(event: JobEvent) -> dict[str, Any]:
    return {**event, "at": datetime.fromisoformat(event["at"]), "kind": event["kind"].replace("_", " ")}

"""A job's page, and what its owner and operators do there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from rest_framework import serializers

from dashboard.pages.jobs.lists import WITH_USE
from dashboard.pages.submit.form import check_url, pairs
from headroom.accounts.access import Caller, Need
from headroom.accounts.guards import requires
from headroom.errors import HeadroomError
from headroom.forms import add_refusal
from jobs import lifecycle, snapshot
from jobs.advice import order_of, suggested_orders, would_have_done
from jobs.answers import Standing, standing
from jobs.api.serializers import ExtensionSerializer
from jobs.models import Job, JobUse
from nodes import units
from nodes.records import STALE_AFTER
from policies.editor.fields import Span
from policies.rules.sentences import span
from policies.rules.sizes import nonzero


class ExtensionForm(forms.Form):
    duration = Span("Whole duration", hint="Such as 12 h", help_text="Counted from the job’s start.")

    def clean_duration(self) -> int:
        if self.cleaned_data["duration"] is None:
            raise forms.ValidationError("Give a duration, such as “12 hours”.")
        try:
            return ExtensionSerializer().fields["duration"].run_validation(self.cleaned_data["duration"])
        except serializers.ValidationError as error:
            raise forms.ValidationError(list(map(str, error.detail))) from None


@dataclass(frozen=True)
class Use:
    """One resource of a job. What was not measured is None."""

    resource: str
    booked: int
    latest: int | None
    mean: float | None
    peak: int | None

    @property
    def over(self) -> bool:
        return self.peak is not None and self.peak > self.booked

    @property
    def burst(self) -> float:
        """How far the peak lies above the mean."""
        return (self.peak or 0) - (self.mean or 0)

    @property
    def extent(self) -> int:
        return max(self.booked, self.peak or 0)


@requires(Need.VIEW)
def job_page(request: HttpRequest, pk: int) -> HttpResponse:
    """A POST sets the job's duration."""
    now, caller = timezone.now(), Caller.of(request)
    if request.method != "POST":
        job = get_object_or_404(WITH_USE, pk=pk)
        return _page(request, job, ExtensionForm(initial={"duration": job.duration and span(job.duration)}), now)
    job, form = _managed(request, pk), ExtensionForm(request.POST)
    if form.is_valid():
        try:
            lifecycle.extend(job=job, duration=form.cleaned_data["duration"], by=caller.name, now=now)
        except HeadroomError as error:
            add_refusal(form, error)
        else:
            messages.success(request, f"Its duration is now {span(form.cleaned_data['duration'])}.")
            return redirect("job", pk)
    return _page(request, job, form, now)


@requires(Need.SUBMIT)
@require_POST
def end_job(request: HttpRequest, pk: int, end: Callable[..., Standing]) -> HttpResponse:
    end(job=_managed(request, pk), by=Caller.of(request).name, now=timezone.now())
    return redirect("job", pk)


def _managed(request: HttpRequest, pk: int) -> Job:
    job = get_object_or_404(WITH_USE, pk=pk)
    if not Caller.of(request).may_manage(job.user_id):
        raise PermissionDenied
    return job


def _page(request: HttpRequest, job: Job, form: ExtensionForm, now: datetime) -> HttpResponse:
    use, order = getattr(job, "use", None) or JobUse(), order_of(job)
    with snapshot.reading(now) as fleet:
        found, share = standing(fleet, job), fleet.share(job.user.username)
        enough = would_have_done(fleet, job, use.peak) if job.state == Job.State.FINISHED and use.peak else None
    fresh = job.live and use.at and (now - use.at).total_seconds() <= STALE_AFTER
    columns = (use.used if fresh else {}, use.mean, use.peak)
    names = units.ordered(nonzero(job.resources) | nonzero(use.peak))
    context: dict[str, Any] = {
        "job": job,
        "standing": found,
        "share": share,
        "use": use,
        "uses": [Use(name, job.resources.get(name, 0), *(each.get(name) for each in columns)) for name in names],
        "enough": enough,
        "enough_url": enough and check_url(replace(order, sku="", resources=enough)),
        "again_url": check_url(order),
        "suggestions": [(kind, each, check_url(each)) for kind, each in suggested_orders(job, found.suggestions)],
        "events": [event | {"at": datetime.fromisoformat(event["at"])} for event in job.events],
        "labels": list(pairs(job.labels)),
        "waited": ((job.started_at or job.ended_at or now) - job.submitted_at).total_seconds(),
        "ran": job.started_at and ((job.ended_at or now) - job.started_at).total_seconds(),
        "manages": Caller.of(request).may_manage(job.user_id),
        "form": form,
    }
    return render(request, "jobs/job.html", context, status=400 if form.errors else 200)

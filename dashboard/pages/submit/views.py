"""Serves "Will it run?", which is also the submit form. A POST always ends in a redirect, so none can be resent."""

import secrets
from dataclasses import replace
from datetime import timedelta
from hashlib import sha256
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_POST
from django_htmx.http import replace_url

from dashboard.figures.region import region_figure, region_label
from dashboard.pages.fields import known_names, model_choices, page_url, tier_value
from dashboard.pages.submit.commands import commands
from dashboard.pages.submit.form import JobSpecForm, amount_as_typed, check_url, field_name
from headroom.accounts.access import AccessLevel, Caller, requires
from headroom.common.units import GPU, Amounts, ordered
from headroom.core.errors import HeadroomError
from headroom.core.forms.drafts import pop_draft
from headroom.core.forms.local_time import in_viewers_zone
from integrations.registry import script_forms
from jobs import admission
from jobs.answers import CheckResult
from jobs.fleet_view import viewing
from jobs.right_sizing import LENT, Explanation
from jobs.scheduler.records import Verdict
from jobs.specs import JobSpec
from policies.editor.granting import with_grant_links

MAX_SKUS = 24
FOLDED_FIELDS = ("tier", "node", "labels", "app", "user", "no_queue")


@requires(AccessLevel.PUBLIC)
@in_viewers_zone
def check_page(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":  # The Check button, without JavaScript.
        return redirect(JobSpecForm(request.POST).url())
    if typed := pop_draft(request, reverse("submit")):
        return redirect(JobSpecForm(typed).url())
    caller = Caller.of(request)
    query = request.GET.copy()
    # An operator's link may name a user. Anybody else who opens it gets their own answer.
    named = "" if caller.may(AccessLevel.OPERATE) else query.pop("user", [""])[-1].strip()
    with viewing(timezone.now()) as fleet:
        form = JobSpecForm(query, fleet.resources)
        context: dict[str, Any] = {
            "form": form,
            "other_user": "" if named.casefold() == caller.name.casefold() else named[:150],
            "known": known_names(fleet, private=caller.may(AccessLevel.VIEW)),
            "has_nodes": bool(fleet.node_count),
            "cards": fleet.card_models(),
            "script_forms": script_forms(fleet),
            "lends": fleet.lends,
            "key": secrets.token_urlsafe(16),
            "more": any(form.data.get(name) for name in FOLDED_FIELDS),
        }
        form.fields["gpu_model"].widget.choices = model_choices(context["cards"], query.get("gpu_model", ""))
        explanation = None
        if form.is_valid() and form.spec:
            try:
                explanation = fleet.explain(form.spec, admission.owner_name(caller, form.spec))
            except HeadroomError as error:
                form.refuse(error)
        rulesets = fleet.policies_in_force
        skus = fleet.offered_skus(explanation.subject if explanation else fleet.subject(caller.name))
    if explanation and form.spec:
        context |= _verdict(explanation, form.spec) | _region(explanation)
        result = explanation.result
        context["reasons"] = result.reasons
        if form.spec.user:
            context["reasons"] = with_grant_links(
                result.reasons, rulesets, user=form.spec.user, amounts=result.resources, back=form.url()
            )
    if form.spec:
        context["commands"] = commands(form.spec, settings.PUBLIC_URL or request.build_absolute_uri("/")[:-1])
    context |= _sku_links(form, skus, context.get("answer"))
    response = render(request, "submit/check.html", context)
    # An answer to typing leaves the empty fields out of the address bar.
    return response if "X-Refresh" in request.headers else replace_url(response, form.url())


@requires(AccessLevel.SUBMIT)
@require_POST
@in_viewers_zone
def submit(request: HttpRequest) -> HttpResponse:
    form = JobSpecForm(request.POST)
    if not (form.is_valid() and form.spec):
        messages.error(request, "Nothing was booked. Correct the marked fields.")
        return redirect(form.url())
    # One showing of the form makes one job of each spec, however often it is sent.
    shown = request.POST.get("key", "")
    key = sha256(f"{shown}:{form.spec.digest()}".encode()).hexdigest() if shown else ""
    try:
        owner = admission.owner(Caller.of(request), form.spec)
        submission = admission.submit(user=owner, spec=form.spec, key=key, now=timezone.now())
    except HeadroomError as error:
        messages.error(request, f"Nothing was booked. {error.detail}")
        return redirect(form.url())
    if submission.outcome in (admission.SubmissionOutcome.REFUSED, admission.SubmissionOutcome.WOULD_WAIT):
        messages.error(request, f"The job was refused. {submission.status.reasons[0]['message']}")
        return redirect(form.url())
    return redirect("job", submission.status.job.pk)


def _verdict(explanation: Explanation, spec: JobSpec) -> dict[str, Any]:
    result = explanation.result
    refused = result.verdict == Verdict.REFUSED
    legal = [other for other in explanation.alternatives if other.kind != LENT]
    usable = [other for other in legal if spec.queue or other.starts_now]
    may_not_wait = result.verdict == Verdict.WAITS and (not spec.queue or explanation.queue_full or bool(spec.start_at))
    return {
        "answer": result,
        "filled": [(name, result.resources[name]) for name in ordered(result.resources)],
        "position": explanation.position,
        "ends_at": spec.start_at and spec.start_at + timedelta(seconds=spec.duration or 0),
        "may_not_wait": may_not_wait,
        "mirrored": explanation.only_mirrored_nodes and not refused,
        "blocked": refused or may_not_wait or explanation.only_mirrored_nodes,
        "suggestions": [(other, check_url(other.spec)) for other in usable],
        "only_waiting": check_url(replace(spec, queue=True)) if legal and not usable else "",
        "offers": [(other, check_url(other.spec)) for other in explanation.alternatives if other.kind == LENT],
    }


def _region(explanation: Explanation) -> dict[str, Any]:
    if (example := explanation.region) is None:
        return {}
    region = example.region
    subject = explanation.subject
    amounts = explanation.result.resources
    gpu = amounts.get(GPU, 0)
    query = {
        "like": example.node,
        "gpu": amount_as_typed(GPU, gpu),
        "app": subject.app,
        "tier": tier_value(subject.tier),
    }
    return {
        "figure": region_figure(region.allowed, gpu, now=region.now, skus=region.skus, request=amounts or None),
        "label": region_label(region.allowed, gpu),
        "drawn_like": example.node if example.differs_elsewhere else "",
        "rules_url": page_url("limits", query),
    }


def _sku_links(form: JobSpecForm, skus: dict[str, Amounts], result: CheckResult | None) -> dict[str, Any]:
    """Return the links that switch between amounts and a SKU, and show in each empty field what it defaults to."""
    blank = {field_name(name): "" for name in form.resources}
    filled = result.resources if result else {}
    stated = {field_name(name): amount_as_typed(name, amount) for name, amount in filled.items()}
    for name in stated.keys() & form.fields.keys():
        form.fields[name].widget.attrs["placeholder"] = f"Auto: {stated[name]}"
    return {
        "skus": [(name, skus[name], form.url(sku=name, **blank)) for name in list(skus)[:MAX_SKUS]],
        "amounts_url": form.url(sku="", **stated),
        "by_sku": bool(form.data.get("sku")) and not any(map(form.data.get, blank)),
    }

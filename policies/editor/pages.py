"""Serves the admin's pages about saved policies: the list, a policy's history, and its deletion."""

from django import forms
from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.utils import timezone
from django.utils.http import urlencode

from headroom.core.changes.models import Change, ChangeAction, SubjectKind
from headroom.core.consequences import ProposedChange
from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.questions import Question, ask_first
from policies import store
from policies.editor.wording import PolicyDescription, difference
from policies.models import Policy
from policies.rules.policy import OFF, Ruleset

PER_PAGE = 25
REVISIONS_PER_PAGE = 20


def find_policy(object_id: str) -> Policy:
    if not (object_id.isdecimal() and len(object_id) < 19):
        raise Http404
    return get_object_or_404(Policy, pk=object_id)


def overview(request: HttpRequest) -> HttpResponse:
    query = request.GET.get("q", "").strip()
    shown = Paginator(Policy.objects.filter(name__icontains=query), PER_PAGE).get_page(request.GET.get("page"))
    entries = [_entry(policy, timezone.now().timestamp()) for policy in shown]
    names = urlencode([("name", policy.name) for policy in shown])
    any_deleted = Change.objects.matching(kind=SubjectKind.POLICY, action=ChangeAction.DELETED).exists()
    return admin_page(
        request,
        "admin/policies/overview.html",
        "Policies",
        page=shown,
        entries=entries,
        query=query,
        names=names,
        any_deleted=any_deleted,
    )


def _entry(policy: Policy, now: float) -> dict[str, object]:
    ruleset = Ruleset.read(policy.document)
    lapsed = ruleset.mode != OFF and not ruleset.in_force(now)
    return {"policy": policy, "wording": PolicyDescription.of(policy.document), "lapsed": lapsed}


class RestoreForm(forms.Form):
    number = forms.IntegerField(min_value=1, max_value=10**9)
    revision = forms.IntegerField(min_value=1)


def history(request: HttpRequest, object_id: str) -> HttpResponse:
    policy = find_policy(object_id)
    if request.method == "POST":
        _restore(request, policy)
        return redirect("admin:policies_policy_history", policy.pk)
    shown = Paginator(policy.changes, REVISIONS_PER_PAGE).get_page(request.GET.get("page"))
    entries = [_revision_entry(policy, revision) for revision in shown]
    return admin_page(
        request, "admin/policies/history.html", f"History of {policy.name}", policy=policy, page=shown, entries=entries
    )


def _revision_entry(policy: Policy, revision: Change) -> dict[str, object]:
    if revision.after is None:  # The policy was deleted here, and restored later.
        return {"revision": revision}
    return {
        "revision": revision,
        "wording": PolicyDescription.of(revision.after),
        "changes": difference(revision.before or revision.after, revision.after),
        "restoring": difference(policy.document, revision.after | {"name": policy.name}),
    }


def _restore(request: HttpRequest, policy: Policy) -> None:
    form = RestoreForm(request.POST)
    if not form.is_valid():
        messages.error(request, "Choose a revision to restore.")
        return
    number = form.cleaned_data["number"]
    warnings = store.proposed_restore(policy=policy, number=number).warnings()
    try:
        policy = store.restore_policy(
            policy=policy, author=request.user.get_username(), now=timezone.now(), **form.cleaned_data
        )
    except HeadroomError as error:
        messages.error(request, f"Nothing was restored. {error.detail}")
    else:
        messages.success(request, f"Restored revision {number} as revision {policy.revision}.")
        for warning in warnings:
            messages.warning(request, warning)


def delete(request: HttpRequest, object_id: str) -> HttpResponse:
    try:
        policy = find_policy(object_id)
    except Http404:
        if request.method != "POST":
            raise
        messages.info(request, "That policy had already been deleted.")
        return redirect("admin:policies_policy_changelist")
    outdated = request.POST.get("revision", str(policy.revision)) != str(policy.revision)
    warnings = [] if policy.origin else ProposedChange(deleted=[policy]).warnings()
    if request.method != "POST" or outdated or ask_first(request, warnings):
        return admin_page(
            request,
            "admin/policies/delete.html",
            f"Delete {policy.name}",
            policy=policy,
            wording=PolicyDescription.of(policy.document),
            outdated=outdated,
            question=Question("", warnings, "", "agreed"),
        )
    try:
        store.remove_policy(policy=policy)
    except HeadroomError as error:
        messages.error(request, error.detail)
    else:
        messages.success(request, f"Deleted {policy.name}.")
    return redirect("admin:policies_policy_changelist")

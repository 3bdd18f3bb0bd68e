"""Serves the page on which a policy is written."""

from functools import partial
from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.utils import timezone
from django.utils.http import url_has_allowed_host_and_scheme

from headroom.common import units
from headroom.core.changes.models import Change
from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import pop_draft
from policies import store
from policies.editor.form import PolicyForm
from policies.editor.merge import carry_over, overruled
from policies.editor.pages import find_policy
from policies.editor.wording import difference
from policies.models import Policy
from policies.presets import PRESETS
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE


def add(request: HttpRequest, change_id: int | None = None) -> HttpResponse:
    """Write a new policy, or restore the one whose deletion is this entry of the change log."""
    deletion = None if change_id is None else get_object_or_404(Change, pk=change_id)
    if typed := _kept_text(request):
        return _editor(request, PolicyForm.posted(typed), unsaved=True, deletion=deletion)
    if request.method != "POST":
        shown = store.deleted_document(deletion) if deletion else _starting_point(request)
        taken = deletion and Policy.named(deletion.name)
        if taken:
            shown = shown | {"name": f"{shown['name']}-restored"}
        return _editor(request, PolicyForm.showing(shown), deletion=deletion, taken=taken)
    save = partial(store.restore_deleted, deletion=deletion) if deletion else store.add_policy
    form = PolicyForm.posted(request.POST)
    if document := form.validated():
        try:
            policy = save(document=document, author=request.user.get_username(), now=timezone.now())
        except HeadroomError as error:
            form.refuse(error)
        else:
            return _saved(request, policy)
    return _editor(request, form, deletion=deletion)


def change(request: HttpRequest, object_id: str) -> HttpResponse:
    typed = _kept_text(request)
    try:
        policy = find_policy(object_id)
    except Http404:
        if request.method != "POST" and not typed:
            raise
        return _editor(request, PolicyForm.posted(typed or request.POST), deleted=True, unsaved=True, status=409)
    if typed:
        return _editor(request, PolicyForm.posted(typed), policy, unsaved=True)
    if request.method != "POST":
        number = request.GET.get("revision")
        shown = document_at(policy, number) | {"comment": f"Back to revision {number}."} if number else policy.document
        form = PolicyForm.showing(shown | {"name": policy.name, "revision": policy.revision})
        return _editor(request, form, policy, earlier=number)
    form = PolicyForm.posted(request.POST)
    base = document_at(policy, form.text("revision"))
    edited = form.validated()
    if edited and "combine" in request.POST:
        combined = PolicyForm.showing(carry_over(edited, base, policy.document) | {"revision": policy.revision})
        return _editor(request, combined, policy, combined=True, overruled=overruled(edited, base, policy.document))
    if edited and (response := _save(request, form, policy, carry_over(edited, base, base))):
        return response
    return _after_refusal(request, form, policy, base)


def _kept_text(request: HttpRequest) -> QueryDict | None:
    return pop_draft(request, request.path, reverse("what_if_draft"))


def document_at(policy: Policy, number: str) -> PolicyDocument:
    revision = policy.revisions.filter(revision=number).first() if number.isdecimal() and len(number) < 10 else None
    if revision is None:
        raise BadRequest(f"{policy.name} has no such revision.")
    return store.saved_document(revision)


def _save(request: HttpRequest, form: PolicyForm, policy: Policy, document: PolicyDocument) -> HttpResponse | None:
    if store.stored_form(document) == policy.document and "comment" not in document:
        messages.info(request, f"Nothing was changed, so {policy.name} stays at revision {policy.revision}.")
        return redirect("admin:policies_policy_change", policy.pk)
    author = request.user.get_username()
    try:
        return _saved(request, store.change_policy(policy=policy, document=document, author=author, now=timezone.now()))
    except HeadroomError as error:
        if error.code not in ("outdated_revision", "deleted"):
            form.refuse(error)
        return None


def _after_refusal(request: HttpRequest, form: PolicyForm, policy: Policy, base: PolicyDocument) -> HttpResponse:
    """Show the form as it was typed, under whatever others have done to the policy meanwhile."""
    current = Policy.objects.filter(pk=policy.pk).first()
    if current is None:
        return _editor(request, form, deleted=True, status=409)
    if overtaken_by := list(current.revisions.filter(revision__gt=form.text("revision"))):
        theirs = difference(base, current.document)
        return _editor(request, form, current, overtaken_by=overtaken_by, theirs=theirs, status=409)
    return _editor(request, form, current, status=409 if current.origin else 200)


def _saved(request: HttpRequest, policy: Policy) -> HttpResponse:
    messages.success(request, f"Saved {policy.name} as revision {policy.revision}.")
    if url_has_allowed_host_and_scheme(request.POST.get("next"), allowed_hosts=None):
        return HttpResponseRedirect(request.POST["next"])
    return redirect("admin:policies_policy_change", policy.pk)


def _starting_point(request: HttpRequest) -> PolicyDocument:
    if preset := PRESETS.get(request.GET.get("preset", "")):
        return store.stored_form(preset.documents()[0])
    if "copy" in request.GET:
        policy = find_policy(request.GET["copy"])
        return policy.document | {"name": f"{policy.name}-copy"}
    return {"mode": ENFORCE, "resources": [{"id": units.CPU}]}


def _editor(request: HttpRequest, form: PolicyForm, policy: Policy | None = None, **context: Any) -> HttpResponse:
    if policy:
        form.fields["name"].widget.attrs["readonly"] = True
    words = {name: {"unit": units.unit(name), "each": units.noun(name, plural=False)} for name in form.resources}
    context |= {"form": form, "policy": policy, "problems": list(form.problems()), "units": words}
    deletion = context.get("deletion")
    title = policy.name if policy else f"Restore {deletion.name}" if deletion else "New policy"
    return admin_page(request, "admin/policies/editor.html", title, **context)

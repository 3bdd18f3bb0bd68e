"""Leads from the policy editor to a replay of its draft and back, and from a proposal into the editor."""

from typing import Any

from django.contrib import messages
from django.core.exceptions import BadRequest
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.urls import ResolverMatch, is_valid_path, reverse
from django.utils.http import urlencode
from django.views.decorators.http import require_POST

from dashboard.pages.what_if.form import start
from dashboard.pages.what_if.period import period_of, recorded_days
from headroom.accounts.access import AccessLevel, requires
from headroom.core.errors import HeadroomError, Invalid
from headroom.core.forms.drafts import FormDraft
from jobs.models import ReplayRun
from policies.editor.draft import read_draft
from policies.editor.form import PolicyForm
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, WARN

EDITORS = ("admin:policies_policy_add", "admin:policies_policy_change", "admin:policy_restore")


@requires(AccessLevel.OPERATE)
@require_POST
def try_draft(request: HttpRequest) -> HttpResponse:
    """Replay the latest jobs under what is in the editor. A draft that only warns is tried as enforced."""
    route = request.POST.get("editor", "")
    editor = _editor_at(route)
    typed = {"editor": route, "text": FormDraft.of(route, request.POST).text}
    pk = editor.kwargs.get("object_id", "")
    policy = Policy.objects.filter(pk=pk).first() if pk.isdecimal() and len(pk) < 19 else None
    try:
        draft = read_draft(request.POST, policy)
        if draft.document is None:
            raise Invalid("The policy has errors, which the preview lists.")
        if (days := recorded_days()) is None:
            raise Invalid("No job has run yet. To try a policy today, import past jobs under Import.")
        document = draft.document | {"mode": ENFORCE} if draft.document.get("mode") == WARN else draft.document
        body = {**period_of(days.usual, days.last), "policies": [document]}
        return redirect("what_if_run", start(request, ReplayRun.Kind.REPLAY, body, typed).pk)
    except HeadroomError as error:
        messages.error(request, f"Nothing was replayed. {error.detail}")
        return _reopen(request, typed)


@requires(AccessLevel.OPERATE)
def back_to_editor(request: HttpRequest, pk: int) -> HttpResponse:
    run = get_object_or_404(ReplayRun, pk=pk, editor_draft__isnull=False)
    messages.info(request, "This is your draft as you left it. It is not saved yet.")
    return _reopen(request, run.editor_draft)


@requires(AccessLevel.OPERATE)
def open_proposed(request: HttpRequest, pk: int, index: int) -> HttpResponse:
    """Open one of a proposal's policies in warn mode. Saving it leads back to the proposal, for the next."""
    run = get_object_or_404(ReplayRun, pk=pk, kind=ReplayRun.Kind.PROPOSAL, state=ReplayRun.State.DONE)
    proposed: list[PolicyDocument] = (run.result or {})["policies"]
    if index >= len(proposed):
        raise Http404
    document = proposed[index] | {"mode": WARN, "comment": f"Suggested by proposal {pk}."}
    editor = reverse("admin:policies_policy_add")
    inputs = [*PolicyForm.data_for(document).lists(), ("next", [reverse("what_if_run", args=[pk])])]
    FormDraft(editor, urlencode(inputs, doseq=True), had_secrets=False).keep(request)
    messages.info(
        request, "This is the suggested policy, and it is not saved yet. It only warns, until you choose Enforce."
    )
    return redirect(editor)


def _editor_at(route: str) -> ResolverMatch:
    match = is_valid_path(route)
    if not match or match.view_name not in EDITORS:
        raise BadRequest("This form did not come from the policy editor.")
    return match


def _reopen(request: HttpRequest, typed: Any) -> HttpResponse:
    editor = _editor_at(typed["editor"])
    path = reverse(editor.view_name, kwargs=editor.kwargs)
    FormDraft(path, typed["text"], had_secrets=False).keep(request)
    return redirect(path)

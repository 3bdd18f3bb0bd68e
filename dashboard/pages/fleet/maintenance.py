"""Lets an operator plan and cancel a node's maintenance."""

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from dashboard.pages.fields import text_field
from headroom.accounts.access import AccessLevel, requires
from headroom.core.errors import HeadroomError
from headroom.core.forms.drafts import pop_draft
from headroom.core.forms.local_time import LocalTimeField, in_viewers_zone
from headroom.core.forms.questions import ask_first
from nodes import maintenance
from nodes.models import MAX_REASON, Node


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
    if request.method != "POST":
        draft = pop_draft(request)
        form = MaintenanceForm(initial=draft.dict() if draft else None)
    elif (form := MaintenanceForm(request.POST)).is_valid():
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

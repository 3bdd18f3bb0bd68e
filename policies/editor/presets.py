"""Serves the page that offers the presets."""

import hashlib
import json
from collections.abc import Iterable

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone

from headroom.core.errors import HeadroomError
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.questions import Question, ask_first
from nodes.models import Node
from policies.editor.wording import PolicyDescription, difference
from policies.models import Policy
from policies.presets import PRESETS, Preset, save_preset
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, WARN, Ruleset
from policies.rules.sentences import listing
from policies.store import stored_form


def presets(request: HttpRequest) -> HttpResponse:
    key = request.GET.get("preset", "")
    key = key if key in PRESETS else next(iter(PRESETS))
    documents = PRESETS[key].documents()
    # What is saved has to be what was shown, though the fleet or a namesake may have changed since.
    fingerprint = hashlib.sha256(json.dumps(documents, sort_keys=True).encode()).hexdigest()
    namesakes = Policy.all_named(document["name"] for document in documents)
    question = None
    if request.method == "POST":
        if request.POST.get("shown") != fingerprint:
            messages.warning(request, "Nothing was saved: the nodes or policies changed meanwhile. Look it over again.")
        else:
            question = _ask_before_warning_only(request, namesakes.values())
            if not question and _save(request, PRESETS[key], documents):
                return redirect("admin:policies_policy_changelist")
    entries = [_entry(document, namesakes.get(document["name"])) for document in documents]
    unsized = callable(PRESETS[key].source) and not Node.objects.exists()
    return admin_page(
        request,
        "admin/policies/presets.html",
        "Presets",
        presets=PRESETS,
        fingerprint=fingerprint,
        unsized=unsized,
        key=key,
        preset=PRESETS[key],
        entries=entries,
        replaces=bool(namesakes),
        question=question,
    )


def _ask_before_warning_only(request: HttpRequest, replaced: Iterable[Policy]) -> Question | None:
    if "warn" not in request.POST:
        return None
    now = timezone.now().timestamp()
    rulesets = [Ruleset.read(policy.document) for policy in replaced]
    warnings = [
        f"{ruleset.name} is enforced now. It would only warn, and stop no job."
        for ruleset in rulesets
        if ruleset.mode == ENFORCE and ruleset.in_force(now)
    ]
    return ask_first(request, warnings, heading="This stops enforcement", action="Stop enforcing", name="warn")


def _entry(document: PolicyDocument, namesake: Policy | None) -> dict[str, object]:
    changes = difference(namesake.document, stored_form(document)) if namesake else []
    return {"wording": PolicyDescription.of(document), "namesake": namesake, "changes": changes}


def _save(request: HttpRequest, preset: Preset, documents: list[PolicyDocument]) -> bool:
    if "warn" in request.POST:
        documents = [document | {"mode": WARN} for document in documents]
    try:
        save_preset(preset=preset, documents=documents, author=request.user.get_username(), now=timezone.now())
    except HeadroomError as error:
        messages.error(request, f"Nothing was saved. {error.detail}")
        return False
    names = listing(document["name"] for document in documents)
    messages.success(request, f"Saved {names}, warning only." if "warn" in request.POST else f"Saved {names}.")
    return True

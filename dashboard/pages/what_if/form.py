"""Reads the period and the changes that an operator wants to try, and starts the run."""

import re
from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import HttpRequest
from django.utils import timezone
from drf_standardized_errors.formatter import flatten_errors
from rest_framework.exceptions import ValidationError

from dashboard.pages.fields import DaysForm
from dashboard.pages.what_if.period import RecordedDays, period_of
from headroom.common.names import Names, fold
from headroom.core.errors import HeadroomError, Invalid
from jobs.capacity.days import day_of
from jobs.models import ReplayRun
from jobs.replays import runs
from jobs.replays.node_kinds import describe_node
from jobs.replays.serializers import MAX_ADDED_NODES, ReplayRequestSerializer, RunRequestSerializer
from nodes.records import NodeSpec
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.node_classes import classify
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.sentences import listing

MAX_KINDS = 50
ADD = "add:"
"""This and a node's name make the name of the field that adds nodes like it."""
FIELD_OF = {"from": "first", "to": "last", "remove_nodes": "remove"}
"""An error about this part of a request is shown at this field."""


def start(request: HttpRequest, kind: str, body: Mapping[str, Any], editor_draft: Any = None) -> ReplayRun:
    """Start the run that the API would start for this body, or raise HeadroomError."""
    serializer = ReplayRequestSerializer if kind == ReplayRun.Kind.REPLAY else RunRequestSerializer
    try:
        validated = serializer().run_validation(body)
    except ValidationError as invalid:
        error = flatten_errors(invalid.detail)[0]
        raise Invalid(error.detail, attr=error.attr) from None
    author = request.user.get_username()
    return runs.start_run(kind=kind, request=validated, author=author, now=timezone.now(), editor_draft=editor_draft)


def _ticks(label: str) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(label=label, required=False, widget=forms.CheckboxSelectMultiple)


class WhatIfForm(DaysForm):
    """With an `earlier` run, the form begins as that run was, and offers its unsaved policies again."""

    drafts = _ticks("Try, unsaved")
    enforce = _ticks("Enforce")
    without = _ticks("Leave out")
    remove = forms.CharField(
        label="Remove",
        required=False,
        max_length=100_000,
        widget=forms.TextInput({"list": "nodes", "autocomplete": "off", "spellcheck": "false"}),
        help_text="Names of nodes, with commas between them.",
    )

    def __init__(
        self, data: Mapping[str, Any] | None, *, days: RecordedDays, nodes: list[NodeSpec], earlier: ReplayRun | None
    ) -> None:
        super().__init__(data, initial={"first": days.usual, "last": days.last})
        self._earlier = earlier
        self._offer_policies()
        self._offer_nodes(nodes)
        if earlier:
            self.initial["first"] = day_of(earlier.start.timestamp())
            self.initial["last"] = day_of(earlier.end.timestamp() - 0.001)
            self.initial["without"] = earlier.request.get("without", [])
            self.initial["remove"] = ", ".join(earlier.request.get("remove_nodes", []))

    def _offer_policies(self) -> None:
        now = timezone.now().timestamp()
        self._dormant: dict[str, PolicyDocument] = {}
        enforced = []
        for policy in Policy.objects.order_by("name"):
            ruleset = Ruleset.read(policy.document)
            if ruleset.mode == ENFORCE and ruleset.in_force(now):
                enforced.append(policy.name)
            else:
                self._dormant[policy.name] = policy.document | {"mode": ENFORCE}
        earlier = self._earlier
        tried = (earlier.result or {}).get("policies") or earlier.request.get("policies", []) if earlier else []
        self._drafts = {each["name"]: each for each in tried if each != self._dormant.get(each["name"])}
        self.initial["drafts"] = list(self._drafts)
        self.initial["enforce"] = [each["name"] for each in tried if each["name"] not in self._drafts]
        for field, names in (("drafts", self._drafts), ("enforce", self._dormant), ("without", enforced)):
            self.fields[field].choices = [(name, name) for name in names]  # type: ignore[attr-defined]

    def _offer_nodes(self, nodes: list[NodeSpec]) -> None:
        """Add a field for each kind of node, and for any other node that the earlier run or the sent form copies."""
        counts: dict[str, int] = {}
        for added in self._earlier.request.get("add_nodes", []) if self._earlier else []:
            counts[fold(added["like"])] = counts.get(fold(added["like"]), 0) + added["count"]
        wanted = Names([*counts, *self._typed_additions()])
        kinds = sorted(classify(nodes, map(describe_node, nodes)), key=lambda kind: -kind.count)
        others = (kind for kind in kinds[:MAX_KINDS] if not any(node.name in wanted for node in kind.nodes))
        examples = {kind.example.id for kind in others}
        for node in nodes:
            if node.id in examples or node.name in wanted:
                self.fields[ADD + node.name] = forms.IntegerField(
                    label=f"Like {node.name}",
                    help_text=describe_node(node),
                    required=False,
                    min_value=0,
                    max_value=MAX_ADDED_NODES,
                    initial=counts.get(fold(node.name)),
                    widget=forms.NumberInput({"placeholder": "0"}),
                )

    def _typed_additions(self) -> list[str]:
        return [key.removeprefix(ADD) for key, text in self.data.items() if key.startswith(ADD) and text]

    @property
    def additions(self) -> list[forms.BoundField]:
        return [field for field in self if field.name.startswith(ADD)]

    def clean(self) -> None:
        chosen = self.cleaned_data
        if twice := set(chosen.get("drafts", ())) & {*chosen.get("enforce", ()), *chosen.get("without", ())}:
            self.add_error("drafts", f"You also chose {listing(sorted(twice))} below. Tick only one of the two.")
        if gone := [name for name in self._typed_additions() if ADD + name not in self.fields]:
            self.add_error(None, f"There is no longer a node named {listing(gone, 'or')} to add more of.")

    def start(self, request: HttpRequest, kind: str) -> ReplayRun | None:
        """Start a run, or return None once the form has the reason why not."""
        if not self.is_valid():
            return None
        chosen = self.cleaned_data
        body: dict[str, Any] = period_of(chosen["first"], chosen["last"])
        editor_draft = None
        if kind == ReplayRun.Kind.REPLAY:
            body |= self._changes()
            editor_draft = self._earlier and self._earlier.editor_draft
        try:
            return start(request, kind, body, editor_draft)
        except HeadroomError as error:
            self.add_error(FIELD_OF.get((error.attr or "").partition(".")[0]), error.detail)
            return None

    def _changes(self) -> dict[str, Any]:
        chosen = self.cleaned_data
        counts = {field.name.removeprefix(ADD): chosen[field.name] for field in self.additions}
        return {
            "policies": [*map(self._drafts.get, chosen["drafts"]), *map(self._dormant.get, chosen["enforce"])],
            "without": chosen["without"],
            "add_nodes": [{"like": like, "count": count} for like, count in counts.items() if count],
            "remove_nodes": re.findall(r"[^\s,;]+", chosen["remove"]),
        }

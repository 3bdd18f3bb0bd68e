"""Validates a reader's contents, and works out what they would change."""

import json
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any

from django.db.models import Model
from drf_standardized_errors.formatter import flatten_errors
from rest_framework.exceptions import ValidationError
from rest_framework.serializers import Serializer

from headroom.common import units
from headroom.common.names import ByName
from headroom.core.consequences import Consequence, ProposedChange
from headroom.core.database.named import Named
from headroom.core.errors import Conflict, Invalid
from integrations.imports.contents import (
    MAX_NODES,
    MAX_POLICIES,
    ImportContents,
    NodeEntry,
    PolicyEntry,
    UnreadableFile,
    first_few,
    printable,
)
from integrations.imports.past_jobs import PastJobsPlan, plan_past_jobs
from jobs.mirrored.reports import ReportedJob
from nodes import inventory
from nodes.models import Node
from nodes.records import with_types
from nodes.serializers import NodeSerializer
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import OFF, Ruleset
from policies.rules.review import contradiction
from policies.serializers import PolicySerializer

MAX_NOTES = 200
NODE_FIELDS = ("state", "drain_reason", "declared", "discovered", *inventory.ADJUSTMENTS, "labels", "sources", "cards")
MERGED_FIELDS = ("reserved", "labels")


@dataclass(frozen=True)
class ValidatedContents:
    """Contents that have passed the API's validation, which takes no lock."""

    nodes: list[tuple[NodeEntry, dict[str, Any]]]
    """Each entry comes with the fields that `nodes.inventory` takes."""
    policies: list[PolicyDocument]
    notes: list[str]
    origin: str = ""
    jobs: Sequence[ReportedJob] = ()
    past_jobs: Mapping[str, Sequence[ReportedJob]] | None = None

    def documents(self) -> dict[str, Any]:
        """Return the nodes and policies in the forms that the API takes, with bare numbers."""
        nodes = []
        for entry, fields in self.nodes:
            bare = {name: units.bare_all(fields[name]) for name in ("capacity", "reserved") if name in fields}
            nodes.append(fields | bare)
            if mirrored := entry.mirrored:
                nodes[-1] |= {
                    "sources": [{"kind": mirrored.kind}],
                    "allocated": units.bare_all(mirrored.allocated or {}),
                }
        return {"nodes": nodes, "policies": self.policies, "notes": self.notes}


@dataclass(frozen=True)
class NodeChange:
    entry: NodeEntry
    before: Node | None
    after: Node

    @property
    def unchanged(self) -> bool:
        return self.before is not None and all(
            getattr(self.before, name) == getattr(self.after, name) for name in NODE_FIELDS
        )


@dataclass(frozen=True)
class PolicyChange:
    before: Policy | None
    document: PolicyDocument

    @property
    def unchanged(self) -> bool:
        return self.before is not None and self.before.document == self.document


@dataclass(frozen=True)
class ImportPlan:
    nodes: list[NodeChange] = field(default_factory=list)
    policies: list[PolicyChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    origin: str = ""
    """This names the mirror that owns the policies. It is empty for a file."""
    removed_policies: list[Policy] = field(default_factory=list)
    """The mirror owns these, and no longer reports them."""
    warnings: list[Consequence] = field(default_factory=list)
    """Only `with_warnings` fills this in, since a mirror has nobody to warn."""
    past_jobs: PastJobsPlan | None = None

    def with_warnings(self) -> "ImportPlan":
        saved: list[Model] = [change.after for change in self.nodes if not change.unchanged]
        for change in self.policies:
            if not change.unchanged:
                pk = change.before.pk if change.before else None
                saved.append(Policy(pk=pk, name=change.document["name"], document=change.document))
        return replace(self, warnings=ProposedChange(saved=saved, deleted=self.removed_policies).consequences())

    @property
    def unchanged(self) -> bool:
        changes: list[NodeChange | PolicyChange] = [*self.nodes, *self.policies]
        return not self.removed_policies and all(change.unchanged for change in changes)

    def fingerprint(self) -> str:
        """Return a digest that differs whenever the plan would do something else, or has another kind of warning."""
        nodes = [
            [[getattr(node, name) for name in ("name", *NODE_FIELDS)] for node in (change.before, change.after) if node]
            for change in self.nodes
            if not change.unchanged
        ]
        policies = [[change.before and change.before.revision, change.document] for change in self.policies]
        codes = [warning.code for warning in self.warnings]
        jobs = self.past_jobs and self.past_jobs.digest()
        return sha256(json.dumps([nodes, policies, codes, jobs], sort_keys=True).encode()).hexdigest()

    def counts(self) -> dict[str, dict[str, int]]:
        counts = {"nodes": _counts(self.nodes), "policies": _counts(self.policies)}
        return counts | {"jobs": self.past_jobs.counts()} if self.past_jobs else counts


def _counts(changes: Sequence[NodeChange | PolicyChange]) -> dict[str, int]:
    added = sum(change.before is None for change in changes)
    unchanged = sum(change.unchanged for change in changes)
    return {"added": added, "changed": len(changes) - added - unchanged, "unchanged": unchanged}


def validate(contents: ImportContents) -> ValidatedContents:
    for entries, limit, what in ((contents.nodes, MAX_NODES, "nodes"), (contents.policies, MAX_POLICIES, "policies")):
        if len(entries) > limit:
            raise UnreadableFile(entries[limit].line, f"One file brings at most {limit:,} {what}.")
    nodes = list(zip(contents.nodes, _validated(contents.nodes, NodeSerializer(), Node), strict=True))
    brought = {resource for _, fields in nodes for resource in fields.get("capacity", {})}
    policies = list(_validated(contents.policies, PolicySerializer(context={"resources": brought}), Policy))
    notes = list(dict.fromkeys(contents.notes))
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"There are {len(notes) - MAX_NOTES:,} more notes. Mend these first to see them."]
    for document in policies:
        if document["mode"] != OFF and (problem := contradiction(Ruleset.read(document))):
            document["mode"] = OFF
            notes.append(f"Policy {document['name']} is unsatisfiable, so it comes in with mode off. {problem}")
    notes = [printable(note) for note in notes]
    return ValidatedContents(nodes, policies, notes, contents.origin, contents.jobs, contents.past_jobs)


def plan(validated: ValidatedContents, *, origin: str = "") -> ImportPlan:
    """Compare the contents with the fleet. A mirror gives its `origin`, and only it may change its own policies."""
    origin = origin or validated.origin
    nodes = Node.all_named(fields["name"] for _, fields in validated.nodes)
    policies = Policy.all_named(document["name"] for document in validated.policies)
    documents = [document | {"name": policies.spelling(document["name"])} for document in validated.policies]
    for document in documents:
        if (policy := policies.get(document["name"])) and policy.origin != origin:
            owner = f"is read from {policy.origin}" if policy.origin else "was written here"
            raise Conflict(f"A policy named {policy.name} exists already, and {owner}.", code="mirrored_policy")
    names = [document["name"] for document in documents]
    removed = list(Policy.objects.filter(origin=origin).exclude(name__in=names)) if origin else []
    notes = validated.notes
    if removed and validated.origin:
        notes = [f"These policies go, since the file no longer has them: {first_few(removed)}.", *notes]
    past_jobs = None if validated.past_jobs is None else plan_past_jobs(validated.past_jobs)
    return ImportPlan(
        nodes=[_node_change(entry, fields, nodes.get(fields["name"])) for entry, fields in validated.nodes],
        policies=[PolicyChange(policies.get(document["name"]), document) for document in documents],
        notes=[*past_jobs.notes, *notes] if past_jobs else notes,
        origin=origin,
        removed_policies=removed,
        past_jobs=past_jobs,
    )


def _validated(entries: Sequence[NodeEntry | PolicyEntry], serializer: Serializer, model: type[Named]) -> Iterator[Any]:
    what = str(model._meta.verbose_name)
    seen: ByName[int | None] = ByName()
    for entry in entries:
        try:
            found = serializer.run_validation(entry.document)
        except ValidationError as error:
            first = flatten_errors(error.detail)[0]
            raise _unreadable(entry, what, first.attr, first.detail) from None
        if (name := found["name"]) in seen and model.same_name(name, seen.spelling(name)):
            earlier = f", first on line {seen[name]}" if seen[name] else ""
            raise UnreadableFile(entry.line, f"The {what} {name} is listed twice{earlier}.")
        seen[name] = entry.line
        yield found


def _unreadable(entry: NodeEntry | PolicyEntry, what: str, attr: str | None, cause: str) -> UnreadableFile:
    line = entry.line_of(attr or "") if isinstance(entry, PolicyEntry) else entry.line
    return UnreadableFile(line, f"In {what} {str(entry.document.get('name'))[:80]!r}, {attr}: {cause}")


def _node_change(entry: NodeEntry, given: dict[str, Any], before: Node | None) -> NodeChange:
    node = copy(before) if before else Node(name=given["name"])
    fields = (
        given
        | {"name": node.name}
        | {name: getattr(node, name) | given[name] for name in MERGED_FIELDS if name in given}
    )
    capacity = fields.pop("capacity", {})
    if entry.mirrored:
        kind = entry.mirrored.kind
        known = any(source["kind"] == kind for source in node.sources)
        fields |= {"discovered": capacity, "sources": node.sources if known else [*node.sources, {"kind": kind}]}
        for name in entry.document.keys() & {"labels", "reserved"}:
            fields[name] = {key: fields[name][key] for key in given[name]}
        if entry.card_types:
            fields["cards"] = [card.stored() for card in with_types(node.known_cards, entry.card_types)]
    elif capacity:
        fields["capacity"] = node.declared | capacity
    try:
        inventory.set_fields(node, fields)
    except Invalid as error:
        raise _unreadable(entry, "node", error.attr, error.detail) from None
    return NodeChange(entry, before, node)

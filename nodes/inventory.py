"""Makes every change to a node. The fields are those that `NodeSerializer` validates."""

from collections.abc import Sequence
from copy import copy
from typing import Any

from django.db.models import ProtectedError
from django.dispatch import Signal

from headroom.common import units
from headroom.common.names import fold
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import record, record_all
from headroom.core.consequences import ProposedChange
from headroom.core.database.bulk import upsert
from headroom.core.errors import Conflict, Invalid
from headroom.core.rest.serializers import hint
from nodes import generations
from nodes.changes import node_state
from nodes.models import Node, Reading
from nodes.source_urls import restore_credentials

ADJUSTMENTS = ("reserved", "overcommit", "overhead")

sources_changed = Signal()
"""This is sent with the `node`, in the transaction that gives a stored node other sources."""


def add_node(*, name: str, **fields: Any) -> Node:
    with generations.fleet_lock():
        Node.require_unused(name)
        return _save(Node(name=name), fields)


def change_node(*, node: Node, **fields: Any) -> Node:
    """Replace each field that is named."""
    with generations.fleet_lock():
        node = node.reloaded()
        if fold(fields.pop("name", node.name)) != fold(node.name):
            raise Invalid("A node cannot be renamed: policies and tokens refer to it by name.", attr="name")
        return _save(node, fields)


def proposed_change(*, node: Node | None, **fields: Any) -> ProposedChange:
    """Return what `change_node` would write, or for no node `add_node`. It raises what they would."""
    if node is None:
        Node.require_unused(fields["name"])
    after = copy(node) if node else Node(name=fields["name"])
    set_fields(after, fields | {"name": after.name})
    return ProposedChange(saved=[after])


def save_discovery(*, node: Node, **found: Any) -> None:
    """Save the `cards` or the `discovered` capacity that a sample found. The change log leaves measurements out.

    Call it inside the fleet lock under which the node was read.
    """
    set_fields(node, found)
    node.revision = generations.advance(generations.NODES)
    node.save(update_fields=[*found, "revision"])


def save_nodes(*, nodes: Sequence[Node]) -> None:
    """Save many nodes at once. Call it inside the fleet lock under which they were read and given to `set_fields`."""
    if not nodes:
        return
    revision = generations.advance(generations.NODES)
    for node in nodes:
        node.revision = revision
    new = [node for node in nodes if node.pk is None]
    known = [node for node in nodes if node.pk is not None]
    stored = Node.objects.order_by().in_bulk([node.pk for node in known])
    before = {pk: node_state(node) for pk, node in stored.items()}
    upsert(known)
    Node.objects.bulk_create(new)
    Reading.objects.bulk_create(Reading(node=node) for node in new)
    record_all(SubjectKind.NODE, ((node.pk, node.name, before.get(node.pk), node_state(node)) for node in nodes))
    for node in known:
        if node.sources != stored[node.pk].sources:
            sources_changed.send(Node, node=node)


def remove_node(*, node: Node) -> None:
    with generations.fleet_lock():
        stored = Node.objects.filter(pk=node.pk).first()
        try:
            Node.objects.filter(pk=node.pk).delete()
        except ProtectedError:
            raise Conflict(
                f"{node.name} has running jobs. Drain it and let them end first.", code="node_busy"
            ) from None
        if stored:
            record(SubjectKind.NODE, stored.name, node_state(stored), None, key=stored.pk)
        generations.advance(generations.REMOVALS)


def known_resources() -> set[str]:
    """Return the standard resources and any other that a node has. It reads every node, so ask only for odd names."""
    pairs = Node.objects.order_by().values_list("declared", "discovered").distinct()
    return set(units.STANDARD).union(*(declared | discovered for declared, discovered in pairs))


def _save(node: Node, fields: dict[str, Any]) -> Node:
    set_fields(node, fields)
    save_nodes(nodes=[node])
    return node


def set_fields(node: Node, fields: dict[str, Any]) -> None:
    """Change and check a node, without saving it."""
    if "sources" in fields:
        fields = fields | {"sources": restore_credentials(fields["sources"], node.sources)}
    if "labels" in fields:
        # A reply that is sent back must not turn the label that follows the cards into the operator's.
        automatic = {key: value for key, value in node.all_labels.items() if key not in node.labels}
        fields = fields | {
            "labels": dict(label for label in fields["labels"].items() if label not in automatic.items())
        }
    before = {field: getattr(node, field) for field in ("capacity", *ADJUSTMENTS)}
    for field, value in fields.items():
        setattr(node, "declared" if field == "capacity" else field, value)
    if node.state == Node.State.OPEN:
        node.drain_reason = ""
    if not node.sources:
        # Nothing reports any more, so what was last reported becomes the operator's to edit.
        node.declared = node.declared if "capacity" in fields else node.capacity
        node.discovered = {}
    if node.capacity == before["capacity"]:
        # A node may have shrunk since these were given. That is no reason to refuse them when they are sent back.
        fields = {field: value for field, value in fields.items() if value != before.get(field)}
    _check(node, fields)


def _check(node: Node, fields: dict[str, Any]) -> None:
    known = {*units.STANDARD, *node.capacity}
    for field in ADJUSTMENTS:
        for resource in fields.get(field, {}).keys() - known:
            raise Invalid(f"This node has no “{resource}”. {hint(resource, known)}", attr=f"{field}.{resource}")
    for resource, amount in fields.get("reserved", {}).items():
        if amount > node.capacity.get(resource, amount):
            capacity = units.describe(resource, node.capacity[resource])
            raise Invalid(f"More is reserved than the node's {capacity}.", attr=f"reserved.{resource}")

"""Keeps the fleet's copy of one cluster's nodes as the cluster has them."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from headroom.common.names import Names
from headroom.core.database.bulk import batches
from headroom.core.errors import Conflict, HeadroomError
from integrations.imports.apply import apply_plan
from integrations.imports.contents import ImportContents, NodeEntry
from integrations.imports.plan import ImportPlan, ValidatedContents, plan, validate
from nodes import generations, inventory
from nodes.models import Node
from nodes.readings import MirrorState, record_mirrors

NODES_PER_LOCK = 200
"""At most this many nodes are written under one fleet lock, since admissions wait for it."""


@dataclass(frozen=True)
class ClusterNodes:
    """A node belongs to the cluster when its source of this `kind` has `owner` under `key`. No other is removed."""

    kind: str
    owner: str
    key: str = "url"

    def apply(self, entries: Sequence[NodeEntry], *, now: datetime) -> list[str]:
        """Write the listed nodes, remove those that have left, and return a sentence for each that was not written."""
        problems = []
        for batch in batches(entries, NODES_PER_LOCK):
            problems += self._apply_batch(batch, now)
        listed = Names(entry.document["name"] for entry in entries)
        for node_ids in batches((node.pk for node in self.stored() if node.name not in listed), NODES_PER_LOCK):
            with generations.fleet_lock():
                for node in Node.objects.filter(pk__in=node_ids):
                    if self.owner_of(node) == self.owner:
                        with suppress(Conflict):  # A node stays while it has jobs from before it was mirrored.
                            inventory.remove_node(node=node)
        return problems

    def of_kind(self) -> Iterable[Node]:
        """Return at least the nodes that have a source of this kind, with only their names and sources loaded."""
        return Node.objects.filter(sources__icontains=self.kind).only("name", "sources").order_by()

    def stored(self) -> list[Node]:
        return [node for node in self.of_kind() if self.owner_of(node) == self.owner]

    def owner_of(self, node: Node) -> str | None:
        """Return the cluster that a node's source names, which may be empty, or None if it has no such source."""
        return next((source.get(self.key, "") for source in node.sources if source["kind"] == self.kind), None)

    def record_error(self, error: str, nodes: Iterable[Node] | None = None) -> None:
        """Show an error on these nodes, or on all of the cluster's. Their last state stays, and goes stale."""
        failing = self.stored() if nodes is None else nodes
        record_mirrors(states={node.pk: MirrorState(self.kind, error=error) for node in failing})

    def _apply_batch(self, entries: list[NodeEntry], now: datetime) -> list[str]:
        try:
            validated = validate(ImportContents(entries))
            return apply_plan(lambda: self._plan_own_nodes(validated), now=now).notes
        except HeadroomError as error:
            if len(entries) > 1:  # One invalid node must not hold up the others.
                return [problem for entry in entries for problem in self._apply_batch([entry], now)]
            nodes = Node.all_named([entries[0].document["name"]]).values()
            self.record_error(error.detail, [node for node in nodes if self.owner_of(node) == self.owner])
            return [error.detail]

    def _plan_own_nodes(self, validated: ValidatedContents) -> ImportPlan:
        """Return the plan for the nodes that are new or belong to this cluster, with a note for each of the others.

        An import leaves a source that names no cluster, and the mirror takes over such a node.
        """
        own = ImportPlan()
        for change in plan(validated).nodes:
            node = change.after
            if change.before is None or self.owner_of(change.before) in (self.owner, ""):
                node.sources = [
                    source | {self.key: self.owner} if source["kind"] == self.kind else source
                    for source in node.sources
                ]
                own.nodes.append(change)
            else:
                own.notes.append(f"{node.name} is not mirrored, since a node of that name did not come from it.")
        return own

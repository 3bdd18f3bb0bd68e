"""Shows and edits nodes in the admin. Every change goes through `nodes.inventory`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect

from headroom.common import units
from headroom.core.consequences import ProposedChange
from headroom.core.forms import outdated
from headroom.core.forms.admin_pages import admin_page
from headroom.core.forms.drafts import pop_draft
from headroom.core.forms.model_admin import GuardedAdmin
from nodes import generations, inventory
from nodes.admin.editor import NodeEditor
from nodes.models import Node
from nodes.search import matching, search_text
from nodes.sources.registry import kind_of


@admin.register(Node)
class NodeAdmin(GuardedAdmin):
    list_display = ["name", "state_and_reason", "size", "labelled", "read_from"]
    list_filter = ["state"]
    search_fields = ["name", "labels"]
    actions = ["drain", "reopen"]
    deletion_note = "A node’s measurements go with it. Its ended jobs and its changes stay."

    def get_search_results(self, request: HttpRequest, nodes: QuerySet[Node], text: str) -> tuple[QuerySet[Node], bool]:
        """Read the search as the Fleet page does."""
        if not text.strip():
            return nodes, False
        rows = list(Node.objects.values_list("pk", "name", "labels"))
        found = matching(text, [search_text(name, labels) for _, name, labels in rows])
        return nodes.filter(pk__in=[rows[index][0] for index in found]), False

    @admin.display(description="state", ordering="state")
    def state_and_reason(self, node: Node) -> str:
        return node.get_state_display() + (f": {node.drain_reason}" if node.drain_reason else "")

    @admin.display(description="capacity")
    def size(self, node: Node) -> str:
        return units.describe_all(node.capacity) or "Not known yet"

    @admin.display(description="labels")
    def labelled(self, node: Node) -> str:
        first = [f"{key}={value}" for key, value in node.labels.items()][:3]
        return ", ".join(first) + (f" and {len(node.labels) - 3} more" if len(node.labels) > 3 else "")

    @admin.display(description="sources")
    def read_from(self, node: Node) -> str:
        return ", ".join(kind_of(source).title for source in node.sources)

    @admin.action(description="Drain: take no new jobs")
    def drain(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        self._set_state(request, nodes, Node.State.DRAINING)

    @admin.action(description="Open: take new jobs")
    def reopen(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        self._set_state(request, nodes, Node.State.OPEN)

    def _set_state(self, request: HttpRequest, nodes: QuerySet[Node], state: str) -> None:
        selected = nodes.count()
        changed = [inventory.change_node(node=node, state=state) for node in nodes.exclude(state=state)]
        self.report_state(request, state, changed=len(changed), selected=selected)

    def changeform_view(
        self, request: HttpRequest, object_id: str | None = None, *args: Any, **options: Any
    ) -> HttpResponse:
        # Under the lock, nobody changes the node between the merge and the save.
        with generations.fleet_lock() if request.POST else nullcontext():
            node = self.get_object(request, object_id) if object_id else Node()
            if node is None and request.POST:
                return self.add_again(request)
            if node is None:
                raise Http404
            editor = NodeEditor(node, request.POST or pop_draft(request))
            saved = editor.save(request) if request.POST else None
        if saved:
            messages.success(request, f"{saved.name} was saved.")
            if editor.baseline.outdated:
                messages.info(request, outdated.KEPT)
            return redirect("admin:nodes_node_add") if "another" in request.POST else redirect("node", saved.name)
        return admin_page(
            request,
            "admin/nodes/node/editor.html",
            node.name or "Add a node",
            opts=self.opts,
            original=node if object_id else None,
            editor=editor,
        )

    def deletion_warnings(self, request: HttpRequest, nodes: Sequence[Node]) -> list[str]:
        return ProposedChange(deleted=nodes).warnings()

    def deletion_refusals(self, nodes: Sequence[Node]) -> list[str]:
        busy = Node.objects.filter(pk__in=[node.pk for node in nodes], jobs__state="running").distinct()
        return [f"{node.name} has running jobs. Drain it and let them end first." for node in busy]

    def delete_queryset(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        for node in nodes:
            inventory.remove_node(node=node)

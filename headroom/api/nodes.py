"""Serves nodes, with what is available on them and their limits."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from django.http import Http404
from django.utils import timezone
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from headroom.accounts.access import AccessLevel, Caller, RolePermission
from headroom.api.limits import LimitsQuerySerializer, LimitsSerializer, limits_reply
from headroom.api.node_serializers import (
    ClearSerializer,
    NodeDetailSerializer,
    node_reply,
)
from headroom.core.consequences import Consequence, ProposedChange
from headroom.core.errors import Forbidden
from jobs.fleet_view import viewing
from nodes import inventory, readings
from nodes.models import Node
from nodes.source_urls import mask_sources
from nodes.sources.agent import AGENT
from nodes.sources.registry import Source

NEW_NODE = NodeDetailSerializer()
NODE_CHANGES = NodeDetailSerializer(partial=True)


class RoleOrOwnAgent(RolePermission):
    """An agent may look its node up, register it and add itself as a source. The view checks what it sends."""

    def has_permission(self, request: Any, view: Any) -> bool:
        own = Caller.of(request).agent_of
        if own and view.action in ("create", "retrieve", "partial_update"):
            return Node.same_name(view.kwargs.get("name", own), own)
        return super().has_permission(request, view)


class NodeViewSet(GenericViewSet):
    queryset = Node.objects.all()
    serializer_class = NodeDetailSerializer
    permission_classes = [RoleOrOwnAgent]
    lookup_field = "name"
    lookup_value_regex = "[^/]+"
    ordering = "name"
    to_read = AccessLevel.PUBLIC

    def get_object(self) -> Node:
        return Node.named_or_404(self.kwargs["name"])

    def list(self, request: Request) -> Response:
        """List the nodes by name."""
        return self.get_paginated_response(self._replies(self.paginate_queryset(self.get_queryset()) or []))

    def retrieve(self, request: Request, name: str) -> Response:
        """Return a node."""
        return self._reply(self.get_object())

    @extend_schema(responses={201: NodeDetailSerializer})
    def create(self, request: Request) -> Response:
        """Add a node. Capacity that is not given comes from its sources."""
        fields = NEW_NODE.run_validation(request.data)
        self._restrict_agent(fields, sources=[])
        warnings = inventory.proposed_change(node=None, **fields).consequences()
        return self._reply(inventory.add_node(**fields), 201, warnings=warnings)

    @extend_schema(responses={200: NodeDetailSerializer, 409: OpenApiResponse(description="It has just been deleted.")})
    def partial_update(self, request: Request, name: str) -> Response:
        """Replace each field that is named."""
        node = self.get_object()
        fields = NODE_CHANGES.run_validation(request.data)
        self._restrict_agent(fields, sources=mask_sources(node.sources))
        if "declared" in request.data and "capacity" in fields and fields.get("sources", node.sources):
            # This is a reply sent back. What it only repeats from the sources goes on following them.
            reported = {name: amount for name, amount in node.discovered.items() if name not in node.declared}
            fields["capacity"] = {name: size for name, size in fields["capacity"].items() if size != reported.get(name)}
        warnings = inventory.proposed_change(node=node, **fields).consequences()
        return self._reply(inventory.change_node(node=node, **fields), warnings=warnings)

    @extend_schema(responses={200: NodeDetailSerializer, 409: OpenApiResponse(description="It has running jobs.")})
    def destroy(self, request: Request, name: str) -> Response:
        """Delete a node and its history. Its ended jobs stay. The reply is the node as it was."""
        node = self.get_object()
        reply = self._reply(node, warnings=ProposedChange(deleted=[node]).consequences())
        inventory.remove_node(node=node)
        return reply

    @extend_schema(parameters=[LimitsQuerySerializer], responses=LimitsSerializer)
    @action(detail=True)
    def limits(self, request: Request, name: str) -> Response:
        """Return the extremes over the caller's legal requests on this node when it is empty, and their rules."""
        node = self.get_object()
        query = LimitsQuerySerializer().run_validation(request.query_params.dict())
        with viewing(timezone.now()) as fleet:
            if (spec := fleet.node_with_id(node.pk)) is None:
                raise Http404
            return Response(limits_reply(fleet, spec, fleet.subject(Caller.of(request).name, **query)))

    @extend_schema(request=ClearSerializer, responses={200: NodeDetailSerializer})
    @action(detail=True, methods=["post"], to_read=AccessLevel.VIEW)
    def clear(self, request: Request, name: str) -> Response:
        """Forget that cards or resources were seen in use outside jobs, until a sample measures them again."""
        node = self.get_object()
        readings.clear_use(node=node, **ClearSerializer().run_validation(request.data))
        return self._reply(node)

    def _restrict_agent(self, fields: dict[str, Any], sources: Sequence[Source]) -> None:
        """Keep an agent's token from being a way to change limits, or to make the worker fetch a URL."""
        if own := Caller.of(self.request).agent_of:
            added = [source for source in fields.get("sources", []) if source not in sources]
            dropped = [source for source in sources if source not in fields.get("sources", sources)]
            registers = not dropped and all(source == {"kind": AGENT.name} for source in added)
            is_own = Node.same_name(fields.get("name", own), own)
            if not is_own or not registers or fields.keys() - {"name", "sources", "capacity"}:
                raise Forbidden(f"This token only registers {own}, with its capacity and itself as a source.")
            if "capacity" in fields and self.action != "create":
                raise Forbidden("An agent reports capacity in its samples.", attr="capacity")

    def _replies(self, nodes: Sequence[Node]) -> Sequence[dict[str, Any]]:
        with viewing(timezone.now()) as fleet:
            found = [(node, fleet.node_status(spec)) for node in nodes if (spec := fleet.node_with_id(node.pk))]
        caller = Caller.of(self.request)
        viewer = caller.may(AccessLevel.VIEW)
        return [node_reply(node, status, public=caller.user is None, names_people=viewer) for node, status in found]

    def _reply(self, node: Node, status: int = 200, *, warnings: Sequence[Consequence] = ()) -> Response:
        for reply in self._replies([node]):
            return Response(reply | {"warnings": [asdict(warning) for warning in warnings]}, status)
        raise Http404

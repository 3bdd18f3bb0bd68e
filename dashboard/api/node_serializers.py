"""A node with all that the engine knows about it."""

from typing import Any

from drf_spectacular.utils import extend_schema_serializer
from rest_framework import serializers

from jobs import rows
from jobs.engine.status import CardStatus, NodeStatus
from nodes.fields import AmountsField
from nodes.models import Node
from nodes.serializers import NodeSerializer
from nodes.sources import mask_sources
from nodes.units import GPU, RAM, bare, bare_all
from policies.rules.sentences import stranded_cause


class CardSerializer(serializers.Serializer):
    index = serializers.IntegerField()
    uuid = serializers.CharField(allow_null=True)
    allocated = serializers.FloatField(help_text="From 0 to 1.")
    util = serializers.FloatField(allow_null=True)
    memory = serializers.FloatField(allow_null=True, help_text="GiB in use.")
    unbooked = serializers.BooleanField(help_text="Somebody is using it without a job.")


class PoolsSerializer(serializers.Serializer):
    mid = AmountsField(allow_null=True)
    batch = AmountsField(allow_null=True)


@extend_schema_serializer(component_name="Node")
class NodeDetailSerializer(NodeSerializer):
    """Validates a node, and describes what `node_reply` gives. A reply can be sent back: the rest is read-only."""

    declared = AmountsField(read_only=True, help_text="The part of `capacity` that an operator gave.")
    discovered = AmountsField(read_only=True)
    allocatable = AmountsField(read_only=True)
    allocated = AmountsField(read_only=True)
    free = AmountsField(read_only=True)
    over = AmountsField(read_only=True)
    used = AmountsField(read_only=True)
    sampled_at = serializers.DateTimeField(read_only=True, allow_null=True)
    stale = serializers.BooleanField(read_only=True)
    error = serializers.CharField(read_only=True, allow_null=True)
    mirrored = serializers.BooleanField(read_only=True)
    cards = CardSerializer(many=True, read_only=True)
    stranded_gpus = serializers.FloatField(read_only=True)
    stranded_cause = serializers.CharField(read_only=True, allow_null=True)
    pools = PoolsSerializer(read_only=True)


def node_reply(node: Node, status: NodeStatus, *, public: bool) -> dict[str, Any]:
    stranded, measured = status.stranded, status.measured
    return {
        "name": node.name,
        "capacity": bare_all(node.capacity),
        "reserved": bare_all(node.reserved),
        "overcommit": node.overcommit,
        "overhead": bare_all(node.overhead),
        "labels": node.labels,
        "state": node.state,
        "sources": [{"kind": source["kind"]} for source in node.sources] if public else mask_sources(node.sources),
        "declared": bare_all(node.declared),
        "discovered": bare_all(node.discovered),
        "allocatable": bare_all(status.host.allocatable),
        "allocated": bare_all(status.allocated),
        "free": bare_all(status.free),
        "over": bare_all(status.over),
        "used": bare_all(measured.used),
        "sampled_at": rows.moment(measured.at),
        "stale": status.stale,
        "error": measured.error or None,
        "mirrored": status.host.mirrored,
        "cards": [_card(card) for card in status.cards],
        "stranded_gpus": bare(GPU, stranded.gpu),
        "stranded_cause": stranded_cause(stranded.short) if stranded.gpu else None,
        "pools": {
            tier: pool and {name: bare(name, part.size) for name, part in pool.items()}
            for tier, pool in status.pools.items()
        },
    }


def _card(card: CardStatus) -> dict[str, Any]:
    return {
        "index": card.index,
        "uuid": card.uuid,
        "allocated": bare(GPU, card.allocated),
        "util": card.util,
        "memory": None if card.memory is None else bare(RAM, card.memory),
        "unbooked": card.unbooked,
    }

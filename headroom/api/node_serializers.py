"""Describes a node as the API takes and gives it."""

from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema_serializer, inline_serializer
from rest_framework import serializers

from headroom.common.samples import MAX_CARDS
from headroom.common.units import GPU, RAM, bare, bare_all
from headroom.core.rest.serializers import BoundedListField, StrictSerializer
from jobs import rows
from jobs.scheduler.records import Unavailable
from jobs.scheduler.reports.node_status import CardStatus, NodeStatus
from nodes.fields import AmountsField
from nodes.maintenance import WindowRequestSerializer
from nodes.models import Node
from nodes.readings import OUTSIDE_RESOURCES
from nodes.serializers import NodeSerializer
from nodes.source_urls import mask_sources
from policies.rules.sentences import stranded_cause
from policies.serializers import FindingSerializer

CAUSE_HELP: dict[str, str] = {
    Unavailable.BOOKED: "Held by jobs.",
    Unavailable.NODE_CLOSED: "Free on a node that is draining, in maintenance, down, stale or of unknown size.",
    Unavailable.CARD_ABSENT: "Declared cards that the driver does not list.",
    Unavailable.CARD_IN_USE: "Cards in use without a job.",
    Unavailable.STRANDED: "GPUs that no legal job could take.",
    Unavailable.USED_OUTSIDE: "RAM or disk in use that no job booked.",
}


class ProcessSerializer(serializers.Serializer):
    pid = serializers.IntegerField()
    user = serializers.CharField(allow_null=True, help_text="Its Unix user.")
    name = serializers.CharField(allow_null=True, help_text="Its program.")
    memory = serializers.FloatField(allow_null=True, help_text="GiB of the card's memory.")
    util = serializers.FloatField(allow_null=True, help_text="The part of the time that it kept the card busy.")
    job = serializers.IntegerField(allow_null=True, help_text="The job that it belongs to, where that is known.")
    intruder = serializers.BooleanField(help_text="It uses the card without a job, or uses somebody else's card.")


class CardSerializer(serializers.Serializer):
    index = serializers.IntegerField()
    uuid = serializers.CharField(allow_null=True)
    model = serializers.CharField(allow_null=True)
    memory_total = serializers.FloatField(allow_null=True, help_text="GiB, as its driver reports.")
    gpu_memory = serializers.IntegerField(allow_null=True, help_text="GB, as on the box and as jobs ask for it.")
    allocated = serializers.FloatField(help_text="From 0 to 1.")
    util = serializers.FloatField(allow_null=True)
    memory = serializers.FloatField(allow_null=True, help_text="GiB in use.")
    unbooked = serializers.BooleanField(help_text="Somebody is using it without a job.")
    processes = ProcessSerializer(many=True, required=False, help_text="Absent if unknown, and for strangers.")


class PoolsSerializer(serializers.Serializer):
    mid = AmountsField(allow_null=True)
    batch = AmountsField(allow_null=True)


class ClearSerializer(StrictSerializer):
    """Without either field, everything on the node is cleared."""

    cards = BoundedListField(
        child=serializers.IntegerField(), required=False, max_length=MAX_CARDS, help_text="The cards' indexes."
    )
    resources = BoundedListField(
        child=serializers.ChoiceField(OUTSIDE_RESOURCES), required=False, max_length=len(OUTSIDE_RESOURCES)
    )


@extend_schema_serializer(component_name="Node")
class NodeDetailSerializer(NodeSerializer):
    """A reply can be sent back as a request, since its read-only fields are ignored."""

    declared = AmountsField(read_only=True, help_text="The part of `capacity` that an operator gave.")
    discovered = AmountsField(read_only=True)
    allocatable = AmountsField(read_only=True)
    allocated = AmountsField(read_only=True)
    available = AmountsField(read_only=True, help_text="What new jobs could really be given now.")
    unavailable = inline_serializer(
        "Unavailable",
        {cause.value: AmountsField(help_text=CAUSE_HELP[cause]) for cause in Unavailable},
        read_only=True,
        help_text="Where the rest of `allocatable` went. Amounts that are zero are left out.",
    )
    free = AmountsField(read_only=True, help_text="`allocatable` less `allocated`.")
    over = AmountsField(read_only=True)
    used = AmountsField(read_only=True)
    used_outside = AmountsField(read_only=True, help_text="The use that no job booked, as last measured.")
    sampled_at = serializers.DateTimeField(read_only=True, allow_null=True)
    stale = serializers.BooleanField(read_only=True)
    error = serializers.CharField(read_only=True, allow_null=True)
    mirrored = serializers.BooleanField(read_only=True)
    cards = CardSerializer(many=True, read_only=True)
    absent_cards = serializers.ListField(
        child=serializers.IntegerField(), read_only=True, help_text="Indexes of cards that the driver does not list."
    )
    stranded_gpus = serializers.FloatField(read_only=True)
    stranded_cause = serializers.CharField(read_only=True, allow_null=True)
    maintenance = WindowRequestSerializer(many=True, read_only=True, help_text="Its windows that are not over.")
    pools = PoolsSerializer(read_only=True)
    warnings = FindingSerializer(many=True, read_only=True, help_text="What else this request's change does.")


def node_reply(node: Node, status: NodeStatus, *, public: bool, names_people: bool) -> dict[str, Any]:
    return {
        "name": node.name,
        "capacity": bare_all(node.capacity),
        "reserved": bare_all(node.reserved),
        "overcommit": node.overcommit,
        "overhead": bare_all(node.overhead),
        "labels": node.all_labels,
        "state": node.state,
        "drain_reason": "" if public else node.drain_reason,
        "sources": [{"kind": source["kind"]} for source in node.sources] if public else mask_sources(node.sources),
        "declared": bare_all(node.declared),
        "discovered": bare_all(node.discovered),
        "allocatable": bare_all(status.spec.allocatable),
        "allocated": bare_all(status.allocated),
        "available": bare_all(status.availability.available),
        "unavailable": {cause: bare_all(status.availability.unavailable.get(cause, {})) for cause in Unavailable},
        "free": bare_all(status.free),
        "over": bare_all(status.over),
        "used": bare_all(status.metrics.used),
        "used_outside": {} if status.spec.mirrored else bare_all(status.metrics.outside),
        "sampled_at": rows.moment(status.metrics.at),
        "stale": status.stale,
        "error": status.error(private=not public) or None,
        "mirrored": status.spec.mirrored,
        "cards": [_card(card) | (_processes(card) if names_people else {}) for card in status.cards],
        "absent_cards": [card.index for card in status.absent_cards],
        "stranded_gpus": bare(GPU, status.stranded.gpu),
        "stranded_cause": stranded_cause(status.stranded.short) if status.stranded.gpu else None,
        "maintenance": [
            {
                "id": window.id,
                "from": rows.moment(window.starts_at),
                "to": rows.moment(window.ends_at),
                "reason": "" if public else window.reason,
            }
            for window in status.spec.maintenance
            if window.ends_at > timezone.now().timestamp()
        ],
        "warnings": [],
        "pools": {
            tier: pool and {name: bare(name, part.size) for name, part in pool.items()}
            for tier, pool in status.pools.items()
        },
    }


def _card(card: CardStatus) -> dict[str, Any]:
    return {
        "index": card.index,
        "uuid": card.uuid,
        "model": card.type.model or None,
        "memory_total": bare(RAM, card.type.memory) or None,
        "gpu_memory": card.type.gigabytes or None,
        "allocated": bare(GPU, card.allocated),
        "util": card.util,
        "memory": None if card.memory is None else bare(RAM, card.memory),
        "unbooked": card.unbooked,
    }


def _processes(card: CardStatus) -> dict[str, Any]:
    if card.processes is None:
        return {}
    return {"processes": [each.document() | {"intruder": each in card.intruders} for each in card.processes]}

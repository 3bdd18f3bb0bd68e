"""A node with all that the engine knows about it."""

from typing import Any

from rest_framework import serializers

from jobs import rows
from jobs.engine.allowance import Allowance, CapUse
from jobs.engine.status import CardStatus, NodeStatus
from nodes import units
from nodes.fields import AmountsField
from nodes.models import Node
from nodes.serializers import NodeSerializer
from nodes.sources import mask_sources
from nodes.units import GPU, RAM, bare, bare_all
from policies.rules.caps import Per
from policies.rules.policy import MODES
from policies.rules.scope import TIERS
from policies.rules.sentences import chain_sentences, sentence, sentences, stranded_cause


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


class LimitsQuerySerializer(serializers.Serializer):
    app = serializers.CharField(required=False, allow_blank=True, max_length=200)
    tier = serializers.ChoiceField(TIERS, required=False)

    def to_internal_value(self, data: Any) -> Any:
        """A blank parameter, as a form or a dashboard's unset variable sends it, is one left out."""
        return super().to_internal_value({key: value for key, value in data.items() if value})


class LimitSerializer(serializers.Serializer):
    min = serializers.FloatField(allow_null=True, help_text="Null when no request is legal on this node.")
    max = serializers.FloatField(allow_null=True)
    min_rules = serializers.ListField(child=serializers.CharField(), help_text="The chain of rules behind `min`.")
    max_rules = serializers.ListField(child=serializers.CharField())


class PolicyRulesSerializer(serializers.Serializer):
    name = serializers.CharField()
    mode = serializers.ChoiceField(MODES)
    sentences = serializers.ListField(child=serializers.CharField())


class CapUseSerializer(serializers.Serializer):
    policy = serializers.CharField()
    per = serializers.ChoiceField([per.value for per in Per])
    holder = serializers.CharField(allow_null=True, help_text="The caller, or one of the caller's groups.")
    resource = serializers.CharField(allow_null=True, help_text="Null for a limit on the number of jobs.")
    limit = serializers.FloatField()
    used = serializers.FloatField()
    sentence = serializers.CharField()


class LimitsSerializer(serializers.Serializer):
    resources = serializers.DictField(child=LimitSerializer())
    max_duration = serializers.IntegerField(allow_null=True)
    skus = serializers.DictField(child=AmountsField())
    caps = CapUseSerializer(many=True)
    policies = PolicyRulesSerializer(many=True)


def limits_reply(node: Node, allowance: Allowance, uses: list[CapUse]) -> dict[str, Any]:
    terms = allowance.terms
    resources: dict[str, dict[str, Any]] = {
        name: {"min": None, "max": None, "min_rules": [], "max_rules": []} for name in units.ordered(node.capacity)
    }
    for name, limit in allowance.limits.items():
        resources[name] = {
            "min": bare(name, limit.min),
            "max": bare(name, limit.max),
            "min_rules": chain_sentences(limit.min_why),
            "max_rules": chain_sentences(limit.max_why),
        }
    return {
        "resources": resources,
        "max_duration": terms.max_duration,
        "skus": {name: bare_all(amounts) for name, amounts in terms.skus.items()},
        "caps": [_cap_use(use) for use in uses],
        "policies": [
            {"name": ruleset.name, "mode": ruleset.mode, "sentences": sentences(ruleset)}
            for ruleset in (*terms.rulesets, *allowance.advice.rulesets)
        ],
    }


def _cap_use(use: CapUse) -> dict[str, Any]:
    cap = use.cap
    limit, used = (bare(cap.resource, amount) if cap.resource else amount for amount in (use.limit, use.used))
    about = {"policy": cap.policy, "per": cap.per.value, "holder": use.holder or None, "resource": cap.resource}
    return about | {"limit": limit, "used": used, "sentence": sentence(cap)}

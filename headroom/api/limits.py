"""Serves what the caller may ask for, as numbers and in words: on one node, or on each kind of node."""

from collections.abc import Iterable
from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_serializer, inline_serializer
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller
from headroom.common.units import bare, bare_all
from headroom.core.rest.serializers import QuerySerializer
from jobs.fleet_view import FleetView, view_each, viewing
from jobs.scheduler.reports.node_limits import NodeLimits, QuotaStatus
from nodes.fields import AmountsField
from nodes.records import NodeSpec
from policies.rules.kinds import max_ahead, max_idle, max_queued
from policies.rules.kinds.quotas import Count, Per
from policies.rules.limits import size_numbers
from policies.rules.node_classes import NodeClass
from policies.rules.node_size import NodeSize
from policies.rules.policy import MODES, Ruleset
from policies.rules.rule import ValueRule
from policies.rules.scope import TIERS, Subject


class LimitsQuerySerializer(QuerySerializer):
    app = serializers.CharField(required=False, allow_blank=True, max_length=200)
    tier = serializers.ChoiceField(TIERS, required=False)


class FleetLimitsQuerySerializer(LimitsQuerySerializer):
    node = serializers.CharField(required=False, max_length=253, help_text="Only this node.")


class LimitSerializer(serializers.Serializer):
    min = serializers.FloatField(allow_null=True, help_text="Null when no request is legal on this node.")
    max = serializers.FloatField(allow_null=True)
    step = serializers.FloatField(allow_null=True, help_text="The amount is a multiple of this.")
    min_rules = serializers.ListField(child=serializers.CharField(), help_text="The chain of rules behind `min`.")
    max_rules = serializers.ListField(child=serializers.CharField())


class RatioSerializer(serializers.Serializer):
    """It binds a job that has some of `per`."""

    resource = serializers.CharField()
    per = serializers.CharField()
    min = serializers.FloatField(allow_null=True, help_text="Null for no bound.")
    max = serializers.FloatField(allow_null=True)


class CeilingSerializer(serializers.Serializer):
    """A job takes at most `base` of `resource`, plus `each` for each unit of `per`."""

    resource = serializers.CharField()
    per = serializers.CharField()
    base = serializers.FloatField()
    each = serializers.FloatField()
    always = serializers.BooleanField(help_text="It binds a job with none of `per` too.")


class PolicyRulesSerializer(serializers.Serializer):
    name = serializers.CharField()
    mode = serializers.ChoiceField(MODES)
    sentences = serializers.ListField(child=serializers.CharField())


@extend_schema_serializer(component_name="CapUse")
class QuotaStatusSerializer(serializers.Serializer):
    policy = serializers.CharField()
    per = serializers.ChoiceField([per.value for per in Per])
    holder = serializers.CharField(allow_null=True, help_text="The caller, or one of the caller's groups.")
    model = serializers.CharField(required=False, help_text="The card model, for a quota per `user_on_model`.")
    resource = serializers.CharField(allow_null=True, help_text="Null for a limit on the number of jobs.")
    count = serializers.ChoiceField(
        [count.value for count in Count], required=False, help_text="Which jobs such a limit counts."
    )
    limit = serializers.FloatField()
    used = serializers.FloatField()
    sentence = serializers.CharField()


class RuleNumbersSerializer(serializers.Serializer):
    resources = serializers.DictField(child=LimitSerializer(), help_text="A job may have none of any other resource.")
    ratios = RatioSerializer(many=True, help_text="Of `resource` per unit of `per`, as they come out on this node.")
    with_any = RatioSerializer(many=True, help_text="Of `resource` in all, however much of `per` the job has.")
    ceilings = CeilingSerializer(many=True, help_text="They keep something for what the job leaves, such as idle GPUs.")
    only_sizes = serializers.ListField(child=AmountsField(), allow_null=True, help_text="A job must be one of these.")
    max_duration = serializers.IntegerField(allow_null=True)
    max_ahead = serializers.IntegerField(allow_null=True)
    max_idle = serializers.IntegerField(allow_null=True)
    max_queued = serializers.IntegerField(allow_null=True)


class LimitsSerializer(RuleNumbersSerializer):
    warn = RuleNumbersSerializer(allow_null=True, help_text="Of the policies in warn mode, which refuse nothing.")
    skus = serializers.DictField(child=AmountsField())
    caps = QuotaStatusSerializer(many=True)
    policies = PolicyRulesSerializer(many=True)
    apps = serializers.ListField(child=serializers.CharField(), help_text="Other rules apply with one of these apps.")


class ClassLimitsSerializer(LimitsSerializer):
    nodes = serializers.ListField(child=serializers.CharField(), help_text="Of one policy and, within 3%, one size.")
    node = serializers.CharField(help_text="The limits are those of this one, the smallest.")
    mirrored = serializers.BooleanField()


class FleetLimitsView(APIView):
    to_read = AccessLevel.PUBLIC

    @extend_schema(
        operation_id="list_limits",
        parameters=[FleetLimitsQuerySerializer],
        responses=inline_serializer("FleetLimits", {"results": ClassLimitsSerializer(many=True)}),
    )
    def get(self, request: Request) -> Response:
        """Return the caller's limits on each kind of node, the most common kind first. It is not paged."""

        def reply(fleet: FleetView, alike: NodeClass) -> dict[str, Any] | None:
            node = fleet.node_with_id(min(alike.nodes, key=lambda node: sum(node.allocatable.values())).id)
            if node is None:
                return None
            about = {"nodes": [each.name for each in alike.nodes], "node": node.name, "mirrored": node.mirrored}
            return about | limits_reply(fleet, node, subject)

        query = FleetLimitsQuerySerializer().run_validation(request.query_params.dict())
        name = query.pop("node", "")
        with viewing(timezone.now()) as fleet:
            subject = fleet.subject(Caller.of(request).name, **query)
            named = fleet.node_named(name)
            if name and not named:
                raise NotFound(f"There is no node named {name}.")
            classes = (NodeClass((named,)),) if named else fleet.similar_size_classes(subject)
        replies = view_each(reply, classes, timezone.now())
        return Response({"results": list(filter(None, replies))})


def limits_reply(fleet: FleetView, node: NodeSpec, subject: Subject) -> dict[str, Any]:
    limits = fleet.node_limits(node, subject)
    warn_rulesets = limits.warn_policy.rulesets
    numbers = _numbers(node, limits)
    return numbers | {
        "max_ahead": numbers["max_ahead"] if numbers["max_ahead"] is not None else max_ahead.DEFAULT.value,
        "warn": _numbers(node, fleet.warn_limits(node, subject)) if warn_rulesets else None,
        "skus": {name: bare_all(amounts) for name, amounts in limits.policy.skus.items()},
        "caps": [_quota(status) for status in fleet.quota_statuses(node, subject)],
        "policies": [
            {"name": ruleset.name, "mode": ruleset.mode, "sentences": ruleset.sentences(NodeSize.of(node.allocatable))}
            for ruleset in (*limits.policy.rulesets, *warn_rulesets)
        ],
        "apps": fleet.apps_with_own_rules(node, subject),
    }


def _numbers(node: NodeSpec, limits: NodeLimits) -> dict[str, Any]:
    kinds = (max_ahead.MaxAhead, max_idle.MaxIdle, max_queued.MaxQueued)
    return {
        **size_numbers(limits.region, limits.ranges, node.capacity),
        "max_duration": limits.policy.max_duration,
        **{kind.key: _tightest(kind, limits.policy.rulesets) for kind in kinds},
    }


def _tightest(kind: type[ValueRule], rulesets: Iterable[Ruleset]) -> int | None:
    return min((rule.value for ruleset in rulesets for rule in ruleset.rules_of(kind)), default=None)


def _quota(status: QuotaStatus) -> dict[str, Any]:
    quota = status.quota
    limit, used = (bare(quota.resource, amount) if quota.resource else amount for amount in (status.limit, status.used))
    return {
        "policy": quota.policy,
        "per": quota.per.value,
        "holder": status.holder or None,
        **({} if quota.model is None else {"model": quota.model}),
        "resource": quota.resource,
        **({} if quota.resource else {"count": quota.count.value}),
        "limit": limit,
        "used": used,
        "sentence": quota.sentence(),
    }

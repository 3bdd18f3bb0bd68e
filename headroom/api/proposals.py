"""Serves the runs that give advice: which limits to set, and which server to add."""

from rest_framework import serializers

from headroom.api.replays import (
    JobFiguresSerializer,
    PlayedRunSerializer,
    ReplaySerializer,
    RunViewSet,
    run_schema,
)
from jobs.models import ReplayRun
from jobs.replays.purchases import MAX_KINDS
from jobs.replays.serializers import RunRequestSerializer


class PayerSerializer(serializers.Serializer):
    user = serializers.CharField()
    jobs = serializers.IntegerField()
    delay_mean = serializers.FloatField(help_text="The user's jobs end this many seconds later, on average.")


class GainSerializer(serializers.Serializer):
    saved_hours = serializers.FloatField(help_text="The waiting saved, less `longer_hours`.")
    share = serializers.FloatField(help_text="That, as a share of the baseline's waiting.")
    resized = serializers.IntegerField(help_text="Jobs that get another size than in the baseline.")
    refused = serializers.IntegerField(help_text="Jobs that run only in the baseline.")
    longer_hours = serializers.FloatField(help_text="How much longer the resized jobs run.")
    payers = PayerSerializer(many=True, help_text="The users who lose most.")


class TriedPoliciesSerializer(GainSerializer):
    policies = serializers.ListField(child=serializers.DictField())
    sentences = serializers.ListField(child=serializers.CharField())
    verdict = serializers.CharField(help_text="offered, helps, no_gain, noise, refuses, starves or did_not_hold.")
    reason = serializers.CharField()
    wait_mean = serializers.FloatField()
    stranded_gpu_hours = serializers.FloatField()


class ProposalSerializer(ReplaySerializer):
    """All but `candidates` is about the last third of the period. Without policies, the scenario is the baseline."""

    policies = serializers.ListField(
        child=serializers.DictField(), required=False, help_text="Documents for `POST policies/`, if any help."
    )
    conclusion = serializers.CharField(required=False, help_text="What they gain and cost, or why nothing helps.")
    split_at = serializers.DateTimeField(required=False, help_text="The last third begins at this time.")
    gain = GainSerializer(required=False, allow_null=True)
    candidates = TriedPoliciesSerializer(many=True, required=False, help_text="As tried on the first two thirds.")


class AddedServerSerializer(JobFiguresSerializer):
    waits = None  # type: ignore[assignment]
    like = serializers.CharField(help_text="A node of this kind, for `add_nodes`.")
    description = serializers.CharField()
    count = serializers.IntegerField(help_text="How many nodes are of this kind today.")
    saved_hours = serializers.FloatField(help_text="The waiting saved, over the jobs that run with it and without.")
    share = serializers.FloatField(help_text="That, as a share of their waiting.")
    enabled = serializers.IntegerField(help_text="Jobs that run only with it.")
    stranded_gpu_hours = serializers.FloatField()


class PurchaseSerializer(PlayedRunSerializer):
    """A run has the fields of its result once it is done."""

    conclusion = serializers.CharField(required=False)
    servers = AddedServerSerializer(many=True, required=False, help_text="One more of each kind, best first.")
    kinds_left_out = serializers.IntegerField(
        required=False, help_text=f"Only the {MAX_KINDS} kinds whose jobs waited longest are tried."
    )


@run_schema(RunRequestSerializer, ProposalSerializer)
class ProposalViewSet(RunViewSet):
    kind = ReplayRun.Kind.PROPOSAL


@run_schema(RunRequestSerializer, PurchaseSerializer)
class PurchaseViewSet(RunViewSet):
    kind = ReplayRun.Kind.PURCHASE

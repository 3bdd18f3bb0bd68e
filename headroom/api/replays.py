"""Serves replays, and has what every kind of run shares."""

from typing import Any

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from headroom.accounts.access import AccessLevel, Caller
from jobs.models import ReplayRun
from jobs.replays import runs
from jobs.replays.serializers import ReplayRequestSerializer, RunRequestSerializer
from policies.serializers import FindingSerializer


class RunSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    state = serializers.CharField(help_text="waiting, running, done, failed or cancelled.")
    progress = serializers.FloatField(help_text="From 0 to 1.")
    error = serializers.CharField(allow_blank=True, help_text="Why it failed.")
    author = serializers.CharField(allow_blank=True)
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    request = serializers.DictField(help_text="What was asked for besides the period.")

    def get_fields(self) -> dict[str, Any]:
        period = {"from": serializers.DateTimeField(source="start"), "to": serializers.DateTimeField(source="end")}
        return super().get_fields() | period


def _rows(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.DictField(), help_text=help_text)


class JobFiguresSerializer(serializers.Serializer):
    jobs = serializers.IntegerField(help_text="Including the resized and the refused.")
    resized = serializers.IntegerField()
    refused = serializers.IntegerField()
    wait_mean = serializers.FloatField(help_text="Seconds, over the jobs that ran.")
    wait_median = serializers.FloatField()
    wait_p95 = serializers.FloatField()
    gpu_hours = serializers.FloatField()
    waits = _rows("How many `jobs` had each length of `wait`.")


class PlaybackSerializer(JobFiguresSerializer):
    stranded_gpu_hours = serializers.FloatField()
    users = _rows("The counts, waits and GPU hours of each `user`.")
    groups = _rows("The counts, waits and GPU hours of each `group`.")
    sizes = _rows("The counts, waits and GPU hours of each `size` of job.")
    series = _rows("The mean `waiting_jobs`, `gpus_in_use` and `stranded_gpus` in each step, which begins `at`.")


class FidelitySerializer(serializers.Serializer):
    within_5s = serializers.FloatField(help_text="The share of jobs that started within 5 s of their real start.")
    near = serializers.FloatField(help_text="The share within 5 minutes, or a quarter of their real wait.")
    wait_mean_error = serializers.FloatField(help_text="The baseline's mean wait less the real one.")
    trusted = serializers.BooleanField()


class PlayedRunSerializer(RunSerializer):
    """Every kind of run has these fields once it is done."""

    baseline = PlaybackSerializer(required=False)
    actual = JobFiguresSerializer(required=False, help_text="What really happened.")
    fidelity = FidelitySerializer(required=False, help_text="How near the baseline came to that.")
    notes = FindingSerializer(many=True, required=False)


class ReplaySerializer(PlayedRunSerializer):
    """A run has the fields of its result once it is done."""

    scenario = PlaybackSerializer(required=False)
    in_both = serializers.DictField(required=False, help_text="The `jobs` that ran in both, and their mean waits.")


def run_schema(request: type[serializers.Serializer], reply: type[serializers.Serializer]) -> Any:
    """Return the decorator that describes a subclass of `RunViewSet`."""
    return extend_schema_view(
        list=extend_schema(responses=RunSerializer(many=True)),
        create=extend_schema(request=request, responses={202: RunSerializer}),
        retrieve=extend_schema(responses=reply),
        cancel=extend_schema(request=None, responses=RunSerializer),
    )


class RunViewSet(GenericViewSet):
    kind: str
    serializer_class: type[RunRequestSerializer] = RunRequestSerializer
    queryset = ReplayRun.objects.all()
    to_read = AccessLevel.OPERATE
    ordering = "-id"
    lookup_field = "id"
    lookup_value_regex = "[0-9]{1,18}"

    def get_queryset(self) -> QuerySet[ReplayRun]:
        return ReplayRun.objects.filter(kind=self.kind)

    def get_object(self) -> ReplayRun:
        if run := self.get_queryset().filter(pk=self.kwargs["id"]).first():
            return run
        raise NotFound(f"There is no {self.kind} {self.kwargs['id']}. Only the newest {runs.KEPT} runs are kept.")

    def list(self, request: Request) -> Response:
        """List the runs without their results, newest first."""
        page = self.paginate_queryset(self.get_queryset().defer("result", "editor_draft"))
        return self.get_paginated_response(RunSerializer(page, many=True).data)

    def create(self, request: Request) -> Response:
        """Queue a run. It changes no policy, node or job."""
        asked = self.serializer_class().run_validation(request.data)
        run = runs.start_run(kind=self.kind, request=asked, author=Caller.of(request).name, now=timezone.now())
        return Response(RunSerializer(run).data, 202)

    def retrieve(self, request: Request, id: str) -> Response:
        """Return a run's state and progress, and its result once it is done."""
        run = self.get_object()
        return Response(dict(RunSerializer(run).data) | (run.result or {}))

    @action(["post"], detail=True)
    def cancel(self, request: Request, id: str) -> Response:
        """Stop a run. One that has ended stays as it is."""
        return Response(RunSerializer(runs.cancel_run(run=self.get_object(), now=timezone.now())).data)


@run_schema(ReplayRequestSerializer, ReplaySerializer)
class ReplayViewSet(RunViewSet):
    kind = ReplayRun.Kind.REPLAY
    serializer_class = ReplayRequestSerializer

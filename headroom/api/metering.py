"""Takes samples, and serves history and usage."""

from datetime import UTC, datetime, timedelta
from typing import Any

from django.http import Http404, HttpResponse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import PolymorphicProxySerializer, extend_schema
from rest_framework import serializers
from rest_framework.permissions import BasePermission
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller
from headroom.api.exports.views import FixedFormatView
from headroom.common import units
from headroom.core.rest.serializers import PeriodSerializer
from headroom.core.rest.spreadsheets import csv_response
from jobs.metering.pushes import find_node, record_samples
from jobs.metering.usage import HOURS, USER, usage
from jobs.models import UsageTotal
from nodes import history
from nodes.models import Node
from nodes.sample_serializer import SampleSerializer, read_samples

DEFAULT_SPAN = timedelta(days=1)


class MayReport(BasePermission):
    message = "Only an operator, or this node's own agent, may send its samples."

    def has_permission(self, request: Request, view: Any) -> bool:
        caller = Caller.of(request)
        return caller.may(AccessLevel.OPERATE) or Node.same_name(caller.agent_of, view.kwargs["name"])


class ReceiptSerializer(serializers.Serializer):
    recorded = serializers.IntegerField()
    notes = serializers.ListField(child=serializers.CharField(), help_text="What was set aside, and why.")


class SamplesView(APIView):
    permission_classes = [MayReport]

    @extend_schema(
        operation_id="nodes_samples_create",
        request=PolymorphicProxySerializer(
            "Samples", [SampleSerializer, SampleSerializer(many=True)], None, many=False
        ),
        responses=ReceiptSerializer,
    )
    def post(self, request: Request, name: str) -> Response:
        """Record one sample or a list of them: all, or none.

        A sample may be dated at most 30 s ahead. `capacity` is taken if the node has a source, and `error` if that is
        `agent`. The use of a job that had already ended is left out, with a note.
        """
        if (node := find_node(name)) is None:
            raise Http404
        now = timezone.now()
        samples = read_samples(request.data, now=now)
        return Response({"recorded": len(samples), "notes": record_samples(node=node, samples=samples, now=now)})


class HistoryRowSerializer(serializers.Serializer):
    at = serializers.DateTimeField()
    resource = serializers.CharField()
    allocatable = serializers.FloatField()
    allocated = serializers.FloatField()
    used = serializers.FloatField(allow_null=True, help_text="The mean from `at` until the next step.")
    peak = serializers.FloatField(allow_null=True)
    mid = serializers.FloatField(allow_null=True, help_text="The size of that lent pool.")
    batch = serializers.FloatField(allow_null=True)


class HistoryView(APIView):
    to_read = AccessLevel.PUBLIC

    @extend_schema(parameters=[PeriodSerializer], responses=HistoryRowSerializer(many=True))
    def get(self, request: Request, name: str) -> Response:
        """Return a row for each time and resource, in steps that suit the period, by default the day before `to`."""
        node = Node.named_or_404(name)
        now = timezone.now()
        query = PeriodSerializer().run_validation(request.query_params)
        end = query.get("end", now)
        start = query.get("start") or max(end, datetime.fromtimestamp(0, UTC)) - DEFAULT_SPAN
        lines = history.series(node.pk, start=start, end=end, now=now, gaps=False)
        rows = [_history_row(resource, point) for resource, points in lines.items() for point in points]
        return Response(sorted(rows, key=lambda row: row["at"]))


def _history_row(resource: str, point: history.Point) -> dict[str, Any]:
    amounts = ((line, getattr(point, line)) for line in ("allocatable", "allocated", "used", "peak", "mid", "batch"))
    return {"at": datetime.fromtimestamp(point.at, UTC), "resource": resource} | {
        line: None if amount is None else units.bare(resource, int(amount)) for line, amount in amounts
    }


class UsageQuerySerializer(PeriodSerializer):
    by = serializers.ChoiceField(UsageTotal.By.choices, required=False, help_text="The default is `user`.")


class UsageRowSerializer(serializers.Serializer):
    user = serializers.CharField(required=False)
    group = serializers.CharField(required=False, help_text="In place of `user`, with `by=group`.")
    resource = serializers.CharField()
    allocated_hours = serializers.FloatField()
    measured_hours = serializers.FloatField(help_text="The allocated hours of the jobs that were measured.")
    used_hours = serializers.FloatField(allow_null=True)


class UsageView(APIView):
    @extend_schema(parameters=[UsageQuerySerializer], responses=UsageRowSerializer(many=True))
    def get(self, request: Request) -> Response:
        """Return core-, GiB- and card-hours, booked and used. Without `from`, it covers all time."""
        return Response(_usage_table(request)[1])


class UsageCsvView(FixedFormatView):
    @extend_schema(
        operation_id="usage_csv", parameters=[UsageQuerySerializer], responses={(200, "text/csv"): OpenApiTypes.STR}
    )
    def get(self, request: Request) -> HttpResponse:
        """Return the rows of `usage/`, as CSV."""
        columns, rows = _usage_table(request)
        return csv_response(rows, columns=columns, filename="usage.csv")


def _usage_table(request: Request) -> tuple[list[str], list[dict[str, Any]]]:
    query = UsageQuerySerializer().run_validation(request.query_params)
    by = query.get("by") or USER
    found = usage(start=query.get("start"), end=query.get("end"), now=timezone.now(), by=by)
    rows = [{by: row.name, "resource": row.resource} | {key: getattr(row, key) for key in HOURS} for row in found]
    return [by, "resource", *HOURS], rows

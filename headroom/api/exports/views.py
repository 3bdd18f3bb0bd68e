"""Exports every node at once: as flat JSON, as CSV, and for Prometheus."""

from typing import Any

from django.http import HttpResponse, StreamingHttpResponse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiResponse, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller
from headroom.api.exports import prometheus, rows
from headroom.api.limits import LimitsQuerySerializer
from headroom.api.node_serializers import CAUSE_HELP
from headroom.core.health.liveness import seen_at
from headroom.core.health.models import LastSeen
from headroom.core.rest.spreadsheets import csv_response
from jobs.export_data import ExportData, export_data

AMOUNT_HELP = {
    "used": "The latest measurement. Null when unknown or stale.",
    "job_min": "For the caller. Null when no request is legal.",
    "job_max": "The most that one job may take on the empty node.",
    "available": "What new jobs could really be given now. It is `free` less the rest.",
    **CAUSE_HELP,
}
ROW_FIELDS: dict[str, serializers.Field] = {
    "node": serializers.CharField(),
    "resource": serializers.CharField(),
    "unit": serializers.CharField(help_text="Of this row's amounts: cores, GiB, cards or units."),
} | {
    name: serializers.FloatField(allow_null=name in ("used", "job_min", "job_max"), help_text=AMOUNT_HELP.get(name))
    for name in rows.AMOUNTS
}
ROW_FIELDS["labels"] = serializers.DictField(child=serializers.CharField(), help_text="The node's.")
ROW_FIELDS |= {
    name: serializers.FloatField(allow_null=True, help_text="A ratio of this row's resource, as in `limits/`.")
    for name in rows.RATIO_COLUMNS
}


class FixedFormatView(APIView):
    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        return super().perform_content_negotiation(request, force=True)  # The path says what the format is.


class ExportView(FixedFormatView):
    to_read = AccessLevel.PUBLIC

    def export_data(self, *, with_pools: bool = False) -> ExportData:
        query = LimitsQuerySerializer().run_validation(self.request.query_params.dict())
        return export_data(user=Caller.of(self.request).name, now=timezone.now(), with_pools=with_pools, **query)


class NodeJsonView(ExportView):
    @extend_schema(
        operation_id="export_nodes",
        parameters=[LimitsQuerySerializer],
        responses=inline_serializer("NodeRow", ROW_FIELDS, many=True),
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Return an unpaged array with a row for each node and resource."""
        return StreamingHttpResponse(rows.as_json(self.export_data()), content_type="application/json")


class NodeCsvView(ExportView):
    @extend_schema(
        operation_id="export_nodes_csv",
        parameters=[LimitsQuerySerializer],
        responses={(200, "text/csv"): OpenApiResponse(OpenApiTypes.STR, "A header row, then the rows.")},
    )
    def get(self, request: Request) -> HttpResponse:
        """Return the rows of `export/nodes.json`, as CSV. Null is an empty cell, and `labels` holds JSON."""
        data = self.export_data()
        return csv_response(rows.replies(data, labels_as_text=True), columns=rows.columns(data), filename="nodes.csv")


class MetricsView(ExportView):
    @extend_schema(
        operation_id="metrics",
        tags=["export"],
        parameters=[LimitsQuerySerializer],
        responses={(200, "text/plain"): OpenApiResponse(OpenApiTypes.STR, "Prometheus's text format, version 0.0.4.")},
    )
    def get(self, request: Request) -> StreamingHttpResponse:
        """Return amounts, limits, pools, stranded GPUs, the queue and the health of collection, for Prometheus."""
        text = prometheus.exposition(self.export_data(with_pools=True), worker_seen_at=seen_at(LastSeen.WORKER))
        return StreamingHttpResponse(text, content_type=prometheus.CONTENT_TYPE)

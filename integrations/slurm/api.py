"""Takes the reports that `headroom agent --slurm` pushes."""

import json
import zlib
from typing import Any

from django.urls import reverse
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller, RolePermission
from headroom.common.slurm import CLUSTER_NAME, CLUSTER_NAME_RULE, COMMANDS
from headroom.core.errors import Forbidden, Invalid
from headroom.core.rest.serializers import BoundedDictField, StrictSerializer
from headroom.core.web.base_path import absolute_url
from integrations.integration import MIB
from integrations.slurm.mirror import AgentReport, accounting_window, apply_report
from integrations.slurm.models import SlurmCluster

MAX_UNPACKED = 128 * MIB
GZIP = 16 + zlib.MAX_WBITS


class OperatorOrClusterAgent(RolePermission):
    message = "This takes an operator's token, or one from `headroom token USER --role agent --cluster NAME`."

    def has_permission(self, request: Any, view: Any) -> bool:
        caller = Caller.of(request)
        return bool(caller.agent_of_cluster) or caller.may(AccessLevel.OPERATE)


class SlurmQuerySerializer(StrictSerializer):
    cluster = serializers.RegexField(
        CLUSTER_NAME, required=False, error_messages={"invalid": CLUSTER_NAME_RULE}, help_text="By default the token's."
    )


class OutputField(serializers.CharField):
    """Text of any length. What a database could not store becomes a question mark."""

    def run_validation(self, data: Any = serializers.empty) -> Any:
        if not isinstance(data, str):
            return super().run_validation(data)
        return data.encode(errors="replace").decode().replace("\0", "?")


class CommandResultSerializer(serializers.Serializer):
    output = OutputField(required=False)
    error = serializers.CharField(max_length=1000, required=False)


class SlurmReportSerializer(serializers.Serializer):
    user = serializers.CharField(max_length=150)
    accounting_until = serializers.IntegerField(min_value=0, max_value=10**9, default=0)
    commands = BoundedDictField(child=CommandResultSerializer(), max_entries=4 * len(COMMANDS))


class SlurmWindowSerializer(serializers.Serializer):
    state = serializers.ChoiceField(["new", "mirrored"])
    accounting = serializers.DictField(
        child=serializers.IntegerField(), help_text="`since` and `until`, in seconds ago."
    )


class SlurmReceiptSerializer(serializers.Serializer):
    cluster = serializers.CharField()
    recorded = serializers.DictField(child=serializers.IntegerField(), help_text="Counts of nodes, jobs and policies.")
    failed = serializers.ListField(child=serializers.CharField(), help_text="The commands that could not be used.")
    problems = serializers.ListField(child=serializers.CharField(), help_text="What is out of date or hidden.")
    page = serializers.CharField()


class SlurmReportView(APIView):
    permission_classes = [OperatorOrClusterAgent]

    @extend_schema(operation_id="slurm_window", parameters=[SlurmQuerySerializer], responses=SlurmWindowSerializer)
    def get(self, request: Request) -> Response:
        """Say which ended jobs the next report should bring."""
        name = _cluster_name(request)
        state = "mirrored" if SlurmCluster.objects.filter(name=name).exists() else "new"
        return Response({"state": state, "accounting": accounting_window(name, timezone.now())})

    @extend_schema(
        operation_id="slurm_report",
        parameters=[SlurmQuerySerializer],
        request={"application/gzip": OpenApiTypes.BINARY},
        responses=SlurmReceiptSerializer,
    )
    def post(self, request: Request) -> Response:
        """Store what `headroom agent --slurm` has read. The body is the output of Slurm's commands, as zipped JSON."""
        name = _cluster_name(request)
        fields = SlurmReportSerializer().run_validation(_unpacked(request.stream.read() if request.stream else b""))
        results = {key: result for key, result in fields["commands"].items() if key in COMMANDS}
        report = AgentReport(
            user=fields["user"],
            outputs={key: result["output"] for key, result in results.items() if "output" in result},
            errors={key: result["error"] for key, result in results.items() if "error" in result},
            accounting_until=fields["accounting_until"],
        )
        if not report.outputs and not SlurmCluster.objects.filter(name=name).exists():
            raise Invalid("A cluster's first report needs the output of some command.", attr="commands")
        record, counts = apply_report(name, report, now=timezone.now())
        page = reverse("slurm_cluster", args=[name])
        return Response(
            {
                "cluster": name,
                "recorded": counts,
                "failed": list(record.errors),
                "problems": record.problems,
                "page": absolute_url(page, request),
            }
        )


def _cluster_name(request: Request) -> str:
    own = Caller.of(request).agent_of_cluster
    name = SlurmQuerySerializer().run_validation(request.query_params.dict()).get("cluster", own).lower()
    if not name:
        raise Invalid("Name the cluster.", code="required", attr="cluster")
    if own and name != own:
        raise Forbidden(f"This token is for the cluster {own}, not {name}. If they are the same, add --cluster {own}.")
    return name


def _unpacked(body: bytes) -> Any:
    unpacker = zlib.decompressobj(GZIP)
    try:
        text = unpacker.decompress(body, MAX_UNPACKED + 1)
        if len(text) > MAX_UNPACKED:
            raise Invalid(f"A report is at most {MAX_UNPACKED // MIB} MiB once it is unpacked.", code="too_large")
        return json.loads(text)
    except (zlib.error, ValueError, RecursionError):
        raise Invalid("The body is not JSON that was packed with gzip.", code="parse_error") from None

"""Imports another system's file, which is the raw body of a request."""

from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import Caller
from headroom.common.slurm import CLUSTER_NAME, CLUSTER_NAME_RULE
from headroom.core.rest.serializers import StrictSerializer, hint
from integrations.imports.apply import apply_import
from integrations.imports.contents import DAY_FIRST, MONTH_FIRST, read_file
from integrations.imports.plan import plan, validate
from integrations.registry import IMPORTERS
from nodes.fields import NodeNameField
from policies.serializers import FindingSerializer


class ImportOptionsSerializer(StrictSerializer):
    """Unknown options are refused, so that a misspelt `dry_run` does not import for real."""

    dry_run = serializers.BooleanField(default=False, help_text="Answer the same, and save nothing.")
    node = NodeNameField(required=False, help_text="For `ocean` and `boinc`: the one node that the file is about.")
    time_zone = serializers.CharField(
        required=False,
        help_text="For `jobs`: the zone of times that have none, such as `Europe/Paris`. By default the site's.",
    )
    date_order = serializers.ChoiceField(
        [DAY_FIRST, MONTH_FIRST],
        required=False,
        help_text="For `jobs`: how to read 03/04/2030, if the file does not show it.",
    )
    cluster = serializers.RegexField(
        CLUSTER_NAME,
        required=False,
        error_messages={"invalid": CLUSTER_NAME_RULE},
        help_text="For `jobs`: where they ran, unless the file has a column `Cluster`. It is part of their origin.",
    )


class CountsSerializer(serializers.Serializer):
    added = serializers.IntegerField()
    changed = serializers.IntegerField()
    unchanged = serializers.IntegerField()


class ChangesSerializer(serializers.Serializer):
    nodes = CountsSerializer()
    policies = CountsSerializer()
    jobs = CountsSerializer(required=False, help_text="Only for `jobs`. An unchanged one is counted already.")


class ImportedSerializer(serializers.Serializer):
    nodes = serializers.ListField(child=serializers.DictField(), help_text="As `POST nodes/` takes them.")
    policies = serializers.ListField(child=serializers.DictField(), help_text="As `POST policies/` takes them.")
    notes = serializers.ListField(child=serializers.CharField(), help_text="Each warning, then what was left out.")
    warnings = FindingSerializer(many=True, help_text="What else the change does.")
    changes = ChangesSerializer()


class ImportView(APIView):
    @extend_schema(
        operation_id="import_file",
        parameters=[OpenApiParameter("kind", str, "path", enum=list(IMPORTERS)), ImportOptionsSerializer],
        request={"application/octet-stream": OpenApiTypes.BINARY},
        responses=ImportedSerializer,
    )
    def post(self, request: Request, kind: str) -> Response:
        """Import a file, all or nothing. The body is the file itself, under any content type."""
        if kind not in IMPORTERS:
            raise NotFound(f"There is no such kind of import. {hint(kind, IMPORTERS)}")
        options = ImportOptionsSerializer().run_validation(request.query_params.dict())
        data = request.stream.read(IMPORTERS[kind].max_bytes + 1) if request.stream else b""
        dry_run = options.pop("dry_run")
        validated = validate(read_file(IMPORTERS[kind], data, **options))
        if dry_run:
            changes = plan(validated).with_warnings()
        else:
            author = Caller.of(request).name
            changes = apply_import(validated=validated, title=IMPORTERS[kind].title, author=author, now=timezone.now())
        notes = [*(warning.message for warning in changes.warnings), *changes.notes]
        warnings = FindingSerializer(changes.warnings, many=True).data
        return Response(validated.documents() | {"changes": changes.counts(), "notes": notes, "warnings": warnings})

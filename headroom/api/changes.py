"""Serves the change log, and restores a deleted policy from it."""

from django.shortcuts import get_object_or_404
from django.utils import timezone
from drf_spectacular.utils import OpenApiResponse, extend_schema
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller
from headroom.api.policies import policy_reply
from headroom.core.changes.authors import Via
from headroom.core.changes.models import Change, ChangeAction, SubjectKind
from headroom.core.consequences import ProposedChange
from headroom.core.rest.serializers import QuerySerializer, StrictSerializer
from policies import store
from policies.fields import OneOf
from policies.models import Policy
from policies.serializers import PolicySerializer


class ChangeSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    at = serializers.DateTimeField()
    user = serializers.CharField(allow_blank=True, help_text="A user, a mirrored system or a command's Unix account.")
    via = serializers.CharField(allow_blank=True, help_text=f"How it was made: {', '.join(Via.values)}.")
    kind = serializers.CharField(help_text=f"One of {', '.join(SubjectKind.values)}.")
    name = serializers.CharField(help_text="A token goes by its user's name, and a job by its id.")
    action = serializers.CharField(help_text=f"One of {', '.join(ChangeAction.values)}.")
    before = serializers.DictField(allow_null=True)
    after = serializers.DictField(allow_null=True, help_text="A secret reads `***`, and `(changed)` follows a new one.")
    comment = serializers.CharField(allow_blank=True)
    revision = serializers.IntegerField(allow_null=True, help_text="The revision of a policy that this made.")


class ChangeQuerySerializer(QuerySerializer):
    kind = OneOf(SubjectKind.values, required=False)
    name = serializers.CharField(required=False, help_text="In any letter case. It finds what was renamed since, too.")
    user = serializers.CharField(required=False, help_text="Who made the change, in any letter case.")
    action = OneOf(ChangeAction.values, required=False)
    via = OneOf(Via.values, required=False)


class UndeletionSerializer(StrictSerializer):
    name = serializers.CharField(required=False, help_text="A new name, if its own has been taken.")


class ChangeListView(GenericAPIView):
    to_read = AccessLevel.OPERATE
    ordering = "-id"

    @extend_schema(
        operation_id="changes_list", parameters=[ChangeQuerySerializer], responses=ChangeSerializer(many=True)
    )
    def get(self, request: Request) -> Response:
        """List who changed what, newest first."""
        query = ChangeQuerySerializer().run_validation(request.query_params.dict())
        page = self.paginate_queryset(Change.objects.matching(**query))
        return self.get_paginated_response(ChangeSerializer(page, many=True).data)


class UndeletionView(APIView):
    @extend_schema(
        operation_id="changes_restore",
        request=UndeletionSerializer,
        responses={201: PolicySerializer, 409: OpenApiResponse(description="It was mirrored, or is back already.")},
    )
    def post(self, request: Request, id: int) -> Response:
        """Restore the policy that this entry deleted, with its revisions."""
        deletion = get_object_or_404(Change, pk=id)
        renamed = UndeletionSerializer().run_validation(request.data)
        document = PolicySerializer().run_validation(store.deleted_document(deletion) | renamed)
        warnings = ProposedChange(saved=[Policy(name=document["name"], document=document)]).consequences()
        author = Caller.of(request).name
        policy = store.restore_deleted(deletion=deletion, document=document, author=author, now=timezone.now())
        return policy_reply(policy, 201, warnings=warnings)

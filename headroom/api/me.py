"""Tells a client whose token it has, and lets it give that token up."""

from typing import cast

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from headroom.accounts.access import AccessLevel, Caller
from headroom.accounts.models import Token


class MeSerializer(serializers.Serializer):
    user = serializers.CharField(source="name")
    role = serializers.CharField(help_text="The token's role, as far as its user's allows it.")


class MeView(APIView):
    @extend_schema(operation_id="me", responses=MeSerializer)
    def get(self, request: Request) -> Response:
        """Return the caller's name and role."""
        return Response(MeSerializer(Caller.of(request)).data)


class OwnTokenView(APIView):
    to_write = AccessLevel.VIEW

    @extend_schema(operation_id="revoke_own_token", responses={200: MeSerializer})
    def delete(self, request: Request) -> Response:
        """Revoke the token that this request carries, and return whose it was."""
        Token.objects.filter(pk=cast(Token, request.auth).pk).delete()
        return Response(MeSerializer(Caller.of(request)).data)

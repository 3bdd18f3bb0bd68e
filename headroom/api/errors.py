"""The API's one error shape: {"errors": [{"code", "detail", "attr"}]}."""

from typing import Any

from drf_standardized_errors.handler import exception_handler
from rest_framework.response import Response

from headroom.errors import HeadroomError


def handle(error: Exception, context: Any) -> Response | None:
    if isinstance(error, HeadroomError):
        return Response({"errors": [{"code": error.code, "detail": error.detail, "attr": error.attr}]}, error.status)
    response = exception_handler(error, context)
    if response is not None:
        response.data = {"errors": response.data["errors"]}
    return response

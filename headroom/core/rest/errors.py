"""Gives every error of the API one shape: {"errors": [{"code", "detail", "attr"}]}. Forms show the same errors."""

from collections.abc import Callable
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404
from drf_standardized_errors.formatter import flatten_errors
from drf_standardized_errors.handler import exception_handler
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.response import Response
from rest_framework.serializers import Serializer

from headroom.core.errors import HeadroomError, Invalid

MAX_ERRORS = 200


def handle(error: Exception, context: Any) -> Response | None:
    if isinstance(error, HeadroomError):
        return Response({"errors": [{"code": error.code, "detail": error.detail, "attr": error.attr}]}, error.status)
    if not isinstance(error, APIException | Http404 | PermissionDenied):
        return None  # headroom.core.web.problems tells an outage from a bug.
    response = exception_handler(error, context)
    if response is not None:
        response.data = {"errors": response.data["errors"][:MAX_ERRORS]}
    return response


def validate_for_form(serializer: Serializer, data: Any, refuse: Callable[[Invalid], None]) -> Any:
    """Return the validated data. If there are errors, give each to `refuse` with its dotted path, and return None."""
    try:
        return serializer.run_validation(data)
    except ValidationError as invalid:
        for error in flatten_errors(invalid.detail):
            refuse(Invalid(error.detail, attr=error.attr))
        return None

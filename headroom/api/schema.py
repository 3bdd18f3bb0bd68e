"""Builds the OpenAPI document. It is public, so it is made from the code alone and never from data."""

import functools
import json
from typing import Any

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.utils import extend_schema
from drf_spectacular.views import SpectacularAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from nodes.fields import AMOUNT_SCHEMA

ERRORS = {
    "type": "object",
    "required": ["errors"],
    "properties": {
        "errors": {
            "type": "array",
            "items": {
                "type": "object",
                "required": ["code", "detail", "attr"],
                "properties": {
                    "code": {"type": "string", "description": "A permanent name for this kind of error."},
                    "detail": {"type": "string", "description": "The cause, for people."},
                    "attr": {"type": "string", "nullable": True, "description": "The field's dotted path, if any."},
                },
            },
        }
    },
}
ERROR_CONTENT = {"application/json": {"schema": {"$ref": "#/components/schemas/Errors"}}}
COMMON_ERRORS = {
    "400": "The request is malformed, or a field is wrong.",
    "401": "The token is missing, unknown or revoked.",
    "403": "The token's role does not allow this.",
    "404": "There is no such thing.",
    "406": "The reply has none of the accepted media types.",
    "429": "Too many requests. Try again after `Retry-After` seconds.",
    "503": "The database is unreachable, busy or full. Try again after `Retry-After` seconds.",
}
BODY_ERRORS = {
    "408": "The body arrived too slowly.",
    "413": "The body is too large.",
    "415": "The body has the wrong media type.",
}
EXAMPLE_JOB = {"resources": {"cpu": 1, "ram": "2Gi"}, "duration": 3600}
EXAMPLES = {
    "OrderRequest": EXAMPLE_JOB,
    "JobBatchRequest": {"jobs": [EXAMPLE_JOB, EXAMPLE_JOB], "all_or_nothing": False},
    "HeartbeatRequest": {"used": {"cpu": 0.5}},
    "ExtensionRequest": {"duration": 7200},
    "NodeRequest": {"name": "gpu-07", "capacity": {"cpu": 32, "ram": 256, "gpu": 4}, "labels": {"gpu-model": "A100"}},
    "PatchedNodeRequest": {"state": "draining"},
    "SamplesRequest": {"used": {"cpu": 3.5, "ram": 20}},
    "PolicyRequest": {"name": "ratios", "resources": [{"id": "cpu", "constraints": [{"id": "ram", "max": 4}]}]},
}


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = "headroom.accounts.tokens.BearerAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer", "description": "From the tokens page, or `headroom token`."}


def add_errors(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Add the errors that any operation can give, and the error shape to each one declared without a body."""
    result["components"].setdefault("schemas", {})["Errors"] = ERRORS
    for operations in result["paths"].values():
        for method, operation in operations.items():
            responses = operation["responses"]
            for status, description in (
                COMMON_ERRORS | (BODY_ERRORS if method in ("post", "put", "patch") else {})
            ).items():
                responses.setdefault(status, {"description": description})
            for status, response in responses.items():
                if status.startswith(("4", "5")):
                    response.setdefault("content", ERROR_CONTENT)
            operation["responses"] = dict(sorted(responses.items()))
    return result


def add_examples(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Add example bodies, since the docs page would otherwise make up ones that are refused."""
    for name, example in EXAMPLES.items():
        result["components"]["schemas"][name]["example"] = example
    return result


def bare_replies(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Type the amounts in replies as numbers, although requests may send text. Only a quota's "50%" stays text."""
    schemas = result["components"]["schemas"]
    schemas |= {name: _bare(schemas[name]) for name in schemas if not name.endswith(("Request", "Quota"))}
    return result


def drop_unused(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """Drop the request types that were made for read-only parts of replies, which no request takes."""
    text = json.dumps(result)
    schemas = result["components"]["schemas"]
    result["components"]["schemas"] = {name: schemas[name] for name in schemas if f'/schemas/{name}"' in text}
    return result


def _bare(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema.get("oneOf") == AMOUNT_SCHEMA["oneOf"]:
        return {key: value for key, value in schema.items() if key != "oneOf"} | {"type": "number"}
    return {key: _bare(value) for key, value in schema.items()}


@functools.cache
def document() -> dict[str, Any]:
    return SchemaGenerator().get_schema(public=True)


class SchemaView(SpectacularAPIView):
    @extend_schema(exclude=True)
    def get(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return Response(document())

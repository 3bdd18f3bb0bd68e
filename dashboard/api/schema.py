"""What the OpenAPI document cannot tell from the fields, which serve requests and replies alike."""

import json
from typing import Any

from nodes.fields import AMOUNT_SCHEMA


def bare_replies(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """An amount may be sent as text, but comes back as a number. Only a quota's "50%" stays as it is."""
    schemas = result["components"]["schemas"]
    schemas |= {name: _bare(each) for name, each in schemas.items() if not name.endswith(("Request", "Quota"))}
    return result


def drop_unused(result: dict[str, Any], **_: Any) -> dict[str, Any]:
    """A read-only part of a reply gets a request type too, which no request takes."""
    text, schemas = json.dumps(result), result["components"]["schemas"]
    result["components"]["schemas"] = {name: each for name, each in schemas.items() if f'/schemas/{name}"' in text}
    return result


def _bare(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    if schema.get("oneOf") == AMOUNT_SCHEMA["oneOf"]:
        return {key: value for key, value in schema.items() if key != "oneOf"} | {"type": "number"}
    return {key: _bare(value) for key, value in schema.items()}

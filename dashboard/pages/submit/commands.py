"""An order as commands for a POSIX shell."""

import json
import shlex
from typing import Any

from dashboard.pages.submit.form import pairs, written
from jobs.orders import Order
from nodes import units
from policies.rules.scope import PROD


def commands(order: Order, base_url: str) -> dict[str, str]:
    """By what each is for. `headroom run` always books for the caller, and always waits its turn."""
    flags = _flags(order)
    own = [*([] if order.queue else ["--no-queue"]), *_flag("user", order.user)]
    return {
        "run": " ".join(["headroom run", *flags, "-- COMMAND"]),
        "submit": " ".join(["headroom submit", *flags, *own]),
        "check": " ".join(["headroom check", *flags]),
        "curl_submit": _curl(f"{base_url}/api/v1/jobs/", order),
        "curl_check": _curl(f"{base_url}/api/v1/check/", order),
    }


def _flags(order: Order) -> list[str]:
    flags = []
    for name in units.ordered(order.resources):
        amount = written(name, order.resources[name])
        flags += _flag(name, amount) if name in units.STANDARD else _flag("resource", f"{name}={amount}")
    flags += _flag("sku", order.sku) + _flag("node", order.node)
    for key, value in pairs(order.labels):
        flags += _flag("label", f"{key}={value}")
    flags += _flag("app", order.app) + _flag("tier", "" if order.tier == PROD else order.tier)
    return flags + _flag("duration", str(order.duration or "")) + _flag("name", order.name)


def _flag(name: str, value: str) -> list[str]:
    """A value that starts with a dash is joined to its flag, so that it cannot be read as another."""
    return [f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}"] if value else []


def _curl(url: str, order: Order) -> str:
    usual = Order()
    body: dict[str, Any] = {}
    if order.resources:
        names = units.ordered(order.resources)
        body["resources"] = {name: json.loads(written(name, order.resources[name])) for name in names}
    body |= {key: value for key, value in vars(order).items() if key != "resources" and value != getattr(usual, key)}
    lines = [
        f"curl {shlex.quote(url)}",
        '-H "Authorization: Bearer $HEADROOM_TOKEN"',
        "-H 'Content-Type: application/json'",
        f"-d {shlex.quote(json.dumps(body))}",
    ]
    return " \\\n  ".join(lines)

"""Turns the flags that describe a job into a request's body, and back."""

import os
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click

from headroom.client import times
from headroom.client.api import Document
from headroom.client.failures import InvalidInput
from headroom.common import cards, durations, encodings, units

SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
TEXTS = ("sku", "node", "app", "tier", "name", "user")

json_option = click.option("--json", "as_json", is_flag=True, help="Print the server's reply as JSON.")

OPTIONS = (
    click.option("--cpu", metavar="N", help="Cores, or thousandths as 500m."),
    click.option("--ram", metavar="N", help="GiB, or with a unit: 512Mi, 8GB."),
    click.option("--disk", metavar="N", help="GiB, or with a unit."),
    click.option("--gpu", metavar="N", help="Whole cards, or a fraction of one."),
    click.option("--gpu-memory", metavar="GB", help="Only cards with at least this much, as on the box."),
    click.option("--gpu-model", metavar="TEXT", multiple=True, help="Only such cards: a100. Repeat it for either."),
    click.option("--resource", metavar="NAME=N", multiple=True, help="Any other resource. Repeatable."),
    click.option("--sku", metavar="S", help="A named size, in place of amounts."),
    click.option("--node", metavar="NAME", help="Only on this node."),
    click.option("--label", metavar="KEY=VALUE", multiple=True, help="Only on such nodes. Repeat a key for either."),
    click.option("--app", metavar="A", help="The application, for policies that name one."),
    click.option("--tier", metavar="T", help="prod (the default), mid or batch."),
    click.option("--duration", metavar="SPAN", help="It expires this long after it starts: seconds, or 90m, 2h, 1d."),
    click.option("--at", metavar="TIME", help="Book ahead, with --duration: 14:00, 'thu 9am', '2030-01-31 09:00'."),
    click.option("--name", metavar="TEXT", help="A name for lists."),
)
MAX_SCRIPT_BYTES = 2**20


def request_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(OPTIONS):
        command = option(command)
    return command


def body_of(flags: dict[str, Any]) -> Document:
    """Return the request's body. Amounts go as typed, and are parsed here only so that an error names its flag."""
    body: Document = {key: flags[key] for key in TEXTS if flags.get(key)}
    amounts = [(f"--{name}", name, flags[name]) for name in units.STANDARD if flags[name] is not None]
    for name, written in (_pair("--resource", "NAME=N", text) for text in flags["resource"]):
        amounts.append((f"--resource {name.lower()}", name.lower(), written))
    for flag, name, written in amounts:
        if name in body.setdefault("resources", {}):
            raise InvalidInput(f"{flag}: It is given twice.")
        try:
            units.parse(name, written)
        except units.AmountError as error:
            raise InvalidInput(f"{flag}: {error}") from None
        body["resources"][name] = written
    for key, value in (_pair("--label", "KEY=VALUE", text) for text in flags["label"]):
        body.setdefault("labels", {}).setdefault(key, []).append(value)
    if flags.get("gpu_memory") is not None:
        try:
            body["gpu_memory"] = cards.parse_memory(flags["gpu_memory"])
        except units.AmountError as error:
            raise InvalidInput(f"--gpu-memory: {error}") from None
    if flags.get("gpu_model"):
        body["gpu_model"] = [model.strip() for models in flags["gpu_model"] for model in models.split(",")]
        if not all(body["gpu_model"]):
            raise InvalidInput("--gpu-model: Give a part of the model's name, such as a100.")
    if "tier" in body:
        body["tier"] = body["tier"].lower()
    if flags["duration"] is not None:
        body["duration"] = seconds_of("--duration", flags["duration"])
    if flags.get("at") is not None:
        try:
            body["start_at"] = times.parse(flags["at"], datetime.now(UTC)).isoformat()
        except times.TimeError as error:
            raise InvalidInput(f"--at: {flags['at'][:40]!r} {error}") from None
        if "duration" not in body:
            raise InvalidInput("--at: A job that is booked ahead needs --duration too.")
    return body


def _pair(flag: str, shape: str, written: str) -> tuple[str, str]:
    key, equals, value = written.partition("=")
    if not equals or not key.strip():
        raise InvalidInput(f"{flag}: Write {shape}, not {written[:40]!r}.")
    return key.strip(), value.strip()


def seconds_of(flag: str, written: str) -> int:
    """Return a flag's duration, which has to be at least a second."""
    try:
        seconds = durations.parse(written)
    except durations.DurationError as error:
        raise InvalidInput(f"{flag}: {written[:40]!r} is not a duration. {error}") from None
    if not seconds:
        raise InvalidInput(f"{flag}: Give at least 1 s.")
    return seconds


def flags_of(body: Document) -> str:
    """Return the flags for a body, quoted for a shell."""
    words: list[str] = []
    for name in units.ordered(body.get("resources", {})):
        amount = _shortest(name, body["resources"][name])
        words += [f"--{name}", amount] if name in units.STANDARD else ["--resource", f"{name}={amount}"]
    words += ["--gpu-memory", str(body["gpu_memory"])] if body.get("gpu_memory") else []
    for model in body.get("gpu_model", ()):
        words += ["--gpu-model", model]
    for key, values in body.get("labels", {}).items():
        for value in values if isinstance(values, list) else [values]:
            words += ["--label", f"{key}={value}"]
    for key in TEXTS:
        words += [f"--{key}", body[key]] if body.get(key) else []
    words += ["--duration", "".join(span_parts(body["duration"]))] if body.get("duration") else []
    words += ["--at", times.typed(body["start_at"])] if body.get("start_at") else []
    return shlex.join(words)


def span_parts(seconds: int) -> list[str]:
    """Split a duration into parts that `seconds_of` reads, such as ["1d", "12h"]."""
    parts = []
    for unit, size in SECONDS.items():
        count, seconds = divmod(seconds, size)
        parts += [f"{count}{unit}"] if count else []
    return parts


def _shortest(resource: str, written: object) -> str:
    """Return the fewest decimals that mean the same amount to the byte. A rounded limit could break its own rule."""
    amount = units.parse(resource, written)
    texts = (f"{units.bare(resource, amount):.{digits}f}" for digits in range(11))
    return next((text for text in texts if units.parse(resource, text) == amount), f"{amount}B")


def script_text(given: str) -> str:
    """Return the value of `--sbatch` if it is flags or a script, and else what is in that file. `-` is stdin."""
    if given != "-" and not os.path.lexists(given) and (given.lstrip() or "-").startswith(("-", "#", "sbatch ")):
        return given
    try:
        with click.open_file(given, "rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"--sbatch: {given[:80]!r} is neither flags nor a file to read: {error.strerror}.") from None
    if len(data) > MAX_SCRIPT_BYTES:
        raise InvalidInput("--sbatch: A script has at most 1 MiB.")
    if (script := encodings.decode(data)) is None:
        raise InvalidInput(f"--sbatch: {encodings.NOT_TEXT}")
    return script

"""What programs rely on, read from the product and from `surface.txt`.

A surface has, for each subject, its items: a field, flag or name, with a mark and the types or values that it has.
"""

import ast
import re
import textwrap
from collections import defaultdict
from typing import NamedTuple

import click
from prometheus_client.parser import text_string_to_metric_families
from rest_framework import exceptions

from headroom.api.schema import ERROR_CONTENT, document
from headroom.cli import main
from tests.support import ROOT

PACKAGES = ["headroom", "nodes", "policies", "jobs", "integrations", "dashboard"]
REQUIRED, OPTIONAL = "!", "?"
LEGEND = """\
# What a program written against Headroom may rely on. test_surface.py fails if any of it goes.
# Each block names routes, OpenAPI types or commands, and then their items as name:type or name:value|value.
# "!" marks what a request must give, "?" what a reply may leave out or null, and "*" any key of a mapping.
"""
CODE_AT = {"ValidationError": 1, "ErrorDetail": 1, "problem": 2, "PolicyFinding": 0}
"""Which argument of these calls is a code."""
FRAMEWORK_ERRORS = [
    exceptions.NotAuthenticated,
    exceptions.AuthenticationFailed,
    exceptions.MethodNotAllowed,
    exceptions.NotAcceptable,
    exceptions.UnsupportedMediaType,
]


class Item(NamedTuple):
    mark: str = ""
    kinds: frozenset = frozenset()


def present(api):
    """`api` has to show every metric."""
    trees = [ast.parse(path.read_text()) for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    codes = {*_codes(nodes), *(error.default_code for error in FRAMEWORK_ERRORS)}
    names = {"codes of errors and warnings": _names(sorted(codes)), "environment": _names(sorted(_variables(nodes)))}
    return dict([*_routes(), *_types(), *_texts(api), *_commands(main, "headroom")]) | names


def broken(recorded, now):
    """A line for each way in which a program that worked with `recorded` could fail `now`."""
    for subject, before in recorded.items():
        if subject not in now:
            yield f"{subject}: gone"
            continue
        for name in before.keys() - now[subject].keys():
            yield f"{subject}: {name} is gone"
        for name, item in now[subject].items():
            old, parent = before.get(name, Item()), name.rpartition(".")[0]
            if lost := old.kinds - item.kinds:
                yield f"{subject}: {name} has lost {', '.join(sorted(lost))}"
            if item.mark == REQUIRED != old.mark and (not parent or parent in before):
                yield f"{subject}: {name} is now required"
            if item.mark == OPTIONAL != old.mark and name in before:
                yield f"{subject}: {name} may now be missing"


def written(surface):
    blocks = defaultdict(list)
    for subject, items in surface.items():
        words = (f"{name}{mark}:{'|'.join(sorted(kinds))}".rstrip(":") for name, (mark, kinds) in items.items())
        blocks[" ".join(words)].append(subject)
    wrap = textwrap.TextWrapper(120, "    ", "    ", break_long_words=False, break_on_hyphens=False).wrap
    return LEGEND + "".join("\n" + "\n".join([*subjects, *wrap(words), ""]) for words, subjects in blocks.items())


def read(text):
    surface = {}
    for block in text.split("\n\n")[1:]:
        lines = block.splitlines()
        words = " ".join(line for line in lines if line.startswith(" ")).split()
        parts = (re.fullmatch(r"(.+?)([!?]?)(?::(.*))?", word).groups("") for word in words)
        items = {name: Item(mark, frozenset(filter(None, kinds.split("|")))) for name, mark, kinds in parts}
        surface |= {line: items for line in lines if not line.startswith(" ")}
    return surface


def _names(names):
    return dict.fromkeys(names, Item())


def _routes():
    """Errors in the common shape are left out of a route's replies: which of them can occur is no promise."""
    for path, operations in document()["paths"].items():
        for method, operation in operations.items():
            items = {}
            for each in operation.get("parameters", []):
                if each["in"] != "path":
                    _add(
                        items, f"{each['in']}/{each['name']}", each["schema"], REQUIRED if each.get("required") else ""
                    )
            body = operation.get("requestBody", {})
            for content in body.get("content", {}).values():
                _add(items, "body", content["schema"], REQUIRED if body.get("required") else "")
            for status, response in operation["responses"].items():
                for content in response.get("content", {}).values():
                    if content != ERROR_CONTENT["application/json"]:
                        _add(items, status, content["schema"], "")
            yield f"{method.upper()} {path}", items


def _types():
    for name, schema in document()["components"]["schemas"].items():
        items = {}
        _add(items, "" if "properties" in schema else "is", schema, "", reply=not name.endswith("Request"))
        items.pop("", None)
        yield name, items


def _add(items, name, schema, mark, *, reply=False):
    """A list's members go by the list's own name."""
    old, prefix = items.get(name, Item()), f"{name}." if name else ""
    kinds = schema.get("enum") or [schema.get("type"), schema.get("$ref", "").rpartition("/")[2]]
    mark = OPTIONAL if reply and schema.get("nullable") else old.mark or mark
    items[name] = Item(mark, old.kinds | set(filter(None, kinds)))
    for part in (*schema.get("allOf", []), *schema.get("anyOf", []), *schema.get("oneOf", []), schema.get("items")):
        if part:
            _add(items, name, part, mark, reply=reply)
    for key, field in schema.get("properties", {}).items():
        required = key in schema.get("required", [])
        own = ("" if required else OPTIONAL) if reply else (REQUIRED if required else "")
        _add(items, prefix + key, field, own, reply=reply)
    if values := schema.get("additionalProperties"):
        _add(items, prefix + "*", values, "", reply=reply)


def _texts(api):
    """What the OpenAPI document does not describe."""
    families = text_string_to_metric_families(api.get("/metrics").getvalue().decode())
    labels = {family.name: frozenset(key for each in family.samples for key in each.labels) for family in families}
    yield "metrics, with their labels", {name: Item("", keys) for name, keys in labels.items()}
    yield "GET /healthz", _names(api.get("/healthz").json())
    for path in ("/api/v1/export/nodes.csv", "/api/v1/usage.csv"):
        header = api.get(path).getvalue().decode("utf-8-sig").splitlines()[0]
        yield f"columns of {path}", _names(header.split(","))


def _commands(command, name):
    items = {}
    for parameter in (each for each in command.params if not getattr(each, "hidden", False)):
        choices = frozenset(map(str, getattr(parameter.type, "choices", ())))
        for flag in (*parameter.opts, *parameter.secondary_opts):
            items[flag] = Item(REQUIRED if parameter.required else "", choices)
    yield name, items
    if isinstance(command, click.Group):
        context = click.Context(command)
        for each in command.list_commands(context):
            yield from _commands(command.get_command(context, each), f"{name} {each}")


def _codes(nodes):
    for node in nodes:
        match node:
            case ast.keyword(arg="code", value=ast.Constant(str(code))):
                yield code
            case ast.Assign(targets=[ast.Name(id="code")], value=ast.Constant(str(code))):
                yield code
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments) if name in CODE_AT:
                yield from (each.value for each in arguments[CODE_AT[name] :][:1] if isinstance(each, ast.Constant))


def _variables(nodes):
    """Those that the code names and the manual tells of."""
    manual = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    told = set(re.findall(r"\b(?:HEADROOM_\w+|[A-Z_]+_URL|CUDA_\w+)\b", manual))
    return told & {node.value for node in nodes if isinstance(node, ast.Constant)}

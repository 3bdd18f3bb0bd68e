"""Reads another system's file with its importer, defines what a reader makes of it, and helps readers with text."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pkgutil import resolve_name
from typing import Any, NotRequired, TypedDict
from unicodedata import normalize

from headroom.common import encodings
from headroom.common.cards import CardType
from headroom.core.errors import Invalid
from integrations.integration import MIB, Importer
from jobs.mirrored.reports import ReportedJob
from nodes.readings import MirrorState

Document = dict[str, Any]
"""This is a policy or a part of one, before it is validated."""

MAX_NODES = 50_000
MAX_POLICIES = 500
MAX_DEPTH = 32
DAY_FIRST = "day-first"
MONTH_FIRST = "month-first"
TOO_DEEP = f"Lists and objects are nested more than {MAX_DEPTH} deep."
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
"""This matches a terminal's colour code."""
_FENCE = re.compile(r"^```\w*", re.MULTILINE)
"""This matches the fence around text that was copied from Markdown."""


class UnreadableFile(Invalid):
    """A file cannot be read. The cause never quotes more of the file than the faulty value."""

    code = "unreadable"

    def __init__(self, line: int | None, cause: str) -> None:
        super().__init__(printable(f"line {line}: {cause}" if line else cause))


class NodeDocument(TypedDict):
    """A node in the form that `POST nodes/` takes, before it is validated."""

    name: str
    capacity: Mapping[str, str | float]
    reserved: NotRequired[dict[str, str]]
    labels: NotRequired[dict[str, str]]
    state: NotRequired[str]
    drain_reason: NotRequired[str]


@dataclass(frozen=True)
class NodeEntry:
    """A node that a file or a mirror describes.

    An existing node keeps whatever the document does not mention, down to single amounts and labels. A mirrored
    entry's capacity is the discovered one, and its labels and reserved amounts replace the node's.
    """

    document: NodeDocument
    line: int | None = None
    mirrored: MirrorState | None = None
    """This is what the system that owns the node reports of its use. The time is filled in when it is stored."""
    card_types: Sequence[CardType] = field(default=(), kw_only=True)
    """The system that owns the node gives these types for its cards, in the order of their indexes."""


@dataclass(frozen=True)
class PolicyEntry:
    """A policy, in the form that `POST policies/` takes."""

    document: Document
    line: int | None = None
    lines: Mapping[str, int | None] = field(default_factory=dict)
    """This holds the line of each part of the document, by dotted path."""

    def line_of(self, path: str) -> int | None:
        while path and path not in self.lines:
            path = path.rpartition(".")[0]
        return self.lines.get(path) or self.line

    def on_node(self, node: str) -> "PolicyEntry":
        scope = self.document.get("applies_to", {}) | {"nodes": [node]}
        return replace(self, document=self.document | {"applies_to": scope})


@dataclass(frozen=True)
class ImportContents:
    """A reader returns what a file holds in this form, and changes nothing."""

    nodes: list[NodeEntry] = field(default_factory=list)
    policies: list[PolicyEntry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Each note says what could not be carried over, or what was assumed."""
    origin: str = field(default="", kw_only=True)
    """If this names a system, the policies are all of its own and read-only, and the jobs are mirrored from it."""
    jobs: Sequence[ReportedJob] = field(default=(), kw_only=True)
    """If the file lists any live jobs, these are all that wait or that run on its nodes."""
    past_jobs: Mapping[str, Sequence[ReportedJob]] | None = field(default=None, kw_only=True)
    """These jobs have ended elsewhere. They are given by origin."""


def decode_text(data: bytes) -> str:
    """Return a file's text, with accents composed and every line end as a newline, or raise UnreadableFile."""
    decoded = encodings.decode(data)
    if decoded is None:
        raise UnreadableFile(1, encodings.NOT_TEXT)
    text = normalize("NFC", _COLOUR.sub("", decoded)).replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UnreadableFile(line, "Null characters are not allowed. If this is text, save it as UTF-8.")
    return _FENCE.sub("", text) if text.startswith("```") else text


def slug(words: str, max_length: int = 64) -> str:
    """Return another system's words as part of a name. If they have to change, a checksum keeps unlike words apart."""
    safe = re.sub(r"[^A-Za-z0-9._:-]+", "-", words).lstrip("._:-")
    if safe == words and 0 < len(words) <= max_length:
        return words
    checksum = sha256(words.encode(errors="replace")).hexdigest()[:6]
    return f"{safe[: max_length - 7].rstrip('-')}-{checksum}".lstrip("-")


def first_few(things: Sequence[object], max_count: int = 5) -> str:
    """Return the first few things as a list in words, with the number of the rest."""
    return ", ".join(map(str, things[:max_count])) + (
        f" and {len(things) - max_count:,} more" if len(things) > max_count else ""
    )


def printable(text: str) -> str:
    """Return the text with a question mark for each control character and half surrogate."""
    return "".join(character if character.isprintable() else "?" for character in text)


def read_file(importer: Importer, data: bytes, *, node: str = "", **job_options: str) -> ImportContents:
    """Return a file's contents, confined to `node` if one is named.

    Pass up to `importer.max_bytes` + 1 bytes: the last one shows that the file is too large.
    """
    if node and not importer.brings_policies:
        raise Invalid("This kind of file names its own nodes. Leave the node out.", attr="node")
    if job_options and not importer.brings_past_jobs:
        raise Invalid("Only a file of past jobs takes this option. Leave it out.", attr=next(iter(job_options)))
    if len(data) > importer.max_bytes:
        raise UnreadableFile(None, f"The file is too large: this kind takes at most {importer.max_bytes / MIB:g} MiB.")
    if not data or data.isspace():
        raise UnreadableFile(1, "The file is empty.")
    contents: ImportContents = resolve_name(importer.reader)(data, **job_options)
    if node:
        return _confined_to(node, contents)
    if len(contents.nodes) == 1 and contents.policies and not contents.origin:
        name = contents.nodes[0].document["name"]
        contents.notes.append(f"The policies apply to every node, not only to {name}. Name a node to confine them.")
    return contents


def _confined_to(node: str, contents: ImportContents) -> ImportContents:
    """Return the contents with the file's one machine as this node, and with policies that apply to no other."""
    if len(contents.nodes) > 1:
        raise Invalid(f"The file describes {len(contents.nodes)} hosts. Leave the node out.", attr="node")
    nodes = [replace(entry, document=entry.document | {"name": node}) for entry in contents.nodes]
    policies = [
        replace(entry, document=entry.document | {"name": f"{slug(node, 100)}-{entry.document['name']}"}).on_node(node)
        for entry in contents.policies
    ]
    return ImportContents(nodes, policies, contents.notes)

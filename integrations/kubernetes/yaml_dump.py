"""Parses a dump in YAML into the same values that its JSON would give.

The values are put together from the parser's events. The library's own loader would first build a tree that takes many
times the memory, by a recursion that deep nesting crashes, and it sets no limit on what aliases expand to.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from integrations.imports.contents import MAX_DEPTH, TOO_DEEP, UnreadableFile
from integrations.kubernetes import MAX_BYTES
from integrations.kubernetes.json_dump import COMMAND, MAX_VALUES, TOO_MANY_VALUES
from integrations.parsing.lines import Path, nearest_line

LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
NULLS = ("", "~", "null", "Null", "NULL")
MERGE = "<<"
ITEM_DEPTH = 3
"""The path to an object is at most this long: its document, `items`, and its index."""


@dataclass(frozen=True, slots=True)
class Anchor:
    """A value that aliases repeat, with what each of them adds to the file."""

    value: Any
    values: int
    characters: int
    height: int


class YamlDump:
    """A file's text, and the list of the documents in it. Every scalar but null stays text."""

    def __init__(self, text: str) -> None:
        # Counted in the text first, because parsing that many takes a while.
        if sum(map(text.count, (": ", ":\n", "- ", ","))) > MAX_VALUES:
            raise UnreadableFile(1, TOO_MANY_VALUES)
        self.text = text
        builder = _YamlBuilder(text)
        try:
            self.document = builder.documents()
        except yaml.MarkedYAMLError as error:
            # The parser's own words quote nothing of the file, where a pod's environment may hold passwords.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            cause = f"This is neither JSON nor YAML: {error.problem}. Give the output of {COMMAND} and nothing else."
            raise UnreadableFile(line, cause) from None
        except yaml.reader.ReaderError as error:
            line = text.encode().count(b"\n", 0, error.position) + 1
            raise UnreadableFile(line, "YAML cannot hold control characters.") from None
        self._lines = builder.lines
        if not all(isinstance(document, dict | list | None) for document in self.document):
            raise UnreadableFile(1, f"This is not JSON, nor YAML with objects. Give the output of {COMMAND}.")

    def lines(self, paths: Sequence[Path]) -> list[int | None]:
        """Return the line of the value at each path, or of the nearest one around it."""
        return [nearest_line(self._lines_to(path), path) or 1 for path in paths]

    def _lines_to(self, path: Path) -> dict[Path, int]:
        """Return lines that cover this path. Only those of whole objects are kept, so a deeper one parses again."""
        if len(path) <= ITEM_DEPTH:
            return self._lines
        builder = _YamlBuilder(self.text, wanted=path)
        builder.documents()
        return builder.lines


class _YamlBuilder:
    def __init__(self, text: str, wanted: Path = ()) -> None:
        self.events: Iterator[Any] = yaml.parse(text, LOADER)
        self.wanted = wanted
        self.lines: dict[Path, int] = {}
        """This holds the lines of the objects, and of each value on the way to the wanted one."""
        self.anchors: dict[str, Anchor] = {}
        self.values = 0
        self.characters = 0
        self.deepest = 0

    def documents(self) -> list[Any]:
        documents: list[Any] = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                documents.append(self.value(event, (len(documents),)))
        return documents

    def value(self, event: Any, path: Path) -> Any:
        """Return the value that starts with this event, and consume the rest of its events."""
        line = event.start_mark.line + 1
        scalar = isinstance(event, yaml.ScalarEvent)
        if (not scalar and len(path) <= ITEM_DEPTH) or path == self.wanted[: len(path)]:
            self.lines[path] = line
        if isinstance(event, yaml.AliasEvent):
            anchor = self.anchors.get(event.anchor or "")
            if anchor is None:
                raise UnreadableFile(line, "This alias names no anchor that is complete above it.")
            self.count(line, anchor.values, anchor.characters, len(path) - 1 + anchor.height)
            return anchor.value
        if not event.anchor:
            return self.written(event, path, line)
        values = self.values
        characters = self.characters
        deepest = self.deepest
        self.deepest = len(path) - 1
        value = self.written(event, path, line)
        height = self.deepest - len(path) + 1
        self.anchors[event.anchor] = Anchor(value, self.values - values, self.characters - characters, height)
        self.deepest = max(self.deepest, deepest)
        return value

    def written(self, event: Any, path: Path, line: int) -> Any:
        if isinstance(event, yaml.ScalarEvent):
            self.count(line, 1, len(event.value), 0)
            return None if not event.style and event.value in NULLS else event.value
        self.count(line, 1, 0, len(path))
        if isinstance(event, yaml.MappingStartEvent):
            return self.mapping(path)
        entries: list[Any] = []
        while not isinstance(inner := next(self.events), yaml.SequenceEndEvent):
            entries.append(self.value(inner, (*path, len(entries))))
        return entries

    def mapping(self, path: Path) -> dict[str, Any]:
        members: dict[str, Any] = {}
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarEvent):
                raise UnreadableFile(line, "A key has to be plain text.")
            if key.value in members:
                raise UnreadableFile(line, f"{key.value[:40]!r} is given twice. Put a line with --- between two dumps.")
            self.characters += len(key.value)
            members[key.value] = self.value(next(self.events), (*path, key.value))
        if MERGE not in members:
            return members
        merged = members.pop(MERGE)
        for base in merged if isinstance(merged, list) else [merged]:
            if not isinstance(base, dict):
                raise UnreadableFile(line, f"{MERGE} has to name an object, or a list of them.")
            for name, value in base.items():
                members.setdefault(name, value)
        return members

    def count(self, line: int, values: int, characters: int, depth: int) -> None:
        self.values += values
        self.characters += characters
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise UnreadableFile(line, TOO_DEEP)
        if self.values > MAX_VALUES:
            raise UnreadableFile(line, TOO_MANY_VALUES)
        if self.characters > MAX_BYTES:
            raise UnreadableFile(line, f"With its aliases expanded, the file is larger than {MAX_BYTES // 2**20} MiB.")

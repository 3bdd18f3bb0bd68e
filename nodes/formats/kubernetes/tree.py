"""Strict JSON, read fast. A dump is far larger than a file that people write, so lines are found only when needed."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nodes.formats.contents import Unreadable, text_of
from nodes.formats.kubernetes import quantities
from nodes.formats.kubernetes.quantities import Nanos
from nodes.units import AmountError

MAX_DEPTH = 32
MAX_VALUES = 4_000_000

Path = tuple[str | int, ...]

# Numbers stay as they were written: a quantity may be one, and a float would round it.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
_BETWEEN = re.compile(r"[\s,:]*")
_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|([\[{])|([\]}])', re.DOTALL)


class Misread(ValueError):
    """A value that is not what Kubernetes would have written there."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{cause} (at {'.'.join(str(key)[:60] for key in path)})" if path else cause)
        self.path = path


class Part:
    """An object in a document. One that is absent or null reads as empty."""

    __slots__ = ("path", "value")

    def __init__(self, value: Any, path: Path = ()) -> None:
        if value is not None and not isinstance(value, dict):
            raise Misread(path, "This has to be an object in { }.")
        self.value: dict[str, Any] = value or {}
        self.path = path

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "Part":
        if not self.value:
            return self
        return Part(self._get(key, dict, "an object in { }"), (*self.path, key))

    def each(self, key: str) -> list["Part"]:
        entries = self._get(key, list, "a list in [ ]") or ()
        return [Part(entry, (*self.path, key, index)) for index, entry in enumerate(entries)]

    def text(self, key: str) -> str:
        return self._get(key, str, "text in quotes") or ""

    def choice(self, key: str, *options: str) -> str:
        if (text := self.text(key)) and text not in options:
            raise self.fault(key, f"{text[:40]!r} is not one of {', '.join(options)}.")
        return text

    def switch(self, key: str) -> bool:
        return bool(self._get(key, bool, "true or false"))

    def words(self, key: str) -> list[str]:
        words = self._get(key, list, "a list in [ ]") or []
        if not all(isinstance(word, str) for word in words):
            raise self.fault(key, "This has to be a list of text.")
        return words

    def texts(self) -> dict[str, str]:
        return {key: self.text(key) for key in self.value}

    def quantities(self) -> Nanos:
        found = {}
        for key in self.value:
            if key not in quantities.KEYS.values() and key.lower() in quantities.KEYS.values():
                raise self.fault(key, f"Write {key!r} as {key.lower()!r}: letter case matters here.")
            try:
                found[key] = quantities.parse(self.text(key))
            except AmountError as error:
                raise self.fault(key, str(error)) from None
        return found

    def fault(self, key: str, cause: str) -> Misread:
        return Misread((*self.path, key), cause)

    def _get(self, key: str, kind: type, described: str) -> Any:
        value = self.value.get(key)
        if value is None:
            folded = key.lower()
            for other in self.value:
                if len(other) == len(key) and other != key and other.lower() == folded:
                    raise self.fault(other, f"Write {other!r} as {key!r}: letter case matters here.")
        elif not isinstance(value, kind):
            raise self.fault(key, f"This has to be {described}.")
        return value


def loads(data: bytes) -> Any:
    """For what an API server sends. Raises ValueError or RecursionError."""
    return _DECODER.decode(data.decode())


class Source:
    """A file's text, and the document in it."""

    def __init__(self, data: bytes) -> None:
        # Counted first, because megabytes of empty lists would take gigabytes once parsed.
        if sum(map(data.count, (b",", b"[", b"{"))) > MAX_VALUES:
            raise Unreadable(1, f"The file holds more than {MAX_VALUES:,} values. Mirror a cluster of this size live.")
        self.text = text_of(data).replace("\r\n", "\n").replace("\r", "\n")
        try:
            self.document = _DECODER.decode(self.text)
        except json.JSONDecodeError as error:
            raise self._syntax_fault(error) from None
        except RecursionError:
            raise self._too_deep() from None
        level = [self.document] if isinstance(self.document, dict | list) else []
        for _ in range(MAX_DEPTH):
            inner = (value for outer in level for value in (outer.values() if isinstance(outer, dict) else outer))
            level = [value for value in inner if type(value) in (dict, list)]
        if level:
            raise self._too_deep()

    def line(self, path: Path) -> int:
        """Of the value at this path, or of the nearest one around it."""
        return self._line_at(self._position(path))

    def lines(self, path: Path, count: int) -> list[int]:
        """Of the first entries of the list at this path, in one pass."""
        lines, line, seen = [], 1, 0
        for _, (_, start) in zip(range(count), self._members(self._position(path)), strict=False):
            line, seen = line + self.text.count("\n", seen, start), start
            lines.append(line)
        return lines

    def _position(self, path: Path) -> int:
        at = self._skip(0)
        for wanted in path:
            found = next((start for key, start in self._members(at) if key == wanted), None)
            if found is None:
                break
            at = found
        return at

    def _members(self, at: int) -> Iterator[tuple[str | int, int]]:
        """The key or index of each value inside the one that starts here, with where it starts."""
        opening, index = self.text[at], 0
        at = self._skip(at + 1)
        while opening in "[{" and self.text[at] not in "]}":
            key: str | int = index
            if opening == "{":
                key, at = _DECODER.raw_decode(self.text, at)
                at = self._skip(at)
            yield key, at
            at, index = self._skip(_DECODER.raw_decode(self.text, at)[1]), index + 1

    def _skip(self, at: int) -> int:
        match = _BETWEEN.match(self.text, at)
        return match.end() if match else at

    def _line_at(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def _too_deep(self) -> Unreadable:
        depth = 0
        for match in _BRACKET.finditer(self.text):
            depth += bool(match[1]) - bool(match[2])
            if depth > MAX_DEPTH:
                break
        return Unreadable(self._line_at(match.start()), f"Lists and objects are nested more than {MAX_DEPTH} deep.")

    def _syntax_fault(self, error: json.JSONDecodeError) -> Unreadable:
        """Quotes nothing: a pod's environment may hold passwords."""
        before = self.text[: error.pos].rstrip()
        if not before:
            cause = "This is not JSON. Give the output of `kubectl get nodes,pods -A -o json` and nothing else."
        elif self.text.startswith(("//", "/*", "#"), error.pos):
            cause = "This is not JSON, which has no comments."
        elif error.pos >= len(self.text.rstrip()):
            return Unreadable(self._line_at(len(before)), "The file ends too early. A ], a } or a quote is missing.")
        elif error.msg == "Extra data":
            cause = "More follows the end of the JSON. Get both kinds at once: `kubectl get nodes,pods -A -o json`."
        elif before.endswith(",") and self.text[error.pos] in "]}":
            return Unreadable(self._line_at(len(before)), "This is not JSON: no comma may follow the last entry.")
        else:
            cause = f"This is not JSON: {error.msg.removesuffix(' at')} at column {error.colno}."
        return Unreadable(error.lineno, cause)

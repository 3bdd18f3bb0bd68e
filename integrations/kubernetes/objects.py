"""Reads Kubernetes objects from parsed JSON, and checks the type of each value on the way."""

import json
from typing import Any

from headroom.common.units import AmountError
from integrations.kubernetes import quantities
from integrations.parsing.lines import Path

DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
"""Numbers stay as they were written: a quantity may be one, and a float would round it."""
SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
"""These are YAML's spellings. Its scalars stay text until a reader asks for a switch."""


class ParseError(ValueError):
    """A value that is not what Kubernetes would have written there."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{cause} (at {'.'.join(str(key)[:60] for key in path)})" if path else cause)
        self.path = path


class KubernetesObject:
    """An object in a document. One that is absent or null reads as empty."""

    __slots__ = ("path", "value")

    def __init__(self, value: Any, path: Path = ()) -> None:
        if value is not None and not isinstance(value, dict):
            raise ParseError(path, "This has to be an object in { }.")
        self.value: dict[str, Any] = value or {}
        self.path = path

    def __bool__(self) -> bool:
        return bool(self.value)

    def __getitem__(self, key: str) -> "KubernetesObject":
        if not self.value:
            return self
        return KubernetesObject(self._get(key, dict, "an object in { }"), (*self.path, key))

    def each(self, key: str) -> list["KubernetesObject"]:
        entries = self._get(key, list, "a list in [ ]") or ()
        return [KubernetesObject(entry, (*self.path, key, index)) for index, entry in enumerate(entries)]

    def text(self, key: str) -> str:
        return self._get(key, str, "text in quotes") or ""

    def choice(self, key: str, *options: str) -> str:
        if (text := self.text(key)) and text not in options:
            raise self.error_at(key, f"{text[:40]!r} is not one of {', '.join(options)}.")
        return text

    def switch(self, key: str) -> bool:
        written = self.value.get(key)
        if isinstance(written, str) and written.lower() in SWITCHES:
            return SWITCHES[written.lower()]
        return bool(self._get(key, bool, "true or false"))

    def words(self, key: str) -> list[str]:
        words = self._get(key, list, "a list in [ ]") or []
        if not all(isinstance(word, str) for word in words):
            raise self.error_at(key, "This has to be a list of text.")
        return words

    def texts(self) -> dict[str, str]:
        return {key: self.text(key) for key in self.value}

    def quantities(self) -> quantities.Nanos:
        found = {}
        for key in self.value:
            if key not in quantities.KEYS.values() and key.lower() in quantities.KEYS.values():
                raise self.error_at(key, f"Write {key!r} as {key.lower()!r}: letter case matters here.")
            try:
                found[key] = quantities.parse(self.text(key))
            except AmountError as error:
                raise self.error_at(key, str(error)) from None
        return found

    def error_at(self, key: str, cause: str) -> ParseError:
        return ParseError((*self.path, key), cause)

    def _get(self, key: str, kind: type, described: str) -> Any:
        value = self.value.get(key)
        if value is None:
            folded = key.lower()
            for other in self.value:
                if len(other) == len(key) and other != key and other.lower() == folded:
                    raise self.error_at(other, f"Write {other!r} as {key!r}: letter case matters here.")
        elif not isinstance(value, kind):
            raise self.error_at(key, f"This has to be {described}.")
        return value


def loads(data: bytes) -> Any:
    """Parse what an API server sends, or raise ValueError or RecursionError."""
    return DECODER.decode(data.decode())

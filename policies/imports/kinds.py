"""The kinds of file that can be imported."""

from collections.abc import Callable
from dataclasses import dataclass

from nodes.formats.contents import Contents, Unreadable

MIB = 2**20


@dataclass(frozen=True)
class Kind:
    title: str
    takes: str
    """Which files, for the import page and the API's documentation."""
    reader: Callable[[bytes], Contents]
    max_bytes: int

    @property
    def comment(self) -> str:
        return f"Imported from a file: {self.title}."

    def read(self, data: bytes) -> Contents:
        """Pass up to `max_bytes` + 1 bytes: the last one shows that the file is too large."""
        if len(data) > self.max_bytes:
            raise Unreadable(None, f"The file is too large: this kind takes at most {self.max_bytes // MIB} MiB.")
        if not data or data.isspace():
            raise Unreadable(1, "The file is empty.")
        return self.reader(data)


KINDS: dict[str, Kind] = {}

"""Defines the rows of a table, whatever kind of file they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from integrations.imports.contents import MAX_NODES
from integrations.sheets.columns import NAME, Column

MAX_TITLE_LINES = 100
MAX_LINES = 4 * MAX_NODES
MAX_CELLS = 2_000_000
TOO_MANY_LINES = f"A file holds at most {MAX_LINES:,} lines. Delete its empty rows."
TOO_MANY_CELLS = f"A table holds at most {MAX_CELLS:,} cells. Delete its empty columns."


@dataclass(frozen=True, slots=True)
class SheetRow:
    line: int
    cells: list[str]
    error: str = ""
    """This says why the row cannot be read as a node. A row that is skipped, such as a total, may have one."""

    def cell(self, position: int) -> str:
        """Return a cell's text, which is empty beyond the end of the row."""
        return self.cells[position] if position < len(self.cells) else ""


@dataclass(frozen=True)
class Sheet:
    rows: list[SheetRow]
    """These are the header, and then the rows that are not empty."""
    skipped: Sequence[int] = ()
    """These lines hold text outside the table."""
    separator: str = ""
    notes: Sequence[str] = ()


def is_empty(cells: Sequence[str]) -> bool:
    """Return whether a row holds nothing but blanks, or the dashes that rule a table."""
    return not any(cell.strip("-–—:=+ ") and cell != "n/a" for cell in cells)


def header_rank(cells: Sequence[str]) -> int | None:
    """Return how well a row serves as the header, where 0 is best, or None if it has no column of names.

    A title may hold a word such as "Server" too, but no resource beside it.
    """
    columns = [Column.read(cell) for cell in cells if cell]
    if not any(column.role == NAME for column in columns) or cells[0].startswith("# "):
        return None
    if any(column.is_amount for column in columns):
        return 0
    return 1 if len(columns) > 1 else 2


class HeaderRule(NamedTuple):
    """This tells the header of one kind of table from the titles above it."""

    rank: Callable[[Sequence[str]], int | None]
    missing: str
    """This is the message for a file that has no such header."""


NODE_HEADER = HeaderRule(
    header_rank, "There is no header row with a column “name” or “hostname”, such as name,cpu,ram,disk,gpu."
)

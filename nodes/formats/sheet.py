"""A list of nodes as CSV, the way people type it and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from nodes import units
from nodes.formats.contents import MAX_NODES, Contents, NodeEntry, Unreadable, some, text_of

NAME = "name"
SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 100
MAX_LINE = 65_536
MAX_LINES = 4 * MAX_NODES
NOTHING = {"", "-", "–", "—", "n/a"}
COUNTED = {units.CPU: ("core", "cores", "cpu", "cpus", "vcpu", "vcpus"), units.GPU: ("card", "cards", "gpu", "gpus")}
TOTALS = {"total", "totals", "sum", "grand total"}
LOOKALIKE = re.compile(r"v?cpus?|cores|mem|memory|ram|disks?|storage|gpus?")

_WITH_UNIT = re.compile(r"(cpu|ram|disk|gpu) ?[(\[] ?([a-z]+) ?[)\]]")
_AMOUNT = re.compile(r"(\d(?:[\d.,'’\s]*\d)?)\s*([A-Za-z]*)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


@dataclass(frozen=True)
class Column:
    key: str
    unit: str = ""
    """The unit of the column's bare numbers, from a header such as "RAM (GB)"."""

    @classmethod
    def read(cls, header: str) -> "Column":
        key = " ".join(header.lower().split())
        match = _WITH_UNIT.fullmatch(key)
        if match and match[1] in units.SIZES:
            return cls(match[1], match[2].upper())
        return cls(match[1] if match and match[2] == units.unit(match[1]) else key.replace(" ", "-"))


def read(data: bytes) -> Contents:
    lines = io.StringIO(text_of(data))
    start, separator = _find_header(list(islice(_bounded(lines), MAX_TITLE_LINES)))
    lines.seek(0)
    remaining = _bounded(lines)
    titles = [number for number, line in enumerate(islice(remaining, start - 1), 1) if line.strip(f'{SEPARATORS}" \n')]
    rows = _rows(remaining, separator, start)
    _, header = next(rows)
    columns = _columns(header, start)

    nodes: list[NodeEntry] = []
    skipped, short = [], []
    for line, cells in rows:
        if cells[0].startswith("#") or [cell.lower() for cell in cells] == [cell.lower() for cell in header]:
            skipped.append(line)
            continue
        if len(nodes) == MAX_NODES:
            raise Unreadable(line, f"One file brings at most {MAX_NODES:,} nodes.")
        nodes.append(_node(line, cells, columns, separator))
        if not all(column.key == "" for column in columns[len(cells) :]):
            short.append(line)
    if len(nodes) > 1 and nodes[-1].document[NAME].lower() in TOTALS:
        skipped.append(nodes.pop().line or 0)
    return Contents(nodes=nodes, notes=list(_notes(columns, titles + skipped, short, found=bool(nodes))))


def _bounded(lines: io.StringIO) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE:
            raise Unreadable(number, f"A line holds at most {MAX_LINE:,} characters.")
        if number > MAX_LINES:
            raise Unreadable(number, f"A file holds at most {MAX_LINES:,} lines. Delete its empty rows.")
        yield line


def _find_header(lines: list[str]) -> tuple[int, str]:
    """The header's line and its separator. A title may hold the word "name" too, but no resource beside it."""
    found = []
    for number, line in enumerate(lines, 1):
        for rank, separator in enumerate(SEPARATORS):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            keys = {Column.read(cell).key for cell in cells} - {""}
            if NAME in keys and not line.startswith("#"):
                found.append((keys.isdisjoint(units.STANDARD), len(keys) == 1, number, -len(cells), rank))
    if not found:
        first = next((number for number, line in enumerate(lines, 1) if line.strip()), 1)
        raise Unreadable(
            first,
            "There is no header row with a column “name”, such as name,cpu,ram,disk,gpu."
            " Separate the columns with commas, semicolons or tabs.",
        )
    *_, number, _, rank = min(found)
    return number, SEPARATORS[rank]


def _rows(lines: Iterator[str], separator: str, start: int) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with the line on which it starts."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=True), start
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # The reader takes the rest of the file for one cell when a quote is left open.
            if any(separator in cell.partition("\n")[2] for cell in cells):
                raise csv.Error
            if not NOTHING.issuperset(cell.strip("-:") for cell in cells):
                yield line, cells
            line = start + reader.line_num
    except csv.Error:
        raise Unreadable(line, "A quote opens here and is not closed.") from None


def _columns(header: list[str], line: int) -> list[Column]:
    columns, seen = [Column.read(cell) for cell in header], set()
    for column in columns:
        if column.key and column.key in seen:
            raise Unreadable(line, f"There are two columns named {column.key[:60]!r}.")
        seen.add(column.key)
    return columns


def _node(line: int, cells: list[str], columns: list[Column], separator: str) -> NodeEntry:
    if any(cells[len(columns) :]):
        advice = " Write decimals with a point, and quote a cell that holds a comma." if separator == "," else ""
        raise Unreadable(line, f"This row has {len(cells)} cells, and the header has {len(columns)}.{advice}")
    name, capacity, labels = "", {}, {}
    for place, (column, cell) in enumerate(zip(columns, cells, strict=False), 1):
        if column.key == NAME:
            name = cell
        elif column.key in units.STANDARD:
            if cell.lower() not in NOTHING:
                capacity[column.key] = _amount(line, column, cell, separator)
        elif cell and not column.key:
            raise Unreadable(line, f"Column {place} has a value here, and no header.")
        elif cell:
            labels[column.key] = cell
    if not name:
        raise Unreadable(line, "This row has no name.")
    return NodeEntry({NAME: name, "capacity": capacity, "labels": labels}, line)


def _amount(line: int, column: Column, cell: str, separator: str) -> str:
    """The amount as `nodes.units` reads it: with a decimal point and no thousands separator."""
    match = _AMOUNT.fullmatch(cell) if len(cell) <= 64 else None
    if match is None:
        return cell
    number, unit = match[1], "" if match[2].lower() in COUNTED.get(column.key, ()) else match[2] or column.unit
    grouped = _GROUPED.fullmatch(number)
    # Semicolons mark a country that groups thousands with a point.
    unsure = ",." if separator == ";" else ","
    if grouped and grouped[1] in ",." and not grouped[2] and number.count(grouped[1]) == 1:
        if grouped[1] in unsure:
            whole, decimal = number.replace(grouped[1], ""), number.replace(",", ".")
            decimal = decimal[:-1] if decimal.endswith("0") else f"{decimal}0"
            raise Unreadable(line, f"Under {column.key}, {cell!r} is ambiguous. Write {whole}, or else {decimal}.")
    elif grouped:
        number = number.replace(grouped[1], "")
    return f"{number.replace(',', '.')} {unit}".strip()


def _notes(columns: list[Column], skipped: list[int], short: list[int], *, found: bool) -> Iterator[str]:
    if skipped:
        yield f"Skipped as a title, a comment, a repeated header or a total: {_lines(skipped)}."
    if short:
        yield f"Fewer cells than the header, so the last columns count as empty: {_lines(short)}."
    keys = [column.key for column in columns]
    for key in keys:
        first = re.split(r"[^a-z]", key)[0]
        described = first.removesuffix("s") in keys and first.removesuffix("s") in units.STANDARD
        if LOOKALIKE.fullmatch(first) and not described:
            yield f"Column {key[:60]!r} became a label. Only cpu, ram, disk and gpu are amounts."
    if not found:
        yield "The file has a header and no nodes."


def _lines(numbers: list[int]) -> str:
    return f"line{'s' if len(numbers) > 1 else ''} {some(numbers, 10)}"

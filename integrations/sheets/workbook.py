"""Reads a table in an .xlsx workbook. A row's number stands in for its line."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from itertools import islice
from typing import Any
from unicodedata import normalize
from xml.parsers import expat
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from integrations.imports.contents import MAX_DEPTH, UnreadableFile, first_few
from integrations.parsing.xml_tree import NO_ENTITIES
from integrations.sheets.cells import NumberCell
from integrations.sheets.rows import (
    MAX_CELLS,
    MAX_LINES,
    MAX_TITLE_LINES,
    NODE_HEADER,
    TOO_MANY_CELLS,
    TOO_MANY_LINES,
    HeaderRule,
    Sheet,
    SheetRow,
    is_empty,
)

OLD_SIGNATURE = b"\xd0\xcf\x11\xe0"
"""An .xls file starts with this, and so does an .xlsx file that has a password."""
SIGNATURES = (b"PK\x03\x04", OLD_SIGNATURE)
MAX_UNPACKED = 16 * 2**20
MAX_ELEMENTS = 1_000_000
MAX_PARTS = 1000
ADVICE = "Save the table alone, as .xlsx or CSV."
_UNIT_IN_FORMAT = re.compile(r"[0#] ?([KMGTP]i?B)\b", re.I)


@dataclass
class SheetFeatures:
    """This holds the facts about a sheet that openpyxl does not report when it streams one."""

    merged: list[str] = field(default_factory=list)
    has_formulas: bool = False


def read(data: bytes, header: HeaderRule = NODE_HEADER) -> Sheet:
    """Return the table on the first visible sheet that has the best header."""
    if data.startswith(OLD_SIGNATURE):
        raise UnreadableFile(1, f"This is an .xls workbook, or one with a password. {ADVICE}")
    try:
        with warnings.catch_warnings(action="ignore"):  # The library warns of each feature that it does not keep.
            return _read(data, _inspect(data), header)
    except UnreadableFile:
        raise
    except Exception:  # A damaged workbook fails in many ways inside the library.
        raise UnreadableFile(1, f"This is not an .xlsx workbook, or it is damaged. {ADVICE}") from None


def _inspect(data: bytes) -> dict[str, SheetFeatures]:
    """Hold the unpacked workbook to the limits, since the library sets none, and return each part's features."""
    features: dict[str, SheetFeatures] = defaultdict(SheetFeatures)
    elements = 0
    depth = 0

    def start(tag: str, attributes: Mapping[str, str]) -> None:
        nonlocal elements, depth
        elements += 1
        depth += 1
        if elements > MAX_ELEMENTS or depth > MAX_DEPTH:
            raise UnreadableFile(
                1, f"A workbook may have {MAX_ELEMENTS:,} XML elements, nested {MAX_DEPTH} deep. {ADVICE}"
            )
        if tag.endswith("mergeCell"):
            features[part.filename].merged.append(attributes["ref"])
        elif tag == "f" or tag.endswith(":f"):
            features[part.filename].has_formulas = True

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1

    def refuse_entity(*declaration: object) -> None:
        raise UnreadableFile(1, NO_ENTITIES)

    with ZipFile(io.BytesIO(data)) as archive:
        parts = archive.infolist()
        if len(parts) > MAX_PARTS or sum(part.file_size for part in parts) > MAX_UNPACKED:
            limit = f"{MAX_UNPACKED // 2**20} MiB in {MAX_PARTS:,} parts"
            raise UnreadableFile(1, f"The workbook is too large: unpacked, it may hold {limit}. {ADVICE}")
        for part in parts:
            # `zipfile` bounds what it unpacks at a time only for these two methods.
            if part.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise ValueError(part.compress_type)
            depth = 0
            parser = expat.ParserCreate()
            parser.StartElementHandler = start
            parser.EndElementHandler = end
            parser.EntityDeclHandler = refuse_entity
            with archive.open(part) as stream, suppress(expat.ExpatError):  # A picture is not XML.
                parser.Parse(stream.read(MAX_UNPACKED), True)
    return features


def _read(data: bytes, features: Mapping[str, SheetFeatures], header: HeaderRule) -> Sheet:
    from openpyxl import load_workbook  # openpyxl takes a while to import, and few processes need it.

    values: Any = load_workbook(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
    headers = []
    for order, sheet in enumerate(values.worksheets):
        if sheet.sheet_state == "visible":
            for row in islice(_rows(sheet, features[sheet._worksheet_path].merged), MAX_TITLE_LINES):
                if (rank := header.rank(row.cells)) is not None:
                    headers.append((rank, order, row.line))
    if not headers:
        raise UnreadableFile(1, header.missing)
    _, chosen, start = min(headers)
    sheet = values.worksheets[chosen]
    found = features[sheet._worksheet_path]
    rows = [row for row in _rows(sheet, found.merged) if not is_empty(row.cells)]
    errors = {}
    if found.has_formulas:
        formulas = load_workbook(io.BytesIO(data), read_only=True, keep_links=False)
        errors = _uncalculated(sheet, formulas.worksheets[chosen])
    table = [SheetRow(row.line, row.cells, errors.get(row.line, "")) for row in rows if row.line >= start]
    others = [repr(other.title[:40]) for other in values.worksheets if other is not sheet]
    notes = [f"Only the sheet {sheet.title[:40]!r} is read, and not {first_few(others)}."] if others else []
    return Sheet(table, [row.line for row in rows if row.line < start], notes=notes)


def _cells(sheet: Any) -> Iterator[tuple[int, Sequence[Any]]]:
    # Some programs state a sheet's size wrongly, and the library would cut or pad the rows to match.
    sheet.reset_dimensions()
    count = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        count += len(cells)
        if count > MAX_CELLS:
            raise UnreadableFile(number, TOO_MANY_CELLS)
        if number > MAX_LINES:
            raise UnreadableFile(number, TOO_MANY_LINES)
        yield number, cells


def _rows(sheet: Any, merged: Sequence[str]) -> Iterator[SheetRow]:
    """Yield every row. A cell that is merged over several rows is repeated in each."""
    from openpyxl.utils import range_boundaries

    starts: dict[Any, list[tuple[Any, Any]]] = defaultdict(list)
    for left, top, _, bottom in map(range_boundaries, merged):
        starts[top].append((left, bottom))
    spanning: dict[int, tuple[str, int]] = {}
    for number, cells in _cells(sheet):
        texts = [_text(cell) for cell in cells]
        if any(texts):
            spanning = {column: span for column, span in spanning.items() if span[1] >= number}
            texts += [""] * (max(spanning, default=0) - len(texts))
            for column, (text, _) in spanning.items():
                texts[column - 1] = text
            for column, bottom in starts.get(number, ()):
                if column <= len(texts) and texts[column - 1]:
                    spanning[column] = texts[column - 1], bottom
        yield SheetRow(number, texts)


def _text(cell: Any) -> str:
    """Return a cell as a person sees it, but with every digit of a number."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return normalize("NFC", str(value).strip())
    number = f"{value:.15g}"
    number_format = re.sub(r'["\\]', "", cell.number_format)
    if re.fullmatch("00+", number_format):
        return number.zfill(len(number_format))
    unit = _UNIT_IN_FORMAT.search(number_format)
    if unit and re.search(r"[0#],+(?![0#])", number_format):  # Each such comma divides what is shown by 1,000.
        return f"{number} shown as {number_format}"
    return NumberCell(f"{number} {unit[1]}" if unit else number)


def _uncalculated(values: Any, formulas: Any) -> dict[int, str]:
    """Return a fault for each row with a formula that was saved without its result, and so would read as empty."""
    places = {number: [cell.column for cell in cells if cell.data_type == "f"] for number, cells in _cells(formulas)}
    errors = {}
    for number, cells in _cells(values):
        for cell in (cells[column - 1] for column in places[number]):
            if cell.value is None and cell.data_type == "n":
                errors[number] = f"The formula in {cell.coordinate} has no result. Open the workbook and save it again."
    return errors

"""Reads the rows of a table as nodes."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from headroom.common import units
from integrations.imports.contents import MAX_NODES, ImportContents, NodeEntry, UnreadableFile, decode_text, first_few
from integrations.sheets import text, workbook
from integrations.sheets.cells import NOTHING, has_decimal_point, read_amount, read_cards
from integrations.sheets.columns import NAME, Column, assign_roles
from integrations.sheets.rows import MAX_TITLE_LINES, Sheet, SheetRow, header_rank

GPU_MODEL = "gpu-model"
MODEL_HEADERS = ("gpu-type", "gpu_type", "gpu_model", "gpu-name", "gpu_name")
NO_MODEL = {*NOTHING, "none"}
MIB_FROM = 8192
"""A bare amount of RAM this large is more likely in MiB than in GiB."""
DECIMAL_UNITS = (" gb", " g", " tb", " t")

Remarks = dict[str, list[int]]
"""This holds the lines that each note is about, by its sentence."""

SKIPPED = "Skipped as a title, a comment, a repeated header or a total"
SHORT = "Fewer cells than the header, so the last columns count as empty"
NO_AMOUNTS = "A name and no amounts"
MIXED = f"Cards of several models are added up, and get no label {GPU_MODEL}"
DECIMAL_RAM = "GB and TB are powers of 1,000, so for RAM 256 GB is 238.4 GiB. If GiB is meant, write that"
LARGE_RAM = f"{MIB_FROM:,} GiB of RAM or more. If MiB is meant, write “ram (MiB)” as the header"

TOTAL = re.compile(r"(?:(?:grand|sub)[ -]?)?(?:totale?s?|sum|summe|gesamt|average|(?:over)?all)(?:[ :].*)?", re.I)
_UNIT = re.compile(r"[(\[]?([kmgtp]i?b|cores|cards|count)[)\]]?", re.I)
_PROSE = re.compile(r"[^;\t|]*(?:\s[^\W\d]{2}[^;\t|]*|:|:\s[^;\t|]*)")


def read(data: bytes) -> ImportContents:
    table = workbook.read(data) if data.startswith(workbook.SIGNATURES) else text.read(decode_text(data))
    return _SheetReader(table).contents()


class _SheetReader:
    def __init__(self, table: Sheet) -> None:
        self.table = table
        self.notes = list(table.notes)
        self.remarks: Remarks = defaultdict(list, {SKIPPED: list(table.skipped)})
        self.decimal_point = False

    def contents(self) -> ImportContents:
        nodes: list[NodeEntry] = []
        for header, rows in self.sections():
            columns = assign_roles(header.line, header.cells, [row.cells for row in rows], self.notes)
            amounts = (cell for row in rows for each, cell in zip(columns, row.cells, strict=False) if each.is_amount)
            self.decimal_point = has_decimal_point(amounts, self.table.separator)
            for row in rows:
                if len(nodes) == MAX_NODES:
                    raise UnreadableFile(row.line, f"One file brings at most {MAX_NODES:,} nodes.")
                nodes.append(self.node(row, columns))
        remarks = remarks_in_words(self.remarks)
        if not nodes:
            remarks.append("The file has a header and no nodes.")
        return ImportContents(nodes=nodes, notes=remarks + self.notes)

    def sections(self) -> Iterator[tuple[SheetRow, list[SheetRow]]]:
        """Yield each header with the rows under it that are nodes. A page may hold several tables."""
        header, *rest = self.table.rows
        if rest and all(_UNIT.fullmatch(cell) for cell in rest[0].cells if cell):
            header = _with_units(header, rest.pop(0))
        columns = [Column.read(cell) for cell in header.cells]
        if not any(column.is_amount for column in columns):
            _refuse_transposed(header, rest)
        rows: list[SheetRow] = []
        for row in rest:
            if _is_skipped(row.cells, header.cells, columns):
                self.remarks[SKIPPED].append(row.line)
            elif _is_header(row.cells, columns):
                yield header, rows
                header = row
                columns = [Column.read(cell) for cell in header.cells]
                rows = []
            else:
                rows.append(row)
        yield header, rows

    def node(self, row: SheetRow, columns: Sequence[Column]) -> NodeEntry:
        self.check_shape(row, columns)
        name = ""
        capacity: dict[str, str] = {}
        labels: dict[str, str] = {}
        models: Sequence[str] = ()
        for position, (column, cell) in enumerate(zip(columns, row.cells, strict=False), 1):
            if not cell or (column.is_amount and cell.lower() in NOTHING):
                continue
            try:
                if column.role == NAME:
                    name = str(cell)
                elif column.role == units.GPU:
                    cards = read_cards(cell, decimal_point=self.decimal_point)
                    capacity[units.GPU] = cards.count
                    models = cards.models
                elif column.is_amount:
                    capacity[column.role] = self.amount(row.line, column, cell)
                elif not column.key:
                    raise UnreadableFile(row.line, f"Column {position} has a value here, and no header.")
                elif column.key != GPU_MODEL or cell.lower() not in NO_MODEL:
                    labels[column.key] = str(cell)
            except units.AmountError as error:
                raise UnreadableFile(row.line, f"Under {column.key[:60]}, {error}") from None
        if not name:
            raise UnreadableFile(row.line, "This row has no name.")
        self.label_model(row.line, labels, models)
        if not capacity and any(column.is_amount for column in columns):
            self.remarks[NO_AMOUNTS].append(row.line)
        return NodeEntry({"name": name, "capacity": capacity, "labels": labels}, row.line)

    def label_model(self, line: int, labels: dict[str, str], models: Sequence[str]) -> None:
        """Set the label for the cards' model, from its own column or else from the cell that counts them."""
        given = (labels[key] for key in (GPU_MODEL, *MODEL_HEADERS) if key in labels)
        stated = next((model for model in given if model.lower() not in NO_MODEL), "")
        if not stated and len(models) > 1:
            self.remarks[MIXED].append(line)
        elif stated or models:
            labels[GPU_MODEL] = stated or models[0]
        if stated and len(models) == 1:
            shorter, longer = sorted((re.sub(r"\W", "", model.lower()) for model in (stated, *models)), key=len)
            if shorter not in longer:
                raise UnreadableFile(line, f"The cards are {models[0]!r} in one column and {stated[:60]!r} in another.")

    def check_shape(self, row: SheetRow, columns: Sequence[Column]) -> None:
        separator = self.table.separator
        if row.error:
            raise UnreadableFile(row.line, row.error)
        if separator and any(row.cells[len(columns) :]):
            advice = " Write decimals with a point, and quote a cell that holds a comma." if separator == "," else ""
            raise UnreadableFile(
                row.line, f"This row has {len(row.cells)} cells, and the header has {len(columns)}.{advice}"
            )
        if any(row.cells[len(columns) :]):
            raise UnreadableFile(row.line, "This row has a value to the right of the last header.")
        if separator and any(column.key for column in columns[len(row.cells) :]):
            self.remarks[SHORT].append(row.line)

    def amount(self, line: int, column: Column, cell: str) -> str:
        amount = read_amount(column.role, cell, unit=column.unit, decimal_point=self.decimal_point)
        if column.role != units.RAM:
            return amount
        if amount.lower().endswith(DECIMAL_UNITS):
            self.remarks[DECIMAL_RAM].append(line)
        elif re.fullmatch(r"[0-9]{4,12}(?:\.[0-9]*)?", amount) and float(amount) >= MIB_FROM:
            if column.key != units.RAM:
                raise units.AmountError(f"{cell!r} may be MiB or GiB. Put the unit in the header, as in “RAM (MiB)”.")
            self.remarks[LARGE_RAM].append(line)
        return amount


def _with_units(header: SheetRow, below: SheetRow) -> SheetRow:
    """Return the header with the units that the row below it gives."""
    pairs = zip_longest(header.cells, below.cells, fillvalue="")
    return SheetRow(header.line, [f"{cell} ({unit.strip('()[]')})" if cell and unit else cell for cell, unit in pairs])


def _refuse_transposed(header: SheetRow, rows: Sequence[SheetRow]) -> None:
    """Raise UnreadableFile if the first column holds the headers of amounts, which would otherwise become nodes."""
    roles = {Column.read(row.cells[0]).role for row in rows[:MAX_TITLE_LINES]}
    if roles >= {units.CPU, units.RAM}:
        raise UnreadableFile(
            header.line, "This table has a column for each node. Transpose it, so that each has a row."
        )


def _is_skipped(cells: Sequence[str], header: Sequence[str], columns: Sequence[Column]) -> bool:
    """Return whether a row is a comment, a repeated header, a total, or a sentence such as a heading or a footnote."""
    filled = [cell for cell in cells if cell]
    names = [cell for column, cell in zip(columns, cells, strict=False) if column.role == NAME and cell]
    if cells[0].startswith("#") or [cell.lower() for cell in filled] == [cell.lower() for cell in header if cell]:
        return True
    named = names and not names[0].isdigit()
    if TOTAL.fullmatch(names[0] if named else filled[0]):
        return True
    alone = len(filled) == 1 and sum(bool(cell) for cell in header) > 1
    return alone and len(filled[0]) < 1000 and bool(_PROSE.fullmatch(filled[0]))


def _is_header(cells: Sequence[str], columns: Sequence[Column]) -> bool:
    """Return whether a row starts another table. A node's row has digits where this one has the names of resources."""
    has_amounts = any(column.is_amount for column in columns)
    return has_amounts and not any(cell[:1].isdigit() for cell in cells) and header_rank(cells) == 0


def remarks_in_words(remarks: Remarks) -> list[str]:
    return [
        f"{sentence}: line{'s' if len(lines) > 1 else ''} {first_few(sorted(lines), 10)}."
        for sentence, lines in remarks.items()
        if lines
    ]

"""Reads the rows of a sheet as jobs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from headroom.common import durations, units
from integrations.imports.contents import UnreadableFile, first_few
from integrations.past_jobs.columns import TIMES, sheet_columns
from integrations.past_jobs.entries import JobEntry
from integrations.past_jobs.times import NO_TIME
from integrations.sheets.cells import NOTHING, has_decimal_point, read_amount, read_cards
from integrations.sheets.columns import Column
from integrations.sheets.reader import (
    DECIMAL_RAM,
    DECIMAL_UNITS,
    MIB_FROM,
    SHORT,
    SKIPPED,
    TOTAL,
    Remarks,
    remarks_in_words,
)
from integrations.sheets.rows import Sheet, SheetRow
from integrations.slurm import formats
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job

STEP_ID = re.compile(r"(.+)\.(?:batch|extern|interactive|\d+)")
STEPS = "Job steps are parts of their jobs, and are not counted again"


def entries(table: Sheet, notes: list[str]) -> Iterator[JobEntry]:
    """Yield the jobs, and at the end add notes on the rows and the columns that were not read as they stand."""
    header, *rows = table.rows
    columns = sheet_columns(header.line, header.cells)
    positions = [position for position, column in columns.values() if column.is_amount]
    decimal_point = has_decimal_point({row.cell(position) for row in rows for position in positions}, table.separator)
    remarks: Remarks = {SKIPPED: list(table.skipped), DECIMAL_RAM: [], STEPS: [], SHORT: []}
    ids = set()
    for row in rows:
        cells = {role: row.cell(position) for role, (position, _) in columns.items()}
        if _is_skipped(row, header, cells["submitted"]):
            remarks[SKIPPED].append(row.line)
        elif (step := STEP_ID.fullmatch(cells["id"])) and step[1] in ids:
            remarks[STEPS].append(row.line)
        elif row.error or any(row.cells[len(header.cells) :]):
            surplus = f"This row has {len(row.cells)} cells, and the header has {len(header.cells)}."
            raise UnreadableFile(row.line, row.error or f"{surplus} Quote a cell that holds the separator.")
        else:
            if table.separator and len(row.cells) <= max(positions):
                remarks[SHORT].append(row.line)
            ids.add(cells["id"])
            yield _entry(row.line, cells, columns, decimal_point, remarks)
    notes += remarks_in_words(remarks)
    read = {position for position, _ in columns.values()}
    if unread := [repr(cell[:40]) for position, cell in enumerate(header.cells) if cell and position not in read]:
        notes.append(f"These columns are not read: {first_few(unread, 10)}.")


def _is_skipped(row: SheetRow, header: SheetRow, submitted: str) -> bool:
    """Return whether a row is a comment, a repeated header, or a title or a total without a time of submission."""
    filled = [cell for cell in row.cells if cell]
    is_remark = (len(filled) == 1 or TOTAL.fullmatch(filled[0])) and not submitted[:1].isdigit()
    return bool(is_remark or re.match(r"#(?!\d)", filled[0]) or row.cells == header.cells)


def _entry(
    line: int, cells: dict[str, str], columns: dict[str, tuple[int, Column]], decimal_point: bool, remarks: Remarks
) -> JobEntry:
    """Return the job of a row whose cells are given by role."""
    resources = {}
    for role, (_, column) in columns.items():
        if column.is_amount and cells[role].lower() not in NOTHING:
            try:
                resources[role], is_decimal = _amount(column, cells[role], decimal_point)
            except units.AmountError as error:
                raise UnreadableFile(line, f"Under {column.key[:60]}, {error}") from None
            if is_decimal:
                remarks[DECIMAL_RAM].append(line)
    try:
        duration = (
            _seconds(cells["duration"], columns["duration"][1].unit, decimal_point) if "duration" in cells else None
        )
        nodes = formats.hosts(re.sub(r"[\s,;]+", ",", _text(cells.get("node", ""))))
    except (durations.DurationError, units.AmountError) as error:
        raise UnreadableFile(line, f"{cells['duration'][:60]!r} is not a duration. {error}") from None
    except formats.UnreadableOutput as error:
        raise UnreadableFile(line, f"Under node, {error}") from None
    group = _text(cells.get("group", ""))
    job = ReportedJob(
        id=re.sub(r"^(\d+)\.0$", r"\1", cells["id"]),
        user=str(cells["user"]),
        state=Job.State.FINISHED,
        submitted_at=None,
        resources=resources,
        name=str(cells.get("name", "")),
        duration=duration,
        nodes=nodes,
        account=group,
        groups=[group] if group else [],
    )
    return JobEntry(line, job, tuple(_with_zone(cells[role], columns[role][1]) for role in TIMES))


def _text(cell: str) -> str:
    return "" if cell.lower() in NOTHING else str(cell)


def _with_zone(cell: str, column: Column) -> str:
    """Return a time with the zone that a header such as "Started (UTC)" gives it."""
    is_bare = cell.lower() not in NO_TIME and ":" in cell and not re.search(r"(?:Z|UTC|[+-]\d\d:?\d\d)$", cell)
    return f"{cell}Z" if column.unit and is_bare and cell[-1].isdigit() else cell


@lru_cache(4096, typed=True)
def _amount(column: Column, cell: str, decimal_point: bool) -> tuple[int, bool]:
    """Return a cell's amount, and whether it is RAM in powers of 1,000, which may not be what was meant."""
    if column.role == units.GPU:
        return units.parse(units.GPU, read_cards(cell, decimal_point=decimal_point).count), False
    text = read_amount(column.role, cell, unit=column.unit, decimal_point=decimal_point)
    amount = units.parse(column.role, text)
    if column.role == units.RAM and text[-1].isdigit() and amount >= MIB_FROM * units.GIB:
        raise units.AmountError(f"{cell!r} may be MiB or GiB. Put the unit in the header, as in “RAM (MiB)”.")
    return amount, column.role == units.RAM and text.lower().endswith(DECIMAL_UNITS)


@lru_cache(4096)
def _seconds(cell: str, unit: str, decimal_point: bool) -> int | None:
    """Return a time limit such as `90 min`, `1-12:00:00` or, as a workbook has it, `1 day, 12:00:00`."""
    if cell.lower() in {*NOTHING, "none", "unlimited"}:
        return None
    if cell.count(":") == 2 and (seconds := formats.seconds(re.sub(" days?, ", "-", cell))) is not None:
        return seconds
    return durations.parse(read_amount("duration", cell, unit=unit, decimal_point=decimal_point))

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
from integrations.sheets.reader import DECIMAL_RAM, MIB_FROM, SKIPPED, TOTAL, lines_in_words
from integrations.sheets.rows import Sheet
from integrations.slurm import formats
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job

STEP_ID = re.compile(r"(.+)\.(?:batch|extern|interactive|\d+)")
STEPS = "Job steps are parts of their jobs, and are not counted again"


def entries(table: Sheet, notes: list[str]) -> Iterator[JobEntry]:
    header, *rows = table.rows
    columns = sheet_columns(header.line, header.cells)
    amounts = {role: place for role, place in columns.items() if role in units.STANDARD}
    written = (cell for row in rows for position, _ in amounts.values() for cell in row.cells[position : position + 1])
    decimal_point = has_decimal_point(set(written), table.separator)
    duration_unit = columns["duration"][1].unit if "duration" in columns else ""
    skipped = list(table.skipped)
    remarks: dict[str, list[int]] = {SKIPPED: skipped, DECIMAL_RAM: [], STEPS: []}
    ids = set()
    for row in rows:
        cells = {role: row.cells[at] if at < len(row.cells) else "" for role, (at, _) in columns.items()}
        filled = [cell for cell in row.cells if cell]
        is_comment = re.match(r"#(?!\d)", filled[0])
        is_remark = len(filled) == 1 or TOTAL.fullmatch(filled[0])
        if is_comment or row.cells == header.cells or (is_remark and not cells["submitted"][:1].isdigit()):
            skipped.append(row.line)
            continue
        if (step := STEP_ID.fullmatch(cells["id"])) and step[1] in ids:
            remarks[STEPS].append(row.line)
            continue
        ids.add(cells["id"])
        if row.error or any(row.cells[len(header.cells) :]):
            surplus = f"This row has {len(row.cells)} cells, and the header has {len(header.cells)}."
            raise UnreadableFile(row.line, row.error or f"{surplus} Quote a cell that holds the separator.")
        if not all(position < len(row.cells) for position, _ in amounts.values()) and table.separator:
            remarks.setdefault("Fewer cells than the header, so the last count as empty", []).append(row.line)
        resources = {}
        for role, (_, column) in amounts.items():
            if cells[role].lower() not in NOTHING:
                try:
                    resources[role], remark = _amount(column, cells[role], decimal_point)
                except units.AmountError as error:
                    raise UnreadableFile(row.line, f"Under {column.key[:60]}, {error}") from None
                if remark:
                    remarks[remark].append(row.line)
        submitted, started, ended = (_with_zone(cells[role], columns[role][1]) for role in TIMES)
        try:
            duration = _seconds(cells.get("duration", ""), duration_unit, decimal_point)
            nodes = formats.hosts(re.sub(r"[\s,;]+", ",", _text(cells.get("node", ""))))
        except (durations.DurationError, units.AmountError) as error:
            raise UnreadableFile(row.line, f"{cells['duration'][:60]!r} is not a duration. {error}") from None
        except formats.UnreadableOutput as error:
            raise UnreadableFile(row.line, f"Under node, {error}") from None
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
        yield JobEntry(row.line, job, (submitted, started, ended))
    notes.extend(f"{sentence}: {lines_in_words(lines)}." for sentence, lines in remarks.items() if lines)
    read = {position for position, _ in columns.values()}
    if unread := [repr(cell[:40]) for position, cell in enumerate(header.cells) if cell and position not in read]:
        notes.append(f"These columns are not read: {first_few(unread, 10)}.")


def _text(cell: str) -> str:
    return "" if cell.lower() in NOTHING else str(cell)


def _with_zone(cell: str, column: Column) -> str:
    """Return a time with the zone that a header such as "Started (UTC)" gives it."""
    is_bare = cell.lower() not in NO_TIME and ":" in cell and not re.search(r"(?:Z|UTC|[+-]\d\d:?\d\d)$", cell)
    return f"{cell}Z" if column.unit and is_bare and cell[-1].isdigit() else cell


@lru_cache(4096, typed=True)
def _amount(column: Column, cell: str, decimal_point: bool) -> tuple[int, str]:
    """Return a cell's amount, and the sentence of a note if it may not be what was meant."""
    if column.role == units.GPU:
        return units.parse(units.GPU, read_cards(cell, decimal_point=decimal_point).count), ""
    text = read_amount(column.role, cell, unit=column.unit, decimal_point=decimal_point)
    amount = units.parse(column.role, text)
    if column.role == units.RAM and text[-1].isdigit() and amount >= MIB_FROM * units.GIB:
        raise units.AmountError(f"{cell!r} may be MiB or GiB. Put the unit in the header, as in “RAM (MiB)”.")
    is_decimal = column.role == units.RAM and text.lower().endswith((" gb", " g", " tb", " t"))
    return amount, DECIMAL_RAM if is_decimal else ""


@lru_cache(4096)
def _seconds(cell: str, unit: str, decimal_point: bool) -> int | None:
    """Return a time limit such as `90 min`, `1-12:00:00` or, as a workbook has it, `1 day, 12:00:00`."""
    if cell.lower() in {*NOTHING, "none", "unlimited"}:
        return None
    if cell.count(":") == 2 and (seconds := formats.seconds(re.sub(" days?, ", "-", cell))) is not None:
        return seconds
    return durations.parse(read_amount("duration", cell, unit=unit, decimal_point=decimal_point))

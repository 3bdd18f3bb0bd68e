"""Reads the output of `sacct -P` as jobs, whichever columns it has. A step only adds its measurements to its job."""

import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from headroom.common.units import DISK, GPU, RAM, Amounts
from integrations.imports.contents import UnreadableFile
from integrations.past_jobs.columns import SACCT_COMMAND, SACCT_CPUS, is_sacct, letters
from integrations.past_jobs.entries import JobEntry
from integrations.sheets.reader import SKIPPED, remarks_in_words
from integrations.sheets.rows import MAX_TITLE_LINES, SheetRow
from integrations.sheets.text import MAX_LINE
from integrations.slurm import formats
from integrations.slurm.formats import UnreadableOutput, given
from integrations.slurm.job_reports import ENDINGS, PENDING, accounting_id, shell_status
from integrations.slurm.labels import app_of
from integrations.slurm.wording import amounts_of, card_models_in
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job

MAX_LINES = 1_000_000
NEEDED = {
    "JobID": ("jobid", "jobidraw"),
    "User": ("user",),
    "Submit": ("submit",),
    "Start": ("start",),
    "End": ("end", "elapsed", "elapsedraw"),
    "AllocTRES": SACCT_CPUS,
}
"""One of the columns after each name must be there."""
RAW_IDS = "JobIDRaw gives the tasks of arrays other ids than JobID and a mirror do. Prefer JobID."
STATES = {
    **ENDINGS,
    **dict.fromkeys(PENDING, (Job.State.QUEUED, "")),
    # Accounting ends a job's record when its size changes, and begins another.
    **dict.fromkeys(("", "RESIZING"), (Job.State.FINISHED, "")),
}
"""These are a job's state and the sentence on its end, by Slurm's state. In any other it is running."""
FREE_TEXT = ("jobname", "constraints", "comment", "submitline", "workdir", "admincomment", "extra", "nodelist")
"""sacct prints a delimiter inside one of these as it is."""
_SHAPES = {
    column: re.compile(pattern)
    for columns, pattern in {
        "jobid jobidraw": r"\d.*",
        "submit start end eligible": r".*\d.*\d.*|Unknown|None",
        "alloctres reqtres": r"(?:\S+=\S+)?",
        "alloccpus ncpus reqcpus nnodes ntasks reqmem maxrss totalcpu elapsed elapsedraw exitcode": r"(?:\d\S*)?",
        "state": r"[A-Z_]{4,}(?: by \d+)?",
    }.items()
    for column in columns.split()
}
_HEADER = re.compile(r"[A-Za-z]+([^A-Za-z\"]+)[A-Za-z]")


def split(text: str) -> tuple[Iterator[SheetRow], str] | None:
    """Return the rows from sacct's header on and their delimiter, or None if it has no header or a quoting CSV's."""
    for start, line in enumerate(islice(io.StringIO(text), MAX_TITLE_LINES)):
        found = _HEADER.match(line.strip())
        delimiter = found[1].strip(" ") if found else ""
        if found and not delimiter and is_sacct(line.split()) and not re.search("[|,;]", line):
            raise UnreadableFile(start + 1, "This is sacct's table for reading, which cuts values short. Add -P.")
        if delimiter and is_sacct([cell.strip() for cell in line.split(delimiter)]):
            is_quoted = delimiter in ",;\t|" and re.search(rf'[{delimiter}]"[^"\n]*[{delimiter}][^"\n]*"', text)
            return None if is_quoted and delimiter != "|" else (_rows(text, start, delimiter), delimiter)
    return None


def _rows(text: str, start: int, delimiter: str) -> Iterator[SheetRow]:
    if text.count("\n") > MAX_LINES:
        raise UnreadableFile(MAX_LINES, f"A file holds at most {MAX_LINES:,} lines. Import a shorter period at a time.")
    for number, line in enumerate(islice(io.StringIO(text), start, None), start + 1):
        if len(line) > MAX_LINE:
            raise UnreadableFile(number, f"A line holds at most {MAX_LINE:,} characters.")
        cells = [cell.strip() for cell in line.split(delimiter)]
        if any(cells):
            yield SheetRow(number, cells)


def entries(rows: Iterable[SheetRow], delimiter: str, notes: list[str]) -> Iterator[JobEntry]:
    """Yield the jobs. An entry is complete only once the steps below it have been read."""
    rows = iter(rows)
    header = next(rows)
    names = _names(header, notes)
    latest: dict[str, JobEntry] = {}
    skipped = []
    steps = 0
    for row in rows:
        cells = row.cells
        if "jobid" in map(str.lower, cells[:1]) or cells == header.cells:
            names = _names(row, notes)
            continue
        if sum(map(bool, cells)) == 1 and not cells[0][:1].isdigit():
            skipped.append(row.line)
            continue
        if not delimiter:  # A workbook leaves out a row's last cells if they are empty.
            cells = cells + [""] * (len(names) - len(cells))
        fields = _fields(row.line, names, cells, delimiter)
        job_id, dot, _ = (fields.get("jobid") or fields.get("jobidraw", "")).partition(".")
        is_step = bool(dot) or (job_id in latest and not fields["user"])  # A spreadsheet saves step 11.0 as 11.
        try:
            if not is_step:
                latest[job_id] = _entry(row.line, job_id, fields)
                yield latest[job_id]
            if job_id in latest:
                _add_peak_ram(latest[job_id], fields)
        except UnreadableOutput as error:
            raise UnreadableFile(row.line, str(error)) from None
        steps += is_step
    notes += remarks_in_words({SKIPPED: skipped})
    if steps:
        notes.append(f"Job steps are parts of their jobs, and are not counted again. The file has {steps:,}.")


def _names(header: SheetRow, notes: list[str]) -> list[str]:
    names = list(map(letters, header.cells))
    while not names[-1]:
        names.pop()
    if missing := [name for name, columns in NEEDED.items() if not set(columns) & set(names)]:
        raise UnreadableFile(header.line, f"sacct's output lacks {', '.join(missing)}. Run: {SACCT_COMMAND}")
    if "jobid" not in names:
        notes.append(RAW_IDS)
    if not {"alloctres", "reqtres", "allocgres", "reqgres"} & set(names):
        notes.append("There is no column AllocTRES, so the jobs have no GPUs.")
    return names


def _fields(line: int, names: Sequence[str], cells: Sequence[str], delimiter: str) -> dict[str, str]:
    """Return a row by column. A value that held the delimiter is put together again."""
    if delimiter == "," and any(cells[len(names) :]):
        cells = _rejoin_lists(cells)
    if len(cells) == len(names):
        return dict(zip(names, cells, strict=True))
    attempts = []
    for kept in (cells[:-1], cells) if not cells[-1] else (cells,):  # With -p, a row ends in its delimiter.
        surplus = len(kept) - len(names)
        if surplus == 0:
            attempts.append(kept)
        for at in (names.index(name) for name in FREE_TEXT if name in names and surplus > 0):
            attempts.append([*kept[:at], delimiter.join(kept[at : at + surplus + 1]), *kept[at + surplus + 1 :]])
    for attempt in attempts:
        fields = dict(zip(names, attempt, strict=True))
        if len(attempts) == 1 or all(_SHAPES[name].fullmatch(fields[name]) for name in _SHAPES.keys() & names):
            return fields
    advice = "A value holds the delimiter: give sacct another --delimiter."
    if len(cells) < len(names):
        advice = "It is cut short, or a value such as SubmitLine has a line break."
    raise UnreadableFile(line, f"This row has {len(cells)} cells, and the header has {len(names)}. {advice}")


def _rejoin_lists(cells: Sequence[str]) -> list[str]:
    """Undo the splitting of `cpu=4,mem=16G` and `gpu[1,3]` at their commas. A list of TRES names each one once."""
    joined = [cells[0]]
    for cell in cells[1:]:
        name, equals, _ = cell.partition("=")
        continues = equals and "=" in joined[-1] and name != "billing" and f",{name}=" not in f",{joined[-1]}"
        if continues or joined[-1].count("[") > joined[-1].count("]"):
            joined[-1] += f",{cell}"
        else:
            joined.append(cell)
    return joined


def _entry(line: int, job_id: str, row: Mapping[str, str]) -> JobEntry:
    state, reason = STATES.get(row.get("state", "").partition(" ")[0].rstrip("+").upper(), (Job.State.RUNNING, ""))
    nodes = formats.hosts(row.get("nodelist", ""))
    # Older releases give a job that was cancelled while it waited a start, at its end.
    had_nothing = row["start"] == row.get("end") and row.get("alloctres", row.get("alloccpus")) in ("", "0")
    never_ran = state == Job.State.QUEUED or row.get("nodelist") == "None assigned" or had_nothing
    tres = formats.tres(_first(row, "alloctres", "reqtres"))
    node_count = len(nodes) or formats.number(_first(row, "allocnodes", "nnodes") or "0") or tres.get("node") or 1
    account = given(row.get("account", ""))
    partition = row.get("partition", "")
    qos = given(row.get("qos", ""))
    minutes = row.get("timelimitraw", "")
    job = ReportedJob(
        id=accounting_id(job_id)[0],
        user=row["user"],
        state=state,
        submitted_at=None,
        resources=_amounts(row, node_count),
        name=row.get("jobname", ""),
        duration=formats.number(minutes) * 60 if minutes.isdecimal() else formats.seconds(row.get("timelimit", "")),
        nodes=nodes,
        node_count=node_count,
        card_models=card_models_in(tres),
        wanted_models=_wanted_models(row),
        reason=reason,
        exit_status=shell_status(row["exitcode"]) if row.get("exitcode") and state == Job.State.FINISHED else None,
        account=account,
        groups=(account,) if account else (),
        app=app_of(partition.partition(",")[0], qos) if partition else "",
        details=_details(partition, qos, account),
    )
    seconds = row.get("elapsedraw", "")
    elapsed = formats.number(seconds) if seconds else formats.seconds(row.get("elapsed", ""))
    times = (row["submit"], "" if never_ran else row["start"], row.get("end", ""))
    cluster = row.get("cluster", "").lower()
    return JobEntry(line, job, times, cluster, elapsed, has_end="end" in row, cpu_seconds=_cpu_seconds(row))


@lru_cache(4096)
def _details(partition: str, qos: str, account: str) -> dict[str, str]:
    return {"Partition": partition, "QOS": qos, "Account": account}


def _first(row: Mapping[str, str], *columns: str) -> str:
    return next((row[column] for column in columns if row.get(column, "") not in ("", "0")), "")


def _amounts(row: Mapping[str, str], node_count: int) -> Amounts:
    """Return what a job had over all its nodes. What was allocated outranks what was asked for."""
    asked = dict(formats.tres(row.get("reqtres", "")))
    allocated = dict(formats.tres(row.get("alloctres", "")))
    tres = allocated if "cpu" in allocated else asked
    if "cpu" not in allocated and (cpus := _first(row, "alloccpus", "ncpus", "reqcpus")):
        tres["cpu"] = formats.number(cpus)
    if "mem" not in tres and (memory := re.fullmatch(r"(.+?)([nc]?)\??", row.get("reqmem", ""))):
        # Before 21.08, the size is for each node or each CPU.
        times = {"n": node_count, "c": tres.get("cpu", 1), "": 1}[memory[2]]
        tres["mem"] = formats.number(memory[1], in_mib=True) * times
    if not any(name.startswith("gres/gpu") for name in tres):
        column = "allocgres" if row.get("allocgres") else "reqgres"
        cards = sum(each.total for each in formats.gres(row.get(column, ""), "") if each.name == "gpu")
        tres["gres/gpu"] = cards * (node_count if column == "reqgres" else 1)
    return {RAM: 0, DISK: 0, GPU: 0} | amounts_of(tres)


def _wanted_models(row: Mapping[str, str]) -> list[str]:
    """Return the card models that a job asked for. AllocTRES also names the model of a job that would take any."""
    older = [each.model for each in formats.gres(row.get("reqgres", ""), "") if each.name == "gpu" and each.model]
    return card_models_in(formats.tres(row.get("reqtres", ""))) or older


def _cpu_seconds(row: Mapping[str, str]) -> float:
    """Return a job's TotalCPU, which includes that of its steps."""
    clock, _, fraction = row.get("totalcpu", "").partition(".")
    return (formats.seconds(clock) or 0) + (float(f"0.{fraction}") if fraction.isdecimal() else 0)


def _add_peak_ram(entry: JobEntry, row: Mapping[str, str]) -> None:
    """Raise a job's peak to that of one of its rows. MaxRSS is that of a step's largest task."""
    if largest := given(row.get("maxrss", "")):
        tasks = formats.number(row.get("ntasks") or str(entry.job.node_count))
        entry.peak_ram = max(entry.peak_ram, formats.number(largest) * tasks)

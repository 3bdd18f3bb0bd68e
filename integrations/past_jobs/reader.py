"""Reads a file of past jobs, and says by line which of them are left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice, product
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils import timezone

from headroom.common import units
from headroom.common.names import Names
from headroom.common.slurm import CLUSTER_NAME, CLUSTER_NAME_RULE
from headroom.core.errors import Invalid
from headroom.core.forms.local_time import known_zones
from integrations.imports.contents import ImportContents, UnreadableFile, decode_text, first_few
from integrations.past_jobs import doubles, sacct, sheet
from integrations.past_jobs.columns import NO_HEADER, TIMES, header_rank, is_sacct
from integrations.past_jobs.entries import JobEntry
from integrations.past_jobs.times import TimeReader, UnreadableTime
from integrations.sheets import text, workbook
from integrations.sheets.rows import HeaderRule
from integrations.slurm.labels import selector
from integrations.slurm.store import clusters
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job
from nodes.models import Node

MAX_JOBS = 200_000
MAX_NOTES_OF_A_KIND = 10
SLURM = "slurm"
SHEET = "sheet"
HEADER = HeaderRule(header_rank, NO_HEADER)

NEVER_STARTED = "never started"
NOT_ENDED = "had not ended"
IN_FUTURE = "ends in the future, so the time zone may be wrong"
ENDS_FIRST = "ends before it starts"
STARTS_FIRST = "starts before it was submitted"
REPEATED = "repeats an earlier line's id and time of submission"
AMBIGUOUS = (
    "has an ambiguous time, in the hour that comes twice when the clocks go back"
    " (write its offset, or run sacct with SLURM_TIME_FORMAT=%s)"
)


class LeftOut(Exception):
    """A job is not imported. The text follows the job's name, to make a sentence."""


def read(data: bytes, *, time_zone: str = "", date_order: str = "", cluster: str = "") -> ImportContents:
    zone = _zone(time_zone) if time_zone else settings.SITE_TIME_ZONE
    notes: list[str] = []
    system, listed = _entries(data, notes)
    entries = list(islice(listed, MAX_JOBS + 1))
    if len(entries) > MAX_JOBS:
        raise UnreadableFile(entries[-1].line, f"One file brings at most {MAX_JOBS:,} jobs. Split it by period.")
    times = TimeReader(zone, date_order, ((entry.line, cell) for entry in entries for cell in entry.times))
    mirrors = clusters() if system == SLURM else {}
    now = timezone.now()
    jobs: dict[str, dict[int, ReportedJob]] = defaultdict(dict)
    left_out: dict[str, list[JobEntry]] = defaultdict(list)
    for entry in entries:
        name = entry.cluster or cluster.lower()
        if name and not CLUSTER_NAME.match(name):
            raise UnreadableFile(entry.line, CLUSTER_NAME_RULE)
        origin = f"{system}:{name}" if name else system
        try:
            job = _timed(entry, times, now)
        except LeftOut as why:
            left_out[str(why)].append(entry)
            continue
        if mirror := mirrors.get(name):
            labels = selector(mirror, list(filter(None, job.details["Partition"].split(","))))
            job = replace(job, nodes=[mirror.node_name(node) for node in job.nodes], labels=labels)
        if jobs[origin].setdefault(job.key(origin), job) is not job:
            left_out[REPEATED].append(entry)
    if AMBIGUOUS in left_out and not jobs:
        first = left_out[AMBIGUOUS][0]
        raise UnreadableFile(first.line, f"In {zone.key}, job {first.job.id[:60]} {AMBIGUOUS}.")
    if not entries:
        notes.append("The file has a header and no jobs.")
    past_jobs = {origin: list(by_key.values()) for origin, by_key in jobs.items()}
    for origin, own in past_jobs.items():
        notes.extend(doubles.namesakes(origin, own))
        notes.extend(_unknown_gpu_nodes(own))
        if system == SLURM and times.used_zone:
            doubles.refuse_other_zone(origin, own)
        if system == SLURM:
            past_jobs[origin] = doubles.without_copies(origin, own, notes, used_zone=times.used_zone)
    return ImportContents(notes=[*times.notes(), *_notes_on(left_out), *notes], past_jobs=past_jobs)


def _zone(name: str) -> ZoneInfo:
    """Return the zone of this name, in any letter case."""
    known = {zone.lower(): zone for zone in known_zones()}
    if name.lower() not in known:
        raise Invalid(f"{name[:60]!r} is not a time zone. Name one like Europe/Paris or UTC.", attr="time_zone")
    return ZoneInfo(known[name.lower()])


def _entries(data: bytes, notes: list[str]) -> tuple[str, Iterator[JobEntry]]:
    """Return the system that the file is from, and its jobs."""
    if data.startswith(workbook.SIGNATURES):
        table = workbook.read(data, HEADER)
    elif found := sacct.split(decoded := decode_text(data)):
        return SLURM, sacct.entries(*found, notes)
    else:
        table = text.read_delimited(decoded, HEADER)
    notes.extend(table.notes)
    if is_sacct(table.rows[0].cells):
        return SLURM, sacct.entries(table.rows, table.separator, notes)
    return SHEET, sheet.entries(table, notes)


def _timed(entry: JobEntry, times: TimeReader, now: datetime) -> ReportedJob:
    """Return the entry's job with its times and its use. Raises LeftOut unless it ran and ended."""
    job = entry.job
    submissions, starts, ends = (_instants(entry, position, times) for position in range(len(TIMES)))
    for what, value in (("id", job.id), ("user", job.user), ("time of submission", submissions)):
        if not value:
            raise UnreadableFile(entry.line, f"This job has no {what}.")
    if not starts:
        raise LeftOut(NEVER_STARTED)
    if units.CPU not in job.resources:
        raise UnreadableFile(entry.line, "This job has no amount of cpu.")
    if not entry.has_end and entry.elapsed is not None:
        ends = [start + timedelta(seconds=min(entry.elapsed, 10**9)) for start in starts]
    if not ends or job.state in Job.LIVE:
        raise LeftOut(NOT_ENDED)
    submitted_at, started_at, ended_at = _in_order(submissions, starts, ends, entry.elapsed)
    if ended_at > now:
        raise LeftOut(IN_FUTURE)
    seconds = (ended_at - started_at).total_seconds()
    mean = {units.CPU: round(entry.cpu_seconds / seconds * units.CORE)} if entry.cpu_seconds and seconds else None
    peak = {units.RAM: entry.peak_ram} if entry.peak_ram else None
    return replace(job, submitted_at=submitted_at, started_at=started_at, ended_at=ended_at, mean=mean, peak=peak)


def _instants(entry: JobEntry, position: int, times: TimeReader) -> list[datetime]:
    try:
        return times.instants(entry.times[position])
    except UnreadableTime as error:
        raise UnreadableFile(entry.line, f"Under {TIMES[position]}, {entry.times[position][:60]!r} {error}") from None


def _in_order(
    submissions: Sequence[datetime], starts: Sequence[datetime], ends: Sequence[datetime], elapsed: int | None
) -> tuple[datetime, datetime, datetime]:
    """Return the one reading of a job's times that is in order and, if that leaves several, as long as `elapsed`."""
    readings = [each for each in product(submissions, starts, ends) if each[0] <= each[1] <= each[2]]
    if not readings:
        raise LeftOut(ENDS_FIRST if max(ends) < min(starts) else STARTS_FIRST)
    if len(readings) > 1 and elapsed is not None:
        readings = [each for each in readings if (each[2] - each[1]).total_seconds() == elapsed]
    if len(readings) != 1:
        raise LeftOut(AMBIGUOUS)
    return readings[0]


def _unknown_gpu_nodes(jobs: Sequence[ReportedJob]) -> Iterator[str]:
    known = Names(Node.objects.values_list("name", flat=True))
    named = {node for job in jobs if job.resources.get(units.GPU) for node in job.nodes}
    if unknown := sorted(node[:60] for node in named if node not in known):
        yield (
            f"Jobs had GPUs on nodes that Headroom does not know: {first_few(unknown)}."
            " They count under a card model only if those are added before the import."
        )


def _notes_on(left_out: dict[str, list[JobEntry]]) -> Iterator[str]:
    for why, entries in left_out.items():
        for entry in entries[:MAX_NOTES_OF_A_KIND]:
            yield f"line {entry.line}: Job {entry.job.id[:60]} {why}. It is left out."
        if rest := entries[MAX_NOTES_OF_A_KIND:]:
            yield f"line {rest[0].line}: The same goes for {len(rest):,} more from here on."

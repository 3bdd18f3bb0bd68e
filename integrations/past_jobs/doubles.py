"""Finds the jobs that their origin, id and time of submission alone would count twice, or take for others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

from headroom.common.names import fold
from integrations.imports.contents import UnreadableFile, first_few
from integrations.slurm.counted_jobs import stored_shifts
from jobs.mirrored.reports import ReportedJob
from jobs.mirrored.rows import user_name
from jobs.mirrored.store import KEYS_PER_QUERY, not_yet_stored
from jobs.mirrored.writing import with_keys
from jobs.models import Job
from policies.rules.sentences import span

SAMPLE = 3
ZONE_SHIFTS = [timedelta(minutes=15 * quarters) for quarters in range(-56, 57) if quarters]


def refuse_other_zone(origin: str, jobs: Sequence[ReportedJob]) -> None:
    """Raise UnreadableFile if the first or the last of sacct's jobs are stored, but all shifted as by a time zone.

    This goes by their keys, and so finds even the jobs that have been deleted.
    """
    for sample in (jobs[:SAMPLE], jobs[-SAMPLE:]):
        if len(not_yet_stored(origin, sample)) < SAMPLE:
            continue
        shifted = {
            shift: [replace(job, submitted_at=job.submitted_at + shift) for job in sample if job.submitted_at]
            for shift in ZONE_SHIFTS
        }
        unknown = not_yet_stored(origin, (job for each in shifted.values() for job in each))
        for shift, each in shifted.items():
            if not any(job.key(origin) in unknown for job in each):
                raise _other_zone(sample, shift)


def without_copies(origin: str, jobs: list[ReportedJob], notes: list[str], *, used_zone: bool) -> list[ReportedJob]:
    """Return sacct's jobs but for those that are stored under another key, which get a note.

    If their times differ and the file's were read in a zone, that zone may be wrong, so this raises UnreadableFile.
    """
    shifts = stored_shifts(origin, jobs, Job.objects.all())
    if not shifts:
        return jobs
    copies = [job for job in jobs if job.key(origin) in shifts]
    if used_zone and (shift := max(shifts.values(), key=abs)):
        raise _other_zone([job for job in copies if shifts[job.key(origin)] == shift], shift)
    notes.append(
        "These jobs are left out, since they are stored already under another id or in another time zone:"
        f" {first_few([job.id for job in copies])}."
    )
    return [job for job in jobs if job.key(origin) not in shifts]


def _other_zone(jobs: Sequence[ReportedJob], shift: timedelta) -> UnreadableFile:
    how = f"{span(int(abs(shift).total_seconds()))} {'later' if shift > timedelta() else 'earlier'}"
    stored = f"Jobs {first_few([job.id for job in jobs])} are stored already, with times {how}"
    return UnreadableFile(None, f"{stored}, and would count twice. Give the file's time zone.")


def namesakes(origin: str, jobs: Sequence[ReportedJob]) -> Iterator[str]:
    """Yield a note if some of the first jobs have the id and the time of submission of other users' stored jobs."""
    by_key = {job.key(origin): job for job in jobs[:KEYS_PER_QUERY]}
    owners = dict(with_keys(by_key).values_list("origin_key", "user__username"))
    others = [job.id for key, job in by_key.items() if key in owners and fold(owners[key]) != fold(user_name(job.user))]
    if others:
        yield (
            f"These jobs are left out, since another user's job has the same id and time of submission:"
            f" {first_few(others)}. If they ran elsewhere, import the file with a name for its cluster."
        )

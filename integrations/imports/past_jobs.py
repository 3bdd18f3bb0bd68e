"""Works out what a file of past jobs would add."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256

from django.conf import settings
from django.utils import timezone

from headroom.accounts.models import User
from headroom.core.changes.authors import Via, acting
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import record
from integrations.imports.contents import first_few
from jobs.mirrored.reports import ReportedJob
from jobs.mirrored.rows import user_name
from jobs.mirrored.store import not_yet_stored, store_past_jobs


@dataclass(frozen=True)
class PastJobsPlan:
    new: Mapping[str, Mapping[int, ReportedJob]]
    """These jobs would be added. They are given by origin, and then by key."""
    known: int
    """This many of the file's jobs are counted already."""
    period: tuple[datetime, datetime] | None
    """The file's jobs were all submitted and ended between these two times."""
    notes: list[str]

    def counts(self) -> dict[str, int]:
        return {"added": sum(map(len, self.new.values())), "changed": 0, "unchanged": self.known}

    def digest(self) -> str:
        return sha256(repr([list(jobs) for jobs in self.new.values()]).encode()).hexdigest()

    def store(self, *, author: str, now: datetime) -> None:
        """Store the new jobs, a few in each transaction. The change log gets its entry first, so none lacks one."""
        for origin, jobs in self.new.items():
            with acting(user=author, via=Via.IMPORT):
                record(SubjectKind.JOB, "past jobs", None, {"origin": origin, "jobs": len(jobs)})
            store_past_jobs(origin=origin, jobs=jobs, now=now)


def plan_past_jobs(by_origin: Mapping[str, Sequence[ReportedJob]]) -> PastJobsPlan:
    new = {origin: jobs for origin, listed in by_origin.items() if (jobs := not_yet_stored(origin, listed))}
    listed = [job for jobs in by_origin.values() for job in jobs]
    added = [job for jobs in new.values() for job in jobs.values()]
    times = [time for job in listed for time in (job.submitted_at, job.ended_at) if time]
    period = (min(times), max(times)) if times else None
    return PastJobsPlan(new, len(listed) - len(added), period, list(_notes(added)))


def _notes(added: Sequence[ReportedJob]) -> Iterator[str]:
    names = sorted(map(user_name, {job.user for job in added}))
    known = User.all_named(names)
    if unknown := [name for name in names if name not in known]:
        yield f"These users are added, without a login: {first_few(unknown)}."
    kept = timedelta(seconds=settings.JOBS_KEEP)
    oldest_kept = timezone.now() - kept
    if any(job.ended_at and job.ended_at < oldest_kept for job in added):
        yield f"However old they are, these jobs are kept for {kept.days:,} days from now. Their usage stays."

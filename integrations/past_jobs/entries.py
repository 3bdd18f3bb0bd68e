"""Defines a job as a file lists it, before its times are read."""

from dataclasses import dataclass

from jobs.mirrored.reports import ReportedJob


@dataclass(slots=True)
class JobEntry:
    line: int
    job: ReportedJob
    """The job has no times yet. Its state is a live one if the file says that it has not ended."""
    times: tuple[str, ...]
    """These are the job's submission, start and end, as they are written."""
    cluster: str = ""
    elapsed: int | None = None
    """The job ran for this many seconds, if the file says so."""
    has_end: bool = True
    """The file has a column for the end. Otherwise that follows from `elapsed`."""
    cpu_seconds: float = 0
    peak_ram: int = 0

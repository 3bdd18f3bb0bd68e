"""Records in the change log what a person does to a job."""

from collections.abc import Iterator
from contextlib import contextmanager

from headroom.core.changes.authors import Author
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import State, record
from jobs.models import Job


def job_state(job: Job) -> State:
    return {
        "user": job.user.username,
        "name": job.name,
        "node": job.node_name,
        "state": str(job.state),
        "duration": job.duration,
    }


@contextmanager
def recording_job(job: Job, author: Author) -> Iterator[None]:
    before = job_state(job)
    yield
    record(SubjectKind.JOB, str(job.pk), before, job_state(job), author=author)

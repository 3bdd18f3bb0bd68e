"""Single rows by key, as admission and release read them."""

from headroom.accounts.models import User
from headroom.database.direct import Lookup, columns, loaded
from jobs.models import Allocation, Job, JobUse

JOB, ALLOCATION, USER = columns(Job), columns(Allocation), ["id", "username"]
USE = [name for name in columns(JobUse) if name != "histograms"]

_jobs = Job.objects.order_by().values_list(*JOB, "user__username", *(f"use__{name}" for name in USE))
_by_id = Lookup(_jobs.filter(pk=0))
# The last condition lets the partial index serve.
_by_key = Lookup(_jobs.filter(user=0).filter(idempotency_key="key").filter(idempotency_key__gt=""))
_allocation = Lookup(Allocation.objects.filter(pk=0).values_list(*ALLOCATION))


def find_job(pk: int) -> Job | None:
    """With its user's name and its use."""
    return next(map(_job, _by_id(pk)), None)


def find_keyed_job(user: User, key: str) -> Job | None:
    return next(map(_job, _by_key(user.pk, key, "")), None)


def current_job(pk: int) -> Job:
    """Under the fleet lock: whatever was read before it may be out of date."""
    if (job := find_job(pk)) is None:
        raise Job.DoesNotExist
    return job


def allocation_of(node_id: int) -> Allocation:
    """Unsaved, if the node has never had a job."""
    rows = _allocation(node_id)
    return loaded(Allocation, ALLOCATION, rows[0]) if rows else Allocation(node_id=node_id)


def without_use(job: Job) -> Job:
    """Spares a reply the query for a row that is known not to exist."""
    Job._meta.get_field("use").set_cached_value(job, None)
    return job


def _job(row: list) -> Job:
    job, (username, *use) = loaded(Job, JOB, row[: len(JOB)]), row[len(JOB) :]
    job.user = loaded(User, USER, (job.user_id, username))
    if use[0] is None:
        return without_use(job)
    job.use = loaded(JobUse, USE, use)
    return job

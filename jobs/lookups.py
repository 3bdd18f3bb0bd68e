"""Rows by key, as admission and release read them."""

from collections.abc import Collection
from functools import lru_cache

from headroom.accounts.models import User
from headroom.database.direct import Lookup, columns, loaded
from jobs.models import Allocation, Job, JobUse

JOB, ALLOCATION, USER = columns(Job), columns(Allocation), ["id", "username"]
USE = [name for name in columns(JobUse) if name != "histograms"]

_jobs = Job.objects.order_by().values_list(*JOB, "user__username", *(f"use__{name}" for name in USE))
_by_id = Lookup(_jobs.filter(pk=0))
# The last condition lets the partial index serve.
_by_key = Lookup(_jobs.filter(user=0).filter(idempotency_key="key").filter(idempotency_key__gt=""))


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


def allocations_of(node_ids: Collection[int]) -> dict[int, Allocation]:
    """By node. One that has never had a job gets an empty one."""
    stored = {row[0]: loaded(Allocation, ALLOCATION, row) for row in _allocations(len(node_ids))(*node_ids)}
    return {pk: stored.get(pk) or Allocation(node_id=pk) for pk in node_ids}


@lru_cache(64)
def _allocations(count: int) -> Lookup:
    return Lookup(Allocation.objects.filter(pk__in=range(count)).values_list(*ALLOCATION))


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

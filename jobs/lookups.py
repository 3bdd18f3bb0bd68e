"""Reads rows by key for admission, release and heartbeats, and the groups that users are in."""

from collections import defaultdict
from collections.abc import Collection
from typing import Any

from headroom.accounts.models import User
from headroom.core.database.compiled import CompiledBulkQuery, CompiledQuery, columns
from jobs.models import Allocation, Job, JobUse

_use = (f"use__{name}" for name in columns(JobUse) if name != "histograms")
_fields = [*columns(Job), "user__username", *_use]
_jobs = Job.objects.order_by().select_related("user", "use").only(*_fields)
_by_id = CompiledQuery(_jobs.filter(pk=0))
_by_id_with_node = CompiledQuery(_jobs.select_related("node").only(*_fields, "node__cards").filter(pk=0))
# The last condition lets the partial index serve.
_by_key = CompiledQuery(_jobs.filter(user=0).filter(idempotency_key="key").filter(idempotency_key__gt=""))
_allocations = CompiledBulkQuery(lambda ids: Allocation.objects.filter(pk__in=ids))


def find_job(pk: int) -> Job | None:
    """Return the job with its user's name, its use and its node's cards."""
    return next(iter(_by_id_with_node(pk)), None)


def find_keyed_job(user: User, key: str) -> Job | None:
    return next(iter(_by_key(user.pk, key, "")), None)


def current_job(pk: int) -> Job:
    """Read a job again under the fleet lock, since whatever was read before it may be out of date."""
    for job in _by_id(pk):
        return job
    raise Job.DoesNotExist


def allocations_of(node_ids: Collection[int]) -> dict[int, Allocation]:
    """Return the allocations by node id, with an empty one for a node that has never had a job."""
    stored = {allocation.pk: allocation for allocation in _allocations(node_ids)}
    return {pk: stored.get(pk) or Allocation(node_id=pk) for pk in node_ids}


def groups_by_user(**filters: Any) -> dict[str, frozenset[str]]:
    """Return the names of the groups of each user who is in any, among the memberships that pass these filters."""
    groups = defaultdict(set)
    for user, group in User.groups.through.objects.filter(**filters).values_list("user__username", "group__name"):
        groups[user].add(group)
    return {user: frozenset(names) for user, names in groups.items()}


def without_use(job: Job) -> Job:
    """Note that a job has no row of use, which spares its reply a query."""
    Job._meta.get_field("use").set_cached_value(job, None)
    return job

"""Finds one page of the jobs that match a list's filters, at a cost that does not grow with the table."""

from collections.abc import Collection, Iterable

from django.db.models import Q, QuerySet

from headroom.accounts.models import User
from jobs.models import FAILED, FurtherNode, Job, Origin
from nodes.models import Node

FAILED_STATE = "failed"
"""Lists take this as a state, for the finished jobs whose commands failed."""
OWN = "headroom"
"""As a filter on the origin, this matches the jobs that have none."""


def newest(
    *, states: Collection[str], user: str, node: str, before: int | None, count: int, origin: str = ""
) -> QuerySet[Job]:
    """Return at least the `count` newest matches below the id `before`, newest first. An empty filter matches all.

    Each state has its own index scan, and the user is given by id. With a list of states or a join, both
    databases would at times read every job.
    """
    conditions = [Q(state=state) for state in Job.State if state in states or not states]
    conditions += [FAILED] if FAILED_STATE in states else []
    scans = [
        (jobs if before is None else jobs.filter(pk__lt=before)).filter(condition)
        for jobs in matching(user=user, node=node, origin=origin)
        for condition in conditions
    ]
    # SQLite takes a limit inside a union only in a subquery.
    first, *rest = (Job.objects.filter(pk__in=scan.values("pk")[:count]).order_by() for scan in scans)
    return Job.objects.filter(pk__in=first.values("pk").union(*(query.values("pk") for query in rest), all=True))


def matching(*, user: str, node: str, origin: str) -> list[QuerySet[Job]]:
    """Return the matches as sets that do not overlap, each of which one index can find."""
    jobs = Job.objects.all()
    if user:
        owner = User.named(user)
        jobs = jobs.filter(user=owner.pk) if owner else jobs.none()
    if origin.casefold() == OWN:
        jobs = jobs.filter(origin="")
    elif origin:
        known = Origin.objects.values_list("name", flat=True)
        jobs = jobs.filter(origin_key__isnull=False, origin__in=origins_meant(origin, known))
    if not node:
        return [jobs]
    node = Node.spelling(node)
    further = FurtherNode.objects.filter(node_name=node).values("job")
    return [jobs.filter(node_name=node), *([jobs.filter(pk__in=further)] if further.exists() else [])]


def origins_meant(word: str, known: Iterable[str]) -> list[str]:
    """Return the origins that a filter means: all for an empty one, and all of a system's clusters for its name."""
    return [name for name in known if word.casefold() in ("", name.casefold(), name.partition(":")[0])]

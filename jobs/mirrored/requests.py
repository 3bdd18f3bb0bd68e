"""Gives previews the requests that other systems' jobs stand for."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from django.db.models import Count, Max

from jobs.models import Job
from jobs.scheduler import ResourceRequest
from nodes.records import NodeSpec
from nodes.sources.registry import kind_of

PREVIEWED = Job.objects.filter(origin_key__isnull=False).exclude(reported__has_key="exempt")
SAME_REQUEST = ("origin", "user", "app", "stated", "labels", "duration", "reported__groups")


def commonest_live_jobs(limit: int) -> dict[Job, int]:
    """Return one live mirrored job for each of the commonest requests, with the number of jobs that make it."""
    live = PREVIEWED.filter(state__in=Job.LIVE).values(*SAME_REQUEST)
    alike = live.annotate(newest=Max("pk"), count=Count("pk")).order_by("-count", "-newest")
    counts = {row["newest"]: row["count"] for row in alike[:limit]}
    return {job: counts[pk] for pk, job in Job.objects.select_related("user").in_bulk(counts).items()}


def nodes_for(origin: str, nodes: Iterable[NodeSpec]) -> frozenset[int] | None:
    """Return the nodes on which an origin's jobs could run, or None for any, if it has no mirrored nodes."""
    kind = kind_of({"kind": origin.partition(":")[0]})
    if not kind.mirrored:
        return None
    return frozenset(node.id for node in nodes if node.mirrored and node.takes_pods == kind.takes_pods) or None


def with_groups(request: ResourceRequest, job: Job, users_groups: Mapping[str, frozenset[str]]) -> ResourceRequest:
    """Return a job's request with the groups that its origin gives it, beside its user's own."""
    groups = (job.reported or {}).get("groups")
    return replace(request, groups=frozenset(groups).union(users_groups.get(request.user, ()))) if groups else request

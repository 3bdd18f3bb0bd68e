"""Keeps the fleet's Kubernetes nodes, pods and limits as the cluster has them.

A node belongs to the cluster when its `kubernetes` source has the API server's URL. No other node is ever removed.
"""

import logging
import threading
from typing import Any
from urllib.parse import urlsplit

from celery import shared_task
from django.utils import timezone

from headroom.common.samples import CollectionError
from headroom.core.changes.authors import Via, acting
from integrations.imports.apply import mirror_policies
from integrations.imports.cluster_nodes import ClusterNodes
from integrations.imports.contents import printable
from integrations.kubernetes import KUBERNETES
from integrations.kubernetes.client import ClusterListing, read
from integrations.kubernetes.namespace_limits import labelled
from integrations.kubernetes.settings import kubernetes_settings
from jobs.mirrored.store import store_jobs
from jobs.models import Origin
from policies.models import Policy

log = logging.getLogger("headroom")

MAX_PROBLEMS = 20

_round = threading.Lock()
_logged: set[str] = set()


@shared_task(name="policies.tasks.mirror_cluster")
def mirror_cluster() -> None:
    """Mirror the cluster once, unless a round is under way. A failed read keeps the last state, which goes stale."""
    configured = kubernetes_settings()
    if not (configured.poll_seconds and _round.acquire(blocking=False)):
        return
    try:
        _report(apply_listing(read(configured.access)))
    except CollectionError as error:
        nodes = ClusterNodes(KUBERNETES.name, "")
        nodes.record_error(str(error), [node for node in nodes.of_kind() if nodes.owner_of(node)])
        _report([str(error)])
    finally:
        _round.release()


@acting(user=KUBERNETES.name, via=Via.MIRROR)
def apply_listing(listing: ClusterListing) -> list[str]:
    """Write what is listed, remove what has left the cluster, and return what an operator should know."""
    url = urlsplit(listing.server)
    server = url._replace(netloc=url.netloc.rpartition("@")[2]).geturl()
    now = timezone.now()
    nodes = listing.contents.nodes
    if not listing.limits_read and Policy.objects.filter(origin=KUBERNETES.name).exists():
        nodes = labelled(nodes)
    problems = ClusterNodes(KUBERNETES.name, server).apply(nodes, now=now)
    if listing.limits_read:
        problems += mirror_policies(
            listing.contents.policies,
            origin=KUBERNETES.name,
            now=now,
            comment="Read from the cluster.",
            if_taken="{name} is not mirrored, since a policy of that name did not come from it.",
            if_invalid="{cause}",
        ).notes
    store_jobs(origin=KUBERNETES.name, jobs=listing.contents.jobs, now=now)
    return listing.problems + problems


def notices() -> dict[str, Any] | None:
    """Return the last round's problems, for the top of an operator's pages."""
    if not kubernetes_settings().poll_seconds:
        return None
    problems = Origin.objects.filter(name=KUBERNETES.name).values_list("problems", flat=True).first()
    return {"template": "integrations/kubernetes/notices.html", "problems": problems} if problems else None


def _report(problems: list[str]) -> None:
    """Keep the first few problems for the pages. Log each once, and only a few in one round."""
    shown = [printable(problem) for problem in problems[:MAX_PROBLEMS]]
    if shown:
        Origin.objects.get_or_create(name=KUBERNETES.name, defaults={"read_at": timezone.now()})
    Origin.objects.filter(name=KUBERNETES.name).update(problems=shown)
    for problem in [problem for problem in problems if problem not in _logged][:MAX_PROBLEMS]:
        log.warning("Kubernetes: %s", printable(problem))
        _logged.add(problem)
    _logged.intersection_update(problems)

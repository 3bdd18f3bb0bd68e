"""Shows how a cluster's mirror is doing, and what it could not carry over."""

from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST

from headroom.accounts.access import AccessLevel, requires
from headroom.common.samples import STALE_AFTER
from headroom.common.slurm import COMMANDS
from integrations.imports.apply import apply_plan
from integrations.imports.plan import ValidatedContents, plan
from integrations.slurm.cluster import Cluster
from integrations.slurm.fleet_nodes import write_nodes
from integrations.slurm.labels import selector
from integrations.slurm.models import SlurmCluster
from integrations.slurm.store import clusters
from jobs.mirrored.store import store_jobs
from jobs.rows import moment
from policies.models import Policy

SUMMARY_FIELDS = ("name", "reported_at", "problems", "notes")


def _is_silent(record: SlurmCluster) -> bool:
    return (timezone.now() - record.reported_at).total_seconds() > STALE_AFTER


def notices() -> dict[str, Any] | None:
    """Return a line for each cluster, which says whether what the page shows of it can be relied on."""
    records = [
        {"record": record, "is_silent": _is_silent(record), "left_out": len(record.notes.get("limits", ()))}
        for record in SlurmCluster.objects.only(*SUMMARY_FIELDS)
    ]
    return {"template": "integrations/slurm/notices.html", "clusters": records} if records else None


@requires(AccessLevel.VIEW)
def cluster_page(request: HttpRequest, name: str) -> HttpResponse:
    record = get_object_or_404(SlurmCluster.objects.only(*SUMMARY_FIELDS, "read_at", "errors"), name=name.lower())
    if (cluster := clusters().get(record.name)) is None:
        raise Http404
    commands = [
        (command.title, moment(record.read_at.get(key)), record.errors.get(key)) for key, command in COMMANDS.items()
    ]
    context = {
        "record": record,
        "cluster": cluster,
        "is_silent": _is_silent(record),
        "partitions": [_partition_row(cluster, name) for name in cluster.partitions],
        "policies": Policy.objects.filter(origin=cluster.origin).count(),
        "notes": [note for notes in record.notes.values() for note in notes],
        "commands": commands,
    }
    return render(request, "integrations/slurm/cluster.html", context)


def _partition_row(cluster: Cluster, name: str) -> dict[str, Any]:
    nodes = cluster.partition_nodes[name]
    usage = [row for row in cluster.usage if name in row.partition.split(",")]
    return {
        "partition": cluster.partitions[name],
        "search": " ".join(f"{key}={value}" for key, value in selector(cluster, [name]).items()),
        "nodes": len(nodes),
        "closed": sum(not node.takes_jobs for node in nodes),
        "running": sum(row.running for row in usage),
        "pending": sum(row.pending for row in usage),
    }


@requires(AccessLevel.OPERATE)
@require_POST
def remove_cluster(request: HttpRequest, name: str) -> HttpResponse:
    """Remove a cluster whose agent has stopped, with its nodes and policies. Its jobs end, and stay in usage."""
    now = timezone.now()
    record = SlurmCluster.objects.filter(name=name.lower()).first()
    if record is None:
        messages.info(request, "That cluster had already been removed.")
    elif not _is_silent(record):
        messages.error(request, "Nothing was removed, because the cluster's agent is reporting. Stop it first.")
    else:
        empty = Cluster(record.name)
        store_jobs(origin=empty.origin, jobs=[], now=record.reported_at)
        apply_plan(lambda: plan(ValidatedContents([], [], []), origin=empty.origin), now=now)
        write_nodes(empty, error="", now=now)
        record.delete()
        messages.success(request, f"The cluster {empty.name} was removed.")
    return redirect("fleet")

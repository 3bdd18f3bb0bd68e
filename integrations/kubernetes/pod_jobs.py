"""Turns pods into mirrored jobs. A pod's user and its group are both its namespace."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from math import ceil
from sys import intern
from typing import Any

from headroom.common.units import GPU, STANDARD, Amounts
from integrations.kubernetes.gpus import GpuRequest, GpuSharing
from integrations.kubernetes.objects import KubernetesObject
from integrations.kubernetes.quantities import clamped
from integrations.kubernetes.webhook.workloads import APP_LABELS, NodeSelector
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job
from nodes.records import NodeSpec

ENDINGS = {"Evicted": Job.State.EVICTED, "Preempting": Job.State.EVICTED, "DeadlineExceeded": Job.State.EXPIRED}
"""These are the states of failed pods, by the reason in their status. Any other has finished."""
MAX_NODE_CHECKS = 500_000
"""After comparing this many waiting pods with nodes, no further pod is said never to start."""
TOO_LARGE = "No node that it may run on is large enough for it."
NO_NODE = "No node has the labels that it selects without a taint that keeps it off."


class PodJobs:
    """This collects the pods. What depends on their nodes is added at the end, since a dump may list those last."""

    def __init__(self, exempt: Sequence[str]) -> None:
        self._exempt = exempt
        self._pods: list[tuple[ReportedJob, tuple[GpuRequest, ...], NodeSelector | None]] = []
        """Each job comes with its requests for GPUs and, if it waits, with the selector of its nodes."""

    def add(self, pod: KubernetesObject, amounts: Amounts, gpus: Sequence[GpuRequest]) -> None:
        metadata = pod["metadata"]
        spec = pod["spec"]
        status = pod["status"]
        namespace = intern(metadata.text("namespace") or "default")
        node = spec.text("nodeName")
        scheduled = next((each for each in status.each("conditions") if each.text("type") == "PodScheduled"), None)
        fields: dict[str, Any] = {"state": Job.State.RUNNING if node else Job.State.QUEUED}
        if node:
            # It holds its part of the node from then on, even while its images are pulled.
            bound_at = _time(scheduled, "lastTransitionTime") if scheduled else None
            fields["started_at"] = bound_at or _time(status, "startTime")
        if status.text("phase") in ("Succeeded", "Failed"):
            fields |= _ending(status, fields.get("started_at") or _time(metadata, "creationTimestamp"))
        elif not node:
            fields["reason"] = _why_waiting(spec, scheduled)
        selector = NodeSelector.read(spec, template=False) if fields["state"] == Job.State.QUEUED else None
        owners = metadata.each("ownerReferences")
        deadline = spec.text("activeDeadlineSeconds")
        job = ReportedJob(
            id=f"{namespace}/{metadata.text('name')}",
            name=metadata.text("name"),
            user=namespace,
            account=namespace,
            groups=_one(namespace),
            submitted_at=_time(metadata, "creationTimestamp"),
            resources=_with_zeros(*amounts.items()),
            nodes=_one(node) if node else (),
            duration=int(deadline) if deadline.isdecimal() and len(deadline) < 10 else None,
            app=next(filter(None, map(metadata["labels"].text, APP_LABELS)), ""),
            labels=spec["nodeSelector"].texts(),
            details={"owner": f"{owners[0].text('kind')} {owners[0].text('name')}"} if owners else {},
            exempt=namespace in self._exempt,
            **fields,
        )
        self._pods.append((job, tuple(gpus), selector))

    def jobs(self, nodes: Sequence[NodeSpec], sharing: Mapping[str, GpuSharing]) -> Iterator[ReportedJob]:
        obstacles: dict[tuple, str] = {}
        for job, gpus, selector in self._pods:
            if gpus and job.nodes and (shared := sharing.get(job.nodes[0])):
                held = clamped({GPU: ceil(sum(map(shared.taken_by, gpus)))})
                if held[GPU] != job.resources[GPU]:
                    job = replace(job, resources=job.resources | held, stated=job.resources)
            if selector:
                key = selector, *job.resources.items()
                if key not in obstacles and len(obstacles) * len(nodes) < MAX_NODE_CHECKS:
                    obstacles[key] = _obstacle(selector, job.resources, nodes)
                if obstacle := obstacles.get(key):
                    job = replace(job, reason=f"{obstacle} {job.reason}", never_starts=True)
            yield job


@lru_cache(4096)
def _with_zeros(*amounts: tuple[str, int]) -> Amounts:
    """Return a pod's amounts, with zero for what it does not request. Pods of one size share the returned dict."""
    return dict.fromkeys(STANDARD, 0) | clamped(dict(amounts))


@lru_cache(8192)
def _one(name: str) -> tuple[str]:
    return (name,)


def _obstacle(selector: NodeSelector, amounts: Amounts, nodes: Sequence[NodeSpec]) -> str:
    """Say why none of today's nodes could take a pod even if it were empty, or return nothing."""
    obstacle = NO_NODE
    for node in nodes:
        if selector.matches(node) and selector.tolerates(node):
            if all(amount <= node.allocatable.get(name, 0) for name, amount in amounts.items()):
                return ""
            obstacle = TOO_LARGE
    return obstacle


def _why_waiting(spec: KubernetesObject, scheduled: KubernetesObject | None) -> str:
    if gates := [gate.text("name") for gate in spec.each("schedulingGates")]:
        return f"It is held back until its scheduling gates are removed: {', '.join(gates)}."
    if scheduled and scheduled.text("message"):
        return f"The scheduler says: {scheduled.text('message').partition(' preemption: ')[0]}"
    return "The scheduler has not placed it yet."


def _ending(status: KubernetesObject, began: datetime | None) -> dict[str, Any]:
    """Return how a pod ended. One that has no time for that is taken to have ended when it last changed."""
    containers = [*status.each("initContainerStatuses"), *status.each("containerStatuses")]
    ends = [end for container in containers if (end := container["state"]["terminated"])]
    times = [_time(end, "finishedAt") for end in ends]
    if not any(times):
        times = [_time(condition, "lastTransitionTime") for condition in status.each("conditions")]
    failed = status.text("phase") == "Failed"
    codes = [int(code) for end in ends if (code := end.text("exitCode")).isdecimal() and len(code) < 4]
    return {
        "state": ENDINGS.get(status.text("reason"), Job.State.FINISHED),
        "ended_at": max(filter(None, times), default=began),
        "exit_status": next(filter(None, codes), None) if failed else 0,
        "reason": f"It failed. {status.text('message')}".strip() if failed else "It succeeded.",
    }


def _time(part: KubernetesObject, key: str) -> datetime | None:
    if not (written := part.text(key)):
        return None
    try:
        moment = datetime.fromisoformat(written)
    except ValueError:
        raise part.error_at(key, f"{written[:40]!r} is not a time. Write it like 2030-01-31T12:00:00Z.") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)

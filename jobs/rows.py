"""Turns a job's row into the scheduler's records. A row is a `Job`, or a named tuple of its `FIELDS`."""

from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from sys import intern
from typing import Any, overload

from headroom.common.cards import ANY_CARD, CardSelector
from headroom.common.units import Amounts
from jobs.models import Job
from jobs.scheduler import Fleet, PendingJob, ResourceRequest, RunningJob, from_node
from policies.rules.scope import read_labels

FIELDS = (
    *("id", "state", "app", "tier", "stated", "sku", "wanted_node", "labels", "stated_duration", "resources"),
    *("idle_warned_at", "evictable_at"),
    *("duration", "node_id", "slots", "submitted_at", "started_at", "ended_at", "lease_until"),
    *("impossible_since", "holding_since", "turn", "protected_at", "held_node", "fill", "user__username"),
    "start_at",
    *("gpu_memory", "gpu_model"),
)


def seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


@overload
def moment(seconds: float) -> datetime: ...
@overload
def moment(seconds: float | None) -> datetime | None: ...
def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def cards_of(job: Any) -> CardSelector:
    return CardSelector(job.gpu_memory, tuple(job.gpu_model)) if job.gpu_memory or job.gpu_model else ANY_CARD


def request_of(job: Any, user: str) -> ResourceRequest:
    return ResourceRequest(
        user,
        stated=tuple(sorted(job.stated.items())),
        sku=job.sku,
        app=job.app,
        tier=str(job.tier),
        node=job.wanted_node,
        labels=read_labels(job.labels),
        duration=job.stated_duration,
        fill=job.fill,
        start_at=seconds(job.start_at) if job.state == Job.State.QUEUED else None,
        cards=cards_of(job),
    )


def pending_job_of(job: Any, user: str) -> PendingJob:
    return PendingJob(
        job.id,
        request_of(job, user).promising(job.resources),
        job.submitted_at.timestamp(),
        impossible_since=seconds(job.impossible_since),
        holding_since=seconds(job.holding_since),
        turn=job.turn or job.id,
        protected_at=(job.protected_at or job.submitted_at).timestamp(),
        held_node=job.held_node,
    )


@lru_cache(4096)
def shared_amounts(*amounts: tuple[str, int]) -> Amounts:
    """Return one dictionary for all jobs of a size, which keeps a large fleet's copy small. Never change it."""
    return dict(amounts)


def running_job_of(job: Any, user: str) -> RunningJob:
    return RunningJob(
        job.id,
        intern(user),
        node_id=job.node_id,
        amounts=shared_amounts(*job.resources.items()),
        slots=tuple(job.slots),
        app=intern(job.app),
        tier=intern(str(job.tier)),
        started_at=job.started_at.timestamp(),
        ends_at=ends_at(job),
        idle_warned_at=seconds(job.idle_warned_at) or -inf,
        evictable_at=seconds(job.evictable_at) or inf,
    )


def ends_at(job: Any) -> float:
    """Return when a job reaches its duration. One that is booked ahead does, whether or not it has started."""
    start = job.started_at or job.start_at
    return start.timestamp() + job.duration if start and job.duration else inf


def apply_to_fleet(fleet: Fleet, job: Any, user: str) -> None:
    """Make the fleet agree with a job's row."""
    if job.state != Job.State.QUEUED or job.id in fleet.running_jobs:
        fleet.forget(job.id)
    on_a_node = job.node_id in fleet.by_id
    if job.state == Job.State.QUEUED:
        fleet.enqueue(pending_job_of(job, user))
    elif job.state == Job.State.RUNNING and on_a_node:
        fleet.add_running(running_job_of(job, user))
    elif job.slots and on_a_node:
        fleet.set_released(job.node_id, dict.fromkeys(job.slots, job.ended_at.timestamp()))
    fleet.deadlines.set(job.id, min(ends_at(job), seconds(job.lease_until) or inf) if job.state in Job.LIVE else inf)
    if job.id > fleet.last_job_id:
        fleet.last_job_id = job.id
        fleet.workload.observe(from_node(job.resources, job.tier), read_labels(job.labels), job.id)

"""Copies what the scheduler says about a request or a job into the form that replies and pages use."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NotRequired, TypedDict

from headroom.common.units import Amounts, bare, bare_all
from jobs import rows
from jobs.models import Job
from jobs.scheduler import Decision, Fleet, PendingJob, Verdict, preemption_reasons, promised_row
from nodes.records import Card
from policies.rules.messages import message
from policies.rules.reasons import Reason
from policies.rules.suggest import Suggestion


class ReasonReply(TypedDict):
    """This is a reason or a warning as replies carry it, and as a job stores it. Amounts are bare numbers."""

    code: str
    message: str
    policy: str | None
    resource: str | None
    requested: float | None
    limit: float | None
    nodes: int
    lasting: bool


class SuggestionReply(TypedDict):
    """This is a suggestion as replies carry it, and as a refused job stores it."""

    kind: str
    resources: dict[str, float]
    duration: NotRequired[int]
    start_at: NotRequired[str]


@dataclass(frozen=True)
class CheckResult:
    """This is the result of a dry run. Reasons and suggestions are as replies carry them."""

    verdict: Verdict
    resources: Amounts
    duration: int | None
    node: str | None
    fitting_nodes: int
    estimated_start: datetime | None
    reasons: list[ReasonReply]
    warnings: list[ReasonReply]
    suggestions: list[SuggestionReply]


@dataclass(frozen=True)
class JobStatus:
    """This adds to a job what its row cannot tell: its place in the queue, or its cards' present indexes."""

    job: Job
    cards: list[Card] = field(default_factory=list)
    reasons: list[ReasonReply] = field(default_factory=list)
    suggestions: list[SuggestionReply] = field(default_factory=list)
    position: int | None = None
    estimated_start: datetime | None = None
    holds: str | None = None
    """This names the node that is reserved for it."""


def check_result(decision: Decision, *, queue: bool) -> CheckResult:
    evictions = preemption_reasons(decision)
    queue_full = decision.queue_full if queue or decision.promise else []
    return CheckResult(
        verdict=decision.verdict,
        resources=decision.amounts,
        duration=decision.duration,
        node=decision.fleet.nodes[decision.row].spec.name
        if decision.fitting_nodes and decision.row is not None
        else None,
        fitting_nodes=decision.fitting_nodes,
        estimated_start=rows.moment(decision.fleet.now if evictions else decision.estimated_start),
        reasons=reason_replies(evictions + decision.reasons + queue_full),
        warnings=reason_replies(decision.warnings),
        suggestions=suggestion_replies(decision.suggestions),
    )


def job_status(fleet: Fleet, job: Job) -> JobStatus:
    if job.state == Job.State.QUEUED and job.pk in fleet.promises:
        return _promise_status(fleet, job, fleet.promises[job.pk])
    pending_job = fleet.pending.jobs.get(job.pk)
    if pending_job is None or job.state != Job.State.QUEUED:
        node = fleet.by_id.get(job.node_id or 0)
        cards = [node.spec.card(slot) if node else Card(slot, slot) for slot in job.slots]
        return stored_status(job, cards)
    decision = Decision(fleet, pending_job.request, pending_job=pending_job)
    evictions = preemption_reasons(decision)
    return JobStatus(
        job,
        reasons=reason_replies(evictions + decision.reasons),
        suggestions=suggestion_replies(decision.suggestions),
        position=decision.position,
        estimated_start=rows.moment(fleet.now if evictions else decision.estimated_start),
        holds=decision.reserved_node,
    )


def stored_status(job: Job, cards: Iterable[Card]) -> JobStatus:
    """Return the status of a job that does not wait. A refused booking has the earliest time that was free."""
    later = next((datetime.fromisoformat(each["start_at"]) for each in job.suggestions if "start_at" in each), None)
    in_order = sorted(cards, key=lambda card: card.index)
    return JobStatus(job, in_order, job.reasons, job.suggestions, estimated_start=later)


def _promise_status(fleet: Fleet, job: Job, promised: PendingJob) -> JobStatus:
    """Return the status of a job that is booked ahead. It has reasons only if its promise cannot be kept."""
    row = promised_row(fleet, promised)
    if row is None:
        decision = Decision(fleet, promised.request, pending_job=promised)
        if (row := decision.row) is None:
            return JobStatus(job, reasons=reason_replies(decision.reasons))
    return JobStatus(job, estimated_start=job.start_at, holds=fleet.nodes[row].spec.name)


def reason_replies(reasons: Iterable[Reason]) -> list[ReasonReply]:
    return [
        {
            "code": str(reason.code),
            "message": message(reason),
            "policy": reason.policy,
            "resource": reason.resource,
            "requested": _bare(reason.resource, reason.requested),
            "limit": _bare(reason.resource, reason.limit),
            "nodes": reason.nodes,
            "lasting": reason.lasting,
        }
        for reason in reasons
    ]


def _bare(resource: str | None, amount: int | None) -> float | None:
    return bare(resource, amount) if resource and amount is not None else amount


def suggestion_replies(suggestions: Iterable[Suggestion]) -> list[SuggestionReply]:
    replies = []
    for suggestion in suggestions:
        reply: SuggestionReply = {"kind": suggestion.kind, "resources": bare_all(suggestion.amounts)}
        if suggestion.duration:
            reply["duration"] = suggestion.duration
        if start_at := rows.moment(suggestion.start_at):
            reply["start_at"] = start_at.isoformat().replace("+00:00", "Z")
        replies.append(reply)
    return replies

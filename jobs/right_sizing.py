"""Works out what to ask for instead, both before a job is submitted and once it has run."""

from dataclasses import dataclass, replace
from datetime import datetime
from fractions import Fraction
from math import ceil

from headroom.common import units
from headroom.common.cards import CardSelector
from headroom.common.units import CARD, GPU, Amounts, nonzero
from jobs import rows
from jobs.answers import CheckResult, SuggestionReply, check_result
from jobs.models import Job, JobUse
from jobs.scheduler import Decision, Fleet, Verdict, candidate_nodes, per_card
from jobs.scheduler.reports.allowed_region import DecisionRegion, decision_region
from jobs.scheduler.reports.card_models import card_models
from jobs.specs import JobSpec
from policies.rules.feasible_region import rank
from policies.rules.scope import BATCH, MID, PROD, Subject, read_labels
from policies.rules.suggest import LATER, SHORTER, Suggestion, distinct

LENT = "lent"
MARGIN = 1.1
"""Samples miss the moments between them, so the true peak is a little above the measured one."""


@dataclass(frozen=True)
class Alternative:
    """An alternative is a job that would not be refused. Its `kind` is a suggestion's, or `LENT`."""

    kind: str
    spec: JobSpec
    starts_now: bool


@dataclass(frozen=True)
class Explanation:
    """This is a dry run with all that the submit page says about it."""

    result: CheckResult
    subject: Subject
    position: int | None
    queue_full: bool
    only_mirrored_nodes: bool
    alternatives: list[Alternative]
    region: DecisionRegion | None
    """There is no region when no node matches the request."""


def explain(fleet: Fleet, spec: JobSpec, user: str) -> Explanation:
    decision = Decision(fleet, spec.request(fleet, user), mirrors=True)
    result = check_result(decision, queue=spec.queue)
    alternatives = _alternatives(decision, spec)
    requests = (alternative.spec.request(fleet, user) for alternative in alternatives)
    return Explanation(
        result=result,
        subject=decision.feasibility.subject,
        position=decision.position if decision.verdict == Verdict.WAITS else None,
        queue_full=bool(decision.queue_full),
        only_mirrored_nodes=decision.feasibility.mirrors,
        alternatives=alternatives,
        region=decision_region(decision, requests) if decision.fit_checks else None,
    )


def _alternatives(decision: Decision, spec: JobSpec) -> list[Alternative]:
    """Return the legal jobs nearest to a refused one, or the other tiers and times that a waiting one could have."""

    def unless_refused(kind: str, other: JobSpec) -> list[Alternative]:
        verdict = Decision(decision.fleet, other.request(decision.fleet, decision.request.user), mirrors=True).verdict
        return [] if verdict == Verdict.REFUSED else [Alternative(kind, other, verdict == Verdict.FITS)]

    alternatives = []
    if decision.verdict == Verdict.WAITS and spec.tier == PROD and not spec.start_at:
        lent = (found for tier in (MID, BATCH) for found in unless_refused(LENT, replace(spec, tier=tier)))
        alternatives += [alternative for alternative in lent if alternative.starts_now]
    for suggestion in distinct(decision.suggestions):
        amounts = {
            name: amount for name, amount in suggestion.amounts.items() if amount or decision.fleet.resources[name]
        }
        alternatives += unless_refused(suggestion.kind, _following(spec, replace(suggestion, amounts=amounts)))
    return alternatives


def spec_of(job: Job) -> JobSpec:
    """Return what the job asked for, so that it can be asked for again."""
    return JobSpec(
        job.stated,
        job.sku,
        job.name,
        job.app,
        job.tier,
        job.wanted_node,
        job.labels,
        job.stated_duration,
        fill=job.fill,
        gpu_memory=job.gpu_memory,
        gpu_model=tuple(job.gpu_model),
    )


def suggested_specs(job: Job, replies: list[SuggestionReply]) -> list[tuple[str, JobSpec]]:
    """Return a job's suggestions as jobs that can be submitted, each with its kind."""
    spec = replace(spec_of(job), start_at=job.start_at)
    return [(found.kind, _following(spec, found)) for found in distinct(map(_suggestion_of, replies))]


def _suggestion_of(reply: SuggestionReply) -> Suggestion:
    start_at = datetime.fromisoformat(reply["start_at"]).timestamp() if "start_at" in reply else None
    amounts = {name: units.parse(name, amount) for name, amount in reply["resources"].items()}
    return Suggestion(reply["kind"], amounts, reply.get("duration"), start_at)


def _following(spec: JobSpec, suggestion: Suggestion) -> JobSpec:
    """Return the job that follows a suggestion. One about time leaves the amounts as they were asked for."""
    spec = replace(spec, duration=suggestion.duration or spec.duration)
    if suggestion.kind in (SHORTER, LATER):
        return replace(spec, start_at=rows.moment(suggestion.start_at))
    if not suggestion.amounts.get(GPU):
        spec = replace(spec, gpu_memory=None, gpu_model=())
    return replace(spec, sku="", resources=suggestion.amounts)


def smallest_sufficient(fleet: Fleet, job: Job, use: JobUse) -> JobSpec | None:
    """Return the smallest request that covers a job's peak and is legal today, or None if that saves nothing.

    What was never measured stays as it was booked.
    """
    booked = job.resources
    peak = use.peak
    least = {name: _need(name, amount, peak[name]) if name in peak else amount for name, amount in booked.items()}
    spec = replace(spec_of(job), sku="")
    node = fleet.by_id.get(job.node_id or 0)
    had = min((node.spec.type_of(node.spec.card(slot)) for slot in job.slots), default=None) if node else None
    if use.gpu_memory_peaks and not (had and had.memory and len(use.gpu_memory_peaks) == len(job.slots)):
        least[GPU] = booked[GPU]  # Nothing says whether fewer cards would hold its data.
    elif use.gpu_memory_peaks and had:
        total = sum(use.gpu_memory_peaks.values()) * MARGIN
        least[GPU] = min(booked[GPU], max(least[GPU], ceil(total / had.memory) * CARD))
        on_each = max((use.peak_gpu_memory or 0) * MARGIN, total / ceil(least[GPU] / CARD))
        selector = CardSelector(models=spec.gpu_model)
        part = per_card(booked)
        for card in card_models(fleet):
            if selector.takes(card) and card.gigabytes < had.gigabytes and card.memory * part >= on_each * CARD:
                smaller = replace(spec, gpu_memory=units.plain(Fraction(card.gigabytes * part, CARD)))
                if amounts := _least_legal(fleet, job, smaller, least):
                    return replace(smaller, resources=amounts)
        spec = replace(spec, gpu_memory=spec.gpu_memory or units.plain(Fraction(had.gigabytes * part, CARD)))
    amounts = _least_legal(fleet, job, spec, least)
    saves = amounts and any(amounts[name] < amount for name, amount in booked.items())
    return replace(spec, resources=amounts) if amounts and saves else None


def _least_legal(fleet: Fleet, job: Job, spec: JobSpec, least: Amounts) -> Amounts | None:
    """Return the least amounts from `least` up to those that a job booked which are legal on the spec's nodes."""
    booked = job.resources
    most = {name: max(amount, least[name]) for name, amount in booked.items()}
    cards = CardSelector(spec.gpu_memory, spec.gpu_model)
    subject = fleet.policies.subject(job.user.username, job.app, str(job.tier))
    candidates = candidate_nodes(
        fleet, subject, job.wanted_node, read_labels(job.labels), None, cards, per_card(booked) or CARD
    )
    regions = (
        room.restrict(group.policy.region, booked)
        for number, group in enumerate(candidates.groups)
        for room in candidates.rooms(number, subject, mirrors=False)
    )
    legal = (region.smallest(least, dict.fromkeys(region.resources, 0) | most) for region in regions)
    best = min(filter(None, legal), key=rank, default=None)
    return best and dict.fromkeys(booked, 0) | nonzero(best)


def _need(resource: str, booked: int, peak: int) -> int:
    """Return the peak as a figure that somebody would type."""
    if resource == GPU:
        # Utilization says nothing of a card's memory, so a card is never cut to a fraction or to none.
        return min(booked, max(1, ceil(peak / CARD)) * CARD)
    scale = units.scale(resource)
    step = scale if peak * MARGIN > scale else scale // 4
    need = max(1, ceil(peak * MARGIN / step)) * step
    # A job gets by with less CPU than it would use, but not with less RAM or disk.
    return need if resource in units.SIZES and peak > booked else min(need, booked)

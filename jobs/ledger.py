"""Implements the scheduler's ledger on the database. Each start is checked again against the stored allocation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import partial
from math import inf
from typing import Any, NamedTuple, TypeVar

from headroom.common.units import CARD, GPU, Amounts, describe_all, nonzero
from headroom.core.database.bulk import upsert
from headroom.core.database.compiled import insert, overwrite, update
from headroom.core.database.group_commit import GroupCommit
from headroom.core.errors import HeadroomError
from headroom.core.health import liveness
from headroom.core.health.models import LastSeen
from jobs import rows
from jobs.answers import reason_replies, suggestion_replies
from jobs.fleet_cache import FLEET_CACHE
from jobs.lookups import allocations_of, current_job
from jobs.models import IDLE_WARNING, Allocation, Job
from jobs.scheduler import (
    Assignment,
    Decision,
    Fleet,
    IdleWarning,
    PromiseChange,
    ReservationChange,
    Victim,
    from_node,
    from_pool,
    passing_on_protection,
    per_card,
    preemption_reasons,
)
from nodes import generations
from nodes.records import NodeSpec
from policies.rules.sentences import span, utc


class Shortfall(Exception):
    """The scheduler proposed a start that the ledger has no room for. `headroom audit` says where the two differ."""


class LedgerEntry(NamedTuple):
    """A job that takes its room on a node, with +1, or gives it back, with -1."""

    node_id: int
    job: Job
    sign: int


class DatabaseLedger:
    """The only code that starts or ends a stored job. It is valid inside `open_ledger`."""

    def __init__(self, fleet: Fleet, revision: int, now: datetime) -> None:
        self.fleet = fleet
        self.revision = revision
        self.now = now
        self._entries: list[LedgerEntry] = []
        self._unwritten: dict[int, Job] = {}

    def advance_to(self, now: datetime) -> None:
        self.now = max(self.now, now)
        self.fleet.set_time(self.now.timestamp())

    @contextmanager
    def in_bulk(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Number new jobs in their order, and write them all on leaving. Each must be started, queued or ended."""
        for job in jobs:
            job.state = Job.State.QUEUED
            job.revision = self.revision
        self._unwritten = {job.pk: job for job in Job.objects.bulk_create(jobs)}
        yield
        upsert(jobs)
        self._unwritten = {}

    def job(self, job_id: int) -> Job:
        """Return a job as it is now, even one of a batch that has yet to be written."""
        job = self._unwritten.get(job_id) or current_job(job_id)
        job.require_own()
        return job

    def accept(self, job: Job, decision: Decision) -> int:
        job.warnings = reason_replies(decision.warnings)
        if decision.assignment:
            self.start(job, decision.assignment)
        elif decision.row is not None:
            node = self.fleet.nodes[decision.row].spec
            text = (
                f"Booked on {node.name} for {span(decision.duration or 0)} from {utc(decision.request.start_at or 0)}."
            )
            booked = {"resources": decision.amounts, "duration": decision.duration, "held_node": node.id}
            self.record(job, "booked", text, state=Job.State.QUEUED, **booked)
        else:
            text = reason_replies(decision.reasons[:1])[0]["message"]
            self.record(
                job, "queued", text, state=Job.State.QUEUED, resources=decision.amounts, duration=decision.duration
            )
        return job.pk

    def refuse(self, job: Job, decision: Decision, *, queue: bool) -> None:
        """Save a refused job, which does not use up its idempotency key."""
        reasons = reason_replies(
            (decision.queue_full if queue else []) + decision.reasons + preemption_reasons(decision)
        )
        self.end(
            job,
            Job.State.REFUSED,
            reasons[0]["message"],
            resources=decision.amounts,
            duration=decision.duration,
            reasons=reasons,
            warnings=reason_replies(decision.warnings),
            suggestions=suggestion_replies(decision.suggestions),
            idempotency_key="",
            body_digest="",
        )

    def reserve(self, change: ReservationChange) -> None:
        job = self.job(change.job.id)
        if change.begins_open_ended:
            text = "It has waited a day, so what it needs is kept for it."
            self.record(job, "holding", text, held_node=change.node_id, holding_since=self.now)
        else:
            self.save(job, held_node=change.node_id)

    def change_promise(self, change: PromiseChange) -> None:
        job = self.job(change.job.id)
        kept = {"resources": change.amounts or job.resources, "impossible_since": None}
        if change.broken_by:
            causes = " ".join(reason["message"] for reason in reason_replies(change.broken_by[:3]))
            self.record(
                job, "at_risk", f"Its booking cannot be kept as things stand. {causes}", impossible_since=self.now
            )
        elif change.node_id == job.held_node:
            how = f"with {describe_all(change.amounts)}" if change.amounts else "again"
            self.record(job, "possible", f"Its booking can be kept {how}.", **kept)
        else:
            node = self.fleet.by_id[change.node_id or 0].spec
            text = f"Its booking moved to {node.name}, for the same time, since its node could no longer keep it."
            self.record(job, "moved", text, held_node=node.id, **kept)

    def protect(self, job_id: int, turn: float) -> None:
        self.save(self.job(job_id), turn=turn, protected_at=self.now, held_node=None)

    def expire(self, job_ids: list[int]) -> None:
        now = self.fleet.now
        # A heartbeat could not have arrived since the web server was last up, so leases run out only until then.
        heard_until = min(now, rows.seconds(liveness.seen_at(LastSeen.WEB)) or now)
        for job in map(self.job, job_ids):
            lease_until = rows.seconds(job.lease_until)
            if rows.ends_at(job) <= now and not job.started_at:
                self.end(job, Job.State.EXPIRED, "The time that it had booked passed before it could start.")
            elif rows.ends_at(job) <= now:
                self.end(job, Job.State.EXPIRED, f"It reached its duration of {span(job.duration or 0)}.")
            elif lease_until and lease_until <= heard_until:
                # Downtime kept the job alive in case its command was. No heartbeat came, so it is not billed for that.
                why = f"No heartbeat came within its lease of {span(job.lease or 0)}."
                self.end(job, Job.State.EXPIRED, why, at=rows.moment(lease_until - job.lease_forgiven))
            elif lease_until:
                self.fleet.deadlines.set(job.pk, min(rows.ends_at(job), max(lease_until, now + 0.5)))

    def warn(self, warning: IdleWarning) -> None:
        evictable_at = rows.moment(warning.evictable_at) if warning.run.enforced else None
        job = self.job(warning.run.job.id)
        self.record(job, IDLE_WARNING, _warning_text(warning), idle_warned_at=self.now, evictable_at=evictable_at)

    def evict(self, victim: Victim, waiting_job_id: int) -> None:
        self.end(self.job(victim.job.id), Job.State.EVICTED, _eviction_text(victim, waiting_job_id))

    def start(self, job: Job, assignment: Assignment) -> None:
        self._entries.append(LedgerEntry(assignment.node_id, job, +1))
        self.record(
            job,
            "started",
            f"Started on {assignment.node} with {describe_all(assignment.amounts)}. {assignment.why}".strip(),
            state=Job.State.RUNNING,
            started_at=rows.moment(assignment.since) or self.now,
            node_id=assignment.node_id,
            node_name=assignment.node,
            resources=assignment.amounts,
            slots=list(assignment.slots),
            duration=assignment.duration,
            warnings=job.warnings,
        )

    def end(self, job: Job, state: str, why: str, *, at: datetime | None = None, **fields: Any) -> None:
        """End a job now, or `at` an earlier time. Do nothing to one that has already ended.

        It never ends after its duration, however late that is noticed, so downtime is not counted as its usage.
        """
        if job.pk and not job.live:
            return
        if job.state == Job.State.RUNNING and job.node_id is not None:
            self._entries.append(LedgerEntry(job.node_id, job, -1))
        ended_at = self.now
        if job.started_at:
            ended_at = max(job.started_at, min(at or self.now, job.expires_at or self.now, self.now))
        self.record(job, state, why, state=state, ended_at=ended_at, **fields)

    def record(self, job: Job, kind: str, text: str, **fields: Any) -> None:
        """Save these fields of a job, or all of a new one, with a line in its history."""
        fields["events"] = [
            *job.events[:50],
            *job.events[50:][-50:],
            {"at": self.now.isoformat(), "kind": str(kind), "text": text},
        ]
        self.save(job, **fields)

    def save(self, job: Job, **fields: Any) -> None:
        fields["revision"] = self.revision
        for name, value in fields.items():
            setattr(job, name, value)
        if job.pk is None:
            insert(job)
        elif job.pk not in self._unwritten:
            update(job, fields)
        with passing_on_protection(self, job.pk, job.user.username):
            rows.apply_to_fleet(self.fleet, job, job.user.username)

    def close(self) -> None:
        """Post the entries to the stored allocations, in their order. A `Shortfall` rolls the transaction back."""
        if not self._entries:
            return
        allocations = allocations_of({entry.node_id for entry in self._entries})
        for node_id, job, sign in self._entries:
            allocation = allocations[node_id]
            count_job(allocation, job, sign)
            if sign > 0:
                _recheck(job, self.fleet.by_id[node_id].spec, allocation)
            else:
                allocation.released |= dict.fromkeys(map(str, job.slots), rows.seconds(job.ended_at))
        overwrite(list(allocations.values()))


def _warning_text(warning: IdleWarning) -> str:
    rule = warning.run.rule
    idle = f"Its cards have been idle for {_roughly(warning.run.seconds)}."
    if warning.evictable_at == inf:
        return f"{idle} “{rule.policy}” allows {span(rule.value)}, but only warns."
    return (
        f"{idle} If they stay idle for another {_roughly(rule.grace)}, "
        f"“{rule.policy}” evicts it as soon as a waiting job needs its place."
    )


def _eviction_text(victim: Victim, waiting_job_id: int) -> str:
    if victim.idle is None:
        return f"It was a {victim.job.tier} job, and prod job {waiting_job_id} took its cards back."
    rule = victim.idle.rule
    return (
        f"Its cards were idle for {_roughly(victim.idle.seconds)}, and job {waiting_job_id} needed its place. "
        f"“{rule.policy}” allows {span(rule.value)}."
    )


def _roughly(seconds: float) -> str:
    whole = max(1, int(seconds))
    return span(whole if whole < 120 else whole // 60 * 60)


def _recheck(job: Job, spec: NodeSpec, allocation: Allocation) -> None:
    """Raise `Shortfall` if a job overfills its node. A node can shrink, so only what this job takes is compared."""
    taken = from_node(job.resources, job.tier)
    over = [name for name in taken if allocation.amounts[name] > spec.allocatable.get(name, 0)]
    over += [f"card {slot}" for slot in job.slots if slot not in spec.slots or allocation.cards[str(slot)] > CARD]
    if len(set(job.slots)) * per_card(job.resources) != job.resources.get(GPU, 0):
        over.append("cards")
    if over:
        raise Shortfall(f"{spec.name} has no room for {describe_all(job.resources)}: {', '.join(over)}")


def count_job(allocation: Allocation, job: Job, sign: int) -> None:
    """Add a job to an allocation with +1, or take it away with -1."""
    allocation.amounts = _added(allocation.amounts, from_node(job.resources, job.tier), sign)
    allocation.cards = _added(allocation.cards, {str(slot): per_card(job.resources) for slot in job.slots}, sign)
    lent = _added(allocation.lent.get(job.tier, {}), from_pool(job.resources, job.tier), sign)
    allocation.lent = {tier: amounts for tier, amounts in (allocation.lent | {job.tier: lent}).items() if amounts}


def _added(total: Amounts, amounts: Amounts, sign: int) -> Amounts:
    return nonzero(total | {name: total.get(name, 0) + sign * amount for name, amount in amounts.items()})


@contextmanager
def open_ledger(now: datetime) -> Iterator[DatabaseLedger]:
    """Take the fleet lock. A `HeadroomError` passes through once what was done before it has been committed."""
    refusal = None
    # The fleet cache is locked until after the commit, so that no other thread sees what may yet be rolled back.
    with ExitStack() as until_committed, generations.fleet_lock() as revision:
        until_committed.enter_context(FLEET_CACHE.lock)
        ledger = DatabaseLedger(FLEET_CACHE.sync(now.timestamp(), revision), revision, now)
        FLEET_CACHE.depend_on_transaction()
        try:
            yield ledger
        except HeadroomError as error:
            refusal = error
        ledger.close()
    if refusal:
        raise refusal


Result = TypeVar("Result")

ADMISSIONS = GroupCommit()


def with_ledger(work: Callable[[DatabaseLedger], Result], now: datetime) -> Result:
    """Run `work` on the ledger, and return once that is committed. It must refuse before it writes anything.

    It may run on another thread, and again after a rollback.
    """

    def at_its_time(ledger: DatabaseLedger) -> Result:
        ledger.advance_to(now)
        return work(ledger)

    return ADMISSIONS.run(partial(open_ledger, now), at_its_time)

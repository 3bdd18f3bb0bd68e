"""Plays a history through the scheduler, on a fleet in memory and a simulated clock."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from math import inf

from headroom.common.units import CARD, GPU, Amounts, nonzero, summed
from jobs.replays.records import OWN, History, Outcome, PastJob, Playback, Progress, Scenario, system_of, unwatched
from jobs.replays.resizing import Attempt, Resizer
from jobs.scheduler import (
    Assignment,
    Decision,
    Fleet,
    MemoryLedger,
    ResourceRequest,
    SimulatedJob,
    StrandingMeter,
    admit,
    per_card,
    run_cycle,
)

REPORT_EVERY = 100
"""Progress is reported after this many events."""
END, RETURN = range(2)


@dataclass
class Piece(SimulatedJob):
    """This is a past job, or its share of one of several nodes."""

    past: PastJob = field(kw_only=True)
    runtime: float = 0
    resized: bool = False


def play(history: History, scenario: Scenario, progress: Progress = unwatched) -> Playback:
    """Return what becomes of a history's jobs. The clock runs on past the period, until the last of them has ended."""
    return Player(history, scenario).play(progress)


def _idle_fleet(history: History, scenario: Scenario) -> Fleet:
    """Return the fleet with every node open and every policy lasting. Nodes that no job could use are left out."""
    fleet = Fleet(history.opens_at or history.start)
    fleet.set_policies([replace(policy, valid_until=None) for policy in scenario.policies], scenario.groups)
    systems = {job.system for job in history.jobs}
    for node in scenario.nodes:
        if "" in systems or system_of(node) in systems:
            fleet.set_node(replace(node, draining=False, has_sources=False, mirrored=False, maintenance=()))
    for taken, labels, job_id in history.workload:
        fleet.workload.observe(taken, labels, job_id)
    return fleet


class Player(MemoryLedger):
    def __init__(self, history: History, scenario: Scenario) -> None:
        super().__init__(_idle_fleet(history, scenario))
        self._history = history
        self._opens_at = self.fleet.now
        self._resizer = Resizer(self.fleet)
        self._meter = StrandingMeter(self.fleet)
        self._events: list[tuple[float, int, int, Piece]] = []
        self._order = count()
        self._pieces: dict[PastJob, list[Piece]] = {}
        self._among = {
            system: frozenset(node.id for node in scenario.nodes if system_of(node) == system)
            for system in {job.system for job in history.jobs} - {""}
        }

    def play(self, progress: Progress) -> Playback:
        fleet = self.fleet
        jobs = self._history.jobs
        self._carry_over([job for job in jobs if job.submitted_at < fleet.now])
        arrivals = [job for job in reversed(jobs) if job.submitted_at >= fleet.now]
        stranded: list[tuple[float, float, float]] = []
        for step in count():
            if step % REPORT_EVERY == 0:
                progress(
                    1 - (len(arrivals) + min(len(fleet.pending.jobs), len(jobs) - len(arrivals))) / (len(jobs) or 1)
                )
            due = self.settle()
            now = min(due, self._events[0][0] if self._events else inf, arrivals[-1].submitted_at if arrivals else inf)
            if now == inf:
                break
            since = max(fleet.now, self._history.start)
            if now > since and (cards := self._meter.cards()):
                stranded.append((since, now, cards))
            fleet.set_time(now)
            self._take_events()
            while arrivals and arrivals[-1].submitted_at <= now:
                self._arrive(arrivals.pop())
        outcomes = [_outcome(job, self._pieces.pop(job)) for job in jobs if self._history.counts(job)]
        earlier = [_outcome(job, pieces) for job, pieces in self._pieces.items() if job.started_at is not None]
        return Playback(self._history, outcomes, stranded, earlier)

    def accept(self, job: SimulatedJob, decision: Decision) -> int:
        """Start or queue a job. One that starts ends when its work is done, which is never long after its duration."""
        assert isinstance(job, Piece)
        job_id = super().accept(job, decision)
        if job.started_at is None:
            if not job.request.start_at:
                self._meter.queued(job_id, job.request)
            return job_id
        self._meter.left(job_id)
        self.fleet.deadlines.set(job_id, inf)
        self._schedule(max(self.fleet.now, round(job.started_at + job.runtime + job.past.lingered, 6)), END, job)
        return job_id

    def observe(self, job: SimulatedJob, taken: Amounts) -> None:
        assert isinstance(job, Piece)
        self._observe(job.past, taken)

    def _observe(self, job: PastJob, taken: Amounts) -> None:
        """Let placement learn from a job, unless it is from before the opening and so in the history's workload."""
        if job.submitted_at >= self._opens_at:
            self.fleet.workload.observe(taken, job.request.labels, job.id if job.system == OWN else 0)

    def end(self, job_id: int) -> None:
        piece = self.live[job_id]
        super().end(job_id)
        self._meter.left(job_id)
        self._return_unbooked(piece)

    def _return_unbooked(self, piece: SimulatedJob) -> None:
        """Let a job whose booking was not made, or not kept, come at its time as any other job would."""
        assert isinstance(piece, Piece)
        if piece.request.start_at and piece.started_at is None and piece.past.started_at is not None:
            self._schedule(max(self.fleet.now, piece.request.start_at), RETURN, piece)

    def _schedule(self, at: float, kind: int, piece: Piece) -> None:
        heappush(self._events, (at, kind, next(self._order), piece))

    def _take_events(self) -> None:
        """End all the jobs that end now before any other starts, so that their order makes no difference."""
        ended = False
        returning = []
        while self._events and self._events[0][0] <= self.fleet.now:
            _, kind, _, piece = heappop(self._events)
            if kind == RETURN:
                returning.append(piece)
            elif piece.id in self.live:
                self.end(piece.id)
                ended = True
        if ended:
            run_cycle(self)
        for piece in returning:
            piece.request = replace(piece.request, start_at=None)
            piece.id = 0
            admit(self, piece, piece.request, queue=True)

    def _shares(self, job: PastJob) -> Iterator[tuple[str, Amounts, ResourceRequest]]:
        """Yield the node, the amounts and the request of each share of a job."""
        request = job.request
        if job.system and len(self._among[job.system]) < len(self.fleet.nodes):
            request = replace(request, among=self._among[job.system])
        for node, amounts in job.shares:
            stated = dict.fromkeys(dict(request.stated), 0) | amounts
            yield node, amounts, replace(request, stated=tuple(sorted(stated.items())))
        if not job.shares:
            yield job.node, job.amounts, request

    def _arrive(self, job: PastJob) -> None:
        if job.started_at is None and job.ended_at <= job.submitted_at:
            self._observe(job, job.amounts)  # Placement learns from refusals too.
            return
        shares = self._shares(job)
        attempts = [self._resizer.attempt(request, job.runtime, had, job.peak) for _, had, request in shares]
        self._pieces[job] = [self._submit(job, each) for each in attempts if each] if all(attempts) else []

    def _submit(self, job: PastJob, attempt: Attempt) -> Piece:
        piece = Piece(attempt.request, past=job, runtime=attempt.runtime, resized=attempt.resized)
        admit(self, piece, piece.request, queue=True)
        if piece.id not in self.live:
            self._return_unbooked(piece)
        elif job.started_at is None:
            self._schedule(job.ended_at, END, piece)
        return piece

    def _carry_over(self, jobs: list[PastJob]) -> None:
        """Put the jobs that were running at the start where they were, then let the others in, oldest first."""
        fleet = self.fleet
        displaced = []
        waiting = []
        for job in jobs:
            if job.started_at is None or job.started_at >= fleet.now:
                waiting.append(job)
                continue
            for node, amounts, booked in self._shares(job):
                request = replace(booked, start_at=None)
                piece = Piece(request, past=job, runtime=job.runtime)
                pieces = self._pieces.setdefault(job, [])
                if self._resume(piece, node, amounts):
                    pieces.append(piece)
                else:
                    displaced.append((job, self._resizer.attempt(request, job.ended_at - fleet.now, amounts, job.peak)))
        for job, attempt in displaced:
            if attempt:
                self._pieces[job].append(self._submit(job, attempt))
        for job in waiting:
            self._arrive(job)
            for piece in self._pieces.get(job, ()):
                if pending := fleet.pending.jobs.get(piece.id):
                    fleet.enqueue(replace(pending, submitted_at=job.submitted_at))

    def _resume(self, piece: Piece, name: str, amounts: Amounts) -> bool:
        """Run a job on the node that it really had, whatever the policies say. Return whether there was room."""
        node = self.fleet.by_name.get(name)
        if node is None or any(amount > node.room.get(resource, 0) for resource, amount in amounts.items()):
            return False
        wanted = -(-amounts.get(GPU, 0) // CARD)
        cards = {slot: left for slot, left in node.open_cards().items() if left >= per_card(amounts)}
        slots = tuple(sorted(cards, key=lambda slot: (slot not in piece.past.slots, cards[slot]))[:wanted])
        if len(slots) < wanted:
            return False
        decision = Decision(self.fleet, piece.request)
        duration = piece.request.duration or self.fleet.policy_on(node, decision.feasibility.subject).max_duration
        decision.assignment = Assignment(node.spec.id, name, amounts, slots, duration, since=piece.past.started_at)
        self.accept(piece, decision)
        return True


def _outcome(job: PastJob, pieces: list[Piece]) -> Outcome:
    assignments = [piece.assignment for piece in pieces if piece.assignment]
    if not pieces or len(assignments) < len(pieces):
        return Outcome(job)
    first = assignments[0]
    amounts = nonzero(summed(each.amounts for each in assignments)) if job.shares else first.amounts
    started_at = max(piece.started_at or 0 for piece in pieces)
    ended_at = started_at + max(piece.runtime for piece in pieces)
    return Outcome(
        job, started_at, ended_at, amounts, first.node_id, first.slots, any(piece.resized for piece in pieces)
    )

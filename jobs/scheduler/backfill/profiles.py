"""Defines availability profiles, which say what a node or a quota has left over time beside the reservations.

A profile never changes. Reserving returns a new one, so each job in line can be checked against exactly those ahead.
Admission looks only at the moment when a job starts, so each reservation leaves a guard at its start: the most that a
job which runs across that moment may take.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from itertools import accumulate
from math import inf, nextafter
from operator import attrgetter, or_
from typing import Any

from headroom.common.units import CARD, GPU, Amounts
from jobs.scheduler.state import largest_piece, overlapped
from nodes.records import MaintenanceWindow
from policies.rules.kinds.idle_gpus import IdleGpuReserve

AT_ONCE = -inf
"""An open-ended reservation starts at this time, so every other job runs across it."""


@dataclass(frozen=True, slots=True)
class ProfileStep:
    """What a node has free from `at` until the next step. The first step is at minus infinity."""

    at: float
    free: Amounts
    cards: tuple[int, ...] = ()
    """This is what is free of each card. Those that are busiest today come first."""
    promised: frozenset[int] = frozenset()
    """Reservations count on the cards at these positions."""
    slots: tuple[int, ...] = ()
    """On a mixed node this has the slot at each position, smallest card first, and no job changes its cards."""

    @property
    def piece(self) -> int:
        return largest_piece(self.cards, self.free.get(GPU, 0))

    def fits(self, taken: Amounts, gpu_reserves: Sequence[IdleGpuReserve]) -> bool:
        for name, amount in taken.items():
            if amount > self.free.get(name, 0):
                return False
        if GPU in taken and taken[GPU] > self.piece:
            return False
        return not gpu_reserves or all(reserve.allows(taken, self.free) for reserve in gpu_reserves)

    def cards_for(self, gpu: int) -> list[int]:
        """Return the positions of the cards that a job would take, or of all cards if too few are free."""
        part = min(gpu, CARD)
        count = -(-gpu // CARD)
        fitting = sorted(
            (position for position, left in enumerate(self.cards) if left >= part), key=self.cards.__getitem__
        )
        return fitting[:count] if len(fitting) >= count else list(range(len(self.cards)))

    def less(self, taken: Amounts, positions: list[int]) -> "ProfileStep":
        """Return the step without a job's amounts. The job stays on these cards as long as they have room."""
        free = {name: max(0, amount - taken.get(name, 0)) for name, amount in self.free.items()}
        if GPU not in taken:
            return ProfileStep(self.at, free, self.cards, self.promised, self.slots)
        part = min(taken[GPU], CARD)
        if not self.slots and any(self.cards[position] < part for position in positions):
            positions = self.cards_for(taken[GPU])
        cards = list(self.cards)
        for position in positions:
            cards[position] = max(0, cards[position] - part)
        return ProfileStep(self.at, free, tuple(cards), self.promised.union(positions), self.slots)


@dataclass(frozen=True, slots=True)
class CardGroup:
    """A job takes this much GPU from among the cards in these slots."""

    slots: frozenset[int]
    gpu: int


@dataclass(frozen=True, slots=True)
class CardUse:
    """A job needs this much GPU between these times."""

    start: float
    end: float
    gpu: int
    among: tuple[int, ...] | None = None
    """Only the cards at these positions will do, and it prefers the first."""


@dataclass(frozen=True, slots=True)
class NodeRequest:
    """What a pending job needs of one node."""

    taken: Amounts
    gpu_reserves: Sequence[IdleGpuReserve]
    card_groups: Sequence[CardGroup] = field(default=(), kw_only=True)
    """On a mixed node it takes its cards from these."""
    spared: frozenset[int] = field(default=frozenset(), kw_only=True)
    """It takes the cards in these slots last, since a later promise has less choice."""
    positions: tuple[int, ...] = field(default=(), kw_only=True)
    """It takes the cards at these positions, since the usual choice would leave a later promise none."""


@dataclass(frozen=True, slots=True)
class QuotaRequest:
    """What a pending job adds to a quota's usage, and the limit that it meets on its node."""

    demand: int
    limit: int


@dataclass(frozen=True)
class NodeGuard:
    """What is left of a node just after a reserved job has started."""

    step: ProfileStep
    cards_now: tuple[int, ...]

    @property
    def at(self) -> float:
        return self.step.at

    @cached_property
    def spare(self) -> Amounts:
        """Return the most that one job may take across this moment, whichever of today's open cards it is given."""
        step = self.step
        contested = [step.cards[position] for position in step.promised if self.cards_now[position]]
        if not contested:
            return step.free
        piece = max(step.cards.count(CARD) * CARD, min(contested))
        return step.free | {GPU: min(piece, step.free.get(GPU, 0))}

    def blocks(self, taken: Mapping[str, Any]) -> Any:
        """Return whether a job of this size may not run across the guard. It works on arrays of jobs too."""
        return reduce(or_, (amount > self.spare.get(name, 0) for name, amount in taken.items()), False)


@dataclass(frozen=True, eq=False)
class NodeProfile:
    steps: Sequence[ProfileStep]
    guards: tuple[NodeGuard, ...] = ()
    windows: Sequence[MaintenanceWindow] = ()
    promised: tuple[CardUse, ...] = ()
    """The promises that can be kept need these cards, in the order of their starts. A mixed node has none here."""

    @cached_property
    def has_promised_fraction(self) -> bool:
        return any(use.gpu < CARD for use in self.promised)

    def deadline(self, taken: Amounts) -> float:
        """Return the time by which a job of this size, if it starts now, has to end."""
        return min((guard.at for guard in self.guards if guard.blocks(taken)), default=inf)

    def spare(self, ends_at: float) -> Amounts | None:
        """Return the most that a job may take from now until this time, or None if no reservation limits it."""
        spares = [guard.spare for guard in self.guards if guard.at < ends_at]
        return {name: min(spare[name] for spare in spares) for name in spares[0]} if spares else None

    def earliest(self, request: NodeRequest, duration: float, after: float, before: float = inf) -> float:
        """Return the first time from `after` to `before` at which the job can start and delays nobody, or infinity."""
        blocked = None
        for step in self.steps[self._index(after) :]:
            if step.at > before:
                break
            if not step.fits(request.taken, request.gpu_reserves):
                continue
            if blocked is None:
                crossable = (guard for guard in self.guards if after < guard.step.at < before + duration)
                blocked = sorted(guard.at for guard in crossable if guard.blocks(request.taken))
            start = max(step.at, after)
            fits = _crosses_none(blocked, start, duration)
            if fits and (not step.slots or self._mixed_cards(request, start, start + duration) is not None):
                return start
        return inf

    def step_at(self, at: float) -> ProfileStep:
        return self.steps[self._index(at)]

    def open_from(self, start: float, duration: float) -> float:
        """Return the first time from `start` at which a job of this duration overlaps no maintenance."""
        while window := overlapped(self.windows, start, duration):
            start = window.ends_at
        return start

    def spare_cards(self, start: float, end: float) -> dict[int, int]:
        """Return, by slot, what a job between these times may take of each card of a mixed node."""
        step = self.steps[self._index(start)]
        crossed = (guard.step.cards for guard in self.guards if start < guard.at < end)
        return dict(zip(step.slots, map(min, zip(step.cards, *crossed, strict=True)), strict=True))

    def card_deadline(self, request: NodeRequest) -> float:
        """Return the time by which a job that starts now has to leave the cards of a mixed node that suit it."""
        times = sorted(guard.at for guard in self.guards) if request.card_groups else ()
        return next((at for at in times if self._mixed_cards(request, AT_ONCE, nextafter(at, inf)) is None), inf)

    def _mixed_cards(self, request: NodeRequest, start: float, end: float) -> list[int] | None:
        """Return the positions of the smallest cards that will do for a job, or None if too few are spare."""
        spare = self.spare_cards(start, end)
        positions = []
        for group in request.card_groups:
            part = min(group.gpu, CARD)
            fitting = [position for position, slot in enumerate(spare) if slot in group.slots and spare[slot] >= part]
            if len(fitting) * part < group.gpu:
                return None
            if request.spared:
                slots = list(spare)
                fitting.sort(key=lambda position: slots[position] in request.spared)
            positions += fitting[: group.gpu // part]
        return positions

    def reserve(self, request: NodeRequest, start: float, end: float) -> "NodeProfile":
        """Return the profile with a job's amounts taken out between these times."""
        steps = list(self.steps)
        for at in (end, start):
            index = self._index(at)
            if at < inf and steps[index].at != at:
                steps.insert(index + 1, replace(steps[index], at=at))
        first = bisect_left(steps, start, key=attrgetter("at"))
        last = bisect_left(steps, end, key=attrgetter("at"))
        before = steps[first]
        positions = list(request.positions or before.cards_for(request.taken[GPU])) if GPU in request.taken else []
        if before.slots and request.card_groups and not request.positions:
            suitable = {slot for group in request.card_groups for slot in group.slots}
            all_suitable = [position for position, slot in enumerate(before.slots) if slot in suitable]
            positions = self._mixed_cards(request, start, end) or all_suitable
        steps[first:last] = [step.less(request.taken, positions) for step in steps[first:last]]
        guards = [
            NodeGuard(guard.step.less(request.taken, positions), guard.cards_now) if start <= guard.at < end else guard
            for guard in self.guards
        ]
        left = _within_gpu_reserves(before, steps[first], request)
        cards_now = self.guards[0].cards_now if self.guards else self.steps[0].cards
        return NodeProfile(steps, (*guards, NodeGuard(left, cards_now)), self.windows, self.promised)

    def _index(self, at: float) -> int:
        return bisect_right(self.steps, at, key=attrgetter("at")) - 1


@dataclass(frozen=True, eq=False)
class QuotaProfile:
    """A quota's or a job limit's usage, which is `used[n]` from `times[n]` on."""

    times: list[float]
    used: list[int]
    guards: tuple[tuple[float, int], ...] = ()
    """This has each reservation's start, with what it leaves under its limit."""

    @classmethod
    def of(cls, used: int, ends: Sequence[tuple[float, int]]) -> "QuotaProfile":
        """Return the profile of a usage that falls by each amount at its time. The times are in order."""
        falls = (-amount for _, amount in ends)
        return cls([-inf, *(at for at, _ in ends)], list(accumulate(falls, initial=used)))

    def deadline(self, demand: int) -> float:
        """Return the time by which a job with this demand, if it starts now, has to end."""
        return min((at for at, spare in self.guards if demand > spare), default=inf)

    def spare(self, ends_at: float) -> int | None:
        """Return the most that a job may add from now until this time, or None if no reservation limits it."""
        return min((spare for at, spare in self.guards if at < ends_at), default=None)

    def most(self, start: float, end: float) -> int:
        """Return the highest usage between these times."""
        return max(self.used[bisect_right(self.times, start) - 1 : bisect_left(self.times, end)])

    def earliest(self, request: QuotaRequest, duration: float, after: float) -> float:
        """Return the first time from `after` at which the job can start and delays nobody, or infinity."""
        blocked = sorted(at for at, spare in self.guards if request.demand > spare)
        most = request.limit - request.demand
        for index in range(bisect_right(self.times, after) - 1, len(self.times)):
            if self.used[index] <= most:
                start = max(self.times[index], after)
                if _crosses_none(blocked, start, duration):
                    return start
        return inf

    def reserve(self, request: QuotaRequest, start: float, end: float) -> "QuotaProfile":
        """Return the profile with a job's demand added between these times."""
        times = self.times.copy()
        used = self.used.copy()
        for at in (start, end):
            index = bisect_right(times, at)
            if at < inf and times[index - 1] != at:
                times.insert(index, at)
                used.insert(index, used[index - 1])
        first = bisect_left(times, start)
        last = bisect_left(times, end)
        used[first:last] = [amount + request.demand for amount in used[first:last]]
        guards = [(at, max(0, spare - request.demand) if start <= at < end else spare) for at, spare in self.guards]
        return QuotaProfile(times, used, (*guards, (start, max(0, request.limit - used[first]))))


def _crosses_none(blocked: list[float], start: float, duration: float) -> bool:
    """Return whether a job runs across none of these times, which are in order. One at its start goes before it."""
    index = bisect_right(blocked, start)
    return index == len(blocked) or start + duration <= blocked[index]


def _within_gpu_reserves(before: ProfileStep, after: ProfileStep, request: NodeRequest) -> ProfileStep:
    """Return `after` without what has to stay free for idle GPUs if the job is to pass `keep_per_idle_gpu`."""
    free = dict(after.free)
    gpu = request.taken.get(GPU, 0)
    for reserve in request.gpu_reserves:
        amount = request.taken.get(reserve.resource, 0)
        if reserve.excess(request.taken) > 0:
            left = max(0, reserve.as_ratio(before.free).limit(gpu) - amount)
            free[reserve.resource] = min(free.get(reserve.resource, 0), left)
    return after if free == after.free else replace(after, free=free)

"""Finds the node on which a job can be promised its time, or else why there is none and when there would be."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from math import inf

import numpy as np

from headroom.common.units import CPU, GPU, RAM, Amounts
from jobs.scheduler.backfill.reservation_line import BackfillReservation
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.backfill.schedule import MAX_PROMISES, ReservationRequest, Schedule, sparing_later
from jobs.scheduler.filters import Feasibility, applicable_quotas, feasibility_of, limit_on, matching
from jobs.scheduler.records import ENOUGH_OF_SHARE, PendingJob
from jobs.scheduler.state import as_told_to, overlapped
from policies.rules.effective_policy import EffectivePolicy, NodeRoom
from policies.rules.kinds.max_ahead import DEFAULT, MaxAhead
from policies.rules.reasons import Code, Reason, merged

MAX_TRIED = 128
"""Up to this many nodes are all tried. Of more, this many of each likely kind are."""


def ahead_rules(policy: EffectivePolicy) -> list[MaxAhead]:
    return [rule for ruleset in policy.rulesets for rule in ruleset.rules_of(MaxAhead)]


class PromiseCheck:
    """A promise delays no other promise, and no protected job whose start is known.

    With `job`, it looks for another node for a promise that has been made, which `max_ahead` no longer binds.
    """

    def __init__(self, feasibility: Feasibility, job: PendingJob | None = None) -> None:
        fleet = self._fleet = feasibility.fleet
        self._feasibility = feasibility
        self._job = job
        self._reservations = BackfillReservations.of(fleet)
        self._start_at = feasibility.request.start_at or 0
        self._start = max(self._start_at, fleet.now)
        self._rules = [ahead_rules(group.policy) or [DEFAULT] for group in feasibility.candidates.groups]
        self._possible = fleet.columns.mask()
        for variant in feasibility.variants:
            self._possible |= variant.possible
        in_reach = [number for number in range(len(self._rules)) if self._start <= self._latest(number)]
        self._in_reach = self._possible & feasibility.candidates.mask(in_reach)
        self.possible = bool(self._in_reach.any())
        self._schedule = self._schedule_of(self._reservations.line)
        rows = dict.fromkeys(self._schedule.candidates(feasibility, None, MAX_TRIED)) if self.possible else {}
        self._full = [row for row in rows if self._in_reach[row] and self._is_full(row)]
        self._requests = [self._request_on(row) for row in rows if self._in_reach[row] and row not in self._full]
        self.fitting = [each for each in self._requests if self._fits(each)]
        movable = (
            each for each in self.fitting if not self._is_promised(each.row, feasibility.variant_on(each.row).amounts)
        )
        ranked = sorted(movable, key=self._waste)
        self.row = next((each.row for each in ranked if self._harms_nobody(each, self._start)), None)

    def _is_promised(self, row: int, amounts: Amounts) -> bool:
        """Return whether this is the very promise that the job has, and that cannot be kept."""
        job = self._job
        if not job or self._fleet.nodes[row].spec.id != job.held_node:
            return False
        return job.request.promising(amounts) == job.request

    def room_on(self, row: int) -> tuple[NodeRoom, Amounts]:
        """Return the most that the job can be promised on a node, and what is free there at its start."""
        feasibility = self._feasibility
        policy = feasibility.candidates.at(row).policy
        end = self._start_at + (feasibility.request.duration or inf)
        profile = self._schedule.node(row)
        free = profile.step_at(self._start).free
        crossed = [guard.step.free for guard in profile.guards if self._start < guard.at < end]
        left = []
        for quota, holder in applicable_quotas(policy, feasibility.subject):
            usage = self._schedule.quota((quota, holder, row if quota.per_node else None))
            unused = limit_on(self._fleet, quota, self._fleet.nodes[row].spec) - usage.most(self._start, end)
            left.append((quota, min([unused, *(spare for at, spare in usage.guards if self._start < at < end)])))
        return policy.room({name: min(each[name] for each in (free, *crossed)) for name in free}, left=left), free

    def holds_with(self, row: int, amounts: Amounts) -> bool:
        """Return whether these amounts can be promised on a node, in place of the least."""
        feasibility = feasibility_of(self._fleet, self._feasibility.request.promising(amounts))
        if self._is_promised(row, amounts) or not feasibility.variant_on(row).possible[row]:
            return False
        request = ReservationRequest.of(feasibility, row).promised(self._start_at, self._fleet.now)[1]
        return self._fits(request) and self._harms_nobody(request, self._start)

    def _latest(self, group: int) -> float:
        return inf if self._job else self._fleet.now + min(rule.value for rule in self._rules[group])

    def _is_full(self, row: int) -> bool:
        return sum(_is_promise(each) and each.job is not self._job for each in self._on_node(row)) >= MAX_PROMISES

    def _request_on(self, row: int) -> ReservationRequest:
        return ReservationRequest.of(self._feasibility, row).promised(self._start_at, self._fleet.now)[1]

    def _schedule_of(self, line: list[BackfillReservation]) -> Schedule:
        """Return the schedule with these reservations at their present times, but without the job's own."""
        schedule = Schedule(self._fleet)
        changed = False
        for reservation in line:
            entry = reservation.entry
            if self._job and reservation.job.id == self._job.id:
                changed = True
            elif not (changed and entry.after):
                schedule.reserved.update(entry.after)
            elif entry.start or reservation.job.request.start_at:
                schedule.reserved.update(schedule.profiles_with(entry.request, entry.start or entry.planned_at))
            else:
                schedule.reserved.update(schedule.profiles_with_open_ended(entry.request))
        return schedule

    def _waste(self, request: ReservationRequest) -> tuple[float, ...]:
        """Rank the nodes: a job without a GPU keeps off GPUs, and then its share, small cards and a tight fit count."""
        free = self._schedule.node(request.row).step_at(self._start).free
        idle_gpus = GPU not in request.node.taken and GPU in free
        spec = self._fleet.nodes[request.row].spec
        suitable = (
            matching(spec, self._feasibility.request.cards, request.node.taken[GPU])
            if GPU in request.node.taken
            else ()
        )
        gigabytes = min((spec.card_types[slot].gigabytes for slot in suitable), default=0)
        asked = self._feasibility.request
        cards = request.node.taken.get(GPU, 0) / spec.allocatable[GPU] if asked.grows and suitable else 0
        omitted = {CPU, RAM} & free.keys() - dict(asked.stated).keys() if cards else ()
        share = min([ENOUGH_OF_SHARE, *(free[name] / max(spec.allocatable[name] * cards, 1) for name in omitted)])
        return idle_gpus, -share, gigabytes, free.get(GPU, 0), free.get(CPU, 0), request.row

    def _fits(self, request: ReservationRequest) -> bool:
        """Return whether there is room at the time, if need be by giving earlier promises other cards of the node."""
        if self._schedule.starts_at(request, self._start):
            return True
        if not (request.node.card_groups and request.row in self._reservations.by_row):
            return False
        return (
            any(each.node.spared for _, each in self._dealt(request, self._start, self._on_node(request.row)))
            and Schedule(self._fleet).starts_at(request, self._start)
            and self._harms_nobody(request, self._start)
        )

    def _on_node(self, row: int) -> list[BackfillReservation]:
        return self._reservations.by_row.get(row, [])

    def _dealt(
        self, request: ReservationRequest, start: float, line: list[BackfillReservation]
    ) -> list[tuple[float, ReservationRequest]]:
        """Return a new promise and those reservations of a line that have a start, in the order of taking cards."""
        others = [each for each in line if not self._job or each.job.id != self._job.id]
        promised = [(start, self._job.id if self._job else inf, request, True)]
        promised += [
            (each.at or each.entry.planned_at, each.job.id, each.entry.request, bool(each.at))
            for each in others
            if _is_promise(each)
        ]
        promised.sort(key=lambda each: each[:2])
        requests = sparing_later(self._fleet, [(at, each) for at, _, each, _ in promised])
        kept = [
            (at, each.without_gpu_reserves) for (at, *_, holds), each in zip(promised, requests, strict=True) if holds
        ]
        return kept + [(each.at, each.entry.request) for each in others if each.at and not _is_promise(each)]

    def _harms_nobody(self, request: ReservationRequest, start: float) -> bool:
        """Return whether the reservations all keep their times when the node's cards are dealt out anew."""
        in_order = self._dealt(request, start, self._on_node(request.row))
        profile = Schedule(self._fleet).node(request.row)
        for at, each in in_order:
            if profile.earliest(each.node, each.duration, at, at) != at:
                return False
            profile = profile.reserve(each.node, at, at + each.duration)
        if not any(each.node.spared for _, each in in_order):
            return True
        # A promise that gets cards of another model counts against another quota, which reaches other nodes too.
        schedule = Schedule(self._fleet)
        for at, each in self._dealt(request, start, self._reservations.line):
            if not schedule.starts_at(each, at):
                return False
            schedule.reserved.update(schedule.profiles_with(each, at))
        return True

    @cached_property
    def earliest(self) -> float | None:
        """Return the first time, from the one that was asked for, that can be promised."""
        if self.row is not None:
            return self._start
        best = inf
        for request in self._requests if self._job is None else ():
            latest = min(best, self._latest(self._feasibility.candidates.group_of[request.row]))
            start = self._schedule.earliest(request, latest, self._start)
            while start < best and not self._harms_nobody(request, start):
                following = next((step.at for step in self._schedule.node(request.row).steps if step.at > start), inf)
                start = self._schedule.earliest(request, latest, following)
            best = min(best, start)
        return best if best < inf else None

    def too_far_ahead(self) -> list[Reason]:
        counts = np.bincount(self._feasibility.candidates.group_of[self._possible], minlength=len(self._rules))
        return [
            replace(reason, nodes=int(count))
            for rules, count in zip(self._rules, counts, strict=True)
            for rule in rules
            if count and not self._job and (reason := rule.check(self._start - self._fleet.now))
        ]

    def reasons(self) -> list[Reason]:
        """Return what is in the way on the nodes that could take the job at some time."""
        fleet = self._fleet
        layers = (
            (None, Schedule(fleet)),
            (Code.BOOKED_AHEAD, self._schedule_of(self._reservations.promises)),
            (Code.HELD_FOR_EARLIER_JOB, self._schedule),
        )
        found = [Reason(Code.BOOKED_AHEAD, limit=MAX_PROMISES, nodes=1, lasting=False) for _ in self._full]
        for request in self._requests:
            blocking = (list(self._blocking(request, schedule, code)) for code, schedule in layers)
            reasons = next(filter(None, blocking), [Reason(Code.BOOKED_AHEAD)])
            found += [replace(reason, nodes=1, lasting=False) for reason in reasons]
        closed = (Code.NODE_DRAINING, fleet.columns["draining"]), (Code.NODE_UNREACHABLE, fleet.unreachable())
        for code, nodes in closed:
            if count := int(np.count_nonzero(nodes & self._in_reach)):
                found.append(Reason(code, nodes=count, lasting=False))
        return sorted(merged(found), key=lambda reason: (-reason.nodes, reason.resource != GPU))

    def _blocking(self, request: ReservationRequest, schedule: Schedule, code: Code | None) -> Iterator[Reason]:
        """Yield what stops the job in one schedule. That of the running jobs alone has no code of its own."""
        profile = schedule.node(request.row)
        if window := overlapped(profile.windows, self._start, request.duration):
            yield Reason(Code.MAINTENANCE, rule=as_told_to(self._feasibility.request.user, window))
        if profile.earliest(request.node, request.duration, self._start) != self._start:
            yield from [Reason(code)] if code else self._without_room(request, schedule)
        for key, need in request.quotas.items():
            usage = schedule.quota(key)
            if usage.earliest(need, request.duration, self._start) != self._start:
                quota = key[0]
                used = usage.most(self._start, self._start + request.duration)
                if used + need.demand > need.limit:
                    yield Reason(
                        quota.code, quota.policy, quota.resource, need.demand, need.limit, quota, used, ahead=True
                    )
                if code:
                    yield Reason(code, quota.policy, rule=quota)

    def _without_room(self, request: ReservationRequest, schedule: Schedule) -> list[Reason]:
        step = schedule.node(request.row).step_at(self._start)
        node = self._fleet.nodes[request.row]
        taken = request.node.taken
        found = []
        for name, amount in taken.items():
            left = step.piece if name == GPU else step.free.get(name, 0)
            if amount > left:
                outside = node.unbooked if name == GPU else node.outside.get(name)
                code = Code.NO_ROOM if not outside else Code.CARD_IN_USE if name == GPU else Code.USED_OUTSIDE
                found.append(Reason(code, None, name, amount, left, ahead=not outside))
        stranding = (reserve.as_ratio(step.free).check(taken) for reserve in request.node.gpu_reserves)
        found = found or [replace(reason, ahead=True) for reason in stranding if reason]
        return found or [Reason(Code.NO_ROOM, None, GPU, taken.get(GPU, 0), 0, ahead=True)]


def _is_promise(reservation: BackfillReservation) -> bool:
    return reservation.job.request.start_at is not None

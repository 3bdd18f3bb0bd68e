"""Says what the backfill reservations leave to other jobs.

Each user's oldest pending job reserves the room and the quota that it needs in order to start. The ledger stores only
the node. The start follows from the running jobs and the reservations ahead in line, so every process works out the
same times. Another job may start only if it delays none of the reservations that bind it.

A job that is booked ahead has a reservation too, its promise. Promises head the line, so they bind every other job.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import inf, nextafter
from typing import Any

import numpy as np

from headroom.common.units import CARD, GPU, Amounts
from jobs.scheduler.backfill.profiles import AT_ONCE
from jobs.scheduler.backfill.reservation_line import BackfillReservation, LineBuilder
from jobs.scheduler.backfill.schedule import ProfileKey, ReservationRequest, Schedule
from jobs.scheduler.backfill.timeline import ordered_cards
from jobs.scheduler.filters import (
    Feasibility,
    FilterResult,
    FitCheck,
    allowance,
    best_first,
    matching,
    mixed_rows,
    nodes_by_model,
    take,
)
from jobs.scheduler.records import PendingJob
from jobs.scheduler.state import Column, Fleet, Mask, SleepReason
from policies.rules.kinds.quotas import Per, Quota
from policies.rules.reasons import Code, Reason

Line = list[BackfillReservation]


class BackfillReservations:
    """A memo of the fleet's reservations. Only a cycle calls `hold_back` and `wake_after_changes`, which write."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.line: Line = []
        self.promises: Line = []
        """These are the head of the line."""
        self.by_job: dict[int, BackfillReservation] = {}
        self.by_row: dict[int, Line] = {}
        """These are the reservations that keep room on each node, in the order of the line."""
        self._sharing_rows: set[int] = set()
        """A fraction of a card is promised on these nodes, none of which is mixed."""
        self._by_quota: dict[tuple[Quota, str], dict[int | None, Line]] = {}
        self._builder = LineBuilder(fleet)
        self._stamp: tuple[int, int] = -1, 0
        self._timeless_until = -inf
        """Until this time, only a change to the fleet or a node that stops reporting can change the line."""
        self._slept_on = self.line
        """The jobs that sleep for a reservation were last checked against this line."""

    @classmethod
    def of(cls, fleet: Fleet) -> "BackfillReservations":
        """Return the fleet's reservations as they are now."""
        reservations: BackfillReservations = fleet.derived.get(cls) or fleet.derived.setdefault(cls, cls(fleet))
        stamp = fleet.version, int(fleet.now)
        if stamp != reservations._stamp and (reservations.line or fleet.has_reservations):
            unchanged = fleet.version == reservations._stamp[0] and fleet.now < reservations._timeless_until
            if not unchanged or fleet.unreachable().any():
                reservations._rebuild()
            reservations._stamp = stamp
        return reservations

    def _rebuild(self) -> None:
        self.line = self._builder.build()
        self.promises = [reservation for reservation in self.line if reservation.job.request.start_at]
        timeless = not (self._fleet.pending.reserving or self._fleet.unreachable().any())
        starts = (job.request.start_at or 0 for job in self._fleet.promises.values())
        first = min(starts, default=inf) if timeless else -inf
        self._timeless_until = first if self._fleet.now < first else -inf
        self.by_job = {reservation.job.id: reservation for reservation in self.line}
        self._sharing_rows = {each.row for each in self.promises if each.at and each.entry.request.shares_card}
        self.by_row = {}
        self._by_quota = {}
        for reservation in self.line:
            for key in reservation.entry.after:
                if isinstance(key, int):
                    self.by_row.setdefault(key, []).append(reservation)
                else:
                    self._by_quota.setdefault(key[:2], {}).setdefault(key[2], []).append(reservation)

    def count_binding(self, job: PendingJob | None) -> int:
        """Return how many reservations, from the head of the line, bind a pending job. All of them bind a new one."""
        if job is None:
            return len(self.line)
        if job.id in self.by_job:
            return self.by_job[job.id].number
        priority = self._fleet.pending.priority(job.request.user, job, self._fleet.now)
        by_arrival = bisect_left(self.line, float(job.id), key=lambda reservation: reservation.turn)
        return max(by_arrival, bisect_left(self.line, priority, key=lambda reservation: reservation.priority))

    def schedule_before(self, job: PendingJob | None) -> Schedule:
        """Return the schedule with the reservations that bind a pending job, or a new one."""
        schedule = Schedule(self._fleet)
        for reservation in self.line[: self.count_binding(job)]:
            schedule.reserved.update(reservation.entry.after)
        return schedule

    def filter_results(self, check: FitCheck, job: PendingJob | None) -> Iterator[FilterResult]:
        """Yield the fitting nodes on which a job would delay a reservation, by taking its room or its quota."""
        others = check.fitting
        for result in self._delaying(check, len(self.promises), Code.BOOKED_AHEAD) if self.promises else ():
            others = others & ~result.nodes
            yield result
        if (count := self.count_binding(job)) > len(self.promises):
            for result in self._delaying(check, count, Code.HELD_FOR_EARLIER_JOB):
                if (nodes := result.nodes & others).any():
                    yield replace(result, nodes=nodes)

    def _delaying(self, check: FitCheck, count: int, code: Code) -> Iterator[FilterResult]:
        rows = []
        for row, line in self.by_row.items():
            profile = _profile(line, row, count) if check.fitting[row] else None
            if profile and self._ends_at(check.feasibility, row) > profile.deadline(check.variant.taken):
                rows.append(row)
        if rows:
            yield FilterResult(code, self._fleet.columns.mask(rows))
        for quota, covered in self._counted(check):
            for holder in quota.holders(check.feasibility.subject.user, check.feasibility.subject.groups):
                yield from self._taking_quota(check, quota, holder, covered, count, code)
        if GPU in check.variant.taken:
            yield from self._taking_reserved_cards(check, count, code)

    def _counted(self, check: FitCheck) -> Iterator[tuple[Quota, Mask]]:
        """Yield each enforced quota that a job would add to, with the nodes where it would, if any is reserved."""
        if not self._by_quota:
            return
        for ruleset in check.feasibility.candidates.enforced:
            yield from ((quota, self._fleet.covered(ruleset)) for quota in ruleset.quotas)
        if self._fleet.policies.has_exceptions:
            policy_groups = self._fleet.columns["policy_group"]
            for policy_group in np.unique(policy_groups[check.fitting]).tolist():
                nodes = check.fitting & (policy_groups == policy_group)
                yield from ((quota, nodes) for quota in check.feasibility.lifted_quotas_on(int(nodes.argmax())))

    def _taking_reserved_cards(self, check: FitCheck, count: int, code: Code) -> Iterator[FilterResult]:
        """Yield the nodes where a job would take a reservation's quota on a model, or its cards on a mixed node."""
        fleet = self._fleet
        user = check.feasibility.subject.user
        reserved = []
        for general, covered in self._counted(check):
            if general.per == Per.USER_ON_MODEL:
                reserved += [quota for quota in general.copies.values() if (quota, user) in self._by_quota]
                for model, of_model in nodes_by_model(fleet).items():
                    yield from self._taking_quota(check, general.of_model(model), user, of_model & covered, count, code)
        rows = [
            row
            for row in mixed_rows(fleet, check.fitting)
            if (reserved or row in self.by_row) and not self._cards_for(check.feasibility, row, count)
        ]
        if rows:
            yield FilterResult(code, fleet.columns.mask(rows), None, next(iter(reserved), None), user)
        gpu = check.variant.taken[GPU]
        sharing = (row for row in self._sharing_rows if check.fitting[row] and self.chooses_cards(row, gpu))
        if rows := [row for row in sharing if not self._cards_for(check.feasibility, row, count)]:
            yield FilterResult(code, fleet.columns.mask(rows))

    def chooses_cards(self, row: int, gpu: int) -> bool:
        """Return whether it matters to others which of a node's cards a job gets, so that `cards_for` has to say."""
        return bool(gpu) and (self._fleet.nodes[row].spec.mixed or (gpu < CARD and row in self._sharing_rows))

    def cards_for(
        self, feasibility: Feasibility, row: int, job: PendingJob | None, among: Collection[int] | None = None
    ) -> tuple[int, ...]:
        """Return the slots that a job would get where `chooses_cards` holds, or none if it cannot start there.

        They suit the job, are within its user's quotas on models, and delay no reservation that binds it.
        """
        return self._cards_for(feasibility, row, self.count_binding(job), among)

    def _cards_for(
        self, feasibility: Feasibility, row: int, count: int, among: Collection[int] | None = None
    ) -> tuple[int, ...]:
        fleet = self._fleet
        node = fleet.nodes[row]
        user = feasibility.subject.user
        gpu = feasibility.variant_on(row).amounts[GPU]
        ends_at = self._ends_at(feasibility, row)
        cards = best_first(node, matching(node.spec, feasibility.request.cards, gpu, node.open_cards()))
        if among is not None:
            cards = {slot: cards[slot] for slot in cards if slot in among}
        if not node.spec.mixed:
            spares = partial(self._promised_on(row).spares_promised_cards, ReservationRequest.of(feasibility, row))
            position_of = list(ordered_cards(node)).index
            return next(((slot,) for slot in cards if spares(fleet.now, (position_of(slot),))), ())
        if profile := _profile(self.by_row.get(row, ()), row, count):
            spare = profile.spare_cards(AT_ONCE, ends_at)
            cards = {slot: min(left, spare[slot]) for slot, left in cards.items()}
        quotas = feasibility.candidates.at(row).policy.model_quotas
        left = allowance(fleet, node.spec, quotas, user)
        lifted = [quota for quota in feasibility.lifted_quotas_on(row) if quota.per == Per.USER_ON_MODEL]
        for model in left:
            for quota in (general.of_model(model) for general in (*quotas, *lifted)):
                profile = _profile(self._by_quota.get((quota, user), {}).get(None, ()), (quota, user, None), count)
                if profile and (unreserved := profile.spare(ends_at)) is not None:
                    left[model] = min(left[model], unreserved)
        return take(node.spec, cards, gpu, left)

    def _promised_on(self, row: int) -> Schedule:
        """Return a schedule that has only one node's promises."""
        return Schedule(self._fleet, {row: _profile(self.by_row.get(row, ()), row, len(self.promises))})

    def _fraction_deadline(self, request: ReservationRequest) -> float:
        """Return the time by which a fraction that starts now has to end, if the promises are all to have cards."""
        now = self._fleet.now
        schedule = self._promised_on(request.row)

        def may_not_cross(at: float) -> bool:
            return not schedule.spares_promised_cards(replace(request, duration=nextafter(at, inf) - now), now)

        starts = [use.start for use in schedule.node(request.row).promised]
        return [*starts, inf][bisect_left(starts, True, key=may_not_cross)]

    def _taking_quota(
        self, check: FitCheck, quota: Quota, holder: str, covered: Mask, count: int, code: Code
    ) -> Iterator[FilterResult]:
        """Yield the `covered` nodes on which a job would still count against a quota when a reservation needs it."""
        demand = quota.demand(check.variant.amounts)
        lines = self._by_quota.get((quota, holder))
        if not (demand and lines):
            return
        nodes = self._fleet.columns.mask()
        for row, line in lines.items():
            profile = _profile(line, (quota, holder, row), count)
            deadline = profile.deadline(demand) if profile else inf
            if row is not None:
                nodes[row] = check.fitting[row] and self._ends_at(check.feasibility, row) > deadline
            elif deadline < inf:
                nodes = self._fleet.now + check.feasibility.durations() > deadline
        if (nodes := nodes & check.fitting & covered).any():
            yield FilterResult(code, nodes, lambda _: Reason(code, quota.policy, rule=quota), quota, holder)

    def _ends_at(self, feasibility: Feasibility, row: int) -> float:
        return self._fleet.now + (feasibility.duration_on(row) or inf)

    def deadline(self, request: ReservationRequest, job: PendingJob | None) -> float:
        """Return the time by which a pending job, or a new one, has to end if it starts now."""
        if request.alternatives:
            schedule = self.schedule_before(job)
            ways = (
                way for way in request.alternatives if schedule.starts_at(replace(way, duration=1), self._fleet.now)
            )
            return max((self.deadline(way, job) for way in ways), default=self._fleet.now)
        profile = _profile(self.by_row.get(request.row, ()), request.row, self.count_binding(job))
        deadlines = [profile.deadline(request.node.taken), profile.card_deadline(request.node)] if profile else [inf]
        deadlines.append(self._fraction_deadline(request))
        for key, need in request.quotas.items():
            if profile := self._quota_profile(*key, job):
                deadlines.append(profile.deadline(need.demand))
        return min(deadlines)

    def spare(self, row: int, duration: float) -> Amounts | None:
        """Return what a new job of this duration may take on a node, or None if no reservation limits it."""
        profile = _profile(self.by_row.get(row, ()), row, len(self.line))
        return profile and profile.spare(self._fleet.now + duration)

    def spare_under(self, quota: Quota, holder: str, row: int, duration: float) -> int | None:
        """Return what a new job of this duration on a node may take of a quota, or None if no reservation limits it."""
        profile = self._quota_profile(quota, holder, row if quota.per_node else None, None)
        return profile and profile.spare(self._fleet.now + duration)

    def guards_under(self, quota: Quota, holder: str, job: PendingJob) -> Sequence[tuple[float, int]]:
        """Return when the reservations that bind a job need a quota that spans nodes, and what each leaves of it."""
        profile = self._quota_profile(quota, holder, None, job)
        return profile.guards if profile else ()

    def _quota_profile(self, quota: Quota, holder: str, row: int | None, job: PendingJob | None) -> Any:
        line = self._by_quota.get((quota, holder), {}).get(row, ())
        return _profile(line, (quota, holder, row), self.count_binding(job))

    def hold_back(self, jobs: Mask | Column) -> None:
        """Note that these pending jobs would delay a reservation, so that a change to the reservations wakes them."""
        self._fleet.pending.columns[SleepReason.RESERVATION][jobs] = True
        self._slept_on = self.line

    def wake_after_changes(self) -> None:
        """Wake the jobs that were held back, wherever a reservation may now leave more or bind fewer jobs."""
        if self._slept_on is self.line:
            return
        pending = self._fleet.pending
        changed = {key for old in self._slept_on for key in _changed_profiles(old, self.by_job.get(old.job.id))}
        pending.freed_rows.update(key for key in changed if isinstance(key, int) and key in self._fleet.nodes)
        if any(not isinstance(key, int) for key in changed):
            pending.wake(pending.columns[SleepReason.QUOTA], SleepReason.RESERVATION)
        if list(self.by_job) != [old.job.id for old in self._slept_on]:
            pending.wake(pending.columns["reserving"], SleepReason.RESERVATION)
        self._slept_on = self.line


def _profile(line: Sequence[BackfillReservation], key: ProfileKey, count: int) -> Any:
    """Return a node's or a quota's profile after those of its reservations that are among the first `count`, if any."""
    index = bisect_left(line, count, key=lambda reservation: reservation.number)
    return line[index - 1].entry.after[key] if index else None


def _changed_profiles(old: BackfillReservation, new: BackfillReservation | None) -> Iterator[ProfileKey]:
    same_bounds = new and (new.turn, new.priority) == (old.turn, old.priority)
    kept = new.entry.after if new and same_bounds else {}
    return (key for key, profile in old.entry.after.items() if kept.get(key) is not profile)

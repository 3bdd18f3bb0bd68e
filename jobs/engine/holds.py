"""Nodes kept for each user's oldest waiting job, so that a stream of small jobs cannot starve a large one."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf

import numpy as np

from jobs.engine.claims import Claim, Hold, hold_after, line_up
from jobs.engine.fleet import Fleet
from jobs.engine.limits import binding_caps, limit_on
from jobs.engine.plan import plan
from jobs.engine.records import DAY, Place, Waiter
from jobs.engine.table import Mask
from jobs.engine.timeline import Timeline
from jobs.engine.trial import Trial
from nodes.units import Amounts
from policies.rules.caps import Cap
from policies.rules.scope import PROD

SHORTLIST = 8
"""How many unheld nodes are tried for a job, soonest first. A quarter as many held ones are."""
MAX_PER_NODE = 8
MAX_LATECOMERS = 16
"""Once no more nodes may be held, this many more jobs get to try those that are."""
FEW_USERS = 8
REPLAN_SECONDS = 1
"""With more than a few users waiting, who holds which node is decided this often, not at every change."""


class Holds:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.by_row: dict[int, list[Hold]] = {}
        """Each held node's holds, oldest first."""
        self._version = -1
        self._planned_at = -inf
        self._basis: object = None
        """What the last plan rested on, if few users waited."""
        self._considered: set[int] = set()
        self._caps: dict[tuple[Cap, str, int], int] = {}
        """The most that each tally may reach before a holder has to wait for it."""

    @classmethod
    def of(cls, fleet: Fleet) -> "Holds":
        if cls not in fleet.derived:
            fleet.derived[cls] = cls(fleet)
        holds: Holds = fleet.derived[cls]
        if holds.by_row or fleet.waiting.oldest:
            holds._update()
        return holds

    def __iter__(self) -> Iterator[Hold]:
        return (hold for line in self.by_row.values() for hold in line)

    def against(self, trial: Trial, place: Place) -> Mask:
        """The open nodes on which a job at this place in the order would delay a holder."""
        fleet, taken = self._fleet, trial.variant.taken
        return fleet.table.mask(
            hold.row
            for hold in self
            if trial.open[hold.row]
            and hold.binds(*place)
            and hold.delayed_by(taken, fleet.now + (trial.plan.duration_on(hold.row) or inf))
        )

    def spare(self, row: int, place: Place, duration: float) -> Amounts | None:
        """What a job of this place and duration may take on a node. None if no hold limits it."""
        ends_at = self._fleet.now + duration
        holds = (hold for hold in self.by_row.get(row, ()) if hold.binds(*place))
        spares = [hold.spare for hold in holds if hold.at is None or ends_at > hold.at]
        return {name: min(spare.get(name, 0) for spare in spares) for name in spares[0]} if spares else None

    def _update(self) -> None:
        fleet, oldest = self._fleet, self._fleet.waiting.oldest
        due = abs(fleet.now - self._planned_at) >= REPLAN_SECONDS
        if not due and self._version == fleet.version:
            return
        before = self.by_row
        basis = (fleet.openings, [*oldest.values()]) if len(oldest) <= FEW_USERS else None
        replan = due or (basis and basis != self._basis)
        if not replan:
            changed = fleet.table["version"] > self._version
            renewed = ((row, self._renewed(row, line, changed[row])) for row, line in before.items())
            self.by_row = {row: line for row, line in renewed if line}
            # A booking makes no node a better one to hold. It matters only if it delays a holder or fills its cap.
            replan = basis and (self._starts(before) != self._starts(self.by_row) or self._cap_filled())
        if replan:
            self.by_row, self._considered, self._caps = {}, set(), {}
            self._planned_at, self._basis = fleet.now, basis
        self._assign()
        self._version = fleet.version
        # Jobs that a hold kept off a node get another look when that hold changes.
        fleet.waiting.freed.update(
            row for row, line in before.items() if line != self.by_row.get(row) and row in fleet.sites
        )

    def _starts(self, by_row: dict[int, list[Hold]]) -> list[float]:
        return [max(hold.at or inf, self._fleet.now) for line in by_row.values() for hold in line]

    def _cap_filled(self) -> bool:
        return any(self._fleet.tally.on(*key) > most for key, most in self._caps.items())

    def _watch_caps(self, hold: Hold) -> None:
        fleet, row, planned = self._fleet, hold.row, plan(self._fleet, hold.waiter.request)
        for cap, holder in binding_caps(planned.audience.at(row).terms, planned.subject):
            if demand := cap.demand(planned.variant_on(row).amounts):
                key, most = (cap, holder, row * cap.on_node), limit_on(fleet, cap, fleet.sites[row].host) - demand
                self._caps[key] = min(most, self._caps.get(key, most))

    def _renewed(self, row: int, line: list[Hold], changed: bool) -> list[Hold]:
        fleet, oldest = self._fleet, self._fleet.waiting.oldest
        kept = []
        for hold in line:
            if row not in fleet.sites or oldest.get(hold.waiter.request.user) is not hold.waiter:
                self._considered.discard(hold.waiter.id)
                changed = True
            elif (place := self._place(hold.waiter)) != hold.place:
                kept.append(replace(hold, place=place))
                changed = changed or len(line) > 1
            else:
                kept.append(hold)
        if not (changed and kept):
            return kept
        holds = line_up(row, Timeline.of(fleet).on(row), kept, fleet.now)
        return [hold for hold in holds if hold.at or (hold is holds[0] and self._may_hold_blind(hold.waiter))]

    def _assign(self) -> None:
        """Gives nodes to the oldest jobs that have not had their turn since the last full plan."""
        fleet, latecomers = self._fleet, 0
        most = max(1, int(np.count_nonzero(fleet.table["live"] & ~fleet.table["mirrored"])) // 4)
        new = (waiter for waiter in fleet.waiting.oldest.values() if waiter.id not in self._considered)
        for waiter in sorted(new, key=lambda waiter: waiter.id):
            self._considered.add(waiter.id)
            if waiter.request.tier != PROD or not (fleet.timed or self._may_hold_blind(waiter)):
                continue
            full = len(self.by_row) >= most
            latecomers += full
            hold = self._choose(waiter) if latecomers <= MAX_LATECOMERS else None
            if hold and (hold.row in self.by_row or not full):
                self.by_row[hold.row] = [*self.by_row.get(hold.row, ()), hold]
                if self._basis:
                    self._watch_caps(hold)

    def _choose(self, waiter: Waiter) -> Hold | None:
        """The node where it can start soonest, without getting in the way of an older holder if there is one."""
        fleet, place = self._fleet, self._place(waiter)
        planned, blind = plan(fleet, waiter.request), self._may_hold_blind(waiter)
        found = []
        for variant in planned.variants:
            for rows in self._shortlists(Trial(planned, variant), blind=blind):
                for row in rows:
                    keeps, duration = planned.audience.at(row).terms.keeps, planned.duration_on(row) or inf
                    claim = Claim(waiter, place, variant.taken, keeps, duration)
                    future, older = Timeline.of(fleet).on(row), self.by_row.get(row, [])
                    hold = last = hold_after(row, future, older, claim, fleet.now)
                    if len(ahead := [each for each in older if each.place < place]) < len(older):
                        hold = hold_after(row, future, ahead, claim, fleet.now)
                    if (hold.at or (blind and not older)) and len(older) < MAX_PER_NODE:
                        found.append(((last.at or inf, bool(older)), hold))
                        if not (keeps or older):
                            break  # Nothing but the amounts counts, and those came soonest first.
        return min(found, key=lambda each: each[0])[1] if found else None

    def _shortlists(self, trial: Trial, *, blind: bool) -> tuple[list[int], list[int]]:
        """Of unheld nodes, and of held ones."""
        fleet, taken = self._fleet, trial.variant.taken
        timeline, held, nodes = Timeline.of(fleet), fleet.table.mask(self.by_row), trial.waits_for_room()
        # A job that is about to start keeps its node until it has, or a younger job's hold could take it.
        rows = np.flatnonzero(trial.open & ~held)[:1].tolist() + timeline.soonest(taken, nodes & ~held, SHORTLIST)
        if blind and (nodes & ~held).any():
            rows.append(self._nearest_to_fitting(taken, nodes & ~held))
        return rows, timeline.soonest(taken, nodes & held & ~trial.open, SHORTLIST // 4)

    def _place(self, waiter: Waiter) -> Place:
        return self._fleet.waiting.place(waiter.request.user, waiter, self._fleet.now)

    def _may_hold_blind(self, waiter: Waiter) -> bool:
        """After a day's wait, a job may hold a node for a day although it is unknown when that will make room."""
        now = self._fleet.now
        return waiter.submitted_at <= now - DAY and now - (waiter.holding_since or now) < DAY

    def _nearest_to_fitting(self, taken: Amounts, nodes: Mask) -> int:
        rows = np.flatnonzero(nodes)
        lack = sum((1 - self._fleet.table["free", name][rows] / amount).clip(0) for name, amount in taken.items())
        return int(rows[np.argmin(lack)])


def hold_of(fleet: Fleet, waiter: Waiter) -> Hold | None:
    if fleet.waiting.oldest.get(waiter.request.user) is not waiter:
        return None
    return next((hold for hold in Holds.of(fleet) if hold.waiter is waiter), None)

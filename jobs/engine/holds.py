"""Nodes kept for each user's oldest waiting job, so that a stream of small jobs cannot starve a large one."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.limits import ENDLESS
from jobs.engine.plan import Plan, plan
from jobs.engine.records import DAY, Place, Waiter
from jobs.engine.table import Mask
from jobs.engine.timeline import Moment, Timeline
from jobs.engine.trial import Trial
from nodes.units import CARD, GPU, Amounts
from policies.rules.scope import PROD
from policies.rules.sizes import Keep

SHORTLIST = 8
FEW_HOLDERS = 8
REPLAN_SECONDS = 1
"""With more than a few users waiting, who holds which node is decided this often, not at every change."""


@dataclass(frozen=True)
class Hold:
    waiter: Waiter
    taken: Amounts
    keeps: Sequence[Keep]
    at: float | None
    """When the holder can start, if that is known."""
    spare: Amounts
    """What the node will have free even then."""

    def delayed_by(self, taken: dict[str, Any], ends_at: Any) -> Any:
        """Whether a job that starts now could make the holder wait longer. It works on arrays of jobs too."""
        too_large = False
        for name, amount in taken.items():
            too_large = too_large | (amount > self.spare.get(name, 0))
        return too_large if self.at is None else too_large & (ends_at > self.at)

    def start_in(self, future: Sequence[Moment]) -> float:
        return next((moment.at for moment in future if moment.fits(self.taken, self.keeps)), inf)


class Holds:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self.by_row: dict[int, Hold] = {}
        self._places: dict[int, Place] = {}
        self._version = -1
        self._planned = (-inf, -1)
        self._considered: set[int] = set()

    @classmethod
    def of(cls, fleet: Fleet) -> "Holds":
        if cls not in fleet.derived:
            fleet.derived[cls] = cls(fleet)
        holds: Holds = fleet.derived[cls]
        if holds.by_row or fleet.waiting.oldest:
            holds._update()
        return holds

    def place(self, row: int) -> Place:
        return self._places[row]

    def against(self, trial: Trial, place: Place) -> Mask:
        """The open nodes on which a job at this place in the order has to leave the holder be."""
        fleet, taken = self._fleet, trial.variant.taken
        return fleet.table.mask(
            row
            for row, hold in self.by_row.items()
            if trial.open[row]
            and place > self._places[row]
            and hold.delayed_by(taken, fleet.now + (trial.plan.duration_on(row) or inf))
        )

    def _update(self) -> None:
        fleet, oldest = self._fleet, self._fleet.waiting.oldest
        at, version = self._planned
        due = abs(fleet.now - at) >= REPLAN_SECONDS
        if not due and self._version == fleet.version:
            return
        before, places = self.by_row, self._places
        if due or (len(oldest) <= FEW_HOLDERS and version != fleet.version):
            self.by_row, self._considered, self._planned = {}, set(), (fleet.now, fleet.version)
        else:
            self.by_row = {row: hold for row, old in before.items() if (hold := self._renewed(row, old))}
        self._assign()
        self._version = fleet.version
        self._places = {
            row: fleet.waiting.place(hold.waiter.request.user, hold.waiter, fleet.now)
            for row, hold in self.by_row.items()
        }
        # Jobs that a hold kept off a node get another look when that hold changes.
        for row in before.keys() & fleet.sites.keys():
            if before[row] != self.by_row.get(row) or places[row] != self._places[row]:
                fleet.waiting.freed.add(row)

    def _assign(self) -> None:
        """Gives nodes to the oldest jobs that have not had their turn since the last full plan."""
        fleet = self._fleet
        most = max(1, int(np.count_nonzero(fleet.table["live"] & ~fleet.table["mirrored"])) // 4)
        new = (waiter for waiter in fleet.waiting.oldest.values() if waiter.id not in self._considered)
        for waiter in sorted(new, key=lambda waiter: waiter.id):
            self._considered.add(waiter.id)
            worth_trying = waiter.request.tier == PROD and (fleet.timed or self._may_hold_blind(waiter))
            if len(self.by_row) < most and worth_trying and (found := self._choose(waiter)):
                self.by_row[found[0]] = found[1]

    def _renewed(self, row: int, hold: Hold) -> Hold | None:
        fleet, waiter = self._fleet, hold.waiter
        if fleet.waiting.oldest.get(waiter.request.user) is not waiter or row not in fleet.sites:
            self._considered.discard(waiter.id)
            return None
        if fleet.table["version"][row] <= self._version:
            return hold
        return self._hold(waiter, hold.taken, hold.keeps, row)

    def _choose(self, waiter: Waiter) -> tuple[int, Hold] | None:
        fleet = self._fleet
        planned = plan(fleet, waiter.request)
        unheld = ~fleet.table.mask(self.by_row)
        found = []
        for variant in planned.variants:
            trial = Trial(planned, variant)
            nodes = trial.waits_for_room() & unheld
            # A job that is about to start keeps its node until it has, or a younger job's hold could take it.
            rows = np.flatnonzero(trial.open & unheld)[:1].tolist()
            rows += Timeline.of(fleet).soonest(variant.taken, nodes, SHORTLIST)
            if self._may_hold_blind(waiter) and nodes.any():
                rows.append(self._nearest_to_fitting(variant.taken, nodes))
            for row in rows:
                if hold := self._hold(waiter, variant.taken, _keeps(planned, row), row):
                    found.append((row, hold))
                    if not hold.keeps:
                        break  # Nothing but the amounts counts, and those came soonest first.
        return min(found, key=lambda each: each[1].at or inf, default=None)

    def _hold(self, waiter: Waiter, taken: Amounts, keeps: Sequence[Keep], row: int) -> Hold | None:
        future = Timeline.of(self._fleet).on(row)
        moment = next((moment for moment in future if moment.fits(taken, keeps)), None)
        if moment is None and not self._may_hold_blind(waiter):
            return None
        return Hold(waiter, taken, keeps, moment.at if moment else None, _spare(moment or future[0], taken, keeps))

    def _may_hold_blind(self, waiter: Waiter) -> bool:
        """After a day's wait, a job may hold a node for a day although it is unknown when that will make room."""
        now = self._fleet.now
        return waiter.submitted_at <= now - DAY and now - (waiter.holding_since or now) < DAY

    def _nearest_to_fitting(self, taken: Amounts, nodes: Mask) -> int:
        rows = np.flatnonzero(nodes)
        lack = sum((1 - self._fleet.table["free", name][rows] / amount).clip(0) for name, amount in taken.items())
        return int(rows[np.argmin(lack)])


def _keeps(planned: Plan, row: int) -> Sequence[Keep]:
    return planned.audience.at(row).terms.keeps


def _spare(moment: Moment, taken: Amounts, keeps: Sequence[Keep]) -> Amounts:
    spare = {name: max(0, free - taken[name]) if name in taken else ENDLESS for name, free in moment.free.items()}
    if gpu := taken.get(GPU, 0):
        spare[GPU] = max(0, moment.piece - max(gpu, CARD))
    for keep in keeps:
        amount = taken.get(keep.resource, 0)
        if amount > keep.link({}).limit(gpu):
            left = max(0, keep.link(moment.free).limit(gpu) - amount)
            spare[keep.resource] = min(spare.get(keep.resource, 0), left)
    return spare

"""Finds the waiting jobs that can start, in their order, while judging as few as it can."""

from math import inf

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.holds import Holds
from jobs.engine.limits import shared_limit
from jobs.engine.table import Mask
from jobs.engine.verdict import Judgement, Verdict
from jobs.engine.waiting import family
from nodes.units import GPU
from policies.rules.caps import Count

FEW_NODES = 8


class Promotion:
    """One pass over the queue. It gives up after `patience` jobs that cannot start, and leaves the rest awake."""

    def __init__(self, fleet: Fleet, patience: float = inf) -> None:
        self._fleet = fleet
        self._patience = patience
        self._freed: set[int] = set()
        self._missed = fleet.waiting.table.mask()

    def next(self) -> Judgement | None:
        """The first job that can start. Start it before asking again, or `close`."""
        fleet, waiting = self._fleet, self._fleet.waiting
        while waiting.jobs:
            candidates, ranks = self._candidates(), None
            while self._patience > 0 and candidates.any() and not waiting.freed:
                ranks = waiting.ranks(fleet.now) if ranks is None else ranks
                waiter = waiting.first(candidates, ranks)
                judgement = Judgement(fleet, waiter.request, waiter=waiter)
                if judgement.verdict == Verdict.FITS:
                    return judgement
                self._patience -= 1
                candidates &= ~self._put_to_sleep(judgement)
            if not waiting.freed:
                waiting.wake(candidates)
                break
        self._freed.clear()
        waiting.freed.clear()
        return None

    def close(self) -> None:
        """Leaves what it has not got to for the next pass."""
        self._fleet.waiting.freed |= self._freed

    def _candidates(self) -> Mask:
        fleet, waiting, table = self._fleet, self._fleet.waiting, self._fleet.waiting.table
        holds = Holds.of(fleet) if table["held_back"].any() else None
        if holds:
            waiting.wake(table["held_back"] & waiting.aged(fleet.now))
        if waiting.pools_changed or waiting.freed:
            waiting.wake(table["lent"] & ~table["parked"])
            waiting.pools_changed = False
        if waiting.freed:
            self._freed |= waiting.freed
            waiting.freed.clear()
            self._missed[:] = False
        awake = table["awake"]
        if awake.any():
            awake &= self._might_fit(fleet.table["live"])
        if len(self._freed) > FEW_NODES:
            fitting = self._might_fit(fleet.table.mask(self._freed))
        else:
            fitting = table.mask()
            for row in self._freed:
                fitting |= self._might_fit(slice(row, row + 1)) & self._might_pass(holds, row)
        return awake | (fitting & table["live"] & ~table["parked"] & ~self._missed)

    def _might_fit(self, nodes: Mask | slice) -> Mask:
        """The jobs that state no more of any resource than one of these nodes has free."""
        fleet, waiting = self._fleet, self._fleet.waiting
        fitting = waiting.table["live"].copy()
        for name in waiting.resources:
            free = fleet.table["open_piece" if name == GPU else ("free", name)]
            fitting &= waiting.table["need", name] <= free[nodes].max(initial=0)
        # They are not judged, so from now on it is room that wakes them.
        waiting.table["parked"][waiting.table["awake"] & ~fitting] = False
        return fitting

    def _might_pass(self, holds: Holds | None, row: int) -> Mask | bool:
        """The jobs that the hold on a node, if it has one, is not sure to keep off it."""
        if holds is None or row not in holds.by_row:
            return True
        fleet, waiting, table = self._fleet, self._fleet.waiting, self._fleet.waiting.table
        needs = {name: table["need", name] for name in waiting.resources}
        ends_at = fleet.now + np.minimum(table["duration"], fleet.rules.shortest_duration)
        rank, job_id = holds.place(row)
        kept_off = holds.by_row[row].delayed_by(needs, ends_at) & ~waiting.ahead_of((rank, job_id + 1), fleet.now)
        table["held_back"][kept_off & table["live"]] = True
        return ~kept_off

    def _put_to_sleep(self, judgement: Judgement) -> Mask:
        """With it go the jobs that are sure to fare no better."""
        table, request = self._fleet.waiting.table, judgement.request
        asleep = table["live"] & (table["twin"] == hash(request))
        capped, parked = self._over_a_cap(judgement)
        table["held_back"][asleep] = judgement.held_back
        table["capped"][asleep], table["parked"][asleep] = capped, False
        parked &= table["live"] & (table["family"] == family(request))
        table["capped"][parked] = table["parked"][parked] = True
        asleep |= parked
        table["awake"][asleep] = False
        self._missed |= asleep
        return asleep

    def _over_a_cap(self, judgement: Judgement) -> tuple[bool, Mask]:
        """Whether a cap that spans nodes is in the job's way, and which jobs of its family it stops on every node."""
        fleet, table = self._fleet, self._fleet.waiting.table
        capped, stopped = False, table.mask()
        for obstacle in (each for trial in judgement.trials for each in trial.obstacles):
            if (cap := obstacle.cap) is None or cap.on_node:
                continue
            capped = True
            if cap.scaled or (judgement.plan.audience.nodes & ~obstacle.nodes).any():
                continue
            if len(judgement.trials) == 1:
                stopped |= table["twin"] == hash(judgement.request)
            if cap.resource:
                left = shared_limit(fleet, cap) - fleet.tally.on(cap, obstacle.holder, 0)
                stopped |= table["need", cap.resource] > max(0, left)
            elif cap.count != Count.CPU:
                stopped |= True if cap.count == Count.TOTAL else table["need", GPU] > 0
        return capped, stopped

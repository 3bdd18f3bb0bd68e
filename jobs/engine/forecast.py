"""When waiting jobs can expect to start, if every job runs for its whole duration and nobody else submits."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import inf

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.holds import SHORTLIST, Holds
from jobs.engine.limits import binding_caps, limit_on
from jobs.engine.obstacles import clear_of
from jobs.engine.plan import Plan, plan
from jobs.engine.records import Booking, Place, Waiter
from jobs.engine.timeline import Moment, Timeline
from jobs.engine.trial import ABOUT_ROOM, Trial
from nodes.units import GPU, Amounts
from policies.rules.caps import Cap, Per
from policies.rules.scope import PROD
from policies.rules.sizes import Keep

HORIZON = 32
"""With more jobs than this ahead of it on its nodes, a job's start is too far off to estimate."""

Claim = tuple["Calendar", Amounts, Sequence[Keep]]


class Calendar:
    """What a node, or a cap, has free over time, less what the forecast has promised so far."""

    def __init__(self, moments: Iterable[Moment]) -> None:
        self.moments = list(moments)

    def earliest(self, taken: Amounts, keeps: Sequence[Keep], duration: float, after: float) -> float:
        start = inf
        for moment in self.moments[self._index(after) :]:
            if moment.at >= start + duration:
                break
            # What is kept for idle GPUs is checked only as a job starts.
            fits = moment.fits(taken, keeps if start == inf else ())
            start = min(start, max(moment.at, after)) if fits else inf
        return start

    def promise(self, taken: Amounts, start: float, end: float) -> None:
        for at in (start, end):
            if at < inf and self.moments[index := self._index(at)].at != at:
                self.moments.insert(index + 1, replace(self.moments[index], at=at))
        for index, moment in enumerate(self.moments):
            if start <= moment.at < end:
                free = {name: max(0, amount - taken.get(name, 0)) for name, amount in moment.free.items()}
                self.moments[index] = Moment(moment.at, free, min(moment.piece, free.get(GPU, 0)))

    def _index(self, at: float) -> int:
        return bisect_right(self.moments, at, key=lambda moment: moment.at) - 1


class Forecast:
    """Call `schedule` for jobs in their order."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._timeline = Timeline.of(fleet)
        self._nodes: dict[int, Calendar] = {}
        self._caps: dict[tuple[Cap, str, int | None], Calendar] = {}

    def schedule(self, planned: Plan) -> float | None:
        best: tuple[float, float, int, list[Claim]] | None = None
        for variant in planned.variants if planned.request.tier == PROD else ():
            trial = Trial(planned, variant)
            timeless = (each for each in trial.obstacles if each.code not in ABOUT_ROOM and not each.cap)
            nodes = clear_of(timeless, variant.possible)
            fresh = nodes & ~self._fleet.table.mask(self._nodes)
            roomy = clear_of((each for each in trial.obstacles if not (each.cap and not each.cap.on_node)), fresh)
            rows = [row for row in self._nodes if nodes[row]] + np.flatnonzero(roomy)[:1].tolist()
            for row in rows + self._timeline.soonest(variant.taken, fresh, SHORTLIST // 2):
                duration = planned.duration_on(row) or inf
                claims = self._claims(planned, row)
                start = self._earliest(claims, duration, best[0] if best else inf)
                if start < (best[0] if best else inf):
                    best = start, start + duration, row, claims
        if best is None:
            return None
        start, end, row, claims = best
        self._nodes[row] = claims[0][0]
        for calendar, taken, _ in claims:
            calendar.promise(taken, start, end)
        return start

    def _earliest(self, claims: list[Claim], duration: float, before: float) -> float:
        start, settled = self._fleet.now, 0
        while settled < len(claims) and start < before:
            calendar, taken, keeps = claims[settled]
            found = calendar.earliest(taken, keeps, duration, start)
            start, settled = found, settled + 1 if found == start or not settled else 0
        return start

    def _claims(self, planned: Plan, row: int) -> list[Claim]:
        variant, terms = planned.variant_on(row), planned.audience.at(row).terms
        claims: list[Claim] = [(self._nodes.get(row) or Calendar(self._timeline.on(row)), variant.taken, terms.keeps)]
        for cap, holder in binding_caps(terms, planned.subject):
            if (demand := cap.demand(variant.amounts)) and (calendar := self._cap(cap, holder, row, demand)):
                claims.append((calendar, {"": demand}, ()))
        return claims

    def _cap(self, cap: Cap, holder: str, row: int, demand: int) -> Calendar | None:
        fleet, key = self._fleet, (cap, holder, row if cap.on_node or cap.scaled else None)
        if key not in self._caps:
            left = limit_on(fleet, cap, fleet.sites[row].host) - fleet.tally.on(cap, holder, row)
            if left > HORIZON * demand:
                return None
            ends: Counter[float] = Counter()
            for job in self._tenants(cap, holder, row):
                if job.ends_at < inf and (cap, holder) in fleet.caps_of(job):
                    ends[job.ends_at] += cap.demand(job.amounts)
            moments = [Moment(-inf, {"": left})]
            for at in sorted(ends)[: 4 * HORIZON]:
                moments.append(Moment(at, {"": moments[-1].free[""] + ends[at]}))
            self._caps[key] = Calendar(moments)
        return self._caps[key]

    def _tenants(self, cap: Cap, holder: str, row: int) -> Iterable[Booking]:
        fleet = self._fleet
        if cap.on_node or cap.per == Per.FLEET:
            return (fleet.sites[row].bookings if cap.on_node else fleet.bookings).values()
        users = fleet.members(holder) if cap.per == Per.GROUP else [holder]
        return (job for user in users for job in fleet.running.get(user, {}).values())


def estimate(planned: Plan, place: Place) -> float | None:
    """When a job at this place in the order can start."""
    fleet = planned.fleet
    if not fleet.timed or not planned.possible or (rivals := _rivals(planned, place)) is None:
        return None
    key, known = (fleet.version, int(fleet.now)), fleet.derived.get(Forecast)
    ids = [rival.id for rival in rivals]
    # A page asks about one job after another, so the forecast for the last one is usually the start of this one.
    if known is None or known[0] != key or known[1] != ids[: len(known[1])]:
        known = fleet.derived[Forecast] = key, [], Forecast(fleet)
    scheduled: list[float] = known[1]
    forecast: Forecast = known[2]
    for rival in rivals[len(scheduled) :]:
        forecast.schedule(plan(fleet, rival.request))
    scheduled[:] = [*ids, place[1]]
    return forecast.schedule(planned)


def _rivals(planned: Plan, place: Place) -> list[Waiter] | None:
    """The jobs ahead that may run on the same nodes."""
    fleet, waiting = planned.fleet, planned.fleet.waiting
    ahead, table = waiting.ahead_of(place, fleet.now), waiting.table
    rivals = table.mask()
    for _ in range(4 * HORIZON):
        if not ahead.any():
            return [waiting.at(row) for row in waiting.in_order(rivals, fleet.now)]
        row = int(ahead.argmax())
        request, alike = waiting.at(row).request, ahead & (table["selector"] == table["selector"][row])
        if (fleet.selected(request.node, request.labels) & planned.audience.nodes).any():
            rivals |= alike
            if np.count_nonzero(rivals) > HORIZON:
                break
        ahead &= ~alike
    return None


def estimate_for(fleet: Fleet, waiter: Waiter) -> float | None:
    """Past the horizon, a job that holds a node still knows when that node will have room."""
    place = fleet.waiting.place(waiter.request.user, waiter, fleet.now)
    start = estimate(plan(fleet, waiter.request), place)
    if start is None and fleet.timed and fleet.waiting.oldest.get(waiter.request.user) is waiter:
        start = next((hold.at for hold in Holds.of(fleet).by_row.values() if hold.waiter is waiter), None)
    return start and max(start, fleet.now)

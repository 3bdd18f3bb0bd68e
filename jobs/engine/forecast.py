"""When waiting jobs can expect to start, if every job runs for its whole duration and nobody else submits."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.holds import SHORTLIST, hold_of
from jobs.engine.limits import binding_caps, limit_on
from jobs.engine.obstacles import clear_of
from jobs.engine.plan import Plan, plan
from jobs.engine.records import Booking, Place, Waiter
from jobs.engine.timeline import Calendar, Moment, Timeline
from jobs.engine.trial import ABOUT_ROOM, Trial
from nodes.units import Amounts
from policies.rules.caps import Cap, Per
from policies.rules.scope import PROD
from policies.rules.sizes import Keep

HORIZON = 32
"""With more jobs than this ahead of it on its nodes, a job's start is too far off to estimate."""

Need = tuple[Calendar, Amounts, Sequence[Keep]]


class Forecast:
    """Call `schedule` for jobs in their order."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._timeline = Timeline.of(fleet)
        self._nodes: dict[int, Calendar] = {}
        self._caps: dict[tuple[Cap, str, int | None], Calendar] = {}

    def schedule(self, planned: Plan) -> float | None:
        best: tuple[float, float, int, list[Need]] | None = None
        for variant in planned.variants if planned.request.tier == PROD else ():
            trial = Trial(planned, variant)
            timeless = (each for each in trial.obstacles if each.code not in ABOUT_ROOM and not each.cap)
            nodes = clear_of(timeless, variant.possible)
            fresh = nodes & ~self._fleet.table.mask(self._nodes)
            roomy = clear_of((each for each in trial.obstacles if not (each.cap and not each.cap.on_node)), fresh)
            rows = [row for row in self._nodes if nodes[row]] + np.flatnonzero(roomy)[:1].tolist()
            for row in rows + self._timeline.soonest(variant.taken, fresh, SHORTLIST // 2):
                duration = planned.duration_on(row) or inf
                needs = self._needs(planned, row)
                start = self._earliest(needs, duration, best[0] if best else inf)
                if start < (best[0] if best else inf):
                    best = start, start + duration, row, needs
        if best is None:
            return None
        start, end, row, needs = best
        self._nodes[row] = needs[0][0]
        for calendar, taken, _ in needs:
            calendar.promise(taken, start, end)
        return start

    def _earliest(self, needs: list[Need], duration: float, before: float) -> float:
        start, settled = self._fleet.now, 0
        while settled < len(needs) and start < before:
            calendar, taken, keeps = needs[settled]
            found = calendar.earliest(taken, keeps, duration, start)
            start, settled = found, settled + 1 if found == start or not settled else 0
        return start

    def _needs(self, planned: Plan, row: int) -> list[Need]:
        variant, terms = planned.variant_on(row), planned.audience.at(row).terms
        needs: list[Need] = [(self._nodes.get(row) or Calendar(self._timeline.on(row)), variant.taken, terms.keeps)]
        for cap, holder in binding_caps(terms, planned.subject):
            if (demand := cap.demand(variant.amounts)) and (calendar := self._cap(cap, holder, row, demand)):
                needs.append((calendar, {"": demand}, ()))
        return needs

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
    if start is None and fleet.timed and (hold := hold_of(fleet, waiter)):
        start = hold.at
    return start and max(start, fleet.now)

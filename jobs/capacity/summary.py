"""Sets demand against capacity over a period. Ended jobs are read from daily totals, however many they are."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Any

from django.db.models import Min, Q

from jobs.capacity.card_names import ANY_MODEL, CardIndex
from jobs.capacity.days import ONE_DAY, day_of, midnight
from jobs.capacity.recorded import NodeHours, daily_node_hours
from jobs.capacity.totals import (
    CAPACITY_TOTALS,
    COLUMNS,
    RESOURCES,
    DemandTotal,
    Supply,
    asked_by,
    daily_demand,
    tasks_of,
    waits_from,
)
from jobs.metering.settling import after
from jobs.models import CapacityTotal, Job
from nodes.history import FLEET, long_rollups, recorded_since

MAX_STEPS = 100
MAX_UNSETTLED = 20_000
"""Of the ended jobs that the totals do not include yet, as after a large import, a summary reads this many."""


@dataclass
class CapacityFigures(DemandTotal):
    """These are the figures of one resource or model over some whole days. A share is None where it is unknown."""

    first: date = date.min
    last: date = date.min
    hours: float = 0
    capacity_hours: float = 0
    measured_hours: float = 0
    """These are the hours of the capacity whose use was measured."""
    used_hours: float | None = None

    def add_nodes(self, nodes: NodeHours) -> None:
        self.capacity_hours += nodes.allocatable
        self.measured_hours += nodes.measured
        if nodes.measured:
            self.used_hours = (self.used_hours or 0) + nodes.used

    @property
    def mean_capacity(self) -> float:
        return self.capacity_hours / self.hours if self.hours else 0

    @property
    def mean_waiting(self) -> float:
        return self.waiting_hours / self.hours if self.hours else 0

    @property
    def share_booked(self) -> float | None:
        return self.booked_hours / self.capacity_hours if self.capacity_hours else None

    @property
    def share_used(self) -> float | None:
        return None if self.used_hours is None else self.used_hours / self.measured_hours

    @property
    def share_measured(self) -> float | None:
        return min(1, self.measured_hours / self.capacity_hours) if self.capacity_hours else None

    @property
    def wait_median(self) -> float | None:
        return self.wait_at(0.5)

    @property
    def wait_p95(self) -> float | None:
        return self.wait_at(0.95)


@dataclass
class CapacityRow:
    resource: str
    model: str
    total: CapacityFigures
    steps: list[CapacityFigures]
    waiting_now: int = 0
    """So many jobs wait for it now, if the period includes today. Their waits are not among the percentiles."""


@dataclass
class CapacitySummary:
    first: date
    """The period begins no earlier than the first job or record, and ends today at the latest."""
    last: date
    step_days: int = 1
    assumed_until: date | None = None
    """Up to this day there is no record of the nodes, or of their models, and today's stand in for them."""
    complete: bool = True
    rows: list[CapacityRow] = field(default_factory=list)


def capacity_summary(*, first: date, last: date, now: datetime) -> CapacitySummary:
    """Return the figures for these days of the site: for each resource, and for GPUs also by model."""
    at = now.timestamp()
    last = min(last, day_of(at))
    cards = CardIndex.current()
    stored, first_stored, live, ended = _read_jobs(first, last)
    jobs = [*live, *ended[:MAX_UNSETTLED]]
    arrivals = [day_of(min(waits_from(job) for job in jobs))] if jobs else []
    first_job = min(filter(None, [first_stored, *arrivals]), default=date.max)
    known_since = _known_since(first_job, now)
    if known_since is None or max(first, day_of(known_since)) > last:
        return CapacitySummary(first, last)
    first = max(first, day_of(known_since))
    since = max(known_since, midnight(first))
    until = min(at, midnight(last + ONE_DAY))

    unstored = [(day, *supply, vars(total)) for (day, supply), total in daily_demand(jobs, cards, since, at).items()]
    demand = [(day, Supply(*supply), total) for day, *supply, total in [*stored, *unstored] if first <= day <= last]
    booked = [(day, supply) for day, supply, total in demand if total["booked_hours"] > 0]
    nodes, assumed_until = daily_node_hours(since, until, cards, booked, now)
    step = _step_days((last - first).days + 1)
    starts = [first + timedelta(days) for days in range(0, (last - first).days + 1, step)]
    steps: defaultdict[Supply, list[CapacityFigures]] = defaultdict(
        lambda: [_blank(start, min(last, start + timedelta(step - 1)), since, until) for start in starts]
    )
    for day, supply, total in demand:
        steps[supply][(day - first).days // step].add(total)
    for (day, supply), hours in nodes.items():
        if hours.allocatable:
            figures = steps[supply][(day - first).days // step]
            figures.add_nodes(hours)
            # Before any job is known, the nodes say what was booked. A day's rollup may reach into the next local day.
            if day + ONE_DAY < first_job:
                figures.booked_hours += hours.allocated

    waiting = _waiting(live, cards, at) if until == at else Counter()
    ordered = sorted(steps, key=lambda supply: (RESOURCES.index(supply.resource), supply.model == ANY_MODEL, supply))
    rows = [CapacityRow(*supply, _sum(steps[supply]), steps[supply], waiting[supply]) for supply in ordered]
    assumed = day_of(assumed_until - 1) if assumed_until > since else None
    return CapacitySummary(first, last, step, assumed, len(ended) <= MAX_UNSETTLED, rows)


def _read_jobs(first: date, last: date) -> tuple[list[Any], date | None, list[Any], list[Any]]:
    """Return the period's totals, the first day of any total, the live jobs, and the ended ones outside the totals."""
    jobs = Job.objects.order_by().values_list(*COLUMNS, named=True)
    totals = CapacityTotal.objects.filter(day__range=(first, last)).values_list("day", "resource", "model", "figures")
    ended: list[Any]
    live: list[Any] = list(jobs.filter(state__in=Job.LIVE))
    while True:
        position = CAPACITY_TOTALS.position()
        stored = list(totals.all())
        first_stored = CapacityTotal.objects.aggregate(first=Min("day"))["first"]
        # Ordering them by revision keeps the planner to that index.
        unsettled = jobs.filter(after(position) & ~Q(state__in=Job.LIVE)).order_by("revision")
        ended = list(unsettled[: MAX_UNSETTLED + 1])
        if CAPACITY_TOTALS.position() == position:  # Else some jobs were settled in between, and might count twice.
            break
    just_ended = {job.pk for job in ended}
    return stored, first_stored, [job for job in live if job.pk not in just_ended], ended


def _known_since(first_job: date, now: datetime) -> float | None:
    """Return the Unix time of the first job or record, so that the hours before it do not count as idle."""
    since = recorded_since(FLEET)
    rollups = [] if since is None else long_rollups(FLEET, since, since + 86400, now)
    if not rollups or first_job < day_of(rollups[0][0]):
        return None if first_job == date.max else midnight(first_job)
    arrivals = Job.objects.order_by("pk").values_list("submitted_at", flat=True)[:1]
    return min([rollups[0][0], *(arrival.timestamp() for arrival in arrivals)])


def _step_days(days: int) -> int:
    """Return a day, or as few whole weeks as keep the steps within their limit."""
    return 1 if days <= MAX_STEPS else 7 * -(-days // (7 * MAX_STEPS))


def _blank(first: date, last: date, since: float, until: float) -> CapacityFigures:
    seconds = min(until, midnight(last + ONE_DAY)) - max(since, midnight(first))
    return CapacityFigures(first=first, last=last, hours=seconds / 3600)


def _sum(steps: list[CapacityFigures]) -> CapacityFigures:
    total = CapacityFigures(first=steps[0].first, last=steps[-1].last, hours=sum(step.hours for step in steps))
    for step in steps:
        total.add({name: getattr(step, name) for name in vars(DemandTotal())})
        total.add_nodes(NodeHours(step.capacity_hours, 0, step.used_hours or 0, step.measured_hours))
    return total


def _waiting(live: Iterable[Any], cards: CardIndex, now: float) -> Counter[Supply]:
    counts: Counter[Supply] = Counter()
    for job in live:
        if not job.started_at and waits_from(job) <= now:
            counts.update({supply: tasks_of(job) for supply, _ in asked_by(job, cards)})
    return counts

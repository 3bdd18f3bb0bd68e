"""Sums what jobs held and waited for, by day, resource and model of card. Amounts are bare units, such as cards."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from math import inf, log, log1p
from typing import Any, NamedTuple

import numpy as np

from headroom.common import units
from headroom.common.units import CARD, CPU, GPU, RAM
from headroom.core.database.bulk import upsert
from jobs.capacity.card_names import CardIndex
from jobs.capacity.days import day_of, hours_by_day
from jobs.metering.settling import Settlement
from jobs.models import CapacityTotal, Job
from jobs.scheduler import from_node
from nodes.models import Node

RESOURCES = (GPU, CPU, RAM)
GROWTH = log(1.05)
"""Each bucket of waits is 5% wider than the last, and stands for the mean of the waits that fell in it."""
COLUMNS = (
    *("pk", "revision", "state", "tier", "resources", "stated", "reported", "node_name", "slots"),
    *("wanted_node", "labels", "gpu_memory", "gpu_model", "submitted_at", "start_at", "started_at", "ended_at"),
)


class Supply(NamedTuple):
    """This is a resource as a whole, or the GPUs of one model."""

    resource: str
    model: str = ""


SCALES = {Supply(resource): units.scale(resource) for resource in RESOURCES}


@dataclass
class DemandTotal:
    booked_hours: float = 0
    lent_hours: float = 0
    """Jobs of the lent tiers held these. They come out of what others booked, so they are not booked again."""
    waiting_hours: float = 0
    """These are the amounts that jobs asked for, times the hours for which they waited."""
    refused_jobs: int = 0
    refused_amount: float = 0
    given_up_jobs: int = 0
    given_up_amount: float = 0
    waits: dict[str, list[float]] = field(default_factory=dict)
    """Each bucket has the number of jobs that started after such a wait, and the sum of their waits."""

    def add(self, other: dict[str, Any], sign: int = 1) -> None:
        """Add the fields of another total."""
        for name, amount in other.items():
            if name != "waits":
                setattr(self, name, getattr(self, name) + sign * amount)
        for key, (count, seconds) in other["waits"].items():
            self.add_waits(key, sign * count, sign * seconds)

    def add_waits(self, key: str, count: float, seconds: float) -> None:
        bucket = self.waits.setdefault(key, [0, 0])
        bucket[0] += count
        bucket[1] += seconds

    @property
    def started_jobs(self) -> int:
        return int(sum(count for count, _ in self.waits.values()))

    def wait_at(self, share: float) -> float | None:
        """Return the wait that this share of the started jobs did not exceed, interpolating between two jobs."""
        buckets = sorted((seconds / count, count) for count, seconds in self.waits.values() if count > 0)
        if not buckets:
            return None
        waits, counts = np.array(buckets).T
        ends = counts.cumsum()
        ranks = np.column_stack([ends - counts, ends - 1]).ravel()
        return round(float(np.interp(share * (ends[-1] - 1), ranks, waits.repeat(2))), 3)


DailyDemand = defaultdict[tuple[date, Supply], DemandTotal]


def asked_by(job: Any, cards: CardIndex) -> Iterator[tuple[Supply, float]]:
    """Yield what a job had or asked for. One that was refused before its amounts were filled in has its stated ones."""
    if not job.resources:
        job = job._replace(resources=job.stated)
    for supply, scale in SCALES.items():
        if amount := job.resources.get(supply.resource):
            yield supply, amount / scale
    if job.resources.get(GPU):
        for model, amount in cards.models_of(job).items():
            yield Supply(GPU, model), amount / CARD


def waits_from(job: Any) -> float:
    """Return when a job began to wait. One that is booked ahead does not until its time."""
    return max(job.submitted_at, job.start_at or job.submitted_at).timestamp()


def tasks_of(job: Any) -> int:
    """Return how many jobs a row stands for. The waiting tasks of an array have one row."""
    return 1 if job.started_at else (job.reported or {}).get("tasks", 1)


def daily_demand(jobs: Iterable[Any], cards: CardIndex, since: float = 0, now: float = inf) -> DailyDemand:
    """Sum jobs by day. Hours before `since` are left out, and those of live jobs run until `now`."""
    totals: DailyDemand = defaultdict(DemandTotal)
    for job in jobs:
        arrived = waits_from(job)
        ended = job.ended_at.timestamp() if job.ended_at else now
        started = job.started_at.timestamp() if job.started_at else ended
        waited = list(hours_by_day(max(since, arrived), started))
        ran = list(hours_by_day(max(since, started), ended))
        wait = max(0, started - arrived)
        bucket = str(int(log1p(wait) / GROWTH))
        decided_on = day_of(started)
        booked = from_node(job.resources, job.tier)
        tasks = tasks_of(job)
        for supply, amount in asked_by(job, cards):
            for day, hours in waited:
                totals[day, supply].waiting_hours += amount * tasks * hours
            for day, hours in ran:
                if supply.resource in booked:
                    totals[day, supply].booked_hours += amount * hours
                else:
                    totals[day, supply].lent_hours += amount * hours
            if job.started_at:
                totals[decided_on, supply].add_waits(bucket, 1, wait)
            elif job.state == Job.State.REFUSED:
                totals[decided_on, supply].refused_jobs += tasks
                totals[decided_on, supply].refused_amount += amount * tasks
            elif job.ended_at and ended >= arrived:
                totals[decided_on, supply].given_up_jobs += tasks
                totals[decided_on, supply].given_up_amount += amount * tasks
    return totals


def _add_to_totals(jobs: Sequence[Any], sign: int) -> None:
    # Jobs are taken out under the fleet lock, where the fleet cache must not read.
    cards = CardIndex.current() if sign > 0 else CardIndex([node.spec() for node in Node.objects.all()])
    added = daily_demand(jobs, cards)
    stored = CapacityTotal.objects.filter(day__in={day for day, _ in added})
    totals = {(row.day, Supply(row.resource, row.model)): DemandTotal(**row.figures) for row in stored}
    rows = []
    for (day, supply), more in added.items():
        total = totals.get((day, supply)) or DemandTotal()
        total.add(vars(more), sign)
        rows.append(CapacityTotal(day=day, figures=vars(total), **supply._asdict()))
    upsert(rows, key=("day", "resource", "model"))


CAPACITY_TOTALS = Settlement(2, COLUMNS, _add_to_totals, prepare=lambda: CardIndex.current().specs)

"""Works out what the servers measure, from their jobs and the time alone, so that past and present agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from uuid import NAMESPACE_DNS, uuid5

from django.db.models import Q

from dashboard.demo.lab import ABSENT_CARD, INTRUDED_CARD, INTRUDER, OUTSIDE_USE, SERVERS, SURGING, UNBOOKED_CARD
from dashboard.demo.workload import MINUTE, RECURRING_JOBS, RecurringJob
from headroom.common.cards import MIB
from headroom.common.samples import CardSample, ProcessSample, Sample
from headroom.common.units import CARD, CORE, CPU, DISK, GIB, GPU, RAM, Amounts, scale
from jobs.models import Job
from jobs.scheduler.records import per_card
from nodes.records import NodeSpec
from policies.rules.scope import PROD

SYSTEM = {CPU: CORE // 2, RAM: 6 * GIB, DISK: 80 * GIB}
SURGE_EVERY, SURGE_LASTS = 13 * MINUTE, 100
UNKNOWN_JOB = RecurringJob("", "", {}, 0, 0)
"""This stands for a job that somebody submitted while trying the demo."""


@dataclass(frozen=True)
class StartedJob:
    """This is a job that has started. Times are Unix seconds."""

    id: int
    recurring: RecurringJob
    node: str
    tier: str
    amounts: Amounts
    slots: Sequence[int]
    start: float
    end: float
    user: str = ""

    @classmethod
    def of(cls, job: Job) -> "StartedJob":
        assert job.started_at
        recurring = RECURRING_JOBS.get((job.user.username, job.name), UNKNOWN_JOB)
        span = job.started_at.timestamp(), job.ended_at.timestamp() if job.ended_at else math.inf
        return cls(job.pk, recurring, job.node_name, job.tier, job.resources, job.slots, *span, job.user.username)

    def use(self, at: float, *, surge: bool = False) -> Amounts:
        wave = _wave(self.id, at)
        shares = {
            CPU: 0.98 if surge and self.tier == PROD else self.recurring.cpu * (1 + 0.3 * wave),
            RAM: self.recurring.ram * (1 + 0.05 * wave),
            DISK: 0.6,
            GPU: self.recurring.gpu * (1 + 0.18 * wave),
        }
        return {name: int(amount * min(1, shares.get(name, 1))) for name, amount in self.amounts.items()}


def jobs_between(since: datetime, until: datetime) -> list[StartedJob]:
    """Return the jobs that ran at some time between `since` and `until`."""
    jobs = Job.objects.filter(Q(state=Job.State.RUNNING) | Q(ended_at__gt=since), started_at__lte=until)
    return [StartedJob.of(job) for job in jobs.filter(origin="").order_by().select_related("user")]


def _wave(job_id: int, at: float) -> float:
    """Return a number between -1 and 1 that changes smoothly with time, differently for each job."""
    pace = 1 + job_id % 7 / 9
    return sum(math.sin(at / period / pace + job_id * period) for period in (11, 170, 430, 1130, 2900)) / 5


def is_surging(node: str, at: float) -> bool:
    """Return whether the node's prod jobs now use all that they booked, which evicts the jobs that it lent to."""
    return node == SURGING and at % SURGE_EVERY < SURGE_LASTS


def node_use(spec: NodeSpec, uses: Sequence[Amounts]) -> Amounts:
    if spec.name == UNBOOKED_CARD[0]:
        uses = [*uses, {name: amount * scale(name) for name, amount in OUTSIDE_USE.items()}]
    return {
        name: min(capacity, SYSTEM.get(name, 0) + sum(use.get(name, 0) for use in uses))
        for name, capacity in spec.capacity.items()
    }


def sample(spec: NodeSpec, running: Sequence[StartedJob], at: float) -> Sample:
    """Return the sample that an agent on the server would push."""
    uses = {job.id: job.use(at, surge=is_surging(spec.name, at)) for job in running}
    cards = []
    for card in spec.cards:
        if (spec.name, card.index) == ABSENT_CARD:
            continue
        holders = [job for job in running if card.slot in job.slots]
        work = {job.id: uses[job.id][GPU] / len(job.slots) / CARD for job in holders}
        util = sum(work.values())
        filled = sum(per_card(job.amounts) * (0.15 + 0.75 * job.recurring.gpu) for job in holders) / CARD
        if not holders and (spec.name, card.index) == UNBOOKED_CARD:
            util, filled = 0.6 + 0.2 * _wave(0, at), 0.4
        uuid = f"GPU-{uuid5(NAMESPACE_DNS, f'{card.slot}.{spec.name}')}"
        server = SERVERS[spec.name]
        total = server.card_mib * MIB
        memory = int(filled * total)
        measured = CardSample(card.index, uuid, round(util, 2), memory, model=server.card_name, memory_total=total)
        cards.append(replace(measured, processes=_processes((spec.name, card.index), memory, holders, work)))
    used = _without_gpu(node_use(spec, list(uses.values())))
    listed = {GPU: len(cards) * CARD} if spec.name == ABSENT_CARD[0] else {}
    return Sample(at, used, listed, tuple(cards), jobs={pk: _without_gpu(use) for pk, use in uses.items()})


def _processes(
    card: tuple[str, int], memory: int, holders: Sequence[StartedJob], work: dict[int, float]
) -> tuple[ProcessSample, ...]:
    """Return the processes that divide a card's memory in use. `work` is each job's utilization."""
    if not holders:
        return (ProcessSample(90417, INTRUDER, "python", memory),) if card == UNBOOKED_CARD else ()
    notebooks = [ProcessSample(88213, INTRUDER, "jupyter-lab", memory // 10, util=0)] if card == INTRUDED_CARD else []
    each = (memory - sum(process.memory or 0 for process in notebooks)) // len(holders)
    own = [ProcessSample(10_000 + job.id, job.user, "python", each, job.id, round(work[job.id], 2)) for job in holders]
    return (*own, *notebooks)


def _without_gpu(amounts: Amounts) -> Amounts:
    """Leave out the GPUs, whose use Headroom works out from the cards."""
    return {name: amount for name, amount in amounts.items() if name != GPU}

"""Works out each job's use from samples that name it, from its heartbeats, and from the cards that it holds."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from heapq import nlargest
from typing import Any

from headroom.common import units
from headroom.common.samples import STALE_AFTER, Sample
from headroom.common.units import CARD, CPU, GPU, RAM, Amounts
from headroom.core.errors import Invalid
from headroom.core.rest.serializers import hint
from jobs.metering import peaks, queries
from jobs.metering.attribution import Weigher, counted_processes, use_shares
from jobs.models import Job, JobUse
from jobs.scheduler import RunningJob, per_card
from nodes import readings
from nodes.models import Reading
from nodes.records import CardMetrics

IDLE_BELOW = 0.05
MAX_TRACKED_JOBS = 256
"""A node's reading tracks the use of this many jobs. Smaller ones count at their requests, so it stays small."""


@dataclass(eq=False)
class MeteredJob:
    """This is a job that runs or ran on a node, with the record of its use."""

    id: int
    tier: str
    resources: Amounts
    slots: list[int]
    start: float
    end: float | None
    use: JobUse
    changed: bool = False
    held_back: bool = False

    @classmethod
    def of(cls, job: Any) -> "MeteredJob":
        """Read a job that has started, as `queries.JOBS_WITH_USE` loads it."""
        use = getattr(job, "use", None) or JobUse(job_id=job.pk)
        end = job.ended_at and job.ended_at.timestamp()
        start = job.started_at.timestamp()
        return cls(job.pk, job.tier, job.resources, job.slots, start, end, use, held_back=job.held_back_by is not None)

    @property
    def lent(self) -> bool:
        return self.tier != Job.Tier.PROD

    def ran_at(self, at: float) -> bool:
        return self.start <= at and (self.end is None or at < self.end)

    def add_measurement(self, at: float, used: Amounts) -> None:
        """Add a measurement. A late one can raise the peak, but is not the latest."""
        use = self.use
        for resource, amount in used.items():
            use.peak[resource] = max(amount, use.peak.get(resource, 0))
            last, seconds = use.clocks.get(resource, (self.start, 0))
            if at >= last or not seconds:
                # It stands for the time since the one before, unless that was a gap.
                span = min(max(at - last, 0.001), STALE_AFTER)
                use.mean[resource] = (use.mean.get(resource, 0) * seconds + amount * span) / (seconds + span)
                use.clocks[resource] = (at, seconds + span)
                use.used[resource] = amount
        if used:
            latest = max(last for last, _ in use.clocks.values())
            use.at = datetime.fromtimestamp(latest, UTC)
            use.used = self.used_at(latest)
            if self.end is None:
                peaks.observe(use.histograms, at, self._countable(used))
            self.changed = True

    def used_at(self, at: float) -> Amounts:
        """Return its latest use, without what was already stale at that time."""
        clocks = self.use.clocks
        return {name: amount for name, amount in self.use.used.items() if clocks[name][0] >= at - STALE_AFTER}

    def counted_at(self, at: float) -> Amounts:
        """Return its latest use as it counts toward the node's figures."""
        return self._countable(self.used_at(at))

    def _countable(self, used: Amounts) -> Amounts:
        return within_request(used, self.resources) if self.use.self_reported else used

    def update_idleness(self, at: float, utils: Mapping[int, float], *, after_gap: bool) -> None:
        """Note whether it is idle, given the utilization of those of its cards that are known at a time."""
        idle = not self.held_back and all(utils.get(slot, 1) < IDLE_BELOW for slot in self.slots)
        earlier = None if after_gap else self.use.idle_since
        self._set_idle_since((earlier or datetime.fromtimestamp(at, UTC)) if idle else None)

    def note_late_use(self, at: float, utils: Mapping[int, float]) -> None:
        """End its run of idle samples if one that arrived late found it at work during that run."""
        busy = any(utils.get(slot, 0) >= IDLE_BELOW for slot in self.slots)
        if busy and self.use.idle_since and self.use.idle_since.timestamp() <= at:
            self._set_idle_since(None)

    def _set_idle_since(self, since: datetime | None) -> None:
        self.changed |= since != self.use.idle_since
        self.use.idle_since = since


def within_request(used: Amounts, request: Amounts) -> Amounts:
    """Return a job's own account of its use, limited to what it requested. Nothing vouches for more."""
    return {name: min(amount, request[name]) for name, amount in used.items() if request.get(name)}


def card_shares(
    jobs: Collection[MeteredJob], cards: Mapping[int, CardMetrics], weigh: Weigher
) -> dict[int, dict[int, float]]:
    """Return, by job id and then by slot, the part of each card's use that is the job's own."""
    booked: defaultdict[int, dict[int, int]] = defaultdict(dict)
    for job in jobs:
        for slot in job.slots:
            booked[slot][job.id] = per_card(job.resources)
    shares: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for slot, parts in booked.items():
        for job_id, share in use_shares(cards.get(slot), parts, weigh).items():
            shares[job_id][slot] = share
    return dict(shares)


def gpu_use(shares: Mapping[int, float], utils: Mapping[int, float]) -> Amounts:
    """Return a job's GPU use, given its share of each of its cards, or nothing unless they are all known."""
    if not shares or not shares.keys() <= utils.keys():
        return {}
    return {GPU: round(sum(CARD * utils[slot] * share for slot, share in shares.items()))}


def record_gpu_memory_peaks(
    jobs: Sequence[MeteredJob], cards: Mapping[int, CardMetrics], shares: Mapping[int, Mapping[int, float]]
) -> None:
    """Raise the most memory that these jobs were seen to use on each card, given their shares of its memory."""
    for job in jobs:
        for slot in cards.keys() & job.slots:
            card = cards[slot]
            holders = [each.id for each in jobs if slot in each.slots] if card.processes else []
            sizes = [process.memory or 0 for process in counted_processes(card, holders)]
            memory = sum(sizes) if sizes and all(sizes) else card.memory
            if memory is not None:
                own = round(memory * shares[job.id][slot])
                if own > job.use.gpu_memory_peaks.get(str(slot), -1):
                    job.use.gpu_memory_peaks[str(slot)] = own
                    job.changed = True


def publish(reading: Reading, jobs: Iterable[MeteredJob], now: datetime) -> None:
    """Put the use and the predicted peaks of running jobs where admission reads them."""
    at = (reading.at or now).timestamp()
    running = [job for job in jobs if job.end is None]
    reading.jobs = {str(job.id): used for job in running if (used := job.counted_at(at))}
    reading.idle_since = {str(job.id): job.use.idle_since.timestamp() for job in running if job.use.idle_since}
    reading.job_peaks = {str(job.id): peak for job in running if (peak := peaks.predict(job.use.histograms))}


def record_job_use(*, job: Job, used: Amounts, now: datetime) -> None:
    """Record the use that a heartbeat carries in `job.use`, if the job is running. Call it outside the fleet lock."""
    if not used or job.node_id is None or not job.live:
        return
    known = {*units.STANDARD, *job.resources}
    for name in used.keys() - known:
        raise Invalid(f"This job has no “{name}”. {hint(name, known)}", code="unknown_resource", attr=f"used.{name}")
    with readings.editing([job.node_id]) as edited:
        running = queries.running_job(job.pk)
        if not edited or not running:
            return
        reading = edited[job.node_id]
        metered = MeteredJob.of(running[0])
        metered.use.self_reported = True
        metered.add_measurement(now.timestamp(), used)
        queries.save_use([metered.use])
        job.use = metered.use
        if _has_room_for(reading, job.pk):
            reading.jobs[str(job.pk)] = metered.counted_at(now.timestamp())
            reading.job_peaks[str(job.pk)] = peaks.predict(metered.use.histograms)


def _has_room_for(reading: Reading, job_id: int) -> bool:
    """Return whether the reading has a place for the job. Jobs that have ended give up theirs first."""
    if str(job_id) in reading.jobs:
        return True
    ended = Job.objects.filter(pk__in=list(map(int, reading.jobs)), ended_at__isnull=False)
    for key in map(str, ended.values_list("pk", flat=True)):
        del reading.jobs[key]
        reading.job_peaks.pop(key, None)
    return len(reading.jobs) < MAX_TRACKED_JOBS


def load_jobs(
    samples: Mapping[int, Sequence[Sample]], crowded_nodes: Mapping[int, Collection[RunningJob]]
) -> dict[int, list[MeteredJob]]:
    """Return, by node id, the jobs that run there and those that ran there between the times of the samples.

    `crowded_nodes` has the running jobs of each node with more than `MAX_TRACKED_JOBS`. Call this while editing
    the nodes' readings, which guard their jobs' use.
    """
    times = [sample.at for own in samples.values() for sample in own]
    first = datetime.fromtimestamp(min(times, default=0), UTC)
    last = datetime.fromtimestamp(max(times, default=0), UTC)
    found = defaultdict(list)
    uncrowded = samples.keys() - crowded_nodes.keys()
    for job in queries.jobs_on_nodes(uncrowded, first, last):
        if job.started_at:
            found[job.node_id].append(MeteredJob.of(job))
    for node_id in samples.keys() & crowded_nodes.keys():
        named = {job_id for sample in samples[node_id] for job_id in sample.jobs}
        tracked = named | {job.id for job in nlargest(MAX_TRACKED_JOBS, crowded_nodes[node_id], key=_size)}
        jobs = queries.JOBS_WITH_USE.in_bulk(tracked)
        ended = queries.JOBS_WITH_USE.filter(node=node_id, ended_at__gt=first, started_at__lte=last)
        jobs |= {job.pk: job for job in ended[:MAX_TRACKED_JOBS]}
        found[node_id] = [
            *map(MeteredJob.of, jobs.values()),
            *_combine_by_tier(job for job in crowded_nodes[node_id] if job.id not in jobs),
        ]
    return found


def _size(job: RunningJob) -> tuple[int, ...]:
    return job.amounts.get(GPU, 0), job.amounts.get(RAM, 0), job.amounts.get(CPU, 0), -job.id


def _combine_by_tier(jobs: Iterable[RunningJob]) -> list[MeteredJob]:
    """Return, for each tier, one job that is never measured and books what these jobs book together."""
    booked: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for job in jobs:
        booked[job.tier].update(job.amounts)
    return [MeteredJob(0, tier, dict(amounts), [], 0, None, JobUse()) for tier, amounts in booked.items()]

"""Works out a node's bars: what each job has booked, what else is not available, and what is measured."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import NamedTuple

from django.db.models import QuerySet
from django.template.loader import render_to_string

from dashboard.pages.fleet.causes import UnavailablePart, unavailable_parts
from dashboard.resources import in_page_order
from headroom.common.samples import STALE_AFTER
from headroom.common.units import CARD, GPU, describe, describe_all
from jobs.models import Job, JobUse
from jobs.scheduler.records import RunningJob, Unavailable, from_node, per_card
from jobs.scheduler.reports.node_limits import NodeLimits
from jobs.scheduler.reports.node_status import CardStatus, NodeStatus
from policies.rules.sentences import counted, stranded_cause

MAX_SEGMENTS = 32
MAX_CARD_TRACKS = 16


class BarSegment(NamedTuple):
    amount: int
    title: str
    style: str = ""


class Track(NamedTuple):
    """A track is a whole bar, or one card of the GPU bar."""

    size: int
    segments: tuple[BarSegment, ...]
    used: float | None
    """This share of the capacity is in use, from 0 to 1."""


class ResourceBar(NamedTuple):
    resource: str
    allocatable: int
    available: int
    rest: tuple[UnavailablePart, ...]
    """These parts say why the rest is not available."""
    used: int | None
    most: int | None
    """One job may take at most this much. It is None when the rules allow no job."""
    tracks: tuple[Track, ...]

    @property
    def is_limited(self) -> bool:
        """Return whether a rule keeps one job from taking all of it."""
        return self.most is not None and self.most < self.allocatable

    @property
    def notes(self) -> list[UnavailablePart]:
        """Return the parts of the rest that neither the jobs nor the node's state already explain."""
        return [part for part in self.rest if part.cause not in (Unavailable.BOOKED, Unavailable.NODE_CLOSED)]

    @lru_cache(512)  # noqa: B019
    def html(self) -> str:
        """Render the bar. That is most of the Fleet page's cost, and between two refreshes few bars change."""
        return render_to_string("fleet/bar.html", {"bar": self})


@dataclass
class NodeView:
    """This is what one caller sees of a node. Without `private`, nothing tells one job from another."""

    status: NodeStatus
    limits: NodeLimits
    idle_since: Mapping[int, datetime | None]
    private: bool

    @property
    def jobs(self) -> Sequence[RunningJob]:
        return self.status.running_jobs if self.private else []

    @property
    def error(self) -> str:
        return self.status.error(private=self.private)

    @property
    def gpus(self) -> str:
        """Return the models and numbers of its GPUs, such as "A100 × 4"."""
        spec = self.status.spec
        counts = Counter(spec.type_of(card).short_model or "GPU" for card in spec.cards)
        return ", ".join(f"{model} × {count}" for model, count in counts.items())

    @cached_property
    def problems(self) -> list[str]:
        status = self.status
        found = []
        if status.spec.mirrored and not status.metrics.ready:
            found.append("Not ready")
        if status.stale and status.spec.has_sources:
            found.append(("Stale" if status.metrics.at else "No sample yet") + ": takes no jobs")
        if status.metrics.error:
            found.append("Collection fails")
        if over := describe_all(status.over):
            found.append(f"Overfull by {over}")
        if status.stranded.gpu:
            found.append(f"{describe(GPU, status.stranded.gpu)} stranded: {stranded_cause(status.stranded.short)}")
        if unbooked := sum(card.unbooked for card in status.cards):
            found.append(f"{counted(unbooked, 'card')} in use without a job")
        if status.absent_cards:
            found.append(f"{counted(len(status.absent_cards), 'card')} not listed by the driver")
        if idle := sum(job.id in self.idle_since for job in self.jobs):
            found.append(counted(idle, "idle job"))
        return found

    @cached_property
    def bars(self) -> list[ResourceBar]:
        allocatable = self.status.spec.allocatable
        present = [name for name, amount in self.status.allocated.items() if amount or allocatable.get(name)]
        return [self._bar(name) for name in in_page_order(present)]

    def _bar(self, resource: str) -> ResourceBar:
        status = self.status
        allocatable = status.spec.allocatable.get(resource, 0)
        allocated = status.allocated[resource]
        used = None if status.stale else status.metrics.used.get(resource)
        rest = unavailable_parts(status.availability.rest(resource))
        if resource == GPU and 0 < len(status.spec.counted_cards) <= MAX_CARD_TRACKS and not status.over[GPU]:
            tracks = self._cards()
        else:
            shares = ((job, from_node(job.amounts, job.tier).get(resource, 0)) for job in self.jobs)
            segments = self._job_segments(resource, shares, allocated)
            if status.over[resource]:
                segments = [BarSegment(allocatable, "Booked"), BarSegment(status.over[resource], "Overfull", "warn")]
            segments += [_segment(part, resource) for part in rest if part.cause != Unavailable.BOOKED]
            capacity = status.spec.capacity.get(resource)
            share = min(1, used / capacity) if used is not None and capacity else None
            tracks = [Track(max(allocatable, allocated), tuple(segments), share)]
        return ResourceBar(
            resource,
            allocatable,
            available=status.availability.available.get(resource, 0),
            rest=rest,
            used=used,
            most=limit.max if (limit := self.limits.ranges.get(resource)) else None,
            tracks=tuple(tracks),
        )

    def _cards(self) -> list[Track]:
        """Return a track for each card that is not reserved, with the absent ones last."""
        status = self.status
        closed = Unavailable.NODE_CLOSED in status.availability.unavailable
        tracks = []
        shown = 0
        for card in status.cards:
            if card.reserved:
                continue
            segments = self._job_segments(
                GPU, ((job, per_card(job.amounts)) for job in self.jobs_on(card)), card.allocated, shown
            )
            shown += card.allocated
            left = CARD - card.allocated
            if closed:
                rest = {Unavailable.NODE_CLOSED: left}
            elif card.unbooked:
                rest = {Unavailable.CARD_IN_USE: left}
            else:
                rest = {Unavailable.STRANDED: card.stranded}
            segments += [_segment(part, GPU) for part in unavailable_parts(rest)]
            tracks.append(Track(CARD, tuple(segments), None if status.stale else card.util))
        absent = tuple(_segment(part, GPU) for part in unavailable_parts({Unavailable.CARD_ABSENT: CARD}))
        return tracks + [Track(CARD, absent, None) for _ in status.absent_slots]

    def jobs_on(self, card: CardStatus) -> list[RunningJob]:
        return [job for job in self.jobs if card.slot in job.slots]

    def _job_segments(
        self, resource: str, shares: Iterable[tuple[RunningJob, int]], allocated: int, offset: int = 0
    ) -> list[BarSegment]:
        """Return a segment for each job, and one for the rest. `offset` is what the tracks before this one show."""
        segments = []
        for job, amount in [(job, amount) for job, amount in shares if amount][:MAX_SEGMENTS]:
            idle = resource == GPU and job.id in self.idle_since
            title = f"Job {job.id} of {job.user}: {describe(resource, job.amounts[resource])}"
            segments.append(BarSegment(amount, f"{title}, idle", "soft") if idle else BarSegment(amount, title))
        for holding in self.status.holdings[:MAX_SEGMENTS] if self.private else ():
            # Another system does not say which cards its jobs have, so they fill the cards in order.
            held = holding.amounts.get(resource, 0)
            amount = min(held - offset, allocated - sum(segment.amount for segment in segments))
            offset = max(0, offset - held)
            if amount > 0:
                title = f"{counted(holding.jobs, 'job')} of {holding.user}: {describe(resource, held)}"
                segments.append(BarSegment(amount, title))
        rest = allocated - sum(segment.amount for segment in segments)
        return [*segments, BarSegment(rest, describe(resource, rest))] if rest > 0 else segments


def _segment(part: UnavailablePart, resource: str) -> BarSegment:
    return BarSegment(part.amount, f"{describe(resource, part.amount)} {part.phrase}", part.style)


def idle_jobs(now: datetime) -> QuerySet[JobUse]:
    """Return the use of the running jobs whose cards are idle by a measurement that is still current."""
    current = JobUse.objects.filter(at__gte=now - timedelta(seconds=STALE_AFTER))
    return current.filter(idle_since__isnull=False, job__state=Job.State.RUNNING)

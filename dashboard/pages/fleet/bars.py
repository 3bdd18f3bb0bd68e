"""A node's bars: what is allocated, cut per job, beside what is measured and the most that one job may take."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from django.db.models import QuerySet

from dashboard.wording import in_page_order
from jobs.engine.allowance import Allowance, allowance
from jobs.engine.fleet import Fleet
from jobs.engine.records import Booking, from_node, per_card
from jobs.engine.site import Site
from jobs.engine.status import CardStatus, NodeStatus, node_status
from jobs.models import Job, JobUse
from nodes import units
from nodes.records import STALE_AFTER
from nodes.units import CARD, GPU
from policies.rules.scope import Subject
from policies.rules.sentences import counted, stranded_cause

MOST_PIECES = 32
MOST_CARDS = 16


@dataclass(frozen=True)
class Piece:
    amount: int
    title: str
    style: str = ""


@dataclass(frozen=True)
class Track:
    """A whole bar, or one card of the GPU bar."""

    size: int
    pieces: list[Piece]
    used: float | None


@dataclass(frozen=True)
class Bar:
    resource: str
    allocatable: int
    free: int
    over: int
    used: int | None
    most: int | None
    """The most that one job may take. None when the rules allow no job."""
    tracks: list[Track]


@dataclass
class NodeView:
    """What one caller sees of a node. Without `private`, nothing tells one job from another."""

    status: NodeStatus
    allowance: Allowance
    idle_since: Mapping[int, datetime | None]
    private: bool

    @classmethod
    def of(
        cls, fleet: Fleet, site: Site, subject: Subject, *, idle_since: Mapping[int, datetime | None], private: bool
    ) -> "NodeView":
        return cls(node_status(fleet, site), allowance(fleet, site, subject), idle_since, private)

    @property
    def jobs(self) -> list[Booking]:
        return self.status.bookings if self.private else []

    @property
    def gpus(self) -> str:
        """Such as "A100 × 4"."""
        host = self.status.host
        return f"{host.labels.get('gpu-model', 'GPU')} × {len(host.cards)}" if host.cards else ""

    @cached_property
    def troubles(self) -> list[str]:
        status, found = self.status, []
        host, measured = status.host, status.measured
        if not measured.ready:
            found.append("Not ready")
        if status.stale and (host.watched or measured.at):
            found.append(("Stale" if measured.at else "No sample yet") + (": takes no jobs" if host.watched else ""))
        if measured.error:
            found.append("Collection fails")
        if over := units.describe_all(status.over):
            found.append(f"Overfull by {over}")
        if status.stranded.gpu:
            found.append(
                f"{units.describe(GPU, status.stranded.gpu)} stranded: {stranded_cause(status.stranded.short)}"
            )
        if unbooked := sum(card.unbooked for card in status.cards):
            found.append(f"{counted(unbooked, 'card')} in use without a job")
        if idle := sum(job.id in self.idle_since for job in self.jobs):
            found.append(counted(idle, "idle job"))
        return found

    @cached_property
    def bars(self) -> list[Bar]:
        allocated, allocatable = self.status.allocated, self.status.host.allocatable
        present = [name for name in allocated if allocated[name] or allocatable.get(name)]
        return [self._bar(name) for name in in_page_order(present)]

    def _bar(self, resource: str) -> Bar:
        status, limit = self.status, self.allowance.limits.get(resource)
        allocatable, allocated = status.host.allocatable.get(resource, 0), status.allocated[resource]
        used = None if status.stale else status.measured.used.get(resource)
        if resource == GPU and 0 < len(status.cards) <= MOST_CARDS and not status.over[GPU]:
            tracks = self._cards()
        else:
            shares = ((job, from_node(job.amounts, job.tier).get(resource, 0)) for job in self.jobs)
            pieces = self._pieces(resource, shares, allocated)
            if status.over[resource]:
                pieces = [Piece(allocatable, "Allocated"), Piece(status.over[resource], "Overfull", "warn")]
            tracks = [Track(max(allocatable, allocated), pieces, used)]
        free = status.free.get(resource, 0)
        return Bar(resource, allocatable, free, status.over[resource], used, limit.max if limit else None, tracks)

    def _cards(self) -> list[Track]:
        stranded, tracks = self.status.stranded.gpu, []
        for card in reversed([card for card in self.status.cards if not card.reserved]):
            pieces = self._pieces(GPU, ((job, per_card(job.amounts)) for job in self.jobs_on(card)), card.allocated)
            left = CARD - card.allocated
            lost = min(stranded, left)
            stranded -= lost
            if card.unbooked:
                pieces.append(Piece(left, f"Card {card.index} is in use without a job", "warn"))
            elif lost:
                pieces.append(Piece(lost, "Stranded", "hatched"))
            tracks.append(Track(CARD, pieces, None if card.util is None or self.status.stale else card.util * CARD))
        return tracks[::-1]

    def jobs_on(self, card: CardStatus) -> list[Booking]:
        return [job for job in self.jobs if card.slot in job.slots]

    def _pieces(self, resource: str, shares: Iterable[tuple[Booking, int]], allocated: int) -> list[Piece]:
        pieces = []
        for job, amount in [(job, amount) for job, amount in shares if amount][:MOST_PIECES]:
            idle = resource == GPU and job.id in self.idle_since
            title = f"Job {job.id} of {job.user}: {units.describe(resource, job.amounts[resource])}"
            pieces.append(Piece(amount, f"{title}, idle", "soft") if idle else Piece(amount, title))
        rest = allocated - sum(piece.amount for piece in pieces)
        return [*pieces, Piece(rest, units.describe(resource, rest))] if rest > 0 else pieces


def idle_jobs(now: datetime) -> QuerySet[JobUse]:
    """Running jobs whose cards are idle by a measurement that is still current."""
    current = JobUse.objects.filter(at__gte=now - timedelta(seconds=STALE_AFTER))
    return current.filter(idle_since__isnull=False, job__state=Job.State.RUNNING)

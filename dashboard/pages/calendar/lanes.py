"""Lays a node's jobs, closures and free slots out in lanes: one for each card, and one for jobs without a card."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from math import ceil, floor, inf
from typing import NamedTuple
from urllib.parse import urlencode

from dashboard.pages.calendar.period import CalendarPeriod
from headroom.common.units import CARD, CPU, GPU, RAM, describe_all
from headroom.core.forms.local_time import instant_text
from jobs.scheduler.records import Unavailable, from_node, per_card
from jobs.scheduler.reports.calendar import JobSpan, NodeCalendar
from jobs.scheduler.reports.node_status import CardStatus, NodeStatus
from policies.rules.sentences import span as span_words

QUARTER = 900
"""A free slot begins and ends on a quarter of an hour."""
MAX_BLOCKS = 100
"""A lane draws at most this many jobs."""
KIND_WORDS = {"running": "Running", "promised": "Booked", "reserved": "Held for a waiting job"}

Stretch = tuple[float, float]


class CalendarBlock(NamedTuple):
    kind: str
    style: str
    title: str
    text: str = ""
    job_id: int | None = None


class FreeSlot(NamedTuple):
    style: str
    title: str
    query: str
    """This fills in "Will it run?"."""


class Lane(NamedTuple):
    name: str
    blocks: list[CalendarBlock]
    slots: list[FreeSlot]
    is_card: bool = True


@dataclass(frozen=True)
class NodeLanes:
    """This is what one viewer sees of a node. Without `viewer`, no person, job or reason is named."""

    calendar: NodeCalendar
    status: NodeStatus
    period: CalendarPeriod
    now: float
    viewer: str | None

    def models(self) -> str:
        """Return the cards' model or, on a mixed node, which cards are of each."""
        node = self.calendar.node
        if not node.mixed:
            return node.labels.get("gpu-model", "")
        indexes = defaultdict(list)
        for card in self.status.cards:
            if card.slot in node.card_types:
                indexes[node.card_types[card.slot]].append(str(card.index))
        return " · ".join(f"GPU {', '.join(own)}: {card_type}" for card_type, own in indexes.items())

    def closures(self) -> list[CalendarBlock]:
        """Return the times at which the whole node takes no job."""
        node = self.calendar.node
        blocks = [
            self._closure("Maintenance", window.reason, window.starts_at, window.ends_at)
            for window in self.calendar.closed
        ]
        if self._is_closed:
            blocks.append(self._closure("Draining" if node.draining else "Stale", node.drain_reason, self.now, inf))
        return blocks

    def lanes(self) -> list[Lane]:
        node = self.calendar.node
        # A lent job's CPU and RAM come from a pool, and leave the node's own free.
        taken = {job.id: from_node(job.amounts, job.tier) for job in self.status.running_jobs}
        spans = [replace(span, amounts=taken.get(span.job_id, span.amounts)) for span in self.calendar.spans]
        blocked = [(-inf, inf if self._is_closed else self.now)]
        blocked += [(window.starts_at, window.ends_at) for window in self.calendar.closed]
        for name in node.allocatable.keys() & {CPU, RAM}:
            blocked += _full([(span, span.amounts.get(name, 0)) for span in spans], node.allocatable[name])
        lanes = [self._card_lane(card, blocked) for card in self.status.cards if not card.reserved]
        without_card = [(span, span.amounts.get(CPU, 0)) for span in self.calendar.spans if not span.slots]
        if without_card or not lanes:
            blocks = self._blocks(without_card, node.allocatable.get(CPU) or 1)
            slots = [] if lanes or not node.allocatable.get(CPU) else list(self._slots(blocked, node.name, {}))
            lanes.append(Lane("CPU", blocks, slots, is_card=False))
        return lanes

    @property
    def _is_closed(self) -> bool:
        return self.calendar.node.draining or Unavailable.NODE_CLOSED in self.status.availability.unavailable

    def _card_lane(self, card: CardStatus, blocked: Sequence[Stretch]) -> Lane:
        node = self.calendar.node
        shares = [(span, per_card(span.amounts)) for span in self.calendar.spans if card.slot in span.slots]
        blocks = self._blocks(shares, CARD)
        name = f"GPU {card.index}"
        if card.unbooked:
            text = "In use without a job"
            return Lane(name, [CalendarBlock("trouble", self.period.place(self.now, inf), text, text), *blocks], [])
        wanted = {GPU: "1"} | ({"gpu_model": node.card_types[card.slot].short_model} if node.mixed else {})
        busy = [(span.starts_at, span.ends_at) for span, _ in shares if not span.broken]
        return Lane(name, blocks, list(self._slots([*blocked, *busy], f"{name} of {node.name}", wanted)))

    def _blocks(self, shares: Sequence[tuple[JobSpan, int]], whole: int) -> list[CalendarBlock]:
        """Draw each job as high as its share of the lane, below those that are there when it starts."""
        blocks = []
        placed: list[tuple[float, float, float]] = []
        for span, amount in shares[:MAX_BLOCKS]:
            height = min(100, 100 * amount / whole)
            top = 0.0
            for other_top, other_height, _ in sorted(each for each in placed if each[2] > span.starts_at):
                if other_top < top + height:
                    top = max(top, other_top + other_height)
            top = min(top, 100 - height)
            placed.append((top, height, span.ends_at))
            style = f"{self.period.place(span.starts_at, span.ends_at)};top:{top:.1f}%;height:{height:.1f}%"
            blocks.append(self._block(span, style, has_room=height == 100))
        return blocks

    def _block(self, span: JobSpan, style: str, *, has_room: bool) -> CalendarBlock:
        what = "Booked, but it cannot be kept" if span.broken else KIND_WORDS[span.kind]
        title = f"{what}, {self._between(span.starts_at, span.ends_at)}"
        kind = "trouble" if span.broken else span.kind
        if self.viewer is None:
            return CalendarBlock(kind, style, title)
        title += f": job {span.job_id} of {span.user}, {describe_all(span.amounts)}"
        text = "You" if span.user == self.viewer else span.user
        return CalendarBlock(kind, style, title, text if has_room else "", span.job_id)

    def _closure(self, what: str, reason: str, start: float, end: float) -> CalendarBlock:
        text = f"{what}: {reason}" if reason and self.viewer is not None else what
        return CalendarBlock("closed", self.period.place(start, end), f"{text}, {self._between(start, end)}", text)

    def _between(self, start: float, end: float) -> str:
        words = self.period.words
        return f"{words(start)} to {words(end)}" if end < inf else f"from {words(start)}, with no end set"

    def _slots(self, blocked: Sequence[Stretch], place: str, wanted: dict[str, str]) -> Iterator[FreeSlot]:
        """Yield the free part of each column. One that begins now books no time ahead."""
        fixed = urlencode(wanted | {"node": self.calendar.node.name})
        for free_from, free_until in _gaps(blocked):
            for column in self.period.columns:
                start = max(free_from, column.start)
                end = min(free_until, column.end)
                if start >= end:
                    continue
                start = start if start == self.now else ceil(start / QUARTER) * QUARTER
                end = floor(end / QUARTER) * QUARTER
                if (minutes := int(end - start) // 60) < 5:
                    continue
                when = "" if start == self.now else instant_text(datetime.fromtimestamp(start, UTC))
                query = f"{fixed}&duration={span_words(minutes * 60).replace(' ', '+')}"
                title = f"Book {place}, {self._between(start, end)}"
                yield FreeSlot(self.period.place(start, end), title, f"{query}&start_at={when}" if when else query)


def _full(shares: Iterable[tuple[JobSpan, int]], whole: int) -> Iterator[Stretch]:
    """Yield the stretches in which jobs take the whole of a resource."""
    changes: Counter[float] = Counter()
    for span, amount in shares:
        if not span.broken:
            changes[span.starts_at] += amount
            changes[span.ends_at] -= amount
    used = 0
    for at, until in pairwise(sorted(changes)):
        used += changes[at]
        if used >= whole:
            yield at, until


def _gaps(blocked: Sequence[Stretch]) -> Iterator[Stretch]:
    """Yield the stretches that none of these covers."""
    free_from = -inf
    for start, end in [*sorted(blocked), (inf, inf)]:
        if start > free_from:
            yield free_from, start
        free_from = max(free_from, end)

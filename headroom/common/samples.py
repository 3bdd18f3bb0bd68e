"""Defines a sample, which is what was measured on one node at one time, and what a source gives or raises."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from headroom.common.units import GIB, Amounts, bare_all

MAX_CARDS = 1024
UUID = re.compile(r"\A[A-Za-z0-9][A-Za-z0-9._:/-]{0,95}\Z")
MAX_ERROR = 500
"""One source's error is cut to this many characters."""
MAX_PROCESSES = 64
"""A card lists this many processes. A source keeps those with the most memory."""
MAX_PROCESS_TEXT = 64
STALE_AFTER = 180
"""A node, or a card's reading, no longer counts as current after this many seconds without a sample."""


@dataclass(frozen=True)
class ProcessSample:
    """A process on a card has a Unix `user`, the `name` of its program, and bytes of the card's `memory`."""

    pid: int
    user: str | None = None
    name: str | None = None
    memory: int | None = None
    job: int | None = None
    """This is the id of the job that it belongs to."""
    util: float | None = None
    """It kept the card busy for this part of the time, from 0 to 1."""

    def document(self) -> dict[str, Any]:
        return vars(self) | {"memory": None if self.memory is None else self.memory / GIB}


@dataclass(frozen=True)
class CardSample:
    """A card is named by its UUID, its index or both. Its `util` is from 0 to 1, and `memory` is the bytes in use."""

    index: int | None = None
    uuid: str | None = None
    util: float | None = None
    memory: int | None = None
    model: str | None = field(default=None, kw_only=True)
    memory_total: int | None = field(default=None, kw_only=True)
    processes: tuple[ProcessSample, ...] | None = field(default=None, kw_only=True)

    def document(self) -> dict[str, Any]:
        """Return the card as the API takes it."""
        memory = None if self.memory is None else self.memory / GIB
        described = {"model": self.model, "memory_total": self.memory_total and self.memory_total / GIB}
        document: dict[str, Any] = {"index": self.index, "uuid": self.uuid, "util": self.util, "memory": memory}
        if self.processes is not None:
            document["processes"] = [process.document() for process in self.processes]
        return document | {key: value for key, value in described.items() if value}


@dataclass(frozen=True)
class Sample:
    """Whatever is unknown is absent. `at` is in Unix seconds."""

    at: float
    used: Amounts = field(default_factory=dict)
    capacity: Amounts = field(default_factory=dict)
    cards: tuple[CardSample, ...] = ()
    jobs: Mapping[int, Amounts] = field(default_factory=dict)
    error: str = ""
    """This says what the source could not measure, and why."""
    error_prefix: str = ""
    """This precedes a field's name in an error, such as "3." for the fourth sample of a list."""

    def document(self) -> dict[str, Any]:
        """Return the sample as the API takes it."""
        return {
            "at": datetime.fromtimestamp(self.at, UTC).isoformat(),
            "used": bare_all(self.used),
            "capacity": bare_all(self.capacity),
            "cards": [card.document() for card in self.cards],
            "jobs": {str(job): bare_all(used) for job, used in self.jobs.items()},
            "error": self.error[:MAX_ERROR],
        }


Counters = dict[str, Any]
"""A source keeps this JSON from its last collection, to turn counters into rates."""


class CollectionError(Exception):
    """The message says why a source gave nothing. Anyone who sees the node reads it, so quote no address or reply."""


@dataclass(frozen=True)
class Observation:
    """A source gives a sample, and may keep counters for its next round."""

    sample: Sample
    counters: Counters = field(default_factory=dict)


def merge(samples: Sequence[Sample]) -> Sample:
    """Merge one round's samples from a node's sources. Where two know the same thing, the first is believed."""
    used: Amounts = {}
    capacity: Amounts = {}
    for sample in reversed(samples):
        used |= sample.used
        capacity |= sample.capacity
    listings = [sample.cards for sample in samples if sample.cards] or [()]
    cards = listings[0]
    for listing in listings[1:]:
        others = {card.uuid: card for card in listing if card.uuid}
        cards = tuple(_fill_unknowns(card, others.get(card.uuid or "", card)) for card in cards)
    return Sample(max(sample.at for sample in samples), used, capacity, cards)


def _fill_unknowns(card: CardSample, other: CardSample) -> CardSample:
    unknown = (name for name, value in vars(card).items() if value is None and name != "index")
    return replace(card, **{name: getattr(other, name) for name in unknown})

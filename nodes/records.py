"""Plain descriptions of a node and of what was last measured on it, for code that knows no database."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from nodes.units import CARD, GPU, Amounts

NAME = re.compile(r"\A[A-Za-z0-9][A-Za-z0-9._:-]*\Z")
NAME_RULE = "A name starts with a letter or digit, and holds only letters, digits and . _ : -"
STALE_AFTER = 180
"""Seconds without a sample after which a node, or a card's reading, no longer counts as current."""


@dataclass(frozen=True)
class Card:
    """A GPU. Bookings name its `slot`, which follows the UUID; `index` is the driver's, and may change at boot."""

    slot: int
    index: int
    uuid: str | None = None
    present: bool = True


def padded(known: Sequence[Card], count: int) -> tuple[Card, ...]:
    """The known cards, then nameless ones up to `count` slots, with the lowest indexes that are not in use."""
    spare = sorted(set(range(count)) - {card.index for card in known if card.present})
    return (*known, *(Card(slot, index) for slot, index in zip(range(len(known), count), spare, strict=False)))


@dataclass(frozen=True)
class Host:
    """A node as admission sees it."""

    id: int
    name: str
    allocatable: Amounts
    capacity: Amounts = field(default_factory=dict)
    reserved: Amounts = field(default_factory=dict)
    overhead: Amounts = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    draining: bool = False
    watched: bool = False
    """It has sources, so it takes no jobs while stale."""
    mirrored: bool = False
    known_cards: tuple[Card, ...] = ()
    """The cards that a source has identified, by slot."""
    takes_pods: bool = False
    """It is a Kubernetes node."""

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        """The cards that make up its capacity, by slot. Those that no source has identified get the spare indexes."""
        count = self.capacity.get(GPU, self.allocatable.get(GPU, 0)) // CARD
        return tuple(card for card in padded(self.known_cards, count) if card.present)[:count]

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """The slots that jobs may take. Reserved GPUs are the last ones."""
        return tuple(card.slot for card in self.cards[: self.allocatable.get(GPU, 0) // CARD])

    def card(self, slot: int) -> Card:
        """The card in a slot, even one that the node has lost since it was booked."""
        return next((card for card in (*self.cards, *self.known_cards) if card.slot == slot), Card(slot, slot))


@dataclass(frozen=True)
class CardUse:
    at: float
    util: float | None = None
    memory: int | None = None


@dataclass(frozen=True)
class Measured:
    """A node's latest measurements. Times are Unix seconds; whatever is unknown is absent."""

    at: float | None = None
    used: Amounts = field(default_factory=dict)
    cards: Mapping[int, CardUse] = field(default_factory=dict)
    """By slot."""
    jobs: Mapping[int, Amounts] = field(default_factory=dict)
    """Each job's part of `used`, by job id."""
    peak: Amounts = field(default_factory=dict)
    """The predicted peak of the node's use, less that of its lent jobs."""
    job_peaks: Mapping[int, Amounts] = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    """What the system that owns a mirrored node has booked on it."""
    ready: bool = True
    """False when that system says the node is down."""
    error: str = ""

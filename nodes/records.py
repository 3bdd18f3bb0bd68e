"""Describes a node and what was last measured on it, for code that knows no database."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import chain
from math import ceil
from typing import Any

from headroom.common.cards import GPU_MODEL, UNKNOWN_TYPE, CardType
from headroom.common.samples import ProcessSample
from headroom.common.units import CARD, GIB, GPU, Amounts

JOBS = "(jobs)"
"""This is the key of the number of jobs in `NodeMetrics.policy_use`. No resource can have this name."""
EMPTY_CARD_MEMORY = GIB // 4
"""A card with no more than this in use holds no program's data."""
SYSTEM_PERCENT = 5
"""This share of a node may be in use outside jobs without lowering what jobs are given."""


# Every sample reads its node's cards anew, and most cards are alike.
_card_type = lru_cache(256)(CardType)


@dataclass(frozen=True, slots=True)
class Card:
    """A job names a GPU by its `slot`, which follows the UUID. The `index` is the driver's, and may change at boot."""

    slot: int
    index: int
    uuid: str | None = None
    present: bool = True
    type: CardType = UNKNOWN_TYPE

    def stored(self) -> dict[str, Any]:
        """Return the card as `Node.cards` keeps it."""
        known = {"model": self.type.model, "memory_total": self.type.memory} if self.type else {}
        return {"index": self.index, "uuid": self.uuid, "present": self.present} | known

    @classmethod
    def from_stored(cls, slot: int, stored: Mapping[str, Any]) -> "Card":
        card_type = _card_type(stored["memory_total"], stored["model"]) if "model" in stored else UNKNOWN_TYPE
        return cls(slot, stored["index"], stored.get("uuid"), stored.get("present", True), card_type)


def model_label(cards: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """Return the label that a node gets if its stored cards are of one model. Lost ones count if all are lost."""
    models = {card.get("model", "") for card in [card for card in cards if card.get("present", True)] or cards}
    return {GPU_MODEL: models.pop()} if len(models) == 1 and all(models) else {}


def pad_cards(known: Sequence[Card], count: int) -> tuple[Card, ...]:
    """Return the known cards, then nameless ones up to `count` slots, with the lowest indexes that are not in use."""
    if len(known) >= count:
        return tuple(known)
    spare = sorted(set(range(count)) - {card.index for card in known if card.present})
    return (*known, *(Card(slot, index) for slot, index in zip(range(len(known), count), spare, strict=False)))


def with_types(known: Sequence[Card], types: Sequence[CardType]) -> list[Card]:
    """Return the cards with the types that a mirrored system gives by index. What a driver has said comes first."""
    cards = []
    for card in pad_cards(known, len(types)):
        given = types[card.index] if card.index < len(types) else card.type
        own = card.type if card.uuid else UNKNOWN_TYPE
        cards.append(replace(card, type=CardType(own.memory or given.memory, own.model or given.model)))
    return cards


@dataclass(frozen=True)
class MaintenanceWindow:
    """A node starts no job that would run between these times, which are Unix seconds."""

    id: int
    starts_at: float
    ends_at: float
    reason: str = ""


@dataclass(frozen=True)
class NodeSpec:
    """This is a node as admission sees it."""

    id: int
    name: str
    allocatable: Amounts
    capacity: Amounts = field(default_factory=dict)
    reserved: Amounts = field(default_factory=dict)
    overhead: Amounts = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    draining: bool = False
    has_sources: bool = False
    """A node with sources takes no jobs while it is stale."""
    mirrored: bool = False
    known_cards: tuple[Card, ...] = ()
    """These are the cards that a source has identified, by slot."""
    takes_pods: bool = False
    """The node's taints keep off the jobs that do not tolerate them."""
    overcommit: Mapping[str, float] = field(default_factory=dict)
    listed_cards: int | None = None
    """The node's driver lists this many cards, if a source has said."""
    drain_reason: str = ""
    maintenance: tuple[MaintenanceWindow, ...] = ()
    """The windows are in order of their starts. Some may be over."""

    @cached_property
    def counted_cards(self) -> tuple[Card, ...]:
        """Return the cards that make up its capacity, by slot, with those that are declared but absent.

        Cards that no source has identified get the spare indexes.
        """
        count = self.capacity.get(GPU, self.allocatable.get(GPU, 0)) // CARD
        cards = pad_cards(self.known_cards, count)
        listed = count if self.listed_cards is None else min(count, self.listed_cards)
        present = [card for card in cards if card.present][:listed]
        taken = {card.slot for card in present}
        absent = [replace(card, present=False) for card in cards if card.slot not in taken][: count - len(present)]
        return tuple(sorted(present + absent, key=lambda card: card.slot))

    @cached_property
    def cards(self) -> tuple[Card, ...]:
        """Return the cards of its capacity that are really there, by slot."""
        return tuple(card for card in self.counted_cards if card.present)

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """Return the slots that jobs may take. Reserved GPUs are the last ones."""
        return tuple(card.slot for card in self._allocatable_cards if card.present)

    @cached_property
    def absent_slots(self) -> tuple[int, ...]:
        """Return the slots that jobs could take if the driver listed their cards."""
        return tuple(card.slot for card in self._allocatable_cards if not card.present)

    @property
    def _allocatable_cards(self) -> tuple[Card, ...]:
        return self.counted_cards[: self.allocatable.get(GPU, 0) // CARD]

    @cached_property
    def card_types(self) -> dict[int, CardType]:
        """Return the type in each slot that jobs may take, even if its card is absent for now."""
        return {card.slot: self.type_of(card) for card in self._allocatable_cards}

    @cached_property
    def mixed(self) -> bool:
        """Return whether its cards differ in model or memory."""
        return len(set(self.card_types.values())) > 1

    @cached_property
    def models(self) -> tuple[str, ...]:
        """Return the models of its cards as quotas count them."""
        return tuple(dict.fromkeys(card.model_key for card in sorted(self.card_types.values())))

    def held_by_model(self, slots: Sequence[int], gpu: int) -> Counter[str]:
        """Return how much of each model a job with this much GPU holds in these slots.

        Another system's job may name no slots, and then counts as holding the node's smallest model.
        """
        if gpu and not (slots and self.mixed):
            return Counter(dict.fromkeys(self.models[:1], gpu))
        held: Counter[str] = Counter()
        for slot in slots:
            held[self.type_of(self.card(slot)).model_key] += min(gpu, CARD)
        return held

    def type_of(self, card: Card) -> CardType:
        """Return a card's type. Where no source has named its model, the node's label does.

        An absent card that was never seen is taken to be like the first that is there.
        """
        if not (card.present or card.type) and self.cards:
            card = self.cards[0]
        if card.type.model or GPU_MODEL not in self.labels:
            return card.type
        return _card_type(card.type.memory, self.labels[GPU_MODEL])

    def excess_use(self, resource: str, outside: int) -> int:
        """Return the part of the use outside jobs that is above both the reserve and the system's share."""
        if not outside:
            return 0
        system = ceil(Fraction(self.capacity.get(resource, 0) * SYSTEM_PERCENT, 100))
        return max(0, outside - max(self.reserved.get(resource, 0), system))

    def allocatable_beside(self, resource: str, outside: int) -> int:
        """Return what is allocatable while this much is in use outside jobs. It comes off before overcommit."""
        allocatable = self.allocatable.get(resource, 0)
        excess = self.excess_use(resource, outside)
        if not excess:
            return allocatable
        left = max(0, self.capacity.get(resource, 0) - self.reserved.get(resource, 0) - excess)
        return min(allocatable, int(left * Fraction(str(self.overcommit.get(resource, 1)))))

    def card(self, slot: int) -> Card:
        """Return the card in a slot, even one that the node has lost since it was booked."""
        for card in chain(self.counted_cards, self.known_cards):
            if card.slot == slot:
                return card
        return Card(slot, slot)


@dataclass(frozen=True)
class CardProcess(ProcessSample):
    intruder: bool = False
    """The process holds a real part of the card, and certainly belongs to no job that has booked the card."""


@dataclass(frozen=True, slots=True)
class CardMetrics:
    at: float
    util: float | None = None
    memory: int | None = None
    busy_at: float | None = None
    """The card was last seen in use at this time, unless it has been seen clear since."""
    processes: tuple[CardProcess, ...] | None = None
    """This is None if the sample did not list the card's processes."""

    @property
    def intruders(self) -> tuple[CardProcess, ...]:
        return tuple(process for process in self.processes or () if process.intruder)

    @property
    def empty(self) -> bool | None:
        """Return whether it was last seen with nothing on it, or None if that was not measured."""
        if self.busy_at is not None:
            return False
        if self.memory is not None:
            return self.memory <= EMPTY_CARD_MEMORY
        return None if self.util is None else True


@dataclass(frozen=True, slots=True)
class NodeMetrics:
    """These are a node's latest measurements. Times are Unix seconds; whatever is unknown is absent."""

    at: float | None = None
    used: Amounts = field(default_factory=dict)
    cards: Mapping[int, CardMetrics] = field(default_factory=dict)
    """The key is the card's slot."""
    jobs: Mapping[int, Amounts] = field(default_factory=dict)
    """This is each job's part of `used`, by job id."""
    peak: Amounts = field(default_factory=dict)
    """This is the predicted peak of the node's use, less that of its lent jobs."""
    job_peaks: Mapping[int, Amounts] = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)
    """The system that owns a mirrored node has allocated this on it."""
    allocated_cards: tuple[int, ...] = ()
    """These are the indexes of the cards among `allocated`, if the mirrored system tells."""
    policy_use: Mapping[str, Amounts] = field(default_factory=dict)
    """The mirrored system's jobs hold this under each policy that was read from it, by the policy's name."""
    ready: bool = True
    """This is false when the mirrored system says that the node is down."""
    error: str = ""
    outside: Amounts = field(default_factory=dict)
    """This is the use that no job booked, as of the latest sample that measured each resource, however old."""
    unlisted: frozenset[int] = frozenset()
    """The cards in these slots were measured once, but not since the machine's driver began to fail."""
    idle_since: Mapping[int, float] = field(default_factory=dict)
    """By job id, every sample since this time has found the job's cards idle."""

"""One node, with what runs on it."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import inf

from jobs.engine.records import Booking, from_node, from_pool, per_card
from nodes.records import STALE_AFTER, Host, Measured
from nodes.units import CARD, GIB, GPU, Amounts

BUSY_UTIL = 0.1
BUSY_MEMORY = GIB


def largest_piece(cards: Iterable[int], free_gpu: int) -> int:
    """The most GPU that one job can take from cards with these amounts free: whole cards, or part of a single one."""
    cards = list(cards)
    piece = min(cards.count(CARD) * CARD or max(cards, default=0), free_gpu)
    return piece - piece % CARD if piece > CARD else piece


class Site:
    __slots__ = ("booked", "bookings", "host", "lent", "measured", "on_card", "released", "row", "unbooked")

    def __init__(self, host: Host, row: int) -> None:
        self.host = host
        self.row = row
        self.measured = Measured()
        self.bookings: dict[int, Booking] = {}
        self.booked: Counter[str] = Counter()
        self.lent: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.on_card: Counter[int] = Counter()
        self.released: dict[int, float] = {}
        self.unbooked: dict[int, float] = {}
        """The slots that somebody uses without a job, each with the time when that reading goes stale."""

    def count(self, booking: Booking, sign: int) -> None:
        """Adds a booking with +1, and takes it away with -1."""
        if sign > 0:
            self.bookings[booking.id] = booking
        else:
            del self.bookings[booking.id]
        for name, amount in from_node(booking.amounts, booking.tier).items():
            self.booked[name] += sign * amount
        for name, amount in from_pool(booking.amounts, booking.tier).items():
            self.lent[booking.tier][name] += sign * amount
        for slot in booking.slots:
            self.on_card[slot] += sign * per_card(booking.amounts)

    @property
    def allocated(self) -> Amounts:
        """A mirrored node has jobs of ours only if they started before it became one."""
        return self.booked + Counter(self.measured.allocated) if self.host.mirrored else self.booked

    @property
    def free(self) -> Amounts:
        allocated = self.allocated
        return {name: max(0, amount - allocated.get(name, 0)) for name, amount in self.host.allocatable.items()}

    def free_cards(self) -> dict[int, int]:
        """By slot. A mirrored system says how many cards are taken but not which, so they count from the first."""
        if self.host.mirrored:
            taken = self.allocated.get(GPU, 0)
            return {slot: min(CARD, max(0, (at + 1) * CARD - taken)) for at, slot in enumerate(self.host.slots)}
        return {slot: CARD - self.on_card.get(slot, 0) for slot in self.host.slots}

    def open_cards(self) -> dict[int, int]:
        """The free cards that a job may be placed on."""
        return {slot: left for slot, left in self.free_cards().items() if slot not in self.unbooked}

    def busy_cards(self, now: float) -> dict[int, float]:
        """What `unbooked` should be."""
        return {
            slot: use.at + STALE_AFTER
            for slot, use in self.measured.cards.items()
            if ((use.util or 0) > BUSY_UTIL or (use.memory or 0) > BUSY_MEMORY)
            and now < use.at + STALE_AFTER
            and not self.host.mirrored
            and not self._was_held(slot, use.at)
        }

    def _was_held(self, slot: int, at: float) -> bool:
        held = any(slot in booking.slots and booking.started_at <= at for booking in self.bookings.values())
        return held or at <= self.released.get(slot, -inf)

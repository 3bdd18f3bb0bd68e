"""Finds cards for the promises on a node where some of them share a card.

A job usually takes the fullest card that holds it. For promises that is not enough: when an unrelated job starts or
ends, a fraction may land on another card and leave a later promise none. So the other choices are tried too.
"""

from collections.abc import Sequence
from itertools import count

from headroom.common.units import CARD
from jobs.scheduler.backfill.profiles import CardUse, NodeProfile

MAX_RETRIES = 1000
"""The search gives up after this many steps more than the first choices take."""

Positions = tuple[int, ...]


def deal_cards(profile: NodeProfile, uses: Sequence[CardUse]) -> list[Positions] | None:
    """Return the cards for each use, given in the order of their starts, or None if no way is found.

    The list is empty if each can have the fullest cards that hold it.
    """
    steps = count()

    def deal(index: int, held: list[tuple[CardUse, Positions]]) -> list[Positions] | None:
        if next(steps) > len(uses) + MAX_RETRIES:
            return None
        if index == len(uses):
            return []
        use = uses[index]
        held = [(other, positions) for other, positions in held if other.end > use.start]
        cards = list(profile.step_at(use.start).cards)
        for other, positions in held:
            for position in positions:
                cards[position] -= min(other.gpu, CARD)
        for choice in _choices(cards, use):
            if (rest := deal(index + 1, [*held, (use, choice)])) is not None:
                return [choice, *rest]
        return None

    found = deal(0, [])
    return found and (found if next(steps) > len(uses) + 1 else [])


def _choices(cards: list[int], use: CardUse) -> list[Positions]:
    """Return the ways to hold a use, the fullest card first. Cards that are wholly free are all alike."""
    if use.position is not None:
        return [(use.position,)]
    shared = sorted((position for position, left in enumerate(cards) if use.gpu <= left < CARD), key=cards.__getitem__)
    needed = -(-use.gpu // CARD)
    whole = tuple(position for position, left in enumerate(cards) if left == CARD)[:needed]
    return [(position,) for position in shared] + ([whole] if len(whole) == needed else [])

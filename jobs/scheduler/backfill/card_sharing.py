"""Finds cards for the promises on a node whose cards differ, or where some promises share a card.

A job usually takes the smallest or the fullest card that holds it. For promises that is not enough: when an unrelated
job starts or ends, a promise may land on another card and leave a later one none. So other choices are tried too.
"""

from collections.abc import Sequence
from itertools import combinations, count, islice

from headroom.common.units import CARD
from jobs.scheduler.backfill.profiles import CardUse, NodeProfile

MAX_RETRIES = 1000
"""The search gives up after this many steps more than the first choices take."""
MAX_CHOICES = 70
"""These are all the ways to take four cards of eight."""

Positions = tuple[int, ...]


def deal_cards(profile: NodeProfile, uses: Sequence[CardUse]) -> list[Positions] | None:
    """Return the cards for each use, given in the order of their starts, or None if no way is found.

    The list is empty if each can have its usual choice.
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
    """Return the ways to hold a use, the usual one first. Unless it says which will do, free cards are all alike."""
    needed = -(-use.gpu // CARD)
    if use.among is not None:
        fitting = (position for position in use.among if cards[position] >= min(use.gpu, CARD))
        return list(islice(combinations(fitting, needed), MAX_CHOICES))
    shared = sorted((position for position, left in enumerate(cards) if use.gpu <= left < CARD), key=cards.__getitem__)
    whole = tuple(position for position, left in enumerate(cards) if left == CARD)[:needed]
    return [(position,) for position in shared] + ([whole] if len(whole) == needed else [])

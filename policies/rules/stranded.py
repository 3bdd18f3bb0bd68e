"""Finds the free GPUs that no legal jobs can take, because too little of something else is left beside them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from headroom.common.units import CARD, GPU, Amounts, ordered
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import FeasibleRegion

MAX_SIZES = 16
MAX_STATES = 8


@dataclass(frozen=True)
class Stranded:
    gpu: int = 0
    short: tuple[str, ...] = ()
    """These resources run out first. There are none when the rules allow no job that would take what is left."""


def stranded(policy: EffectivePolicy, free: Amounts, cards: Sequence[int]) -> Stranded:
    """Return how much GPU is stranded on a node. `cards` holds the free thousandths of each card."""
    return _stranded(policy, tuple(free.items()), tuple(sorted((card for card in cards if card), reverse=True)))


@lru_cache(maxsize=32768)
def _stranded(policy: EffectivePolicy, amounts: tuple[tuple[str, int], ...], cards: tuple[int, ...]) -> Stranded:
    free = dict(amounts)
    if (needed := _one_job_per_card(policy, cards)) and _take(free, needed) is not None:
        return Stranded()
    region = policy.room(free).restrict(policy.region)
    whole = cards.count(CARD)
    total = sum(cards)
    best = -1
    rest = free
    for count, states in sorted(_whole_cards(region, free, whole).items(), reverse=True):
        for state in states:
            taken, left = _fractions(region, state, cards[count:])
            if count * CARD + taken > best:
                best = count * CARD + taken
                rest = left
            if best == total:
                return Stranded()
    next_job = policy.region.smallest({GPU: 1}, {GPU: max(CARD, whole * CARD)}) or {}
    short = [name for name, amount in next_job.items() if name != GPU and amount > rest.get(name, 0)]
    return Stranded(total - best, tuple(ordered(short)))


@lru_cache(maxsize=8192)
def _one_job_per_card(policy: EffectivePolicy, cards: tuple[int, ...]) -> Amounts | None:
    """Return what the least jobs that each fill one card need together. Most nodes have that, and need no search."""
    strictest = policy.region.plus(reserve.as_ratio({}) for reserve in policy.gpu_reserves)
    needed: Counter[str] = Counter()
    for card, count in Counter(cards).items():
        job = strictest.smallest({GPU: card}, {GPU: card})
        if job is None:
            return None
        needed.update({name: count * amount for name, amount in job.items()})
    return needed


def _whole_cards(region: FeasibleRegion, free: Amounts, cards: int) -> dict[int, list[Amounts]]:
    """Return what jobs of whole cards can leave of the rest, by the number of cards that they take together."""
    jobs: list[Amounts] = []
    size = CARD
    while len(jobs) < MAX_SIZES and (job := region.smallest({GPU: size}, {GPU: cards * CARD})):
        size = job[GPU]
        jobs += [extreme.amounts for extreme in region.minimal({GPU: size}, {GPU: size})]
        size += CARD
    if (largest := region.largest({GPU: size}, {GPU: cards * CARD})) is not None:
        jobs += [extreme.amounts for extreme in region.minimal({GPU: largest[GPU]}, {GPU: largest[GPU]})]
    states = {0: [free]}
    for count in range(cards):
        for state in states.get(count, ()):
            for job in jobs:
                after = count + job[GPU] // CARD
                if after <= cards and (left := _take(state, job)) is not None:
                    _keep_unless_worse(states.setdefault(after, []), left)
    return states


def _fractions(region: FeasibleRegion, free: Amounts, cards: Sequence[int]) -> tuple[int, Amounts]:
    """Fill each card with the largest fractions that still fit. Return the GPU taken, and what is left."""
    taken = 0
    for room in cards:
        while room and (job := _largest_fraction(region, free, min(room, CARD - 1))):
            times = min(
                room // job[GPU], *(free[name] // amount for name, amount in job.items() if amount and name != GPU)
            )
            free = {name: amount - times * job.get(name, 0) for name, amount in free.items()}
            room -= times * job[GPU]
            taken += times * job[GPU]
    return taken, free


def _largest_fraction(region: FeasibleRegion, free: Amounts, most: int) -> Amounts | None:
    """Return the least job among those with the most GPU. Trying all of `most` first often spares the search."""
    if job := region.smallest({GPU: most}, free | {GPU: most}):
        return job
    largest = region.largest({GPU: 1}, free | {GPU: most})
    return largest and (region.smallest({GPU: largest[GPU]}, free | {GPU: largest[GPU]}) or largest)


def _take(free: Amounts, job: Amounts) -> Amounts | None:
    if any(amount > free.get(name, 0) for name, amount in job.items()):
        return None
    return {name: amount - job.get(name, 0) for name, amount in free.items()}


def _keep_unless_worse(states: list[Amounts], new: Amounts) -> None:
    if not any(_take(state, new) is not None for state in states):
        states[:] = [new, *(state for state in states if _take(new, state) is None)][:MAX_STATES]

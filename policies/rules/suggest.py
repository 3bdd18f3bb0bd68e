"""Suggests legal requests near one that was refused for its size or its duration."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from math import inf

from headroom.common.units import CPU, GPU, SIZES, Amounts, nonzero, scale
from policies.rules.effective_policy import EffectivePolicy, NodeRoom, envelope
from policies.rules.feasible_region import FeasibleRegion, by_priority, rank
from policies.rules.fill import fill
from policies.rules.kinds.bounds import Step

CLOSEST, ENLARGED, TRIMMED, NEAREST = ("closest", "enlarged", "trimmed", "nearest")
SHORTER, LATER = ("shorter", "later")
"""The scheduler offers these: a duration that starts now, and the earliest time that can be booked."""
KINDS = (CLOSEST, ENLARGED, TRIMMED, NEAREST, SHORTER, LATER)
WHOLE = {name: Step(None, name, scale(name)) for name in (CPU, *SIZES)}


@dataclass(frozen=True)
class CandidateGroup:
    """These nodes share an effective policy. `rooms` are the widest that they have when idle."""

    policy: EffectivePolicy
    rooms: Sequence[NodeRoom]


@dataclass(frozen=True)
class Suggestion:
    kind: str
    amounts: Amounts
    duration: int | None = None
    """This is the longest legal duration, if the stated one has to be cut too."""
    start_at: float | None = None


def suggest(
    groups: Sequence[CandidateGroup],
    wanted: Amounts,
    duration: int | None = None,
    stated: Amounts | None = None,
    app: str = "",
) -> list[Suggestion]:
    """Return the closest legal request, then the other kinds, unless only the duration has to change.

    `wanted` is the request with its omitted amounts filled in, and `stated` is what the user wrote of it.
    """
    closest = _closest(groups, wanted, wanted if stated is None else stated, duration)
    if closest is None:
        return []
    first = _suggestion(CLOSEST, *closest, wanted, duration)
    same_size = all(first.amounts.get(name, 0) == amount for name, amount in (stated or wanted).items())
    found = [first] if first.duration and same_size else [first, *_other_kinds(groups, wanted, duration)]
    # The search knows only sizes and the longest duration, so another request rule may still refuse what it found.
    return [
        new
        for new in found
        if not all(group.policy.request_violations(app, new.duration or duration, new.amounts) for group in groups)
    ]


def distinct(suggestions: Iterable[Suggestion]) -> list[Suggestion]:
    """Drop each suggestion that asks for the same as an earlier one. Replies keep them all, and people see these."""
    first: dict[tuple, Suggestion] = {}
    for suggestion in suggestions:
        first.setdefault((frozenset(nonzero(suggestion.amounts).items()), suggestion.duration), suggestion)
    return list(first.values())


def _closest(
    groups: Sequence[CandidateGroup], wanted: Amounts, stated: Amounts, duration: int | None
) -> tuple[Amounts, EffectivePolicy] | None:
    stated = {GPU: wanted.get(GPU, 0)} | stated
    lower_bounds = []
    for group in groups:
        cut = -min(group.policy.max_duration or inf, duration or 0)
        if ideal := _least_change(envelope(group.rooms).restrict(group.policy.region, wanted), stated):
            lower_bounds.append(((_change(ideal, stated), cut), rank(ideal), group))
    best = None
    # Neither a room within the envelope nor rounding can lessen the change, so most rooms need no look.
    for bound, _, group in sorted(lower_bounds, key=lambda entry: entry[:2]):
        for room in group.rooms:
            if best and best[0] <= bound:
                break
            region = room.restrict(group.policy.region, wanted)
            exact = _least_change(region, stated)
            if exact is None or (best and best[0] <= (_change(exact, stated), bound[1])):
                continue
            amounts = _rounded(group.policy, region, stated, exact)
            cost = _change(amounts, stated), bound[1]
            if best is None or cost < best[0]:
                best = cost, amounts, group.policy
    return best and (best[1], best[2])


def _other_kinds(groups: Sequence[CandidateGroup], wanted: Amounts, duration: int | None) -> list[Suggestion]:
    def enlarge(region: FeasibleRegion) -> Amounts | None:
        return region.smallest(wanted, {})

    def trim(region: FeasibleRegion) -> Amounts | None:
        return region.largest({}, dict.fromkeys(region.resources, 0) | wanted)

    found = {
        ENLARGED: _best(groups, wanted, enlarge, lambda new, old: rank(new) < rank(old)),
        TRIMMED: _best(groups, wanted, trim, lambda new, old: rank(new) > rank(old)),
    }
    if not any(found.values()):
        near = [
            (amounts, group.policy)
            for group in groups
            for room in group.rooms
            if (amounts := _nearest(room.restrict(group.policy.region, wanted), wanted))
        ]
        found = {NEAREST: min(near, key=lambda entry: _distance(entry[0], wanted), default=None)}
    return [_suggestion(kind, *best, wanted, duration) for kind, best in found.items() if best]


def _suggestion(
    kind: str, amounts: Amounts, policy: EffectivePolicy, wanted: Amounts, duration: int | None
) -> Suggestion:
    # A zero is spelt out wherever leaving it out would let a default fill it.
    zeros = dict.fromkeys((*wanted, *policy.defaulted), 0)
    too_long = (duration or 0) > (policy.max_duration or inf)
    return Suggestion(kind, zeros | nonzero(amounts), policy.max_duration if too_long else None)


def _best(
    groups: Sequence[CandidateGroup],
    wanted: Amounts,
    solve: Callable[[FeasibleRegion], Amounts | None],
    better: Callable[[Amounts, Amounts], bool],
) -> tuple[Amounts, EffectivePolicy] | None:
    best: tuple[Amounts, EffectivePolicy] | None = None
    for group in groups:
        # No room improves on their envelope, so most rooms need no look.
        ideal = solve(envelope(group.rooms).restrict(group.policy.region, wanted))
        for room in group.rooms:
            if ideal is None or (best and not better(ideal, best[0])):
                break
            amounts = solve(room.restrict(group.policy.region, wanted))
            if amounts and (best is None or better(amounts, best[0])):
                best = amounts, group.policy
    return best


def _nearest(region: FeasibleRegion, wanted: Amounts) -> Amounts | None:
    """Settle each amount in turn, GPUs first, at the legal value closest to the wanted one."""
    fixed: Amounts = {}
    for resource in by_priority(nonzero(wanted)):
        amount = region.nearest_amount(resource, wanted[resource], fixed, fixed)
        if amount is None:
            return None
        fixed[resource] = amount
    return region.smallest(fixed, fixed)


def _distance(amounts: Amounts, wanted: Amounts) -> float:
    pairs = [(amounts.get(name, 0), wanted.get(name, 0)) for name in amounts.keys() | wanted.keys()]
    return sum(abs(one - other) / max(one, other) for one, other in pairs if one != other)


def _change(amounts: Amounts, stated: Amounts) -> tuple[bool, int, Fraction, Fraction]:
    """Return how far a request is from the stated amounts, for sorting. `stated` must name its GPUs.

    The GPUs count first, then the shares by which other amounts were lowered, then those by which they were raised.
    """
    gpu = amounts.get(GPU, 0)
    pairs = [(amounts.get(name, 0), asked) for name, asked in stated.items() if name != GPU]
    lowered = sum((Fraction(asked - given, asked) for given, asked in pairs if given < asked), Fraction(0))
    raised = sum((Fraction(given - asked, asked or given) for given, asked in pairs if given > asked), Fraction(0))
    return bool(stated[GPU]) and not gpu, abs(gpu - stated[GPU]), lowered, raised


def _least_change(region: FeasibleRegion, stated: Amounts) -> Amounts | None:
    """Return the legal request with the least `_change`, exact to the last unit."""
    gpu = region.nearest_amount(GPU, stated[GPU], {}, {})
    if gpu is None:
        return None
    # A number of GPUs that is as far from the stated one on its other side may need less change in the other amounts.
    counts = {gpu, max(0, 2 * stated[GPU] - gpu)}
    return _least(stated, (found for count in counts for found in _with_gpus(region, stated, count)))


def _with_gpus(region: FeasibleRegion, stated: Amounts, gpu: int) -> list[Amounts]:
    """Lower each amount to the most that is legal beside these GPUs, and then raise what the rules demand."""
    cards = {GPU: gpu}
    if unlowered := region.minimal(stated | cards, cards):
        return [extreme.amounts for extreme in unlowered]
    found = []
    for top in region.maximal(cards, cards):
        lowered = {name: min(asked, top.amounts.get(name, 0)) for name, asked in stated.items()}
        found += [extreme.amounts for extreme in region.minimal(lowered | cards, cards)]
    return found


def _least(stated: Amounts, requests: Iterable[Amounts]) -> Amounts | None:
    return min(requests, key=lambda amounts: (_change(amounts, stated), rank(amounts)), default=None)


def _rounded(policy: EffectivePolicy, region: FeasibleRegion, stated: Amounts, exact: Amounts) -> Amounts:
    """Return the result of `_least_change` in whole cores and GiB where that is legal, with omitted amounts filled in.

    A fraction that was asked for and can stay, stays. Rounding never costs a GPU, or all of any other amount.
    """
    kept = {name for name, asked in stated.items() if exact.get(name, 0) == asked and asked % scale(name)}
    names = [name for name in WHOLE if name not in kept and (name in stated or name not in policy.defaulted)]
    for count in range(len(names), -1, -1):
        for chosen in combinations(names, count):
            stepped = region.plus(WHOLE[name] for name in chosen)
            found = _least(stated, _with_gpus(stepped, stated, exact[GPU]))
            if found and all(found.get(name) for name in stated if stated[name] and exact.get(name)):
                return fill(policy, {name: found.get(name, 0) for name in stated}, stepped) or found
    return exact

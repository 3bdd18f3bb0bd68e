"""Measures a feasible region: each amount's true limits, its outline in two of them, and its numbers in a reply."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import permutations
from typing import Any

from headroom.common.units import GPU, SIZES, Amounts, admitted_figure, bare, bare_all, ordered, plain, scale
from policies.rules.feasible_region import Chain, FeasibleRegion
from policies.rules.kinds.ratios import Ratio
from policies.rules.sentences import chain_sentences


@dataclass(frozen=True)
class AmountRange:
    """This holds one amount's extremes over the legal requests of a region that have the `fixed` amounts.

    Its figures are for printing. Each is admitted when it is typed back.
    """

    resource: str
    min: int
    max: int
    min_why: Chain
    max_why: Chain
    region: FeasibleRegion = field(compare=False, repr=False)
    fixed: Amounts = field(compare=False, repr=False)

    def admits(self, amount: int) -> bool:
        amounts = self.fixed | {self.resource: amount}
        return bool(self.region.minimal(amounts, amounts))

    @property
    def min_figure(self) -> str:
        return admitted_figure(self.resource, self.min, self.admits)

    @property
    def max_figure(self) -> str:
        return admitted_figure(self.resource, self.max, self.admits)

    @property
    def short_max_figure(self) -> str:
        """Return the maximum without its decimals, if it is large and that is legal too."""
        whole, rest = divmod(self.max, scale(self.resource))
        return str(whole) if rest and whole >= 10 and self.admits(self.max - rest) else self.max_figure

    @property
    def max_gpus(self) -> int:
        """Return the GPUs that a job needs in order to take the maximum, where some of it is reserved for idle ones."""
        if self.resource == GPU or not any(ratio.for_idle_gpus for ratio in self.region.ratios):
            return 0
        return (self.region.smallest(self.fixed | {self.resource: self.max}, self.fixed) or {}).get(GPU, 0)


def extremes(region: FeasibleRegion, resources: Iterable[str], fixed: Amounts | None = None) -> dict[str, AmountRange]:
    """Return the range of each resource over all legal requests with the `fixed` amounts. It is empty if none is."""
    fixed = fixed or {}
    lows = region.minimal(fixed, fixed)
    highs = region.maximal(fixed, fixed)
    limits = {}
    for name in ordered(resources) if lows else ():
        low = min(lows, key=lambda extreme: extreme.amounts[name])
        high = max(highs, key=lambda extreme: extreme.amounts[name])
        limits[name] = AmountRange(
            name, low.amounts[name], high.amounts[name], low.why[name], high.why[name], region, fixed
        )
    return limits


def outline(region: FeasibleRegion, x: str, y: str, fixed: Amounts, columns: int = 64) -> list[tuple[int, int, int]]:
    """Return (x, least y, most y) from the least legal x to the most. If x has few legal values, all are there."""
    span = extremes(region, [x], fixed).get(x)
    if span is None:
        return []
    found: dict[int, tuple[int, int, int]] = {}
    for column in range(columns + 1):
        start = span.min + (span.max - span.min) * column // columns
        values = [extreme.amounts[x] for extreme in region.minimal(fixed | {x: start}, fixed)]
        if values and (value := min(values)) not in found and (limit := extremes(region, [y], fixed | {x: value})):
            found[value] = (value, limit[y].min, limit[y].max)
    return list(found.values())


@dataclass(frozen=True)
class RatioRange:
    """This holds the tightest constraints on `resource` per unit of `per`. Either may be absent."""

    resource: str
    per: str
    min: Ratio | None
    max: Ratio | None


def ratios(region: FeasibleRegion, resources: Collection[str], *, per_unit: bool = True) -> list[RatioRange]:
    """Return the ratios that the constraints set between these resources, or else their fixed bounds."""
    plain = [
        ratio for ratio in region.ratios if ratio.per_unit == per_unit and not (ratio.for_idle_gpus or ratio.leaves)
    ]
    found = []
    for per, resource in permutations(ordered(resources), 2) if plain else ():
        own = [ratio for ratio in plain if (ratio.parent, ratio.resource) == (per, resource)]
        least = max((ratio for ratio in own if not ratio.upper), key=lambda ratio: ratio.written, default=None)
        most = min((ratio for ratio in own if ratio.upper), key=lambda ratio: ratio.written, default=None)
        if own:
            found.append(RatioRange(resource, per, least, most))
    return found


def size_numbers(
    region: FeasibleRegion, ranges: Mapping[str, AmountRange], resources: Collection[str]
) -> dict[str, Any]:
    """Return the numbers that a request satisfies exactly when it is in the region, for another program to judge by.

    A rule about a resource that the node lacks needs no entry, because the `ranges` already reflect it.
    """
    ceilings = (ratio for ratio in region.ratios if ratio.for_idle_gpus or ratio.leaves)
    return {
        "resources": {name: _range(region, name, ranges.get(name)) for name in ordered(resources)},
        "ratios": [ratio_numbers(ratio) for ratio in ratios(region, resources)],
        "with_any": [ratio_numbers(ratio) for ratio in ratios(region, resources, per_unit=False)],
        "ceilings": [
            _ceiling(ratio) for ratio in ceilings if ratio.resource in resources and ratio.parent in resources
        ],
        "only_sizes": [bare_all(sku) for sku in region.skus] if region.sku_lists else None,
    }


def ratio_numbers(ratio: RatioRange) -> dict[str, Any]:
    least, most = (bound and plain(bound.written) for bound in (ratio.min, ratio.max))
    return {"resource": ratio.resource, "per": ratio.per, "min": least, "max": most}


def _range(region: FeasibleRegion, name: str, limit: AmountRange | None) -> dict[str, Any]:
    return {
        "min": limit and bare(name, limit.min),
        "max": limit and bare(name, limit.max),
        "step": bare(name, region.round_up(name, 1)) if name in region.steps else None,
        "min_rules": chain_sentences(limit.min_why) if limit else [],
        "max_rules": chain_sentences(limit.max_why) if limit else [],
    }


def _ceiling(ratio: Ratio) -> dict[str, Any]:
    is_size = ratio.resource in SIZES
    divisor = ratio.divisor * scale(ratio.resource)
    return {
        "resource": ratio.resource,
        "per": ratio.parent,
        "base": bare(ratio.resource, ratio.limit(0)) if is_size else plain(Fraction(ratio.offset, divisor)),
        "each": plain(Fraction(ratio.slope * scale(ratio.parent), divisor)),
        "always": ratio.for_idle_gpus,
    }

"""States a feasible region in the bare numbers of a reply, so that another program can judge a request's size."""

from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

from headroom.common import units
from headroom.common.units import bare, bare_all, plain
from policies.rules.feasible_region import FeasibleRegion
from policies.rules.kinds.ratios import Ratio
from policies.rules.limits import AmountRange, RatioRange, ratios
from policies.rules.sentences import chain_sentences


def size_numbers(
    region: FeasibleRegion, ranges: Mapping[str, AmountRange], resources: Collection[str]
) -> dict[str, Any]:
    """Return the numbers that a request satisfies exactly when it is in the region.

    A rule about a resource that the node lacks needs no entry, because the `ranges` already reflect it.
    """
    ceilings = (ratio for ratio in region.ratios if ratio.for_idle_gpus or ratio.leaves)
    return {
        "resources": {name: _range(region, name, ranges.get(name)) for name in units.ordered(resources)},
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
    is_size = ratio.resource in units.SIZES
    divisor = ratio.divisor * units.scale(ratio.resource)
    return {
        "resource": ratio.resource,
        "per": ratio.parent,
        "base": bare(ratio.resource, ratio.limit(0)) if is_size else plain(Fraction(ratio.offset, divisor)),
        "each": plain(Fraction(ratio.slope * units.scale(ratio.parent), divisor)),
        "always": ratio.for_idle_gpus,
    }

"""Writes SKUs that tile the fleet's nodes. They follow the leanest node, so that every node can honour them."""

from collections.abc import Sequence
from fractions import Fraction

from headroom.common.units import CPU, GPU, RAM, Amounts, scale
from policies.rules.document import PolicyDocument

CORES = {"small": 1, "medium": 4, "large": 16}
CARDS = (1, 2, 4, 8)


def write(fleet: Sequence[Amounts]) -> list[PolicyDocument]:
    per_core = _round_down(_least_ratio(fleet, RAM, CPU) or Fraction(2))
    skus = {name: {CPU: cores, RAM: cores * per_core} for name, cores in CORES.items()}
    cpu, ram = (_round_down(_least_ratio(fleet, resource, GPU) or Fraction(0)) for resource in (CPU, RAM))
    if cpu:
        skus |= {f"gpu-{cards}": {CPU: cards * cpu, RAM: cards * ram, GPU: cards} for cards in CARDS}
    fitting = {name: sku for name, sku in skus.items() if not fleet or _fits(sku, fleet)}
    return [
        {
            "name": "fixed-skus",
            "description": "Every job is one of a few sizes.",
            "skus": fitting or {"small": {CPU: 1, RAM: 2}},
            "skus_only": True,
        }
    ]


def _fits(sku: dict[str, float], fleet: Sequence[Amounts]) -> bool:
    return any(all(amount * scale(name) <= node.get(name, 0) for name, amount in sku.items()) for node in fleet)


def _least_ratio(fleet: Sequence[Amounts], resource: str, per: str) -> Fraction | None:
    """Return the least ratio in bare units, over the nodes that have both."""
    pairs = {(node[resource], node[per]) for node in fleet if node.get(resource) and node.get(per)}
    ratios = (Fraction(amount * scale(per), divisor * scale(resource)) for amount, divisor in pairs)
    return min(ratios, default=None)


def _round_down(value: Fraction) -> float:
    """Round down to a whole number, or to a half, a quarter or an eighth. Less than that is 0."""
    return int(value) or next((part for part in (0.5, 0.25, 0.125) if part <= value), 0)

"""A few GPU servers shared by a team."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from nodes.units import CARD, CPU, GPU, RAM, Amounts
from policies.presets.sizing import least_ratio, round_down

THREE_DAYS = 3 * 86400
MAX_RAM_FLOOR = 4
MAX_KEPT = 1024


def write(fleet: Sequence[Amounts]) -> list[dict[str, Any]]:
    # Half of a fair share is demanded or kept. The other half is room for jobs of other shapes.
    per_core = least_ratio(fleet, RAM, CPU) or Fraction(2)
    least_ram = min(round_down(per_core / 2), MAX_RAM_FLOOR)
    shares = {resource: least_ratio(fleet, resource, GPU) for resource in (CPU, RAM)}
    kept = {resource: min(round_down(share / 2), MAX_KEPT) for resource, share in shares.items() if share}
    cards = sum(node.get(GPU, 0) // CARD for node in fleet)
    # "50%" of a single card would ban GPU jobs, so the cards are counted, and rounded up.
    quota = {CPU: "50%", RAM: "50%"} | ({GPU: (cards + 1) // 2} if cards else {})
    return [
        {
            "name": "shared-lab",
            "description": "Keeps the GPUs usable, and leaves everybody a turn.",
            "resources": [{"id": RAM, "min": least_ram or 0.125}, {"id": GPU, "step": 1}],
            "keep_per_idle_gpu": {resource: amount for resource, amount in kept.items() if amount},
            "max_duration": THREE_DAYS,
            "quotas": [{"per": "user", "resources": quota}],
        }
    ]

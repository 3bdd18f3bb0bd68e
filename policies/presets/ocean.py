"""Ratios between resources, in the manner of an Ocean node's constraints."""

from collections.abc import Sequence
from typing import Any

from nodes.units import CPU, DISK, GPU, RAM, Amounts


def write(fleet: Sequence[Amounts]) -> list[dict[str, Any]]:
    return [
        {
            "name": "ratios",
            "description": "No job takes much of one resource with little of the others.",
            "resources": [
                {"id": CPU, "min": 1, "constraints": [{"id": RAM, "min": 1, "max": 3}, {"id": DISK, "max": 100}]},
                {"id": GPU, "constraints": [{"id": CPU, "min": 2, "max": 4}]},
            ],
        }
    ]

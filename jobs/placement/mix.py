"""The shapes of recent requests, as a guess at the next one."""

from collections import Counter, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nodes.units import CPU, GPU, RAM, Amounts
from policies.rules.scope import Labels

WINDOW = 4096
MAX_LEVELS = 40
MAX_SELECTORS = 24

Shape = tuple[int, int, int, Labels]
Array = NDArray[Any]


@dataclass(frozen=True)
class Demand:
    """The mix in a form that answers for many nodes at once. Only requests with a GPU count."""

    levels: tuple[Array, Array, Array]
    """The amounts of CPU, RAM and GPU at which the answer changes."""
    selectors: list[Labels]
    within: Array
    """By selector, then by how many levels of each amount are reached: the share of requests that fit."""
    cpu_per_gpu: float
    ram_per_gpu: float


class Mix:
    def __init__(self) -> None:
        self._recent: deque[Shape] = deque(maxlen=WINDOW)
        self._unseen = 0
        self._demand: Demand | None = None

    def observe(self, amounts: Amounts, labels: Labels) -> None:
        self._recent.append((amounts.get(CPU, 0), amounts.get(RAM, 0), amounts.get(GPU, 0), labels))
        self._unseen += 1

    def demand(self) -> Demand | None:
        """Worked out anew when a twentieth of the window is new. None until some job has asked for a GPU."""
        if 20 * self._unseen > len(self._recent) or (self._unseen and self._demand is None):
            self._demand, self._unseen = _summarize(Counter(self._recent)), 0
        return self._demand


def _summarize(counts: Counter[Shape]) -> Demand | None:
    shapes = [shape for shape in counts if shape[2]]
    if not shapes:
        return None
    weights = np.array([counts[shape] for shape in shapes]) / counts.total()
    cpu, ram, gpu = amounts = [np.array([shape[axis] for shape in shapes]) for axis in range(3)]
    levels = (_levels(cpu), _levels(ram), _levels(gpu))
    selectors: Counter[Labels] = Counter()
    for shape in shapes:
        selectors[shape[3]] += counts[shape]
    common = {labels: number for number, (labels, _) in enumerate(selectors.most_common(MAX_SELECTORS))}
    within = np.zeros((len(common), *(len(each) + 1 for each in levels)), np.float32)
    cells = [np.searchsorted(each, values) + 1 for each, values in zip(levels, amounts, strict=True)]
    np.add.at(within, ([common.get(shape[3], 0) for shape in shapes], *cells), weights)
    for axis in (1, 2, 3):
        np.cumsum(within, axis, out=within)
    return Demand(levels, list(common), within, *(float(weights @ each / (weights @ gpu)) for each in (cpu, ram)))


def _levels(values: Array) -> Array:
    """Every distinct value, or an even choice of them that ends at the largest."""
    distinct = np.unique(values)
    return distinct[::-1][:: -(-len(distinct) // MAX_LEVELS)][::-1]

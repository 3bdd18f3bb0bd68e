"""Keeps the shapes of recent requests, as a guess at the next ones."""

from collections import Counter, deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from headroom.common.units import CARD, CPU, GPU, RAM, Amounts
from headroom.core.caches import size_of
from jobs.scheduler.scoring.prices import piece_values
from policies.rules.scope import Labels

WINDOW = 4096
RENEWAL_PARTS = 8
"""The summary is made anew when one part in this many of the window is new."""
LOOK_BACK = WINDOW + WINDOW // RENEWAL_PARTS
"""A profile that has seen this many of the latest requests has the same summary as one that has seen them all."""
MAX_LEVELS = 40
MAX_SELECTORS = 24
MAX_SELECTOR_BYTES = 2048
"""A larger selector lists nodes rather than a kind of node, and the profile counts its request without it."""

Size = tuple[int, int, int]
"""A size is an amount of CPU, of RAM and of GPU."""
Shape = tuple[int, int, int, Labels]
Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class WorkloadDemand:
    """This is the workload in a form that answers for many nodes at once."""

    cpus: Array
    rams: Array
    """These are the levels, which are the amounts at which `misses` changes."""
    gpu_levels: Array
    """This says how many levels each amount of GPU reaches, up to the largest that was asked for."""
    misses: Array
    """This is the share of requests that want no GPU or do not fit, by the levels of CPU, RAM and GPU reached."""
    cpu_per_gpu: float
    ram_per_gpu: float
    piece_values: Array
    """The index is what is left of a card."""
    fractions: int
    """This many requests were for part of a card."""
    selectors: Mapping[Labels, float]
    """This is the share of all requested GPU that was tied to each set of labels."""


class WorkloadProfile:
    def __init__(self) -> None:
        self._recent: deque[Shape] = deque(maxlen=WINDOW)
        self._summed: tuple[Shape, ...] = ()
        self._last_id = 0
        self._largest: Size | None = None
        self._demand: WorkloadDemand

    def observe(self, taken: Amounts, labels: Labels, job_id: int = 0) -> None:
        """Take in a request. Round ids renew the summary, so that every process and every replay has the same one."""
        if labels and size_of(labels) > MAX_SELECTOR_BYTES:
            labels = ()
        self._recent.append((taken.get(CPU, 0), taken.get(RAM, 0), taken.get(GPU, 0), labels))
        job_id = max(job_id, self._last_id + 1)
        bits = (len(self._recent) // RENEWAL_PARTS // 2).bit_length()
        if job_id >> bits > self._last_id >> bits:
            self._summed = tuple(self._recent)
            self._largest = None
        self._last_id = job_id

    def demand(self, largest: Size, usual: Size) -> WorkloadDemand:
        """Return the summary, without requests larger than `largest`, which are mistakes and distort averages.

        Until some job has asked for a GPU, one of the `usual` size stands in.
        """
        if self._largest != largest:
            seen = Counter(self._summed)
            counts = Counter({shape: seen[shape] for shape in seen if all(map(int.__le__, shape[:3], largest))})
            if not any(shape[2] for shape in counts):
                counts[(*usual, ())] = 1
            self._demand = summarize(counts)
            self._largest = largest
        return self._demand


def summarize(counts: Counter[Shape]) -> WorkloadDemand:
    """Summarize the counted shapes, of which at least one has a GPU."""
    shapes = [shape for shape in counts if shape[2]]
    weights = np.array([counts[shape] for shape in shapes], float)
    cpu, ram, gpu = amounts = np.array([shape[:3] for shape in shapes]).T
    levels = _levels(cpu, weights), _levels(ram, weights), _levels(gpu, weights)
    within = np.zeros([len(level) + 1 for level in levels])
    cells = tuple(np.searchsorted(level, asked) + 1 for level, asked in zip(levels, amounts, strict=True))
    np.add.at(within, cells, weights / counts.total())
    for axis in range(3):
        np.cumsum(within, axis, out=within)
    fractional = gpu < CARD
    sizes = _levels(gpu[fractional], weights[fractional])
    values = piece_values(sizes, np.bincount(np.searchsorted(sizes, gpu[fractional]), weights[fractional], len(sizes)))
    asked = weights @ gpu
    tied: Counter[Labels] = Counter()
    for shape in shapes:
        tied[shape[3]] += counts[shape] * shape[2]
    selectors = {labels: amount / asked for labels, amount in tied.most_common(MAX_SELECTORS) if labels}
    return WorkloadDemand(
        cpus=levels[0],
        rams=levels[1],
        gpu_levels=levels[2].searchsorted(np.arange(levels[2][-1] + 1), "right"),
        misses=1 - within,
        cpu_per_gpu=weights @ cpu / asked,
        ram_per_gpu=weights @ ram / asked,
        piece_values=values,
        fractions=int(weights[fractional].sum()),
        selectors=selectors,
    )


def _levels(values: Array, weights: Array) -> Array:
    """Return every distinct value, or else quantiles, which keep the common values exact and round the rest up."""
    distinct, which = np.unique(values, return_inverse=True)
    if len(distinct) <= MAX_LEVELS:
        return distinct
    reached = np.bincount(which, weights).cumsum()
    return np.unique(distinct[np.searchsorted(reached, np.linspace(0, reached[-1], MAX_LEVELS + 1)[1:])])

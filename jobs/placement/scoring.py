"""Chooses the node and card where a job adds least to the GPU that the next job could not use.

The first term of `waste` is fragmentation gradient descent (Weng et al., USENIX ATC 2023).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from jobs.placement.mix import Array, Demand, Mix
from nodes.units import CARD, CPU, GPU, RAM, Amounts
from policies.rules.scope import Labels

UNFED_WEIGHT = 0.5


@dataclass(frozen=True)
class Nodes:
    """What is free on the nodes where the job can start."""

    cpu: Array
    ram: Array
    whole: Array
    """How many cards are untouched."""
    parts: Array
    """What is left of each partly taken card: a row for each, padded with zeros, and a column for each node."""
    matches: Callable[[Labels], Array]


@dataclass(frozen=True)
class Pick:
    index: int
    card: int
    """What is free on the cards to take."""
    cost: float


class Prospects:
    """The chance that the next job can use a piece of GPU, on nodes with this much CPU and RAM free."""

    def __init__(self, demand: Demand, matches: Array, cpu: Array, ram: Array) -> None:
        self.demand = demand
        reached = [np.searchsorted(demand.levels[axis], free, "right") for axis, free in enumerate((cpu, ram))]
        self.chances = np.einsum("sn,sng->ng", matches, demand.within[:, reached[0], reached[1]])
        self.nodes = np.arange(len(cpu))
        self.fed = np.minimum(cpu / demand.cpu_per_gpu, ram / demand.ram_per_gpu if demand.ram_per_gpu else np.inf)

    def lost(self, piece: Array) -> Array:
        """The part of a piece, either all the whole cards or what is left of one, that is expected to go unused."""
        return piece * (1 - self.chances[self.nodes, np.searchsorted(self.demand.levels[2], piece, "right")])

    def waste(self, whole: Array, parts: Array, free: Array) -> Array:
        """`parts` is what is `lost` of the partly taken cards, and `free` all the free GPU."""
        return self.lost(whole * CARD) + parts + UNFED_WEIGHT * (free - self.fed).clip(0)


def pick(mix: Mix, nodes: Nodes, job: Amounts) -> Pick:
    gpu = job.get(GPU, 0)
    cpu, ram = nodes.cpu - job.get(CPU, 0), nodes.ram - job.get(RAM, 0)
    free = nodes.whole * CARD + nodes.parts.sum(0)
    # A row for each card that the job could take on each node. The last row stands for the untouched ones.
    cards = np.vstack([nodes.parts if 0 < gpu < CARD else nodes.parts[:0], np.where(nodes.whole > 0, CARD, 0)])
    costs = np.zeros(cards.shape)
    if free.any() and (demand := mix.demand()):
        matches = np.array([nodes.matches(labels) for labels in demand.selectors], np.float32)
        before, after = Prospects(demand, matches, nodes.cpu, nodes.ram), Prospects(demand, matches, cpu, ram)
        lost = after.lost(nodes.parts)
        parts = lost.sum(0)
        costs[-1] = after.waste(nodes.whole + -gpu // CARD, parts + after.lost(np.array(-gpu % CARD)), free - gpu)
        if len(cards) > 1:
            costs[:-1] = after.waste(nodes.whole, parts - lost + after.lost(nodes.parts - gpu), free - gpu)
        costs = (costs - before.waste(nodes.whole, before.lost(nodes.parts).sum(0), free)).round(1)
    costs[cards < min(gpu, CARD)] = np.inf
    card, index = np.nonzero(costs == costs.min())
    tightest = np.lexsort((ram[index], cpu[index], free[index], cards[card, index] * bool(gpu)))[0]
    return Pick(int(index[tightest]), int(cards[card[tightest], index[tightest]]), float(costs.min()))

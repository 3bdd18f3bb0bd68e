"""Finds out from a playback why its jobs waited, so that only the rules that could matter are played."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Any

import numpy as np

from headroom.common.names import fold
from headroom.common.units import CARD, CPU, DISK, GPU, RAM, STANDARD, Amounts
from jobs.replays.records import Outcome, Playback, system_of
from nodes.records import NodeSpec
from policies.rules.node_classes import NodeClass
from policies.rules.scope import Labels, has_labels

LOOKS = 3
"""The fleet is looked at this many times during each wait."""
MAX_WAITS = 5000
"""Of more waits than this, an even selection is looked at."""
STRANDED, HELD = ("stranded", "held")


@dataclass(eq=False)
class Shortage:
    """Jobs waited while a kind of node had the GPUs or CPUs that they `wanted` free, but too little of `resource`."""

    kind: NodeClass
    wanted: str
    resource: str
    seconds: float = 0
    needs: list[float] = field(default_factory=list)
    """For each unit that they wanted, the jobs needed these multiples of its share of the node's `resource`."""


@dataclass(frozen=True)
class Diagnosis:
    shortages: list[Shortage]
    """The worst is first. One wait may count under several."""
    causes: dict[str, float]
    """These are the seconds waited for a free `gpu` or `cpu`, beside `STRANDED` ones, or `HELD` back from a node."""

    @property
    def waited(self) -> float:
        return sum(self.causes.values())


def diagnose(baseline: Playback, kinds: Sequence[NodeClass]) -> Diagnosis:
    nodes = [node for kind in kinds for node in kind.nodes]
    kind_of = np.repeat(np.arange(len(kinds)), [kind.count for kind in kinds])
    allocatable = np.array([_vector(node.allocatable) for node in nodes]).reshape(-1, len(STANDARD))
    shortages: dict[tuple[int, str, str], Shortage] = {}
    causes: defaultdict[str, float] = defaultdict(float)

    @cache
    def selected(system: str, name: str, labels: Labels) -> Any:
        named = [system in ("", system_of(node)) and name in ("", fold(node.name)) for node in nodes]
        return np.array(named, bool) & np.array([has_labels(node, labels) for node in nodes], bool)

    bookings = Bookings(baseline, nodes)
    for at, outcome, seconds in _looks(baseline):
        bookings.advance(at)
        job = outcome.job
        asked = _vector(_share(outcome))
        wanted = GPU if outcome.amounts.get(GPU) else CPU
        column = STANDARD.index(wanted)
        short = bookings.booked + asked > allocatable
        suitable = selected(job.system, fold(job.request.node), job.request.labels) & (asked <= allocatable).all(1)
        free = suitable & (bookings.has_cards(asked[column]) if wanted == GPU else ~short[:, column])
        stranded = free & short.any(1)
        causes[STRANDED if stranded.any() else HELD if free.any() else wanted] += seconds
        for resource in (CPU, RAM, DISK):
            lacking = STANDARD.index(resource)
            for number in np.unique(kind_of[stranded & short[:, lacking]]).tolist():
                shortage = shortages.setdefault((number, wanted, resource), Shortage(kinds[number], wanted, resource))
                size = kinds[number].example.allocatable
                shortage.seconds += seconds
                shortage.needs.append(float(asked[lacking] / (asked[column] or 1)) * size[wanted] / size[resource])
    return Diagnosis(sorted(shortages.values(), key=lambda shortage: -shortage.seconds), dict(causes))


def _vector(amounts: Amounts) -> Any:
    return np.array([amounts.get(name, 0) for name in STANDARD], np.int64)


class Bookings:
    """This holds what is booked on each node, and what is left of each of its cards, as time goes forward."""

    def __init__(self, baseline: Playback, nodes: Sequence[NodeSpec]) -> None:
        self._rows = {node.id: row for row, node in enumerate(nodes)}
        self.booked = np.zeros((len(nodes), len(STANDARD)), np.int64)
        self._cards = np.zeros((len(nodes), 1 + max((slot for node in nodes for slot in node.slots), default=0)))
        for row, node in enumerate(nodes):
            self._cards[row, list(node.slots)] = CARD
        ran = [outcome for outcome in (*baseline.earlier, *baseline.outcomes) if outcome.node_id in self._rows]
        changes = [(each.started_at, 1, each) for each in ran] + [(each.ended_at, -1, each) for each in ran]
        self._changes = sorted(changes, key=lambda change: -change[0])

    def advance(self, now: float) -> None:
        while self._changes and self._changes[-1][0] <= now:
            _, sign, outcome = self._changes.pop()
            row = self._rows[outcome.node_id or 0]
            share = _share(outcome)
            self.booked[row] += sign * _vector(share)
            self._cards[row, list(outcome.slots)] -= sign * min(CARD, share[GPU])

    def has_cards(self, gpu: int) -> Any:
        """Return which nodes have this many whole cards free, or this part of one."""
        return (self._cards >= min(CARD, gpu)).sum(1) >= max(1, gpu // CARD)


def _share(outcome: Outcome) -> Amounts:
    """Return what a job has on one node. Of a job on several, only the first node is known."""
    return {name: outcome.amounts.get(name, 0) // (len(outcome.job.shares) or 1) for name in STANDARD}


def _looks(baseline: Playback) -> list[tuple[float, Outcome, float]]:
    """Return, in order, when to look at the fleet, for which waiting job, and the seconds that the look stands for."""
    waited = [outcome for outcome in baseline.outcomes if 0 < outcome.wait < inf]
    stride = 1 + len(waited) // MAX_WAITS
    looks = [
        (outcome.started_at - outcome.wait * (look + 0.5) / LOOKS, outcome, outcome.wait * stride / LOOKS)
        for outcome in waited[::stride]
        for look in range(LOOKS)
    ]
    return sorted(looks, key=lambda look: look[0])

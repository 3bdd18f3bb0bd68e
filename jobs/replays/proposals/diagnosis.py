"""Finds out from a playback why its jobs waited, so that only the rules that could matter are played."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import inf
from typing import Any

import numpy as np

from headroom.common.names import fold
from headroom.common.units import CPU, DISK, GPU, RAM, STANDARD, Amounts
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

    for outcome, seconds, booked in _looks(baseline, nodes):
        job = outcome.job
        asked = _vector(outcome.amounts) // (len(job.shares) or 1)
        wanted = GPU if outcome.amounts.get(GPU) else CPU
        column = STANDARD.index(wanted)
        short = booked + asked > allocatable
        suitable = selected(job.system, fold(job.request.node), job.request.labels) & (asked <= allocatable).all(1)
        free = suitable & ~short[:, column]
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


def _looks(baseline: Playback, nodes: Sequence[NodeSpec]) -> Iterator[tuple[Outcome, float, Any]]:
    """Yield, in order of time, a waiting job, the seconds that this look stands for, and what each node has booked."""
    waited = [outcome for outcome in baseline.outcomes if 0 < outcome.wait < inf]
    stride = 1 + len(waited) // MAX_WAITS
    looks = [
        (outcome.started_at - outcome.wait * (look + 0.5) / LOOKS, outcome)
        for outcome in waited[::stride]
        for look in range(LOOKS)
    ]
    changes = sorted(_changes(baseline, nodes), key=lambda change: -change[0])
    booked = np.zeros((len(nodes), len(STANDARD)), np.int64)
    for at, outcome in sorted(looks, key=lambda look: look[0]):
        while changes and changes[-1][0] <= at:
            _, row, amounts = changes.pop()
            booked[row] += amounts
        yield outcome, outcome.wait * stride / LOOKS, booked


def _changes(baseline: Playback, nodes: Sequence[NodeSpec]) -> Iterator[tuple[float, int, Any]]:
    """Yield when a node's bookings change, its row, and by how much. Of a job on several nodes, one share is known."""
    history = baseline.history
    rows = {node.id: row for row, node in enumerate(nodes)}
    ids = {node.name: node.id for node in nodes}
    earlier = [
        Outcome(job, job.started_at, job.ended_at, job.amounts, ids.get(job.node))
        for job in history.jobs
        if job.started_at is not None and job.started_at < history.start
    ]
    for outcome in (*earlier, *baseline.outcomes):
        if outcome.node_id in rows:
            amounts = _vector(outcome.amounts) // (len(outcome.job.shares) or 1)
            yield outcome.started_at, rows[outcome.node_id], amounts
            yield outcome.ended_at, rows[outcome.node_id], -amounts

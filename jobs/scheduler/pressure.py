"""Decides when a node takes back what it has lent, and from which jobs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from headroom.common.samples import STALE_AFTER
from headroom.common.units import Amounts
from jobs.scheduler.state import Fleet, NodeState
from nodes.records import NodeSpec
from policies.rules.kinds.lending import LENT, Lending, share
from policies.rules.scope import BATCH, PROD

Points = Sequence[tuple[float, Amounts]]
"""Each point is a sample's time and what was used."""
Runs = dict[str, list[float]]
"""Each run is the first and last time of unbroken samples above a level, and is keyed by resource and policy."""


@dataclass(frozen=True)
class ExcessUse:
    resource: str
    amount: int
    lending: Lending


def follow_pressure(fleet: Fleet, node_id: int, runs: Runs, points: Points, late: Points) -> Runs:
    """Return the runs after these samples. A low sample ends one, and so does a gap in which the node went stale.

    One that came `late` can break a run but never add to it, since what was measured around it is not kept.
    """
    spec = fleet.by_id[node_id].spec
    lendings = fleet.lendings_on(fleet.by_id[node_id])
    watched = {_key(lending, name): (lending, name) for lending in lendings for name in LENT if name in spec.capacity}
    runs = {key: run for key, run in runs.items() if key in watched}
    for at, used in late:
        for key, (first, last) in runs.items():
            lending, name = watched[key]
            if at > first and name in used and used[name] <= _level(spec, lending, name):
                runs[key] = [last, last]
    for at, used in points:
        for key, (lending, name) in watched.items():
            if name not in used:
                continue
            first, last = runs.pop(key, (at, at))
            if used[name] > _level(spec, lending, name):
                runs[key] = [first if at - last <= _max_gap(lending) else at, max(at, last)]
    return runs


def pressure_victims(fleet: Fleet, node_id: int, runs: Runs) -> dict[int, ExcessUse]:
    """Return the ids of the jobs to evict from a node, each with the excess for which it goes.

    Batch jobs go before mid ones and the newest first, until their requests cover every excess.
    """
    node = fleet.by_id[node_id]
    excesses = _excesses(fleet, node, runs)
    lent = [job for job in node.running_jobs.values() if job.tier != PROD]
    lent.sort(key=lambda job: (job.tier == BATCH, job.started_at, job.id), reverse=True)
    victims = {}
    freed: Counter[str] = Counter()
    for job in lent:
        if excess := next((excess for excess in excesses if excess.amount > freed[excess.resource]), None):
            victims[job.id] = excess
            freed.update(job.amounts)
    return victims


def _excesses(fleet: Fleet, node: NodeState, runs: Runs) -> list[ExcessUse]:
    """Return how far the latest use is above each level that it has been above for long enough."""
    return [
        ExcessUse(name, amount, lending)
        for lending in fleet.lendings_on(node)
        for name in LENT
        if (run := runs.get(_key(lending, name)))
        and run[1] - run[0] >= lending.evict_after
        and fleet.now - run[1] <= _max_gap(lending)
        and (amount := node.metrics.used.get(name, 0) - _level(node.spec, lending, name)) > 0
    ]


def _key(lending: Lending, resource: str) -> str:
    return f"{resource} {lending.policy}"


def _level(spec: NodeSpec, lending: Lending, resource: str) -> int:
    return share(spec.capacity.get(resource, 0), lending.evict_above[resource])


def _max_gap(lending: Lending) -> int:
    return min(STALE_AFTER, lending.stale_after)

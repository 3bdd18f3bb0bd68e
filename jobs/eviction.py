"""Evicts lent jobs from a node whose measured use stays too high."""

from collections.abc import Mapping, Set
from datetime import datetime
from typing import Any

from headroom.common.units import title
from headroom.core.database.bulk import upsert
from jobs import fleet_cache
from jobs.ledger import open_ledger
from jobs.models import Job, Pressure
from jobs.scheduler import ExcessUse, Points, follow_pressure, pressure_victims, run_cycle
from policies.rules.sentences import number, span


def watch_pressure(
    *, points: Mapping[int, Points], late: Mapping[int, Points], lending: Set[int], now: datetime, **details: Any
) -> None:
    """Follow new samples, which are given by node id. Take the fleet lock only when there is a job to evict."""
    if not (node_ids := points.keys() & lending):
        return
    before = dict(Pressure.objects.filter(pk__in=node_ids).values_list("pk", "runs"))
    after = {}
    pressed = []
    with fleet_cache.reading(now) as fleet:
        for node_id in node_ids & fleet.by_id.keys():
            after[node_id] = follow_pressure(fleet, node_id, before.get(node_id, {}), points[node_id], late[node_id])
            if after[node_id] and pressure_victims(fleet, node_id, after[node_id]):
                pressed.append(node_id)
    upsert([Pressure(node_id=node_id, runs=runs) for node_id, runs in after.items() if runs])
    if eased := [node_id for node_id in before if not after.get(node_id)]:
        Pressure.objects.filter(pk__in=eased).delete()
    if pressed:
        _evict(pressed, now)


def _evict(node_ids: list[int], now: datetime) -> None:
    with open_ledger(now) as ledger:
        # Read again under the lock, so that two samples that arrive together do not both evict for one run.
        for pressure in Pressure.objects.filter(pk__in=node_ids):
            node = ledger.fleet.by_id[pressure.pk].spec.name
            causes = pressure_victims(ledger.fleet, pressure.pk, pressure.runs)
            for job in map(ledger.job, sorted(causes)):
                ledger.end(job, Job.State.EVICTED, _why(node, causes[job.pk]))
            pressure.delete()
        run_cycle(ledger)


def _why(node: str, excess: ExcessUse) -> str:
    lending = excess.lending
    level = f"{number(lending.evict_above[excess.resource])}% for {span(lending.evict_after)}"
    return f"{title(excess.resource)} use on {node} stayed above {level}, so it took back what it had lent."

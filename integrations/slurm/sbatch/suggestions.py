"""Finds options near refused ones that Slurm would run. Each is changed as a reason directs, and foretold again."""

import re
from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import NamedTuple

from headroom.core.errors import Invalid
from integrations.slurm.cluster import JOBS, WALL
from integrations.slurm.sbatch.allocation import CPU, MEMORY, NODE, TMP_DISK
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.forecast import Forecaster, SlurmForecast
from integrations.slurm.sbatch.request import GRES_OPTIONS, BatchRequest, write_memory, write_time
from integrations.slurm.sbatch.script import Options
from policies.rules.kinds.bounds import OFF_STEP
from policies.rules.suggest import CLOSEST, NEAREST, TRIMMED

MAX_FORECASTS = 60
MAX_MOVES = 12

Change = Mapping[str, str | None]
"""This sets some options, and drops those that are None."""


class BatchSuggestion(NamedTuple):
    kind: str
    options: Options
    forecast: SlurmForecast


def suggest(forecaster: Forecaster, request: BatchRequest, refused: SlurmForecast) -> list[BatchSuggestion]:
    """Return the same request in another QOS or partition, if one takes it, and then a changed one where it is."""
    moves = [
        (moved, forecaster.forecast(moved, idle=True))
        for change in list(_moves(forecaster, request, refused))[:MAX_MOVES]
        if (moved := _changed(request, change))
    ]
    moves.sort(key=lambda move: len(move[1].reasons))
    found = [(NEAREST, moved) for moved, forecast in moves[:1] if not forecast.reasons]
    if mended := _mend(forecaster, [(request, refused)]) or (not found and _mend(forecaster, moves)):
        found.append((TRIMMED, mended))
    return [
        BatchSuggestion(kind if position else CLOSEST, other.options, forecaster.forecast(other))
        for position, (kind, other) in enumerate(found)
    ]


def _moves(forecaster: Forecaster, request: BatchRequest, refused: SlurmForecast) -> Iterator[Change]:
    cluster = forecaster.cluster
    access = refused.access
    if access and access.association:
        yield from ({"qos": name} for name in sorted(access.association.qos - {access.qos_name}))
    for name, nodes in cluster.partition_nodes.items():
        # A job without a GPU is not sent to where it would strand some.
        if not (access and name == access.partition.name) and any(bool(n.gres) == bool(request.gres) for n in nodes):
            yield {"partition": name}
    accounts = {each.account for each in cluster.user_associations.get(forecaster.user, [])}
    yield from ({"account": name} for name in sorted(accounts - {access.account if access else ""}))


def _mend(forecaster: Forecaster, starts: list[tuple[BatchRequest, SlurmForecast]]) -> BatchRequest | None:
    """Search for changes that Slurm would run.

    Try first those that leave the fewest reasons, then those that give up least.
    """
    queue = sorted(
        (len(forecast.reasons), 0.0, order, start, forecast) for order, (start, forecast) in enumerate(starts)
    )
    seen = {frozenset(start.options.items()) for start, _ in starts}
    while queue:
        left, loss, _, request, forecast = heappop(queue)
        if not left:
            return request
        for cost, change in (each for reason in forecast.reasons[:3] for each in _changes(request, forecast, reason)):
            changed = _changed(request, change)
            if changed and (key := frozenset(changed.options.items())) not in seen and len(seen) < MAX_FORECASTS:
                seen.add(key)
                outcome = forecaster.forecast(changed, idle=True)
                heappush(queue, (len(outcome.reasons), loss + cost, len(seen), changed, outcome))
    return None


def _changed(request: BatchRequest, change: Change) -> BatchRequest | None:
    try:
        return BatchRequest.read(
            {name: text for name, text in {**request.options, **change}.items() if text is not None}
        )
    except Invalid:
        return None


def _changes(request: BatchRequest, forecast: SlurmForecast, reason: SlurmFinding) -> Iterator[tuple[float, Change]]:
    """Yield the changes that may remove a reason, each with how much it gives up."""
    if reason.option in request.options:
        yield 1, {reason.option: None}
    demand = forecast.demand
    if not demand or reason.limit is None or reason.requested is None:
        return
    limit = reason.limit
    requested = reason.requested or 1
    if reason.code == OFF_STEP:
        limit = max(1, requested // max(1, limit)) * limit

    def scaled(amount: int) -> int:
        return max(1, amount * limit // requested if limit < requested else -(-amount * limit // requested))

    cost = abs(1 - limit / requested)
    tres = reason.tres
    if tres == WALL:
        yield cost, {"time": write_time(max(60, limit)), "time-min": None}
        return
    if tres == JOBS:
        yield cost, {"array": f"0-{limit - 1}"}
        return
    if tres == TMP_DISK:
        yield cost, {"tmp": write_memory(limit) if limit else None}
        return
    if "exclusive" in request.options:
        yield 0.1, {"exclusive": None}
    if tres == CPU and not request.cpus_per_gpu:
        tasks = demand.tasks_on(demand.min_nodes)
        yield cost, {"cpus-per-task": str(scaled(request.cpus_per_task or max(1, requested // tasks)))}
    if tres in (CPU, MEMORY, NODE):
        counts = {
            "ntasks": request.tasks,
            "ntasks-per-node": request.tasks_per_node,
            "cpus-per-gpu": request.cpus_per_gpu,
            "mincpus": request.min_cpus,
        }
        yield from ((cost + 0.1, {name: str(scaled(count))}) for name, count in counts.items() if count)
    if tres == MEMORY or (tres == CPU and demand.added_cpus):
        per_unit = {"mem-per-cpu": request.memory_per_cpu, "mem-per-gpu": request.memory_per_gpu}
        name = next((name for name, amount in per_unit.items() if amount), "mem")
        memory = scaled(per_unit.get(name) or forecast.allocation.largest_share.get(MEMORY, 0))
        whole = memory // 1024 * 1024 if limit < requested else -(-memory // 1024) * 1024
        yield cost, {name: write_memory(whole if memory > 8192 else memory)}
    if tres == NODE or request.nodes:
        yield cost + 0.2, {"nodes": str(max(1, limit) if tres == NODE else scaled(demand.min_nodes))}
    for name in GRES_OPTIONS.keys() & request.options.keys() if tres.startswith("gres/") or tres == NODE else ():
        text = request.options[name]
        yield 2 * cost, {name: re.sub(r"(?<![^:=,])[0-9]+(?=,|$)", lambda count: str(scaled(int(count[0]))), text)}
        if model := tres.partition(":")[2]:
            yield 1, {name: text.replace(f"{model}:", "").replace(f":{model}", "")}

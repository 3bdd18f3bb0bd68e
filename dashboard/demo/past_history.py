"""Makes up the nodes' history for the time in which the demo did not run."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from dashboard.demo import metrics
from dashboard.demo.lab import LENDING, SERVERS
from dashboard.demo.metrics import StartedJob
from dashboard.demo.workload import DAY, HOUR, MINUTE
from headroom.common.units import Amounts, summed
from jobs.metering.balances import NodeBalance, fleet_entries
from jobs.rows import moment
from jobs.scheduler.records import from_node
from nodes import history
from nodes.models import HistoryRow, Node
from nodes.records import NodeSpec
from policies.rules.kinds.lending import LENT, JobLoad, Lending, NodeLoad, pool
from policies.rules.scope import BATCH, MID, PROD

STEPS = ((6 * HOUR, 3 * MINUTE), (DAY + HOUR, 5 * MINUTE))
"""Each pair is an age, and the time between entries of history up to that age. Older entries are an hour apart."""
LENDINGS = [Lending.read("", LENDING)]


def add_history(*, nodes: Mapping[str, Node], since: float, now: datetime) -> None:
    """Add the history that follows from the jobs that ran. A server has no measured use after its last sample."""
    runs = metrics.jobs_between(moment(since), now)
    specs = {name: node.spec() for name, node in nodes.items()}
    entries = []
    for at in _times(since, now.timestamp()):
        running = [run for run in runs if run.start <= at < run.end]
        balances = {}
        used = {}
        for name, node in nodes.items():
            on_node = [run for run in running if run.node == name]
            measured = at <= (node.reading.at or now).timestamp()
            balances[node.pk], used[node.pk] = _balance_and_use(specs[name], on_node, at, measured=measured)
            entries.append(history.HistoryEntry(node.pk, at, balances[node.pk].figures(used[node.pk])))
        entries += fleet_entries(balances, used, at)
    # The few samples of the opening know nothing of what the made-up jobs had booked.
    HistoryRow.objects.filter(pending=True, at__gt=since, series__in=[node.pk for node in nodes.values()]).delete()
    history.backfill(entries=entries, now=now)


def _times(since: float, now: float) -> Iterator[float]:
    at = now - 1
    while (at := at - next((step for age, step in STEPS if now - at < age), HOUR)) > since:
        yield at


def _balance_and_use(
    spec: NodeSpec, runs: Sequence[StartedJob], at: float, *, measured: bool
) -> tuple[NodeBalance, Amounts]:
    allocated = summed(from_node(run.amounts, run.tier) for run in runs)
    uses = [run.use(at) for run in runs]
    used = metrics.node_use(spec, uses) if measured else {}
    pools: dict[str, Amounts] = {MID: {}, BATCH: {}}
    for name in () if SERVERS[spec.name].gpu else used.keys() & LENT:
        loads = [
            JobLoad(run.tier, run.amounts.get(name, 0), at - run.start, use.get(name), use.get(name, 0) * 5 // 4)
            for run, use in zip(runs, uses, strict=True)
        ]
        peak = sum(load.peak or 0 for load in loads if load.tier == PROD)
        for tier, sizes in pools.items():
            sizes[name] = pool(NodeLoad(spec.capacity[name], 0, used[name], peak, loads), LENDINGS, tier, name).size
    return NodeBalance(spec.allocatable, allocated, pools, spec, {}), used

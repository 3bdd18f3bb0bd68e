"""Works out the history that no sample brings: what nodes offer, allocate and lend, and the fleet's totals."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from headroom.common.samples import STALE_AFTER
from headroom.common.units import CARD, GPU, Amounts
from jobs import fleet_cache
from jobs.capacity.card_names import cards_by_model, model_of
from jobs.scheduler import Fleet, NodeState
from jobs.scheduler.reports.node_status import pools_on
from nodes import history
from nodes.models import HistoryRow, Reading
from nodes.records import CardMetrics, NodeSpec

UNMEASURED_INTERVAL = 60
"""A node that has no current measurement gets a row after this many seconds."""


class NodeBalance(NamedTuple):
    allocatable: Amounts
    allocated: Amounts
    pools: Mapping[str, Amounts | None]
    spec: NodeSpec
    cards: Mapping[int, CardMetrics]

    def figures(self, used: Amounts) -> history.Figures:
        return history.figures(allocatable=self.allocatable, allocated=self.allocated, used=used, pools=self.pools)

    def part_of_fleet(self, used: Amounts) -> history.Figures:
        """Return the figures to add to the fleet's, with the capacity that was measured and no use beyond it."""
        measured = {name: self.spec.capacity[name] for name in used if name in self.spec.capacity}
        within = {name: min(used[name], capacity) for name, capacity in measured.items()}
        return history.figures(
            allocatable=self.allocatable, allocated=self.allocated, used=within, pools=self.pools, measured=measured
        )

    def by_model(self, part_of_fleet: history.Figures, at: float) -> history.Figures:
        """Return the node's GPUs by model. Where models are mixed, each has the use of its own cards."""
        models = cards_by_model(self.spec)
        if len(models) < 2:
            return dict.fromkeys(models, part_of_fleet.get(GPU, [0, 0]))
        used: Counter[str] = Counter()
        measured: Counter[str] = Counter()
        for slot, card_type in self.spec.card_types.items():
            card = self.cards.get(slot)
            if card and card.util is not None and card.at >= at - STALE_AFTER:
                used.update({model_of(card_type): round(card.util * CARD)})
                measured[model_of(card_type)] += CARD
        booked = self.allocated.get(GPU, 0) / models.total()
        allocated = {model: round(amount * booked) for model, amount in models.items()}
        return history.figures(allocatable=models, allocated=allocated, used=used, measured=measured)


def of_nodes(node_ids: Iterable[int] | None, now: datetime) -> dict[int, NodeBalance]:
    """Return the balances of these nodes by id, or of all nodes for None."""
    with fleet_cache.reading(now) as fleet:
        wanted = fleet.by_id if node_ids is None else node_ids
        return {pk: of_node(fleet, fleet.by_id[pk]) for pk in wanted if pk in fleet.by_id}


def of_node(fleet: Fleet, node_state: NodeState) -> NodeBalance:
    return NodeBalance(
        node_state.spec.allocatable,
        dict(node_state.allocated),
        _pool_sizes(fleet, node_state),
        node_state.spec,
        node_state.metrics.cards,
    )


def _pool_sizes(fleet: Fleet, node_state: NodeState) -> dict[str, Amounts]:
    found = pools_on(fleet, node_state).items() if fleet.lendings_on(node_state) else ()
    return {tier: {name: part.size for name, part in pool.items()} for tier, pool in found if pool}


def fleet_entries(
    by_node: Mapping[int, NodeBalance], used: Mapping[int, Amounts], at: float
) -> list[history.HistoryEntry]:
    """Return the sums over these nodes: the fleet's, and that of its GPUs by model."""
    parts = {pk: balance.part_of_fleet(used.get(pk, {})) for pk, balance in by_node.items()}
    models = history.total(by_node[pk].by_model(part, at) for pk, part in parts.items())
    return [
        history.HistoryEntry(history.FLEET, at, history.total(parts.values())),
        history.HistoryEntry(history.CARD_MODELS, at, models | {history.NODE_COUNT: [len(by_node), 0]}),
    ]


def record_totals(*, now: datetime) -> None:
    at = now.timestamp()
    by_node = of_nodes(None, now)
    if not by_node:
        return
    fresh = Reading.objects.filter(at__gte=now - timedelta(seconds=STALE_AFTER)).exclude(used={})
    used = dict(fresh.values_list("pk", "used"))
    recent = set(
        HistoryRow.objects.filter(
            step=history.RAW, at__gt=at - UNMEASURED_INTERVAL, at__lt=at + UNMEASURED_INTERVAL
        ).values_list("series", flat=True)
    )
    unmeasured = [history.HistoryEntry(pk, at, by_node[pk].figures({})) for pk in by_node.keys() - used.keys() - recent]
    history.append(entries=[*fleet_entries(by_node, used, at), *unmeasured])

"""Picks the node and cards for a request among those where it may start."""

from collections.abc import Sequence

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.plan import Plan, Variant
from jobs.engine.records import Start
from jobs.engine.site import Site
from jobs.engine.table import Column, Mask
from jobs.placement.scoring import Nodes, Pick, pick
from nodes.units import CARD, CPU, GPU, RAM
from policies.rules.sentences import counted

MAX_SCORED = 2048
"""In a larger field, an even sample of this many nodes is scored."""


def choose(planned: Plan, options: Sequence[tuple[Variant, Mask]]) -> Start | None:
    fleet, best = planned.fleet, None
    count = 0
    for variant, nodes in options:
        rows = np.flatnonzero(nodes)
        count += len(rows)
        if len(rows):
            rows, rank = _preferred(fleet, variant, rows)
            rows = rows[:: -(-len(rows) // MAX_SCORED)]
            found = pick(fleet.mix, _nodes(fleet, rows), variant.taken)
            if best is None or (rank, found.cost) < best[0]:
                best = (rank, found.cost), variant, int(rows[found.index]), found
    if best is None:
        return None
    (rank, _), variant, row, found = best
    return start_on(planned, row, _slots(fleet.sites[row], variant, found), _why(count, rank, variant, found))


def start_on(planned: Plan, row: int, slots: tuple[int, ...], why: str) -> Start:
    host = planned.fleet.sites[row].host
    return Start(host.id, host.name, planned.variant_on(row).amounts, slots, planned.duration_on(row), why)


def _preferred(fleet: Fleet, variant: Variant, rows: Column) -> tuple[Column, int]:
    """A job without a GPU goes where there are none if it can, and else where none is free."""
    if GPU not in variant.taken:
        for rank, state in enumerate(("allocatable", "free")):
            if len(without := rows[fleet.table[state, GPU][rows] == 0]):
                return without, rank
    return rows, 2


def _nodes(fleet: Fleet, rows: Column) -> Nodes:
    table = fleet.table
    parts = np.array([table["part", index][rows] for index in range(fleet.parts)], np.int64)
    return Nodes(
        cpu=table["free", CPU][rows],
        ram=table["free", RAM][rows],
        whole=table["whole"][rows],
        parts=parts.reshape(fleet.parts, len(rows)),
        matches=lambda labels: fleet.selected("", labels)[rows],
    )


def _slots(site: Site, variant: Variant, found: Pick) -> tuple[int, ...]:
    alike = [slot for slot, left in site.open_cards().items() if left == found.card]
    return tuple(sorted(alike, key=lambda slot: site.host.card(slot).index)[: -(-variant.taken.get(GPU, 0) // CARD)])


def _why(count: int, rank: int, variant: Variant, found: Pick) -> str:
    if count == 1:
        return "It was the only node where the job could start."
    field = f"Of {counted(count, 'node')} where the job could start"
    if rank < 2:
        return f"{field}, this was the tightest fit among those with no {'free ' * rank}GPU."
    shared = ", and it filled a card that was already shared" if GPU in variant.taken and found.card < CARD else ""
    return f"{field}, this one left the least GPU unusable for jobs like the recent ones{shared}."

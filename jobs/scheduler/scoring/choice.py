"""Picks the node and cards for a request among those where it may start."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from headroom.common.cards import MAX_GIGABYTES
from headroom.common.units import CARD, CPU, GPU, RAM
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.filters import Feasibility, FilledRequest, PoolTable
from jobs.scheduler.records import Assignment, PendingJob, from_pool
from jobs.scheduler.scoring.fragmentation import BestFit, FreeCapacity, best_fit, first_minimum
from jobs.scheduler.scoring.workload_profile import Size, WorkloadDemand
from jobs.scheduler.state import Column, Fleet, Mask, Memo, NodeState
from policies.rules.scope import PROD
from policies.rules.sentences import counted

MAX_SCORED = 1024
"""Where more nodes are feasible, an even sample of at most this many is scored."""

OUTSIDE_CPU_STEPS = 10

WITHOUT_GPUS, WITHOUT_FREE_GPUS, WITH_FREE_GPUS = range(3)


@dataclass(frozen=True)
class ScoredNode:
    rank: int
    card_not_empty: bool
    """The job would take a card that was last seen with something on it."""
    outside_cpu_step: int
    card_gigabytes: int
    """The largest card that the job would take has this much memory."""
    fit: BestFit
    variant: FilledRequest
    row: int
    sampled: bool
    passed_over: str
    """These are sentences about the nodes that were left out before scoring."""

    @property
    def sort_key(self) -> tuple[int, bool, int, int, float]:
        return self.rank, self.card_not_empty, self.outside_cpu_step, self.card_gigabytes, self.fit.cost


def choose(
    feasibility: Feasibility, options: Sequence[tuple[FilledRequest, Mask]], pending_job: PendingJob | None
) -> Assignment | None:
    feasible = [(variant, rows) for variant, nodes in options if len(rows := np.flatnonzero(nodes))]
    if not feasible:
        return None
    bests = (_best_of(feasibility, variant, rows, pending_job) for variant, rows in feasible)
    best = min(bests, key=lambda scored: scored.sort_key)
    why = _why(sum(len(rows) for _, rows in feasible), best, lent=feasibility.request.tier != PROD) + best.passed_over
    node = feasibility.fleet.nodes[best.row]
    reservations = BackfillReservations.of(feasibility.fleet)
    if reservations.chooses_cards(best.row, best.variant.taken.get(GPU, 0)):
        slots = reservations.cards_for(feasibility, best.row, pending_job)
    else:
        slots = _slots(node, best.variant, best.fit)
    return assignment_on(feasibility, best.row, slots, why)


def assignment_on(feasibility: Feasibility, row: int, slots: tuple[int, ...], why: str) -> Assignment:
    spec = feasibility.fleet.nodes[row].spec
    return Assignment(spec.id, spec.name, feasibility.variant_on(row).amounts, slots, feasibility.duration_on(row), why)


def _best_of(
    feasibility: Feasibility, variant: FilledRequest, rows: Column, pending_job: PendingJob | None
) -> ScoredNode:
    fleet = feasibility.fleet
    columns = fleet.columns
    rows, rank = _preferred(fleet, variant, rows)
    with_empty_cards, card_not_empty = _with_empty_cards(fleet, variant, rows)
    quietest, outside_cpu_step = _least_outside_cpu(fleet, with_empty_cards)
    smallest, gigabytes = _smallest_cards(feasibility, quietest, pending_job) if GPU in variant.taken else (quietest, 0)
    passed_over = ""
    if len(with_empty_cards) < len(rows):
        passed_over += " Nodes whose cards were last seen with something on them came last."
    if len(quietest) < len(with_empty_cards):
        passed_over += " Nodes with more CPU in use outside jobs came last."
    if len(smallest) < len(quietest):
        passed_over += " Larger cards were left for jobs that need them."
    scored = rank == WITH_FREE_GPUS and bool(variant.taken.keys() & {CPU, RAM, GPU})
    step = -(-len(smallest) // MAX_SCORED) if scored else 1
    rows = smallest[::step].copy()
    cpu = columns["room", CPU][rows]
    ram = columns["room", RAM][rows]
    ties = [-_pool_room(feasibility, variant, rows)] if feasibility.request.tier != PROD else [cpu, ram]
    demand = fleet.workload.demand(*fleet.layout.get("sizes", lambda: _sizes(fleet))) if scored else None
    gpu = variant.taken.get(GPU, 0)
    if demand and len(rows) == len(feasibility.variants) == 1 and not gpu % CARD:
        fit = BestFit(0, min(gpu, CARD), 0)  # There is no other node, card or filling to weigh it against.
    elif demand:
        parts = np.array([columns["part", index][rows] for index in range(fleet.parts)], np.int64).reshape(
            -1, len(rows)
        )
        nodes = FreeCapacity(cpu, ram, columns["whole"][rows], parts, _scarcity(fleet, demand)[rows])
        fit = best_fit(demand, nodes, variant.taken, ties)
    else:
        fit = BestFit(first_minimum(*ties), 0, 0)
    row = int(rows[fit.index])
    return ScoredNode(rank, card_not_empty, outside_cpu_step, gigabytes, fit, variant, row, step > 1, passed_over)


def _preferred(fleet: Fleet, variant: FilledRequest, rows: Column) -> tuple[Column, int]:
    """Send a job without a GPU where there are none if it can go there, and else where none is free."""
    if GPU not in variant.taken:
        for rank, column in ((WITHOUT_GPUS, "allocatable"), (WITHOUT_FREE_GPUS, "free")):
            if len(without := rows[fleet.columns[column, GPU][rows] == 0]):
                return without, rank
    return rows, WITH_FREE_GPUS


def _with_empty_cards(fleet: Fleet, variant: FilledRequest, rows: Column) -> tuple[Column, bool]:
    """Keep the nodes where the job needs no card that was last seen with something on it, and say if there are none."""
    columns = fleet.columns
    gpu = variant.taken.get(GPU, 0)
    if not gpu:
        return rows, False
    enough = (columns["whole"][rows] - columns["not_empty"][rows]) * CARD >= gpu
    if gpu < CARD:
        enough |= columns["part", 0][rows] >= gpu
    return (rows[enough], False) if enough.any() else (rows, True)


def _least_outside_cpu(fleet: Fleet, rows: Column) -> tuple[Column, int]:
    """Keep the nodes with the least CPU in use outside jobs, in steps of a tenth of the node, and return that step."""
    outside = fleet.columns["outside_cpu"][rows]
    if not outside.any():
        return rows, 0
    outside_cpu_step = np.ceil(OUTSIDE_CPU_STEPS * outside / np.maximum(fleet.columns["allocatable", CPU][rows], 1))
    return rows[outside_cpu_step == outside_cpu_step.min()], int(outside_cpu_step.min())


def _smallest_cards(feasibility: Feasibility, rows: Column, pending_job: PendingJob | None) -> tuple[Column, int]:
    """Keep the nodes where the job would get the smallest cards, and return their memory."""
    fleet = feasibility.fleet
    gigabytes = fleet.columns["card_gigabytes"][rows]
    mixed = fleet.columns["mixed"][rows]
    least = gigabytes[~mixed].min(initial=MAX_GIGABYTES)
    for index in np.flatnonzero(mixed & (gigabytes <= least)).tolist():
        row = int(rows[index])
        slots = BackfillReservations.of(fleet).cards_for(feasibility, row, pending_job)
        gigabytes[index] = max(fleet.nodes[row].spec.card_types[slot].gigabytes for slot in slots)
    return rows[gigabytes == gigabytes.min()], int(gigabytes.min())


def _pool_room(feasibility: Feasibility, variant: FilledRequest, rows: Column) -> Column:
    """Return how many such jobs each pool could still take. A pool can shrink at any time, so lent jobs spread out."""
    free = PoolTable.of(feasibility, variant.possible).free
    room = np.full(len(rows), np.inf)
    for name, amount in from_pool(variant.amounts, feasibility.request.tier).items():
        room = np.minimum(room, free[name][rows] / amount)
    return room


def _sizes(fleet: Fleet) -> tuple[Size, Size]:
    """Return the most that any node has, and one card with its share of the GPU nodes' CPU and RAM."""
    cpu, ram, gpu = (fleet.columns["allocatable", name] for name in (CPU, RAM, GPU))
    cards = max(1, gpu.sum() / CARD)
    usual = int(cpu[gpu > 0].sum(dtype=float) / cards), int(ram[gpu > 0].sum(dtype=float) / cards), CARD
    return (int(cpu.max()), int(ram.max()), int(gpu.max())), usual


def _scarcity(fleet: Fleet, demand: WorkloadDemand) -> Column:
    """Sum for each row, over the selectors that match it, their share of requested GPU over their share of all GPU."""

    def add_up() -> Column:
        gpu = fleet.columns["allocatable", GPU]
        scarcity = np.zeros(fleet.columns.size)
        for labels, share in demand.selectors.items():
            nodes = fleet.selected("", labels)
            scarcity[nodes] += min(1, share * gpu.sum() / max(1, gpu[nodes].sum()))
        return scarcity

    return fleet.layout.get("scarcity", lambda: Memo(1)).get(demand, add_up)


def _slots(node: NodeState, variant: FilledRequest, fit: BestFit) -> tuple[int, ...]:
    alike = [slot for slot, left in node.open_cards().items() if left == fit.card]
    return tuple(emptiest_first(node, alike)[: -(-variant.taken.get(GPU, 0) // CARD)])


def emptiest_first(node: NodeState, slots: Iterable[int]) -> list[int]:
    """Order cards: those last seen empty, then the unmeasured, then the rest, and by index within each."""
    rank = {True: 0, None: 1, False: 2}
    return sorted(slots, key=lambda slot: (rank[node.seen_empty(slot)], node.spec.card(slot).index))


def _why(count: int, best: ScoredNode, *, lent: bool) -> str:
    if count == 1:
        return "It was the only node where the job could start."
    opening = f"{'In a sample of the' if best.sampled else 'Of'} {counted(count, 'node')} where the job could start"
    among = (" among those with no GPU", " among those with no free GPU", "")[best.rank]
    if lent and GPU not in best.variant.taken:
        return f"{opening}, this one had the most lent capacity left{among}."
    if among:
        return f"{opening}, this was the tightest fit{among}."
    if 0 < best.fit.card < CARD:
        return f"{opening}, this one had the card, already shared, where it left the least GPU unusable for later jobs."
    return f"{opening}, this one left the least GPU unusable for later jobs."

"""Keeps one node's spec, metrics and running jobs, and writes what is left on it into the fleet's columns."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import inf

from headroom.common.units import CARD, CPU, DISK, GPU, RAM, Amounts, nonzero
from jobs.scheduler.records import Holding, RunningJob, from_node, from_pool, per_card
from jobs.scheduler.state.columns import ColumnKey, ColumnTable
from nodes.records import Card, NodeMetrics, NodeSpec


def largest_piece(cards: Sequence[int], free_gpu: int) -> int:
    """Return the most GPU that one job can take of cards with these amounts free: whole cards, or part of one."""
    piece = min(cards.count(CARD) * CARD or max(cards, default=0), free_gpu)
    return piece - piece % CARD if piece > CARD else piece


@dataclass(slots=True, eq=False)
class NodeState:
    spec: NodeSpec
    row: int
    metrics: NodeMetrics = field(default_factory=NodeMetrics)
    running_jobs: dict[int, RunningJob] = field(default_factory=dict)
    holdings: dict[str, tuple[Holding, ...]] = field(default_factory=dict)
    """Other systems' jobs hold this, by origin. It counts toward quotas, and is already part of `allocated`."""
    booked: Counter[str] = field(default_factory=Counter)
    lent: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    on_card: Counter[int] = field(default_factory=Counter)
    released: dict[int, float] = field(default_factory=dict)
    unbooked: frozenset[int] = frozenset()
    """Somebody uses the cards in these slots without a job."""
    outside: Amounts = field(default_factory=dict)
    """This much of the allocatable RAM and disk is lost to use outside jobs."""

    def count(self, job: RunningJob, sign: int) -> None:
        """Add a running job with +1, or take it away with -1."""
        if sign > 0:
            self.running_jobs[job.id] = job
        else:
            del self.running_jobs[job.id]
        for name, amount in from_node(job.amounts, job.tier).items():
            self.booked[name] += sign * amount
        for name, amount in from_pool(job.amounts, job.tier).items():
            self.lent[job.tier][name] += sign * amount
        for slot in job.slots:
            self.on_card[slot] += sign * per_card(job.amounts)

    @property
    def allocated(self) -> Amounts:
        """Return what jobs have taken. A mirrored node has jobs of ours only if they started before it became one."""
        return self.booked + Counter(self.metrics.allocated) if self.spec.mirrored else self.booked

    @property
    def free(self) -> Amounts:
        allocated = self.allocated
        return {name: max(0, amount - allocated.get(name, 0)) for name, amount in self.spec.allocatable.items()}

    @property
    def usable(self) -> Amounts:
        """Return what jobs can have in all: the allocatable amounts, less use outside jobs and unusable cards."""
        usable = {name: amount - self.outside.get(name, 0) for name, amount in self.spec.allocatable.items()}
        if self.unbooked or self.absent_slots:
            usable[GPU] = min(usable[GPU], self.allocated.get(GPU, 0) + sum(self.open_cards().values()))
        return usable

    @property
    def room(self) -> Amounts:
        """Return what is usable and not allocated. New jobs are admitted against this."""
        allocated = self.allocated
        return {name: max(0, amount - allocated.get(name, 0)) for name, amount in self.usable.items()}

    @property
    def absent_slots(self) -> tuple[int, ...]:
        """Return the slots that jobs could take if the driver listed their cards."""
        if not self.unlisted:
            return self.spec.absent_slots
        return (*self.spec.absent_slots, *(slot for slot in self.spec.slots if slot in self.unlisted))

    @property
    def absent_cards(self) -> list[Card]:
        """Return the cards that the capacity counts and the driver does not list, including reserved ones."""
        return [card for card in self.spec.counted_cards if not card.present or card.slot in self.unlisted]

    @property
    def unlisted(self) -> frozenset[int]:
        return frozenset() if self.spec.mirrored else self.metrics.unlisted

    @property
    def outside_cpu(self) -> int:
        """Return the CPU in use outside jobs, beyond what is left to the system. It blocks nothing."""
        return 0 if self.spec.mirrored else self.spec.excess_use(CPU, self.metrics.outside.get(CPU, 0))

    def free_cards(self) -> dict[int, int]:
        """Return what is free by slot. Unless a mirrored system says which cards are taken, the first ones are."""
        if self.spec.mirrored:
            taken = self.allocated.get(GPU, 0)
            slots = list(self.spec.slots)
            if named := self.metrics.allocated_cards:
                slots = [card.slot for card in sorted(self.spec.cards, key=lambda card: card.index not in named)]
            return {slot: min(CARD, max(0, count * CARD - taken)) for count, slot in enumerate(slots, 1)}
        return {slot: CARD - self.on_card.get(slot, 0) for slot in self.spec.slots if slot not in self.metrics.unlisted}

    def open_cards(self) -> dict[int, int]:
        """Return what is free of the cards that a job may be placed on, by slot."""
        return {slot: left for slot, left in self.free_cards().items() if slot not in self.unbooked}

    def seen_empty(self, slot: int) -> bool | None:
        """Return whether a card was last seen with nothing on it, or None if that is unknown."""
        use = self.metrics.cards.get(slot)
        return use.empty if use else None

    def read_outside_use(self) -> tuple[frozenset[int], Amounts]:
        """Return what `unbooked` and `outside` should be. A mirrored node's own system decides what runs there."""
        if self.spec.mirrored:
            return frozenset(), {}
        busy = frozenset(
            slot
            for slot, use in self.metrics.cards.items()
            if use.busy_at is not None and slot in self.spec.slots and not self._was_allocated(slot, use.busy_at)
        )
        lost = {
            name: self.spec.allocatable[name] - self.spec.allocatable_beside(name, self.metrics.outside[name])
            for name in (RAM, DISK)
            if name in self.metrics.outside and name in self.spec.allocatable
        }
        return busy - self.metrics.unlisted, nonzero(lost)

    def _was_allocated(self, slot: int, at: float) -> bool:
        allocated = any(slot in job.slots and job.started_at <= at for job in self.running_jobs.values())
        return allocated or at <= self.released.get(slot, -inf)


MAX_PARTS = 16
"""Placement weighs this many partly taken cards of a node."""

NODE_COLUMNS: dict[str, float | bool] = {
    "live": False,  # The row has a node.
    "id": 0,
    "name": 0,  # The hash of its name in lower case, as the queue's "node" column has it.
    "draining": False,
    "mirrored": False,
    "watched": False,  # It has sources, so it takes no job while its metrics are stale.
    "down": False,  # Its own system says that it is not ready.
    "failing": False,  # Its last collection failed.
    "over": False,  # More is allocated than is allocatable.
    "sampled_at": -inf,
    "closed_from": inf,  # The start of its first maintenance window that is not over,
    "closed_until": inf,  # and the end.
    "shape": 0,  # An index into `Fleet.shapes`.
    "mixed": False,  # Its cards differ in model or memory.
    "card_gigabytes": 0,  # The memory of its smallest card, or 0 if that is unknown.
    "policy_group": 0,  # An index into `PolicyIndex.policy_groups`.
    "version": 0,  # `Fleet.version` when the node or its jobs last changed.
    "readings": 0,  # How often its metrics were replaced.
    "piece": 0,  # The most GPU that one job could take of the unallocated cards,
    "open_piece": 0,  # and of those among them that nobody uses without a job.
    "whole": 0,  # How many open cards are wholly free.
    "not_empty": 0,  # How many of those were last seen with something on them.
    "unbooked": 0,  # How many cards are in use without a job.
    "outside_cpu": 0,
    "intruded": False,  # Its last sample named a process on a card that its user had not booked.
}
NODE_FAMILIES = (
    *("has", "allocatable", "free", "usable", "room"),  # By resource, as `NodeState` defines them.
    *("measured", "used"),  # By resource: whether its use is known, and that use.
    "part",  # By rank: what is free of each partly taken card, largest first.
    "quota",  # By quota: its usage on the node.
)


def room_column(resource: str) -> ColumnKey:
    """Return the key of the column that says how much of a resource one new job can take."""
    return "open_piece" if resource == GPU else ("room", resource)


def write_allocation(columns: ColumnTable, node: NodeState, part_columns: int) -> int:
    """Write what a node has left. Return how many "part" columns are now in use, which is never fewer than before."""
    row = node.row
    allocated = node.allocated
    free = node.free
    for name, usable in node.usable.items():
        columns["free", name][row] = free[name]
        columns["usable", name][row] = usable
        columns["room", name][row] = max(0, usable - allocated.get(name, 0))
    columns["over"][row] = any(amount > node.spec.allocatable.get(name, 0) for name, amount in allocated.items())
    cards = list(node.open_cards().values())
    parts = sorted((left for left in cards if 0 < left < CARD), reverse=True)[:MAX_PARTS]
    parts += [0] * (part_columns - len(parts))
    for rank, left in enumerate(parts):
        columns.create("part", rank)[row] = left
    columns["whole"][row] = cards.count(CARD)
    columns["unbooked"][row] = len(node.unbooked)
    piece = columns["open_piece"][row] = largest_piece(cards, free.get(GPU, 0))
    columns["piece"][row] = largest_piece([*node.free_cards().values()], free.get(GPU, 0)) if node.unbooked else piece
    write_preferences(columns, node)
    return len(parts)


def write_preferences(columns: ColumnTable, node: NodeState) -> None:
    """Write the columns that only steer placement. They block no job, so the row's version need not change."""
    columns["outside_cpu"][node.row] = node.outside_cpu
    cards = node.open_cards() if node.metrics.cards and columns["whole"][node.row] else {}
    columns["not_empty"][node.row] = sum(cards[slot] == CARD and node.seen_empty(slot) is False for slot in cards)

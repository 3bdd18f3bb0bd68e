"""Indexes the nodes by name, label, shape and cards, and selects among them as masks."""

from collections import Counter, defaultdict
from functools import cache, partial
from typing import Any

import numpy as np

from headroom.common.cards import CardSelector
from headroom.common.names import ByName
from headroom.common.samples import STALE_AFTER
from headroom.common.units import CARD, Amounts, summed
from jobs.scheduler.records import ResourceRequest
from jobs.scheduler.state.columns import Column, ColumnTable, Mask
from jobs.scheduler.state.memo import Memo
from jobs.scheduler.state.node import NODE_COLUMNS, NODE_FAMILIES, NodeState
from nodes.records import NodeSpec
from policies.rules.scope import Labels


class NodeTable:
    """The part of the fleet's state that knows nothing of jobs or policies."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.columns = ColumnTable(NODE_COLUMNS, NODE_FAMILIES)
        self.nodes: dict[int, NodeState] = {}
        """The keys are rows of `columns`."""
        self.by_id: dict[int, NodeState] = {}
        self.by_name: ByName[NodeState] = ByName()
        self.resources: Counter[str] = Counter()
        """This counts the nodes that have each resource."""
        self.total: Counter[str] = Counter()
        """This adds up the allocatable amounts of the nodes that are not mirrored."""
        self.shapes: list[NodeSpec] = []
        """One node stands for each distinct size and set of cards."""
        self.layout = Memo(2048)
        """This memoizes what follows from nodes' specs and policies alone, until one of them changes."""
        self.plans = Memo(512)
        """This is like `layout`, for entries that are many and large."""
        self._shape_numbers: dict[tuple, int] = {}
        self._rows_by_label: defaultdict[tuple[str, str], set[int]] = defaultdict(set)

    def is_stale(self, sampled_at: Any) -> Any:
        return sampled_at < self.now - STALE_AFTER

    def stale(self) -> Mask:
        return self.is_stale(self.columns["sampled_at"])

    def unreachable(self) -> Mask:
        return (self.columns["watched"] & self.stale()) | (self.columns["mirrored"] & self.columns["down"])

    def unschedulable(self) -> Mask:
        """Return the nodes that are draining or unreachable."""
        return self.columns["draining"] | self.unreachable()

    def in_maintenance(self) -> Mask:
        return self.columns["closed_from"] <= self.now

    def selected(self, name: str, labels: Labels) -> Mask:
        """Return the nodes that have this name, if one is given, and these labels."""

        def select() -> Mask:
            nodes = self.columns["live"].copy()
            if name:
                nodes &= self.columns.mask([self.by_name[name].row] if name in self.by_name else [])
            for key, values in labels:
                nodes &= self.columns.mask(row for value in values for row in self._rows_by_label.get((key, value), ()))
            return nodes

        return self.layout.get(("selected", name, labels), select)

    def matching_gpu(self, selector: CardSelector, part: int) -> Column:
        """Return how much of each node's GPU is on cards that suit a job which takes this part of each."""

        def count() -> Column:
            takes = cache(partial(selector.takes, part=part))
            by_shape = [CARD * sum(map(takes, spec.card_types.values())) for spec in self.shapes]
            return np.array([*by_shape, 0])[self.columns["shape"]] * self.columns["live"]

        return self.plans.get(("matching", selector, part), count)

    def selected_by(self, request: ResourceRequest) -> Mask:
        """Return the nodes that have the name, the labels and a card that a request asks for."""
        nodes = self.selected(request.node, request.labels)
        return nodes & (self.matching_gpu(request.cards, request.card_part) > 0) if request.cards else nodes

    def shape_counts(self, nodes: Mask) -> Column:
        """Return how many of these nodes have each shape."""
        return np.bincount(self.columns["shape"][nodes])

    def allocatable_of(self, nodes: Mask) -> Amounts:
        """Add up these nodes' allocatable amounts in Python's integers, since a fleet's bytes can pass 64 bits."""
        counts = self.shape_counts(nodes)
        return summed(
            {name: amount * int(counts[shape]) for name, amount in self.shapes[shape].allocatable.items()}
            for shape in np.flatnonzero(counts).tolist()
        )

    def _shape_of(self, spec: NodeSpec) -> int:
        """Return the index of a node's entry in `shapes`, adding one if needed."""
        sizes = (tuple(sorted(amounts.items())) for amounts in (spec.allocatable, spec.capacity, spec.reserved))
        card_types = sorted(spec.card_types.values())
        shape = *sizes, *card_types
        if self._shape_numbers.setdefault(shape, len(self.shapes)) == len(self.shapes):
            self.shapes.append(spec)
        return self._shape_numbers[shape]

    def _index_node(self, node: NodeState, sign: int) -> None:
        """Add a node to the totals and indexes with +1, or take it out of them with -1."""
        for name, amount in node.spec.allocatable.items():
            self.resources[name] += sign
            self.total[name] += 0 if node.spec.mirrored else sign * amount
            self.columns.create("has", name)[node.row] = sign > 0
            self.columns.create("allocatable", name)[node.row] = amount if sign > 0 else 0
            for family in ("free", "usable", "room"):
                self.columns.create(family, name)[node.row] = 0
        for label in node.spec.labels.items():
            (self._rows_by_label[label].add if sign > 0 else self._rows_by_label[label].discard)(node.row)
        if sign > 0:
            self.by_name[node.spec.name] = node
        elif self.by_name.get(node.spec.name) is node:
            del self.by_name[node.spec.name]

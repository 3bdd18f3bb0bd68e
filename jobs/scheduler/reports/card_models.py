"""Reports on the fleet's cards by model: which there are, and how many of each are available now."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from headroom.common.cards import CardType
from headroom.common.units import CARD, GPU
from jobs.scheduler.reports.fleet_summary import FleetSummary, nodes_by_name
from jobs.scheduler.state import Column, Fleet, NodeState

ModelKey = tuple[int, str]
"""Cards with the same GB and model are shown as one, whatever their sources call them and to the byte report."""


@dataclass(frozen=True)
class ModelAvailability:
    card: CardType
    allocatable: int
    available: int
    most_on_one_node: int
    """This much is available on `node`, and on no other node more."""
    node: str


def key_of(card: CardType) -> ModelKey:
    return card.gigabytes, card.model_key


def card_models(fleet: Fleet) -> tuple[CardType, ...]:
    """Return one card of each model and size that the nodes have, smallest first, unless nothing is known of any."""

    def find() -> tuple[CardType, ...]:
        shapes = np.unique(fleet.columns["shape"][fleet.columns["live"]]).tolist()
        cards = {key_of(card): card for shape in shapes for card in fleet.shapes[shape].card_types.values()}
        return tuple(cards[key] for key in sorted(cards)) if any(cards.values()) else ()

    return fleet.layout.get(card_models, find)


def model_availability(fleet: Fleet, summary: FleetSummary) -> list[ModelAvailability]:
    """Divide the summary's available GPUs by model, largest cards first."""
    if not card_models(fleet):
        return []
    _, rows = nodes_by_name(fleet)
    mixed = fleet.columns["mixed"][rows]
    on_mixed = {
        index: _available_on(fleet.nodes[int(rows[index])], int(summary.available[GPU][index]))
        for index in np.flatnonzero(mixed).tolist()
    }
    found = []
    for card in reversed(card_models(fleet)):
        allocatable = _allocatable_by_shape(fleet, key_of(card))[fleet.columns["shape"][rows]]
        available = np.where(allocatable > 0, summary.available[GPU], 0)
        for index, by_model in on_mixed.items():
            available[index] = by_model[key_of(card)]
        best = int(available.argmax())
        found.append(
            ModelAvailability(
                card,
                allocatable=int(allocatable.sum()),
                available=int(available.sum()),
                most_on_one_node=int(available[best]),
                node=summary.nodes[best].name,
            )
        )
    return found


def _allocatable_by_shape(fleet: Fleet, key: ModelKey) -> Column:
    def count() -> Column:
        return np.array([CARD * sum(key_of(card) == key for card in spec.card_types.values()) for spec in fleet.shapes])

    return fleet.layout.get((_allocatable_by_shape, key), count)


def _available_on(node: NodeState, available: int) -> Counter[ModelKey]:
    """Divide what is available on a mixed node. Where some GPUs are stranded, the smallest count, as they go first."""
    by_model: Counter[ModelKey] = Counter()
    cards = node.open_cards()
    for slot in sorted(cards, key=lambda slot: (-cards[slot], node.spec.card_types[slot])):
        part = max(0, min(cards[slot], available))
        by_model[key_of(node.spec.card_types[slot])] += part
        available -= part
    return by_model

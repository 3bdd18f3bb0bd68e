"""Names the model of card that a job had or waited for."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

from django.utils import timezone

from headroom.common.cards import GPU_MODEL, CardSelector, CardType
from headroom.common.names import ByName
from headroom.common.units import CARD, GPU, Amounts, summed
from jobs import fleet_cache
from jobs.mirrored.rows import nodes_of
from jobs.rows import cards_of
from jobs.scheduler import per_card
from nodes.records import NodeSpec

ANY_MODEL = "No particular model"
"""A job counts under this name if several models would have done for it, or if its node is not known."""


@lru_cache(1024)
def model_of(card: CardType) -> str:
    """Return a name for a card's model and size that is the same however its source spells them."""
    return str(CardType(card.memory, card.model_key))


def cards_by_model(spec: NodeSpec) -> Counter[str]:
    """Return a node's allocatable GPUs by model."""
    models: Counter[str] = Counter()
    for card in spec.card_types.values():
        models[model_of(card)] += CARD
    return models


class CardIndex:
    """This is the fleet's nodes and cards as they are today. It is worked out on use, outside the cache's lock."""

    def __init__(self, nodes: Sequence[NodeSpec]) -> None:
        self.nodes = nodes

    @classmethod
    def current(cls) -> "CardIndex":
        with fleet_cache.reading(timezone.now()) as fleet:
            return fleet.layout.get("card index", lambda: cls([node.spec for node in fleet.by_id.values()]))

    @cached_property
    def specs(self) -> ByName[NodeSpec]:
        return ByName((spec.name, spec) for spec in self.nodes)

    @cached_property
    def types(self) -> frozenset[CardType]:
        return frozenset(card for spec in self.nodes for card in spec.card_types.values())

    @cached_property
    def allocatable(self) -> Amounts:
        return summed(spec.allocatable for spec in self.nodes)

    @cached_property
    def by_model(self) -> Amounts:
        return summed(map(cards_by_model, self.nodes))

    def models_of(self, job: Any) -> Counter[str]:
        """Divide a job's GPUs by model: by its cards if they are known, else by its nodes and by what it asked for."""
        models: Counter[str] = Counter()
        for name, amounts in (nodes_of(job) or {job.wanted_node: job.resources}).items():
            spec = self.specs.get(name)
            if spec and job.slots:
                for slot in job.slots:
                    models[model_of(spec.card_types.get(slot) or spec.type_of(spec.card(slot)))] += per_card(amounts)
            elif amounts.get(GPU):
                types = frozenset(spec.card_types.values()) if spec else frozenset() if name else self.types
                label = job.labels.get(GPU_MODEL, ())
                labelled = CardSelector(models=(label,) if isinstance(label, str) else tuple(label))
                reported = CardSelector(models=tuple((job.reported or {}).get("card_models", ())))
                models[_only_model(types, (cards_of(job), labelled, reported), per_card(amounts))] += amounts[GPU]
        return models


@lru_cache(1024)
def _only_model(types: frozenset[CardType], selectors: tuple[CardSelector, ...], part: int) -> str:
    names = {model_of(card) for card in types if all(selector.takes(card, part) for selector in selectors)}
    return names.pop() if len(names) == 1 else ANY_MODEL

"""Learns a node's capacity and cards from its samples. A card keeps its slot, and its job, whatever its index."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from headroom.common.cards import MIB, UNKNOWN_TYPE, CardType
from headroom.common.samples import CardSample, Sample
from headroom.common.units import CARD, DISK, GPU, Amounts
from headroom.core.errors import Invalid
from nodes import generations, inventory
from nodes.models import Node
from nodes.records import Card, CardMetrics, CardProcess, pad_cards
from nodes.sources.registry import kind_of

DISK_JITTER = 0.01
"""The size of a ZFS or btrfs filesystem wavers. A change below this share is not worth the fleet lock."""
MEMORY_JITTER = 16 * MIB
"""A card's memory wavers where it is the sum of rounded parts, so a change below this is ignored."""


@dataclass(frozen=True)
class Discovery:
    discovered: Amounts
    cards: tuple[Card, ...]
    readings: list[dict[int, CardMetrics]]
    """This has each sample's cards, by slot."""
    changed: bool


def takes_capacity(node: Node) -> bool:
    """Return whether samples set its capacity. Without sources only an operator does, and for a mirror its system."""
    return bool(node.sources) and not node.mirrored


def discover(node: Node, samples: Sequence[Sample], *, described_at: float) -> Discovery:
    """Work out what samples, in time order, make of a node. Those from before `described_at` change nothing."""
    known = node.known_cards
    discovered = node.discovered
    cards = known
    readings: list[dict[int, CardMetrics]] = []
    for sample in samples:
        late = sample.at < described_at
        if takes_capacity(node) and sample.capacity and not late:
            discovered = _discovered(node, discovered, sample.capacity)
        readings.append({})
        if sample.cards:
            count = max(discovered.get(GPU, 0), node.declared.get(GPU, 0)) // CARD
            after, slots = _cards_after(node, cards, sample, count)
            if not late and after != pad_cards(cards, count):
                cards = after
            # A late sample may tell of a card that has since left its slot.
            uuids = {card.slot: card.uuid for card in pad_cards(cards, count)}
            for slot, card in zip(slots, sample.cards, strict=True):
                if slot in uuids and uuids[slot] in (None, after[slot].uuid):
                    readings[-1][slot] = _metrics(card, sample.at)
    return Discovery(discovered, cards, readings, changed=(discovered, cards) != (node.discovered, known))


def _metrics(card: CardSample, at: float) -> CardMetrics:
    processes = None if card.processes is None else tuple(CardProcess(**vars(each)) for each in card.processes)
    return CardMetrics(at, card.util, card.memory, processes=processes)


def _discovered(node: Node, before: Amounts, found: Amounts) -> Amounts:
    """Return the new capacity. What was not found stays, since its source may only have failed, unless that is gone."""
    after = before | found
    if DISK in before and abs(after[DISK] - before[DISK]) < DISK_JITTER * before[DISK]:
        after[DISK] = before[DISK]
    unseen = frozenset.intersection(*(kind_of(source).cannot_measure for source in node.sources))
    return {resource: amount for resource, amount in after.items() if resource not in unseen}


def _cards_after(node: Node, known: Sequence[Card], sample: Sample, count: int) -> tuple[tuple[Card, ...], list[int]]:
    counted = GPU in sample.capacity
    try:
        listed = sample.capacity[GPU] // CARD if counted else count
        cards, slots = identify(known, sample.cards, count=listed, counted=counted)
    except UnknownCard as unknown:
        (position,) = unknown.args
        card = sample.cards[position]
        field, name = ("uuid", card.uuid) if card.index is None else ("index", card.index)
        raise Invalid(
            f"{node.name} has no card {name}. It has {count} in all.",
            code="unknown_card",
            attr=f"{sample.error_prefix}cards.{position}.{field}",
        ) from None
    if len(sample.cards) >= listed:
        # The sample names all the cards that the driver lists, so any others that were declared are absent.
        cards += tuple(replace(card, present=False) for card in pad_cards(cards, count)[len(cards) :])
    return cards, slots


def update_nodes(
    *, nodes: Mapping[int, Node], samples: Mapping[int, Sequence[Sample]], described_at: Mapping[int, float]
) -> dict[int, tuple[Node, Discovery]]:
    """Return each node and its discovery, by id. Saving a changed node is the one time that samples lock the fleet."""
    found = {pk: (node, discover(node, samples[pk], described_at=described_at[pk])) for pk, node in nodes.items()}
    if changed := [pk for pk, (_, result) in found.items() if result.changed]:
        with generations.fleet_lock():
            for node in Node.objects.filter(pk__in=changed):
                _, result = found[node.pk]
                if node.revision != nodes[node.pk].revision:  # The node has changed since it was read.
                    result = discover(node, samples[node.pk], described_at=described_at[node.pk])
                if result.changed:
                    cards = [card.stored() for card in result.cards]
                    inventory.save_discovery(node=node, discovered=result.discovered, cards=cards)
                found[node.pk] = node, result
    return found


class UnknownCard(LookupError):
    """A measured card fits no slot. The argument is its position in the sample."""


def _is_unchanged(sample: CardSample, card: Card) -> bool:
    same_card = card.present and (sample.index, sample.uuid) == (card.index, card.uuid)
    return same_card and _type_after(sample, card) is card.type


def _type_after(sample: CardSample, card: Card) -> CardType:
    """Return the type in a slot after a sample. What it leaves out stays, unless the card has been replaced."""
    replaced = sample.uuid and card.uuid and sample.uuid != card.uuid
    known = UNKNOWN_TYPE if replaced else card.type
    model = sample.model or known.model
    resized = sample.memory_total and abs(sample.memory_total - known.memory) > MEMORY_JITTER
    if not resized and model == known.model:
        return known
    return CardType(sample.memory_total or known.memory, model)


def identify(
    known: Sequence[Card], seen: Sequence[CardSample], *, count: int, counted: bool
) -> tuple[tuple[Card, ...], list[int]]:
    """Return the node's cards after a sample, and the slot of each card `seen` in it.

    `count` is how many cards the node has, and `counted` says that the sample itself gave that number. Only a sample
    that lists all of them can show that a card is lost.
    """
    if len(seen) == len(known) >= count and all(map(_is_unchanged, seen, known)):
        return tuple(known), [card.slot for card in known]
    size = count
    if counted and not known:
        # Jobs may hold slots already, and were given the card whose index is the slot's number.
        size = max(count, *(card.index + 1 for card in seen if card.index is not None), 0)
    cards = list(pad_cards(known, size))
    complete = len(seen) >= count
    slots: dict[int, int] = {}
    untaken = {card.slot: card for card in cards}

    def match(fits: Callable[[CardSample, Card], bool]) -> None:
        for position, sample in enumerate(seen):
            if position not in slots and (
                card := next((free for free in untaken.values() if fits(sample, free)), None)
            ):
                slots[position] = untaken.pop(card.slot).slot

    def plausible(sample: CardSample) -> bool:
        return sample.index is not None and (counted or sample.index < count)

    match(lambda sample, card: sample.uuid is not None and sample.uuid == card.uuid)
    match(lambda sample, card: sample.index == card.index and card.present)
    match(lambda sample, card: plausible(sample) and (complete or not card.present))
    for position in range(len(seen)):
        if position not in slots:
            raise UnknownCard(position)

    vacated = []
    for position, sample in enumerate(seen):
        old = cards[slots[position]]
        index = old.index if sample.index is None else sample.index
        cards[old.slot] = Card(old.slot, index, sample.uuid or old.uuid, type=_type_after(sample, old))
        vacated.append(old.index)
    listed = {cards[slot].index for slot in slots.values()}
    vacated = sorted(set(vacated) - listed)
    for card in untaken.values():
        if complete:
            cards[card.slot] = replace(card, present=False)
        elif card.present and card.index in listed and vacated:
            cards[card.slot] = replace(card, index=vacated.pop(0))
    return tuple(cards), [slots[position] for position in range(len(seen))]

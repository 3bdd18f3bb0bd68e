"""Edits nodes' `Reading` rows. None of it may run inside the fleet lock."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from django.db import transaction

from headroom.common.samples import MAX_ERROR, STALE_AFTER
from headroom.common.units import CARD, CPU, DISK, GPU, RAM, Amounts, bare_all
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import State, record
from headroom.core.database.bulk import batches
from headroom.core.database.compiled import CompiledBulkQuery, overwrite
from headroom.core.errors import Invalid
from nodes import card_use, generations
from nodes.models import Node, NodeUse, Probe, Reading
from nodes.records import CardMetrics, NodeSpec

OUTSIDE_RESOURCES = (CPU, RAM, DISK)
BATCH = 50
"""This many nodes are written in one transaction. On SQLite, admissions wait for it."""

_locked = CompiledBulkQuery(lambda ids: Reading.objects.filter(pk__in=ids).order_by("pk").select_for_update())


@contextmanager
def editing(node_ids: Iterable[int]) -> Iterator[dict[int, Reading]]:
    """Lock and yield these nodes' readings in one transaction, then stamp and save those left in the dictionary.

    Rows are locked in order and the counter is taken last, so writers never deadlock and overlap for all but the end.
    """
    with transaction.atomic():
        readings = {reading.pk: reading for reading in _locked(list(node_ids))}
        yield readings
        if readings:
            revision = generations.advance(generations.READINGS)
            for reading in readings.values():
                reading.revision = revision
            overwrite(readings.values())


def apply_sample(
    reading: Reading, spec: NodeSpec, *, at: float, used: Amounts, cards: Mapping[int, CardMetrics]
) -> None:
    """Fold a sample into a reading. Its `used` and each of its cards win only over older measurements."""
    moment = datetime.fromtimestamp(at, UTC)
    reading.at = max(reading.at or moment, moment)
    if used and at >= reading.reported_at:
        reading.reported = used
        reading.reported_at = at
    for slot, card in cards.items():
        if at >= reading.cards.get(str(slot), {}).get("at", at):
            reading.cards[str(slot)] = card_use.updated(reading.cards.get(str(slot)), card)
    current = reading.reported_at >= reading.at.timestamp() - STALE_AFTER
    reading.used = (reading.reported if current else {}) | gpu_use(spec, utilization(reading))


def utilization(reading: Reading) -> dict[int, float]:
    """Return `util` by slot, for the cards where it is known and about as recent as the reading."""
    since = reading.at.timestamp() - STALE_AFTER if reading.at else 0
    return {
        int(slot): card["util"]
        for slot, card in reading.cards.items()
        if card["at"] >= since and card.get("util") is not None
    }


def gpu_use(spec: NodeSpec, utils: Mapping[int, float]) -> Amounts:
    """Return a node's use of its GPUs, which is unknown unless every card's is known."""
    if not spec.cards or any(card.slot not in utils for card in spec.cards):
        return {}
    return {GPU: round(sum(utils[card.slot] for card in spec.cards) * CARD)}


def errors(text: str) -> dict[str, str]:
    """Return the errors by kind of source. `Reading.error` has a line for each."""
    return {kind: cause for kind, _, cause in (line.partition(": ") for line in text.splitlines())}


def set_errors(reading: Reading, causes: Mapping[str, str]) -> None:
    """Replace the errors of the kinds of source that are named, and leave the others'. An empty cause is success."""
    lines = errors(reading.error) | {kind: " ".join(cause.split())[:MAX_ERROR] for kind, cause in causes.items()}
    reading.error = "\n".join(f"{kind}: {cause}" for kind, cause in sorted(lines.items()) if cause)


@dataclass(frozen=True)
class MirrorState:
    """A read of a mirrored system found this. `None` leaves a field as it was, and an empty `error` is success."""

    kind: str
    at: datetime | None = None
    allocated: Amounts | None = None
    ready: bool | None = None
    error: str = ""
    policy_use: Mapping[str, Amounts] | None = None
    allocated_cards: tuple[int, ...] = ()
    """These are the indexes of the cards among `allocated`, if the system tells."""


def record_mirrors(*, states: Mapping[int, MirrorState]) -> None:
    """Store what was read of mirrored nodes, which is given by node id."""
    for node_ids in batches(sorted(states), BATCH):
        with editing(node_ids) as readings:
            for node_id, reading in readings.items():
                state = states[node_id]
                if state.at is not None:
                    reading.at = max(reading.at or state.at, state.at)
                    if reading.reported_at < state.at.timestamp() - STALE_AFTER:
                        # The mirror keeps the node fresh, but it measures nothing.
                        reading.used = {GPU: reading.used[GPU]} if GPU in reading.used and utilization(reading) else {}
                if state.allocated is not None:
                    reading.allocated = state.allocated
                    reading.allocated_cards = list(state.allocated_cards)
                if state.policy_use is not None:
                    reading.policy_use = state.policy_use
                if state.ready is not None:
                    reading.ready = state.ready
                set_errors(reading, {state.kind: state.error})


def delete_orphans() -> None:
    """Delete what was remembered of nodes that have been removed."""
    for model in (Probe, NodeUse):
        model.objects.exclude(pk__in=Node.objects.values("pk")).delete()


def clear_use(*, node: Node, cards: Collection[int] | None = None, resources: Collection[str] | None = None) -> None:
    """Clear the cards with these indexes and these resources, or all of both if neither is given.

    The next sample that measures one of them decides anew. Raises `Invalid` for a card that the node does not have.
    """
    slots = {card.index: card.slot for card in node.spec().cards}
    if cards is None and resources is None:
        cards = slots.keys()
        resources = OUTSIDE_RESOURCES
    for index in cards or ():
        if index not in slots:
            raise Invalid(f"{node.name} has no card {index}.", code="unknown_card", attr="cards")
    with editing([node.pk]) as edited:
        for reading in edited.values():
            before = _seen_in_use(reading, slots)
            for slot in reading.cards.keys() & {str(slots[index]) for index in cards or ()}:
                reading.cards[slot] = card_use.cleared(reading.cards[slot])
                reading.used.pop(GPU, None)
            for name in reading.outside.keys() & set(resources or ()):
                reading.outside[name]["amount"] = 0
            record(SubjectKind.NODE, node.name, before, _seen_in_use(reading, slots), key=node.pk)


def _seen_in_use(reading: Reading, slots: Mapping[int, int]) -> State:
    busy = {int(slot) for slot, entry in reading.cards.items() if card_use.read(entry).busy_at is not None}
    return {
        "cards_seen_in_use": sorted(index for index, slot in slots.items() if slot in busy),
        "used_outside_jobs": bare_all({name: seen["amount"] for name, seen in reading.outside.items()}),
    }

"""Finds nodes that may be one machine under two names, each of which would give out its cards."""

from collections.abc import Iterable, Iterator, Sequence

from headroom.common.names import ByName
from nodes.models import Node


def domain_pairs(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the pairs of names that differ only by a domain, such as `gpu-2` and `gpu-2.example.org`, in that order.

    Two different domains can be two machines, and the end of an IP address is no domain.
    """
    known = ByName((name, None) for name in names)
    for name in known:
        parts = name.split(".")
        if len(parts) > 1 and not parts[-1].isdigit():
            shorter = (".".join(parts[:count]) for count in range(1, len(parts)))
            yield from ((known.spelling(short), name) for short in shorter if short in known)


def domain_duplicates(unsaved: Sequence[Node] = ()) -> list[tuple[Node, Node]]:
    """Return the pairs of nodes whose names differ by a domain, as they would be with these nodes saved."""
    given = {node.name: node for node in unsaved}
    pairs = list(domain_pairs([*Node.objects.order_by().values_list("name", flat=True), *given]))
    nodes = dict(Node.all_named(name for pair in pairs for name in pair)) | given
    found = [(nodes[short], nodes[long]) for short, long in sorted(pairs) if short in nodes and long in nodes]
    return [pair for pair in found if may_be_one_machine(*pair)]


def may_be_one_machine(*nodes: Node) -> bool:
    """Return whether two of these take jobs, unless the UUIDs of their cards show that they are different machines."""
    cards = [
        {card["uuid"] for card in node.cards if card.get("uuid")} for node in nodes if node.state == Node.State.OPEN
    ]
    different = all(cards) and len(set().union(*cards)) == sum(map(len, cards))
    return len(cards) > 1 and not different


def duplicate_warning(names: Iterable[str]) -> str:
    return (
        f"{' and '.join(names)} may be one machine, whose resources would then be given out twice. "
        "If so, keep one of them, and drain and delete the other."
    )

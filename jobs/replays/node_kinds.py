"""Sorts nodes into kinds, as somebody who buys servers or writes policies for them would."""

from collections.abc import Hashable

from headroom.common import units
from jobs.replays.records import History, Scenario, system_of
from nodes.records import NodeSpec
from policies.rules.node_classes import NodeClass, classify
from policies.rules.policy import ENFORCE
from policies.rules.scope import has_labels
from policies.rules.sentences import listing


def node_kinds(history: History, scenario: Scenario) -> list[NodeClass]:
    """Group the nodes that a history's jobs could use by size, cards, policies and the labels that jobs ask for."""
    systems = {job.system for job in history.jobs}
    selectors = list({job.request.labels for job in history.jobs})
    enforced = [policy for policy in scenario.policies if policy.mode == ENFORCE]

    def key(node: NodeSpec) -> Hashable:
        return (
            frozenset((name, _rounded(name, amount)) for name, amount in units.nonzero(node.allocatable).items()),
            tuple(sorted((card.model_key, card.gigabytes) for card in node.card_types.values())),
            system_of(node),
            tuple(policy.covers_node(node) for policy in enforced),
            tuple(has_labels(node, labels) for labels in selectors),
        )

    usable = (node for node in scenario.nodes if node.allocatable.get(units.CPU) and {"", system_of(node)} & systems)
    nodes = sorted(usable, key=lambda node: node.name)
    return classify(nodes, map(key, nodes))


def _rounded(resource: str, amount: int) -> float:
    """Round RAM and disk to two digits, since machines of one model report slightly different sizes."""
    return float(f"{amount / units.GIB:.2g}") if resource in units.SIZES else amount


def describe_node(node: NodeSpec) -> str:
    """Return words such as "32 CPUs, 256 GiB of RAM, 4 GPUs (A100)"."""
    amounts = {name: node.allocatable.get(name, 0) for name in units.STANDARD}
    amounts |= {name: round(amounts[name] / units.GIB) * units.GIB for name in units.SIZES}
    models = listing(dict.fromkeys(card.short_model for card in node.card_types.values() if card.model))
    return units.describe_all(amounts) + (f" ({models})" if models else "")

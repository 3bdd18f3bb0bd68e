"""Finds what adding, shrinking, relabelling or deleting nodes does to the jobs that run or wait."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from headroom.accounts.models import Token
from headroom.common import units
from headroom.common.cards import CardSelector
from headroom.common.names import Names, fold
from headroom.core.consequences import Consequence
from headroom.core.database.bulk import batches
from jobs.consequences.comparison import Comparison, titled
from jobs.models import Allocation, Job
from jobs.rows import cards_of
from jobs.scheduler import GRACE
from nodes.duplicates import domain_duplicates, duplicate_warning
from nodes.models import Node
from nodes.records import NodeSpec
from nodes.sources.agent import AGENT
from nodes.sources.registry import kind_of
from policies.rules.scope import Labels, has_labels, read_labels
from policies.rules.sentences import listing, span


def duplicates(comparison: Comparison) -> Iterator[Consequence]:
    new = [node for node in comparison.change.saved_of(Node) if node.pk is None]
    for pair in domain_duplicates(comparison.change.saved_of(Node)) if new else ():
        if any(node.pk is None for node in pair):
            yield Consequence("same_machine", duplicate_warning(node.name for node in pair))


def overfull(comparison: Comparison) -> Iterator[Consequence]:
    """Name the nodes that lose an amount, or a card, that running jobs hold."""
    resized = {after.id: (before, after) for before, after in comparison.changed_nodes if _shrinks(before, after)}
    for ids in batches(resized, 900):
        for allocation in Allocation.objects.filter(pk__in=ids).order_by("node__name"):
            before, after = resized[allocation.pk]
            for resource in units.ordered(allocation.amounts):
                held = allocation.amounts[resource]
                left = after.allocatable.get(resource, 0)
                if left < min(held, before.allocatable.get(resource, 0)):
                    yield Consequence(
                        "overfull",
                        f"Running jobs hold {units.describe(resource, held, unlike=left)} on {after.name}, and this "
                        f"leaves {units.figure(resource, left, unlike=held)} allocatable. They keep running, and the "
                        "node is overfull until enough of them end.",
                    )
            booked = {int(slot) for slot, taken in allocation.cards.items() if taken}
            if lost := booked.intersection(before.slots).difference(after.slots):
                cards = titled("card", "cards", sorted(before.card(slot).index for slot in lost))
                text = f"This takes away {cards} of {after.name}, which running jobs hold and keep until they end."
                yield Consequence("booked_card", text)


def over_reserved(comparison: Comparison) -> Iterator[Consequence]:
    """Name the nodes of which more comes to be reserved than they have."""
    new = [(NodeSpec(0, "", {}), node.spec()) for node in comparison.change.saved_of(Node) if node.pk is None]
    for before, after in (*comparison.changed_nodes, *new):
        for resource in units.ordered(_over_reserved(after) - _over_reserved(before)):
            reserved = units.describe(resource, after.reserved[resource])
            size = units.figure(resource, after.capacity.get(resource, 0))
            text = f"{after.name} reserves {reserved} and has only {size}, which leaves none for jobs."
            yield Consequence("over_reserved", text)


def _over_reserved(node: NodeSpec) -> set[str]:
    """Return the resources of which more is reserved than there is. A size that is yet to be reported is unknown."""
    known = (resource for resource in node.reserved if resource in node.capacity or not node.has_sources)
    return {resource for resource in known if node.reserved[resource] > node.capacity.get(resource, 0)}


def _shrinks(before: NodeSpec, after: NodeSpec) -> bool:
    return any(after.allocatable.get(resource, 0) < amount for resource, amount in before.allocatable.items())


class NodeRequirements(NamedTuple):
    """This is what a waiting job needs of a node, whatever the policies say."""

    node: str
    labels: Labels
    amounts: tuple[tuple[str, int], ...]
    cards: CardSelector

    def met_by(self, node: NodeSpec) -> bool:
        chosen = self.node in ("", fold(node.name)) and has_labels(node, self.labels) and not node.mirrored
        if chosen and self.cards:
            gpu = dict(self.amounts).get(units.GPU, units.CARD)
            chosen = (
                units.CARD * sum(self.cards.takes(card, min(gpu, units.CARD)) for card in node.card_types.values())
                >= gpu
            )
        return chosen and all(amount <= node.allocatable.get(resource, 0) for resource, amount in self.amounts)


def jobs_without_a_node(comparison: Comparison) -> Iterator[Consequence]:
    """Name the waiting jobs that lose the last node that could take them."""
    losing = [node.spec() for node in comparison.change.deleted_of(Node)]
    for before, after in comparison.changed_nodes:
        if _shrinks(before, after) or before.labels != after.labels or before.mirrored != after.mirrored:
            losing.append(before)
    if not losing:
        return
    waiting = defaultdict(list)
    queued = Job.objects.filter(origin="", state=Job.State.QUEUED, start_at=None).order_by()
    for job in queued.values_list("pk", "wanted_node", "labels", "stated", "gpu_memory", "gpu_model", named=True):
        amounts = tuple(sorted(job.stated.items()))
        waiting[NodeRequirements(fold(job.wanted_node), read_labels(job.labels), amounts, cards_of(job))].append(job.pk)
    job_ids = []
    names = set()
    for requirements, ids in waiting.items():
        lost = next(filter(requirements.met_by, losing), None)
        if lost and not any(map(requirements.met_by, comparison.nodes_after)):
            job_ids += ids
            names.add(lost.name)
    if job_ids:
        yield Consequence(
            "waiting_jobs",
            f"This leaves {titled('waiting job', 'waiting jobs', sorted(job_ids))} with no node in place of "
            f"{listing(sorted(names))}. A job that no node can take is refused after {span(GRACE)}.",
        )


def added_again(comparison: Comparison) -> Iterator[Consequence]:
    """Name the deleted nodes that their agents or their cluster would add again."""
    deleted = comparison.change.deleted_of(Node)
    with_token = Names(Token.objects.exclude(node="").values_list("node", flat=True) if deleted else ())
    for node in deleted:
        for source in node.sources:
            if source["kind"] == AGENT.name and node.name in with_token:
                text = f"The agent of {node.name} adds it again, unless you stop it or revoke its token."
                yield Consequence("node_returns", text)
            elif (listed_by := kind_of(source).listed_by) and len(source) > 1:
                yield Consequence("node_returns", f"{node.name} comes back for as long as {listed_by} lists it.")

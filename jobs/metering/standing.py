"""The part of history that is not measured: what a node offers, what is booked on it, and what it lends."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from headroom.bulk import batches
from jobs.models import Allocation
from nodes import history
from nodes.history.figures import Figures
from nodes.models import Node, Reading
from nodes.units import Amounts


class Standing(NamedTuple):
    allocatable: Amounts
    allocated: Amounts
    pools: Mapping[str, Amounts | None]

    def figures(self, used: Amounts) -> Figures:
        return history.figures(allocatable=self.allocatable, allocated=self.allocated, used=used, pools=self.pools)


def of_nodes(nodes: Iterable[Node], now: datetime) -> dict[int, Standing]:
    """By node id."""
    nodes = list(nodes)
    booked: dict[int, Amounts] = {}
    for batch in batches(nodes, 2000):
        booked.update(Allocation.objects.filter(pk__in=[n.pk for n in batch]).values_list("pk", "amounts"))
        booked.update(Reading.objects.filter(pk__in=[n.pk for n in batch if n.mirrored]).values_list("pk", "allocated"))
    return {node.pk: Standing(node.allocatable, booked.get(node.pk, {}), {}) for node in nodes}

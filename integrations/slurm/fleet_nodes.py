"""Writes a cluster's nodes into the fleet, beside those of other clusters and those that were there before."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from headroom.common.cards import CardType, model_name
from headroom.common.names import NAME
from headroom.common.samples import MAX_CARDS
from headroom.common.units import CPU, DISK, GPU, MILLI, RAM
from integrations.imports.cluster_nodes import ClusterNodes
from integrations.imports.contents import NodeDocument, NodeEntry, first_few, printable, slug
from integrations.integration import MIB
from integrations.slurm import CLUSTER, SLURM
from integrations.slurm.cluster import DRAINED_STATES, UNREACHABLE_STATES, Cluster, SlurmNode
from integrations.slurm.labels import is_mirrored, labels_of
from jobs.models import Job
from nodes import inventory
from nodes.models import MAX_REASON, Node
from nodes.readings import MirrorState


def owned_by(cluster: str) -> ClusterNodes:
    return ClusterNodes(SLURM.name, cluster, CLUSTER.name)


def write_nodes(cluster: Cluster, *, error: str, now: datetime) -> tuple[Cluster, list[str]]:
    """Write the nodes, and return the cluster with the names that they got, and notes on them."""
    own = owned_by(cluster.name)
    renamed = {name: slug(f"{cluster.name}:{name}", 253) for name in cluster.nodes}
    stored = Node.all_named([*cluster.nodes, *renamed.values()])
    booked = set(Job.objects.filter(origin="", state=Job.State.RUNNING).values_list("node_name", flat=True))
    names = {}
    for name in cluster.nodes:
        node = stored.get(name)
        if node and own.owner_of(node) in (cluster.name, ""):
            continue
        # A node that is only measured here is the same machine. One that is booked here, or another's, is left alone.
        if node and node.sources and not node.mirrored and node.name not in booked and renamed[name] not in stored:
            source = {"kind": SLURM.name, CLUSTER.name: cluster.name}
            inventory.change_node(node=node, sources=[*node.sources, source])
        elif node or renamed[name] in stored or not NAME.match(name):
            names[name] = renamed[name]
    cluster = replace(cluster, node_names=names)
    entries = [
        _entry(cluster, node, stored.get(cluster.node_name(node.name)), error) for node in cluster.nodes.values()
    ]
    _let_go(own, {entry.document["name"].casefold() for entry in entries})
    notes = own.apply(entries, now=now)
    if names:
        notes.append(f"These nodes have another name here, since theirs was taken: {first_few([*names.values()])}.")
    if others := sorted({gres.name for node in cluster.nodes.values() for gres in node.gres} - {"gpu"}):
        notes.append(f"Of the generic resources, only gpu is shown, and not {first_few(others)}.")
    return cluster, notes


def _let_go(own: ClusterNodes, listed: set[str]) -> None:
    """Keep the nodes that have left the cluster but are measured by other sources, as ordinary nodes that drain."""
    for known in own.stored():
        if known.name.casefold() not in listed and len(known.sources) > 1:
            node = Node.objects.get(pk=known.pk)
            inventory.change_node(
                node=node,
                sources=[source for source in node.sources if source["kind"] != SLURM.name],
                labels=_own_labels(node),
                state=Node.State.DRAINING,
                drain_reason=f"It has left the Slurm cluster {own.owner}",
            )


def _own_labels(node: Node | None) -> Mapping[str, str]:
    return {key: value for key, value in node.labels.items() if not is_mirrored(key)} if node else {}


def _entry(cluster: Cluster, node: SlurmNode, stored: Node | None, error: str) -> NodeEntry:
    gpus = [gres for gres in node.gres if gres.name == "gpu"]
    cards = [CardType(model=model_name(gres.model) or "") for gres in gpus for _ in range(min(gres.total, MAX_CARDS))]
    capacity = {CPU: str(node.cpus + node.reserved_cpus), RAM: f"{node.memory}Mi"}
    if node.tmp_disk:
        capacity[DISK] = f"{node.tmp_disk}Mi"
    if gpus:
        capacity[GPU] = str(sum(gres.total for gres in gpus))
    reserved = {CPU: str(node.reserved_cpus), RAM: f"{node.reserved_memory}Mi"}
    closed = node.states & DRAINED_STATES
    reason = " ".join(node.reason.split()) or (f"Slurm has it as {', '.join(sorted(closed))}" if closed else "")
    is_down = bool(node.states & UNREACHABLE_STATES)
    document: NodeDocument = {
        "name": cluster.node_name(node.name),
        "capacity": capacity,
        "reserved": {resource: amount for resource, amount in reserved.items() if amount not in ("0", "0Mi")},
        "labels": {**_own_labels(stored), **labels_of(cluster, node)},
        "state": Node.State.DRAINING if closed else Node.State.OPEN,
        "drain_reason": printable(reason)[:MAX_REASON] if closed else "",
    }
    allocated = {
        CPU: node.allocated_cpus * MILLI,
        RAM: node.allocated_memory * MIB,
        GPU: sum(gres.allocated for gres in gpus) * MILLI,
    }
    if is_down and not closed and node.reason:
        error = f"It is down: {printable(reason)}. {error}"
    taken = [position < gres.allocated for gres in gpus for position in range(min(gres.total, MAX_CARDS))]
    state = MirrorState(
        SLURM.name,
        allocated={resource: amount for resource, amount in allocated.items() if amount},
        allocated_cards=tuple(index for index, is_taken in enumerate(taken) if is_taken),
        ready=not is_down,
        error=error,
    )
    return NodeEntry(document, mirrored=state, card_types=cards if any(cards) else ())

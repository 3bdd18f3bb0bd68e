"""Says why a partition's nodes cannot hold a job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from integrations.slurm.cluster import Partition, SlurmNode
from integrations.slurm.sbatch.allocation import CPU, NODE, NodeOffer, Room, least_share
from integrations.slurm.sbatch.demand import Demand
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.request import BatchRequest
from integrations.slurm.sbatch.script import quoted
from integrations.slurm.wording import tres_words
from policies.rules.reasons import Code
from policies.rules.sentences import counted, listing


def matching_nodes(nodes: Sequence[SlurmNode], request: BatchRequest) -> list[SlurmNode]:
    """Return the nodes that have the features and the layout that the job asks for, and that it does not exclude."""
    constraint = request.constraint
    kinds = {node.features for node in nodes}
    suitable = {features for features in kinds if constraint is None or constraint.matches(features)}
    return [
        node
        for node in nodes
        if node.features in suitable
        and node.name not in request.excluded_nodes
        and node.sockets >= (request.min_sockets or 0)
        and node.cores_per_socket >= (request.min_cores or 0)
        and node.threads_per_core >= (request.threads_per_core or 0)
    ]


def mismatches(partition: Partition, matching: Sequence[SlurmNode], request: BatchRequest) -> Iterator[SlurmFinding]:
    """Yield a reason if no node matches, or if one that the job names does not."""
    selectors = ("constraint", "exclude", "threads-per-core", "sockets-per-node", "cores-per-socket")
    given = [name for name in selectors if name in request.options]
    wanted = listing(f"--{name} {quoted(request.options[name])}" for name in given)
    if not matching:
        fact = f"No node of partition {partition.name} suits {wanted}." if given else f"{partition.name} has no nodes."
        yield SlurmFinding(Code.NO_MATCHING_NODE, fact, option=next(iter(given), ""))
    elif missing := sorted(request.required_nodes - {node.name for node in matching}):
        suits = f" that suits {wanted}" if given else ""
        fact = f"Partition {partition.name} has no node named {listing(map(quoted, missing), 'or')}{suits}."
        yield SlurmFinding(Code.NO_MATCHING_NODE, fact, option="nodelist")


def shortages(
    partition: Partition,
    demand: Demand,
    rooms: Sequence[Room],
    candidates: Sequence[NodeOffer],
    *,
    idle: bool,
) -> list[SlurmFinding]:
    """Return what these rooms lack for a job that they cannot hold, when idle or else now."""
    single = demand.max_nodes == 1
    found = [] if len(candidates) >= demand.min_nodes and not single else _too_small(partition, demand, rooms, idle)
    found = found or [_too_few(partition, demand, candidates, idle)]
    return found if idle else [replace(finding, code=Code.NO_ROOM, lasting=False) for finding in found]


def _too_small(partition: Partition, demand: Demand, rooms: Sequence[Room], idle: bool) -> list[SlurmFinding]:
    """Return a reason for each resource that some nodes lack, with the figures of the one that comes closest."""
    lacking: dict[str, list[tuple[int, int]]] = {}
    shares = {room: least_share(demand, room, 1 if demand.max_nodes == 1 else None) for room in set(rooms)}
    for room in rooms:
        short = {tres: amount for tres, amount in shares[room].items() if amount > room.free(tres)}
        if demand.exclusive and not idle:
            short = {CPU: short[CPU]} if CPU in short else short
        for tres, amount in short.items():
            if not any(other.startswith(f"{tres}:") for other in short):
                lacking.setdefault(tres, []).append((amount, room.free(tres)))
    found = []
    for tres, figures in sorted(lacking.items(), key=lambda item: -len(item[1])):
        needed, most = min(figures, key=lambda pair: pair[0] - pair[1])
        nodes = counted(len(figures), "node")
        have = f"{'has' if len(figures) == 1 else 'have'} at most {tres_words(tres, most)}{'' if idle else ' free'}"
        cap = partition.number("MaxCPUsPerNode") if tres == CPU else None
        capped = f" The partition gives out at most {cap} CPUs of a node (MaxCPUsPerNode)." if cap else ""
        message = (
            f"This job needs {tres_words(tres, needed)} on a node, and {nodes} of partition {partition.name} {have}."
        )
        found.append(SlurmFinding(Code.EXCEEDS_NODE, message + capped, tres, needed, most, nodes=len(figures)))
    return found


def _too_few(partition: Partition, demand: Demand, candidates: Sequence[NodeOffer], idle: bool) -> SlurmFinding:
    usable = min(len(candidates), demand.max_nodes)
    tres, needed, most = NODE, demand.min_nodes, len(candidates)
    if most >= needed:
        tasks = sum(sorted((candidate.offer.tasks for candidate in candidates), reverse=True)[:usable])
        tres, needed, most = CPU, demand.tasks * demand.cpus_per_task, tasks * demand.cpus_per_task
        for wanted in demand.gres:
            gres = sum(sorted((candidate.offer.gres for candidate in candidates), reverse=True)[:usable])
            if wanted.per == "job" and gres < wanted.amount:
                tres, needed, most = wanted.tres, wanted.amount, gres
    where = f"partition {partition.name}" + ("" if tres == NODE else f", on the {counted(usable, 'node')} it may use,")
    message = (
        f"This job needs {tres_words(tres, needed)}, and {where} has room for {most:,}{'' if idle else ' now'}, "
        "given all else that it asks for."
    )
    return SlurmFinding(Code.EXCEEDS_NODE, message, tres, needed, most, nodes=usable)

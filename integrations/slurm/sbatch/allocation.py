"""Chooses a job's nodes and its share of each, as Slurm's select/cons_tres does."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from headroom.common.units import summed
from integrations.slurm.cluster import Cluster, Gres, Partition, SlurmNode, Tres
from integrations.slurm.sbatch.demand import WHOLE_NODE, Demand, usable_memory
from integrations.slurm.sbatch.request import GresRequest

CPU, MEMORY, NODE, TMP_DISK = "cpu", "mem", "node", "tmp"


class Room(NamedTuple):
    """This is what one node has for a job. Nodes with equal rooms are worked out once."""

    cpus: int
    memory: int
    free_cpus: int
    free_memory: int
    threads: int
    step: int
    """CPUs are given out in multiples of this: a thread, a core or a socket."""
    tmp_disk: int
    gres: tuple[Gres, ...]

    def free(self, tres: str) -> int:
        if not tres.startswith("gres/"):
            return {CPU: self.free_cpus, MEMORY: self.free_memory, TMP_DISK: self.tmp_disk}[tres]
        name, _, model = tres.removeprefix("gres/").partition(":")
        return sum(each.total - each.allocated for each in self.gres if each.name == name and model in ("", each.model))


class Offer(NamedTuple):
    """A node could run up to `tasks` tasks, and give up to `gres` of what the job counts over all its nodes."""

    tasks: int
    gres: int


class NodeOffer(NamedTuple):
    node: SlurmNode
    room: Room
    offer: Offer


@dataclass(frozen=True)
class SlurmAllocation:
    shares: dict[str, Tres]
    """This is what the job gets on each node, by the node's name."""
    unplaced_nodes: int = 0
    """A job that has no place would need this many nodes, and its one share is the sum of theirs."""

    @property
    def total(self) -> Counter[str]:
        return Counter(summed([{NODE: self.unplaced_nodes or len(self.shares)}, *self.shares.values()]))

    @property
    def largest_share(self) -> Tres:
        share = max(self.shares.values(), key=lambda share: (share[CPU], share[MEMORY]), default={})
        return {tres: amount // (self.unplaced_nodes or 1) for tres, amount in share.items()}


def rooms_in(cluster: Cluster, partition: Partition, *, idle: bool) -> dict[str, Room]:
    """Return the room on each of a partition's nodes, now or when no job runs."""
    selects = cluster.flags("SelectTypeParameters")
    counts_memory = any(flag.endswith("_memory") for flag in selects)
    by_socket = any(flag.startswith("cr_socket") for flag in selects)
    by_thread = any(flag.startswith("cr_cpu") for flag in selects)
    most_cpus = partition.number("MaxCPUsPerNode")
    rooms = {}
    for node in cluster.partition_nodes[partition.name]:
        threads = max(1, (node.cpus + node.reserved_cpus) // max(1, node.sockets * node.cores_per_socket))
        memory = usable_memory(node)
        rooms[node.name] = Room(
            cpus=node.cpus,
            memory=memory,
            free_cpus=max(0, min(node.cpus, most_cpus or node.cpus) - (0 if idle else node.allocated_cpus)),
            free_memory=max(0, memory - (node.allocated_memory if counts_memory and not idle else 0)),
            threads=threads,
            step=1 if by_thread else threads * (node.cores_per_socket if by_socket else 1),
            tmp_disk=node.tmp_disk,
            gres=tuple(each._replace(allocated=0) for each in node.gres) if idle else node.gres,
        )
    return rooms


def share_of(demand: Demand, room: Room, tasks: int, job_gres: int, min_cpus: int = 0) -> Tres:
    """Return what a node gives for this many tasks, and this much of what the job counts over all its nodes."""
    share: Counter[str] = Counter()
    for wanted in demand.gres:
        amount = {"node": wanted.amount, "task": wanted.amount * tasks, "job": job_gres}[wanted.per]
        share[wanted.tres] = max(share[wanted.tres], amount)
    for name in {wanted.name for wanted in demand.gres}:
        by_model = sum(amount for tres, amount in share.items() if tres.startswith(f"gres/{name}:"))
        share[f"gres/{name}"] = max(share[f"gres/{name}"], by_model)
    gpus = share["gres/gpu"]
    threads = min(room.threads, demand.threads_per_core or room.threads)
    cpus = max(tasks * demand.cpus_per_task, gpus * demand.cpus_per_gpu, min_cpus)
    if demand.tasks_per_core == 1:
        cpus = max(cpus, max(tasks, cpus // demand.cpus_per_task) * _round_up(demand.cpus_per_task, threads))
    if threads < room.threads:
        cpus = _round_up(cpus, threads) // threads * room.threads
    share[CPU] = _round_up(cpus, room.step)
    if demand.exclusive:
        share[CPU] = max(share[CPU], room.cpus)
        share |= Counter(_all_gres(room))
    if demand.memory_per_gpu:
        share[MEMORY] = demand.memory_per_gpu * share["gres/gpu"]
    elif demand.memory_per_cpu:
        share[MEMORY] = demand.memory_per_cpu * share[CPU] * threads // room.threads
    else:
        share[MEMORY] = room.memory if demand.memory == WHOLE_NODE else demand.memory or 0
    if demand.tmp_disk:
        share[TMP_DISK] = demand.tmp_disk
    return share


def least_share(demand: Demand, room: Room, nodes: int | None = None) -> Tres:
    """Return the least that any node of the job must give, or that one must give if it has only this many."""
    tasks = -(-demand.tasks_on(nodes) // nodes) if nodes else demand.tasks_per_node or 1
    gres = -(-demand.job_gres.amount // nodes) if nodes else 1
    return share_of(demand, room, tasks, gres, demand.min_cpus)


def candidates_among(demand: Demand, nodes: Sequence[SlurmNode], rooms: dict[str, Room]) -> list[NodeOffer]:
    """Return the nodes that have room for at least the job's least share."""
    offers = {room: _offer(demand, room) for room in {rooms[node.name] for node in nodes}}
    return [NodeOffer(node, rooms[node.name], offer) for node in nodes if (offer := offers[rooms[node.name]])]


def allocate(demand: Demand, candidates: Sequence[NodeOffer], required: frozenset[str]) -> SlurmAllocation | None:
    """Return what Slurm would give the job on these nodes, or None if they cannot hold it."""
    named = [candidate for candidate in candidates if candidate.node.name in required]
    others = [candidate for candidate in candidates if candidate.node.name not in required]
    if len(named) < len(required):
        return None
    for order in _orders(demand, others):
        if chosen := _first_sufficient(demand, named, order):
            return _distribute(demand, chosen)
    return None


def _orders(demand: Demand, candidates: list[NodeOffer]) -> Iterator[list[NodeOffer]]:
    """Yield the orders in which Slurm tries nodes: the tightest single one, then as listed, then the largest first."""
    for weight in sorted({candidate.node.weight for candidate in candidates}):
        light = sorted((each for each in candidates if each.node.weight <= weight), key=lambda each: each.node.weight)
        if demand.preferred_nodes == 1:
            alone = [each for each in light if _suffice(demand, 1, each.offer.tasks, each.offer.gres)]
            yield sorted(alone, key=lambda each: (each.node.weight, _usable_cpus(demand, each)))
        yield light
        yield sorted(light, key=lambda each: each.offer, reverse=True)
        yield sorted(light, key=lambda each: each.offer[::-1], reverse=True)
    yield []


def _usable_cpus(demand: Demand, candidate: NodeOffer) -> int:
    if demand.gres and demand.tasks > 1:
        return demand.tasks * demand.cpus_per_task
    cpus = candidate.room.free_cpus
    if demand.memory_per_cpu:
        cpus = min(cpus, candidate.room.free_memory // demand.memory_per_cpu)
    return cpus - cpus % demand.cpus_per_task


def _first_sufficient(demand: Demand, named: list[NodeOffer], order: list[NodeOffer]) -> list[NodeOffer] | None:
    chosen = list(named)
    tasks = sum(candidate.offer.tasks for candidate in named)
    gres = sum(candidate.offer.gres for candidate in named)
    for candidate in order[: demand.max_nodes - len(named)]:
        if len(chosen) >= demand.preferred_nodes and _suffice(demand, len(chosen), tasks, gres):
            break
        chosen.append(candidate)
        tasks += candidate.offer.tasks
        gres += candidate.offer.gres
    return chosen if _suffice(demand, len(chosen), tasks, gres) else None


def _suffice(demand: Demand, nodes: int, tasks: int, gres: int) -> bool:
    return nodes >= demand.min_nodes and tasks >= demand.tasks and gres >= demand.job_gres.amount


def _distribute(demand: Demand, chosen: list[NodeOffer]) -> SlurmAllocation:
    gres = _fill([each.offer.gres for each in chosen], demand.job_gres.amount)
    # Slurm makes up a node's least CPUs with whole tasks, and drops what is left over.
    stated = replace(demand, cpus_per_gpu=0)
    if demand.tasks_per_node:
        stated = stated if demand.job_gres.amount and (demand.added_cpus or len(chosen) > 1) else demand
        parts = [(demand.tasks_per_node, demand.min_cpus)] * len(chosen)
    elif demand.tasks_are_fixed:
        stated = demand
        parts = [(demand.tasks, 0)]
    else:
        parts = _spread(demand, chosen)
        stated = replace(stated, cpus_per_task=demand.cpus_per_task if demand.tasks_per_core == 1 else 1)
    return SlurmAllocation(
        {
            candidate.node.name: share_of(stated, candidate.room, tasks, node_gres, cpus)
            for candidate, (tasks, cpus), node_gres in zip(chosen, parts, gres, strict=True)
        }
    )


def _spread(demand: Demand, chosen: list[NodeOffer]) -> list[tuple[int, int]]:
    """Return each node's tasks and CPUs.

    Slurm first sets CPUs aside on each node, the most on the first. It counts all the CPUs that the job needs as
    tasks, and deals those out a core at a time. A task that finds no CPUs set aside for it gets none.
    """
    per_task = demand.cpus_per_task
    gpus = sum(demand.total(wanted, len(chosen)) for wanted in demand.gres if wanted.name == "gpu")
    left = max(demand.tasks_on(len(chosen)) * per_task, gpus * demand.cpus_per_gpu)
    undealt = max(left, len(chosen) * demand.min_cpus) // per_task - len(chosen)
    set_aside = []
    for later, (_, room, offer) in zip(range(len(chosen) - 1, -1, -1), chosen, strict=True):
        wanted_here = max(left - later * min(room.threads, demand.threads_per_core or room.threads), demand.min_cpus)
        set_aside.append(min(wanted_here, offer.tasks * per_task))
        left -= set_aside[-1]
    tasks = [1] * len(chosen)
    for most in ([cpus // per_task for cpus in set_aside], [each.offer.tasks for each in chosen]):
        while undealt > 0 and (open_nodes := [node for node, count in enumerate(tasks) if count < most[node]]):
            for node in open_nodes:
                per_core = max(1, chosen[node].room.step // per_task)
                dealt = min(undealt, most[node] - tasks[node], per_core - tasks[node] % per_core)
                tasks[node] += dealt
                undealt -= dealt
    cpus = [min(count * per_task, most) for count, most in zip(tasks, set_aside, strict=True)]
    if any(wanted.per == "task" for wanted in demand.gres):
        tasks = _fill(tasks, demand.tasks)
    elif demand.tasks_per_core != 1:
        tasks = [1] * len(chosen)
    return list(zip(tasks, cpus, strict=True))


def _fill(most: list[int], total: int) -> list[int]:
    """Return each node's part of a total. Each gets one, and the first nodes take all the rest that they can."""
    left = total - len(most)
    parts = []
    for ceiling in most:
        extra = max(0, min(left, ceiling - 1))
        parts.append(1 + extra)
        left -= extra
    return parts


def _offer(demand: Demand, room: Room) -> Offer | None:
    def fits(tasks: int, gres: int) -> bool:
        share = share_of(demand, room, tasks, gres, demand.min_cpus)
        return all(amount <= room.free(tres) for tres, amount in share.items())

    least = demand.tasks_per_node or 1
    if not fits(least, 1):
        return None
    return Offer(
        demand.tasks_per_node or _most(lambda tasks: fits(tasks, 1), room.cpus),
        _most(lambda gres: fits(least, gres), room.free(demand.job_gres.tres)) if demand.job_gres.amount else 0,
    )


def _most(fits: Callable[[int], bool], ceiling: int) -> int:
    return bisect_left(range(1, ceiling + 1), True, key=lambda count: not fits(count))


def _all_gres(room: Room) -> Tres:
    """Return all of a node's generic resources, each under its name alone and with its model."""
    return summed(
        {f"gres/{each.name}": each.total, GresRequest(each.name, each.model, 0, "").tres: each.total}
        for each in room.gres
    )


def _round_up(amount: int, step: int) -> int:
    return -(-amount // step) * step

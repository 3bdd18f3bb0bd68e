"""Foretells what Slurm does with a request. It reads no database and no clock."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from integrations.slurm.cluster import UNLIMITED, WALL, Cluster, Partition, SlurmNode, Tres
from integrations.slurm.limits import Limit, binding_limits, memory_setting
from integrations.slurm.sbatch.access import Access
from integrations.slurm.sbatch.allocation import (
    CPU,
    MEMORY,
    NODE,
    NodeOffer,
    Room,
    SlurmAllocation,
    allocate,
    candidates_among,
    least_share,
    rooms_in,
)
from integrations.slurm.sbatch.demand import ANY_NUMBER, Demand, demand_in
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.limit_checks import broken_limits, used_up_limits
from integrations.slurm.sbatch.request import BatchRequest
from integrations.slurm.sbatch.script import quoted
from integrations.slurm.sbatch.shortages import matching_nodes, mismatches, shortages
from integrations.slurm.wording import tres_words
from jobs.scheduler.records import Verdict
from policies.rules.kinds.bounds import ABOVE_MAX, BELOW_MIN
from policies.rules.reasons import Code
from policies.rules.sentences import counted, listing


@dataclass(frozen=True)
class SlurmForecast:
    """This is what becomes of a job. One that Slurm cannot place has the allocation that it would need."""

    reasons: list[SlurmFinding]
    warnings: list[SlurmFinding] = field(default_factory=list)
    access: Access | None = None
    demand: Demand | None = None
    allocation: SlurmAllocation = field(default_factory=lambda: SlurmAllocation({}))
    seconds: int = UNLIMITED
    nodes: Sequence[SlurmNode] = ()
    """These could each be one of the job's nodes: now if it fits, and else when they are idle."""
    own_reasons: list[SlurmFinding] = field(default_factory=list)
    own_warnings: list[SlurmFinding] = field(default_factory=list)
    """`own_reasons` and `own_warnings` are the part of `reasons` and `warnings` that Headroom's own policies give."""

    @property
    def verdict(self) -> Verdict:
        if not self.reasons:
            return Verdict.FITS
        return Verdict.REFUSED if any(reason.lasting for reason in self.reasons) else Verdict.WAITS


OwnPolicies = Callable[[SlurmForecast], tuple[list[SlurmFinding], list[SlurmFinding]]]
"""This returns the reasons and the warnings that Headroom's own policies give a job that Slurm can place."""


class Forecaster:
    """Foretells one user's requests on one cluster. Without a user, it leaves out the limits of associations."""

    def __init__(self, cluster: Cluster, user: str, own_policies: OwnPolicies) -> None:
        self.cluster = cluster
        self.user = user
        self._own_policies = own_policies
        self._rooms = cache(lambda name, idle: rooms_in(cluster, cluster.partitions[name], idle=idle))

    def forecast(self, request: BatchRequest, *, idle: bool = False) -> SlurmForecast:
        """Return the outcome in the best of the job's partitions. With `idle`, only lasting reasons are sought."""
        cluster = self.cluster
        if unknown := [name for name in request.partitions if name not in cluster.partitions]:
            fact = f"Slurm has no partition {quoted(unknown[0])}. It has {listing(cluster.partitions)}."
            return SlurmForecast([SlurmFinding(Code.NO_MATCHING_NODE, fact, option="partition")])
        partitions = [cluster.partitions[name] for name in request.partitions]
        if not (partitions := partitions or list(filter(None, [cluster.default_partition]))):
            return SlurmForecast(
                [SlurmFinding(Code.NO_MATCHING_NODE, "Slurm has no default partition. Name one with -p.")]
            )
        partitions.sort(key=lambda partition: -(partition.number("PriorityTier") or 0))
        outcomes = [self._in_partition(partition, request, idle) for partition in partitions]
        best = min(outcomes, key=lambda outcome: list(Verdict).index(outcome.verdict))
        others = [reason for outcome in outcomes if outcome.verdict == best.verdict for reason in outcome.reasons]
        reasons = [*self._rejections(request, partitions), *others]
        return replace(best, reasons=sorted(dict.fromkeys(reasons), key=lambda reason: not reason.lasting))

    def _rejections(self, request: BatchRequest, partitions: list[Partition]) -> Iterator[SlurmFinding]:
        """Yield why sbatch rejects the job, whichever partition could run it."""
        for kept, dropped in request.conflicts():
            yield SlurmFinding(Code.NOT_ALLOWED, f"sbatch does not take --{kept} with --{dropped}.", option=dropped)
        size = self.cluster.config.get("MaxArraySize", "")
        if request.array and size.isdecimal() and request.array.last_index >= int(size):
            fact = f"An array's indexes are below {int(size):,} (MaxArraySize), and this one's reach"
            last = request.array.last_index
            yield SlurmFinding(ABOVE_MAX, f"{fact} {last:,}.", "jobs", last + 1, int(size))
        if unknown := sorted(request.excluded_nodes - self.cluster.nodes.keys()):
            yield SlurmFinding(Code.NO_MATCHING_NODE, f"Slurm has no node {quoted(unknown[0])}.", option="exclude")
        if request.constraint:
            known = frozenset().union(*{node.features for node in self.cluster.nodes.values()})
            for feature in sorted(request.constraint.features - known)[:5]:
                fact = f"No node has the feature {quoted(feature)}."
                yield SlurmFinding(Code.NO_MATCHING_NODE, fact, option="constraint")
        if len(partitions) > 1 and self.cluster.config.get("EnforcePartLimits") == "ALL":
            for partition in partitions:
                outcome = self._when_idle(Access.of(self.cluster, partition, self.user, request), request)
                for reason in outcome.reasons:
                    if reason.code != Code.NO_MATCHING_NODE and reason.message.startswith("Partition"):
                        words = f"{reason.message} It must suit all its partitions (EnforcePartLimits=ALL)."
                        yield replace(reason, message=words)

    def _in_partition(self, partition: Partition, request: BatchRequest, idle: bool) -> SlurmForecast:
        outcome = self._when_idle(Access.of(self.cluster, partition, self.user, request), request)
        if outcome.nodes:
            own_reasons, own_warnings = self._own_policies(outcome)
            outcome = replace(
                outcome,
                reasons=outcome.reasons + own_reasons,
                warnings=outcome.warnings + own_warnings,
                own_reasons=own_reasons,
                own_warnings=own_warnings,
            )
        return outcome if idle or outcome.reasons else self._now(outcome, request)

    def _limits(self, access: Access) -> list[Limit]:
        return binding_limits(self.cluster, access.partition, access.qos, access.association)

    def _when_idle(self, access: Access, request: BatchRequest) -> SlurmForecast:
        """Return the outcome if no job ran and every node were open."""
        cluster = self.cluster
        partition = access.partition
        limits = self._limits(access)
        node_limits = [each.amount for each in limits if each.tres == NODE and _caps_a_job(each)]
        demand = demand_in(cluster, partition, request, min(node_limits, default=ANY_NUMBER))
        seconds, seconds_from = _time_limit(cluster, partition, limits, request)
        members = cluster.partition_nodes[partition.name]
        matching = matching_nodes(members, request)
        rooms = self._rooms(partition.name, True)
        candidates = candidates_among(demand, matching, rooms)
        placed = allocate(demand, candidates, request.required_nodes)
        allocation = placed or _needed(demand, [rooms[node.name] for node in matching or members])
        reasons = [*access.denials(request), *access.partition_denials(request), *_too_few_gres(demand, request)]
        for reason in broken_limits(cluster, limits, _counted(allocation), seconds, array_tasks=_jobs(request)):
            reasons.append(replace(reason, message=reason.message + seconds_from) if reason.tres == WALL else reason)
        if request.nodes and _checks_at_once(cluster) and request.nodes[0] < len(allocation.shares):
            reasons += broken_limits(
                cluster, [each for each in limits if each.name == "MinNodes"], {NODE: request.nodes[0]}, 0
            )
        reasons += _over_max_memory(cluster, partition, allocation)
        if not placed:
            reasons += list(mismatches(partition, matching, request)) or self._shortages(
                partition, demand, request, matching, idle=True
            )
        nodes = [candidate.node for candidate in candidates] if placed else []
        return SlurmForecast(reasons, list(_notes(access, demand, request)), access, demand, allocation, seconds, nodes)

    def _now(self, outcome: SlurmForecast, request: BatchRequest) -> SlurmForecast:
        """Return the outcome beside today's jobs, for a job that could run on the idle cluster."""
        access = outcome.access
        demand = outcome.demand
        assert access and demand
        partition = access.partition
        open_nodes = [node for node in outcome.nodes if node.takes_jobs]
        candidates = candidates_among(demand, open_nodes, self._rooms(partition.name, False))
        placed = allocate(demand, candidates, request.required_nodes)
        tres = _counted(placed or outcome.allocation)
        limits = self._limits(access)
        # The nodes that are free may be larger than those that the job gets on the idle cluster.
        too_large = broken_limits(self.cluster, limits, tres, outcome.seconds)
        reasons = [replace(reason, lasting=False) for reason in too_large]
        reasons = reasons or list(
            used_up_limits(
                self.cluster,
                limits,
                tres,
                user=access.user,
                account=access.account,
                nodes=(placed or outcome.allocation).shares,
                array_tasks=_jobs(request),
            )
        )
        if not placed:
            if open_nodes:
                reasons += self._shortages(partition, demand, request, open_nodes, idle=False)
            if closed := len(outcome.nodes) - len(open_nodes):
                fact = f"{counted(closed, 'node')} that could run it {'is' if closed == 1 else 'are'} drained or down."
                reasons.append(SlurmFinding(Code.NODE_DRAINING, fact, nodes=closed, lasting=False))
        if partition.state == "DOWN":
            fact = f"Partition {partition.name} starts no jobs for now (State=DOWN)."
            reasons.append(SlurmFinding(Code.NODE_DRAINING, fact, lasting=False))
        if "hold" in request.options:
            reasons.append(SlurmFinding(Code.NOT_ALLOWED, "With --hold, it waits until you release it.", lasting=False))
        warnings = outcome.warnings + ([] if reasons else list(_jobs_ahead(self.cluster, partition)))
        if reasons or not placed:
            return replace(outcome, reasons=reasons, warnings=warnings)
        return replace(outcome, warnings=warnings, allocation=placed, nodes=[each.node for each in candidates])

    def _shortages(
        self, partition: Partition, demand: Demand, request: BatchRequest, nodes: Sequence[SlurmNode], *, idle: bool
    ) -> list[SlurmFinding]:
        rooms = self._rooms(partition.name, idle)
        candidates: list[NodeOffer] = candidates_among(demand, nodes, rooms)
        unfit = request.required_nodes - {candidate.node.name for candidate in candidates}
        if named := [rooms[node.name] for node in nodes if node.name in unfit]:
            found = shortages(partition, demand, named, [], idle=idle)
            return [replace(reason, option="nodelist") for reason in found]
        if unfit:
            return []
        return shortages(partition, demand, [rooms[node.name] for node in nodes], candidates, idle=idle)


def _caps_a_job(limit: Limit) -> bool:
    return not limit.name.startswith("Min") and "Mins" not in limit.name


def _checks_at_once(cluster: Cluster) -> bool:
    """Return whether sbatch itself holds the options, as they were typed, against the partition's limits."""
    return cluster.config.get("EnforcePartLimits", "NO") != "NO"


def _jobs(request: BatchRequest) -> int:
    return request.array.tasks if request.array else 1


def _time_limit(cluster: Cluster, partition: Partition, limits: list[Limit], request: BatchRequest) -> tuple[int, str]:
    """Return the job's time limit, and a sentence on where it comes from if the job states none."""
    walls = [limit for limit in limits if limit.tres == WALL and not limit.adds_up]
    if request.time:
        if _checks_at_once(cluster) and request.time > (partition.max_time or UNLIMITED):
            return request.time, ""
        longest = min((limit.amount for limit in walls), default=UNLIMITED)
        return max(request.min_time or request.time, min(request.time, longest)), ""
    if partition.default_time:
        return partition.default_time, f" That is the DefaultTime of partition {partition.name}."
    # Slurm gives the job all that its QOS or association allows, even where the partition allows less.
    for limit in sorted(walls, key=lambda limit: limit.holder.kind == "partition"):
        return limit.amount, f" Without --time, it gets the {limit.name} of {limit.holder}."
    return partition.max_time or UNLIMITED, ""


def _counted(allocation: SlurmAllocation) -> Tres:
    """Return what Slurm holds against its limits. `billing` is the CPUs, unless the partition weighs resources."""
    total = allocation.total
    return {"billing": total[CPU]} | total


def _needed(demand: Demand, rooms: Sequence[Room]) -> SlurmAllocation:
    """Return what a job that has no place would take, on the fewest nodes like the largest of these."""
    if not rooms:
        return SlurmAllocation({})
    room = max(rooms, key=lambda room: (room.cpus, room.memory))
    nodes = demand.min_nodes
    total = Counter({tres: amount * nodes for tres, amount in least_share(demand, room, nodes).items()})
    for wanted in demand.gres:
        if wanted.per == "job":
            total[wanted.tres] = total[f"gres/{wanted.name}"] = wanted.amount
    return SlurmAllocation({"": total}, nodes)


def _too_few_gres(demand: Demand, request: BatchRequest) -> Iterator[SlurmFinding]:
    for wanted in demand.gres:
        if wanted.per == "job" and request.nodes and wanted.amount < demand.min_nodes:
            fact = f"Each node needs a GPU, and this job asks for {wanted.amount} on {demand.min_nodes} nodes."
            yield SlurmFinding(BELOW_MIN, fact, NODE, demand.min_nodes, wanted.amount)
        if wanted.per == "task" and not (request.tasks or request.tasks_per_node or "gpus" in request.options):
            yield SlurmFinding(Code.NOT_ALLOWED, "--gpus-per-task needs --ntasks or --gpus.", option="gpus-per-task")


def _over_max_memory(cluster: Cluster, partition: Partition, allocation: SlurmAllocation) -> Iterator[SlurmFinding]:
    most = memory_setting(cluster, partition, "MaxMem")
    if most and most.name == "MaxMemPerNode" and (asked := allocation.largest_share.get(MEMORY, 0)) > most.amount:
        fact = f"Partition {partition.name} allows a job at most {tres_words(MEMORY, most.amount)} on each node"
        words = f"{fact} (MaxMemPerNode), and this one takes {tres_words(MEMORY, asked)}."
        yield SlurmFinding(ABOVE_MAX, words, MEMORY, asked, most.amount)


def _notes(access: Access, demand: Demand, request: BatchRequest) -> Iterator[SlurmFinding]:
    """Yield what a user would not expect, and what the forecast cannot know."""
    partition = access.partition
    if demand.added_cpus:
        yield SlurmFinding(Code.CPUS_ADDED, f"Slurm raises the CPUs for this much memory: {demand.added_cpus}.", CPU)
    if request.constraint and request.constraint.relates_nodes:
        yield SlurmFinding(
            Code.NOT_UNDERSTOOD, "Headroom does not take counts and [brackets] in --constraint into account."
        )
    if groups := partition.names("AllowGroups"):
        which = f"the Unix group {listing(sorted(groups), 'or')}" if access.user else "some Unix group"
        fact = f"Partition {partition.name} is only for {which} (AllowGroups)"
        yield SlurmFinding(Code.NOT_UNDERSTOOD, f"{fact}, and Headroom cannot tell who is in it.")


def _jobs_ahead(cluster: Cluster, partition: Partition) -> Iterator[SlurmFinding]:
    if ahead := sum(row.eligible for row in cluster.usage if partition.name in row.partition.split(",")):
        fact = f"Partition {partition.name} has {counted(ahead, 'job')} waiting for room, which may get it first."
        yield SlurmFinding(Code.HELD_FOR_EARLIER_JOB, fact, lasting=False)

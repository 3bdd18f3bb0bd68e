"""Completes a request as Slurm does in one partition: with defaults, and with the CPUs that its memory calls for."""

from dataclasses import dataclass, replace
from functools import cached_property

from integrations.slurm.cluster import Cluster, Partition, SlurmNode
from integrations.slurm.limits import memory_setting
from integrations.slurm.sbatch.request import BatchRequest, GresRequest

ANY_NUMBER = 10**7
WHOLE_NODE = 0
"""This is `--mem=0`, which asks for all the memory of each node."""


@dataclass(frozen=True)
class Demand:
    """This is what a job needs of its nodes. It has at most one of the three kinds of memory."""

    min_nodes: int
    max_nodes: int
    preferred_nodes: int
    tasks: int
    """The job runs at least this many tasks, and on each node at least `tasks_per_node` or else one."""
    tasks_per_node: int | None
    cpus_per_task: int
    cpus_per_gpu: int
    min_cpus: int
    """Each of the job's nodes must have this many CPUs free."""
    memory: int | None
    memory_per_cpu: int | None
    memory_per_gpu: int | None
    tmp_disk: int
    gres: tuple[GresRequest, ...]
    exclusive: bool
    threads_per_core: int | None
    tasks_per_core: int | None
    tasks_are_fixed: bool
    """Slurm adds no tasks to make up `min_cpus`, as in a job with GPUs and `-N 1 -n 6`."""
    added_cpus: str = ""
    """This says why the job gets more CPUs than it asks for, if its memory is the cause."""

    @cached_property
    def job_gres(self) -> GresRequest:
        """Return what the job counts over all its nodes. Its amount is 0 if there is no such thing."""
        return next((wanted for wanted in self.gres if wanted.per == "job"), GresRequest("gpu", "", 0, "job"))

    def total(self, wanted: GresRequest, nodes: int) -> int:
        """Return how much of a generic resource the job takes on this many nodes together."""
        return wanted.amount * {"job": 1, "node": nodes, "task": self.tasks_on(nodes)}[wanted.per]

    def tasks_on(self, nodes: int) -> int:
        return max(self.tasks, nodes * (self.tasks_per_node or 1))


def usable_memory(node: SlurmNode) -> int:
    return node.memory - node.reserved_memory


def demand_in(cluster: Cluster, partition: Partition, request: BatchRequest, node_limit: int = ANY_NUMBER) -> Demand:
    """Return the job's demand. Slurm keeps a job that leaves its nodes open within `node_limit`."""
    gpus = [wanted for wanted in request.gres if wanted.name == "gpu"]
    tasks = _tasks(request, gpus)
    min_nodes, max_nodes = _node_range(partition, request, tasks)
    max_nodes = max(min_nodes, min(max_nodes, node_limit))
    # A job with a range of nodes gets as many as are free, unless it counts its GPUs over them or asks for few.
    takes_fewest = any(wanted.per != "node" for wanted in gpus) or "use-min-nodes" in request.options
    cpus_per_task = request.cpus_per_task or 1
    cpus_per_gpu = request.cpus_per_gpu or (0 if request.cpus_per_task else _per_gpu(cluster, partition, "Cpu"))
    if gpus_per_task := sum(wanted.amount for wanted in gpus if wanted.per == "task"):
        cpus_per_task = max(cpus_per_task, gpus_per_task * cpus_per_gpu)
    # Beside --ntasks, --ntasks-per-node is only the most that a node runs, but each node must have room for them.
    min_cpus = max(request.min_cpus or 1, cpus_per_task * (request.tasks_per_node or 1))
    one_task_per_core = "cr_one_task_per_core" in cluster.flags("SelectTypeParameters")
    demand = Demand(
        min_nodes=min_nodes,
        max_nodes=max_nodes,
        preferred_nodes=max_nodes if request.nodes and not takes_fewest else min_nodes,
        tasks=1 if "overcommit" in request.options else tasks or 1,
        tasks_per_node=None if "overcommit" in request.options else request.tasks_per_node,
        cpus_per_task=cpus_per_task,
        cpus_per_gpu=cpus_per_gpu if gpus else 0,
        min_cpus=min_cpus,
        memory=request.memory,
        memory_per_cpu=request.memory_per_cpu,
        memory_per_gpu=request.memory_per_gpu if gpus else None,
        tmp_disk=request.tmp_disk or 0,
        gres=request.gres,
        exclusive=_is_exclusive(cluster, partition, request),
        threads_per_core=request.threads_per_core,
        tasks_are_fixed=bool(request.gres and request.tasks and request.nodes == (1, 1) and not request.min_cpus),
        tasks_per_core=request.tasks_per_core or (1 if one_task_per_core else None),
    )
    return _within_max_memory(cluster, partition, _with_default_memory(cluster, partition, demand))


def _tasks(request: BatchRequest, gpus: list[GresRequest]) -> int | None:
    if request.tasks or not gpus:
        return request.tasks
    nodes = request.nodes[0] if request.nodes else 1
    totals = {each.per: each.amount * (nodes if each.per == "node" else 1) for each in gpus}
    if request.tasks_per_gpu:
        return request.tasks_per_gpu * max(totals.values())
    if "task" in totals and "job" in totals:
        return totals["job"] // totals["task"]
    return None


def _node_range(partition: Partition, request: BatchRequest, tasks: int | None) -> tuple[int, int]:
    least, most = request.nodes or (partition.number("MinNodes") or 1, ANY_NUMBER)
    least = max(least, len(request.required_nodes))
    if tasks:
        if request.nodes:
            least = min(least, tasks)
        most = min(most, tasks)
        if request.tasks_per_node and not request.nodes:
            least = most = max(least, -(-tasks // request.tasks_per_node))
    for wanted in request.gres:
        if wanted.per == "job":
            most = min(most, wanted.amount)
    return least, most


def _is_exclusive(cluster: Cluster, partition: Partition, request: BatchRequest) -> bool:
    return (
        request.options.get("exclusive") in ("", "exclusive", "topo")
        or partition.settings.get("OverSubscribe") == "EXCLUSIVE"
        or cluster.config.get("SelectType") == "select/linear"
    )


def _per_gpu(cluster: Cluster, partition: Partition, resource: str) -> int:
    """Return DefCpuPerGPU or DefMemPerGPU, or 0 if it is not set."""
    for settings in (partition.settings, cluster.config):
        for item in settings.get("JobDefaults", "").split(","):
            name, _, amount = item.partition("=")
            if name == f"Def{resource}PerGPU" and amount.isdecimal():
                return int(amount)
    return 0


def _with_default_memory(cluster: Cluster, partition: Partition, demand: Demand) -> Demand:
    if demand.memory_per_cpu == 0:
        return replace(demand, memory=WHOLE_NODE, memory_per_cpu=None)
    if demand.memory is not None or demand.memory_per_cpu or demand.memory_per_gpu:
        return demand
    if any(wanted.name == "gpu" for wanted in demand.gres) and (per_gpu := _per_gpu(cluster, partition, "Mem")):
        return replace(demand, memory_per_gpu=per_gpu)
    default = memory_setting(cluster, partition, "DefMem") or memory_setting(cluster, partition, "MaxMem")
    if default and default.name.endswith("PerCPU"):
        return replace(demand, memory_per_cpu=default.amount)
    return replace(demand, memory=default.amount if default else WHOLE_NODE)


def _within_max_memory(cluster: Cluster, partition: Partition, demand: Demand) -> Demand:
    """Return the demand with the CPUs that Slurm adds to keep it within MaxMemPerCPU."""
    most = memory_setting(cluster, partition, "MaxMem")
    nodes = cluster.partition_nodes[partition.name]
    if not (most and most.name == "MaxMemPerCPU" and nodes):
        return demand
    cause = f"partition {partition.name} gives at most {most.amount:,} MiB for each CPU (MaxMemPerCPU)"
    if demand.memory_per_cpu and demand.memory_per_cpu > most.amount:
        factor = -(-demand.memory_per_cpu // most.amount)
        per_task = demand.cpus_per_task * factor
        # Seen on 22.05: with --ntasks, the last node may get fewer CPUs than a task now has.
        whole_tasks = demand.tasks == 1 or (demand.gres and demand.cpus_per_task > 1)
        return replace(
            demand,
            cpus_per_task=per_task,
            min_cpus=max(demand.min_cpus, per_task) if whole_tasks else demand.min_cpus,
            memory_per_cpu=-(-demand.memory_per_cpu // factor),
            added_cpus=cause,
        )
    if demand.memory is None:
        return demand
    # Slurm takes the partition's first node for the size of a whole one.
    needed = -(-(demand.memory or usable_memory(nodes[0])) // most.amount)
    if needed <= demand.min_cpus:
        return demand
    if demand.tasks_per_node and demand.cpus_per_task == 1:
        needed += -needed % demand.tasks_per_node
    return replace(demand, min_cpus=needed, added_cpus=cause)

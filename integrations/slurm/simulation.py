"""Plays a small cluster for the demo, by printing what Slurm's commands would."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from headroom.common.slurm import COMMANDS, FIELD_END
from integrations.slurm.mirror import AgentReport, accounting_window, apply_report

NAME = "campus"
HOUR = 3600
CONFIG = f"""ClusterName = {NAME}
AccountingStorageEnforce = associations,limits,qos
AccountingStorageType = accounting_storage/slurmdbd
AccountingStorageTRES = cpu,mem,node,gres/gpu
SelectType = select/cons_tres
SelectTypeParameters = CR_CORE_MEMORY
"""
PARTITIONS = """PartitionName=cpu Default=YES MaxTime=2-00:00:00 DefaultTime=04:00:00 DefMemPerCPU=2048 State=UP
PartitionName=gpu Default=NO MaxTime=1-00:00:00 DefMemPerCPU=4096 MaxMemPerCPU=16384 State=UP
"""
NODES = {"hpc-1": ("cpu", 64, 256, 0), "hpc-2": ("cpu", 64, 256, 0), "hpc-3": ("gpu", 32, 512, 4)}
"""Each node has a partition, CPUs, GiB and cards."""
QOS = [{"Name": "normal", "MaxTRESPerJob": "cpu=96", "MaxTRESPerUser": "gres/gpu=3", "MaxSubmitJobsPerUser": "500"}]
USERS = {"data-1": "data", "vision-1": "vision", "speech-1": "speech"}


class RepeatedJob(NamedTuple):
    """A job is submitted anew every `hours`. It then runs for as long, or waits if it has a `reason`."""

    name: str
    user: str
    hours: int
    nodes: tuple[str, ...]
    cpus: int
    gib: int
    gpus: int = 0
    reason: str = ""
    tasks: str = ""


WORKLOAD = (
    RepeatedJob("dedupe", "data-1", 6, ("hpc-1", "hpc-2"), 80, 320),
    RepeatedJob("segment", "vision-1", 8, ("hpc-3",), 16, 128, 2),
    RepeatedJob("segment-sweep", "vision-1", 8, ("hpc-3",), 8, 64, 2, "QOSMaxGRESPerUser", "1-12"),
    RepeatedJob("align", "speech-1", 24, ("hpc-1", "hpc-2"), 128, 256, reason="QOSMaxCpuPerJobLimit"),
)


def printed(command: str, rows: Iterable[Mapping[str, object]]) -> str:
    """Return a table as an agent pushes it."""
    columns = COMMANDS[command].columns
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    return "".join("".join(f"{field}{FIELD_END}" for field in line) + "\n" for line in lines)


def advance(*, now: datetime) -> None:
    at = int(now.timestamp())
    since = at - accounting_window(NAME, now)["since"]
    accounts = [{"Account": account, "ParentName": "root", "QOS": "normal"} for account in USERS.values()]
    members = [{"Account": account, "User": user, "QOS": "normal"} for user, account in USERS.items()]
    outputs = {
        "config": CONFIG,
        "partitions": PARTITIONS,
        "nodes": "".join(map(_node_line, NODES)),
        "node_texts": printed("node_texts", ({"NodeList": name} for name in NODES)),
        "qos": printed("qos", QOS),
        "associations": printed("associations", [{"Account": "root", "QOS": "normal"}, *accounts, *members]),
        "users": printed("users", ({"User": user, "DefaultAccount": account} for user, account in USERS.items())),
        "jobs": printed("jobs", (_run(job, at // (job.hours * HOUR)) for job in WORKLOAD)),
        "ended_jobs": printed("ended_jobs", _ended(since, at)),
    }
    apply_report(NAME, AgentReport("demo", outputs, {}), now=now)


def _node_line(name: str) -> str:
    partition, cpus, gib, gpus = NODES[name]
    running = [job for job in WORKLOAD if name in job.nodes and not job.reason]
    cards = f"Gres=gpu:v100:{gpus} GresUsed=gpu:v100:{sum(job.gpus for job in running)} " if gpus else ""
    return (
        f"NodeName={name} CoresPerSocket={cpus} CPUTot={cpus} RealMemory={gib * 1024} {cards}Partitions={partition} "
        f"CPUAlloc={sum(job.cpus // len(job.nodes) for job in running)} State=MIXED "
        f"AllocMem={sum(job.gib * 1024 // len(job.nodes) for job in running)}\n"
    )


def _ended(since: int, until: int) -> Iterator[dict[str, object]]:
    for job in WORKLOAD:
        for turn in () if job.reason else range(since // (job.hours * HOUR), until // (job.hours * HOUR)):
            yield _run(job, turn) | {"State": "COMPLETED"}


def _run(job: RepeatedJob, turn: int) -> dict[str, object]:
    """Return one turn of a job, under the column names of both squeue and sacct."""
    start = turn * job.hours * HOUR
    tres = f"cpu={job.cpus},mem={job.gib}G,node={len(job.nodes)}" + (f",gres/gpu={job.gpus}" if job.gpus else "")
    values = {
        "ArrayJobID JobID": turn * job.hours % 10_000 * 10 + WORKLOAD.index(job),
        "ArrayTaskID": job.tasks,
        "UserName User": job.user,
        "Account": USERS[job.user],
        "Partition": NODES[job.nodes[0]][0],
        "QOS": "normal",
        "State": "PENDING" if job.reason else "RUNNING",
        "Reason": job.reason,
        "SubmitTime Submit StartTime Start": start,
        "EndTime End": start + job.hours * HOUR,
        "TimeLimit Timelimit": f"{job.hours}:00:00",
        "NodeList": ",".join(job.nodes),
        "tres-alloc AllocTRES": tres,
        "exit_code ExitCode": "0:0",
        "Name JobName": job.name,
    }
    return {column: value for columns, value in values.items() for column in columns.split()}

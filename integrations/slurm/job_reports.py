"""Reads the output of squeue and sacct, and makes reported jobs and usage of it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import NamedTuple

from headroom.common.units import DISK, GPU, RAM, Amounts, summed
from integrations.slurm import formats
from integrations.slurm.cluster import JOBS, WALL, Cluster, Tres, UsageRow
from integrations.slurm.labels import app_of, selector
from integrations.slurm.limits import binding_limits
from integrations.slurm.pending_reasons import WAITS_FOR_ROOM, PendingReason, explain
from integrations.slurm.reader import rows
from integrations.slurm.wording import amounts_of, card_models_in
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job

PENDING = ("PENDING", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
ENDINGS = {
    "BOOT_FAIL": (Job.State.EVICTED, "A node failed to boot."),
    "CANCELLED": (Job.State.CANCELLED, "It was cancelled."),
    "COMPLETED": (Job.State.FINISHED, "It completed."),
    "DEADLINE": (Job.State.EXPIRED, "It missed its deadline."),
    "FAILED": (Job.State.FINISHED, "It failed."),
    "NODE_FAIL": (Job.State.EVICTED, "A node failed."),
    "OUT_OF_MEMORY": (Job.State.FINISHED, "It ran out of memory."),
    "PREEMPTED": (Job.State.EVICTED, "It was preempted."),
    "REQUEUED": (Job.State.EVICTED, "It was requeued."),
    "REVOKED": (Job.State.CANCELLED, "Another cluster of the federation took it."),
    "TIMEOUT": (Job.State.EXPIRED, "It reached its time limit."),
}
"""These are Headroom's state and a sentence for each way that a job ends.

A job in a state that is neither here nor in `PENDING` holds its nodes.
"""
SACCT_NAMES = {
    "UserName": "User",
    "SubmitTime": "Submit",
    "StartTime": "Start",
    "EndTime": "End",
    "TimeLimit": "Timelimit",
    "tres-alloc": "AllocTRES",
    "exit_code": "ExitCode",
    "Name": "JobName",
}
"""These are sacct's names for the columns of squeue."""


class SlurmJob(NamedTuple):
    id: str
    """A task of an array is `11_3`, and its tasks that have not started are `11_[]` together."""
    tasks: int
    user: str
    account: str
    partition: str
    qos: str
    state: str
    submitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    time_limit: int | None
    node_list: str
    tres: str
    asked_tres: str
    """This is empty where only squeue lists a job that has started."""
    exit_status: int
    name: str
    reason: str
    dependency: str

    @property
    def is_running(self) -> bool:
        return self.state not in PENDING and self.state not in ENDINGS


def read_queue(text: str) -> list[SlurmJob]:
    jobs = []
    for printed in rows("jobs", text):
        row = {SACCT_NAMES.get(column, column): value for column, value in printed.items()}
        if ":" not in row["ExitCode"]:  # Newer releases print the status and the signal apart, as sacct does.
            wait_status = formats.number(row["ExitCode"])
            row["ExitCode"] = f"{wait_status >> 8 & 0xFF}:{wait_status & 0x7F}"
        # Here a requeued job is on its way back into the queue. In accounting it is the run that has ended.
        state = "PENDING" if row["State"] == "REQUEUED" else row["State"]
        jobs.append(_job(row, state, *_identity(row["ArrayJobID"], formats.given(row["ArrayTaskID"]))))
    return jobs


def read_accounting(text: str) -> list[SlurmJob]:
    jobs = []
    for row in rows("ended_jobs", text):
        state = row["State"].partition(" ")[0]
        if state in ENDINGS:
            jobs.append(_job(row, state, *accounting_id(row["JobID"])))
    return jobs


def accounting_id(text: str) -> tuple[str, int]:
    """Return the id of a job that sacct lists, and the number of an array's tasks that it stands for."""
    # The parts of a heterogeneous job are `20+0` and `20+1` here, and 20 and 21 in the queue.
    number, plus, part = text.partition("+")
    number, _, task = number.partition("_")
    job_id, tasks = _identity(str(formats.number(number) + formats.number(part)) if plus else number, task)
    return text if tasks else job_id, tasks  # Other tasks of the array may still be waiting.


def _job(row: Mapping[str, str], state: str, job_id: str, tasks: int) -> SlurmJob:
    """Return the job of a row whose columns have sacct's names."""
    submitted_at = _moment(row["Submit"])
    if submitted_at is None or not row["User"]:
        raise formats.UnreadableOutput(f"Job {job_id} has no user, or no time of submission.")
    node_list = "" if state in PENDING else formats.given(row["NodeList"])
    asked_tres = row.get("ReqTRES", "" if node_list else row["AllocTRES"])
    tres = row["AllocTRES"] or asked_tres
    formats.hosts(node_list)  # What cannot be read must fail its command now, before anything is stored.
    formats.tres(tres)
    formats.tres(asked_tres)
    never_ran = state in PENDING or (state in ENDINGS and not node_list)
    return SlurmJob(
        id=job_id,
        tasks=tasks,
        user=row["User"],
        account=formats.given(row["Account"]),
        partition=row["Partition"],
        qos=formats.given(row["QOS"]),
        state=state,
        submitted_at=submitted_at,
        started_at=None if never_ran else _moment(row["Start"]),
        ended_at=_moment(row["End"]) if state in ENDINGS else None,
        time_limit=formats.seconds(row["Timelimit"]),
        node_list=node_list,
        tres=tres,
        asked_tres=asked_tres,
        exit_status=shell_status(row["ExitCode"]),
        name=row["JobName"],
        reason=row.get("Reason", ""),
        dependency=formats.given(row.get("Dependency", "")),
    )


def _identity(number: str, task: str) -> tuple[str, int]:
    """Return a job's id, and the number of an array's tasks that it stands for."""
    if not number.isdecimal():
        raise formats.UnreadableOutput(f"{number[:40]!r} is not a job's id.")
    if not task:
        return number, 0
    if (single := task.strip("[]").partition("%")[0]).isdecimal():
        return f"{number}_{single}", 0
    return f"{number}_[]", formats.task_count(task.strip("[]"))


@lru_cache(4096)
def _moment(text: str) -> datetime | None:
    return datetime.fromtimestamp(int(text), UTC) if re.fullmatch(r"[1-9]\d{0,9}", text) else None


def shell_status(text: str) -> int:
    """Return `status:signal` as a shell gives it."""
    status, _, signal = text.partition(":")
    return formats.number(status) or (128 + formats.number(signal) if signal.strip("0") else 0)


def usage_of(jobs: Iterable[SlurmJob]) -> Iterator[UsageRow]:
    """Yield the sums over the live jobs of each user, account, partition and QOS."""
    groups = defaultdict(list)
    for job in jobs:
        if job.state not in ENDINGS:
            groups[job.user, job.account, job.partition, job.qos].append(job)
    for key in sorted(groups):
        running = [job for job in groups[key] if job.is_running]
        pending = [job for job in groups[key] if not job.is_running]
        yield UsageRow(
            *key,
            running=len(running),
            pending=sum(job.tasks or 1 for job in pending),
            tres=summed(formats.tres(job.tres) for job in running),
            nodes=sorted({node for job in running for node in formats.hosts(job.node_list)}),
            eligible=sum(job.tasks or 1 for job in pending if job.reason.startswith(WAITS_FOR_ROOM)),
        )


def reported_jobs(cluster: Cluster, jobs: Iterable[SlurmJob]) -> list[ReportedJob]:
    @cache
    def why(
        user: str, account: str, partitions: str, qos: str, tres: str, time: int | None, says: str
    ) -> PendingReason:
        request: Tres = {**formats.tres(tres), JOBS: 1, WALL: time or 0}
        limits = [
            binding_limits(cluster, partition, cluster.qos.get(qos), cluster.association(user, account, name))
            for name in partitions.split(",")
            if (partition := cluster.partitions.get(name))
        ]
        return explain(says, request, limits)

    @cache
    def asked(tres: str) -> Amounts:
        return {RAM: 0, DISK: 0, GPU: 0} | amounts_of(formats.tres(tres))

    labels = cache(lambda partitions: selector(cluster, partitions.split(",")))
    reports = []
    for job in jobs:
        if job.state in PENDING:
            state = Job.State.QUEUED
            reason = why(job.user, job.account, job.partition, job.qos, job.tres, job.time_limit, job.reason)
        else:
            state, message = ENDINGS.get(job.state, (Job.State.RUNNING, ""))
            reason = PendingReason(message)
        details = {"Partition": job.partition, "QOS": job.qos, "Account": job.account, "Depends on": job.dependency}
        reports.append(
            ReportedJob(
                id=job.id,
                user=job.user,
                state=state,
                submitted_at=job.submitted_at,
                resources=asked(job.tres),
                name=job.name,
                started_at=job.started_at,
                ended_at=job.ended_at,
                duration=job.time_limit,
                nodes=[cluster.node_name(name) for name in formats.hosts(job.node_list)],
                node_count=formats.tres(job.tres).get("node", 1),
                card_models=card_models_in(formats.tres(job.tres)),
                wanted_models=card_models_in(formats.tres(job.asked_tres)),
                tasks=job.tasks,
                reason=reason.message,
                reason_code=reason.code,
                never_starts=reason.never_starts,
                exit_status=job.exit_status if state == Job.State.FINISHED else None,
                account=job.account,
                groups=[job.account] if job.account else [],
                app=app_of(job.partition.partition(",")[0], job.qos),
                labels=labels(job.partition),
                details=details | {"Suspended": "Yes" if job.state == "SUSPENDED" else ""},
            )
        )
    return reports

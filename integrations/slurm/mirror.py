"""Stores one round of a cluster's agent. What a failed command would have told stays as it was last read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from headroom.common.slurm import ACCOUNTING, COMMANDS
from headroom.core.changes.authors import Via, acting
from integrations.imports.apply import mirror_policies
from integrations.imports.contents import PolicyEntry, printable
from integrations.slurm import formats, job_reports, reader
from integrations.slurm.cluster import Cluster
from integrations.slurm.counted_jobs import close_imported
from integrations.slurm.fleet_nodes import owned_by, write_nodes
from integrations.slurm.models import SlurmCluster
from integrations.slurm.policies import policies_of
from integrations.slurm.store import cluster_of
from jobs.mirrored.store import store_jobs

HISTORY = timedelta(days=7)
"""A new cluster's ended jobs are read from this far back, and no round reads a longer span."""
SHORT_SPAN = timedelta(hours=1)
"""After sacct has failed, perhaps for the number of jobs, a round reads only this span."""
OVERLAP = timedelta(minutes=10)
"""slurmdbd may hear of a job's end this late."""
MAX_NOTES = 1000
READERS: dict[str, Callable[[str], Any]] = {
    "config": reader.read_config,
    "partitions": reader.read_partitions,
    "qos": reader.read_qos,
    "associations": reader.read_associations,
    "users": reader.read_users,
    "jobs": job_reports.read_queue,
    "ended_jobs": job_reports.read_accounting,
}
SUBJECTS = {
    **dict.fromkeys(("nodes", "node_texts"), "nodes"),
    **dict.fromkeys(("config", "partitions", "qos", "associations", "users"), "limits"),
    "jobs": "jobs",
    "ended_jobs": "ended jobs",
}


@dataclass(frozen=True)
class AgentReport:
    user: str
    """The commands ran as this user."""
    outputs: Mapping[str, str]
    errors: Mapping[str, str]
    accounting_until: int = 0
    """sacct was asked for the jobs that ended up to this many seconds ago."""


def accounting_window(name: str, now: datetime) -> dict[str, int]:
    """Return how many seconds ago the span begins and ends whose ended jobs the next round should bring."""
    record = SlurmCluster.objects.filter(name=name).only("accounted_until", "errors").first() or _new_record(name, now)
    start = min(now, record.accounted_until)
    since = start - OVERLAP
    until = min(now, start + (SHORT_SPAN if "ended_jobs" in record.errors else HISTORY))
    return {"since": int((now - since).total_seconds()), "until": int((now - until).total_seconds())}


def _new_record(name: str, now: datetime) -> SlurmCluster:
    return SlurmCluster(name=name, accounted_until=now - HISTORY)


@acting(via=Via.MIRROR, comment="Read from Slurm.")
def apply_report(name: str, report: AgentReport, *, now: datetime) -> tuple[SlurmCluster, dict[str, int]]:
    """Store a report, and return the cluster's record and how many nodes, live jobs and policies the report had."""
    record = SlurmCluster.objects.filter(name=name).first() or _new_record(name, now)
    parsed = _read_outputs(record, report, now)
    cluster = cluster_of(record)
    queue: list[job_reports.SlurmJob] = parsed.get("jobs", [])
    hidden = "jobs" in parsed and _hides_jobs(cluster, queue, report.user)
    record.problems = _problems(record, cluster, queue, report.user, hidden=hidden)

    failures = " ".join(_failure(key, error) for key, error in record.errors.items() if key not in ACCOUNTING)
    if "nodes" in parsed:
        cluster, record.notes["nodes"] = write_nodes(cluster, error=failures, now=now)
        record.node_names = cluster.node_names
    else:
        owned_by(name).record_error(failures)
    policies = 0
    if cluster.config and cluster.partitions and cluster.nodes:
        policies, record.notes["limits"] = _write_policies(cluster, now)
    seen = {report.user, *(job.user for job in queue)}
    if "jobs" in parsed:
        unseen = [row for row in cluster.usage if hidden and row.user not in seen]
        record.usage = [*job_reports.usage_of(queue), *unseen]
    record.reported_at = now
    record.save()

    if cluster.keeps_accounting:  # The queue forgets which tasks of an array were cancelled before they ran.
        queue = [job for job in queue if job.started_at or not job.ended_at]
    # Accounting comes last, since it has the last word on a job that the queue lists too.
    jobs = job_reports.reported_jobs(cluster, [*queue, *parsed.get("ended_jobs", [])])
    close_imported(cluster.origin, jobs)
    store_jobs(origin=cluster.origin, jobs=jobs, now=now, complete="jobs" in parsed, only_of=seen if hidden else None)
    if "ended_jobs" in parsed:
        SlurmCluster.objects.filter(name=name).update(accounted_until=now - timedelta(seconds=report.accounting_until))
    live = sum(job.ended_at is None for job in queue)
    return record, {"nodes": len(cluster.nodes), "jobs": live, "policies": policies}


def _read_outputs(record: SlurmCluster, report: AgentReport, now: datetime) -> dict[str, Any]:
    """Return what could be read, by command. Keep the good outputs in the record, and the causes for the others."""
    outputs = report.outputs
    errors = {key: report.errors.get(key, "") for key in COMMANDS if key not in outputs}
    readers = dict(READERS)
    if "node_texts" in outputs:
        readers["nodes"] = lambda text: reader.read_nodes(text, outputs["node_texts"])
    parsed = {}
    for key in readers.keys() & outputs.keys():
        try:
            parsed[key] = readers[key](outputs[key])
        except formats.UnreadableOutput as error:
            errors[key] = f"Its output cannot be read. {error}"
    good = {key: outputs[key] for key in [*parsed, *(["node_texts"] if "nodes" in parsed else [])]}
    if "config" in parsed:
        good["config"] = "\n".join(f"{key} = {value}" for key, value in parsed["config"].items())
    record.outputs |= {key: text for key, text in good.items() if key not in ("jobs", "ended_jobs")}
    record.read_at |= dict.fromkeys(good, now.timestamp())
    # After a silent controller the agent may have run nothing else, which is no failure of those commands.
    record.errors = {key: printable(errors[key]) for key in COMMANDS if errors.get(key)}
    return parsed


def _failure(command: str, error: str) -> str:
    return f"“{COMMANDS[command].title}” failed: {error.rstrip('.')}."


def _hides_jobs(cluster: Cluster, queue: list[job_reports.SlurmJob], user: str) -> bool:
    """Return whether squeue may have left out other users' jobs."""
    if "jobs" not in cluster.flags("PrivateData"):
        return False
    if user not in {"root", cluster.config.get("SlurmUser", "").partition("(")[0], *cluster.operators}:
        return True
    # The commands may be wrappers that run as somebody else. Then the nodes hold more than the jobs explain.
    explained = sum(formats.tres(job.tres).get("cpu", 0) for job in queue if job.is_running)
    allocated = sum(node.allocated_cpus for node in cluster.nodes.values())
    return len({job.user for job in queue}) < 2 and allocated > explained


def _problems(
    record: SlurmCluster, cluster: Cluster, queue: list[job_reports.SlurmJob], user: str, *, hidden: bool
) -> list[str]:
    errors = dict(record.errors)
    problems = []
    if not cluster.keeps_accounting:
        errors = {key: error for key, error in errors.items() if key not in ACCOUNTING}
        problems.append(
            "Slurm keeps no accounting, so there is no QOS or association, and no job from before the mirror."
        )
    for subject in dict.fromkeys(SUBJECTS[key] for key in errors):
        key = next(key for key in errors if SUBJECTS[key] == subject)
        state = "are as last read" if key in record.read_at else "are missing"
        source = " from accounting" if key in ACCOUNTING else ""
        problems.append(f"Its {subject}{source} {state}. {_failure(key, errors[key])}")
    if hidden:
        problems.append(
            f"PrivateData hides other users' jobs from {printable(user)}, so those are as last read, or missing."
        )
    strangers = {job.user for job in queue if job.ended_at is None} - cluster.user_associations.keys()
    if strangers and cluster.associations and cluster.enforces("associations"):
        problems.append("Some users with jobs have no association that can be read. PrivateData may hide their limits.")
    return problems


def _write_policies(cluster: Cluster, now: datetime) -> tuple[int, list[str]]:
    """Write the cluster's policies, and return their number and the notes on what they leave out."""
    documents, notes = policies_of(cluster)
    written = mirror_policies(
        [PolicyEntry(document) for document in documents],
        origin=cluster.origin,
        now=now,
        comment="Read from Slurm.",
        if_taken="{description} They are left out, since another policy is named {name}.",
        if_invalid="{description} They are left out. {cause}",
    )
    notes += written.notes
    if len(notes) > MAX_NOTES:
        notes[MAX_NOTES:] = [f"There are {len(notes) - MAX_NOTES:,} more. “sacctmgr show association” lists them."]
    return len(written.policies), [printable(note) for note in notes]

"""Lists the Slurm commands of one round. The agent runs them, and the server reads their output."""

import re
import shlex
from typing import NamedTuple

FIELD_END = "\x1f"
"""In a pushed table this follows each field, and occurs nowhere else. The first line names the columns."""
CLUSTER_NAME = re.compile(r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,63}\Z")
CLUSTER_NAME_RULE = "A cluster's name has up to 64 letters, digits and . _ -, and starts with a letter or digit."


class SlurmCommand(NamedTuple):
    """In `line`, `{columns}` stands for the columns, and `{end}` for the random word that is printed after each."""

    line: str
    columns: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        """Return the command without its options, such as `scontrol show node`."""
        return " ".join(word for word in self.line.split() if word.isalpha())


def _table(line: str, columns: str) -> SlurmCommand:
    return SlurmCommand(line, tuple(columns.split()))


GROUP_LIMITS = "GrpTRES GrpJobs GrpSubmitJobs GrpWall GrpTRESMins GrpTRESRunMins"
JOB_LIMITS = "MaxTRESPerJob MaxTRESPerNode MaxTRESMinsPerJob MaxWall"
COMMANDS = {
    "config": SlurmCommand("scontrol show config"),
    "partitions": SlurmCommand("scontrol --all --oneliner show partition"),
    "nodes": SlurmCommand("scontrol --all --details --oneliner show node"),
    "node_texts": _table("sinfo --all --local --Node --noheader --Format={columns}", "NodeList Reason Comment Extra"),
    "jobs": _table(
        "squeue --all --local --noheader --states=all --Format={columns}",
        "ArrayJobID ArrayTaskID UserName Account Partition QOS State Reason SubmitTime StartTime EndTime TimeLimit"
        " NodeList tres-alloc exit_code Dependency Name",
    ),
    "qos": _table(
        "sacctmgr --noheader --parsable show qos format={columns}",
        f"Name Flags LimitFactor {GROUP_LIMITS} {JOB_LIMITS} MinTRESPerJob MaxTRESPerUser MaxJobsPerUser"
        " MaxSubmitJobsPerUser MaxTRESPerAccount MaxJobsPerAccount MaxSubmitJobsPerAccount",
    ),
    "associations": _table(
        "sacctmgr --noheader --parsable show association cluster={cluster} format={columns}",
        f"Account User Partition ParentName QOS DefaultQOS {GROUP_LIMITS} {JOB_LIMITS} MaxJobs MaxSubmitJobs",
    ),
    "users": _table(
        "sacctmgr --noheader --parsable show user cluster={cluster} format={columns}", "User DefaultAccount AdminLevel"
    ),
    "ended_jobs": _table(
        "sacct --allusers --local --allocations --duplicates --noheader --parsable --noconvert --delimiter={end}"
        " --state=BF,CA,CD,DL,F,NF,OOM,PR,RQ,TO --starttime=now-{since} --endtime=now-{until} --format={columns}",
        "JobID User Account Partition QOS State Submit Start End Timelimit NodeList AllocTRES ReqTRES ExitCode JobName",
    ),
}
ACCOUNTING = ("qos", "associations", "users", "ended_jobs")
"""These commands need slurmdbd, which a cluster may lack."""


def directives(flags: str) -> list[str]:
    """Return a `#SBATCH` line for each of some flags in their long form."""
    options = (word.partition("=") for word in shlex.split(flags))
    return [f"#SBATCH {name}={shlex.quote(value)}" if equals else f"#SBATCH {name}" for name, equals, value in options]

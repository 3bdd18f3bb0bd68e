"""A stand-in for a cluster's agent. It pushes what Slurm's commands would print, while their jobs come and go."""

import gzip
import json
import time
from collections.abc import Callable, Iterable
from itertools import count

from benchmarks.faults.load import MIRRORED_NODES, USERS, Caller
from headroom.common.slurm import COMMANDS, FIELD_END

CLUSTER = "campus"
CONFIG = (
    f"ClusterName = {CLUSTER}\nAccountingStorageType = accounting_storage/slurmdbd\nSelectType = select/cons_tres\n"
)
ROUND_SECONDS = 1
LIVE_JOBS = 16
NEXT_STATES = {
    "PENDING": ["PENDING", "PENDING", "RUNNING", "RUNNING", "CANCELLED"],
    "RUNNING": ["RUNNING", "RUNNING", "RUNNING", "COMPLETED", "TIMEOUT", "UNLISTED"],
}
"""An unlisted job has left the queue, and accounting has not heard of its end."""
MIRRORED_AS = {
    "PENDING": "queued",
    "RUNNING": "running",
    "CANCELLED": "cancelled",
    "COMPLETED": "finished",
    "TIMEOUT": "expired",
    "UNLISTED": "finished",
}


class Agent(Caller):
    """Its jobs belong to the clients' users, so they take a part of the same quota."""

    def begin(self) -> None:
        self._began = int(time.time())
        self._ids = count(1)
        self._jobs: dict[int, str] = {}
        self.report()

    def work(self, until: Callable[[], bool]) -> None:
        while not until():
            time.sleep(ROUND_SECONDS)
            self.report()

    def report(self) -> None:
        chance = self.chance
        live = {number: state for number, state in self._jobs.items() if state in NEXT_STATES}
        self._jobs = {number: chance.choice(NEXT_STATES[state]) for number, state in live.items()}
        self._jobs |= {next(self._ids): chance.choice(list(NEXT_STATES)) for _ in range(LIVE_JOBS - len(live))}
        commands = {name: {"output": text} for name, text in self._outputs().items()}
        body = gzip.compress(json.dumps({"user": "root", "commands": commands}).encode())
        status, reply = self.ask("report", "POST", "slurm/report", body)
        if status == 200:
            self.faults += [f"The output of {command} could not be used." for command in reply["failed"]]
            states = {str(number): MIRRORED_AS[state] for number, state in self._jobs.items()}
            self.told.reports.append((time.time(), states))

    def _outputs(self) -> dict[str, str]:
        jobs = [self._job(number, state) for number, state in self._jobs.items() if state != "UNLISTED"]
        size = "CoresPerSocket=64 CPUTot=64 CPUAlloc=4 RealMemory=262144 AllocMem=4096 Gres=gpu:8 Partitions=all"
        states = {name: self.chance.choice(["MIXED"] * 9 + ["MIXED+DRAIN"]) for name in MIRRORED_NODES}
        return {
            "config": CONFIG,
            "partitions": "PartitionName=all Default=YES MaxTime=1-00:00:00 State=UP\n",
            "nodes": "".join(f"NodeName={name} {size} State={state}\n" for name, state in states.items()),
            "node_texts": _table("node_texts", ({"NodeList": name} for name in MIRRORED_NODES)),
            "qos": _table("qos", [{"Name": "normal"}]),
            "associations": _table("associations", [{"Account": "root", "QOS": "normal"}]),
            "users": _table("users", []),
            "jobs": _table("jobs", (job for job in jobs if job["State"] in NEXT_STATES)),
            "ended_jobs": _table("ended_jobs", (job for job in jobs if job["State"] not in NEXT_STATES)),
        }

    def _job(self, number: int, state: str) -> dict[str, object]:
        """Return a job under the column names of both squeue and sacct."""
        values = {
            "ArrayJobID JobID Name JobName": number,
            "UserName User": USERS[number % len(USERS)],
            "Partition": "all",
            "QOS": "normal",
            "State": state,
            "Reason": "Priority",
            "SubmitTime Submit StartTime Start": self._began,
            "EndTime End": int(time.time()),
            "TimeLimit Timelimit": "4:00:00",
            "NodeList": "" if state == "CANCELLED" else MIRRORED_NODES[number % len(MIRRORED_NODES)],
            "tres-alloc AllocTRES": "cpu=1,mem=1G,node=1",
            "exit_code ExitCode": "0:0",
        }
        return {column: value for columns, value in values.items() for column in columns.split()}


def _table(command: str, rows: Iterable[dict[str, object]]) -> str:
    columns = COMMANDS[command].columns
    lines = [columns, *([row.get(column, "") for column in columns] for row in rows)]
    return "".join("".join(f"{field}{FIELD_END}" for field in line) + "\n" for line in lines)

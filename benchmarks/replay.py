"""Measures replays, on a lab of 6 nodes with quotas and fractions of cards. It uses scratch databases.

    python -m benchmarks.replay [fidelity] [rate] [scale] [--jobs N]

fidelity    lives through jobs on the database's ledger with a simulated clock, replays them, and compares the starts
rate        submits and finishes jobs through a real server's API, and has the same server replay them
scale       replays a tenth of the jobs and then all of them, each in a process of its own, as a worker would
"""

# ruff: noqa: E402
import argparse
import json
import os
import subprocess
import sys
import time
from contextlib import redirect_stdout
from datetime import timedelta
from heapq import heappop, heappush
from io import StringIO
from math import inf

import django

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL="")
django.setup()

import psutil
from django.core.management import call_command
from django.utils import timezone

from benchmarks.wire import Headroom
from headroom.accounts.models import User
from headroom.core.database.bulk import batches
from jobs import rows
from jobs.models import Job, ReplayRun
from jobs.replays import runs
from tests.support import replays as lab
from tests.support.server import serving

LOADS = {"light": 0.3, "busy": 0.6, "overloaded": 1.1}
"""The jobs ask for this share of the cards."""
SCALE_JOBS = {"light": 100_000, "busy": 10_000, "overloaded": 10_000}
YEAR = 365 * 86400


def queue_run(start: float, end: float) -> ReplayRun:
    period = {"start": rows.moment(start), "end": rows.moment(end)}
    return runs.start_run(kind=ReplayRun.Kind.REPLAY, request=period, author="", now=timezone.now())


def fidelity(count: int = 500) -> None:
    for number, (name, users) in enumerate([("light", 12), ("busy", 12), ("overloaded", 12), ("overloaded", 24)], 1):
        start = time.time() - YEAR + number * 10**6
        jobs = list(lab.arrivals(count, start=start, load=LOADS[name], runtime=120, users=users, seed=number))
        end = lab.live_through(jobs).timestamp()
        whole, half = (runs.work_out(queue_run(first, end))["result"] for first in (start, jobs[count // 2].at))
        print(
            f"{name}, {users} users: {whole['actual']['jobs']:,} jobs of 2 minutes waited"
            f" {whole['actual']['wait_mean']:.0f} s on average. {whole['fidelity']['within_5s']:.1%} start within 5 s"
            f" of their real start, and {half['fidelity']['within_5s']:.1%} in a replay of the second half"
        )


def rate(count: int = 1000) -> None:
    for name, load in list(LOADS.items())[:2]:
        jobs = list(lab.arrivals(count, start=0, load=load))
        with redirect_stdout(StringIO()), serving(DATABASE_URL="") as server:
            api = Headroom(server)
            for node, size in lab.NODES.items():
                api.post("nodes", {"name": node, "capacity": size})
            for document in lab.POLICIES:
                api.post("policies", document)
            (web,) = server.web_processes()
            began = time.perf_counter(), sum(web.cpu_times()[:2])
            through_api(api, jobs)
            wall = time.perf_counter() - began[0]
            cpu = sum(web.cpu_times()[:2]) - began[1]
        run = stored(jobs, time.time() - 2 * YEAR)
        began = time.perf_counter(), time.process_time()
        runs.work_out(run)
        replay_wall = time.perf_counter() - began[0]
        replay_cpu = time.process_time() - began[1]
        print(
            f"{name}: {count / wall:,.0f} jobs a second through the API, and {count / replay_wall:,.0f} in a replay:"
            f" {wall / replay_wall:.1f} times the rate, or {cpu / replay_cpu:.1f} times by CPU time"
        )


def through_api(api: Headroom, jobs: list[lab.Arrival]) -> None:
    """Submit and finish the jobs in the order of their times, with no pause. Only those two calls are made."""
    ends: list[tuple[float, int]] = []
    for job in [*jobs, lab.Arrival(inf, {}, 0, 0)]:
        while ends and ends[0][0] <= job.at:
            api.post(f"jobs/{heappop(ends)[1]}/finish")
        if job.body:
            heappush(ends, (job.at + job.runtime, api.post("jobs", job.body)["id"]))


def stored(jobs: list[lab.Arrival], start: float) -> ReplayRun:
    """Replace the stored jobs with these, as if none had waited, and return a run over them."""
    Job.objects.all().delete()
    users = {user.username: user for user in User.objects.all()}
    for batch in batches(jobs, 2000):
        Job.objects.bulk_create(
            Job(
                user=users[job.body["user"]],
                state=Job.State.FINISHED,
                revision=0,
                stated=(amounts := lab.whole(job.body["resources"])),
                resources=amounts,
                stated_duration=(duration := job.body.get("duration")),
                submitted_at=rows.moment(start + job.at),
                started_at=rows.moment(start + job.at),
                ended_at=rows.moment(start + job.at + min(job.runtime, duration or inf)),
            )
            for job in batch
        )
    return queue_run(start, start + jobs[-1].at + 1)


def in_child(run: ReplayRun) -> tuple[float, float, float]:
    """Return the CPU seconds that a run's process takes after it has started up, its peak MB, and the mean wait."""
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "headroom.settings"}
    with subprocess.Popen([*runs.CHILD, str(run.pk)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as child:
        assert child.stdout
        process = psutil.Process(child.pid)
        child.stdout.readline()
        start_up = sum(process.cpu_times()[:2])
        result = json.loads(child.stdout.readlines()[-1])["result"]
        usage = os.wait4(child.pid, 0)[2]
    return usage.ru_utime + usage.ru_stime - start_up, usage.ru_maxrss * 1024 / 1e6, result["baseline"]["wait_mean"]


def scale(count: int = 0, load: str = "") -> None:
    # A child's peak is never below this process's, so the largest run comes last.
    for name in [load] if load else ["busy", "light"]:
        most = count or SCALE_JOBS[name]
        seconds = []
        for size in (most // 10, most):
            jobs = list(lab.arrivals(size, start=0, load=LOADS[name]))
            cpu, peak, wait = in_child(stored(jobs, time.time() - jobs[-1].at - 86400))
            seconds.append(cpu)
            print(f"{name}: {size:,} jobs that wait {wait:,.0f} s on average take {cpu:.1f} CPU s and {peak:.0f} MB")
        print(f"{name}: ten times the jobs take {seconds[1] / seconds[0]:.1f} times as long")


def main() -> None:
    parts = {"fidelity": fidelity, "rate": rate, "scale": scale}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(parts))
    parser.add_argument("--jobs", type=int, help="in place of each part's own number")
    parser.add_argument("--load", choices=LOADS, help="for `scale`, in place of a light and a busy lab")
    options = parser.parse_args()
    call_command("migrate", verbosity=0)
    lab.build_lab(timezone.now() - timedelta(days=1), users=24)
    for name in options.parts:
        print(name)
        given = ({"count": options.jobs} if options.jobs else {}) | ({"load": options.load} if name == "scale" else {})
        parts[name](**given)
        sys.stdout.flush()


if __name__ == "__main__":
    main()

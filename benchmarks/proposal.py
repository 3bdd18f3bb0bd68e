"""Measures "Suggest limits".

    python -m benchmarks.proposal lab [--loads 0.35] [--seeds 1]
    python -m benchmarks.proposal trace FOLDER [--workloads default cpu250] [--sizes 8]

lab      imports a made-up month of 3,000 jobs on 6 nodes into a real server, and times `POST proposals/`
trace    plays the last 30 days of Alibaba's 2023 GPU trace, in the FOLDER that `benchmarks.packing` reads. Its jobs use
         under 1% of its 1,213 nodes' cards, so the fleet is cut down to a few nodes, with each kind in proportion
"""

# ruff: noqa: E402
import argparse
import os
import time
from collections import Counter
from contextlib import redirect_stdout
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import django

os.environ.update(DJANGO_SETTINGS_MODULE="tests.settings", DATABASE_URL="")
django.setup()

from benchmarks import packing
from jobs.replays.node_kinds import describe_node, node_kinds
from jobs.replays.proposals.search import propose
from jobs.replays.records import History, PastJob, Scenario
from jobs.scheduler.records import DAY
from tests.support import past_jobs
from tests.support.server import Server, serving

DAYS = 30


def report(result: dict[str, Any]) -> None:
    for name in ("baseline", "scenario")[: 1 + bool(result["policies"])]:
        figures = result[name]
        print(
            f"  last third, {name}: {figures['jobs']:,} jobs wait {figures['wait_mean'] / 60:,.1f} minutes on average;"
            f" {figures['resized']} resized, {figures['refused']} refused, {figures['gpu_hours']:,.0f} GPU hours"
            f" delivered and {figures['stranded_gpu_hours']:,.0f} stranded"
        )
    for candidate in result["candidates"]:
        print(f"  {candidate['verdict']:>12} {candidate['share']:+7.0%}  {' '.join(candidate['sentences'])}")
    print(f"  {result['conclusion']}", flush=True)


def cpu_seconds(server: Server) -> float:
    """Return what the server's processes have used, with their children that have ended."""
    return sum(sum(process.cpu_times()[:4]) for process in server.family())


def lab(options: argparse.Namespace) -> None:
    for load in options.loads:
        for seed in options.seeds:
            with redirect_stdout(None), serving(DATABASE_URL="") as server:
                result, wall, cpu = propose_for_lab(server, past_jobs.lab_month(load=load, seed=seed))
            print(f"Load {load}, seed {seed}: {wall:.0f} s from the request to the result, {cpu:.0f} CPU seconds")
            report(result)


def propose_for_lab(server: Server, jobs: list[dict]) -> tuple[dict[str, Any], float, float]:
    api = server.client(server.token("root", "operator"))
    for name, size in past_jobs.LAB.items():
        node = {"name": name, "capacity": size, "labels": {"pool": name.partition("-")[0]}}
        api.post("nodes/", json=node).raise_for_status()
    api.post("import/jobs/", content=past_jobs.sheet(jobs)).raise_for_status()
    start, end = (datetime.fromtimestamp(past_jobs.FIRST + day * DAY, UTC).isoformat() for day in (0, DAYS))
    began = time.perf_counter(), cpu_seconds(server)
    run = api.post("proposals/", json={"from": start, "to": end}).raise_for_status().json()
    while run["state"] in ("waiting", "running"):
        time.sleep(0.5)
        run = api.get(f"proposals/{run['id']}/").json()
    if run["state"] != "done":
        raise SystemExit(run["error"])
    return run, time.perf_counter() - began[0], cpu_seconds(server) - began[1]


def read_history(folder: Path, workload: str) -> History:
    """Return the pods that were scheduled. The trace names no users, so a pod's class of service stands for one."""
    rows = packing.table(folder / f"openb_pod_list_{workload}.csv")
    jobs = []
    for number, (row, request) in enumerate(zip(rows, packing.read_requests(folder, workload), strict=True)):
        if row["scheduled_time"]:
            times = (int(row[column]) for column in ("creation_time", "scheduled_time", "deletion_time"))
            amounts = {name: amount for name, amount in request.stated if amount}
            jobs.append(PastJob(number, replace(request, user=row["qos"]), amounts, *times))
    jobs.sort(key=lambda job: job.submitted_at)
    end = jobs[-1].submitted_at + 1
    return History(0, end, jobs).between(end - DAYS * DAY, end)


def cut_down(folder: Path, history: History, size: int) -> Scenario:
    """Return some of the trace's nodes, with places dealt to the kinds by Sainte-Laguë's method."""
    kinds = node_kinds(history, Scenario(tuple(packing.read_nodes(folder, 1))))
    quotients = [(kind.count / (2 * seat + 1), node) for kind in kinds for seat, node in enumerate(kind.nodes)]
    quotients.sort(key=lambda entry: -entry[0])
    return Scenario(tuple(node for _, node in quotients[:size]))


def trace(options: argparse.Namespace) -> None:
    for workload in options.workloads:
        history = read_history(options.folder, workload)
        for size in options.sizes:
            fleet = cut_down(options.folder, history, size)
            began = time.process_time()
            result = propose(history, fleet)
            jobs = sum(map(history.counts, history.jobs))
            print(f"{workload}, {jobs:,} jobs on {size} nodes: {time.process_time() - began:.0f} CPU seconds")
            for description, count in Counter(map(describe_node, fleet.nodes)).items():
                print(f"  {count} x {description}")
            report(result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(required=True)
    for_lab = parts.add_parser("lab")
    for_lab.add_argument("--loads", nargs="+", type=float, default=[0.35], help="the share of the cards asked for")
    for_lab.add_argument("--seeds", nargs="+", type=int, default=[1])
    for_lab.set_defaults(part=lab)
    for_trace = parts.add_parser("trace")
    for_trace.add_argument("folder", type=Path)
    for_trace.add_argument("--workloads", nargs="+", default=["default", "cpu250"])
    for_trace.add_argument("--sizes", nargs="+", type=int, default=[8], help="how many nodes to keep")
    for_trace.set_defaults(part=trace)
    options = parser.parse_args()
    options.part(options)


if __name__ == "__main__":
    main()

"""Measures large imports through the API.

    python -m benchmarks.imports [nodes] [jobs] [--nodes 15000] [--jobs 100000]

nodes   an import of many nodes, beside adding nodes one request at a time
jobs    a page, a check and a heartbeat during an import of sacct's output, against the same on the idle server

It starts a server on SQLite, or on a new database of the PostgreSQL server in DATABASE_URL.
"""

import argparse
import random
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from benchmarks.busy import after, repeat
from benchmarks.wire import Client, Headroom
from tests.support.server import serving

SINGLES = 200
CLUSTER_NODES = 100
POLL_PAUSE = 0.2
IDLE_SECONDS = 8
SETTLING_SECONDS = 30


def sheet(nodes: int, cpu: int) -> bytes:
    rows = (f"n{number},{cpu},512,3500,8,r{number // 40},A100" for number in range(nodes))
    return "\n".join(["name,cpu,ram,disk,gpu,rack,gpu-model", *rows]).encode()


def measure_nodes(nodes: int) -> None:
    with serving() as server:
        api = server.client(server.token("root", "operator"))
        node = {
            "capacity": {"cpu": 64, "ram": 512, "disk": 3500, "gpu": 8},
            "labels": {"rack": "r", "gpu-model": "A100"},
        }
        api.post("nodes/", json=node | {"name": "warm-up"}).raise_for_status()
        began = time.perf_counter()
        for number in range(SINGLES):
            api.post("nodes/", json=node | {"name": f"single{number}"}).raise_for_status()
        single = (time.perf_counter() - began) / SINGLES
        print(f"POST nodes/: {single * 1000:.1f} ms a node")
        for title, cpu, dry_run in (
            ("dry run", 64, 1),
            ("all new", 64, 0),
            ("repeated", 64, 0),
            ("all changed", 32, 0),
        ):
            file, began = sheet(nodes, cpu), time.perf_counter()
            reply = api.post("import/nodes/", params={"dry_run": dry_run}, content=file, timeout=600)
            took = time.perf_counter() - began
            counts = reply.raise_for_status().json()["changes"]["nodes"]
            print(f"{title}: {took:.1f} s, {single * nodes / took:.0f} times the rate of POST nodes/, {counts}")


def sacct_output(jobs: int) -> bytes:
    """Return a month of jobs by 200 users, each with the row of its batch step."""
    chance = random.Random(1)
    began = datetime.now(UTC) - timedelta(days=32)
    lines = ["JobID|User|Account|Partition|JobName|Submit|Start|End|State|AllocTRES|NodeList|Timelimit|TotalCPU|MaxRSS"]
    for number in range(1, jobs + 1):
        submitted = began + timedelta(days=30 * number / jobs)
        started = submitted + timedelta(seconds=chance.randrange(3600))
        ended = started + timedelta(seconds=chance.randrange(60, 86400))
        times = "|".join(f"{moment:%Y-%m-%dT%H:%M:%S}" for moment in (submitted, started, ended))
        user = chance.randrange(200)
        tres = f"cpu={chance.randint(1, 16)},mem={chance.randint(1, 128)}G,gres/gpu={chance.randint(1, 4)},node=1"
        run = f"{times}|COMPLETED|{tres}|n{chance.randrange(CLUSTER_NODES)}"
        lines.append(f"{number}|user{user}|lab{user % 20}|gpu|train|{run}|1-00:00:00|00:00:50|")
        lines.append(f"{number}.batch||lab{user % 20}||batch|{run}||00:00:50|900000K")
    return "\n".join(lines).encode()


def poll(requests: Mapping[str, Callable[[], object]], until: Callable[[], bool]) -> dict[str, list[float]]:
    """Repeat each request in a thread of its own, and return the milliseconds of its rounds."""
    with ThreadPoolExecutor(len(requests)) as pool:
        polls = {name: pool.submit(repeat, send, pause=POLL_PAUSE, until=until) for name, send in requests.items()}
    return {name: times.result() for name, times in polls.items()}


def measure_jobs(jobs: int) -> None:
    file = sacct_output(jobs)
    with serving(HEADROOM_PUBLIC_READ="1", HEADROOM_COLLECT_SECONDS="15") as server, ThreadPoolExecutor(1) as pool:
        api = Headroom(server)
        stranger = Client(server.port, {})
        api.post("import/nodes", sheet(CLUSTER_NODES, 64))
        request = {"resources": {"cpu": 4, "gpu": 1}}
        leased = api.start(request | {"lease": 60})
        requests = {
            "Fleet page": lambda: stranger.fetch("/"),
            "check": lambda: api.post("check", request),
            "heartbeat": lambda: api.post(f"jobs/{leased}/heartbeat"),
            "start and finish": lambda: api.post(f"jobs/{api.start(request)}/finish"),
        }
        poll(requests, after(1))
        idle = poll(requests, after(IDLE_SECONDS))
        began = time.perf_counter()
        importing = pool.submit(api.call, "POST", "/api/v1/import/jobs/?time_zone=UTC", file)
        during = poll(requests, importing.done)
        took = time.perf_counter() - began
        afterwards = poll(requests, after(SETTLING_SECONDS))
        state = api.call("GET", f"/api/v1/jobs/{leased}/")["state"]
    print(f"{len(file) / 1e6:.0f} MB in {took:.0f} s: {importing.result()['changes']['jobs']}")
    print(f"{'':34}{'requests':>9}{'median, ms':>12}{'x idle':>8}{'slowest, ms':>13}{'x idle':>8}")
    for name, quiet in idle.items():
        for phase, times in (("idle", quiet), ("import", during[name]), ("just after", afterwards[name])):
            median = statistics.median(times)
            ratios = median / statistics.median(quiet), max(times) / max(quiet)
            figures = f"{len(times):9}{median:12.1f}{ratios[0]:8.1f}{max(times):13.0f}{ratios[1]:8.1f}"
            print(f"{name:20}{phase:14}{figures}")
    print(f"The job with a lease of 60 s is {state}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["nodes", "jobs"])
    parser.add_argument("--nodes", type=int, default=15_000)
    parser.add_argument("--jobs", type=int, default=100_000)
    options = parser.parse_args()
    if unknown := set(options.parts) - {"nodes", "jobs"}:
        parser.error(f"No such part: {', '.join(unknown)}")
    if "nodes" in options.parts:
        measure_nodes(options.nodes)
    if "jobs" in options.parts:
        measure_jobs(options.jobs)


if __name__ == "__main__":
    main()

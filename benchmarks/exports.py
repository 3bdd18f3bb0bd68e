"""Times the exports on a fleet and on one ten times as large, and watches the web process's memory.

    python -m benchmarks.exports [--nodes 1500] [--distinct]

The fleet is that of `fleet_page`, with lending on every node. With `--distinct` no two nodes have the same disk, so
that each has limits of its own. Requests go over HTTP to one web process, just after every node has sent a sample.
"Longest check" is the slowest `check/` that a second client met meanwhile.
"""

import argparse
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import django
import psutil

from benchmarks.fleet_page import add_policies, grow, report
from tests.support.programs import eventually
from tests.support.server import installation

PATHS = ["/api/v1/export/nodes.json", "/api/v1/export/nodes.csv", "/metrics"]


def make_distinct() -> None:
    from nodes import revisions
    from nodes.models import Node

    with revisions.fleet_lock():
        nodes, stamp = list(Node.objects.all()), revisions.advance(revisions.NODES)
        for node in nodes:
            node.declared["disk"] += node.pk
            node.revision = stamp
        Node.objects.bulk_update(nodes, ["declared", "revision"], batch_size=200)


def measure(server: Any, token: str) -> dict[str, tuple[float, ...]]:
    """By request: seconds, the server's CPU seconds, the longest check in seconds, the reply's MB, the peak MB."""
    web = server.launch("web", "--port", str(server.port), "--workers", "1")
    try:
        eventually(server.health, 300)
        family = [psutil.Process(web.pid), *psutil.Process(web.pid).children(recursive=True)]
        with server.client(token) as client, ThreadPoolExecutor(1) as pool:

            def check() -> float:
                began = time.perf_counter()
                client.post("check/", json={"resources": {"cpu": 1, "ram": 2}}, timeout=None).raise_for_status()
                return time.perf_counter() - began

            def export(path: str) -> tuple[float, ...]:
                report()
                check()  # Reading the new samples is the cost of whichever request comes next.
                began, spent, longest = time.perf_counter(), cpu_seconds(family), 0.0
                reply = pool.submit(client.get, server.url + path, timeout=None)
                while not reply.done():
                    longest = max(longest, check())
                    time.sleep(0.1)
                size = len(reply.result().raise_for_status().content) / 1e6
                return time.perf_counter() - began, cpu_seconds(family) - spent, longest, size, peak_mb(family)

            return {"first of all": export(PATHS[0])} | {path.rpartition("/")[2]: export(path) for path in PATHS}
    finally:
        web.terminate()
        web.wait()


def cpu_seconds(family: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in family)


def peak_mb(family: list[psutil.Process]) -> float:
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in family)
    return max(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=1500)
    parser.add_argument("--distinct", action="store_true")
    options = parser.parse_args()
    with installation(HEADROOM_ALLOWED_HOSTS="testserver") as server:
        os.environ.update(server.env, DJANGO_SETTINGS_MODULE="headroom.settings")
        django.setup()
        from django.db import connection
        from rest_framework.test import APIClient

        token = server.token()
        api = APIClient(headers={"Authorization": f"Bearer {token}"})
        add_policies(api)
        assert api.post("/api/v1/policies/", {"name": "lend", "lending": {"mid": {}, "batch": {}}}, "json").data["name"]
        results = []
        print(f"{connection.vendor:22}{'seconds':>10}{'CPU s':>10}{'longest check':>15}{'reply MB':>10}{'peak MB':>10}")
        for first, last in ((0, options.nodes), (options.nodes, 10 * options.nodes)):
            grow(first, last)
            if options.distinct:
                make_distinct()
            results.append(measure(server, token))
            for name, (seconds, cpu, longest, size, peak) in results[-1].items():
                print(
                    f"{last:>7,}  {name:13}{seconds:10.2f}{cpu:10.2f}{longest:15.2f}{size:10.1f}{peak:10.0f}",
                    flush=True,
                )
        small, large = results
        for name in small:
            seconds, cpu = (large[name][column] / small[name][column] for column in (0, 1))
            print(f"{'ratio':>7}  {name:13}{seconds:10.1f}{cpu:10.1f}")
        connection.close()


if __name__ == "__main__":
    main()

"""Measures rounds of `headroom agent --slurm` on a large cluster, and how fast pages answer meanwhile.

    python -m benchmarks.slurm_round [--nodes 2000] [--jobs 50000]

Stand-ins print the output of Slurm's commands, so their own time is not in it. It starts a server on SQLite, or on a
new database of the PostgreSQL server in DATABASE_URL.
"""

import argparse
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import django
import httpx
import psutil

from tests.support.server import Server, serving
from tests.support.slurm_replies import stand_ins

USERS = 1000
ACCOUNTS = 100
JOBS_PER_NODE = 8
PAGES = ("", "jobs/", "limits/", "nodes/n0001/", "api/v1/nodes/n0001/")
BEGAN = int(time.time())


def outputs(nodes: int, jobs: int, first: int) -> dict[str, str]:
    """Return a round in which the jobs before `first` have ended. Every fourth node has cards."""
    from integrations.slurm.simulation import CONFIG, PARTITIONS, printed

    running = min(jobs, nodes * JOBS_PER_NODE)

    def job(number: int, state: str) -> dict[str, object]:
        gpus = number % nodes % 4 == 0
        values = {
            "ArrayJobID JobID Name JobName": number + 1,
            "UserName User": f"u{number % USERS}",
            "Account": f"a{number % USERS % ACCOUNTS}",
            "Partition": "gpu" if gpus else "cpu",
            "QOS": "normal",
            "State": state,
            "Reason": ("Priority", "QOSMaxCpuPerUserLimit", "Dependency")[number % 3],
            "SubmitTime Submit StartTime Start": BEGAN - 7200 + number // 100,
            "EndTime End": BEGAN,
            "TimeLimit Timelimit": f"{4 + number % 7}:00:00",
            "NodeList": f"n{number % nodes:04}",
            "tres-alloc AllocTRES": "cpu=4,mem=16G,node=1,billing=4" + ",gres/gpu=1" * gpus,
            "exit_code ExitCode": "0:0",
        }
        return {column: value for columns, value in values.items() for column in columns.split()}

    def node(number: int) -> str:
        cards = "gpu Gres=gpu:a100:8 GresUsed=gpu:a100:8(IDX:0-7)" if number % 4 == 0 else "cpu"
        size = "CoresPerSocket=32 Sockets=2 CPUTot=64 CPUAlloc=32 RealMemory=512000 AllocMem=131072 State=MIXED"
        return f"NodeName=n{number:04} {size} AvailableFeatures=ib,rack{number // 40} Partitions={cards}\n"

    accounts = [{"Account": f"a{number}", "ParentName": "root", "GrpTRES": "cpu=2000"} for number in range(ACCOUNTS)]
    users = [
        {"User": f"u{number}", "Account": (own := f"a{number % ACCOUNTS}"), "DefaultAccount": own, "QOS": "normal"}
        for number in range(USERS)
    ]
    queue = (job(first + place, "RUNNING" if place < running else "PENDING") for place in range(jobs))
    return {
        "config": CONFIG,
        "partitions": PARTITIONS,
        "nodes": "".join(map(node, range(nodes))),
        "node_texts": printed("node_texts", ({"NodeList": f"n{number:04}"} for number in range(nodes))),
        "qos": printed("qos", [{"Name": "normal", "MaxTRESPerUser": "cpu=256,gres/gpu=16", "MaxWall": "1-00:00:00"}]),
        "associations": printed("associations", [{"Account": "root"}, *accounts, *users]),
        "users": printed("users", users),
        "jobs": printed("jobs", queue),
        "ended_jobs": printed("ended_jobs", (job(number, "COMPLETED") for number in range(first))),
    }


def cpu_seconds(server: Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in [psutil.Process(server.process.pid), *server.family()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--jobs", type=int, default=50_000)
    args = parser.parse_args()
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    with serving(HEADROOM_COLLECT_SECONDS="15") as server, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        token = server.token("agent", "agent", "--cluster", "campus")
        server.user("viewer", "viewer", "a long password")
        browser = httpx.Client(base_url=server.url, timeout=120, trust_env=False)
        browser.get("login/")
        login = {"username": "viewer", "password": "a long password"}
        browser.post("login/", data=login | {"csrfmiddlewaretoken": next(iter(browser.cookies.values()))})
        browser.headers["Authorization"] = f"Bearer {server.token('viewer', 'viewer')}"

        def page_times() -> list[float]:
            replies = [browser.get(page) for page in PAGES]
            assert all(reply.status_code in (200, 404) for reply in replies), replies
            time.sleep(1)
            return [reply.elapsed.total_seconds() for reply in replies]

        for title, first in (("first", 0), ("unchanged", 0), ("2% of the jobs end and start", args.jobs // 50)):
            stand_ins(folder, outputs(args.nodes, args.jobs, first))
            (folder / "calls").write_text("")
            cpu = cpu_seconds(server)
            began = time.perf_counter()
            with ThreadPoolExecutor(1) as thread:
                agent = thread.submit(server.command, "agent", "--slurm", "--once", HEADROOM_TOKEN=token, PATH=name)
                ended: list[float] = []
                agent.add_done_callback(lambda _, ended=ended: ended.append(time.perf_counter()))
                times = page_times()
                while not agent.done():
                    times += page_times()
            assert agent.result().returncode == 0, agent.result().stderr
            commands = len((folder / "calls").read_text().splitlines())
            print(
                f"{title}: {ended[0] - began:.1f} s ({cpu_seconds(server) - cpu:.1f} s of the server's CPU), "
                f"{commands} commands; pages meanwhile: median {median(times):.2f} s, slowest {max(times):.2f} s"
            )
        times = page_times() + page_times() + page_times()
        print(f"pages between rounds: median {median(times):.2f} s, slowest {max(times):.2f} s")


if __name__ == "__main__":
    main()

"""Times one batch on a real server, and the single submissions that arrive meanwhile.

    python -m benchmarks.batch [--jobs 1000] [--nodes 1500] [--cases identical different ...] [--one-by-one]

It runs on SQLite, or on a new database of the PostgreSQL server in DATABASE_URL. In the `crowded` cases the jobs ask
for more than the fleet has, so that the search runs until its time limit. `--one-by-one` leaves it no time at all.
"""

import argparse
import random
import statistics
import threading
import time
from collections import Counter
from typing import Any

import httpx

from tests.support.server import serving

CASES = ("identical", "different", "identical-crowded", "different-crowded", "different-refused")
SINGLE = {"resources": {"cpu": 0.001}, "queue": False, "user": "single"}


def inventory(case: str, count: int, rng: random.Random) -> str:
    """In a crowded fleet, only one node in six is large enough for the jobs."""
    lines = ["name,cpu,ram,gpu"]
    for number in range(count):
        cpu, ram, gpu = 64.0, 256, 4
        if "different" in case:
            cpu, ram, gpu = rng.randint(40_000, 88_000) / 1000, rng.randint(160, 352), rng.choice((2, 4, 4, 6))
        lines.append(f"n{number},{cpu // 20 if 'crowded' in case and number % 6 else cpu},{ram},{gpu}")
    return "\n".join(lines)


def job(case: str, rng: random.Random) -> dict[str, Any]:
    if "identical" in case:
        return {"resources": {"cpu": 20, "ram": 64, "gpu": 1}}
    cpu = (rng.randint(5000, 33_000) + (100_000 if "refused" in case else 0)) / 1000
    gpu = rng.choice((0, 0.25, 0.3, 0.5, 0.7, 1, 1, 2))
    return {"resources": {"cpu": cpu, "ram": f"{rng.randint(2**33, 2**37)}B", "gpu": gpu}}


def timed(client: httpx.Client, path: str, body: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    reply = client.post(path, json=body).raise_for_status()
    return time.perf_counter() - began, reply.json()


def measure(case: str, options: argparse.Namespace) -> None:
    rng = random.Random(1)
    with serving(**({"HEADROOM_BATCH_SECONDS": "0"} if options.one_by_one else {})) as server:
        token = server.token()
        with server.client(token) as api, server.client(token) as other:
            api.post("import/nodes/", content=inventory(case, options.nodes, rng)).raise_for_status()
            jobs = [job(case, rng) for _ in range(options.jobs)]
            timed(api, "check/", SINGLE)
            alone = statistics.median(timed(other, "jobs/", SINGLE)[0] for _ in range(20))
            waits, done = [], threading.Event()

            def submit_singles() -> None:
                while True:
                    waits.append(timed(other, "jobs/", SINGLE)[0])
                    if done.wait(0.05):
                        return

            thread = threading.Thread(target=submit_singles)
            thread.start()
            try:
                seconds, reply = timed(api, "job-batches/", {"jobs": jobs})
            finally:
                done.set()
                thread.join()
        audit = server.command("audit")
        assert audit.returncode == 0, audit.stdout
        server.log.write_text("")
    states = ", ".join(f"{count} {state}" for state, count in Counter(each["state"] for each in reply["jobs"]).items())
    print(
        f"{case}: {seconds:.1f} s for {states}; a single submission took {1000 * alone:.0f} ms before it, and of"
        f" {len(waits)} during it the median {1000 * statistics.median(waits):.0f} ms, the longest {max(waits):.2f} s",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--nodes", type=int, default=1500)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--one-by-one", action="store_true")
    options = parser.parse_args()
    for case in options.cases:
        measure(case, options)


if __name__ == "__main__":
    main()

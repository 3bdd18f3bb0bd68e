"""Measures what the Usage page's capacity figures cost on a large fleet, before and after many jobs have ended.

    python -m benchmarks.capacity [--nodes 15000] [--ended 1000000]

The fleet is half allocated. The ended jobs are spread over 60 days. Their rows are copied in SQL, and as many jobs with
random waits go through the real totals. Times are CPU seconds, the least of three.
"""

import argparse
import os
import random
import time
from collections.abc import Callable
from datetime import timedelta

from tests.support.server import installation

DAYS = 60


def cpu_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def measure(nodes: int, ended: int) -> None:
    from benchmarks import seed  # isort: skip (It sets Django up.)
    from jobs.capacity.summary import capacity_summary
    from jobs.capacity.totals import CAPACITY_TOTALS, COLUMNS
    from jobs.metering.usage import usage
    from jobs.models import Job

    now = seed.NOW + timedelta(hours=1)
    start = now - timedelta(days=365)
    chance = random.Random(1)
    seed.fleet(nodes)
    running = list(Job.objects.values_list(*COLUMNS, named=True))

    def summarize() -> object:
        rows = capacity_summary(first=start.date(), last=now.date(), now=now).rows
        return [step.wait_p95 for step in rows[0].steps]

    def settle_day(days_ago: int) -> float:
        jobs = []
        for job in chance.choices(running, k=ended // DAYS):
            started = now - timedelta(days=days_ago + 1, seconds=chance.uniform(0, 86400))
            submitted = started - timedelta(seconds=chance.lognormvariate(5, 2.5) % 10**6)
            jobs.append(job._replace(submitted_at=submitted, started_at=started, ended_at=started + timedelta(hours=1)))
        return cpu_seconds(lambda: CAPACITY_TOTALS.add(jobs, 1), 1)

    before = cpu_seconds(summarize)
    seed.ended(ended)
    summing = sum(map(settle_day, range(DAYS)))
    after = cpu_seconds(summarize)
    print(f"{nodes:,} nodes, {len(running):,} running jobs")
    print(f"A year's capacity with no ended jobs: {before:.2f} s")
    print(f"With {ended:,}: {after:.2f} s, which is {after / before:.1f} times that")
    print(f"A year's hours by user, to compare: {cpu_seconds(lambda: usage(start=start, end=None, now=now)):.2f} s")
    print(f"Adding to the totals: {ended / summing:,.0f} jobs a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=15_000)
    parser.add_argument("--ended", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with installation() as server:
        os.environ.update(server.env)
        measure(arguments.nodes, arguments.ended)


if __name__ == "__main__":
    main()

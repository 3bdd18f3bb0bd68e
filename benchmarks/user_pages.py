"""Times Jobs, Limits and "Will it run?" as ended jobs, waiting jobs and nodes are added, and counts their queries.

    python -m benchmarks.user_pages [--ended 1000000] [--waiting 10000] [--nodes 15000]

It uses SQLite, or a new database of the PostgreSQL server in DATABASE_URL. Pages are requested in this process,
through all middleware, on the fleet of `benchmarks.fleet_page`. The first stage has 150 nodes, and enough ended and
waiting jobs to fill each list. Each later stage adds to the one before. Times are the median CPU time of this process
on SQLite, and wall time on PostgreSQL.
"""

import argparse
import os
import statistics
import time
from typing import Any

import django

from benchmarks.fleet_page import add_policies, grow
from tests.support.server import installation

VIEWS = [
    "/jobs/",
    "/jobs/?state=queued",
    "/jobs/?state=running",
    "/jobs/?state=ended",
    "/jobs/?user=user1",
    "/jobs/?node=gpu-00001",
    "/jobs/?state=evicted&user=user1",
    "/jobs/?state=finished&user=root",
    "/jobs/?state=evicted&node=gpu-00001",
    "/jobs/?state=ended&user=user2&node=gpu-00001",
    "/jobs/1/",
    "/limits/",
    "/will-it-run/?cpu=8&ram=64&gpu=1",
    "/will-it-run/?cpu=1&ram=200",
]
NODES, FULL_LIST, ROUNDS = 150, 30, 7


def add_jobs(count: int, *, ended: bool) -> None:
    """Writes a few rows, and has the database copy them. A waiting job asks for all GPUs of a busy node."""
    from django.db import connection
    from django.utils import timezone

    from headroom.accounts.users import ensure_user
    from jobs.models import Job
    from nodes import revisions
    from nodes.models import Node

    now, users = timezone.now(), [ensure_user(name=f"user{number}") for number in range(10)]
    nodes = list(Node.objects.order_by("name")[:10])
    busy = Job.objects.filter(state="running", node_name__lt="gpu-00040").values_list("node_name", flat=True)[0]
    size = {"cpu": 16_000, "ram": 2**36, "gpu": 4000}
    with revisions.fleet_lock() as revision, connection.cursor() as cursor:
        common = {"stated": size, "resources": size, "revision": 0 if ended else revision, "submitted_at": now}
        first = Job.objects.bulk_create(
            Job(user=user, **common, state="finished", node=node, node_name=node.name, started_at=now, ended_at=now)
            if ended
            else Job(user=user, **common, state="queued", wanted_node=busy)
            for user, node in zip(users, nodes, strict=True)
        )[0].pk
        fields = (field for field in Job._meta.concrete_fields if not field.primary_key)
        columns, done = ", ".join(connection.ops.quote_name(field.column) for field in fields), len(users)
        while done < count:
            more = min(done, count - done)
            cursor.execute(
                f"INSERT INTO jobs_job ({columns}) SELECT {columns} FROM jobs_job WHERE id >= {first} LIMIT {more}"
            )
            done += more
        if connection.vendor == "postgresql":
            cursor.execute("ANALYZE")  # As autovacuum soon would.


def measure(browser: Any) -> dict[str, tuple[float, int]]:
    """By view: the median milliseconds, and the queries."""
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    clock = time.process_time if connection.vendor == "sqlite" else time.perf_counter

    def view(path: str) -> tuple[float, int]:
        with CaptureQueriesContext(connection) as queries:
            began = clock()
            assert browser.get(path).status_code == 200
            return (clock() - began) * 1000, len(queries)

    return {path: statistics.median_low(view(path) for _ in range(ROUNDS)) for path in VIEWS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ended", type=int, default=1_000_000)
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--nodes", type=int, default=15_000)
    options = parser.parse_args()
    with installation(HEADROOM_ALLOWED_HOSTS="testserver") as server:
        os.environ.update(server.env, DJANGO_SETTINGS_MODULE="headroom.settings")
        django.setup()
        from django.db import connection
        from rest_framework.test import APIClient

        from headroom.accounts.tokens import issue_token
        from headroom.accounts.users import find_user
        from tests.support.pages import client_as

        browser, token = client_as("root", "operator"), issue_token(user=find_user("root"), role="operator")
        add_policies(APIClient(headers={"Authorization": f"Bearer {token}"}))
        grow(0, NODES)
        add_jobs(FULL_LIST, ended=True)
        add_jobs(FULL_LIST, ended=False)
        stages = {"at first": measure(browser)}
        add_jobs(options.ended, ended=True)
        stages[f"{options.ended:,} ended"] = measure(browser)
        add_jobs(options.waiting, ended=False)
        stages[f"{options.waiting:,} waiting"] = measure(browser)
        grow(NODES, options.nodes)
        stages[f"{options.nodes:,} nodes"] = measure(browser)
        print(f"{connection.vendor + ': ms, times the first, queries':46}" + "".join(f"{name:>19}" for name in stages))
        for path, (first, _) in stages["at first"].items():
            cells = (stage[path] for stage in stages.values())
            print(f"{path:46}" + "".join(f"{ms:9.0f} {ms / first:5.1f} {queries:3}" for ms, queries in cells))
        connection.close()


if __name__ == "__main__":
    main()

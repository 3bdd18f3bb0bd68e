"""Times the Fleet page on a small fleet and on a large one, and counts its queries.

    python -m benchmarks.fleet_page [--small 150] [--large 15000]

It uses SQLite, or a new database of the PostgreSQL server in DATABASE_URL. The page is requested in this process,
through all middleware, as an operator. The fleet has 20 policies, a day of history, and about half its GPUs booked by
measured jobs, one in twenty of them idle. Before each view, a job is submitted through the API.
"""

import argparse
import os
import random
import statistics
import time
from datetime import timedelta
from typing import Any

import django

from tests.support.server import installation

GIB = 2**30
MODELS = [("A100", 32, 256, 4), ("H100", 96, 1024, 8), ("L40S", 48, 384, 4), ("T4", 24, 128, 2)]
VIEWS = {
    "as opened": "/",
    "searched": "/?q=gpu-model%3Dh100",
    "sorted": "/?sort=fullest&page=2",
}
ROUNDS = 15


def add_policies(api: Any) -> None:
    for number in range(20):
        resources = [
            {"id": "cpu", "max": 48 + number, "constraints": [{"id": "ram", "min": 1, "max": 16}]},
            {"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "min": 4}]},
        ]
        scope = {"labels": {"rack": f"r{number}"}} if number > 2 else {}
        policy = {"name": f"p{number}", "applies_to": scope, "resources": resources}
        quotas = [{"per": "user", "resources": {"gpu": "60%"}}]
        assert api.post("/api/v1/policies/", policy | {"quotas": quotas}).status_code == 201


def grow(first: int, last: int) -> None:
    """Writes the rows directly, since thousands of submissions would take minutes."""
    from django.utils import timezone

    from headroom.accounts.users import ensure_user
    from jobs.models import Allocation, Job, JobUse
    from nodes import revisions
    from nodes.models import Node, Reading

    chance, now = random.Random(first), timezone.now()
    users = [ensure_user(name=f"user{number}") for number in range(50)]
    with revisions.fleet_lock() as revision:
        nodes, jobs, held, stamp = [], [], [], revisions.advance(revisions.NODES)
        for number in range(first, last):
            model, cpu, ram, gpu = MODELS[number // 40 % len(MODELS)]
            labels = {"gpu-model": model, "rack": f"r{number // 40 % 20}"}
            declared = {"cpu": cpu * 1000, "ram": ram * GIB, "disk": 1800 * GIB, "gpu": gpu * 1000}
            nodes.append(Node(name=f"gpu-{number:05}", declared=declared, labels=labels, revision=stamp))
        for node in Node.objects.bulk_create(nodes):
            cards = node.declared["gpu"] // 1000
            slots = range(chance.randint(0, cards))
            size = {name: amount // cards for name, amount in node.declared.items()}
            running = {"state": "running", "revision": revision, "submitted_at": now, "started_at": now}
            placed = {"node": node, "node_name": node.name, "resources": size}
            jobs += [Job(user=chance.choice(users), slots=[slot], **placed, **running) for slot in slots]
            amounts = {name: amount * len(slots) for name, amount in size.items()}
            held.append(Allocation(node=node, amounts=amounts, cards={str(slot): 1000 for slot in slots}))
        Allocation.objects.bulk_create(held)
        JobUse.objects.bulk_create(
            JobUse(job=job, at=now, idle_since=now if chance.random() < 0.05 else None)
            for job in Job.objects.bulk_create(jobs)
        )
        Reading.objects.bulk_create(
            Reading(node=each.node, at=now, used={name: amount // 2 for name, amount in each.amounts.items()})
            for each in held
        )
    report()


def report() -> None:
    """As if every node had just sent a sample."""
    from django.db import transaction
    from django.utils import timezone

    from jobs.models import JobUse
    from nodes import revisions
    from nodes.models import Reading

    with transaction.atomic():
        Reading.objects.update(at=timezone.now(), revision=revisions.advance(revisions.READINGS))
        JobUse.objects.update(at=timezone.now())


def add_history() -> None:
    from django.utils import timezone

    from nodes import history

    now, amounts = timezone.now(), {"cpu": 10**6, "ram": 10**4 * GIB, "gpu": 10**5}
    figures = history.figures(allocatable=amounts, allocated=amounts, used=amounts)
    times = [(now - timedelta(minutes=5 * step)).timestamp() for step in range(1, 289)]
    history.backfill(entries=[history.Entry(1, at, figures) for at in times], now=now)


def measure(api: Any, browser: Any) -> dict[str, tuple[float, int]]:
    """By view: the median milliseconds, and the queries."""
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    def view(path: str) -> tuple[float, int]:
        with CaptureQueriesContext(connection) as queries:
            began = time.perf_counter()
            assert browser.get(path).status_code == 200
            return (time.perf_counter() - began) * 1000, len(queries)

    def after_a_job(path: str) -> tuple[float, int]:
        assert api.post("/api/v1/jobs/", {"resources": {"cpu": 1}}).status_code == 201
        return view(path)

    def after_samples() -> tuple[float, int]:
        report()
        return view("/")

    results = {"first view": view("/")}
    for name, path in VIEWS.items():
        results[name] = statistics.median_low(after_a_job(path) for _ in range(ROUNDS))
    results["all nodes sampled"] = statistics.median_low(after_samples() for _ in range(3))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--small", type=int, default=150)
    parser.add_argument("--large", type=int, default=15_000)
    options = parser.parse_args()
    with installation(HEADROOM_ALLOWED_HOSTS="testserver") as server:
        os.environ.update(server.env, DJANGO_SETTINGS_MODULE="headroom.settings")
        django.setup()
        from django.db import connection
        from rest_framework.test import APIClient

        from headroom.accounts.tokens import issue_token
        from headroom.accounts.users import find_user
        from tests.support.pages import client_as

        browser = client_as("root", "operator")
        api = APIClient(headers={"Authorization": f"Bearer {issue_token(user=find_user('root'), role='operator')}"})
        add_policies(api)
        add_history()
        grow(0, options.small)
        small = measure(api, browser)
        grow(options.small, options.large)
        large = measure(api, browser)
        print(f"{connection.vendor:20}{options.small:>14,} nodes{options.large:>16,} nodes")
        for name in small:
            both = "".join(f"{ms:9.0f} ms {queries:2} queries" for ms, queries in (small[name], large[name]))
            print(f"{name:18}{both}  {large[name][0] / small[name][0]:5.1f} times")
        connection.close()


if __name__ == "__main__":
    main()

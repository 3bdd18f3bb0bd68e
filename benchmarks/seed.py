"""Writes a benchmark's rows in bulk, since submitting them would take hours. It runs with a server's settings.

python -m benchmarks.seed fleet|ended|waiting|readings|history|sessions COUNT
"""

# ruff: noqa: E402
import os
import random
import sys
from datetime import timedelta
from itertools import product

import django

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "headroom.settings")
django.setup()

from django.conf import settings
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from benchmarks import workload
from headroom.accounts.models import User
from headroom.accounts.users import save_user
from headroom.common import units
from jobs.ledger import count_job
from jobs.metering.usage import DAY, SETTLEMENTS
from jobs.models import Allocation, Job, UsageCursor, UsageTotal
from nodes import generations, history
from nodes.history.figures import total
from nodes.models import Node, Reading
from policies import store
from policies.serializers import PolicySerializer

NOW = timezone.now()


def whole(amounts: dict[str, int]) -> units.Amounts:
    return {name: units.parse(name, amount) for name, amount in amounts.items()}


def fleet(count: int) -> None:
    """Write a half allocated fleet, with its policies and a day of history."""
    chance = random.Random(count)
    users = [save_user(name=name, groups=[group]) for name, group in workload.GROUPS.items()]
    for document in workload.policies():
        store.add_policy(document=PolicySerializer().run_validation(document), author="", now=NOW)
    with generations.fleet_lock() as revision:
        stamp, documents = generations.advance(generations.NODES), list(workload.nodes(count))
        nodes = Node.objects.bulk_create(
            Node(name=each["name"], declared=whole(each["capacity"]), labels=each["labels"], revision=stamp)
            for each in documents
        )
        jobs, allocations = [], []
        for node, document in zip(nodes, documents, strict=True):
            allocations.append(Allocation(node=node))
            for number, amounts in enumerate(workload.running(document, chance)):
                cards = amounts.get("gpu", 0)
                job = Job(
                    user=users[len(jobs) % len(users)], state="running", revision=revision, resources=whole(amounts)
                )
                job.node, job.node_name, job.slots = node, node.name, list(range(number * cards, (number + 1) * cards))
                job.submitted_at, job.started_at, job.duration = NOW, NOW, chance.randint(7200, 86400)
                count_job(allocations[-1], job, +1)
                jobs.append(job)
        Job.objects.bulk_create(jobs, 1000)
        Allocation.objects.bulk_create(allocations, 1000)
        used = ({name: amount // 2 for name, amount in each.amounts.items()} for each in allocations)
        Reading.objects.bulk_create((Reading(node=node, used=use) for node, use in zip(nodes, used, strict=True)), 1000)
    readings(count)
    day_of_history(1)


def day_of_history(count: int) -> None:
    """Give the first nodes, and so the fleet, the history of a day."""
    times = [(NOW - timedelta(minutes=5 * step)).timestamp() for step in range(1, 289)]
    entries = []
    for node in Node.objects.order_by("pk")[:count]:
        figures = history.figures(allocatable=node.declared, allocated=node.declared, used=node.declared)
        entries += [history.HistoryEntry(node.pk, at, figures) for at in times]
    of_fleet = total(entry.figures for entry in entries if entry.at == times[0])
    entries += [history.HistoryEntry(history.FLEET, at, of_fleet) for at in times]
    history.backfill(entries=entries, now=NOW)


def sessions(count: int) -> None:
    """Log that many users in, and print a cookie for each."""
    for name in workload.USERS[:count]:
        client = Client()
        client.force_login(save_user(name=name), "django.contrib.auth.backends.ModelBackend")
        print(f"{settings.SESSION_COOKIE_NAME}={client.session.session_key}")


def readings(count: int) -> None:
    """Write the readings that a sample from each of that many nodes would leave."""
    with transaction.atomic():
        Reading.objects.filter(pk__lte=count).update(
            at=timezone.now(), revision=generations.advance(generations.READINGS)
        )


def waiting(count: int) -> None:
    """Queue jobs of many users and sizes. They wait only if the fleet has been filled."""
    chance, users = random.Random(count), list(User.objects.filter(username__in=workload.USERS))
    with generations.fleet_lock() as revision:
        jobs = []
        for _ in range(count):
            body = workload.job(chance)
            stated = whole(body["resources"])
            job = Job(user=chance.choice(users), state="queued", revision=revision, stated=stated, resources=stated)
            job.app, job.stated_duration, job.submitted_at = body["app"], body["duration"], NOW
            jobs.append(job)
        Job.objects.bulk_create(jobs, 1000)


def ended(count: int) -> None:
    """Write copies of the running jobs that ended over the last two months, and are already in the usage totals."""
    changes = {"state": "'finished'", "revision": "0", "ended_at": "submitted_at"}
    columns = [field.column for field in Job._meta.fields if not field.primary_key]
    copy = (
        f"INSERT INTO jobs_job ({', '.join(columns)}) SELECT {', '.join(changes.get(name, name) for name in columns)}"
        " FROM jobs_job LIMIT %s"
    )
    with connection.cursor() as cursor:
        while count > 0:
            cursor.execute(copy, [count])
            count -= cursor.rowcount
    past = Job.objects.filter(state="finished", revision=0)
    first = past.order_by("pk").values_list("pk", flat=True)[0]
    step = past.count() // 60 + 1
    for day in range(60):
        began = NOW - timedelta(days=61 - day)
        of_day = past.filter(pk__gte=first + day * step, pk__lt=first + (day + 1) * step)
        of_day.update(submitted_at=began, started_at=began, ended_at=began + timedelta(hours=1))
    today, names = int(NOW.timestamp() // DAY), {"user": workload.USERS, "group": set(workload.GROUPS.values())}
    UsageTotal.objects.bulk_create(
        UsageTotal(by=by, day=today - days, name=name, resource=resource, allocated_hours=100)
        for by, days, resource in product(names, range(2, 62), units.STANDARD)
        for name in names[by]
    )
    for settlement in SETTLEMENTS:
        UsageCursor.objects.update_or_create(pk=settlement.cursor_id, defaults={"revision": 1, "job": 0})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (fleet, ended, waiting, readings, sessions)} | {"history": day_of_history}
    parts[sys.argv[1]](int(sys.argv[2]))
    if connection.vendor == "postgresql":  # As autovacuum would have, had the rows come one by one.
        with connection.cursor() as cursor:
            cursor.execute("VACUUM ANALYZE")

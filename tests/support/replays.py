"""A seeded lab and its jobs, which can be lived through on the database's ledger or made into a history."""

import random
from dataclasses import dataclass
from heapq import heappop, heappush
from math import inf

from headroom.accounts.users import save_user
from headroom.common import units
from jobs import admission, lifecycle, reconcile, rows
from jobs.fleet_cache import FLEET_CACHE
from jobs.models import Job
from jobs.serializers import JobSpecSerializer
from jobs.specs import JobSpec
from nodes import generations
from nodes.models import Node
from policies import store
from policies.serializers import PolicySerializer

NODES = {
    **{f"big-{number}": {"cpu": 64, "ram": 512, "gpu": 8} for number in (1, 2)},
    **{f"small-{number}": {"cpu": 32, "ram": 192, "gpu": 4} for number in (1, 2, 3)},
    "plain": {"cpu": 64, "ram": 256},
}
POLICIES = [
    {
        "name": "shares",
        "quotas": [{"per": "user", "resources": {"gpu": 10}}, {"per": "group", "resources": {"gpu": 20}}],
    },
    {"name": "idle-gpus", "keep_per_idle_gpu": {"cpu": 2}},
]
MEAN_CARDS = 1.3


@dataclass(frozen=True)
class Arrival:
    at: float
    body: dict
    runtime: float
    """One that is longer than the body's duration expires."""
    patience: float
    """Its owner cancels it if it has waited this long."""


def arrivals(count, *, start, load=0.75, runtime=3600, users=12, seed=1):
    """Jobs that ask for about `load` of the lab's cards, and run for `runtime` seconds on average."""
    chance, at = random.Random(seed), start
    cards = sum(size.get("gpu", 0) for size in NODES.values())
    for _ in range(count):
        at += chance.expovariate(load * cards / MEAN_CARDS / runtime)
        gpu = chance.choice([0, 0, 0, 0.25, 0.5, 1, 1, 1, 1, 1, 2, 2, 4, 4.0 if chance.random() < 0.8 else 8])
        cpu = chance.choice([2, 4, 8]) * max(1, int(gpu)) if gpu else chance.choice([2, 8, 16, 32])
        body = {"user": f"user{chance.randrange(users)}", "resources": {"cpu": cpu, "ram": 4 * cpu, "gpu": gpu}}
        ran = runtime * chance.uniform(0.1, 1.9)
        if chance.random() < 0.9:
            body["duration"] = round(runtime * chance.choice([1.5, 2, 4]))
        patience = runtime / 4 if chance.random() < 0.05 else 1000 * runtime
        yield Arrival(round(at, 3), body, round(ran, 3), patience)


def build_lab(now, users=12):
    for number in range(users):
        save_user(name=f"user{number}", groups=[f"team{number % 3}"])
    with generations.fleet_lock():
        revision = generations.advance(generations.NODES)
        Node.objects.bulk_create(
            Node(name=name, declared=whole(size), revision=revision) for name, size in NODES.items()
        )
    for document in POLICIES:
        store.add_policy(document=PolicySerializer().run_validation(document), author="", now=now)


def whole(amounts):
    return {name: units.parse(name, amount) for name, amount in amounts.items()}


def live_through(jobs):
    """Submits, finishes and cancels jobs on the database's ledger, while the queue's clock ticks each second."""
    coming, events, waiting, users = list(jobs)[::-1], [], {}, {}
    tick = coming[-1].at + 0.4
    while coming or events or waiting:
        given_up = min(((job.at + job.patience, pk) for pk, job in waiting.items()), default=(inf, None))
        at = min(tick, given_up[0], coming[-1].at if coming else tick, events[0][0] if events else tick)
        now = rows.moment(at)
        if events and events[0][0] == at:
            lifecycle.finish(job=Job(pk=heappop(events)[1]), by="its owner", now=now)
        elif given_up[0] == at:
            lifecycle.cancel(job=Job(pk=given_up[1]), by="its owner", now=now)
        elif coming and coming[-1].at == at:
            job = coming.pop()
            name = job.body["user"]
            users[name] = users.get(name) or save_user(name=name)
            waiting[admission.submit(user=users[name], spec=spec_of(job.body), now=now).status.job.pk] = job
        else:
            reconcile.tick(now=now)
            tick += 1
        fleet = FLEET_CACHE.fleet
        for pk in list(waiting):
            if pk in fleet.running_jobs:
                heappush(events, (fleet.running_jobs[pk].started_at + waiting.pop(pk).runtime, pk))
            elif pk not in fleet.pending.jobs and pk not in fleet.promises:
                del waiting[pk]
    return now


def spec_of(body) -> JobSpec:
    return JobSpecSerializer().run_validation(body)

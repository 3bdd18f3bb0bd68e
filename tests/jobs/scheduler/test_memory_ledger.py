"""The scheduler on a ledger in memory, against the same scheduler on the database."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from headroom.accounts.users import save_user
from headroom.common.units import GIB
from jobs import admission, lifecycle, reconcile
from jobs.models import Job
from jobs.scheduler import Fleet, ResourceRequest
from jobs.specs import JobSpec
from nodes import inventory
from nodes.models import Node
from nodes.records import NodeSpec
from policies import store
from policies.models import Policy
from policies.rules.policy import Ruleset
from tests.support import ROOT
from tests.support.memory_ledger import SteppedLedger

START = datetime(2030, 1, 1, tzinfo=UTC)
GROUPS = {"ann": ["lab"], "bob": ["lab"], "cat": [], "dan": []}
POLICY = {
    "name": "lab",
    "quotas": [{"per": "user", "resources": {"gpu": 4}}, {"per": "group", "resources": {"cpu": 14}}],
    "keep_per_idle_gpu": {"cpu": 1},
}


def random_spec(chance):
    resources = {"cpu": 1000 * chance.choice([1, 2, 4, 6, 40]), "gpu": chance.choice([0, 500, 1000, 2000, 4000])}
    duration = chance.choice([300, 900, 3600])
    return JobSpec(resources, duration=duration, queue=chance.random() < 0.9, fill=chance.choice(["policy", "share"]))


def tick_until(now, until):
    """Tick as the worker would, at each time when a job reaches its duration and at the end."""
    while now < until:
        now = min([until, *(job.expires_at for job in Job.objects.filter(state="running"))])
        reconcile.tick(now=now)
    return now


def seconds(moment):
    return moment and moment.timestamp()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_both_ledgers_start_the_same_jobs_at_the_same_times_on_the_same_cards(db, seed):
    users = {name: save_user(name=name, groups=groups) for name, groups in GROUPS.items()}
    for name, cores, cards in (("a", 16, 4), ("b", 8, 2), ("c", 8, 0)):
        inventory.add_node(name=name, capacity={"cpu": 1000 * cores, "ram": 64 * GIB, "gpu": 1000 * cards})
    store.add_policy(document=POLICY, author="", now=START)
    fleet = Fleet(START.timestamp())
    groups = {name: frozenset(names) for name, names in GROUPS.items()}
    fleet.set_policies([Ruleset.read(Policy.objects.get().document)], groups)
    for node in Node.objects.all():
        fleet.set_node(node.spec())
    memory = SteppedLedger(fleet)

    chance = random.Random(seed)
    now = START
    pairs = []
    for _ in range(70):
        now = tick_until(now, now + timedelta(seconds=chance.randint(1, 200)))
        memory.advance_to(now.timestamp())
        if pairs and chance.random() < 0.25:
            stored, simulated = chance.choice(pairs[-12:])
            lifecycle.finish(job=stored, by="", now=now)
            memory.finish(simulated)
        else:
            name = chance.choice(sorted(users))
            spec = random_spec(chance)
            admission.submit(user=users[name], spec=spec, now=now)
            pairs.append((Job.objects.first(), memory.submit(spec.request(fleet, name), queue=spec.queue)))
    memory.advance_to(tick_until(now, now + timedelta(days=1)).timestamp())

    jobs = list(Job.objects.order_by("id"))
    assert [
        (seconds(job.started_at), seconds(job.ended_at), job.started_at and (job.node_name, job.slots, job.resources))
        for job in jobs
    ] == [
        (job.started_at, job.ended_at, (given := job.assignment) and (given.node, list(given.slots), given.amounts))
        for _, job in pairs
    ]
    first_reasons = " ".join(job.events[0]["text"] for job in jobs if job.events[0]["kind"] == "queued")
    assert "already taken" in first_reasons  # A quota has stopped a job.
    assert sum(bool(job.held_node) for job in jobs) > 5
    assert sum(bool(job.turn) for job in jobs) > 5
    assert {"finished", "expired", "refused"} == {job.state for job in jobs}


def test_a_job_that_is_ended_while_it_waits_never_starts():
    fleet = Fleet(0)
    fleet.set_node(NodeSpec(1, "a", {"cpu": 1000}, {"cpu": 1000}))
    ledger = SteppedLedger(fleet)
    jobs = [ledger.submit(ResourceRequest("ann", (("cpu", 1000),), duration=60)) for _ in range(3)]
    ledger.advance_to(10)
    ledger.finish(jobs[1])
    ledger.advance_to(1000)
    assert [(job.started_at, job.ended_at) for job in jobs] == [(0, 60), (None, 10), (60, 120)]


@pytest.mark.slow
def test_it_runs_in_a_process_that_never_imports_django():
    program = """
import sys
from jobs.scheduler import Fleet, ResourceRequest
from nodes.records import NodeSpec
from tests.support.memory_ledger import SteppedLedger

ledger = SteppedLedger(Fleet(0))
ledger.fleet.set_node(NodeSpec(1, "a", {"cpu": 1000}, {"cpu": 1000}))
jobs = [ledger.submit(ResourceRequest(user, (("cpu", 1000),), duration=60)) for user in ("ann", "bob")]
ledger.advance_to(100)
print(*(job.started_at for job in jobs), "django" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, cwd=ROOT).split() == ["0", "60", "False"]

"""What the scheduler's debug log says."""

import logging

from jobs.scheduler import Fleet, ResourceRequest, run_cycle
from nodes.records import NodeSpec
from policies.rules.policy import Ruleset
from tests.support.memory_ledger import SteppedLedger


def play():
    fleet = Fleet(1000)
    fleet.set_policies([Ruleset.read({"name": "p", "job_limits": [{"per": "user", "max": 1}]})], {})
    for number, (name, cpu) in enumerate({"small": 1000, "large": 8000}.items(), 1):
        fleet.set_node(NodeSpec(number, name, {"cpu": cpu}, {"cpu": cpu}))
    ledger = SteppedLedger(fleet)
    for user, cpu, duration in (("ann", 4000, 600), ("bob", 8000, 600), ("cat", 2000, 9000), ("ann", 1000, 60)):
        ledger.submit(ResourceRequest(user, (("cpu", cpu),), duration=duration))
    run_cycle(ledger)


def test_it_names_the_filters_the_winner_the_reservations_and_why_jobs_sleep(caplog):
    with caplog.at_level(logging.DEBUG, "jobs.scheduler"):
        play()
    assert {
        "A new job of ann: fits, on 2 matching nodes.",
        "A new job of ann: exceeds_node cpu removed 1 nodes.",
        "A new job of ann: large won. It was the only node where the job could start.",
        "A new job of bob: no_room cpu removed 1 nodes.",
        "Job 2 reserves large, and its start is in 600 s.",
        "The prefilter put job 2 to sleep, of 1 in all: no room.",
        "The prefilter put job 3 to sleep, of 1 in all: reservation.",
        "Job 4: job_limit p removed 2 nodes.",
        "The decision put job 4 to sleep, of 1 in all: quota, quota_on_every_node.",
    } <= set(caplog.messages)


def test_it_works_nothing_out_unless_it_is_turned_on(monkeypatch):
    calls = []
    monkeypatch.setattr(logging.getLogger("jobs.scheduler"), "debug", lambda *arguments: calls.append(arguments))
    play()
    assert calls == []

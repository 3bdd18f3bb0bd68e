"""In a short queue each request finishes the queue's work, so the moment of a tick decides nothing."""

import random

import pytest

from jobs.scheduler import CLOCK_PASSES, Fleet, ResourceRequest, is_cycle_due
from nodes.records import NodeSpec
from tests.support.memory_ledger import SteppedLedger


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_the_clock_finds_nothing_to_do_after_a_request(seed):
    chance, fleet = random.Random(seed), Fleet(1000)
    for pk in range(1, 5):
        fleet.set_node(NodeSpec(pk, f"n{pk}", {"cpu": 8000}, {"cpu": 8000}))
    ledger, most_users = SteppedLedger(fleet), 0
    for _ in range(220):
        fleet.set_time(fleet.now + 1)
        if fleet.running_jobs and chance.random() < 0.35:
            ledger.finish(ledger.job(chance.choice(list(fleet.running_jobs))))
        else:
            stated = (("cpu", 1000 * chance.choice([1, 2, 4, 8])),)
            ledger.submit(ResourceRequest(f"user{chance.randrange(24)}", stated, duration=chance.randint(600, 9000)))
        fleet.derived.clear()  # The clock runs in another process, which remembers nothing of the request's reviews.
        fleet.pending.wake_all()
        assert not is_cycle_due(fleet, CLOCK_PASSES[0])
        most_users = max(most_users, len(fleet.pending.protected))
    assert most_users > 12

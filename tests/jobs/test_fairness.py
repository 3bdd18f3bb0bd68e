import random

import pytest

from benchmarks.fairness import flood, play, stream

LONGEST_JOB = 900


def longest_waits(workload, *queues):
    return [play(workload, queue).longest_wait for queue in queues]


@pytest.mark.slow
def test_a_flood_does_not_starve_a_light_user(db):
    ours, strict, skipping = longest_waits(flood(random.Random(1), 70), "Headroom", "strict", "skipping")
    assert ours < LONGEST_JOB < min(strict, skipping)


@pytest.mark.slow
def test_a_whole_node_job_starts_under_a_stream_of_small_ones(db):
    ours, skipping = longest_waits(stream(random.Random(1), 70), "Headroom", "skipping")
    # It holds a node once the small jobs that came before it have started, and then waits out those on that node.
    assert ours < 2 * LONGEST_JOB < skipping

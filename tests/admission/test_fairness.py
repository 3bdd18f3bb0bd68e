import random

from benchmarks.fairness import flood, stream, waits

LONGEST_JOB = 900


def test_a_flood_does_not_starve_a_light_user(db):
    found = waits(flood(random.Random(1), 70))
    assert found["Headroom"][0] < LONGEST_JOB < min(found["strict"][0], found["skipping"][0])


def test_a_whole_node_job_starts_under_a_stream_of_small_ones(db):
    found = waits(stream(random.Random(1), 70))
    # It holds a node once the small jobs that came before it have started, and then waits out those on that node.
    assert found["Headroom"][0] < 2 * LONGEST_JOB < found["skipping"][0]

import pytest

from jobs.replays import purchases
from jobs.replays.node_kinds import node_kinds
from jobs.replays.records import unwatched
from tests.support.past_jobs import daily, fleet, history, job

CARDS = {"cpu": 32, "ram": 251.6, "gpu": 4}
NODES = {"a": CARDS, "b": CARDS | {"ram": 251.5}, "c": {"cpu": 32, "ram": 256}}
TRAINING = job("train", 9, 4, cpu=4, ram=32, gpu=1)


def ranking(jobs, nodes=NODES, *policies, labels=None):
    return purchases.work_out(history(daily(jobs)), fleet(nodes, *policies, labels=labels), {}, unwatched)


def test_servers_are_ranked_by_the_waiting_that_they_save():
    result = ranking([TRAINING] * 14, labels={"a": {"gpu-model": "NVIDIA T4"}, "b": {"gpu-model": "T4"}})
    rows = [(each["like"], each["count"], each["saved_hours"], each["share"]) for each in result["servers"]]
    assert rows == [("a", 2, 9 * 4 * 4, 0.6667), ("c", 1, 0, 0)]
    assert result["conclusion"] == (
        "One more server like a, with 32 CPUs, 252 GiB of RAM, 4 GPUs (T4), would have saved 144 hours of waiting, "
        "which is 67% of it."
    )


def test_jobs_that_only_a_larger_fleet_admits_are_counted_apart():
    third = {"name": "third", "quotas": [{"per": "user", "resources": {"ram": "30%"}}]}
    result = ranking([job("graph", 9, 4, cpu=4, ram=250)], NODES, third)
    assert [(each["enabled"], each["saved_hours"]) for each in result["servers"]] == [(9, 0), (9, 0)]
    assert result["conclusion"] == "No job had to wait. One more like a would have run 9 refused jobs."


@pytest.mark.slow
def test_no_server_is_recommended_where_a_quota_makes_the_queue():
    result = ranking([TRAINING] * 8, NODES, {"name": "two", "quotas": [{"per": "user", "resources": {"gpu": 2}}]})
    assert result["conclusion"].startswith("No one server")


@pytest.mark.slow
def test_of_too_many_kinds_those_with_the_longest_waits_are_tried():
    nodes = {f"n{cpu}": {"cpu": cpu} for cpu in range(1, 10)} | {"z": CARDS}
    result = ranking([TRAINING] * 5, nodes)
    assert (len(result["servers"]), result["kinds_left_out"], result["servers"][0]["like"]) == (8, 2, "z")


def test_nodes_of_one_size_differ_in_kind_if_their_policies_do():
    own = {"name": "own", "applies_to": {"nodes": ["b"]}, "max_duration": 60}
    kinds = node_kinds(history([TRAINING]), fleet(NODES, own))
    assert [[node.name for node in kind.nodes] for kind in kinds] == [["a"], ["b"], ["c"]]

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from headroom.common.samples import Sample
from headroom.common.units import GIB
from jobs.metering.pushes import record_samples
from jobs.metering.recording import samples_recorded
from nodes import generations
from nodes.models import HistoryRow, Node
from tests.support.metering import add_job, add_node, ago, host, push, reading, used

AGENT = [{"kind": "agent"}]
pytestmark = pytest.mark.usefixtures("clock")


def test_the_latest_sample_by_its_own_time_wins(api):
    add_node(cpu=8, ram=8)
    push(api, at=ago(600), used={"cpu": 1, "ram": 2})
    push(api, at=ago(5), used={"cpu": 3.0004})
    push(api, at=ago(35), used={"cpu": 2, "ram": 1})
    assert (used(), reading().at) == ({"cpu": 3}, ago(5))


def test_cards_and_use_do_not_erase_each_other_until_one_is_stale(api, clock):
    add_node(cpu=8, gpu=2)
    push(api, used={"cpu": 3})
    push(api, cards=[{"index": 0, "util": 0.5, "memory": 2}])
    assert used() == {"cpu": 3}
    push(api, cards=[{"index": 1, "util": 0.25}])
    push(api, used={"cpu": 4})
    assert used() == {"cpu": 4, "gpu": 0.75}
    assert reading().metrics().cards[0].memory == 2 * GIB
    clock.shift(200)
    push(api, used={"cpu": 5})
    assert used() == {"cpu": 5}
    clock.shift(200)
    push(api, cards=[{"index": 0, "util": 0}, {"index": 1, "util": 0}])
    assert used() == {"gpu": 0}


def test_a_late_card_reading_does_not_win(api):
    add_node(gpu=1)
    push(api, cards=[{"index": 0, "util": 0.5}])
    push(api, at=ago(30), cards=[{"index": 0, "util": 1}])
    assert used() == {"gpu": 0.5}


@pytest.mark.slow
@pytest.mark.parametrize(
    "sample, attr",
    [
        ({"at": "2026-03-10T12:05:00Z"}, "at"),
        ({"at": "0001-01-01T00:00:00+14:00"}, "at"),
        ({"at": "1970-01-02T00:00:00Z"}, "at"),
        ({"at": "yesterday"}, "at"),
        ({"used": {"cpu": float("nan")}}, "used.cpu"),
        ({"used": {"cpu": float("inf")}}, "used.cpu"),
        ({"used": {"ram": -1}}, "used.ram"),
        ({"used": {"cpus": 1}}, "used.cpus"),
        ({"used": [1]}, "used"),
        ({"usage": {}}, "usage"),
        ({"capacity": {"gpu": 1.5}}, "capacity.gpu"),
        ({"jobs": {"999999": {"cpu": 1}}}, "jobs.999999"),
        ({"jobs": {"9" * 30: {"cpu": 1}}}, f"jobs.{'9' * 30}"),
        ({"jobs": {"train": {"cpu": 1}}}, "jobs.train"),
        ({"cards": [{"index": 0}, {"index": 2}]}, "cards.1.index"),
        ({"cards": [{"index": 0}, {"index": 1}, {"index": 2, "uuid": "GPU-c"}]}, "cards.2.index"),
        ({"cards": [{"uuid": "GPU-x"}]}, "cards.0.uuid"),
        ({"cards": [{"index": 0, "uuid": "a,b"}]}, "cards.0.uuid"),
        ({"cards": [{"util": 0.5}]}, "cards.0.index"),
        ({"cards": [{"index": 0, "util": 93}]}, "cards.0.util"),
        ({"cards": [{"index": 0, "util": float("nan")}]}, "cards.0.util"),
        ({"cards": [{"index": 0, "memory": -1}]}, "cards.0.memory"),
        ({"cards": [{"index": 0}, {"index": 0}]}, "cards"),
    ],
)
def test_a_bad_sample_is_named_and_nothing_of_its_list_is_stored(api, sample, attr):
    add_node(cpu=8, gpu=2, sources=AGENT)
    good = {"used": {"cpu": 1}, "capacity": {"ram": 8}}
    for body, place in ((sample, ""), ([good, sample], "1.")):
        reply = api.post("/api/v1/nodes/a/samples/", json.dumps(body), content_type="application/json")
        assert (reply.status_code, [error["attr"] for error in reply.json()["errors"]]) == (400, [place + attr])
    assert (reading().at, Node.objects.get().discovered, HistoryRow.objects.count()) == (None, {}, 0)


@pytest.mark.parametrize("body", ["null", "3", '"x"', "[null]", "[[]]", json.dumps([{}] * 2001)])
def test_a_body_that_holds_no_samples_or_too_many_is_refused(api, body):
    add_node(cpu=8)
    assert api.post("/api/v1/nodes/a/samples/", body, content_type="application/json").status_code == 400


def test_a_clock_that_is_slightly_ahead_cannot_block_later_samples(api):
    add_node(cpu=8)
    push(api, at=ago(-20), used={"cpu": 1})
    push(api, used={"cpu": 2})
    assert used() == {"cpu": 2}


def test_another_nodes_job_is_unknown_but_one_that_just_ended_costs_nothing(api):
    node = add_node(cpu=8)
    elsewhere, ended = add_job(add_node("b", cpu=8), cpu=1), add_job(node, started=60, ended=1, cpu=1)
    reply = api.post("/api/v1/nodes/a/samples/", {"jobs": {elsewhere.pk: {"cpu": 1}}})
    assert reply.json()["errors"][0]["code"] == "unknown_job"
    receipt = push(api, used={"cpu": 2}, jobs={ended.pk: {"cpu": 1}})
    assert receipt == {"recorded": 1, "notes": [f"Job {ended.pk} had ended, so its use was not recorded."]}
    assert (used(), reading().jobs) == ({"cpu": 2}, {})


@pytest.mark.slow
def test_only_an_operator_or_the_nodes_own_agent_may_report(api_as):
    add_node(cpu=8)
    callers = [api_as("own", "agent", "a"), api_as("other", "agent", "b"), api_as("ann", "submitter")]
    assert [caller.post("/api/v1/nodes/a/samples/", {}).status_code for caller in callers] == [200, 403, 403]
    assert callers[1].post("/api/v1/nodes/b/samples/", {}).status_code == 404


def test_only_a_real_change_of_capacity_takes_the_fleet_lock(api, clock):
    add_node(sources=AGENT, ram=64)
    cards = [{"index": 0, "uuid": "GPU-a", "util": 0.5}]
    push(api, capacity={"cpu": 8, "ram": 128, "disk": 1000, "gpu": 1}, cards=cards)
    before = generations.current()
    push(api, capacity={"cpu": 8, "disk": 1001}, cards=cards, used={"cpu": 1})
    push(api, at=ago(60), capacity={"cpu": 2})
    after = generations.current()
    assert after[generations.FLEET] == before[generations.FLEET]
    assert after[generations.READINGS] == reading().revision > before[generations.READINGS]
    push(api, capacity={"cpu": 16})
    assert host().capacity == {"cpu": 16000, "ram": 64 * GIB, "disk": 1000 * GIB, "gpu": 1000}


def test_a_node_without_sources_keeps_the_capacity_that_it_was_given(api):
    add_node(cpu=8)
    assert "capacity" in push(api, capacity={"cpu": 4, "ram": 8})["notes"][0]
    assert host().capacity == {"cpu": 8000}


@pytest.mark.slow
def test_an_agents_error_shows_until_a_sample_comes_without_one(api):
    add_node(sources=AGENT)
    push(api, error="The NVIDIA driver\nfailed.")
    assert reading().error == "agent: The NVIDIA driver failed."
    push(api, used={"cpu": 1})
    assert reading().error == ""


def test_subscribers_hear_of_new_use_in_time_order(api):
    node, heard = add_node(cpu=8), []

    def receiver(points, **_):
        heard.append(points)

    push(api, at=ago(30), used={"cpu": 1})
    samples_recorded.connect(receiver)
    push(api, *({"at": ago(age), "used": {"cpu": age}} for age in (10, 40, 20)), {})
    samples_recorded.disconnect(receiver)
    assert heard == [{node.pk: [(ago(20).timestamp(), {"cpu": 20000}), (ago(10).timestamp(), {"cpu": 10000})]}]


@pytest.mark.django_db(transaction=True)
def test_simultaneous_pushes_for_one_node_lose_nothing():
    node = add_node(cpu=64, sources=AGENT)
    jobs = [add_job(node, started=100, cpu=1) for _ in range(16)]

    def send(number):
        sample = Sample(ago(number).timestamp(), {"cpu": number}, {"ram": GIB}, jobs={jobs[number].pk: {"cpu": 1}})
        record_samples(node=node, samples=[sample], now=timezone.now())
        connection.close()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(send, range(16)))
    assert (reading().used, len(reading().jobs), HistoryRow.objects.count()) == ({"cpu": 0}, 16, 16)

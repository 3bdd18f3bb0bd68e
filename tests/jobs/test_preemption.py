"""`max_idle`, and prod jobs that take cards back from lent ones."""

from datetime import timedelta

import pytest
from django.utils import timezone

from jobs.scheduler import Fleet, ResourceRequest
from nodes.records import CardMetrics, NodeMetrics, NodeSpec
from policies.rules.policy import Ruleset
from tests.support.api_driver import codes, ok, starts_in
from tests.support.memory_ledger import SteppedLedger
from tests.support.pages import read

LENDING = {"warm_up": 0, "mid": {"unallocated_percent": 50}, "batch": {}}
USED = {"cpu": 1, "ram": 1}


def measure(driver, minutes, *utils, name="a"):
    """Push a sample and let the clock tick, once a minute."""
    for _ in range(minutes):
        driver.traveller.shift(timedelta(minutes=1))
        driver.sample(name, used=USED, cards=[{"index": index, "util": util} for index, util in enumerate(utils)])
        driver.wait()


def kinds(driver, job):
    return [event["kind"] for event in driver.job(job)["events"]]


@pytest.fixture
def idler(driver):
    driver.node(cpu=8, ram=32, gpu=1)
    driver.policy(max_idle=600)
    return driver.start(cpu=1, gpu=1)


@pytest.mark.slow
def test_an_idle_job_is_warned_once_and_evicted_only_when_somebody_waits(driver, idler, admin):
    measure(driver, 5, 0)
    assert kinds(driver, idler) == ["started"]
    measure(driver, 20, 0)
    assert kinds(driver, idler) == ["started", "idle"]
    assert driver.job(idler)["evictable_at"]
    assert "it is evicted as soon as a waiting job" in read(admin.get(f"/jobs/{idler['id']}/"), "idle")
    answer = driver.check(cpu=1, gpu=1, user="bob")
    assert (codes(answer), round(starts_in(answer))) == ({"evicts_idle_jobs", "no_room"}, 0)

    driver.wait(1)
    waiting = driver.enqueue(cpu=1, gpu=1, user="bob")
    driver.wait(1)
    assert driver.states(idler) == ["running"], "no sample has confirmed it yet"
    measure(driver, 1, 0)
    assert driver.states(idler, waiting) == ["evicted", "running"]
    assert f"job {waiting['id']} needed its place" in driver.job(idler)["events"][-1]["text"]


def test_a_new_policy_still_gives_the_owner_time(driver):
    driver.node(cpu=8, ram=32, gpu=1)
    idler = driver.start(cpu=1, gpu=1)
    driver.enqueue(cpu=1, gpu=1, user="bob")
    measure(driver, 12, 0)
    driver.policy(max_idle=600, mode="warn")
    measure(driver, 12, 0)
    assert (kinds(driver, idler), driver.job(idler)["evictable_at"]) == (["started", "idle"], None)
    driver.replace(max_idle=600)
    measure(driver, 5, 0)
    assert kinds(driver, idler) == ["started", "idle", "idle"]
    measure(driver, 1, 0)
    assert driver.states(idler) == ["evicted"]


@pytest.mark.parametrize("interruption", ["work", "unknown", "gap", "late"])
def test_idleness_starts_anew_after_anything_but_an_idle_sample(driver, idler, interruption):
    driver.enqueue(cpu=1, gpu=1, user="bob")
    measure(driver, 9, 0)
    if interruption == "gap":
        driver.wait(3600)
    elif interruption == "late":
        driver.sample(at=(timezone.now() - timedelta(seconds=30)).isoformat(), cards=[{"index": 0, "util": 0.9}])
    else:
        measure(driver, 1, {"work": 0.5, "unknown": None}[interruption])
    measure(driver, 10, 0)
    assert kinds(driver, idler) == ["started", "idle", "idle"]
    measure(driver, 1, 0)
    assert driver.states(idler) == ["evicted"]


def test_a_job_that_is_held_back_is_not_idle(driver, idler):
    ok(driver.act(idler, "heartbeat", held_back_by=[]))
    measure(driver, 2, 0)
    assert driver.job(idler)["idle_since"] is None


def test_one_busy_card_keeps_a_job(driver):
    driver.node(cpu=8, ram=32, gpu=2)
    driver.policy(max_idle=60)
    job = driver.start(cpu=1, gpu=2)
    driver.enqueue(cpu=1, gpu=1, user="bob")
    measure(driver, 5, 0, 0.5)
    assert kinds(driver, job) == ["started"]


@pytest.mark.parametrize("gpu, evicted", [(1, [1]), (2, [2]), (3, [1, 2]), (4, [0, 1, 2]), (5, [])])
def test_the_fewest_are_evicted_and_the_longest_idle_first(driver, gpu, evicted):
    driver.node(cpu=16, ram=32, gpu=5)
    driver.policy(max_idle=60)
    jobs = [driver.start(cpu=1, gpu=count) for count in (1, 1, 2, 1)]

    def utils(*busy):
        return [0.9 if any(index in jobs[number]["cards"] for number in busy) else 0 for index in range(5)]

    measure(driver, 1, *utils(0, 2, 3))
    measure(driver, 4, *utils(3))
    driver.enqueue(cpu=1, gpu=gpu, user="bob")
    measure(driver, 2, *utils(3))
    assert [number for number, state in enumerate(driver.states(*jobs)) if state == "evicted"] == evicted


def test_nobody_is_evicted_for_a_job_that_a_quota_or_a_draining_node_stops(driver, idler):
    driver.node("b", cpu=8, gpu=1)
    driver.policy("one-each", quotas=[{"per": "user", "resources": {"gpu": 1}}])
    own = driver.start(cpu=1, gpu=1, user="bob")
    waiting = driver.enqueue(cpu=1, gpu=1, user="bob", node="a")
    measure(driver, 13, 0)
    assert "evicts_idle_jobs" not in codes(driver.job(waiting))
    driver.change(state="draining")
    driver.finish(own)
    measure(driver, 1, 0)
    assert driver.states(idler) == ["running"]
    driver.change(state="open")
    measure(driver, 1, 0)
    assert driver.states(idler, waiting) == ["evicted", "running"]


@pytest.fixture
def lent(driver):
    """A mid, a batch and a newer mid job hold the three cards."""
    driver.node(cpu=32, ram=128, gpu=3)
    driver.policy(lending=LENDING)
    measure(driver, 1, 0, 0, 0)
    jobs = [driver.start(cpu=1, ram=1, gpu=1, tier=tier, duration=86400) for tier in ("mid", "batch", "mid")]
    driver.wait(1)
    driver.sample(used=USED, cards=[{"index": index, "util": 0.9, "memory": 30} for index in range(3)])
    return jobs


def test_a_prod_job_takes_cards_back_from_batch_jobs_and_then_the_newest(driver, lent):
    answer = driver.check(cpu=1, gpu=2, user="bob")
    assert (answer["verdict"], round(starts_in(answer))) == ("waits", 0)
    assert answer["reasons"][0]["message"].endswith("taking cards back from 2 lent jobs.")
    assert driver.show()["allocated"]["gpu"] == 3
    assert "evicts_lent_jobs" in codes(ok(driver.submit(cpu=1, gpu=2, user="bob"), 409))
    prod = driver.enqueue(cpu=1, gpu=2, user="bob")
    driver.wait(1)
    assert driver.states(*lent, prod) == ["running", "evicted", "evicted", "running"]


def test_only_the_lent_job_on_a_card_of_the_wanted_model_is_evicted(driver, lent):
    (wanted,) = lent[0]["cards"]
    driver.sample(
        used=USED, cards=[{"index": index, "model": "H100" if index == wanted else "T4"} for index in range(3)]
    )
    prod = ok(driver.api.post("/api/v1/jobs/", driver.body(cpu=1, gpu=1, queue=True) | {"gpu_model": ["h100"]}), 201)
    driver.wait(1)
    assert driver.states(*lent, prod) == ["evicted", "running", "running", "running"]


def test_a_lent_job_takes_nothing_back(driver, lent):
    waiting = driver.enqueue(cpu=1, ram=1, gpu=1, tier="mid", user="bob")
    driver.wait(1)
    assert driver.states(*lent, waiting) == ["running"] * 3 + ["queued"]


def test_cards_are_not_taken_back_past_an_earlier_reservation(driver, lent):
    driver.finish(lent[0])
    holder = driver.start(cpu=1, gpu=1, user="cat", duration=3600)
    whole = driver.enqueue(cpu=1, gpu=3, user="bob")
    later = driver.enqueue(cpu=1, gpu=1, user="dan")
    driver.wait(1)
    assert driver.states(*lent[1:], whole, later) == ["running", "running", "queued", "queued"]
    driver.finish(holder)
    driver.wait(1)
    assert driver.states(*lent[1:], whole, later) == ["evicted", "evicted", "running", "queued"]


def test_a_ledger_in_memory_warns_and_evicts_too():
    fleet = Fleet(1000)
    fleet.set_policies([Ruleset.read({"name": "p", "max_idle": 60})], {})
    fleet.set_node(NodeSpec(1, "a", {"cpu": 8000, "gpu": 1000}))
    ledger = SteppedLedger(fleet)
    idle, waiting = (ledger.submit(ResourceRequest(user, (("cpu", 1000), ("gpu", 1000)))) for user in ("ann", "bob"))
    for at in range(1000, 1100, 10):
        fleet.set_metrics(1, NodeMetrics(at, cards={0: CardMetrics(at, 0)}, idle_since={idle.id: 1000}))
        ledger.advance_to(at + 1)
    assert 1060 <= idle.ended_at == waiting.started_at <= 1071

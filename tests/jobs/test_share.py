"""A job with `"fill": "share"`, as `headroom run` sends it."""

import pytest

from tests.support.api_driver import codes, in_seconds, ok

SHARE = {"fill": "share"}


def size(job):
    return job["resources"].get("cpu"), job["resources"].get("ram", 0)


@pytest.fixture
def server(driver):
    driver.node(cpu=32, ram=128, gpu=4)


@pytest.mark.parametrize(
    "stated, filled",
    [({"gpu": 1}, (8, 32)), ({"gpu": 2, "cpu": 3}, (3, 64)), ({"gpu": 0.5}, (4, 16)), ({"ram": 5}, (1, 5))],
)
def test_omitted_amounts_are_the_cards_share(driver, server, stated, filled):
    assert size(driver.start(**stated, **SHARE)) == filled


def test_other_jobs_still_get_the_least(driver, server):
    assert size(driver.start(gpu=1)) == (1, 0)


def test_a_default_goes_before_the_share_and_the_rules_bound_both(driver, server):
    driver.policy(resources=[{"id": "cpu", "default": 12, "constraints": [{"id": "ram", "max": 2}]}])
    assert size(driver.start(gpu=1, **SHARE)) == (12, 24)


@pytest.mark.parametrize("preset", [False, True], ids=["no policy", "lab preset"])
def test_what_is_left_goes_round_all_the_cards(driver, server, preset):
    if preset:
        ok(driver.api.post("/api/v1/presets/lab/"), 201)
    driver.sample(used={"ram": 102.4})
    assert [size(driver.start(gpu=1, **SHARE))[1] for _ in range(4)] == [8, 8, 8, 8]


def test_a_default_gives_way_too(driver, server):
    driver.policy(resources=[{"id": "ram", "default": 64}])
    driver.start(cpu=1, ram=100.5)
    assert driver.check(gpu=1)["verdict"] == "waits"
    assert size(driver.start(gpu=1, **SHARE))[1] == 27


def test_a_waiting_job_shows_its_share_and_is_filled_when_it_starts(driver):
    driver.node(cpu=8, ram=32, gpu=1)
    first = driver.start(cpu=1, gpu=1, duration=60)
    driver.start(cpu=2, ram=20)
    waiting = driver.enqueue(gpu=1, user="bob", **SHARE)
    assert size(waiting) == (8, 32)
    driver.finish(first)
    assert size(driver.job(waiting)) == (6, 12)


def test_it_takes_nothing_that_a_hold_or_a_quota_needs(driver, server):
    driver.policy(quotas=[{"per": "user", "resources": {"ram": 120}}], applies_to={"users": ["bob"]})
    driver.policy("cats", quotas=[{"per": "user", "resources": {"cpu": 3}}], applies_to={"users": ["cat"]})
    driver.start(cpu=1, ram=16, duration=600)
    driver.enqueue(cpu=1, ram=120, user="bob")
    assert size(driver.start(gpu=1, user="cat", **SHARE)) == (3, 8)


def test_it_prefers_a_node_that_has_its_share_free(driver):
    for name in "ab":
        driver.node(name, cpu=8, ram=32, gpu=1)
    driver.start(cpu=1, ram=31, node="a")
    assert driver.start(gpu=1, **SHARE)["node"] == "b"


def test_a_booking_is_promised_its_share(driver, server):
    assert size(driver.check(gpu=1, start_at=in_seconds(600), duration=600, **SHARE)) == (8, 32)
    booking = driver.book(600, 600, gpu=1, **SHARE)
    assert size(booking) == (8, 32)
    assert codes(driver.check(cpu=25, user="bob")) == {"booked_ahead"}
    driver.start(cpu=24, ram=96, user="bob")
    driver.wait(600)
    assert (driver.states(booking), size(driver.job(booking))) == (["running"], (8, 32))


def test_a_booking_is_promised_only_what_other_promises_and_its_quota_leave(driver, server):
    driver.policy(quotas=[{"per": "user", "resources": {"ram": 20}}])
    driver.book(900, 600, cpu=27, ram=1, user="bob")
    driver.book(900, 600, cpu=1, ram=8)
    assert size(driver.book(600, 600, gpu=1, **SHARE)) == (4, 12)


def test_a_booking_prefers_a_node_that_will_have_its_share_free(driver):
    for name in "ab":
        driver.node(name, cpu=8, ram=32, gpu=1)
    driver.start(cpu=1, ram=31, node="a")
    assert driver.book(600, 600, gpu=1, **SHARE)["holds"] == "b"


def test_a_promised_share_gives_way_before_the_promise_breaks(driver):
    driver.node(cpu=8, ram=32, gpu=1)
    booking = driver.book(600, 600, gpu=1, **SHARE)
    assert not driver.change(capacity={"cpu": 4, "ram": 32, "gpu": 1}).get("warnings")
    driver.wait(1)
    assert (driver.job(booking)["holds"], size(driver.job(booking))) == ("a", (4, 32))
    driver.node("b", cpu=16, ram=8, gpu=1)
    driver.change(state="draining")
    driver.wait(599)
    job = driver.job(booking)
    assert (job["node"], size(job)) == ("b", (16, 8))
    assert [event["kind"] for event in job["events"]] == ["booked", "possible", "moved", "started"]

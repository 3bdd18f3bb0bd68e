from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from headroom.core.health.liveness import mark_web_alive
from jobs.scheduler.backfill.forecast import HORIZON
from tests.support.api_driver import codes, complaints, ok, starts_in

HOUR, DAY = 3600, 86400


def test_the_lowest_dominant_share_goes_first_and_then_the_earliest(driver):
    driver.node(cpu=10, ram=100)
    driver.start(cpu=1, ram=50)
    driver.start(cpu=3, user="bob")
    blocker = driver.start(cpu=6, user="cat")
    anns, bobs, more = driver.enqueue(cpu=4), driver.enqueue(cpu=4, user="bob"), driver.enqueue(cpu=4, user="bob")
    assert [driver.job(job)["position"] for job in (anns, bobs, more)] == [3, 1, 2]
    driver.finish(blocker)
    assert driver.states(anns, bobs, more) == ["queued", "running", "queued"]
    assert [driver.job(job)["position"] for job in (anns, more)] == [1, 2]


def test_a_job_that_cannot_start_does_not_block_the_rest(driver):
    driver.node(cpu=8)
    driver.start(cpu=4)
    short = driver.start(cpu=4)
    large, small = driver.enqueue(cpu=8, user="bob"), driver.enqueue(cpu=2, user="cat")
    driver.finish(short)
    assert driver.states(large, small) == ["queued", "running"]


def test_a_release_on_one_node_lets_a_capped_job_start_on_another(driver):
    driver.node("a", cpu=4)
    driver.node("b", cpu=4)
    driver.policy(quotas=[{"per": "user", "resources": {"cpu": 2}}])
    first = driver.start(cpu=2, node="a")
    waiting = [driver.enqueue(cpu=cpu, node="b") for cpu in (1.5, 1, 0.5)]
    driver.finish(first)
    assert driver.states(*waiting) == ["running", "queued", "running"]


def test_new_capacity_reaches_the_queue_before_a_new_job(driver):
    driver.node(cpu=4)
    driver.start(cpu=4)
    waiting = driver.enqueue(cpu=4, user="bob")
    driver.node("b", cpu=4)
    assert driver.submit(cpu=4, user="cat").status_code == 409
    assert driver.states(waiting) == ["running"]


def test_an_estimate_counts_the_jobs_ahead_and_the_gaps_between_them(driver):
    driver.node(cpu=8)
    driver.start(cpu=4, duration=100)
    driver.start(cpu=4, duration=1000)
    assert starts_in(driver.enqueue(cpu=8, user="bob", duration=500)) == 1000
    assert starts_in(driver.check(cpu=4, user="cat", duration=900)) == 100
    assert starts_in(driver.check(cpu=4, user="cat", duration=901)) == 1500
    driver.enqueue(cpu=8, user="cat")
    assert starts_in(driver.check(cpu=8, user="dan")) is None


@pytest.mark.slow
def test_jobs_for_other_nodes_do_not_put_an_estimate_out_of_reach(driver):
    for name in "ab":
        driver.node(name, cpu=1)
        driver.start(cpu=1, node=name, duration=60)
    flood = [driver.enqueue(cpu=1, node="b", user="bob", duration=10) for _ in range(HORIZON + 3)]
    assert [starts_in(driver.job(flood[at])) for at in (0, -2, -1)] == [60, 70 + 10 * HORIZON, None]
    assert starts_in(driver.check(cpu=1, node="a", user="bob")) == 60


def test_a_job_expires_at_its_duration_which_defaults_to_the_longest_allowed(driver):
    driver.node(cpu=1)
    driver.policy(max_duration=60)
    job, waiting = driver.start(cpu=1), driver.enqueue(cpu=1)
    driver.wait(59)
    assert driver.states(job, waiting) == ["running", "queued"]
    driver.wait(1)
    assert driver.states(job, waiting) == ["expired", "running"]
    assert [event["kind"] for event in driver.job(waiting)["events"]] == ["queued", "started"]


def test_a_fraction_of_a_second_is_rounded_up(driver):
    driver.node(cpu=1)
    job = driver.start(cpu=1, duration=59.2, lease=0.5)
    assert (job["duration"], job["lease"]) == (60, 1)


def test_an_expiry_does_not_wait_for_the_clock(driver, time_machine):
    driver.node(cpu=1)
    job = driver.start(cpu=1, duration=60)
    time_machine.shift(61)
    driver.start(cpu=1)
    assert driver.states(job) == ["expired"]


def test_heartbeats_keep_a_lease_waiting_or_running(driver):
    driver.node(cpu=1)
    running, waiting, silent = (
        driver.start(cpu=1, lease=10),
        driver.enqueue(cpu=1, lease=10),
        driver.enqueue(cpu=1, lease=10),
    )
    for _ in range(3):
        driver.wait(8)
        assert [ok(driver.act(job, "heartbeat"))["state"] for job in (running, waiting)] == ["running", "queued"]
    assert ok(driver.act(silent, "heartbeat"))["state"] == "expired"
    driver.wait(10)
    assert driver.states(running, waiting) == ["expired", "expired"]


def test_time_when_the_server_was_down_does_not_count_against_a_lease(driver):
    driver.node(cpu=1)
    mark_web_alive(now=timezone.now())
    job = driver.start(cpu=1, lease=4)
    driver.wait(HOUR)
    for _ in range(2):
        mark_web_alive(now=timezone.now())
        driver.wait(2)
        assert driver.states(job) == ["running"]
    mark_web_alive(now=timezone.now())
    driver.wait(1)
    assert driver.states(job) == ["expired"]


def test_an_extension_is_refused_only_if_it_would_delay_the_holder(driver):
    driver.node(cpu=8)
    driver.policy(max_duration=HOUR)
    long, short = driver.start(cpu=4, duration=1000), driver.start(cpu=4, duration=100)
    waiting = driver.enqueue(cpu=8, user="bob")
    assert ok(driver.act(short, "extend", duration=1000))["expires_at"] == long["expires_at"]
    assert f"delay job {waiting['id']}" in complaints(driver.act(short, "extend", duration=1001), 409)["duration"]
    assert "at most 1 hour" in complaints(driver.act(waiting, "extend", duration=HOUR + 1), 422)["duration"]
    driver.wait(500)
    assert "already run" in complaints(driver.act(short, "extend", duration=400), 422)["duration"]
    driver.finish(short)
    assert driver.act(short, "extend", duration=900).status_code == 409


def test_max_queued_counts_the_waiting_jobs_that_its_policy_applies_to(driver):
    driver.node(cpu=1)
    driver.policy(applies_to={"apps": ["fold"]}, max_queued=1)
    driver.start(cpu=1)
    driver.enqueue(cpu=1)
    driver.enqueue(cpu=1, app="fold")
    assert "queue_full" in codes(driver.check(cpu=1, app="fold", queue=True))
    assert ok(driver.submit(cpu=1, app="fold", queue=True), 409)["reasons"][0]["code"] == "queue_full"
    driver.enqueue(cpu=1)


def test_a_job_made_impossible_shows_why_holds_nothing_and_is_refused_after_an_hour(driver):
    driver.node(cpu=8)
    driver.start(cpu=4, duration=DAY)
    waiting = driver.enqueue(cpu=8, user="bob")
    driver.policy(resources=[{"id": "cpu", "max": 6}])
    shown = driver.job(waiting)
    assert (shown["reasons"][0]["code"], shown["holds"], shown["estimated_start"]) == ("above_max", None, None)
    driver.wait()
    driver.wait(HOUR - 1)
    assert driver.states(waiting) == ["queued"]
    driver.wait(1)
    ended = driver.job(waiting)
    assert (ended["state"], ended["suggestions"][0]["resources"]) == ("refused", {"cpu": 6})
    assert datetime.fromisoformat(ended["ended_at"]) - datetime.fromisoformat(ended["submitted_at"]) == timedelta(
        hours=1
    )


def test_undoing_the_change_within_the_hour_saves_the_job(driver):
    driver.node(cpu=8)
    driver.start(cpu=4)
    waiting = driver.enqueue(cpu=8, user="bob")
    driver.change(capacity={"cpu": 6})
    driver.wait()
    driver.wait(HOUR - 1)
    driver.change(capacity={"cpu": 8})
    driver.wait(HOUR)
    assert [event["kind"] for event in driver.job(waiting)["events"]] == ["queued", "impossible", "possible"]


@pytest.fixture
def overlooked(driver, monkeypatch):
    """A job that can start, behind more that cannot than a release looks at in a long queue."""
    monkeypatch.setattr("jobs.scheduler.backfill.planner.SHORT_QUEUE_JOBS", 10)
    driver.node(cpu=4)
    driver.policy(applies_to={"users": ["bob"]}, job_limits=[{"per": "node", "max": 1}])
    driver.start(cpu=0.5, user="bob")
    driver.start(cpu=1, user="cat")
    running = driver.start(cpu=2.5)
    for number in range(20):
        driver.enqueue(cpu=1, user="bob", app=str(number))
    last = driver.enqueue(cpu=2, user="cat")
    driver.finish(running)
    assert driver.states(last) == ["queued"]
    return last


def test_the_clock_finds_a_job_that_a_request_ran_out_of_patience_for(driver, overlooked):
    driver.wait(1)
    assert driver.states(overlooked) == ["running"]


@pytest.mark.parametrize("user, states", [("cat", ["running", "refused"]), ("dan", ["queued", "running"])])
def test_a_new_job_overtakes_such_a_job_only_if_it_is_ahead_in_the_order(driver, overlooked, user, states):
    assert driver.states(overlooked, driver.submit(cpu=2, user=user).json()) == states


def test_a_batch_does_not_overtake_such_a_job(driver, overlooked):
    (job,) = ok(driver.api.post("/api/v1/job-batches/", {"jobs": [driver.body(cpu=2, user="cat")]}), 201)["jobs"]
    assert driver.states(overlooked, job) == ["running", "refused"]

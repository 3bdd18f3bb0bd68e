from datetime import timedelta

import pytest
from django.utils import timezone

from nodes import history
from nodes.models import Node
from tests.support.api_driver import codes

HIGH, LOW = {"cpu": 97, "ram": 10}, {"cpu": 10, "ram": 10}


@pytest.fixture
def prod(driver):
    """A job that has booked the whole of a lending node, and uses a tenth of it."""
    driver.node(cpu=100, ram=100, disk=10, gpu=1)
    driver.policy(lending={"mid": {}, "batch": {}, "warm_up": 0})
    job = driver.start(cpu=100, ram=100)
    driver.sample(used=LOW, jobs={job["id"]: LOW})
    return job


def report(driver, *samples):
    for seconds, used in samples:
        driver.wait(seconds)
        driver.sample(used=used)


def test_a_lent_job_takes_cpu_and_ram_from_its_pool_and_the_rest_from_the_node(driver, prod):
    assert driver.show()["pools"] == {"mid": {"cpu": 89, "ram": 89}, "batch": {"cpu": 50, "ram": 55}}
    driver.start(cpu=50, ram=5, disk=4, gpu=1, tier="batch")
    assert driver.show()["allocated"] == {"cpu": 100, "ram": 100, "disk": 4, "gpu": 1}
    (reason,) = driver.check(cpu=1, tier="batch")["reasons"]
    assert (reason["code"], reason["limit"], "batch pool" in reason["message"]) == ("no_room", 0, True)
    assert [driver.check(cpu=1, disk=disk, tier="mid")["verdict"] for disk in (6, 7, 11)] == [
        "fits",
        "waits",
        "refused",
    ]


@pytest.mark.slow
def test_nothing_is_lent_of_a_job_that_is_still_warming_up(driver, prod):
    driver.replace(lending={"mid": {}, "warm_up": 600})
    assert (driver.show()["pools"], codes(driver.check(cpu=1, tier="batch"))) == (
        {"mid": {"cpu": 0, "ram": 0}, "batch": None},
        {"tier_not_offered"},
    )
    driver.wait(600)
    assert driver.show()["pools"]["mid"]["cpu"] == 89


def test_a_waiting_lent_job_starts_when_measurements_return(driver, prod):
    driver.wait(901)
    waiting = driver.enqueue(cpu=1, tier="mid")
    assert codes(waiting) == {"metrics_stale"}
    report(driver, (1, LOW))
    driver.wait(1)
    assert driver.states(waiting) == ["running"]


def test_a_pool_that_shrinks_admits_nothing_and_evicts_nobody(driver, prod):
    lent = driver.start(cpu=50, tier="mid")
    report(driver, (1, {"cpu": 90, "ram": 10}), (120, {"cpu": 90, "ram": 10}))
    assert (driver.states(lent), driver.check(cpu=1, tier="mid")["verdict"]) == (["running"], "waits")


def test_pressure_evicts_batch_before_mid_and_newest_first_until_the_excess_is_covered(driver, prod):
    jobs = [driver.start(cpu=cpu, tier=tier) for cpu, tier in ((3, "batch"), (5, "mid"), (3, "batch"), (5, "mid"))]
    report(driver, (1, HIGH), (59, HIGH))
    assert set(driver.states(*jobs)) == {"running"}
    report(driver, (1, HIGH))
    assert driver.states(prod, *jobs) == ["running", "evicted", "running", "evicted", "evicted"]
    assert "CPU use on a stayed above 90% for 1 minute" in driver.job(jobs[0])["events"][-1]["text"]
    report(driver, (1, HIGH), (59, HIGH))
    assert driver.states(jobs[1]) == ["running"]
    report(driver, (1, HIGH), (61, HIGH), (61, HIGH))
    assert driver.states(prod, jobs[1]) == ["running", "evicted"]


@pytest.mark.parametrize(
    "samples",
    [
        [(1, HIGH), (30, LOW), (30, HIGH), (59, HIGH)],
        [(1, HIGH), (181, HIGH)],
        [(1, HIGH), (60, {"cpu": 10, "ram": 97})],
        [(1, {"cpu": 90}), (60, {"cpu": 90})],
    ],
    ids=["a low sample", "a gap", "another resource", "at the level"],
)
def test_a_broken_run_evicts_nothing(driver, prod, samples):
    lent = driver.start(cpu=10, ram=10, tier="mid")
    report(driver, *samples)
    assert driver.states(lent) == ["running"]


@pytest.mark.parametrize("age, state", [(20, "running"), (45, "evicted")])
def test_a_low_sample_that_comes_late_breaks_the_run_that_it_falls_in(driver, prod, age, state):
    lent = driver.start(cpu=10, tier="mid")
    report(driver, (30, HIGH), (40, HIGH))
    driver.sample(at=timezone.now() - timedelta(seconds=age), used=LOW)
    report(driver, (20, HIGH))
    assert driver.states(lent) == [state]


def test_stale_readings_evict_nothing(driver, prod):
    lent = driver.start(cpu=10, tier="mid")
    driver.wait(600)
    for seconds in (400, 300):
        driver.sample(at=timezone.now() - timedelta(seconds=seconds), used=HIGH)
    assert driver.states(lent) == ["running"]


def test_history_keeps_the_pools(driver, prod):

    now = timezone.now()
    points = history.series(
        Node.objects.get().pk, start=now - timedelta(hours=1), end=now + timedelta(minutes=1), now=now
    )
    assert [(point.mid, point.batch) for point in points["cpu"] if point.used] == [(89_000, 50_000)]

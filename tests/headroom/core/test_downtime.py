"""What a job is billed when the server was away at its end."""

import pytest
from django.utils import timezone

from headroom.core.health import liveness
from jobs import reconcile
from tests.support.api_driver import ok


@pytest.fixture
def site(driver):
    driver.node(cpu=8)
    liveness.mark_web_alive(now=timezone.now())
    return driver


def be_down_for(driver, seconds):
    driver.traveller.shift(seconds)
    liveness.mark_web_alive(now=timezone.now())


def be_up_for(driver, seconds):
    for _ in range(seconds):
        driver.traveller.shift(1)
        liveness.mark_web_alive(now=timezone.now())
        reconcile.tick(now=timezone.now())


def billed_seconds(driver):
    (usage,) = ok(driver.api.get("/api/v1/usage/"))
    return round(usage["allocated_hours"] * 3600)


@pytest.mark.parametrize("end", ["expiry", "finish", "cancel"])
def test_a_job_is_not_billed_past_its_duration(site, end):
    job = site.start(cpu=1, duration=5)
    be_down_for(site, 48)
    if end != "expiry":
        ok(site.act(job, end))
    be_up_for(site, 1)
    assert billed_seconds(site) == 5


@pytest.mark.slow
def test_a_lease_outlasts_downtime_but_is_not_billed_for_it_unless_it_is_renewed(site):
    job = site.start(cpu=1, lease=5)
    be_down_for(site, 48)
    be_up_for(site, 4)
    assert site.states(job) == ["running"]
    be_up_for(site, 1)
    assert (site.states(job), billed_seconds(site)) == (["expired"], 5)


def test_a_job_that_is_heard_from_after_downtime_is_billed_for_it(site):
    job = site.start(cpu=1, lease=5)
    be_down_for(site, 48)
    ok(site.act(job, "heartbeat"))
    be_up_for(site, 6)
    assert (site.states(job), billed_seconds(site)) == (["expired"], 53)


@pytest.mark.parametrize("ended_ago, billed", [(43, 5), (9999, 3)])
def test_a_late_finish_is_believed_back_to_the_last_heartbeat(site, ended_ago, billed):
    job = site.start(cpu=1, lease=60)
    be_up_for(site, 3)
    ok(site.act(job, "heartbeat"))
    be_down_for(site, 45)
    ok(site.act(job, "finish", ended_ago=ended_ago))
    assert billed_seconds(site) == billed

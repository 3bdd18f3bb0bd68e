from datetime import datetime, timedelta

from django.utils import timezone

from headroom.health.pulse import mark_web
from jobs.engine.forecast import HORIZON
from tests.support.lab import codes, complaints, ok

HOUR, DAY = 3600, 86400


def starts_in(answer):
    start = answer["estimated_start"]
    return start and (datetime.fromisoformat(start) - timezone.now()).total_seconds()


def test_the_lowest_dominant_share_goes_first_and_then_the_earliest(lab):
    lab.node(cpu=10, ram=100)
    lab.start(cpu=1, ram=50)
    lab.start(cpu=3, user="bob")
    blocker = lab.start(cpu=6, user="cat")
    anns, bobs, more = lab.enqueue(cpu=4), lab.enqueue(cpu=4, user="bob"), lab.enqueue(cpu=4, user="bob")
    assert [lab.job(job)["position"] for job in (anns, bobs, more)] == [3, 1, 2]
    lab.finish(blocker)
    assert lab.states(anns, bobs, more) == ["queued", "running", "queued"]
    assert [lab.job(job)["position"] for job in (anns, more)] == [1, 2]


def test_a_job_that_cannot_start_does_not_block_the_rest(lab):
    lab.node(cpu=8)
    lab.start(cpu=4)
    short = lab.start(cpu=4)
    large, small = lab.enqueue(cpu=8, user="bob"), lab.enqueue(cpu=2, user="cat")
    lab.finish(short)
    assert lab.states(large, small) == ["queued", "running"]


def test_a_release_on_one_node_lets_a_capped_job_start_on_another(lab):
    lab.node("a", cpu=4)
    lab.node("b", cpu=4)
    lab.policy(quotas=[{"per": "user", "resources": {"cpu": 2}}])
    first = lab.start(cpu=2, node="a")
    waiting = [lab.enqueue(cpu=cpu, node="b") for cpu in (1.5, 1, 0.5)]
    lab.finish(first)
    assert lab.states(*waiting) == ["running", "queued", "running"]


def test_new_capacity_reaches_the_queue_before_a_new_job(lab):
    lab.node(cpu=4)
    lab.start(cpu=4)
    waiting = lab.enqueue(cpu=4, user="bob")
    lab.node("b", cpu=4)
    assert lab.submit(cpu=4, user="cat").status_code == 409
    assert lab.states(waiting) == ["running"]


def test_a_held_node_takes_jobs_that_are_short_or_small_enough(lab):
    lab.node(cpu=8)
    lab.start(cpu=4, duration=600)
    assert lab.enqueue(cpu=6, user="bob")["holds"] == "a"
    assert codes(lab.check(cpu=3, user="cat", duration=601)) == {"held_for_earlier_job"}
    assert lab.check(cpu=3, user="cat", duration=600)["verdict"] == "fits"
    lab.start(cpu=2, user="cat")
    assert codes(lab.check(cpu=1, user="dan")) == {"held_for_earlier_job"}


def test_a_hold_counts_cards(lab):
    lab.node(cpu=16, gpu=4)
    lab.start(cpu=1, gpu=2, duration=600)
    lab.enqueue(cpu=1, gpu=4, user="bob")
    assert codes(lab.check(cpu=1, gpu=0.1, user="cat")) == {"held_for_earlier_job"}
    assert lab.check(cpu=4, user="cat")["verdict"] == "fits"


def test_a_job_ahead_in_the_order_may_take_a_held_node(lab):
    lab.node(cpu=8)
    lab.start(cpu=1, duration=600)
    lab.enqueue(cpu=8)
    assert [lab.check(cpu=1, user=user)["verdict"] for user in ("ann", "bob")] == ["waits", "fits"]


def test_a_job_that_waits_for_its_quota_holds_nothing(lab):
    lab.node(cpu=8)
    lab.policy(job_limits=[{"per": "user", "max": 1}])
    lab.start(cpu=1, duration=600)
    waiting = lab.enqueue(cpu=8)
    assert (waiting["holds"], starts_in(waiting)) == (None, 600)


def test_the_oldest_jobs_hold_the_soonest_quarter_of_the_nodes(lab):
    for number in range(8):
        lab.node(f"n{number}", cpu=8)
        lab.start(cpu=1, node=f"n{number}", duration=1000 - number)
    waiting = [lab.enqueue(cpu=8, user=user) for user in ("bob", "bob", "cat", "dan")]
    assert [lab.job(job)["holds"] for job in waiting] == ["n7", None, "n6", None]
    assert lab.check(cpu=1, user="eve")["fitting_nodes"] == 6


def test_a_cancelled_holder_lets_the_held_back_start(lab):
    lab.node(cpu=8)
    lab.start(cpu=1, duration=600)
    holder, behind = lab.enqueue(cpu=8, user="bob"), lab.enqueue(cpu=1, user="cat")
    ok(lab.act(holder, "cancel"))
    assert lab.states(behind) == ["running"]


def test_after_a_day_a_job_goes_first_and_holds_a_node_blind_for_a_day(lab):
    lab.node(cpu=8)
    lab.start(cpu=1)
    old = lab.enqueue(cpu=8)
    newer = lab.enqueue(cpu=8, user="bob", node="a", app="other")
    ok(lab.act(newer, "cancel"))
    lab.wait(DAY - 1)
    assert lab.check(cpu=1, user="cat")["verdict"] == "fits"
    lab.wait(1)
    assert codes(lab.check(cpu=1, user="cat", duration=1)) == {"held_for_earlier_job"}
    behind = lab.enqueue(cpu=1, user="cat")
    assert [lab.job(job)["position"] for job in (old, behind)] == [1, 2]
    lab.wait(DAY)
    assert lab.states(old, behind) == ["queued", "running"]


def test_an_estimate_counts_the_jobs_ahead_and_the_gaps_between_them(lab):
    lab.node(cpu=8)
    lab.start(cpu=4, duration=100)
    lab.start(cpu=4, duration=1000)
    assert starts_in(lab.enqueue(cpu=8, user="bob", duration=500)) == 1000
    assert starts_in(lab.check(cpu=4, user="cat", duration=900)) == 100
    assert starts_in(lab.check(cpu=4, user="cat", duration=901)) == 1500
    lab.enqueue(cpu=8, user="cat")
    assert starts_in(lab.check(cpu=8, user="dan")) is None


def test_jobs_for_other_nodes_do_not_put_an_estimate_out_of_reach(lab):
    for name in "ab":
        lab.node(name, cpu=1)
        lab.start(cpu=1, node=name, duration=60)
    flood = [lab.enqueue(cpu=1, node="b", user="bob", duration=10) for _ in range(HORIZON + 2)]
    assert [starts_in(lab.job(flood[at])) for at in (0, HORIZON, -1)] == [60, 60 + 10 * HORIZON, None]
    assert starts_in(lab.check(cpu=1, node="a", user="bob")) == 60


def test_a_job_expires_at_its_duration_which_defaults_to_the_longest_allowed(lab):
    lab.node(cpu=1)
    lab.policy(max_duration=60)
    job, waiting = lab.start(cpu=1), lab.enqueue(cpu=1)
    lab.wait(59)
    assert lab.states(job, waiting) == ["running", "queued"]
    lab.wait(1)
    assert lab.states(job, waiting) == ["expired", "running"]
    assert [event["kind"] for event in lab.job(waiting)["events"]] == ["queued", "started"]


def test_an_expiry_does_not_wait_for_the_clock(lab, time_machine):
    lab.node(cpu=1)
    job = lab.start(cpu=1, duration=60)
    time_machine.shift(61)
    lab.start(cpu=1)
    assert lab.states(job) == ["expired"]


def test_heartbeats_keep_a_lease_waiting_or_running(lab):
    lab.node(cpu=1)
    running, waiting, silent = lab.start(cpu=1, lease=10), lab.enqueue(cpu=1, lease=10), lab.enqueue(cpu=1, lease=10)
    for _ in range(3):
        lab.wait(8)
        assert [ok(lab.act(job, "heartbeat"))["state"] for job in (running, waiting)] == ["running", "queued"]
    assert ok(lab.act(silent, "heartbeat"))["state"] == "expired"
    lab.wait(10)
    assert lab.states(running, waiting) == ["expired", "expired"]


def test_time_when_the_server_was_down_does_not_count_against_a_lease(lab):
    lab.node(cpu=1)
    mark_web(now=timezone.now())
    job = lab.start(cpu=1, lease=4)
    lab.wait(HOUR)
    for _ in range(2):
        mark_web(now=timezone.now())
        lab.wait(2)
        assert lab.states(job) == ["running"]
    mark_web(now=timezone.now())
    lab.wait(1)
    assert lab.states(job) == ["expired"]


def test_an_extension_is_refused_only_if_it_would_delay_the_holder(lab):
    lab.node(cpu=8)
    lab.policy(max_duration=HOUR)
    long, short = lab.start(cpu=4, duration=1000), lab.start(cpu=4, duration=100)
    waiting = lab.enqueue(cpu=8, user="bob")
    assert ok(lab.act(short, "extend", duration=1000))["expires_at"] == long["expires_at"]
    assert f"delay job {waiting['id']}" in complaints(lab.act(short, "extend", duration=1001), 409)["duration"]
    assert "at most 1 hour" in complaints(lab.act(waiting, "extend", duration=HOUR + 1), 422)["duration"]
    lab.wait(500)
    assert "already run" in complaints(lab.act(short, "extend", duration=400), 422)["duration"]
    lab.finish(short)
    assert lab.act(short, "extend", duration=900).status_code == 409


def test_max_queued_counts_the_waiting_jobs_that_its_policy_applies_to(lab):
    lab.node(cpu=1)
    lab.policy(applies_to={"apps": ["fold"]}, max_queued=1)
    lab.start(cpu=1)
    lab.enqueue(cpu=1)
    lab.enqueue(cpu=1, app="fold")
    assert "queue_full" in codes(lab.check(cpu=1, app="fold", queue=True))
    assert ok(lab.submit(cpu=1, app="fold", queue=True), 409)["reasons"][0]["code"] == "queue_full"
    lab.enqueue(cpu=1)


def test_a_job_made_impossible_shows_why_holds_nothing_and_is_refused_after_an_hour(lab):
    lab.node(cpu=8)
    lab.start(cpu=4, duration=DAY)
    waiting = lab.enqueue(cpu=8, user="bob")
    lab.policy(resources=[{"id": "cpu", "max": 6}])
    shown = lab.job(waiting)
    assert (shown["reasons"][0]["code"], shown["holds"], shown["estimated_start"]) == ("above_max", None, None)
    lab.wait()
    lab.wait(HOUR - 1)
    assert lab.states(waiting) == ["queued"]
    lab.wait(1)
    ended = lab.job(waiting)
    assert (ended["state"], ended["suggestions"][0]["resources"]) == ("refused", {"cpu": 6})
    assert datetime.fromisoformat(ended["ended_at"]) - datetime.fromisoformat(ended["submitted_at"]) == timedelta(
        hours=1
    )


def test_undoing_the_change_within_the_hour_saves_the_job(lab):
    lab.node(cpu=8)
    lab.start(cpu=4)
    waiting = lab.enqueue(cpu=8, user="bob")
    lab.change(capacity={"cpu": 6})
    lab.wait()
    lab.wait(HOUR - 1)
    lab.change(capacity={"cpu": 8})
    lab.wait(HOUR)
    assert [event["kind"] for event in lab.job(waiting)["events"]] == ["queued", "impossible", "possible"]


def test_the_clock_finds_a_job_that_a_request_ran_out_of_patience_for(lab):
    lab.node(cpu=4)
    lab.node("closed", cpu=64, state="draining")
    running = lab.start(cpu=4)
    for number in range(20):
        lab.enqueue(cpu=1, node="closed", user="bob", app=str(number))
    last = lab.enqueue(cpu=4, user="cat")
    lab.finish(running)
    lab.wait(1)
    assert lab.states(last) == ["running"]

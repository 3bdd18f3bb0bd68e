"""Jobs that are booked ahead: what is promised to them, and what becomes of a promise that cannot be kept."""

from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from jobs import clock_steps, fleet_cache
from jobs.export_data import export_data
from jobs.fleet_view import viewing
from jobs.scheduler import Fleet, ResourceRequest
from jobs.scheduler.backfill import promise_check
from jobs.scheduler.filters.room import room_beside_reservations
from nodes.records import MaintenanceWindow, NodeSpec
from tests.support.api_driver import codes, complaints, in_seconds, ok, starts_in
from tests.support.memory_ledger import SteppedLedger

HOUR, DAY = 3600, 86400


def ahead(seconds, duration):
    return {"start_at": in_seconds(seconds), "duration": duration}


def events(driver, job):
    return [event["kind"] for event in driver.job(job)["events"]]


def ends_in(driver, job):
    return (datetime.fromisoformat(driver.job(job)["expires_at"]) - timezone.now()).total_seconds()


def warned(reply):
    return {warning["code"] for warning in reply["warnings"]}


def test_a_promise_keeps_its_room_and_the_duration_that_starts_now_is_offered(driver):
    driver.node(cpu=32, gpu=4)
    booking = driver.book(2 * HOUR, HOUR, cpu=4, gpu=4)
    assert (booking["holds"], booking["position"], starts_in(booking)) == ("a", None, 2 * HOUR)
    assert driver.check(cpu=1, gpu=1, user="bob", duration=2 * HOUR)["verdict"] == "fits"
    assert driver.check(cpu=28, user="bob")["verdict"] == "fits"
    for duration in (2 * HOUR + 1, None):
        answer = driver.check(cpu=1, gpu=1, user="bob", duration=duration)
        assert (codes(answer), starts_in(answer)) == ({"booked_ahead"}, 3 * HOUR)
        assert [(each["kind"], each["duration"]) for each in answer["suggestions"]] == [("shorter", 2 * HOUR - 60)]
    waiting = driver.enqueue(cpu=1, gpu=1, user="bob")
    assert waiting["position"] == 1
    ok(driver.act(booking, "cancel"))
    assert driver.states(waiting) == ["running"]


def test_a_taken_time_is_refused_with_the_earliest_that_is_free(driver):
    driver.node(cpu=8)
    driver.start(cpu=8, duration=HOUR)
    driver.book(2 * HOUR, HOUR, cpu=8)
    for seconds, duration, code, earliest in [(60, HOUR, "no_room", HOUR), (HOUR, HOUR + 1, "booked_ahead", 3 * HOUR)]:
        answer = driver.check(cpu=1, **ahead(seconds, duration))
        refused = ok(driver.submit(cpu=1, queue=True, **ahead(seconds, duration)), 409)
        assert (answer["verdict"], codes(answer), starts_in(answer)) == ("waits", {code}, earliest)
        assert (codes(refused), starts_in(refused), starts_in(driver.job(refused))) == ({code}, earliest, earliest)
    assert driver.enqueue(cpu=1, duration=duration, start_at=refused["suggestions"][0]["start_at"])["holds"] == "a"


def test_bookings_that_follow_each_other_start_on_time_though_the_clock_ticks_late(driver):
    driver.node(cpu=8, gpu=2)
    first, second = (driver.book(seconds, 100, cpu=8, gpu=2) for seconds in (100, 200))
    driver.wait(99)
    assert driver.states(first) == ["queued"]
    driver.wait(2)
    assert (driver.job(first)["cards"], driver.job(first)["duration"], ends_in(driver, first)) == ([0, 1], 100, 99)
    driver.wait(140)
    assert (events(driver, second), ends_in(driver, second)) == (["booked", "started"], 59)


def test_quota_is_promised_and_cannot_be_booked_twice(driver):
    driver.node("a", cpu=8)
    driver.node("b", cpu=8)
    driver.policy(quotas=[{"per": "user", "resources": {"cpu": 8}}])
    driver.book(HOUR, HOUR, cpu=8, node="a")
    answer = driver.check(cpu=1, node="b", **ahead(HOUR + 60, 60))
    assert (codes(answer), starts_in(answer)) == ({"quota", "booked_ahead"}, 2 * HOUR)
    assert codes(driver.check(cpu=1, node="b", duration=HOUR + 1)) == {"booked_ahead"}
    assert driver.check(cpu=8, user="bob", **ahead(HOUR, HOUR))["node"] == "b"


def test_a_booking_counts_against_max_queued_but_not_as_waiting(driver):
    driver.node(cpu=8)
    driver.policy(max_queued=1)
    driver.book(HOUR, HOUR, cpu=8)
    assert codes(ok(driver.submit(cpu=1, **ahead(DAY, HOUR)), 409)) == {"queue_full"}
    assert "queue_full" in codes(ok(driver.submit(cpu=1, queue=True), 409))
    driver.wait(600)
    data = export_data(user="ann", now=timezone.now())
    assert (data.summary.waiting, data.longest_wait) == (0, 0)


def test_a_promise_does_not_delay_a_protected_job(driver):
    driver.node(cpu=8)
    driver.start(cpu=8, duration=HOUR)
    driver.enqueue(cpu=8, user="bob", duration=HOUR)
    answer = driver.check(cpu=1, user="cat", **ahead(HOUR + 60, 60))
    assert (codes(answer), starts_in(answer)) == ({"held_for_earlier_job"}, 2 * HOUR)


def test_max_ahead_is_thirty_days_unless_a_policy_says_otherwise(driver):
    driver.node(cpu=8)
    assert driver.check(cpu=1, **ahead(30 * DAY, 60))["verdict"] == "fits"
    assert codes(ok(driver.submit(cpu=1, **ahead(30 * DAY + 1, 60)), 422)) == {"too_far_ahead"}
    driver.policy(max_ahead=60 * DAY)
    driver.book(60 * DAY - 60, 120, cpu=8)
    assert starts_in(driver.check(cpu=1, **ahead(60 * DAY, 60))) is None
    driver.replace(max_ahead=DAY, mode="warn")
    assert warned(driver.check(cpu=1, **ahead(2 * DAY, 60))) == {"too_far_ahead"}


@pytest.mark.parametrize(
    ("given", "field", "cause"),
    [
        ({"start_at": "2029-12-31T23:59Z", "duration": 60}, "start_at", "is in the past"),
        ({"start_at": "2030-01-02T09:00Z"}, "duration", "needs a duration"),
        ({"start_at": "2030-01-02 09:00", "duration": 60}, "start_at", "has no zone"),
        ({"start_at": "2030-02-30T09:00Z", "duration": 60}, "start_at", "Give a date"),
        ({"start_at": 5, "duration": 60}, "start_at", "Give a date"),
        ({"start_at": "9999-12-31T23:59-12:00", "duration": 60}, "start_at", "between the years"),
        ({"start_at": "2030-01-02T09:00Z", "duration": 60, "tier": "batch"}, "tier", "only a prod job"),
    ],
)
def test_a_bad_booking_is_told_its_cause(driver, given, field, cause):
    driver.node(cpu=8)
    assert cause in complaints(driver.submit(cpu=1, **given))[field]


def test_a_repeated_submission_gives_the_same_job_after_its_time(driver):
    driver.node(cpu=8)
    body = driver.body(cpu=1, **ahead(5, 60))
    job = ok(driver.api.post("/api/v1/jobs/", body, headers={"Idempotency-Key": "k"}), 201)
    driver.wait(10)
    assert ok(driver.api.post("/api/v1/jobs/", body, headers={"Idempotency-Key": "k"}))["id"] == job["id"]


@pytest.mark.parametrize(
    "change",
    [
        lambda driver: driver.change(state="draining"),
        lambda driver: driver.change(capacity={"cpu": 2}),
        lambda driver: ok(driver.api.delete("/api/v1/nodes/a/")),
        lambda driver: ok(driver.close(HOUR + 60, HOUR + 120), 201),
        lambda driver: driver.policy(applies_to={"nodes": ["a"]}, max_duration=60),
    ],
    ids=["drained", "shrunk", "deleted", "maintenance", "policy"],
)
def test_a_promise_that_its_node_cannot_keep_moves_or_its_owner_is_told(driver, change):
    driver.node("a", cpu=8)
    free, pinned = driver.book(HOUR, HOUR, cpu=4), driver.book(HOUR, HOUR, cpu=4, node="a")
    driver.node("b", cpu=8)
    assert warned(change(driver)) >= {"moved_bookings", "broken_bookings"}
    driver.wait()
    assert (driver.job(free)["holds"], events(driver, free)) == ("b", ["booked", "moved"])
    assert (driver.job(pinned)["holds"], events(driver, pinned)) == (None, ["booked", "at_risk"])
    assert driver.job(pinned)["reasons"]
    driver.wait(HOUR)
    driver.wait(60)
    assert (driver.job(free)["node"], export_data(user="ann", now=timezone.now()).longest_wait) == ("b", 60)
    driver.wait(HOUR)
    assert driver.states(pinned) == ["expired"]


def test_the_preview_of_a_policy_names_the_bookings_that_it_would_break(driver):
    driver.node(cpu=8)
    driver.book(HOUR, HOUR, cpu=4)
    for longest, expected in ((60, {"broken_bookings"}), (HOUR, set())):
        draft = {"name": "p", "max_duration": longest}
        assert warned(ok(driver.api.post("/api/v1/policy-preview/", draft))) == expected


def test_a_promise_at_risk_keeps_what_it_can_and_holds_again_once_the_card_is_clear(driver):
    driver.node(cpu=8, gpu=2)
    booking = driver.book(HOUR, HOUR, cpu=1, gpu=2)
    driver.sample(cards=[{"index": 0, "memory": 30}])
    driver.wait(1)
    assert codes(driver.job(booking)) == {"card_in_use"}
    assert codes(driver.check(cpu=1, gpu=1, user="bob")) == {"booked_ahead"}
    driver.sample(cards=[{"index": 0, "memory": 0}])
    driver.wait(1)
    assert events(driver, booking) == ["booked", "at_risk", "possible"]


def test_a_stale_node_loses_a_promise_only_near_its_time(driver):
    driver.node("a", cpu=8, sources=[{"kind": "agent"}])
    driver.sample(used={"cpu": 0})
    booking = driver.book(2 * HOUR, HOUR, cpu=8)
    driver.node("b", cpu=8)
    driver.wait(HOUR)
    assert driver.job(booking)["holds"] == "a"
    driver.wait(HOUR - 600)
    assert driver.job(booking)["holds"] == "b"


def test_no_job_is_extended_into_a_promise(driver):
    driver.node(cpu=8)
    running = driver.start(cpu=8, duration=60)
    first, second = driver.book(HOUR, 60, cpu=8), driver.book(2 * HOUR, 60, cpu=8)
    for job, following in ((running, first), (first, second)):
        assert f"job {following['id']}" in complaints(driver.act(job, "extend", duration=HOUR + 1), 409)["duration"]
        assert ok(driver.act(job, "extend", duration=HOUR))["duration"] == HOUR


def test_a_held_back_job_does_not_move_into_a_promise(driver):
    driver.node(cpu=8, gpu=1)
    last = ok(driver.act(driver.start(gpu=1, lease=60), "cancel"))
    job = driver.start(gpu=1, duration=100)
    booking = driver.book(130, 60, gpu=1)
    for ends in (100, 80):
        driver.wait(20)
        ok(driver.act(job, "heartbeat", held_back_by=[last["id"]]))
        assert ends_in(driver, job) == ends
    driver.wait(90)
    assert events(driver, booking) == ["booked", "started"]


@pytest.mark.slow
def test_a_lease_counts_from_the_time_booked(driver):
    driver.node(cpu=8)
    booking = driver.book(HOUR, HOUR, cpu=1, lease=60)
    ok(driver.act(booking, "heartbeat"))
    driver.wait(HOUR)
    assert driver.states(booking) == ["running"]


@pytest.mark.parametrize("seconds", [-600, 600])
def test_a_step_of_the_clock_leaves_a_booking_at_its_date(driver, seconds):
    driver.node(cpu=8)
    in_the_way, beside = driver.start(cpu=4, duration=HOUR), driver.start(cpu=2, duration=HOUR)
    booking = driver.book(HOUR, HOUR, cpu=6, lease=60)
    driver.traveller.shift(timedelta(seconds=seconds))
    clock_steps.follow_step(step=timedelta(seconds=seconds), now=timezone.now())
    assert (ends_in(driver, in_the_way), ends_in(driver, beside)) == (HOUR - max(0, seconds), HOUR)
    driver.wait(HOUR - seconds)
    assert events(driver, booking) == ["booked", "started"]


def test_a_batch_books_ahead_and_respects_promises(driver):
    driver.node(cpu=8)
    driver.book(HOUR, HOUR, cpu=6)
    jobs = [driver.body(cpu=1, **ahead(DAY, 60)), driver.body(cpu=4), driver.body(cpu=8, duration=60)]
    placed = ok(driver.api.post("/api/v1/job-batches/", {"jobs": jobs}), 201)["jobs"]
    assert [job["state"] for job in placed] == ["queued", "refused", "running"]
    together = driver.api.post("/api/v1/job-batches/", {"jobs": jobs, "all_or_nothing": True})
    assert "none can book ahead" in complaints(together)["jobs.0.start_at"]


def test_a_node_takes_a_bounded_number_of_bookings(driver, monkeypatch):
    monkeypatch.setattr(promise_check, "MAX_PROMISES", 2)
    driver.node(cpu=8)
    for _ in range(2):
        driver.book(HOUR, 60, cpu=1)
    assert "the most bookings" in ok(driver.submit(cpu=1, **ahead(DAY, 60)), 409)["reasons"][0]["message"]


def test_the_calendar_has_each_span_on_its_cards(driver):
    driver.node(cpu=8, gpu=3)
    driver.start(cpu=1, gpu=1, duration=2 * HOUR)
    driver.book(HOUR, HOUR, cpu=1, gpu=2)
    driver.book(2 * DAY, HOUR, cpu=1)
    ok(driver.close(3 * HOUR, 4 * HOUR, reason="Fans"), 201)
    now = timezone.now().timestamp()
    with viewing(timezone.now()) as fleet:
        (calendar,) = fleet.node_calendars(fleet.nodes(), now, now + DAY)
    spans = [(span.kind, span.starts_at - now, span.ends_at - now, span.slots) for span in calendar.spans]
    assert spans == [("running", 0, 2 * HOUR, (0,)), ("promised", HOUR, 2 * HOUR, (1, 2))]
    assert [window.reason for window in calendar.closed] == ["Fans"]


def test_a_reserved_limit_on_jobs_without_a_gpu_leaves_gpu_jobs_their_cpu(driver):
    driver.node(cpu=8, gpu=2)
    driver.policy(job_limits=[{"per": "fleet", "count": "cpu", "max": 1}])
    driver.book(HOUR, HOUR, cpu=1)
    assert driver.check(cpu=7, gpu=1)["verdict"] == "fits"
    with fleet_cache.reading(timezone.now()) as fleet:
        room = room_beside_reservations(fleet, fleet.by_name["a"], fleet.policies.subject("ann"), DAY)
    assert (room.maximum("cpu"), room.needs_gpu) == (7000, True)


def test_a_ledger_in_memory_keeps_promises_and_maintenance():
    fleet = Fleet(1000)
    fleet.set_node(NodeSpec(1, "a", {"cpu": 8000}, maintenance=(MaintenanceWindow(1, 1300, 1400),)))
    ledger = SteppedLedger(fleet)
    booked = ledger.submit(ResourceRequest("ann", (("cpu", 8000),), duration=100, start_at=1100))
    long = ledger.submit(ResourceRequest("bob", (("cpu", 1000),), duration=150))
    ledger.advance_to(2000)
    assert (booked.started_at, long.started_at) == (1100, 1400)

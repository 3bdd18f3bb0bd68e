"""Jobs that are booked ahead where they meet card models, exceptions, presets and evictions."""

from random import Random

import pytest
from django.db.models import Q
from django.utils.timezone import now

from jobs.models import Job
from tests.support.api_driver import codes, in_seconds, ok, starts_in

HOUR = 3600
T4, H100 = ("Tesla T4", 15360), ("NVIDIA H100 80GB HBM3", 81559)


@pytest.mark.parametrize("by_model", [False, True])
@pytest.mark.parametrize("any_card_first", [False, True])
def test_a_booking_of_any_card_leaves_the_small_one_to_a_later_booking_of_it(driver, by_model, any_card_first):
    driver.gpu_node("a", T4, H100)
    if by_model:
        driver.policy(quotas=[{"per": "user_on_model", "resources": {"gpu": "50%"}}])
    asks = [(HOUR, 3 * HOUR, {}), (2 * HOUR, HOUR, {"gpu_model": ["t4"], "user": "bob"})]
    in_order = 1 if any_card_first else -1
    jobs = [driver.book(seconds, duration, cpu=1, gpu=1, **more) for seconds, duration, more in asks[::in_order]]
    third = driver.check(cpu=1, gpu=1, user="cat", start_at=in_seconds(2 * HOUR), duration=60)
    assert codes(third) == {"booked_ahead"}
    driver.wait(HOUR)
    driver.wait(HOUR)
    assert [driver.job(job)["cards"] for job in jobs[::in_order]] == [[1], [0]]


def test_a_booking_never_moves_another_onto_a_model_whose_quota_its_owner_needs_elsewhere(driver):
    driver.gpu_node("a", T4, H100)
    driver.gpu_node("b", H100)
    driver.policy(quotas=[{"per": "user_on_model", "resources": {"gpu": 1}}])
    driver.book(HOUR, 3 * HOUR, cpu=1, gpu=1, node="a")
    driver.book(2 * HOUR, HOUR, cpu=1, gpu=1, node="b")
    answer = driver.check(cpu=1, gpu=1, gpu_model=["t4"], user="bob", start_at=in_seconds(2 * HOUR), duration=60)
    assert codes(answer) == {"booked_ahead"}


def test_an_exception_is_no_ground_for_a_booking_that_starts_after_it_lapses(driver):
    driver.node(cpu=8, gpu=4)
    driver.policy("base", quotas=[{"per": "user", "resources": {"gpu": 1}}])
    quotas = [{"per": "user", "resources": {"gpu": 4}}]
    driver.policy("more", relaxes="base", quotas=quotas, valid_until=in_seconds(2 * HOUR))
    refused = ok(driver.submit(cpu=1, gpu=2, start_at=in_seconds(3 * HOUR), duration=HOUR), 422)
    assert [reason["code"] for reason in refused["reasons"]] == ["quota", "exception_lapses"]
    assert refused["reasons"][1]["message"].startswith("The exception to base lapses at ")
    in_time = driver.book(HOUR, 3 * HOUR, cpu=1, gpu=2)
    driver.wait(HOUR)
    driver.wait(2 * HOUR)
    assert driver.states(in_time) == ["running"]


def test_an_exception_to_max_ahead_holds_for_a_booking_made_before_it_lapses(driver):
    driver.node(cpu=8)
    driver.policy("base", max_ahead=HOUR)
    driver.policy("more", relaxes="base", max_ahead=9 * HOUR, valid_until=in_seconds(HOUR))
    booking = driver.book(8 * HOUR, HOUR, cpu=1)
    driver.wait(2 * HOUR)
    assert driver.job(booking)["holds"] == "a"


def test_a_preset_names_the_bookings_that_it_breaks(driver):
    driver.node(cpu=8, ram=32)
    booking = driver.book(HOUR, 100 * HOUR, cpu=1, ram=1)
    (warning,) = ok(driver.api.post("/api/v1/presets/lab/"), 201)["warnings"]
    assert (warning["code"], f"job {booking['id']}." in warning["message"]) == ("broken_bookings", True)


@pytest.mark.parametrize(("tier", "fate"), [("batch", ["evicted", "running"]), ("prod", ["running", "queued"])])
@pytest.mark.parametrize("other_node", ["a", "b"])
def test_a_booking_that_has_lost_its_card_takes_one_back_at_its_time_and_no_sooner(driver, tier, fate, other_node):
    driver.policy(lending={"warm_up": 0, "batch": {}})
    for name in {"a", other_node}:
        driver.node(name, cpu=8, ram=32, gpu=2 if other_node == "a" else 1)
        driver.sample(name, used={"cpu": 0, "ram": 0})
    other = driver.start(cpu=1, ram=1, gpu=1, tier=tier, user="bob", node=other_node)
    booking = driver.book(20, HOUR, cpu=1, gpu=1)
    driver.sample(cards=[{"index": 1 - other["cards"][0] if other_node == "a" else 0, "util": 1, "memory": 20}])
    driver.wait(19)
    assert (driver.states(other, booking), driver.job(booking)["holds"]) == (["running", "queued"], None)
    driver.wait(1)
    assert driver.states(other, booking) == fate


@pytest.mark.parametrize("booker", ["ann", "bob"])
def test_a_job_under_an_exception_leaves_a_booking_the_quota_that_it_was_promised(driver, booker):
    driver.node(cpu=16, gpu=8)
    driver.policy("base", quotas=[{"per": "fleet", "resources": {"gpu": 2}}])
    more = {"quotas": [{"per": "fleet", "resources": {"gpu": 8}}], "applies_to": {"users": ["ann"]}}
    driver.policy("more", relaxes="base", valid_until=in_seconds(HOUR), **more)
    booking = driver.book(2 * HOUR, HOUR, cpu=1, gpu=1, user=booker)
    assert driver.check(cpu=1, gpu=4, duration=2 * HOUR)["verdict"] == "fits"
    waiting = driver.enqueue(cpu=1, gpu=4, duration=3 * HOUR)
    assert (codes(waiting), starts_in(waiting)) == ({"booked_ahead"}, 2 * HOUR)
    ok(driver.act(booking, "cancel"))
    assert driver.states(waiting) == ["running"]


def test_a_booking_under_an_exception_keeps_its_quota_from_the_jobs_of_others(driver):
    driver.node(cpu=16, gpu=8)
    driver.policy("base", quotas=[{"per": "fleet", "resources": {"gpu": 2}}])
    more = {"quotas": [{"per": "fleet", "resources": {"gpu": 4}}], "applies_to": {"users": ["ann"]}}
    driver.policy("more", relaxes="base", **more)
    driver.book(2 * HOUR, HOUR, cpu=1, gpu=4)
    assert driver.check(cpu=1, gpu=1, user="bob", duration=2 * HOUR)["verdict"] == "fits"
    answer = driver.check(cpu=1, gpu=1, user="bob", duration=3 * HOUR)
    assert (codes(answer), starts_in(answer)) == ({"booked_ahead"}, 3 * HOUR)


@pytest.mark.parametrize("other_card", [T4, H100])
def test_a_job_under_an_exception_leaves_its_owners_later_booking_the_quota_on_its_model(driver, other_card):
    driver.gpu_node("a", H100, H100, other_card)
    driver.policy("base", quotas=[{"per": "user_on_model", "resources": {"gpu": 1}}])
    quotas = [{"per": "user_on_model", "resources": {"gpu": 4}}]
    driver.policy("more", relaxes="base", quotas=quotas, valid_until=in_seconds(HOUR))
    ask = {"cpu": 1, "gpu": 1, "gpu_model": ["h100"]}
    driver.book(2 * HOUR, HOUR, **ask)
    assert [driver.check(duration=hours * HOUR, **ask)["verdict"] for hours in (2, 3)] == ["fits", "waits"]


@pytest.mark.parametrize("seed", range(4))
def test_bookings_on_mixed_nodes_start_on_time_whatever_is_booked_started_and_cancelled(driver, seed):
    random = Random(seed)
    driver.gpu_node("a", T4, T4, ("NVIDIA L40S", 46068), H100)
    driver.gpu_node("b", T4, H100)
    if seed % 2:
        driver.policy(quotas=[{"per": "user_on_model", "resources": {"gpu": 2}}])
    jobs = []
    for _ in range(45):
        ask = random.choice([{}, {}, {"gpu_model": ["t4"]}, {"gpu_model": ["h100"]}, {"gpu_memory": 40}])
        ask |= {"gpu": random.choice([1, 1, 2]), "user": random.choice("xyz"), "duration": 100 * random.randint(1, 5)}
        (step,) = random.choices(["book", "start", "cancel", "wait"], [11, 3, 2, 4])
        if step in ("book", "start"):
            when = {"start_at": in_seconds(100 * random.randint(1, 6))} if step == "book" else {}
            jobs.append(driver.submit(cpu=1, **ask, **when).json())
        elif step == "cancel" and jobs:
            driver.act(random.choice(jobs), "cancel")
        driver.wait(100 * (step == "wait"))
        assert not Job.objects.filter(Q(impossible_since__isnull=False) | Q(state="queued", start_at__lte=now()))
    assert Job.objects.filter(start_at__isnull=False, started_at__isnull=False).count() > 3


def test_a_job_that_ends_early_leaves_the_bookings_of_fractions_their_cards(driver):
    driver.node(cpu=8, gpu=2)
    driver.start(cpu=1, gpu=0.5, duration=2 * HOUR)
    early = driver.start(cpu=1, gpu=0.3, duration=2 * HOUR)
    asks = [(HOUR, 0.3), (HOUR + 60, 0.7), (3 * HOUR, 1)]
    bookings = [driver.book(seconds, 3 * HOUR, cpu=1, gpu=gpu) for seconds, gpu in asks]
    driver.finish(early)
    for seconds in (HOUR, 60, 2 * HOUR - 60):
        driver.wait(seconds)
    assert [[event["kind"] for event in driver.job(job)["events"]] for job in bookings] == [["booked", "started"]] * 3


def test_a_small_card_that_falls_free_does_not_draw_a_booked_fraction_away_from_a_shared_one(driver):
    driver.gpu_node("a", T4, H100)
    early = driver.start(cpu=1, gpu=1, gpu_model=["t4"], duration=2 * HOUR)
    driver.start(cpu=1, gpu=0.3)
    bookings = [driver.book(hours * HOUR, 2 * HOUR, cpu=1, gpu=gpu) for hours, gpu in ((1, 0.3), (2, 1))]
    driver.finish(early)
    driver.wait(HOUR)
    driver.wait(HOUR)
    assert [driver.job(job)["cards"] for job in bookings] == [[1], [0]]


def test_a_small_card_that_falls_free_leaves_a_later_booking_the_large_ones(driver):
    driver.gpu_node("a", T4, H100, T4, H100)
    early = driver.start(cpu=1, gpu=1, duration=150)
    driver.start(cpu=1, gpu=1, gpu_model=["h100"], duration=300)
    asks = [(100, 200, {"gpu": 2}), (200, 200, {"gpu": 1}), (300, 200, {"gpu": 2, "gpu_model": ["h100"]})]
    *_, last = [driver.book(seconds, duration, cpu=1, **ask) for seconds, duration, ask in asks]
    driver.finish(early)
    for _ in asks:
        driver.wait(100)
    assert driver.job(last)["cards"] == [1, 3]


@pytest.mark.parametrize("batch", [False, True])
def test_a_fraction_does_not_push_a_booked_one_onto_the_card_of_a_later_booking(driver, batch):
    driver.node(cpu=8, gpu=2)
    driver.start(cpu=1, gpu=1, duration=60)
    driver.start(cpu=1, gpu=0.5, duration=2 * HOUR)
    driver.book(HOUR, 2 * HOUR, cpu=1, gpu=0.3)
    whole = driver.book(2 * HOUR, HOUR, cpu=1, gpu=1)
    ask = {"cpu": 1, "gpu": 0.5, "user": "bob", "duration": 3 * HOUR}
    if batch:
        reply = driver.api.post("/api/v1/job-batches/", {"jobs": [driver.body(**ask)]})
        assert reply.json()["jobs"][0]["state"] == "refused"
    else:
        answer = driver.check(**ask)
        assert (codes(answer), starts_in(answer)) == ({"booked_ahead"}, 60)
        assert answer["suggestions"][0]["duration"] == 2 * HOUR - 60
        ok(driver.submit(**ask), 409)
    driver.wait(1)
    assert driver.job(whole)["holds"] == "a"
    driver.start(**ask | {"duration": 2 * HOUR - 1})


def test_a_booking_grows_at_its_start_into_nothing_that_is_promised_for_its_last_second(driver):
    driver.node(cpu=8, gpu=1)
    blocker = driver.start(cpu=7, duration=2 * HOUR)
    share = driver.book(HOUR, HOUR + 1, gpu=1, fill="share")
    later = driver.book(2 * HOUR + 0.75, HOUR, cpu=6)
    driver.finish(blocker)
    driver.wait(HOUR + 0.5)
    assert (driver.job(share)["resources"]["cpu"], driver.job(later)["holds"]) == (2, "a")


def test_an_idle_job_is_evicted_for_a_booking_only_when_that_is_due_and_has_no_room(driver):
    driver.node(cpu=8, gpu=2)
    driver.policy(max_idle=60)
    idler = driver.start(cpu=1, gpu=1, user="bob")
    booking = driver.book(290, HOUR, cpu=1, gpu=1)
    (held,) = idler["cards"]
    states = []
    for _ in range(11):
        driver.sample(cards=[{"index": held, "util": 0, "memory": 0}, {"index": 1 - held, "util": 1, "memory": 20}])
        driver.wait()
        states.append(driver.states(idler, booking))
        driver.wait(30)
    assert states == [["running", "queued"]] * 10 + [["evicted", "running"]]

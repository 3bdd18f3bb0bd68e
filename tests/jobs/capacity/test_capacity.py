from collections import defaultdict
from datetime import UTC, date, datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from django.db import transaction
from django.utils import timezone

from headroom.accounts.users import ensure_user
from jobs.capacity import summary
from jobs.capacity.card_names import ANY_MODEL
from jobs.metering import usage
from jobs.metering.balances import record_totals
from jobs.models import CapacityTotal, Job, UsageCursor
from nodes import generations, history
from nodes.models import Node
from tests.support.api_driver import complaints, ok
from tests.support.metering import whole

HOUR, DAY = 3600, 86400
A100, T4 = ("NVIDIA A100", 81920), ("Tesla T4", 15360)
BIG, SMALL = "A100 (80 GB)", "T4 (16 GB)"


@pytest.fixture(autouse=True)
def days_in_utc(settings):
    settings.SITE_TIME_ZONE = UTC


def report(driver, **query):
    return ok(driver.api.get("/api/v1/capacity/", query))


def totals(driver, **query):
    """Each row's totals, by its model or else its resource."""
    rows = report(driver, **query)["rows"]
    return {row["model"] or row["resource"]: row["total"] | {"waiting_now": row["waiting_now"]} for row in rows}


def pick(figures, *names):
    return pytest.approx([figures[name] for name in names])


def record(driver, hours=0):
    """Records the fleet's history now, and lets time pass."""
    record_totals(now=timezone.now())
    driver.wait(hours * HOUR)


def settle():
    history.roll_up(now=timezone.now())
    usage.settle(now=timezone.now() + timedelta(minutes=2))


def stored(submitted, started, ended, resources, **fields):
    """A job's row, whose times are hours from now."""
    hours = {"submitted_at": submitted, "started_at": started, "ended_at": ended}
    times = {name: None if at is None else timezone.now() + timedelta(hours=at) for name, at in hours.items()}
    with generations.fleet_lock() as revision:
        fields = {"state": "finished", "origin": "sheet", "user": ensure_user(name="ann")} | times | fields
        return Job.objects.create(revision=revision, resources=whole(resources), **fields)


def test_a_day_in_a_lab_gives_the_figures_worked_out_by_hand(driver):
    driver.gpu_node("a", A100, A100)
    driver.gpu_node("t", T4, T4)
    record(driver)
    first = driver.start(cpu=8, gpu=2, node="a")
    second = driver.enqueue(cpu=4, gpu=1, gpu_model=["a100"])
    impatient = driver.enqueue(cpu=1, gpu=2, gpu_memory=40)
    driver.start(cpu=1, gpu=0.5, node="t")
    assert driver.submit(cpu=1, gpu=3).status_code >= 400
    driver.wait(HOUR)
    ok(driver.act(impatient, "cancel"))
    driver.wait(3 * HOUR)
    driver.finish(first)
    driver.wait(6 * HOUR)
    driver.finish(second)
    for _ in range(2):
        rows = totals(driver)
        assert list(rows) == ["gpu", BIG, SMALL, ANY_MODEL, "cpu", "ram"]
        assert pick(rows[BIG], "capacity_hours", "booked_hours", "share_booked") == [20, 2 * 4 + 6, 0.7]
        assert pick(rows[BIG], "started_jobs", "wait_median", "wait_p95") == [2, 2 * HOUR, 3.8 * HOUR]
        assert pick(rows[BIG], "waiting_hours", "mean_waiting", "given_up_jobs", "given_up_amount") == [6, 0.6, 1, 2]
        assert pick(rows[SMALL], "share_booked", "wait_p95", "waiting_hours") == [0.25, 0, 0]
        assert pick(rows[ANY_MODEL], "share_booked", "refused_jobs", "refused_amount") == [None, 1, 3]
        assert pick(rows["gpu"], "share_booked", "started_jobs", "wait_median") == [19 / 40, 3, 0]
        assert pick(rows["cpu"], "capacity_hours", "booked_hours", "used_hours", "share_used") == [640, 66, None, None]
        settle()


def test_each_model_in_a_mixed_node_has_its_own_bookings_and_use_and_unmeasured_is_not_idle(driver):
    driver.gpu_node("mixed", A100, T4, T4)
    driver.gpu_node("silent", T4, T4)
    driver.start(cpu=1, gpu=3, node="mixed")
    driver.sample("mixed", cards=[{"index": index, "util": util} for index, util in enumerate([0.9, 0.2, 0.4])])
    record(driver, 1)
    rows = totals(driver)
    assert pick(rows[BIG], "share_booked", "share_used", "started_jobs") == [1, 0.9, 1]
    assert pick(rows[SMALL], "share_booked", "share_used", "measured_hours", "started_jobs") == [0.5, 0.3, 2, 1]
    assert pick(rows["gpu"], "share_booked", "share_used", "started_jobs") == [0.6, 0.5, 1]


def test_a_node_counts_only_while_it_is_there(driver):
    driver.node("cpu", cpu=10)
    record(driver, 24)
    driver.gpu_node("a", A100, cpu=30)
    record(driver, 12)
    ok(driver.api.delete("/api/v1/nodes/a/"))
    record(driver, 36)
    rows = {row["model"] or row["resource"]: row["steps"] for row in report(driver)["rows"]}
    assert [step["capacity_hours"] for step in rows["cpu"][:3]] == [240, 240 + 360, 240]
    assert [step["capacity_hours"] for step in rows["gpu"][:3]] == [0, 12, 0]
    assert [step["capacity_hours"] for step in rows[BIG][:3]] == [0, 12, 0]


def test_waiting_for_ones_own_start_time_is_no_wait_and_cancelling_before_it_is_not_giving_up(driver):
    driver.node(cpu=8)
    kept, dropped = driver.book(2 * HOUR, HOUR, cpu=2), driver.book(2 * HOUR, HOUR, cpu=2)
    driver.wait(HOUR)
    ok(driver.act(dropped, "cancel"))
    assert totals(driver)["cpu"]["waiting_now"] == 0
    driver.wait(HOUR)
    assert driver.states(kept) == ["running"]
    assert pick(totals(driver)["cpu"], "started_jobs", "wait_p95", "waiting_hours", "given_up_jobs") == [1, 0, 0, 0]


def test_lent_cores_are_not_booked_twice_but_a_lent_jobs_card_is_booked(driver):
    driver.node(cpu=8, gpu=1)
    stored(-24, -24, 0, {"cpu": 8})
    stored(-24, -24, -12, {"cpu": 4, "gpu": 1}, tier="batch")
    rows = totals(driver)
    assert pick(rows["cpu"], "share_booked", "lent_hours") == [1, 48]
    assert pick(rows["gpu"], "share_booked", "lent_hours") == [0.5, 0]


def test_other_systems_jobs_count_under_the_model_that_can_be_told(driver):
    driver.gpu_node("a", A100, A100)
    driver.gpu_node("t", T4, T4)
    record(driver)
    stored(-48, -47, -46, {"gpu": 1}, node_name="A")
    stored(-48, -48, -46, {"gpu": 3}, node_name="a", reported={"nodes": {"a": {"gpu": 2000}, "t": {"gpu": 1000}}})
    stored(-48, -48, -44, {"gpu": 1}, node_name="sold")
    stored(-48, -48, -40, {"gpu": 1})
    stored(-2, None, None, {"gpu": 1}, state="queued", gpu_model=["t4"], reported={"tasks": 10}, origin="slurm")
    rows = totals(driver)
    assert [rows[name]["booked_hours"] for name in ("gpu", BIG, SMALL, ANY_MODEL)] == [19, 5, 2, 12]
    assert pick(rows[SMALL], "waiting_hours", "waiting_now", "capacity_hours") == [20, 10, 96]
    whole_time = report(driver)
    assert (whole_time["first"], whole_time["assumed_until"]) == ("2029-12-30", "2029-12-31")
    assert report(driver, **{"from": "2030-01-01T00:00:00Z"})["assumed_until"] is None


def test_a_slurm_job_on_a_node_of_two_models_counts_under_the_one_that_it_had(driver):
    def imported(query=""):
        times = "|".join(str(int(timezone.now().timestamp()) - hours * HOUR) for hours in (3, 3, 1))
        text = f"JobID|User|Submit|Start|End|AllocTRES|NodeList\n1|ann|{times}|cpu=1,gres/gpu:t4=1,gres/gpu=1|a"
        return ok(driver.api.generic("POST", f"/api/v1/import/jobs/{query}", text, "text/plain"))["notes"]

    assert "nodes that Headroom does not know: a." in " ".join(imported("?dry_run=1"))
    driver.gpu_node("a", A100, T4)
    assert "does not know" not in " ".join(imported())
    assert [totals(driver)[name]["booked_hours"] for name in (BIG, SMALL)] == [0, 2]


def test_a_model_whose_jobs_are_older_than_its_nodes_record_counts_from_those_jobs(driver):
    driver.gpu_node("a", A100)
    record(driver, 84)
    driver.gpu_node("t", T4, T4)
    stored(-60, -60, -12, {"gpu": 1}, node_name="t")
    record(driver, 12)
    rows = totals(driver)
    assert [rows[name]["capacity_hours"] for name in ("gpu", BIG, SMALL)] == [96 + 144, 96, 144]
    assert report(driver)["assumed_until"] == "2030-01-04"


def test_the_hours_before_the_first_record_and_job_are_not_idle_capacity(driver):
    driver.wait(15 * HOUR)
    driver.node(cpu=10)
    driver.start(cpu=5)
    driver.wait(HOUR)
    record(driver, 1)
    assert pick(totals(driver)["cpu"], "capacity_hours", "share_booked") == [20, 0.5]


def test_the_figures_outlive_jobs_and_hourly_history(driver):
    driver.node(cpu=10)
    driver.sample(used={"cpu": 2})
    record(driver)
    stored(0, 1, 13, {"cpu": 5})
    driver.wait(400 * DAY)
    settle()
    usage.expire_jobs(now=timezone.now())
    history.expire(now=timezone.now())
    assert not Job.objects.exists()
    first_day = totals(driver, to="2030-01-02T00:00:00Z")["cpu"]
    assert pick(first_day, "share_booked", "share_used", "wait_median") == [0.25, 0.2, HOUR]
    whole_time = report(driver)
    assert (whole_time["step_days"], len(whole_time["rows"][0]["steps"])) == (7, 58)
    assert pick(whole_time["rows"][0]["total"], "capacity_hours", "booked_hours") == [400 * 240, 60]


def test_jobs_that_usage_counted_before_an_upgrade_are_counted_before_they_are_deleted(driver):
    stored(-2500, -2500, -2499, {"cpu": 5})
    settle()
    CapacityTotal.objects.all().delete()
    UsageCursor.objects.filter(pk=2).delete()
    usage.expire_jobs(now=timezone.now())
    settle()
    usage.expire_jobs(now=timezone.now())
    assert (Job.objects.count(), totals(driver)["cpu"]["booked_hours"]) == (0, 5)


def test_a_job_that_is_reopened_leaves_the_totals(driver):
    job = stored(-3, -2, -1, {"cpu": 5})
    settle()
    with transaction.atomic():
        usage.withdraw([job.pk])
        job.delete()
    assert pick(totals(driver)["cpu"], "booked_hours", "waiting_hours", "started_jobs", "wait_p95") == [0, 0, 0, None]


def test_a_system_that_reports_no_jobs_is_booked_as_its_nodes_say(driver):
    node = driver.node(cpu=10)
    figures = history.figures(allocatable={"cpu": 10_000}, allocated={"cpu": 4000}, used={})
    entry = history.HistoryEntry(Node.named(node["name"]).pk, timezone.now().timestamp(), figures)
    driver.wait(HOUR)
    history.backfill(entries=[entry, entry._replace(series=history.FLEET)], now=timezone.now())
    assert totals(driver)["cpu"]["share_booked"] == pytest.approx(0.4)


def test_a_backlog_of_uncounted_jobs_is_admitted_to(driver, monkeypatch):
    monkeypatch.setattr(summary, "MAX_UNSETTLED", 1)
    stored(-3, -2, -1, {"cpu": 5})
    stored(-3, -2, -1, {"cpu": 5})
    assert not report(driver)["complete"]
    settle()
    assert report(driver)["complete"]


def test_odd_periods_are_empty_or_refused_and_strangers_get_nothing(driver, client, settings):
    assert report(driver)["rows"] == []
    stored(-3, -2, -1, {"cpu": 5})
    for period in ({"from": "9999-12-31T00:00:00Z"}, {"to": "0001-01-02T00:00:00Z"}, {"to": "2001-01-01T00:00:00Z"}):
        assert report(driver, **period)["rows"] == []
    assert "from" in complaints(driver.api.get("/api/v1/capacity/?from=soon"))
    settings.PUBLIC_READ = True
    assert client.get("/api/v1/capacity/").status_code == 401


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "zone"), [(1, "UTC"), (2, "America/New_York"), (3, "Asia/Kolkata")])
def test_every_day_agrees_with_a_count_made_half_hour_by_half_hour(driver, settings, seed, zone):
    settings.SITE_TIME_ZONE = zone = ZoneInfo(zone)
    driver.traveller.move_to(datetime(2030, 3, 14, tzinfo=UTC), tick=False)  # New York's clocks changed on the 10th.
    now, random = timezone.now(), Random(seed)
    driver.gpu_node("a", A100, A100)
    driver.gpu_node("t", T4, T4)
    expected, waits = defaultdict(float), defaultdict(list)

    def day(half_hour):
        return (now + timedelta(minutes=30 * half_hour)).astimezone(zone).date()

    for number in range(150):
        arrived = random.randrange(-400, -100)
        left = arrived + random.choice([0, random.randrange(40)])
        ended = left + random.randrange(1, 60)
        node, gpu = random.choice(["a", "t", "gone"]), random.choice([0.25, 1, 2])
        state = random.choice(["finished"] * 4 + ["cancelled", "refused", "running", "queued"])
        left, ended = (0 if state == "queued" else left), (0 if state == "running" else ended)
        ran = state in ("finished", "running")
        end = None if state in Job.LIVE else (ended if ran else left) / 2
        where = {"node_name" if ran else "wanted_node": node}
        stored(arrived / 2, left / 2 if ran else None, end, {"gpu": gpu}, state=state, **where)
        for model in ("", {"a": BIG, "t": SMALL}.get(node, ANY_MODEL)):
            for half_hour in range(arrived, ended if ran else left):
                expected[model, day(half_hour), "waiting_hours" if half_hour < left else "booked_hours"] += gpu / 2
            if name := {"cancelled": "given_up_amount", "refused": "refused_amount"}.get(state):
                expected[model, day(left), name] += gpu
            if ran:
                waits[model, day(left)].append((left - arrived) * 1800)
        if number == 100:
            settle()
    for half_hour in range(-600, 0):
        for model, cards in (("", 4), (BIG, 2), (SMALL, 2)):
            expected[model, day(half_hour), "capacity_hours"] += cards / 2

    rows = [row for row in report(driver, **{"from": "2030-03-07T12:00:00Z"})["rows"] if row["resource"] == "gpu"]
    assert [len(row["steps"]) for row in rows] == [(day(-1) - date(2030, 3, 7)).days + 1] * 4
    for row in rows:
        every_wait = []
        for step in row["steps"]:
            key = row["model"], date.fromisoformat(step["first"])
            for name in ("capacity_hours", "booked_hours", "waiting_hours", "given_up_amount", "refused_amount"):
                assert step[name] == pytest.approx(expected[*key, name]), (key, name)
            assert step["started_jobs"] == len(waits[key])
            every_wait += waits[key]
        percentiles = [row["total"]["wait_median"], row["total"]["wait_p95"]]
        assert percentiles == pytest.approx(np.percentile(every_wait, [50, 95]), rel=0.05)

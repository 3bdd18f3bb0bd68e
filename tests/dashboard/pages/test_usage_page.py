import csv
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine

from headroom.accounts.users import save_user
from jobs.metering.usage import settle
from jobs.models import Job, JobUse
from tests.support.pages import client_as, figures_of, text_of

pytestmark = pytest.mark.slow

NOW = datetime(2026, 3, 20, 12, tzinfo=UTC)


def ran(user, *, days_ago, hours, mean=None, **resources):
    start = NOW - timedelta(days=days_ago)
    times = {"submitted_at": start, "started_at": start, "ended_at": start + timedelta(hours=hours)}
    job = Job.objects.create(user=user, state="finished", revision=1, resources=resources, **times)
    if mean:
        JobUse.objects.create(job=job, mean=mean)


@pytest.fixture
def viewer(db, settings):
    settings.SITE_TIME_ZONE = UTC
    ann, bob = save_user(name="ann", groups=["=lab", "vision"]), save_user(name="bob", groups=["=lab"])
    ran(ann, days_ago=2, hours=10, cpu=4000, gpu=2000, mean={"cpu": 1000, "gpu": 1500})
    ran(bob, days_ago=10, hours=5, cpu=2000, gpu=8000)
    with time_machine.travel(NOW):
        yield client_as("vera", "viewer")


def test_usage_sets_booked_against_used_and_unmeasured_is_not_zero(viewer):
    page = viewer.get("/usage/")
    assert "bob 40 – – 10 – – ann 20 15 75% 40 10 25%" in text_of(page)
    assert "GPU-hours used 15 75% of what those jobs booked" in text_of(page)
    bars = {bar["name"]: bar["x"] for bar in figures_of(page)["usage-gpu"]["data"]}
    assert bars == {"Used": [0, 15], "Unused": [0, 5], "Not measured": [40, 0]}


def test_users_without_a_group_have_a_row_and_no_share_passes_100_percent(viewer):
    ran(save_user(name="cy"), days_ago=1, hours=2, cpu=1000, mean={"cpu": 8000})
    assert "No group 0 – – 2 16 100%" in text_of(viewer.get("/usage/?by=group"))


@pytest.mark.parametrize(("zone", "hours"), [("UTC", 40), ("Asia/Tokyo", 24), ("America/Chicago", 40)])
def test_days_are_the_sites_before_and_after_jobs_join_the_totals(viewer, settings, zone, hours):
    settings.SITE_TIME_ZONE = ZoneInfo(zone)
    for _ in range(2):
        text = text_of(viewer.get("/usage/?first=2026-03-08&last=2026-03-10"))
        assert f"GPU-hours booked {hours} " in text and f"Days are in {zone} time" in text
        settle(now=NOW)


def test_groups_overlap_but_the_totals_count_each_hour_once(viewer):
    text = text_of(viewer.get("/usage/?by=group"))
    assert "=lab 60 15 75% 50 10 25% vision 20 15" in text
    assert "GPU-hours booked 60 " in text


def test_the_period_includes_its_last_day(viewer):
    assert "GPU-hours booked 40 " in text_of(viewer.get("/usage/?first=2026-03-10&last=2026-03-10"))
    assert "No job ran in this period" in text_of(viewer.get("/usage/?first=2026-03-11&last=2026-03-17"))


def test_the_csv_has_the_same_hours_and_no_formula(viewer):
    rows = list(csv.reader(viewer.get("/usage.csv?by=group").text.splitlines()))
    assert rows[0] == ["group", "resource", "unit", "allocated_hours", "measured_hours", "used_hours"]
    assert rows[2] == ["'=lab", "gpu", "cards", "60.0", "20.0", "15.0"]


@pytest.mark.parametrize(
    ("query", "message"),
    [("first=soon", "valid date"), ("last=9999-12-31", "at most"), ("last=2020-01-01", "before the first day")],
)
def test_a_bad_period_is_named(viewer, query, message):
    assert message in text_of(viewer.get(f"/usage/?{query}"))
    reply = viewer.get(f"/usage.csv?{query}")
    assert (reply.status_code, message in reply.text) == (400, True)


def test_usage_is_never_public(db, client, settings):
    settings.PUBLIC_READ = True
    assert [client.get(path).status_code for path in ("/usage/", "/usage.csv")] == [302, 302]

from datetime import timedelta

import pytest
from django.test import Client
from django.utils import timezone

from dashboard import tasks
from dashboard.demo import simulation
from dashboard.models import Destination
from headroom.accounts.first_operator import setup_path
from headroom.accounts.models import Identity
from jobs import audit
from jobs.models import Job, ReplayRun
from jobs.replays.runs import work_out
from nodes.models import Node
from policies.models import Policy
from tests.support.api_driver import ok
from tests.support.pages import client_as, text_of
from tests.support.programs import eventually
from tests.support.server import serving


@pytest.fixture(autouse=True)
def short_past(monkeypatch):
    monkeypatch.setattr("dashboard.demo.simulation.PAST", 3 * 86400)


def assert_it_shows_everything(driver):
    def get(path, **query):
        return ok(driver.api.get(f"/api/v1/{path}", query))

    nodes = {node["name"]: node for node in get("nodes/")["results"]}
    assert [name for name, node in nodes.items() if node["stale"]] == ["gpu-08"]
    assert [name for name, node in nodes.items() if node["state"] == "draining"] == ["gpu-07"]
    assert nodes["gpu-02"]["stranded_gpus"] == 1
    assert nodes["gpu-06"]["cards"][7]["unbooked"]
    assert nodes["gpu-06"]["unavailable"]["used_outside"]["ram"] > 100
    assert nodes["gpu-01"]["absent_cards"] == [7]
    assert all(card["uuid"] for node in nodes.values() if not node["mirrored"] for card in node["cards"])
    assert nodes["prep-01"]["pools"]["mid"]["cpu"] > 0

    running, waiting = (get("jobs/", state=state)["results"] for state in ("running", "queued"))
    assert {job["tier"] for job in running} >= {"prod", "mid"}
    assert [job["name"] for job in running if job["idle_since"]] == ["notebook"]
    cards = [card for job in running if job["node"] == "gpu-03" for card in job["cards"]]
    assert len(cards) > len(set(cards))
    assert len(waiting) >= 3
    assert [job["name"] for job in waiting if job["origin"] and job["reasons"][0]["lasting"]] == ["align"]
    assert any(job["estimated_start"] and job["holds"] for job in waiting)
    recent = Job.objects.filter(ended_at__gt=timezone.now() - timedelta(hours=1))
    assert {job.state for job in recent} >= {"finished", "refused", "evicted"}
    assert recent.filter(state="evicted", tier="batch").exists()
    assert {0, 1} <= set(Job.objects.values_list("exit_status", flat=True))
    assert Job.objects.filter(held_back_since__isnull=False).exists()

    since = (timezone.now() - timedelta(days=2)).isoformat()
    history = [row for row in get("nodes/gpu-01/history/", **{"from": since}) if row["resource"] == "gpu"]
    assert len(history) > 40
    assert all(0 <= row["used"] <= row["allocated"] <= 8 for row in history)
    assert len({row["user"] for row in get("usage/") if row["used_hours"]}) == 12
    assert not audit.find_mismatches()


@pytest.mark.slow
def test_the_demo_shows_everything_at_once_and_again_after_a_stop_of_days(driver):
    simulation.seed(now=timezone.now())
    assert_it_shows_everything(driver)
    assert setup_path()

    jobs = Job.objects.count()
    simulation.seed(now=timezone.now())
    assert (Job.objects.count(), Node.objects.count()) == (jobs, 13)

    driver.traveller.shift(timedelta(days=2, seconds=431))
    simulation.seed(now=timezone.now())
    assert_it_shows_everything(driver)


@pytest.mark.slow
def test_jobs_keep_coming_and_ending_whatever_an_operator_changes(driver):
    simulation.seed(now=timezone.now())
    opened = timezone.now()
    mine = driver.start(cpu=2, ram=4, node="prep-01")
    assert driver.api.delete("/api/v1/policies/h100-sizes/").status_code == 200
    for seconds in (30, 60, 60, 1200, 60, 60):
        driver.traveller.shift(timedelta(seconds=seconds))
        simulation.seed(now=timezone.now())
    assert Job.objects.filter(submitted_at__gt=opened, state="finished").exists()
    assert Job.objects.get(pk=mine["id"]).use.used["cpu"] > 0
    assert not Policy.objects.filter(name="h100-sizes").exists()
    assert not audit.find_mismatches()


@pytest.mark.slow
def test_the_past_has_waits_and_stranded_cards_and_a_replay_gives_it_back(driver):
    now = timezone.now()
    simulation.seed(now=now)
    result = work_out(ReplayRun(kind="replay", start=now - timedelta(days=3), end=now, created_at=now))["result"]
    assert result["actual"]["wait_p95"] > 3600
    assert result["baseline"]["stranded_gpu_hours"] > 0
    assert result["fidelity"]["trusted"]


@pytest.mark.slow
def test_the_demo_shows_mail_without_sending_it_and_an_approval_without_a_provider(driver, settings):
    settings.DEMO = True
    simulation.seed(now=timezone.now())
    operator = client_as("root", "operator")
    fleet = text_of(operator.get("/"))
    assert "1 person is waiting for approval" in fleet and "Mail about my jobs" in fleet

    user = client_as("language-1", "submitter")
    mail = text_of(user.get("/account/mail/"))
    assert "has booked card 0 of gpu-04, which is in use by" in mail and "This is for the user language-1." in mail
    assert "This is for the user" in text_of(operator.get("/account/mail/"))
    saved = user.post("/account/mail/", {"email": "me@example.org", "wants_mail": "on", "test": "1"}, follow=True)
    assert "Saved. The demo sends no mail." in text_of(saved)
    tasks.find_notices()
    assert not Destination.objects.exists()

    page = f"/admin/accounts/identity/{Identity.objects.get().pk}/change/"
    operator.post(page, {"user": "robotics-guest", "role": "submitter"})
    assert Identity.objects.get().user.email == "robotics-guest@example.org"
    assert operator.get("/sso/start/").status_code == 404
    assert "single sign-on" not in text_of(Client().get("/login/")).lower()


def test_a_real_installation_is_never_simulated(db, settings):
    assert "demo" not in settings.CELERY_BEAT_SCHEDULE
    tasks.advance_demo()
    assert not Node.objects.exists()


@pytest.mark.slow
def test_serve_keeps_the_demo_alive_in_a_folder_of_its_own():
    with serving("--demo", DATABASE_URL="", HEADROOM_PUBLIC_READ="1") as server, server.client() as client:
        first = client.get("nodes/gpu-01/").json()["sampled_at"]
        eventually(lambda: client.get("nodes/gpu-01/").json()["sampled_at"] > first, 60)
        assert "/setup/" in server.log.read_text()
        assert "Traceback" not in server.log.read_text()

"""The small lab whose backup is kept for each release. Runs inside `headroom manage shell`.

`make backup-sample` builds it and writes releases/VERSION.zip. A released file is never written again.
"""

from datetime import UTC, datetime, timedelta

import time_machine
from django.test import Client
from django.utils import timezone
from rest_framework.test import APIClient

from dashboard.models import Destination
from dashboard.notices import episodes
from headroom.accounts.invitations.links import InvitationKeys
from headroom.accounts.models import Identity, Token, User
from headroom.accounts.users import save_user
from headroom.common.tokens import digest
from headroom.core.backups.archive import SKIPPED_JOB_IDS
from headroom.core.health.liveness import mark_web_alive, mark_worker_alive
from jobs.audit import find_mismatches
from jobs.metering import tasks
from jobs.models import DeletedJob
from jobs.replays.runs import run_waiting
from nodes.models import Node, Probe
from tests.headroom.core.backups import rows
from tests.support.api_driver import ApiDriver, ok
from tests.support.mirrored import mirrored_node, report, reported
from tests.support.slurm_replies import push, recorded

START = datetime(2026, 1, 5, 9, tzinfo=UTC)
TOKEN, PASSWORD = "hr_only-for-tests", "only for tests"
HOST = {"Host": "localhost"}
POLICY = {
    "resources": [{"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 4}]}, {"id": "gpu", "max": 2}],
    "quotas": [{"per": "group", "resources": {"gpu": "100%"}}],
    "max_duration": 86400,
    "lending": {"batch": {}, "warm_up": 0, "evict_after": 3600},
}
PAST_JOBS = "id,user,submitted,started,ended,cpu\n1,cara,2026-01-02T09:00Z,2026-01-02T10:00Z,2026-01-02T12:00Z,2"


def driver_at(traveller):
    return ApiDriver(APIClient(headers=HOST | {"Authorization": f"Bearer {TOKEN}"}), traveller)


def build():
    with time_machine.travel(START, tick=False) as traveller:
        olga = save_user(name="olga", role="operator", password=PASSWORD)
        ann = save_user(name="ann", groups=["vision"])
        Token.objects.create(user=olga, role="operator", name="laptop", prefix=TOKEN[:8], digest=digest(TOKEN))
        for name, user in (("operators", None), ("ann", ann)):
            Destination.objects.create(name=name, user=user, url=f"json://{name}.invalid/hook", service="JSON")
        _work(driver_at(traveller))
        _work_since_0_2(driver_at(traveller))
        _browse()
        for task in (tasks.record_totals, tasks.tidy_history, tasks.settle_jobs):
            task()
        for chore in (episodes.watch, mark_web_alive, mark_worker_alive):
            chore(now=timezone.now())
    DeletedJob.objects.create(origin_key=1)
    empty = {table._meta.app_label for table in rows.tables() if not table._base_manager.exists()}
    assert empty <= {"admin", "auth", "axes", "accounts", "forms"}, empty
    rows.fill()  # What is left are tables of bookkeeping, and of libraries.
    assert all(table._base_manager.exists() for table in rows.tables())


def _work(driver):
    def sample(seconds, cpu, **more):
        driver.wait(seconds)
        cards = [{"index": index, "uuid": f"GPU-{index}", "util": 0.5, "memory": 8} for index in range(2)]
        driver.sample("gpu-01", used={"cpu": cpu, "ram": 8}, cards=cards, **more)

    driver.node("gpu-01", cpu=16, ram=64, gpu=2, fpga=1, reserved={"cpu": 2}, labels={"gpu-model": "A100"})
    driver.node("cpu-01", cpu=8, ram=32, overcommit={"cpu": 2}, sources=[{"kind": "agent"}])
    driver.node("cpu-02", cpu=4, ram=16, state="draining", sources=[{"kind": "local"}])
    Probe.objects.create(node=Node.objects.get(name="cpu-02"), due=START.timestamp())
    driver.policy("lab", max_duration=3600)
    driver.replace("lab", **POLICY)

    first = driver.start(cpu=4, ram=8, gpu=2, node="gpu-01", name="first")
    driver.enqueue(cpu=4, ram=8, gpu=2, node="gpu-01", name="train", duration=7200)
    ok(driver.submit(cpu=1, ram=60), 422)
    for _ in range(3):
        sample(120, 3, jobs={first["id"]: {"cpu": 2}})
    driver.finish(first)
    driver.enqueue(cpu=2, ram=4, gpu=0.5, node="gpu-01", user="bob", lease=3600)
    sample(120, 3)
    driver.start(cpu=1, ram=2, node="gpu-01", tier="batch")
    sample(120, 15.5)


def _work_since_0_2(driver):
    def post(path, body, status=201, **options):
        return ok(driver.api.post(f"/api/v1/{path}", body, **options), status)

    cara = save_user(name="cara")
    InvitationKeys().issue([save_user(name="invited")])
    Identity.objects.create(issuer="https://login.invalid", subject="7", user=cara, email="cara@example.org")
    driver.node("cpu-03", cpu=8, ram=32)
    booking = {"resources": {"cpu": 2, "ram": 4}, "node": "cpu-03", "user": "cara", "duration": 3600}
    post("jobs/", booking | {"start_at": "2026-01-06T09:00Z"})
    post("nodes/cpu-03/maintenance/", {"from": "2026-01-07T09:00Z", "to": "2026-01-07T12:00Z"})
    driver.policy("deleted", max_queued=3)
    ok(driver.api.delete("/api/v1/policies/deleted/"))
    post("import/jobs/", PAST_JOBS, 200, content_type="text/csv")
    post("replays/", {"from": "2026-01-02T00:00Z", "to": "2026-01-03T00:00Z"}, 202)
    run_waiting(in_child=False)
    for name in ("pods-01", "pods-02"):
        mirrored_node(driver, name)
    report(reported(user="dan", on=("pods-01", "pods-02"), submitted_at=START, started_at=START), origin="kubernetes")
    ok(push(driver.api, recorded(), errors=dict.fromkeys(["jobs", "ended_jobs"], "Not in this sample.")))


def _browse():
    browser = Client(headers=HOST)
    browser.post("/login/", {"username": "ann", "password": "wrong"})
    assert browser.post("/login/", {"username": "olga", "password": PASSWORD}).status_code == 302
    assert browser.post("/admin/auth/group/add/", {"name": "robotics"}).status_code == 302


def check(release):
    """What every later version has to make of that lab."""
    assert find_mismatches() == []
    assert User.objects.get(username="olga").check_password(PASSWORD)
    assert [(each.name, each.notices.exists()) for each in Destination.objects.all()] == [
        ("ann", True),
        ("operators", False),
    ]
    with time_machine.travel(START + timedelta(minutes=11), tick=False) as traveller:
        driver = driver_at(traveller)

        def get(path, **query):
            return ok(driver.api.get(f"/api/v1/{path}", query))

        node = driver.show("gpu-01")
        assert (node["free"], node["used"]["cpu"]) == ({"cpu": 10, "ram": 56, "gpu": 0, "fpga": 1}, 15.5)
        assert [card["uuid"] for card in node["cards"]] == ["GPU-0", "GPU-1"]
        assert driver.show("cpu-01")["allocatable"]["cpu"] == 16
        assert POLICY["resources"] == get("policies/lab/")["resources"]
        assert len(get("policies/lab/revisions/")["results"]) == 2
        changed, added = get("changes/", kind="policy", name="LAB", user="olga")["results"]
        assert (added["action"], changed["before"], changed["after"]["max_duration"]) == (
            "added",
            added["after"],
            86400,
        )
        assert [each["via"] for each in get("changes/", kind="group", name="robotics")["results"]] == ["admin"]
        assert driver.check(cpu=1, ram=60)["verdict"] == "refused"
        history = get("nodes/gpu-01/history/", **{"from": "2026-01-05T09:00Z"})
        assert [row["used"] for row in history if row["resource"] == "cpu"] == [3, 3, 3, 3, 15.5]
        vision = {row["resource"]: row["allocated_hours"] for row in get("usage/", by="group")}
        assert round(vision["gpu"] * 60) == 2 * 11

        every_job = sorted(get("jobs/")["results"], key=lambda job: job["id"])
        jobs = every_job[:5]
        assert [job["state"] for job in jobs] == ["finished", "running", "refused", "queued", "running"]
        driver.finish(jobs[1])
        assert driver.states(jobs[3]) == ["running"]
        assert driver.start(cpu=1, ram=1, node="gpu-01")["id"] == len(every_job) + 1 + SKIPPED_JOB_IDS

        browser = Client(headers=HOST)
        browser.force_login(User.objects.get(username="olga"), "django.contrib.auth.backends.ModelBackend")
        for path in ("/", "/nodes/gpu-01/", *(f"/jobs/{job['id']}/" for job in jobs)):
            assert browser.get(path).status_code == 200, path
        if release != "0.1.0":
            _check_since_0_2(driver, get, browser)
    assert find_mismatches() == []


def _check_since_0_2(driver, get, browser):
    assert Identity.objects.get().user.username == "cara"
    booked, imported = sorted(get("jobs/", user="cara")["results"], key=lambda job: job["id"])
    assert (booked["state"], booked["start_at"], imported["state"]) == ("queued", "2026-01-06T09:00:00Z", "finished")
    again = ok(driver.api.post("/api/v1/import/jobs/", PAST_JOBS, content_type="text/csv"))
    assert again["changes"]["jobs"]["added"] == 0
    assert driver.check(cpu=1, ram=1, node="cpu-03", duration=3600, start_at="2026-01-07T10:00Z")["verdict"] == "waits"
    assert [job["state"] for job in get("jobs/", user="dan")["results"]] == ["running"]
    deletion, _ = get("changes/", kind="policy", name="deleted")["results"]
    assert ok(driver.api.post(f"/api/v1/changes/{deletion['id']}/restore/"), 201)["max_queued"] == 3
    (replay,) = get("replays/")["results"]
    assert get(f"replays/{replay['id']}/")["baseline"]["jobs"] == 1
    for path in (f"/usage/what-if/{replay['id']}/", "/usage/", "/slurm/campus/", "/admin/accounts/invitation/"):
        assert browser.get(path).status_code == 200, path

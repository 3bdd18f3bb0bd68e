"""Replays of stored jobs, asked for through the API."""

import sys
from datetime import timedelta

import psutil
import pytest
from django.utils import timezone

from headroom.common.slurm import FIELD_END
from integrations.slurm.simulation import printed
from jobs import rows
from jobs.models import Job, JobUse, ReplayRun
from jobs.replays import history, runs
from jobs.replays.scenarios import todays_scenario
from tests.support import replays as lab
from tests.support.api_driver import complaints, ok
from tests.support.programs import eventually
from tests.support.server import serving
from tests.support.slurm_replies import push, recorded

ROUTE = "/api/v1/replays/"
HOUR = 3600


def replayed(api, **body):
    run = ok(api.post(ROUTE, body), 202)
    runs.run_waiting(in_child=False)
    done = ok(api.get(f"{ROUTE}{run['id']}/"))
    assert (done["state"], done["progress"]) == ("done", 1), done
    return done


@pytest.fixture
def past(driver):
    """Ann held the whole node for an hour, and Bob's card waited for her."""
    driver.node("a", cpu=8, ram=32, gpu=2)
    first, second = driver.start(cpu=8, ram=32), driver.enqueue(cpu=2, gpu=1, user="bob")
    for job in (first, second):
        driver.wait(HOUR)
        driver.finish(job)
    return driver


@pytest.mark.slow
def test_a_steady_periods_jobs_start_when_they_really_did(api):
    start = float(int(timezone.now().timestamp()) - 86400)
    lab.build_lab(rows.moment(start), users=20)
    lab.live_through(lab.arrivals(160, start=start, load=1.4, runtime=60, users=20))
    assert {"finished", "expired", "cancelled"} == set(Job.objects.values_list("state", flat=True))
    whole, later = (replayed(api, **{"from": rows.moment(start + skipped).isoformat()}) for skipped in (0, 100))
    assert whole["actual"]["wait_p95"] > 30
    assert whole["fidelity"]["within_5s"] == 1
    assert later["fidelity"]["within_5s"] == 1
    assert later["baseline"]["jobs"] < whole["baseline"]["jobs"]
    assert later["notes"][0]["code"] == "earlier"


def test_a_replay_opens_when_nobody_waited_unless_the_site_has_changed_since(driver, monkeypatch):
    def opens_after(hours):
        start = first + timedelta(hours=hours)
        found = history.load_history(start, first + timedelta(days=1), todays_scenario(timezone.now()))
        return round((found.opens_at - first.timestamp()) / HOUR)

    driver.node("a", cpu=8)
    running = driver.start(cpu=8)
    first = Job.objects.get().submitted_at
    for _ in range(2):
        driver.wait(HOUR)
        waiting = driver.enqueue(cpu=8, user="bob")
    driver.wait(HOUR / 2)
    driver.finish(running)
    driver.wait(HOUR)
    driver.policy("later", max_queued=9)
    driver.wait(HOUR)
    driver.node("b", cpu=1)
    driver.start(cpu=1)
    assert driver.states(waiting) == ["queued"]
    assert [opens_after(hours) for hours in (1, 3, 4)] == [1, 1, 4]
    monkeypatch.setattr(history, "MAX_LEAD_IN", 1)
    assert opens_after(3) == 3


@pytest.mark.slow
def test_each_change_makes_its_own_scenario_and_saves_nothing(past):
    past.policy("small", resources=[{"id": "cpu", "max": 4}], valid_until="2030-01-02T00:00Z")
    past.change("a", state="draining")

    def scenario(**changes):
        found = replayed(past.api, **changes)["scenario"]
        return found["resized"], found["refused"], found["wait_mean"]

    assert scenario() == (1, 0, 0)
    assert scenario(without=["SMALL"]) == (0, 0, HOUR / 2)
    assert scenario(policies=[{"name": "Small", "valid_until": "2031-01-01T00:00Z"}]) == (0, 0, HOUR / 2)
    lapsed = {"name": "small", "resources": [{"id": "cpu", "max": 2}], "valid_until": "2029-01-01T00:00Z"}
    assert scenario(policies=[lapsed]) == (0, 0, HOUR / 2)
    assert scenario(without=["small"], add_nodes=[{"like": "A"}]) == (0, 0, 0)
    assert scenario(remove_nodes=["a"]) == (0, 2, 0)
    assert [policy["revision"] for policy in ok(past.api.get("/api/v1/policies/"))["results"]] == [1]
    assert (Job.objects.count(), len(ok(past.api.get("/api/v1/nodes/"))["results"])) == (2, 1)


def test_a_measured_peak_lets_a_job_lose_ram(past):
    draft = {"name": "p", "resources": [{"id": "ram", "max": 8}]}
    assert replayed(past.api, policies=[draft])["scenario"]["refused"] == 1
    JobUse.objects.create(job=Job.objects.get(user__username="ann"), peak=lab.whole({"ram": 7}))
    assert replayed(past.api, policies=[draft])["scenario"]["resized"] == 1


def test_notes_say_what_was_left_out_or_changed(past):
    past.node("gone", cpu=1)
    past.finish(past.start(cpu=1, node="gone"))
    past.api.delete("/api/v1/nodes/gone/")
    past.submit(cpu=99)
    past.start(cpu=8)
    past.enqueue(cpu=8)
    past.wait(60)
    done = replayed(past.api, policies=[{"name": "p", "mode": "warn"}])
    assert (done["baseline"]["jobs"], done["baseline"]["refused"]) == (4, 0)
    expected = ["still_running", "never_started", "really_refused", "nodes_gone", "not_enforced"]
    assert [note["code"] for note in done["notes"]] == expected


@pytest.mark.parametrize(
    "body, field, words",
    [
        ({"from": "2020-01-01T00:00Z", "to": "2020-02-01T00:00Z"}, "from", "No job that ran was submitted between"),
        ({"from": "0001-01-01T00:00Z", "to": "2020-02-01T00:00Z"}, "from", "No job that ran"),
        ({"from": "2031-01-01T00:00Z"}, "from", "No job that ran"),
        ({"from": "2020-02-01T00:00Z", "to": "2020-01-01T00:00Z"}, "from", "after `to`"),
        ({"to": "0001-01-01T00:00Z"}, "to", "after 1990"),
        ({"from": "01/02/2030"}, "from", "ISO 8601"),
        ({"add_node": []}, "add_node", "Did you mean “add_nodes”?"),
        ({"without": ["fair"]}, "without.0", "no policy named “fair”"),
        ({"remove_nodes": ["b"]}, "remove_nodes.0", "no node named “b”"),
        ({"add_nodes": [{"like": "b"}]}, "add_nodes.0.like", "no node named “b”"),
        ({"add_nodes": [{"like": "a", "count": 0}]}, "add_nodes.0.count", "1"),
        ({"add_nodes": [{"like": "a", "count": 600}] * 2}, "add_nodes", "at most 1,000"),
        ({"policies": [{"name": "p"}, {"name": "P"}]}, "policies.1.name", "twice"),
        ({"policies": [{"name": "p", "relaxes": "q"}]}, "policies.0.relaxes", "no policy named “q”"),
        ({"policies": [{"name": "p", "mode": "strict"}]}, "policies.0.mode", "strict"),
    ],
)
def test_a_bad_request_is_told_its_cause(past, body, field, words):
    assert words in complaints(past.api.post(ROUTE, body))[field]
    assert not ReplayRun.objects.exists()


@pytest.mark.slow
def test_too_many_jobs_or_waiting_runs_are_refused(past, monkeypatch):
    monkeypatch.setattr(runs, "MAX_WAITING", 1)
    monkeypatch.setattr(history, "MAX_JOBS", 1)
    assert "at most 1 jobs" in complaints(past.api.post(ROUTE, {}))["from"]
    monkeypatch.setattr(history, "MAX_JOBS", 2)
    ok(past.api.post(ROUTE, {}), 202)
    assert ok(past.api.post(ROUTE, {}), 409)["errors"][0]["code"] == "too_many_runs"


def states(api):
    return [run["state"] for run in ok(api.get(ROUTE))["results"]][::-1]


def test_runs_take_turns_and_one_whose_worker_has_gone_fails(past):
    first, second, _ = (ok(past.api.post(ROUTE, {}), 202) for _ in range(3))
    ReplayRun.objects.filter(pk=first["id"]).update(state="running", heard_at=timezone.now())
    ok(past.api.post(f"{ROUTE}{second['id']}/cancel/"))
    runs.run_waiting(in_child=False)
    assert states(past.api) == ["running", "cancelled", "waiting"]
    past.wait(31)
    runs.run_waiting(in_child=False)
    assert states(past.api) == ["failed", "cancelled", "done"]
    assert "worker stopped" in ok(past.api.post(f"{ROUTE}{first['id']}/cancel/"))["error"]


def test_only_the_newest_runs_are_kept(past, monkeypatch):
    monkeypatch.setattr(runs, "KEPT", 2)
    first, *rest = (replayed(past.api)["id"] for _ in range(3))
    assert [run["id"] for run in ok(past.api.get(ROUTE))["results"]] == rest[::-1]
    assert past.api.get(f"{ROUTE}{first}/").status_code == 404


def test_a_run_fails_with_a_message_if_its_process_dies(past, monkeypatch):
    monkeypatch.setattr(runs, "CHILD", [sys.executable, "-S", "-c", "raise SystemExit(9)"])
    run = ok(past.api.post(ROUTE, {}), 202)
    runs.run_waiting()
    assert "ended early" in ok(past.api.get(f"{ROUTE}{run['id']}/"))["error"]


@pytest.mark.slow
def test_a_real_workers_child_is_niced_and_ends_with_its_run_or_its_worker():
    first = timezone.now() - timedelta(days=20)
    sheet = ["id,user,submitted,started,ended,cpu"]
    for number in range(3000):
        times = (first + timedelta(minutes=minutes) for minutes in (number, number, number + 600))
        sheet.append(f"{number},user{number % 40},{','.join(at.isoformat() for at in times)},{1 + number % 7}")
    with serving() as server, server.client(server.token()) as api:
        api.post("nodes/", json={"name": "a", "capacity": {"cpu": 8}})
        ok(api.post("import/jobs/", content="\n".join(sheet), headers={"Content-Type": "text/csv"}))

        def niced_child():
            children = (each for each in server.family() if "jobs.replays.child" in each.cmdline())
            return next((each for each in children if each.nice() > each.parent().nice()), None)

        def gone(process):
            return not psutil.pid_exists(process.pid) or process.status() == psutil.STATUS_ZOMBIE

        bodies = ({}, {"to": (first + timedelta(minutes=2)).isoformat()}, {})
        long, short, _ = (ok(api.post("replays/", json=body), 202)["id"] for body in bodies)
        child = eventually(niced_child, 60)
        assert ok(api.get(f"replays/{short}/"))["state"] == "waiting"
        ok(api.post(f"replays/{long}/cancel/"))
        eventually(lambda: ok(api.get(f"replays/{short}/"))["state"] == "done", 120)
        assert gone(child)
        assert ok(api.get(f"replays/{long}/"))["state"] == "cancelled"
        child = eventually(niced_child, 60)
        child.parent().kill()
        eventually(lambda: gone(child), 10)


@pytest.mark.parametrize(("node", "noted"), [("g1", True), ("a", False)])
def test_a_draft_for_mirrored_nodes_is_said_to_make_no_job_wait_there(past, node, noted):
    ok(push(past.api, recorded()))
    draft = {"name": "draft", "applies_to": {"nodes": [node]}, "keep_per_idle_gpu": {"cpu": 1}}
    assert ("mirrored_nodes" in [note["code"] for note in replayed(past.api, policies=[draft])["notes"]]) is noted


@pytest.mark.slow
@pytest.mark.parametrize("through", ["mirror", "file"])
@pytest.mark.parametrize(
    ("asked", "wait_mean", "notes"),
    [("gres/gpu:t4=2", HOUR / 2, []), ("gres/gpu=2", 0, []), ("gres/gpu:turing=2", 0, ["models_gone"])],
)
def test_a_slurm_job_waits_for_the_card_model_that_it_asked_for(api, through, asked, wait_mean, notes):
    """The node has two a100 and two t4 cards. Each of two jobs really had both t4, one after the other."""
    began = int(timezone.now().timestamp()) - 5 * HOUR
    job = {"Partition": "accel", "State": "COMPLETED", "Submit": began, "NodeList": "g1", "ExitCode": "0:0"}
    job |= {"AllocTRES": "cpu=2,mem=4G,gres/gpu=2,gres/gpu:t4=2", "ReqTRES": f"cpu=2,mem=4G,{asked}"}
    turns = [
        job | {"JobID": turn + 1, "User": user, "Start": began + turn * HOUR, "End": began + (turn + 1) * HOUR}
        for turn, user in enumerate(("mail", "news"))
    ]
    ended = printed("ended_jobs", turns if through == "mirror" else [])
    ok(push(api, recorded() | {"jobs": printed("jobs", []), "ended_jobs": ended}))
    if through == "file":
        text = printed("ended_jobs", turns).replace(FIELD_END, "|")
        ok(api.post("/api/v1/import/jobs/?cluster=campus", text, content_type="text/plain"))
    done = replayed(api)
    assert (done["baseline"]["jobs"], done["baseline"]["refused"], done["baseline"]["wait_mean"]) == (2, 0, wait_mean)
    assert [note["code"] for note in done["notes"]] == notes

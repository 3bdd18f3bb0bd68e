import pytest

from jobs.models import Job
from tests.support.forms import form_of
from tests.support.lab import post
from tests.support.pages import client_as, links_in, part_of, read, text_of

RULES = {
    "name": "rules",
    "resources": [
        {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 4}]},
        {"id": "gpu", "constraints": [{"id": "cpu", "min": 2}]},
    ],
    "max_duration": 86400,
}


@pytest.fixture
def ann(api):
    post(api, "nodes/", {"name": "a", "capacity": {"cpu": 32, "ram": 128, "disk": 100, "gpu": 4}})
    post(api, "policies/", RULES)
    return client_as("ann")


@pytest.fixture
def submit(ann, api):
    def path(resources, **more):
        job = api.post("/api/v1/jobs/", {"user": "ann", "resources": resources} | more).json()
        return f"/jobs/{job['id']}/"

    return path


def test_a_job_tells_its_history_and_why_it_went_to_its_node(ann, api, submit):
    post(api, "nodes/", {"name": "plain", "capacity": {"cpu": 8, "ram": 32}})
    path = submit({"cpu": 2})
    history = read(ann.post(f"{path}finish/", follow=True), "history")
    told = ["asking for 2 CPUs.", "Started on plain with 2 CPUs, 2 GiB of RAM.", "with no GPU.", "Finished by ann."]
    assert sorted(told, key=history.index) == told


@pytest.mark.slow
def test_only_the_owner_of_a_live_booking_is_given_the_command_that_runs_inside_it(ann, submit):
    path = submit({"cpu": 2})
    assert f"On a headroom run --job {path.split('/')[2]} -- COMMAND" in read(ann.get(path), "run-inside")
    assert "run --job" not in text_of(client_as("op", "operator").get(path))
    assert "run --job" not in text_of(ann.get(submit({"cpu": 2}, lease=60)))
    assert "run --job" not in text_of(ann.post(f"{path}finish/", follow=True))


@pytest.mark.slow
def test_failed_jobs_are_listed_apart_from_those_that_succeeded_or_were_stopped(ann, api, submit):
    for name, status in (("crashed", 1), ("converged", 0), ("unreported", None)):
        api.post(f"/api/v1{submit({'cpu': 2}, name=name)}finish/", {"exit_status": status})
    stopped = submit({"cpu": 2}, name="stopped")
    api.post(f"/api/v1{stopped}cancel/")
    api.post(f"/api/v1{stopped}finish/", {"exit_status": 143})

    def names(query):
        return [job["name"] for job in api.get(f"/api/v1/jobs/?{query}").json()["results"]]

    assert names("state=failed&user=ann&node=a") == ["crashed"]
    assert names("state=failed&state=finished") == ["unreported", "converged", "crashed"]
    listed = read(ann.get("/jobs/?state=failed"), "ended")
    assert [name for name in names("") if name in listed] == ["crashed"]


@pytest.mark.slow
def test_a_waiting_job_has_its_place_start_hold_and_reasons(ann, submit):
    submit({"cpu": 32}, user="bob", duration=1800)
    page = ann.get(submit({"cpu": 4}))
    assert read(page, "prospects").startswith("Number 1 in the queue It should start in")
    assert "a is held for it, and no job" in read(page, "prospects") and "4 CPUs" in read(page, "reasons")


@pytest.mark.slow
def test_a_waiting_job_that_became_impossible_says_so(ann, api, submit):
    submit({"cpu": 32}, user="bob")
    path = submit({"cpu": 4})
    post(api, "policies/", {"name": "tight", "resources": [{"id": "cpu", "max": 3}]})
    assert read(ann.get(path), "prospects").startswith("No node can take it any more")
    assert "No node can take it" in read(ann.get("/jobs/"), "queue")
    assert "No node can take it" in read(ann.get("/jobs/"), "mine")


@pytest.mark.slow
def test_a_refused_job_leads_to_requests_that_pass(ann, submit):
    links = links_in(ann.get(submit({"cpu": 1, "ram": 8}, labels={}, name="n")), "prospects")
    assert links == ["/will-it-run/?cpu=2&ram=8&name=n", "/will-it-run/?cpu=1&ram=4&name=n"]


@pytest.mark.slow
def test_asking_for_the_same_gives_the_same_order_whatever_its_labels_hold(ann, api, submit):
    labels = {"k": ['a, "b"', "c d=e", ""]}
    api.patch("/api/v1/nodes/a/", {"labels": {"k": "c d=e"}})
    (link,) = links_in(ann.get(submit({"ram": "1234567891B"}, labels=labels, duration=3661)), "actions")
    first, again = Job.objects.get(), ann.get(link).context["form"].spec
    assert (again.resources, again.labels, again.duration) == (first.stated, labels, 3661)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("booked", "peak", "enough"),
    [
        ({"cpu": 16, "ram": 64}, {"cpu": 3.2, "ram": 9}, "cpu=4&ram=10"),
        ({"cpu": 16, "ram": 64}, {"cpu": 0.1, "ram": 18}, "cpu=5&ram=20"),
        ({"cpu": 16, "ram": 64, "disk": 50}, {"ram": 2}, "cpu=16&ram=16&disk=50"),
        ({"cpu": 16, "ram": 64, "gpu": 4}, {"cpu": 1, "ram": 1, "gpu": 1.4}, "cpu=4&ram=4&gpu=2"),
        ({"cpu": 8, "ram": 8, "gpu": 1}, {"cpu": 1, "ram": 1, "gpu": 0}, "cpu=2&ram=2&gpu=1"),
        ({"cpu": 16, "ram": 16}, {"cpu": 6, "ram": 19}, "cpu=7&ram=21"),
        ({"cpu": 4, "ram": 8}, {"cpu": 4.2, "ram": 7.9}, None),
        ({"cpu": 4, "ram": 16}, {"cpu": 1, "ram": 15}, None),
    ],
)
def test_a_finished_job_shows_the_smaller_legal_request_that_would_have_done(ann, api, submit, booked, peak, enough):
    path = submit(booked)
    post(api, f"{path[1:]}heartbeat/", {"used": peak})
    assert not links_in(ann.get(path), "use")
    page = ann.post(f"{path}finish/", follow=True)
    assert links_in(page, "use") == ([f"/will-it-run/?{enough}"] if enough else [])
    assert "it would start now" in text_of(ann.get(*links_in(page, "use"))) if enough else "No smaller" in text_of(page)


def test_use_is_unknown_until_it_is_measured(ann, api, submit):
    path = submit({"cpu": 4, "ram": 8})
    assert "has not been measured" in read(ann.get(path), "use")
    post(api, f"{path[1:]}heartbeat/", {"used": {"cpu": 1}})
    assert read(ann.get(path), "use").endswith("CPU cores 4 1 1 1 25% RAM GiB 8 – – – Not measured")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "role", "may"),
    [("ann", "submitter", True), ("root", "operator", True), ("bob", "submitter", False), ("ann", "viewer", False)],
)
def test_only_the_owner_and_operators_extend_and_cancel(submit, name, role, may):
    path, client = submit({"cpu": 1}, duration=60), client_as(name, role)
    assert bool(part_of(client.get(path), "cancel").text) == bool(read(client.get(path), "extend")) == may
    sent = [client.post(path, {"duration": "2h"}), client.post(f"{path}cancel/"), client.post(f"{path}finish/")]
    assert {reply.status_code for reply in sent} == {302 if may else 403}
    job = Job.objects.get()
    assert (job.state, job.duration) == (("cancelled", 7200) if may else ("running", 60))


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ("", "Give a duration"),
        ("soon", "Give a number and its unit"),
        ("0", "at least 1 s"),
        ("2 days", "at most 1 day"),
        ("3 hours", "That would delay job"),
    ],
)
def test_an_extension_that_is_refused_says_why_and_keeps_what_was_typed(ann, submit, typed, said):
    path = submit({"cpu": 32}, duration=600)
    submit({"cpu": 32}, user="bob")
    page = ann.post(path, {"duration": typed})
    assert page.status_code == 400 and said in read(page, "extend")
    assert not typed or f'value="{typed}"' in page.text
    assert Job.objects.get(state="running").duration == 600


def test_extending_adds_to_the_duration_that_the_job_has_by_then(ann, api, submit):
    path = submit({"cpu": 1}, duration=3600)
    form = form_of(ann.get(path), "Extend")
    post(api, f"{path[1:]}extend/", {"duration": 7200})
    page = form.send(ann, {"more": "30 min"}, follow=True)
    assert "Added 30 minutes. Its duration is now 2 hours 30 minutes." in text_of(page)
    assert Job.objects.get().duration == 9000
    assert "at most 1 day" in read(form_of(page, "Extend").send(ann, {"more": "22 h"}), "add-time")


@pytest.mark.slow
def test_shortening_asks_first_and_again_for_another_duration(ann, submit):
    path = submit({"cpu": 1}, duration=86400)
    asked = ann.post(path, {"duration": "2 h"})
    assert "from 1 day to 2 hours, so it ends 22 hours sooner" in read(asked, "question")
    asked = form_of(asked, "Shorten it").send(ann, {"duration": "1 h"})
    assert Job.objects.get().duration == 86400
    form_of(asked, "Shorten it").send(ann)
    assert Job.objects.get().duration == 3600


def test_the_apis_extend_sets_the_whole_duration_and_its_event_says_which_way(api, submit):
    path = submit({"cpu": 1}, duration=3600)
    for duration in (7200, 7200, 600):
        assert post(api, f"{path[1:]}extend/", {"duration": duration})["duration"] == duration
    events = [(event["kind"], event["text"]) for event in Job.objects.get().events[1:]]
    assert events == [
        ("extended", "Its duration was set to 2 hours by root. It was 1 hour."),
        ("shortened", "Its duration was set to 10 minutes by root. It was 2 hours."),
    ]


def test_cancelling_a_job_that_has_ended_meanwhile_says_so(ann, api, submit):
    path = submit({"cpu": 1})
    form = form_of(ann.get(path), "Cancel job")
    post(api, f"{path[1:]}finish/", {})
    assert "was already finished" in text_of(form.send(ann, follow=True))


def test_a_get_changes_nothing_and_an_ended_job_cannot_be_extended(ann, submit):
    path = submit({"cpu": 1})
    assert ann.get(f"{path}cancel/").status_code == 405
    ann.post(f"{path}finish/")
    assert "is finished, so it cannot be extended" in text_of(ann.post(path, {"duration": "1h"}))


def test_a_job_outlives_its_node(ann, api, submit):
    path = submit({"cpu": 4})
    post(api, f"{path[1:]}heartbeat/", {"used": {"cpu": 1}})
    ann.post(f"{path}finish/")
    assert api.delete("/api/v1/nodes/a/").status_code < 300
    assert "Node a" in read(ann.get(path), "facts") and "/nodes/a/" not in ann.get(path).text


@pytest.mark.parametrize("pk", [7, 10**30])
def test_an_unknown_job_is_not_found(ann, pk):
    assert ann.get(f"/jobs/{pk}/").status_code == ann.post(f"/jobs/{pk}/cancel/").status_code == 404

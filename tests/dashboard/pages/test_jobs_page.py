import re
from datetime import datetime, timedelta

import pytest
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from nodes.models import Node
from tests.support.lab import add_many, build_lab, post
from tests.support.metering import add_job
from tests.support.pages import client_as, figures_of, links_in, part_of, read, text_of

pytestmark = pytest.mark.slow


@pytest.fixture
def submit(api):
    for name in ("a", "b"):
        post(api, "nodes/", {"name": name, "capacity": {"cpu": 8, "ram": 32}, "labels": {"rack": name}})
    return lambda user, cpu, **more: post(api, "jobs/", {"user": user, "resources": {"cpu": cpu}} | more)["id"]


@pytest.fixture
def ann(db):
    return client_as("ann")


def listed(page, id):
    return [int(pk) for pk in re.findall(r'<tr id="\w+-(\d+)"', part_of(page, id).text)]


def test_the_queue_is_in_its_real_order_with_reason_start_and_hold(ann, api, submit):
    submit("bob", 8, node="a", duration=1800)
    submit("cat", 6, node="b")
    heavy, middling, light = (submit(user, 8, duration=600) for user in ("bob", "cat", "ann"))
    page = ann.get("/jobs/")
    assert listed(page, "queue") == [light, middling, heavy]
    for pk in (heavy, middling, light):
        job, row = api.get(f"/api/v1/jobs/{pk}/").json(), read(page, f"queued-{pk}")
        assert row.startswith(f"{job['position']} Job {pk}") and job["reasons"][0]["message"] in row
        assert "Holds a" in row and job["holds"] == "a"
    assert re.search(r"in (29|30) min", read(page, f"queued-{heavy}"))
    assert re.findall(r"(\w+) (?:\(you\) )?\d running, 1 waiting (\d+)%", read(page, "shares")) == [
        ("bob", "50"),
        ("cat", "38"),
        ("ann", "0"),
    ]
    assert listed(page, "mine") == [light]


def test_the_timeline_has_each_booking_on_its_node_and_the_hold_after_it(ann, submit):
    mine, theirs = submit("ann", 8, node="a", duration=1800), submit("bob", 8, node="b")
    waiting = submit("cat", 8, duration=600)
    figure = figures_of(ann.get("/jobs/"))["timeline"]
    own, others, held, labels = figure["data"]
    assert figure["layout"]["yaxis"]["ticktext"] == ["a", "b"]
    assert (own["customdata"], own["x"]) == ([f"/jobs/{mine}/"], [1_800_000])
    assert (held["customdata"], held["x"]) == ([f"/jobs/{waiting}/"], [600_000])
    assert labels["text"] == [f" #{mine} ann ", f" #{waiting} cat ", f" #{theirs} bob "]
    assert labels["textposition"] == ["middle right", "middle right", "middle left"]
    assert own["y"] < held["y"] < others["y"] and held["base"] > own["base"]
    assert others["hovertext"] == [f"Job {theirs} of bob, no time limit\n8 CPUs"]


def test_the_timeline_draws_each_hold_at_the_estimated_start_of_its_job(ann, api, submit):
    submit("ann", 8, node="a", duration=3600)
    waiting = [submit(user, 8, node="a", duration=3600) for user in ("bob", "cat")]
    held = figures_of(ann.get("/jobs/"))["timeline"]["data"][1]
    assert held["customdata"] == [f"/jobs/{pk}/" for pk in waiting]
    estimates = [datetime.fromisoformat(api.get(f"/api/v1/jobs/{pk}/").json()["estimated_start"]) for pk in waiting]
    assert list(map(datetime.fromisoformat, held["base"])) == pytest.approx(estimates, abs=timedelta(seconds=1))
    assert estimates[1] - estimates[0] == timedelta(hours=1)


def test_a_crowded_node_says_how_many_bookings_are_not_drawn(ann, submit):
    for _ in range(40):
        submit("bob", 0.1, node="a")
    assert figures_of(ann.get("/jobs/"))["timeline"]["layout"]["yaxis"]["ticktext"] == ["a\n+4 more"]


def test_the_timeline_pages_through_every_node_with_a_job_and_starts_with_the_callers(ann, api, submit):
    add_many(api, 15)
    for number in range(14):
        submit("ann" if number == 13 else "bob", 1, node=f"n{number:04}")

    def shown(query):
        page = ann.get(f"/jobs/?{query}")
        return [int(name[1:]) for name in figures_of(page)["timeline"]["layout"]["yaxis"]["ticktext"]]

    assert "1–12 of 14 nodes with jobs" in read(ann.get("/jobs/"), "bookings")
    assert (shown(""), shown("page=2")) == ([*range(11), 13], [11, 12])
    assert (shown("user=bob&page=2"), shown("node=n0012")) == ([12], [12])


def test_state_user_and_node_filter_together(ann, api, submit):
    done = submit("ann", 1, node="a")
    post(api, f"jobs/{done}/finish/", {})
    on_a, on_b = submit("ann", 8, node="a"), submit("bob", 8, node="b")
    for_a, for_b, for_any = submit("ann", 1, node="a"), submit("ann", 1, labels={"rack": "b"}), submit("bob", 1)
    refused = api.post("/api/v1/jobs/", {"user": "bob", "resources": {"cpu": 99}}).json()["id"]
    for query, part, expected in [
        ("state=running", "running", [on_b, on_a]),
        ("state=running&user=ann", "running", [on_a]),
        ("state=running&user=ann&node=b", "running", []),
        ("state=queued&node=a", "queue", [for_a, for_any]),
        ("state=queued&node=b&user=ann", "queue", [for_b]),
        ("state=queued&node=gone", "queue", []),
        ("state=ended", "ended", [refused, done]),
        ("state=refused", "ended", [refused]),
        ("state=ended&user=ann", "ended", [done]),
        ("state=ended&user=nobody", "ended", []),
        ("node=a", "ended", [done]),
        ("node=b", "running", [on_b]),
    ]:
        assert listed(ann.get(f"/jobs/?{query}"), part) == expected, query


def test_pages_reach_every_job_once_at_a_fixed_cost_with_no_count_or_offset(ann, submit):
    paths = ["/jobs/", "/jobs/?user=ann", *(f"/jobs/?state={state}" for state in ("queued", "running", "ended"))]
    node = Node.objects.get(name="a")

    def add(count):
        for _ in range(count):
            yield add_job(node, started=9, ended=1, cpu=1).pk, submit("ann", 0.1, node="a"), submit("ann", 8, node="a")

    def statements():
        ann.get("/jobs/")
        with CaptureQueriesContext(connection) as captured:
            assert all(ann.get(path).status_code == 200 for path in paths)
        # The counters are read once for each turn at the snapshot, and turns are measured in time.
        return [query["sql"] for query in captured if "nodes_counter" not in query["sql"]]

    def walk(state, part):
        query, found = f"?state={state}", []
        while query:
            page = ann.get(f"/jobs/{query}")
            found += listed(page, part)
            query = next((link for link in re.findall(r'rel="next" href="([^"]+)"', page.text)), "").replace(
                "&amp;", "&"
            )
        return found

    jobs, few = list(add(1)), statements()
    jobs += add(29)
    many = statements()
    assert len(many) == len(few) <= 10 * len(paths)
    assert not [sql for sql in many if re.search(r"COUNT\(|OFFSET", sql)]
    ended, running, waiting = map(list, zip(*jobs, strict=True))
    assert walk("ended", "ended") == ended[::-1]
    assert walk("running", "running") == running[::-1]
    assert walk("queued", "queue") == waiting


def test_idle_jobs_and_unbooked_cards_are_listed(ann, api):
    idle, *_ = build_lab(api)
    for path in ("/jobs/", "/jobs/?state=idle"):
        page = ann.get(path)
        assert listed(page, "idle") == [idle["id"]]
        assert read(page, "unbooked").endswith(f"busy card {(idle['cards'][0] + 1) % 4} Unknown 90% 30 GiB")
    page = ann.get("/jobs/?node=lopsided")
    assert not read(page, "idle") and not read(page, "unbooked")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("state=asleep", "“state” was ignored. Select a valid choice. asleep"),
        ("state=ended&before=x", "“before” was ignored. Enter a whole number."),
        (f"state=ended&before={10**30}", "“before” was ignored. Give at most"),
        ("state=queued&page=99", "Nothing is waiting."),
        ("state=idle", "Nothing is idle."),
        ("", "Nothing runs or waits"),
    ],
)
def test_a_wrong_or_fruitless_query_says_so(ann, query, said):
    assert said in text_of(ann.get(f"/jobs/?{query}"))


def test_jobs_are_never_public(submit, settings):
    settings.PUBLIC_READ = True
    pk = submit("ann", 1)
    assert all(Client().get(path).url.startswith("/login/") for path in ("/jobs/", f"/jobs/{pk}/"))


def test_the_overview_leads_to_the_rest_of_a_long_list(ann, submit):
    for _ in range(9):
        submit("bob", 1)
    page = ann.get("/jobs/")
    assert "8 of 9" in read(page, "running") and links_in(page, "running")[-1] == "?state=running"

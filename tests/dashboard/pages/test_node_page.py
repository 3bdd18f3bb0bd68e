import json
import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from integrations.ocean import mirror
from jobs.metering.collection import collect
from nodes import history
from nodes.models import Node
from tests.support.exporters import exporter
from tests.support.lab import build_lab, post
from tests.support.pages import client_as, figures_of, text_of

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def lab(api):
    return build_lab(api)


@pytest.fixture
def viewer():
    return client_as("vera", "viewer")


def test_each_limit_names_its_rule_and_policy_and_is_the_callers_own(viewer):
    assert "Up to 24 cores A job takes at most 24 CPUs. fair" in text_of(viewer.get("/nodes/busy/"))
    exempt = text_of(client_as("zelda").get("/nodes/busy/"))
    assert "Up to 32 cores Only the node’s size." in exempt
    assert "fair For some jobs" in exempt


def test_cards_show_their_jobs_their_use_and_who_squats(lab, viewer):
    text = text_of(viewer.get("/nodes/busy/"))
    assert f"Booked A100 1% busy · 2 GiB in use Job {lab[0]['id']} of annika Idle" in text
    assert "In use without a job A100 90% busy · 30 GiB in use" in text
    assert "Available A100 Use unknown" in text


def test_jobs_show_what_they_booked_beside_what_they_use(viewer):
    booked, used = "8 CPUs, 64 GiB of RAM, 1 GPU", "1 core 8 GiB 0.01 cards"
    assert f"Idle {booked} annika 0 {used}" in text_of(viewer.get("/nodes/busy/"))


def test_history_shows_a_gap_as_a_gap(viewer):
    figure = figures_of(viewer.get("/nodes/silent/?span=1h"))["history-cpu"]
    lines = {line.get("name"): line["y"] for line in figure["data"]}
    assert lines["Measured use"] == [2, 2, 2, None, 2, 2]
    assert lines[None] == [0] * 6
    assert {line["mode"] for line in figure["data"]} == {"lines"}


def test_each_pool_has_its_chart_and_the_term_that_binds(viewer):
    figures = history.figures(allocatable={"cpu": 32_000}, allocated={}, used={}, pools={"mid": {"cpu": 7000}})
    history.append(entries=[history.HistoryEntry(Node.objects.get(name="busy").pk, time.time() - 3000, figures)])
    page = viewer.get("/nodes/busy/?span=1h")
    assert "CPU: 16.2 cores in the pool · 0 lent What binds: what the system and higher tiers leave" in text_of(page)
    pool = figures_of(page)["mid-cpu"]["data"][1]
    assert (pool["y"][:2], pool["marker"]["size"][:2]) == ([7, None], [6, 0])
    assert "Lent to" not in text_of(viewer.get("/nodes/lopsided/"))


def test_a_failed_collection_is_shown_without_its_credentials(viewer):
    collect(node_ids=[Node.objects.get(name="silent").pk], clock=timezone.now)
    page = viewer.get("/nodes/silent/")
    assert "Last collection error: node_exporter" in text_of(page)
    assert "http://***@127.0.0.1:1/metrics" in page.text
    assert "hunter2" not in page.text
    assert "Collection fails" in text_of(viewer.get("/?show=failing"))


def test_an_ocean_node_lists_the_local_rules_that_ocean_does_not_enforce(api, viewer):
    environment = {"id": "paid", "resources": [{"id": "cpu", "total": 16, "min": 1, "max": 8, "inUse": 4}]}
    with exporter(json.dumps([environment]).encode()) as ocean:
        post(api, "nodes/", {"name": "sea", "sources": [{"kind": "ocean", "url": ocean.url}]})
        mirror.mirror_ocean(mirror.ocean_node_ids())
    post(api, "policies/", {"name": "short", "max_duration": 600})
    text = text_of(viewer.get("/nodes/sea/"))
    assert "12 of 16 cores available ≤ 8 per job" in text
    gaps = text.partition("Rules that Ocean does not enforce")[2]
    assert "A job runs for at most 10 minutes. short Not enforced in paid" in gaps
    assert "24 CPUs" not in gaps
    assert "Ocean" not in text_of(viewer.get("/nodes/busy/"))


def test_only_an_operator_drains_and_opens_a_node(viewer):
    root = client_as("root", "operator")
    assert viewer.post("/nodes/busy/drain/").status_code == 403
    assert root.get("/nodes/busy/drain/").status_code == 405
    assert "busy Draining" in text_of(root.post("/nodes/busy/drain/", follow=True))
    assert "busy Open" in text_of(root.post("/nodes/busy/open/", follow=True))


def test_a_node_that_has_only_a_name_has_a_page_and_an_unknown_one_has_none(api, viewer):
    post(api, "nodes/", {"name": "new.example:1"})
    assert "capacity is not known yet" in text_of(viewer.get("/nodes/new.example:1/"))
    post(api, "nodes/", {"name": "half", "capacity": {"gpu": 4}})
    assert "Nothing, until its capacity is known." in text_of(viewer.get("/nodes/half/"))
    assert viewer.get("/nodes/other/").status_code == 404


def test_more_jobs_cost_no_more_queries(api, viewer):
    def queries():
        viewer.get("/nodes/busy/")
        with CaptureQueriesContext(connection) as captured:
            viewer.get("/nodes/busy/")
        return len(captured)

    before = queries()
    for number in range(10):
        post(api, "jobs/", {"node": "busy", "user": f"user{number}", "resources": {"cpu": 0.5, "ram": 1}})
    assert queries() == before


def test_a_node_says_where_the_rest_went_and_an_operator_clears_it(driver):
    driver.node(cpu=4, ram=100, gpu=4)
    driver.policy(resources=[{"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "min": 4}]}])
    cards = [{"index": index, "memory": memory} for index, memory in enumerate([30, 0, 0])]
    driver.sample(used={"ram": 45}, capacity={"gpu": 3}, cards=cards)
    root = client_as("root", "operator")
    text = text_of(root.get("/nodes/a/"))
    assert "Used outside jobs In use without a job Stranded Absent Allocatable" in text
    assert "RAM GiB 60 40 0 0 0 100 GPU cards 1 0 1 1 1 4" in text
    assert all(badge in text for badge in ("GPU 0 In use", "GPU 1 Available", "GPU 2 Stranded", "GPU 3 Absent"))

    stranger = client_as("ann", "submitter")
    assert "Mark GPU 0 clear" in text and "Mark GPU" not in text_of(stranger.get("/nodes/a/"))
    assert stranger.post("/nodes/a/clear/", {"card": 0}).status_code == 403
    for body, said in [
        ({"card": 9}, "a has no card 9."),
        ({"card": "x"}, "Name a card or a resource"),
        ({"card": 0}, "GPU 0 of a counts as clear"),
        ({"resource": "ram"}, "RAM of a counts as clear"),
    ]:
        assert said in text_of(root.post("/nodes/a/clear/", body, follow=True))
    assert [cause for cause, lost in driver.show()["unavailable"].items() if lost] == ["card_absent", "stranded"]


def test_a_held_node_says_so_and_names_the_job_only_to_those_who_may_see_it(driver, client, settings):
    settings.PUBLIC_READ = True
    driver.node(cpu=4)
    driver.start(cpu=2, duration=600, node="a")
    waiting = driver.enqueue(cpu=4, user="bob", node="a")
    assert f"Held for job {waiting['id']} of bob" in text_of(client_as("vera", "viewer").get("/nodes/a/"))
    public = text_of(client.get("/nodes/a/"))
    assert "Held for a waiting job" in public and "bob" not in public

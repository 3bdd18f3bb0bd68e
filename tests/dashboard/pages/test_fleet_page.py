import re
import socket
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from jobs.metering.balances import record_totals
from nodes.models import Node
from tests.support.lab import add_many, build_lab, post
from tests.support.pages import client_as, figures_of, text_of


@pytest.fixture
def lab(api):
    return build_lab(api)


@pytest.fixture
def viewer(db):
    return client_as("vera", "viewer")


def listed(response):
    return re.findall(r'<a id="open-\d+" href="/nodes/([^/]+)/"', response.text)


def row_of(response, name):
    return next(row for row in response.text.split("<article")[1:] if f"/nodes/{name}/" in row).split("</article")[0]


def test_the_figures_add_up_the_fleet(lab, viewer):
    text = text_of(viewer.get("/"))
    assert "Available GPUs 2 of 8 cards 2 booked 1 in use without a job 3 stranded Use not measured" in text
    assert "Available CPU 26 of 128 cores 38 booked 64 on closed nodes 9% used, on 1 of 3 nodes" in text
    assert "Stranded GPUs 3 cards" in text
    assert "Waiting jobs 1" in text


def test_each_node_says_what_is_wrong_with_it(lab, viewer):
    page = viewer.get("/")
    assert "3 GPUs stranded: too little CPU left" in row_of(page, "lopsided")
    assert "1 card in use without a job" in row_of(page, "busy")
    assert "1 idle job" in row_of(page, "busy")
    assert "Stale: takes no jobs" in row_of(page, "silent")
    assert "Stale" not in row_of(page, "lopsided")


def test_a_bar_is_cut_per_job_and_marks_the_most_that_one_job_may_take(lab, viewer):
    cpu = row_of(viewer.get("/"), "lopsided").split('class="node-bar"')[1]
    assert re.findall(r'width: ([\d.]+)%" title="Job \d+ of (\w+)', cpu) == [("75", "boris"), ("18.75", "annika")]
    assert 'class="bar-most" style="left: 75%"' in cpu
    assert "bar-used" not in cpu
    assert 'class="bar-used" style="width: 9.375%"' in row_of(viewer.get("/"), "busy")


def test_the_most_per_job_is_rounded_down_so_that_it_can_be_asked_for(api, viewer):
    post(api, "nodes/", {"name": "a", "capacity": {"cpu": 4, "ram": 32, "disk": 16}})
    most = {"cpu": 2, "ram": 15.97, "disk": 7.9996}
    post(api, "policies/", {"name": "most", "resources": [{"id": name, "max": most[name]} for name in most]})
    assert re.findall(r"≤ (\S+) per job", text_of(viewer.get("/"))) == ["2", "15", "7.999"]


def test_a_shrunken_node_is_overfull(lab, api, viewer):
    api.patch("/api/v1/nodes/lopsided/", {"capacity": {"cpu": 16, "ram": 256, "gpu": 4}})
    page = viewer.get("/?show=over")
    assert listed(page) == ["lopsided"]
    assert "Overfull by 14 CPUs" in text_of(page)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "names"),
    [
        ("q=GPU-model%3Da100", ["busy"]),
        ("q=si ded", ["lopsided"]),
        ("q=nowhere", []),
        ("show=stranded", ["lopsided"]),
        ("show=idle", ["busy"]),
        ("show=unbooked", ["busy"]),
        ("show=stale", ["silent"]),
        ("show=free-gpu&sort=ram", ["busy"]),
        ("sort=cpu", ["busy", "lopsided", "silent"]),
        ("sort=fullest", ["lopsided", "silent", "busy"]),
        ("page=99&resource=unheard-of", ["busy", "lopsided", "silent"]),
    ],
)
def test_the_url_filters_and_sorts(lab, viewer, query, names):
    assert listed(viewer.get(f"/?{query}")) == names


def test_a_whole_label_finds_only_itself_and_a_part_of_one_all_that_have_it(api, viewer):
    for name, rack in (("a", "r1"), ("b", "r10")):
        post(api, "nodes/", {"name": name, "labels": {"rack": rack}})
    assert [listed(viewer.get("/", {"q": q})) for q in ("rack=r1", "rack=r", "b rack=r1")] == [["a"], ["a", "b"], []]


def test_a_wrong_value_in_the_url_is_named_and_ignored(lab, viewer):
    page = viewer.get("/?sort=sideways&page=x")
    assert "“sort” was ignored" in text_of(page)
    assert len(listed(page)) == 3


@pytest.mark.slow
def test_public_readers_see_no_job_user_or_source_url(lab, api, client, viewer, settings):
    settings.PUBLIC_READ = True
    post(api, "policies/", {"name": "only-zelda", "applies_to": {"users": ["zelda"]}, "max_duration": 60})
    private = re.compile(r"annika|boris|zelda|/jobs/|Job \d|idle job|Waiting|127\.0\.0\.1:1")
    for path in ("/", "/?show=idle", "/nodes/busy/", "/nodes/lopsided/", "/nodes/silent/"):
        page = client.get(path)
        assert page.status_code == 200
        assert private.findall(page.text.replace("Idle jobs", "")) == []
        assert private.findall(viewer.get(path).text)
    assert listed(client.get("/?show=idle")) == []
    assert "3 GPUs stranded" in text_of(client.get("/"))


def test_the_history_follows_the_resource_in_the_url(lab, viewer):
    for minutes in (2, 1):
        record_totals(now=timezone.now() - timedelta(minutes=minutes))
    for query, allocatable in (("", 8), ("resource=cpu&span=1h", 128), ("resource=ram&span=1y", 640)):
        lines = {line.get("name"): line["y"] for line in figures_of(viewer.get(f"/?{query}"))["fleet-history"]["data"]}
        assert lines["Allocatable"] == [allocatable] * 2


@pytest.mark.slow
def test_many_nodes_get_a_heat_map_and_pages_for_the_same_number_of_queries(lab, api, viewer):
    def queries():
        viewer.get("/")
        with CaptureQueriesContext(connection) as captured:
            viewer.get("/")
        return len(captured)

    few = queries()
    assert "heat-map" not in figures_of(viewer.get("/"))
    add_many(api, 300)
    post(api, "jobs/", {"node": "n0001", "resources": {"cpu": 1, "ram": 32}})
    assert queries() == few <= 8
    cells = figures_of(viewer.get("/"))["heat-map"]["cells"]
    assert (cells["names"].split()[:4], cells["levels"][:4]) == (["busy", "lopsided", "n0000", "n0001"], "FKaf")
    assert len(cells["levels"]) == 303
    assert listed(viewer.get("/?q=rack%3Dr3&page=2")) == ["n0253", "n0263", "n0273", "n0283", "n0293"]


@pytest.mark.slow
def test_a_large_fleet_opens_with_what_needs_attention_and_counts_ram_in_tib(lab, api, viewer):
    add_many(api, 1000, prefix="a")
    for minutes in (2, 1):
        record_totals(now=timezone.now() - timedelta(minutes=minutes))
    page = viewer.get("/?resource=ram")
    assert figures_of(page)["fleet-history"]["data"][1]["y"] == [63.12] * 2
    assert listed(page)[:4] == ["lopsided", "silent", "busy", "a0000"]
    assert "Available RAM 62.9 of 63.1 TiB" in text_of(page)
    assert listed(viewer.get("/?sort=name"))[0] == "a0000"


def test_first_run_adds_this_machine_and_then_offers_presets(api, viewer):
    root = client_as("root", "operator")
    assert "Add this machine" in text_of(root.get("/"))
    assert "No nodes yet" in text_of(viewer.get("/"))
    assert viewer.post("/first-run/this-machine/").status_code == 403
    assert "Next, pick a preset" in text_of(root.post("/first-run/this-machine/", follow=True))
    assert "already a node" in text_of(root.post("/first-run/this-machine/", follow=True))
    assert list(Node.objects.values_list("name", "sources")) == [(socket.gethostname(), [{"kind": "local"}])]
    post(api, "policies/", {"name": "any"})
    assert "pick a preset" not in text_of(root.get("/"))


def test_this_machine_can_be_added_after_other_nodes_until_one_reads_it(api):
    root = client_as("root", "operator")
    post(api, "nodes/", {"name": "other"})
    assert "Add this machine" in text_of(root.get("/"))
    assert "Add this machine" not in text_of(client_as("ann", "submitter").get("/"))
    post(api, "nodes/", {"name": "under-another-name", "sources": [{"kind": "local"}]})
    assert "Add this machine" not in text_of(root.get("/"))


def test_use_is_a_share_of_the_capacity_that_was_measured(api, viewer):
    for name in "abc":
        post(api, "nodes/", {"name": name, "capacity": {"cpu": 4, "ram": 8}, "reserved": {"ram": 3}})
    for name, used in (("a", 4), ("b", 9)):
        post(api, f"nodes/{name}/samples/", {"used": {"ram": used}})
    for minutes in (2, 1):
        record_totals(now=timezone.now() - timedelta(minutes=minutes))
    page = viewer.get("/?resource=ram")
    assert "Available RAM 9 of 15 GiB 6 used outside jobs 75% used, on 2 of 3 nodes" in text_of(page)
    lines = {line.get("name"): line["y"] for line in figures_of(page)["fleet-history"]["data"]}
    assert (lines["Measured use"], lines["Capacity measured"]) == ([12, 12], [16, 16])
    assert listed(viewer.get("/?show=outside")) == ["a", "b"]


@pytest.mark.slow
def test_what_is_printed_as_available_is_admitted(driver, viewer):
    driver.node(cpu=2, ram="65747600KiB", disk=1999.9)
    driver.sample(used={"ram": 7.77})
    shown = re.findall(r"(\S+) of \S+ GiB available", text_of(viewer.get("/")))
    assert shown == ["58", "1999"]
    assert driver.check(cpu=1, ram=shown[0], disk=shown[1])["verdict"] == "fits"


def test_a_node_whose_sources_were_removed_is_not_called_stale(lab, api, viewer):
    api.patch("/api/v1/nodes/silent/", {"sources": []})
    assert "Stale" not in text_of(viewer.get("/"))

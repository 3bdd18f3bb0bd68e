import csv
import io
import random
import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from headroom.accounts.users import save_user
from tests.support.lab import post
from tests.support.pages import client_as, figures_of, links_in, read, text_of

FAIR = {
    "name": "fair",
    "resources": [
        {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 3}]},
        {"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "min": 2, "max": 8}]},
    ],
    "skus": {"light": {"cpu": 2, "ram": 4, "gpu": 1}, "vast": {"cpu": 64, "ram": 128, "gpu": 8}},
}


@pytest.fixture
def ann(api):
    post(api, "nodes/", {"name": "a", "capacity": {"cpu": 16, "ram": 256, "gpu": 2}})
    post(api, "policies/", FAIR)
    save_user(name="ann", groups=["vision"])
    return client_as("ann")


@pytest.fixture
def stranger(client, settings):
    settings.PUBLIC_READ = True
    return client


def corners(page):
    """The most CPU and RAM of each trace."""
    traces = figures_of(page)["region"]["data"]
    return {each["name"]: tuple(max(filter(None, each[axis])) for axis in "xy") for each in traces}


def import_nodes(api, rows):
    sheet = "name,cpu,ram,gpu\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)
    assert api.generic("POST", "/api/v1/import/nodes/", sheet, "text/csv").status_code == 200


@pytest.mark.slow
def test_rules_are_sentences_under_their_policy_and_each_extreme_has_its_chain(ann):
    page = ann.get("/limits/")
    assert "fair Applies to every job on every node. Each CPU needs 1 to 3 GiB of RAM." in read(page, "rules")
    chain = "Most The node offers 16 CPUs. Each CPU comes with at most 3 GiB of RAM. fair"
    assert chain in read(page, "extremes").partition("to 48 GiB")[2]


@pytest.mark.slow
def test_the_region_follows_the_gpus_and_shades_what_fits_now(ann, api):
    assert corners(ann.get("/limits/")) == {"Allowed": (8, 24), "Fits now": (8, 24), "SKUs": (2, 4)}
    post(api, "jobs/", {"resources": {"cpu": 11}})
    assert corners(ann.get("/limits/?gpu=2")) == {"Allowed": (16, 48), "Fits now": (5, 15)}
    api.patch("/api/v1/nodes/a/", {"state": "draining"})
    page = ann.get("/limits/?gpu=0")
    assert corners(page) == {"Allowed": (16, 48)}
    assert "Right now it would have to wait." in text_of(page)


@pytest.mark.slow
def test_what_is_held_for_an_earlier_job_is_not_shaded(ann, api):
    post(api, "jobs/", {"resources": {"cpu": 8}, "duration": 600})
    post(api, "jobs/", {"resources": {"cpu": 13}, "user": "bob"})
    page = ann.get("/limits/?gpu=0")
    assert corners(page)["Fits now"] == (3, 9) and "A short job may get more" in read(page, "allowed")
    assert [post(api, "check/", {"resources": {"cpu": cpu}})["verdict"] for cpu in (3, 4)] == ["fits", "waits"]
    assert corners(ann.get("/will-it-run/?cpu=8&duration=5min"))["Fits now"] == (8, 24)


def test_only_the_skus_that_are_legal_here_are_offered(ann):
    assert links_in(ann.get("/limits/?node=a"), "skus") == ["/will-it-run/?sku=light&node=a"]


@pytest.mark.slow
def test_where_only_skus_are_legal_the_words_promise_nothing_between_them(ann, api):
    skus = {"s": {"cpu": 1, "ram": 2}, "m": {"cpu": 4, "ram": 8}}
    post(api, "policies/", {"name": "menu", "skus": skus, "skus_only": True})
    assert "may be one of 2 SKUs, with 1 to 4 CPUs and 2 to 8 GiB" in read(ann.get("/limits/?gpu=0"), "allowed")


@pytest.mark.slow
def test_quotas_stand_beside_the_callers_use(ann, api):
    quotas = [{"per": "user", "resources": {"gpu": 2}}, {"per": "group", "resources": {"cpu": "50%"}}]
    post(api, "policies/", {"name": "q", "quotas": quotas, "job_limits": [{"per": "user_on_node", "max": 3}]})
    post(api, "nodes/", {"name": "b", "capacity": {"cpu": 16, "ram": 256, "gpu": 2}})
    post(api, "jobs/", {"user": "ann", "node": "b", "resources": {"cpu": 3, "gpu": 1}})
    post(api, "jobs/", {"user": "bob", "resources": {"cpu": 2, "gpu": 1}})
    quotas = read(ann.get("/limits/"), "quotas")
    assert all(use in quotas for use in ("1 of 3 jobs You, on b", "1 of 2 GPUs You", "3 of 16 CPUs Group vision"))


@pytest.mark.slow
def test_app_and_tier_change_the_limits(ann, api):
    post(api, "policies/", {"name": "nb", "applies_to": {"apps": ["jupyter"]}, "resources": [{"id": "cpu", "max": 4}]})
    assert "at most 4 CPUs" in read(ann.get("/limits/"), "other-policies")
    assert corners(ann.get("/limits/?app=jupyter"))["Allowed"] == (4, 12)
    assert "No policy lends to the mid tier on this node." in text_of(ann.get("/limits/?tier=mid"))


def test_a_node_that_allows_nothing_names_the_rules_that_clash(ann, api):
    post(api, "policies/", {"name": "big", "resources": [{"id": "cpu", "min": 32}]})
    assert "A job takes at least 32 CPUs (big). The node offers 16 CPUs." in read(ann.get("/limits/"), "allowed")


@pytest.mark.slow
def test_nodes_that_differ_by_a_few_megabytes_are_one_group_at_no_further_query(ann, api):
    def queries():
        ann.get("/limits/")
        with CaptureQueriesContext(connection) as captured:
            return ann.get("/limits/"), len(captured)

    _, few = queries()
    chance = random.Random(1)
    import_nodes(api, [(f"n{n:03}", 96, f"{256 * 1024 + chance.randint(-40, 40)}Mi", 0) for n in range(300)])
    import_nodes(api, [("half", 96, 128, 0), ("ruled", 96, 256, 0)])
    post(api, "policies/", {"name": "own", "applies_to": {"nodes": ["ruled"]}, "resources": [{"id": "cpu", "max": 9}]})
    page, many = queries()
    assert many == few
    assert read(page, "like-n000").startswith("n000, n001 and 298 more One job")
    assert links_in(page, "groups") == [f"?like={name}" for name in ("n000", "a", "half", "ruled")]
    assert corners(page)["Allowed"] == (96, (256 * 1024 + 40) / 1024)
    assert corners(ann.get("/limits/?like=ruled"))["Allowed"] == (9, 27)
    assert read(ann.get("/limits/?node=n123"), "allowed").startswith("Allowed on n123 A job")


def test_a_group_shows_the_labels_that_all_its_nodes_have(ann, api):
    for name, rack in (("b", "r1"), ("c", "r2"), ("d", "r1")):
        post(api, "nodes/", {"name": name, "capacity": {"cpu": 4}, "labels": {"rack": rack, "zone": "z"}})
    assert read(ann.get("/limits/"), "like-b").startswith("b, c and 1 more zone=z No job")


@pytest.mark.slow
def test_among_many_full_nodes_the_one_with_room_is_found(ann, api):
    import_nodes(api, [(f"n{n:02}", 4, 12, 0) for n in range(30)])
    for n in range(30):
        post(api, "jobs/", {"node": f"n{n:02}", "resources": {"cpu": 1 if n == 17 else 4}})
    assert corners(ann.get("/limits/"))["Fits now"] == (3, 9)


@pytest.mark.slow
def test_many_groups_are_paged_and_a_node_opens_its_own_page_of_them(ann, api):
    import_nodes(api, [(f"n{n}", 20 + n, 64, 0) for n in range(9)])
    assert "1–6 of 10" in read(ann.get("/limits/"), "groups")
    assert "7–10 of 10" in read(ann.get("/limits/?node=n8"), "groups")


@pytest.mark.parametrize(
    ("query", "said"),
    [
        ("node=nope", "There is no node of that name."),
        ("gpu=1.5", "“gpu” was ignored. Ask for whole cards"),
        ("gpu=500", "No job with 500 GPUs is allowed."),
        ("tier=gold", "gold is not one of the available choices"),
        ("like=gone&page=x", "Allowed on a"),
    ],
)
def test_a_wrong_query_is_named_and_the_limits_are_still_shown(ann, query, said):
    page = ann.get(f"/limits/?{query}")
    assert said in text_of(page) and "Each CPU needs" in read(page, "rules")


def test_an_empty_fleet_and_a_node_of_unknown_size_say_so(api):
    assert "No nodes yet" in text_of(client_as("ann").get("/limits/"))
    post(api, "nodes/", {"name": "new"})
    assert "Its capacity is not known yet." in text_of(client_as("ann").get("/limits/"))


def test_a_percentage_is_shown_as_it_comes_out_on_the_chosen_node(api, stranger):
    import_nodes(api, [("lean", 16, 32, 0), ("odd", 12, 64, 2)])
    ratio = {"id": "cpu", "constraints": [{"id": "ram", "min": "25%", "max": "200%"}]}
    post(api, "policies/", {"name": "p", "resources": [ratio], "keep_per_idle_gpu": {"cpu": "50%"}})
    assert "RAM per CPU 0.5 to 4 GiB" in read(stranger.get("/limits/?node=lean"), "extremes")
    odd = read(stranger.get("/limits/?node=odd"), "extremes")
    assert "RAM per CPU 1.334 to 10.666 GiB" in odd
    assert "12 cores , with 2 GPUs" in odd
    assert "Each idle GPU keeps 3 CPUs free, which is 50%" in read(stranger.get("/limits/?node=odd"), "rules")


def test_trying_a_request_keeps_the_chosen_nodes(api, stranger):
    for name, cpu, model in (("a", 8, "x"), ("b", 8, "x"), ("c", 16, "y"), ("d", 16, "y"), ("e", 32, "y")):
        post(api, "nodes/", {"name": name, "capacity": {"cpu": cpu}, "labels": {"model": model}})
    tries = [links_in(stranger.get(f"/limits/?{query}"), "allowed")[-1] for query in ("like=b", "like=d", "node=b")]
    assert tries == [f"/will-it-run/?{query}" for query in ("labels=model%3Dx", "node=d", "node=b")]


@pytest.mark.slow
@pytest.mark.parametrize("page", ["/limits/", "/will-it-run/"])
def test_a_stranger_is_not_offered_the_apps_of_policies_for_named_people(ann, api, stranger, page):
    post(api, "policies/", {"name": "open", "applies_to": {"apps": ["open-app"]}})
    post(api, "policies/", {"name": "own", "applies_to": {"apps": ["secret-app"], "users": ["ann"]}})
    seen = [[app in each.get(page).text for app in ("open-app", "secret-app")] for each in (stranger, ann)]
    assert seen == [[True, False], [True, True]]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_every_printed_limit_is_admitted_when_it_is_typed_back(driver, stranger, seed):
    dice = random.Random(seed)
    driver.node(
        cpu=dice.choice([7, 12, 48]), ram=f"{dice.randrange(2**25, 2**31)}KiB", disk=f"{dice.randrange(99, 9999)}GB"
    )
    per_cpu = [{"id": "ram", "min": "33%", "max": "90%"}, {"id": "disk", "min": "700MB"}]
    steps = [{"id": "ram", "step": "100Mi"}] if seed % 2 else []
    driver.policy(resources=[{"id": "cpu", "min": 1, "constraints": per_cpu}, *steps])
    driver.policy("quota", quotas=[{"per": "user", "resources": {"disk": "77%"}}])
    texts = [read(stranger.get("/limits/"), "extremes"), read(stranger.get("/nodes/a/"), "limits")]
    ranges = [found for text in texts for found in re.findall(r"(?<!per )(CPU|RAM|Disk) ([\d.]+) to ([\d.]+)", text)]
    assert len(ranges) == 6
    ranges += [(name, *ends) for name, ends in driver.limits().items()]
    for row in csv.DictReader(io.StringIO(driver.api.get("/api/v1/export/nodes.csv").getvalue().decode("utf-8-sig"))):
        ranges.append((row["resource"], row["job_min"], row["job_max"]))
    for name, *ends in set(ranges):
        for end in ends:
            assert driver.check(**{name.lower(): end})["verdict"] == "fits", (name, end)

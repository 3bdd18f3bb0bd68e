import json

import pytest
from django.utils import timezone

from headroom.core.changes.models import Change
from integrations.imports.plan import validate
from integrations.ocean import mirror
from integrations.ocean.views import node_section
from nodes import generations
from nodes.models import Node
from policies.models import Policy
from tests.support.exporters import exporter, hang
from tests.support.programs import eventually


def environment(name, *, cpu_in_use=0, cpu_max=8, **more):
    ratio = [{"id": "ram", "min": 1, "max": 3}]
    resources = [
        {"id": "cpu", "total": 16, "min": 1, "max": cpu_max, "inUse": cpu_in_use, "constraints": ratio},
        {"id": "ram", "total": 64 * 2**30, "min": 0, "max": 64 * 2**30, "inUse": 2**30},
        {"id": "card0", "type": "gpu", "total": 1, "min": 0, "max": 1, "inUse": 1},
        {"id": "card1", "type": "gpu", "total": 1, "min": 0, "max": 1, "inUse": 0},
    ]
    return {"id": name, "runningJobs": 1, "resources": resources} | more


def page(*environments):
    return json.dumps(environments).encode()


def machine(*, cpus, gib):
    return {("/directCommand", "status"): {"platform": {"cpus": cpus, "totalmem": gib * 2**30 + 12345}}}


def read_all():
    mirror.mirror_ocean(mirror.ocean_node_ids())


@pytest.fixture
def ocean(api):
    """An Ocean node with two environments, mirrored once as the node "sea"."""
    free = {"resources": [{"id": "cpu", "max": 1, "inUse": 1}, {"id": "ram", "max": 2}]}
    with exporter(page(environment("paid", cpu_in_use=4, free=free), environment("trial", cpu_in_use=1))) as server:
        server.base = f"http://127.0.0.1:{server.server_port}"
        server.commands = machine(cpus=16, gib=64)
        api.post("/api/v1/nodes/", {"name": "sea", "sources": [{"kind": "ocean", "url": server.base}]})
        read_all()
        yield server


def shown(api):
    return api.get("/api/v1/nodes/sea/").json()


def test_capacity_and_use_come_from_the_url_alone(ocean, api):
    node = shown(api)
    assert (node["discovered"], node["allocated"]) == ({"cpu": 16, "ram": 64, "gpu": 2}, {"cpu": 5, "ram": 2, "gpu": 1})
    assert (node["stale"], node["error"], node["used"]) == (False, None, {})
    assert ocean.requests[0].path == "/api/services/computeEnvironments"


def cores(name, in_use, **more):
    return {"id": name, "resources": [{"id": "cpu", "total": 8, "min": 1, "max": 8, "inUse": in_use}]} | more


def verdicts(api, *apps, **resources):
    return [api.post("/api/v1/check/", {"app": app, "resources": resources}).json()["verdict"] for app in apps]


@pytest.mark.parametrize(("cpus", "capacity", "beside"), [(64, 16, "fits"), (12, 12, "fits"), (8, 8, "waits")])
def test_each_environment_has_its_own_total_up_to_the_machines_size(ocean, api, cpus, capacity, beside):
    ocean.page, ocean.commands = page(cores("full", 8), cores("empty", 0)), machine(cpus=cpus, gib=64)
    read_all()
    assert (shown(api)["capacity"], verdicts(api, "full", "", "empty", cpu=4)) == (
        {"cpu": capacity},
        ["waits", "waits", beside],
    )
    ocean.page, ocean.commands = page(cores("full", 0), cores("empty", 8)), {}
    read_all()
    assert (shown(api)["capacity"], verdicts(api, "empty", "full", cpu=4)) == ({"cpu": capacity}, ["waits", beside])


def test_without_a_status_totals_add_up_unless_a_benchmark_environment_shows_the_machine(api):
    with exporter(page(cores("full", 8), cores("empty", 0))) as server:
        api.post("/api/v1/nodes/", {"name": "sea", "sources": [{"kind": "ocean", "url": server.url}]})
        read_all()
        assert verdicts(api, "full", "empty", cpu=8) == ["waits", "fits"]
        server.page = page(cores("full", 8), cores("b", 0, description="Auto-generated benchmark environment"))
        read_all()
        assert shown(api)["capacity"] == {"cpu": 8}


def test_free_jobs_meet_their_own_limits_and_their_environments(ocean, api):
    def free(in_use):
        return {"resources": [{"id": "cpu", "total": 2, "max": 2, "inUse": in_use}]}

    ocean.commands = machine(cpus=64, gib=64)
    ocean.page = page(
        cores("a", 2, free=free(2)),
        cores("b", 8, free=free(0)),
        cores("c", 1, free=free(0), maxJobs=1, runningJobs=1),
        cores("d", 1, free=free(0), maxJobs=2, runningJobs=1),
    )
    read_all()
    assert verdicts(api, *"abcd", cpu=1) == ["fits", "waits", "waits", "fits"]
    assert verdicts(api, *(f"{app}-free" for app in "abcd"), cpu=1) == ["waits", "waits", "waits", "fits"]


def test_a_card_that_only_another_environment_offers_gives_no_room(ocean, api):
    def with_card(name, in_use):
        offer = cores(name, 0)
        offer["resources"].append({"id": f"card-{name}", "type": "gpu", "total": 1, "max": 1, "inUse": in_use})
        return offer

    ocean.page = page(with_card("a", 1), with_card("b", 0))
    read_all()
    assert verdicts(api, "a", "b", cpu=1, gpu=1) == ["waits", "fits"]


def test_the_full_url_is_taken_too(ocean, api):
    url = f"{ocean.base}/node/api/services/computeEnvironments/?chainId=1"
    api.patch("/api/v1/nodes/sea/", {"sources": [{"kind": "ocean", "url": url}]})
    read_all()
    assert ocean.requests[-1].path == "/node/api/services/computeEnvironments?chainId=1"


def test_its_policies_are_scoped_to_it_and_cannot_be_edited(ocean, api):
    policy = api.get("/api/v1/policies/sea:paid/").json()
    assert (policy["origin"], policy["applies_to"]) == ("Ocean node sea", {"apps": ["paid"], "nodes": ["sea"]})
    assert "read as bytes" in policy["description"]
    assert api.put("/api/v1/policies/sea:paid/", policy).status_code == 409
    assert api.delete("/api/v1/policies/sea:paid/").status_code == 409


def test_a_change_of_use_takes_no_lock_and_makes_no_revision(ocean, api):
    free = {"resources": [{"id": "cpu", "max": 1}, {"id": "ram", "max": 2}]}
    ocean.page = page(environment("paid", free=free), environment("trial", cpu_in_use=2))
    before = generations.current()[generations.FLEET]
    read_all()
    assert generations.current()[generations.FLEET] == before
    assert shown(api)["allocated"]["cpu"] == 2
    assert Change.objects.filter(kind="policy").count() == Policy.objects.count() == 4
    assert {each.user for each in Change.objects.filter(via="mirror")} == {Policy.objects.first().origin}


def test_policies_follow_the_environments(ocean):
    ocean.page = page(environment("trial", cpu_max=2))
    read_all()
    assert dict(Policy.objects.values_list("name", "revision")) == {"sea:trial": 2, "sea:any.other.app": 2}


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (lambda request: request.answer(429), "HTTP 429"),
        (lambda request: request.answer(302, Location="/elsewhere"), "redirect"),
        (hang, "No complete reply"),
        (b"<html>", "not JSON"),
        (b"[]", "no compute environment"),
        (b'{"error": "busy"}', "not a list"),
        (b'[{"id": "a", "resources": [{"id": "cpu", "total": -1}]}]', "0.resources.0.total"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
        pytest.param(b" " * 2**21, "larger", id="large"),
    ],
)
def test_a_failed_read_keeps_the_last_state_and_says_why(ocean, api, settings, reply, cause):
    settings.SCRAPE_SECONDS = 0.2 if reply is hang else 10
    before, good, ocean.page = shown(api), ocean.page, reply
    read_all()
    after = shown(api)
    assert cause in after["error"]
    assert after | {"error": None} == before
    assert (Policy.objects.count(), len(ocean.requests)) == (4, 2)
    ocean.page, settings.SCRAPE_SECONDS = good, 10
    read_all()
    assert shown(api)["error"] is None


def test_a_local_namesake_is_never_overwritten(ocean, api):
    api.post("/api/v1/policies/", {"name": "sea:new", "max_duration": 5})
    ocean.page = page(environment("new"))
    read_all()
    assert "sea:new" in shown(api)["error"]
    assert Policy.objects.get(name="sea:new").document["max_duration"] == 5


@pytest.mark.slow
def test_its_policies_go_with_the_source(ocean, api):
    api.patch("/api/v1/nodes/sea/", {"labels": {"zone": "a"}})
    assert Policy.objects.count() == 4
    api.patch("/api/v1/nodes/sea/", {"sources": []})
    assert not Policy.objects.exists()
    assert shown(api)["free"]["cpu"] == 16


def test_its_policies_go_with_the_node(ocean, api):
    api.delete("/api/v1/nodes/sea/")
    assert not Policy.objects.exists()


def test_a_node_that_is_deleted_during_a_read_does_not_come_back(ocean, api, monkeypatch):
    def delete_first(contents):
        api.delete("/api/v1/nodes/sea/")
        return validate(contents)

    monkeypatch.setattr(mirror, "validate", delete_first)
    read_all()
    assert (Node.objects.count(), Policy.objects.count()) == (0, 0)


def cpu_ratio(**bounds):
    return {"resources": [{"id": "cpu", "constraints": [{"id": "ram", **bounds}]}]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("document", "open_in"),
    [
        ({"resources": [{"id": "cpu", "min": 1, "max": 8}]}, None),
        ({"resources": [{"id": "cpu", "max": 4}]}, ("paid",)),
        ({"resources": [{"id": "cpu", "min": 2}]}, ("paid", "trial")),
        ({"resources": [{"id": "ram", "max": 24}]}, None),
        ({"resources": [{"id": "ram", "max": 23}]}, ("paid",)),
        (cpu_ratio(min=0.5, max=3), None),
        (cpu_ratio(min=1), None),
        (cpu_ratio(max=2.9), ("paid", "trial")),
        (cpu_ratio(min=1.1), ("paid", "trial")),
        ({"resources": [{"id": "gpu", "step": 1}]}, None),
        ({"resources": [{"id": "gpu", "step": 2}]}, ("paid", "trial")),
        ({"keep_per_idle_gpu": {"cpu": 2}}, ("paid", "trial")),
        ({"max_duration": 600}, ("paid",)),
        ({"quotas": [{"per": "user_on_node", "resources": {"gpu": 2}}]}, None),
        ({"quotas": [{"per": "user", "resources": {"gpu": 1}}]}, ("paid", "trial")),
        ({"job_limits": [{"per": "node", "max": 5}]}, None),
        ({"job_limits": [{"per": "node", "max": 4}]}, ("paid", "trial")),
        ({"max_duration": 600, "applies_to": {"apps": ["trial"]}}, None),
        ({"max_duration": 600, "applies_to": {"nodes": ["other"]}}, None),
        ({"max_duration": 600, "mode": "off"}, None),
    ],
)
def test_a_local_rule_is_unenforced_where_ocean_lets_a_job_break_it(ocean, api, document, open_in):
    ocean.page = page(environment("paid", maxJobs=3), environment("trial", cpu_max=2, maxJobs=2, maxJobDuration=600))
    read_all()
    assert api.post("/api/v1/policies/", {"name": "local"} | document).status_code == 201
    found = node_section(node=Node.objects.get(), visible_policies={"local"}, now=timezone.now())["rules"]
    assert [(gap.policy, gap.environments) for gap in found] == ([("local", open_in)] if open_in else [])


def test_the_worker_mirrors_a_node_by_itself(server):
    with exporter(page(environment("paid", cpu_in_use=4))) as ocean:
        api = server.client(server.token("root", "operator"))
        api.post("nodes/", json={"name": "sea", "sources": [{"kind": "ocean", "url": ocean.url}]})
        eventually(lambda: api.get("nodes/sea/").json()["allocated"].get("cpu") == 4)
    answer = api.post("check/", json={"app": "paid", "resources": {"cpu": 9}}).json()
    assert [reason["policy"] for reason in answer["reasons"]] == ["sea:paid"]

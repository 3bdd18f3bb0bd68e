"""A name is the same in any letter case, and a label is the same with spaces around it."""

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test import Client
from django.utils import timezone

from headroom.accounts.models import User
from headroom.accounts.users import save_user
from jobs.serializers import JobSpecSerializer
from jobs.specs import JobSpec
from nodes.duplicates import domain_pairs
from nodes.models import Node, Reading
from policies.models import Policy
from tests.support.api_driver import complaints, ok
from tests.support.imports import noted
from tests.support.pages import client_as, read, text_of

AT_MOST_ONE_CPU = [{"id": "cpu", "max": 1}]


def upload(driver, sheet):
    return driver.api.post("/api/v1/import/nodes/", sheet, content_type="text/csv")


def listed(driver, path, key, **query):
    return [each[key] for each in ok(driver.api.get(f"/api/v1/{path}/", query))["results"]]


@pytest.mark.slow
def test_every_route_finds_a_node_in_any_case(driver, admin):
    driver.node("Gpu-2", cpu=8)
    assert "named Gpu-2" in complaints(driver.api.post("/api/v1/nodes/", {"name": "GPU-2"}))["name"]
    assert ok(driver.api.patch("/api/v1/nodes/GPU-2/", {"name": "gpu-2", "labels": {"rack": "1"}}))["name"] == "Gpu-2"
    driver.sample("gpu-2", used={"cpu": 1})
    job = driver.start(cpu=1, node="GPU-2")
    assert (job["node"], driver.show("GPU-2")["used"]) == ("Gpu-2", {"cpu": 1})
    assert listed(driver, "jobs", "id", node="gpu-2", user="ANN") == [job["id"]]
    assert f"/jobs/{job['id']}/" in admin.get("/jobs/", {"node": "gpu-2", "user": "ANN"}).text
    for path in ("nodes/gpu-2/limits/", "nodes/gpu-2/history/", "export/ocean/?node=gpu-2"):
        ok(driver.api.get(f"/api/v1/{path}"))
    assert admin.get("/nodes/gpu-2/").status_code == 200
    assert "no node of that name" not in text_of(admin.get("/limits/", {"node": "gpu-2"}))


def test_an_import_changes_the_node_that_has_the_name_in_another_case(driver):
    driver.node("gpu-2", cpu=8)
    assert ok(upload(driver, "name,rack\nGPU-2,r1\n"))["changes"]["nodes"]["changed"] == 1
    assert list(Node.objects.values_list("name", "labels")) == [("gpu-2", {"rack": "r1"})]
    assert "listed twice" in str(complaints(upload(driver, "name,cpu\nnew,1\nNEW,2\n")))


def test_an_agent_and_its_token_may_spell_the_node_otherwise(driver, api_as):
    driver.node("gpu-2", cpu=8)
    agent = api_as("robot", "agent", node="GPU-2")
    ok(agent.patch("/api/v1/nodes/Gpu-2/", {"sources": [{"kind": "agent"}]}))
    ok(agent.post("/api/v1/nodes/Gpu-2/samples/", {"used": {"cpu": 3}}))
    assert driver.show("gpu-2")["used"] == {"cpu": 3}


@pytest.mark.parametrize("first, second", [("kim", "Kim"), ("Émile", "éMILE")])
def test_another_case_is_the_same_user_with_the_same_quota(driver, api_as, first, second):
    driver.node(cpu=8)
    driver.policy(quotas=[{"per": "user", "resources": {"cpu": 2}}])
    driver.start(cpu=2, user=first)
    assert driver.check(cpu=1, user=second)["verdict"] == "waits"
    assert ok(driver.submit(cpu=1, user=second), 409)["user"] == first
    assert ok(api_as(first).post("/api/v1/check/", driver.body(cpu=1, user=second)))["verdict"] == "waits"


def test_a_batch_that_spells_a_new_user_in_two_ways_has_one_quota_and_can_be_repeated(driver):
    driver.node(cpu=8)
    driver.policy(quotas=[{"per": "user", "resources": {"cpu": 2}}])
    body = {"jobs": [driver.body(cpu=2, user=user) for user in ("Zed", "zed")]}
    for status in (201, 200):
        jobs = ok(driver.api.post("/api/v1/job-batches/", body, headers={"Idempotency-Key": "k"}), status)["jobs"]
        assert sorted((job["user"], job["state"]) for job in jobs) == [("Zed", "refused"), ("Zed", "running")]


@pytest.mark.parametrize("scope", [{"nodes": ["A"]}, {"users": ["ANN"]}, {"groups": ["VISION"]}, {"apps": ["TRAIN"]}])
@pytest.mark.parametrize("key, verdict", [("applies_to", "refused"), ("except", "fits")])
def test_a_scope_matches_in_any_case(driver, scope, key, verdict):
    driver.node(cpu=8)
    save_user(name="ann", groups=["vision"])
    driver.policy(resources=AT_MOST_ONE_CPU, **{key: scope})
    assert driver.check(cpu=2, app="train")["verdict"] == verdict


def test_a_policy_is_the_same_in_any_case(driver):
    driver.policy("Lab")
    assert "named Lab" in complaints(driver.api.post("/api/v1/policies/", {"name": "lab"}))["name"]
    assert driver.replace("LAB", max_queued=1)["name"] == "Lab"
    assert list(Policy.objects.values_list("document__name", "revision")) == [("Lab", 2)]


def test_neither_the_admin_nor_the_command_line_adds_a_twin(admin):
    save_user(name="kim", groups=["vision"])
    assert save_user(name="KIM", groups=["Vision "]).username == "kim"
    user = {"username": "Kim", "role": "viewer", "usable_password": "false"}
    assert "already" in text_of(admin.post("/admin/accounts/user/add/", user))
    assert "already a group named vision" in text_of(admin.post("/admin/auth/group/add/", {"name": "VISION"}))
    assert (User.objects.count(), Group.objects.count()) == (2, 1)


@pytest.mark.slow
@pytest.mark.django_db
def test_a_login_takes_any_case_and_gets_no_more_tries_by_it():
    def log_in(name, password):
        return Client().post("/login/", {"username": name, "password": password}).status_code

    save_user(name="kim", password="a long secret")
    assert log_in("KIM", "a long secret") == 302
    for name in ("Kim", "kIm", "kiM", "KIm", "KiM"):
        log_in(name, "wrong")
    assert log_in("kim", "a long secret") == 429


@pytest.mark.parametrize(
    "names, twins",
    [
        ("gpu-2 GPU-2.lab.example.org", True),
        ("gpu-2.lab gpu-2.lab.example.org", True),
        ("gpu-2.a.org gpu-2.b.org", False),
        ("gpu-2 gpu-20.lab", False),
        ("10 10.0.0.1 10.0.0.2", False),
    ],
)
def test_only_a_name_with_a_domain_added_may_be_the_same_machine(names, twins):
    assert list(domain_pairs(names.split())) == ([tuple(names.split())] if twins else [])


@pytest.mark.slow
def test_a_domain_gets_a_note_until_the_cards_tell_the_machines_apart(driver, admin):
    driver.node("gpu-2", cpu=8, gpu=1)
    assert noted(
        ok(upload(driver, "name,gpu\ngpu-2.example.org,1\n")), "gpu-2 and gpu-2.example.org may be one machine"
    )
    assert [warning["code"] for warning in driver.node("GPU-2.lab", state="draining")["warnings"]] == []
    assert [warning["code"] for warning in driver.node("gpu-2.example")["warnings"]] == ["same_machine"] * 2
    driver.change("gpu-2.example", state="draining")
    for page in ("/", "/admin/", "/admin/nodes/node/"):
        assert "gpu-2 and gpu-2.example.org" in read(admin.get(page), "duplicates")
    assert not read(client_as("ann").get("/"), "duplicates")
    for name, uuid in (("gpu-2", "GPU-a"), ("gpu-2.example.org", "GPU-b")):
        driver.sample(name, cards=[{"index": 0, "uuid": uuid}])
    assert not read(admin.get("/admin/"), "duplicates")


def test_labels_and_selectors_are_trimmed(driver):
    assert driver.node(cpu=8, labels={" rack": "r1\N{NO-BREAK SPACE}"})["labels"] == {"rack": "r1"}
    policy = driver.policy(resources=AT_MOST_ONE_CPU, applies_to={"labels": {"rack ": ["r1 "]}})
    assert policy["applies_to"] == {"labels": {"rack": ["r1"]}}
    assert driver.check(cpu=2)["verdict"] == "refused"
    assert driver.start(cpu=1, labels={"rack ": " r1"})["labels"] == {"rack": "r1"}
    assert (
        "only in the spaces"
        in complaints(driver.api.patch("/api/v1/nodes/a/", {"labels": {"x": "", "x ": ""}}))["labels"]
    )


def test_trimming_leaves_the_digest_of_a_request_as_it_was():
    body = {"labels": {"rack ": "r1 "}}
    assert JobSpecSerializer().run_validation(body).digest() == JobSpec(**body).digest()


@pytest.fixture
def upgraded(transactional_db):
    """A database that held twins and untrimmed labels before it was migrated."""
    released = [("accounts", "0001_initial"), ("nodes", "0002_node_use"), ("policies", "0001_initial")]
    executor = MigrationExecutor(connection)
    executor.migrate(released)
    old = executor.loader.project_state(released).apps
    try:
        for name, cpu in (("GPU-2", 4000), ("gpu-2", 8000)):
            labels = {" rack": "r1 ", "row": "1", "row ": "2"}
            old.get_model("nodes", "Node").objects.create(name=name, declared={"cpu": cpu}, labels=labels)
        for name in ("kim", "Kim"):
            old.get_model("accounts", "User").objects.create(username=name)
            document = {"name": name, "mode": "enforce", "applies_to": {"labels": {"rack": "r1 "}}}
            old.get_model("policies", "Policy").objects.create(name=name, document=document, updated_at=timezone.now())
    finally:
        MigrationExecutor(connection).migrate(executor.loader.graph.leaf_nodes())
    Reading.objects.bulk_create(Reading(node=node) for node in Node.objects.all())


@pytest.mark.slow
def test_stored_twins_open_whole_keep_their_exact_names_and_are_pointed_out(upgraded, driver, admin, api_as):
    assert [driver.show(name)["capacity"]["cpu"] for name in ("GPU-2", "gpu-2", "Gpu-2")] == [4, 8, 8]
    assert driver.show("GPU-2")["labels"] == {"rack": "r1", "row": "1", "row ": "2"}
    for user, node in (("kim", "gpu-2"), ("Kim", "GPU-2")):
        job = driver.start(cpu=1, user=user, node=node)
        assert (job["user"], job["node"]) == (user, node)
        policy = ok(driver.api.get(f"/api/v1/policies/{user}/"))
        assert (policy["name"], policy["applies_to"]) == (user, {"labels": {"rack": "r1"}})
    assert ok(upload(driver, "name,site\nGPU-2,x\ngpu-2,y\n"))["changes"]["nodes"]["changed"] == 2

    agent = api_as("robot", "agent", node="GPU-2")
    assert [agent.post(f"/api/v1/nodes/{name}/samples/", {}).status_code for name in ("GPU-2", "gpu-2")] == [200, 403]
    assert api_as("Kim").post("/api/v1/jobs/", driver.body(cpu=1, user="kim")).status_code == 403

    shown = read(admin.get("/admin/"), "duplicates")
    assert all(words in shown for words in ("GPU-2 and gpu-2", "users Kim and kim", "policies Kim and kim"))

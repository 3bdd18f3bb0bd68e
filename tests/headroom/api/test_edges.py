"""Requests at the edges of what the API takes."""

import base64
from itertools import product

import pytest
from django.db import connection
from django.db.models.signals import post_init

from nodes import inventory
from nodes.models import Node
from policies import store
from policies.models import Policy
from tests.support.api_driver import codes, complaints, ok, suggested
from tests.support.lab import build_lab
from tests.support.pages import client_as

MOST = 10**9
TEN_YEARS = 10 * 365 * 86400
TIMES = ["0001-01-01T00:00:00Z", "0001-01-01T00:00:00+14:00", "1969-12-31", "0", "99999999999999"]
TIMES += ["9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59-12:00", "2030-02-30T00:00:00Z", None]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["nodes/busy/history/", "usage/"])
def test_a_period_at_the_ends_of_the_calendar_is_answered_or_names_its_field(driver, path):
    driver.finish(build_lab(driver.api)[0])
    for start, end in product(TIMES, TIMES):
        query = {key: value for key, value in (("from", start), ("to", end)) if value}
        reply = driver.api.get(f"/api/v1/{path}", query)
        assert reply.status_code == 200 or complaints(reply).keys() <= {"from", "to"}, query


@pytest.mark.parametrize("path", ["jobs/", "nodes/", "policies/fair/revisions/"])
def test_a_made_up_cursor_gives_a_page_or_names_its_field(driver, path):
    build_lab(driver.api)
    for cursor in ("p=" + "9" * 30, "p=-" + "9" * 30, "o=" + "9" * 30, "r=1", "r=1&p=2&o=1", "p=", "p=%ED%A0%80", "é"):
        reply = driver.api.get(f"/api/v1/{path}", {"cursor": base64.b64encode(cursor.encode()).decode(), "limit": 1})
        assert reply.status_code == 200 or complaints(reply).keys() == {"cursor"}, cursor


@pytest.mark.parametrize("query", ["limit=0", "limit=-1", "limit=ten", "state=runing"])
def test_a_wrong_list_parameter_is_named(api, query):
    assert complaints(api.get(f"/api/v1/jobs/?{query}")).keys() == {query.partition("=")[0]}


def test_a_query_with_too_many_parameters_is_refused_in_the_error_shape(api):
    assert complaints(api.get("/api/v1/jobs/?" + "a=1&" * 20_001))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gpu-07.lab.example", "fe80::1", "a.json", "7", "A" * 253])
def test_a_name_works_in_every_path(driver, name):
    driver.node(name, cpu=4)
    driver.policy(name, applies_to={"nodes": [name]}, resources=[{"id": "cpu", "max": 2}])
    driver.sample(name, used={"cpu": 1})
    job = driver.start(node=name, cpu=1)
    assert driver.limits(name)["cpu"] == (0.001, 2)
    assert [each["id"] for each in ok(driver.api.get("/api/v1/jobs/", {"node": name}))["results"]] == [job["id"]]
    assert ok(driver.api.post(f"/api/v1/policies/{name}/restore/", {"revision": 1}))["revision"] == 2
    assert client_as("root", "operator").get(f"/nodes/{name}/").status_code == 200


def test_replies_sent_back_unchanged_change_nothing(driver):
    driver.node(cpu="1500m", ram="8G", disk="1B", gpu=2, reserved={"ram": "1kB"}, overcommit={"cpu": 1.1})
    driver.node("b", cpu=8, ram="4194305.1Gi", sources=[{"kind": "agent"}], reserved={"cpu": 2})
    driver.sample("b", capacity={"disk": "900G"})
    ratios = [{"id": "ram", "min": "100MB", "max": "3G"}]
    driver.policy(resources=[{"id": "cpu", "constraints": ratios}], valid_until="2040-01-01T00:00:00.5+05:30")
    for name in ("a", "b"):
        before = driver.show(name)
        assert driver.change(name, **{key: value for key, value in before.items() if key != "name"}) == before
    before = ok(driver.api.get("/api/v1/policies/p/"))
    assert ok(driver.api.put("/api/v1/policies/p/", before)) == before | {"revision": 2}
    job = driver.start(cpu=0.333, node="a")
    again = ok(driver.api.post("/api/v1/jobs/", job), 201)
    assert (again["state"], again["resources"]) == ("running", job["resources"])


@pytest.mark.parametrize("field", ["reserved", "overcommit", "overhead"])
def test_a_node_that_lost_a_resource_can_still_be_sent_back(driver, field):
    driver.node(cpu=8, fpga=2, **{field: {"fpga": 1}})
    before = driver.change(capacity={"cpu": 8})
    assert ok(driver.api.patch("/api/v1/nodes/a/", before)) == before | {"warnings": []}


def test_a_node_that_shrank_below_its_reserve_can_still_be_sent_back(driver):
    driver.node(cpu=8, reserved={"cpu": 4})
    before = driver.change(capacity={"cpu": 2})
    assert ok(driver.api.patch("/api/v1/nodes/a/", before)) == before | {"warnings": []}


@pytest.mark.slow
@pytest.mark.parametrize(
    "model, method, path, body",
    [
        (Node, "get", "/api/v1/nodes/a/", None),
        (Node, "get", "/api/v1/nodes/a/limits/", None),
        (Node, "get", "/api/v1/nodes/a/history/", None),
        (Node, "get", "/api/v1/export/ocean/?node=a", None),
        (Node, "patch", "/api/v1/nodes/a/", {"state": "draining"}),
        (Node, "delete", "/api/v1/nodes/a/", None),
        (Node, "post", "/api/v1/nodes/a/samples/", {"used": {"cpu": 1}}),
        (Node, "post", "/api/v1/nodes/a/samples/", {"capacity": {"gpu": 1}, "cards": [{"index": 0}]}),
        (Node, "post", "/nodes/a/drain/", None),
        (Policy, "get", "/api/v1/policies/p/", None),
        (Policy, "put", "/api/v1/policies/p/", {}),
        (Policy, "delete", "/api/v1/policies/p/", None),
        (Policy, "post", "/api/v1/policies/p/restore/", {"revision": 1}),
    ],
)
def test_what_is_deleted_in_the_middle_of_a_request_stays_deleted(driver, model, method, path, body):
    driver.node(cpu=8, sources=[{"kind": "agent"}])
    driver.policy()

    def delete(instance, **_):
        post_init.disconnect(delete, model)
        inventory.remove_node(node=instance) if model is Node else store.remove_policy(policy=instance)

    client = driver.api if path.startswith("/api/") else client_as("root", "operator")
    post_init.connect(delete, model)
    reply = getattr(client, method)(path, body)
    assert reply.status_code in (200, 302, 404, 409), reply.text
    assert not model.objects.exists()
    connection.check_constraints()


@pytest.mark.slow
def test_the_largest_amounts_add_up_exactly(driver):
    """Ten such nodes hold more bytes than 64 bits can count."""
    most = {"cpu": MOST, "ram": MOST, "disk": MOST}
    for number in range(10):
        driver.node(f"n{number}", **most, gpu=1024 if number == 0 else 0, overcommit={"ram": 1000}, overhead={"ram": 0})
    driver.policy(
        resources=[{"id": "cpu", "constraints": [{"id": "ram", "max": MOST}]}],
        quotas=[{"per": per, "resources": {"ram": "100%"}} for per in ("user", "fleet", "node", "user_on_node")],
        job_limits=[{"per": "node", "count": "cpu", "max": MOST, "per_processor": True}],
        lending={"mid": {"unallocated_percent": 100}, "batch": {}, "warm_up": 0},
    )
    driver.policy("keep", keep_per_idle_gpu={"ram": 10**6})
    jobs = [driver.start(**most, duration=TEN_YEARS, lease=TEN_YEARS) for _ in range(9)]
    jobs.append(driver.start(**most, gpu=1024, duration=TEN_YEARS))
    assert len({job["node"] for job in jobs}) == 10
    driver.sample("n1", used=most)
    waiter = driver.enqueue(cpu=1, ram="1B")
    assert "no_room" in codes(waiter)
    driver.wait(3600)
    assert {row["resource"]: row["allocated_hours"] for row in ok(driver.api.get("/api/v1/usage/"))}["ram"] == 10 * MOST
    pages = client_as("root", "operator")
    assert {pages.get(path).status_code for path in ("/", "/nodes/n0/", "/limits/", "/jobs/", "/usage/")} == {200}
    assert driver.api.get("/metrics").status_code == 200
    driver.finish(jobs[0])
    assert driver.states(waiter) == ["running"]
    batch = ok(driver.api.post("/api/v1/job-batches/", {"jobs": [{"resources": most}, {"resources": {"cpu": 1}}]}), 201)
    assert [job["state"] for job in batch["jobs"]] == ["queued", "running"]


def test_steps_whose_common_multiple_is_enormous_refuse_every_job(driver):
    driver.node(cpu=64, ram=256, gpu=4)
    for number, step in enumerate((999_999_937, 999_999_929, 999_999_893)):
        driver.policy(f"p{number}", resources=[{"id": name, "step": step} for name in ("cpu", "ram", "gpu")])
    assert driver.check(cpu=1)["verdict"] == driver.check(ram=1)["verdict"] == "refused"
    assert driver.show()["stranded_gpus"] == 4
    assert driver.limits()["cpu"] == (None, None)


def test_the_largest_policy_is_judged_like_any_other(driver):
    """Each of 16 resources caps every other, so a search that tried doing without each would take minutes."""
    names = ["cpu", "ram", "disk", "gpu", *(f"r{number}" for number in range(12))]
    driver.node(**dict.fromkeys(names, 64) | {"gpu": 8})
    bounds = ({"max": 40}, {"max": 50, "per_unit": False})
    rules = [{"id": a, "constraints": [{"id": b} | each for b in names if b != a for each in bounds]} for a in names]
    rules[3]["constraints"][0]["min"] = 10
    quotas = [{"per": "user", "resources": dict.fromkeys(names, 1000 + number)} for number in range(32)]
    driver.policy(resources=rules, quotas=quotas, job_limits=[{"per": "node", "max": 100 + n} for n in range(32)])
    assert driver.show()["stranded_gpus"] == 1.6
    assert driver.limits()["gpu"] == (0, 5)
    assert suggested(driver.check(cpu=1, ram=45)) == {
        "closest": {"cpu": 2, "ram": 45},
        "enlarged": {"cpu": 1.125, "ram": 45},
        "trimmed": {"cpu": 1, "ram": 40},
    }


@pytest.mark.parametrize("path", ["jobs/", "nodes/a/limits/", "export/nodes.json", "usage/"])
def test_a_blank_parameter_is_one_left_out(driver, path):
    driver.node(cpu=4)
    driver.start(cpu=1)
    blank = dict.fromkeys(["state", "user", "node", "app", "tier", "from", "to", "by", "limit", "cursor"], "")
    assert ok(driver.api.get(f"/api/v1/{path}", blank)) == ok(driver.api.get(f"/api/v1/{path}"))


def test_a_heartbeat_may_know_no_use_but_not_misspell_it(driver):
    driver.node(cpu=4)
    job = driver.start(cpu=1)
    assert ok(driver.act(job, "heartbeat", used=job["used"]))["used"] is None
    assert "“cpu”" in complaints(driver.act(job, "heartbeat", used={"cpus": 1}))["used.cpus"]


def test_an_unknown_sku_is_not_met_with_a_thousandth_of_a_core(driver):
    driver.node(cpu=4)
    assert {each["cpu"] for each in suggested(driver.check(sku="lihgt")).values()} == {1}

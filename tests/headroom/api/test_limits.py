"""The limits in the manual are the real ones, and a server with little memory to spare enforces them."""

import json
import re
import resource
from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support import ROOT
from tests.support.api_driver import complaints
from tests.support.server import serving

MIB = 2**20
PAGE = (ROOT / "docs/reference/settings.md").read_text()
STATED = {what: int(most.replace(",", "")) for what, most in re.findall(r"^\| ([^|]+) \| ([\d,]+) \|$", PAGE, re.M)}


def names(count):
    return [f"x{number}" for number in range(count)]


def node(**fields):
    return "nodes/", {"name": "b"} | fields


def policy(**fields):
    return "policy-preview/", {"name": "p"} | fields


def constraints(count):
    return [{"id": name, "max": 1} for name in names(count)]


def processes(count):
    return [{"pid": pid, "user": "ann", "name": "python"} for pid in range(1, count + 1)]


LISTS = {
    "Resources in a request, a capacity or a sample": lambda n: node(capacity=dict.fromkeys(names(n), 1)),
    "Labels of a node": lambda n: node(labels=dict.fromkeys(names(n), "")),
    "Sources of a node": lambda n: node(sources=[{"kind": "agent"}] * n),
    "Cards of a node": lambda n: node(capacity={"gpu": n}),
    "Labels that a job or a policy selects by": lambda n: ("check/", {"labels": dict.fromkeys(names(n), "")}),
    "Values of one such label": lambda n: ("check/", {"labels": {"rack": names(n)}}),
    "Values of all a job's labels": lambda n: ("check/", {"labels": {k: names((n + k) // 3) for k in range(3)}}),
    "GPU models that a job names": lambda n: ("check/", {"gpu_model": names(n)}),
    "Processes on a card": lambda n: ("nodes/g/samples/", {"cards": [{"index": 0, "processes": processes(n)}]}),
    "Jobs in a batch": lambda n: ("job-batches/", {"jobs": [{"node": "none"}] * n}),
    "Samples in a request": lambda n: ("nodes/a/samples/", [{}] * n),
    "Resources with size rules in a policy": lambda n: policy(resources=constraints(n)),
    "Constraints under one resource": lambda n: policy(resources=[{"id": "cpu", "constraints": constraints(n)}]),
    "SKUs in a policy": lambda n: policy(skus={name: {"cpu": 1} for name in names(n)}),
    "Quotas in a policy": lambda n: policy(quotas=[{"per": "user", "resources": {"cpu": 1}}] * n),
    "Job limits in a policy": lambda n: policy(job_limits=[{"per": "user", "max": 1}] * n),
    "Nodes, apps, users or groups in a policy's scope, each": lambda n: policy(applies_to={"users": names(n)}),
}


@pytest.mark.slow
@pytest.mark.parametrize("what", STATED | LISTS)
def test_a_list_may_be_as_long_as_the_manual_says_and_no_longer(driver, what):
    driver.node(**dict.fromkeys(names(32), 1))
    driver.node("g", gpu=1)

    def send(length):
        path, body = LISTS[what](length)
        return driver.api.post(f"/api/v1/{path}", body)

    (complaint,) = complaints(send(STATED[what] + 1)).values()
    assert str(STATED[what]) in complaint.replace(",", "")
    assert send(STATED[what]).status_code in (200, 201)


@pytest.mark.slow
def test_a_node_takes_a_hundred_maintenance_windows_and_no_more(driver):
    driver.node(cpu=8)

    def add(day):
        start = timezone.now() + timedelta(days=day)
        return driver.api.post("/api/v1/nodes/a/maintenance/", {"from": start, "to": start + timedelta(hours=1)})

    assert {add(day).status_code for day in range(1, 101)} == {201}
    assert "100 maintenance windows" in str(complaints(add(101)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux can cap a running process.")
def test_a_server_under_a_memory_cap_refuses_what_is_past_the_limits():
    with serving("--workers", "1", HEADROOM_REQUESTS_PER_SECOND="5") as server:
        api = server.client(server.token())
        assert api.post("nodes/", json={"name": "a", "capacity": {"cpu": 1}}).status_code == 201
        family = server.family()
        for process in family:
            most = process.memory_info().data + 256 * MIB
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (most, most))

        def refusal(path, body):
            body = json.dumps(body, separators=(",", ":")) if isinstance(body, dict | list) else body
            reply = api.post(path, content=body, headers={"Content-Type": "application/json"})
            return reply.status_code, reply.json()["errors"][0]["code"]

        assert refusal("check/", b" " * (8 * MIB + 1)) == (413, "too_large")
        assert refusal("check/", (b" " * MIB for _ in range(9))) == (413, "too_large")
        assert refusal("check/", b"[" * 400_000) == (400, "too_deep")
        assert refusal("check/", b"[" + b"{}," * 2_700_000 + b"{}]") == (400, "too_large")
        assert refusal("job-batches/", {"jobs": [{}] * 240_000}) == (400, "max_length")
        assert refusal("policies/", {"name": "p", "resources": [{}] * 240_000}) == (400, "max_length")
        assert refusal("nodes/a/samples/", [{"cards": [1] * 240}] * 2000) == (400, "invalid")
        assert refusal("import/nodes/", b"name\n" + b"a\n" * (7 * MIB))[0] == 400
        assert any(api.get("jobs/").status_code == 429 for _ in range(1000))
        assert all(process.is_running() for process in family) and "MemoryError" not in server.log.read_text()


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="Only Linux gives freed memory back at once.")
def test_large_bodies_do_not_pile_up_in_a_web_process():
    with serving("--workers", "1") as server:
        api = server.client(server.token())
        capacity = {name.ljust(30, "x"): 1 for name in names(32)}
        for name in names(200):
            api.post("nodes/", json={"name": name.ljust(60, "x"), "capacity": capacity}).raise_for_status()
        web = server.web_processes()

        def growth(send):
            """Of 30 requests, once a few have been answered."""
            sizes = []
            for _ in range(35):
                send()
                sizes.append(sum(process.memory_info().rss for process in web))
            return max(sizes) - sizes[4]

        reply = len(api.get("export/nodes.json").content)
        assert reply > MIB
        assert growth(lambda: api.get("export/nodes.json").raise_for_status()) < 10 * reply
        assert growth(lambda: api.post("check/", json={"name": "x" * 4 * MIB})) < 10 * 4 * MIB

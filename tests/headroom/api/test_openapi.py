"""Whatever is sent, the reply is no 500 and matches the OpenAPI document.

No worker runs, so no generated source is ever fetched. FUZZ_DEPTH=10 tries ten times as much.
"""

import copy
import gzip
import json
import os
import random
from collections import Counter

import pytest
import schemathesis
from django.test.client import ClientHandler
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from headroom.accounts.tokens import issue_token
from headroom.accounts.users import ensure_user
from headroom.api.schema import document
from integrations.kubernetes.manifests import webhook_secret
from policies.presets import PRESETS
from tests.support.lab import build_lab

DEPTH = int(os.environ.get("FUZZ_DEPTH", "1"))
CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]
OPERATIONS = [f"{method.upper()} {path}" for path, methods in document()["paths"].items() for method in methods]

ORDER = {
    "resources": {"cpu": 4, "ram": "4Gi", "gpu": 1},
    "name": "train",
    "app": "torch",
    "tier": "prod",
    "node": "busy",
    "labels": {"gpu-model": ["A100"]},
    "duration": 3600,
    "lease": 60,
    "queue": True,
    "user": "bob",
}
NODE = {
    "name": "busy",
    "capacity": {"cpu": 32, "ram": 256, "gpu": 4},
    "reserved": {"cpu": 2, "gpu": 0},
    "overcommit": {"cpu": 2, "ram": 1},
    "overhead": {"ram": 0.7},
    "labels": {"gpu-model": "A100"},
    "state": "open",
    "sources": [{"kind": "agent"}],
}
POLICY = {
    "name": "fair",
    "mode": "enforce",
    "applies_to": {"nodes": ["busy"], "labels": {"gpu-model": "A100"}},
    "except": {"users": ["zelda"]},
    "resources": [
        {"id": "cpu", "min": 1, "max": 16, "default": 2, "step": 1, "constraints": [{"id": "ram", "min": 1, "max": 3}]},
        {"id": "ram", "min_real": 2.3},
        {"id": "gpu", "max": 4, "constraints": [{"id": "cpu", "min": 2, "per_unit": False}]},
    ],
    "keep_per_idle_gpu": {"cpu": 2, "ram": 4},
    "max_duration": 86400,
    "max_queued": 100,
    "valid_until": "2040-01-01T00:00:00Z",
    "skus": {"light": {"cpu": 2, "ram": 4, "gpu": 1}},
    "job_limits": [{"per": "node", "count": "cpu", "max": 2, "per_processor": True}],
    "quotas": [{"per": "user", "resources": {"gpu": 4, "ram": "50%"}}],
    "lending": {"mid": {"threshold_percent": 100}, "batch": {"threshold_percent": {"cpu": 60}}, "warm_up": 0},
}
SAMPLE = {
    "at": "2030-01-01T00:00:00Z",
    "used": {"cpu": 3.5, "ram": 8},
    "capacity": {"disk": 900},
    "cards": [{"index": 0, "uuid": "GPU-5fd4c2a1", "util": 0.93, "memory": 61.5}],
}
CONTAINER = {"name": "main", "resources": {"requests": {"cpu": "500m"}, "limits": {"nvidia.com/gpu": "1"}}}
POD = {"metadata": {"name": "p", "labels": {"a": "b"}}, "spec": {"containers": [CONTAINER], "nodeSelector": {"a": "b"}}}
REVIEW = {"uid": "1", "kind": {"group": "", "kind": "Pod"}, "operation": "CREATE", "namespace": "ml", "object": POD}
GOOD = {
    "POST /api/v1/kubernetes/admission/{secret}": {"kind": "AdmissionReview", "request": REVIEW},
    "POST /api/v1/check/": ORDER,
    "POST /api/v1/jobs/": ORDER,
    "POST /api/v1/job-batches/": {
        "jobs": [{"resources": {"cpu": 1, "ram": 1}, "duration": 60}],
        "all_or_nothing": True,
    },
    "POST /api/v1/jobs/{id}/extend/": {"duration": 60},
    "POST /api/v1/jobs/{id}/heartbeat/": {"used": {"cpu": 1, "ram": 1}},
    "PATCH /api/v1/nodes/{name}/": NODE,
    "POST /api/v1/nodes/{name}/samples/": SAMPLE,
    "POST /api/v1/nodes/{name}/maintenance/": {"from": "2030-01-02T09:00:00Z", "to": "2030-01-02T12:00:00Z"},
    "PUT /api/v1/policies/{name}/": POLICY,
    "POST /api/v1/policies/{name}/restore/": {"revision": 1},
    "POST /api/v1/policy-preview/": POLICY,
    "POST /api/v1/presets/{name}/": {"mode": "warn"},
}
ODD = [None, True, [], {}, [[]], "", "é", -1, 0, 1e-9, 0.001, 10**9, 2**63 - 1, 1e308, "1B", "NaN"]
ODD += ["0001-01-01T00:00:00+14:00", "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"]


@schemathesis.serializer("application/gzip")
def gzipped_json(context, value):
    return gzip.compress(value if isinstance(value, bytes) else json.dumps(value, default=repr).encode())


@pytest.fixture(scope="module")
def schema():
    handler = ClientHandler()  # Unlike the real one, it leaves open the connection that holds the test's transaction.

    def application(environ, start_response):
        reply = handler(environ)
        start_response(f"{reply.status_code} {reply.reason_phrase}", list(reply.items()))
        return [reply.getvalue()]

    loaded = schemathesis.openapi.from_dict(copy.deepcopy(document()))
    loaded.app = application
    return loaded


class Lab:
    def __init__(self, driver, schema):
        self.driver, self.schema, self.jobs = driver, schema, [job["id"] for job in build_lab(driver.api)]
        self.token = issue_token(user=ensure_user(name="root"), role="operator")

    def operation(self, label):
        method, path = label.split()
        return self.schema[path][method]

    def paths(self, label):
        """Path parameters that name something real."""
        if "{secret}" in label:
            return [{"secret": webhook_secret()}]
        if "/maintenance/{id}" in label:
            return [{"name": "busy", "id": 1}]
        if "{id}" in label:
            return [{"id": pk} for pk in self.jobs]
        if "/presets/{name}" in label:
            return [{"name": name} for name in PRESETS]
        names = ["fair", "lend"] if "/policies/" in label else ["busy", "lopsided", "silent"]
        return [{"name": name} for name in names] if "{name}" in label else []

    def send(self, case):
        return case.call_and_validate(headers={"Authorization": f"Bearer {self.token}"}, checks=CHECKS)


@pytest.fixture
def lab(driver, schema):
    return Lab(driver, schema)


@pytest.mark.slow
def test_generated_requests_get_documented_replies(lab, subtests):
    statuses = Counter()
    for label in sorted(OPERATIONS, key=lambda label: label.startswith("DELETE")):
        with subtests.test(operation=label):
            statuses += generate(lab, label)
    assert statuses[200] > statuses.total() / 5, "Too few requests got past the first checks."


@pytest.mark.slow
def test_the_documents_examples_are_accepted(lab):
    tried = 0
    for label in OPERATIONS:
        method, path = label.split()
        content = document()["paths"][path][method.lower()].get("requestBody", {}).get("content", {})
        name = content.get("application/json", {}).get("schema", {}).get("$ref", "").rpartition("/")[2]
        if body := document()["components"]["schemas"].get(name, {}).get("example"):
            body = body | {"name": "fair"} if method == "PUT" else body
            parameters = next(iter(lab.paths(label)), None)
            case = lab.operation(label).Case(path_parameters=parameters, body=body, media_type="application/json")
            assert lab.send(case).status_code < 300, label
            tried += 1
    assert tried >= 11


def test_a_reply_off_its_schema_would_be_noticed(lab):
    wrong = copy.deepcopy(document())
    wrong["components"]["schemas"]["Card"]["properties"]["index"] = {"type": "string"}
    lab.schema, application = schemathesis.openapi.from_dict(wrong), lab.schema.app
    lab.schema.app = application
    with pytest.raises(FailureGroup):
        lab.send(lab.operation("GET /api/v1/nodes/").Case())


def generate(lab, label):
    operation, real = lab.operation(label), lab.paths(label)

    @settings(max_examples=6 * DEPTH, phases=[Phase.generate], database=None)
    @given(
        st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode),
        st.sampled_from([*real, *real, None]),
    )
    def send(case, path):
        case.path_parameters = path or case.path_parameters
        statuses[lab.send(case).status_code] += 1

    statuses = Counter()
    send()
    return statuses


def variants(good):
    """The document with one value, at any depth, replaced by an odd one."""
    yield from ODD
    if isinstance(good, dict):
        yield from (good | {key: odd} for key in good for odd in variants(good[key]))
    elif isinstance(good, list):
        yield from ([*good[:at], odd, *good[at + 1 :]] for at in range(len(good)) for odd in variants(good[at]))


@pytest.mark.slow
@pytest.mark.parametrize("label", GOOD)
def test_a_good_body_with_one_odd_value_gets_a_documented_reply(lab, label, subtests):
    """Generated bodies seldom pass validation. These reach the engine, which then has to live with what it took."""

    def send(label, **body):
        case = lab.operation(label).Case(path_parameters=next(iter(lab.paths(label)), None), **body)
        return lab.send(case).status_code

    assert send(label, body=GOOD[label], media_type="application/json") < 300
    bodies = list(variants(GOOD[label]))
    random.Random(0).shuffle(bodies)
    for body in bodies[: 25 * DEPTH]:
        with subtests.test():
            if send(label, body=body, media_type="application/json") < 300 and "check" not in label:
                lab.driver.wait()
                assert send("GET /api/v1/nodes/{name}/") == send("GET /api/v1/nodes/{name}/limits/") == 200
                assert send("POST /api/v1/check/", body=ORDER, media_type="application/json") == 200

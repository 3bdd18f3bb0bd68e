import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.common import units
from integrations.imports.contents import read_file
from integrations.imports.plan import validate
from integrations.ocean.export import export
from integrations.registry import IMPORTERS
from nodes.records import NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import violations
from policies.rules.policy import Ruleset
from policies.serializers import PolicySerializer
from tests.support.imports import noted

URL = "/api/v1/export/ocean/"


@pytest.fixture
def exported(api):
    """Adds policies to a node of 32 CPUs, 128 GiB and 2 GPUs, and exports it."""
    capacity = {"cpu": 32, "ram": 128, "gpu": 2}
    api.post("/api/v1/nodes/", {"name": "a", "capacity": capacity, "overhead": {"ram": 0.5}})

    def under(*documents, **query):
        for number, document in enumerate(documents):
            assert api.post("/api/v1/policies/", {"name": f"p{number}"} | document).status_code == 201
        reply = api.get(URL, {"node": "a"} | query).json()
        return reply | {entry["id"]: entry for entry in reply["resources"]}

    return under


@pytest.mark.slow
def test_several_policies_merge_into_their_tightest_bounds(exported):
    reply = exported(
        {"resources": [{"id": "cpu", "max": 8, "constraints": [{"id": "ram", "min": 1, "max": 4}]}]},
        {"resources": [{"id": "cpu", "max": 16, "constraints": [{"id": "ram", "max": 3}]}]},
        {"resources": [{"id": "ram", "min_real": 2}], "quotas": [{"per": "node", "resources": {"cpu": "50%"}}]},
        {"resources": [{"id": "cpu", "max": 1}], "applies_to": {"nodes": ["b"]}},
    )
    ratio = [{"id": "ram", "min": 1, "max": 3}]
    assert reply["cpu"] == {"id": "cpu", "type": "cpu", "total": 16, "max": 8, "constraints": ratio}
    assert (reply["ram"]["min"], reply["gpu"]["total"]) == (2.5, 2)


def test_each_field_that_ocean_cannot_express_is_named(exported):
    document = {
        "keep_per_idle_gpu": {"cpu": 2},
        "max_duration": 60,
        "max_queued": 0,
        "valid_until": "2999-01-01T00:00:00Z",
        "skus": {"one": {"cpu": 1}},
        "skus_only": True,
        "job_limits": [{"per": "node", "max": 3}],
        "quotas": [{"per": "user", "resources": {"gpu": 1}}],
        "lending": {"mid": {}},
        "except": {"users": ["root"]},
    }
    reply = exported(document | {"resources": [{"id": "cpu", "step": 1, "default": 1}]})
    assert [field for field in (*document, "step", "default") if not noted(reply, "p0", field)] == []


def test_policies_that_do_not_bind_every_job_are_left_out_with_a_note(exported):
    rule = {"resources": [{"id": "cpu", "max": 2}]}
    reply = exported(rule | {"mode": "warn"}, rule | {"applies_to": {"apps": ["fold"]}}, rule | {"mode": "off"})
    assert "max" not in reply["cpu"]
    assert noted(reply, "p0", "mode")
    assert noted(reply, "p1", "applies_to.apps")
    assert exported(app="fold")["cpu"]["max"] == 2


def test_a_ban_survives_oceans_reading_of_zero(exported):
    reply = exported({"resources": [{"id": "gpu", "max": 0}, {"id": "ram", "max": 0}]})
    assert (reply["gpu"]["total"], reply["gpu"]["max"], reply["ram"]["max"]) == (0, 0, 0.001)
    assert noted(reply, "max: 0 for ram")


def test_what_ocean_demands_or_drops_at_start_is_noted(exported):
    reply = exported({"resources": [{"id": name, "constraints": [{"id": "ram", "max": 8}]} for name in ("cpu", "gpu")]})
    assert reply["disk"]["total"] == 1 and noted(reply, "demands a disk")
    assert noted(reply, "drops the constraints on cpu") and not noted(reply, "drops the constraints on gpu")


def test_the_export_needs_a_known_node(api):
    assert api.get(URL).json()["errors"][0]["attr"] == "node"
    assert api.get(URL, {"node": "nowhere"}).status_code == 404


def test_the_export_imported_for_a_twin_gives_the_same_verdicts(exported, api, send):
    constraints = [{"id": "cpu", "min": 2, "max": 4}, {"id": "ram", "min": 8, "per_unit": False}]
    exported({"applies_to": {"nodes": ["a"]}, "resources": [{"id": "gpu", "constraints": constraints}]})
    api.post("/api/v1/nodes/", {"name": "twin", "capacity": {"cpu": 32, "ram": 128, "gpu": 2}})
    send("ocean", api.get(URL, {"node": "a"}).content, node="twin")

    def verdicts(node):
        requests = [{"cpu": cpu, "ram": ram, "gpu": 2} for cpu in (3, 4, 9) for ram in (7, 8)]
        return [api.post("/api/v1/check/", {"node": node, "resources": each}).json()["verdict"] for each in requests]

    assert verdicts("a") == verdicts("twin") == ["refused"] * 3 + ["fits"] + ["refused"] * 2


AMOUNTS = st.sampled_from([0, 0.5, 1, 2, 3, 4, 8, 10**8])
NAMES = st.sampled_from(units.STANDARD)


@st.composite
def bounds(draw):
    low, high = sorted(draw(st.tuples(st.sampled_from([0, 0.1, 0.5, 1, 2]), AMOUNTS)))
    return draw(st.sampled_from([{"min": low}, {"max": high}, {"min": low, "max": high}]))


@st.composite
def policies(draw):
    resources = []
    for name in draw(st.lists(NAMES, unique=True, max_size=3)):
        targets = draw(st.lists(st.tuples(NAMES, st.booleans()), unique=True, max_size=2))
        constraints = [{"id": to, "per_unit": ratio} | draw(bounds()) for to, ratio in targets if to != name]
        real = draw(st.sampled_from([{}, {}, {"min_real": 1}]))
        resources.append({"id": name, "constraints": constraints} | real | draw(bounds() | st.just({})))
    quotas = draw(st.sampled_from([[], [], [{"per": "node", "resources": {"cpu": "50%", "gpu": 1}}]]))
    return PolicySerializer().run_validation({"name": "p", "resources": resources, "quotas": quotas})


def legal(host, documents, requests):
    rulesets = [ruleset for document in documents if (ruleset := Ruleset.read(document)).in_force(0)]
    terms = EffectivePolicy(rulesets, host.overhead)
    left = [(cap, cap.limit(host.allocatable, host.capacity)) for cap in terms.quotas]
    rules = terms.room(host.allocatable, left=left).restrict(terms.region).rules
    return [request for request in requests if not violations(rules, request)]


REQUESTS = [
    {name: units.parse(name, amount) for name, amount in zip(units.STANDARD, (cpu, ram, disk, gpu), strict=True)}
    for cpu in (0.5, 1, 2, 5)
    for ram in (0, 1, 1.25, 3, 8)
    for disk in (0, 2, 8)
    for gpu in (0, 0.5, 1, 2)
]


@pytest.mark.slow
@settings(max_examples=100)
@given(documents=st.lists(policies(), min_size=1, max_size=3), gpus=st.sampled_from([{}, {"gpu": 2000}]))
def test_importing_any_export_gives_the_same_verdicts(documents, gpus):
    size = {"cpu": 8000, "ram": 16 * units.GIB, "disk": 16 * units.GIB} | gpus
    host = NodeSpec(1, "a", size, size, overhead={"ram": units.GIB // 4})
    file = json.dumps({"resources": export(host, documents, app="", now=0).resources}).encode()
    imported = validate(read_file(IMPORTERS["ocean"], file)).policies
    assert legal(host, imported, REQUESTS) == legal(host, documents, REQUESTS)

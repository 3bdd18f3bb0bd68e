from datetime import UTC, datetime

import pytest

from headroom.api.proposals import (
    AddedServerSerializer,
    ProposalSerializer,
    PurchaseSerializer,
    TriedPoliciesSerializer,
)
from jobs.replays import runs
from tests.support.api_driver import ok
from tests.support.past_jobs import daily, history, job, sheet

JOBS = daily([job("prep", 8, 6, cpu=32, ram=64)] * 3 + [job("train", 9, 4, cpu=4, ram=32, gpu=1)] * 8)
PAST = history(JOBS)
PERIOD = {key: datetime.fromtimestamp(at, UTC).isoformat() for key, at in (("from", PAST.start), ("to", PAST.end))}


@pytest.fixture
def api(api_as):
    client = api_as("root", "operator")
    for name, gpu in (("a", 4), ("b", 4), ("c", 0)):
        node = {"name": name, "capacity": {"cpu": 32, "ram": 256, "gpu": gpu}}
        ok(client.post("/api/v1/nodes/", node, format="json"), 201)
    ok(client.post("/api/v1/import/jobs/", sheet(JOBS), content_type="text/csv"))
    return client


def result(api, route):
    run = ok(api.post(f"/api/v1/{route}/", PERIOD, format="json"), 202)
    runs.run_waiting(in_child=False)
    return ok(api.get(f"/api/v1/{route}/{run['id']}/"))


@pytest.mark.slow
def test_a_proposal_can_be_saved_as_it_is_and_then_nothing_more_is_proposed(api):
    ok(api.post("/api/v1/policies/", {"name": "keep-cpu-per-idle-gpu", "mode": "off"}, format="json"), 201)
    done = result(api, "proposals")
    assert done.keys() == ProposalSerializer().fields.keys()
    assert done["candidates"][0].keys() == TriedPoliciesSerializer().fields.keys()
    (policy,) = done["policies"]
    saved = ok(api.post("/api/v1/policies/", policy, format="json"), 201)
    assert (saved["mode"], saved["warnings"]) == ("enforce", [])
    assert result(api, "proposals")["policies"] == []


@pytest.mark.slow
def test_a_purchase_ranks_each_kind_of_node(api):
    done = result(api, "purchases")
    assert done.keys() == PurchaseSerializer().fields.keys()
    assert done["servers"][0].keys() == AddedServerSerializer().fields.keys()
    assert sorted(server["like"] for server in done["servers"]) == ["a", "c"]


@pytest.mark.parametrize("route", ["proposals", "purchases"])
def test_they_take_only_a_period(api, route):
    reply = api.post(f"/api/v1/{route}/", PERIOD | {"policies": []}, format="json")
    assert [error["attr"] for error in ok(reply, 400)["errors"]] == ["policies"]


@pytest.mark.parametrize("route", ["replays", "proposals", "purchases"])
def test_jobs_without_nodes_are_not_said_to_need_nothing(api_as, route):
    client = api_as("root", "operator")
    ok(client.post("/api/v1/import/jobs/", sheet(JOBS), content_type="text/csv"))
    reply = client.post(f"/api/v1/{route}/", PERIOD, format="json")
    assert [error["code"] for error in ok(reply, 400)["errors"]] == ["no_nodes"]

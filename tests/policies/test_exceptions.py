from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from headroom.accounts.users import save_user
from jobs.scheduler import Decision, Fleet, ResourceRequest, Verdict
from nodes.records import NodeSpec
from policies import store
from policies.models import Policy
from policies.rules.policy import Ruleset
from tests.support.api_driver import codes, complaints, ok

ANN = {"users": ["ann"]}


def gpus(most, per="user"):
    return [{"per": per, "resources": {"gpu": most}}]


def in_hours(hours):
    return (timezone.now() + timedelta(hours=hours)).isoformat()


@pytest.fixture
def lab(driver):
    driver.node("a", cpu=32, gpu=8)
    driver.node("b", cpu=32, gpu=8)
    driver.policy("base", quotas=gpus(2), resources=[{"id": "cpu", "max": 8}])
    return driver


def most_gpus(driver, **job):
    return max(gpu for gpu in range(9) if driver.check(cpu=1, gpu=gpu, **job)["verdict"] == "fits")


def warnings(policy):
    return [warning["code"] for warning in policy["warnings"]]


@pytest.mark.slow
def test_an_exception_replaces_one_rule_for_its_user_until_it_lapses(lab):
    granted = lab.policy("more", relaxes="BASE", applies_to=ANN, quotas=gpus(6), valid_until=in_hours(1))
    assert (granted["relaxes"], warnings(granted)) == ("base", [])
    assert (most_gpus(lab), most_gpus(lab, user="bob")) == (6, 2)
    assert codes(lab.check(cpu=9)) == {"above_max"}
    lab.start(cpu=1, gpu=5)
    lab.wait(3601)
    (reason,) = lab.check(cpu=1, gpu=1)["reasons"]
    assert (reason["policy"], "5 already taken" in reason["message"]) == ("base", True)


def test_granting_starts_the_job_that_waited_and_so_does_a_later_release(lab):
    first = lab.start(cpu=1, gpu=2)
    second, third = lab.enqueue(cpu=1, gpu=2), lab.enqueue(cpu=1, gpu=2)
    lab.policy("more", relaxes="base", applies_to=ANN, quotas=gpus(4))
    lab.wait(5)
    assert lab.states(second, third) == ["running", "queued"]
    lab.finish(first)
    assert lab.states(third) == ["running"]


@pytest.mark.slow
def test_an_exception_on_one_node_counts_the_jobs_elsewhere_and_leaves_other_nodes_bound(lab):
    lab.start(cpu=1, gpu=1, node="b")
    lab.policy("more", relaxes="base", applies_to=ANN | {"nodes": ["a"]}, quotas=gpus(6))
    assert (most_gpus(lab, node="a"), most_gpus(lab, node="b")) == (5, 1)
    assert lab.start(cpu=1, gpu=5)["node"] == "a"


@pytest.mark.slow
def test_an_exception_to_a_shared_quota_counts_everybodys_jobs(driver):
    driver.node(cpu=32, gpu=8)
    for name in ("ann", "bob"):
        save_user(name=name, role="submitter", groups=["vision"])
    driver.policy("base", quotas=gpus(3, "group"))
    driver.policy("more", relaxes="base", applies_to=ANN, quotas=gpus(5, "group"))
    driver.start(cpu=1, gpu=2, user="bob")
    assert (most_gpus(driver), most_gpus(driver, user="bob")) == (3, 1)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["warn", "off"])
def test_an_exception_that_is_not_enforced_relaxes_nothing(lab, mode):
    lab.policy("more", relaxes="base", mode=mode, quotas=gpus(6))
    assert most_gpus(lab) == 2


def test_of_two_exceptions_the_stricter_holds_unless_one_relaxes_the_other(lab):
    lab.policy("team", relaxes="base", quotas=gpus(4))
    assert warnings(lab.policy("more", relaxes="base", applies_to=ANN, quotas=gpus(6))) == ["two_exceptions"]
    assert most_gpus(lab) == 4
    lab.replace("more", relaxes="team", applies_to=ANN, quotas=gpus(6))
    assert (most_gpus(lab), most_gpus(lab, user="bob")) == (6, 4)


def test_a_raised_minimum_is_no_clash_with_the_maximum_that_it_relaxes(lab):
    assert warnings(lab.policy("big", relaxes="base", resources=[{"id": "cpu", "min": 10, "max": 20}])) == []
    assert lab.limits()["cpu"] == (10, 20)
    exported = ok(lab.api.get("/api/v1/export/ocean/", {"node": "a"}))["resources"]
    assert (exported[0]["min"], exported[0]["max"]) == (10, 20)


def test_a_resized_sku_is_allowed_where_only_skus_are(driver):
    driver.node(cpu=32)
    driver.policy("menu", skus={"small": {"cpu": 2}}, skus_only=True)
    driver.policy("more", relaxes="menu", applies_to=ANN, skus={"small": {"cpu": 4}})
    answer = driver.check(sku="small")
    assert (answer["verdict"], answer["resources"]) == ("fits", {"cpu": 4})


def test_max_queued_and_max_duration_are_relaxed_apart(driver):
    driver.node(cpu=1)
    driver.policy("base", max_queued=1, max_duration=60)
    driver.policy("longer", relaxes="base", applies_to=ANN, max_duration=600)
    assert driver.start(cpu=1)["duration"] == 600
    driver.enqueue(cpu=1)
    assert "queue_full" in codes(ok(driver.submit(cpu=1, queue=True), 409))


@pytest.mark.slow
def test_a_policy_that_relaxes_itself_a_missing_one_or_a_mirrored_one_is_told_why(lab):
    store.add_policy(document={"name": "read", "mode": "enforce"}, author="", now=timezone.now(), origin="Ocean")
    lab.policy("more", relaxes="base", quotas=gpus(4))

    def complaint(name, relaxes):
        document = {"name": name, "relaxes": relaxes}
        if name == "base":
            return complaints(lab.api.put("/api/v1/policies/base/", document))["relaxes"]
        return complaints(lab.api.post("/api/v1/policies/", document))["relaxes"]

    assert complaint("x", "X") == "A policy cannot relax itself. Name another one."
    assert complaint("x", "bsae") == "There is no policy named “bsae” to relax. Did you mean “base”?"
    assert "read is mirrored from Ocean" in complaint("x", "read")
    assert "this one would relax more, which relaxes base" in complaint("base", "more")


def test_deleting_the_relaxed_policy_warns_and_a_mirror_of_its_name_is_not_relaxed(lab):
    lab.policy("more", relaxes="base", quotas=gpus(6))
    deleted = ok(lab.api.delete("/api/v1/policies/base/"))
    assert "base is relaxed by policy more" in deleted["warnings"][0]["message"]
    assert warnings(lab.replace("more", relaxes="base", quotas=gpus(5))) == ["relaxes_nothing"]
    mirrored = {"name": "base", "mode": "enforce", "quotas": gpus(1)}
    store.add_policy(document=mirrored, author="", now=timezone.now(), origin="Ocean")
    assert most_gpus(lab) == 1


def test_a_preview_counts_the_jobs_that_an_exception_would_allow(lab):
    lab.submit(cpu=1, gpu=4)
    draft = {"name": "more", "relaxes": "base", "quotas": gpus(4)}
    assert ok(lab.api.post("/api/v1/policy-preview/", draft))["newly_allowed"] == 1
    assert Policy.objects.count() == 1


SCOPES = st.fixed_dictionaries(
    {}, optional={"users": st.sampled_from([["ann"], ["bob"]]), "nodes": st.sampled_from([["a"], ["a", "b"], ["c"]])}
)
LIMITS = st.fixed_dictionaries({}, optional={"max": st.integers(1, 8), "quota": st.integers(1, 8)})


@pytest.mark.slow
@settings(max_examples=60)
@given(st.lists(st.tuples(SCOPES, LIMITS, st.integers(0, 3)), min_size=2, max_size=4))
def test_any_web_of_exceptions_allows_what_the_definition_does(drawn):
    policies = {
        f"p{index}": (scope, limits, f"p{target}" if target < index else "")
        for index, (scope, limits, target) in enumerate(drawn)
    }
    fleet = Fleet(0)
    for number, name in enumerate("abc"):
        fleet.set_node(NodeSpec(number, name, {"cpu": 8000}))
    documents = [
        {"name": name, "applies_to": scope, "relaxes": relaxes}
        | ({"resources": [{"id": "cpu", "max": limits["max"]}]} if "max" in limits else {})
        | ({"quotas": [{"per": "user", "resources": {"cpu": limits["quota"]}}]} if "quota" in limits else {})
        for name, (scope, limits, relaxes) in policies.items()
    ]
    fleet.set_policies([Ruleset.read(document) for document in documents], {})

    def most(node):
        applying = {
            name: (limits, relaxes)
            for name, (scope, limits, relaxes) in policies.items()
            if "ann" in scope.get("users", ["ann"]) and node in scope.get("nodes", [node])
        }
        lifted = {(relaxes, key) for limits, relaxes in applying.values() for key in limits}
        binding = [limits[key] for name, (limits, _) in applying.items() for key in limits if (name, key) not in lifted]
        return min(binding, default=8)

    for cpu in range(1, 9):
        for node in ("a", "b", "c", ""):
            decision = Decision(fleet, ResourceRequest("ann", stated=(("cpu", cpu * 1000),), node=node))
            assert (decision.verdict == Verdict.FITS) == (cpu <= max(map(most, node or "abc")))

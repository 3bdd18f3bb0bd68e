import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from integrations.kubernetes.manifests import webhook_secret
from integrations.kubernetes.webhook.review import warn_of_wrong_path
from integrations.kubernetes.webhook.workloads import WORKLOADS
from tests.support.api_driver import ok
from tests.support.kubernetes import GPU, node, pod, workload

RATIO = {"id": "gpu", "constraints": [{"id": "cpu", "min": 2, "max": 4}]}


@pytest.fixture
def ask(driver, load, client):
    """The webhook's response to an object, in a cluster of two GPU nodes and one without."""
    load(
        node("a", cpu=32, memory="128Gi", gpu=4, labels={"pool": "a", "gen": "3"}),
        node("b", cpu=32, memory="128Gi", gpu=4, labels={"pool": "b", "gen": "10"}),
        node("c", cpu=64, memory="128Gi"),
    )

    def post(item, old=None):
        request = {
            "uid": "1",
            "kind": {"group": item["apiVersion"].rpartition("/")[0], "kind": item["kind"]},
            "namespace": item["metadata"]["namespace"],
            "operation": "UPDATE" if old else "CREATE",
            "object": item,
            "oldObject": old,
        }
        path = f"/api/v1/kubernetes/admission/{webhook_secret()}"
        return ok(client.post(path, {"request": request}, "application/json"))["response"]

    return post


def suggestions(response):
    found = re.findall(r"^Allowed in total \((\w+)\): (.*)$", response["status"]["message"], re.MULTILINE)
    return {kind: dict(pair.split(": ") for pair in amounts.split(", ")) for kind, amounts in found}


def test_a_lopsided_pod_gets_the_reason_and_suggestions_in_quantities(driver, ask):
    driver.policy("fair", resources=[RATIO])
    response = ask(pod(cpu=10, memory="1536Mi", gpu=1))
    assert (response["uid"], response["allowed"], response["status"]["code"]) == ("1", False, 403)
    assert "Each GPU comes with at most 4 CPUs" in response["status"]["message"]
    assert "(Policy fair)" in response["status"]["message"]
    assert list(suggestions(response).items()) == [
        ("closest", {"cpu": "4", "memory": "1536Mi", GPU: "1"}),
        ("enlarged", {"cpu": "10", "memory": "1536Mi", GPU: "3"}),
    ]
    assert ask(pod(cpu=4, gpu=1)) == {"uid": "1", "allowed": True}


@pytest.mark.parametrize("kind", sorted(WORKLOADS.keys() - {"Pod"}))
def test_a_template_is_judged_like_its_pod(driver, ask, kind):
    driver.policy(resources=[RATIO])
    assert [ask(workload(kind, pod(cpu=cpu, gpu=1)))["allowed"] for cpu in (4, 5)] == [True, False]


def test_a_ratio_follows_the_nodes_that_a_pod_may_land_on(driver, ask):
    driver.policy(resources=[{"id": "cpu", "constraints": [{"id": "ram", "max": "200%"}]}])
    assert ask(pod(cpu=1, memory="8Gi"))["allowed"]
    assert suggestions(ask(pod(on="c", cpu=1, memory="8Gi")))["closest"] == {"cpu": "2", "memory": "8Gi"}
    refusal = ask(pod(cpu=1, memory="9Gi"))["status"]["message"]
    assert refusal.count("Each CPU comes with") == 1 and "that is 8 GiB at best" in refusal


def test_todays_ratios_do_not_refuse_a_pod_that_needs_a_larger_node(driver, ask):
    driver.policy(resources=[{"id": "cpu", "constraints": [{"id": "ram", "max": "200%"}]}])
    response = ask(pod(cpu=8, memory="500Gi"))
    assert response["allowed"] and "Pending" in response["warnings"][0]


def test_what_a_pod_leaves_out_is_zero_and_never_a_default(driver, ask):
    assert ask(pod()) == {"uid": "1", "allowed": True}
    driver.policy(resources=[RATIO, {"id": "ram", "min": 1, "default": 2}])
    assert suggestions(ask(pod(cpu=1))) == {"closest": {"cpu": "1", "memory": "1Gi"}}
    assert suggestions(ask(pod(memory="1Gi", gpu=1))) == {"closest": {"cpu": "2", "memory": "1Gi", GPU: "1"}}
    assert ask(pod(memory="1Gi"))["allowed"]


@pytest.mark.slow
def test_every_suggestion_is_a_pod_that_kubernetes_takes_and_the_webhook_admits(driver, ask):
    per_cpu = {"id": "cpu", "max": 12, "constraints": [{"id": "ram", "min": 0.7, "max": 3}]}
    driver.policy(resources=[RATIO, per_cpu], keep_per_idle_gpu={"cpu": 2})

    @settings(max_examples=40)
    @given(st.integers(0, 20_000), st.integers(0, 60_000), st.integers(0, 4))
    def holds(cpu, memory, gpu):
        response = ask(pod(cpu=f"{cpu}m", memory=f"{memory}Mi", gpu=gpu))
        if cpu:
            verdict = driver.check(cpu=f"{cpu}m", ram=f"{memory}Mi", gpu=gpu)["verdict"]
            assert response["allowed"] == (verdict != "refused")
        if not response["allowed"]:
            assert suggestions(response)
            for requests in suggestions(response).values():
                assert requests.get(GPU, "0").isdigit()
                assert ask(pod(**requests)) == {"uid": "1", "allowed": True}

    holds()


def test_a_tainted_node_stays_open_and_counts_only_for_pods_that_tolerate_it(driver, load, ask):
    taints = [
        {"key": "team", "value": "ml", "effect": "NoSchedule"},
        {"key": "team", "effect": "PreferNoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"},
    ]
    load(node("big", cpu=64, labels={"pool": "big"}, spec={"taints": taints}))
    shown = driver.show("big")
    assert (shown["state"], shown["labels"]) == (
        "open",
        {"pool": "big", "taint:team": "PreferNoSchedule ml:NoSchedule"},
    )
    driver.policy(resources=[{"id": "cpu", "max": 4}], **{"except": {"nodes": ["big"]}})

    def allowed(**toleration):
        return ask(pod(cpu=8, spec={"tolerations": [toleration]}))["allowed"]

    assert allowed(key="team", value="ml") and allowed(operator="Exists")
    assert not allowed(key="team", value="web") and not allowed(operator="Exists", effect="NoExecute")
    assert not ask(pod(cpu=8))["allowed"]
    assert ask(workload("Job", pod(cpu=8)))["allowed"]
    assert ask(pod(cpu=8, spec={"nodeSelector": {"pool": "big"}})) == {"uid": "1", "allowed": True}


def affinity(*terms, key="matchExpressions"):
    listed = [{key: [{"key": name, "operator": how, "values": values} for name, how, *values in t]} for t in terms]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}
    return {"affinity": {"nodeAffinity": required}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({}, True),
        ({"nodeName": "a"}, False),
        ({"nodeName": "b"}, True),
        ({"nodeSelector": {"pool": "a"}}, False),
        (affinity([("pool", "In", "a", "b")]), True),
        (affinity([("pool", "NotIn", "b")]), False),
        (affinity([("pool", "In", "a")], [("gen", "Gt", "9")]), True),
        (affinity([("pool", "Exists"), ("gen", "Lt", "9")]), False),
        (affinity([("pool", "In", "a")], [("pool", "DoesNotExist")], []), False),
        (affinity([("pool", "Exists")]) | {"nodeSelector": {"gen": "3"}}, False),
        (affinity([("metadata.name", "In", "a")], key="matchFields"), False),
    ],
)
def test_a_pod_is_refused_only_if_no_node_it_could_land_on_allows_it(driver, ask, spec, allowed):
    driver.policy(applies_to={"labels": {"pool": "a"}}, resources=[RATIO])
    assert ask(pod(cpu=9, gpu=1, spec=spec))["allowed"] == allowed


def test_nodes_outside_the_cluster_excuse_no_pod(driver, ask):
    driver.node("lab", cpu=64, gpu=8)
    driver.node("sea", cpu=64, gpu=8, sources=[{"kind": "ocean", "url": "http://127.0.0.1:9"}])
    driver.policy(applies_to={"nodes": ["a", "b"]}, resources=[RATIO])
    assert not ask(pod(cpu=9, gpu=1))["allowed"]


def test_the_namespace_is_the_group_and_a_label_is_the_app(driver, ask):
    driver.policy(
        applies_to={"groups": ["students"]}, resources=[{"id": "cpu", "max": 2}], **{"except": {"apps": ["db"]}}
    )
    assert [ask(pod(namespace=name, cpu=3))["allowed"] for name in ("students", "staff")] == [False, True]
    assert ask(pod(namespace="students", cpu=3, labels={"app.kubernetes.io/name": "db"}))["allowed"]


@pytest.mark.slow
def test_a_pod_names_its_node_in_any_letter_case(driver, ask):
    driver.policy(applies_to={"nodes": ["a"]}, resources=[{"id": "cpu", "max": 2}])
    assert [ask(pod(on=name, cpu=3))["allowed"] for name in ("A", "B")] == [False, True]


def test_warn_mode_comes_back_as_warnings(driver, ask):
    driver.policy("soft", mode="warn", resources=[{"id": "cpu", "max": 2}])
    warning = "A job takes at most 2 CPUs, and this one asks for 3 CPUs. (Policy soft)"
    assert ask(pod(cpu=3)) == {"uid": "1", "allowed": True, "warnings": [warning]}


def test_system_namespaces_and_updates_that_keep_the_size_always_pass(driver, ask):
    driver.policy(resources=[{"id": "cpu", "max": 2}])
    assert ask(pod(namespace="kube-system", cpu=3))["allowed"]
    assert ask(pod(cpu="3000m", labels={"new": "label"}), old=pod(cpu=3))["allowed"]
    assert not ask(pod(cpu=4), old=pod(cpu=3))["allowed"]


def test_a_full_cordoned_or_stale_cluster_and_a_quota_in_use_refuse_nothing(driver, load, ask):
    driver.node("lab", cpu=8)
    driver.policy(quotas=[{"per": "fleet", "resources": {"cpu": 8}}])
    driver.start(cpu=8)
    load(node("c", cpu=64, spec={"unschedulable": True}), pod(on="c", cpu=64))
    driver.wait(600)
    assert ask(pod(on="c", cpu=8)) == {"uid": "1", "allowed": True}
    assert not ask(pod(on="c", cpu=9))["allowed"]


def test_a_pod_for_a_node_that_is_yet_to_come_is_held_only_to_the_rules_for_all_nodes(driver, ask):
    driver.policy("all", resources=[{"id": "cpu", "max": 100}])
    future = {"nodeSelector": {"pool": "scaled-to-zero"}}
    for response in (ask(pod(cpu=100)), ask(pod(cpu=100, spec=future))):
        assert response["allowed"] and "Pending" in response["warnings"][0]
    driver.policy("some", applies_to={"labels": {"pool": "a"}}, resources=[{"id": "cpu", "max": 1}])
    assert suggestions(ask(pod(cpu=101, spec=future))) == {"closest": {"cpu": "100"}}


def test_an_odd_pod_gets_a_verdict_since_an_error_would_let_it_in(driver, ask):
    driver.policy(resources=[{"id": "cpu", "max": 2}])
    for item in (pod(cpu="10e999"), pod(cpu="9" * 500), pod(cpu=3, labels={"app": "\0"}), pod(cpu=3, **{"x.io/y": 1})):
        assert not ask(item)["allowed"]


def test_only_the_secret_path_answers_and_only_to_a_review(db, client, caplog):
    warn_of_wrong_path.cache_clear()
    assert client.post("/api/v1/kubernetes/admission/guess", {}, "application/json").status_code == 403
    assert "wrong secret" in caplog.text
    path = f"/api/v1/kubernetes/admission/{webhook_secret()}"
    for body in ("", "[]", "{}", '{"request": 1}', "[" * 10**5, b"\xff"):
        reply = client.post(path, body, "application/json")
        assert reply.status_code == 400
        assert webhook_secret() not in reply.wsgi_request.path  # It is what Django would log.


def test_shared_gpus_count_toward_a_limit_on_gpus(driver, load, ask):
    load(node("sliced", cpu=32, labels={f"{GPU}.replicas": "10"}, **{f"{GPU}.shared": 20}))
    driver.policy(resources=[{"id": "gpu", "max": 1}])
    refused = ask(pod(cpu=1, **{f"{GPU}.shared": 4}))
    assert not refused["allowed"] and suggestions(refused)["closest"] == {"cpu": "1", f"{GPU}.shared": "1"}
    assert ask(pod(cpu=1, gpu=1, **{"nvidia.com/gpumem": 3000})) == {"uid": "1", "allowed": True}


def test_slices_and_claims_that_the_rules_about_gpus_do_not_count_are_named(driver, load, ask):
    mig = "nvidia.com/mig-1g.10gb"
    load(node("mig", cpu=32, **{mig: 7}))
    sliced, claiming = pod(cpu=1, **{mig: 4}), pod(cpu=1, spec={"resourceClaims": [{"name": "card"}]})
    assert "warnings" not in ask(sliced) | ask(claiming)
    driver.policy("cards", resources=[{"id": "gpu", "max": 1}])
    assert f"do not count {mig}" in ask(sliced)["warnings"][0]
    assert "resource claims" in ask(claiming)["warnings"][0]
    driver.policy("slices", resources=[{"id": mig, "max": 2}])
    assert not ask(sliced)["allowed"] and "warnings" not in ask(sliced)


def test_an_extended_resource_in_bytes_is_limited_and_quoted_as_written(driver, load, ask):
    epc = "sgx.intel.com/epc"
    load(node("enclave", cpu=32, **{epc: "64Gi"}))
    driver.policy(resources=[{"id": epc, "max": "8Gi"}])
    refused = ask(pod(cpu=1, **{epc: "60Gi"}))
    assert f"requests cpu: 1, {epc}: 60Gi," in refused["status"]["message"]
    assert suggestions(refused)["closest"] == {"cpu": "1", epc: "8Gi"}
    assert ask(pod(cpu=1, **{epc: "8Gi"})) == {"uid": "1", "allowed": True}

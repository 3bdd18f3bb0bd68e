import pytest
from django.utils import timezone

from jobs.preview import Preview
from policies.models import Policy
from tests.support.api_driver import codes, ok
from tests.support.kubernetes import GPU, limit_range, node, pod, quota
from tests.support.pages import read

NODE = node("a", cpu=8, memory="32Gi", gpu=2, labels={"pool": "gpu"})


def jobs(driver):
    return {job["name"]: job for job in ok(driver.api.get("/api/v1/jobs/"))["results"]}


def created(item, at="2029-12-31T20:00:00Z"):
    item["metadata"]["creationTimestamp"] = at
    return item


def test_a_bound_pod_runs_from_the_time_that_it_was_scheduled(driver, load):
    status = {"conditions": [{"type": "PodScheduled", "lastTransitionTime": "2029-12-31T21:00:00Z"}]}
    item = created(pod(on="a", namespace="ml", labels={"app": "web"}, status=status, cpu=2, gpu=1))
    load(item, NODE)
    load(item, NODE)
    (job,) = ok(driver.api.get("/api/v1/jobs/"))["results"]
    assert [job[key] for key in ("origin", "origin_id", "user", "app")] == ["kubernetes", "ml/p", "ml", "web"]
    assert (job["state"], job["node"], job["started_at"]) == ("running", "a", "2029-12-31T21:00:00Z")
    assert job["resources"] == {"cpu": 2, "gpu": 1}
    assert driver.show("a")["allocated"] == {"cpu": 2, "ram": 0, "gpu": 1}


@pytest.mark.parametrize(
    ("given", "words", "never"),
    [
        ({"cpu": 1}, "has not placed it yet", False),
        ({"cpu": 9}, "is large enough", True),
        ({"spec": {"nodeSelector": {"pool": "other"}}}, "labels that it selects", True),
        ({"spec": {"schedulingGates": [{"name": "kueue"}]}}, "gates are removed: kueue", False),
        ({"status": {"conditions": [{"type": "PodScheduled", "message": "1 Insufficient cpu."}]}}, "Insuff", False),
    ],
)
def test_a_pending_pod_says_why_and_whether_it_can_never_start(driver, load, given, words, never):
    load(NODE, pod(**given))
    (reason,) = jobs(driver)["p"]["reasons"]
    assert words in reason["message"]
    assert reason["lasting"] == never


def test_an_ended_pod_has_its_time_and_exit_status(driver, load):
    end = {"terminated": {"exitCode": 137, "finishedAt": "2029-12-31T22:00:00Z"}}
    status = {"phase": "Failed", "startTime": "2029-12-31T21:00:00Z", "containerStatuses": [{"state": end}]}
    evicted = {"phase": "Failed", "reason": "Evicted"}
    load(NODE, created(pod(on="a", cpu=2, status=status)), created(pod("e", on="a", status=evicted)))
    found = jobs(driver)
    assert [found["p"][key] for key in ("state", "exit_status", "ended_at")] == [
        "finished",
        137,
        "2029-12-31T22:00:00Z",
    ]
    assert found["e"]["state"] == "evicted"


def test_a_dump_ends_only_the_pods_of_its_own_nodes(driver, load):
    load(NODE, node("b", cpu=8), pod("one", on="a"), pod("two", on="b"))
    load(NODE)
    load(NODE, pod("new", on="a"))
    assert {name: job["state"] for name, job in jobs(driver).items()} == {
        "one": "finished",
        "two": "running",
        "new": "running",
    }


def test_a_time_that_is_none_names_its_place(load):
    assert "'soon' is not a time" in load(NODE, created(pod(), "soon"), status=400)["errors"][0]["detail"]


def test_a_preview_counts_the_pods_that_the_webhook_would_refuse(load):
    shared = node("b", cpu=8, gpu=4, labels={"nvidia.com/gpu.replicas": "4"})
    pods = [pod("large", on="a", cpu=6, gpu=1), pod("waits", cpu=5, gpu=1), pod("replica", on="b", cpu=4, gpu=1)]
    load(NODE, shared, *pods, pod("exempt", on="a", namespace="kube-system", cpu=6, gpu=1))
    draft = {"name": "fair", "resources": [{"id": "gpu", "constraints": [{"id": "cpu", "max": 4}]}]}
    changes = Preview(documents=[draft], now=timezone.now()).replay(examples=5)
    assert changes.jobs_checked == 3
    assert {example.job.name for example in changes.newly_refused.examples} == {"large", "waits"}


@pytest.mark.slow
def test_a_quota_is_a_read_only_policy_that_counts_the_namespaces_pods(driver, load, admin):
    hard = {"requests.cpu": "5", f"requests.{GPU}": "0", "pods": "9", "limits.cpu": "8", "secrets": "3"}
    pods = pod(on="a", namespace="ml", cpu=4), pod(on="a", cpu=1)
    reply = load(NODE, *pods, quota(namespace="ml", cpu=6, memory="1536Mi", hard=hard))
    policy = ok(driver.api.get("/api/v1/policies/ml:resourcequota:q/"))
    assert policy["quotas"] == [{"per": "user", "resources": {"cpu": 5, "ram": 1.5, "gpu": 0}}]
    assert policy["job_limits"][0]["max"] == 9
    assert "Of ResourceQuota q of namespace ml, this is not carried over: limits.cpu, secrets." in reply["notes"]
    assert ["quota" in codes(driver.check(user="ml", node="a", cpu=cpu)) for cpu in (1, 2)] == [False, True]
    assert driver.api.delete("/api/v1/policies/ml:resourcequota:q/").status_code == 409
    shown = read(admin.get("/limits/"), "other-policies")
    assert "Read-only Read from kubernetes. ResourceQuota q of namespace ml. Not carried over: limits.cpu" in shown


def test_a_quota_binds_nobody_on_headrooms_own_nodes(driver, load):
    driver.node("own", cpu=8)
    load(NODE, quota(namespace="ann", cpu=1))
    assert driver.start(user="ann", cpu=8)["node"] == "own"


@pytest.mark.parametrize(
    ("other", "spec", "words"),
    [
        (NODE, {"scopes": ["BestEffort"]}, "scope BestEffort"),
        (NODE, {"scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass"}]}}, "scope PriorityClass"),
        (node("a", gpu=4, labels={"nvidia.com/gpu.replicas": "4"}), {}, GPU),
        (node("a", gpu=1, **{"amd.com/gpu": 1}), {}, GPU),
    ],
)
def test_a_quota_that_would_mean_something_else_is_only_listed(load, other, spec, words):
    load(other, quota(hard={f"requests.{GPU}": "1"}, spec=spec))
    document = Policy.objects.get().document
    assert "quotas" not in document
    assert words in document["description"].partition("Not carried over")[2]


def test_a_containers_maximum_only_warns_since_a_pod_may_have_several(load):
    container = {"type": "Container", "min": {"cpu": "100m"}, "max": {"cpu": "2"}, "defaultRequest": {"cpu": "1"}}
    claims = {"type": "PersistentVolumeClaim", "max": {"storage": "1Gi"}}
    load(NODE, limit_range(container, {"type": "Pod", "max": {"memory": "4Gi"}}, claims))
    bounds, each = (policy.document for policy in Policy.objects.order_by("name"))
    assert bounds["resources"] == [{"id": "cpu", "min": 0.1, "default": 1}, {"id": "ram", "max": 4}]
    assert "the max of storage for a PersistentVolumeClaim" in bounds["description"]
    assert (each["mode"], each["resources"]) == ("warn", [{"id": "cpu", "max": 2}])
    assert "These policies go" in " ".join(load(NODE)["notes"])
    assert not Policy.objects.exists()

"""The mirror and the webhook against a real kube-apiserver, set up with the printed manifests."""

from contextlib import ExitStack

import pytest
import yaml

from integrations.kubernetes import client
from integrations.kubernetes.settings import ClusterAccess
from tests.support.kubernetes import cluster, container, kubeconfig, limit_range, node, pod, quota, workload
from tests.support.programs import eventually, free_port
from tests.support.proxy import nginx
from tests.support.server import serving

FAIR = {"name": "fair", "resources": [{"id": "gpu", "constraints": [{"id": "cpu", "min": 2, "max": 4}]}]}
SOFT = {"name": "soft", "mode": "warn", "resources": [{"id": "ram", "max": 8}]}
PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture(scope="module")
def kube():
    with ExitStack() as stack:
        kube = stack.enter_context(cluster())
        kube.create(
            node("gpu-1", cpu=32, memory="128Gi", gpu=4, allocatable={"cpu": "31500m"}, labels={"pool": "gpu"}),
            node("cordoned", cpu=8, memory="32Gi", spec={"unschedulable": True}),
            node("down", cpu=8, memory="32Gi", ready="False"),
            pod("old", on="gpu-1", cpu=9, memory="1.2Gi", gpu=1),
            pod("side", on="gpu-1", cpu=1, spec={"initContainers": [container("log", cpu="250m", sidecar=True)]}),
            pod("init", on="gpu-1", cpu=1, spec={"initContainers": [container("fetch", cpu=3)]}),
            pod("done", on="gpu-1", cpu=5, status={"phase": "Succeeded"}),
            pod("waiting", cpu=5),
        )
        kube.mirror_config, port = kube.folder / "mirror.json", free_port()
        server = kube.server = stack.enter_context(
            serving(HEADROOM_KUBECONFIG=str(kube.mirror_config), HEADROOM_KUBERNETES_PAGE="2")
        )
        stack.enter_context(nginx(server.folder, port=port, upstream=server.port))
        kube.api = stack.enter_context(server.client(server.token()))
        for policy in (FAIR, SOFT):
            kube.api.post("policies/", json=policy).raise_for_status()
        printed = server.command("manifests", "--url", f"https://localhost:{port}", "--ca-file", "fullchain.pem")
        kube.manifests = list(yaml.safe_load_all(printed.stdout))
        applied = kube.kubectl("apply", "-f", "-", input=printed.stdout)
        assert applied.returncode == 0, printed.stderr + applied.stderr
        kube.token = kube.kubectl("create", "token", "headroom", "-n", "headroom").stdout.strip()
        kubeconfig(kube.mirror_config, kube.url, token=kube.token, authority=kube.authority)
        eventually(lambda: shown(kube, "gpu-1").get("sampled_at"))
        eventually(lambda: kube.http.post(f"{PODS}?dryRun=All", json=pod(cpu=9, gpu=1)).status_code == 403)
        yield kube


def shown(kube, name):
    return kube.api.get(f"nodes/{name}/").json()


def test_the_mirror_reads_the_cluster_in_pages_and_only_lists(kube):
    gpu = shown(kube, "gpu-1")
    assert (gpu["allocatable"], gpu["labels"]) == ({"cpu": 31.5, "ram": 128, "gpu": 4}, {"pool": "gpu"})
    assert gpu["allocated"] == {"cpu": 13.25, "ram": 1.2, "gpu": 1}
    for name, code in (("cordoned", "node_draining"), ("down", "node_unreachable")):
        answer = kube.api.post("check/", json={"node": name, "resources": {"cpu": 1}}).json()
        assert [reason["code"] for reason in answer["reasons"]] == [code]
    assert {verb for verb, _ in kube.audited()} == {"list"}
    assert {uri.partition("?")[0] for _, uri in kube.audited() if "continue=" in uri} == {
        "/api/v1/nodes",
        "/api/v1/pods",
    }
    account = "--as=system:serviceaccount:headroom:headroom"
    assert kube.kubectl("auth", "can-i", "delete", "pods", account).stdout.strip() == "no"


def mirrored_jobs(kube):
    return {job["origin_id"]: job for job in kube.api.get("jobs/?origin=kubernetes").json()["results"]}


def test_pods_are_jobs_which_end_when_they_are_deleted(kube):
    kube.create(pod("brief", on="cordoned", cpu=1))
    eventually(lambda: "default/brief" in mirrored_jobs(kube))
    states = [mirrored_jobs(kube)[f"default/{name}"]["state"] for name in ("brief", "waiting", "done")]
    assert states == ["running", "queued", "finished"]
    kube.http.delete(f"{PODS}/brief?gracePeriodSeconds=0").raise_for_status()
    eventually(lambda: mirrored_jobs(kube)["default/brief"]["state"] == "finished")


def test_a_namespaces_limits_are_shown_and_left_to_kubernetes(kube):
    limits = limit_range(
        {"type": "Container", "min": {"cpu": "1"}, "max": {"cpu": "2"}},
        {"type": "Pod", "max": {"cpu": "5"}},
        namespace="ml",
    )
    assert kube.kubectl("create", "namespace", "ml").returncode == 0
    assert kube.apply(limits, quota(namespace="ml", cpu=20)).returncode == 0
    eventually(lambda: kube.api.get("policies/ml:resourcequota:q/").is_success)
    sizes = kube.api.get("policies/ml:limitrange:sizes/").json()
    assert (sizes["origin"], sizes["resources"]) == ("kubernetes", [{"id": "cpu", "min": 1, "max": 5, "default": 2}])
    assert kube.apply(workload("Deployment", pod(namespace="ml"))).returncode == 0
    for count, status in ((2, 201), (3, 403)):
        containers = [container(f"c{number}", cpu=2) for number in range(count)]
        reply = kube.http.post(
            "/api/v1/namespaces/ml/pods?dryRun=All", json=pod(namespace="ml", spec={"containers": containers})
        )
        assert (reply.status_code, "warning" in reply.headers, "headroom" in reply.text) == (status, False, False)


def test_a_list_that_expires_between_pages_goes_on(kube, monkeypatch):
    get, statuses = client._get, []

    def get_and_expire(*arguments):
        reply = get(*arguments)
        statuses.append(reply.status)
        if len(statuses) == 1:
            kube.expire_lists()
        return reply

    monkeypatch.setattr(client, "_get", get_and_expire)
    listing = client.read(ClusterAccess(str(kube.config), "", page_size=2, timeout=60))
    assert statuses[:3] == [200, 410, 200]
    assert [entry.document["name"] for entry in listing.contents.nodes] == ["cordoned", "down", "gpu-1"]


@pytest.mark.parametrize("output", ["json", "yaml"])
def test_kubectls_dump_imports_as_the_mirror_reads(kube, output):
    text = kube.kubectl("get", "nodes,pods,quota,limits", "-A", "-o", output, "--show-managed-fields").stdout
    reply = kube.api.post("import/kubernetes/?dry_run=1", content=text).json()
    assert reply["changes"]["nodes"] == {"added": 0, "changed": 0, "unchanged": 3}
    assert reply["nodes"][-1]["allocated"] == shown(kube, "gpu-1")["allocated"]


def test_nodes_come_and_go_with_the_cluster(kube):
    kube.create(node("spot", cpu=2))
    eventually(lambda: shown(kube, "spot").get("capacity") == {"cpu": 2})
    kube.http.delete("/api/v1/nodes/spot").raise_for_status()
    eventually(lambda: "errors" in shown(kube, "spot"))


def test_rejected_credentials_and_a_wrong_authority_show_as_errors_and_keep_the_state(kube):
    kubeconfig(kube.mirror_config, kube.url, token="expired", authority=kube.authority)
    eventually(lambda: "HTTP 401" in (shown(kube, "gpu-1")["error"] or ""))
    kubeconfig(kube.mirror_config, kube.url, token=kube.token, authority=kube.server.folder / "fullchain.pem")
    eventually(lambda: "TLS" in shown(kube, "gpu-1")["error"])
    assert shown(kube, "gpu-1")["allocated"]["gpu"] == 1
    kubeconfig(kube.mirror_config, kube.url, token=kube.token, authority=kube.authority)
    eventually(lambda: shown(kube, "gpu-1")["error"] is None)


@pytest.mark.parametrize("kind", ["Pod", "Deployment", "CronJob"])
def test_kubectl_apply_shows_the_reason_and_a_suggestion_that_is_then_admitted(kube, kind):
    def apply(cpu):
        item = pod("lopsided", cpu=cpu, memory="4Gi", gpu=1)
        return kube.apply(item if kind == "Pod" else workload(kind, item))

    refused = apply(10)
    assert refused.returncode == 1
    assert "Each GPU comes with at most 4 CPUs" in refused.stderr
    assert "(closest): cpu: 4, memory: 4Gi, nvidia.com/gpu: 1" in refused.stderr
    admitted = apply(4)
    assert (admitted.returncode, admitted.stderr) == (0, "")


def test_kubectl_shows_warnings(kube):
    done = kube.apply(pod("roomy", cpu=1, memory="9Gi"))
    assert done.returncode == 0
    assert done.stderr.startswith("Warning: A job takes at most 8 GiB of RAM") and "(Policy soft)" in done.stderr


def test_an_old_pod_can_be_labelled_but_not_resized_against_the_rules(kube):
    assert kube.patch(f"{PODS}/old", {"metadata": {"labels": {"seen": "yes"}}}).status_code == 200
    larger = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "10"}}}]}}
    assert "Each GPU comes with at most 4 CPUs" in kube.patch(f"{PODS}/old/resize", larger).json()["message"]


def test_system_namespaces_are_exempt(kube):
    kube.create(pod("driver", namespace="kube-system", cpu=10, gpu=1), pod("own", namespace="headroom", cpu=10, gpu=1))
    assert kube.http.get("/api/v1/namespaces/kube-system/pods/driver").status_code == 200


def test_the_webhook_fails_open_and_its_secret_is_not_logged(kube):
    (hook,) = kube.manifests[-1]["webhooks"]
    assert hook["failurePolicy"] == "Ignore"
    log = kube.server.log.read_text()
    assert hook["clientConfig"]["url"].split("/")[-1] not in log and kube.token not in log


def test_the_manifests_need_an_https_address(kube):
    done = kube.server.command("manifests", "--url", kube.server.url)
    assert (done.returncode, done.stdout) == (2, "") and "only over https" in done.stderr

import json
import re
import shutil
import subprocess

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT
from tests.support.lab import build_lab
from tests.support.programs import eventually, free_port, program, running

DEPLOY = ROOT / "deploy"
HOSTILE = 'a"} 1 headroom_forged{x="\\n\\ <b>{{ $value }} é'
GIB = 2**30


def scrape(api):
    """Values by metric, then by the labels' values."""
    reply = api.get("/metrics", headers={"Accept": "text/plain;version=0.0.4"})
    assert reply["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
    return {
        family.name.removeprefix("headroom_"): {" ".join(each.labels.values()): each.value for each in family.samples}
        for family in text_string_to_metric_families(reply.getvalue().decode())
    }


def promtool(*arguments, **options):
    done = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_metrics_tell_what_happened_in_a_lab(driver):
    build_lab(driver.api)
    driver.start(cpu=2, ram=4, tier="batch", node="busy")
    driver.traveller.shift(30)
    found = scrape(driver.api)
    assert [found["node_free"][f"busy {name}"] for name in ("cpu", "ram", "gpu")] == [24, 192 * GIB, 3]
    assert (found["node_job_max"]["silent cpu"], found["node_allocated"]["lopsided cpu"]) == (24, 30)
    assert found["node_stranded_gpus"] == {"busy": 0, "lopsided": 3}
    assert found["node_absent_cards"] == {"busy": 0, "lopsided": 0}
    assert found["node_unbooked_cards"] == {"busy": 1, "lopsided": 0}
    assert found["node_unreachable"] == {"busy": 0, "lopsided": 0, "silent": 1}
    assert found["node_pool"]["busy batch cpu"] == driver.show("busy")["pools"]["batch"]["cpu"] > 0
    assert found["node_pool_allocated"]["busy batch ram"] == 4 * GIB
    assert [found[name][""] for name in ("running_jobs", "queue_length", "queue_longest_wait_seconds")] == [4, 1, 30]


def test_unknown_and_stale_use_has_no_series(driver):
    driver.node(cpu=4, ram=8)
    assert scrape(driver.api)["node_sampled_timestamp_seconds"] == {}
    driver.sample(used={"cpu": 0})
    assert scrape(driver.api)["node_used"] == {"a cpu": 0}
    driver.wait(181)
    assert scrape(driver.api)["node_used"] == {}


@pytest.mark.slow
def test_promtool_finds_no_fault_with_an_empty_fleet_or_a_lab(driver):
    promtool("check", "metrics", input=driver.api.get("/metrics").getvalue().decode())
    build_lab(driver.api)
    driver.node("odd", cpu=1, labels={"nvidia.com/gpu.product": HOSTILE}, **{"example.org/dongle": 2})
    promtool("check", "metrics", input=driver.api.get("/metrics").getvalue().decode())


@pytest.mark.slow
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", "alerts.test.yml", cwd=DEPLOY / "prometheus")
    tested = (DEPLOY / "prometheus/alerts.test.yml").read_text()
    assert all(f"alertname: {rule['alert']}\n" in tested for rule in alert_rules())


def alert_rules():
    return yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]


@pytest.fixture(scope="module")
def prometheus(server, tmp_path_factory):
    """Asks a real Prometheus, which scrapes a real server by the configuration in deploy/."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    with server.client(server.token()) as api:
        node = {"name": "gpu-1.lab", "capacity": {"cpu": 8, "ram": 32, "gpu": 3}, "labels": {"gpu-model": HOSTILE}}
        busy_card = {"index": 2, "memory": 30}
        for path, body in [
            ("nodes/", node),
            ("policies/", {"name": "lend", "lending": {"batch": {}}}),
            ("jobs/", {"resources": {"cpu": 2, "ram": 8, "gpu": 1}}),
            ("nodes/gpu-1.lab/samples/", {"used": {"cpu": 1, "ram": 14, "gpu": 0.5}, "cards": [busy_card]}),
        ]:
            api.post(path, json=body).raise_for_status()
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    (folder / "headroom.token").write_text(server.token("prometheus", "viewer") + "\n")
    config = yaml.safe_load((folder / "prometheus.yml").read_text())
    (job,) = config["scrape_configs"]
    job |= {"scheme": "http", "scrape_interval": "2s", "scrape_timeout": "2s"}
    job["static_configs"] = [{"targets": [f"127.0.0.1:{server.port}"]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]

    def query(expression):
        reply = httpx.get(f"http://127.0.0.1:{port}/api/v1/query", params={"query": expression}, trust_env=False)
        return [] if reply.status_code == 503 else reply.raise_for_status().json()["data"]["result"]

    with running([program("prometheus"), *flags], port=port, cwd=folder):
        eventually(lambda: query("headroom_nodes"), 60)
        yield query


def test_prometheus_scrapes_with_a_token_and_hostile_text_stays_a_value(prometheus):
    assert [series["value"][1] for series in prometheus('headroom_node_free{resource="ram"}')] == [str(24 * GIB)]
    assert [series["metric"]["value"] for series in prometheus("headroom_node_label")] == [HOSTILE]
    assert prometheus("headroom_forged") == []


def test_every_query_of_the_dashboard_returns_data(prometheus):
    dashboard = json.loads((DEPLOY / "grafana/headroom.json").read_text())
    (variable,) = (each for each in dashboard["templating"]["list"] if each["type"] == "query")
    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
    assert [series["metric"][label] for series in prometheus(metric)] == ["gpu-1.lab"]
    for panel in dashboard["panels"]:
        assert panel["targets"]
        for target in panel["targets"]:
            assert prometheus(target["expr"].replace("$node", variable["allValue"])), target


def test_the_alerts_read_metrics_that_exist(prometheus):
    names = {name for rule in alert_rules() for name in re.findall(r"headroom_\w+", rule["expr"])}
    assert len(names) > 5
    assert [name for name in names if not prometheus(name)] == []


def test_the_manuals_query_gives_available_gpus_by_model(prometheus):
    (query,) = re.findall(r"```promql\n(.*?)```", (DEPLOY.parent / "docs/dashboards.md").read_text(), re.DOTALL)
    assert [(series["metric"], series["value"][1]) for series in prometheus(query)] == [({"value": HOSTILE}, "1")]

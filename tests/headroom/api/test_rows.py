import csv
import io
import json

import pytest

from tests.support.api_driver import complaints, ok
from tests.support.lab import add_many, build_lab

JSON, CSV = "/api/v1/export/nodes.json", "/api/v1/export/nodes.csv"


def limits(api, **query):
    return {(row["node"], row["resource"]): (row["job_min"], row["job_max"]) for row in ok(api.get(JSON, query))}


def test_the_rows_agree_with_each_node_and_its_limits(driver):
    build_lab(driver.api)
    driver.node("spare", cpu=4, fpga=2, reserved={"cpu": 1}, overcommit={"cpu": 1.5})
    rows = ok(driver.api.get(JSON))
    assert [row["node"] for row in rows] == ["busy"] * 3 + ["lopsided"] * 3 + ["silent"] * 2 + ["spare"] * 2
    for row in rows:
        node, resource = driver.show(row["node"]), row["resource"]
        for field in ("capacity", "allocatable", "allocated", "free", "available"):
            assert row[field] == node[field].get(resource), (row, field)
        for cause in ("node_closed", "card_absent", "card_in_use", "stranded", "used_outside"):
            assert row[cause] == node["unavailable"][cause].get(resource, 0), (row, cause)
        assert row["used"] == (None if node["stale"] else node["used"].get(resource))
        assert (row["job_min"], row["job_max"]) == driver.limits(row["node"])[resource]
    assert [row["unit"] for row in rows if row["node"] in ("busy", "spare")] == [
        "cores",
        "GiB",
        "cards",
        "cores",
        "units",
    ]


def test_the_sheet_has_the_same_rows(driver):
    build_lab(driver.api)
    reply = driver.api.get(CSV, headers={"Accept": "text/csv"})
    assert reply["Content-Disposition"] == 'attachment; filename="nodes.csv"'
    as_text = [
        {key: "" if cell is None else str(cell) for key, cell in row.items()} | {"labels": json.dumps(row["labels"])}
        for row in ok(driver.api.get(JSON))
    ]
    assert list(csv.DictReader(io.StringIO(reply.text))) == as_text


def test_every_export_has_the_ratios_and_the_labels_as_they_were_typed(driver):
    labels = {"=cmd": '=1+1, "é" \\; x=y', "zone": "b"}
    driver.node(cpu=32, ram=96, disk=500, labels=labels)
    by_cpu = {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": "100%"}]}
    driver.policy(resources=[by_cpu, {"id": "ram", "constraints": [{"id": "disk", "max": 10}]}])
    cpu, ram, disk = ok(driver.api.get(JSON))
    assert [(row["min_per_cpu"], row["max_per_cpu"], row["max_per_ram"]) for row in (cpu, ram, disk)] == [
        (None, None, None),
        (1, 3, None),
        (None, None, 10),
    ]
    _, ram_cells, disk_cells = csv.DictReader(io.StringIO(driver.api.get(CSV).text))
    assert (ram_cells["max_per_cpu"], disk_cells["max_per_ram"]) == ("3", "10")
    assert ram["labels"] == json.loads(ram_cells["labels"]) == labels
    metrics = driver.api.get("/metrics").getvalue().decode()
    assert f'headroom_node_ratio_max{{node="a",resource="ram",per="cpu"}} {3.0 * 2**30}\n' in metrics
    assert 'headroom_node_ratio_max{node="a",resource="disk",per="ram"} 10.0\n' in metrics
    assert metrics.count("\nheadroom_node_ratio_min{") == 1


def test_an_empty_fleet_has_no_rows(api):
    assert ok(api.get(JSON)) == []
    assert api.get(CSV).text == (
        "node,resource,unit,capacity,allocatable,allocated,free,used,job_min,job_max,"
        "available,node_closed,card_absent,card_in_use,stranded,used_outside,labels,min_per_cpu,max_per_cpu,min_per_gpu,max_per_gpu\r\n"
    )


def test_limits_are_the_callers_and_follow_every_change(driver, api_as):
    driver.node(cpu=8)
    driver.node("b", cpu=8)
    assert limits(driver.api)["a", "cpu"] == (0.001, 8)
    driver.policy(applies_to={"users": ["ann"], "nodes": ["a"]}, resources=[{"id": "cpu", "min": 1, "max": 2}])
    driver.policy("ban", applies_to={"apps": ["mine"]}, resources=[{"id": "cpu", "max": 0}])
    assert limits(api_as("ann")) == {("a", "cpu"): (1, 2), ("b", "cpu"): (0.001, 8)}
    assert limits(driver.api)["a", "cpu"] == (0.001, 8)
    assert limits(driver.api, app="mine")["a", "cpu"] == (None, None)
    driver.change(capacity={"cpu": 6})
    assert limits(driver.api)["a", "cpu"] == (0.001, 6)
    assert "tier" in complaints(driver.api.get(JSON, {"tier": "gold"}))


def test_a_lost_resource_keeps_its_row_while_a_job_holds_it(driver):
    driver.node(cpu=4, fpga=2)
    driver.start(cpu=1, fpga=1)
    driver.change(capacity={"cpu": 4})
    _, row = ok(driver.api.get(JSON))
    assert (row["resource"], row["allocatable"], row["allocated"], row["free"]) == ("fpga", 0, 1, 0)


@pytest.mark.slow
def test_a_fleet_that_takes_many_turns_is_whole(api):
    add_many(api, 1500)
    found = limits(api)
    assert [found[f"n{number:04}", "cpu"][1] for number in range(1500)] == [8 + number % 7 for number in range(1500)]
    assert api.get("/metrics").getvalue().count(b"\nheadroom_node_free{") == len(found) == 4500


@pytest.mark.slow
def test_strangers_read_exports_only_with_public_read_and_learn_no_names(api, api_as, client, settings):
    build_lab(api)
    paths = (JSON, CSV, "/metrics")
    assert {client.get(path).status_code for path in paths} == {401}
    assert {api_as("probe", "agent", "busy").get(path).status_code for path in paths} == {403}
    settings.PUBLIC_READ = True
    for path in paths:
        text = client.get(path).getvalue().decode()
        assert "lopsided" in text
        assert not any(secret in text for secret in ("annika", "boris", "zelda", "hunter2", "127.0.0.1"))

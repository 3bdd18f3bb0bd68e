"""What the lab and ratio presets promise, on machines of many shapes."""

import pytest

from policies.presets import PRESETS
from tests.support.api_driver import codes, complaints, ok

MACHINES = {
    "laptop": {"cpu": 2, "ram": 7.6, "disk": 40},
    "mini": {"cpu": 4, "ram": 16, "disk": 250, "gpu": 1},
    "workstation": {"cpu": 16, "ram": "65747600KiB", "disk": 931.5, "gpu": 1},
    "three-cards": {"cpu": 20, "ram": 125.6, "disk": 1800, "gpu": 3},
    "server": {"cpu": 32, "ram": 128, "disk": 1000, "gpu": 4},
    "eight-cards": {"cpu": 224, "ram": 2015.5, "disk": 28000, "gpu": 8},
    "plain": {"cpu": 64, "ram": 256, "disk": 480},
    "dense": {"cpu": 192, "ram": 384, "disk": 900},
    "fat": {"cpu": 48, "ram": 3072, "disk": 2000},
}


def add(driver, name, **body):
    return driver.api.post(f"/api/v1/presets/{name}/", body)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["lab", "ocean"])
def test_a_preset_added_to_an_empty_fleet_refuses_each_grab_on_every_later_node(driver, preset):
    ok(add(driver, preset), 201)
    for name, machine in MACHINES.items():
        size = driver.node(name, **machine)["allocatable"]
        for resource in ("ram", "disk"):
            assert codes(driver.check(node=name, cpu=1, **{resource: size[resource] * 0.9})) >= {"ratio_above_max"}, (
                name
            )
        if "gpu" in size:
            grab = driver.check(node=name, cpu=size["cpu"])
            assert (grab["verdict"], codes(grab)) == ("refused", {"would_strand_gpus"}), name
            assert driver.check(node=name, **grab["suggestions"][0]["resources"])["verdict"] == "fits", name
    assert [each["warnings"] for each in ok(driver.api.get("/api/v1/policies/"))["results"]] == [[]]


@pytest.mark.parametrize("name", MACHINES)
def test_the_lab_lets_ordinary_jobs_through_on_a_fleet_of_one_node(driver, name):
    size = driver.node(**MACHINES[name])["allocatable"]
    ok(add(driver, "lab"), 201)
    jobs = [{}, {"cpu": 1, "ram": 2}, {"cpu": 2, "ram": 4, "disk": 20}, {"ram": 4}, size]
    if size["cpu"] >= 16:
        jobs += [{"cpu": 1, "ram": 8}, {"cpu": 4, "ram": 16, "disk": 50}, {"cpu": 8, "ram": 24}]
    if size["cpu"] >= 16 and "gpu" in size:
        jobs += [{"gpu": 1, "cpu": 8, "ram": 32}, {"gpu": 1, "cpu": 2}, {"gpu": 1, "ram": 40}, {"gpu": size["gpu"]}]
    assert [job for job in jobs if driver.check(**job)["verdict"] != "fits"] == []
    for _ in range(size.get("gpu", 0)):
        filled = driver.start(gpu=1)["resources"]
        assert all(0.6 <= filled[each] * size["gpu"] / size[each] <= 0.75 for each in ("cpu", "ram")), filled


def test_the_labs_quota_is_half_of_a_large_fleet(driver):
    for name in "abcd":
        driver.node(name, **MACHINES["server"])
    ok(add(driver, "lab"), 201)
    for _ in range(2):
        driver.start(gpu=4)
    assert "quota" in codes(driver.enqueue(gpu=1))
    driver.start(gpu=4, user="bob")


def test_every_listed_document_can_be_posted_as_a_policy(driver):
    presets = ok(driver.api.get("/api/v1/presets/"))["results"]
    assert [each["name"] for each in presets] == list(PRESETS)
    for document in (document for each in presets for document in each["policies"]):
        driver.policy(**document)


def test_adding_a_preset_never_replaces_a_policy(driver):
    assert ok(add(driver, "lab", mode="warn"), 201)["policies"][0]["mode"] == "warn"
    assert complaints(add(driver, "lab")) == {"name": "There is already a policy named shared-lab."}
    assert ok(driver.api.get("/api/v1/policies/shared-lab/"))["mode"] == "warn"
    assert "lab, ocean" in complaints(add(driver, "labs"), 404)[None]

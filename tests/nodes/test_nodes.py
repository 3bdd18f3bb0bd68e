import pytest

from tests.support.api_driver import codes, complaints, ok


def test_allocatable_is_capacity_less_reserve_times_overcommit(driver):
    node = driver.node(cpu=32, ram="256 GiB", reserved={"cpu": 2}, overcommit={"cpu": 1.1})
    assert node["allocatable"] == node["free"] == {"cpu": 33, "ram": 256}
    assert (node["used"], node["stale"], node["error"], node["cards"]) == ({}, True, None, [])


def test_a_reply_can_be_sent_back(driver):
    node = driver.node("gpu-07.lab", cpu=8, ram="1G", gpu=2, overhead={"ram": 0.7}, labels={"rack": "r7"})
    assert ok(driver.api.patch("/api/v1/nodes/gpu-07.lab/", node)) == node


def test_a_patch_replaces_only_the_fields_that_it_names(driver):
    driver.node(cpu=8, ram=8, labels={"rack": "r7", "zone": "a"})
    node = driver.change(labels={"rack": "r8"})
    assert (node["labels"], node["capacity"]) == ({"rack": "r8"}, {"cpu": 8, "ram": 8})


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"name": "a/b"}, "name"),
        ({"name": "taken"}, "name"),
        ({"capacty": {}}, "capacty"),
        ({"capacity": [1]}, "capacity"),
        ({"capacity": {"gpu": 1.5}}, "capacity.gpu"),
        ({"capacity": {"CPU": 1}}, "capacity.CPU"),
        ({"capacity": {"cpu": 2}, "reserved": {"cpu": 3}}, "reserved.cpu"),
        ({"reserved": {"cpus": 1}}, "reserved.cpus"),
        ({"overcommit": {"gpu": 2}}, "overcommit.gpu"),
        ({"overcommit": {"cpu": 0}}, "overcommit.cpu"),
        ({"labels": {"rack": ["r7"]}}, "labels.rack"),
        ({"state": "closed"}, "state"),
        ({"sources": [{"kind": "node_exporter"}]}, "sources.0.url"),
        ({"sources": [{"kind": "dcgm", "url": "file:///etc/hosts"}]}, "sources.0.url"),
    ],
)
def test_a_bad_node_names_its_field_and_is_not_saved(driver, body, field):
    driver.node("taken")
    assert list(complaints(driver.api.post("/api/v1/nodes/", {"name": "new"} | body))) == [field]
    assert [node["name"] for node in ok(driver.api.get("/api/v1/nodes/"))["results"]] == ["taken"]


def test_nodes_come_in_pages_for_the_same_queries(driver, django_assert_max_num_queries):
    for number in range(7):
        driver.node(f"n{number}", cpu=1, gpu=1)
    with django_assert_max_num_queries(3):
        first = ok(driver.api.get("/api/v1/nodes/?limit=5"))
    second = ok(driver.api.get(first["next"]))
    assert [node["name"] for node in first["results"] + second["results"]] == [f"n{number}" for number in range(7)]
    assert second["next"] is None


def test_a_node_goes_only_when_its_jobs_have_and_they_keep_its_name(driver):
    driver.node(cpu=4)
    job = driver.start(cpu=1)
    assert driver.api.delete("/api/v1/nodes/a/").status_code == 409
    driver.finish(job)
    assert driver.api.delete("/api/v1/nodes/a/").status_code == 200
    assert (driver.job(job)["node"], codes(driver.check(cpu=1))) == ("a", {"no_matching_node"})
    driver.node(cpu=2)
    assert driver.show()["free"] == {"cpu": 2}


def test_a_node_that_loses_booked_cards_does_not_hand_out_more_than_it_has(driver):
    driver.node(cpu=16, gpu=4)
    first, _ = driver.start(cpu=1, gpu=2), driver.start(cpu=1, gpu=2)
    driver.finish(first)
    assert driver.change(capacity={"cpu": 16, "gpu": 3})["free"]["gpu"] == 1
    assert [driver.check(cpu=1, gpu=gpu)["verdict"] for gpu in (1, 2)] == ["fits", "waits"]


def test_a_reserved_card_is_never_booked(driver):
    driver.node(cpu=8, gpu=2, reserved={"gpu": 1})
    assert driver.start(cpu=1, gpu=1)["cards"] == [0]
    assert driver.check(cpu=1, gpu=0.1)["verdict"] == "waits"


def test_any_named_resource_is_booked_like_the_others(driver):
    driver.node(cpu=8, fpga=2)
    driver.node("plain", cpu=8)
    assert driver.start(cpu=1, fpga=2)["node"] == "a"
    assert codes(driver.check(cpu=1, fpga=1)) == {"no_room", "exceeds_node"}
    assert "Did you mean “fpga”" in complaints(driver.submit(cpu=1, fgpa=1))["resources.fgpa"]


def test_the_largest_amounts_do_not_overflow(driver):
    for name in "abcdefghijkl":
        driver.node(name, cpu=10**9, ram=10**9, overcommit={"ram": 1000})
    driver.policy(quotas=[{"per": "user", "resources": {"ram": "99%"}}, {"per": "node", "resources": {"ram": "100%"}}])
    assert [driver.submit(cpu=1, ram=10**9).status_code for _ in range(12)] == [201] * 11 + [409]


def test_a_node_with_sources_takes_jobs_only_while_it_reports(driver):
    driver.node(cpu=4, sources=[{"kind": "agent"}])
    waiting = driver.enqueue(cpu=1)
    assert codes(waiting) == {"node_unreachable"}
    driver.sample(used={"cpu": 1})
    driver.wait(179)
    assert (driver.states(waiting), driver.check(cpu=1)["verdict"]) == (["running"], "fits")
    driver.wait(2)
    assert (driver.show()["stale"], codes(driver.check(cpu=1))) == (True, {"node_unreachable"})


@pytest.mark.slow
def test_a_card_in_use_without_a_job_is_avoided_until_it_is_seen_clear(driver):
    driver.node(cpu=4, gpu=1)
    driver.sample(cards=[{"index": 0, "util": 0, "memory": 2.1}])
    waiting = driver.enqueue(cpu=1, gpu=1)
    assert (codes(waiting), driver.show()["free"]["gpu"]) == ({"card_in_use"}, 1)
    driver.wait(181)
    assert driver.states(waiting) == ["queued"]
    driver.sample(cards=[{"index": 0, "util": 0, "memory": 2}])
    driver.wait(1)
    assert driver.states(waiting) == ["running"]


def test_the_last_reading_of_a_finished_job_does_not_block_its_card(driver):
    driver.node(cpu=4, gpu=1)
    job = driver.start(cpu=1, gpu=1)
    driver.wait(1)
    driver.sample(cards=[{"index": 0, "util": 1}])
    driver.wait(1)
    driver.finish(job)
    assert driver.check(cpu=1, gpu=1)["verdict"] == "fits"
    driver.wait(7 * 3600 - 1)  # Long enough for the fleet to be read anew.
    driver.sample(cards=[{"index": 0, "util": 1}])
    assert codes(driver.check(cpu=1, gpu=1)) == {"card_in_use"}


def test_an_agent_registers_its_own_node_and_changes_nothing_else(driver, api_as):
    driver.node("other", cpu=1)
    agent, source = api_as("bot", "agent", "mine"), {"kind": "agent"}
    assert agent.get("/api/v1/nodes/mine/").status_code == 404
    assert agent.post("/api/v1/nodes/", {"name": "yours"}).status_code == 403
    ok(agent.post("/api/v1/nodes/", {"name": "mine", "sources": [source]}), 201)
    driver.change("mine", state="draining")
    for change in (
        {"state": "open"},
        {"sources": []},
        {"sources": [source, {"kind": "dcgm", "url": "http://127.0.0.1:1"}]},
    ):
        assert agent.patch("/api/v1/nodes/mine/", change).status_code == 403
    assert [agent.get(f"/api/v1/nodes/{path}").status_code for path in ("", "other/", "mine/")] == [403, 403, 200]


def test_public_read_shows_nodes_and_limits_but_nothing_private(driver, client, settings):
    driver.node(cpu=4, sources=[{"kind": "node_exporter", "url": "http://127.0.0.1:1/metrics"}])
    driver.policy(resources=[{"id": "cpu", "max": 2}], **{"except": {"users": ["hidden"]}})
    assert client.get("/api/v1/nodes/").status_code == 401
    settings.PUBLIC_READ = True
    shown = [client.get(f"/api/v1/nodes/{path}") for path in ("", "a/", "a/limits/")]
    shown.append(client.post("/api/v1/check/", {"resources": {"cpu": 3}}, "application/json"))
    assert [reply.status_code for reply in shown] == [200] * 4
    assert not any(secret in reply.content for reply in shown for secret in (b"127.0.0.1", b"hidden"))
    assert [client.get(f"/api/v1/{path}/").status_code for path in ("jobs", "policies")] == [401, 401]
    assert client.post("/api/v1/check/", {"user": "hidden"}, "application/json").status_code == 403


@pytest.mark.slow
def test_a_node_that_becomes_a_mirror_still_counts_the_jobs_it_runs(driver):
    driver.node(cpu=4)
    driver.start(cpu=3)
    assert driver.change(sources=[{"kind": "kubernetes"}])["free"] == {"cpu": 1}


def test_no_gpu_is_stranded_while_the_rest_of_a_node_is_unknown(driver):
    assert driver.node("new", gpu=4, sources=[{"kind": "agent"}])["stranded_gpus"] == 0
    assert driver.node("bare", gpu=4)["stranded_gpus"] == 4

"""Percentages of a node's own ratio, defaults per unit, and the closest suggestion, through the API."""

import pytest
from django.utils import timezone

from jobs import fleet_cache
from tests.support.api_driver import codes, complaints, ok, suggested


def ram_per_cpu(**bounds):
    return [{"id": "cpu", "constraints": [{"id": "ram", **bounds}]}]


def warned(policy):
    return {each["code"]: each["message"] for each in policy["warnings"]}


@pytest.fixture
def mixed(driver):
    driver.node("lean", cpu=16, ram=32)
    driver.node("fat", cpu=16, ram=512, gpu=4)
    return driver


def test_a_percentage_is_of_each_nodes_own_ratio_and_follows_a_resized_node(mixed):
    mixed.policy(resources=ram_per_cpu(min="25%", max="200%"))
    for node, least, most in (("lean", 1, 8), ("fat", 16, 128)):
        verdicts = [mixed.check(cpu=2, ram=ram, node=node)["verdict"] for ram in (least - 0.1, least, most, most + 0.1)]
        assert verdicts == ["refused", "fits", "fits", "refused"]
    mixed.change("lean", capacity={"cpu": 16, "ram": 64})
    ratios = ok(mixed.api.get("/api/v1/nodes/lean/limits/"))["ratios"]
    assert ratios == [{"resource": "ram", "per": "cpu", "min": 1, "max": 8}]


def test_one_rule_is_one_reason_with_the_figure_of_the_node_that_allows_most(mixed):
    mixed.policy(resources=ram_per_cpu(max="100%"))
    (reason,) = mixed.check(cpu=0.5, ram=20)["reasons"]
    assert (reason["limit"], reason["nodes"]) == (16, 2)
    assert reason["message"] == (
        "Each CPU comes with at most 32 GiB of RAM, which is 100% of the node's own ratio. "
        "With 0.5 CPUs that is 16 GiB at best, and this job asks for 20 GiB."
    )


@pytest.mark.slow
def test_a_percentage_says_nothing_on_a_node_that_lacks_either_resource(mixed):
    per_cpu = [{"id": "disk", "min": "50%", "default": "50%"}, {"id": "gpu", "min": "100%"}]
    mixed.policy(resources=[{"id": "cpu", "constraints": per_cpu}], keep_per_idle_gpu={"disk": "50%"})
    assert mixed.start(cpu=4, node="lean")["resources"] == {"cpu": 4}
    assert mixed.start(cpu=4, node="fat")["resources"] == {"cpu": 4, "gpu": 1}
    assert codes(mixed.check(cpu=1, disk=1, node="lean")) == {"exceeds_node"}


def test_nodes_that_differ_by_a_few_mib_share_their_rules_and_each_admits_its_whole_self(driver):
    sizes = [f"{257_561 + extra}Mi" for extra in range(6)]
    for number, ram in enumerate(sizes):
        driver.node(f"n{number}", cpu=48, ram=ram)
    driver.policy(resources=ram_per_cpu(min="100%", max="100%"))
    for number, ram in enumerate(sizes):
        assert driver.check(cpu=48, ram=ram, node=f"n{number}")["verdict"] == "fits"
    with fleet_cache.reading(timezone.now()) as fleet:
        assert len(fleet.policies.policy_groups) == 1


def test_each_node_keeps_its_own_share_for_idle_gpus_and_the_queue_knows_it(driver):
    driver.node("small", cpu=16, gpu=4)
    driver.node("large", cpu=64, gpu=4)
    driver.policy(keep_per_idle_gpu={"cpu": "50%"})
    assert [codes(driver.check(cpu=9, node=node)) for node in ("small", "large")] == [{"would_strand_gpus"}, set()]
    first = driver.start(cpu=8, node="small")
    driver.start(cpu=32)
    waiting = driver.enqueue(cpu=8)
    driver.finish(first)
    assert driver.job(waiting)["node"] == "small"


def test_gpus_are_stranded_by_their_own_nodes_ratio(driver):
    for name, cpu in (("small", 8), ("large", 32)):
        driver.node(name, cpu=cpu, gpu=2)
        driver.start(cpu=cpu - 4, node=name)
    driver.policy(resources=[{"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "min": "50%"}]}])
    assert [driver.show(name)["stranded_gpus"] for name in ("small", "large")] == [0, 2]


def test_a_batch_is_filled_and_packed_by_each_nodes_own_figures(mixed):
    mixed.policy(resources=ram_per_cpu(default="100%"), keep_per_idle_gpu={"cpu": "50%"})
    jobs = ok(mixed.api.post("/api/v1/job-batches/", {"jobs": [{"resources": {"cpu": 8}}] * 4}), 201)["jobs"]
    running = sorted((job["node"], job["resources"]["ram"]) for job in jobs if job["state"] == "running")
    assert running == [("fat", 256), ("lean", 16), ("lean", 16)]


@pytest.mark.parametrize(
    ("stated", "filled"),
    [
        ({}, {"cpu": 1, "ram": 1.5}),
        ({"cpu": 3}, {"cpu": 3, "ram": 4.5, "disk": 0}),
        ({"cpu": 3, "ram": 0}, {"cpu": 3}),
        ({"gpu": 1}, {"cpu": 4, "ram": 33, "disk": 50, "gpu": 1}),
        ({"gpu": 3}, {"cpu": 14, "ram": 100, "disk": 50, "gpu": 3}),
        ({"gpu": 1, "cpu": 2}, {"cpu": 2, "ram": 20, "disk": 50, "gpu": 1}),
        ({"gpu": 1, "ram": 55}, {"cpu": 6, "ram": 55, "disk": 50, "gpu": 1}),
    ],
)
def test_a_constraints_default_fills_what_is_omitted_and_is_moved_to_fit_the_rules(driver, stated, filled):
    driver.node(cpu=14, ram=100, disk=500, gpu=3)
    per_gpu = [{"id": name, "default": "100%"} for name in ("cpu", "ram")]
    per_gpu.append({"id": "disk", "default": 50, "per_unit": False})
    driver.policy(resources=[*ram_per_cpu(max=10, default="1536Mi"), {"id": "gpu", "constraints": per_gpu}])
    assert nonzero(driver.check(**stated)["resources"]) == nonzero(filled)


def test_a_default_is_lowered_to_what_idle_gpus_leave(driver):
    driver.node(cpu=16, ram=64, gpu=2)
    driver.policy(resources=ram_per_cpu(default="100%"), keep_per_idle_gpu={"ram": "75%"})
    assert driver.start(cpu=8)["resources"] == {"cpu": 8, "ram": 16}


def nonzero(amounts):
    return {name: amount for name, amount in amounts.items() if amount}


@pytest.mark.parametrize(
    ("document", "place", "words"),
    [
        ({"resources": ram_per_cpu(min="200%", max="90%")}, "resources.0.constraints.0.min", "is above max"),
        ({"resources": ram_per_cpu(max="-1%")}, "resources.0.constraints.0.max", "from 0 to"),
        ({"resources": ram_per_cpu(max="lots%")}, "resources.0.constraints.0.max", "not an amount"),
        ({"resources": ram_per_cpu(max="50%", per_unit=False)}, "resources.0.constraints.0.max", "per unit"),
        ({"resources": ram_per_cpu(leave=2)}, "resources.0.constraints.0.leave", "Give a percentage"),
        ({"resources": [{"id": "ram", "max": "50%"}]}, "resources.0.max", "Give an amount"),
        ({"keep_per_idle_gpu": {"cpu": "101%"}}, "keep_per_idle_gpu.cpu", "from 0 to 100"),
        (
            {"resources": [*ram_per_cpu(min="200%"), {"id": "ram", "constraints": [{"id": "cpu", "min": "100%"}]}]},
            "resources",
            "Each CPU needs at least 200% of its share of the node's RAM.",
        ),
    ],
)
def test_a_wrong_percentage_is_refused_at_its_place(driver, document, place, words):
    assert words in complaints(driver.api.post("/api/v1/policies/", {"name": "p"} | document))[place]


@pytest.mark.slow
def test_an_amount_that_clashes_with_a_percentage_is_a_warning_for_those_nodes(mixed):
    warnings = warned(mixed.policy(resources=ram_per_cpu(min=8, max="200%", default="300%")))
    assert warnings["clash"].startswith("On lean: As its percentages come out there, no job satisfies")
    assert "300%" in warnings["unused_default"]


def test_the_ocean_export_has_the_nodes_own_figures(mixed):
    mixed.policy(resources=ram_per_cpu(min="50%", max="200%", default="100%", leave="25%"))
    export = ok(mixed.api.get("/api/v1/export/ocean/", {"node": "lean"}))
    assert export["resources"][0]["constraints"] == [{"id": "ram", "min": 1, "max": 4}]
    assert "p: Ocean cannot express leave (of ram, under cpu)." in export["notes"]


@pytest.mark.parametrize(
    ("asked", "closest"),
    [
        ({"cpu": 1, "ram": 200, "gpu": 1}, {"cpu": 12, "ram": 190, "gpu": 1}),
        ({"ram": 200, "gpu": 1}, {"cpu": 12, "ram": 190, "gpu": 1}),
        ({"cpu": 4.5, "ram": 1, "gpu": 1}, {"cpu": 4.5, "ram": 9, "gpu": 1}),
        ({"cpu": 1, "ram": 33}, {"cpu": 3, "ram": 33}),
        ({"gpu": 16}, {"cpu": 32, "ram": 64, "gpu": 8}),
    ],
)
def test_the_closest_request_keeps_the_gpus_and_what_else_can_stay(driver, asked, closest):
    driver.node(cpu=128, ram=1024, gpu=8)
    per_gpu = {"id": "gpu", "constraints": [{"id": "cpu", "min": 4, "max": 24}, {"id": "ram", "max": 190}]}
    driver.policy(resources=[*ram_per_cpu(min=2, max=16), per_gpu])
    assert driver.check(**asked)["suggestions"][0] == {"kind": "closest", "resources": closest}


def test_the_closest_request_is_not_rounded_down_to_nothing(driver):
    driver.node(cpu=8, ram=8)
    driver.policy(resources=[{"id": "cpu", "max": 2.5}, {"id": "ram", "max": 0.5}])
    assert suggested(driver.check(cpu=4, ram=4))["closest"] == {"cpu": 2, "ram": 0.5}


def test_a_job_that_is_only_too_long_is_offered_the_longest_duration_of_any_node(mixed):
    for node, longest in (("lean", 60), ("fat", 600)):
        mixed.policy(node, applies_to={"nodes": [node]}, max_duration=longest)
    assert mixed.check(cpu=1.5, duration=900)["suggestions"] == [
        {"kind": "closest", "resources": {"cpu": 1.5}, "duration": 600}
    ]


def test_a_sku_that_no_node_can_take_is_a_warning_and_its_request_hears_why(mixed):
    mixed.node("other", cpu=64, ram=64)
    mixed.policy("half", quotas=[{"per": "user_on_node", "resources": {"gpu": "50%"}}])
    skus = {"fine": {"cpu": 1}, "wide": {"cpu": 32}, "cards": {"cpu": 1, "gpu": 4}}
    warnings = mixed.policy(applies_to={"nodes": ["fat"]}, skus=skus)["warnings"]
    assert {each["code"] for each in warnings} == {"unusable_sku"}
    cards, wide = sorted(each["message"] for each in warnings)
    assert wide == "No node can take SKU “wide”. The nodes have too little CPU."
    assert cards.startswith("No node can take SKU “cards”. Each user, on any one node, holds at most 50%")
    assert [codes(mixed.check(sku=sku)) for sku in ("wide", "cards", "none")] == [
        {"exceeds_node"},
        {"quota"},
        {"not_a_sku"},
    ]


@pytest.mark.parametrize("rules", [{"max_queued": 0}, {"max_queued": 3}, {"resources": ram_per_cpu(max="200%")}])
def test_any_limit_for_one_app_alone_can_be_escaped(mixed, rules):
    assert "made_up_app" in warned(mixed.policy(applies_to={"apps": ["train"]}, **rules))

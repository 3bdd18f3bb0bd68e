"""A program that knows only the numbers of `limits/` judges a request as Headroom does."""

import random
import re
from collections import Counter

import pytest
from django.test import Client

from tests.support import ROOT
from tests.support.api_driver import ok

LIMITS = "/api/v1/limits/"
RESOURCES = ("cpu", "ram", "gpu", "fpga")
recipe = {}
exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/dashboards.md").read_text(), re.DOTALL)[1], recipe)
is_legal = recipe["is_legal"]


def random_rules(rng):
    entries = {name: {"id": name} for name in RESOURCES}
    document = {}
    for _ in range(rng.randint(1, 3)):
        parent, other = rng.choice([("cpu", "ram"), ("gpu", "cpu"), ("gpu", "ram"), rng.sample(RESOURCES, 2)])
        constraint = rng.choice(
            [
                {"max": rng.choice([1, 1.5, 3, 8, "100%", "200%"])},
                {"min": rng.choice([0.25, 1, "25%", "100%"])},
                {"min": 1, "max": rng.choice([4, 16]), "per_unit": False},
                {"leave": rng.choice(["25%", "50%"])},
            ]
        )
        entries[parent]["constraints"] = [{"id": other} | constraint]
    entries[rng.choice(RESOURCES)] |= rng.choice([{}, {"min": 1}, {"max": 6}, {"step": 2}, {"step": 0.5}])
    document |= rng.choice(
        [
            {},
            {"keep_per_idle_gpu": {"cpu": rng.choice([1, "50%"]), "ram": rng.choice([2, "75%"])}},
            {"quotas": [{"per": rng.choice(["user", "node", "user_on_model"]), "resources": {"gpu": "50%"}}]},
            {"job_limits": [{"per": "user", "count": rng.choice(["cpu", "gpu"]), "max": 0}]},
            {"skus": {"s": {"cpu": 2, "ram": 4}, "m": {"cpu": 4, "ram": 8, "gpu": 1}}, "skus_only": True},
        ]
    )
    return document | {"resources": [entry for entry in entries.values() if len(entry) > 1]}


def random_job(rng, limits):
    """Most amounts lie on a published bound or just beside one."""
    job = {"cpu": rng.choice([0.5, 1, 2, 3, 4, 6, 12]), "ram": rng.choice([0, 1, 2, 3, 4, 8, 16])}
    job |= {"gpu": rng.choice([0, 0, 0.5, 1, 1, 2, 3]), "fpga": rng.choice([0, 0, 0, 1, 2])}
    bounds = [(name, limit[end]) for name, limit in limits["resources"].items() for end in ("min", "max")]
    for each in limits["ceilings"]:  # The last byte may round either way.
        bounds.append((each["resource"], each["base"] + each["each"] * job[each["per"]] - 2**-30))
    for end in ("min", "max"):
        bounds += [(each["resource"], each[end]) for each in limits["with_any"]]
        bounds += [(each["resource"], (each[end] or 0) * job[each["per"]]) for each in limits["ratios"]] * 2
    if limits["only_sizes"] and rng.random() < 0.5:
        return dict.fromkeys(RESOURCES, 0) | rng.choice(limits["only_sizes"])
    for name, bound in rng.sample(bounds, rng.randint(0, 2)):
        amount = max(0, (bound or 0) + rng.choice([-0.001, 0, 0, 0.001]))
        job[name] = amount if name == "ram" else round(amount, 0 if name == "gpu" and amount > 1 else 3)
    return job | {"cpu": job["cpu"] or 1}


@pytest.mark.slow
def test_a_request_satisfies_the_numbers_exactly_when_it_is_legal(driver, api_as, settings):
    settings.PUBLIC_READ = True
    rng = random.Random(17)
    driver.node("thirds", cpu=12, ram=32, gpu=3, fpga=2)
    driver.node("odd", cpu=24, ram=62.7, gpu=4, reserved={"ram": 2})
    driver.node("plain", cpu=9, ram=3)
    driver.policy("lend", lending={"batch": {}})
    policies = {
        "all": {},
        "advice": {"mode": "warn"},
        "anns": {"relaxes": "all", "applies_to": {"users": ["ann"]}},
    }
    for name, fields in policies.items():
        driver.policy(name, max_duration=3600, **fields)
    callers = [api_as("ann"), api_as("bob"), Client()]
    seen = Counter()
    for _ in range(30):
        for name, fields in policies.items():
            driver.api.put(f"/api/v1/policies/{name}/", {"name": name} | fields | random_rules(rng))
        for caller in callers:
            where = {
                "node": rng.choice(["thirds", "odd", "plain"]),
                "tier": rng.choice(["prod", "prod", "batch"]),
            }
            limits = ok(caller.get(f"/api/v1/nodes/{where['node']}/limits/", {"tier": where["tier"]}))
            for _ in range(12):
                job = random_job(rng, rng.choice([limits, limits, limits["warn"]]))
                answer = ok(caller.post("/api/v1/check/", where | {"resources": job}, content_type="application/json"))
                legal = answer["verdict"] != "refused"
                assert is_legal(job, limits) == legal, (job, answer["reasons"], limits)
                warned = legal and any(warning["lasting"] for warning in answer["warnings"])
                assert (legal and not is_legal(job, limits["warn"])) == warned, (job, answer["warnings"], limits)
                seen.update([(legal, warned), *(reason["code"] for reason in answer["reasons"])])
    expected = [(True, True), (True, False), "ratio_above_max", "ratio_below_min", "off_step", "would_strand_gpus"]
    assert min(seen[key] for key in (*expected, "not_a_sku", "quota")) >= 5, seen


def test_like_nodes_share_an_entry_with_the_limits_of_the_smallest(driver):
    for name, ram in (("a", 64), ("b", 63), ("c", 256)):
        driver.node(name, cpu=16, ram=ram)
    driver.policy(max_queued=3, max_idle=600)
    alike, other = ok(driver.api.get(LIMITS))["results"]
    assert (alike["nodes"], other["nodes"]) == (["a", "b"], ["c"])
    smallest = ok(driver.api.get("/api/v1/nodes/b/limits/"))
    assert alike == smallest | {
        "nodes": ["a", "b"],
        "node": "b",
        "mirrored": False,
    }
    assert [alike[key] for key in ("max_queued", "max_idle", "max_ahead", "warn")] == [3, 600, 30 * 86400, None]
    assert [each["nodes"] for each in ok(driver.api.get(LIMITS, {"node": "A"}))["results"]] == [["a"]]
    assert ok(driver.api.get(LIMITS, {"node": "z"}), 404)["errors"][0]["detail"] == "There is no node named z."


def test_a_stranger_learns_nothing_of_rules_for_named_people(driver, api_as, client, settings):
    settings.PUBLIC_READ = True
    driver.node(cpu=16)
    driver.policy("render", applies_to={"apps": ["blender"]}, max_duration=60)
    driver.policy("for-ann", applies_to={"users": ["ann"], "apps": ["thesis"]}, max_duration=60)
    driver.policy("most", **{"except": {"users": ["ann"]}}, resources=[{"id": "cpu", "max": 4}])
    assert ok(api_as("ann").get(LIMITS))["results"][0]["apps"] == ["blender", "thesis"]
    reply = client.get(LIMITS)
    (limits,) = ok(reply)["results"]
    assert (limits["apps"], limits["resources"]["cpu"]["max"]) == (["blender"], 4)
    assert "ann" not in reply.text

import pytest

from headroom.accounts.users import save_user
from tests.support.api_driver import codes, complaints, ok, suggested

RAM_PER_CPU = {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 3}]}


def test_a_refusal_gives_its_numbers_its_policy_and_a_way_out(driver):
    driver.node(cpu=32, ram=64)
    driver.policy("fair", resources=[RAM_PER_CPU])
    job = ok(driver.submit(cpu=1, ram=30), 422)
    assert job["reasons"] == [
        {
            "code": "ratio_above_max",
            "message": (
                "Each CPU comes with at most 3 GiB of RAM. With 1 CPU that is 3 GiB, and this job asks for 30 GiB."
            ),
            "policy": "fair",
            "resource": "ram",
            "requested": 30,
            "limit": 3,
            "nodes": 1,
            "lasting": True,
        }
    ]
    assert suggested(job) == {
        "closest": {"cpu": 10, "ram": 30},
        "enlarged": {"cpu": 10, "ram": 30},
        "trimmed": {"cpu": 1, "ram": 3},
    }
    assert driver.job(job) == job


def test_a_ratio_is_the_exact_decimal_that_was_written(driver):
    driver.node(cpu=8, ram=8, gpu=4)
    driver.policy(
        resources=[
            {"id": "cpu", "constraints": [{"id": "ram", "min": 0.1, "max": 0.1}]},
            {"id": "gpu", "constraints": [{"id": "cpu", "min": 1.0001}]},
        ]
    )
    assert driver.check(cpu=3, ram=0.3)["verdict"] == "fits"
    assert [driver.check(cpu=cpu, gpu=1)["verdict"] for cpu in (1, 1.001)] == ["refused", "fits"]


def test_reasons_count_their_nodes_and_the_deciding_ones_come_first(driver):
    for name, cpu in (("a", 2), ("b", 3), ("c", 8)):
        driver.node(name, cpu=cpu, labels={"zone": "x"})
    driver.node("elsewhere", cpu=1, state="draining")
    driver.start(cpu=7)
    reasons = driver.check(cpu=4, labels={"zone": ["x", "y"]})["reasons"]
    assert [(each["code"], each["nodes"], each["limit"]) for each in reasons] == [
        ("no_room", 1, 1),
        ("exceeds_node", 2, 3),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "stated", "filled"),
    [
        ([], {}, {"cpu": 1}),
        ([{"id": "cpu", "max": 0.5}], {}, {"cpu": 0.001}),
        ([{"id": "cpu", "min": 0.1}], {"ram": 0}, {"cpu": 1, "ram": 0}),
        ([RAM_PER_CPU], {"ram": 10}, {"cpu": 4, "ram": 10}),
        ([RAM_PER_CPU], {"ram": 0.6}, {"cpu": 0.2, "ram": 0.6}),
        ([RAM_PER_CPU | {"default": 2}], {}, {"cpu": 2, "ram": 2}),
        ([RAM_PER_CPU | {"default": 2}], {"ram": 9}, {"cpu": 3, "ram": 9}),
        ([RAM_PER_CPU, {"id": "ram", "default": 8}], {"cpu": 4}, {"cpu": 4, "ram": 8}),
        ([{"id": "ram", "min": 1, "default": 999}], {"cpu": 1}, {"cpu": 1, "ram": 1}),
        (
            [{"id": "gpu", "constraints": [{"id": "disk", "min": 50, "per_unit": False}]}],
            {"gpu": 0.5},
            {"cpu": 1, "gpu": 0.5, "disk": 50},
        ),
    ],
)
def test_omitted_amounts_are_filled(driver, rules, stated, filled):
    driver.node(cpu=16, ram=64, disk=100, gpu=2)
    driver.policy(resources=rules)
    answer = driver.check(**stated)
    assert (answer["verdict"], answer["resources"]) == ("fits", filled)


def test_the_first_legal_default_by_policy_name_wins(driver):
    driver.node(cpu=16)
    for name, rule in (("c", {"default": 2, "max": 8}), ("a", {"default": 9}), ("b", {"default": 4})):
        driver.policy(name, resources=[{"id": "cpu"} | rule])
    assert driver.check()["resources"] == {"cpu": 4}


def test_each_node_fills_by_its_own_policies_and_quotas_see_the_result(driver):
    for name, ram in (("a", 2), ("b", 8)):
        driver.node(name, cpu=1, ram=64)
        driver.policy(name, applies_to={"nodes": [name]}, resources=[{"id": "ram", "min": ram}])
    driver.policy("quota", quotas=[{"per": "user", "resources": {"ram": 9}}])
    assert driver.start(cpu=1, node="b")["resources"] == {"cpu": 1, "ram": 8}
    assert "quota" in codes(driver.check(cpu=1))


def test_reasons_are_about_what_was_stated_when_nothing_can_be_filled(driver):
    driver.node(cpu=64, ram=256)
    driver.policy(resources=[RAM_PER_CPU | {"max": 8}])
    answer = driver.check(ram=100)
    assert [(reason["code"], reason["limit"]) for reason in answer["reasons"]] == [("ratio_above_max", 24)]
    assert suggested(answer) == {key: {"cpu": 8, "ram": 24} for key in ("closest", "trimmed")}


def test_the_nearest_request_is_offered_when_none_is_larger_or_smaller(driver):
    driver.node(cpu=16, ram=64)
    driver.policy(resources=[{"id": "cpu", "min": 2}, {"id": "ram", "max": 8}])
    assert suggested(driver.check(cpu=1, ram=30)) == {key: {"cpu": 2, "ram": 8} for key in ("closest", "nearest")}


def test_like_nodes_under_different_quotas_each_count_for_a_suggestion(driver):
    for name, most in (("a", 4), ("b", 8), ("c", 4)):
        driver.node(name, cpu=32)
        driver.policy(name, applies_to={"nodes": [name]}, quotas=[{"per": "user", "resources": {"cpu": most}}])
    assert suggested(driver.check(cpu=12)) == {"closest": {"cpu": 8}, "trimmed": {"cpu": 8}}


def test_suggestions_respect_quotas_durations_and_defaults(driver):
    driver.node(cpu=16, ram=64, gpu=4)
    rules = [{"id": "ram", "default": 4}]
    driver.policy(resources=rules, max_duration=60, quotas=[{"per": "user", "resources": {"gpu": "40%"}}])
    closest, suggestion = driver.check(cpu=1, ram=0, gpu=3, duration=90)["suggestions"]
    assert suggestion == {"kind": "trimmed", "resources": {"cpu": 1, "ram": 0, "gpu": 1}, "duration": 60}
    assert closest == suggestion | {"kind": "closest"}
    assert driver.check(duration=60, **suggestion["resources"])["verdict"] == "fits"


def test_a_sku_is_a_name_for_amounts(driver):
    driver.node(cpu=16, ram=64, gpu=2)
    driver.policy(
        skus={"big": {"cpu": 8, "ram": 16, "gpu": 2}, "small": {"cpu": 2, "ram": 4, "gpu": 1}}, skus_only=True
    )
    assert driver.check(sku="big")["resources"] == driver.check(gpu=2)["resources"] == {"cpu": 8, "ram": 16, "gpu": 2}
    assert codes(driver.check(sku="huge")) == codes(driver.check(cpu=2, ram=4, gpu=0)) == {"not_a_sku"}
    assert driver.limits() == {"cpu": (2, 8), "ram": (4, 16), "gpu": (1, 2)}
    assert list(complaints(driver.submit(sku="big", cpu=1))) == ["sku"]


def test_what_is_kept_for_idle_gpus_may_be_short_but_never_gets_shorter(driver):
    driver.node(cpu=16, gpu=4)
    driver.start(cpu=12)
    driver.policy(keep_per_idle_gpu={"cpu": 2})
    assert [driver.check(cpu=cpu, gpu=1)["verdict"] for cpu in (2, 3)] == ["fits", "waits"]
    assert driver.check(gpu=1)["resources"] == {"cpu": 1, "gpu": 1}
    assert codes(driver.check(cpu=1)) == {"would_strand_gpus"}


def test_limits_are_the_callers_own_and_name_their_rules(driver, api_as):
    driver.node(cpu=32, ram=128, gpu=4, overhead={"ram": 1})
    driver.policy("ratio", resources=[RAM_PER_CPU, {"id": "ram", "min_real": 2}])
    driver.policy(
        "bob", applies_to={"users": ["bob"], "apps": ["fold"]}, quotas=[{"per": "user", "resources": {"cpu": 4}}]
    )
    assert driver.limits(app="fold") == {"cpu": (1, 32), "ram": (3, 96), "gpu": (0, 4)}
    ram = ok(api_as("bob").get("/api/v1/nodes/a/limits/?app=fold"))["resources"]["ram"]
    assert (ram["max"], ram["max_rules"]) == (
        12,
        ["A quota allows 4 CPUs (bob).", "Each CPU comes with at most 3 GiB of RAM (ratio)."],
    )


def test_stranded_gpus_name_their_cause(driver):
    driver.node(cpu=16, ram=64, gpu=4)
    driver.start(cpu=1, ram=52)
    driver.policy(resources=[{"id": "gpu", "step": 1, "constraints": [{"id": "ram", "min": 8}]}])
    node = driver.show()
    assert (node["stranded_gpus"], node["stranded_cause"]) == (3, "too little RAM left")


@pytest.mark.slow
def test_warn_mode_reports_every_kind_of_rule_and_changes_nothing(driver):
    driver.node(cpu=8, gpu=1)
    driver.policy(
        mode="warn",
        resources=[{"id": "cpu", "max": 1}, {"id": "ram", "default": 1}],
        keep_per_idle_gpu={"cpu": 4},
        max_duration=60,
        quotas=[{"per": "user", "resources": {"cpu": 5}}],
    )
    first = driver.start(cpu=1)
    assert (first["warnings"], first["duration"], first["resources"]) == ([], None, {"cpu": 1})
    found = {warning["code"] for warning in driver.start(cpu=5, duration=61)["warnings"]}
    assert found == {"above_max", "too_long", "would_strand_gpus", "quota"}


def test_each_of_a_users_groups_has_its_quota_as_membership_changes(driver):
    driver.node(cpu=16)
    driver.policy(quotas=[{"per": "group", "resources": {"cpu": 4}}])
    driver.start(cpu=5)
    save_user(name="bob", groups=["vision", "speech"])
    assert driver.check(cpu=4, user="bob")["verdict"] == "fits"
    save_user(name="ann", groups=["speech"])
    assert codes(driver.check(cpu=1, user="bob")) == {"quota"}


def test_a_cap_counts_only_the_jobs_that_its_policy_applies_to(driver):
    driver.node("a", cpu=8, labels={"zone": "x"})
    driver.node("b", cpu=8)
    driver.policy(applies_to={"labels": {"zone": "x"}}, quotas=[{"per": "fleet", "resources": {"cpu": "50%"}}])
    driver.start(cpu=6)
    driver.start(cpu=4)
    assert codes(driver.check(cpu=1, node="a")) == {"quota"}
    driver.change("a", labels={})
    assert driver.check(cpu=4, node="a")["verdict"] == "fits"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"resource": {}}, "resource"),
        ({"resources": {"cpu": 0}}, "resources.cpu"),
        ({"resources": {"gpu": 1.5}}, "resources.gpu"),
        ({"duration": 0}, "duration"),
        ({"lease": 10**12}, "lease"),
        ({"tier": "gold"}, "tier"),
        ({"labels": {"zone": []}}, "labels.zone"),
        ({"user": "ann smith"}, "user"),
        ({"name": "x" * 201}, "name"),
    ],
)
def test_a_bad_job_names_its_field_and_leaves_no_record(driver, body, field):
    driver.node(cpu=4)
    assert list(complaints(driver.api.post("/api/v1/jobs/", body))) == [field]
    assert ok(driver.api.get("/api/v1/jobs/"))["results"] == []


def test_a_key_belongs_to_one_user_and_one_accepted_job(driver):
    def send(**given):
        return driver.api.post("/api/v1/jobs/", driver.body(**given), headers={"Idempotency-Key": "k"})

    assert send(cpu=1).status_code == 422
    driver.node(cpu=4)
    job = ok(send(cpu=1), 201)
    driver.finish(job)
    assert (ok(send(cpu="1000m"))["id"], ok(send(cpu=1))["state"]) == (job["id"], "finished")
    assert (send(cpu=2).status_code, send(cpu=2, user="bob").status_code) == (409, 201)


def test_jobs_are_filtered_and_only_their_owners_change_them(driver, api_as):
    driver.node("a", cpu=4)
    driver.node("b", cpu=4)
    mine, theirs = driver.start(cpu=1, node="a"), driver.start(cpu=1, node="b", user="bob")
    ann = api_as("ann")
    assert [ann.post(f"/api/v1/jobs/{job['id']}/cancel/").status_code for job in (mine, theirs)] == [200, 403]
    assert driver.finish(mine)["state"] == "cancelled"
    for query, expected in (("state=running", theirs), ("user=ann", mine), ("node=b", theirs)):
        assert [job["id"] for job in ok(ann.get(f"/api/v1/jobs/?{query}"))["results"]] == [expected["id"]]
    assert list(complaints(ann.get("/api/v1/jobs/?state=done"))) == ["state"]


def test_a_waiting_job_is_told_only_of_the_nodes_that_could_take_it(driver):
    driver.node("plain", cpu=64)
    driver.node("gpu", cpu=64, gpu=8)
    driver.start(cpu=60)
    driver.start(cpu=1, gpu=1)
    assert [reason["message"] for reason in driver.check(cpu=32, gpu=8)["reasons"]] == [
        "This job asks for 8 GPUs, and 1 node has only 7 GPUs free.",
        "This job asks for 8 GPUs, and 1 node has no GPU.",
    ]


def test_none_of_a_resource_that_no_node_has_is_no_obstacle(driver):
    driver.node(cpu=1)
    assert driver.start(cpu=1, fpga=0)["node"] == "a"


def test_a_selector_that_matches_nothing_is_named_with_its_likely_spelling(driver):
    driver.node("gpu-01", cpu=4, labels={"gpu-model": "A100"})
    driver.node("cpu-01", cpu=4, labels={"zone": "b"})

    def said(**where):
        (reason,) = driver.check(cpu=1, **where)["reasons"]
        assert reason["code"] == "no_matching_node"
        return reason["message"]

    assert said(node="gpu-1") == "No node is named “gpu-1”. Did you mean “gpu-01”?"
    assert said(labels={"gpu_model": "A100"}) == "No node has the label “gpu_model”. Did you mean “gpu-model”?"
    assert said(labels={"gpu-model": "a100"}) == "No node's gpu-model is “a100”. Did you mean “A100”?"
    assert said(labels={"zone": ["x", "y"]}) == "No node's zone is “x” or “y”."
    assert said(node="gpu-01", labels={"zone": "b"}).startswith("No one node has the name and all the labels")

import pytest

from policies.models import Policy
from policies.presets import PRESETS
from tests.support.forms import form_of, inputs_of
from tests.support.pages import figures_of, text_of

PAGE = "/admin/policies/policy/presets/?preset={}"
FLEETS = {
    "a laptop": [{"cpu": 2, "ram": 7.6, "disk": 40}],
    "one card": [{"cpu": 8, "ram": 31, "disk": 400, "gpu": 1}],
    "a lab": [{"cpu": 32, "ram": 256, "disk": 900, "gpu": 4}, {"cpu": 96, "ram": 1024, "disk": 900, "gpu": 8}],
}


@pytest.fixture
def add_preset(operator):
    def add(key, **extra):
        return operator.post(PAGE.format(key), inputs_of(operator.get(PAGE.format(key))) | extra, follow=True)

    return add


@pytest.fixture
def build(add_node):
    return lambda fleet: [add_node(f"n{index}", **capacity) for index, capacity in enumerate(FLEETS[fleet])]


def check(api, resources, **job):
    answer = api.post("/api/v1/check/", {"resources": resources, **job}).json()
    return answer["verdict"], {(reason["code"], reason["resource"]) for reason in answer["reasons"]}


@pytest.mark.slow
@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("key", PRESETS)
def test_a_preset_leaves_every_kind_of_job_a_way_to_run(api, build, add_preset, key, fleet):
    build(fleet)
    assert "Saved" in text_of(add_preset(key))
    assert check(api, {}) == ("fits", set())
    if "gpu" in FLEETS[fleet][0]:
        assert check(api, {"gpu": 1}) == ("fits", set())


@pytest.mark.parametrize("key", PRESETS)
def test_a_preset_is_previewed_without_being_saved_even_before_there_are_nodes(operator, key):
    assert "Applies to" in text_of(operator.get(PAGE.format(key)))
    preview = operator.post(f"/previews/preset/{key}/")
    assert "There are no nodes yet" in text_of(preview)
    assert ("Add them first" in text_of(operator.get(PAGE.format(key)))) == (key == "skus")
    assert figures_of(preview)["region"]["data"]
    assert not Policy.objects.exists()


def test_only_skus_that_fit_a_node_are_offered(build, add_preset):
    build("one card")
    add_preset("skus")
    assert Policy.objects.get().document["skus"] == {
        "small": {"cpu": 1, "ram": 3},
        "medium": {"cpu": 4, "ram": 12},
        "gpu-1": {"cpu": 8, "ram": 31, "gpu": 1},
    }


def test_boinc_limits_let_a_node_run_two_jobs_for_each_cpu(api, build, add_preset):
    build("a laptop")
    add_preset("boinc")
    jobs = [api.post("/api/v1/jobs/", {"resources": {"cpu": 0.1}}).json() for _ in range(5)]
    assert [job["state"] for job in jobs] == ["running"] * 4 + ["queued"]


@pytest.mark.slow
def test_a_preset_can_be_tried_without_blocking_anybody(add_preset):
    add_preset("vespa", warn="")
    assert [policy.document["mode"] for policy in Policy.objects.all()] == ["warn"] * 6


def test_what_is_saved_is_what_was_shown(operator, build):
    shown = inputs_of(operator.get(PAGE.format("skus")))
    build("a lab")
    assert "Nothing was saved" in text_of(operator.post(PAGE.format("skus"), shown))
    assert not Policy.objects.exists()


@pytest.mark.slow
def test_a_namesake_is_replaced_in_the_open_and_keeps_its_history(operator, add_policy, add_preset):
    policy = add_policy("ratios", max_queued=3)
    assert "Removed: Each user has at most 3 jobs waiting." in text_of(operator.get(PAGE.format("ocean")))
    add_preset("ocean")
    assert [each.comment for each in policy.revisions.all()] == ["From the preset “Ocean-style ratios”.", ""]


def test_a_preset_is_saved_whole_or_not_at_all(add_policy, add_preset):
    add_policy("vespa-ram", origin="elsewhere")
    assert "vespa-ram is read from elsewhere" in text_of(add_preset("vespa"))
    assert Policy.objects.count() == 1


DEV, PROD, TEST = ({"environment": name} for name in ("dev", "prod", "test"))
DYNAMIC, LOCAL = {"dynamic-provisioning": "true"}, {"storage-type": "local"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("resource", "labels", "overhead", "app", "floor", "code"),
    [
        ("cpu", DEV, {}, "container", 0.1, "below_min"),
        ("cpu", DEV | {"dynamic-provisioning": "false"}, {}, "content", 0.1, "below_min"),
        ("cpu", PROD, {}, "content", 1, "below_min"),
        ("cpu", PROD | DYNAMIC, {}, "combined", 1, "below_min"),
        ("cpu", PROD, {}, "admin", 0.1, "below_min"),
        ("cpu", DEV | DYNAMIC, {}, "admin", 0.1, "below_min"),
        ("cpu", DEV | DYNAMIC, {}, "content", 0.5, "below_min"),
        ("cpu", PROD, {}, "container", 0.5, "below_min"),
        ("cpu", TEST, {}, "content", 0.5, "below_min"),
        ("cpu", {}, {}, "made-up", 0.5, "below_min"),
        ("ram", PROD, {}, "admin", 1, "below_min"),
        ("ram", DEV, {}, "container", 4, "below_min"),
        ("disk", PROD, {}, "admin", 10, "below_min"),
        ("disk", PROD | LOCAL, {"disk": 1}, "content", 10, "below_min"),
        ("disk", PROD | DYNAMIC, {"disk": 1}, "content", 10, "below_min"),
        ("disk", PROD | DYNAMIC | LOCAL, {"disk": 1}, "content", 7, "real_below_min"),
        ("disk", PROD | DYNAMIC | LOCAL, {"disk": 20}, "content", 26, "real_below_min"),
        ("ram", PROD, {"ram": 2}, "content", 4.3, "real_below_min"),
        ("ram", PROD, {"ram": 2}, "admin", 1, "below_min"),
    ],
)
def test_vespas_floor_passes_and_a_thousandth_less_does_not(
    api, add_node, resource, labels, overhead, app, floor, code
):
    add_node("host", labels, overhead, cpu=16, ram=64, disk=500)
    for document in PRESETS["vespa"].documents():
        api.post("/api/v1/policies/", document)
    roomy = {"cpu": 4, "ram": 16, "disk": 100}
    assert check(api, roomy | {resource: floor}, app=app) == ("fits", set())
    assert check(api, roomy | {resource: round(floor - 0.001, 3)}, app=app) == ("refused", {(code, resource)})


def test_a_real_floor_of_vespa_only_rules_out_the_host_with_too_much_overhead(api, add_node, add_preset):
    add_node("heavy", PROD, {"ram": 2}, cpu=16, ram=64, disk=500)
    add_node("lean", PROD, {"ram": 0.7}, cpu=16, ram=64, disk=500)
    add_preset("vespa")
    answer = api.post("/api/v1/check/", {"resources": {"ram": 4}, "app": "content"}).json()
    assert (answer["node"], answer["fitting_nodes"]) == ("lean", 1)


def test_trying_a_preset_that_is_enforced_asks_before_it_stops_enforcing(operator):
    form_of(operator.get(PAGE.format("ocean")), "Add this preset").send(operator)
    asked = form_of(operator.get(PAGE.format("ocean")), "Try it, warning only").send(operator)
    assert "ratios is enforced now" in text_of(asked) and Policy.objects.get().document["mode"] == "enforce"
    form_of(asked, "Stop enforcing").send(operator)
    assert Policy.objects.get().document["mode"] == "warn"

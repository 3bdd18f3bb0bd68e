"""A change that does more than it says gets the same warning in the admin, in an import and in the API."""

import html
import re

import pytest
from click.testing import CliRunner
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile

from headroom.accounts.models import User
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import save_user
from headroom.cli import main
from nodes.models import Node
from policies.models import Policy
from tests.support.api_driver import ok
from tests.support.forms import inputs_of
from tests.support.pages import read, text_of

QUOTA = {"quotas": [{"per": "user", "resources": {"cpu": 4}}]}


def warnings(reply):
    return {warning["code"]: warning["message"] for warning in reply["warnings"]}


def button(page, name):
    return {name: html.unescape(re.search(rf'name="{name}" value="([^"]*)"', page.text)[1])}


def edit(admin, path, **typed):
    """Sends a form as it is shown, with some fields changed. Returns what was sent, and the reply."""
    data = {name: value for name, value in (inputs_of(admin.get(path)) | typed).items() if value is not None}
    return data, admin.post(path, data)


def node_page(action, name="a"):
    return f"/admin/nodes/node/{Node.objects.get(name=name).pk}/{action}/"


@pytest.mark.slow
def test_a_size_below_what_jobs_hold_is_warned_of_alike_everywhere(driver, admin):
    def import_page(**more):
        file = SimpleUploadedFile("nodes.csv", b"name,cpu\na,4\n")
        return admin.post("/admin/import/", {"kind": "nodes", "file": file} | more)

    driver.node(cpu=16)
    before_the_job = import_page()
    driver.start(cpu=8)
    reply = ok(driver.api.post("/api/v1/import/nodes/?dry_run=true", "name,cpu\na,4\n", content_type="text/csv"))
    (warning,) = reply["notes"]
    assert warning.startswith("Running jobs hold 8 CPUs on a, and this leaves 4 allocatable.")
    assert warnings(reply) == {"overfull": warning}
    assert read(import_page(**button(before_the_job, "shown")), "import-warnings") == warning

    data, asked = edit(admin, node_page("change"), **{"amounts-0-capacity": "4"})
    assert warning in read(asked, "question")
    assert driver.show()["capacity"] == {"cpu": 16}
    admin.post(node_page("change"), data | button(asked, "agreed"))
    assert (driver.show()["capacity"], driver.show()["over"]["cpu"]) == ({"cpu": 4}, 4)

    assert warnings(driver.change(capacity={"cpu": 6})) == {}
    assert warnings(driver.change(capacity={"cpu": 4})) == {"overfull": warning}


@pytest.mark.parametrize(
    "change, codes",
    [
        ({"capacity": {"cpu": 8, "ram": 16, "gpu": 2}}, set()),
        ({"capacity": {"cpu": 8, "gpu": 2}}, {"overfull", "over_reserved"}),
        ({"capacity": {"cpu": 8, "ram": 6, "gpu": 2}}, {"overfull", "over_reserved"}),
        ({"overcommit": {"cpu": 0.1}}, {"overfull"}),
        ({"reserved": {"gpu": 1}}, {"booked_card"}),
        ({"reserved": {"gpu": 2}}, {"overfull", "booked_card"}),
        ({"reserved": {"disk": 10}}, {"over_reserved"}),
    ],
)
def test_each_way_of_taking_from_running_jobs_is_warned_of_and_the_page_still_shows_it(driver, admin, change, codes):
    driver.node(cpu=8, ram=32, gpu=2, reserved={"ram": 8})
    first = driver.start(cpu=1, gpu=1)
    driver.start(cpu=2, ram=8, gpu=1)
    driver.finish(first)
    node = driver.change(**change)
    assert warnings(node).keys() == codes
    assert sum(card["allocated"] for card in node["cards"]) == node["allocated"]["gpu"] == 1
    assert {"CPU", "RAM", "GPU"} <= set(read(admin.get("/nodes/a/"), "capacity").split())


def test_the_cards_agree_with_the_figures_while_a_job_holds_a_reserved_card(driver, admin):
    def badges():
        return re.findall(r"GPU \d (\w+)", read(admin.get("/nodes/a/"), "cards"))

    driver.node(cpu=8, gpu=3)
    first = driver.start(cpu=1, gpu=2)
    last = driver.start(cpu=1, gpu=1)
    driver.finish(first)
    assert driver.change(reserved={"gpu": 1})["available"]["gpu"] == 1
    assert badges() == ["Available", "Reserved", "Booked"]
    driver.finish(last)
    assert badges() == ["Available", "Available", "Reserved"]


@pytest.mark.slow
def test_deleting_a_node_names_its_waiting_jobs_its_policies_and_its_agent(driver, admin, api_as):
    for name in "ab":
        driver.node(name, cpu=8)
        driver.change(name, state="draining", sources=[{"kind": "agent"}])
    api_as("robot", "agent", node="a")
    driver.policy("only-a", applies_to={"nodes": ["A"]})
    pinned = driver.enqueue(cpu=1, node="a")
    driver.enqueue(cpu=1)
    page = text_of(admin.get(node_page("delete")))
    found = warnings(ok(driver.api.delete("/api/v1/nodes/a/")))
    assert found.keys() == {"waiting_jobs", "named_by_policy", "node_returns"}
    assert f"waiting job {pinned['id']} with no node" in found["waiting_jobs"]
    assert "policy only-a" in found["named_by_policy"]
    assert all(message in page for message in found.values())


@pytest.mark.slow
def test_relabelling_names_the_policies_and_the_waiting_jobs_that_lose_the_node(driver):
    driver.node(cpu=8, labels={"pool": "gpu"}, state="draining")
    driver.policy("pool", applies_to={"labels": {"pool": "gpu"}}, **QUOTA)
    driver.enqueue(cpu=1, labels={"pool": "gpu"})
    assert warnings(driver.change(labels={"pool": "gpu", "rack": "1"})) == {}
    found = warnings(driver.change(labels={"pool": "gpus"}))
    assert found.keys() == {"leaves_policy", "waiting_jobs"}
    assert found["leaves_policy"] == "The new labels take a out of policy pool. No enforced policy is left there."


def test_a_large_import_counts_the_warnings_that_it_does_not_spell_out(driver):
    sheet = "name,cpu\n" + "".join(f"n{number},1\nn{number}.lab,1\n" for number in range(30))
    notes = ok(driver.api.post("/api/v1/import/nodes/", sheet, content_type="text/csv"))["notes"]
    assert notes[10:] == ["There are 20 more warnings like the last."]


@pytest.mark.slow
def test_a_group_is_not_deleted_or_left_until_the_lifted_limits_have_been_named(driver, admin):
    driver.node(cpu=8)
    ann = save_user(name="ann", groups=["students"])
    driver.policy("course", applies_to={"groups": ["students"]}, quotas=[{"per": "group", "resources": {"cpu": 2}}])
    group = f"/admin/auth/group/{Group.objects.get().pk}"
    unbound = "After this, no enforced policy limits ann on a."

    assert unbound in read(edit(admin, f"{group}/change/", members=[])[1], "question")
    assert unbound in read(edit(admin, f"/admin/accounts/user/{ann.pk}/change/", groups=[])[1], "question")
    asked = admin.post(f"{group}/delete/", {"post": "yes"})
    assert all(words in text_of(asked) for words in ("scope of policy course", "ann in no group", unbound))
    assert driver.check(cpu=4)["verdict"] == "refused"
    admin.post(f"{group}/delete/", inputs_of(asked))
    assert driver.check(cpu=4)["verdict"] == "fits"


def test_the_command_line_says_whom_new_groups_leave_unbound(driver):
    driver.node(cpu=8)
    save_user(name="ann", groups=["students"])
    driver.policy(applies_to={"groups": ["students"]}, **QUOTA)
    done = CliRunner().invoke(main, ["user", "Ann", "--group", "staff"])
    assert done.stderr == "Warning: After this, no enforced policy limits ann on a.\n"


def test_deleting_a_user_names_the_policies_that_name_them(driver, admin):
    kim = save_user(name="kim")
    driver.policy("lab", **{"except": {"users": ["Kim"]}})
    assert "kim is named among the exceptions of policy lab" in text_of(
        admin.get(f"/admin/accounts/user/{kim.pk}/delete/")
    )


@pytest.mark.slow
def test_deactivating_a_user_names_their_jobs_and_agents_first(driver, admin):
    driver.node(cpu=2)
    ann = save_user(name="ann", role="operator")
    issue_token(user=ann, role="agent", node="gpu-07")
    running, waiting = driver.start(cpu=2), driver.enqueue(cpu=2)
    expected = (f"running job {running['id']}", f"waiting job {waiting['id']}", "for node gpu-07")
    form = f"/admin/accounts/user/{ann.pk}/change/"

    assert all(words in read(edit(admin, form, is_active=None, groups=[])[1], "question") for words in expected)
    demoted = read(edit(admin, form, role="submitter", groups=[])[1], "question")
    assert [words in demoted for words in expected] == [False, False, True]
    asked = admin.post("/admin/accounts/user/", {"action": "deactivate", "_selected_action": ann.pk})
    assert all(words in read(asked, "question") for words in expected)
    assert User.objects.get(pk=ann.pk).is_active
    admin.post("/admin/accounts/user/", inputs_of(asked) | button(asked, "agreed"))
    assert not User.objects.get(pk=ann.pk).is_active


def test_the_preview_and_the_list_say_who_an_exception_or_a_lapse_leaves_unbound(driver, admin):
    def listed():
        return text_of(admin.get("/previews/warnings/", {"name": ["lab", "deadline"]}))

    driver.node(cpu=8)
    driver.policy("lab", **QUOTA)
    excepting = {"name": "lab", "except": {"users": ["kim"]}} | QUOTA
    previewed = ok(driver.api.post("/api/v1/policy-preview/", excepting))
    assert warnings(previewed) == {"unbound": "As it stands, no enforced policy limits kim on a."}
    driver.replace(**excepting)
    assert "no enforced policy limits kim on a" in listed()

    own = driver.policy("deadline", applies_to={"users": ["kim"]}, valid_until="2030-01-02T00:00:00Z", max_duration=60)
    assert warnings(own) == {"unbound_later": "When it ends, no enforced policy will limit kim on a."}
    assert "policy limits" not in listed()
    driver.wait(2 * 86400)
    admin.force_login(User.objects.get(username="root"), "django.contrib.auth.backends.ModelBackend")
    assert "Since it ended, no enforced policy limits kim on a." in listed()


@pytest.mark.parametrize(
    "change, who",
    [
        ({"mode": "warn"}, "new users and root on a and b"),
        ({"applies_to": {"nodes": ["a"]}}, "new users and root on b"),
        ({"except": {"groups": ["staff"]}}, None),
        ({"max_queued": 3}, None),
    ],
)
def test_only_those_who_lose_their_last_policy_are_named(driver, change, who):
    driver.node("a", cpu=8)
    driver.node("b", cpu=8)
    save_user(name="ann", groups=["staff"])
    driver.policy("staff", applies_to={"groups": ["staff"]}, **QUOTA)
    driver.policy("lab", **QUOTA)
    found = warnings(driver.replace("lab", **QUOTA, **change))
    assert found == ({"unbound": f"After this, no enforced policy limits {who}."} if who else {})


@pytest.mark.parametrize("scope, who", [({}, "anybody"), ({"apps": ["train"]}, "anybody for app train")])
def test_deleting_the_last_policy_says_who_is_left_unbound(driver, admin, scope, who):
    driver.node(cpu=8)
    driver.policy(applies_to=scope, **QUOTA)
    warning = f"After this, no enforced policy limits {who} on a."
    assert warning in text_of(admin.post(f"/admin/policies/policy/{Policy.objects.get().pk}/delete/"))
    assert warnings(ok(driver.api.delete("/api/v1/policies/p/")))["unbound"] == warning

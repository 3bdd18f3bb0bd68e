import re
from itertools import pairwise

import pytest

from nodes import generations
from policies.editor.form import PolicyForm
from policies.editor.merge import carry_over
from policies.models import Policy
from tests.support.forms import form_of, inputs_of
from tests.support.pages import client_as, read, text_of


@pytest.fixture
def policy(add_policy):
    return add_policy(resources=[{"id": "cpu", "max": 8}, {"id": "ram", "max": 64}])


def url(policy, page="change"):
    return f"/admin/policies/policy/{policy.pk}/{page}/"


def edit(client, policy, typed):
    return client.post(url(policy), inputs_of(client.get(url(policy))) | typed, follow=True)


def maxima(policy):
    return [entry["max"] for entry in Policy.objects.get(name=policy.name).document["resources"]]


def test_the_history_tells_who_changed_what_and_why(operator, policy):
    edit(operator, policy, {"resources:0:max": "4", "mode": "warn", "comment": "Too <b>greedy</b>."})
    response = operator.get(url(policy, "history"))
    latest = text_of(response).partition("Current")[2].partition("Revision 1")[0]
    assert "Too <b>greedy</b>. By olga" in latest
    assert "Removed: A job takes at most 8 CPUs. Added: A job takes at most 4 CPUs." in latest
    assert "Removed: It is enforced. Added: It only warns" in latest
    assert "RAM" not in latest


def test_a_change_deep_in_a_long_list_is_spelt_out(operator, add_policy):
    nodes = [f"n{number:02}" for number in range(20)]
    policy = add_policy(applies_to={"nodes": nodes})
    edit(operator, policy, {"applies_to:nodes": " ".join([*nodes[:-1], "n99"])})
    text = text_of(operator.get(url(policy, "history")))
    assert "Removed: Applies to nodes: n19. Added: Applies to nodes: n99." in text


def test_saving_without_a_change_makes_no_revision(operator, policy):
    assert "stays at revision 1" in text_of(edit(operator, policy, {}))
    assert policy.revisions.count() == 1


@pytest.mark.slow
def test_an_earlier_revision_is_restored_as_a_new_one(operator, policy):
    edit(operator, policy, {"resources:0:max": "4"})
    assert inputs_of(operator.get(url(policy), {"revision": 1}))["resources:0:max"] == "8"
    response = operator.post(url(policy, "history"), {"number": 1, "revision": 2}, follow=True)
    assert "Restored revision 1 as revision 3." in text_of(response)
    assert maxima(policy) == [8, 64]
    assert policy.revisions.first().user == "olga"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("posted", "message"),
    [
        ({"number": 1, "revision": 1}, "olga has since saved 2"),
        ({"number": 9, "revision": 2}, "and no 9"),
        ({"number": "x"}, "Choose a revision"),
    ],
)
def test_a_restore_that_is_outdated_or_impossible_changes_nothing(operator, policy, posted, message):
    edit(operator, policy, {"resources:0:max": "4"})
    assert message in text_of(operator.post(url(policy, "history"), posted, follow=True))
    assert maxima(policy) == [4, 64]


@pytest.mark.slow
def test_the_slower_of_two_editors_overwrites_nothing_and_loses_nothing(operator, policy):
    typed = inputs_of(operator.get(url(policy))) | {"resources:0:max": "2000m", "comment": "Mine."}
    edit(client_as("bob", "operator"), policy, {"resources:1:max": "32", "comment": "Less RAM."})

    for _ in range(2):
        refused = operator.post(url(policy), typed)
        typed = inputs_of(refused)
        assert (refused.status_code, typed["resources:0:max"], maxima(policy)) == (409, "2000m", [8, 32])
    assert "bob saved revision 2" in text_of(refused)
    assert "Added: A job takes at most 32 GiB of RAM." in text_of(refused)

    combined = operator.post(url(policy), typed | {"combine": ""})
    assert maxima(policy) == [8, 32]
    operator.post(url(policy), inputs_of(combined))
    assert (maxima(policy), policy.revisions.first().comment) == ([2, 32], "Mine.")


@pytest.mark.parametrize("revision", ["", "7", "x", "9" * 30])
def test_an_edit_that_hides_where_it_began_is_refused(operator, policy, revision):
    assert edit(operator, policy, {"resources:0:max": "1", "revision": revision}).status_code == 400
    assert maxima(policy) == [8, 64]


def test_an_edit_of_a_policy_deleted_meanwhile_can_be_saved_anew(operator, policy):
    typed = inputs_of(operator.get(url(policy))) | {"resources:0:max": "2"}
    operator.post(url(policy, "delete"))
    refused = operator.post(url(policy), typed)
    assert "Somebody deleted this policy" in text_of(refused)
    assert 'action="/admin/policies/policy/add/"' in refused.text
    operator.post("/admin/policies/policy/add/", inputs_of(refused))
    assert maxima(policy) == [2, 64]


def test_deleting_asks_first_and_counts_as_a_change_of_the_rules(operator, policy):
    before = generations.current()[generations.RULES]
    assert "A job takes at most 8 CPUs." in text_of(operator.get(url(policy, "delete")))
    assert Policy.objects.exists()
    operator.post(url(policy, "delete"))
    assert not Policy.objects.exists()
    assert generations.current()[generations.RULES] > before
    assert operator.get(url(policy)).status_code == 404


@pytest.mark.slow
def test_a_mirrored_policy_can_be_read_and_copied_but_not_changed(operator, add_policy):
    policy = add_policy(origin="ocean-1", resources=[{"id": "cpu", "max": 8}])
    assert "This policy is read from ocean-1" in text_of(operator.get(url(policy)))
    assert edit(operator, policy, {"resources:0:max": "1"}).status_code == 409
    for page, posted in (("history", {"number": 1, "revision": 1}), ("delete", {})):
        assert "Change it there" in text_of(operator.post(url(policy, page), posted, follow=True))
    assert (maxima(policy), policy.revisions.count()) == ([8], 1)

    add = "/admin/policies/policy/add/"
    operator.post(add, inputs_of(operator.get(add, {"copy": policy.pk})))
    assert Policy.objects.get(name="fair-copy", origin="").document["resources"] == policy.document["resources"]


RATIOS = [{"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 4}, {"id": "disk", "max": 10}]}]
CONTESTED = {
    "resources": RATIOS,
    "quotas": [{"per": "user", "resources": {"cpu": 8, "gpu": 2}}, {"per": "group", "resources": {"gpu": 4}}],
    "job_limits": [{"per": "user", "count": "total", "max": 5}],
    "applies_to": {"labels": {"rack": ["a"]}},
    "except": {"users": ["ann", "bob"], "groups": ["staff"]},
    "lending": {"batch": {"threshold_percent": 50}},
}
EDITS = [
    {"resources:0:constraints:0:min": "2"},
    {"resources:0:constraints:0:max": "3"},
    {"resources:0:constraints:1:max": ""},
    {"resources:0:constraints:9:id": "gpu", "resources:0:constraints:9:max": "1"},
    {"quotas:0:resources:cpu": "16"},
    {"quotas:0:resources:gpu": ""},
    {"quotas:1:resources:gpu": ""},
    {"job_limits:0:max": ""},
    {"applies_to:labels:0:values": "a, b"},
    {"except:users": "ann, carl"},
    {"except:groups": ""},
    {"except:nodes": "n1"},
    {"lending:batch:threshold_percent:cpu": "60"},
    {"lending:batch:threshold_percent:ram": "70"},
]


def edited(document, typed):
    data = PolicyForm.data_for(document)
    for name, text in typed.items():
        data[name] = text
    return PolicyForm(data).validated()


@pytest.mark.slow
def test_two_edits_of_neighbouring_values_combine_as_if_made_in_one_form(add_policy):
    base = add_policy(**CONTESTED).document
    apart = [edited(base, typed) for typed in EDITS]
    for first, second in pairwise(range(len(EDITS))):
        combined = carry_over(apart[first], base, carry_over(apart[second], base, base))
        assert PolicyForm.as_opened(combined) == edited(base, EDITS[first] | EDITS[second]), (first, second)


@pytest.mark.slow
def test_combining_keeps_the_names_that_each_added_and_shows_a_value_that_both_changed(operator, add_policy):
    policy = add_policy(**CONTESTED)
    mine = inputs_of(operator.get(url(policy))) | {"except:users": "ann, bob, carl", "job_limits:0:max": "6"}
    edit(client_as("bob", "operator"), policy, {"except:users": "bob, dora", "job_limits:0:max": "7"})
    combined = operator.post(url(policy), mine | {"combine": ""})
    assert inputs_of(combined)["except:users"] == "bob, carl, dora"
    assert re.findall(r"(Removed|Added): \D*(\d+)", read(combined, "overruled")) == [("Removed", "7"), ("Added", "6")]


@pytest.mark.slow
def test_a_policy_that_changed_after_its_delete_page_was_opened_is_shown_again(operator, policy):
    form = form_of(operator.get(url(policy, "delete")), "Delete the policy")
    edit(operator, policy, {"resources:0:max": "4"})
    again = form.send(operator)
    assert "Not deleted" in text_of(again) and "at most 4 CPUs" in text_of(again)
    form_of(again, "Delete the policy").send(operator)
    assert not Policy.objects.exists()

import pytest

from nodes import revisions
from policies.models import Policy
from tests.support.forms import inputs_of
from tests.support.pages import client_as, text_of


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


def test_an_earlier_revision_is_restored_as_a_new_one(operator, policy):
    edit(operator, policy, {"resources:0:max": "4"})
    assert inputs_of(operator.get(url(policy), {"revision": 1}))["resources:0:max"] == "8"
    response = operator.post(url(policy, "history"), {"number": 1, "revision": 2}, follow=True)
    assert "Restored revision 1 as revision 3." in text_of(response)
    assert maxima(policy) == [8, 64]
    assert policy.revisions.first().author == "olga"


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
    before = revisions.current()[revisions.RULES]
    assert "A job takes at most 8 CPUs." in text_of(operator.get(url(policy, "delete")))
    assert Policy.objects.exists()
    operator.post(url(policy, "delete"))
    assert not Policy.objects.exists()
    assert revisions.current()[revisions.RULES] > before
    assert operator.get(url(policy)).status_code == 404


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

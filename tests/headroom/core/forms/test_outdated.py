import pytest
from django.contrib.auth.models import Group

from dashboard.models import Destination
from headroom.accounts.models import User
from headroom.accounts.users import save_user
from headroom.common.units import GIB
from nodes import inventory
from nodes.models import Node
from tests.support.forms import form_of
from tests.support.pages import read, text_of

AGENT = [{"kind": "agent"}]


@pytest.fixture
def node(db):
    return inventory.add_node(name="a", capacity={"cpu": 8000}, labels={"rack": "1", "shelf": "x"})


def editor(client, row):
    return form_of(client.get(f"/admin/{row._meta.app_label}/{row._meta.model_name}/{row.pk}/change/"), "Save")


def test_an_old_node_form_keeps_a_drain_a_source_and_other_labels(root, node):
    form = editor(root, node)
    inventory.change_node(node=node, state="draining", sources=AGENT, labels={"rack": "1", "zone": "z"})
    inventory.change_node(node=node, capacity={"cpu": 8000, "ram": GIB})
    page = form.send(root, {"labels-0-value": "2", "amounts-0-capacity": "16"}, follow=True)
    node.refresh_from_db()
    assert (node.state, node.sources, node.labels) == ("draining", AGENT, {"rack": "2", "zone": "z"})
    assert node.capacity == {"cpu": 16_000, "ram": GIB}
    assert "Those changes were kept" in text_of(page)


@pytest.mark.slow
def test_a_value_that_both_changed_is_asked_about_until_the_answer_is_current(root, node):
    form = editor(root, node)
    inventory.change_node(node=node, state="draining", capacity={"cpu": 4000})
    asked = form.send(root, {"amounts-0-capacity": "16", "labels-0-value": "2"})
    assert "Capacity of CPU was set to “4” after you opened this form. Saving makes it “16”." in read(asked, "question")
    inventory.change_node(node=node, capacity={"cpu": 2000})
    asked = form_of(asked, "Save anyway").send(root)
    assert Node.objects.get().capacity == {"cpu": 2000}
    form_of(asked, "Save anyway").send(root)
    node.refresh_from_db()
    assert (node.state, node.capacity, node.labels["rack"]) == ("draining", {"cpu": 16_000}, "2")


def test_a_form_whose_baseline_cannot_be_read_overwrites_nothing_unasked(root, node):
    form = editor(root, node)
    inventory.change_node(node=node, state="draining")
    assert "The state was set to “draining”" in read(form.send(root, {"opened": "of another key"}), "question")


def test_removing_the_sources_and_typing_one_capacity_keeps_the_others(root):
    reported = {"cpu": 8000, "ram": 32 * GIB, "fpga": 1000}
    node = inventory.add_node(name="a", sources=AGENT, discovered=reported)
    editor(root, node).send(root, {"sources-0-kind": "", "amounts-0-capacity": "4", "amounts-4-resource": ""})
    assert Node.objects.get().capacity == {"cpu": 4000, "ram": 32 * GIB}


def test_the_text_for_a_deleted_node_goes_to_the_form_that_adds_one(root, node):
    form = editor(root, node)
    del form.data["name"]  # A browser does not send a disabled input.
    inventory.remove_node(node=node)
    page = form.send(root, {"labels-0-value": "2"}, follow=True)
    assert "somebody deleted this node" in text_of(page) and not Node.objects.exists()
    form_of(page, "Save").send(root)
    assert (Node.objects.get().name, Node.objects.get().labels["rack"]) == ("a", "2")


def test_an_old_user_form_keeps_a_deactivation_and_a_new_group(root):
    ann = save_user(name="ann", role="viewer", groups=["old", "kept"])
    form = editor(root, ann)
    save_user(name="ann", groups=["old", "kept", "new"])
    User.objects.filter(pk=ann.pk).update(is_active=False)
    form.send(root, {"role": "submitter", "groups": Group.objects.get(name="kept").pk})
    ann.refresh_from_db()
    assert (ann.is_active, ann.role, {group.name for group in ann.groups.all()}) == (
        False,
        "submitter",
        {"kept", "new"},
    )


def test_a_role_that_both_changed_is_asked_about(root):
    ann = save_user(name="ann", role="submitter")
    form = editor(root, ann)
    save_user(name="ann", role="viewer")
    asked = form.send(root, {"role": "operator"})
    assert "Role was set to “viewer”" in read(asked, "question") and User.objects.get(pk=ann.pk).role == "viewer"
    form_of(asked, "Save anyway").send(root)
    assert User.objects.get(pk=ann.pk).role == "operator"


def test_an_old_group_form_brings_back_nobody_who_was_removed(root):
    ann, bob = (save_user(name=name, groups=["lab"]) for name in ("ann", "bob"))
    carl = save_user(name="carl")
    form = editor(root, Group.objects.get())
    save_user(name="bob", groups=[])
    save_user(name="dora", groups=["lab"])
    form.send(root, {"members": [ann.pk, bob.pk, carl.pk]})
    assert {user.username for user in Group.objects.get().user_set.all()} == {"ann", "carl", "dora"}


def test_an_old_destination_form_keeps_a_new_name_and_asks_about_a_new_url(root):
    destination = Destination.objects.create(name="chat", url="json://127.0.0.1:1/first")
    form = editor(root, destination)
    editor(root, destination).send(root, {"name": "ops", "address": "json://127.0.0.1:1/second"})
    asked = form.send(root, {"address": "json://127.0.0.1:1/third"})
    assert "Apprise URL was replaced" in read(asked, "question") and "127.0.0.1:1" not in asked.text
    form_of(asked, "Save anyway").send(root, {"address": "json://127.0.0.1:1/third"})
    destination.refresh_from_db()
    assert (destination.name, destination.url) == ("ops", "json://127.0.0.1:1/third")

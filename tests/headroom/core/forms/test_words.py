import pytest
from axes.models import AccessAttempt
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from headroom.accounts.models import User
from headroom.accounts.users import save_user
from headroom.common import units
from nodes import inventory
from nodes.models import Node
from nodes.notation import amount_text
from policies.models import Policy
from tests.support.forms import form_of, inputs_of
from tests.support.lab import post
from tests.support.pages import links_in, text_of


@pytest.mark.parametrize("typed", ["64 GB", "1.5 TB", "500 MB", "100 MiB", "2.3", "0.5", "64", "0"])
def test_a_size_reopens_as_it_was_typed(typed):
    assert amount_text("ram", units.parse("ram", typed)) == typed


@given(st.integers(0, 2**50))
def test_every_size_reads_back_to_the_byte(size):
    assert units.parse("ram", amount_text("ram", size)) == size


@pytest.mark.slow
def test_every_form_reopens_a_size_in_the_unit_that_it_was_given_in(root, api):
    post(api, "nodes/", {"name": "a", "capacity": {"cpu": 8, "ram": "640 GB"}, "reserved": {"ram": "64 GB"}})
    node = Node.objects.get()
    assert {"640 GB", "64 GB"} <= set(map(str, inputs_of(root.get(f"/admin/nodes/node/{node.pk}/change/")).values()))
    job = post(api, "jobs/", {"resources": {"cpu": 1, "ram": "64 GB"}})
    assert "ram=64+GB" in links_in(root.get(f"/jobs/{job['id']}/"), "actions")[0]
    rules = [{"id": "ram", "max": "64 GB"}, {"id": "cpu", "constraints": [{"id": "ram", "max": "2 GB"}]}]
    post(api, "policies/", {"name": "p", "resources": rules, "quotas": [{"per": "user", "resources": {"ram": "1 TB"}}]})
    shown = inputs_of(root.get(f"/admin/policies/policy/{Policy.objects.get().pk}/change/"))
    names = ("resources:0:max", "resources:1:constraints:0:max", "quotas:0:resources:ram")
    assert [shown[name] for name in names] == ["64 GB", "2 GB", "1 TB"]


@pytest.mark.slow
@pytest.mark.parametrize("by", ["admin", "command"])
def test_a_new_password_lifts_the_lock_out(root, by):
    ann = save_user(name="ann", password="the old one")
    for _ in range(5):
        reply = Client().post("/login/", {"username": "ann", "password": "wrong"})
    assert reply.status_code == 429
    if by == "admin":
        root.post(f"/admin/accounts/user/{ann.pk}/password/", {"password1": "a new one!", "password2": "a new one!"})
    else:
        save_user(name="ann", password="a new one!")
    assert Client().post("/login/", {"username": "ann", "password": "a new one!"}).status_code == 302


def test_deactivating_says_what_happened_to_whom(root):
    ann, bob = (save_user(name=name).pk for name in ("ann", "bob"))

    def deactivate(*users):
        return text_of(
            root.post("/admin/accounts/user/", {"action": "deactivate", "_selected_action": users}, follow=True)
        )

    told = deactivate(ann)
    assert "1 user is now inactive." in told and "yourself" not in told
    told = deactivate(ann, bob, User.objects.get(username="root").pk)
    assert "You cannot deactivate yourself. 1 user is now inactive. 1 user was already inactive." in told


@pytest.mark.slow
def test_the_admin_speaks_of_failed_logins_and_running_jobs(root, api):
    attempt = AccessAttempt.objects.create(username="ann", ip_address="127.0.0.1", failures_since_start=5)
    post(api, "nodes/", {"name": "a", "capacity": {"cpu": 8}})
    post(api, "jobs/", {"resources": {"cpu": 1}})
    logins = "/admin/axes/accessattempt/"
    forget = root.post(logins, {"action": "delete_selected", "_selected_action": attempt.pk})
    pages = [root.get(logins), root.get(f"{logins}{attempt.pk}/change/"), forget]
    pages += [form_of(forget, "Forget").send(root, follow=True)]
    pages += [root.get(f"/admin/nodes/node/{Node.objects.get().pk}/delete/")]
    told = " ".join(map(text_of, pages))
    assert "Forgot the failed logins of ann from 127.0.0.1." in told and "a has running jobs" in told
    assert "access attempt" not in told.lower() and "related objects" not in told


@pytest.mark.parametrize(
    ("search", "found"), [("gpu-model=A100", "a"), ("gpu-model=a1", "ab"), ("rack=1 A100", "b"), ("gpu-model=H100", "")]
)
def test_the_admins_search_reads_labels_as_the_fleet_page_does(root, search, found):
    inventory.add_node(name="a", labels={"gpu-model": "A100"})
    inventory.add_node(name="b", labels={"gpu-model": "A100-80", "rack": "1"})
    listed = root.get("/admin/nodes/node/", {"q": search}).context["cl"].result_list
    assert "".join(node.name for node in listed) == found

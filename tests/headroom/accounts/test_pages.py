import re
from datetime import timedelta

import pytest
import time_machine
from django.contrib.auth.models import Group
from django.test import Client
from django.utils import timezone
from rest_framework.test import APIClient

from headroom.accounts.first_operator import setup_path
from headroom.accounts.models import Token, User
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import save_user
from jobs.models import Job
from tests.support.pages import client_as, text_of

pytestmark = pytest.mark.django_db
PASSWORD = "correct horse battery"


def log_in(client, name, password):
    return client.post("/login/", {"username": name, "password": password})


def claim(client, path, password=PASSWORD, again=PASSWORD):
    return client.post(path, {"username": "ada", "password": password, "again": again}, follow=True)


@pytest.mark.slow
def test_the_setup_link_creates_one_operator_and_is_then_spent_for_good(client):
    path = setup_path()
    assert "Admin" in text_of(claim(client, path))
    assert User.objects.get().role == "operator"
    assert setup_path() is None
    assert Client().get(path).status_code == 404
    User.objects.update(is_active=False)
    assert Client().get(path).status_code == 404
    assert Client().get(setup_path()).status_code == 200


def test_the_setup_link_is_offered_while_users_have_only_tokens(api):
    assert setup_path() is not None


def test_a_mistyped_setup_link_creates_nobody(client):
    assert claim(client, setup_path()[:-3] + "/").status_code == 404
    assert not User.objects.exists()


@pytest.mark.parametrize(("password", "again", "message"), [("abc", "abc", "too short"), (PASSWORD, "x", "differ")])
def test_setup_names_what_is_wrong_with_a_password_and_keeps_the_name(client, password, again, message):
    reply = claim(client, setup_path(), password, again)
    assert message in text_of(reply)
    assert 'value="ada"' in reply.text
    assert not User.objects.exists()


def test_five_failed_logins_lock_that_name_for_a_quarter_of_an_hour(client):
    for name in ("ann", "bob"):
        save_user(name=name, password=PASSWORD)
    assert [log_in(client, "ann", "wrong").status_code for _ in range(5)] == [200, 200, 200, 200, 429]
    assert "Too many failed logins" in text_of(log_in(client, "ann", PASSWORD))
    assert log_in(Client(), "bob", PASSWORD).status_code == 302
    with time_machine.travel(timezone.now() + timedelta(minutes=16)):
        assert log_in(client, "ann", PASSWORD).status_code == 302


def test_the_admin_has_no_login_form_of_its_own(client):
    save_user(name="root", role="operator", password=PASSWORD)
    reply = client.post("/admin/login/", {"username": "root", "password": PASSWORD})
    assert reply.url.startswith("/login/")
    login_page = client.get("/admin/auth/group/", follow=True).redirect_chain[-1][0]
    reply = client.post(login_page, {"username": "root", "password": PASSWORD}, follow=True)
    assert reply.redirect_chain[-1][0] == "/admin/auth/group/"


@pytest.mark.parametrize("role", ["viewer", "submitter", "agent"])
def test_only_operators_open_the_admin(role):
    assert client_as("ann", role).get("/admin/accounts/user/", follow=True).status_code == 403


def test_a_user_changes_their_password_and_logs_out(client):
    save_user(name="ann", password=PASSWORD)
    log_in(client, "ann", PASSWORD)
    new = {"old_password": PASSWORD, "new_password1": "a longer phrase", "new_password2": "a longer phrase"}
    assert "Your password was changed" in text_of(client.post("/account/password/", new, follow=True))
    client.post("/logout/")
    assert client.get("/account/tokens/").status_code == 302
    assert log_in(client, "ann", "a longer phrase").status_code == 302


def test_a_token_is_shown_once_and_works_until_its_owner_revokes_it():
    ann = client_as("ann")
    secret = re.search(r"hr_[\w-]{43}", ann.post("/account/tokens/", {"name": "laptop", "role": "viewer"}).text)[0]
    api = APIClient(headers={"Authorization": f"Bearer {secret}"})
    assert api.get("/api/v1/nodes/").status_code == 200
    listing = ann.get("/account/tokens/").text
    assert "laptop" in listing
    assert secret not in listing
    revoke = f"/account/tokens/{Token.objects.get().pk}/revoke/"
    assert client_as("bob").post(revoke).status_code == 404
    ann.post(revoke)
    assert api.get("/api/v1/nodes/").status_code == 401


@pytest.mark.parametrize(("own", "wanted"), [("submitter", "operator"), ("viewer", "agent"), ("operator", "agent")])
def test_a_token_beyond_ones_role_or_without_its_node_is_a_form_error(own, wanted):
    assert "errorlist" in client_as("ann", own).post("/account/tokens/", {"role": wanted}).text
    assert not Token.objects.exists()


def test_an_operator_adds_a_user_and_changes_everything_but_the_name():
    root, lab = client_as("root", "operator"), Group.objects.create(name="lab")
    new = {"username": "ann", "role": "viewer", "usable_password": "true", "password1": PASSWORD, "password2": PASSWORD}
    root.post("/admin/accounts/user/add/", new)
    assert log_in(Client(), "ann", PASSWORD).status_code == 302
    ann = User.objects.get(username="ann")
    assert "works only with tokens" in root.get("/admin/accounts/user/add/").text
    change = {"username": "other", "role": "operator", "groups": [lab.pk], "is_active": "on"}
    root.post(f"/admin/accounts/user/{ann.pk}/change/", change)
    ann.refresh_from_db()
    assert (ann.username, ann.role, ann.is_staff, list(ann.groups.all())) == ("ann", "operator", True, [lab])


def test_operators_cannot_lock_themselves_out():
    root, me = client_as("root", "operator"), User.objects.get().pk
    root.post(f"/admin/accounts/user/{me}/change/", {"role": "viewer"})
    root.post("/admin/accounts/user/", {"action": "deactivate", "_selected_action": [me]})
    assert root.post(f"/admin/accounts/user/{me}/delete/", {"post": "yes"}).status_code == 403
    assert root.get("/admin/").status_code == 200


def test_a_user_with_jobs_is_deactivated_and_one_without_can_be_deleted():
    root, ann, bob = client_as("root", "operator"), save_user(name="ann"), save_user(name="bob")
    issue_token(user=bob, role="viewer")
    Job.objects.create(user=ann, state="finished", revision=0, submitted_at=timezone.now())
    assert root.post(f"/admin/accounts/user/{ann.pk}/delete/", {"post": "yes"}).status_code == 403
    root.post(f"/admin/accounts/user/{bob.pk}/delete/", {"post": "yes"})
    root.post("/admin/accounts/user/", {"action": "deactivate", "_selected_action": [ann.pk]})
    assert dict(User.objects.values_list("username", "is_active")) == {"root": True, "ann": False}


def test_a_group_is_given_its_members_in_one_form():
    root, ann = client_as("root", "operator"), save_user(name="ann")
    root.post("/admin/auth/group/add/", {"name": "lab", "members": [ann.pk]})
    lab = ann.groups.get()
    root.post(f"/admin/auth/group/{lab.pk}/change/", {"name": "other"})
    assert (Group.objects.get().name, ann.groups.count()) == ("lab", 0)

import pytest
from django.contrib.sessions.models import Session
from django.test import Client

from headroom.accounts.models import Token
from headroom.accounts.users import save_user
from nodes import inventory
from nodes.models import Node
from tests.support.forms import form_of
from tests.support.pages import text_of

TOKENS = "/account/tokens/"
LOGIN = {"username": "root", "password": "long and odd"}


def log_in(client):
    form_of(client.get("/login/"), "Log in").send(client, LOGIN)


@pytest.fixture
def client(db):
    save_user(name="root", role="operator", password=LOGIN["password"])
    client = Client(enforce_csrf_checks=True)
    log_in(client)
    return client


def test_a_form_from_before_a_login_in_another_tab_comes_back_unsent(client):
    form = form_of(client.get(TOKENS), "Create token")
    log_in(client)
    page = form.send(client, {"name": "laptop"}, follow=True)
    assert "Nothing was done" in text_of(page) and not Token.objects.exists()
    form_of(page, "Create token").send(client)
    assert Token.objects.get().name == "laptop"


def test_the_text_survives_lost_cookies_a_wrong_password_and_an_expired_login_form(client):
    form = form_of(client.get(TOKENS), "Create token")
    client.cookies.clear()
    Session.objects.all().delete()
    login = form.send(client, {"name": "laptop"}, follow=True)
    login = form_of(login, "Log in").send(client, LOGIN | {"password": "wrong"})
    assert not Session.objects.exists()
    login = form_of(login, "Log in").send(client, LOGIN | {"csrfmiddlewaretoken": "x" * 64}, follow=True)
    assert LOGIN["password"] not in login.text and not Session.objects.exists()
    page = form_of(login, "Log in").send(client, LOGIN, follow=True)
    assert form_of(page, "Create token").data["name"] == "laptop"
    assert form_of(client.get(TOKENS), "Create token").data["name"] == ""


def test_a_password_in_a_sources_url_is_not_kept(client):
    form = form_of(client.get("/admin/nodes/node/add/"), "Save")
    log_in(client)
    typed = {"name": "a", "sources-0-kind": "dcgm", "sources-0-url": "http://me:hunter2@127.0.0.1:1/"}
    page = form.send(client, typed, follow=True)
    assert "type them again" in text_of(page) and "hunter2" not in page.text
    assert "Type the credentials again" in text_of(form_of(page, "Save").send(client))


@pytest.mark.slow
def test_an_old_form_is_still_merged_after_the_login(client):
    node = inventory.add_node(name="a", labels={"rack": "1"})
    form = form_of(client.get(f"/admin/nodes/node/{node.pk}/change/"), "Save")
    inventory.change_node(node=node, state="draining")
    log_in(client)
    form_of(form.send(client, {"labels-0-value": "2"}, follow=True), "Save").send(client)
    assert Node.objects.values_list("state", "labels").get() == ("draining", {"rack": "2"})


def test_a_stranger_who_opens_an_admin_page_gets_there_by_logging_in(client):
    client.cookies.clear()
    page = form_of(client.get("/admin/import/", follow=True), "Log in").send(client, LOGIN, follow=True)
    assert page.wsgi_request.path == "/admin/import/" and "Nothing was done" not in text_of(page)


def test_an_address_that_only_takes_forms_leads_a_browser_to_its_page(client):
    inventory.add_node(name="a")
    assert client.get("/nodes/a/drain/", headers={"Accept": "text/html"}).url == "/nodes/a/"


def test_another_site_can_neither_fill_in_a_form_nor_log_anybody_in(client):
    sent = {"csrfmiddlewaretoken": "x" * 64, "name": "planted"}
    foreign = {"Origin": "http://elsewhere.example"}
    assert client.post(TOKENS, sent, headers=foreign).status_code == 403
    assert (
        "planted" not in client.post(f"/login/?next={TOKENS}&unsent={TOKENS}", sent, headers=foreign, follow=True).text
    )
    stranger = Client(enforce_csrf_checks=True)
    for path in ("/login/", f"/login/?unsent={TOKENS}"):
        stranger.post(path, LOGIN)
        assert stranger.get(TOKENS).status_code == 302

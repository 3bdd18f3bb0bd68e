"""Follows the links to every form, and holds each one to the guards. A new form fails here until it is reached."""

import re
from contextlib import contextmanager
from dataclasses import replace
from html import unescape
from urllib.parse import urljoin, urlsplit

import pytest
from axes.models import AccessAttempt
from django.apps import apps
from django.contrib.sessions.models import Session
from django.db import transaction
from django.test import Client
from django.urls import resolve

from dashboard.models import Destination
from headroom.accounts.invitations.links import InvitationKeys
from headroom.accounts.models import Identity, User
from headroom.accounts.sso.config import read_provider
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import save_user
from headroom.core.forms.drafts import is_secret
from jobs.fleet_cache import FLEET_CACHE
from tests.support import ROOT
from tests.support.forms import attributes_of, form_of, forms_of
from tests.support.lab import FAIR, build_lab, post
from tests.support.pages import text_of
from tests.support.slurm_replies import push, recorded

PASSWORD = "long and odd"
SECRET = "never-kept-1234"
TYPED = {
    "name": "typed-name",
    "username": "typed-user",
    "email": "typed@example.org",
    "comment": "Typed comment",
    "more": "7 min",
    "starts_at": "2030-02-01T09:00",
    "ends_at": "2030-02-02T09:00",
    "duration": "77 h",
    "labels-0-value": "typed-value",
    "labels-0-key": "typed-key",
    "old_password": PASSWORD,
    "address": f"json://user:{SECRET}@127.0.0.1:1/",
    **dict.fromkeys(("password1", "password2", "new_password1", "new_password2"), SECRET),
}
"""What is typed into each form that has a field of this name, so that sending it has an effect."""
WITHOUT_EFFECT = {"Check", "Check for Slurm", "Preview", "Log out", "Log out logout"}
NOT_REACHED = {"accounts/login.html", "jobs/why_waiting.html"}
"""Each check of an expired login sends the first. The second posts to the view of a job's duration."""
BOOKKEEPING = {"forms", "sessions"}


def crawl(client, starts):
    """Yields one page for each route."""
    waiting = list(starts)
    seen = set()
    while waiting:
        path = waiting.pop(0)
        route = resolve(urlsplit(path).path).route
        if (route in seen and path not in starts) or path.startswith(("/api/", "/usage.csv")):
            continue
        seen.add(route)
        page = client.get(path)
        if page.status_code == 200:
            yield page
            links = (unescape(link) for link in re.findall(r'<a [^>]*?href="(/[^"#]*)"', page.text))
            waiting += [urljoin(path, link) for link in links if link not in starts]


@pytest.fixture
def client(driver):
    client = Client(enforce_csrf_checks=True)
    user = save_user(name="root", role="operator", password=PASSWORD)
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client


@pytest.fixture
def optional_parts(settings, monkeypatch):
    """Turns on mail and single sign-on. No page of the crawl asks the provider."""
    settings.MAIL_URL = "mailto://127.0.0.1:1?from=headroom@example.org"
    for name, value in {"ISSUER": "http://127.0.0.1:1", "CLIENT_ID": "headroom", "CLIENT_SECRET": "unused"}.items():
        monkeypatch.setenv(f"HEADROOM_OIDC_{name}", value)
    settings.OIDC = read_provider()


@pytest.fixture
def pages(client, driver, optional_parts):
    first_run = client.get("/")
    push(driver.api, recorded())
    driver.wait(3600)
    Identity.objects.create(issuer="http://127.0.0.1:1", subject="1", user=User.named("root"))
    waiting = Identity.objects.create(issuer="http://127.0.0.1:1", subject="2", username="newcomer")
    build_lab(driver.api)
    assert driver.api.put("/api/v1/policies/fair/", FAIR | {"max_queued": 9}).status_code == 200
    job = post(driver.api, "jobs/", {"resources": {"cpu": 1}, "duration": 600})
    other = save_user(name="aaron", role="viewer", groups=["zebras"])
    issue_token(user=other, role="viewer")
    InvitationKeys().issue([other])
    Destination.objects.create(name="chat", url="json://127.0.0.1:1/")
    attempt = AccessAttempt.objects.create(username="boris", failures_since_start=1)
    starts = ["/", f"/jobs/{job['id']}/", "/nodes/busy/", "/will-it-run/?cpu=1", "/admin/"]
    starts += [f"/admin/axes/accessattempt/{attempt.pk}/delete/", f"/admin/accounts/user/{other.pk}/password/"]
    starts += [f"/admin/accounts/identity/{waiting.pk}/change/", "/slurm/campus/"]
    driver.wait(1)
    starts += ["/usage/what-if/", f"/usage/what-if/{post(driver.api, 'replays/', {})['id']}/"]
    agent = save_user(name="zoe", role="operator")
    issue_token(user=agent, role="agent", node="busy")
    selected = {"action": "deactivate", "_selected_action": agent.pk}
    asking = next(form for form in forms_of(client.get("/admin/accounts/user/")) if "index" in form.data)
    return [first_run, *crawl(client, starts), asking.send(client, selected)]


def typed_into(form):
    """An input that is read-only, or that the form does not have, is left alone."""
    inputs = [attributes_of(tag) for tag in re.findall(r"<input[^>]*>", form.markup)]
    editable = {each.get("name") for each in inputs if "id" in each and not each.keys() & {"readonly", "disabled"}}
    typed = {name: text for name, text in TYPED.items() if name in editable}
    if "index" in form.data:  # The admin's action on selected rows.
        rows = [each["value"] for each in inputs if each.get("name") == "_selected_action"]
        action = next((name for name in ("drain", "deactivate") if f'value="{name}"' in form.markup), "delete_selected")
        typed |= {"_selected_action": rows, "action": action}
    if re.fullmatch(r"/admin/accounts/user/\d+/change/", form.action):
        typed |= {"role": "submitter"}
    if form.button == "Grant it":
        typed |= {"user": "aaron", "rule": "fair:max:cpu:", "value": "30"}
    return typed


@pytest.fixture
def forms(pages):
    found = {(form.action, form.button): form for page in pages for form in forms_of(page)}
    for key, form in found.items():
        if form.button == "Plan maintenance":  # On a node that runs jobs, it would only ask first.
            found[key] = replace(form, page="/nodes/silent/maintenance/", action="/nodes/silent/maintenance/")
    return [form for form in found.values() if form.button not in WITHOUT_EFFECT]


@contextmanager
def undone(client):
    cookies = client.cookies.output(attrs=[], header="", sep=";")
    try:
        with transaction.atomic():
            yield
            transaction.set_rollback(True)
    finally:
        FLEET_CACHE.seen = None
        client.cookies.clear()
        client.cookies.load(cookies)


def stored():
    """Every row, but for the guards' own and the time of a login."""
    models = [model for model in apps.get_models(include_auto_created=True) if model._meta.app_label not in BOOKKEEPING]
    rows = {model._meta.label: list(model._base_manager.order_by("pk").values()) for model in models}
    rows["accounts.User"] = [row | {"last_login": None} for row in rows["accounts.User"]]
    return rows


def check_every_template_is_reached(pages):
    folder = ROOT / "templates"
    with_forms = {
        str(path.relative_to(folder)) for path in folder.rglob("*.html") if 'method="post"' in path.read_text()
    }
    assert with_forms - {template.name for page in pages for template in page.templates} == NOT_REACHED


def check_stored_values_come_with_their_version(form):
    """A form that is filled in from a stored row says which state of that row it shows."""
    if resolve(urlsplit(form.action).path).kwargs and form.button != "Approve":  # That one offers only defaults.
        tags = [attributes_of(tag) for tag in re.findall(r"<input[^>]*>", form.markup)]
        tags = [
            tag for tag in tags if tag.get("id")
        ]  # A password form has the user's name for the browser, unlabelled.
        filled = [
            tag for tag in tags if tag.get("type") in ("text", "checkbox") and (tag.get("value") or "checked" in tag)
        ]
        if filled or re.search(r"<option[^>]* selected", form.markup):
            assert form.data.keys() & {"opened", "revision"}


def check_a_repeat_has_no_effect_and_the_same_answer(client, form):
    before = stored()
    cookies = client.cookies.output(attrs=[], header="", sep=";")
    first = form.send(client, typed_into(form))
    once = stored()
    assert once != before or (first.status_code == 200 and form.data.keys() & {"index"}), text_of(first)
    # The second click leaves before the first answer's cookies arrive.
    client.cookies.clear()
    client.cookies.load(cookies)
    second = form.send(client, typed_into(form))
    assert stored() == once
    assert (second.status_code, second.get("Location")) == (first.status_code, first.get("Location"))
    assert second.cookies.get("messages") == first.cookies.get("messages")


def check_an_expired_login_leads_back_with_the_text(client, form):
    before = stored()
    typed = typed_into(form)
    Session.objects.all().delete()
    login = form.send(client, typed, follow=True)
    assert "Your login had expired" in text_of(login)
    back = form_of(login, "Log in").send(client, {"username": "root", "password": PASSWORD})
    assert not any(SECRET in str(session.get_decoded()) for session in Session.objects.all())
    page = client.get(back.url, follow=True)
    assert (page.status_code, page.wsgi_request.path) == (200, urlsplit(form.page).path)
    assert "Nothing was done" in text_of(page) and SECRET not in login.text + page.text
    assert stored() == before
    for name, text in typed.items():
        if name in TYPED and not is_secret(name):
            assert any(each.data.get(name) == text for each in forms_of(page)), name


@pytest.mark.slow
def test_every_form_is_guarded(client, pages, forms, subtests):
    check_every_template_is_reached(pages)
    for form in forms:
        with subtests.test(f"{form.button} at {form.action}"):
            passwords = [attributes_of(tag) for tag in re.findall(r'<input[^>]*type="password"[^>]*>', form.markup)]
            assert all(is_secret(tag["name"]) for tag in passwords)
            check_stored_values_come_with_their_version(form)
            with undone(client):
                check_a_repeat_has_no_effect_and_the_same_answer(client, form)
            with undone(client):
                check_an_expired_login_leads_back_with_the_text(client, form)

"""Who may use each route. A new route fails here until it has a line in the table."""

import re
from itertools import product

import pytest
from axes.models import AccessAttempt
from django.contrib.auth.models import Group
from django.db import transaction
from django.test import Client
from django.urls import URLResolver, get_resolver, resolve
from django.utils import timezone

from dashboard.models import Destination
from headroom.accounts.models import Identity, Invitation
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import save_user
from integrations.kubernetes.manifests import webhook_secret
from jobs.fleet_cache import FLEET_CACHE
from jobs.models import ReplayRun
from nodes.models import Node
from policies.models import Policy
from tests.support.lab import build_lab, post
from tests.support.pages import client_as

# `owner` is the submitter whose job the paths name, and `agent` reports the node that they name.
ROLES = {"viewer": "viewer", "submitter": "submitter", "owner": "submitter", "operator": "operator"}
ROLES |= {"agent": "agent", "other-agent": "agent"}
OPERATOR = {"operator"}
OWNER = OPERATOR | {"owner"}
SUBMITTER = OWNER | {"submitter"}
VIEWER = SUBMITTER | {"viewer"}
PUBLIC = VIEWER | {"public"}
LOGGED_IN = set(ROLES)
ANYONE = LOGGED_IN | {"public", "stranger"}
AGENT = {"agent"}

# These take tokens only. A method that is not listed is for nobody; HEAD goes with GET.
API = {
    "/api/v1/nodes/": {"GET": PUBLIC, "POST": OPERATOR | AGENT},
    "/api/v1/nodes/busy/": {"GET": PUBLIC | AGENT, "PATCH": OPERATOR | AGENT, "DELETE": OPERATOR},
    "/api/v1/nodes/busy/limits/": {"GET": PUBLIC},
    "/api/v1/nodes/busy/history/": {"GET": PUBLIC},
    "/api/v1/nodes/busy/clear/": {"POST": OPERATOR},
    "/api/v1/nodes/busy/maintenance/": {"GET": VIEWER, "POST": OPERATOR, "DELETE": OPERATOR},
    "/api/v1/nodes/busy/maintenance/1/": {"DELETE": OPERATOR},
    "/api/v1/nodes/busy/samples/": {"POST": OPERATOR | AGENT},
    "/api/v1/policies/": {"GET": VIEWER, "POST": OPERATOR},
    "/api/v1/policies/fair/": {"GET": VIEWER, "PUT": OPERATOR, "DELETE": OPERATOR},
    "/api/v1/policies/fair/revisions/": {"GET": VIEWER},
    "/api/v1/policies/fair/restore/": {"POST": OPERATOR},
    "/api/v1/policy-preview/": {"POST": OPERATOR},
    "/api/v1/proposals/": {"GET": OPERATOR, "POST": OPERATOR},
    "/api/v1/proposals/1/": {"GET": OPERATOR},
    "/api/v1/proposals/1/cancel/": {"POST": OPERATOR},
    "/api/v1/purchases/": {"GET": OPERATOR, "POST": OPERATOR},
    "/api/v1/purchases/1/": {"GET": OPERATOR},
    "/api/v1/purchases/1/cancel/": {"POST": OPERATOR},
    "/api/v1/replays/": {"GET": OPERATOR, "POST": OPERATOR},
    "/api/v1/replays/1/": {"GET": OPERATOR},
    "/api/v1/replays/1/cancel/": {"POST": OPERATOR},
    "/api/v1/presets/": {"GET": VIEWER},
    "/api/v1/presets/lab/": {"POST": OPERATOR},
    "/api/v1/limits/": {"GET": PUBLIC},
    "/api/v1/check/": {"POST": PUBLIC},
    "/api/v1/jobs/": {"GET": VIEWER, "POST": SUBMITTER},
    "/api/v1/jobs/{job}/": {"GET": VIEWER},
    "/api/v1/jobs/{job}/finish/": {"POST": OWNER},
    "/api/v1/jobs/{job}/cancel/": {"POST": OWNER},
    "/api/v1/jobs/{job}/extend/": {"POST": OWNER},
    "/api/v1/jobs/{job}/heartbeat/": {"POST": OWNER},
    "/api/v1/job-batches/": {"POST": SUBMITTER},
    "/api/v1/changes/": {"GET": OPERATOR},
    "/api/v1/changes/1/restore/": {"POST": OPERATOR},
    "/api/v1/me/": {"GET": VIEWER},
    "/api/v1/me/token/": {"DELETE": VIEWER},
    "/api/v1/usage/": {"GET": VIEWER},
    "/api/v1/usage.csv": {"GET": VIEWER},
    "/api/v1/capacity/": {"GET": VIEWER},
    "/api/v1/import/nodes/": {"POST": OPERATOR},
    "/api/v1/export/nodes.json": {"GET": PUBLIC},
    "/api/v1/export/nodes.csv": {"GET": PUBLIC},
    "/api/v1/export/ocean/?node=busy": {"GET": VIEWER},
    "/api/v1/kubernetes/admission/{secret}": {"POST": ANYONE},
    "/api/v1/kubernetes/admission/guess": {"OPTIONS": ANYONE},
    "/api/v1/slurm/report/": {"GET": OPERATOR, "POST": OPERATOR},
    "/api/v1/slurm/job-submit/": {"OPTIONS": ANYONE},
    "/metrics": {"GET": PUBLIC},
    "/api/schema/?format=json": {"GET": ANYONE},
    "/api/docs/": {"GET": ANYONE},
    "/healthz": {"GET": ANYONE},
}
BODIES = {"/api/v1/nodes/": '{"name": "busy"}'}

# These take logins only, and have one rule for all methods.
PAGES = {
    "/api/unknown/": ANYONE,
    "/login/": ANYONE,
    "/logout/": ANYONE,
    "/setup/key/": ANYONE,
    "/invitation/": ANYONE,
    **{f"/sso/{step}/": ANYONE for step in ("start", "callback", "waiting", "confirm")},
    "/account/sso/": VIEWER,
    "/account/password/": LOGGED_IN,
    "/account/mail/": VIEWER,
    "/account/terminal/": VIEWER,
    "/account/tokens/": VIEWER,
    "/account/tokens/{token}/revoke/": VIEWER,
    "/": PUBLIC,
    "/first-run/this-machine/": OPERATOR,
    "/nodes/busy/": PUBLIC,
    "/nodes/busy/clear/": OPERATOR,
    "/nodes/busy/drain/": OPERATOR,
    "/nodes/busy/open/": OPERATOR,
    "/nodes/busy/maintenance/": OPERATOR,
    "/nodes/busy/maintenance/1/cancel/": OPERATOR,
    "/calendar/": PUBLIC,
    "/limits/": PUBLIC,
    "/embed/": ANYONE,  # Without origins that may frame it, everybody gets a 404.
    "/will-it-run/": PUBLIC,
    "/will-it-run/sbatch/": PUBLIC,
    "/slurm/campus/": VIEWER,
    "/slurm/campus/remove/": OPERATOR,
    "/will-it-run/submit/": SUBMITTER,
    "/jobs/": VIEWER,
    "/jobs/{job}/": VIEWER,
    "/jobs/{job}/finish/": OWNER,
    "/jobs/{job}/cancel/": OWNER,
    "/usage/": VIEWER,
    "/usage.csv": VIEWER,
    "/usage/what-if/": OPERATOR,
    "/usage/what-if/draft/": OPERATOR,
    **{f"/usage/what-if/{{replay}}/{page}": OPERATOR for page in ("", "cancel/", "editor/", "policies/0/")},
    "/previews/policy/": OPERATOR,
    "/previews/policy/{policy}/": OPERATOR,
    "/previews/preset/lab/": OPERATOR,
    "/previews/import/": OPERATOR,
    "/previews/warnings/": OPERATOR,
}
ADMIN = ["", "login/", "logout/", "password_change/", "password_change/done/", "search/", "jsi18n/", "r/1/1/"]
ADMIN += ["autocomplete/", "import/", "export/ocean/", "nodes/", "unknown/", "accounts/user/{user}/password/"]
ADMIN += [f"policies/policy/{page}" for page in ("", "add/", "presets/", "exception/", "restore/1/")]
ADMIN += ["changes/change/"]
ADMIN += [f"policies/policy/{{policy}}/{page}/" for page in ("change", "history", "delete")]
for model in (
    "nodes/node",
    "accounts/user",
    "auth/group",
    "accounts/token",
    "accounts/identity",
    "accounts/invitation",
    "axes/accessattempt",
    "dashboard/destination",
):
    row = f"{model}/{{{model.split('/')[1]}}}"
    ADMIN += [f"{model}/", f"{model}/add/", f"{row}/", f"{row}/change/", f"{row}/history/", f"{row}/delete/"]
PAGES |= {f"/admin/{path}": OPERATOR for path in ADMIN}

EXCEPTIONS = {
    ("POST", "/jobs/{job}/"): OWNER,
    # Rows that only Headroom makes or changes, and a lookup that names no field.
    ("GET", "/admin/axes/accessattempt/add/"): (),
    ("POST", "/admin/axes/accessattempt/add/"): (),
    ("POST", "/admin/axes/accessattempt/{accessattempt}/change/"): (),
    ("POST", "/admin/accounts/token/{token}/change/"): (),
    ("GET", "/admin/accounts/identity/add/"): (),
    ("POST", "/admin/accounts/identity/add/"): (),
    ("GET", "/admin/autocomplete/"): (),
}
METHODS = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]


@pytest.fixture
def ids(driver):
    jobs = build_lab(driver.api)
    user = save_user(name="annika", role="submitter", groups=["zebras"])
    issue_token(user=user, role="viewer")
    return {
        "job": jobs[0]["id"],
        "replay": ReplayRun.objects.create(kind="replay", start=(now := timezone.now()), end=now, created_at=now).pk,
        "destination": Destination.objects.create(name="chat").pk,
        "secret": webhook_secret(),
        "user": save_user(name="newcomer", role="viewer").pk,
        "token": user.tokens.get().pk,
        "identity": Identity.objects.create(issuer="https://id.example.org", subject="1").pk,
        "invitation": Invitation.objects.create(user=user, expires_at=user.date_joined).pk,
        "group": Group.objects.get().pk,
        "node": Node.objects.get(name="busy").pk,
        "policy": Policy.objects.get(name="fair").pk,
        "accessattempt": AccessAttempt.objects.create(username="boris", failures_since_start=1).pk,
    }


def routes(patterns, start=""):
    for pattern in patterns:
        route = start + (str(pattern.pattern).removeprefix("^") if start else str(pattern.pattern))
        yield from routes(pattern.url_patterns, route) if isinstance(pattern, URLResolver) else [route]


def test_every_route_is_in_the_table():
    paths = (re.sub(r"\{\w+\}", "1", path).partition("?")[0] for path in (*API, *PAGES))
    assert set(routes(get_resolver().url_patterns)) - {resolve(path).route for path in paths} == set()


def credentials(who, by):
    name = "annika" if who == "owner" else f"the-{who}"
    if by == "login":
        return {"HTTP_COOKIE": client_as(name, ROLES[who]).cookies.output(attrs=[], header="", sep=";")}
    node = {"agent": "busy", "other-agent": "lopsided"}.get(who, "")
    token = issue_token(user=save_user(name=name, role=ROLES[who]), role=ROLES[who], node=node)
    return {"HTTP_AUTHORIZATION": f"Bearer {token}"}


def send(client, method, path, headers):
    """Whatever the request changes is undone."""
    body = (BODIES.get(path, "{}"), "application/json") if path.startswith("/api/") else ()
    with transaction.atomic():
        reply = client.generic(method, path, *body, **headers)
        transaction.set_rollback(True)
    client.cookies.clear()
    if method not in ("GET", "HEAD") and not turned_away(reply):
        FLEET_CACHE.seen = None
    return reply


def turned_away(reply):
    """The admin's logout page sends those whom it does not know to its index."""
    place = reply.get("Location", "")
    unknown = (reply.request["PATH_INFO"], place) == ("/admin/logout/", "/admin/")
    return reply.status_code in (401, 403) or "login/?next=" in place or unknown


@pytest.mark.slow
@pytest.mark.parametrize(
    "who, by", [*((who, by) for who in ROLES for by in ("token", "login")), ("stranger", None), ("public", None)]
)
def test_each_route_admits_exactly_those_in_the_table(ids, settings, who, by):
    settings.PUBLIC_READ = who == "public"
    client, headers, wrong = Client(), credentials(who, by) if by else {}, []

    def expect(method, path, allowed):
        reply = send(client, method, path.format(**ids), headers)
        missing = reply.status_code == 405 and not allowed
        if reply.status_code >= 500 or (turned_away(reply) == bool(allowed) and not missing):
            wrong.append(f"{method} {path}: {reply.status_code}")

    caller = "stranger" if by == "login" else who
    for path, methods in API.items():
        for method in METHODS:
            if method == "OPTIONS" and caller in VIEWER.union(*methods.values()):
                assert send(client, method, path.format(**ids), headers).status_code < 500
            else:
                expect(method, path, caller in methods.get("GET" if method == "HEAD" else method, ()))
    caller = "stranger" if by == "token" else who
    for path, allowed in PAGES.items():
        if caller not in allowed:
            for method in METHODS:
                expect(method, path, False)
        else:
            for method in ("GET", "POST") if "autocomplete" not in path else ("GET",):
                expect(method, path, caller in EXCEPTIONS.get((method, path), allowed))
    assert not wrong, "\n".join(wrong)


@pytest.mark.slow
@pytest.mark.parametrize("odd", ["0", "9" * 30, "x", "%F0%9F%99%82", "%FF"])
def test_an_id_that_names_nothing_is_no_error(ids, odd):
    client, headers = Client(), credentials("operator", "login") | credentials("operator", "token")
    paths = {re.sub(r"\{\w+\}|busy|fair", odd, path) for path in (*API, *PAGES)} - {*API, *PAGES}
    for path, method in product(paths, ["GET", "POST"]):
        assert send(client, method, path, headers).status_code in (302, 400, 403, 404, 405, 409), (method, path)


@pytest.mark.slow
def test_an_odd_query_is_no_error_on_any_page(ids):
    client, headers = Client(), credentials("operator", "login")
    keys = "page p o q before after node user state app tier cpu gpu duration span by sort label like preset kind"
    pages = [path for path, allowed in PAGES.items() if allowed in (PUBLIC, VIEWER) and "revoke" not in path]
    pages += ["/admin/policies/policy/", "/admin/policies/policy/{policy}/history/", "/admin/policies/policy/presets/"]
    for path, odd in product(pages, ["", "-1", "9" * 30, "%C2%B2"]):
        query = "&".join(f"{key}={odd}" for key in keys.split())
        assert send(client, "GET", f"{path.format(**ids)}?{query}", headers).status_code < 500, (path, odd)


@pytest.mark.slow
def test_public_read_shows_no_job_user_or_source_url(driver, ids, settings):
    settings.PUBLIC_READ = True
    driver.policy("caps", quotas=[{"per": "user", "resources": {"gpu": 1}}, {"per": "group", "resources": {"cpu": 99}}])
    driver.policy("personal", applies_to={"users": ["boris"]}, resources=[{"id": "ram", "max": 200}])
    driver.policy("others", mode="warn", max_duration=60, **{"except": {"users": ["annika"]}})
    driver.node("held", cpu=8, ram=8)
    driver.start(user="carla", node="held", cpu=6, duration=600, name="secret-job", app="secret-app")
    waiter = driver.enqueue(user="dmitri", node="held", cpu=8, name="secret-job")
    assert waiter["holds"] == "held"
    post(driver.api, "nodes/held/samples/", {"used": {"cpu": 1}})

    names = ("busy", "lopsided", "silent", "held")
    paths = {path for path, methods in API.items() if "public" in methods.get("GET", ())}
    paths |= {path for path, allowed in PAGES.items() if allowed is PUBLIC} - {"/will-it-run/sbatch/"}  # No Slurm.
    paths |= {"/limits/?node=busy", "/will-it-run/?node=busy&cpu=2", "/will-it-run/?node=busy&cpu=8&gpu=4"}
    paths = {path.replace("busy", name) for path in paths if "schema" not in path for name in names}
    client = Client()
    replies = {path: client.get(path) for path in paths}
    for name in names:
        body = {"node": name, "resources": {"cpu": 2}}
        replies[f"check {name}"] = client.post("/api/v1/check/", body, content_type="application/json")
    assert "held_for_earlier_job" in replies["check held"].text
    assert {reply.status_code for reply in replies.values()} == {200}
    private = r"annika|boris|carla|dmitri|zelda|secret-|hunter2|probe:|127\.0\.0\.1:1\b|/jobs/\d|[Jj]ob #?\d+\b"
    found = {path: re.findall(private, reply.getvalue().decode()) for path, reply in replies.items()}
    assert {path: words for path, words in found.items() if words} == {}
    assert client.post("/api/v1/check/", {"user": "boris"}, content_type="application/json").status_code == 403

import re
from datetime import timedelta

import pytest
from django.template import Context, Template
from django.test import Client, RequestFactory
from django.utils import timezone
from django.views.defaults import server_error

from headroom.core.health.liveness import mark_worker_alive
from tests.support.pages import client_as, text_of

pytestmark = pytest.mark.django_db


def sections(response):
    return re.findall(r">([^<>]+)</a>", re.search(r'<nav class="sections".*?</nav>', response.text, re.S)[0])


def test_the_navigation_shows_only_what_the_caller_may_open(client, settings):
    settings.PUBLIC_READ = True
    assert sections(client.get("/")) == ["Fleet", "Limits", "Will it run?", "Calendar"]
    assert sections(client_as("ann", "viewer").get("/")) == [
        "Fleet",
        "Limits",
        "Will it run?",
        "Calendar",
        "Jobs",
        "Usage",
    ]
    assert sections(client_as("root", "operator").get("/"))[-1] == "Admin"


def test_a_stranger_is_sent_to_log_in_and_an_open_page_is_reloaded(client):
    assert client.get("/?page=2").url == "/login/?next=/%3Fpage%3D2"
    assert client.get("/", headers={"HX-Request": "true"})["HX-Refresh"] == "true"


@pytest.mark.parametrize("path", ["/", "/account/tokens/", "/admin/", "/admin/accounts/user/"])
def test_every_page_says_when_the_worker_is_silent_and_when_the_data_is_simulated(path, settings):
    root = client_as("root", "operator")
    mark_worker_alive(now=timezone.now())
    assert not re.search("is silent|simulated", text_of(root.get(path)))
    mark_worker_alive(now=timezone.now() - timedelta(minutes=5))
    settings.DEMO = True
    assert re.search("simulated.*The worker is silent: last seen 5 min ago", text_of(root.get(path)))


def test_error_pages_say_what_happened(django_assert_num_queries):
    assert "There is nothing here" in text_of(Client().get("/nowhere/"))
    assert "Your role does not allow that" in text_of(client_as("probe", "agent").get("/"))
    assert "That form has expired" in text_of(Client(enforce_csrf_checks=True).post("/login/"))
    with django_assert_num_queries(0):
        assert "Something went wrong" in text_of(server_error(RequestFactory().get("/")))


@pytest.mark.parametrize(
    ("expression", "value", "shown"),
    [
        ("x|rough:'ram'", 1500 * 2**30 + 5, "1,500"),
        ("x|rough:'cpu'", 10_000, "10"),
        ("x|rough:'cpu'", 1, "&lt;0.01"),
        ("x|rough:'cpu'", 0, "0"),
        ("x|rough:'cpu'", None, "–"),
        ("x|figure:'gpu'", 125, "0.125"),
        ("x|span", 7500, "2 h 5 min"),
        ("x|span", 86401, "1 d"),
        ("x|span", 0, "0 s"),
        ("x|width:4", 5, "100%"),
        ("x|width:0", 5, "0%"),
    ],
)
def test_filters_tell_zero_from_tiny_and_unknown(expression, value, shown):
    assert Template("{% load amounts times %}{{ " + expression + " }}").render(Context({"x": value})) == shown


@pytest.mark.slow
def test_a_plain_lab_sees_no_tier_no_ocean_and_no_limit_that_no_rule_sets(driver, admin):
    driver.node(cpu=8, gpu=2)
    paths = ("/will-it-run/", "/limits/", f"/jobs/{driver.start(cpu=1)['id']}/")

    def seen():
        tiers = ["Tier" in text_of(admin.get(path)) for path in paths]
        return [*tiers, "Export to Ocean" in admin.get("/admin/").text, "≤" in text_of(admin.get("/"))]

    assert seen() == [False] * 5
    driver.policy(lending={"mid": {}}, resources=[{"id": "cpu", "max": 4}])
    driver.node("sea", sources=[{"kind": "ocean", "url": "http://127.0.0.1:1/"}])
    assert seen() == [True] * 5

"""Pages that many tabs ask for are rendered once, and refreshes give way on a busy server."""

from types import SimpleNamespace

import pytest
from django.test import Client

from dashboard.pages import page_cache, refresh_budget
from headroom.accounts.users import save_user
from tests.support.pages import client_as, text_of

pytestmark = pytest.mark.slow

HTMX = {"HX-Request": "true"}


@pytest.fixture
def clock(monkeypatch):
    """The clocks that the page cache and the refresh budget read. They move only when a test moves them."""
    clock = SimpleNamespace(now=1000.0, cpu=0.0, cost=0.0)

    def thread_time():
        clock.cpu += clock.cost
        return clock.cpu

    for module in (page_cache, refresh_budget):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock.now, thread_time=thread_time))
    monkeypatch.setattr(refresh_budget, "BUDGET", refresh_budget.RenderBudget())
    return clock


@pytest.fixture(autouse=True)
def site(driver, settings, clock):
    settings.PUBLIC_READ = True
    driver.node(cpu=100, ram=100)
    driver.start(user="kim", cpu=10)


def rendered(response):
    assert response.status_code == 200
    return bool(response.templates)


def put_in_demand(client, path="/", headers=None):
    """Ask for a page until it is no longer rendered."""
    replies = [client.get(path, headers=headers) for _ in range(page_cache.BURST + 2)]
    assert not rendered(replies[-1])
    return replies[-1]


@pytest.mark.parametrize("path", ["/", "/nodes/a/", "/limits/"])
def test_strangers_share_a_page_in_demand_and_it_is_rendered_again_after_a_while(clock, path):
    first = put_in_demand(Client(), path)
    second = Client().get(path)
    assert (rendered(second), second.content) == (False, first.content)
    assert "no-store" in second["Cache-Control"]
    clock.now += page_cache.RENDER_INTERVAL
    assert [rendered(Client().get(path)) for _ in range(3)] == [True, False, False]


def test_samples_show_at_once_on_a_quiet_site_and_within_seconds_on_a_busy_one(driver, clock):
    put_in_demand(Client())
    shown = []
    for cpu in range(41, 41 + page_cache.BURST + 1):
        driver.sample(used={"cpu": cpu})
        shown.append(f"{cpu}% used" in text_of(Client().get("/")))
    assert shown == [True] * page_cache.BURST + [False]
    clock.now += page_cache.RENDER_INTERVAL
    assert f"{cpu}% used" in text_of(Client().get("/"))


@pytest.mark.parametrize(
    "change",
    [
        lambda driver: driver.start(cpu=20),
        lambda driver: driver.change(state="draining"),
        lambda driver: driver.policy(resources=[{"id": "cpu", "max": 7}]),
        lambda driver: driver.node("b", cpu=1),
    ],
)
def test_a_change_to_a_job_a_node_or_a_policy_shows_at_once(driver, change):
    before = put_in_demand(Client())
    change(driver)
    assert Client().get("/").content != before.content


def test_users_under_the_same_policies_share_a_refresh_that_says_nothing_of_either(clock):
    ann, bob = client_as("annabel"), client_as("bobby")
    anns = put_in_demand(ann, headers=HTMX)
    assert not rendered(bob.get("/", headers=HTMX))
    clock.now += page_cache.RENDER_INTERVAL
    bobs = bob.get("/", headers=HTMX)
    assert (rendered(bobs), bobs.content) == (True, anns.content)
    assert not any(word in anns.text for word in ("annabel", "csrf"))


def test_nobody_gets_a_page_that_was_rendered_for_another_role_other_policies_or_another_address(driver):
    driver.policy(applies_to={"users": ["carol"]}, resources=[{"id": "cpu", "max": 7}])
    driver.policy("teams", quotas=[{"per": "group", "resources": {"cpu": 9}}])
    ann = client_as("ann")
    assert "of kim" in put_in_demand(ann, headers=HTMX).text
    assert "kim" not in Client().get("/", headers=HTMX).text
    assert "Add a node" in client_as("root", "operator").get("/", headers=HTMX).text
    assert "≤ 7 per job" in text_of(client_as("carol").get("/", headers=HTMX))
    save_user(name="dave", groups=["vision"])
    assert "≤ 9 per job" in text_of(client_as("dave").get("/", headers=HTMX))
    assert "No node matches" in ann.get("/?q=nothing", headers=HTMX).text


@pytest.mark.parametrize("path", ["/jobs/", "/nodes/a/", "/limits/"])
def test_a_personal_page_is_shared_only_among_one_users_tabs(path):
    put_in_demand(client_as("kim"), path, HTMX)
    anns = client_as("ann").get(path, headers=HTMX)
    assert rendered(anns)
    assert "(you)" not in anns.text


def test_a_page_that_a_user_opens_or_that_holds_a_form_is_never_shared():
    ann, root = client_as("ann"), client_as("root", "operator")
    for _ in range(page_cache.BURST + 2):
        assert rendered(ann.get("/"))
        assert rendered(root.get("/nodes/a/", headers=HTMX))


def test_a_shared_page_is_refused_to_those_who_may_not_see_it(settings):
    put_in_demand(Client())
    settings.PUBLIC_READ = False
    assert Client().get("/").status_code == 302


def test_refreshes_are_put_off_once_they_take_more_than_their_share_but_not_for_long(clock):
    def refresh(name, age):
        return client_as(name).get("/jobs/", headers=HTMX | {refresh_budget.AGE_HEADER: str(age)}).status_code

    clock.cost = 4 * refresh_budget.MAX_TIME_SHARE
    assert [refresh(name, age=5) for name in ("ann", "bob", "carol")] == [200, 200, 204]
    clock.now += 5
    assert refresh("carol", age=10) == 200

    clock.cost = 100
    assert [refresh("dave", age) for age in (29, 29, refresh_budget.LONGEST_PAUSE)] == [200, 204, 200]
    assert client_as("erin").get("/jobs/", headers=HTMX).status_code == 200
    assert refresh("frank", age="soon") == 200

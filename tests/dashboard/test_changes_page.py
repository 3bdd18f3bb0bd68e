import re

import pytest
from django.test import Client

from dashboard.pages.changes import log
from headroom.accounts.users import save_user
from tests.support.pages import client_as, text_of

PAGE = "/admin/changes/change/"


def test_it_shows_only_what_differs_in_words_and_users_text_as_text(driver, api):
    driver.node("a", cpu=8, ram=64, labels={"rack": "1"})
    api.patch("/api/v1/nodes/a/", {"capacity": {"cpu": 8, "ram": 32}, "labels": {"rack": "1", "x": "<b>"}})
    page = client_as("olga", "operator").get(PAGE, {"action": "changed"})
    assert re.search(r"Node a changed by root .* Capacity Was: 64 GiB[^,]* Now: 32 GiB[^,]* Labels", text_of(page))
    assert "rack" not in text_of(page) and "x=&lt;b&gt;" in page.text


@pytest.mark.slow
def test_it_is_searched_filtered_and_paged(driver, monkeypatch):
    monkeypatch.setattr(log, "PER_PAGE", 2)
    for name in ("n1", "n2", "n3"):
        driver.node(name, cpu=8, labels={"rack": f"Rack-of-{name}"})
    olga = client_as("olga", "operator")

    def nodes(page):
        return re.findall(r"Node (n\d) added", text_of(page))

    first = olga.get(PAGE, {"kind": "node"})
    assert nodes(first) + nodes(olga.get(PAGE, {"before": first.context["older"]})) == ["n3", "n2", "n1"]
    assert nodes(olga.get(PAGE, {"q": "ROOT rack-of-n2"})) == nodes(olga.get(PAGE, {"name": "N2"})) == ["n2"]
    assert "No change matches" in text_of(olga.get(PAGE, {"user": "nobody", "before": "9" * 30}))


@pytest.mark.slow
def test_a_nodes_page_shows_its_changes_to_operators_only(driver, api, settings):
    settings.PUBLIC_READ = True
    driver.node("a", cpu=8)
    assert "Added by root" in text_of(client_as("olga", "operator").get("/nodes/a/"))
    for client in (client_as("ann", "submitter"), Client()):
        assert "by root" not in text_of(client.get("/nodes/a/"))


def test_the_history_of_a_row_in_the_admin_is_its_part_of_the_log(db):
    ann = save_user(name="ann")
    page = client_as("olga", "operator").get(f"/admin/accounts/user/{ann.pk}/history/", follow=True)
    assert re.findall(r"User (\w+) added", text_of(page)) == ["ann"]

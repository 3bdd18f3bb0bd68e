"""The viewer is quicker than the page: their last action is the one that counts."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.lab import add_many

CLICK_AGAIN_AT_ONCE = """link => {
    document.addEventListener("htmx:afterOnLoad", () => queueMicrotask(() => link.click()), {once: true});
    link.click();
}"""
WATCH_NEXT = """() => document.addEventListener("htmx:beforeSend", ({detail: {elt, xhr}}) => {
    if (elt.id === "next-page") window.late = new Promise(done => xhr.addEventListener("loadend", () => done()));
})"""


@pytest.fixture
def fleet(transactional_db, api, visit):
    add_many(api, 100)
    return visit("/?page=2")


def test_a_link_leads_to_its_new_address_as_soon_as_it_is_redrawn(fleet):
    fleet.get_by_role("link", name="Next").evaluate(CLICK_AGAIN_AT_ONCE)
    expect(fleet.locator("#node-pages")).to_contain_text("76–100")


def test_a_late_reply_does_not_undo_a_newer_choice(fleet):
    held = []
    fleet.route("**/?page=3", lambda route: held.append(route))
    fleet.evaluate(WATCH_NEXT)
    fleet.get_by_role("link", name="Next").click()
    fleet.get_by_label("Search by name or label").fill("n0007")
    expect(fleet.locator("article h3")).to_have_text(["n0007"])
    held.pop().continue_()
    fleet.evaluate("late")
    expect(fleet).to_have_url(re.compile("q=n0007"))
    expect(fleet.locator("article h3")).to_have_text(["n0007"])

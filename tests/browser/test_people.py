"""Bringing people in, in a browser, on a real server that is under a path."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.provider import SECRET, providing
from tests.support.server import installation

PASSWORD = "long and odd"


@pytest.fixture
def provider():
    with providing() as provider:
        yield provider


@pytest.fixture
def site(provider):
    with installation(**provider.environment) as server:
        url = server.env["HEADROOM_PUBLIC_URL"] = f"{server.url}/headroom"
        server.user("root", "operator", PASSWORD)
        server.start()
        try:
            yield url
        finally:
            server.stop()
        assert SECRET not in server.log.read_text()


def test_people_come_in_by_approval_and_by_invitation(site, provider, tab, log_in, serious_findings):
    def press(name):
        tab.get_by_role("button", name=name).or_(tab.get_by_role("link", name=name)).first.click()

    def see(heading):
        expect(tab.get_by_role("heading", name=heading).first).to_be_visible()
        assert serious_findings() == []

    def sign_on(subject):
        press("Use single sign-on")
        tab.get_by_label("Subject").fill(subject)
        press("Authorize")

    def open_as_stranger(address):
        tab.context.clear_cookies()
        tab.goto(address)

    provider.add("1", preferred_username="ann", email="ann@uni.example", email_verified=True, name="Ann Lee")
    provider.add("2", preferred_username="b.ray", email="b.ray@uni.example", name="Bob Ray")
    tab.goto(f"{site}/jobs/")
    see("Log in")
    sign_on("1")
    see("Waiting for approval")

    log_in(site, "root", PASSWORD)
    press("1 person is waiting for approval")
    press("ann@uni.example")
    see("What the provider says")
    press("Approve")
    expect(tab.get_by_text("can now sign in as ann")).to_be_visible()
    tab.goto(f"{site}/admin/accounts/invitation/add/")
    tab.get_by_label("People").fill("Bob Ray <bob@uni.example>, vision\ncarla\tspeech\nroot, vision")
    press("Preview")
    see("What will happen")
    press("Make 2 links")
    see("Send each person their link")
    bob, carla = tab.locator("#links > div pre").all_text_contents()

    open_as_stranger(bob)
    see("Welcome to Headroom")
    assert "key" not in tab.url
    sign_on("2")
    see("Is this you?")
    press("Yes, link it")
    expect(tab.get_by_label("Account of bob")).to_be_visible()
    tab.goto(f"{site}/account/sso/")
    see("Single sign-on")

    open_as_stranger(carla)
    tab.get_by_label("Password", exact=True).fill(PASSWORD)
    tab.get_by_label("Password again").fill(PASSWORD)
    tab.keyboard.press("Enter")
    expect(tab.get_by_label("Account of carla")).to_be_visible()

    # The second sign-in carries a form whose login has expired, which the page's security policy must let through.
    open_as_stranger(f"{site}/account/tokens/")
    sign_on("1")
    tab.get_by_label("Name", exact=True).fill("my laptop")
    tab.context.clear_cookies(name=re.compile("session"))
    press("Create token")
    sign_on("1")
    expect(tab.get_by_label("Name", exact=True)).to_have_value("my laptop")

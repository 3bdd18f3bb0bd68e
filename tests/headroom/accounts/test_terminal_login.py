"""The page that approves the token of `headroom login`."""

from urllib.parse import urlencode

import pytest
from rest_framework.test import APIClient

from headroom.accounts.models import Token
from headroom.common.tokens import confirmation_code, digest, secret_of
from tests.support.forms import form_of
from tests.support.pages import client_as, text_of

SECRET = secret_of(b"x" * 32)
CODE = confirmation_code(digest(SECRET))
pytestmark = pytest.mark.django_db


def link(**changed):
    return "/account/terminal/?" + urlencode(
        {"digest": digest(SECRET), "begins": SECRET[:8], "machine": "<b>"} | changed
    )


def approve(client, **typed):
    return form_of(client.get(link()), "Log it in").send(client, typed)


def whose():
    return APIClient(headers={"Authorization": f"Bearer {SECRET}"}).get("/api/v1/me/").json().get("user")


def test_the_link_alone_approves_nothing_and_does_not_show_the_code():
    ann = client_as("ann", "submitter")
    page = ann.get(link())
    assert "<b>" not in page.text and CODE not in text_of(page)
    assert "not the code" in text_of(approve(ann, code="000000"))
    assert whose() is None


@pytest.mark.slow
def test_the_first_to_approve_keeps_the_token():
    bob = client_as("bob", "submitter")
    late = form_of(bob.get(link()), "Log it in")
    approve(client_as("ann", "submitter"), code=f" {CODE[:3]}-{CODE[3:]} ")
    assert "already been approved" in text_of(late.send(bob, {"code": CODE}, follow=True))
    assert whose() == "ann"


@pytest.mark.parametrize(
    ("user_role", "asked"), [("viewer", "submitter"), ("submitter", "operator"), ("operator", "agent")]
)
def test_a_terminal_gets_no_role_above_its_user_and_is_no_agent(user_role, asked):
    assert "Select a valid choice" in text_of(approve(client_as("ann", user_role), code=CODE, role=asked))
    assert not Token.objects.exists()


@pytest.mark.parametrize("cut", [{"digest": digest(SECRET)[:40]}, {"begins": ""}, {"machine": ""}])
def test_a_link_that_was_cut_says_so(cut):
    page = client_as("ann", "submitter").get(link(**cut))
    assert (page.status_code, "link is incomplete" in text_of(page)) == (400, True)

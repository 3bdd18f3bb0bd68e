import pytest
from click.testing import CliRunner
from django.core.management import call_command
from rest_framework.request import Request
from rest_framework.test import APIRequestFactory

from headroom.accounts.access import AccessLevel, Caller
from headroom.accounts.models import Token, User
from headroom.accounts.tokens import BearerAuthentication
from headroom.cli import main
from tests.support.pages import client_as

pytestmark = pytest.mark.django_db(transaction=True)


def headroom(*arguments, input=None, status=0):
    result = CliRunner().invoke(main, arguments, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def new_token(*arguments):
    return headroom("token", *arguments).stdout.splitlines()[-1]


def caller(secret):
    request = APIRequestFactory().get("/", headers={"Authorization": f"Bearer {secret}"})
    return Caller.of(Request(request, authenticators=[BearerAuthentication()]))


@pytest.mark.slow
def test_a_new_user_is_a_submitter_who_cannot_log_in():
    assert headroom("user", "ann").stdout == "ann (new): submitter, in no group, has no password.\n"


def test_a_user_keeps_what_a_change_does_not_name():
    headroom("user", "ann", "--role", "viewer", "--group", "vision", "--password", input="long and odd\n" * 2)
    assert headroom("user", "ann", "--group", "nlp", "--group", "rl").stdout == "ann: viewer, in nlp, rl, can log in.\n"
    assert User.objects.get().check_password("long and odd")


@pytest.mark.parametrize(
    "arguments, words",
    [
        (["user", "ann smith"], "letters, digits"),
        (["user", "ann", "--password"], "too short"),
        (["user", "ann", "--group", "a\nb"], "printable"),
        (["token", "ann", "--role", "agent"], "needs a node"),
        (["token", "ann", "--role", "operator", "--node", "gpu-07"], "no other token takes one"),
        (["token", "ann", "--revoke"], "no user “ann”"),
    ],
)
def test_a_bad_command_says_why_and_changes_nothing(arguments, words):
    assert words in headroom(*arguments, input="abc\nabc\n", status=1).stderr
    assert not User.objects.exists()


def test_only_an_operator_has_the_admin():
    for role, expected in (("operator", True), ("submitter", False)):
        headroom("user", "ann", "--role", role)
        assert User.objects.values_list("is_staff", "is_superuser").get() == (expected, expected)


def test_createsuperuser_makes_an_operator():
    call_command("createsuperuser", username="ann", email="", interactive=False, verbosity=0)
    assert User.objects.get().role == "operator"


def test_a_token_is_stored_only_as_a_hash():
    secret = new_token("ann", "--role", "viewer")
    assert caller(secret).name == "ann"
    assert secret[8:] not in str(Token.objects.values().get())


@pytest.mark.parametrize(
    "user_role, token_role, most",
    [
        ("operator", "operator", AccessLevel.OPERATE),
        ("operator", "viewer", AccessLevel.VIEW),
        ("submitter", "operator", AccessLevel.SUBMIT),
        ("viewer", "submitter", AccessLevel.VIEW),
        ("agent", "operator", None),
    ],
)
def test_a_token_has_its_role_but_never_more_than_its_users(user_role, token_role, most):
    secret = new_token("ann", "--role", token_role)
    headroom("user", "ann", "--role", user_role)
    assert max(filter(caller(secret).may, AccessLevel), default=None) == most


def test_an_agents_token_only_reports_its_own_node():
    agent = caller(new_token("gpu-07", "--role", "agent", "--node", "gpu-07"))
    assert (agent.agent_of, any(map(agent.may, AccessLevel))) == ("gpu-07", False)


def test_a_submitter_cannot_gain_an_agents_rights():
    headroom("user", "ann")
    assert not caller(new_token("ann", "--role", "agent", "--node", "gpu-07")).agent_of


def test_revoking_ends_all_of_one_users_tokens():
    new_token("ann", "--role", "viewer")
    new_token("ann", "--role", "viewer")
    kept = new_token("bob", "--role", "viewer")
    headroom("token", "ann", "--revoke")
    assert caller(kept).name == Token.objects.get().user.username == "bob"


@pytest.mark.slow
def test_the_tokens_page_offers_the_least_role_that_submits_and_gives_an_agent_its_command(settings):
    settings.PUBLIC_URL = "http://head:8000"
    operator = client_as("olga", "operator")
    assert '<option value="submitter" selected>' in operator.get("/account/tokens/").text
    page = operator.post("/account/tokens/", {"role": "agent", "node": "gpu-07"}).text
    assert "export HEADROOM_URL=http://head:8000" in page
    assert "headroom agent --node gpu-07" in page

"""Single sign-on, against a provider on loopback."""

import base64
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from joserfc.jwk import RSAKey

from headroom.accounts import first_operator
from headroom.accounts.invitations.links import InvitationKeys
from headroom.accounts.models import Identity, Invitation, User
from headroom.accounts.sso.config import read_provider
from headroom.accounts.users import ensure_user, save_user
from headroom.core.changes.models import Change
from headroom.core.web.server.thread_pools import GENERAL_THREADS
from nodes.models import Counter
from tests.support.forms import form_of
from tests.support.pages import client_as, text_of
from tests.support.programs import free_port
from tests.support.provider import SECRET, providing
from tests.support.server import serving

PASSWORD = "long and odd"
ANN = {"preferred_username": "ann", "email": "ann@uni.example", "email_verified": True}


@pytest.fixture(scope="module")
def running_provider():
    with providing() as provider:
        yield provider


@pytest.fixture
def configure(running_provider, monkeypatch, settings, db):
    def apply(**more):
        more = {f"HEADROOM_OIDC_{name.upper()}": value for name, value in more.items()}
        for name, value in (running_provider.environment | more).items():
            monkeypatch.setenv(name, value)
        settings.OIDC = read_provider()

    return apply


@pytest.fixture
def provider(running_provider, configure):
    running_provider.reset()
    configure()
    return running_provider


@pytest.fixture
def sign_in(provider):
    """Goes to the provider and back, and returns the page that the browser ends on."""

    def go(subject="1", client=None, start="/sso/start/", **claims):
        client = client or Client()
        provider.add(subject, **claims)
        return client.get(provider.authorize(client.get(start).url, sub=subject), follow=True)

    return go


def who(page):
    return page.wsgi_request.user.username


def groups_of(name):
    return sorted(User.named(name).groups.values_list("name", flat=True))


def approval(operator):
    return form_of(operator.get(f"/admin/accounts/identity/{Identity.objects.get().pk}/change/"), "Approve")


def test_a_site_without_a_provider_shows_nothing_of_it(db):
    operator = client_as("root", "operator")
    assert not any(
        "sign-on" in page.text for page in (Client().get("/login/"), operator.get("/"), operator.get("/admin/"))
    )
    assert Client().get("/sso/start/").status_code == 404


def test_half_a_configuration_or_plain_http_is_an_error_that_holds_no_secret(configure, settings):
    configure()
    assert SECRET not in repr(settings.OIDC)
    with pytest.raises(ImproperlyConfigured, match=r"also needs HEADROOM_OIDC_CLIENT_ID\.$"):
        configure(client_id="")
    with pytest.raises(ImproperlyConfigured, match="must start with https"):
        configure(issuer="http://id.example.org")


@pytest.mark.slow
def test_somebody_new_sees_nothing_until_an_operator_approves_them(sign_in):
    page = sign_in(**ANN)
    assert "Waiting for approval" in text_of(page) and not User.objects.exists()
    assert [page.client.get(path).status_code for path in ("/", "/account/tokens/", "/api/v1/me/")] == [302, 302, 401]
    operator = client_as("root", "operator")
    assert "1 person is waiting" in text_of(operator.get("/"))
    assert "waiting" not in text_of(client_as("bob").get("/account/tokens/"))
    approval(operator).send(operator, {"role": "viewer"})
    assert who(sign_in(**ANN)) == "ann"
    assert (User.named("ann").role, User.named("ann").email) == ("viewer", "ann@uni.example")
    assert "person is waiting" not in text_of(operator.get("/"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "claims, admitted",
    [
        ({}, True),
        ({"email": "ann@UNI.example", "email_verified": "true"}, True),
        ({"email_verified": False}, False),
        ({"email_verified": "false"}, False),
        ({"email_verified": None}, False),
        ({"email": "ann@sub.uni.example"}, False),
        ({"email": "ann@myuni.example"}, False),
        ({"email": "ann@uni.example@other.example"}, False),
        ({"email": "ann@other.example", "groups": ["GPU users"]}, True),
        ({"email": "ann@other.example", "groups": "GPU users"}, True),
        ({"email": "ann@other.example", "groups": ["GPU", 7, {}]}, False),
        ({"preferred_username": "not a name"}, False),
    ],
)
def test_only_a_verified_address_in_a_named_domain_or_a_named_group_needs_no_approval(
    sign_in, configure, claims, admitted
):
    configure(allowed_domains="@Uni.example", allowed_groups="staff, GPU users")
    assert who(sign_in(**ANN | claims)) == ("ann" if admitted else "")
    assert first_operator.setup_path()


@pytest.mark.slow
@pytest.mark.parametrize("name, email", [("ANN", ""), ("Ann@uni.example", ""), ("a.lee", "ANN@uni.example")])
def test_a_name_or_an_address_takes_over_no_account(sign_in, configure, name, email):
    configure(allowed_domains="uni.example")
    User.objects.filter(pk=ensure_user(name=name).pk).update(email=email)
    assert "Waiting for approval" in text_of(sign_in(**ANN))
    operator = client_as("root", "operator")
    asked = approval(operator).send(operator, {"user": name.lower()})
    assert Identity.objects.get().user is None
    form_of(asked, f"Attach to {name}").send(operator)
    assert who(sign_in(**ANN)) == name


@pytest.mark.slow
def test_approving_several_at_once_leaves_namesakes_waiting_and_removal_logs_out(sign_in):
    sign_in("1", **ANN)
    sign_in("2", preferred_username="ROOT")
    operator = client_as("root", "operator")
    selected = {"_selected_action": list(Identity.objects.values_list("pk", flat=True))}
    page = operator.post("/admin/accounts/identity/", selected | {"action": "approve_all"}, follow=True)
    assert "ROOT still waits" in text_of(page) and "1 identity is now approved" in text_of(page)
    ann = sign_in("1", **ANN).client
    assert ann.get("/jobs/").status_code == 200
    asked = operator.post("/admin/accounts/identity/", selected | {"action": "delete_selected"})
    form_of(asked, "Remove").send(operator)
    assert ann.get("/jobs/").status_code == 302 and not Identity.objects.exists()


@pytest.mark.slow
def test_an_identity_is_its_issuer_and_subject(sign_in, configure):
    configure(allowed_domains="uni.example")
    assert who(sign_in("1", **ANN)) == "ann"
    assert who(sign_in("1", preferred_username="renamed")) == "ann"
    assert who(sign_in("2", **ANN)) == ""
    Identity.objects.update(issuer="https://former.example.org")
    assert who(sign_in("1", **ANN)) == ""


@pytest.mark.slow
def test_a_user_links_an_identity_only_after_seeing_whose_it_is(sign_in):
    client = client_as("a.lee")
    asked = sign_in(client=client, start="/sso/start/?for=account", **ANN)
    assert "ann@uni.example will be able to log in as a.lee" in text_of(asked) and not Identity.objects.exists()
    form_of(asked, "Yes, link it").send(client)
    assert who(sign_in(**ANN)) == "a.lee"
    assert "only way in" in text_of(client.post("/account/sso/", follow=True))

    other = client_as("bob")
    asked = sign_in(client=other, start="/sso/start/?for=account", **ANN)
    assert "already signs in to another account" in text_of(form_of(asked, "Yes, link it").send(other, follow=True))

    save_user(name="a.lee", password=PASSWORD)
    client = sign_in(**ANN).client
    form_of(client.get("/account/sso/"), "Unlink").send(client)
    assert who(sign_in(**ANN)) == ""


@pytest.mark.slow
def test_an_invitation_is_taken_up_with_single_sign_on_once(sign_in):
    keys = InvitationKeys()
    user = ensure_user(name="a.lee")
    keys.issue([user])
    [(_, link)] = keys.links([user])
    questions = []
    for subject in "12":
        client = Client()
        client.get(link)
        questions.append((client, sign_in(subject, client, "/sso/start/?for=invitation", **ANN)))
    ends = [form_of(page, "Yes, link it").send(client, follow=True) for client, page in questions]
    assert [who(page) for page in ends] == ["a.lee", ""]
    assert Identity.objects.get().subject == "1" and not Invitation.objects.exists()


@pytest.mark.slow
def test_groups_follow_claims_both_ways_and_leave_those_given_by_hand(sign_in, configure):
    configure(allowed_domains="uni.example", groups="vision, /labs/speech=speech, data", groups_claim="realm.roles")
    sign_in(**ANN, realm={"roles": ["vision", "canteen"]})
    assert groups_of("ann") == ["vision"]
    save_user(name="ann", groups=["vision", "by-hand", "data"])
    counters = list(Counter.objects.order_by("pk").values())
    sign_in(**ANN, realm={"roles": ["vision"]})
    assert list(Counter.objects.order_by("pk").values()) == counters
    sign_in(**ANN, realm={"roles": ["/labs/speech"]})
    assert groups_of("ann") == ["by-hand", "data", "speech"]
    assert list(Counter.objects.order_by("pk").values()) != counters
    change = Change.objects.filter(kind="user").latest("pk")
    assert (change.user, change.via, change.after["groups"]) == ("ann", "sign-on", groups_of("ann"))


@pytest.mark.slow
def test_the_operator_role_follows_claims_but_the_last_operator_stays(sign_in, configure):
    configure(operator_groups="admins")
    assert sign_in(**ANN, groups=["admins"]).client.get("/admin/").status_code == 200
    ensure_user(name="script", role="operator")
    sign_in(**ANN)
    assert User.named("ann").role == "operator"
    save_user(name="root", role="operator", password=PASSWORD)
    assert sign_in(**ANN).client.get("/admin/", follow=True).status_code == 403
    save_user(name="ann", role="operator")
    sign_in(**ANN)
    assert User.named("ann").role == "operator"


def test_a_deactivated_user_stays_out(sign_in, configure):
    configure(allowed_domains="uni.example", operator_groups="admins")
    sign_in(**ANN)
    User.objects.update(is_active=False)
    page = sign_in(**ANN, groups=["admins"])
    assert who(page) == "" and "deactivated" in text_of(page) and User.objects.get().role == "submitter"


@pytest.mark.parametrize("target, end", [("/jobs/", "/jobs/"), ("//other.example/", "/"), ("javascript:1", "/")])
def test_next_leads_only_to_headroom(sign_in, configure, target, end):
    configure(allowed_domains="uni.example")
    assert sign_in(start=f"/sso/start/?next={target}", **ANN).redirect_chain == [(end, 302)]


def test_a_form_whose_login_expired_comes_back_through_the_provider(sign_in, configure, provider):
    configure(allowed_domains="uni.example")
    client = sign_in(**ANN).client
    form = form_of(client.get("/account/tokens/"), "Create token")
    Session.objects.all().delete()
    leaving = form_of(form.send(client, {"name": "my laptop"}, follow=True), "Use single sign-on").send(client)
    page = client.get(provider.authorize(leaving.context["address"], sub="1"), follow=True)
    assert form_of(page, "Create token").data["name"] == "my laptop"


@pytest.mark.parametrize(
    "fault, cause",
    [
        ({"aud": "another-client"}, "aud"),
        ({"iss": "https://other.example"}, "iss"),
        ({"nonce": "another"}, "nonce"),
        ({"nonce": None}, "nonce"),
        ({"exp": 1_000_000}, "expired"),
        ({"sub": "2"}, "sub"),
    ],
)
def test_an_id_token_with_a_wrong_claim_is_refused(sign_in, provider, fault, cause):
    provider.token_claims = fault
    text = text_of(sign_in(**ANN))
    assert cause in text.partition("Single sign-on failed (")[2].partition(").")[0]
    assert not Identity.objects.exists()


def test_an_id_token_that_is_forged_unsigned_or_missing_is_refused(sign_in, provider):
    def unsigned(answer):
        header = base64.urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=")
        return answer | {"id_token": f"{header}.{answer['id_token'].split('.')[1]}."}

    def missing(answer):
        return {"access_token": answer["access_token"], "userinfo": {"sub": "1", "iss": provider.url}}

    provider.signing_key = RSAKey.generate_key(2048)
    assert "bad_signature" in text_of(sign_in(**ANN))
    for answer in (unsigned, missing):
        provider.answers = {"/token": answer}
        assert sign_in(**ANN).wsgi_request.path == "/login/"
    assert not Identity.objects.exists()


def test_a_provider_that_takes_the_secret_only_in_the_body_gets_it_there(sign_in, provider, monkeypatch):
    methods = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    provider.answers = {"/.well-known/openid-configuration": lambda found: found | methods}
    monkeypatch.setattr(provider, "token", lambda form, _, token=provider.token: token(form, None))
    assert "Waiting for approval" in text_of(sign_in(**ANN))


def test_the_word_that_an_address_is_verified_holds_for_no_other_address(sign_in, provider, configure):
    configure(allowed_domains="uni.example")
    provider.token_claims = {"email": "ann@uni.example"}
    assert who(sign_in(**ANN | {"email": "ann@other.example"})) == ""


def test_an_answer_counts_once_and_only_in_the_browser_that_asked(provider, configure):
    configure(allowed_domains="uni.example")
    provider.add("1", **ANN)
    client = Client()
    address = client.get("/sso/start/").url
    assert parse_qs(urlsplit(address).query)["code_challenge_method"] == ["S256"]
    back = provider.authorize(address, sub="1")
    assert "began in another browser" in text_of(Client().get(back, follow=True))
    assert who(client.get(back, follow=True)) == "ann"
    client.logout()
    assert who(client.get(back, follow=True)) == ""


def test_a_providers_error_is_a_plain_message_without_the_secret(sign_in, provider, configure, caplog):
    client = Client()
    back = provider.authorize(client.get("/sso/start/").url)
    for address in (back, back.partition("&state")[0]):
        assert "cancelled" in text_of(client.get(address, follow=True))
    provider.answers = {"/token": lambda _: {"error": "invalid_client", "error_description": f"<b>{SECRET}"}}
    page = sign_in(**ANN)
    assert "invalid_client: <b>***" in text_of(page) and SECRET not in page.text + caplog.text
    provider.answers = {"/.well-known/openid-configuration": lambda _: "<html>Down for maintenance"}
    assert "could not be used" in text_of(client.get("/sso/start/", follow=True))
    configure(issuer=f"http://127.0.0.1:{free_port()}")
    page = client.get("/sso/start/?next=/jobs/", follow=True)
    assert "does not answer" in text_of(page)
    save_user(name="root", password=PASSWORD)
    assert form_of(page, "Log in").send(client, {"username": "root", "password": PASSWORD}).url == "/jobs/"


@pytest.mark.slow
def test_local_login_is_answered_while_sign_ins_wait_for_a_provider_that_hangs(running_provider):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(GENERAL_THREADS) as browsers:
        issuer = {"HEADROOM_OIDC_ISSUER": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with serving(**running_provider.environment | issuer) as server:
            start = f"{server.url}/sso/start/"
            waiting = [browsers.submit(httpx.get, start, timeout=60) for _ in range(GENERAL_THREADS)]
            time.sleep(0.5)
            assert httpx.get(f"{server.url}/login/").status_code == 200
            assert not any(request.done() for request in waiting)
            silent.close()
            assert {request.result().headers["Location"] for request in waiting} == {"/login/"}

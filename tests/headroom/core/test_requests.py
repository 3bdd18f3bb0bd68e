import base64
import re
import socket

import pytest
from django.core.management import call_command
from django.test import Client

from headroom.accounts.tokens import issue_token
from headroom.accounts.users import ensure_user
from headroom.core.web.hosts import own_names
from headroom.core.web.rates import RateLimiter

pytestmark = pytest.mark.django_db
MIB = 2**20


def error(reply, status):
    assert reply.status_code == status, reply.content
    first = reply.json()["errors"][0]
    assert set(first) == {"code", "detail", "attr"}
    return first


@pytest.mark.parametrize("path", ["/api/", "/api/v1/nothing/", "/api/v2/nodes/", "/api/v1/nothing"])
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_unknown_api_path_has_the_error_shape(path, method):
    assert error(Client(enforce_csrf_checks=True).generic(method, path), 404)["code"] == "not_found"


def test_a_write_without_its_slash_is_not_turned_into_a_read(api):
    assert api.get("/api/v1/nodes?limit=1")["Location"] == "/api/v1/nodes/?limit=1"
    assert "slash" in error(api.post("/api/v1/nodes", {"name": "a"}), 404)["detail"]


def test_a_deactivated_users_token_opens_nothing(api, django_user_model):
    django_user_model.objects.update(is_active=False)
    assert error(api.get("/api/v1/nodes/"), 401)["code"] == "authentication_failed"


@pytest.mark.parametrize(
    "body, code, attr",
    [
        (b'{"name": ', "parse_error", None),
        (b'{"name": "\xff"}', "parse_error", None),
        (b'{"labels": {"a": "x\\u0000"}}', "invalid", "labels.a"),
        (b'{"labels": {"\\ud800": "x"}}', "invalid", "labels.?"),
        (b'{"sources": [{"url": "\\udc00"}]}', "invalid", "sources.0.url"),
        (b'{"capacity": {"cpu": 1' + b"0" * 400 + b"}}", "invalid", "capacity.cpu"),
        (b"1" * 100_000, "invalid", None),
        (b'{"labels": ' + b"[" * 70 + b"]" * 70 + b"}", "too_deep", "labels"),
        (b"[" * 100_000, "too_deep", None),
        (b"[" + b"[]," * 300_000 + b"[]]", "too_large", None),
    ],
    ids=range(10),
)
def test_json_that_no_field_could_hold_is_refused(api, body, code, attr):
    found = error(api.post("/api/v1/nodes/", body, content_type="application/json"), 400)
    assert (found["code"], found["attr"]) == (code, attr)


@pytest.mark.parametrize("path", ["/api/v1/nodes/a%00/", "/api/v1/jobs/?user=a%00"])
def test_a_nul_in_the_address_is_refused(api, path):
    assert "NUL" in error(api.get(path), 400)["detail"]


@pytest.mark.parametrize("cursor", [b"p=abc", b"p=%00", b"o=x", b"p=5&o=1", b"p=5&r=1"])
def test_a_made_up_cursor_names_its_field(api, cursor):
    assert error(api.get("/api/v1/jobs/", {"cursor": base64.b64encode(cursor).decode()}), 400)["attr"] == "cursor"


@pytest.mark.parametrize("path, mib", [("/api/v1/jobs/", 8), ("/api/v1/import/nodes/", 64), ("/login/", 1)])
def test_a_body_is_refused_by_its_stated_length(client, path, mib):
    def status(length):
        return client.generic("PUT", path, CONTENT_LENGTH=str(length)).status_code

    assert status(mib * MIB + 1) == 413
    assert status(mib * MIB) != 413


def test_a_client_gets_a_burst_and_then_its_rate():
    rates = RateLimiter(4)
    assert sum(rates.admit("ann", now=0) for _ in range(100)) == 20
    assert sum(rates.admit("ann", now=1) for _ in range(100)) == 4
    assert rates.admit("bob", now=1)


def test_each_token_has_a_rate_of_its_own_and_false_ones_share_their_addresss(settings):
    settings.REQUESTS_PER_SECOND = 0.01
    client = Client()
    ann, bob = (f"Bearer {issue_token(user=ensure_user(name=name), role='viewer')}" for name in ("ann", "bob"))

    def get(token):
        return client.get("/api/v1/jobs/", headers={"Authorization": token})

    assert [get(token).status_code for token in (ann, ann, bob, "Bearer 1", "Bearer 2")] == [200, 429, 200, 401, 429]
    assert error(get(ann), 429)["code"] == "throttled"


def test_an_unknown_host_name_is_told_the_setting(client):
    assert "HEADROOM_ALLOWED_HOSTS" in error(client.get("/healthz", headers={"Host": "x.example"}), 400)["detail"]


def test_listening_on_all_addresses_admits_the_machines_own_names(client, settings):
    settings.ALLOWED_HOSTS = own_names("0.0.0.0")
    assert client.get("/healthz", headers={"Host": f"{socket.gethostname()}:8000"}).status_code == 200
    assert client.get("/healthz", headers={"Host": "x.example"}).status_code == 400


def test_no_other_origin_may_read_by_default(client):
    assert "Access-Control-Allow-Origin" not in client.get("/healthz", headers={"Origin": "https://x.example"})


def test_only_the_admin_may_evaluate_text_as_script(client):
    def scripts(path):
        return re.search("script-src ([^;]*)", client.get(path)["Content-Security-Policy"])[1]

    assert (scripts("/login/"), scripts("/admin/")) == ("'self'", "'self' 'unsafe-eval'")


@pytest.mark.slow
def test_the_openapi_document_has_no_warnings(tmp_path):
    call_command("spectacular", "--fail-on-warn", "--validate", "--file", tmp_path / "schema.yaml")


def test_the_openapi_document_is_open_and_reads_no_data(client, django_assert_num_queries):
    with django_assert_num_queries(0):
        document = client.get("/api/schema/?format=json").json()
    responses = document["paths"]["/api/v1/nodes/"]["post"]["responses"]
    assert responses["400"]["content"]["application/json"]["schema"] == {"$ref": "#/components/schemas/Errors"}
    assert document["components"]["securitySchemes"]["token"]["scheme"] == "bearer"

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.test import Client

from headroom.core.web.hosts import frame_origin
from tests.support.lab import build_lab
from tests.support.pages import client_as, read, text_of

WIKI = "https://wiki.example.org"


@pytest.fixture(autouse=True)
def framing(settings):
    settings.PUBLIC_READ = True
    settings.FRAME_ORIGINS = [WIKI]


@pytest.mark.parametrize("setting, off", [("PUBLIC_READ", False), ("FRAME_ORIGINS", [])])
def test_it_is_off_without_either_setting_even_for_an_operator(admin, settings, setting, off):
    setattr(settings, setting, off)
    reply = admin.get("/embed/")
    assert reply.status_code == 404
    assert "HEADROOM_FRAME_ORIGINS" in reply.text
    assert "frame-ancestors 'none'" in reply["Content-Security-Policy"]
    assert not read(admin.get("/limits/"), "snippet")


@pytest.mark.slow
def test_only_this_view_may_be_framed_and_only_operators_get_the_snippet(admin, client):
    reply = client.get("/embed/")
    assert f"frame-ancestors {WIKI};" in reply["Content-Security-Policy"]
    assert "X-Frame-Options" not in reply
    for path in ("/", "/limits/", "/login/", "/embed/x/", "/api/docs/", "/api/v1/limits/"):
        assert "frame-ancestors 'none'" in client.get(path)["Content-Security-Policy"]
    assert '<iframe src="http://testserver/embed/"' in read(admin.get("/limits/"), "snippet")
    assert not read(client_as("ann").get("/limits/"), "snippet")


@pytest.mark.slow
def test_everybody_sees_the_same_and_no_cookie_is_set(driver, admin, client):
    build_lab(driver.api)
    driver.policy("roots", applies_to={"users": ["root"]}, resources=[{"id": "cpu", "max": 3}])
    with_bad_cookies = Client(headers={"Cookie": "csrftoken=x; headroom_session=y; messages=z"})
    replies = [each.get("/embed/") for each in (client, admin, with_bad_cookies)]
    assert len({reply.text for reply in replies}) == 1
    assert not any(reply.cookies or "Cookie" in reply.get("Vary", "") for reply in replies)
    assert "lopsided" in replies[0].text
    assert not any(name in replies[0].text for name in ("annika", "boris", "zelda", "root"))


def test_it_shows_what_is_available_and_the_limits_of_the_chosen_nodes(driver, client):
    for name, zone in (("a", "x"), ("b", "y"), ("c", "z")):
        driver.node(name, cpu=32, ram=128, labels={"zone": zone})
    driver.policy(resources=[{"id": "cpu", "max": 16, "constraints": [{"id": "ram", "min": 1, "max": 3}]}])
    driver.policy("short", applies_to={"apps": ["quick"]}, max_duration=3600)
    driver.start(cpu=2, ram=4, node="a")

    def shown(query):
        return text_of(client.get(f"/embed/?{query}"))

    assert shown("").endswith(
        "CPU 94 of 96 cores RAM 380 of 384 GiB a, b and 1 more "
        "One job Up to 16 CPUs, 48 GiB of RAM Per CPU 1 to 3 GiB of RAM"
    )
    for query in ("label=zone=x&label=zone=y", "node=A&node=b&node=gone", "node=a,b&label="):
        assert "CPU 62 of 64 cores RAM 252 of 256 GiB a, b One job" in shown(query)
    assert "for 1 hour" in shown("app=quick")
    assert shown("node=a&label=zone=y").endswith("No node has that name or label.")
    assert shown("label=zone").endswith("Write a label as label=KEY=VALUE.")


@pytest.mark.parametrize("url", ["*", "https://*", "https://a;b", "https://u@a.org", "wiki.org", f"{WIKI}/page"])
def test_an_origin_that_would_not_mean_one_site_is_refused(url):
    with pytest.raises(ImproperlyConfigured, match="HEADROOM_FRAME_ORIGINS"):
        frame_origin(url)

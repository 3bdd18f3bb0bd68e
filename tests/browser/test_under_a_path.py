"""The demo, at a path behind the real nginx with TLS. Nothing may lead outside that path."""

import json
import re
import ssl
from collections import deque
from urllib.parse import parse_qs, urlsplit

import httpx
import pytest
from django.urls import resolve
from playwright.sync_api import Error, expect

from tests.support.programs import eventually, free_port
from tests.support.proxy import nginx
from tests.support.server import serving

PATH = "/tools/Headroom"
OTHER_SITE = "https://wiki.example.org"
PASSWORD = "long and odd"
ADDRESSES = """() => {
    const named = /^(href|src|action|formaction|hx-get|hx-post|hx-push-url)$/;
    const isAddress = ({name, value}) => named.test(name) || (name.startsWith("data-") && value.startsWith("/"));
    const all = selector => [...document.querySelectorAll(selector)];
    const inMarkup = all("*").flatMap(element => [...element.attributes]).filter(isAddress).map(each => each.value);
    const inCharts = all(".plot").flatMap(plot => plot.data ?? []).flatMap(trace => trace.customdata ?? []).flat();
    const found = [...inMarkup, ...inCharts.filter(each => each?.startsWith?.("/"))];
    return [found.map(each => new URL(each, location).href), all("a[href]:not([download])").map(link => link.href)];
}"""


@pytest.fixture(scope="module")
def site():
    port = free_port()
    url = f"https://localhost:{port}{PATH}"
    settings = {"HEADROOM_CORS_ORIGINS": OTHER_SITE, "HEADROOM_FRAME_ORIGINS": OTHER_SITE, "HEADROOM_PUBLIC_READ": "1"}
    with (
        serving("--demo", DATABASE_URL="", HEADROOM_DEMO="1", HEADROOM_PUBLIC_URL=f"{url}/", **settings) as server,
        nginx(server.folder, port=port, upstream=server.port, path=PATH),
    ):
        server.public_url = url
        server.shell = {"HEADROOM_URL": url, "SSL_CERT_FILE": str(server.folder / "fullchain.pem")}
        server.shell["HEADROOM_TOKEN"] = server.token()
        server.api = httpx.Client(
            base_url=f"{url}/api/v1/",
            headers={"Authorization": f"Bearer {server.shell['HEADROOM_TOKEN']}"},
            verify=ssl.create_default_context(cafile=server.folder / "fullchain.pem"),
            timeout=60,
            trust_env=False,
        )
        yield server


@pytest.fixture
def context_options():
    return {"timezone_id": "Asia/Tokyo", "ignore_https_errors": True}


def test_from_the_setup_link_on_no_request_link_or_cookie_leaves_the_path(site, tab):
    root = f"{site.public_url}/"
    seen = []
    tab.on("request", lambda request: seen.append((tab.url, request.url)))
    tab.goto(eventually(lambda: re.search(r"https://\S+/setup/\S+", site.log.read_text()))[0])
    tab.locator("input[type=text]").fill("ann")
    for field in tab.locator("input[type=password]").all():
        field.fill(PASSWORD)
    tab.locator("main button.primary").click()
    expect(tab.get_by_label("Account of ann")).to_be_visible()
    with tab.expect_response(lambda response: "hx-request" in response.request.headers):
        tab.evaluate("htmx.trigger(document.body, 'refresh')")

    routes = set()
    left = deque([root])
    while left:
        link = left.popleft()
        route = resolve(urlsplit(link).path.removeprefix(PATH)).route
        if route in routes:
            continue
        routes.add(route)
        try:
            assert tab.goto(link).ok, link
        except Error as error:
            assert "Download is starting" in error.message
            continue
        addresses, links = tab.evaluate(ADDRESSES)
        seen += [(link, address) for address in addresses]
        seen += [(link, text) for text in re.findall(r"https://localhost[^\s\"']+", tab.locator("body").text_content())]
        left += [each for each in links if each.startswith(root)]

    assert {"nodes/<name>/", "jobs/<int:pk>/", "api/docs/", "embed/", "admin/nodes/node/add/"} <= routes
    ours = [(page, address) for page, address in seen if urlsplit(address).hostname == "localhost"]
    assert {(page, address) for page, address in ours if not f"{address}/".startswith(root)} == set()
    assert {cookie["path"] for cookie in tab.context.cookies()} == {f"{PATH}/"}


def test_a_login_leads_back_despite_the_cookies_of_an_installation_at_the_root(site, tab):
    site.user("bob", "viewer", PASSWORD)
    names = ("csrftoken", "headroom_session", "headroom_demo_session")
    tab.context.add_cookies([{"name": name, "value": "a" * 32, "domain": "localhost", "path": "/"} for name in names])
    tab.goto(f"{site.public_url}/jobs/?state=ended")
    assert parse_qs(urlsplit(tab.url).query) == {"next": [f"{PATH}/jobs/?state=ended"]}
    tab.get_by_label("Username").fill("bob")
    tab.get_by_label("Password").fill(PASSWORD)
    tab.get_by_role("button", name="Log in").click()
    expect(tab).to_have_url(f"{site.public_url}/jobs/?state=ended")
    expect(tab.locator(".sections [aria-current]")).to_have_text("Jobs")
    tab.goto(f"{site.public_url}/account/tokens/1/revoke/")  # It takes only forms, so the page above it is shown.
    expect(tab).to_have_url(f"{site.public_url}/account/tokens/")


def test_the_api_keeps_its_links_limits_and_headers(site):
    assert site.api.get("nodes/?limit=1").json()["next"].startswith(f"{site.public_url}/api/v1/nodes/?")
    assert site.api.get("nodes").headers["Location"] == f"{PATH}/api/v1/nodes/"
    schema = site.api.get(f"{site.public_url}/api/schema/?format=json").json()
    assert schema["servers"] == [{"url": PATH}]
    assert "/api/v1/nodes/" in schema["paths"]
    metrics = site.api.get(f"{site.public_url}/metrics", headers={"Origin": OTHER_SITE})
    assert "\nheadroom_nodes " in metrics.text
    assert metrics.headers["Access-Control-Allow-Origin"] == OTHER_SITE
    assert "Strict-Transport-Security" not in metrics.headers
    assert OTHER_SITE in site.api.get(f"{site.public_url}/embed/").headers["Content-Security-Policy"]
    for mebibytes, status in ((2, 200), (9, 413)):
        body = json.dumps({"resources": {"cpu": 1}}).ljust(mebibytes * 2**20)
        reply = site.api.post("check/", content=body, headers={"Content-Type": "application/json"})
        assert reply.status_code == status


def test_outside_the_path_only_healthz_answers_and_the_rest_says_where_to_go(site):
    with httpx.Client(base_url=site.url, trust_env=False) as direct:
        assert [direct.get(path).status_code for path in ("/healthz", f"{PATH}/healthz")] == [200, 200]
        assert direct.get(f"{PATH}?q=a").headers["Location"] == f"{PATH}/?q=a"
        assert direct.get(f"{PATH}/login/").headers["Location"] == f"{site.public_url}/login/"
        for path in ("/", "/api/v1/nodes/", "/static/logo.svg", f"{PATH}x/", f"{PATH.lower()}/"):
            reply = direct.get(path)
            assert reply.status_code == 404
            assert f"Headroom is at {site.public_url}/" in reply.text
    assert f"Headroom is at {site.public_url}/" in site.command("nodes").stderr
    assert f"running at {site.url}{PATH}/" in site.log.read_text()


def test_commands_and_manifests_use_the_path(site):
    assert site.command("agent", "--once", "--node", "here", **site.shell).returncode == 0
    assert "here" in site.command("limits", "here", **site.shell).stdout
    assert f"{site.public_url}/api/v1/kubernetes/admission/" in site.command("manifests", "webhook").stdout
    for given in ("http://10.0.0.1:8000", f"http://10.0.0.1:8000{PATH}/"):
        assert f'"http://10.0.0.1:8000{PATH}/api/v1/slurm/' in site.command("manifests", "slurm", "--url", given).stdout

"""The small view, in a real frame of other sites on loopback."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.api_driver import ApiDriver
from tests.support.lab import build_lab


@pytest.fixture
def sites(tmp_path, settings):
    """Two sites that serve the same folder. Only the first may frame Headroom."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
    origins = [f"http://127.0.0.1:{server.server_port}" for server in servers]
    settings.PUBLIC_READ = True
    settings.FRAME_ORIGINS = origins[:1]
    yield origins
    for server in servers:
        server.shutdown()
        server.server_close()


def test_the_snippet_works_on_the_named_site_only(transactional_db, api, visit, sites, tmp_path, console_errors):
    driver = ApiDriver(api)
    driver.node(cpu=32, ram=128)
    page = visit("/limits/")
    page.get_by_text("Show this on another site").click()
    snippet = page.locator("#snippet pre").inner_text()
    (tmp_path / "index.html").write_text(f'<link rel="icon" href="data:,">{snippet}')
    (tmp_path / "limits.html").write_text(snippet.replace("/embed/", "/limits/"))
    page.clock.install()
    page.goto(sites[0])
    frame = page.frame_locator("iframe")
    expect(frame.locator(".totals b")).to_have_text(["32", "128"])

    page.route("**/embed/", lambda route: route.abort(), times=1)
    page.clock.fast_forward(30_000)
    expect(frame.get_by_role("alert")).to_be_visible()
    driver.start(cpu=2, ram=8)
    page.clock.fast_forward(30_000)
    expect(frame.locator(".totals b")).to_have_text(["30", "120"])
    expect(frame.get_by_role("alert")).to_be_hidden()

    for address in (sites[1], f"{sites[0]}/limits.html"):
        with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
            page.goto(address)
        expect(frame.get_by_text("One job")).to_have_count(0)
    console_errors.clear()


def test_it_fits_a_narrow_frame_in_either_theme(transactional_db, api, visit, sites):
    build_lab(api)
    for theme, colour in (("light", "rgb(255, 255, 255)"), ("dark", "rgb(20, 27, 40)")):
        page = visit(f"/embed/?theme={theme}", None)
        page.set_viewport_size({"width": 320, "height": 480})
        page.emulate_media(color_scheme="light" if theme == "dark" else "dark")
        expect(page.locator("body")).to_have_css("background-color", colour)
        assert page.evaluate("document.documentElement.scrollWidth") <= 320
        assert Axe().run(page).response["violations"] == []

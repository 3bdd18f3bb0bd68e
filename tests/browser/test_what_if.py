import re

from playwright.sync_api import expect

from jobs.replays.runs import run_waiting
from tests.browser.test_keyboard import FAULTS, WATCH
from tests.support.crowded_lab import KEEP, add_nodes, import_days
from tests.support.lab import post
from tests.support.server import serving

PASSWORD = "long enough to pass"
MARKUP = "<b>lab</b>"


def test_an_operator_goes_from_the_demos_history_to_a_saved_proposal(tab, log_in, serious_findings):
    with serving("--demo", DATABASE_URL="", HEADROOM_DEMO="1") as server:
        server.user("olga", "operator", PASSWORD)
        log_in(server.url, "olga", PASSWORD)
        tab.get_by_role("navigation", name="Sections").get_by_role("link", name="Usage").click()
        tab.get_by_role("link", name="What if?").click()
        tab.get_by_role("button", name="Suggest limits").click()
        expect(tab.get_by_role("progressbar")).to_be_visible()
        expect(tab.locator("#verdict")).to_be_visible(timeout=300_000)
        expect(tab.locator("#verdict")).to_contain_text("would have cut the mean wait")
        expect(tab.locator("#fidelity")).to_contain_text("close to what really happened")
        expect(tab.locator("#change-user .bars .point").first).to_be_visible()
        assert serious_findings() == []

        name = tab.locator("#offers h3").first.inner_text()
        rules = tab.locator("#offers .offer").first.get_by_role("listitem").all_inner_texts()
        rest = server.client(server.token())
        tab.get_by_role("link", name="Open in the editor").first.click()
        expect(tab.get_by_label("Warn only")).to_be_checked()
        assert rest.get(f"policies/{name}/").status_code == 404
        tab.get_by_role("button", name="Save").click()
        expect(tab.locator("#offers")).to_contain_text("Saved, only warns")
        saved = rest.get(f"policies/{name}/").json()
        assert saved["mode"] == "warn"
        assert rules and set(rules) <= set(saved["sentences"])
        tab.goto("about:blank")


def test_the_form_and_a_result_serve_a_keyboard_and_a_phone(transactional_db, api, visit, serious_findings):
    def check():
        assert serious_findings() == []
        page.set_viewport_size({"width": 360, "height": 740})
        page.wait_for_function("document.documentElement.scrollWidth <= 360")
        page.set_viewport_size({"width": 1280, "height": 900})

    add_nodes(api)
    import_days(api, days=2, group=MARKUP)
    post(api, "policies/", KEEP | {"mode": "warn"})
    page = visit("/usage/what-if/")
    check()
    page.get_by_label("keep").press("Space")
    page.get_by_label("Like c").fill("0")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("Replay")
    check()
    run_waiting(in_child=False)
    expect(page.locator("#verdict")).to_contain_text(re.compile("down from.*Try keep", re.S))
    expect(page.locator("#change-group .ytick")).to_have_text([MARKUP])
    expect(page.locator("[data-figure]:not(:has(svg))")).to_have_count(0)
    problems = page.locator("[data-figure]").evaluate_all(
        "charts => charts.flatMap(chart => Plotly.validate(chart.data, chart.layout) ?? [])"
    )
    assert [problem["msg"] for problem in problems if problem["code"] in ("schema", "value")] == []
    check()
    page.reload()
    for _ in range(page.evaluate(WATCH)):
        page.keyboard.press("Tab")
    assert page.evaluate(FAULTS) == []

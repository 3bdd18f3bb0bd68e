import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.sync_api import expect

from dashboard.pages import refresh_budget
from headroom.accounts.first_operator import setup_path
from headroom.accounts.users import save_user
from jobs.models import Job
from nodes.models import Node
from tests.support.lab import HOSTILE, add_many, build_lab, post


@pytest.fixture
def lab(transactional_db, api):
    return build_lab(api)


def test_a_refresh_shows_new_figures_and_keeps_focus_typed_text_and_scroll(lab, api, visit, refresh):
    page = visit("/")
    search = page.get_by_label("Search by name or label")
    search.press_sequentially("lop")
    expect(page).to_have_url(re.compile(r"\?q=lop"))
    expect(page.locator("article")).to_have_count(1)
    page.keyboard.press("ArrowLeft")
    page.set_viewport_size({"width": 1280, "height": 500})
    page.evaluate("scrollTo(0, 200)")

    post(api, f"jobs/{lab[1]['id']}/finish/", {})
    refresh()
    expect(page.locator("#figures")).to_contain_text("Waiting jobs 0", use_inner_text=True)
    expect(page.locator("article")).to_have_count(1)
    expect(search).to_be_focused()
    assert search.evaluate("input => [input.value, input.selectionStart]") == ["lop", 2]
    assert page.evaluate("scrollY") == 200

    search.evaluate("input => { input.value = 'not sent yet'; input.blur() }")
    refresh()
    expect(search).to_have_value("not sent yet")

    search.fill("")
    page.get_by_role("link", name="Cards in use without a job").press("Enter")
    expect(page.locator("article h3")).to_have_text(["busy"])
    expect(page.get_by_role("link", name="Cards in use without a job")).to_be_focused()


def test_a_chart_is_in_local_time_and_a_refresh_keeps_its_zoom_and_what_was_closed(lab, api, visit, refresh):
    page = visit("/nodes/busy/?span=1h")
    chart = page.locator("#history-cpu")
    chart.locator(".nsewdrag").scroll_into_view_if_needed()
    sampled = Node.objects.get(name="busy").reading.at.astimezone(ZoneInfo("Asia/Tokyo"))
    assert chart.evaluate("chart => chart.data[0].x.at(-1)").startswith(f"{sampled:%Y-%m-%dT%H:%M}")
    expect(page.locator("#about time")).to_contain_text(f"{sampled:%H:%M}")

    box = chart.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 250, box["y"] + 50, steps=3)
    page.mouse.up()
    page.wait_for_function("() => !document.getElementById('history-cpu').layout.xaxis.autorange")
    zoom = chart.evaluate("chart => chart.layout.xaxis.range")
    page.locator("#policy-fair summary").click()

    post(api, "nodes/busy/samples/", {"used": {"cpu": 31}})
    refresh()
    page.wait_for_function("() => document.getElementById('history-cpu').data.at(-1).y.at(-1) === 31")
    assert chart.evaluate("chart => chart.layout.xaxis.range") == zoom
    expect(page.locator("#policy-fair ul")).to_be_hidden()
    expect(page.locator("#about time")).not_to_contain_text("UTC")

    page.get_by_role("link", name="Week").click()
    page.wait_for_function("() => document.getElementById('history-cpu').layout.xaxis.autorange")


def test_a_lost_server_gets_a_notice_and_a_lost_login_the_login_page(lab, visit, refresh, console_errors):
    page = visit("/")
    page.context.set_offline(True)
    refresh()
    expect(page.get_by_role("alert")).to_contain_text("Cannot reach the server")
    page.context.set_offline(False)
    refresh()
    expect(page.get_by_role("alert")).to_be_hidden()
    console_errors.clear()

    Session.objects.all().delete()
    page.evaluate("htmx.trigger(document.body, 'refresh')")
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()


def test_a_refresh_that_a_busy_server_puts_off_leaves_the_page_as_it_is(lab, api, visit, refresh, monkeypatch):
    monkeypatch.setattr(refresh_budget.BUDGET, "debt", lambda now: refresh_budget.LONGEST_PAUSE)
    page = visit("/")
    post(api, f"jobs/{lab[1]['id']}/finish/", {})
    with page.expect_response(lambda response: response.status == 204):
        pass
    expect(page.locator("#figures")).to_contain_text("Waiting jobs 1", use_inner_text=True)
    expect(page.get_by_role("alert")).to_be_hidden()
    refresh()  # As when the viewer comes back to the tab.
    expect(page.locator("#figures")).to_contain_text("Waiting jobs 0", use_inner_text=True)


def test_hostile_text_stays_text_in_pages_and_charts(lab, visit):
    group = "<b>&amp;</b> %{x}"
    save_user(name="annika", groups=[group])
    Job.objects.filter(state="running").update(started_at=timezone.now() - timedelta(hours=1))
    for path in ("/", "/nodes/busy/", "/admin/nodes/node/"):
        page = visit(path)
        expect(page.locator("body")).to_contain_text(HOSTILE)
        expect(page.locator("img[src=x]")).to_have_count(0)
    expect(visit("/usage/?by=group").locator("#usage-gpu .ytick")).to_have_text(["No group", group])


def test_the_vendored_plotly_knows_every_attribute_and_colour_of_the_figures(lab, visit):
    Job.objects.filter(state="running").update(started_at=timezone.now() - timedelta(hours=1))
    for path in ("/nodes/busy/?span=1h", "/limits/", "/will-it-run/?cpu=2&ram=8", "/jobs/", "/usage/"):
        page = visit(path)
        expect(page.locator("[data-figure] .main-svg").first).to_be_attached()
        expect(page.locator("[data-figure]:not(:has(svg))")).to_have_count(0)
        problems = page.locator("[data-figure]").evaluate_all(
            "charts => charts.flatMap(chart => Plotly.validate(chart.data, chart.layout) ?? [])"
        )
        assert [problem["msg"] for problem in problems if problem["code"] in ("schema", "value")] == []


def test_the_heat_map_opens_a_node_and_plotly_is_loaded_only_for_charts(transactional_db, api, visit):
    add_many(api, 120)
    assert visit("/account/tokens/").evaluate("typeof Plotly") == "undefined"
    page = visit("/")
    cells = page.locator("#heat-map .nsewdrag")
    cells.hover(position={"x": 40, "y": 12})
    expect(page.locator("#heat-map .hovertext")).to_contain_text("n0001")
    cells.click(position={"x": 40, "y": 12})
    expect(page.get_by_role("heading", level=1)).to_contain_text("n0001")


@pytest.mark.parametrize(
    "path",
    ["/", "/nodes/busy/", "/usage/", "/account/tokens/", "/admin/nodes/node/add/", "/admin/dashboard/destination/add/"],
)
def test_a_page_has_no_serious_finding_and_fits_a_phone(lab, visit, serious_findings, path):
    page = visit(path)
    assert serious_findings() == []
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.mark.parametrize("path", ["/account/mail/", "/admin/import/?kind=jobs"])
def test_the_forms_for_mail_and_past_jobs_have_no_serious_finding(visit, serious_findings, settings, path):
    settings.MAIL_URL = "mailto://127.0.0.1:1?from=headroom@example.org"
    page = visit(path)
    expect(page.get_by_label("Your address").or_(page.get_by_label("Time zone"))).to_be_visible()
    assert serious_findings() == []


def test_a_new_operator_goes_from_the_link_to_a_first_node(visit, serious_findings):
    page = visit(setup_path(), None)
    expect(page.get_by_label("Username")).to_be_focused()
    for text, key in (("ada", "Tab"), ("a long phrase", "Tab"), ("a long phrase", "Enter")):
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Set up your fleet")).to_be_visible()
    assert serious_findings() == []
    page.get_by_role("link", name="Add another node").click()
    page.get_by_label("Name", exact=True).fill("gpu-07")
    page.get_by_role("group", name="ram").get_by_label("Capacity").fill("256")
    for key in ("wrong", "rack"):
        page.get_by_role("button", name="Add a label").click()
        page.keyboard.type(key)
        page.keyboard.press("Tab")
        page.keyboard.type("b")
    page.get_by_role("group", name="label").nth(1).get_by_role("button", name="Remove").click()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#now")).to_contain_text("256 of 256 GiB available")
    assert Node.objects.get().labels == {"rack": "b"}

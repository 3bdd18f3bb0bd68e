"""Takes the manual's pictures from a fresh demo: `make screenshots`, or ARGS="fleet limits" for some of them."""

import sys

from playwright.sync_api import expect, sync_playwright

from tests.support import ROOT
from tests.support.programs import program
from tests.support.server import serving

FOLDER = ROOT / "docs" / "images"
PASSWORD = "only-for-the-pictures"
OPERATOR = "root"
USER = "vision-1"
MARGIN = 8
PICTURES = {}


def picture(user, *, tallest=1000):
    """Register a function that opens a page as this user, and returns the selectors of the parts to show."""

    def register(show):
        PICTURES[show.__name__.replace("_", "-")] = (show, user, tallest)
        return show

    return register


@picture(USER)
def fleet(page):
    page.goto("/")
    return ".page-head", "#history"


@picture(USER, tallest=516)
def nodes(page):
    page.goto("/?q=pool=gpu")
    return ("#nodes",)


@picture(USER)
def limits(page):
    page.goto("/limits/?node=gpu-01&gpu=1")
    return ("#allowed",)


@picture(USER, tallest=710)
def will_it_run(page):
    page.goto("/will-it-run/?gpu=1&cpu=2&ram=200&gpu_model=a100")
    return "h1", "main form", "#verdict"


@picture(USER)
def queue(page):
    page.goto("/jobs/?state=queued")
    return ("#queue",)


@picture(USER, tallest=565)
def calendar(page):
    page.goto("/calendar/")
    return ("#period",)


@picture(OPERATOR)
def node(page):
    page.goto("/nodes/gpu-06/")
    return "#now", "#available"


@picture(OPERATOR)
def changes(page):
    page.goto("/nodes/gpu-07/")
    return ("#changes",)


@picture(OPERATOR, tallest=900)
def policy_editor(page):
    page.goto("/admin/policies/policy/")
    page.get_by_role("link", name="fair-share", exact=True).first.click()
    page.locator("[name=max_duration]").fill("8 hours")
    expect(page.get_by_role("heading", name="If you save")).to_be_visible()
    return ("#content",)


@picture(OPERATOR)
def invite(page):
    page.goto("/admin/accounts/invitation/")
    page.get_by_role("link", name="Invite people").first.click()
    people = ["ann, vision", "bob, bob@example.org, vision, speech", "Carla Diaz <carla@example.org>, speech"]
    page.locator("#content textarea").fill("\n".join(people))
    page.get_by_role("button", name="Preview").click()
    expect(page.get_by_role("button", name="Make 3 links")).to_be_visible()
    return ("#content form",)


@picture(OPERATOR, tallest=580)
def usage(page):
    page.goto("/usage/")
    return ("#capacity",)


@picture(OPERATOR)
def suggest_limits(page):
    page.goto("/usage/what-if/")
    page.get_by_role("button", name="Suggest limits").click()
    expect(page.locator("#verdict")).to_be_visible(timeout=600_000)
    return "#verdict", "#offers"


@picture(OPERATOR)
def slurm_job(page):
    page.goto("/jobs/?state=queued")
    page.get_by_role("link", name="align").first.click()
    return ".page-head", "#prospects"


@picture(OPERATOR)
def sbatch(page):
    page.goto("/will-it-run/sbatch/?sbatch=-p+gpu+-G+4")
    return "h1", "main form", "#verdict"


def logged_in(browser, server, user):
    options = {"viewport": {"width": 1180, "height": 1000}, "locale": "en-GB", "timezone_id": "UTC"}
    page = browser.new_context(base_url=server.url, reduced_motion="reduce", **options).new_page()
    page.goto("/login/")
    page.get_by_label("Username").fill(user)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    expect(page.get_by_label(f"Account of {user}")).to_be_visible()
    return page


def around(page, selectors, tallest):
    """Return the rectangle that holds all these parts, cut off at the given height."""
    boxes = [page.locator(selector).first.bounding_box() for selector in selectors]
    left = max(0, min(box["x"] for box in boxes) - MARGIN)
    top = max(0, min(box["y"] for box in boxes) - MARGIN)
    right = max(box["x"] + box["width"] for box in boxes) + MARGIN
    bottom = max(box["y"] + box["height"] for box in boxes) + MARGIN
    return {"x": left, "y": top, "width": right - left, "height": min(bottom - top, tallest)}


def take(page, name):
    show, _, tallest = PICTURES[name]
    selectors = show(page)
    page.wait_for_load_state("networkidle")
    page.evaluate("document.activeElement.blur(); scrollTo(0, 0)")
    page.screenshot(path=FOLDER / f"{name}.png", full_page=True, clip=around(page, selectors, tallest))


def take_all(server, names):
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        pages = {user: logged_in(browser, server, user) for user in (USER, OPERATOR)}
        for name in names:
            page = pages[PICTURES[name][1]]
            take(page, name)
            page.goto("about:blank")
            print(name)


def main(names):
    with serving("--demo", DATABASE_URL="", HEADROOM_DEMO="1", HEADROOM_COLLECT_SECONDS="15") as demo:
        demo.user(OPERATOR, "operator", PASSWORD)
        demo.user(USER, "submitter", PASSWORD)
        take_all(demo, names or PICTURES)


if __name__ == "__main__":
    main(sys.argv[1:])

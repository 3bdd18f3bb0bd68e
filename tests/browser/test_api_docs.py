from playwright.sync_api import expect

from headroom.accounts.tokens import issue_token
from headroom.accounts.users import ensure_user


def test_the_api_docs_load_from_headroom_alone_and_can_call_it(visit, tab, live_server, serious_findings):
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    page = visit("/api/docs/", None)
    expect(page.locator(".opblock").first).to_be_visible()
    assert serious_findings() == []
    page.get_by_role("button", name="Authorize").first.click()
    page.get_by_label("auth-bearer-value").fill(issue_token(user=ensure_user(name="ann"), role="viewer"))
    page.get_by_label("Apply credentials").click()
    page.get_by_role("button", name="Close").last.click()
    page.locator('[data-path="/api/v1/usage/"]').click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table .response .response-col_status")).to_have_text("200")
    assert all(url.startswith((live_server.url, "data:")) for url in fetched)

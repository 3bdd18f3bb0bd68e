from playwright.sync_api import expect

from tests.support.api_driver import ok


def test_an_operator_finds_a_deleted_policy_and_restores_it(visit, driver, serious_findings):
    driver.node("a", cpu=8)
    ok(driver.api.patch("/api/v1/nodes/a/", {"state": "draining"}))
    driver.policy("caps", resources=[{"id": "cpu", "max": 4}])
    ok(driver.api.delete("/api/v1/policies/caps/"))
    page = visit("/admin/changes/change/")
    assert serious_findings() == []
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    page.goto(page.url.replace("changes/change", "policies/policy"))
    page.get_by_role("link", name="Deleted policies").click()
    page.get_by_role("link", name="Restore caps").click()
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved caps as revision 2.")).to_be_visible()

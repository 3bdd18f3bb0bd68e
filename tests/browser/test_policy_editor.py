import pytest
from playwright.sync_api import expect

from policies.models import Policy

ADMIN = "/admin/policies/policy/"


@pytest.fixture
def policy(transactional_db, api):
    api.post("/api/v1/nodes/", {"name": "gpu-1", "capacity": {"cpu": 32, "ram": 256, "disk": 900, "gpu": 4}})
    api.post("/api/v1/policies/", {"name": "fair", "resources": [{"id": "cpu", "max": 16}]})
    api.post("/api/v1/jobs/", {"name": "hoarder", "resources": {"cpu": 1, "ram": 200}})
    return Policy.objects.get()


def test_an_edit_is_previewed_saved_and_restored(visit, api, policy, serious_findings):
    def verdict():
        return api.post("/api/v1/check/", {"resources": {"cpu": 1, "ram": 50}}).json()["verdict"]

    page = visit(f"{ADMIN}{policy.pk}/change/")
    preview = page.get_by_role("region", name="Preview")
    expect(preview).to_contain_text("No verdict changes.")

    page.get_by_role("button", name="Add a ratio").click()
    ratio = page.get_by_role("group", name="Ratio")
    expect(ratio.get_by_label("Counted")).to_contain_text("per CPU")
    ratio.get_by_label("At least in GiB").fill("4")
    ratio.get_by_label("At most in GiB").fill("3")
    expect(ratio).to_contain_text("min (4) is above max (3)")
    assert serious_findings() == []

    ratio.get_by_label("At least in GiB").fill("1")
    expect(preview).to_contain_text("Each CPU needs 1 to 3 GiB of RAM.")
    expect(ratio).not_to_contain_text("above max")
    expect(ratio.get_by_label("At least in GiB")).to_be_focused()
    expect(preview.get_by_role("listitem").filter(has_text="hoarder")).to_contain_text("200 GiB of RAM")
    expect(preview.get_by_role("img", name="up to 48 GiB of RAM").locator(".js-fill")).to_be_visible()
    assert verdict() == "fits"

    page.get_by_label("Comment").fill("No more hoarding.")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved fair as revision 2.")).to_be_visible()
    assert verdict() == "refused"

    page.get_by_role("link", name="History", exact=True).click()
    latest = page.get_by_role("article", name="Revision 2")
    expect(latest).to_contain_text("No more hoarding.")
    expect(latest).to_contain_text("Added: Each CPU needs 1 to 3 GiB of RAM.")
    page.get_by_text("Restore…").click()
    assert serious_findings() == []
    page.get_by_role("button", name="Restore revision 1").click()
    expect(page.get_by_text("Restored revision 1 as revision 3.")).to_be_visible()
    assert verdict() == "fits"


def test_rows_of_every_kind_are_added_and_removed_on_a_phone(visit, tab, policy, serious_findings):
    tab.set_viewport_size({"width": 390, "height": 844})
    page = visit(f"{ADMIN}add/")
    page.get_by_label("Name", exact=True).fill("rows")
    for section in ("Scope", "Quotas", "Job limits", "SKUs", "Lending"):
        page.get_by_role("heading", name=section).click()

    def add(button, group, within=page):
        within.get_by_role("button", name=button).first.click()
        return within.get_by_role("group", name=group, exact=True).last

    ram = add("Add a resource", "Limits on RAM")
    add("Add a ratio", "Ratio", ram).get_by_label("At most in cores").fill("2")
    page.get_by_role("group", name="Limits on CPU").get_by_label("Remove this resource").click()
    label = add("Add a node label", "Node label")
    label.get_by_label("Label", exact=True).fill("rack")
    label.get_by_label("Is one of").fill("a, b")
    add("Add a quota", "Quota").get_by_label("GPU").fill("50%")
    add("Add a job limit", "Job limit").get_by_label("At most").fill("3")
    sku = add("Add a SKU", "SKU")
    sku.get_by_label("SKU name").fill("tiny")
    sku.get_by_label("CPU").fill("500m")
    page.get_by_label("Offer the batch tier").check()
    page.get_by_role("group", name="Fill a node up to").get_by_label("RAM").fill("70")
    expect(page.get_by_role("region", name="Preview")).to_contain_text("70% (RAM)")
    assert serious_findings() == []
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved rows as revision 1.")).to_be_visible()
    assert Policy.objects.get(name="rows").document == {
        "name": "rows",
        "mode": "enforce",
        "applies_to": {"labels": {"rack": ["a", "b"]}},
        "resources": [{"id": "ram", "constraints": [{"id": "cpu", "max": 2}]}],
        "quotas": [{"per": "user", "resources": {"gpu": "50%"}}],
        "job_limits": [{"per": "user", "max": 3}],
        "skus": {"tiny": {"cpu": 0.5}},
        "lending": {"batch": {"threshold_percent": {"ram": 70}}},
    }


def test_a_preset_is_previewed_and_added_in_one_click(visit, api, policy, serious_findings):
    api.post("/api/v1/policies/", {"name": "lost", "applies_to": {"nodes": ["gone"]}})
    page = visit(f"{ADMIN}presets/")
    preview = page.get_by_role("region", name="Preview")
    expect(preview).to_contain_text("1 job newly refused")
    preview.get_by_role("radio", name="2").check()
    expect(preview).to_contain_text("A job with 2 GPUs may take")
    expect(preview.get_by_role("radio", name="2")).to_be_focused()
    assert serious_findings() == []

    page.get_by_role("button", name="Add this preset").click()
    expect(page.get_by_role("article").filter(has_text="shared-lab")).to_contain_text("Each idle GPU keeps 50%")
    expect(page.get_by_role("article").filter(has_text="lost")).to_contain_text("Its scope matches no node.")
    assert serious_findings() == []


def test_the_slower_of_two_editors_combines_both_edits(visit, api, policy, console_errors):
    page = visit(f"{ADMIN}{policy.pk}/change/")
    page.get_by_label("At most in cores").fill("8")
    api.put("/api/v1/policies/fair/", policy.document | {"max_queued": 5})
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Added: Each user has at most 5 jobs waiting.")
    assert "status of 409" in console_errors.pop()

    page.get_by_role("button", name="Combine with my edit").click()
    expect(page.get_by_label("Waiting jobs per user")).to_have_value("5")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Saved fair as revision 3.")).to_be_visible()
    assert Policy.objects.get().document == policy.document | {"resources": [{"id": "cpu", "max": 8}], "max_queued": 5}

from datetime import UTC, datetime

import pytest

from headroom.core.changes.models import Change
from policies import store
from policies.models import Policy
from tests.support.api_driver import ok
from tests.support.forms import form_of
from tests.support.pages import client_as, text_of


@pytest.fixture
def deletion(driver, api):
    driver.node("a", cpu=8)
    driver.policy("caps", resources=[{"id": "cpu", "max": 2}])
    driver.replace("caps", resources=[{"id": "cpu", "max": 4}])
    ok(api.delete("/api/v1/policies/caps/"))
    return Change.objects.first().pk


def history(api, name):
    revisions = ok(api.get(f"/api/v1/policies/{name}/revisions/"))["results"]
    return [(each["revision"], each["document"]["resources"][0]["max"]) for each in revisions]


def test_it_comes_back_in_force_with_its_history_and_only_once(driver, api, deletion):
    assert driver.check(cpu=5)["verdict"] == "fits"
    ok(api.post(f"/api/v1/changes/{deletion}/restore/"), 201)
    assert driver.check(cpu=5)["verdict"] == "refused"
    assert history(api, "caps") == [(3, 4), (2, 4), (1, 2)]
    assert "already_restored" in api.post(f"/api/v1/changes/{deletion}/restore/", {"name": "again"}).text
    assert "not_restorable" in api.post(f"/api/v1/changes/{deletion - 1}/restore/").text


def test_a_name_that_was_taken_meanwhile_is_left_alone(driver, api, deletion):
    driver.policy("CAPS", resources=[{"id": "cpu", "max": 7}])
    assert "under a new name" in api.post(f"/api/v1/changes/{deletion}/restore/").text
    ok(api.post(f"/api/v1/changes/{deletion}/restore/", {"name": "no spaces/"}), 400)
    ok(api.post(f"/api/v1/changes/{deletion}/restore/", {"name": "old-caps"}), 201)
    assert ok(api.post("/api/v1/policies/old-caps/restore/", {"revision": 1}))["name"] == "old-caps"
    assert (history(api, "caps"), history(api, "old-caps")) == ([(1, 7)], [(4, 2), (3, 4), (2, 4), (1, 2)])


def test_it_meets_the_checks_of_any_save(driver, api, deletion):
    driver.policy("base", max_duration=60)
    driver.policy("longer", relaxes="base", applies_to={"users": ["root"]}, max_duration=600)
    for name in ("base", "longer"):
        ok(api.delete(f"/api/v1/policies/{name}/"))
    assert "unknown_policy" in api.post(f"/api/v1/changes/{Change.objects.first().pk}/restore/").text


def test_a_mirrored_policy_comes_back_only_from_its_own_system(api):
    now = datetime.now(UTC)
    policy = store.add_policy(document={"name": "qos", "max_duration": 60}, author="", now=now, origin="Acme")
    store.remove_policy(policy=policy, origin="Acme")
    assert "mirrored_policy" in api.post(f"/api/v1/changes/{Change.objects.first().pk}/restore/").text


@pytest.mark.slow
def test_the_editor_restores_it_and_offers_a_free_name(driver, api, deletion):
    driver.policy("caps", max_duration=60)
    olga = client_as("olga", "operator")
    page = olga.get(f"/admin/policies/policy/restore/{deletion}/")
    assert "Another policy has its name now" in text_of(page)
    assert form_of(page, "Save").send(olga).status_code == 302
    assert history(api, "caps-restored") == [(3, 4), (2, 4), (1, 2)]
    shown = text_of(olga.get(f"/admin/policies/policy/{Policy.named('caps-restored').pk}/history/"))
    assert "Restored after its deletion. By olga" in shown and "Deleted By root" in shown

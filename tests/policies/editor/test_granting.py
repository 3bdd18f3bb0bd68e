from urllib.parse import parse_qsl, urlsplit

import pytest

from headroom.accounts.users import save_user
from policies.models import Policy
from tests.support.api_driver import ok
from tests.support.pages import client_as, links_in, read, text_of

PAGE = "/admin/policies/policy/exception/"
UNTIL = "2030-01-08T12:00"
QUOTA = {"quotas": [{"per": "node", "resources": {"gpu": 7}}, {"per": "user", "resources": {"gpu": 2}}]}
GRANT = {"user": "ANN", "rule": "base:quotas:gpu:user", "value": "6", "until": UNTIL}


@pytest.fixture
def lab(driver):
    driver.node(cpu=32, ram=128, gpu=8)
    save_user(name="ann", role="submitter", groups=["vision"])
    return driver


def offers(page):
    return [dict(parse_qsl(urlsplit(link).query)) for link in links_in(page, "reasons") if link.startswith(PAGE)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "job", "value"),
    [
        (QUOTA, {"cpu": 1, "gpu": 6}, "6"),
        ({"quotas": [{"per": "user", "resources": {"gpu": "25%"}}]}, {"cpu": 1, "gpu": 3}, "3"),
        ({"resources": [{"id": "ram", "max": 8}]}, {"cpu": 1, "ram": 20.5}, "20.5"),
        ({"resources": [{"id": "cpu", "min": 4}]}, {"cpu": 1}, "1"),
        ({"resources": [{"id": "gpu", "step": 1}]}, {"cpu": 1, "gpu": 0.5}, "0.5"),
        ({"resources": [{"id": "cpu", "constraints": [{"id": "ram", "max": "100%"}]}]}, {"cpu": 3, "ram": 20}, "6.67"),
        ({"resources": [{"id": "gpu", "constraints": [{"id": "cpu", "min": 4}]}]}, {"cpu": 2, "gpu": 3}, "0.66"),
        ({"max_duration": 3600}, {"cpu": 1, "duration": 7200}, "2 hours"),
        ({"job_limits": [{"per": "user", "max": 0}]}, {"cpu": 1}, "1"),
        ({"keep_per_idle_gpu": {"cpu": 4}}, {"cpu": 30}, "0"),
    ],
)
def test_the_exception_that_a_refused_job_offers_lets_that_user_run_it(lab, admin, rules, job, value):
    lab.policy("base", **rules)
    refused = ok(lab.submit(**job), 422)
    (offer,) = offers(admin.get(f"/jobs/{refused['id']}/"))
    assert (offer["user"], offer["value"]) == ("ann", value)
    granted = admin.post(PAGE, offer | {"until": UNTIL}, follow=True)
    assert "Yes, it would start now" in read(granted, "verdict-words")
    assert (lab.check(**job)["verdict"], lab.check(user="bob", **job)["verdict"]) == ("fits", "refused")


@pytest.mark.slow
def test_only_an_operator_is_offered_it_and_only_its_user_sees_it(lab, admin):
    lab.policy("base", **QUOTA)
    ann, bob = client_as("ann"), client_as("bob")
    asked = {"gpu": 6, "user": "ann"}
    assert (len(offers(admin.get("/will-it-run/", asked))), offers(ann.get("/will-it-run/", asked))) == (1, [])
    ann.post(PAGE, GRANT)
    assert Policy.objects.count() == 1
    assert "Granted to ann" in text_of(admin.post(PAGE, GRANT, follow=True))
    assert read(ann.get("/limits/"), "exceptions") == (
        "You have an exception to base until Jan 08, 12:00 UTC . Each user holds at most 6 GPUs at a time."
    )
    assert "at most 2 GPUs" not in text_of(ann.get("/limits/"))
    for page in (bob.get("/limits/"), bob.get("/nodes/a/"), admin.get("/limits/")):
        assert "base-for-ann" not in page.text


def test_granting_the_same_rule_again_replaces_the_first_grant(lab, admin):
    lab.policy("base", **QUOTA)
    admin.post(PAGE, GRANT | {"value": "3"})
    admin.post(PAGE, GRANT | {"value": "4"})
    admin.post(PAGE, GRANT | {"rule": "base-for-ann:quotas:gpu:user", "value": "5"})
    assert [(policy.name, policy.revision) for policy in Policy.objects.all()] == [("base", 1), ("base-for-ann", 3)]
    assert lab.check(cpu=1, gpu=5)["verdict"] == "fits"


def test_a_group_gets_one_with_the_policys_own_nodes(lab, admin):
    lab.policy("base", applies_to={"nodes": ["a"]}, **QUOTA)
    admin.post(PAGE, GRANT | {"user": "", "group": "Vision"})
    assert Policy.named("base-for-vision").document["applies_to"] == {"nodes": ["a"], "groups": ["vision"]}


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ({"user": "anne"}, "No user is named “anne”."),
        ({"user": ""}, "Name either a user or a group."),
        ({"rule": "gone:max:cpu:"}, "That rule is no longer in force."),
        ({"value": "many"}, "many"),
        ({"until": "2029-12-31T12:00"}, "That time has passed."),
        ({"until": "2030-03-31T02:30"}, "There is no 02:30 on 31 March in Europe/Berlin"),
        ({"until": "2030-10-27T02:30"}, "02:30 on 27 October comes twice in Europe/Berlin"),
    ],
)
def test_bad_input_names_its_cause_and_saves_nothing(lab, admin, typed, message):
    lab.policy("base", **QUOTA)
    admin.cookies["headroom_zone"] = "Europe/Berlin"
    assert message in read(admin.post(PAGE, GRANT | typed), "exception")
    assert Policy.objects.count() == 1

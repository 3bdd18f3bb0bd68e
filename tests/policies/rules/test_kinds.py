"""Every kind of rule is complete, and a new one needs nothing but its own module."""

import re
from collections import Counter

import pytest

from policies.editor.form import PolicyForm
from policies.models import Policy
from policies.rules.messages import MESSAGES, message
from policies.rules.policy import Ruleset
from policies.rules.reasons import Code, Reason
from policies.rules.registry import KINDS, VALUE_FIELDS
from policies.rules.rule import DocumentField, RequestRule, ValueRule
from policies.serializers import PolicySerializer
from tests.support import ROOT
from tests.support.api_driver import ok

VALUES = {"span": 600, "count": 2, "flag": True}
NESTED = {
    "resources": [
        {"id": "cpu", "min": 1, "min_real": 1, "max": 8, "step": 1, "default": 2},
        {"id": "gpu", "constraints": [{"id": "cpu", "min": 1, "max": "200%", "default": 2, "leave": "25%"}]},
    ],
    "skus": {"small": {"cpu": 1}},
    "keep_per_idle_gpu": {"cpu": 1, "ram": "50%"},
    "quotas": [{"per": "user", "resources": {"gpu": 2, "cpu": "50%"}}, {"per": "node", "resources": {"gpu": 2}}],
    "job_limits": [{"per": "user", "max": 2}, {"per": "user", "count": "gpu", "max": 1}],
    "lending": {"mid": {}},
}
EVERYTHING = {"name": "p", **NESTED} | {key: VALUES[field.type] for key, field in VALUE_FIELDS.items()}
ABOUT_THE_POLICY = {
    "relaxes",
    "name",
    "description",
    "mode",
    "valid_until",
    "applies_to",
    "except",
    "revision",
    "comment",
}

every_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.read.__qualname__ + str([*kind.fields]))


@every_kind
def test_a_kind_reads_its_keys_into_rules_that_have_sentences(kind):
    rules = list(kind.read({"name": "p"} | {key: EVERYTHING[key] for key in kind.fields}))
    described = " ".join(Ruleset.read(EVERYTHING).sentences())
    assert rules
    for rule in rules:
        assert re.fullmatch(r"[A-Z].+\.", rule.sentence())
        assert rule.sentence() in described or any(
            rule.range_sentence(other) or other.range_sentence(rule) for other in rules
        )
    assert not list(kind.read({"name": "p"}))


@every_kind
def test_a_kind_has_a_message_and_a_check_of_its_own(kind):
    assert kind.messages
    assert ValueRule.message not in kind.messages.values()
    assert all(
        type(rule).check is not RequestRule.check for rule in kind.read(EVERYTHING) if isinstance(rule, RequestRule)
    )


def test_the_api_takes_exactly_the_declared_keys():
    writable = {name for name, field in PolicySerializer().fields.items() if not field.read_only}
    assert writable - ABOUT_THE_POLICY == {key for kind in KINDS for key in kind.fields}


def test_the_editor_has_a_labelled_input_for_every_declared_key(admin):
    page = admin.get("/admin/policies/policy/add/").content.decode()
    for key in (key for kind in KINDS for key in kind.fields):
        assert re.search(rf'<(input|select)[^>]* name="{key}[":]', page), key
    assert all(field.label and field.label in page for field in VALUE_FIELDS.values())


def test_every_code_has_one_message_and_is_documented():
    declared = Counter(code for kind in KINDS for code in kind.messages)
    assert max(declared.values()) == 1
    assert all(MESSAGES[code] is words for kind in KINDS for code, words in kind.messages.items())
    assert set(Code) <= MESSAGES.keys()
    reference = (ROOT / "docs/reference/api.md").read_text(encoding="utf-8")
    assert MESSAGES.keys() <= set(re.findall(r"`(\w+)`", reference))


def test_an_unknown_code_raises():
    with pytest.raises(KeyError, match="made_up"):
        message(Reason("made_up", nodes=1))


def test_rules_share_an_identity_only_when_they_set_the_same_limit():
    rules = Ruleset.read(EVERYTHING).rules
    assert len({rule.identity for rule in rules}) == len(rules)

    otherwise_written = {
        "name": "q",
        "resources": [{"id": "gpu", "constraints": [{"id": "cpu", "min": "10%", "max": 9}]}],
        "keep_per_idle_gpu": {"cpu": "10%", "ram": 1},
        "quotas": [{"per": "user", "resources": {"gpu": "90%"}}],
        "max_duration": 9000,
    }
    assert {rule.identity for rule in Ruleset.read(otherwise_written).rules} < {rule.identity for rule in rules}


class MostCards(RequestRule):
    key = "most_cards"
    field = DocumentField("count", "Most cards")
    code = "too_many_cards"

    def sentence(self):
        return f"A job takes at most {self.value} cards."

    def check(self, request):
        requested = request.amounts.get("gpu", 0)
        return (
            Reason(self.code, self.policy, "gpu", requested, self.value * 1000, self)
            if requested > self.value * 1000
            else None
        )

    message = staticmethod(Reason.rule_and_request)


@pytest.fixture
def new_kind(monkeypatch, driver):
    """Register `MostCards` as the registry would, had it found its module."""
    kind = MostCards.kind()
    monkeypatch.setattr("policies.rules.policy.KINDS", [*KINDS, kind])
    monkeypatch.setitem(VALUE_FIELDS, MostCards.key, MostCards.field)
    monkeypatch.setitem(MESSAGES, MostCards.code, MostCards.message)
    driver.node(cpu=8, gpu=4)


def test_a_new_request_rule_is_enforced_on_the_filled_request(new_kind, driver):
    driver.policy(most_cards=2, skus={"big": {"cpu": 1, "gpu": 3}})
    assert driver.check(cpu=1, gpu=2)["verdict"] == "fits"
    for reply in (driver.check(sku="big"), ok(driver.submit(cpu=1, gpu=3), 422)):
        assert [(reason["code"], reason["message"], reason["limit"]) for reason in reply["reasons"]] == [
            ("too_many_cards", "A job takes at most 2 cards. This one asks for 3 GPUs.", 2)
        ]
        assert reply["suggestions"] == []


def test_a_new_request_rule_warns_in_warn_mode(new_kind, driver):
    driver.policy(most_cards=2, mode="warn")
    reply = driver.check(cpu=1, gpu=3)
    assert (reply["verdict"], [warning["code"] for warning in reply["warnings"]]) == ("fits", ["too_many_cards"])


def test_a_new_rule_is_edited_in_the_admin_and_shown_on_limits(new_kind, admin):
    assert 'name="most_cards"' in admin.get("/admin/policies/policy/add/").content.decode()
    admin.post("/admin/policies/policy/add/", {"name": "p", "mode": "enforce", "most_cards": "2"})
    document = Policy.objects.get().document
    assert document == {"name": "p", "mode": "enforce", "most_cards": 2}
    assert PolicyForm.as_opened(document) == document
    assert "A job takes at most 2 cards." in admin.get("/limits/").content.decode()

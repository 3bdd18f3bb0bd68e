"""Whatever the API can store, the form can show and give back."""

import re
from datetime import UTC, datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from rest_framework.serializers import Serializer

from policies.editor.form import PolicyForm
from policies.models import Policy
from policies.rules.kinds.quotas import Count, Per
from policies.rules.registry import VALUE_FIELDS
from policies.serializers import PolicySerializer
from tests.support.forms import inputs_of

RESOURCES = ["cpu", "ram", "disk", "gpu", "example.com/fpga-2"]
ODD = ["", " ", " a ", "a,b", "a;b", 'say "hi"', '"', '"quoted"', "back\\slash", "<b>&amp;", "a.b:c", "__skus__", "é😀"]
UNTYPEABLE = ["line\nbreak", "\r", "\t", "\u2028", "\xa0"]

keys = st.sampled_from(ODD[1:]) | st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=6)
values = st.sampled_from(ODD + UNTYPEABLE) | st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)
names = values.filter(str.strip)
seconds = st.integers(1, 10 * 365 * 86400) | st.sampled_from([60, 5400, 86400])
share = st.integers(0, 100) | st.sampled_from([12.5, 0.000001])
percents = share | st.dictionaries(st.sampled_from(["cpu", "ram"]), share, min_size=1)
holders = st.sampled_from([per.value for per in Per if per != Per.USER_ON_MODEL])


def some(**optional):
    return st.fixed_dictionaries({}, optional=optional)


def few(elements, **options):
    return st.lists(elements, max_size=2, **options)


def amount(resource):
    if resource in ("ram", "disk"):
        return st.sampled_from([2.3, "8G", "1B", "512Mi", 64, 123456.789])
    return st.sampled_from([1, 8, 0.001, "500m"])


def amounts(resources, *extra):
    return some(**{resource: st.one_of(amount(resource), *extra) for resource in resources})


def constraint(resource):
    ratio = st.sampled_from([0, 1e-12, 2.3, 1 / 3, 2.2999999998137355])
    per_unit = st.fixed_dictionaries({"min": ratio}, optional={"max": st.just(3), "per_unit": st.just(True)})
    outright = st.fixed_dictionaries({"max": amount(resource), "per_unit": st.just(False)})
    percent = st.sampled_from(["0%", "12.5%", "100%"])
    relative = st.fixed_dictionaries({"default": percent | ratio}, optional={"max": st.just("400%"), "leave": percent})
    return (per_unit | outright | relative).map(lambda bounds: bounds | {"id": resource})


def resource_rule(resource):
    others = st.sampled_from([other for other in RESOURCES if other != resource]).flatmap(constraint)
    bounds = dict.fromkeys(("min", "default", "step", "min_real"), amount(resource))
    constraints = few(others, unique_by=lambda each: each["id"])
    return some(**bounds, max=st.just(10**9), constraints=constraints).map(lambda rule: rule | {"id": resource})


scopes = some(
    labels=st.dictionaries(keys.map(str.strip).filter(bool), values | few(values, min_size=1), max_size=2),
    apps=few(values),
    tiers=few(st.sampled_from(["prod", "mid", "batch"])),
    **dict.fromkeys(("nodes", "users", "groups"), few(names)),
)
documents = some(
    description=values,
    resources=few(st.sampled_from(RESOURCES).flatmap(resource_rule), unique_by=lambda rule: rule["id"]),
    keep_per_idle_gpu=amounts([name for name in RESOURCES if name != "gpu"], st.just("50%")),
    max_duration=seconds,
    max_queued=st.integers(0, 10**9),
    valid_until=st.datetimes(datetime(1, 1, 2), datetime(9999, 12, 30), timezones=st.just(UTC)).map(str),  # noqa: DTZ001
    skus=st.dictionaries(keys, amounts(RESOURCES).map(lambda sku: {"cpu": 1} | sku), max_size=2),
    skus_only=st.booleans(),
    job_limits=few(
        st.fixed_dictionaries(
            {"per": holders, "max": st.integers(0, 99)},
            optional={"count": st.sampled_from([count.value for count in Count]), "per_processor": st.booleans()},
        )
    ),
    quotas=few(
        st.fixed_dictionaries(
            {"per": holders, "resources": amounts(RESOURCES, st.just("12.5%")).filter(bool)},
            optional={"at_least_one_node": st.booleans()},
        )
    ),
    lending=some(
        mid=some(threshold_percent=percents, unallocated_percent=percents, cap_total=st.booleans()),
        batch=some(threshold_percent=percents, by=st.sampled_from(["usage", "request", "max"])),
        warm_up=seconds | st.just(0),
        stale_after=seconds,
        evict_above_percent=percents,
        evict_after=seconds | st.just(0),
    ),
    **{"applies_to": scopes, "except": scopes},
)

ODDEST = {
    "applies_to": {"labels": dict.fromkeys(ODD[2:], ODD + UNTYPEABLE), "apps": ODD, "users": ODD[2:]},
    "except": {"labels": {f"label-{index}": value for index, value in enumerate(ODD + UNTYPEABLE)}},
    "skus": {name: {"cpu": 1} for name in ODD[1:]},
    "max_duration": 3650 * 86400,
}

IMPLIED = [
    ("description", ""),
    ("per_unit", True),
    ("skus_only", False),
    ("count", "total"),
    ("per_processor", False),
    ("cap_total", False),
    ("at_least_one_node", False),
    ("by", "usage"),
]


def meaning(value, key=""):
    """The document with one spelling for each thing that has several."""
    if key == "labels":
        return {name: [each] if isinstance(each, str) else each for name, each in value.items()}
    if key == "tiers":
        return set(value)
    if key == "valid_until":
        return value[:19]
    if key == "description":
        return value.replace("\r\n", "\n").replace("\r", "\n")
    if key.endswith("_percent") and not isinstance(value, dict):
        return {"cpu": value, "ram": value}
    if isinstance(value, dict) and key != "skus":
        return {name: meaning(each, name) for name, each in value.items() if (name, each) not in IMPLIED}
    return [meaning(each) for each in value] if isinstance(value, list) else value


@pytest.mark.slow
def test_every_document_survives_the_form(operator, add_node, add_policy):
    add_node("n1", **dict.fromkeys(RESOURCES, 8))

    @settings(max_examples=20)
    @example(ODDEST, "off")
    @given(documents, st.sampled_from(["warn", "off"]))
    def survives(document, mode):
        Policy.objects.all().delete()
        policy = add_policy(**document, mode=mode)
        url = f"/admin/policies/policy/{policy.pk}/change/"
        typed = inputs_of(operator.get(url))

        assert operator.post(url, typed | {"comment": "Touched nothing."}).status_code == 302
        latest = policy.revisions.first()
        assert (latest.revision, latest.after) == (2, policy.document)

        # A copy has no stored document to fall back on: all of it has to come out of the inputs.
        assert operator.post("/admin/policies/policy/add/", typed | {"name": "copy"}).status_code == 302
        assert meaning(Policy.objects.get(name="copy").document) == meaning(policy.document | {"name": "copy"})

    survives()


def test_the_form_has_a_place_for_every_key_of_the_document():
    def compare(serializer, section):
        inner = section.parts | section.lists
        writable = {name: field for name, field in serializer.fields.items() if not field.read_only}
        assert writable.keys() <= section.base_fields.keys() | inner.keys() | VALUE_FIELDS.keys()
        for name, field in writable.items():
            if isinstance(child := getattr(field, "child", field), Serializer):
                compare(child, inner[name])

    compare(PolicySerializer(), PolicyForm)


@pytest.mark.slow
def test_an_edit_leaves_the_spelling_of_everything_else(operator, add_policy):
    policy = add_policy(applies_to={"labels": {"rack": ["a"]}}, valid_until="2100-01-01T00:00:00.25Z", skus_only=False)
    before, url = policy.document, f"/admin/policies/policy/{policy.pk}/change/"
    operator.post(url, inputs_of(operator.get(url)) | {"applies_to:users": "ann"})
    policy.refresh_from_db()
    assert policy.document == before | {"applies_to": {"labels": {"rack": ["a"]}, "users": ["ann"]}}


@pytest.mark.slow
def test_a_percentage_is_shown_without_a_unit(operator, add_policy):
    policy = add_policy("p", quotas=[{"per": "user", "resources": {"cpu": "50%", "ram": 8}}])
    page = operator.get(f"/admin/policies/policy/{policy.pk}/change/").text
    units = dict(re.findall(r'value="(50%|8)"[^>]*>\s*<span aria-hidden="true"( hidden)?>', page))
    assert units == {"50%": " hidden", "8": ""}


def test_a_quota_on_each_card_model_is_typed_in_the_form(operator, add_policy):
    policy = add_policy(quotas=[{"per": "user", "resources": {"gpu": "50%"}}])
    url = f"/admin/policies/policy/{policy.pk}/change/"
    typed = {
        name: "user_on_model" if value == "user" else value for name, value in inputs_of(operator.get(url)).items()
    }
    operator.post(url, typed)
    policy.refresh_from_db()
    assert policy.document["quotas"] == [{"per": "user_on_model", "resources": {"gpu": "50%"}}]

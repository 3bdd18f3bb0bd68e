"""The policy guide says what the product does."""

import json
import re

import pytest
from rest_framework.serializers import Serializer

from policies.serializers import PolicySerializer
from tests.support import ROOT

GUIDE = (ROOT / "docs/policies.md").read_text(encoding="utf-8")
REFERENCE = (ROOT / "docs/reference/policy-document.md").read_text(encoding="utf-8")
RECIPES = GUIDE.partition("## Recipes")[2].split("\n### ")[1:]


def document_in(text):
    return json.loads(re.search(r"```json(.*?)```", text, re.DOTALL)[1])


@pytest.fixture
def node(add_node):
    return add_node("n1", cpu=32, ram=256, disk=900, gpu=4, labels={"gpu-model": "A100"})


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition("\n")[0])
def test_a_recipe_stops_its_fault(api, api_as, node, recipe):
    table = re.findall(r"^\| `(\{.*\})` \| (\w+) \| ?`?(\w*)`? \|$", recipe, re.MULTILINE)
    assert len(table) == recipe.count("\n| `") > 1
    user = api_as("ann")
    assert user.post("/api/v1/check/", {"resources": json.loads(table[0][0])}).json()["verdict"] == "fits"

    saved = api.post("/api/v1/policies/", document_in(recipe))
    assert (saved.status_code, saved.json()["warnings"]) == (201, [])
    for request, state, code in table:
        job = user.post("/api/v1/jobs/", {"resources": json.loads(request)}).json()
        assert (job["state"], {reason["code"] for reason in job["reasons"]}) == (state, {code} - {""}), request


def test_there_is_a_recipe_for_each_of_the_four_faults():
    assert len(RECIPES) == 4


def test_the_whole_example_is_saved_with_a_warning_only_of_its_end(api, node):
    saved = api.post("/api/v1/policies/", document_in(REFERENCE))
    assert (saved.status_code, [each["code"] for each in saved.json()["warnings"]]) == (201, ["unbound_later"])


def test_every_key_is_explained():
    def keys(serializer):
        for name, field in serializer.fields.items():
            yield from () if field.read_only else [name]
            if isinstance(child := getattr(field, "child", field), Serializer) and not field.read_only:
                yield from keys(child)

    first_cells = " ".join(re.findall(r"^\|([^|]*)\|", REFERENCE, re.MULTILINE))
    assert set(keys(PolicySerializer())) <= set(re.findall(r"(\w+)`", first_cells))

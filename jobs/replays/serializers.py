"""Validates the requests for runs. What comes out is stored as JSON, but for the period."""

from datetime import timedelta
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from headroom.common.names import Names
from headroom.core.errors import Invalid
from headroom.core.rest.serializers import BoundedListField, PeriodSerializer, StrictSerializer
from jobs.replays.scenarios import require_known
from nodes.models import Node
from policies import store
from policies.models import Policy
from policies.serializers import PolicySerializer

DEFAULT_DAYS = 30
MAX_POLICIES = 50
MAX_NAMES = 1000
MAX_ADDED_NODES = 1000


class RunRequestSerializer(PeriodSerializer, StrictSerializer):
    """The jobs that were submitted in the period are played. It is the last 30 days by default."""

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        super().validate(attrs)
        if not Node.objects.exists():
            raise Invalid("There are no nodes to play the jobs on. Add or import some first.", code="no_nodes")
        now = timezone.now()
        if attrs.get("end", now).year < 1990:
            raise Invalid("Give a time after 1990.", attr="to")
        end = min(attrs.get("end", now), now)
        return attrs | {"start": attrs.get("start", end - timedelta(days=DEFAULT_DAYS)), "end": end}


class AddedNodesSerializer(StrictSerializer):
    like = serializers.CharField(max_length=253, help_text="The node whose size, cards, labels and policies they have.")
    count = serializers.IntegerField(min_value=1, max_value=MAX_ADDED_NODES, default=1)


def _names(help_text: str) -> BoundedListField:
    child = serializers.CharField(max_length=253)
    return BoundedListField(child=child, max_length=MAX_NAMES, required=False, help_text=help_text)


class ReplayRequestSerializer(RunRequestSerializer):
    policies = BoundedListField(
        child=PolicySerializer(), max_length=MAX_POLICIES, required=False, help_text="Each replaces its namesake."
    )
    without = _names("Policies to leave out.")
    add_nodes = BoundedListField(child=AddedNodesSerializer(), max_length=MAX_NAMES, required=False)
    remove_nodes = _names("Nodes to leave out.")

    def validate(self, attrs: dict[str, Any]) -> dict[str, Any]:
        _check_policies(attrs.get("policies", []), attrs.get("without", []))
        _check_nodes(attrs.get("add_nodes", []), attrs.get("remove_nodes", []))
        return super().validate(attrs)


def _check_policies(documents: list[Any], without: list[str]) -> None:
    saved = Names(Policy.objects.values_list("name", flat=True))
    for index, name in enumerate(without):
        require_known("policy", name, saved, f"without.{index}")
    names = [document["name"] for document in documents]
    for index, document in enumerate(documents):
        name = document["name"]
        if name in Names([*names[:index], *without]):
            raise Invalid(f"Policy {name} is named twice, in `policies` or `without`.", attr=f"policies.{index}.name")
        try:
            if document.get("relaxes") not in Names(names[:index] + names[index + 1 :]):
                store.require_relaxable(document, Policy.named(name))
        except Invalid as error:
            raise Invalid(error.detail, code=error.code, attr=f"policies.{index}.{error.attr}") from None


def _check_nodes(added: list[dict[str, Any]], removed: list[str]) -> None:
    nodes = Names(Node.objects.values_list("name", flat=True))
    for index, entry in enumerate(added):
        require_known("node", entry["like"], nodes, f"add_nodes.{index}.like")
    for index, name in enumerate(removed):
        require_known("node", name, nodes, f"remove_nodes.{index}")
    if sum(entry["count"] for entry in added) > MAX_ADDED_NODES:
        raise Invalid(f"A replay adds at most {MAX_ADDED_NODES:,} nodes.", code="max_value", attr="add_nodes")

"""Reads today's nodes and policies, and applies a request's changes to them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from django.utils import timezone

from headroom.common.names import Names
from headroom.core.errors import Invalid
from headroom.core.rest.serializers import hint, printable
from jobs.lookups import groups_by_user
from jobs.replays.comparison import replay
from jobs.replays.records import History, Note, Progress, Scenario
from nodes.models import Node
from nodes.records import NodeSpec
from policies.models import Policy
from policies.rules.document import PolicyDocument
from policies.rules.policy import ENFORCE, Ruleset

MAX_LISTED = 20
ON_MIRRORS = (
    "Another system schedules some of these nodes. There a policy binds only through the submit hook or the webhook, "
    "which can refuse a job but cannot make it wait, so the real gain may be smaller, or none."
)


def todays_scenario(now: datetime) -> Scenario:
    """Return the nodes with all their cards, and the policies that are in force now."""
    saved = (Ruleset.read(*each) for each in Policy.objects.order_by("name").values_list("document", "origin"))
    policies = tuple(policy for policy in saved if policy.in_force(now.timestamp()))
    return Scenario(
        tuple(_with_lost_cards(node.spec()) for node in Node.objects.order_by("pk")), policies, groups_by_user()
    )


def _with_lost_cards(node: NodeSpec) -> NodeSpec:
    """Return a node with the cards that its capacity counts and its driver has lost."""
    if not node.absent_slots:
        return node
    cards = {card.slot: replace(card, present=True, type=node.type_of(card)) for card in node.counted_cards}
    known = tuple(cards.get(slot, replace(node.card(slot), present=False)) for slot in range(max(cards) + 1))
    return replace(node, known_cards=known, listed_cards=None)


def changed_scenario(today: Scenario, changes: Mapping[str, Any]) -> Scenario:
    """Apply the changes of a validated request. It raises Invalid if a node to copy has since been deleted."""
    scenario = today.without_policies(changes.get("without", ())).with_policies(changes.get("policies", ()))
    now = timezone.now().timestamp()
    scenario = scenario.without_policies(policy.name for policy in scenario.policies if not policy.in_force(now))
    names = Names(node.name for node in today.nodes)
    for index, added in enumerate(changes.get("add_nodes", ())):
        require_known("node", added["like"], names, f"add_nodes.{index}.like")
        scenario = scenario.with_copies(added["like"], added["count"])
    return scenario.without_nodes(changes.get("remove_nodes", ()))


def require_known(kind: str, name: str, known: Names, attr: str) -> None:
    if name not in known:
        advice = hint(name, known) if known else ""
        if len(known) > MAX_LISTED and advice.startswith("Choose"):
            advice = ""
        raise Invalid(
            f"There is no {kind} named “{printable(name)}”. {advice}".strip(), code=f"unknown_{kind}", attr=attr
        )


def work_out(history: History, today: Scenario, request: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """Return the result of a run of the kind "replay"."""
    result = replay(history, today, changed_scenario(today, request), progress)
    result["notes"] += [
        Note(code="not_enforced", message=f"The mode of {draft['name']} is {draft['mode']}, so it holds back no job.")
        for draft in request.get("policies", ())
        if draft.get("mode", ENFORCE) != ENFORCE
    ]
    if covers_mirrors(request.get("policies", ()), today):
        result["notes"].append(Note(code="mirrored_nodes", message=ON_MIRRORS))
    return result


def covers_mirrors(documents: Iterable[PolicyDocument], today: Scenario) -> bool:
    return any(
        node.mirrored and policy.covers_node(node) for policy in map(Ruleset.read, documents) for node in today.nodes
    )

"""Finds the nodes that a request may run on, in groups that share their effective policy."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property

import numpy as np

from headroom.common.cards import ANY_CARD, CardSelector
from headroom.common.units import CARD
from jobs.scheduler.filters.quota_limits import idle_room
from jobs.scheduler.records import ResourceRequest
from jobs.scheduler.state import Column, Fleet, Mask
from policies.rules.effective_policy import EffectivePolicy, NodeRoom, widest
from policies.rules.policy import ENFORCE, WARN, Ruleset
from policies.rules.reasons import Unmatched
from policies.rules.relaxing import lapsing_before
from policies.rules.scope import Labels, Subject
from policies.rules.suggest import CandidateGroup

MAX_COMPARED = 500
"""Among more names than this, looking for a near one would hold up other requests."""


@dataclass(frozen=True)
class NodeGroup:
    policy: EffectivePolicy
    warn_policy: EffectivePolicy
    """This combines the policies in warn mode."""
    size_policy: EffectivePolicy
    """This fills and judges a request's size as `policy` does. Groups that differ only in their quotas share it."""
    count: int


class CandidateNodes:
    """The nodes that match a selector. One object serves every subject that the same policies are `about`."""

    def __init__(self, fleet: Fleet, about: frozenset[Ruleset], nodes: Mask, cards: CardSelector) -> None:
        self.fleet = fleet
        self._cards = cards
        self.nodes = nodes
        policy_groups = fleet.columns["policy_group"]
        counts = np.bincount(policy_groups[nodes], minlength=len(fleet.policies.policy_groups) + 1)
        members: dict[tuple[EffectivePolicy, EffectivePolicy], list[int]] = {}
        for policy_group in np.flatnonzero(counts).tolist():
            key = (
                fleet.policies.effective_policy(policy_group, about, ENFORCE),
                fleet.policies.effective_policy(policy_group, about, WARN),
            )
            members.setdefault(key, []).append(policy_group)
        self.groups = [
            NodeGroup(policy, warn_policy, fleet.policies.size_policy(own[0], policy), int(counts[own].sum()))
            for (policy, warn_policy), own in members.items()
        ]
        numbers = np.zeros(len(counts), np.intp)
        for number, own in enumerate(members.values()):
            numbers[own] = number
        self.group_of = np.where(nodes, numbers[policy_groups], len(self.groups))
        """This has each row's group. A node that is no candidate has a number past the last group's."""
        self.enforced = _by_name({ruleset for group in self.groups for ruleset in group.policy.rulesets})
        self.advised = _by_name({ruleset for group in self.groups for ruleset in group.warn_policy.rulesets})
        self.only_mirrors = not (nodes & ~fleet.columns["mirrored"]).any()
        self._rooms: dict[tuple, list[NodeRoom]] = {}

    def mask(self, numbers: list[int]) -> Mask:
        """Return the nodes of these groups."""
        if len(numbers) == len(self.groups):
            return self.nodes
        chosen = np.zeros(len(self.groups) + 1, bool)
        chosen[numbers] = True
        return chosen[self.group_of]

    @cached_property
    def policies_of(self) -> Column:
        """Return, by row, a number that nodes share when the same policies apply on them, whatever their own ratios."""
        numbers: dict[tuple, int] = {}
        keys = (
            (group.policy.rulesets, group.warn_policy.rulesets, *group.policy.overhead.items()) for group in self.groups
        )
        by_group = [numbers.setdefault(key, len(numbers)) for key in keys]
        return np.array([*by_group, len(numbers)])[self.group_of]

    def at(self, row: int) -> NodeGroup:
        return self.groups[self.group_of[row]]

    def rooms(self, number: int, subject: Subject, *, mirrors: bool) -> list[NodeRoom]:
        """Return the widest rooms that a group's nodes have when idle."""
        key = number, subject.tier, bool(subject.groups), mirrors
        if key not in self._rooms:
            fleet = self.fleet
            policy = self.groups[number].policy
            nodes = (self.group_of == number) & (mirrors | ~fleet.columns["mirrored"])
            shapes = np.unique(fleet.columns["shape"][nodes]).tolist()
            self._rooms[key] = fleet.layout.get(
                ("rooms", policy, self._cards, *key[1:], *shapes),
                lambda: widest(idle_room(fleet, fleet.shapes[shape], policy, subject, self._cards) for shape in shapes),
            )
        return self._rooms[key]

    def distinct_groups(self, subject: Subject, *, mirrors: bool) -> list[CandidateGroup]:
        """Return the groups that offer a subject's tier, without any that allows the same sizes as an earlier one."""

        def find() -> list[CandidateGroup]:
            distinct = []
            for number, group in enumerate(self.groups):
                sizes = CandidateGroup(group.size_policy, self.rooms(number, subject, mirrors=mirrors))
                if group.policy.offers(subject.tier) and sizes not in distinct:
                    distinct.append(sizes)
            return distinct

        return self.fleet.plans.get((self, subject.tier, bool(subject.groups), mirrors), find)


def candidate_nodes(
    fleet: Fleet,
    subject: Subject,
    node: str = "",
    labels: Labels = (),
    among: frozenset[int] | None = None,
    cards: CardSelector = ANY_CARD,
    card_part: int = CARD,
    start_at: float | None = None,
) -> CandidateNodes:
    def nodes() -> Mask:
        selected = fleet.selected(node, labels)
        if cards:
            selected = selected & (fleet.matching_gpu(cards, card_part) > 0)
        return selected if among is None else selected & fleet.columns.mask(fleet.by_id[each].row for each in among)

    about = fleet.policies.about(subject)
    if start_at:
        about = about.difference(lapsing_before(about, start_at))
    key = about, node, labels, among, cards, card_part
    return fleet.plans.get(key, lambda: CandidateNodes(fleet, about, nodes(), cards))


def _by_name(rulesets: set[Ruleset]) -> list[Ruleset]:
    return sorted(rulesets, key=lambda ruleset: ruleset.name)


def unmatched(fleet: Fleet, request: ResourceRequest) -> Unmatched | None:
    """Return the part of a request's selector that matches no node, or None if there are no nodes."""
    if not fleet.nodes:
        return None
    if request.node and request.node not in fleet.by_name:
        return Unmatched("name", "", (request.node,), _nearest(request.node, fleet.by_name))
    known = fleet.layout.get(unmatched, lambda: _values_by_label(fleet))
    for key, values in request.labels:
        if key not in known:
            return Unmatched("label", "", (key,), _nearest(key, known))
        if not values & known[key]:
            return Unmatched("value", key, tuple(sorted(values)), _nearest(min(values), known[key]))
    return Unmatched("together")


def _values_by_label(fleet: Fleet) -> dict[str, set[str]]:
    values = defaultdict(set)
    for node in fleet.nodes.values():
        for key, value in node.spec.labels.items():
            values[key].add(value)
    return dict(values)


def _nearest(word: str, known: Collection[str]) -> str | None:
    spellings = {each.lower(): each for each in sorted(known)} if len(known) <= MAX_COMPARED else {}
    return next((spellings[each] for each in get_close_matches(word.lower(), spellings, n=1)), None)

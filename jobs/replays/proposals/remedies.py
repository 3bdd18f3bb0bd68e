"""Defines the family of rules that a proposal chooses from, and writes them as policy documents.

Every figure is a round percentage of the node's own ratio, so one rule can serve several kinds of node.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

import numpy as np

from headroom.common.cards import GPU_MODEL
from headroom.common.names import Names
from headroom.common.units import CPU, GPU, ordered
from jobs.replays.proposals.diagnosis import Shortage
from jobs.replays.records import Outcome, Playback
from nodes.records import NodeSpec
from policies.rules.document import ConstraintEntry, PolicyDocument, ScopeDocument
from policies.rules.node_classes import NodeClass
from policies.serializers import MAX_LISTED

KEEP, MAX, DEFAULT = ("keep", "max", "default")
KEPT_PERCENTS = (25, 50, 75, 100)
MAX_PERCENTS = (100, 200)
DEFAULT_PERCENTS = {GPU: 75, CPU: 50}


@dataclass(frozen=True, order=True)
class Remedy:
    """This keeps `resource` for each idle GPU, or gives its maximum or its default for each unit of `per`."""

    form: str
    per: str
    resource: str
    percent: int

    def as_strict_as(self, other: "Remedy") -> bool:
        """Return whether this is the same rule, with a figure that binds at least as much."""
        tighter = self.percent >= other.percent if self.form == KEEP else self.percent <= other.percent
        return tighter and replace(self, percent=other.percent) == other


CandidateRules = frozenset[tuple[NodeClass, Remedy]]
"""A candidate says which rules hold on which kinds of node."""


def remedies_for(shortage: Shortage, baseline: Playback) -> list[Remedy]:
    """Return the rules that could ease a shortage, the likeliest first. Each would have bound some job there."""
    resource = shortage.resource
    size = shortage.kind.example.allocatable
    ran = [outcome for outcome in baseline.outcomes if outcome.node_id in shortage.kind.ids]
    omitting = [outcome for outcome in ran if _omits(outcome, resource)]

    def exceeded(remedy: Remedy, outcomes: Sequence[Outcome]) -> bool:
        # A job within 1% of the limit is not worth a rule, and a node's size is rounded in the job's favour.
        limit = size.get(resource, 0) / size[remedy.per] * (remedy.percent + 1) / 100
        return any(0 < each.amounts.get(remedy.per, 0) * limit < each.amounts.get(resource, 0) for each in outcomes)

    defaults = [Remedy(DEFAULT, per, resource, percent) for per, percent in DEFAULT_PERCENTS.items() if per != resource]
    defaults = [remedy for remedy in defaults if size.get(remedy.per) and exceeded(remedy, omitting)]
    maximums = [Remedy(MAX, shortage.wanted, resource, percent) for percent in MAX_PERCENTS]
    maximums = [remedy for remedy in maximums if exceeded(remedy, ran)]
    kept = [Remedy(KEEP, GPU, resource, percent) for percent in _kept_percents(shortage)]
    return [*defaults, *kept[:1], *maximums[:1], *kept[1:], *maximums[1:]]


def _omits(outcome: Outcome, resource: str) -> bool:
    request = outcome.job.request
    return not (request.sku or request.grows) and resource not in dict(request.stated)


def _kept_percents(shortage: Shortage) -> list[int]:
    """Return enough for half of the waiting jobs, the least, enough for nine in ten, and any between."""
    if shortage.wanted != GPU:
        return []
    needs = np.percentile(shortage.needs, [50, 90], method="lower") * 100 - 1
    median, most = np.searchsorted(KEPT_PERCENTS[:-1], needs).tolist()
    return [KEPT_PERCENTS[step] for step in dict.fromkeys((median, 0, most, *range(median)))]


def documents(candidate: CandidateRules, fleet: Sequence[NodeSpec], taken: Iterable[str]) -> list[PolicyDocument]:
    """Return a document for each set of rules, under a name that is not taken."""
    kinds_by_rules: dict[tuple[Remedy, ...], list[NodeClass]] = {}
    for kind in sorted({kind for kind, _ in candidate}, key=lambda kind: kind.example.name):
        rules = tuple(sorted(remedy for where, remedy in candidate if where is kind))
        kinds_by_rules.setdefault(rules, []).append(kind)
    written: list[PolicyDocument] = []
    for rules, kinds in kinds_by_rules.items():
        for scope in _scopes(kinds, fleet):
            name = _unused_name(rules, Names([*taken, *(document["name"] for document in written)]))
            head = {"name": name, "mode": "enforce", "description": "Suggested by a replay of past jobs."}
            written.append(cast(PolicyDocument, head | ({"applies_to": scope} if scope else {}) | _body(rules)))
    return written


def _body(rules: Sequence[Remedy]) -> PolicyDocument:
    body: PolicyDocument = {}
    if kept := {rule.resource: f"{rule.percent}%" for rule in rules if rule.form == KEEP}:
        body["keep_per_idle_gpu"] = dict(kept)
    ratios = [rule for rule in rules if rule.form != KEEP]
    for per in ordered({rule.per for rule in ratios}):
        rows = [{"id": rule.resource, rule.form: f"{rule.percent}%"} for rule in ratios if rule.per == per]
        body.setdefault("resources", []).append({"id": per, "constraints": cast(list[ConstraintEntry], rows)})
    return body


def _unused_name(rules: Sequence[Remedy], taken: Names) -> str:
    first = rules[0]
    resources = "-".join(ordered({rule.resource for rule in rules if (rule.form, rule.per) == (first.form, first.per)}))
    stem = f"{first.form}-{resources}-per-{'idle-' if first.form == KEEP else ''}{first.per}"
    return next(name for number in count(1) if (name := f"{stem}-{number}" if number > 1 else stem) not in taken)


def _scopes(kinds: Sequence[NodeClass], fleet: Sequence[NodeSpec]) -> Iterator[ScopeDocument]:
    """Yield the scope of exactly these nodes: none, a label, or else their names in as many lists as they need."""
    nodes = [node for kind in kinds for node in kind.nodes]
    if len(nodes) == len(fleet):
        yield {}
        return
    for key in sorted(nodes[0].labels, key=lambda key: (key != GPU_MODEL, len(key), key)):
        values = {node.labels.get(key, "") for node in nodes}
        exact = all(values) and sum(node.labels.get(key) in values for node in fleet) == len(nodes)
        if exact and len(values) <= min(len(kinds), 8):
            yield {"labels": {key: sorted(values) if len(values) > 1 else values.pop()}}
            return
    names = sorted(node.name for node in nodes)
    for first in range(0, len(names), MAX_LISTED):
        yield {"nodes": names[first : first + MAX_LISTED]}

"""Reads a validated policy document into its scope and its rules."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from headroom.common.units import GPU
from nodes.records import NodeSpec
from policies.rules.document import PolicyDocument
from policies.rules.feasible_region import SizeRule
from policies.rules.kinds import bounds, idle_gpus, lending, max_duration, max_queued, quotas, ratios, skus
from policies.rules.node_size import NO_SIZE, NodeSize
from policies.rules.registry import KINDS
from policies.rules.rule import Rule
from policies.rules.scope import Scope, Subject
from policies.rules.sentences import listing

ENFORCE, WARN, OFF = MODES = ("enforce", "warn", "off")


@dataclass(eq=False)
class Ruleset:
    """A ruleset is what one policy says. Never change one: `dataclasses.replace` makes another with other `rules`."""

    name: str
    mode: str
    valid_until: float | None
    applies_to: Scope
    exempt: Scope
    rules: tuple[Rule, ...]
    relaxes: str = ""
    """This names the policy to which this one is an exception."""
    mirrored: bool = False
    """Another system enforces the policy, so no exception relaxes it."""

    def __post_init__(self) -> None:
        """Sort the rules by what the evaluator and the scheduler do with them."""
        self.size_rules: tuple[SizeRule, ...] = self.rules_of(SizeRule)
        self.relative_ratios: tuple[ratios.RelativeRatio, ...] = self.rules_of(ratios.RelativeRatio)
        self.gpu_reserves: tuple[idle_gpus.IdleGpuReserve | idle_gpus.RelativeIdleGpuReserve, ...] = self.rules_of(
            idle_gpus.IdleGpuReserve | idle_gpus.RelativeIdleGpuReserve
        )
        self.unit_defaults: tuple[ratios.UnitDefault, ...] = self.rules_of(ratios.UnitDefault)
        self.quotas: tuple[quotas.Quota, ...] = self.rules_of(quotas.Quota)
        self.model_quotas = tuple(quota for quota in self.quotas if quota.per == quotas.Per.USER_ON_MODEL)
        self.defaults = {default.resource: default.amount for default in self.rules_of(bounds.Default)}
        self.skus = {sku.name: dict(sku.amounts) for sku in self.rules_of(skus.Sku)}
        self.max_duration: int | None = next((rule.value for rule in self.rules_of(max_duration.MaxDuration)), None)
        self.max_queued: int | None = next((rule.value for rule in self.rules_of(max_queued.MaxQueued)), None)
        self.lending: lending.Lending | None = next(iter(self.rules_of(lending.Lending)), None)

    @classmethod
    def read(cls, document: PolicyDocument, origin: str = "") -> "Ruleset":
        until = document.get("valid_until")
        entries = [entry["id"] for entry in document.get("resources", [])]
        rules = [rule for kind in KINDS for rule in kind.read(document)]
        return cls(
            name=document["name"],
            mode=document.get("mode", ENFORCE),
            valid_until=datetime.fromisoformat(until).timestamp() if until else None,
            applies_to=Scope.read(document.get("applies_to", {})),
            exempt=Scope.read(document.get("except", {})),
            rules=tuple(sorted(rules, key=lambda rule: _position(rule, entries))),
            relaxes=document.get("relaxes", ""),
            mirrored=bool(origin),
        )

    @property
    def written(self) -> "Ruleset":
        """Return the whole policy, of which exceptions may have left only these rules."""
        return self

    def holds_among(self, rulesets: Collection["Ruleset"]) -> bool:
        """Return whether these rules hold on a node that the given policies cover."""
        return self in rulesets

    def rules_of(self, classes: Any) -> tuple[Any, ...]:
        """Return the rules of a class, or of a union of classes."""
        return tuple(rule for rule in self.rules if isinstance(rule, classes))

    def in_force(self, now: float) -> bool:
        return self.mode != OFF and (self.valid_until is None or now <= self.valid_until)

    @property
    def binds_everybody(self) -> bool:
        """Return whether the scope is about nodes alone."""
        return not [*self.applies_to.subject_matches(Subject()), *self.exempt.subject_matches(Subject())]

    @property
    def restricts(self) -> bool:
        """Return whether some rule can refuse or hold back a job."""
        return any(rule.restricts for rule in self.rules)

    @property
    def adds_gpus(self) -> bool:
        """Return whether the policy may give a GPU to a job that does not mention any."""
        lower_ratios = (ratio for ratio in self.rules_of(ratios.Ratio | ratios.RelativeRatio) if not ratio.upper)
        raising = (*self.rules_of(bounds.Minimum | bounds.Default | ratios.UnitDefault), *lower_ratios)
        return bool(self.skus) or any(rule.resource == GPU for rule in raising)

    @cached_property
    def sized_by(self) -> frozenset[str]:
        """Return the resources whose amounts on a node decide what the policy's percentages come to."""
        pairs = [(ratio.parent, ratio.resource) for ratio in self.relative_ratios]
        pairs += [(default.parent, default.resource) for default in self.unit_defaults if default.relative]
        pairs += [(GPU, reserve.resource) for reserve in self.rules_of(idle_gpus.RelativeIdleGpuReserve)]
        return frozenset(name for pair in pairs for name in pair)

    def covers_node(self, node: NodeSpec) -> bool:
        return all(self.applies_to.node_matches(node)) and not any(self.exempt.node_matches(node))

    def covers_subject(self, subject: Subject) -> bool:
        return all(self.applies_to.subject_matches(subject)) and not any(self.exempt.subject_matches(subject))

    def covers_user(self, user: str, groups: frozenset[str]) -> bool:
        """Return whether the policy applies to some of a user's jobs, whatever their app and tier."""
        subject = Subject(user, groups)
        wanted, exempt = (Scope(users=scope.users, groups=scope.groups) for scope in (self.applies_to, self.exempt))
        return all(wanted.subject_matches(subject)) and not any(exempt.subject_matches(subject))

    def sentences(self, size: NodeSize = NO_SIZE) -> list[str]:
        """Return all that the policy demands and offers, with its figures on a node of this size."""
        lines = []
        pending = list(self.rules)
        while pending:
            rule = pending.pop(0)
            if pending and (both := rule.range_sentence(pending[0])):
                lines.append(both)
                del pending[0]
            else:
                lines += rule.sentences(size)
        return lines

    def scope_sentence(self) -> str:
        """Return whose jobs the policy applies to, and on which nodes."""
        what = " ".join(["jobs", *phrases]) if (phrases := self.applies_to.job_phrases()) else "every job"
        where = " ".join(["nodes", *phrases]) if (phrases := self.applies_to.node_phrases()) else "every node"
        exceptions = [f"jobs {phrase}" for phrase in self.exempt.job_phrases()]
        exceptions += [f"nodes {phrase}" for phrase in self.exempt.node_phrases()]
        lead = f"Relaxes {self.relaxes} for" if self.relaxes else "Applies to"
        return f"{lead} {what} on {where}" + (f", except {listing(exceptions)}." if exceptions else ".")


def _position(rule: Rule, entries: list[str]) -> tuple[int, int]:
    """Put the size rules first, by their entries in `resources`, with each entry's bounds before its ratios."""
    if isinstance(rule, bounds.Minimum | bounds.Maximum | bounds.Step):
        return entries.index(rule.resource), 0
    if isinstance(rule, ratios.Ratio):
        return entries.index(rule.parent), 1
    return len(entries), 0 if isinstance(rule, skus.OnlySkus) else 1

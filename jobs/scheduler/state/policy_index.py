"""Indexes the policies in force at one time by the nodes and jobs that they apply to."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import inf

from headroom.common.names import Names
from jobs.scheduler.records import Holding
from jobs.scheduler.state.memo import Memo
from nodes.records import NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.kinds.max_idle import MaxIdle
from policies.rules.kinds.quotas import Per, Quota
from policies.rules.node_size import NodeSize
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.relaxing import exceptions_by_policy, relax, replacing_quotas
from policies.rules.scope import PROD, Subject


@dataclass(frozen=True)
class PolicyGroup:
    """The policies, overhead and ratios that some nodes share, so that size rules are evaluated once for them all."""

    rulesets: tuple[Ruleset, ...]
    overhead: tuple[tuple[str, int], ...]
    size: NodeSize
    """This has only the resources that these policies' percentages refer to."""


class PolicyIndex:
    def __init__(self, rulesets: Sequence[Ruleset], groups: Mapping[str, frozenset[str]], now: float) -> None:
        self.written = tuple(sorted(rulesets, key=lambda ruleset: ruleset.name))
        self.groups = groups
        self.rulesets = tuple(ruleset for ruleset in self.written if ruleset.in_force(now))
        self.lapses_at = min((each.valid_until for each in self.rulesets if each.valid_until), default=inf)
        self.limits_idleness = any(ruleset.rules_of(MaxIdle) for ruleset in self.rulesets)
        self.lends = any(ruleset.lending for ruleset in self.rulesets)
        self.has_gpu_reserves = any(ruleset.gpu_reserves for ruleset in self.rulesets)
        enforced = [ruleset for ruleset in self.rulesets if ruleset.mode == ENFORCE]
        self._exceptions = exceptions_by_policy(self.rulesets)
        self.has_exceptions = bool(self._exceptions)
        self._enforced_quotas = {quota for ruleset in enforced for quota in ruleset.quotas}
        self._relax = cache(relax)
        self.binding_everybody = [
            replace(relax(each, self._exceptions[each]), covering=()) if each in self._exceptions else each
            for each in enforced
            if (each.gpu_reserves or each.quotas) and each.binds_everybody
        ]
        """These have only the rules that no exception lifts for anybody."""
        self.has_model_quotas = any(ruleset.model_quotas for ruleset in self.rulesets)
        self.adds_gpus = any(ruleset.adds_gpus for ruleset in enforced)
        self.shortest_duration = min((each.max_duration for each in self.rulesets if each.max_duration), default=inf)
        self.policy_groups: list[PolicyGroup] = []
        scopes = [scope for ruleset in self.rulesets for scope in (ruleset.applies_to, ruleset.exempt)]
        self._names = Names(name for scope in scopes for name in scope.nodes)
        self._labels = sorted({key for scope in scopes for key, _ in scope.labels})
        self._sized_by = _sized_by(self.rulesets)
        self._by_traits: dict[tuple, int] = {}
        self._numbers: dict[PolicyGroup, int] = {}
        self._effective_policies = Memo(4096)
        self._memo = Memo(65536)

    def subject(self, user: str, app: str = "", tier: str = PROD) -> Subject:
        return Subject(user, self.groups.get(user, frozenset()), app, tier)

    def policy_group_of(self, spec: NodeSpec) -> int:
        """Return the index of a node's entry in `policy_groups`, adding one if needed."""
        overhead = tuple(sorted(spec.overhead.items()))
        size = NodeSize.of(spec.allocatable, self._sized_by)
        traits = (spec.name if spec.name in self._names else None, overhead, size, *map(spec.labels.get, self._labels))
        if traits not in self._by_traits:
            rulesets = tuple(ruleset for ruleset in self.rulesets if ruleset.covers_node(spec))
            group = PolicyGroup(rulesets, overhead, size.only(_sized_by(rulesets)))
            if group not in self._numbers:
                self._numbers[group] = len(self.policy_groups)
                self.policy_groups.append(group)
            self._by_traits[traits] = self._numbers[group]
        return self._by_traits[traits]

    def about(self, subject: Subject) -> frozenset[Ruleset]:
        """Return the policies that cover this subject, on whichever nodes."""
        return self._memo.get(
            subject, lambda: frozenset(each for each in self.rulesets if each.covers_subject(subject))
        )

    def effective_policy(self, policy_group: int, about: frozenset[Ruleset], mode: str = ENFORCE) -> EffectivePolicy:
        """Return the combined policies, as one object for all policy groups on which they come out the same."""

        def find() -> EffectivePolicy:
            group = self.policy_groups[policy_group]
            rulesets = tuple(
                self._binding(ruleset, group, about)
                for ruleset in group.rulesets
                if ruleset in about and ruleset.mode == mode
            )
            return self._combined(rulesets, group)

        return self._memo.get((policy_group, about, mode), find)

    def size_policy(self, policy_group: int, policy: EffectivePolicy) -> EffectivePolicy:
        """Return a group's effective policy without the policies that have only quotas. More groups share that."""
        rulesets = tuple(ruleset for ruleset in policy.rulesets if len(ruleset.rules) > len(ruleset.quotas))
        return self._combined(rulesets, self.policy_groups[policy_group])

    def _combined(self, rulesets: tuple[Ruleset, ...], group: PolicyGroup) -> EffectivePolicy:
        size = group.size.only(_sized_by(rulesets))
        return self._effective_policies.get(
            (rulesets, group.overhead, size), lambda: EffectivePolicy(rulesets, dict(group.overhead), size)
        )

    def _binding(self, ruleset: Ruleset, group: PolicyGroup, about: frozenset[Ruleset]) -> Ruleset:
        """Return what a subject's exceptions leave of a policy on a group's nodes, as one object for all alike."""
        exceptions = [exception for exception in self._exceptions.get(ruleset, ()) if exception in about]
        if not exceptions:
            return ruleset
        covering = tuple(exception for exception in exceptions if exception in group.rulesets)
        elsewhere = tuple(exception for exception in exceptions if exception not in covering)
        return self._relax(ruleset, covering, elsewhere)

    def _counted(self, policy_group: int, about: frozenset[Ruleset]) -> list[Quota]:
        """Return the quotas that a job adds to.

        A job still counts under a quota that is relaxed for it, which binds again later. An exception's quota counts
        every job that the quota it replaces counts, so that the two never add up.
        """
        rulesets = [ruleset for ruleset in self.policy_groups[policy_group].rulesets if ruleset in about]
        quotas = [quota for ruleset in rulesets for quota in ruleset.quotas]
        quotas += [
            quota
            for ruleset in rulesets
            if ruleset in self._exceptions
            for exception, quota in replacing_quotas(ruleset, self._exceptions)
            if not _for_other_users(exception, quota, about)
        ]
        return list(dict.fromkeys(quotas))

    def quotas(self, policy_group: int, subject: Subject, models: Collection[str] = ()) -> list[tuple[Quota, str]]:
        """Return each quota that a job on cards of these models counts against, with its holder.

        Those of policies that only warn count too.
        """
        about = self.about(subject)
        quotas = self._memo.get((policy_group, about), lambda: self._counted(policy_group, about))
        if models:
            quotas = quotas + [
                each.of_model(model) for each in quotas if each.per == Per.USER_ON_MODEL for model in models
            ]
        return [(quota, holder) for quota in quotas for holder in quota.holders(subject.user, subject.groups)]

    def lifted_quotas(self, policy_group: int, subject: Subject, policy: EffectivePolicy) -> list[Quota]:
        """Return the enforced quotas that a job adds to although, through an exception, its `policy` lacks them."""
        about = self.about(subject)
        counted = self._memo.get((policy_group, about), lambda: self._counted(policy_group, about))
        return [quota for quota in counted if quota in self._enforced_quotas and quota not in policy.quotas]

    def quotas_of_holding(
        self, policy_group: int, holding: Holding, models: tuple[str, ...]
    ) -> list[tuple[Quota, str]]:
        """Return the quotas of another system's jobs. The answer is kept, since a user has such jobs on many nodes."""

        def find() -> list[tuple[Quota, str]]:
            groups = holding.groups.union(self.groups.get(holding.user, ()))
            return self.quotas(policy_group, Subject(holding.user, groups, holding.app), models)

        return self._memo.get((policy_group, holding.user, holding.app, holding.groups, models), find)


def _for_other_users(exception: Ruleset, quota: Quota, about: frozenset[Ruleset]) -> bool:
    """Return whether an exception's quota is per user, and can never bind the user whom these policies are about."""
    by_job = any(scope.apps or scope.tiers for scope in (exception.applies_to, exception.exempt))
    return quota.per not in (Per.NODE, Per.GROUP, Per.FLEET) and exception not in about and not by_job


def _sized_by(rulesets: Sequence[Ruleset]) -> set[str]:
    return {name for ruleset in rulesets for name in ruleset.sized_by}

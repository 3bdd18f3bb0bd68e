"""Finds the local rules that an Ocean node's own limits do not already imply."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from headroom.common.names import Names
from headroom.common.units import CARD, GPU
from nodes.records import NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import FeasibleRegion, SizeRule
from policies.rules.kinds.bounds import Maximum, Minimum, Step
from policies.rules.kinds.max_duration import MaxDuration
from policies.rules.kinds.quotas import Quota
from policies.rules.kinds.ratios import Ratio
from policies.rules.kinds.skus import OnlySkus
from policies.rules.node_size import NodeSize
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.rule import ValueRule
from policies.rules.scope import Scope, Subject


@dataclass(frozen=True)
class UnenforcedRule:
    policy: str
    sentence: str
    environments: tuple[str, ...]
    """Ocean lets a job break the rule in these environments."""


@dataclass(frozen=True)
class EnvironmentLimits:
    """These are the limits that Ocean enforces in one environment."""

    policy: EffectivePolicy
    region: FeasibleRegion


def unenforced_rules(node: NodeSpec, local: Sequence[Ruleset], mirrored: Sequence[Ruleset]) -> list[UnenforcedRule]:
    """Return the rules of the `local` policies in force on the node that its `mirrored` ones let a job break."""
    environments = {own.applies_to.apps: _limits_of(node, own) for own in mirrored if own.applies_to.apps}
    found = []
    for ruleset in local:
        covered = {min(apps, key=len): limits for apps, limits in environments.items() if _covers(ruleset, apps)}
        found += [
            UnenforcedRule(ruleset.name, text, tuple(names))
            for text, names in _breakable_in(node, ruleset, covered)
            if names
        ]
    return found


def _limits_of(node: NodeSpec, own: Ruleset) -> EnvironmentLimits:
    policy = EffectivePolicy([own] if own.mode == ENFORCE else [], {})
    left = [(quota, quota.limit(node.allocatable, node.capacity)) for quota in policy.quotas]
    return EnvironmentLimits(
        policy, policy.room(node.allocatable, left=left).restrict(policy.region.plus([Step(None, GPU, CARD)]))
    )


def _covers(ruleset: Ruleset, apps: Names) -> bool:
    """Return whether a policy covers an environment. Ocean knows no users, groups or tiers, so the app decides."""
    by_app = replace(ruleset, applies_to=Scope(apps=ruleset.applies_to.apps), exempt=Scope(apps=ruleset.exempt.apps))
    return any(by_app.covers_subject(Subject(app=app)) for app in apps)


def _breakable_in(
    node: NodeSpec, ruleset: Ruleset, environments: Mapping[str, EnvironmentLimits]
) -> Iterator[tuple[str, list[str]]]:
    """Yield the sentence of each of a policy's rules, with the environments in which a job can break it."""
    policy = EffectivePolicy([ruleset], node.overhead, NodeSize.of(node.allocatable))

    def breaking(rule: SizeRule) -> list[str]:
        return [name for name, limits in environments.items() if _can_break(rule, limits.region, node)]

    for rule in policy.region.rules:
        yield rule.sentence(), breaking(rule)
    for reserve in policy.gpu_reserves if node.allocatable.get(GPU) else ():
        # What a job may take depends on what is free. It is least when nothing is spare.
        yield reserve.sentence(), breaking(reserve.as_ratio({}))
    for quota in policy.quotas:
        yield (
            quota.sentence(),
            [] if _quota_is_enforced(quota, list(environments.values()), node) else list(environments),
        )
    for value_rule in ruleset.rules_of(ValueRule):
        limit = value_rule.value if isinstance(value_rule, MaxDuration) else 0  # Ocean knows no other such rule.
        looser = [name for name, limits in environments.items() if not 0 < (limits.policy.max_duration or 0) <= limit]
        yield value_rule.sentence(), looser


def _can_break(rule: SizeRule, region: FeasibleRegion, node: NodeSpec) -> bool:
    """Return whether the evaluator finds a request that the environment allows and the rule does not."""
    high = {name: node.allocatable.get(name, 0) for name in FeasibleRegion([rule]).resources}
    match rule:
        case Minimum():
            return rule.limit > 0 and bool(region.minimal({}, {rule.resource: rule.limit - 1}))
        case Maximum():
            return bool(region.minimal({rule.resource: rule.limit + 1}, high))
        case Ratio():
            beyond = rule.offset + (rule.divisor if rule.upper else -rule.divisor)
            opposite = region.plus([replace(rule, upper=not rule.upper, offset=beyond)])
            return bool(opposite.minimal({} if rule.for_idle_gpus else {rule.parent: 1}, high))
        case Step():
            least = region.smallest({rule.resource: 1}, high)
            above = least and region.smallest({rule.resource: least[rule.resource] + 1}, high)
            return any(rule.check(amounts) for amounts in (least, above) if amounts)
        case OnlySkus():
            least = region.smallest({}, {})
            return least is not None and (least != region.largest({}, {}) or rule.check(least) is not None)


def _quota_is_enforced(quota: Quota, environments: Sequence[EnvironmentLimits], node: NodeSpec) -> bool:
    """Return whether all the environments together stay within a quota, since Ocean counts each one separately."""
    if not quota.per_node:
        return False
    limit = quota.limit(node.allocatable, node.capacity)
    if quota.resource:
        size = node.allocatable.get(quota.resource, 0)
        takers = [
            limits for limits in environments if limits.region.minimal({quota.resource: 1}, {quota.resource: size})
        ]
        return min(size, sum(_own_quota(limits, quota.resource) or size for limits in takers)) <= limit
    return sum(_own_quota(limits, None) or limit + 1 for limits in environments) <= limit


def _own_quota(limits: EnvironmentLimits, resource: str | None) -> int | None:
    """Return the environment's `total` of a resource, or its `maxJobs`."""
    return next((quota.amount for quota in limits.policy.quotas if quota.resource == resource), None)

"""Reports on the sizes that a subject may ask for: on one node, and on any node when the fleet is idle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from headroom.common.units import Amounts
from jobs.scheduler.decision import Decision
from jobs.scheduler.filters import applicable_quotas, candidate_nodes, idle_room, limit_on
from jobs.scheduler.records import ResourceRequest, Verdict
from jobs.scheduler.state import Fleet
from nodes.records import NodeSpec
from policies.rules.effective_policy import EffectivePolicy, NodeRoom
from policies.rules.feasible_region import FeasibleRegion
from policies.rules.kinds.quotas import Quota
from policies.rules.limits import AmountRange, extremes
from policies.rules.policy import WARN
from policies.rules.reasons import Reason
from policies.rules.scope import Subject
from policies.rules.suggest import CandidateGroup


@dataclass(frozen=True)
class NodeLimits:
    """This report says what one job may take on a node when it is empty."""

    policy: EffectivePolicy
    warn_policy: EffectivePolicy
    region: FeasibleRegion
    ranges: Mapping[str, AmountRange]
    """Each of the node's resources has a range, unless no request is legal."""


@dataclass(frozen=True)
class QuotaStatus:
    quota: Quota
    holder: str
    limit: int
    used: int


def node_limits(fleet: Fleet, node: NodeSpec, subject: Subject) -> NodeLimits:
    def compute() -> NodeLimits:
        room = idle_room(fleet, state.spec, policy, subject) if policy.offers(subject.tier) else NodeRoom({})
        region = room.restrict(policy.region)
        return NodeLimits(policy, warn_policy, region, extremes(region, state.spec.allocatable))

    state = fleet.by_id[node.id]
    policy = fleet.policy_on(state, subject)
    warn_policy = fleet.policy_on(state, subject, WARN)
    shape = int(fleet.columns["shape"][state.row])
    return fleet.layout.get((NodeLimits, policy, warn_policy, shape, subject.tier, bool(subject.groups)), compute)


def warn_limits(fleet: Fleet, node: NodeSpec, subject: Subject) -> NodeLimits:
    """Return the limits that the policies in warn mode would set by themselves. They are the report's `policy`."""
    policy = fleet.policy_on(fleet.by_id[node.id], subject, WARN)
    region = idle_room(fleet, node, policy, subject).restrict(policy.region)
    return NodeLimits(policy, policy, region, extremes(region, node.allocatable))


def apps_with_own_rules(fleet: Fleet, node: NodeSpec, subject: Subject) -> list[str]:
    """Return the apps with which the subject meets other policies on this node than with the one that it has."""
    apps = {
        app
        for ruleset in fleet.policies.rulesets
        for app in (*ruleset.applies_to.apps, *ruleset.exempt.apps)
        if app and ruleset.covers_subject(replace(subject, app=app)) != ruleset.covers_subject(subject)
        if ruleset.covers_node(node)
    }
    return sorted(apps)


def quota_statuses(fleet: Fleet, node: NodeSpec, subject: Subject) -> list[QuotaStatus]:
    """Return the quotas and job limits that the subject meets on this node."""
    state = fleet.by_id[node.id]
    policy = fleet.policy_on(state, subject)
    on_models = [(quota.of_model(model), subject.user) for quota in policy.model_quotas for model in state.spec.models]
    return [
        QuotaStatus(quota, holder, limit_on(fleet, quota, node), fleet.quota_usage.on(quota, holder, state.row))
        for quota, holder in (*applicable_quotas(policy, subject), *on_models)
    ]


@dataclass(frozen=True)
class SizeCheck:
    """This is the verdict on a request on the idle fleet, for a system that does its own scheduling."""

    refused: bool
    warnings: Sequence[Reason]
    reasons: Sequence[Reason] = ()
    groups: Sequence[CandidateGroup] = ()
    """For a refusal, these are the policies and idle nodes from which a legal size can be suggested."""


def size_check(fleet: Fleet, request: ResourceRequest) -> SizeCheck:
    decision = Decision(fleet, request, mirrors=True)
    warnings = [reason for reason in decision.warnings if reason.lasting]
    if decision.verdict != Verdict.REFUSED:
        return SizeCheck(False, warnings)
    groups = decision.feasibility.candidates.distinct_groups(decision.feasibility.subject, mirrors=True)
    return SizeCheck(True, warnings, [reason for reason in decision.reasons if reason.lasting], groups)


def offered_skus(fleet: Fleet, subject: Subject) -> dict[str, Amounts]:
    """Return the SKUs that the subject may name. Of two with one name, the one on the most nodes wins."""
    groups = sorted(candidate_nodes(fleet, subject).groups, key=lambda group: group.count)
    return {name: sku for group in groups for name, sku in (group.warn_policy.skus | group.policy.skus).items()}

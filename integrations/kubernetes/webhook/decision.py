"""Decides whether the rules allow a pod's size. Free room and quota usage are left to the cluster."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass

from headroom.common import units
from integrations.kubernetes.webhook.workloads import NodeSelector, Pod
from jobs.fleet_view import FleetView
from jobs.scheduler.records import ResourceRequest
from policies.rules.effective_policy import EffectivePolicy, NodeRoom
from policies.rules.feasible_region import violations
from policies.rules.kinds.bounds import Maximum, Step
from policies.rules.policy import ENFORCE, WARN, Ruleset
from policies.rules.reasons import Code, Reason
from policies.rules.relaxing import relaxed
from policies.rules.scope import Subject
from policies.rules.suggest import CandidateGroup, Suggestion, suggest


@dataclass(frozen=True)
class PodDecision:
    refusals: Sequence[Reason] = ()
    suggestions: Sequence[Suggestion] = ()
    warnings: Sequence[Reason] = ()
    fits_no_node: bool = False
    """No node that Headroom knows of could take the pod."""


def decide(fleet: FleetView, pod: Pod, namespace: str) -> PodDecision:
    """Decide on a pod by its namespace and app. It has no user, since a controller creates a workload's pods."""
    subject = Subject(groups=frozenset([namespace]), app=pod.app)
    rulesets = fleet.policies_about(subject)
    # Kubernetes fills nothing in, so each amount that a rule could ask for is stated, if only as zero.
    amounts = dict.fromkeys(fleet.remember(("named", rulesets), lambda: _sized_resources(rulesets)), 0) | pod.amounts
    among = fleet.remember(pod.selector, lambda: _nodes_for(fleet, pod.selector), large=True)
    if not among:
        return _on_any_node(rulesets, pod.app, amounts)
    request = ResourceRequest(stated=tuple(amounts.items()), app=pod.app, groups=subject.groups, among=among)
    check = fleet.size_check(request)
    warnings = list(check.warnings)
    if not check.refused:
        return PodDecision(warnings=warnings)
    reasons = list(check.reasons)
    options = [CandidateGroup(_in_whole_devices(group.policy, amounts), group.rooms) for group in check.groups]
    if not any(room.fits(amounts) for option in options for room in option.rooms):
        # What follows a node's own ratio says nothing about the larger node that this pod would need.
        reasons = [reason for reason in reasons if not getattr(reason.rule, "source", None)]
    broken = [reason for reason in reasons if reason.code != Code.EXCEEDS_NODE]
    if not broken:
        # A waiting pod is what makes an autoscaler add a larger node.
        return PodDecision(warnings=reasons + warnings, fits_no_node=True)
    return PodDecision(
        broken + [each for each in reasons if each not in broken], suggest(options, amounts, app=pod.app), warnings
    )


def uncounted_devices(fleet: FleetView, pod: Pod, namespace: str) -> list[str]:
    """Return a warning for each way in which the pod takes GPUs that the rules about GPUs do not count."""
    if not (pod.mig_slices or pod.has_claims):
        return []
    rulesets = fleet.policies_about(Subject(groups=frozenset([namespace]), app=pod.app))
    named = set(fleet.remember(("limited", rulesets), lambda: _limited_resources(rulesets)))
    if units.GPU not in named:
        return []
    unruled = [name for name in pod.mig_slices if name.lower() not in named]
    warnings = [f"The rules about GPUs do not count {name}. A policy can limit it by that name." for name in unruled]
    if pod.has_claims:
        warnings.append("The rules about GPUs do not count devices taken through resource claims.")
    return warnings


def _nodes_for(fleet: FleetView, selector: NodeSelector) -> frozenset[int]:
    names = selector.names()
    named = fleet.nodes() if names is None else filter(None, map(fleet.node_named, names))
    nodes = [node for node in named if node.takes_pods and selector.matches(node)]
    # A pod that all its nodes' taints keep off will land on one of them once a taint is lifted.
    return frozenset(node.id for node in list(filter(selector.tolerates, nodes)) or nodes)


def _on_any_node(rulesets: Iterable[Ruleset], app: str, amounts: units.Amounts) -> PodDecision:
    """Decide on a pod that no known node matches, by the policies that will apply on any node that is added."""
    everywhere = relaxed(
        ruleset
        for ruleset in sorted(rulesets, key=lambda ruleset: ruleset.name)
        if not any(scope.nodes or scope.labels for scope in (ruleset.applies_to, ruleset.exempt))
    )
    policy = EffectivePolicy([ruleset for ruleset in everywhere if ruleset.mode == ENFORCE], {})
    warn_policy = EffectivePolicy([ruleset for ruleset in everywhere if ruleset.mode == WARN], {})
    warnings = violations(warn_policy.region.rules, amounts) + warn_policy.request_violations(app, None, amounts)
    if not (broken := violations(policy.region.rules, amounts) + policy.request_violations(app, None, amounts)):
        return PodDecision(warnings=warnings, fits_no_node=True)
    room = NodeRoom({name: Maximum(None, name, units.max_amount(name), Code.EXCEEDS_NODE) for name in amounts})
    return PodDecision(
        broken, suggest([CandidateGroup(_in_whole_devices(policy, amounts), [room])], amounts, app=app), warnings
    )


def _sized_resources(rulesets: Iterable[Ruleset]) -> list[str]:
    policy = EffectivePolicy(list(rulesets), {})
    sized_by = (name for ruleset in policy.rulesets for name in ruleset.sized_by)
    return units.ordered({*policy.region.resources, *policy.defaulted, *sized_by})


def _limited_resources(rulesets: Iterable[Ruleset]) -> list[str]:
    """Return the resources that a bound, a ratio, a SKU or a quota of these policies names."""
    names = []
    for ruleset in rulesets:
        for rule in (*ruleset.size_rules, *ruleset.relative_ratios, *ruleset.quotas):
            names += [getattr(rule, side, None) for side in ("resource", "parent")]
        names += [name for sku in ruleset.skus.values() for name in sku]
        names += [units.GPU for _ in ruleset.gpu_reserves]
    return [name for name in names if name]


def _in_whole_devices(policy: EffectivePolicy, resources: Iterable[str]) -> EffectivePolicy:
    """Return the policy with a step of one on each device, since Kubernetes has no half GPUs to suggest."""
    whole = copy(policy)
    devices = (name for name in resources if name not in (units.CPU, *units.SIZES))
    whole.region = policy.region.plus(Step(None, name, units.MILLI) for name in devices)
    return whole

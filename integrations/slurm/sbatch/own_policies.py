"""Applies Headroom's own policies to a Slurm job. Their rules about size bind what it takes on one node."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from headroom.common.units import Amounts
from integrations.slurm.cluster import JOBS, UNLIMITED, WALL
from integrations.slurm.labels import app_of
from integrations.slurm.sbatch.findings import SlurmFinding
from integrations.slurm.sbatch.forecast import SlurmForecast
from integrations.slurm.wording import RESOURCES, amounts_of, unit_of
from jobs.fleet_view import FleetView, viewing
from jobs.scheduler.reports.node_limits import NodeLimits, QuotaStatus
from nodes.records import NodeSpec
from policies.models import Policy
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import violations
from policies.rules.kinds.bounds import Maximum
from policies.rules.kinds.max_duration import MaxDuration
from policies.rules.messages import message
from policies.rules.reasons import Reason
from policies.rules.scope import Subject

TRES = {resource: tres for tres, resource in RESOURCES.items()}


class PolicyJudge:
    """Judges the forecasts of one request. It sorts each node once, since suggestions ask about the same ones again."""

    def __init__(self, now: datetime, *, enforced: bool) -> None:
        """Without `enforced` all reasons are warnings, since the cluster runs the job all the same."""
        self._now = now
        self._enforced = enforced
        self._limits: dict[Subject, dict[str, NodeLimits]] = {}

    def __call__(self, forecast: SlurmForecast) -> tuple[list[SlurmFinding], list[SlurmFinding]]:
        """Return the reasons and the warnings. Slurm chooses the node, so a job passes if any that suits it allows."""
        with viewing(self._now) as fleet:
            outcomes = list(self._outcomes(fleet, forecast))
        reasons, warnings = min(outcomes, key=lambda outcome: list(map(len, outcome)), default=([], []))
        if self._enforced:
            return reasons, warnings
        return [], [
            replace(each, message=f"{each.message} Slurm does not enforce this.") for each in reasons
        ] + warnings

    def _outcomes(self, fleet: FleetView, forecast: SlurmForecast) -> Iterator[list[list[SlurmFinding]]]:
        """Yield the reasons and the warnings on each kind of node."""
        access = forecast.access
        assert access
        if not (own := _own_policy_names(fleet)):
            return
        app = app_of(access.partition.name, access.qos.name if access.qos else "")
        amounts = amounts_of(forecast.allocation.largest_share)
        total = amounts_of(forecast.allocation.total)
        subject = fleet.subject(access.user, app)
        subject = replace(subject, groups=subject.groups | ({access.account} - {""}))
        names = [access.cluster.node_name(node.name) for node in forecast.nodes]
        for limits, spec in self._kinds(fleet, subject, names):
            reasons = _violations(limits.policy, spec.allocatable, app, forecast.seconds, amounts)
            warnings = _violations(limits.warn_policy, spec.allocatable, app, forecast.seconds, amounts)
            for status in fleet.quota_statuses(spec, subject):
                for reason in _over_quota(status, amounts if status.quota.per_node else total):
                    # Headroom cannot make a Slurm job wait, so a quota that is only used up for now is a warning.
                    (reasons if reason.lasting else warnings).append(reason)
            yield [[_finding(each) for each in found if each.policy in own] for found in (reasons, warnings)]

    def _kinds(self, fleet: FleetView, subject: Subject, names: list[str]) -> list[tuple[NodeLimits, NodeSpec]]:
        """Return one of these nodes for each set of limits that they have."""
        known = self._limits.setdefault(subject, {})
        for name in names:
            if name not in known and (spec := fleet.node_named(name)):
                known[name] = fleet.node_limits(spec, subject)
        examples = {id(known[name]): name for name in names if name in known}
        return [(known[name], spec) for name in examples.values() if (spec := fleet.node_named(name))]


def _own_policy_names(fleet: FleetView) -> frozenset[str]:
    names = Policy.objects.filter(origin="").values_list("name", flat=True)
    return fleet.remember(_own_policy_names, lambda: frozenset(names))


def _violations(
    policy: EffectivePolicy, allocatable: Amounts, app: str, seconds: int, amounts: Amounts
) -> list[Reason]:
    rules = (*policy.region.rules, *policy.room(allocatable).ratios)
    return violations(rules, amounts) + policy.request_violations(app, seconds, amounts)


def _over_quota(status: QuotaStatus, amounts: Amounts) -> Iterator[Reason]:
    quota = status.quota
    demand = quota.demand(amounts)
    if demand and Maximum(None, "", status.limit - status.used).check({"": demand}):
        lasting = demand > status.limit
        yield Reason(quota.code, quota.policy, quota.resource, demand, status.limit, quota, status.used, 0, lasting)


def _finding(reason: Reason) -> SlurmFinding:
    words = message(reason)
    if isinstance(reason.rule, MaxDuration):
        if reason.requested == UNLIMITED:
            words = f"{reason.rule.sentence()} This one has no time limit."
        return SlurmFinding(reason.code, words, WALL, reason.requested, reason.limit, reason.policy)
    if reason.requested is None or reason.limit is None or reason.resource not in TRES:
        return SlurmFinding(reason.code, words, "" if reason.resource else JOBS, policy=reason.policy)
    tres = TRES[reason.resource]
    unit = unit_of(tres)
    limit = reason.limit // unit if reason.limit < reason.requested else -(-reason.limit // unit)
    return SlurmFinding(
        reason.code, words, tres, reason.requested // unit, limit, reason.policy, lasting=reason.lasting
    )

"""Gathers what the exports say about every node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple

from headroom.common.units import Amounts
from jobs.fleet_turns import FleetTurns
from jobs.scheduler import Fleet, Memo
from jobs.scheduler.reports.class_limits import same_size_classes
from jobs.scheduler.reports.fleet_summary import FleetSummary, fleet_summary
from jobs.scheduler.reports.node_limits import node_limits
from jobs.scheduler.reports.node_status import pools_on
from nodes.records import NodeSpec
from policies.rules.feasible_region import FeasibleRegion
from policies.rules.limits import ratio_numbers, ratios
from policies.rules.scope import PROD, Subject

TURN_SECONDS = 0.02
MAX_CACHED_SUBJECTS = 3

PoolAmounts = dict[str, tuple[Amounts, Amounts]]
"""This is the size of each tier's pool on offer, and what is lent from it."""


class JobSizes(NamedTuple):
    ranges: Mapping[str, tuple[int, int]] = {}
    """This is the least and the most of each resource that one job may take. It is empty when no request is legal."""
    ratios: Sequence[Mapping[str, Any]] = ()
    """These are as `limits/` gives them."""


@dataclass(frozen=True)
class ExportData:
    summary: FleetSummary
    longest_wait: float
    allocated: Sequence[Amounts]
    """This is in the summary's order. The mappings below are by node id."""
    job_sizes: Mapping[int, JobSizes]
    pools: Mapping[int, PoolAmounts]


def export_data(*, user: str, now: datetime, app: str = "", tier: str = PROD, with_pools: bool = False) -> ExportData:
    """Return the amounts as of one moment, with this user's limits and the pools as of the turns that follow it."""

    @cache
    def ratios_of(region: FeasibleRegion, *resources: str) -> list[dict[str, Any]]:
        return [ratio_numbers(ratio) for ratio in ratios(region, resources)]

    def add_job_sizes(fleet: Fleet, node: NodeSpec) -> None:
        if node.id in fleet.by_id:
            limits = node_limits(fleet, node, subject)
            ranges = {name: (amounts.min, amounts.max) for name, amounts in limits.ranges.items()}
            job_sizes[node.id] = JobSizes(ranges, ratios_of(limits.policy.region, *node.capacity))

    turns = FleetTurns(lambda: now, TURN_SECONDS)
    with turns.take() as fleet:
        summary = fleet_summary(fleet)
        waiting_since = fleet.pending.columns["submitted_at"].min(initial=min(fleet.overdue(), default=fleet.now))
        longest_wait = float(fleet.now - waiting_since)
        allocated = [dict(fleet.by_id[node.id].allocated) for node in summary.nodes]
        subject = fleet.policies.subject(user, app, tier)
        job_sizes = _cached_job_sizes(fleet, subject)
        # Nodes of one class come one after another, so the limits of each class are worked out once.
        classes = same_size_classes(fleet, subject) if len(job_sizes) < len(summary.nodes) else []
        lends = with_pools and fleet.policies.lends
    turns.map(add_job_sizes, (node for alike in classes for node in alike.nodes if node.id not in job_sizes))
    pools = dict(turns.map(_pools, summary.nodes if lends else ()))
    return ExportData(summary, longest_wait, allocated, dict(job_sizes), pools)


def _cached_job_sizes(fleet: Fleet, subject: Subject) -> dict[int, JobSizes]:
    """Return what is known until a node or policy changes. A fleet can have more sizes than `node_limits` caches."""
    memo = fleet.layout.get(ExportData, lambda: Memo(MAX_CACHED_SUBJECTS))
    return memo.get((fleet.policies.about(subject), subject.tier, bool(subject.groups)), dict)


def _pools(fleet: Fleet, spec: NodeSpec) -> tuple[int, PoolAmounts]:
    node = fleet.by_id.get(spec.id)
    if not (node and fleet.lendings_on(node)):
        return spec.id, {}
    return spec.id, {
        tier: ({name: pool.size for name, pool in pools.items()}, dict(node.lent.get(tier, {})))
        for tier, pools in pools_on(fleet, node).items()
        if pools
    }

"""Filters all nodes at once for a request. The figures for a reason are worked out only when it is asked for."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import ior
from typing import Any

import numpy as np

from headroom.common.units import CARD, GPU, Amounts, nonzero
from jobs.scheduler.filters.candidates import CandidateNodes
from jobs.scheduler.filters.quota_limits import (
    UNLIMITED,
    gpu_reserve_everywhere,
    gpu_reserve_on,
    largest_pools,
    limit_everywhere,
)
from jobs.scheduler.records import from_pool
from jobs.scheduler.state import Column, Fleet, Mask, NodeState
from nodes.taints import PREFIX, blocking_taints
from policies.rules.kinds.idle_gpus import IdleGpuReserve, RelativeIdleGpuReserve
from policies.rules.kinds.quotas import Quota
from policies.rules.policy import Ruleset
from policies.rules.reasons import Code, Reason
from policies.rules.scope import Labels, Subject


@dataclass(frozen=True)
class FilterResult:
    """The nodes that one filter removes."""

    code: Code
    nodes: Mask
    explain: Callable[[Mask], Reason] | None = None
    quota: Quota | None = None
    holder: str = ""

    def reason(self, within: Mask, *, lasting: bool) -> Reason | None:
        nodes = self.nodes & within
        if not (count := int(np.count_nonzero(nodes))):
            return None
        return replace(self.explain(nodes) if self.explain else Reason(self.code), nodes=count, lasting=lasting)


def nodes_passing(results: Iterable[FilterResult], nodes: Mask) -> Mask:
    return ~reduce(ior, (result.nodes for result in results), ~nodes)


def short_of(
    code: Code, name: str, amount: int, have: Column, where: Any = None, tier: str | None = None
) -> FilterResult:
    """Return the nodes that have less than `amount`."""
    nodes = have < amount
    return FilterResult(
        code,
        nodes if where is None else nodes & where,
        lambda nodes: Reason(code, None, name, amount, int(have[nodes].max()), tier),
    )


def too_small(fleet: Fleet, amounts: Amounts) -> Iterator[FilterResult]:
    for name, amount in nonzero(amounts).items():
        yield short_of(Code.EXCEEDS_NODE, name, amount, fleet.columns["allocatable", name])


def stranding_gpus(
    fleet: Fleet, rulesets: Iterable[Ruleset], taken: Amounts, *, idle: bool, among: Mask | None = None
) -> Iterator[FilterResult]:
    """Yield the nodes that have room for a job but where it breaks `keep_per_idle_gpu`, looking only `among` some."""
    state = "allocatable" if idle else "room"
    for ruleset in rulesets:
        for reserve in ruleset.gpu_reserves:
            if isinstance(reserve, IdleGpuReserve) and reserve.excess(taken) <= 0:
                continue
            if amount := taken.get(reserve.resource):
                free = fleet.columns[state, reserve.resource]
                gpu = fleet.columns[state, GPU]
                kept = gpu_reserve_everywhere(fleet, reserve)
                tight = kept.at_most(gpu - taken.get(GPU, 0)) > free - amount
                nodes = fleet.covered(ruleset) & tight & (free >= amount)
                if (rows := (nodes if among is None else nodes & among).nonzero()[0]).size:
                    broken = kept.broken(taken, free[rows], gpu[rows], rows)
                    explain = partial(_explain_stranding, fleet, reserve, taken, free, gpu)
                    yield FilterResult(Code.WOULD_STRAND_GPUS, fleet.columns.mask(rows[broken]), explain)


def _explain_stranding(
    fleet: Fleet,
    reserve: IdleGpuReserve | RelativeIdleGpuReserve,
    taken: Amounts,
    free: Column,
    gpu: Column,
    nodes: Mask,
) -> Reason:
    per_gpu = gpu_reserve_everywhere(fleet, reserve).per_gpu
    row = _best(nodes, free - (gpu - taken.get(GPU, 0)).clip(0) * (per_gpu / CARD))
    own = gpu_reserve_on(fleet, reserve, int(fleet.columns["policy_group"][row]))
    assert own is not None
    reason = own.as_ratio({reserve.resource: int(free[row]), GPU: int(gpu[row])}).check(taken)
    assert reason is not None
    return replace(reason, varies=bool((per_gpu[nodes] != per_gpu[row]).any()))


def over_quota(
    fleet: Fleet, rulesets: Iterable[Ruleset], subject: Subject, amounts: Amounts, *, idle: bool
) -> Iterator[FilterResult]:
    """Yield the nodes where a quota stops a job. One that the job exceeds by itself counts only on the `idle` fleet."""
    for ruleset in rulesets:
        for quota in ruleset.quotas:
            demand = quota.demand(amounts)
            holders = quota.holders(subject.user, subject.groups) if demand else []
            for holder in holders[:1] if idle else holders:
                limit = limit_everywhere(fleet, quota)
                used = 0 if idle else fleet.quota_usage.everywhere(quota, holder)
                over = limit < demand if idle else (used > limit - demand) & (limit >= demand)
                if over is not False:
                    explain = partial(_explain_quota, quota, demand, limit, used)
                    yield FilterResult(quota.code, fleet.covered(ruleset) & over, explain, quota, holder)


def _explain_quota(quota: Quota, demand: int, limit: int | Column, used: int | Column, nodes: Mask) -> Reason:
    left = limit - used
    row = 0 if isinstance(left, int) else _best(nodes, left)
    limit, used = (each if isinstance(each, int) else int(each[row]) for each in (limit, used))
    return Reason(quota.code, quota.policy, quota.resource, demand, limit, quota, given=used)


def _best(nodes: Mask, suitability: Column) -> int:
    rows = np.flatnonzero(nodes)
    return int(rows[suitability[rows].argmax()])


def untolerated(fleet: Fleet, labels: Labels) -> FilterResult:
    """Return the nodes with a taint that keeps a request off. Selecting a taint's label tolerates it."""
    tolerated = frozenset(key.removeprefix(PREFIX) for key, _ in labels if key.startswith(PREFIX))

    def barring_label(node: NodeState) -> str | None:
        spec = node.spec
        keys = (PREFIX + key for key, _, _ in blocking_taints(spec.labels) if spec.takes_pods and key not in tolerated)
        return next((f"{key}={spec.labels[key]}" for key in keys), None)

    def find() -> Mask:
        return fleet.columns.mask(node.row for node in fleet.nodes.values() if barring_label(node))

    def explain(nodes: Mask) -> Reason:
        return Reason(Code.NODE_TAINTED, rule=barring_label(fleet.nodes[int(nodes.argmax())]))

    return FilterResult(Code.NODE_TAINTED, fleet.plans.get(("untolerated", tolerated), find), explain)


def pool_too_small(candidates: CandidateNodes, tier: str, amounts: Amounts) -> Iterator[FilterResult]:
    """Yield a result for each lent resource. It leaves out the nodes that are themselves too small."""
    fleet = candidates.fleet
    for name, amount in from_pool(amounts, tier).items():
        largest = fleet.plans.get((candidates, tier, name), partial(_largest_by_row, candidates, tier, name))
        yield short_of(Code.EXCEEDS_NODE, name, amount, largest, fleet.columns["allocatable", name] >= amount, tier)


def _largest_by_row(candidates: CandidateNodes, tier: str, name: str) -> Column:
    """Return each node's largest pool, worked out once for each size of node under each set of policies."""
    fleet = candidates.fleet
    rows = np.flatnonzero(candidates.nodes)
    keys = candidates.group_of[rows] * len(fleet.shapes) + fleet.columns["shape"][rows]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    pools = (largest_pools(fleet.nodes[row].spec, candidates.at(row).policy, tier) for row in rows[firsts].tolist())
    largest = np.full(fleet.columns.size, UNLIMITED)
    largest[rows] = np.array([pool.get(name, UNLIMITED) for pool in pools], np.int64)[places]
    return largest

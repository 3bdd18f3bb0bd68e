"""Checks a request against the idle, open fleet: what it fills to, and which nodes could ever take it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from math import inf

import numpy as np

from headroom.common.units import CPU, GPU, Amounts
from jobs.scheduler.filters.candidates import CandidateNodes, candidate_nodes
from jobs.scheduler.filters.card_filters import over_model_quota, too_few_matching
from jobs.scheduler.filters.node_filters import (
    FilterResult,
    nodes_passing,
    over_quota,
    pool_too_small,
    stranding_gpus,
    too_small,
    untolerated,
)
from jobs.scheduler.records import ResourceRequest, from_node
from jobs.scheduler.state import Column, Fleet, Mask, Memo
from policies.rules.effective_policy import EffectivePolicy, NodeRoom
from policies.rules.feasible_region import violations
from policies.rules.fill import fill, fill_anyway
from policies.rules.kinds.bounds import Maximum
from policies.rules.kinds.quotas import Quota
from policies.rules.policy import Ruleset
from policies.rules.reasons import Code, Reason

MAX_KEPT_ROWS = 16


@dataclass(frozen=True)
class FilledRequest:
    """One way in which the request is filled. Nodes under different policies may fill it differently."""

    amounts: Amounts
    taken: Amounts
    """It takes this from a node's free amounts."""
    nodes: Mask
    """These nodes fill the request in this way."""
    legal: Mask
    """On these of them it breaks no policy's rule on sizes, durations or tiers."""
    possible: Mask
    """These of them could take it if they were idle."""


class Feasibility:
    """With `mirrors`, a request that matches only mirrored nodes is checked on them as if it could start there."""

    def __init__(self, fleet: Fleet, request: ResourceRequest, *, mirrors: bool = False) -> None:
        self.fleet = fleet
        self.request = request
        self.subject = fleet.policies.subject(request.user, request.app, request.tier)
        if request.groups is not None:
            self.subject = replace(self.subject, groups=request.groups)
        self.candidates: CandidateNodes = candidate_nodes(
            fleet,
            self.subject,
            request.node,
            request.labels,
            request.among,
            request.cards,
            request.card_part,
            request.start_at,
        )
        self.mirrors = mirrors and self.candidates.only_mirrors
        self.violations: list[list[Reason]] = []
        """This has, for each group, the rules that the request breaks there whatever the node's size."""
        self.by_row = Memo(MAX_KEPT_ROWS)
        """Backfill keeps what the request needs on each of a few nodes here."""
        self._stated = dict(request.stated)
        self._passes = {each: not violations(each.size_rules, self._stated) for each in self.candidates.enforced}
        alike: dict[tuple, list[int]] = {}
        for number, group in enumerate(self.candidates.groups):
            amounts, reasons = self._fill(number)
            self.violations.append(group.policy.request_violations(request.app, request.duration, amounts) + reasons)
            alike.setdefault(tuple(amounts.items()), []).append(number)
        self.variants = [self._variant(dict(amounts), numbers) for amounts, numbers in alike.items()]
        self.possible = any(variant.possible.any() for variant in self.variants)
        if request.sku and not self.possible and any(variant.amounts for variant in self.variants):
            # The nodes that offer the SKU have the true reason, which the others would only bury.
            unoffered = Reason(Code.NOT_A_SKU, rule=request.sku)
            self.violations = [[each for each in reasons if each != unoffered] for reasons in self.violations]

    def _fill(self, number: int) -> tuple[Amounts, list[Reason]]:
        request = self.request
        stated = self._stated
        policy = self.candidates.groups[number].size_policy
        reasons = [] if policy.offers(request.tier) else [Reason(Code.TIER_NOT_OFFERED, rule=request.tier)]
        if request.sku:
            skus = self.candidates.groups[number].warn_policy.skus | policy.skus
            if request.sku not in skus:
                return {}, [*reasons, Reason(Code.NOT_A_SKU, rule=request.sku)]
            stated = skus[request.sku]
        elif self._needs_nothing(number):
            return stated, reasons
        amounts, broken = _filled(policy, tuple(stated.items()), request.grows)
        if broken is not None:
            return amounts, reasons + broken
        return (amounts if amounts == stated else self._within_reach(number, stated, amounts)), reasons

    def _needs_nothing(self, number: int) -> bool:
        """Return whether the request is legal as it stands and no default applies, which is the usual case."""
        policy = self.candidates.groups[number].policy
        if CPU not in self._stated or policy.overhead or not policy.defaulted <= self._stated.keys():
            return False
        return all(map(self._passes.__getitem__, policy.rulesets)) and not violations(
            policy.relative_ratios, self._stated
        )

    def _within_reach(self, number: int, stated: Amounts, amounts: Amounts) -> Amounts:
        """Return the filled amounts, lowered where no idle node of the group can give a default or a whole core."""
        policy = self.candidates.groups[number].policy
        rooms = self.candidates.rooms(number, self.subject, mirrors=self.mirrors)
        if any(room.fits(amounts) and not violations(room.ratios, amounts) for room in rooms):
            return amounts
        # What is kept for idle GPUs may lower a default, but it never adds a GPU.
        same_gpus = policy.region.plus([Maximum(None, GPU, amounts.get(GPU, 0))])
        with_reserves = (
            NodeRoom(room.maximums, room.ratios).restrict(same_gpus, stated) for room in rooms if room.ratios
        )
        regions = chain(with_reserves, (NodeRoom(room.maximums).restrict(policy.region, stated) for room in rooms))
        fillings = (fill(policy, stated, region, giving_way=self.request.grows) for region in regions)
        return next(filter(None, fillings), amounts)

    def _variant(self, amounts: Amounts, numbers: list[int]) -> FilledRequest:
        legal = self.candidates.mask([number for number in numbers if not self.violations[number]])
        variant = FilledRequest(
            amounts, from_node(amounts, self.request.tier), self.candidates.mask(numbers), legal, legal
        )
        if all(self.violations[number] for number in numbers):
            return variant
        return replace(variant, possible=nodes_passing(self.filter_results(variant), legal))

    def filter_results(self, variant: FilledRequest) -> Iterator[FilterResult]:
        """Yield the results of the filters that depend on a node's size."""
        if not self.mirrors:
            yield FilterResult(Code.NODE_MIRRORED, self.fleet.columns["mirrored"])
        elif self.request.among is None:  # The webhook has chosen its nodes by the pod's own tolerations.
            yield untolerated(self.fleet, self.request.labels)
        yield from too_small(self.fleet, variant.amounts)
        yield from pool_too_small(self.candidates, self.request.tier, variant.amounts)
        yield from stranding_gpus(self.fleet, self.candidates.enforced, variant.taken, idle=True, among=variant.nodes)
        yield from over_quota(self.fleet, self.candidates.enforced, self.subject, variant.amounts, idle=True)
        gpu = variant.amounts.get(GPU, 0)
        if gpu and self.request.cards:
            yield too_few_matching(self.fleet, self.request, gpu)
        if gpu and self.fleet.policies.has_model_quotas:
            large_enough = variant.nodes & (self.fleet.columns["allocatable", GPU] >= gpu)
            yield from over_model_quota(
                self.fleet, self.candidates.enforced, self.request, gpu, large_enough, idle=True
            )

    def policy_results(
        self, rulesets: Sequence[Ruleset], variant: FilledRequest, nodes: Mask, *, idle: bool
    ) -> Iterator[FilterResult]:
        """Yield the results of these policies' GPU reserves and quotas. Those on models look only at these nodes."""
        yield from stranding_gpus(self.fleet, rulesets, variant.taken, idle=idle, among=variant.nodes)
        yield from over_quota(self.fleet, rulesets, self.subject, variant.amounts, idle=idle)
        if self.fleet.policies.has_model_quotas:
            yield from over_model_quota(
                self.fleet, rulesets, self.request, variant.amounts.get(GPU, 0), nodes, idle=idle
            )

    def duration_on(self, row: int) -> int | None:
        return self.request.duration or self.candidates.at(row).policy.max_duration

    def durations(self, unlimited: float = inf) -> Column:
        """Return `duration_on` for every row, with `unlimited` where there is none."""
        by_group = [self.request.duration or group.policy.max_duration or unlimited for group in self.candidates.groups]
        return np.array([*by_group, 0])[self.candidates.group_of]

    def lifted_quotas_on(self, row: int) -> list[Quota]:
        """Return the quotas that do not bind the job on a node, but under which it may delay another job."""
        if not self.fleet.policies.has_exceptions:
            return []
        policy_group = int(self.fleet.columns["policy_group"][row])
        return self.fleet.policies.lifted_quotas(policy_group, self.subject, self.candidates.at(row).policy)

    def variant_on(self, row: int) -> FilledRequest:
        return next(variant for variant in self.variants if variant.nodes[row])


@lru_cache(maxsize=2048)
def _filled(
    policy: EffectivePolicy, stated: tuple[tuple[str, int], ...], giving_way: bool
) -> tuple[Amounts, list[Reason] | None]:
    """Return a filled request and, if no filling is legal, the rules that it breaks. Users ask for the same sizes."""
    if (amounts := fill(policy, dict(stated), giving_way=giving_way)) is not None:
        return amounts, None
    amounts = fill_anyway(policy, dict(stated))
    return amounts, violations(policy.region.rules, amounts)


def feasibility_of(fleet: Fleet, request: ResourceRequest, *, mirrors: bool = False) -> Feasibility:
    return fleet.plans.get((request, mirrors), lambda: Feasibility(fleet, request, mirrors=mirrors))

"""Writes some jobs of a batch on some nodes as an integer program, and reads its solution back as assignments.

The scheduler's filters become sums: a job on a node draws on budgets, and the program may not overdraw any.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, islice
from math import inf
from typing import NamedTuple

import numpy as np

from headroom.common.cards import CardType
from headroom.common.units import CARD, GPU
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.batch.program import Variable, solve
from jobs.scheduler.batch.simulation import Assignments
from jobs.scheduler.filters import (
    Feasibility,
    FitCheck,
    PoolTable,
    applicable_quotas,
    feasibility_of,
    limit_everywhere,
    limit_on,
    matching,
    nodes_passing,
)
from jobs.scheduler.records import Assignment, ResourceRequest, from_pool
from jobs.scheduler.scoring.choice import assignment_on, emptiest_first
from jobs.scheduler.state import Fleet, Mask, NodeState
from policies.rules.kinds.idle_gpus import IdleGpuReserve
from policies.rules.kinds.quotas import Quota
from policies.rules.reasons import Code
from policies.rules.scope import TIERS

WHY = "This node let the most of its batch start together."
MAX_TYPE_CHOICES = 256
"""This many ways to spread a job over a mixed node's types of card are looked at."""

StartOrder = tuple[float, ...]
"""Some rules depend on what has started before. Jobs with a lower start order go first."""


@dataclass(frozen=True)
class Candidate:
    """A candidate is the assignment that one variable of the program stands for."""

    request: ResourceRequest
    assignment: Assignment
    start_order: StartOrder
    whole_cards: tuple[CardType, ...]
    """It takes a whole card of each of these types. The slots are chosen after solving."""


class CardChoice(NamedTuple):
    slots: tuple[int, ...]
    whole_cards: tuple[CardType, ...]
    takes: dict[Hashable, int]


class BatchProblem:
    """A problem is made while the fleet is held, and solved afterwards. Identical jobs share their variables."""

    def __init__(
        self,
        fleet: Fleet,
        jobs: Mapping[ResourceRequest, list[int]],
        nodes: Mapping[ResourceRequest, Sequence[int]],
        value: Mapping[ResourceRequest, float],
        assignments: Assignments,
    ) -> None:
        """Take the jobs' indexes in the batch, the ids of the nodes to consider, and a solution to start from."""
        self._jobs = jobs
        self._initial = assignments
        self._initial_types = {index: _card_types(fleet, given) for index, given in assignments.items()}
        self._variables: list[Variable] = []
        self._candidates: list[Candidate] = []
        self._budgets: dict[Hashable, int] = {
            ("jobs", number): len(indexes) for number, indexes in enumerate(jobs.values())
        }
        self._whole_cards: dict[tuple[int, CardType], list[int]] = {}
        self._gpu_reserves: defaultdict[int, dict[IdleGpuReserve, None]] = defaultdict(dict)
        self._fraction_jobs = sum(
            len(indexes) for request, indexes in jobs.items() if _may_take_a_fraction(feasibility_of(fleet, request))
        )
        self._shared_cards = {
            (given.node_id, *given.slots) for given in assignments.values() if given.amounts.get(GPU, CARD) < CARD
        }
        pairs = []
        for number, request in enumerate(jobs):
            feasibility = feasibility_of(fleet, request)
            reachable = reachable_nodes(feasibility)
            for node in filter(None, map(fleet.by_id.get, nodes[request])):
                if reachable[node.row]:
                    pairs.append((number, feasibility, node))
                    self._gpu_reserves[node.row] |= dict.fromkeys(
                        feasibility.candidates.at(node.row).policy.gpu_reserves
                    )
        for number, feasibility, node in pairs:
            self._add_job(number, feasibility, node, value[feasibility.request])
        self._add_switches(fleet)

    def solve(self, seconds: float) -> tuple[Assignments, dict[int, StartOrder], bool]:
        """Return the assignments, their start orders, and whether the solution is known to be the best."""
        solution = solve(self._variables, self._budgets, self._initial_counts(), seconds)
        taken = [
            candidate for candidate, count in zip(self._candidates, solution.counts, strict=False) for _ in range(count)
        ]
        shared = {(candidate.assignment.node_id, *candidate.assignment.slots) for candidate in taken}
        whole = {
            (node_id, card_type): [slot for slot in slots if (node_id, slot) not in shared]
            for (node_id, card_type), slots in self._whole_cards.items()
        }
        unassigned = {request: iter(sorted(indexes)) for request, indexes in self._jobs.items()}
        assignments = {}
        start_orders = {}
        for candidate in taken:
            index = next(unassigned[candidate.request])
            assignment = candidate.assignment
            slots = assignment.slots or tuple(
                whole[assignment.node_id, card_type].pop(0) for card_type in candidate.whole_cards
            )
            assignments[index] = replace(assignment, slots=slots)
            start_orders[index] = candidate.start_order
        return assignments, start_orders, solution.optimal

    def _add_job(self, number: int, feasibility: Feasibility, node: NodeState, value: float) -> None:
        row = node.row
        taken = feasibility.variant_on(row).taken
        own_reserves = feasibility.candidates.at(row).policy.gpu_reserves
        takes: dict[Hashable, int] = {("jobs", number): 1}
        for budget, amount, left in draws(feasibility, row):
            takes[budget] = amount
            self._budgets[budget] = max(0, left)
        most = min(self._budgets[budget] // amount for budget, amount in takes.items())
        strands = 0
        for reserve in self._gpu_reserves[row]:
            excess = reserve.excess(taken)
            if excess < 0 or reserve in own_reserves:
                takes["kept", row, reserve] = excess
            if excess > 0:
                strands = max(strands, 1 if reserve in own_reserves else 2)
                takes["stranding", row, reserve] = int(reserve in own_reserves)
        # A prod job shrinks the pools. A user whose share grows may fall behind a reservation, which stops long jobs.
        duration = (
            (feasibility.duration_on(row) or inf) if row in BackfillReservations.of(feasibility.fleet).by_row else 0
        )
        start_order = -TIERS.index(feasibility.request.tier), tightest_quota(feasibility, row), strands, -duration
        for choice in self._card_choices(feasibility, node, taken.get(GPU, 0)) if most else ():
            self._variables.append(Variable(takes | choice.takes, most, 1, value))
            assignment = assignment_on(feasibility, row, choice.slots, WHY)
            self._candidates.append(Candidate(feasibility.request, assignment, start_order, choice.whole_cards))

    def _card_choices(self, feasibility: Feasibility, node: NodeState, gpu: int) -> Iterator[CardChoice]:
        """Yield each choice of cards. A fraction has one for each card; whole cards are counted, by their type."""
        node_id = node.spec.id
        if not gpu:
            yield CardChoice((), (), {})
            return
        cards = matching(node.spec, feasibility.request.cards, gpu, node.open_cards())
        whole: dict[CardType, list[int]] = {}
        for slot in emptiest_first(node, (slot for slot in cards if cards[slot] == CARD)):
            whole.setdefault(node.spec.card_types[slot], []).append(slot)
        for card_type, slots in whole.items():
            self._whole_cards[node_id, card_type] = slots
            self._budgets["whole", node_id, card_type] = len(slots)
        if gpu >= CARD:
            for types in islice(combinations_with_replacement(sorted(whole), gpu // CARD), MAX_TYPE_CHOICES):
                counts = Counter(types)
                if all(count <= len(whole[each]) for each, count in counts.items()):
                    held = self._model_draws(feasibility, node, types, CARD)
                    yield CardChoice((), types, {("whole", node_id, each): counts[each] for each in counts} | held)
            return
        slots = [slot for slot, left in cards.items() if gpu <= left < CARD]
        for alike in whole.values():
            slots += sorted(alike, key=lambda slot: (node_id, slot) not in self._shared_cards)[: self._fraction_jobs]
        for slot in slots:
            self._budgets["card", node_id, slot] = cards[slot] % CARD
            held = self._model_draws(feasibility, node, [node.spec.card_types[slot]], gpu)
            yield CardChoice((slot,), (), {("card", node_id, slot): gpu} | held)

    def _model_draws(
        self, feasibility: Feasibility, node: NodeState, types: Sequence[CardType], part: int
    ) -> dict[Hashable, int]:
        """Return what this part of cards of these types takes of the user's quotas on models."""
        takes: Counter[Hashable] = Counter()
        for general in feasibility.candidates.at(node.row).policy.model_quotas:
            for card_type in types:
                quota = general.of_model(card_type.model_key)
                for budget, amount, left in _quota_draws(
                    feasibility.fleet, quota, feasibility.subject.user, node.row, part
                ):
                    takes[budget] += amount
                    self._budgets[budget] = max(0, left)
        return dict(takes)

    def _add_switches(self, fleet: Fleet) -> None:
        """Add the variables that are no jobs. Each makes a budget available at the cost of another."""
        for (node_id, card_type), slots in self._whole_cards.items():
            for card in (("card", node_id, slot) for slot in slots):
                if card in self._budgets:
                    self._variables.append(Variable({card: -CARD, ("whole", node_id, card_type): 1}, 1))
        count = sum(map(len, self._jobs.values()))
        for row, reserves in self._gpu_reserves.items():
            for reserve in reserves:
                # On a node that is short already, jobs that add to the shortfall need others to make it up first.
                spare = reserve.excess(fleet.nodes[row].room)
                self._budgets["kept", row, reserve] = max(0, spare)
                self._budgets["stranding", row, reserve] = count if spare >= 0 else 0
                if spare < 0:
                    self._variables.append(
                        Variable({("stranding", row, reserve): -count, ("kept", row, reserve): -spare}, 1)
                    )

    def _initial_counts(self) -> list[int]:
        def key(request: ResourceRequest, assignment: Assignment, types: tuple[CardType, ...]) -> Hashable:
            return request, assignment.node_id, assignment.slots if assignment.amounts.get(GPU, 0) < CARD else types

        assigned = Counter(
            key(request, self._initial[index], self._initial_types[index])
            for request, indexes in self._jobs.items()
            for index in indexes
            if index in self._initial
        )
        counts = [assigned[key(each.request, each.assignment, each.whole_cards)] for each in self._candidates]
        used = (variable for variable, count in zip(self._variables, counts, strict=False) if count)
        drawn = {budget for variable in used for budget, amount in variable.takes.items() if amount > 0}
        switches = self._variables[len(counts) :]
        return counts + [
            int(any(switch.takes[budget] < 0 for budget in switch.takes.keys() & drawn)) for switch in switches
        ]


def _card_types(fleet: Fleet, assignment: Assignment) -> tuple[CardType, ...]:
    node = fleet.by_id.get(assignment.node_id)
    return tuple(sorted(node.spec.type_of(node.spec.card(slot)) for slot in assignment.slots)) if node else ()


def _may_take_a_fraction(feasibility: Feasibility) -> bool:
    return any(0 < variant.taken.get(GPU, 0) < CARD for variant in feasibility.variants)


Draw = tuple[Hashable, int, int]
"""A draw has a budget's name, what the job takes of it, and what is left of it."""


def reachable_nodes(feasibility: Feasibility) -> Mask:
    """Return where the job could start with the help of others, whose GPUs free what was kept for idle ones."""
    nodes = feasibility.fleet.columns.mask()
    for variant in feasibility.variants:
        results = FitCheck(feasibility, variant).results
        nodes |= nodes_passing(
            (result for result in results if result.code != Code.WOULD_STRAND_GPUS), variant.possible
        )
    return nodes


def draws(feasibility: Feasibility, row: int) -> Iterator[Draw]:
    """Yield all the draws but single cards and what is kept for idle GPUs, which are not plain sums."""
    variant = feasibility.variant_on(row)
    tier = feasibility.request.tier
    for name, amount in variant.taken.items():
        yield ("free", row, name), amount, int(feasibility.fleet.columns["room", name][row])
    for name, amount in from_pool(variant.amounts, tier).items():
        left = int(PoolTable.of(feasibility, variant.possible).free[name][row])
        yield ("pool", row, tier, name, left), amount, left
    reservations = BackfillReservations.of(feasibility.fleet)
    duration = feasibility.duration_on(row) or inf
    if spare := reservations.spare(row, duration):
        for name, amount in variant.taken.items():
            yield ("spare", row, name, spare.get(name, 0)), amount, spare.get(name, 0)
    for quota, holder in applicable_quotas(feasibility.candidates.at(row).policy, feasibility.subject):
        if demand := quota.demand(variant.amounts):
            yield from _quota_draws(feasibility.fleet, quota, holder, row, demand)
            if (unreserved := reservations.spare_under(quota, holder, row, duration)) is not None:
                yield ("spare", quota, holder, row if quota.per_node else None, unreserved), demand, unreserved


def tightest_quota(feasibility: Feasibility, row: int) -> float:
    """Return the least limit of the quotas that span nodes but scale with this one. Lower ones must start first."""
    scaled = (quota for quota in feasibility.candidates.at(row).policy.quotas if quota.scaled and not quota.per_node)
    return min((limit_on(feasibility.fleet, quota, feasibility.fleet.nodes[row].spec) for quota in scaled), default=inf)


def _quota_draws(fleet: Fleet, quota: Quota, holder: str, row: int, demand: int) -> list[Draw]:
    own_limit = limit_on(fleet, quota, fleet.nodes[row].spec)
    used = fleet.quota_usage.on(quota, holder, row)
    if quota.per_node:
        return [((quota, holder, row), demand, own_limit - used)]
    # Starting in the order of `tightest_quota`, the job counts against every limit from its own up.
    limits = np.unique(limit_everywhere(fleet, quota)).tolist() if quota.scaled else [own_limit]
    return [((quota, holder, limit), demand, limit - used) for limit in limits if limit >= own_limit]

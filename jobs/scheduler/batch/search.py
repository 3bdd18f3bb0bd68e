"""Looks for the way to start the most jobs of a batch, and then the most resources.

It starts from what placing them one by one would give, and keeps another answer only if that is better. A small batch
is then one integer program. A large one is improved a few nodes at a time, by the same program, until time is up.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

import numpy as np

from jobs.scheduler.batch.problem import WHY, BatchProblem, StartOrder, reachable_nodes
from jobs.scheduler.batch.simulation import Assignments, Simulation
from jobs.scheduler.filters import feasibility_of
from jobs.scheduler.records import Assignment, ResourceRequest
from jobs.scheduler.state import Column, Fleet

TURN_SECONDS = 0.08
"""The search works on the fleet for this long before it lets other threads have a turn."""
MIN_ROUND_SECONDS = 0.1
"""A round of improvement gets a tenth of the seconds that are left, but at least these."""
MAX_PAIRS = 1500
"""Up to this many pairs of a distinct job and a node, the whole batch is tried as one program."""
MAX_FAILED_ROUNDS = 30
"""The search gives up after this many rounds without a gain."""


def propose_batch(
    requests: Sequence[ResourceRequest],
    take_fleet: Callable[[], AbstractContextManager[Fleet]],
    seconds_left: Callable[[], float],
    *,
    all_or_nothing: bool,
) -> Assignments:
    """Return where the jobs of a batch that are to start now should go. Those that book ahead are left out."""
    undated = [index for index, request in enumerate(requests) if not request.start_at]
    search = BatchSearch([requests[index] for index in undated], take_fleet, seconds_left)
    found = search.run(all_or_nothing=all_or_nothing) if undated else {}
    return {undated[place]: assignment for place, assignment in found.items()}


class BatchSearch:
    """`take_fleet` gives the search one turn on the fleet, which may change between turns."""

    def __init__(
        self,
        requests: Sequence[ResourceRequest],
        take_fleet: Callable[[], AbstractContextManager[Fleet]],
        seconds_left: Callable[[], float],
    ) -> None:
        self._requests = requests
        self._take_fleet = take_fleet
        self._seconds_left = seconds_left
        self._value: dict[ResourceRequest, float] = {}
        self._nodes_for: dict[ResourceRequest, Column] = {}
        """These are the ids of enough of the nodes where each request could start."""
        self._reachable: list[int] = []
        self._room: defaultdict[int, float] = defaultdict(float)
        """This is the value of what each node has free."""
        self._start_orders: dict[int, StartOrder] = {}
        self._random = np.random.default_rng(0)

    def run(self, *, all_or_nothing: bool = False) -> Assignments:
        """Return the best assignments that are found in time."""
        requests = self._requests
        seconds = self._seconds_left()
        best = self._greedy(range(len(requests)))
        greedy_seconds = seconds - self._seconds_left()
        if len(best) == len(requests):
            return best
        self._simulate({}, self._measure())
        feasible = [index for index, request in enumerate(requests) if len(self._nodes_for[request])]
        if len(best) >= len(feasible) or (all_or_nothing and len(feasible) < len(requests)):
            return best
        # Largest first packs tightest when nearly all fit. Smallest first starts the most when many do not.
        share = 1 if all_or_nothing else len(best) / len(feasible)
        for sign, promising in ((-1, share > 0.85), (1, share < 0.75)):
            order = sorted(feasible, key=lambda index: sign * self._value[requests[index]])
            if (
                len(best) < len(feasible)
                and order != feasible
                and self._seconds_left() > (2 if promising else 20) * greedy_seconds
            ):
                best = max(best, self._greedy(order), key=self._rank)
        found = self._improved(best, feasible, until=greedy_seconds)
        return max(best, self._confirmed(found, feasible), key=self._rank) if found is not best else best

    def _rank(self, assignments: Iterable[int]) -> tuple[int, float]:
        """Rank solutions by their number of jobs, and then by their value."""
        values = sorted(self._value[self._requests[index]] for index in assignments)
        return len(values), float(f"{sum(values):.12g}")

    def _simulate(self, assignments: Assignments, steps: Iterable[Callable[[Simulation], object]]) -> Assignments:
        """Take every step, over as many turns as that needs."""
        steps = iter(steps)
        while True:
            with self._take_fleet() as fleet, ExitStack() as stack:
                at_start = self._seconds_left()
                simulation = stack.enter_context(Simulation(fleet, self._requests, assignments))
                # On a busy machine, adding the earlier jobs again would otherwise take up most of each turn.
                until = self._seconds_left() - max(TURN_SECONDS, 5 * (at_start - self._seconds_left()))
                for step in steps:
                    step(simulation)
                    if self._seconds_left() < until:
                        break
                else:
                    return assignments

    def _greedy(self, order: Iterable[int]) -> Assignments:
        return self._simulate({}, (partial(_admit, index, None) for index in order))

    def _measure(self) -> Iterator[Callable[[Simulation], None]]:
        """Yield the steps that note each job's value and reachable nodes, and each node's room."""
        names: set[str] = set()

        def note_job(request: ResourceRequest, simulation: Simulation) -> None:
            fleet = simulation.fleet
            feasibility = feasibility_of(fleet, request)
            rows = np.flatnonzero(reachable_nodes(feasibility))
            # Among as many nodes under the same policies as there are jobs, one is always left for this job alone.
            groups = feasibility.candidates.group_of[rows]
            enough = [rows[groups == group][: len(self._requests)] for group in np.unique(groups)]
            self._nodes_for[request] = fleet.columns["id"][np.concatenate([rows[:0], *enough])].astype(np.int32)
            sizes = [variant.amounts for variant in feasibility.variants if variant.possible.any()]
            self._value[request] = min((_value(fleet, amounts) for amounts in sizes), default=0)
            names.update(*sizes)

        def note_nodes(simulation: Simulation) -> None:
            fleet = simulation.fleet
            room = np.zeros(fleet.columns.size) + _value(fleet, {name: fleet.columns["room", name] for name in names})
            self._room.update({node.spec.id: room[row] for row, node in fleet.nodes.items()})

        yield from (partial(note_job, request) for request in dict.fromkeys(self._requests))
        yield note_nodes

    def _improved(self, assignments: Assignments, feasible: list[int], *, until: float) -> Assignments:
        """Return better assignments, or the same object if none is found before only `until` seconds are left."""
        initial = assignments
        pairs = 100.0
        failed_rounds = 0
        self._reachable = np.unique(np.concatenate(list(self._nodes_for.values()))).tolist()
        if len(assignments) < len(feasible) and sum(map(len, self._nodes_for.values())) <= MAX_PAIRS:
            assignments, optimal = self._solved(assignments, feasible, None, (self._seconds_left() - until) / 2)
            failed_rounds = MAX_FAILED_ROUNDS if optimal else 0
        while len(assignments) < len(feasible) and failed_rounds < MAX_FAILED_ROUNDS and self._seconds_left() > until:
            before = self._rank(assignments)
            jobs, nodes = self._neighbourhood(assignments, feasible, pairs)
            assignments, optimal = self._solved(
                assignments, jobs, nodes, max(MIN_ROUND_SECONDS, (self._seconds_left() - until) / 10)
            )
            pairs = min(MAX_PAIRS, pairs * 1.1) if optimal else max(20, pairs / 1.5)
            failed_rounds = 0 if self._rank(assignments) > before else failed_rounds + 1
        return max(initial, assignments, key=self._rank)

    def _neighbourhood(self, assignments: Assignments, feasible: list[int], pairs: float) -> tuple[list[int], set[int]]:
        """Draw some unassigned jobs, and some nodes with their jobs. Nodes with room to spare are likelier."""
        requests = self._requests
        jobs_on = defaultdict(list)
        spare = self._room.copy()
        for index, assignment in assignments.items():
            jobs_on[assignment.node_id].append(index)
            spare[assignment.node_id] -= self._value[requests[index]]
        waiting = [index for index in feasible if index not in assignments]
        waiting.sort(key=lambda index: self._value[requests[index]] * self._random.lognormal(0, 0.5))
        jobs: list[int] = []
        nodes: set[int] = set()
        rooms = np.array([spare[node] for node in self._reachable]).clip(1e-15)
        weights = (rooms + rooms.mean() / 2) / self._random.exponential(size=len(rooms))
        weight_of = dict(zip(self._reachable, weights.tolist(), strict=True))
        unassigned = iter(waiting)
        while len({requests[index] for index in jobs}) * len(nodes) < pairs and len(nodes) < pairs**0.65:
            # In turn, a node for an unassigned job, and one to which a job that is in its way could move.
            new = next(unassigned, None) if len(nodes) % 2 == 0 else None
            jobs += [] if new is None else [new]
            reachable = self._nodes_for[requests[self._random.choice(jobs) if new is None else new]].tolist()
            node = max((node for node in reachable if node not in nodes), key=weight_of.__getitem__, default=0)
            nodes.add(node or -len(nodes))
            jobs += jobs_on[node]
        return jobs + [index for _, index in zip(range(len(nodes)), unassigned, strict=False)], nodes

    def _solved(
        self, assignments: Assignments, jobs: list[int], nodes: set[int] | None, seconds: float
    ) -> tuple[Assignments, bool]:
        """Place these jobs anew, on these nodes or on any, and leave the rest where they are."""
        by_request = defaultdict(list)
        for index in jobs:
            by_request[self._requests[index]].append(index)
        moving = {index: assignments[index] for index in jobs if index in assignments}
        staying = {index: assignment for index, assignment in assignments.items() if index not in moving}
        current_nodes = [assignment.node_id for assignment in moving.values()]
        node_ids = {
            request: sorted(nodes or {*self._nodes_for[request].tolist(), *current_nodes}) for request in by_request
        }
        with self._take_fleet() as fleet:
            # Jobs on other nodes matter only through a quota that spans nodes, or their user's place in the queue.
            spanning = any(not quota.per_node for ruleset in fleet.policies.rulesets for quota in ruleset.quotas)
            with Simulation(fleet, self._requests, dict(staying) if spanning or fleet.pending.jobs else {}):
                problem = BatchProblem(fleet, by_request, node_ids, self._value, moving)
        found, start_orders, optimal = problem.solve(seconds)
        if self._rank(found) <= self._rank(moving):
            return assignments, optimal
        self._start_orders |= start_orders
        return staying | found, optimal

    def _confirmed(self, proposed: Assignments, feasible: list[int]) -> Assignments:
        """Return what the scheduler allows of a solution, with any other job that still fits."""
        order = sorted(proposed, key=lambda index: (index in self._start_orders, self._start_orders.get(index)))
        as_proposed = [partial(_admit, index, proposed[index]) for index in order]
        anywhere = [partial(_admit, index, None) for index in order + feasible]
        assignments = self._simulate({}, as_proposed + as_proposed + anywhere)
        # The program does not care where a job wastes least, so each that it placed may now move to a better node.
        moves = [partial(_move, index) for index, assignment in assignments.items() if assignment.why == WHY]
        moved = self._simulate(dict(assignments), moves)
        moved = self._simulate({}, [partial(_admit, index, moved[index]) for index in assignments if index in moved])
        return max(moved, assignments, key=len)


def _admit(index: int, proposal: Assignment | None, simulation: Simulation) -> None:
    if index not in simulation.assignments and (assignment := simulation.decide(index, proposal).assignment):
        simulation.assign(index, assignment)


def _move(index: int, simulation: Simulation) -> None:
    if before := simulation.assignments.get(index):
        simulation.unassign(index)
        assignment = simulation.decide(index).assignment
        simulation.assign(index, assignment if assignment and assignment.node_id != before.node_id else before)


def _value(fleet: Fleet, amounts: Mapping[str, Any]) -> float:
    """Return the sum of each amount's share of the fleet."""
    return sum(amount / float(fleet.total[name]) for name, amount in amounts.items() if fleet.total[name])

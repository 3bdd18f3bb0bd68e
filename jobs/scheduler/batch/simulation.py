"""Runs jobs on the fleet for a moment, to see what the scheduler then says about the next."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.decision import Decision
from jobs.scheduler.records import Assignment, ResourceRequest, RunningJob, per_card
from jobs.scheduler.scoring.choice import assignment_on
from jobs.scheduler.state import Fleet
from policies.rules.reasons import Reason

MAX_EXPLAINED = 20
"""A refusal explains this many of the jobs that stop an all-or-nothing batch."""

Assignments = dict[int, Assignment]
"""The keys are the jobs' indexes in their batch, in an order in which the jobs can start."""


class Simulation:
    """A simulation removes all its jobs from the fleet on exit. Nobody else may see the fleet until then."""

    def __init__(self, fleet: Fleet, requests: Sequence[ResourceRequest], assignments: Assignments) -> None:
        self.fleet = fleet
        self.requests = requests
        self.assignments = assignments
        """These are updated in place, so that the next simulation can go on from there."""

    def __enter__(self) -> Self:
        for index, assignment in list(self.assignments.items()):
            if assignment.node_id in self.fleet.by_id:
                self.assign(index, assignment)
            else:
                del self.assignments[index]
        return self

    def __exit__(self, *_: object) -> None:
        for index in self.assignments:
            self.fleet.forget(_id(index))

    def decide(self, index: int, proposal: Assignment | None = None) -> Decision:
        """Decide on one job. With a proposal, the assignment is that one if it is allowed, and else None."""
        decision = Decision(self.fleet, self.requests[index])
        if proposal:
            decision.assignment = _if_allowed(decision, proposal)
        return decision

    def assign(self, index: int, assignment: Assignment) -> None:
        request = self.requests[index]
        self.assignments[index] = assignment
        self.fleet.add_running(RunningJob.starting(_id(index), request, assignment, self.fleet.now))

    def unassign(self, index: int) -> None:
        self.fleet.forget(_id(index))
        del self.assignments[index]


class CheckedBatch(NamedTuple):
    """The keys are the jobs' indexes in their batch."""

    assignments: Assignments
    warnings: dict[int, list[Reason]]
    refusals: dict[int, list[Reason]]
    """These jobs stop an all-or-nothing batch."""


def recheck_batch(
    fleet: Fleet, requests: Sequence[ResourceRequest], proposed: Assignments, *, all_or_nothing: bool
) -> CheckedBatch:
    """Return the proposed assignments that are allowed now. A job whose node was taken may get another."""
    warnings = {}
    wanted = range(len(requests)) if all_or_nothing else proposed
    with Simulation(fleet, requests, {}) as simulation:
        for index, proposal in [*proposed.items(), *((index, None) for index in wanted)]:
            if index not in simulation.assignments and (decision := simulation.decide(index, proposal)).assignment:
                warnings[index] = decision.warnings
                simulation.assign(index, decision.assignment)
        missing = [index for index in wanted if all_or_nothing and index not in simulation.assignments]
        refusals = {index: simulation.decide(index).reasons for index in missing[:MAX_EXPLAINED]}
    return CheckedBatch(simulation.assignments, warnings, refusals)


def _id(index: int) -> int:
    """Return a negative id, which no saved job has."""
    return -1 - index


def _if_allowed(decision: Decision, proposal: Assignment) -> Assignment | None:
    node = decision.fleet.by_id.get(proposal.node_id)
    if node is None:
        return None
    cards = node.open_cards()
    allowed = any(nodes[node.row] and variant.amounts == proposal.amounts for variant, nodes in decision.options)
    reservations = BackfillReservations.of(decision.fleet)
    if allowed and reservations.chooses_cards(node.row, per_card(proposal.amounts)):
        allowed = bool(reservations.cards_for(decision.feasibility, node.row, None, among=proposal.slots))
    if allowed and all(cards.get(slot, 0) >= per_card(proposal.amounts) for slot in proposal.slots):
        return assignment_on(decision.feasibility, node.row, proposal.slots, proposal.why)
    return None

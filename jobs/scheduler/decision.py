"""Gives the one answer to "may this job start?", for a dry run, a submission and the queue alike."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from headroom.common.names import Names
from headroom.common.units import CARD, CORE, CPU, GPU, Amounts
from jobs.scheduler.backfill.forecast import estimate
from jobs.scheduler.backfill.promise_check import PromiseCheck, ahead_rules
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.backfill.shorter import shorter
from jobs.scheduler.filters import (
    FilledRequest,
    FilterResult,
    FitCheck,
    feasibility_of,
    no_matching_card,
    nodes_passing,
    unmatched,
)
from jobs.scheduler.records import Assignment, PendingJob, ResourceRequest, Verdict
from jobs.scheduler.scoring.choice import choose
from jobs.scheduler.scoring.node_share import grown, on_idle_node, promised_share, roomiest
from jobs.scheduler.state import Fleet, Mask
from policies.rules.feasible_region import violations
from policies.rules.policy import Ruleset
from policies.rules.reasons import Code, Reason, merged
from policies.rules.relaxing import lapsing_before
from policies.rules.suggest import LATER, Suggestion, suggest

NOT_ABOUT_SIZE = (Code.NO_MATCHING_NODE, Code.NODE_MIRRORED, Code.NODE_TAINTED, Code.TIER_NOT_OFFERED, Code.JOB_LIMIT)


class Decision:
    """The verdict on a request. Its properties are worked out on first use, so read them before the fleet changes."""

    def __init__(
        self, fleet: Fleet, request: ResourceRequest, *, pending_job: PendingJob | None = None, mirrors: bool = False
    ) -> None:
        self.fleet = fleet
        self.request = request = request.as_asked if request.start_at else request
        self.pending_job = pending_job
        self.feasibility = feasibility_of(fleet, request, mirrors=mirrors and not request.start_at)
        self.fit_checks = [FitCheck(self.feasibility, variant) for variant in self.feasibility.variants]
        self.delays_reservation = False
        self.options = [(check.variant, self._clear_of_reservations(check)) for check in self.fit_checks]
        """This pairs each way of filling the request with the nodes where it can start now."""
        self.fitting_nodes = sum(int(np.count_nonzero(nodes)) for _, nodes in self.options)
        self.verdict = (
            Verdict.FITS if self.fitting_nodes else Verdict.WAITS if self.feasibility.possible else Verdict.REFUSED
        )
        self.promise = PromiseCheck(self.feasibility, pending_job) if request.start_at else None
        """A request that books ahead has no options and no assignment. It fits if its time can be promised."""
        if self.promise:
            self.fitting_nodes = 0 if self.promise.row is None or self.queue_full else len(self.promise.fitting)
            self.verdict = (
                Verdict.FITS if self.fitting_nodes else Verdict.WAITS if self.promise.possible else Verdict.REFUSED
            )

    def _clear_of_reservations(self, check: FitCheck) -> Mask:
        if self.request.start_at:
            return self.fleet.columns.mask()
        if not (self.fleet.has_reservations and check.fitting.any()):
            return check.fitting
        delaying = list(BackfillReservations.of(self.fleet).filter_results(check, self.pending_job))
        check.results += delaying
        self.delays_reservation |= bool(delaying)
        return nodes_passing(delaying, check.fitting)

    @cached_property
    def assignment(self) -> Assignment | None:
        if self.promise or not (self.fitting_nodes and self.request.grows):
            return choose(self.feasibility, self.options, self.pending_job)
        least = choose(self.feasibility, roomiest(self.feasibility, self.options), self.pending_job)
        return least and grown(self.feasibility, least, self.pending_job)

    @property
    def row(self) -> int | None:
        """Return the row of the node on which the job starts, or which is promised to it."""
        if self.assignment:
            return self.fleet.by_id[self.assignment.node_id].row
        return self.promise.row if self.promise else None

    @cached_property
    def _most_likely(self) -> FilledRequest | None:
        if self.promise and self.promise.row is not None:
            return self.feasibility.variant_on(self.promise.row)

        def suitability(variant: FilledRequest) -> tuple[int, bool, int]:
            return int(variant.possible.sum()), bool(variant.amounts), int(variant.nodes.sum())

        return max(self.feasibility.variants, key=suitability, default=None)

    @cached_property
    def _promised_share(self) -> Amounts | None:
        return promised_share(self.feasibility, self.promise) if self.promise and self.request.grows else None

    @property
    def amounts(self) -> Amounts:
        """Return the amounts, with the omitted ones filled in."""
        if self.assignment:
            return self.assignment.amounts
        if self._promised_share:
            return self._promised_share
        if self._most_likely and self.request.grows and self.verdict == Verdict.WAITS:
            return on_idle_node(self.feasibility, self._most_likely)
        return self._most_likely.amounts if self._most_likely else dict(self.request.stated)

    @property
    def duration(self) -> int | None:
        """Return the stated duration, or else the longest allowed. What another system would give is not known."""
        if self.feasibility.mirrors:
            return self.request.duration
        if self.assignment:
            return self.assignment.duration
        if self.verdict == Verdict.WAITS and self._most_likely:
            return self.feasibility.duration_on(int(self._most_likely.possible.argmax()))
        return self.request.duration

    @cached_property
    def reasons(self) -> list[Reason]:
        """Return why the job cannot start now. The reasons that decide the verdict come first."""
        found = self._in_the_way()
        if not (found and self.request.start_at):
            return found
        lapsing = lapsing_before(self.fleet.policies.about(self.feasibility.subject), self.request.start_at)
        missed = (each for each in lapsing if each.relaxes in Names(reason.policy for reason in found if reason.policy))
        lasting = self.verdict == Verdict.REFUSED
        return found + [Reason(Code.EXCEPTION_LAPSES, rule=each, lasting=lasting) for each in missed]

    def _in_the_way(self) -> list[Reason]:
        if self.verdict == Verdict.FITS:
            return []
        if not self.fit_checks:
            named = self.fleet.selected(self.request.node, self.request.labels)
            if self.request.cards and named.any():
                return [no_matching_card(self.fleet, self.request, self.amounts.get(GPU, CARD), named)]
            return [Reason(Code.NO_MATCHING_NODE, rule=unmatched(self.fleet, self.request))]
        if self.promise and self.feasibility.possible:
            in_the_way = self.promise.reasons() if self.promise.row is None else []
            return in_the_way + merged(self.promise.too_far_ahead())
        found = [
            replace(reason, nodes=group.count)
            for group, broken in zip(self.feasibility.candidates.groups, self.feasibility.violations, strict=True)
            for reason in broken
        ]
        waits = self.verdict == Verdict.WAITS
        for check in self.fit_checks:
            variant = check.variant
            # A job that waits is not told what else is amiss on nodes that could never take it.
            possible = variant.possible if waits else variant.nodes
            temporary = [] if self.promise else check.results
            found += _explained(self.feasibility.filter_results(variant), temporary, variant.nodes, possible)
        return sorted(merged(found), key=lambda each: (each.lasting == waits, -each.nodes, each.resource != GPU))

    @cached_property
    def warnings(self) -> list[Reason]:
        """Return what blocks nothing: the policies in warn mode, and CPU in use outside jobs on the chosen node."""
        return self._policy_warnings() + self._outside_cpu()

    def _outside_cpu(self) -> list[Reason]:
        if not self.assignment or not (node := self.fleet.by_id[self.assignment.node_id]).outside_cpu:
            return []
        asked = self.assignment.amounts.get(CPU, 0)
        outside = node.metrics.outside[CPU]
        quiet = max(0, node.spec.allocatable_beside(CPU, outside) - node.allocated.get(CPU, 0))
        return [Reason(Code.USED_OUTSIDE, None, CPU, asked, quiet, given=outside, nodes=1, lasting=False)]

    def _policy_warnings(self) -> list[Reason]:
        """Return what the policies in warn mode would say on the chosen node, or else on all candidates."""
        fleet = self.fleet
        candidates = self.feasibility.candidates
        if not candidates.advised:
            return []
        where = candidates.nodes if self.row is None else fleet.columns.mask([self.row])
        found: list[Reason] = []
        for variant in self.feasibility.variants:
            nodes = variant.nodes & where if variant.amounts else fleet.columns.mask()
            counts = np.bincount(candidates.group_of[nodes])
            for number in np.flatnonzero(counts).tolist():
                warn_policy = candidates.groups[number].warn_policy
                broken = violations(warn_policy.region.rules, variant.amounts)
                broken += warn_policy.request_violations(self.request.app, self.request.duration, variant.amounts)
                ahead = (self.request.start_at or 0) - fleet.now
                broken += filter(None, (rule.check(ahead) for rule in ahead_rules(warn_policy)))
                found += [replace(reason, nodes=int(counts[number])) for reason in broken]
            results = partial(self.feasibility.policy_results, candidates.advised, variant, variant.nodes)
            found += _explained(results(idle=True), () if self.promise else results(idle=False), nodes, nodes)
        return merged(found) + (self._full_queues(candidates.advised) if self._would_be_queued else [])

    @cached_property
    def queue_full(self) -> list[Reason]:
        """Return the queue limits that keep a new job from waiting."""
        return self._full_queues(self.feasibility.candidates.enforced) if self._would_be_queued else []

    @property
    def _would_be_queued(self) -> bool:
        return self.promise.possible if self.promise else self.verdict == Verdict.WAITS

    def _full_queues(self, rulesets: Iterable[Ruleset]) -> list[Reason]:
        user = self.request.user
        own_jobs = len(self.fleet.pending.by_user.get(user, ())) + len(_promised_to(self.fleet, user))
        found = []
        for ruleset in rulesets:
            if self.pending_job or ruleset.max_queued is None or own_jobs < ruleset.max_queued:
                continue
            nodes = sum(
                int(np.count_nonzero(each.possible & self.fleet.covered(ruleset))) for each in self.feasibility.variants
            )
            if (
                nodes
                and (count := _pending_under(self.fleet, ruleset.written, self.request.user)) >= ruleset.max_queued
            ):
                limit = ruleset.max_queued
                found.append(Reason(Code.QUEUE_FULL, ruleset.name, None, count + 1, limit, None, count, nodes, False))
        return found

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        if self.promise and self.feasibility.possible:
            start = self.estimated_start if self.verdict == Verdict.WAITS else None
            return [Suggestion(LATER, self.amounts, start_at=start)] if start else []
        if self.verdict == Verdict.WAITS:
            return shorter(self.fit_checks, self.pending_job)
        if self.verdict != Verdict.REFUSED or not self.fit_checks:
            return []
        if all(reason.code in NOT_ABOUT_SIZE for reason in self.reasons if reason.lasting):
            return []
        groups = self.feasibility.candidates.distinct_groups(self.feasibility.subject, mirrors=self.feasibility.mirrors)
        stated = None if self.request.sku else dict(self.request.stated)
        return suggest(groups, self.amounts or {CPU: CORE}, self.request.duration, stated, self.request.app)

    @cached_property
    def estimated_start(self) -> float | None:
        if self.promise:
            return None if self.queue_full else self.promise.earliest
        return estimate(self.feasibility, self.pending_job) if self.verdict == Verdict.WAITS else None

    @property
    def reserved_node(self) -> str | None:
        """Return the name of the node on which the pending job's reservation keeps room, if it does."""
        reservation = self.pending_job and BackfillReservations.of(self.fleet).by_job.get(self.pending_job.id)
        if reservation and reservation.row in reservation.entry.after:
            return self.fleet.nodes[reservation.row].spec.name
        return None

    @property
    def position(self) -> int:
        """Return the job's position among all pending jobs, from 1."""
        return 1 + int(self.fleet.pending.jobs_ahead(self.request.user, self.pending_job, self.fleet.now).sum())


def _promised_to(fleet: Fleet, user: str) -> list[ResourceRequest]:
    return [job.request for job in fleet.promises.values() if job.request.user == user]


def _pending_under(fleet: Fleet, ruleset: Ruleset, user: str) -> int:
    """Return how many of a user's pending and promised jobs a policy applies to."""
    rows = np.flatnonzero(fleet.pending.of_users([user]) & fleet.pending.columns["live"])
    _, firsts, counts = np.unique(fleet.pending.columns["policy_class"][rows], return_index=True, return_counts=True)
    requests = (fleet.pending.at(row).request for row in rows[firsts])
    promised = ((request, 1) for request in _promised_to(fleet, user))
    return sum(
        int(count)
        for request, count in (*zip(requests, counts, strict=True), *promised)
        if ruleset in fleet.policies.about(fleet.policies.subject(user, request.app, request.tier))
        and (fleet.selected_by(request) & fleet.covered(ruleset)).any()
    )


def _explained(
    lasting: Iterable[FilterResult], temporary: Iterable[FilterResult], nodes: Mask, possible: Mask
) -> list[Reason]:
    """Return the reasons for the lasting results on `nodes`, and for the temporary ones on `possible`.

    What would strand GPUs even on the empty node is said once, as lasting.
    """
    lasting = list(lasting)
    fresh = nodes_passing((each for each in lasting if each.code == Code.WOULD_STRAND_GPUS), possible)
    reasons = [each.reason(nodes, lasting=True) for each in lasting]
    for each in temporary:
        reasons.append(each.reason(fresh if each.code == Code.WOULD_STRAND_GPUS else possible, lasting=False))
    return [reason for reason in reasons if reason]

"""Submits many jobs together. The packing is found without the fleet lock, and checked again under it."""

import hashlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from django.conf import settings

from headroom.accounts.access import Caller
from headroom.accounts.models import User
from headroom.accounts.users import ensure_user
from headroom.common.names import fold
from headroom.core.errors import Conflict, HeadroomError, Invalid
from jobs.admission import owner_name
from jobs.answers import JobStatus, ReasonReply, reason_replies
from jobs.fleet_turns import FleetTurns
from jobs.ledger import DatabaseLedger, open_ledger
from jobs.models import Job
from jobs.polling import job_statuses
from jobs.scheduler import (
    AFTER_CHANGE,
    BEFORE_NEW_JOB,
    Assignments,
    Decision,
    Fleet,
    ResourceRequest,
    apply_decision,
    propose_batch,
    recheck_batch,
    run_cycle,
)
from jobs.specs import JobSpec
from policies.rules.suggest import Suggestion

MAX_JOBS = 1000
TURN_SECONDS = 0.08
"""Suggestions for refused jobs are worked out on the fleet for this long at a time."""
PAUSE = 0.005
"""The search leaves the fleet to other threads for this many seconds between its turns."""

Clock = Callable[[], datetime]


class BatchRefused(Conflict):
    """Nothing was started or queued. `reasons` says why some jobs could not start, by index in the batch."""

    def __init__(self, reasons: dict[int, list[ReasonReply]]) -> None:
        super().__init__("Not all of the jobs can start together.")
        self.reasons = reasons


def submit_batch(
    *, caller: Caller, specs: Sequence[JobSpec], all_or_nothing: bool, clock: Clock, key: str = ""
) -> tuple[list[JobStatus], bool]:
    """Submit a batch, and return its jobs and whether it repeats an earlier one.

    This takes seconds, so it reads the clock as it goes. A batch with no accepted job does not use up its key.
    """
    batch = JobBatch(caller, specs, all_or_nothing, key)
    jobs = earlier = batch.earlier()
    if not earlier:
        proposed = batch.search(clock)
        with open_ledger(clock()) as ledger:
            earlier = batch.earlier()
            jobs = earlier or batch.admit(ledger, proposed)
    return job_statuses(jobs, clock()), bool(earlier)


class JobBatch:
    def __init__(self, caller: Caller, specs: Sequence[JobSpec], all_or_nothing: bool, key: str) -> None:
        self.specs = specs
        self.all_or_nothing = all_or_nothing
        self.caller = caller.name
        self.owners = _owner_names(caller, specs)
        # Each job is saved with a key of its own, made of the batch's key and the job's place.
        self.prefix = key and f"batch:{_digest(caller.name, key)}:"
        bodies = (spec.digest() for spec in specs)
        self.digest = key and _digest(str(all_or_nothing), *self.owners, *bodies)
        self._suggestions: dict[tuple[Fleet, int], dict[ResourceRequest, list[Suggestion]]] = defaultdict(dict)

    def earlier(self) -> list[Job]:
        """Return the jobs of the batch that this one repeats."""
        if not self.prefix:
            return []
        keyed = Job.objects.filter(
            user__username__in={self.caller, *self.owners},
            idempotency_key__gt="",  # Lets the partial index serve.
            idempotency_key__range=(self._key(0), self._key(MAX_JOBS)),
        )
        jobs = list(keyed.select_related("user", "use").defer("use__histograms").order_by("idempotency_key"))
        if any(job.body_digest != self.digest for job in jobs):
            detail = f"This Idempotency-Key belongs to the batch of job {jobs[0].pk}, which had another body."
        elif 0 < len(jobs) < len(self.specs):
            detail = f"This batch was submitted before, with job {jobs[0].pk}. Some of its jobs are no longer kept."
        else:
            return jobs
        raise Conflict(detail, code="idempotency_key_reused", attr="Idempotency-Key")

    def search(self, clock: Clock) -> Assignments:
        def suggest(fleet: Fleet, request: ResourceRequest) -> None:
            decision = Decision(fleet, request)
            if not decision.feasibility.possible:  # What any other job is offered depends on the jobs before it.
                self._suggested(fleet)[request] = decision.suggestions

        turns = FleetTurns(clock, TURN_SECONDS, PAUSE)
        with turns.take() as fleet:
            requests = self._requests(fleet)
        deadline = time.monotonic() + settings.BATCH_SECONDS
        proposed = propose_batch(
            requests, turns.take, lambda: deadline - time.monotonic(), all_or_nothing=self.all_or_nothing
        )
        if not self.all_or_nothing:
            turns.map(suggest, {request for index, request in enumerate(requests) if index not in proposed})
        return proposed

    def admit(self, ledger: DatabaseLedger, proposed: Assignments) -> list[Job]:
        if not run_cycle(ledger):
            run_cycle(ledger, BEFORE_NEW_JOB)
        requests = self._requests(ledger.fleet)
        assignments, warnings, refusals = recheck_batch(
            ledger.fleet, requests, proposed, all_or_nothing=self.all_or_nothing
        )
        if refusals:
            raise BatchRefused({index: reason_replies(reasons) for index, reasons in refusals.items()})
        users = User.objects.in_bulk(set(self.owners), field_name="username")
        users |= {name: ensure_user(name=name) for name in set(self.owners) - users.keys()}
        jobs = [spec.job(users[name], ledger.now) for spec, name in zip(self.specs, self.owners, strict=True)]
        with ledger.in_bulk(jobs):
            for index, assignment in assignments.items():
                jobs[index].warnings = reason_replies(warnings[index])
                ledger.start(jobs[index], assignment)
            if ledger.fleet.pending.freed_rows:
                run_cycle(ledger, AFTER_CHANGE)
            self._decide_the_rest(
                ledger, requests, {index: job for index, job in enumerate(jobs) if index not in assignments}
            )
            if self.prefix and any(job.live for job in jobs):
                for index, job in enumerate(jobs):
                    job.idempotency_key = self._key(index)
                    job.body_digest = self.digest
        return jobs

    def _decide_the_rest(self, ledger: DatabaseLedger, requests: list[ResourceRequest], jobs: dict[int, Job]) -> None:
        fleet = ledger.fleet
        suggested = self._suggested(fleet)
        decisions: dict[ResourceRequest, Decision] = {}
        for index, job in jobs.items():
            request = requests[index]
            version = fleet.version
            if request not in decisions:
                decisions[request] = Decision(fleet, request)
                if request in suggested:
                    decisions[request].suggestions = suggested[request]
            apply_decision(ledger, job, decisions[request], queue=self.specs[index].queue)
            if fleet.version != version:  # A refusal changes nothing, so its reasons serve for identical jobs too.
                decisions.clear()

    def _suggested(self, fleet: Fleet) -> dict[ResourceRequest, list[Suggestion]]:
        """Return the suggestions that were found before the lock was taken, unless a node or policy has changed."""
        return self._suggestions[fleet, fleet.layout_version]

    def _requests(self, fleet: Fleet) -> list[ResourceRequest]:
        requests = []
        for index, spec in enumerate(self.specs):
            with _in_job(index):
                if spec.start_at and self.all_or_nothing:
                    raise Invalid("With all_or_nothing every job starts now, so none can book ahead.", attr="start_at")
                requests.append(spec.request(fleet, self.owners[index]))
        return requests

    def _key(self, index: int) -> str:
        return f"{self.prefix}{index:04}"


def _owner_names(caller: Caller, specs: Sequence[JobSpec]) -> list[str]:
    """Return each job's owner. A user who is not stored yet keeps the spelling that the batch gives first."""
    names = []
    stored = User.all_named(spec.user for spec in specs)
    new: dict[str, str] = {}
    for index, spec in enumerate(specs):
        with _in_job(index):
            name = owner_name(caller, spec)
        names.append(name if name in stored else new.setdefault(fold(name), name))
    return names


@contextmanager
def _in_job(index: int) -> Iterator[None]:
    """Make an error name the job that it is about."""
    try:
        yield
    except HeadroomError as error:
        error.attr = f"jobs.{index}.{error.attr}"
        raise


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()

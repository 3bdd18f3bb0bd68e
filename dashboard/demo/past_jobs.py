"""Makes up the jobs of the time in which the demo did not run. The scheduler places them in memory, which is quick."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from random import Random

from dashboard.demo.metrics import StartedJob
from dashboard.demo.workload import DAY, HOUR, MINUTE, PINNED_JOBS, SWEEPS, RecurringJob
from headroom.accounts.models import User
from headroom.common.units import describe_all
from jobs.models import Job, JobUse
from jobs.replays.player import play
from jobs.replays.records import OWN, History, Outcome, PastJob
from jobs.replays.scenarios import todays_scenario
from jobs.rows import moment, request_of
from nodes import generations
from nodes.models import Node

OPENING = max(recurring.age for recurring in PINNED_JOBS)
"""The first job that goes through admission is submitted this long before the demo opens."""
QUIET = 12 * HOUR
"""No sweep is submitted this long before that, so that the queue has emptied by then."""

Arrival = tuple[float, float, RecurringJob]
"""A job is submitted at this time, and runs this long."""


def add_jobs(*, nodes: Mapping[str, Node], users: Mapping[str, User], since: float, now: datetime) -> None:
    """Add the jobs that have finished before those with which the demo opens."""
    opens = now.timestamp()
    arrivals = [arrival for recurring in PINNED_JOBS for arrival in _runs(recurring, since, opens - recurring.age)]
    arrivals += _sweeps(since, opens - OPENING - QUIET)
    arrivals = sorted((arrival for arrival in arrivals if arrival[2].user in users), key=lambda arrival: arrival[0])
    jobs = [recurring.spec.job(users[recurring.user], moment(at)) for at, _, recurring in arrivals]
    past = [
        PastJob(index, request_of(job, job.user.username), job.stated, at, at, at + run_time, system=OWN)
        for index, (job, (at, run_time, _)) in enumerate(zip(jobs, arrivals, strict=True))
    ]
    by_id = {node.pk: node for node in nodes.values()}
    finished = []
    for outcome in play(History(since, opens, past), todays_scenario(now)).outcomes:
        recurring = arrivals[outcome.job.id][2]
        if outcome.node_id in by_id and outcome.ended_at < opens - (recurring.age or OPENING):
            finished.append(_finish(jobs[outcome.job.id], recurring, outcome, by_id[outcome.node_id]))
    with generations.fleet_lock() as revision:
        for job in finished:
            job.revision = revision
        Job.objects.bulk_create(finished)
        JobUse.objects.bulk_create(map(_use, finished))


def _runs(recurring: RecurringJob, since: float, until: float) -> Iterator[Arrival]:
    """Yield a pinned job's runs, latest first. One is seldom submitted at night or at a weekend."""
    random = Random(recurring.name)
    while (end := round(until - random.uniform(5 * MINUTE, 0.15 * recurring.run_time))) > since + HOUR:
        until = max(since + 1, end - recurring.run_time * random.uniform(0.5, 1.25)) // 1
        yield until, end - until, recurring
        while not _in_working_hours(moment(until)) and random.random() < 0.85:
            until -= HOUR


def _sweeps(since: float, until: float) -> Iterator[Arrival]:
    for day in range(int(since // DAY), int(until // DAY) + 1):
        for recurring, count in SWEEPS.items():
            random = Random(f"{recurring.name} {day}")
            first = day * DAY + random.randrange(8 * HOUR, 13 * HOUR)
            if since <= first < until:
                for number in range(count):
                    yield first + 2 * number, round(recurring.run_time * random.uniform(0.7, 1.2)), recurring


def _in_working_hours(at: datetime) -> bool:
    return at.weekday() < 5 and 7 <= at.hour < 21


def _finish(job: Job, recurring: RecurringJob, outcome: Outcome, node: Node) -> Job:
    job.state = Job.State.FINISHED
    job.started_at = moment(outcome.started_at)
    job.ended_at = moment(outcome.ended_at)
    job.node = node
    job.node_name = node.name
    job.slots = list(outcome.slots)
    job.resources = outcome.amounts
    job.duration = job.stated_duration
    job.exit_status = recurring.exit_status(job.started_at)
    events = [(job.submitted_at, "queued", "Queued.")] if outcome.wait else []
    events.append((job.started_at, "started", f"Started on {node} with {describe_all(job.resources)}."))
    events.append((job.ended_at, "finished", f"Finished by {recurring.user}."))
    job.events = [{"at": at.isoformat(), "kind": kind, "text": text} for at, kind, text in events]
    return job


def _use(job: Job) -> JobUse:
    run = StartedJob.of(job)
    uses = [run.use(run.start + (run.end - run.start) * part / 8) for part in range(8)]
    mean = {name: sum(use[name] for use in uses) // len(uses) for name in run.amounts}
    peak = {name: max(use[name] for use in uses) for name in run.amounts}
    return JobUse(job_id=job.pk, at=job.ended_at, mean=mean, peak=peak)

"""Plays the lab's people and agents: their jobs go through admission, and their samples through recording."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from math import inf

from django.db import transaction
from django.db.models import Max, Q, QuerySet

from dashboard.demo import ahead, lab, metrics, past_history, past_jobs
from dashboard.demo.workload import DAY, HOUR, MINUTE, RECURRING_JOBS, RecurringJob
from headroom.accounts.models import User
from headroom.common.samples import STALE_AFTER
from headroom.core.changes.authors import Via, acting
from headroom.core.changes.models import Change
from headroom.core.errors import HeadroomError
from integrations.registry import advance_demos
from jobs import admission, held_back, lifecycle, reconcile
from jobs.metering.recording import NodeReport, record
from jobs.models import Job
from jobs.rows import moment
from nodes import inventory
from nodes.models import Node, Reading

PAST = 15 * DAY
LONG_STOP = 2 * HOUR
"""After a longer stop than this, the jobs that were left are ended and the demo opens afresh."""
SILENT_FOR = 25 * MINUTE
LONGEST_PAUSE = timedelta(seconds=max(recurring.pause for recurring in RECURRING_JOBS.values()))


@transaction.atomic
def seed(*, now: datetime) -> None:
    """Set the lab up, unless it is there, and bring it up to now. Whatever an operator changed stays."""
    if not Node.objects.exists() and not Job.objects.exists():
        founded = moment(now.timestamp() - PAST)
        lab.install(now=founded)
        Change.objects.update(at=founded)
        lab.try_a_policy(now=now)
    advance(now=now)


@transaction.atomic
@acting(user="demo", via=Via.PAGE)
def advance(*, now: datetime) -> None:
    """Simulate one step, after making up for any time in which the demo did not run."""
    nodes = _servers()
    users = User.objects.in_bulk(lab.USERS, field_name="username")
    last = Reading.objects.filter(node__in=nodes.values()).aggregate(last=Max("at"))["last"]
    if not nodes or (last and last >= now):
        return
    advance_demos(now=now)
    since = max(last.timestamp() if last else 0, now.timestamp() - PAST)
    if now.timestamp() - since > LONG_STOP:
        # Waiting jobs end first, so that none of them starts.
        for job in _jobs(users).filter(state__in=Job.LIVE).order_by("state"):
            end = lifecycle.finish if job.started_at else lifecycle.cancel
            end(job=job, by=job.user.username, now=max(last or job.submitted_at, job.started_at or job.submitted_at))
        past_jobs.add_jobs(nodes=nodes, users=users, since=since, now=now)
        _simulate_last_hours(nodes, users, since, now.timestamp())
    _step(_without_silent(nodes), users, [recurring for recurring in RECURRING_JOBS.values() if recurring.repeats], now)
    if now.timestamp() - since > STALE_AFTER or now.timestamp() // HOUR > since // HOUR:
        ahead.plan(nodes=nodes, users=users, now=now)
    if now.timestamp() - since > STALE_AFTER:
        past_history.add_history(nodes=_servers(), since=since, now=now)


def _simulate_last_hours(nodes: Mapping[str, Node], users: Mapping[str, User], since: float, now: float) -> None:
    """Simulate the last hours in a few steps, so that jobs have an age and one has just been evicted."""
    surge = (now - metrics.SURGE_LASTS) // metrics.SURGE_EVERY * metrics.SURGE_EVERY
    times = {max(since + 1, now - recurring.age) for recurring in RECURRING_JOBS.values() if recurring.age}
    times |= {surge + 5, surge + metrics.SURGE_LASTS - 5}
    _set_state(nodes, Node.State.OPEN)
    for at in sorted(times):
        begun = [recurring for recurring in RECURRING_JOBS.values() if now - recurring.age <= at]
        _step(nodes if at <= now - SILENT_FOR else _without_silent(nodes), users, begun, moment(at))
        if at >= now - HOUR:
            _set_state(nodes, Node.State.DRAINING)


def _step(
    nodes: Mapping[str, Node], users: Mapping[str, User], workload: Iterable[RecurringJob], now: datetime
) -> None:
    at = now.timestamp()
    runs = metrics.jobs_between(now, now)
    reports = {
        node.pk: NodeReport([metrics.sample(node.spec(), [run for run in runs if run.node == name], at)])
        for name, node in nodes.items()
    }
    record(reports=reports, now=now)
    for run in runs:
        end = run.start + run.recurring.run_time_of(run.id)
        if run.recurring is not metrics.UNKNOWN_JOB and run.end == inf and end <= at:
            # After a leap in time, it must have finished before it would have expired.
            ended = now if at - end < STALE_AFTER else moment(end)
            status = run.recurring.exit_status(moment(run.start))
            lifecycle.finish(job=Job(pk=run.id), by=run.recurring.user, now=ended, exit_status=status)
    for job in _jobs(users).filter(state=Job.State.RUNNING, held_back_by__isnull=False):
        held_back.report(job=job, by=None, now=now)
    reconcile.tick(now=now)

    recent = _jobs(users).filter(Q(state__in=Job.LIVE) | Q(ended_at__gt=now - LONGEST_PAUSE)).order_by("pk")
    ends = {(user, name): end for user, name, end in recent.values_list("user__username", "name", "ended_at")}
    for recurring in workload:
        ended_at = ends.get((recurring.user, recurring.name), now - LONGEST_PAUSE)
        if recurring.user in users and ended_at and (now - ended_at).total_seconds() >= recurring.pause:
            with suppress(HeadroomError):  # An operator may have removed what it asks for.
                job = admission.submit(user=users[recurring.user], spec=recurring.spec, now=now).status.job
                if recurring.held_back:
                    earlier = _jobs(users).filter(name=recurring.name, pk__lt=job.pk).values_list("pk", flat=True)
                    held_back.report(job=job, by=list(earlier[:1]), now=now)


def _servers() -> dict[str, Node]:
    return Node.objects.select_related("reading").in_bulk(lab.SERVERS, field_name="name")


def _without_silent(nodes: Mapping[str, Node]) -> dict[str, Node]:
    return {name: node for name, node in nodes.items() if name != lab.SILENT}


def _jobs(users: Mapping[str, User]) -> QuerySet[Job]:
    return Job.objects.filter(origin="", user__in=users.values()).select_related("user")


def _set_state(nodes: Mapping[str, Node], state: str) -> None:
    if (node := nodes.get(lab.DRAINING)) and node.state != state:
        node.state = inventory.change_node(node=node, state=state, drain_reason="A fan is being replaced").state

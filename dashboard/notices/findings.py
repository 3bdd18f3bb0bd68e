"""Finds the problems of nodes and the events of jobs that are worth a notice right now."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from django.conf import settings
from django.db.models import F, Min, Q, QuerySet
from django.urls import reverse

from dashboard.models import BY_MAIL, Destination, NoticeKind, mail_recipients
from dashboard.notices.messages import escape
from dashboard.pages.fleet.bars import idle_jobs
from headroom.accounts.models import User
from headroom.common.units import CPU, DOWN, GPU, RAM, describe, describe_all
from jobs.fleet_view import viewing
from jobs.models import IDLE_WARNING, Job
from jobs.scheduler.reports.node_status import IntrudedCard
from nodes.records import NodeSpec
from policies.rules.sentences import counted, listing, span, utc

MAX_NAMED = 5
IDLE_FOR = timedelta(minutes=15)
EXPIRY_WARNING = timedelta(minutes=30)
"""A job is about to expire in this last part of its duration, or in its last quarter if that is shorter."""
LOOK_BACK = timedelta(hours=1)
"""A start or an eviction is news for this long, which lets a worker that was stopped catch up."""
BOOKING_EVENTS = ("moved", "at_risk", "possible", "expired")


@dataclass(frozen=True)
class Finding:
    kind: str
    subject: str
    """The subject stays the same for as long as the episode lasts."""
    text: str
    page: tuple[str, str | int]
    user_id: int | None = None
    """The notice is for this user, or for the operators if this is None."""

    @property
    def path(self) -> str:
        return reverse(self.page[0], args=self.page[1:])


def of_nodes(now: datetime) -> list[Finding]:
    with viewing(now) as fleet:
        nodes = fleet.fleet_summary()
        overused = (nodes.nodes[index] for index in np.flatnonzero(nodes.over | (nodes.unbooked > 0)))
        overuse = [(node, *fleet.node_overuse(node)) for node in overused]
        intruded = fleet.intruded_cards()
    found = []

    def add(kind: NoticeKind, node: NodeSpec, text: str, suffix: str = "") -> None:
        found.append(Finding(kind, f"{node.id}{suffix}", f"{escape(node.name)} {text}", ("node", node.name)))

    for index in np.flatnonzero(nodes.stale):
        at = nodes.sampled_at[index]
        if nodes.nodes[index].has_sources:  # Nobody expects samples of a node without sources.
            last = f"its last sample is from {utc(at)}" if at > 0 else "it has no sample"
            add(NoticeKind.STALE, nodes.nodes[index], f"is stale and takes no jobs: {last}.")
    for index in np.flatnonzero((nodes.stranded > 0) & ~nodes.closed):  # A closed node takes no job anyway.
        amounts = {name: int(nodes.available[name][index]) for name in (CPU, RAM) if name in nodes.available}
        left = " and ".join(describe(name, amount, DOWN) for name, amount in amounts.items())
        gpus = describe(GPU, int(nodes.stranded[index]))
        add(
            NoticeKind.STRANDED,
            nodes.nodes[index],
            f"has {gpus} stranded" + (f", with {left} available." if left else "."),
        )
    for index in np.flatnonzero(nodes.absent):
        cards = counted(int(nodes.absent[index]), "card")
        add(NoticeKind.ABSENT, nodes.nodes[index], f"has {cards} in its capacity that its driver does not list.")
    users = {(each.node.id, each.card.slot): _users(each) for each in intruded}
    for node, over, slots in overuse:
        if any(over.values()):
            add(NoticeKind.OVERFULL, node, f"is overfull by {describe_all(over)}.")
        for slot in slots:
            by = f", by {users[node.id, slot]}" if (node.id, slot) in users else ""
            add(NoticeKind.UNBOOKED, node, f"has card {node.card(slot).index} in use without a job{by}.", f" {slot}")
    for each in intruded:
        if each.holders:
            owners = listing(sorted({escape(job.user) for job in each.holders}))
            text = f"has card {each.card.index} booked by {owners}, but in use by {_users(each)}."
            add(NoticeKind.INTRUDED, each.node, text, f" {each.card.slot}")
    return found


def of_jobs(now: datetime) -> Iterable[Finding]:
    """Return the findings about the jobs of the users who have a destination or get mail. Mirrored jobs give none."""
    destinations = Destination.objects.filter(~BY_MAIL, user__is_active=True).order_by()
    subscribed_at = dict(destinations.values_list("user_id").annotate(Min("created_at")))
    subscribed = Q(pk__in=destinations.values("user_id"))
    if settings.MAIL_URL:
        subscribed |= Q(pk__in=mail_recipients())
    elif not subscribed_at:
        return ()
    return of_users(User.objects.filter(subscribed), subscribed_at, now)


def of_users(subscribers: QuerySet[User], subscribed_at: Mapping[int, datetime], now: datetime) -> Iterator[Finding]:
    """Yield the findings about these users' jobs, but no start or eviction from before its user subscribed."""
    recently = now - LOOK_BACK
    jobs = Job.objects.filter(origin="", user__in=subscribers).order_by()

    waited = Q(started_at__gt=recently) & Q(started_at__gt=F("submitted_at"))
    running = jobs.filter(state=Job.State.RUNNING)
    # This is a subquery, or SQLite would walk every job that these users have ever had.
    ended = jobs.filter(pk__in=Job.objects.filter(ended_at__gt=recently).values("pk"))
    for job in (*running.filter(waited), *ended.filter(waited)):
        if job.started_at and job.started_at >= subscribed_at.get(job.user_id, recently):
            how = ", as booked" if job.start_at else f" after waiting {_roughly(job.started_at - job.submitted_at)}"
            yield _job_finding(job, NoticeKind.STARTED, f"started on {escape(job.node_name)}{how}.")
    booked = jobs.filter(state=Job.State.QUEUED, start_at__isnull=False)
    missed = ended.filter(state=Job.State.EXPIRED, start_at__isnull=False, started_at=None)
    for job in (*booked, *missed):
        yield from _of_booking(job)
    for job in ended.filter(state=Job.State.EVICTED):
        if job.ended_at and job.ended_at >= subscribed_at.get(job.user_id, recently):
            text = f"was evicted from {escape(job.node_name)}. {_last_event(job, Job.State.EVICTED)}".strip()
            yield _job_finding(job, NoticeKind.EVICTED, text)

    idle = idle_jobs(now).filter(job__origin="", job__user__in=subscribers, idle_since__lte=now - IDLE_FOR)
    for use in idle.select_related("job").defer("histograms"):
        cards = describe(GPU, use.job.resources[GPU])
        text = f"has left {cards} on {escape(use.job.node_name)} idle for {_roughly(now - (use.idle_since or now))}."
        yield _job_finding(use.job, NoticeKind.IDLE, text)

    with viewing(now) as fleet:
        running_jobs = fleet.running_jobs()
        intruded = fleet.intruded_cards()
    warned = running.filter(use__idle_since__lte=F("idle_warned_at"))
    for job in warned if any(job.idle_warned_at > 0 for job in running_jobs) else ():
        text = f"on {escape(job.node_name)} is idle. {_last_event(job, IDLE_WARNING)}"
        yield _job_finding(job, NoticeKind.IDLE, text, f" {job.idle_warned_at:%j %H%M%S}")
    intruded_jobs = {job.id: each for each in intruded for job in each.holders}
    for job in running.in_bulk(intruded_jobs).values():
        each = intruded_jobs[job.pk]
        text = f"has booked card {each.card.index} of {escape(each.node.name)}, which is in use by {_users(each)}."
        yield _job_finding(job, NoticeKind.INTRUDED, text)
    at = now.timestamp()
    soon = [
        job.id
        for job in running_jobs
        if 0 < job.ends_at - at <= min(EXPIRY_WARNING.total_seconds(), (job.ends_at - job.started_at) / 4)
    ]
    for job in running.in_bulk(soon).values():
        if (end := job.expires_at) and end - now <= EXPIRY_WARNING:
            text = f"expires at {utc(end.timestamp())}, in {_roughly(end - now)}. Extend it if it needs longer."
            yield _job_finding(job, NoticeKind.EXPIRING, text, f" {job.duration}")  # An extended job is warned again.


def _of_booking(job: Job) -> Iterator[Finding]:
    """Yield the last event of a job that is booked ahead, if that says that it has moved, is at risk or has expired."""
    last = next((event for event in reversed(job.events) if event["kind"] in BOOKING_EVENTS), None)
    if last and job.start_at and last["kind"] != "possible":
        text = f"was booked for {utc(job.start_at.timestamp())}. {escape(last['text'])}"
        yield _job_finding(job, NoticeKind.BOOKING, text, f" {last['kind']} {job.held_node}")


def _job_finding(job: Job, kind: NoticeKind, text: str, suffix: str = "") -> Finding:
    name = f" “{escape(job.name)}”" if job.name else ""
    return Finding(kind, f"{job.pk}{suffix}", f"Job {job.pk}{name} {text}", ("job", job.pk), job.user_id)


def _last_event(job: Job, kind: str) -> str:
    return next((escape(event["text"]) for event in reversed(job.events) if event["kind"] == kind), "")


def _users(card: IntrudedCard) -> str:
    """Name the first few users and programs that are on a card without having booked it."""
    names = dict.fromkeys(
        escape(process.user or "an unknown user") + (f" ({escape(process.name)})" if process.name else "")
        for process in card.intruders
    )
    return listing(list(names)[:MAX_NAMED] + ["others"] * (len(names) > MAX_NAMED))


def _roughly(time: timedelta) -> str:
    seconds = max(1, round(time.total_seconds()))
    return span(seconds if seconds < 60 else seconds // 60 * 60)

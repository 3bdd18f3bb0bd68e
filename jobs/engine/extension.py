"""Whether a job may have another duration."""

from dataclasses import replace
from math import inf

from jobs.engine.claims import Hold, line_up
from jobs.engine.fleet import Fleet
from jobs.engine.holds import Holds
from jobs.engine.plan import plan
from jobs.engine.status import terms_on
from jobs.engine.timeline import Timeline, moments
from policies.rules.reasons import Code, Reason


def too_long(fleet: Fleet, job_id: int, duration: int) -> list[Reason]:
    """On its node for a running job; on every node that could take it for a waiting one."""
    if booking := fleet.bookings.get(job_id):
        subject = fleet.rules.subject(booking.user, booking.app, booking.tier)
        return terms_on(fleet, fleet.by_id[booking.node_id], subject).too_long(duration)
    longer = plan(fleet, replace(fleet.waiting.jobs[job_id].request, duration=duration))
    reasons = (reason for broken in longer.broken for reason in broken)
    return [] if longer.possible else [reason for reason in reasons if reason.code == Code.TOO_LONG]


def delays_holder(fleet: Fleet, job_id: int, duration: int) -> Hold | None:
    """A hold on a running job's node whose holder would start later."""
    booking = fleet.bookings.get(job_id)
    if booking is None:
        return None
    site = fleet.by_id[booking.node_id]
    holds = Holds.of(fleet).by_row.get(site.row, [])
    longer = site.bookings | {job_id: replace(booking, ends_at=booking.started_at + duration)}
    futures = Timeline.of(fleet).on(site.row), moments(site, longer.values())
    pairs = zip(*(line_up(site.row, future, holds, fleet.now) for future in futures), strict=True)
    return next((before for before, after in pairs if (after.at or inf) > (before.at or inf)), None)

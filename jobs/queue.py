"""Moves the queue on: expires jobs and starts waiting ones, inside whichever transaction holds the ledger."""

from itertools import islice

from headroom.health import pulse
from headroom.health.models import Pulse
from jobs import rows
from jobs.answers import reason_replies
from jobs.engine.promotion import Promotion
from jobs.ledger import Ledger
from jobs.lookups import current_job
from jobs.models import Job
from policies.rules.sentences import span

PATIENCE = 8
"""How many jobs that cannot start a request looks at. The clock looks at the rest within a second."""
MAX_CHANGES = 200
"""How many jobs one transaction starts or expires, so that it does not hold the lock for long."""
THOROUGH = 1000
"""Stands in for both before a new job starts, which must not overtake a waiting one."""


def settle(ledger: Ledger) -> bool:
    """Whether it got through the whole queue."""
    expire(ledger)
    return promote(ledger)


def promote(ledger: Ledger, patience: int = PATIENCE) -> bool:
    return _start(ledger, Promotion(ledger.fleet, patience), MAX_CHANGES)


def start_those_ahead(ledger: Ledger, user: str | None = None) -> None:
    """Takes up what `settle` left: the jobs ahead of a new one of this user, or else all."""
    _start(ledger, Promotion(ledger.fleet, THOROUGH, user), THOROUGH)


def _start(ledger: Ledger, promotion: Promotion, most: int) -> bool:
    for judgement in islice(iter(promotion.next, None), most):
        assert judgement.waiter
        assert judgement.start
        job = current_job(judgement.waiter.id)
        job.warnings = reason_replies(judgement.warnings)
        ledger.start(job, judgement.start)
    promotion.close()
    return promotion.finished


def expire(ledger: Ledger) -> None:
    now = ledger.fleet.now
    due = ledger.fleet.deadlines.due(now)[:MAX_CHANGES]
    if not due:
        return
    # A heartbeat could not have arrived since the web server was last up, so leases run out only until then.
    heard = min(now, rows.seconds(pulse.seen_at(Pulse.WEB)) or now)
    for job in map(current_job, sorted(due)):
        lease_until = rows.seconds(job.lease_until)
        if rows.ends_at(job) <= now:
            ledger.end(job, Job.State.EXPIRED, f"It reached its duration of {span(job.duration or 0)}.")
        elif lease_until and lease_until <= heard:
            ledger.end(job, Job.State.EXPIRED, f"No heartbeat came within its lease of {span(job.lease or 0)}.")
        elif lease_until:
            ledger.fleet.deadlines.set(job.pk, min(rows.ends_at(job), max(lease_until, now + 0.5)))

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


def settle(ledger: Ledger) -> None:
    expire(ledger)
    promote(ledger)


def promote(ledger: Ledger, patience: int = PATIENCE) -> None:
    promotion = Promotion(ledger.fleet, patience)
    for judgement in islice(iter(promotion.next, None), MAX_CHANGES):
        assert judgement.waiter
        assert judgement.start
        job = current_job(judgement.waiter.id)
        job.warnings = reason_replies(judgement.warnings)
        ledger.start(job, judgement.start)
    promotion.close()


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

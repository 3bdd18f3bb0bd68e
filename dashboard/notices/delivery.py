"""Sends each destination what waits for it, as one message, and tries again later if that fails."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Exists, OuterRef

from dashboard.models import BY_MAIL, MIN_INTERVAL, Destination, Notice
from dashboard.notices import messages, services

MAX_PARALLEL = 16
MAIL_CONNECTIONS = 4
"""A mail server lets one sender have only a few connections."""
LONGEST_WAIT = 3600
CLAIM_SECONDS = 120
"""A worker has a destination to itself for this long. If it dies, another sends the message."""
RETENTION = timedelta(days=3)

_busy = {by_mail: threading.Lock() for by_mail in (False, True)}


def deliver(*, now: datetime, by_mail: bool = False) -> None:
    """Send the notices that are due: those for users' own addresses, or else all others.

    Each of the two takes at most one of a worker's threads, however many services hang, and never waits for the other.
    """
    if _busy[by_mail].acquire(blocking=False):
        try:
            _deliver(now, by_mail)
        finally:
            _busy[by_mail].release()


def _deliver(now: datetime, by_mail: bool) -> None:
    if (outdated := Notice.objects.filter(created_at__lt=now - RETENTION)).exists():
        outdated.delete()
    at = now.timestamp()
    has_notices = Exists(Notice.objects.filter(destination=OuterRef("pk")))
    due = Destination.objects.receiving().filter(has_notices, BY_MAIL if by_mail else ~BY_MAIL, due__lte=at)
    claimed = [
        (destination, notices)
        for destination in due.select_related("user").order_by("failures", "due")[:MAX_PARALLEL]
        if Destination.objects.filter(pk=destination.pk, due__lte=at).update(due=at + CLAIM_SECONDS)
        and (notices := list(destination.notices.order_by("pk")))
    ]
    failures = _send([(destination, messages.digest(notices, now)) for destination, notices in claimed])
    for (destination, notices), failure in zip(claimed, failures, strict=True):
        failures_in_a_row = destination.failures + 1 if failure else 0
        wait = min(LONGEST_WAIT, MIN_INTERVAL * 2 ** max(0, failures_in_a_row - 1))
        with transaction.atomic():
            _record_result(destination, failure, now, failures=failures_in_a_row, due=at + wait)
            if not failure:
                destination.notices.filter(pk__lte=notices[-1].pk).delete()


def send_tests(*, destinations: Sequence[Destination], now: datetime) -> list[str]:
    """Send each destination a test, and return why each failed, or an empty string.

    A destination that works again gets what waits for it without further delay.
    """
    failures = _send([(destination, messages.test_message()) for destination in destinations])
    for destination, failure in zip(destinations, failures, strict=True):
        reset = {"failures": 0, "due": now.timestamp() + services.TIMEOUT} if destination.failures else {}
        _record_result(destination, failure, now, **({} if failure else reset))
    return failures


def _send(outbox: Sequence[tuple[Destination, messages.Message]]) -> list[str]:
    with ThreadPoolExecutor(MAX_PARALLEL) as threads, ThreadPoolExecutor(MAIL_CONNECTIONS) as connections:
        sent = [
            connections.submit(
                services.send_mail, destination.user.email, messages.as_mail(message, destination.user.username)
            )
            if destination.user and destination.is_by_mail
            else threads.submit(services.send, destination.url, message)
            for destination, message in outbox
        ]
    return [future.result() for future in sent]


def _record_result(destination: Destination, failure: str, now: datetime, **fields: float) -> None:
    """Store the result of a delivery, unless the URL that was tried has been replaced since."""
    result = {"failure": failure, "failed_at": now} if failure else {"sent_at": now}
    Destination.objects.filter(pk=destination.pk, url=destination.url).update(**result, **fields)

"""Records that the web server and the worker are running, and notices when the web server was not."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import datetime, timedelta

from django.db import close_old_connections, transaction
from django.dispatch import Signal
from django.utils import timezone

from headroom.core.database.bulk import upsert
from headroom.core.health import space
from headroom.core.health.clock_steps import FAR_AHEAD, follow_clock, with_settled_time
from headroom.core.health.models import LastSeen
from headroom.core.health.outages import is_outage, note_outage

log = logging.getLogger("headroom")

LONGEST_PAUSE = timedelta(seconds=2.5)

downtime_ended = Signal()
"""This is sent with `gap` after each time that no web process could answer, in the transaction that ends the gap."""


def seen_at(name: str) -> datetime | None:
    return LastSeen.objects.filter(name=name).values_list("at", flat=True).first()


def mark_worker_alive(*, now: datetime) -> None:
    upsert([LastSeen(name=LastSeen.WORKER, at=now)])


@transaction.atomic
def mark_web_alive(*, now: datetime) -> None:
    last_seen, _ = LastSeen.objects.select_for_update().get_or_create(name=LastSeen.WEB, defaults={"at": now})
    gap = now - last_seen.at
    if gap > LONGEST_PAUSE:
        downtime_ended.send(LastSeen, gap=gap)
    if gap > timedelta(0) or -gap > FAR_AHEAD:
        LastSeen.objects.filter(name=LastSeen.WEB).update(at=now)


def report_web_liveness(**_: datetime) -> None:
    """Mark the web server as able to record heartbeats, which it is not while the disk is full."""
    space.require_space()
    with_settled_time(mark_web_alive)


def run_every_second(task: Callable[..., None]) -> None:
    """Call `task(now=...)` every second from a thread of its own."""

    def repeat() -> None:
        while True:
            time.sleep(1)
            run_periodic(task)

    threading.Thread(target=repeat, name=task.__name__, daemon=True).start()


def run_periodic(task: Callable[..., None]) -> None:
    """Call `task(now=...)` once, and log its failure so that the next run still happens."""
    try:
        follow_clock()
        task(now=timezone.now())
    except Exception as error:
        if is_outage(error):
            note_outage(error)
        else:
            log.exception("%s failed.", task.__name__)
    finally:
        close_old_connections()

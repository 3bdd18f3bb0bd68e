"""Records that the web server and the worker are running, and notices when the web server was not."""

import logging
import threading
import time
from datetime import datetime, timedelta

from django.db import close_old_connections, transaction
from django.dispatch import Signal
from django.utils import timezone

from headroom.health.models import Pulse
from headroom.health.outages import is_outage, note_outage

log = logging.getLogger("headroom")

LONGEST_PAUSE = timedelta(seconds=2.5)

resumed = Signal()
"""Sent with `gap`, once for each time that no web process could answer, in the transaction that ends the gap."""


def seen_at(name: str) -> datetime | None:
    return Pulse.objects.filter(name=name).values_list("at", flat=True).first()


def mark_worker(*, now: datetime) -> None:
    Pulse.objects.bulk_create(
        [Pulse(name=Pulse.WORKER, at=now)], update_conflicts=True, unique_fields=["name"], update_fields=["at"]
    )


@transaction.atomic
def mark_web(*, now: datetime) -> None:
    pulse, _ = Pulse.objects.select_for_update().get_or_create(name=Pulse.WEB, defaults={"at": now})
    gap = now - pulse.at
    if gap > LONGEST_PAUSE:
        resumed.send(Pulse, gap=gap)
    if gap > timedelta(0):
        Pulse.objects.filter(name=Pulse.WEB).update(at=now)


def start_web_pulse() -> None:
    """Marks this web process as running now, and then every second for as long as it lives."""

    def mark() -> None:
        try:
            mark_web(now=timezone.now())
        except Exception as error:
            if is_outage(error):
                note_outage(error)
            else:
                log.exception("Could not record the web server's pulse.")
        finally:
            close_old_connections()

    def keep_marking() -> None:
        while True:
            time.sleep(1)
            mark()

    mark()
    threading.Thread(target=keep_marking, name="pulse", daemon=True).start()

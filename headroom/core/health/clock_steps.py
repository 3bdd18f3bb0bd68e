"""Moves the stored times with the system clock when that is stepped, which is to say set forward or back.

A running job then keeps the time that it had left, and a sample keeps its age. Each process looks for a step before any
work, so that nothing expires by the new time first.
"""

import logging
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import F, QuerySet
from django.dispatch import Signal
from django.utils import timezone

from headroom.core.health.models import LastSeen
from headroom.core.health.step_detector import SMALLEST_STEP, StepDetector

log = logging.getLogger("headroom")

LARGE_STEP = timedelta(days=1)
"""A step larger than any time zone's offset may well be a mistake that somebody will undo."""
FAR_AHEAD = timedelta(seconds=30)
"""A time that is further ahead than this was read just before the clock was set back, and stored just after."""

clock_stepped = Signal()
"""This is sent once for each step, in a transaction, with `step` (negative if the clock was set back) and `now`."""


_detector: StepDetector | None = None
_is_starting = False


def watch_clock() -> None:
    """Make this process follow steps from now on, beginning with any step back since Headroom last ran.

    A step forward in that time cannot be told from downtime.
    """
    global _detector, _is_starting
    _detector = StepDetector()
    _is_starting = True


def follow_clock() -> None:
    """Deal with any step that this process has not dealt with yet. Without one, it makes no query."""
    global _detector, _is_starting
    if _detector and ((step := _detector.step()) or _is_starting):
        apply_step(step, now=timezone.now())
        _detector = StepDetector()
        _is_starting = False


@transaction.atomic
def with_settled_time(write: Callable[..., None]) -> None:
    """Call `write(now=...)` while no process can apply a step, unless this process has one to deal with first.

    `LastSeen` tells whether a step has been applied, so it must never get a time from the other side of one.
    """
    _lock_last_seen()
    if not (_detector and _detector.step()):
        write(now=timezone.now())


def _lock_last_seen() -> list[datetime]:
    return list(_last_seen().select_for_update().order_by("name").values_list("at", flat=True))


def _last_seen() -> QuerySet[LastSeen]:
    return LastSeen.objects.filter(name__in=[LastSeen.WEB, LastSeen.WORKER])


@transaction.atomic
def apply_step(step: timedelta | None, *, now: datetime) -> None:
    """Move the stored times by the step, unless another process has. Without one, infer it from `LastSeen`."""
    latest = max(_lock_last_seen(), default=now)
    if step is None:
        step = now - latest
        if step > -SMALLEST_STEP:
            return
    elif abs(now - latest) <= abs(now - step - latest):  # Another process has already moved the stored times.
        return
    shift_times(_last_seen(), step, "at")
    if abs(step) > LARGE_STEP:
        LastSeen.objects.update_or_create(name=LastSeen.LARGE_STEP, defaults={"at": now})
    clock_stepped.send(LastSeen, step=step, now=now)
    direction = "back" if step < timedelta(0) else "forward"
    log.warning("The clock was set %s by %.0f s. Jobs and samples follow it.", direction, abs(step).total_seconds())


def shift_times(rows: QuerySet[Any], step: timedelta, *fields: str) -> None:
    """Add the step to these datetime columns. A null stays null."""
    rows.update(**{name: F(name) + step for name in fields})


def may_delete_by_age(now: datetime) -> bool:
    """Return False for a day after a large step, so that a clock that is wrong by years erases no history."""
    return not LastSeen.objects.filter(
        name=LastSeen.LARGE_STEP, at__range=(now - LARGE_STEP, now + LARGE_STEP)
    ).exists()

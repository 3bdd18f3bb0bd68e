"""Lets the writes that wait for the fleet lock in one process share one transaction, and so one commit."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from django.db import connection

from headroom.errors import HeadroomError
from headroom.health.outages import is_outage
from jobs.ledger import Ledger, open_ledger

Result = TypeVar("Result")


@dataclass(frozen=True)
class Write:
    work: Callable[[Ledger], Any]
    now: datetime
    outcome: Future = field(default_factory=Future)


_line: deque[Write] = deque()
_turn = threading.Lock()


def with_ledger(work: Callable[[Ledger], Result], now: datetime) -> Result:
    """Returns once `work` is committed. It must refuse before it writes anything.

    It may run on another thread, and again after a rollback.
    """
    if connection.in_atomic_block:  # The caller's transaction may yet be rolled back, so nobody may join it.
        with open_ledger(now) as ledger:
            return work(ledger)
    write = Write(work, now)
    _line.append(write)
    with _turn:
        if not write.outcome.done():
            _serve(_line)
    return write.outcome.result()


def _serve(line: deque[Write]) -> None:
    served: list[Write] = []
    answers: list[Callable[[], None]] = []
    try:
        with open_ledger(line[0].now) as ledger:
            while line:  # A thread has one place in the line at most, so this ends.
                served.append(line.popleft())
                answers.append(_attempt(served[-1], ledger))
    except BaseException as error:
        while line:
            served.append(line.popleft())
        if len(served) > 1 and not is_outage(error):  # One write's fault must not fail the others.
            answers = [partial(_serve, deque([write])) for write in served]
        else:  # Each would otherwise wait out the same outage in turn.
            answers = [partial(write.outcome.set_exception, error) for write in served]
    for answer in answers:
        answer()


def _attempt(write: Write, ledger: Ledger) -> Callable[[], None]:
    """What to tell the waiting thread after the commit."""
    ledger.advance_to(write.now)
    try:
        return partial(write.outcome.set_result, write.work(ledger))
    except HeadroomError as refusal:
        return partial(write.outcome.set_exception, refusal)

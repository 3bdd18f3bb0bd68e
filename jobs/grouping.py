"""Lets the writes that wait for the fleet lock in one process share one transaction, and so one commit."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from typing import Any, TypeVar

from django.db import connection

from headroom.errors import HeadroomError
from jobs.ledger import Ledger, open_ledger

Result = TypeVar("Result")

_waiting: deque[tuple[Callable[[Ledger], Any], datetime, Future]] = deque()
_turn = threading.Lock()


def with_ledger(work: Callable[[Ledger], Result], now: datetime) -> Result:
    """Returns once `work` is committed. It may run on another thread, and must refuse before it writes anything."""
    if connection.in_atomic_block:  # The caller's transaction may yet be rolled back, so nobody may join it.
        with open_ledger(now) as ledger:
            return work(ledger)
    outcome: Future[Result] = Future()
    _waiting.append((work, now, outcome))
    with _turn:
        if not outcome.done():
            _serve_all(now)
    return outcome.result()


def _serve_all(now: datetime) -> None:
    served: list[Future] = []
    answers: list[tuple[Callable[[Any], None], Any]] = []
    try:
        with open_ledger(now) as ledger:
            # A thread has one place in the line at most, so this ends.
            while _waiting:
                work, at, outcome = _waiting.popleft()
                served.append(outcome)
                ledger.advance_to(at)
                try:
                    answers.append((outcome.set_result, work(ledger)))
                except HeadroomError as refusal:
                    answers.append((outcome.set_exception, refusal))
    except BaseException as error:
        # Those still in line fail too. Each would otherwise wait out the same outage in turn.
        while _waiting:
            served.append(_waiting.popleft()[2])
        answers = [(outcome.set_exception, error) for outcome in served]
    for answer, value in answers:
        answer(value)

"""Lets the writes that wait for one another in a process share one transaction, and so one commit."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from django.db import connection

from headroom.core.errors import HeadroomError
from headroom.core.health.outages import is_outage

Opened = TypeVar("Opened")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Write:
    begin: Callable[[], AbstractContextManager]
    work: Callable[[Any], Any]
    outcome: Future = field(default_factory=Future)


class GroupCommit:
    """A queue of writes that need the same kind of transaction. The first to get the lock runs all that wait."""

    def __init__(self) -> None:
        self._queue: deque[Write] = deque()
        self._lock = threading.Lock()

    def run(self, begin: Callable[[], AbstractContextManager[Opened]], work: Callable[[Opened], Result]) -> Result:
        """Run `work` inside `begin()`, and return once it is committed. It must refuse before it writes anything.

        It may run on another thread, in the transaction that another write began, and again after a rollback.
        """
        if connection.in_atomic_block:  # The caller's transaction may yet be rolled back, so nobody may join it.
            with begin() as opened:
                return work(opened)
        write = Write(begin, work)
        self._queue.append(write)
        with self._lock:
            if not write.outcome.done():
                _commit(self._queue)
        return write.outcome.result()


def _commit(queue: deque[Write]) -> None:
    taken: list[Write] = []
    answers: list[Callable[[], None]] = []
    try:
        with queue[0].begin() as opened:
            while queue:  # Each thread queues one write at most, so the loop ends.
                taken.append(queue.popleft())
                answers.append(_attempt(taken[-1], opened))
    except BaseException as error:
        while queue:
            taken.append(queue.popleft())
        if len(taken) > 1 and not is_outage(error):  # One write's fault must not fail the others.
            answers = [partial(_commit, deque([write])) for write in taken]
        else:  # Each would otherwise wait out the same outage in turn.
            answers = [partial(write.outcome.set_exception, error) for write in taken]
    for answer in answers:
        answer()


def _attempt(write: Write, opened: Any) -> Callable[[], None]:
    """Return what to tell the waiting thread after the commit."""
    try:
        return partial(write.outcome.set_result, write.work(opened))
    except HeadroomError as refusal:
        return partial(write.outcome.set_exception, refusal)

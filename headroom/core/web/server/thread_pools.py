"""Gives samples and heartbeats threads of their own, so that they neither wait behind pages nor slow a check.

Python runs one thread at a time, and a thread gives up its turn at every query and at many array operations. Among
several busy threads, a check would spend far longer waiting for turns than working. So samples and heartbeats, the
background requests, get few threads, and other requests get a head start on them.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

GENERAL_THREADS = 8
HEARTBEAT_THREADS = 2
"""Heartbeats get two threads, so that one can run while the other waits for the database."""
SAMPLE_THREADS = 6
"""One thread stores all the samples that are waiting, while the others sleep until it has."""
SIGN_ON_THREADS = 2
"""Requests to the single sign-on provider get their own threads, so that one which hangs holds up nothing else."""
MAX_BACKGROUND_BODY = 64 * 1024
"""A larger body, such as an agent's backlog, would hold up other background requests, so it takes a general thread."""
HEAD_START = 0.02
"""A background request waits at most this many seconds for a general request which has just begun."""
MAX_HEAD_STARTS = 2
"""With more general requests than this at once, none gets a head start, so that they cannot starve the others."""


class HeadStarts:
    """Tracks the general requests that are running, so that background requests can give way to them."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._running = 0
        self._until: dict[object, float] = {}

    def run_ahead(self, work: Callable[[], Any]) -> Any:
        key = object()
        with self._changed:
            self._running += 1
            if self._running <= MAX_HEAD_STARTS:
                self._until[key] = time.monotonic() + HEAD_START
        try:
            return work()
        finally:
            with self._changed:
                self._running -= 1
                self._until.pop(key, None)
                self._changed.notify_all()

    def run_behind(self, work: Callable[[], Any]) -> Any:
        with self._changed:
            for key, until in list(self._until.items()):
                self._changed.wait_for(partial(self._has_ended, key), until - time.monotonic())
        return work()

    def _has_ended(self, key: object) -> bool:
        return key not in self._until


class PriorityPool(ThreadPoolExecutor):
    """A thread pool that runs each piece of work through `run`."""

    def __init__(self, name: str, threads: int, run: Callable[[Callable[[], Any]], Any]) -> None:
        super().__init__(threads, thread_name_prefix=name)
        self._run = run

    def submit(self, work: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return super().submit(self._run, lambda: work(*args, **kwargs))


class RequestPools:
    def __init__(self, general_threads: int = GENERAL_THREADS) -> None:
        head_starts = HeadStarts()
        self.general = PriorityPool("request", general_threads, head_starts.run_ahead)
        self.heartbeats = PriorityPool("heartbeat", HEARTBEAT_THREADS, head_starts.run_behind)
        self.samples = PriorityPool("sample", SAMPLE_THREADS, head_starts.run_behind)
        self.sign_on = ThreadPoolExecutor(SIGN_ON_THREADS, thread_name_prefix="sign-on")

    def for_request(self, path: str, body_length: int) -> Executor:
        if path.endswith(("/sso/start/", "/sso/callback/")):
            return self.sign_on
        if not path.startswith("/api/") or body_length > MAX_BACKGROUND_BODY:
            return self.general
        if path.endswith("/samples/"):
            return self.samples
        return self.heartbeats if path.endswith("/heartbeat/") else self.general

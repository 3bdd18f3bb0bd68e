"""Lets open tabs refresh less often when rendering for them would take time that agents and commands need."""

import threading
import time
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse

MAX_TIME_SHARE = 0.1
"""Refreshes may take this share of a web process's time."""
LONGEST_PAUSE = 30
"""A tab whose content is this many seconds old is always refreshed."""
AGE_HEADER = "X-Content-Age"

View = Callable[..., HttpResponse]


class RenderBudget:
    """Each second of rendering is paid off over `1 / MAX_TIME_SHARE` seconds.

    A tab is refreshed once its content is older than the debt, so all tabs settle on the same, affordable interval.
    """

    def __init__(self) -> None:
        self._paid_at = 0.0
        self._lock = threading.Lock()

    def debt(self, now: float) -> float:
        return max(0, self._paid_at - now)

    def spend(self, seconds: float, now: float) -> None:
        with self._lock:
            self._paid_at = now + min(self.debt(now) + seconds / MAX_TIME_SHARE, LONGEST_PAUSE)


BUDGET = RenderBudget()


def within_refresh_budget(view: View) -> View:
    """Answer a refresh that has to wait with 204, on which the tab keeps what it shows."""

    @wraps(view)
    def budgeted(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        age = _content_age(request)
        if age is None:
            return view(request, *args, **kwargs)
        if age < BUDGET.debt(time.monotonic()):
            return HttpResponse(status=204)
        started = time.thread_time()
        response = view(request, *args, **kwargs)
        BUDGET.spend(time.thread_time() - started, time.monotonic())
        return response

    return budgeted


def _content_age(request: HttpRequest) -> float | None:
    """Return the seconds since the tab was last redrawn. Only a refresh by its timer says so."""
    try:
        return float(request.headers[AGE_HEADER])
    except (KeyError, ValueError):
        return None

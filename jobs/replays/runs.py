"""Queues runs, and takes each through its states. The table is the queue, so a lost message loses no run."""

import json
import logging
import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from pkgutil import resolve_name
from typing import Any

from django.db import IntegrityError, transaction
from django.utils import timezone

from headroom.core.errors import Conflict, HeadroomError
from jobs.models import ReplayRun
from jobs.replays.history import load_history, require_playable
from jobs.replays.records import Progress, part_of, unwatched
from jobs.replays.scenarios import todays_scenario

logger = logging.getLogger(__name__)
State = ReplayRun.State

WORK: dict[str, str] = {
    ReplayRun.Kind.REPLAY: "jobs.replays.scenarios:work_out",
    ReplayRun.Kind.PROPOSAL: "jobs.replays.proposals.search:work_out",
    ReplayRun.Kind.PURCHASE: "jobs.replays.purchases:work_out",
}
"""Each function takes the history, today's scenario, the request and a `Progress`, and returns the result."""
CHILD = [sys.executable, "-P", "-m", "jobs.replays.child"]
MAX_WAITING = 20
KEPT = 200
"""This many of the newest runs are kept."""
HEARTBEAT = 1
SILENCE = timedelta(seconds=30)
"""A run whose worker has been silent for this long has lost it."""
TIME_LIMIT = 2 * 3600


def start_run(*, kind: str, request: Mapping[str, Any], author: str, now: datetime, **fields: Any) -> ReplayRun:
    """Queue a run. The request is what a `RunRequestSerializer` validated."""
    changes = dict(request)
    start = changes.pop("start")
    end = changes.pop("end")
    if ReplayRun.objects.filter(state=State.WAITING).count() >= MAX_WAITING:
        raise Conflict(f"{MAX_WAITING} runs are waiting already. Cancel one, or try again later.", code="too_many_runs")
    require_playable(start, end)
    return ReplayRun.objects.create(
        kind=kind, start=start, end=end, request=changes, author=author, created_at=now, **fields
    )


def cancel_run(*, run: ReplayRun, now: datetime) -> ReplayRun:
    """Cancel a run, unless it has ended, and return it as it now is."""
    ReplayRun.objects.filter(pk=run.pk, state__in=ReplayRun.LIVE).update(state=State.CANCELLED, ended_at=now)
    run.refresh_from_db()
    return run


def work_out(run: ReplayRun, progress: Progress = unwatched) -> dict[str, Any]:
    """Work a run out in this process, and return the fields that it ends with. It writes nothing."""
    try:
        today = todays_scenario(run.created_at)
        history = load_history(run.start, run.end, today)
        result = resolve_name(WORK[run.kind])(history, today, run.request, part_of(progress, 0.02, 0.99))
    except HeadroomError as error:
        return _failure(error.detail)
    return {"state": State.DONE, "progress": 1, "result": result}


def run_waiting(*, in_child: bool = True) -> None:
    """Take the waiting runs in turn, unless one is running. Without `in_child`, they block this interpreter."""
    live = list(ReplayRun.objects.filter(state__in=ReplayRun.LIVE).values_list("pk", "state", "heard_at"))
    for pk, state, heard_at in live:
        if state == State.RUNNING and heard_at and abs(timezone.now() - heard_at) > SILENCE:
            _update(pk, ended_at=timezone.now(), **_failure("The worker stopped while this ran. Start it again."))
    while live and (run := _claim()):
        ending = _watch_child(run) if in_child else work_out(run)
        _update(run.pk, ended_at=timezone.now(), **ending)
        if oldest := ReplayRun.objects.values_list("pk", flat=True)[KEPT:].first():
            ReplayRun.objects.filter(pk__lte=oldest).exclude(state__in=ReplayRun.LIVE).delete()


def _claim() -> ReplayRun | None:
    """Mark the oldest waiting run as running. A constraint lets only one run at a time, whichever worker asks."""
    run = ReplayRun.objects.filter(state__in=ReplayRun.LIVE).order_by("state", "pk").first()
    if run and run.state == State.WAITING:
        with suppress(IntegrityError), transaction.atomic():
            if ReplayRun.objects.filter(pk=run.pk, state=run.state).update(
                state=State.RUNNING, heard_at=timezone.now()
            ):
                return run
    return None


def _update(pk: int, **fields: Any) -> bool:
    """Write to a run, and return whether it was still running."""
    return bool(ReplayRun.objects.filter(pk=pk, state=State.RUNNING).update(**fields))


def _failure(message: str) -> dict[str, Any]:
    return {"state": State.FAILED, "error": message}


def _watch_child(run: ReplayRun) -> dict[str, Any]:
    """Pass on what a child reports until it has ended or the run is cancelled, and return the run's last fields."""
    deadline = time.monotonic() + TIME_LIMIT
    env = os.environ | {"PYTHONHASHSEED": "0"}  # The scheduler sorts some hashes, and a result must repeat.
    with subprocess.Popen([*CHILD, str(run.pk)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env) as child:
        assert child.stdout
        try:
            fields: dict[str, Any] = {}
            while "state" not in fields:
                if not _update(run.pk, heard_at=timezone.now(), **fields) or time.monotonic() > deadline:
                    return _failure("It took over two hours. Choose a shorter period.")
                if select.select([child.stdout], [], [], HEARTBEAT)[0]:
                    fields = json.loads(child.stdout.readline())
        except json.JSONDecodeError:
            logger.warning("The process of run %s ended with status %s.", run.pk, child.wait())
            return _failure("Its process ended early, perhaps for lack of memory. The worker's log may say why.")
        finally:
            child.kill()
    return fields

"""Works out one run, at a low priority and outside the worker, whose threads share one interpreter.

It writes a line of JSON for each report: the run's `progress`, and at last the fields that it ends with.
"""

import json
import os
import sys
import threading
import time
from typing import Any

import django

NICENESS = 5
REPORT_SECONDS = 0.5


class Reporter:
    def __init__(self) -> None:
        self._reported_at = 0.0
        self._most = 0.0

    def __call__(self, done: float) -> None:
        self._most = max(self._most, done)
        if time.monotonic() - self._reported_at >= REPORT_SECONDS:
            self._reported_at = time.monotonic()
            _report({"progress": round(self._most, 3)})


def _report(fields: dict[str, Any]) -> None:
    sys.stdout.write(f"{json.dumps(fields)}\n")
    sys.stdout.flush()


def _end_with_worker() -> None:
    """Exit once the worker's end of the pipe has closed, which it does however the worker ends."""
    os.read(0, 1)
    os._exit(1)


def main(run_id: int) -> None:
    threading.Thread(target=_end_with_worker, daemon=True).start()
    django.setup()
    from jobs.models import ReplayRun
    from jobs.replays.runs import work_out

    os.nice(NICENESS)
    _report(work_out(ReplayRun.objects.get(pk=run_id), Reporter()))


if __name__ == "__main__":
    main(int(sys.argv[1]))

"""Beat's schedule, kept in memory. Every task is safe to repeat, so each simply runs once at the start."""

from datetime import timedelta
from typing import Any

from celery import beat


class Scheduler(beat.Scheduler):
    def setup_schedule(self) -> None:
        self.merge_inplace(self.app.conf.beat_schedule)
        entry: Any
        for entry in self.schedule.values():
            entry.last_run_at = self.app.now() - timedelta(days=366)
            if period := getattr(entry.schedule, "seconds", None):
                # A run that is still waiting when the next is due gets dropped, so that none pile up.
                entry.options.setdefault("expires", max(period, 2))

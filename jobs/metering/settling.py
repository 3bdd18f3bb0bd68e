"""Hands each ended job to a table of totals exactly once. Each table has a cursor, so a new one catches up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q

from headroom.core.database.bulk import repeat_with_pauses
from jobs.models import Job, UsageCursor

BATCH = 500
SETTLING = timedelta(seconds=60)
"""An ended job waits this long for its last samples before it joins the totals."""

Position = tuple[int, int]
"""This is a job's revision and id."""


def after(position: Position) -> Q:
    """Select the jobs that changed after the last settled one. Revisions become visible in order, so none is missed."""
    revision, job = position
    return Q(revision__gte=revision) & (Q(revision__gt=revision) | Q(pk__gt=job))


@dataclass(frozen=True)
class Settlement:
    """`add` takes ended jobs with these columns, and +1 to put them into its totals or -1 to take them out."""

    cursor_id: int
    columns: Sequence[str]
    add: Callable[[Sequence[Any], int], None]
    prepare: Callable[[], object] = object
    """This does beforehand what would keep other writers waiting if `add` did it first."""

    def position(self) -> Position:
        return UsageCursor.objects.filter(pk=self.cursor_id).values_list("revision", "job").first() or (-1, 0)

    def settle(self, now: datetime) -> None:
        def step() -> bool:
            with transaction.atomic():
                cursor = self._locked_cursor()
                changed = Job.objects.filter(after((cursor.revision, cursor.job))).order_by("revision", "pk")
                rows = list(changed.values_list(*self.columns, named=True)[:BATCH])
                recent = (
                    position
                    for position, row in enumerate(rows)
                    if row.ended_at and now - SETTLING < row.ended_at <= now + SETTLING
                )
                if not (rows := rows[: next(recent, None)]):
                    return False
                # A live job is passed over: it comes round again with the revision that ends it.
                self.add([row for row in rows if row.ended_at], 1)
                cursor.revision = rows[-1].revision
                cursor.job = rows[-1].pk
                cursor.save()
            return len(rows) == BATCH

        self.prepare()
        repeat_with_pauses(step)

    def withdraw(self, job_ids: Sequence[int]) -> None:
        cursor = self._locked_cursor()
        ended = Job.objects.filter(pk__in=job_ids, ended_at__isnull=False)
        settled = ended.exclude(after((cursor.revision, cursor.job)))
        self.add(list(settled.values_list(*self.columns, named=True)), -1)

    def _locked_cursor(self) -> UsageCursor:
        return UsageCursor.objects.select_for_update().get_or_create(pk=self.cursor_id)[0]

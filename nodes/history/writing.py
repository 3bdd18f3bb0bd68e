"""Appends samples, folds them into rollups, and expires both."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.conf import settings
from django.db import transaction

from headroom.core.database.bulk import batches, delete_with_pauses, repeat_with_pauses, upsert
from nodes import generations
from nodes.history.figures import RAW, STEPS, Figures, HistoryEntry, add, as_rollup, round_down
from nodes.models import HistoryRow

BATCH = 500
LOCK = "history"
"""This counter's row keeps two workers from adding to one rollup at once."""


def append(*, entries: Iterable[HistoryEntry], pending: bool = True) -> None:
    """Store samples. One that is sent again, with the same time, is stored once."""
    ordered = sorted(entries, key=lambda entry: (entry.series, entry.at))
    rows = [HistoryRow(step=RAW, pending=pending, **entry._asdict()) for entry in ordered]
    HistoryRow.objects.bulk_create(rows, batch_size=BATCH, ignore_conflicts=True)


def roll_up(*, now: datetime) -> None:
    """Add each sample to its rollups, once. Readers add the pending ones themselves, so this is never urgent."""
    # Waiting for the finest rollup to close writes it once, and not once for each sample.
    closed = HistoryRow.objects.filter(pending=True, at__lt=round_down(now.timestamp(), STEPS[0]))
    reached = 0

    def step() -> bool:
        nonlocal reached
        with transaction.atomic():
            generations.advance(LOCK)
            batch = closed.filter(series__gte=reached).order_by("series", "at")[:BATCH]
            rows = list(batch.values_list("pk", "series", "at", "figures"))
            _add_to_rollups([HistoryEntry(*row[1:]) for row in rows], now)
            HistoryRow.objects.filter(pk__in=[row[0] for row in rows]).update(pending=False)
        reached = rows[-1][1] if rows else reached
        return len(rows) == BATCH

    if closed.exists():
        repeat_with_pauses(step, seconds=50)


def _add_to_rollups(entries: Iterable[HistoryEntry], now: datetime) -> None:
    finer = {(entry.series, entry.at): as_rollup(entry.figures) for entry in entries}
    for step in STEPS:
        rollups: dict[tuple[int, float], Figures] = defaultdict(dict)
        for (series, at), figures in finer.items():
            add(rollups[series, round_down(at, step)], figures)
        finer = rollups
        oldest = horizon(step, now)
        for keys in batches((key for key in rollups if key[1] >= oldest), BATCH):
            rows = HistoryRow.objects.filter(
                step=step, series__in={series for series, _ in keys}, at__in={at for _, at in keys}
            )
            stored = {(series, at): figures for series, at, figures in rows.values_list("series", "at", "figures")}
            for key in keys:
                add(stored.setdefault(key, {}), rollups[key])
            changed = [HistoryRow(series=series, step=step, at=at, figures=stored[series, at]) for series, at in keys]
            upsert(changed, key=["series", "step", "at"], fields=["figures"])


def backfill(*, entries: Sequence[HistoryEntry], now: datetime) -> None:
    """Write the past of some series in one go.

    It stores only what would not have expired. For a line without gaps, give an entry every 3 minutes, 5 minutes and
    hour, as far back as samples, 5-minute rollups and hourly rollups are kept.
    """
    with transaction.atomic():
        generations.advance(LOCK)
        oldest = horizon(RAW, now)
        append(entries=(entry for entry in entries if entry.at >= oldest), pending=False)
        _add_to_rollups(entries, now)


def horizon(step: int, now: datetime) -> float:
    """Return the time before which rows of this step have expired."""
    return now.timestamp() - settings.HISTORY_KEEP[step] - step


def expire(*, now: datetime) -> None:
    """Delete the rows that have outlived their setting. A sample goes only once the rollups include it."""
    old = [HistoryRow.objects.filter(step=step, at__lt=horizon(step, now), pending=False) for step in (RAW, *STEPS)]
    delete_with_pauses(*old, batch=4 * BATCH)

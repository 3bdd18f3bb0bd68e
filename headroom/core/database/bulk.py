"""Writes many rows without keeping other writers waiting."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from django.db import connection, models

T = TypeVar("T")


def batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def upsert(rows: Sequence[models.Model], *, key: Sequence[str] = (), fields: Sequence[str] = ()) -> None:
    """Insert rows, or overwrite the `fields` (by default all) of those whose `key` (the primary key) exists."""
    if rows:
        model = type(rows[0])
        key = key or [model._meta.pk.name]
        fields = fields or [
            field.name for field in model._meta.fields if not field.primary_key and field.name not in key
        ]
        model._default_manager.bulk_create(rows, update_conflicts=True, unique_fields=key, update_fields=fields)


def repeat_with_pauses(step: Callable[[], bool], *, seconds: float = 25) -> None:
    """Repeat a short transaction while it returns that there is more to do, for at most `seconds`.

    SQLite has one writer and no queue for it: a waiting writer polls, and would never find a gap unless one is left.
    """
    deadline = time.monotonic() + seconds
    while (began := time.monotonic()) < deadline and step():
        if connection.vendor == "sqlite":
            time.sleep(time.monotonic() - began)


def delete_with_pauses(*querysets: models.QuerySet[Any], batch: int = 500) -> None:
    """Delete these rows a batch at a time. What `repeat_with_pauses` leaves no time for stays until the next call."""

    def delete_batch() -> bool:
        deleted = 0
        for rows in querysets:
            if keys := list(rows.values_list("pk", flat=True)[:batch]):
                deleted += rows.filter(pk__in=keys).delete()[0]
        return deleted > 0

    repeat_with_pauses(delete_batch)

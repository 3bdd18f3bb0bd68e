"""Records every save and deletion of the models that Django's own forms and commands write too."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from django.db import connection, transaction
from django.db.models import Model, signals

from headroom.core.changes.authors import current_author
from headroom.core.changes.models import Change, subject_key
from headroom.core.changes.recording import State, entry


@dataclass(frozen=True)
class TrackedModel:
    kind: str
    describe: Callable[[Any], State]
    name: Callable[[Any], str] = str
    is_routine: Callable[[Any, Collection[str]], bool] = lambda row, fields: False
    """This function says whether a save of only some fields of a row is bookkeeping, which the log leaves out."""


TRACKED: dict[type[Model], TrackedModel] = {}
_paused: ContextVar[bool] = ContextVar("paused", default=False)


class RowWatch:
    """Remembers what some rows are like, in order to record later how they have changed."""

    def __init__(self, model: type[Model], keys: Collection[Any], *, lock: bool = False) -> None:
        self.model = model
        self.keys = list(keys)
        self.before = self._read(lock=lock and connection.in_atomic_block)

    def _read(self, *, lock: bool = False) -> dict[Any, tuple[str, State]]:
        tracked = TRACKED[self.model]
        rows = self.model._base_manager.order_by("pk")
        found = (rows.select_for_update(no_key=True) if lock else rows).in_bulk(self.keys)
        return {key: (tracked.name(row), tracked.describe(row)) for key, row in found.items()}

    def record(self) -> None:
        now = self._read()
        for key in self.keys:
            old_name, before = self.before.get(key, ("", None))
            name, after = now.get(key, (old_name, None))
            if before != after:
                _record_once(TRACKED[self.model].kind, key, name, before, after)


def _record_once(kind: str, key: Any, name: str, before: State | None, after: State | None) -> None:
    """Record a change, in place of the one that this request has just made to the same row."""
    author = current_author()
    subject = subject_key(kind, key)
    if subject in author.written:
        earlier, first, last = author.written.pop(subject)
        # The earlier entry is gone if it was rolled back.
        if last == before and Change.objects.filter(pk=earlier.pk, subject=subject, at=earlier.at).delete()[0]:
            before = first
    if before != after:
        change = entry(kind, name, before, after, key=key, author=author)
        change.save()
        author.written[subject] = change, before, after


@contextmanager
def watching(model: type[Model], keys: Collection[Any]) -> Iterator[None]:
    """Record what a write that sends no signal, such as `update`, does to the rows with these primary keys."""
    with transaction.atomic():
        watch = RowWatch(model, keys, lock=True)
        yield
        watch.record()


@contextmanager
def untracked() -> Iterator[None]:
    """Record no save inside, for rows that are only a by-product of something that has its own record."""
    outer = _paused.set(True)
    try:
        yield
    finally:
        _paused.reset(outer)


def track(model: type[Model], tracked: TrackedModel) -> None:
    """Record the model's saves and deletions. Django opens no transaction around a save, so its caller must."""
    TRACKED[model] = tracked
    for signal in (signals.pre_save, signals.pre_delete):
        signal.connect(_before_write, model)
    for signal in (signals.post_save, signals.post_delete):
        signal.connect(_after_write, model)


def _before_write(sender: type[Model], instance: Any, update_fields: Any = None, **details: Any) -> None:
    if not (_paused.get() or (update_fields and TRACKED[sender].is_routine(instance, update_fields))):
        instance._row_watch = RowWatch(sender, [instance.pk] if instance.pk else [], lock=True)


def _after_write(instance: Any, **details: Any) -> None:
    if watch := vars(instance).pop("_row_watch", None):
        watch.keys = [instance.pk]
        watch.record()

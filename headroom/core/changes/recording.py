"""Writes the change log. Call these inside the transaction that makes the change."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from django.utils import timezone

from headroom.common.names import fold
from headroom.core.changes.authors import Author, current_author
from headroom.core.changes.models import Change, ChangeAction, subject_key
from headroom.core.credentials import MASK
from headroom.core.database.compiled import RowWriter

State = dict[str, Any]
"""A state describes a subject of the log at one moment, in JSON's types and `Secret`s."""


@dataclass(frozen=True)
class Secret:
    """A value that is compared, but of which only `shown` is stored."""

    value: str = field(repr=False)
    shown: str = MASK


def record(kind: str, name: str, before: State | None, after: State | None, **options: Any) -> None:
    """Add an entry, unless nothing differs. None stands for not existing. The options are those of `entry`."""
    if before != after:
        entry(kind, name, before, after, **options).save()


def record_all(kind: str, subjects: Iterable[tuple[object, str, State | None, State | None]]) -> None:
    """Record thousands of subjects at once. Each is its id, its name, and its states before and after."""
    rows = [_columns(kind, key, name, before, after) for key, name, before, after in subjects if before != after]
    if rows:
        writer = RowWriter(Change, rows[0])
        writer.insert([writer.prepare(row) for row in rows], **_authorship(current_author()))


def entry(
    kind: str, name: str, before: State | None, after: State | None, *, key: object = None, author: Author | None = None
) -> Change:
    """Return an unsaved entry. `key` is the id of the subject, if it has one."""
    return Change(**_columns(kind, key, name, before, after), **_authorship(author or current_author()))


def _authorship(author: Author) -> dict[str, Any]:
    return {
        "at": timezone.now(),
        "user": author.user,
        "folded_user": fold(author.user),
        "via": author.via,
        "comment": author.comment,
    }


def _columns(kind: str, key: object, name: str, before: State | None, after: State | None) -> dict[str, Any]:
    action = ChangeAction.ADDED if before is None else ChangeAction.DELETED if after is None else ChangeAction.CHANGED
    earlier = set(_secrets(before))
    return {
        "kind": str(kind),
        "subject": subject_key(kind, key or fold(name)),
        "name": name,
        "folded_name": fold(name),
        "action": "" if before == after else str(action),
        "before": _masked(before, earlier),
        "after": _masked(after, earlier),
    }


def _secrets(value: Any) -> Iterator[Secret]:
    if isinstance(value, Secret):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _secrets(each)


def _masked(value: Any, earlier: set[Secret]) -> Any:
    """Return the value without its secrets. One that would look like the secret that it replaces is marked."""
    if isinstance(value, dict):
        return {name: _masked(each, earlier) for name, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, earlier) for each in value]
    if not isinstance(value, Secret):
        return value
    is_replacement = value not in earlier and any(other.shown == value.shown for other in earlier)
    return f"{value.shown} (changed)" if is_replacement else value.shown

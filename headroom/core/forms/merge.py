"""Merges two edits of the same nested dicts."""

from dataclasses import dataclass
from typing import Any

Path = tuple[Any, ...]


@dataclass(frozen=True)
class MergeConflict:
    """One value that both edits changed, each to something else. None stands for a value that is not there."""

    path: Path
    ours: Any
    theirs: Any


class Merge:
    """A three-way merge: `theirs`, with whatever `ours` changed in `base`. In a conflict, ours wins.

    Only dicts are merged key by key, so give a list whose entries change apart as a dict.
    """

    def __init__(self, base: Any, ours: Any, theirs: Any) -> None:
        self.conflicts: list[MergeConflict] = []
        self.result = self._merge((), base, ours, theirs)

    def _merge(self, path: Path, base: Any, ours: Any, theirs: Any) -> Any:
        if ours == base:
            return theirs
        if not all(value is None or isinstance(value, dict) for value in (ours, theirs)):
            if theirs not in (base, ours):
                self.conflicts.append(MergeConflict(path, ours, theirs))
            return ours
        inner_base = base if isinstance(base, dict) else {}
        merged = {}
        for key in (ours or {}) | (theirs or {}):
            value = self._merge((*path, key), inner_base.get(key), (ours or {}).get(key), (theirs or {}).get(key))
            if value is not None:
                merged[key] = value
        removed = ours is None or (theirs is None and base is not None)
        return None if removed and not merged else merged

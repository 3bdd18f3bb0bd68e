"""A table of NumPy columns that grows by rows."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Column = NDArray[Any]
ColumnKey = str | tuple[str, Hashable]


class ColumnTable:
    """A table whose columns are declared, so that a mistyped name raises `KeyError`.

    `defaults` names the plain columns, each with its value in an empty row. Each of the `families` is a set of integer
    columns with keys such as ("free", "cpu"). Only `create` adds one, and until then it reads as read-only zeros.
    """

    def __init__(self, defaults: dict[str, float | bool], families: Iterable[str] = ()) -> None:
        self.size = 0
        self._defaults: dict[Any, float | bool] = defaults
        self._families = frozenset(families)
        self._capacity = 16
        self._arrays: dict[ColumnKey, Column] = {key: np.full(self._capacity, defaults[key]) for key in defaults}
        self._views: dict[ColumnKey, Column] = {}
        self._dropped_rows: list[int] = []

    def __getitem__(self, key: ColumnKey) -> Column:
        view = self._views.get(key)
        return self._new_view(key) if view is None else view

    def _new_view(self, key: ColumnKey) -> Column:
        if key in self._arrays:
            return self._views.setdefault(key, self._arrays[key][: self.size])
        if key[0] not in self._families:
            raise KeyError(f"No column is declared as {key!r}.")
        return np.frombuffer(bytes(8 * self.size), np.int64)

    def create(self, family: str, member: Hashable) -> Column:
        """Return a family's column for writing, adding it if it is new."""
        if family in self._families and (family, member) not in self._arrays:
            self._arrays[family, member] = np.zeros(self._capacity, np.int64)
        return self[family, member]

    def delete(self, family: str) -> None:
        """Delete all of a family's columns."""
        self._arrays = {key: array for key, array in self._arrays.items() if key[0] != family}
        self._views.clear()

    def add_row(self) -> int:
        """Return the number of an empty row, which may be one that was dropped."""
        if self._dropped_rows:
            return self._dropped_rows.pop()
        if self.size == self._capacity:
            for key, array in self._arrays.items():
                self._arrays[key] = np.concatenate([array, np.full(self._capacity, self._defaults.get(key, 0))])
            self._capacity *= 2
        self.size += 1
        self._views.clear()
        return self.size - 1

    def drop_row(self, row: int) -> None:
        for key, array in self._arrays.items():
            array[row] = self._defaults.get(key, 0)
        self._dropped_rows.append(row)

    def mask(self, rows: Any = ()) -> Mask:
        """Return a mask that is true in these rows."""
        mask = np.zeros(self.size, bool)
        mask[rows if isinstance(rows, np.ndarray) else list(rows)] = True
        return mask

"""Adds up what the running jobs use of each quota and job limit."""

from collections import Counter, defaultdict
from math import inf
from typing import Any

import numpy as np

from jobs.scheduler.state.columns import Column, ColumnTable
from policies.rules.kinds.quotas import Per, Quota


class QuotaUsage:
    """Usage is kept by quota and holder. A holder is a user, a group, or "" for everybody."""

    def __init__(self, columns: ColumnTable) -> None:
        self._columns = columns
        self._totals: Counter[tuple[Quota, str]] = Counter()
        # A column for each user would outgrow memory, and most users are on few nodes.
        self._by_row: defaultdict[tuple[Quota, str], dict[int, int]] = defaultdict(dict)
        self.ends: dict[tuple[Quota, str], Counter[float]] = {}
        """This memoizes by how much a usage that spans nodes falls at each time, once a reservation has asked."""
        self.profiles: dict[tuple[Quota, str, int | None], Any] = {}
        """Backfill keeps its profiles here, by quota, holder and row. A change drops one that spans nodes."""

    def add(self, quota: Quota, holder: str, row: int, amount: int, ends_at: float) -> None:
        if quota.per == Per.NODE:
            self._columns.create("quota", quota)[row] += amount
        elif quota.per == Per.USER_ON_NODE:
            by_row = self._by_row[quota, holder]
            by_row[row] = by_row.get(row, 0) + amount
            if not by_row[row]:
                del by_row[row]
        else:
            self._totals[quota, holder] += amount
            if amount and (ends := self.ends.get((quota, holder))) is not None:
                self.profiles.pop((quota, holder, None), None)
                ends[ends_at] += amount
                if not ends[ends_at] or ends_at == inf:
                    del ends[ends_at]

    def on(self, quota: Quota, holder: str, row: int) -> int:
        """Return the usage that a job on this node would meet."""
        if quota.per == Per.NODE:
            return int(self._columns["quota", quota][row])
        if quota.per == Per.USER_ON_NODE:
            return self._by_row.get((quota, holder), {}).get(row, 0)
        return self._totals[quota, holder]

    def everywhere(self, quota: Quota, holder: str) -> int | Column:
        """Return the usage that a job would meet on each node, as one number where they all share it."""
        if quota.per == Per.NODE:
            return self._columns["quota", quota]
        if by_row := self._by_row.get((quota, holder)):
            used = np.zeros(self._columns.size, np.int64)
            used[np.fromiter(by_row, np.int64, len(by_row))] = np.fromiter(by_row.values(), np.int64, len(by_row))
            return used
        return self._totals[quota, holder]

    def clear(self) -> None:
        self._columns.delete("quota")
        for usage in (self._totals, self._by_row, self.ends, self.profiles):
            usage.clear()

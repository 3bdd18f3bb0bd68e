"""What each node will have free as its running jobs reach their ends."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from math import inf

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.records import Booking, from_node, per_card
from jobs.engine.site import Site, largest_piece
from jobs.engine.table import Mask, Table
from nodes.units import CARD, GPU, Amounts
from policies.rules.sizes import Keep


@dataclass(frozen=True, slots=True)
class Moment:
    """From `at` until the next moment. The first one is the present, with `at` minus infinity."""

    at: float
    free: Amounts
    piece: int = 0

    def fits(self, taken: Amounts, keeps: Sequence[Keep] = ()) -> bool:
        if taken.get(GPU, 0) > self.piece or any(amount > self.free.get(name, 0) for name, amount in taken.items()):
            return False
        return not any(keep.link(self.free).check(taken) for keep in keeps)


class Calendar:
    """What a node, or a cap, has free over time, less what has been promised to waiting jobs."""

    def __init__(self, moments: Iterable[Moment]) -> None:
        self.moments = list(moments)

    def at(self, at: float) -> Moment:
        return self.moments[self._index(at)]

    def earliest(self, taken: Amounts, keeps: Sequence[Keep], duration: float, after: float) -> float:
        start = inf
        for moment in self.moments[self._index(after) :]:
            if moment.at >= start + duration:
                break
            # What is kept for idle GPUs is checked only as a job starts.
            fits = moment.fits(taken, keeps if start == inf else ())
            start = min(start, max(moment.at, after)) if fits else inf
        return start

    def promise(self, taken: Amounts, start: float, end: float) -> None:
        for at in (start, end):
            if at < inf and self.moments[index := self._index(at)].at != at:
                self.moments.insert(index + 1, replace(self.moments[index], at=at))
        for index, moment in enumerate(self.moments):
            if start <= moment.at < end:
                free = {name: max(0, amount - taken.get(name, 0)) for name, amount in moment.free.items()}
                self.moments[index] = Moment(moment.at, free, min(moment.piece, free.get(GPU, 0)))

    def _index(self, at: float) -> int:
        return bisect_right(self.moments, at, key=lambda moment: moment.at) - 1


def moments(site: Site, bookings: Iterable[Booking]) -> list[Moment]:
    """The future of a node that runs these jobs."""
    left, cards = dict(site.host.allocatable), dict.fromkeys(site.host.slots, CARD)

    def count(booking: Booking, sign: int) -> None:
        for name, amount in from_node(booking.amounts, booking.tier).items():
            left[name] = left.get(name, 0) + sign * amount
        for slot in booking.slots:
            if slot in cards:
                cards[slot] += sign * per_card(booking.amounts)

    def moment(at: float) -> Moment:
        free = {name: max(0, amount) for name, amount in left.items()}
        usable = (amount for slot, amount in cards.items() if slot not in site.unbooked)
        return Moment(at, free, largest_piece(usable, free.get(GPU, 0)))

    bookings = sorted(bookings, key=lambda booking: booking.ends_at)
    for booking in bookings:
        count(booking, -1)
    found = [moment(-inf)]
    for at, ending in groupby(bookings, lambda booking: booking.ends_at):
        if at < inf:
            for booking in ending:
                count(booking, +1)
            found.append(moment(at))
    return found


class Timeline:
    """The moments of all nodes in one table, so that the soonest can be found without visiting each node."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._table = Table(at=inf)
        self._entries: dict[int, list[int]] = {}
        self._moments: dict[int, list[Moment]] = {}
        self._version = -1

    @classmethod
    def of(cls, fleet: Fleet) -> "Timeline":
        if cls not in fleet.derived:
            fleet.derived[cls] = cls(fleet)
        timeline: Timeline = fleet.derived[cls]
        if timeline._version != fleet.version:
            for row in np.flatnonzero(fleet.table["version"] > timeline._version).tolist():
                timeline._rewrite(row)
            timeline._version = fleet.version
        return timeline

    def on(self, row: int) -> list[Moment]:
        if row not in self._moments:
            site = self._fleet.sites[row]
            self._moments[row] = moments(site, site.bookings.values())
        return self._moments[row]

    def soonest(self, taken: Amounts, nodes: Mask, most: int) -> list[int]:
        """The rows of the nodes on which some job's end first makes room for these amounts, soonest first."""
        if not nodes.any():
            return []
        table = self._table
        fitting = (table["at"] < inf) & nodes[table["node"]]
        for name, amount in taken.items():
            fitting &= table["piece" if name == GPU else ("free", name)] >= amount
        entries = np.flatnonzero(fitting)
        if len(entries) > 8 * most:
            entries = entries[np.argpartition(table["at"][entries], 8 * most)[: 8 * most]]
        rows = table["node"][entries]
        return list(dict.fromkeys(rows[np.lexsort((rows, table["at"][entries]))].tolist()))[:most]

    def _rewrite(self, row: int) -> None:
        table, site = self._table, self._fleet.sites.get(row)
        self._moments.pop(row, None)
        for entry in self._entries.pop(row, ()):
            table.drop(entry)
        if site is None or all(booking.ends_at == inf for booking in site.bookings.values()):
            return
        for moment in self.on(row)[1:]:
            entry = table.add()
            self._entries.setdefault(row, []).append(entry)
            table["at"][entry], table["node"][entry], table["piece"][entry] = moment.at, row, moment.piece
            for name, amount in moment.free.items():
                table["free", name][entry] = amount

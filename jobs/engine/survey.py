"""All nodes at once, as columns in order of name: for totals, filters, sorting and the heat map."""

from dataclasses import dataclass

import numpy as np

from jobs.engine.fleet import Fleet
from jobs.engine.status import stranded_on
from jobs.engine.table import Column, Mask
from nodes import units
from nodes.records import Host


@dataclass(frozen=True)
class Survey:
    """A copy. Amounts are whole units, by resource; sum them as floats, since a fleet's bytes can pass 64 bits."""

    hosts: list[Host]
    rows: Column
    """Each node's row in the fleet, to put a mask such as `Fleet.selected` in this order."""
    has: dict[str, Mask]
    allocatable: dict[str, Column]
    free: dict[str, Column]
    used: dict[str, Column]
    """Floats, with NaN for unknown."""
    stranded: Column
    unbooked: Column
    sampled_at: Column
    stale: Mask
    unreachable: Mask
    failing: Mask
    over: Mask
    draining: Mask
    mirrored: Mask
    running: int
    waiting: int


def survey(fleet: Fleet) -> Survey:
    hosts, rows = fleet.layout.get(Survey, lambda: _by_name(fleet))
    table, names = fleet.table, units.ordered(name for name, count in fleet.resources.items() if count)
    outdated = table["live"] & (table["stranded_version"] != table["version"])
    for row in np.flatnonzero(outdated).tolist():
        table["stranded"][row] = stranded_on(fleet, fleet.sites[row]).gpu if table["free", units.GPU][row] else 0
    table["stranded_version"][:] = table["version"]
    return Survey(
        hosts=hosts,
        rows=rows,
        has={name: table["has", name][rows] > 0 for name in names},
        allocatable={name: table["allocatable", name][rows] for name in names},
        free={name: table["free", name][rows] for name in names},
        used={name: np.where(table["measured", name], table["used", name], np.nan)[rows] for name in names},
        stranded=table["stranded"][rows],
        unbooked=table["unbooked"][rows],
        sampled_at=table["sampled_at"][rows],
        stale=fleet.stale()[rows],
        unreachable=fleet.unreachable()[rows],
        failing=table["failing"][rows] > 0,
        over=table["over"][rows] > 0,
        draining=table["draining"][rows],
        mirrored=table["mirrored"][rows],
        running=len(fleet.bookings),
        waiting=len(fleet.waiting.jobs),
    )


def _by_name(fleet: Fleet) -> tuple[list[Host], Column]:
    sites = sorted(fleet.sites.values(), key=lambda site: site.host.name)
    return [site.host for site in sites], np.array([site.row for site in sites], np.intp)

"""Reports on all nodes at once, as arrays in order of name, for totals, filters, sorting and the heat map."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from headroom.common import units
from jobs.scheduler.records import Unavailable
from jobs.scheduler.reports.node_status import availability_on, closed_nodes
from jobs.scheduler.state import Column, Fleet, Mask
from nodes.records import NodeSpec


@dataclass(frozen=True)
class FleetSummary:
    """Each array is a read-only copy. Amounts are whole units: sum them as floats, as bytes can pass 64 bits."""

    nodes: tuple[NodeSpec, ...]
    ids: Column
    capacity: Mapping[str, Column]
    allocatable: Mapping[str, Column]
    free: Mapping[str, Column]
    available: Mapping[str, Column]
    unavailable: Mapping[str, Mapping[Unavailable, Column]]
    """The keys are the resource, and then the cause."""
    used: Mapping[str, Column]
    """These are floats, with NaN for what is unknown or stale."""
    stranded: Column
    unbooked: Column
    absent: Column
    """This counts each node's cards that its driver does not list."""
    sampled_at: Column
    stale: Mask
    closed: Mask
    unreachable: Mask
    failing: Mask
    over: Mask
    draining: Mask
    mirrored: Mask
    running: int
    waiting: int


def fleet_summary(fleet: Fleet) -> FleetSummary:
    def copy(column: Column) -> Column:
        by_name = column[rows]
        by_name.flags.writeable = False
        return by_name

    nodes, rows = nodes_by_name(fleet)
    columns = fleet.columns
    resources = units.ordered(+fleet.resources)
    closed = closed_nodes(fleet)
    stale = fleet.stale()
    derived = _derived_columns(fleet, closed)
    current = {name: (columns["measured", name] > 0) & ~stale for name in resources}
    return FleetSummary(
        nodes=nodes,
        ids=copy(columns["id"]),
        capacity={name: copy(derived["capacity", name]) for name in resources},
        allocatable={name: copy(columns["allocatable", name]) for name in resources},
        free={name: copy(columns["free", name]) for name in resources},
        available={name: copy(derived["available", name]) for name in resources},
        unavailable={name: {cause: copy(derived[cause, name]) for cause in Unavailable} for name in resources},
        used={name: copy(np.where(current[name], columns["used", name], np.nan)) for name in resources},
        stranded=copy(derived["stranded"]),
        unbooked=copy(columns["unbooked"]),
        absent=copy(derived["absent"]),
        sampled_at=copy(columns["sampled_at"]),
        stale=copy(stale),
        closed=copy(closed),
        unreachable=copy(fleet.unreachable()),
        failing=copy(columns["failing"] > 0),
        over=copy(columns["over"] > 0),
        draining=copy(columns["draining"]),
        mirrored=copy(columns["mirrored"]),
        running=len(fleet.running_jobs) + sum(origin.running for origin in fleet.origins.values()),
        waiting=len(fleet.pending.jobs)
        + len(fleet.overdue())
        + sum(origin.waiting for origin in fleet.origins.values()),
    )


def nodes_by_name(fleet: Fleet) -> tuple[tuple[NodeSpec, ...], Column]:
    """Return the nodes in order of name, and their rows."""

    def sort() -> tuple[tuple[NodeSpec, ...], Column]:
        nodes = sorted(fleet.nodes.values(), key=lambda node: node.spec.name)
        return tuple(node.spec for node in nodes), np.array([node.row for node in nodes], np.intp)

    return fleet.layout.get(nodes_by_name, sort)


def _derived_columns(fleet: Fleet, closed: Mask) -> Mapping[Hashable, Column]:
    """Return the columns that only this report needs. A row is rewritten when its node changes, opens or closes."""
    derived = fleet.derived.setdefault(FleetSummary, defaultdict(lambda: np.zeros(fleet.columns.size, np.int64)))
    if added := fleet.columns.size - len(derived["stamp"]):
        derived |= {key: np.pad(column, (0, added)) for key, column in derived.items()}
    stamps = 2 * fleet.columns["version"] + closed
    rows = np.flatnonzero(fleet.columns["live"] & (derived["stamp"] != stamps))
    for column in derived.values():
        column[rows] = 0
    for row in rows.tolist():
        node = fleet.nodes[row]
        found = availability_on(fleet, node, closed=bool(closed[row]))
        by_kind = ("capacity", node.spec.capacity), ("available", found.available), *found.unavailable.items()
        for kind, amounts in by_kind:
            for resource, amount in amounts.items():
                derived[kind, resource][row] = amount
        derived["stranded"][row] = found.stranded.gpu
        derived["absent"][row] = len(node.absent_cards)
    derived["stamp"][rows] = stamps[rows]
    return derived

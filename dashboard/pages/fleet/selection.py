"""Filters, sorts and sums all nodes at once, in NumPy, so that a large fleet costs little more than a small one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from django import forms

from dashboard.pages.fleet.causes import UnavailablePart, unavailable_parts
from dashboard.pages.fleet.spans import SpanQuery
from dashboard.resources import unit_for
from headroom.common import units
from jobs.fleet_view import FleetView
from jobs.scheduler.records import Unavailable
from jobs.scheduler.reports.fleet_summary import FleetSummary
from nodes.search import matching, search_text

VIEWS = {
    "all": "All",
    "free-gpu": "With a free GPU",
    "draining": "Draining",
    "mirrored": "Mirrored",
    "stranded": "Stranded GPUs",
    "unbooked": "Cards in use without a job",
    "absent": "Absent cards",
    "outside": "Use outside jobs",
    "idle": "Idle jobs",
    "stale": "Stale",
    "failing": "Failing",
    "over": "Overfull",
}
PROBLEM_VIEWS = ("stranded", "unbooked", "absent", "idle", "stale", "failing", "over")
SORT_ORDERS = {
    "name": "By name",
    "trouble": "Attention first",
    "fullest": "Least available first",
    units.GPU: "Most GPUs available",
    units.CPU: "Most CPU available",
    units.RAM: "Most RAM available",
}


class FleetQuery(SpanQuery):
    resource = forms.CharField(required=False, max_length=63)
    q = forms.CharField(label="Search", required=False, max_length=600)
    show = forms.ChoiceField(choices=list(VIEWS.items()), required=False, initial="all")
    sort = forms.ChoiceField(choices=list(SORT_ORDERS.items()), required=False, initial="name")


@dataclass(frozen=True)
class ResourceTotal:
    """This sums one resource over the fleet. Amounts are scaled so that their bare numbers are in `unit`."""

    resource: str
    unit: str
    allocatable: int
    available: int
    rest: tuple[UnavailablePart, ...]
    used: float | None
    """This share of the measured nodes' capacity is in use, from 0 to 1."""
    measured_nodes: int
    nodes: int


class NodeSelection:
    """Selects nodes for the Fleet page. Every array has a value for each node, in order of name."""

    def __init__(self, fleet: FleetView, idle_on: Collection[int]) -> None:
        self.summary = summary = fleet.fleet_summary()
        self.names, self.words = fleet.remember(NodeSelection, lambda: _names_and_search_texts(summary))
        self.zeros = np.zeros(len(summary.nodes))
        self.views: dict[str, np.ndarray] = {
            "all": self.zeros == 0,
            "free-gpu": self.available(units.GPU) > 0,
            "draining": summary.draining,
            "mirrored": summary.mirrored,
            "stranded": summary.stranded > 0,
            "unbooked": summary.unbooked > 0,
            "absent": summary.absent > 0,
            "outside": sum(
                (by_cause[Unavailable.USED_OUTSIDE] for by_cause in summary.unavailable.values()), self.zeros
            )
            > 0,
            "idle": np.isin(summary.ids, list(idle_on)),
            "stale": summary.unreachable,  # A node without sources is not expected to be fresh.
            "failing": summary.failing,
            "over": summary.over,
        }

    def available(self, resource: str) -> np.ndarray:
        return self.summary.available.get(resource, self.zeros)

    def totals(self) -> list[ResourceTotal]:
        offered = self.summary.allocatable
        return [
            self._total(name) for name in (units.GPU, units.CPU, units.RAM) if name in offered and offered[name].any()
        ]

    def _total(self, resource: str) -> ResourceTotal:
        summary = self.summary
        unit, scale = unit_for(resource, summary.allocatable[resource].sum(dtype=float))

        def total(amounts: np.ndarray) -> int:
            return int(amounts.sum(dtype=float) / (scale // units.scale(resource)))

        capacity = summary.capacity[resource]
        measured = ~np.isnan(summary.used[resource]) & (capacity > 0)
        used = np.minimum(summary.used[resource], capacity)[measured].sum()
        return ResourceTotal(
            resource,
            unit,
            allocatable=total(summary.allocatable[resource]),
            available=total(summary.available[resource]),
            rest=unavailable_parts({cause: total(amounts) for cause, amounts in summary.unavailable[resource].items()}),
            used=used / capacity[measured].sum(dtype=float) if measured.any() else None,
            measured_nodes=int(measured.sum()),
            nodes=int(np.count_nonzero(capacity)),
        )

    def matching(self, search: str) -> np.ndarray:
        """Return a mask of the nodes whose name or labels hold every word."""
        mask = np.zeros(len(self.names), bool)
        mask[matching(search, self.words)] = True
        return mask

    def ordered(self, mask: np.ndarray, order: str) -> np.ndarray:
        indexes = np.flatnonzero(mask)
        if order == "name":
            return indexes
        keys = {"trouble": 2 * self.has_problem + self.fullness, "fullest": self.fullness}
        key = keys.get(order, self.available(order))
        return indexes[np.argsort(-key[indexes], kind="stable")]

    @cached_property
    def has_problem(self) -> np.ndarray:
        return np.logical_or.reduce([self.views[view] for view in PROBLEM_VIEWS])

    @cached_property
    def fullness(self) -> np.ndarray:
        """Return the share of each node's fullest resource that is not available."""
        offered = self.summary.allocatable.items()
        shares = [(whole - self.available(name)) / np.maximum(whole, 1) for name, whole in offered]
        return np.max([self.zeros, *shares], axis=0)

    def heat_map(self, indexes: np.ndarray) -> dict[str, dict[str, str]]:
        """Return the heat map, in the compact form that heatmap.js reads."""
        letters = np.rint(self.fullness * 10) + np.where(self.has_problem, ord("A"), ord("a"))
        levels = letters[indexes].astype(np.uint8).tobytes().decode()
        return {"cells": {"names": " ".join(self.names[indexes].tolist()), "levels": levels}}


def _names_and_search_texts(summary: FleetSummary) -> tuple[np.ndarray, list[str]]:
    names = np.array([node.name for node in summary.nodes], object)
    return names, [search_text(node.name, node.labels) for node in summary.nodes]

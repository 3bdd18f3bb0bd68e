"""Filters, sorts and sums all nodes at once, in NumPy, so that a large fleet costs little more than a small one."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from django import forms

from dashboard.pages.fleet.spans import SpanQuery
from dashboard.wording import unit_for
from jobs.engine.fleet import Fleet
from jobs.engine.survey import Survey, survey
from jobs.engine.table import Column, Mask
from nodes.units import CPU, GPU, RAM

VIEWS = {
    "all": "All",
    "free-gpu": "With a free GPU",
    "draining": "Draining",
    "mirrored": "Mirrored",
    "stranded": "Stranded GPUs",
    "unbooked": "Unbooked cards",
    "idle": "Idle jobs",
    "stale": "Stale",
    "failing": "Failing",
    "over": "Overfull",
}
TROUBLES = ("stranded", "unbooked", "idle", "stale", "failing", "over")
ORDERS = {
    "name": "By name",
    "trouble": "Attention first",
    "fullest": "Fullest first",
    GPU: "Most free GPUs",
    CPU: "Most free CPU",
    RAM: "Most free RAM",
}


class FleetQuery(SpanQuery):
    resource = forms.CharField(required=False, max_length=63)
    q = forms.CharField(label="Search", required=False, max_length=600)
    show = forms.ChoiceField(choices=list(VIEWS.items()), required=False, initial="all")
    sort = forms.ChoiceField(choices=list(ORDERS.items()), required=False, initial="name")


@dataclass(frozen=True)
class Total:
    """Bare numbers of `unit`."""

    resource: str
    unit: str
    allocatable: float
    free: float
    closed: float
    """What is free on nodes that take no jobs right now."""
    unbooked: int
    """Free cards on the other nodes that somebody uses without a job."""
    used: float | None

    @property
    def allocated(self) -> float:
        return self.allocatable - self.free


class Nodes:
    """Every column is in order of name, and a `place` is an index into them."""

    def __init__(self, fleet: Fleet, idle_on: Collection[int]) -> None:
        self.survey = found = survey(fleet)
        self.names, self.words = fleet.layout.get(Nodes, lambda: _texts(found))
        self.nothing = np.zeros(len(found.hosts))
        idle = fleet.table.mask(fleet.by_id[node_id].row for node_id in idle_on if node_id in fleet.by_id)
        self.views: dict[str, Mask] = {
            "all": self.nothing == 0,
            "free-gpu": self.free(GPU) > 0,
            "draining": found.draining,
            "mirrored": found.mirrored,
            "stranded": found.stranded > 0,
            "unbooked": found.unbooked > 0,
            "idle": idle[found.rows],
            # A node that nothing has ever reported on is not expected to be fresh.
            "stale": found.unreachable | (found.stale & np.isfinite(found.sampled_at)),
            "failing": found.failing,
            "over": found.over,
        }

    def free(self, resource: str) -> Column:
        return self.survey.free.get(resource, self.nothing)

    def totals(self) -> list[Total]:
        offered = self.survey.allocatable
        return [self._total(name) for name in (GPU, CPU, RAM) if name in offered and offered[name].any()]

    def _total(self, resource: str) -> Total:
        found, free = self.survey, self.free(resource)
        whole, used = found.allocatable[resource].sum(dtype=float), found.used[resource][~found.stale]
        unit, scale = unit_for(resource, whole)
        closed = found.draining | found.unreachable
        return Total(
            resource,
            unit,
            allocatable=whole / scale,
            free=free.sum(dtype=float) / scale,
            closed=free[closed].sum(dtype=float) / scale,
            unbooked=int(found.unbooked[~closed].sum()) if resource == GPU else 0,
            used=None if np.isnan(used).all() else np.nansum(used) / scale,
        )

    def matching(self, search: str) -> Mask:
        """The nodes whose name or labels hold every word. A whole label, rack=r1, does not also find rack=r10."""
        mask = self.views["all"].copy()
        for word in set(search.lower().split()):
            part = f" {word} "
            if "=" not in word or not any(part in text for text in self.words.tolist()):
                part = word
            places = np.flatnonzero(mask)
            mask[places] = [part in text for text in self.words[places].tolist()]
        return mask

    def ordered(self, mask: Mask, order: str) -> Column:
        places = np.flatnonzero(mask)
        if order == "name":
            return places
        keys = {"trouble": 2 * self.troubled + self.fullness, "fullest": self.fullness}
        key = keys.get(order, self.free(order))
        return places[np.argsort(-key[places], kind="stable")]

    @cached_property
    def troubled(self) -> Column:
        return np.logical_or.reduce([self.views[view] for view in TROUBLES])

    @cached_property
    def fullness(self) -> Column:
        """The allocated share of each node's fullest resource."""
        shares = [(whole - self.free(name)) / np.maximum(whole, 1) for name, whole in self.survey.allocatable.items()]
        return np.max([self.nothing, *shares], axis=0)

    def cells(self, places: Column) -> dict[str, Any]:
        """The heat map, in the compact form that heatmap.js reads."""
        letters = np.rint(self.fullness * 10) + np.where(self.troubled, ord("A"), ord("a"))
        levels = letters[places].astype(np.uint8).tobytes().decode()
        return {"cells": {"names": " ".join(self.names[places].tolist()), "levels": levels}}


def _texts(found: Survey) -> tuple[Column, Column]:
    words = [" ".join([host.name, *map("=".join, host.labels.items()), ""]).lower() for host in found.hosts]
    return np.array([host.name for host in found.hosts], object), np.array(words, object)

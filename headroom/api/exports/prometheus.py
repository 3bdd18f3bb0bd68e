"""Writes Prometheus's text format, in pieces. Whatever is unknown has no series.

A large fleet has half a million series. prometheus_client's object for each would outlast the scrape's timeout.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from math import isfinite
from operator import attrgetter

from headroom.api.exports.rows import CAUSES, NO_SIZES, rows
from headroom.common.units import GIB, GPU, SIZES, bare
from headroom.core.database.bulk import batches
from jobs.export_data import ExportData

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
LINES_AT_A_TIME = 1000
ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

Series = Iterable[tuple[str, float | None]]
"""Each series has its labels, already written out, and its value."""

BY_RESOURCE = {
    "available": "What new jobs could really be given now",
    "capacity": "What the node has",
    "allocatable": "Capacity less the reserve, times the overcommit ratio",
    "allocated": "What jobs have booked",
    "free": "Allocatable less allocated",
    "used": "The latest measured use, unless it is stale",
    "job_min": "The least that one job may take on the empty node",
    "job_max": "The most that one job may take on the empty node",
}
IN_UNITS = "in cores, bytes, cards or units."


def exposition(data: ExportData, *, worker_seen_at: datetime | None) -> Iterator[str]:
    for name, meaning, series in (
        *_resource_metrics(data),
        *_node_metrics(data),
        *_fleet_metrics(data, worker_seen_at),
    ):
        lines = (f"headroom_{name}{labels} {value}\n" for labels, value in series if value is not None)
        yield f"# HELP headroom_{name} {meaning}\n# TYPE headroom_{name} gauge\n"
        yield from map("".join, batches(lines, LINES_AT_A_TIME))


def _resource_metrics(data: ExportData) -> Iterator[tuple[str, str, Series]]:
    all_rows = list(rows(data))
    row_labels = [_labels(node=row.node, resource=row.resource) for row in all_rows]
    resources = [row.resource for row in all_rows]

    def unavailable() -> Series:
        for row in all_rows:
            for cause in CAUSES if row.available != row.free else ():
                if amount := getattr(row, cause):
                    yield (
                        _labels(node=row.node, resource=row.resource, cause=cause),
                        _in_base_units(row.resource, amount),
                    )

    def column(field: str) -> Series:
        return zip(row_labels, map(_in_base_units, resources, map(attrgetter(field), all_rows)), strict=True)

    def pools(*, lent: bool) -> Series:
        for node in data.summary.nodes:
            for tier, (sizes, allocated) in data.pools.get(node.id, {}).items():
                for name, size in sizes.items():
                    amount = allocated.get(name, 0) if lent else size
                    yield _labels(node=node.name, tier=tier, resource=name), _in_base_units(name, amount)

    def ratios(end: str) -> Series:
        for node in data.summary.nodes:
            for ratio in data.job_sizes.get(node.id, NO_SIZES).ratios:
                if (bound := ratio[end]) is not None:
                    over, under = (GIB if ratio[key] in SIZES else 1 for key in ("resource", "per"))
                    labels = _labels(node=node.name, resource=ratio["resource"], per=ratio["per"])
                    yield labels, bound * over / under

    for field, meaning in BY_RESOURCE.items():
        yield f"node_{field}", f"{meaning}, {IN_UNITS}", column(field)
    for end, word in (("min", "least"), ("max", "most")):
        yield f"node_ratio_{end}", f"The {word} that a job may take for each unit of `per`, {IN_UNITS}", ratios(end)
    yield "node_unavailable", f"What is free but not available, by cause, {IN_UNITS}", unavailable()
    yield "node_pool", "The whole size of a lent pool that is on offer, in cores or bytes.", pools(lent=False)
    yield "node_pool_allocated", "What jobs have booked from a lent pool, in cores or bytes.", pools(lent=True)


def _node_metrics(data: ExportData) -> Iterator[tuple[str, str, Series]]:
    summary = data.summary
    names = [_labels(node=node.name) for node in summary.nodes]

    def per_node(values: Iterable[float | None]) -> Series:
        return zip(names, values, strict=True)

    def with_gpus(values: Iterable[float]) -> Series:
        return per_node(
            value if node.allocatable.get(GPU) else None for node, value in zip(summary.nodes, values, strict=True)
        )

    stranded = (bare(GPU, amount) for amount in summary.stranded.tolist())
    yield "node_stranded_gpus", "Free GPUs that no legal job could take.", with_gpus(stranded)
    yield "node_unbooked_cards", "Cards that somebody uses without a job.", with_gpus(summary.unbooked.tolist())
    yield "node_absent_cards", "Declared cards that the driver does not list.", with_gpus(summary.absent.tolist())
    for name, meaning, mask in (
        ("draining", "an operator has closed it to new jobs", summary.draining),
        ("mirrored", "another system books its jobs", summary.mirrored),
        ("unreachable", "it takes no jobs because its sources are stale or say that it is down", summary.unreachable),
        ("collection_failing", "the latest collection from one of its sources failed", summary.failing),
    ):
        yield f"node_{name}", f"1 if {meaning}.", per_node(map(int, mask.tolist()))
    sampled = (at if isfinite(at) else None for at in summary.sampled_at.tolist())
    yield "node_sampled_timestamp_seconds", "The time of the node's latest sample.", per_node(sampled)
    # A label's key need not be a legal name in Prometheus, so it is a value too.
    labels = (
        _labels(node=node.name, key=key, value=text) for node in summary.nodes for key, text in node.labels.items()
    )
    yield "node_label", "1 for each of the node's labels.", ((written, 1) for written in labels)


def _fleet_metrics(data: ExportData, worker_seen_at: datetime | None) -> Iterator[tuple[str, str, Series]]:
    seen = worker_seen_at.timestamp() if worker_seen_at else 0
    for name, meaning, value in (
        ("nodes", "How many nodes there are.", len(data.summary.nodes)),
        ("running_jobs", "How many jobs are running.", data.summary.running),
        ("queue_length", "How many jobs are waiting.", data.summary.waiting),
        ("queue_longest_wait_seconds", "The age of the oldest waiting job, or 0.", round(data.longest_wait, 3)),
        ("worker_seen_timestamp_seconds", "When the worker that collects was last seen, or 0 for never.", seen),
    ):
        yield name, meaning, [("", value)]


def _labels(node: str, **others: str) -> str:
    return f'{{node="{node.translate(ESCAPES)}"{_other_labels(**others)}}}'


@lru_cache(4096)
def _other_labels(**labels: str) -> str:
    """Write the labels that follow the node's, which many nodes share."""
    return "".join(f',{name}="{value.translate(ESCAPES)}"' for name, value in labels.items())


@lru_cache(4096)
def _in_base_units(resource: str, amount: int | None) -> float | None:
    return amount if amount is None or resource in SIZES else bare(resource, amount)

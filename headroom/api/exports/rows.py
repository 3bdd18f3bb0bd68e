"""Lays the exports out as a row for each node and resource."""

import json
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from math import isnan
from typing import Any, NamedTuple

import numpy as np

from headroom.common import units
from headroom.core.database.bulk import batches
from jobs.export_data import ExportData, JobSizes
from jobs.scheduler.records import Unavailable


class ExportRow(NamedTuple):
    """Amounts are whole units. `used` is None when unknown or stale, and the limits when no request is legal."""

    node: str
    resource: str
    capacity: int
    allocatable: int
    allocated: int
    free: int
    used: int | None
    job_min: int | None
    job_max: int | None
    available: int
    node_closed: int
    card_absent: int
    card_in_use: int
    stranded: int
    used_outside: int


ROWS_AT_A_TIME = 1000
CACHED_AMOUNTS = 4096
AMOUNTS = ExportRow._fields[2:]
COLUMNS = ("node", "resource", "unit", *AMOUNTS)
NO_SIZES = JobSizes()
ENDS = ("min", "max")
RATIO_COLUMNS = [f"{end}_per_{per}" for per in (units.CPU, units.GPU) for end in ENDS]
"""Every export has these. A ratio per any other resource adds its two columns."""
CAUSES = [cause for cause in Unavailable if cause != Unavailable.BOOKED]
"""These say why what is free is not all available, in the order of a row's last columns."""


def rows(data: ExportData) -> Iterator[ExportRow]:
    """Yield the rows in order of name. A resource that a node has lost keeps its row while jobs still hold some."""
    summary = data.summary
    availability = {
        name: np.column_stack([available, *(summary.unavailable[name][cause] for cause in CAUSES)])
        for name, available in summary.available.items()
    }
    for index, (node, allocated) in enumerate(zip(summary.nodes, data.allocated, strict=True)):
        limits = data.job_sizes.get(node.id, NO_SIZES).ranges
        for name in units.ordered({*node.allocatable, *(name for name in allocated if allocated[name])}):
            has = name in node.allocatable
            free, used = (
                (int(summary.free[name][index]), float(summary.used[name][index])) if has else (0, float("nan"))
            )
            amounts = node.capacity.get(name, 0), node.allocatable.get(name, 0), allocated.get(name, 0), free
            parts = availability[name][index].tolist() if has else [0] * (1 + len(CAUSES))
            job_size = limits.get(name, (None, None))
            yield ExportRow(node.name, name, *amounts, None if isnan(used) else int(used), *job_size, *parts)


def columns(data: ExportData) -> list[str]:
    parents = units.ordered({ratio["per"] for sizes in data.job_sizes.values() for ratio in sizes.ratios})
    return list(
        dict.fromkeys([*COLUMNS, "labels", *RATIO_COLUMNS, *(f"{end}_per_{per}" for per in parents for end in ENDS)])
    )


def replies(data: ExportData, *, labels_as_text: bool = False) -> Iterator[dict[str, Any]]:
    """Yield the rows in bare numbers, keyed by `columns`. As text, a node's labels are a JSON object."""
    blank = dict.fromkeys(columns(data))
    bare = lru_cache(CACHED_AMOUNTS)(units.bare)  # Like nodes have like amounts.
    specs = {node.name: node for node in data.summary.nodes}
    for node, own_rows in groupby(rows(data), key=lambda row: row.node):
        spec = specs[node]
        labels = json.dumps(spec.labels, ensure_ascii=False) if labels_as_text else spec.labels
        for _, name, *amounts in own_rows:
            figures = [amount and bare(name, amount) for amount in amounts]
            reply = blank | {"labels": labels}
            reply.update(zip(COLUMNS, (node, name, units.unit(name), *figures), strict=True))
            for ratio in data.job_sizes.get(spec.id, NO_SIZES).ratios:
                if ratio["resource"] == name:
                    reply |= {f"{end}_per_{ratio['per']}": ratio[end] for end in ENDS}
            yield reply


def as_json(data: ExportData) -> Iterator[str]:
    """Yield the JSON text in pieces, so that the rows of a large fleet are never all in memory."""
    yield "["
    for number, batch in enumerate(batches(replies(data), ROWS_AT_A_TIME)):
        yield ("," if number else "") + json.dumps(batch, separators=(",", ":"))[1:-1]
    yield "]"

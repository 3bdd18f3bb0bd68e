"""Sums up a playback, as replies give it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from math import inf
from typing import Any

import numpy as np

from headroom.common.units import CARD, CORE, CPU, GPU
from jobs.replays.records import History, Outcome, PastJob, Playback

SERIES_STEPS = 120
WAIT_BANDS = {
    "Under a minute": 60,
    "1 to 10 minutes": 600,
    "10 to 60 minutes": 3600,
    "1 to 4 hours": 4 * 3600,
    "4 to 24 hours": 86400,
    "Over a day": inf,
}
CPU_SIZES = {"Up to 4 cores": 4 * CORE, "5 to 16 cores": 16 * CORE, "Over 16 cores": inf}
GPU_SIZES = {"Part of a GPU": CARD - 1, "1 GPU": CARD, "2 GPUs": 2 * CARD, "3 or 4 GPUs": 4 * CARD, "Over 4 GPUs": inf}


def summarize(playback: Playback) -> dict[str, Any]:
    """Return the `baseline` or the `scenario` of a result."""
    outcomes = playback.outcomes
    sizes = {row["size"]: row for row in _rows("size", outcomes, lambda job: [job_size(job)])}
    return figures(outcomes) | {
        "stranded_gpu_hours": round(playback.stranded_gpu_hours, 6),
        "users": _rows("user", outcomes, lambda job: [job.request.user]),
        "groups": _rows("group", outcomes, lambda job: job.groups),
        "sizes": [sizes[label] for label in (*CPU_SIZES, *GPU_SIZES) if label in sizes],
        "waits": wait_bands(outcomes),
        "series": _series(playback),
    }


def figures(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Return the counts, the waits and the GPU hours of some jobs. Where none ran, the waits are 0."""
    waits = np.array([outcome.wait for outcome in outcomes if not outcome.refused] or [0])
    median, p95 = np.percentile(waits, [50, 95]).round(3).tolist()
    return {
        "jobs": len(outcomes),
        "resized": sum(outcome.resized for outcome in outcomes),
        "refused": sum(outcome.refused for outcome in outcomes),
        "wait_mean": round(float(waits.mean()), 3),
        "wait_median": median,
        "wait_p95": p95,
        "gpu_hours": round(sum(outcome.gpu_hours for outcome in outcomes), 6),
    }


def wait_bands(outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    counts, _ = np.histogram([outcome.wait for outcome in outcomes if not outcome.refused], [0, *WAIT_BANDS.values()])
    return [{"wait": label, "jobs": jobs} for label, jobs in zip(WAIT_BANDS, counts.tolist(), strict=True)]


def job_size(job: PastJob) -> str:
    """Return the label of a job's size, by what it really had."""
    name, sizes = (GPU, GPU_SIZES) if job.amounts.get(GPU) else (CPU, CPU_SIZES)
    return next(label for label, most in sizes.items() if job.amounts.get(name, 0) <= most)


def as_it_happened(history: History) -> list[Outcome]:
    """Return the real starts and ends of the jobs that count."""
    counted = filter(history.counts, history.jobs)
    return [Outcome(job, job.started_at or 0, job.ended_at, job.amounts, node_id=0) for job in counted]


def _rows(key: str, outcomes: Sequence[Outcome], names_of: Callable[[PastJob], Iterable[str]]) -> list[dict[str, Any]]:
    by_name = defaultdict(list)
    for outcome in outcomes:
        for name in names_of(outcome.job):
            by_name[name].append(outcome)
    return [{key: name} | figures(by_name[name]) for name in sorted(by_name)]


def _series(playback: Playback) -> list[dict[str, Any]]:
    """Return the means over equal steps of the period, each with its start."""
    history = playback.history
    edges = np.linspace(0, history.end - history.start, SERIES_STEPS + 1)
    ran = [outcome for outcome in playback.outcomes if not outcome.refused]
    spans = {
        "waiting_jobs": [(each.started_at - each.wait, each.started_at, 1.0) for each in ran],
        "gpus_in_use": [(each.started_at, each.ended_at, each.amounts.get(GPU, 0) / CARD) for each in ran],
        "stranded_gpus": playback.stranded,
    }
    means = {name: _means(rows, history.start, edges) for name, rows in spans.items()}
    return [
        {"at": datetime.fromtimestamp(history.start + at, UTC).isoformat()}
        | {name: means[name][step] for name in means}
        for step, at in enumerate(edges[:-1].tolist())
    ]


def _means(spans: Sequence[tuple[float, float, float]], origin: float, edges: Any) -> list[float]:
    """Return, for each step between the edges, the mean sum of the spans' heights."""
    starts, ends, heights = np.array(spans, float).reshape(-1, 3).T
    areas = [float(((edge + origin - starts).clip(0, ends - starts) * heights).sum()) for edge in edges]
    return [round(mean, 3) for mean in (np.diff(areas) / np.diff(edges)).tolist()]

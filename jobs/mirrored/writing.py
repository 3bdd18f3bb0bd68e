"""Writes mirrored jobs, a few at a time. All that can be is worked out before the fleet lock is taken."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from django.db import connection
from django.db.models import QuerySet

from headroom.core.database.bulk import upsert
from headroom.core.database.compiled import RowWriter
from jobs.metering import usage
from jobs.mirrored.reports import ReportedJob
from jobs.models import FurtherNode, Job, JobUse
from nodes import generations

JOBS_PER_LOCK = 500
"""At most this many jobs are written under one fleet lock, since admissions wait for it."""
ASSUMED = ""
"""A job has this in place of its report's digest while its end is only assumed."""
IMPORTED = "imported"
"""A job from a file has this, since no later report is compared with it."""


def with_keys(keys: Iterable[int]) -> QuerySet[Job]:
    # The last condition lets the partial index serve.
    return Job.objects.filter(origin_key__in=keys, origin_key__isnull=False).order_by()


def write(fields: Mapping[int, dict[str, Any]], reports: Mapping[int, ReportedJob]) -> tuple[int, int]:
    """Give these fields to the jobs with these keys, and return how many were added and how many changed."""
    writer = RowWriter(Job, next(iter(fields.values())))
    prepared = {key: writer.prepare(values) for key, values in fields.items()}
    with _short_lock() as revision:
        # Another round may have written these since they were looked up.
        found: list[Any] = list(with_keys(fields).values_list("origin_key", "pk", "state", "body_digest"))
        reopened = [pk for _, pk, _, digest in found if digest == ASSUMED]
        changed = {key: pk for key, pk, state, digest in found if state in Job.LIVE or digest == ASSUMED}
        stored = {key for key, *_ in found}
        added = [key for key in fields if key not in stored]
        usage.withdraw(reopened)
        writer.insert([prepared[key] for key in added], revision=revision)
        writer.update({pk: prepared[key] for key, pk in changed.items()}, revision=revision)
        FurtherNode.objects.filter(job__in=changed.values()).delete()
        with_more = [key for key in (*added, *changed) if "nodes" in fields[key]["reported"] or _measured(reports[key])]
        ids = dict(with_keys(with_more).values_list("origin_key", "pk"))
        _write_related({pk: (fields[key], reports[key]) for key, pk in ids.items() if key is not None})
    return len(added), len(changed)


def assume_ended(keys: Iterable[int], at: datetime, why: str) -> int:
    """End these jobs until their origin says more of them, and return their number."""
    writer = RowWriter(Job, ("state", "ended_at", "events", "reasons", "body_digest"))
    columns = ("pk", "submitted_at", "started_at", "events", "reported")
    ended = {}
    arrays = []
    with _short_lock() as revision:
        for job in with_keys(keys).filter(state__in=Job.LIVE).values_list(*columns, named=True):
            if "tasks" in (job.reported or {}) and not job.started_at:
                arrays.append(job.pk)  # Its waiting tasks have become jobs of their own.
                continue
            state = str(Job.State.FINISHED if job.started_at else Job.State.CANCELLED)
            ended_at = max(at, job.started_at or job.submitted_at)
            events = [*job.events, {"at": ended_at.isoformat(), "kind": state, "text": why}]
            ended[job.pk] = writer.prepare(
                {"state": state, "ended_at": ended_at, "events": events, "reasons": [], "body_digest": ASSUMED}
            )
        Job.objects.filter(pk__in=arrays).only("pk").delete()
        writer.update(ended, revision=revision)
    return len(ended)


def _measured(job: ReportedJob) -> bool:
    return bool(job.mean or job.peak) and job.state not in Job.LIVE


def _write_related(jobs: Mapping[int, tuple[dict[str, Any], ReportedJob]]) -> None:
    writer = RowWriter(FurtherNode, ("job", "node_name"))
    further = [
        writer.prepare({"job_id": pk, "node_name": name})
        for pk, (values, _) in jobs.items()
        for name in values["reported"].get("nodes", ())
        if name != values["node_name"]
    ]
    writer.insert(further)
    upsert(
        [
            JobUse(job_id=pk, at=values["ended_at"], mean=job.mean or {}, peak=job.peak or {})
            for pk, (values, job) in jobs.items()
            if _measured(job)
        ]
    )


@contextmanager
def _short_lock() -> Iterator[int]:
    """Take the fleet lock. SQLite has no queue for its one writer, so afterwards leave the others a gap."""
    with generations.fleet_lock() as revision:
        began = time.monotonic()
        generations.advance(generations.MIRRORS)
        yield revision
    if connection.vendor == "sqlite" and not connection.in_atomic_block:
        time.sleep(time.monotonic() - began)

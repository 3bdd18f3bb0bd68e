"""Makes the stored jobs of an origin agree with what it reports. Every mirror and import of jobs goes through here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from headroom.common.names import fold
from headroom.common.units import GPU, Amounts, summed
from headroom.core.database.bulk import batches, upsert
from jobs.mirrored import rows, writing
from jobs.mirrored.reports import ReportedJob
from jobs.models import DeletedJob, Job, MirroredUse, Origin
from nodes import generations
from nodes.models import Node

KEYS_PER_QUERY = 900
NODES_PER_LOCK = 200
SUMMED_COLUMNS = ("user__username", "app", "state", "node_name", "resources", "reported")
GIVE_UP_AFTER = timedelta(days=7)
"""The live jobs of an origin that has been silent for this long end at its last report."""


@dataclass
class StoredCounts:
    added: int = 0
    changed: int = 0
    unchanged: int = 0
    """This includes the jobs that had already ended, even those that have since been deleted."""
    gone: int = 0
    """These live jobs ended because they were not reported."""


def store_jobs(
    *,
    origin: str,
    jobs: Iterable[ReportedJob],
    now: datetime,
    complete: bool = True,
    nodes: Container[str] | None = None,
    only_of: Collection[str] | None = None,
) -> StoredCounts:
    """Store what differs, in short transactions. Call this outside the fleet lock, once the nodes are written.

    `origin` is the system, and after a colon the cluster if there can be several. With `complete`, these are all its
    live jobs, so any other ends, unless it runs outside the `nodes` that the report covers. A job that was reported
    as ended never changes again.
    If the origin shows the jobs of some users only, name those in `only_of`. The others' jobs then stay while they may.
    """
    reported = {job.key(origin): job for job in jobs}
    live: dict[Any, str] = dict(_live(origin).values_list("origin_key", "body_digest"))
    if not (reported or live):
        return StoredCounts()
    Origin.objects.update_or_create(name=origin, defaults={"read_at": now})
    closed = _closed(origin, {key: job for key, job in reported.items() if key not in live})
    digests = ((key, job.digest()) for key, job in reported.items() if key not in closed)
    counts = _write(origin, reported, {key: digest for key, digest in digests if live.get(key) != digest}, now)
    gone = live.keys() - reported.keys() if complete else set()
    if gone and nodes is not None:
        placed = _live(origin).exclude(node_name="").values_list("origin_key", "node_name")
        gone -= {key for key, name in placed if name not in nodes}
    if gone and only_of is not None:
        gone -= _may_live(origin, only_of, now)
    for keys in batches(gone, writing.JOBS_PER_LOCK):
        counts.gone += writing.assume_ended(keys, now, "It was no longer listed.")
    _update_sums(origin)
    return counts


def not_yet_stored(origin: str, jobs: Iterable[ReportedJob]) -> dict[int, ReportedJob]:
    """Return, by key, those of some ended jobs that no import or mirror has brought."""
    by_key = {job.key(origin): job for job in jobs}
    known = _closed(origin, by_key)
    return {key: job for key, job in by_key.items() if key not in known}


def store_past_jobs(*, origin: str, jobs: Mapping[int, ReportedJob], now: datetime) -> None:
    """Store what `not_yet_stored` returned. A mirror of the same origin does not count as having reported."""
    Origin.objects.get_or_create(name=origin, defaults={"read_at": now})
    _write(origin, jobs, dict.fromkeys(jobs, writing.IMPORTED), now, imported_at=now)


def end_jobs_of_silent_origins(*, now: datetime) -> None:
    """End the live jobs of each origin that has stopped reporting. They come back if it reports them again."""
    for origin in Origin.objects.filter(read_at__lt=now - GIVE_UP_AFTER).exclude(running=0, waiting=0):
        live: list[Any] = list(_live(origin.name).values_list("origin_key", flat=True))
        for keys in batches(live, writing.JOBS_PER_LOCK):
            writing.assume_ended(keys, origin.read_at, "Nothing more was heard from the system that ran it.")
        _update_sums(origin.name)


def _live(origin: str) -> QuerySet[Job]:
    return Job.objects.filter(origin=origin, origin_key__isnull=False, state__in=Job.LIVE).order_by()


def _may_live(origin: str, visible_users: Collection[str], now: datetime) -> set[int | None]:
    """Return the keys of the other users' jobs that are neither past their time limit nor given up."""
    others = _live(origin).exclude(user__username__in=[rows.user_name(name) for name in visible_users])
    times = others.values_list("origin_key", "submitted_at", "started_at", "duration")
    return {
        key
        for key, submitted_at, started_at, duration in times
        if now < (started_at + timedelta(seconds=duration) if started_at and duration else submitted_at + GIVE_UP_AFTER)
    }


def _closed(origin: str, jobs: Mapping[int, ReportedJob]) -> set[int]:
    """Return the keys of those of these jobs that are stored or were deleted, unless their end is only assumed.

    A file may not name its cluster. So a user's job is also looked for without its cluster, or else in each one.
    """
    closed = set(_owners(jobs, Job.objects.exclude(body_digest=writing.ASSUMED)))
    if len(closed) < len(jobs):
        for other in related_origins(origin):
            keys = {job.key(other): key for key, job in jobs.items() if key not in closed}
            closed.update(
                keys[key]
                for key, owner in _owners(keys, Job.objects.all()).items()
                if not owner or fold(owner) == fold(rows.user_name(jobs[keys[key]].user))
            )
    return closed


def related_origins(origin: str) -> list[str]:
    """Return the stored origins under which the same jobs may be known."""
    system, _, cluster = origin.partition(":")
    others = Origin.objects.filter(name=system) if cluster else Origin.objects.filter(name__startswith=f"{system}:")
    return list(others.values_list("name", flat=True))


def _owners(keys: Iterable[int], among: QuerySet[Job]) -> dict[int, str]:
    """Return the user's name for each of these keys that a job has. A deleted job has an empty one."""
    stored: dict[Any, str] = {}
    for batch in batches(keys, KEYS_PER_QUERY):
        stored.update((writing.with_keys(batch) & among).order_by().values_list("origin_key", "user__username"))
        stored.update(dict.fromkeys(DeletedJob.objects.filter(pk__in=batch).values_list("pk", flat=True), ""))
    return stored


def _write(
    origin: str,
    reported: Mapping[int, ReportedJob],
    due: Mapping[int, str],
    now: datetime,
    imported_at: datetime | None = None,
) -> StoredCounts:
    """Write the jobs whose digests are `due`. New ones are numbered in the order of their submission."""
    counts = StoredCounts(unchanged=len(reported))
    users = rows.user_ids({reported[key].user for key in due})
    named = {name for key in due for name in reported[key].nodes}
    known = Node.all_named(name for name in named if name.isprintable())
    node_names = {name: rows.node_name(known.spelling(name)) for name in named}
    unseen = rows.FirstSeen(now)
    order = {key: (reported[key].submitted_at or now, len(reported[key].id), reported[key].id) for key in due}
    for keys in batches(sorted(due, key=order.__getitem__), writing.JOBS_PER_LOCK):
        seen = _first_seen([key for key in keys if not (reported[key].submitted_at and reported[key].started_at)])
        fields = {
            key: rows.fields_of(reported[key], node_names=node_names, first_seen=seen.get(key, unseen), now=now)
            | {"origin": origin, "origin_key": key, "body_digest": due[key], "user_id": users[reported[key].user]}
            | {"imported_at": imported_at}
            for key in keys
        }
        added, changed = writing.write(fields, reported)
        counts.added += added
        counts.changed += changed
        counts.unchanged -= added + changed
    return counts


def _first_seen(keys: Sequence[int]) -> dict[int | None, rows.FirstSeen]:
    times = writing.with_keys(keys).values_list("origin_key", "submitted_at", "started_at")
    return {key: rows.FirstSeen(submitted_at, started_at) for key, submitted_at, started_at in times}


def _update_sums(origin: str) -> None:
    """Sum an origin's live jobs into the few rows that each process's copy of the fleet reads.

    Only the sums that differ are written. Users and nodes can be renamed, so each round does this.
    """
    counts: Counter[str] = Counter()
    shares: defaultdict[tuple, list[tuple[Amounts, bool]]] = defaultdict(list)
    for job in _live(origin).values_list(*SUMMED_COLUMNS, named=True).iterator(5000):
        counts[job.state] += 1
        groups = (job.reported or {}).get("groups", [])
        for name, amounts in rows.nodes_of(job).items() if job.state == Job.State.RUNNING else ():
            # Job limits tell the jobs with a GPU from the others, so the two are summed apart.
            shares[name, job.user__username, job.app, GPU in amounts, *groups].append((amounts, name == job.node_name))
    stored = dict(MirroredUse.objects.filter(origin=origin).values_list("node", "holdings"))
    nodes = Node.all_named({name for name, *_ in shares})
    wanted: dict[int, list] = {node_id: [] for node_id in stored}
    for (name, user, app, _, *groups), held in sorted(shares.items()):
        if node := nodes.get(name):
            total = summed(amounts for amounts, _ in held)
            on_first_node = sum(is_first for _, is_first in held)
            wanted.setdefault(node.pk, []).append([user, app, groups, total, len(held), on_first_node])
    for node_ids in batches((pk for pk in wanted if wanted[pk] != stored.get(pk)), NODES_PER_LOCK):
        with generations.fleet_lock():
            revision = generations.advance(generations.MIRRORS)
            present = Node.objects.filter(pk__in=node_ids).order_by().values_list("pk", flat=True)
            uses = [MirroredUse(node_id=pk, origin=origin, holdings=wanted[pk], revision=revision) for pk in present]
            upsert(uses, key=["node", "origin"])
    live = {"running": counts[Job.State.RUNNING], "waiting": counts[Job.State.QUEUED]}
    if not Origin.objects.filter(name=origin, **live).exists():
        with transaction.atomic():
            generations.advance(generations.MIRRORS)
            Origin.objects.filter(name=origin).update(**live)

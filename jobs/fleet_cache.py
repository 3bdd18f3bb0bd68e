"""Keeps this process's copy of the fleet. Each use first reads the rows that have changed since the last.

It holds nothing that is not in the database. Under the fleet lock it is exact.
"""

import threading
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from functools import lru_cache
from sys import intern

from django.db import transaction
from django.db.models import Case, JSONField, Q, TextField, Value, When
from django.db.models.functions import Cast, Length
from django.db.models.lookups import LessThan

from headroom.core.database.compiled import CompiledQuery
from jobs import rows
from jobs.lookups import groups_by_user
from jobs.models import Allocation, Job, MirroredUse, Origin
from jobs.scheduler import LOOK_BACK, MAX_SELECTOR_BYTES, Fleet, Holding, OriginCounts
from jobs.scheduler.reports.fleet_summary import fleet_summary
from nodes import generations
from nodes.generations import CLOCK, FLEET, MIRRORS, NODES, READINGS, REMOVALS, RULES
from nodes.models import Node, Reading
from nodes.records import Card, NodeMetrics, NodeSpec
from policies.models import Policy
from policies.rules.policy import Ruleset

FAR_BEHIND = 50_000
"""After this many changes, loading the live jobs is less work than reading all that have ended."""
LONG_IDLE = 6 * 3600
"""After this many seconds, a job may have ended and been deleted unseen."""
NEEDED_LABELS = Case(
    When(state=Job.State.QUEUED, then="labels"),
    When(LessThan(Length(Cast("labels", TextField())), MAX_SELECTOR_BYTES), then="labels"),
    default=Value({}, JSONField()),
)
"""A selector that is too large for the workload profile is loaded only if its job waits."""

JobRow = namedtuple("JobRow", rows.FIELDS)  # type: ignore[misc]
_jobs = Job.objects.filter(origin_key=None).order_by().values_list(*rows.FIELDS)
_stamped_after = CompiledQuery(_jobs.filter(revision__gt=0))
_nodes_after = CompiledQuery(Node.objects.filter(revision__gt=0))
_readings = Reading.objects.defer("reported")
_readings_after = CompiledQuery(_readings.filter(revision__gt=0))


class FleetCache:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.fleet = Fleet(0)
        self.seen: dict[str, int] | None = None
        self.changes = 0
        """This rises when a job, a node or a policy may have changed, but not when a sample only measures a node."""
        self._node_revisions: dict[int, int] = {}
        self._uncommitted: Callable[[], None] | None = None

    def sync(self, now: float, own: int | None = None) -> Fleet:
        """Return the fleet, up to date. `own` is the revision of a fleet lock that the caller has only just taken."""
        counters = generations.current()
        if own is not None:
            counters[FLEET] = own - 1
            self.changes += 1
        seen = self.seen if self._usable(counters, now) else None
        self.seen = None  # Until the copy is whole again.
        if seen is None:
            self.fleet = Fleet(now)
            self._uncommitted = None
            self._node_revisions = {}
        self.fleet.set_time(now)
        if seen != counters:
            self._read(defaultdict(lambda: -1, seen or {}), counters)
            self.depend_on_transaction()
        self.seen = counters | ({} if own is None else {FLEET: own})
        return self.fleet

    def depend_on_transaction(self) -> None:
        """Note that this copy has taken in what the open transaction wrote, and so is true only if that commits."""

        def committed() -> None:
            if self._uncommitted is committed:
                self._uncommitted = None

        if generations.is_uncommitted():
            self._uncommitted = committed
            transaction.on_commit(committed)

    def _usable(self, counters: dict[str, int], now: float) -> bool:
        if self.seen is None or abs(now - self.fleet.now) > LONG_IDLE:
            return False
        if self._uncommitted and not generations.is_uncommitted(self._uncommitted):
            return False
        if counters[CLOCK] != self.seen[CLOCK]:
            return False
        restored = any(counters[name] < value for name, value in self.seen.items())
        return not restored and counters[FLEET] - self.seen[FLEET] < FAR_BEHIND

    def _read(self, seen: dict[str, int], counters: dict[str, int]) -> None:
        """Take in the changed rows. They can change between queries, so nodes are read last and none is missing."""
        fleet = self.fleet
        cold = seen[FLEET] < 0
        changed = {name for name in counters if counters[name] != seen[name]}
        jobs = _changed_jobs(seen[FLEET]) if FLEET in changed else []
        readings = _changed_readings(seen[READINGS]) if READINGS in changed else {}
        mirrors_changed = MIRRORS in changed and counters[MIRRORS] > 0
        holdings = _changed_holdings(seen[MIRRORS]) if mirrors_changed else {}
        if RULES in changed:
            fleet.set_policies(
                [Ruleset.read(*each) for each in Policy.objects.values_list("document", "origin")], groups_by_user()
            )
        named = {job.node_id for job in jobs if job.state == Job.State.RUNNING} | readings.keys()
        named.update(node_id for node_id, _ in holdings)
        if NODES in changed or not named <= fleet.by_id.keys():
            for node in Node.objects.iterator() if cold else _nodes_after(seen[NODES]):
                # A row that was committed after the counters were read comes again with the next reading.
                if self._node_revisions.get(node.pk) != node.revision:
                    self._node_revisions[node.pk] = node.revision
                    self._set_node(node.spec())
        if REMOVALS in changed and not cold:
            for node_id in fleet.by_id.keys() - set(Node.objects.order_by().values_list("pk", flat=True)):
                fleet.drop_node(node_id)
                del self._node_revisions[node_id]
        for node_id, released in Allocation.objects.values_list("pk", "released") if cold else ():
            if node_id in fleet.by_id:
                fleet.set_released(node_id, {int(slot): at for slot, at in released.items()})
        for job in jobs:
            rows.apply_to_fleet(fleet, job, job.user__username)
        for node_id in readings.keys() & fleet.by_id.keys():
            fleet.set_metrics(node_id, readings[node_id])
        for (node_id, origin), held in holdings.items():
            if node_id in fleet.by_id:
                fleet.set_holdings(node_id, origin, held)
        if mirrors_changed:
            fleet.origins = {each.name: OriginCounts(each.running, each.waiting) for each in Origin.objects.all()}
            fleet.version += 1
        if jobs or mirrors_changed or changed & {RULES, REMOVALS}:
            self.changes += 1

    def _set_node(self, spec: NodeSpec) -> None:
        """Replace a node's spec. A first sample only names its cards, which must not empty the whole fleet's memos."""
        node = self.fleet.by_id.get(spec.id)
        if node and _only_names_cards(node.spec, spec):
            node.spec = spec
        else:
            self.fleet.set_node(spec)
            self.changes += 1


def _only_names_cards(before: NodeSpec, after: NodeSpec) -> bool:
    def cards(spec: NodeSpec) -> list[Card]:
        return [replace(card, uuid=None) for card in spec.counted_cards]

    named = after.known_cards != before.known_cards
    return named and cards(after) == cards(before) and replace(after, known_cards=before.known_cards) == before


def _changed_jobs(seen: int) -> list:
    """Return the jobs that changed after a revision. At first, return the live ones and enough to know the workload."""
    if seen >= 0:
        found = _stamped_after(seen)
    else:
        newest = Job.objects.filter(origin_key=None).values_list("pk", flat=True).first() or 0
        wanted = _jobs.filter(Q(state__in=Job.LIVE) | Q(pk__gt=newest - LOOK_BACK))
        found = list(wanted.values_list(*(NEEDED_LABELS if name == "labels" else name for name in rows.FIELDS)))
    return sorted(map(JobRow._make, found), key=lambda job: job.id)


def _changed_readings(seen: int) -> dict[int, NodeMetrics]:
    changed = _readings_after(seen) if seen >= 0 else _readings.iterator()
    return {reading.pk: reading.metrics() for reading in changed}


def _changed_holdings(seen: int) -> dict[tuple[int, str], tuple[Holding, ...]]:
    """Return the sums of other systems' jobs by node id and origin. Equal values are shared, to keep the copy small."""
    changed = MirroredUse.objects.filter(revision__gt=seen).values_list("node", "origin", "holdings")
    return {
        (node_id, origin): tuple(
            Holding(intern(user), intern(app), _shared_groups(*groups), rows.shared_amounts(*amounts.items()), *counts)
            for user, app, groups, amounts, *counts in holdings
        )
        for node_id, origin, holdings in changed.iterator(100)
    }


@lru_cache(4096)
def _shared_groups(*groups: str) -> frozenset[str]:
    return frozenset(groups)


FLEET_CACHE = FleetCache()


@contextmanager
def reading(now: datetime) -> Iterator[Fleet]:
    """Yield the fleet as of now, without the fleet lock. Other threads wait, so copy what is needed and render outside.

    Never take the fleet lock inside.
    """
    with FLEET_CACHE.lock:
        yield FLEET_CACHE.sync(now.timestamp())


def keep_current(*, now: datetime) -> None:
    """Take in changes as they come, so that no request has to read a large fleet's backlog."""
    with reading(now) as fleet:
        fleet_summary(fleet)

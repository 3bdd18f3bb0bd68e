"""Gives pages, the API and integrations a read-only view of the fleet, which answers with frozen reports."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from itertools import islice
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from jobs import answers, fleet_cache, right_sizing
from jobs.fleet_turns import FleetTurns
from jobs.scheduler import Fleet, Memo, RunningJob
from jobs.scheduler.reports import calendar, class_limits, live_jobs
from jobs.scheduler.reports.allowed_region import class_region
from jobs.scheduler.reports.card_models import card_models, model_availability
from jobs.scheduler.reports.fleet_summary import fleet_summary
from jobs.scheduler.reports.node_limits import (
    apps_with_own_rules,
    node_limits,
    offered_skus,
    quota_statuses,
    size_check,
    warn_limits,
)
from jobs.scheduler.reports.node_status import intruded_cards, node_overuse, node_status, unbooked_cards
from nodes.generations import READINGS
from nodes.records import NodeSpec
from policies.rules.policy import Ruleset

Arguments = ParamSpec("Arguments")
Item = TypeVar("Item")
Value = TypeVar("Value")


def _report(
    function: Callable[Concatenate[Fleet, Arguments], Value],
) -> Callable[Concatenate["FleetView", Arguments], Value]:
    """Turn a function of the fleet into a method of the view, with the same other arguments."""
    return lambda view, /, *args, **kwargs: function(view._fleet, *args, **kwargs)


class CacheVersion(NamedTuple):
    """This says how far the fleet cache has come. Both numbers only rise until the fleet is loaded anew."""

    changes: int
    readings: int


class FleetView:
    """Use a view only inside `viewing`. What it returns may be kept."""

    def __init__(self, fleet: Fleet) -> None:
        cache = fleet_cache.FLEET_CACHE
        self._fleet = fleet
        self.version = CacheVersion(cache.changes, cache.seen[READINGS] if cache.seen else 0)
        self.node_count = len(fleet.nodes)
        self.resources = frozenset(+fleet.resources)
        self.origins = fleet.origins
        self.has_policies = bool(fleet.policies.written)
        self.policies_in_force: Sequence[Ruleset] = fleet.policies.rulesets
        self.lends = fleet.policies.lends
        self.subject = fleet.policies.subject
        self.policies_about = fleet.policies.about
        self.dominant_share = fleet.fair_share.of

    fleet_summary = _report(fleet_summary)
    card_models = _report(card_models)
    model_availability = _report(model_availability)
    node_status = _report(node_status)
    node_overuse = _report(node_overuse)
    unbooked_cards = _report(unbooked_cards)
    intruded_cards = _report(intruded_cards)
    node_limits = _report(node_limits)
    warn_limits = _report(warn_limits)
    apps_with_own_rules = _report(apps_with_own_rules)
    quota_statuses = _report(quota_statuses)

    similar_size_classes = _report(class_limits.similar_size_classes)
    busiest_quotas = _report(class_limits.busiest_quotas)
    class_limits = _report(class_limits.class_limits)
    class_region = _report(class_region)

    pending_ids = _report(live_jobs.pending_ids)
    running_ids = _report(live_jobs.running_ids)
    user_shares = _report(live_jobs.user_shares)
    busy_nodes = _report(live_jobs.busy_nodes)
    node_schedule = _report(live_jobs.node_schedule)
    node_calendars = _report(calendar.node_calendars)
    promised_ids = _report(calendar.promised_ids)
    job_status = _report(answers.job_status)
    smallest_sufficient = _report(right_sizing.smallest_sufficient)

    offered_skus = _report(offered_skus)
    size_check = _report(size_check)
    explain = _report(right_sizing.explain)

    def node_with_id(self, node_id: int) -> NodeSpec | None:
        return node.spec if (node := self._fleet.by_id.get(node_id)) else None

    def node_named(self, name: str) -> NodeSpec | None:
        return node.spec if (node := self._fleet.by_name.get(name)) else None

    def nodes(self, limit: int | None = None) -> list[NodeSpec]:
        return [node.spec for node in islice(self._fleet.nodes.values(), limit)]

    def only_mirrors(self) -> bool:
        """Return whether there are nodes and other systems schedule them all, so that nothing can be booked."""
        return self.remember("only_mirrors", lambda: {node.mirrored for node in self.nodes()} == {True})

    def running_jobs(self) -> list[RunningJob]:
        return list(self._fleet.running_jobs.values())

    def remember(self, key: Hashable, make: Callable[[], Value], *, large: bool = False) -> Value:
        """Return the caller's own value, made once until a node or policy changes. Fewer large ones are kept."""
        return (self._fleet.plans if large else self._fleet.layout).get((FleetView, key), make)

    def remember_while_loaded(self, key: Hashable, make: Callable[[], Value], *, limit: int) -> Value:
        """Return the caller's own value, made once until the fleet is loaded anew. Each `make` keeps `limit` values."""
        return self._fleet.derived.setdefault((FleetView, make), Memo(limit)).get(key, make)


@contextmanager
def viewing(now: datetime) -> Iterator[FleetView]:
    """Yield a view of the fleet as of now. Other threads wait meanwhile, so take the reports and render outside."""
    with fleet_cache.reading(now) as fleet:
        yield FleetView(fleet)


def view_each(work: Callable[[FleetView, Item], Value], items: Iterable[Item], now: datetime) -> list[Value]:
    """Return the result of `work` for each item, letting other threads have the fleet every few milliseconds."""
    return FleetTurns(lambda: now).map(lambda fleet, item: work(FleetView(fleet), item), items)

"""Reads a period's jobs from the database."""

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from django.db.models import Case, JSONField, Q, QuerySet, When
from django.db.models.functions import Coalesce

from headroom.common.cards import CardSelector
from headroom.common.names import Names
from headroom.common.units import Amounts
from headroom.core.changes.models import Change, SubjectKind
from headroom.core.errors import Invalid
from jobs import rows
from jobs.mirrored.requests import nodes_for, with_groups
from jobs.mirrored.rows import even_share
from jobs.models import Job
from jobs.replays.records import OWN, History, Note, PastJob, Scenario, system_of
from jobs.scheduler import LOOK_BACK, ResourceRequest, from_node
from policies.rules.scope import PROD, Labels, has_labels, read_labels
from policies.rules.sentences import utc

MAX_JOBS = 200_000
FIELDS = (
    *("id", "state", "app", "tier", "stated", "sku", "wanted_node", "labels", "stated_duration", "fill", "start_at"),
    *("gpu_memory", "gpu_model", "resources", "node_name", "slots", "submitted_at", "started_at", "ended_at"),
    *("origin", "account", "reported", "user__username", "use__peak", "own_events"),
)
OWN_EVENTS = Case(When(origin="", then="events"), output_field=JSONField())
MAX_LINGERING = 5
"""An end that was noticed more seconds late than this fell into an outage, which a replay does not repeat."""
MAX_LEAD_IN = 2000
"""A replay opens at most this many jobs before its period."""
NOTES = {
    "earlier": "Jobs from before the period, which take room and are not counted",
    "still_running": "Jobs that are still running, and are played as if they ended with the period",
    "never_started": "Jobs that never started, which hold their place in the queue and are not counted",
    "really_refused": "Jobs that were really refused, and are left out since nobody knows how long they would run",
    "lent": "Jobs in lent tiers, which are left out since their room depends on measured use",
    "exempt": "Jobs that no policy can refuse, such as a cluster's own pods, which are left out",
    "evicted": "Jobs that were evicted, and run as long as they did, since a replay evicts nobody",
    "several_nodes": "Jobs on several nodes, whose shares are placed one by one and may start at different times",
    "nodes_gone": "Jobs that asked for a node or label that no node has today, and may run on any",
    "models_gone": "Jobs that asked for a card model that none of their nodes is known to have, and may take any",
}
Shared = TypeVar("Shared", bound=Hashable)


def _overlapping(start: datetime, end: datetime) -> QuerySet[Job]:
    return Job.objects.filter(Q(ended_at__gte=start) | Q(state__in=Job.LIVE), submitted_at__lt=end).order_by()


def require_playable(start: datetime, end: datetime) -> None:
    """Raise Invalid if a period has no job to count, or too many to play."""
    jobs = _overlapping(start, end)
    if not jobs.filter(submitted_at__gte=start, started_at__isnull=False, tier=PROD).exists():
        period = f"between {utc(start.timestamp())} and {utc(end.timestamp())}"
        detail = f"No job that ran was submitted {period}. Choose another period, or import past jobs."
        raise Invalid(detail, code="empty_period", attr="from")
    if jobs.values("pk")[MAX_JOBS : MAX_JOBS + 1].exists():
        raise _too_many()


def _too_many() -> Invalid:
    detail = f"A replay takes at most {MAX_JOBS:,} jobs, and this period has more. Choose a shorter one."
    return Invalid(detail, code="too_many_jobs", attr="from")


def load_history(start: datetime, end: datetime, today: Scenario) -> History:
    """Return the jobs that were submitted in a period, and the earlier ones that a replay needs to come to it."""
    require_playable(start, end)
    opening = _opening(start)
    reader = JobReader(start, end, today)
    jobs = []
    pieces = 0
    stored = _overlapping(opening, end).exclude(submitted_at__lt=opening, ended_at=opening)
    for row in stored.annotate(own_events=OWN_EVENTS).values_list(*FIELDS, named=True).iterator(2000):
        if job := reader.read(row):
            jobs.append(job)
            pieces += len(job.shares) or 1
        if pieces > MAX_JOBS:
            raise _too_many()
    jobs.sort(key=lambda job: (job.submitted_at, job.id))
    notes = [
        Note(code=code, message=f"{text}: {reader.noted[code]:,}.")
        for code, text in NOTES.items()
        if reader.noted[code]
    ]
    return History(start.timestamp(), end.timestamp(), jobs, _workload_before(opening), notes, opening.timestamp())


def _opening(start: datetime) -> datetime:
    """Return the last time up to a period's start when nobody waited, since turns and reservations are not recorded.

    It is the start itself if that time is too far back, or if a node or a policy has changed since.
    """
    own = Job.objects.filter(origin="", tier=PROD, start_at=None, submitted_at__lt=start).order_by("-submitted_at")
    waits = own.annotate(until=Coalesce("started_at", "ended_at")).values_list("submitted_at", "until")
    opening = start
    for since, until in waits[:MAX_LEAD_IN]:
        if until is None or until >= opening:
            opening = min(opening, since)
    changes = Change.objects.filter(kind__in=(SubjectKind.NODE, SubjectKind.POLICY), at__gt=opening, at__lte=start)
    still_waiting = waits.filter(Q(until=None) | Q(until__gte=opening), submitted_at__lt=opening)
    return start if opening == start or changes.exists() or still_waiting.exists() else opening


def _workload_before(start: datetime) -> list[tuple[Amounts, Labels, int]]:
    earlier = Job.objects.filter(origin_key=None, submitted_at__lt=start)
    newest = earlier.values_list("resources", "tier", "labels", "pk")[:LOOK_BACK]
    return [(from_node(amounts, tier), read_labels(labels), pk) for amounts, tier, labels, pk in newest][::-1]


def _lingered(row: Any) -> float:
    events = (row.ended_at and row.own_events) or ()
    noticed = (datetime.fromisoformat(event["at"]) for event in events if event["kind"] == row.state)
    late: float = next(((at - row.ended_at).total_seconds() for at in noticed), 0)
    return late if 0 < late <= MAX_LINGERING else 0


class JobReader:
    """Turns rows into past jobs, and counts what a note must say. Equal values are shared, to keep a history small."""

    def __init__(self, start: datetime, end: datetime, today: Scenario) -> None:
        self.noted: Counter[str] = Counter()
        self._start = start
        self._end = end
        self._today = today
        self._names = Names(node.name for node in today.nodes)
        self._values: dict[Any, Any] = {}
        self._amounts: Callable[[tuple], Amounts] = cache(dict)
        self._system = cache(self._find_system)
        self._has_card = cache(self._find_card)
        self._matches = cache(lambda labels: any(has_labels(node, labels) for node in today.nodes))

    def read(self, row: Any) -> PastJob | None:
        reported = row.reported or {}
        earlier = row.submitted_at < self._start
        if row.tier != PROD or reported.get("exempt"):
            self.noted["exempt" if row.tier == PROD else "lent"] += 1
            return None
        count = reported.get("node_count", 1)
        if count > MAX_JOBS:
            raise _too_many()
        shares = tuple(reported.get("nodes", {}).items())
        if count > 1 and not shares:
            shares = tuple(("", even_share(row.resources, count, position)) for position in range(count))
        self._note(row, earlier=earlier, several=bool(shares))
        user = row.user__username
        groups = self._today.groups.get(user, frozenset()) | ({row.account} - {""})
        return PastJob(
            row.id,
            self._shared(self._request(row)),
            self._amounts(tuple(row.resources.items())),
            row.submitted_at.timestamp(),
            rows.seconds(row.started_at),
            (row.ended_at or max(self._end, row.started_at or self._end)).timestamp(),
            self._shared(row.node_name),
            self._shared(tuple(row.slots)),
            shares,
            row.use__peak,
            self._shared(tuple(sorted(groups))),
            self._system(row.origin),
            _lingered(row),
        )

    def _note(self, row: Any, *, earlier: bool, several: bool) -> None:
        if earlier:
            self.noted["earlier"] += 1
        elif row.started_at is None:
            self.noted["really_refused" if row.state == Job.State.REFUSED else "never_started"] += 1
        else:
            self.noted["still_running"] += row.ended_at is None
            self.noted["evicted"] += row.state == Job.State.EVICTED
            self.noted["several_nodes"] += several

    def _request(self, row: Any) -> ResourceRequest:
        request = with_groups(rows.request_of(row, row.user__username), row, self._today.groups)
        if row.start_at:
            request = replace(request, start_at=row.start_at.timestamp())
        gone = request.node and request.node not in self._names
        unmatched = request.labels and not self._matches(request.labels)
        if row.started_at and (gone or unmatched):
            self.noted["nodes_gone"] += 1
            request = replace(request, node="" if gone else request.node, labels=() if unmatched else request.labels)
        if cards := CardSelector(models=tuple((row.reported or {}).get("wanted_models", ()))):
            if self._has_card(cards, request.labels, self._system(row.origin)):
                return replace(request, cards=cards)
            self.noted["models_gone"] += row.started_at is not None
        return request

    def _find_card(self, cards: CardSelector, labels: Labels, system: str) -> bool:
        """Return whether a node that a job may use has a card that it asks for. Slurm's names for models are free."""
        nodes = (node for node in self._today.nodes if system in ("", system_of(node)) and has_labels(node, labels))
        return any(cards.takes(card) for node in nodes for card in node.card_types.values())

    def _find_system(self, origin: str) -> str:
        nodes = self._today.nodes
        if not origin:
            return OWN
        among = nodes_for(origin, nodes) or ()
        return next((system_of(node) for node in nodes if node.id in among), "")

    def _shared(self, value: Shared) -> Shared:
        shared: Shared = self._values.setdefault(value, value)
        return shared

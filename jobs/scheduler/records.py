"""Defines requests and jobs as the scheduler sees them. Times are Unix seconds."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf

from headroom.common.cards import ANY_CARD, CardSelector
from headroom.common.units import CARD, GPU, Amounts
from policies.rules.kinds.lending import LENT
from policies.rules.scope import PROD, Labels

DAY = 86400

BY_POLICY, BY_SHARE = FILLS = ("policy", "share")
"""Omitted amounts are filled in as the policies say, or with as much of the cards' share of the node as is free."""
ENOUGH_OF_SHARE = 0.75
"""A node that has this much of the job's share free is as good a place as one that has all of it."""

Priority = tuple[float, float]
"""A pending job's rank and turn give its place in the queue, where lower goes first."""


class Verdict(StrEnum):
    FITS = "fits"
    WAITS = "waits"
    REFUSED = "refused"


class Unavailable(StrEnum):
    """These are the reasons why part of a node cannot be given to a new job."""

    BOOKED = "booked"
    NODE_CLOSED = "node_closed"
    CARD_ABSENT = "card_absent"
    CARD_IN_USE = "card_in_use"
    STRANDED = "stranded"
    USED_OUTSIDE = "used_outside"


@dataclass(frozen=True)
class ResourceRequest:
    user: str = ""
    stated: tuple[tuple[str, int], ...] = ()
    sku: str = ""
    app: str = ""
    tier: str = PROD
    node: str = ""
    labels: Labels = ()
    duration: int | None = None
    groups: frozenset[str] | None = None
    """These replace the user's own groups in a request that another system passes on."""
    among: frozenset[int] | None = None
    """It may run only on the nodes with these ids, for when a name and labels cannot say that."""
    fill: str = BY_POLICY
    cards: CardSelector = ANY_CARD
    start_at: float | None = None
    """The job is booked ahead for this time. It then has a duration."""
    filled: frozenset[str] = frozenset()
    """Nobody asked for these of `stated`. They were promised with the job's time, and give way if they have to."""

    def promising(self, amounts: Amounts) -> "ResourceRequest":
        """Return the request once these amounts are promised to it. Only a share of a node has to be noted."""
        if not (self.grows and self.start_at):
            return self
        asked = dict(self.as_asked.stated)
        return replace(self, stated=tuple(sorted((amounts | asked).items())), filled=frozenset(amounts.keys() - asked))

    @property
    def as_asked(self) -> "ResourceRequest":
        """Return the request without the amounts that were filled in for its promise."""
        if not self.filled:
            return self
        stated = tuple(each for each in self.stated if each[0] not in self.filled)
        return replace(self, stated=stated, filled=frozenset())

    @property
    def card_part(self) -> int:
        """Return how much of each card must have the memory that it asks for."""
        return min(dict(self.stated).get(GPU) or CARD, CARD) if self.cards.memory else CARD

    @property
    def selector(self) -> tuple[str, Labels, CardSelector, int] | None:
        """Return all that decides which nodes it may run on, or None if it may run on any."""
        return (self.node, self.labels, self.cards, self.card_part) if self.node or self.labels or self.cards else None

    @property
    def grows(self) -> bool:
        """Return whether the job waits only for its least legal size, and takes more of what is free when it starts."""
        return self.fill == BY_SHARE and not self.sku


@dataclass(frozen=True, slots=True)
class RunningJob:
    id: int
    user: str
    node_id: int
    amounts: Amounts
    slots: tuple[int, ...] = ()
    app: str = ""
    tier: str = PROD
    started_at: float = 0
    ends_at: float = inf
    idle_warned_at: float = field(default=-inf, kw_only=True)
    evictable_at: float = field(default=inf, kw_only=True)
    """Its last warning said that it may be evicted from this time on, if its cards stay idle."""

    @classmethod
    def starting(cls, job_id: int, request: ResourceRequest, assignment: "Assignment", now: float) -> "RunningJob":
        """Return the job that runs if a request starts now on this assignment."""
        now = assignment.since or now
        return cls(
            job_id,
            request.user,
            node_id=assignment.node_id,
            amounts=assignment.amounts,
            slots=assignment.slots,
            app=request.app,
            tier=request.tier,
            started_at=now,
            ends_at=now + (assignment.duration or inf),
        )


@dataclass(frozen=True, slots=True)
class Holding:
    """The sum of one user's like jobs on one node, which another system runs."""

    user: str
    app: str
    groups: frozenset[str]
    """That system puts the jobs in these groups, beside the user's own."""
    amounts: Amounts
    jobs: int
    first_here: int
    """This many of the jobs have this as their first node, so that a job on several counts once across nodes."""


@dataclass(frozen=True, slots=True)
class OriginCounts:
    running: int
    waiting: int


@dataclass(frozen=True, slots=True)
class PendingJob:
    """A job that waits in the queue. Ids rise in order of arrival."""

    id: int
    request: ResourceRequest
    submitted_at: float
    impossible_since: float | None = None
    holding_since: float | None = None
    turn: float = 0
    """If it is protected: the jobs that arrived since have higher ids, and those protected since have higher turns."""
    protected_at: float = 0
    held_node: int | None = None
    """This is the id of the node that it reserves, or that is promised to it."""

    @property
    def booked_until(self) -> float:
        """Return when a job that is booked ahead ends, however late it starts. It is infinite for any other."""
        request = self.request
        return request.start_at + request.duration if request.start_at and request.duration else inf

    def is_open_ended(self, now: float) -> bool:
        """Return whether the job is within the one day for which it may reserve a node with no known start."""
        return self.holding_since is not None and now < self.holding_since + DAY


@dataclass(frozen=True)
class Assignment:
    """The node, cards, amounts and duration with which a request can start."""

    node_id: int
    node: str
    amounts: Amounts
    slots: tuple[int, ...]
    duration: int | None
    why: str = ""
    since: float | None = None
    """The job counts as started at this time, if not now."""


def from_node(amounts: Amounts, tier: str) -> Amounts:
    """Return what a job takes from its node's free amounts. A lent job's CPU and RAM come from a pool instead."""
    return {name: amount for name, amount in amounts.items() if amount and (tier == PROD or name not in LENT)}


def from_pool(amounts: Amounts, tier: str) -> Amounts:
    return {name: amounts[name] for name in LENT if tier != PROD and amounts.get(name)}


def per_card(amounts: Amounts) -> int:
    """Return what a job takes of each of its cards."""
    return min(amounts.get(GPU, 0), CARD)

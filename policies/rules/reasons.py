"""Says why a request cannot start. The codes are permanent; `messages` puts a reason into words."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Literal

from headroom.common.cards import CardSelector, CardType
from headroom.common.units import DOWN, UP, describe


class Code(StrEnum):
    """The scheduler gives these codes. A rule that checks a request itself declares its code in its own module."""

    NOT_A_SKU = "not_a_sku"
    NO_MATCHING_NODE = "no_matching_node"
    NO_MATCHING_CARD = "no_matching_card"
    EXCEEDS_NODE = "exceeds_node"
    NODE_DRAINING = "node_draining"
    NODE_UNREACHABLE = "node_unreachable"
    NODE_MIRRORED = "node_mirrored"
    NODE_TAINTED = "node_tainted"
    NO_ROOM = "no_room"
    CARD_IN_USE = "card_in_use"
    USED_OUTSIDE = "used_outside"
    WOULD_STRAND_GPUS = "would_strand_gpus"
    HELD_FOR_EARLIER_JOB = "held_for_earlier_job"
    BOOKED_AHEAD = "booked_ahead"
    MAINTENANCE = "maintenance"
    EXCEPTION_LAPSES = "exception_lapses"
    QUOTA = "quota"
    JOB_LIMIT = "job_limit"
    QUEUE_FULL = "queue_full"
    TIER_NOT_OFFERED = "tier_not_offered"
    METRICS_STALE = "metrics_stale"
    EVICTS_LENT_JOBS = "evicts_lent_jobs"
    NOT_ALLOWED = "not_allowed"
    NOT_UNDERSTOOD = "not_understood"
    CPUS_ADDED = "cpus_added"


@dataclass(frozen=True)
class Unmatched:
    """This says what no node has: the name, a label, a label's value, or all that a request wants together."""

    kind: Literal["name", "label", "value", "together"]
    label: str = ""
    wanted: tuple[str, ...] = ()
    nearest: str | None = None


@dataclass(frozen=True)
class UnmatchedCards:
    """This says which cards a job asks for, and which there are."""

    selector: CardSelector
    present: tuple[CardType, ...]
    narrowed: bool
    """The job names a node or labels, so these are only the cards of those nodes."""


@dataclass(frozen=True)
class Reason:
    """A reason is one broken rule. `requested` and `limit` are whole units of `resource`, or else seconds or jobs."""

    code: str
    policy: str | None = None
    resource: str | None = None
    requested: int | None = None
    limit: int | None = None
    rule: Any = None
    """This is the rule itself, the name of the SKU or tier, or what is unmatched."""
    given: int | None = None
    """The limit depends on this: the amount of a ratio's parent resource, or the present usage under a quota."""
    nodes: int = 0
    lasting: bool = True
    """The reason would hold on an idle, open fleet too, so waiting does not help."""
    varies: bool = False
    """The rule follows each node's own ratio, and the figures are those of the node that suits the job best."""
    ahead: bool = False
    """The reason is about the time that a job is booked for, and not about now."""

    @property
    def requested_text(self) -> str:
        """Return the requested amount of `resource` in words, with enough digits to differ from the limit."""
        return describe(self.resource or "", self.requested or 0, unlike=self.limit)

    @property
    def limit_text(self) -> str:
        """Return the limit on `resource` in words, rounded so that the figure itself is allowed."""
        rounding = UP if (self.limit or 0) > (self.requested or 0) else DOWN
        return describe(self.resource or "", self.limit or 0, rounding, unlike=self.requested)

    def rule_and_request(self) -> str:
        """Return the plainest message about an amount: the rule's sentence, and what was asked for."""
        return f"{self.rule.sentence()} This one asks for {self.requested_text}."


def merged(reasons: Iterable[Reason]) -> list[Reason]:
    """Join the reasons that are the same but for their nodes, keeping the limit that is nearest to the request."""
    joined: dict[Reason, Reason] = {}
    for reason in reasons:
        key = _without_figures(reason)
        if earlier := joined.get(key):
            nearest = min(earlier, reason, key=_gap)
            varies = key.rule is not reason.rule and (earlier.varies or reason.varies or earlier.limit != reason.limit)
            reason = replace(nearest, nodes=earlier.nodes + reason.nodes, varies=varies)
        joined[key] = reason
    return list(joined.values())


def _without_figures(reason: Reason) -> Reason:
    if source := getattr(reason.rule, "source", None):
        return Reason(reason.code, reason.policy, reason.resource, rule=source, lasting=reason.lasting)
    about_nodes = reason.code in (Code.EXCEEDS_NODE, Code.NO_ROOM, Code.CARD_IN_USE, Code.USED_OUTSIDE)
    return replace(reason, nodes=0, limit=None if about_nodes else reason.limit)


def _gap(reason: Reason) -> int:
    return abs((reason.requested or 0) - (reason.limit or 0))

"""Defines a job as another system reports it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from hashlib import blake2b
from operator import attrgetter

from headroom.common.units import Amounts

WAITS_IN_ORIGIN = "waits_in_origin"


@dataclass(frozen=True, slots=True)
class ReportedJob:
    """A job is known by its origin, its `id` and the second of `submitted_at`. Amounts are whole units."""

    id: str
    user: str
    state: str
    """This is a `Job.State`: queued, running, or how it ended."""
    submitted_at: datetime | None
    """A time that is needed and not given is that of the first report."""
    resources: Amounts
    """It has, or asks for, this over all its nodes. A preview fills in an amount that is left out, but no zero."""
    name: str = ""
    stated: Amounts | None = None
    """Previews take this as its request, if that is not what it has on its first node."""
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration: int | None = None
    """This is its time limit in seconds."""
    nodes: Sequence[str] = ()
    """These share its `resources` evenly."""
    node_count: int = 1
    """It asks for this many nodes, which matters only while `nodes` is empty."""
    card_models: Sequence[str] = ()
    """Its cards are of these models, or it waits for such cards. Any card may have done for one that has started."""
    wanted_models: Sequence[str] = ()
    """It asked for cards of these models, as far as its origin says."""
    tasks: int = 0
    """It stands for this many waiting tasks of an array, each with `resources`. It goes when no longer reported."""
    reason: str = ""
    """This says in plain words why it waits, or how it ended."""
    reason_code: str = WAITS_IN_ORIGIN
    """This may also be one of the evaluator's codes."""
    never_starts: bool = False
    exit_status: int | None = None
    account: str = ""
    """Usage by group counts it under this name, beside its user's own groups."""
    groups: Sequence[str] = ()
    """Policies take it as a job of these groups, beside its user's own."""
    app: str = ""
    labels: Mapping[str, str | list[str]] = field(default_factory=dict)
    """It runs only on nodes with these labels."""
    details: Mapping[str, str] = field(default_factory=dict)
    """Its page shows these, such as its partition. They must not change with every round."""
    exempt: bool = False
    """No policy can refuse it, so previews leave it out."""
    mean: Amounts | None = None
    peak: Amounts | None = None
    """This and `mean` are what an ended job was measured to use."""

    def key(self, origin: str) -> int:
        """Return `Job.origin_key`. Stored jobs are found by it, so the way it is worked out can never change."""
        known_by = f"{origin}\n{self.id}\n{int(self.submitted_at.timestamp()) if self.submitted_at else 0}"
        return int.from_bytes(blake2b(known_by.encode(errors="replace"), digest_size=8).digest(), signed=True)

    def digest(self) -> str:
        """Return a hash that differs whenever anything in the report does."""
        return blake2b(repr(_VALUES(self)).encode(), digest_size=12).hexdigest()


_VALUES = attrgetter(*(each.name for each in fields(ReportedJob)))

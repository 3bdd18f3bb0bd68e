"""When the jobs that hold one node can start there, and what each can spare for others until then."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from jobs.engine.limits import ENDLESS
from jobs.engine.records import Place, Waiter
from jobs.engine.timeline import Calendar, Moment
from nodes.units import CARD, GPU, Amounts
from policies.rules.sizes import Keep


@dataclass(frozen=True)
class Claim:
    """What a waiting job needs of a node."""

    waiter: Waiter
    place: Place
    taken: Amounts
    keeps: Sequence[Keep]
    duration: float


@dataclass(frozen=True)
class Hold(Claim):
    row: int
    at: float | None
    """When the holder can start, if that is known."""
    spare: Amounts
    """What the node will have free even then."""

    def binds(self, rank: Any, job_id: Any) -> Any:
        """Whether the job at this place in the order has to leave the holder be. It works on arrays of jobs too."""
        return (rank > self.place[0]) | ((rank == self.place[0]) & (job_id > self.place[1]))

    def delayed_by(self, taken: dict[str, Any], ends_at: Any) -> Any:
        """Whether a job that starts now could make the holder wait longer. It works on arrays of jobs too."""
        too_large = False
        for name, amount in taken.items():
            too_large = too_large | (amount > self.spare.get(name, 0))
        return too_large if self.at is None else too_large & (ends_at > self.at)


def line_up(row: int, future: Sequence[Moment], claims: Iterable[Claim], now: float) -> list[Hold]:
    """The claims come oldest first. A younger one never changes an older one's hold."""
    holds: list[Hold] = []
    for claim in claims:
        holds.append(hold_after(row, future, (hold for hold in holds if hold.place < claim.place), claim, now))
    return holds


def hold_after(row: int, future: Sequence[Moment], others: Iterable[Hold], claim: Claim, now: float) -> Hold:
    """At the first time that the running jobs and these other holders leave."""
    calendar = Calendar(future)
    for other in others:
        calendar.promise(other.taken, other.at or now, (other.at or inf) + other.duration)
    start = calendar.earliest(claim.taken, claim.keeps, claim.duration, now)
    at = start if start < inf else None
    spare = _spare(calendar.at(at or now), claim)
    return Hold(claim.waiter, claim.place, claim.taken, claim.keeps, claim.duration, row, at, spare)


def _spare(moment: Moment, claim: Claim) -> Amounts:
    taken = claim.taken
    spare = {name: max(0, free - taken[name]) if name in taken else ENDLESS for name, free in moment.free.items()}
    if gpu := taken.get(GPU, 0):
        spare[GPU] = max(0, moment.piece - max(gpu, CARD))
    for keep in claim.keeps:
        amount = taken.get(keep.resource, 0)
        if amount > keep.link({}).limit(gpu):
            left = max(0, keep.link(moment.free).limit(gpu) - amount)
            spare[keep.resource] = min(spare.get(keep.resource, 0), left)
    return spare

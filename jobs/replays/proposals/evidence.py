"""Measures what a change gains and costs, and judges whether that can be believed.

The measure is how much later or sooner each job ends. A resized job therefore pays for its longer run, and a change
that refuses any job is never a gain, whatever the others save.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from math import hypot, inf
from statistics import fmean
from typing import Any

import numpy as np

from headroom.common.units import GPU
from jobs.replays.records import Outcome, Playback
from jobs.replays.resizing import stretch_of
from jobs.scheduler import DAY
from policies.rules.node_classes import NodeClass
from policies.rules.sentences import about_hours, counted, listing

LEAST_SHARE = 0.05
LEAST_SECONDS = 3600
"""A gain is at least this long, and at least `LEAST_SHARE` of the waiting."""
MAX_PAYERS = 20
MAX_NAMED = 3
STAGES = 5
"""A user falls behind if the delay rises through this many stages of the period."""


class CandidateVerdict(StrEnum):
    OFFERED = "offered"
    HELPS = "helps"
    NO_GAIN = "no_gain"
    NOISE = "noise"
    REFUSES = "refuses"
    STARVES = "starves"
    DID_NOT_HOLD = "did_not_hold"


@dataclass(frozen=True, slots=True)
class JobEffect:
    """This is what a change does to a job that runs both with it and without."""

    before: Outcome
    delay: float
    """It ends this much later, or sooner if this is negative."""
    longer: float
    resized: bool


@dataclass(frozen=True)
class Evidence:
    effects: Sequence[JobEffect]
    refused: Sequence[str]
    """These are the users of the jobs that it refuses, once for each job."""

    @classmethod
    def of(cls, baseline: Playback, changed: Playback, kinds: Sequence[NodeClass]) -> "Evidence":
        kind_of = {node_id: kind for kind in kinds for node_id in kind.ids}
        pairs = [pair for pair in zip(baseline.outcomes, changed.outcomes, strict=True) if not pair[0].refused]
        effects = {before.job: _effect(before, after, kind_of) for before, after in pairs}
        ran = {outcome.job for outcome in baseline.earlier if not outcome.refused}
        refused = [job for job, effect in effects.items() if not effect]
        refused += [outcome.job for outcome in changed.earlier if outcome.refused and outcome.job in ran]
        return cls(list(filter(None, effects.values())), [job.request.user for job in refused])

    @property
    def saved(self) -> float:
        return -sum(effect.delay for effect in self.effects)

    @property
    def share(self) -> float:
        return self.saved / (sum(effect.before.wait for effect in self.effects) or 1)

    @property
    def resized(self) -> int:
        return sum(effect.resized for effect in self.effects)

    def steadiness(self, origin: float, step: float) -> float:
        """Return the gain in standard errors, were each step as likely to lose what it gained as to gain it.

        Equal gains in n steps, and no losses, give the square root of n.
        """
        by_step: defaultdict[float, float] = defaultdict(float)
        for effect in self.effects:
            by_step[(effect.before.job.submitted_at - origin) // step] += effect.delay
        return self.saved / (hypot(*by_step.values()) or 1)

    def judge(self, *, steady: bool) -> tuple[CandidateVerdict, str]:
        """Return whether the change helps, and a sentence that says why."""
        if self.refused:
            users = sorted(set(self.refused))
            whose = listing(users) if len(users) <= MAX_NAMED else counted(len(users), "user")
            jobs = counted(len(self.refused), "job")
            return CandidateVerdict.REFUSES, f"It refuses {jobs} of {whose} that could run, which is never a gain."
        if self.saved < LEAST_SECONDS or self.share < LEAST_SHARE:
            if self.saved < 0:
                return CandidateVerdict.NO_GAIN, f"Jobs end {about_hours(-self.saved / 3600)} later in all."
            return CandidateVerdict.NO_GAIN, "It saves too little waiting to be worth a rule."
        if (user := self._starved()) is not None:
            return CandidateVerdict.STARVES, f"Its gain comes from jobs of {user} falling far behind."
        if not steady:
            return CandidateVerdict.NOISE, "Its gain is too uneven from day to day to be told from chance."
        return (
            CandidateVerdict.HELPS,
            f"It saves {about_hours(self.saved / 3600)}, which is {self.share:.0%} of the waiting.",
        )

    def _starved(self) -> str | None:
        """Return a user whose jobs, with a GPU or without, are delayed out of all proportion or more and more."""
        by_user = defaultdict(list)
        for effect in self.effects:
            by_user[effect.before.job.request.user, GPU in effect.before.amounts].append(effect)
        for (user, _), effects in by_user.items():
            usual = fmean(effect.before.ended_at - effect.before.job.due_at for effect in effects)
            delays = [effect.delay for effect in effects]
            if fmean(delays) > max(DAY, 2 * usual):
                return user
            stages = [stage.mean() for stage in np.array_split(delays, min(STAGES, len(delays)))]
            rising = len(stages) == STAGES and all(earlier < later for earlier, later in pairwise(stages))
            if rising and stages[-1] - max(0, stages[0]) > max(usual, DAY / 4):
                return user
        return None

    def as_result(self) -> dict[str, Any]:
        delays = defaultdict(list)
        for effect in self.effects:
            delays[effect.before.job.request.user].append(effect.delay)
        losers = sorted((user for user in delays if fmean(delays[user]) >= 60), key=lambda user: -fmean(delays[user]))
        return {
            "saved_hours": round(self.saved / 3600, 3),
            "share": round(self.share, 4),
            "resized": self.resized,
            "refused": len(self.refused),
            "longer_hours": round(sum(effect.longer for effect in self.effects) / 3600, 3),
            "payers": [
                {"user": user, "jobs": len(delays[user]), "delay_mean": round(fmean(delays[user]), 3)}
                for user in losers[:MAX_PAYERS]
            ],
        }


def _effect(before: Outcome, after: Outcome, kind_of: Mapping[Any, NodeClass]) -> JobEffect | None:
    """Return None if the change refuses the job, or leaves it less RAM or disk than it needs."""
    if after.refused:
        return None
    runtime = after.ended_at - after.started_at
    changed = after.amounts != before.amounts
    resized = changed and after.resized
    same_kind = kind_of.get(before.node_id) is kind_of.get(after.node_id)
    if changed and same_kind and not (after.resized or after.job.request.grows):
        # The rules filled in less for what the job omitted. That costs it as much as being resized would.
        stretch = stretch_of(before.amounts, after.amounts, after.job.peak or {})
        if stretch == inf:
            return None
        runtime *= stretch
        resized = True
    longer = max(0, round(runtime - (before.ended_at - before.started_at), 3))
    return JobEffect(before, after.wait - before.wait + longer, longer, resized)

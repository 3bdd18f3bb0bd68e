"""Works out how a past job comes back when the scenario would refuse it, or would end it early."""

from dataclasses import dataclass, replace
from math import ceil, inf

import numpy as np

from headroom.common.units import CPU, GPU, Amounts
from jobs.scheduler import BY_POLICY, Decision, Fleet, ResourceRequest, feasibility_of
from policies.rules.suggest import Suggestion

OVERRUN = 120
"""Another scheduler may take this many seconds to end a job that has reached its duration."""


@dataclass(frozen=True, slots=True)
class Attempt:
    request: ResourceRequest
    runtime: float
    resized: bool = False


class Resizer:
    """It serves one fleet, whose nodes and policies stay as they are."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._suggestions: dict[ResourceRequest, Suggestion | None] = {}

    def attempt(self, request: ResourceRequest, runtime: float, had: Amounts, peak: Amounts | None) -> Attempt | None:
        """Return the request with which a job gets all its work done, or None if there is none."""
        if request.duration and runtime > request.duration + OVERRUN:
            request = replace(request, duration=ceil(runtime))
        if request not in self._suggestions and feasibility_of(self._fleet, request).possible:
            return self._long_enough(Attempt(request, runtime))
        suggestion = self._first_suggestion(request)
        if suggestion is None or (stretch := stretch_of(had, suggestion.amounts, peak or {})) == inf:
            return None
        duration = suggestion.duration or (request.duration and ceil(request.duration * stretch))
        stated = tuple(sorted(suggestion.amounts.items()))
        request = replace(request, stated=stated, sku="", fill=BY_POLICY, duration=duration)
        if not feasibility_of(self._fleet, request).possible:
            # Running longer has taken it past the longest duration, which may still be enough.
            shorter = self._first_suggestion(request)
            request = replace(request, duration=shorter.duration if shorter else None)
        if (request.duration or inf) + OVERRUN < runtime * stretch or not feasibility_of(self._fleet, request).possible:
            return None
        return self._long_enough(Attempt(request, runtime * stretch, resized=True))

    def _first_suggestion(self, request: ResourceRequest) -> Suggestion | None:
        if request not in self._suggestions:
            suggestions = Decision(self._fleet, replace(request, start_at=None)).suggestions
            self._suggestions[request] = suggestions[0] if suggestions else None
        return self._suggestions[request]

    def _long_enough(self, attempt: Attempt) -> Attempt | None:
        """Keep a job that states no duration off the nodes where a policy would end it before it is done."""
        fleet = self._fleet
        needed = attempt.runtime - OVERRUN
        if attempt.request.duration or needed <= fleet.policies.shortest_duration:
            return attempt
        candidates = feasibility_of(fleet, attempt.request).candidates
        groups = [
            number for number, group in enumerate(candidates.groups) if needed <= (group.policy.max_duration or inf)
        ]
        if len(groups) == len(candidates.groups):
            return attempt
        among = frozenset(fleet.nodes[row].spec.id for row in np.flatnonzero(candidates.mask(groups)).tolist())
        request = replace(attempt.request, among=among)
        return replace(attempt, request=request) if feasibility_of(fleet, request).possible else None


def stretch_of(had: Amounts, given: Amounts, peak: Amounts) -> float:
    """Return how many times as long a job runs with less. It is infinite if the job cannot run at all."""
    stretch = 1.0
    for name, amount in had.items():
        left = given.get(name, 0)
        if left >= amount:
            continue
        if name in (CPU, GPU):
            stretch = max(stretch, amount / left if left else inf)
        elif left < peak.get(name, amount):
            return inf
    return stretch

"""Finds when and where a pending job can start beside the jobs that are already in a schedule."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any

import numpy as np

from headroom.common.units import CARD, GPU
from jobs.scheduler.backfill.card_sharing import Positions, deal_cards
from jobs.scheduler.backfill.profiles import (
    AT_ONCE,
    CardGroup,
    CardUse,
    NodeProfile,
    NodeRequest,
    QuotaProfile,
    QuotaRequest,
)
from jobs.scheduler.backfill.timeline import Timeline
from jobs.scheduler.filters import (
    UNLIMITED,
    Feasibility,
    FilledRequest,
    FitCheck,
    allowance,
    limit_on,
    matching,
    nodes_passing,
    shared_limit,
    take,
)
from jobs.scheduler.state import Fleet, Mask, room_column
from policies.rules.kinds.quotas import Per, Quota
from policies.rules.scope import PROD

FEW_NODES = 8
"""Up to this many nodes are all tried for a job. Of more, only the likeliest are."""
MAX_SAMPLED_NODES = 4
MAX_PER_NODE = 64
"""A job behind this many reservations on a node has no known start there yet."""
MAX_PROMISES = 200
"""At most this many jobs are booked ahead on one node."""

QuotaKey = tuple[Quota, str, int | None]
"""A quota's key is the quota, its holder, and the node's row if each node has its own usage."""
ProfileKey = int | QuotaKey
"""A node's profile has the node's row as its key."""
Profiles = Mapping[ProfileKey, Any]


@dataclass(frozen=True)
class CardRequest:
    """One way in which a job can get its cards on a node."""

    groups: tuple[CardGroup, ...]
    """There are none unless the node is mixed."""
    by_model: Mapping[str, int]
    """It adds this to its user's use of each model, if a quota counts that."""


def _card_requests(feasibility: Feasibility, row: int, gpu: int) -> Sequence[CardRequest]:
    """Return the ways in which a job can get its cards. There are several only on a mixed node with quotas on models.

    They are each model that can hold the job alone or, if none can, one split between the models.
    """
    request = feasibility.request
    spec = feasibility.fleet.nodes[row].spec
    quotas = feasibility.candidates.at(row).policy.model_quotas
    if not (gpu and spec.mixed):
        return [CardRequest((), dict.fromkeys(spec.models, gpu) if gpu and quotas else {})]
    cards = matching(spec, request.cards, gpu)
    if not quotas:
        return [CardRequest((CardGroup(frozenset(cards), gpu),), {})]
    cards = dict.fromkeys(sorted(cards, key=spec.card_types.__getitem__), CARD)
    left = allowance(feasibility.fleet, spec, quotas, None)
    slots: dict[str, list[int]] = {}
    for slot in cards:
        slots.setdefault(spec.card_types[slot].model_key, []).append(slot)
    splits = [{model: gpu} for model, own in slots.items() if min(len(own) * CARD, left[model]) >= gpu]
    return [
        CardRequest(tuple(CardGroup(frozenset(slots[model]), amount) for model, amount in split.items()), split)
        for split in splits or [spec.held_by_model(take(spec, cards, gpu, left), gpu)]
    ]


@dataclass(frozen=True, eq=False)
class ReservationRequest:
    """What a pending job needs in order to start on one node."""

    row: int
    node: NodeRequest
    quotas: dict[QuotaKey, QuotaRequest]
    duration: float
    alternatives: tuple["ReservationRequest", ...] = field(default=(), kw_only=True)
    """On a mixed node it may have a choice of models, each with its own quota. `quotas` then has those of them all."""

    @classmethod
    def of(cls, feasibility: Feasibility, row: int) -> "ReservationRequest":
        """Return a request's needs on a node. They are kept, since a waiting job looks at the same nodes often."""
        return feasibility.by_row.get(row, lambda: cls._work_out(feasibility, row))

    @classmethod
    def _work_out(cls, feasibility: Feasibility, row: int) -> "ReservationRequest":
        variant = feasibility.variant_on(row)
        policy = feasibility.candidates.at(row).policy
        lifted = feasibility.lifted_quotas_on(row)
        counted = [*policy.quotas, *lifted]
        quotas = {}
        for quota in counted:
            for holder in quota.holders(feasibility.subject.user, feasibility.subject.groups):
                if demand := quota.demand(variant.amounts):
                    spec = feasibility.fleet.nodes[row].spec
                    limit = UNLIMITED if quota in lifted else limit_on(feasibility.fleet, quota, spec)
                    quotas[quota, holder, row if quota.per_node else None] = QuotaRequest(demand, limit)
        reserves = policy.gpu_reserves_for(feasibility.request.tier)
        duration = feasibility.duration_on(row) or inf
        ways = []
        for cards in _card_requests(feasibility, row, variant.amounts.get(GPU, 0)):
            own = dict(quotas)
            for model, demand in cards.by_model.items():
                for general in (quota for quota in counted if quota.per == Per.USER_ON_MODEL):
                    limit = UNLIMITED if general in lifted else shared_limit(feasibility.fleet, general.of_model(model))
                    own[general.of_model(model), feasibility.subject.user, None] = QuotaRequest(demand, limit)
            ways.append(cls(row, NodeRequest(variant.taken, reserves, card_groups=cards.groups), own, duration))
        if len(ways) == 1:
            return ways[0]
        all_quotas = {key: need for way in ways for key, need in way.quotas.items()}
        slots = frozenset(slot for way in ways for group in way.node.card_groups for slot in group.slots)
        any_model = replace(ways[0].node, card_groups=[CardGroup(slots, variant.amounts[GPU])])
        return cls(row, any_model, all_quotas, duration, alternatives=tuple(ways))

    def promised(self, start_at: float, now: float) -> tuple[float, "ReservationRequest"]:
        """Return the start and the request of a job that is booked for a time. A late start leaves its end as it is."""
        if now <= start_at:
            return start_at, self
        alternatives = tuple(each.promised(start_at, now)[1] for each in self.alternatives)
        return now, replace(self, duration=start_at + self.duration - now, alternatives=alternatives)

    def sparing(self, slots: frozenset[int]) -> "ReservationRequest":
        """Return the request that takes the cards in these slots last."""
        if slots == self.node.spared:
            return self
        alternatives = tuple(each.sparing(slots) for each in self.alternatives)
        return replace(self, node=replace(self.node, spared=slots), alternatives=alternatives)

    def on_cards(self, positions: Positions) -> "ReservationRequest":
        """Return the request that takes the cards at these positions or, with none, the usual ones."""
        return self if positions == self.node.positions else replace(self, node=replace(self.node, positions=positions))

    def card_use(self, start: float, slots: Sequence[int] = ()) -> CardUse:
        """Return its need of cards from this start. For a mixed node, give the slot at each position."""
        node = self.node
        suitable = [position for position, slot in enumerate(slots) if slot in node.card_groups[0].slots]
        suitable.sort(key=lambda position: slots[position] in node.spared)
        return CardUse(start, start + self.duration, node.taken[GPU], tuple(suitable) if slots else None)

    @property
    def shares_card(self) -> bool:
        """Return whether it takes a fraction of a card, on a node whose cards are all alike."""
        return 0 < self.node.taken.get(GPU, 0) < CARD and not self.node.card_groups

    @property
    def without_gpu_reserves(self) -> "ReservationRequest":
        """Return the request as a promise has it. Cards that fall idle before its time do not hold it up."""
        if not self.node.gpu_reserves:
            return self
        alternatives = tuple(each.without_gpu_reserves for each in self.alternatives)
        return replace(self, node=replace(self.node, gpu_reserves=()), alternatives=alternatives)


def sparing_later(fleet: Fleet, promises: Sequence[tuple[float, ReservationRequest]]) -> list[ReservationRequest]:
    """Return the requests of promises, given in the order of their starts, each told which cards to take or to spare.

    That keeps a promise that has a choice of cards off those that a later promise needs.
    """
    requests = [request.on_cards(()) for _, request in promises]
    # For each mixed node, this has the next start of a promise that needs its cards from among some slots.
    by_choice: defaultdict[int, dict[frozenset[int], float]] = defaultdict(dict)
    for index, (start, request) in reversed(list(enumerate(promises))):
        if own := frozenset(slot for group in request.node.card_groups for slot in group.slots):
            later = by_choice[request.row]
            needed = (slots for slots, at in later.items() if at < start + request.duration and not own <= slots)
            requests[index] = requests[index].sparing(own & frozenset().union(*needed))
            later[own] = start
    # A node where a promise has several models to choose from under quotas, or needs several, keeps the usual choices.
    rows = {request.row for request in requests if request.shares_card or request.node.card_groups}
    rows -= {request.row for request in requests if request.alternatives or len(request.node.card_groups) > 1}
    sharing: defaultdict[int, dict[int, CardUse]] = defaultdict(dict)
    for index, request in enumerate(requests):
        if request.row in rows and GPU in request.node.taken:
            slots = Timeline.of(fleet).node(request.row).steps[0].slots
            sharing[request.row][index] = request.card_use(promises[index][0], slots)
    for row, uses in sharing.items():
        dealt = deal_cards(Timeline.of(fleet).node(row), list(uses.values()))
        for index, positions in zip(uses, dealt or (), strict=False):
            requests[index] = requests[index].on_cards(positions)
    return requests


class Schedule:
    """The profiles that reservations have changed, laid over those of the running jobs alone."""

    def __init__(self, fleet: Fleet, reserved: Profiles | None = None) -> None:
        self._fleet = fleet
        self._timeline = Timeline.of(fleet)
        self.reserved = dict(reserved or {})

    def node(self, row: int) -> NodeProfile:
        return self.reserved.get(row) or self._timeline.node(row)

    def quota(self, key: QuotaKey) -> QuotaProfile:
        return self.reserved.get(key) or self._timeline.quota(*key)

    def earliest(self, request: ReservationRequest, before: float = inf, after: float = 0) -> float:
        """Return when the node and every quota have room at once. It gives up, with infinity, once past `before`."""
        if request.alternatives:
            return min(self.earliest(alternative, before, after) for alternative in request.alternatives)
        node = self.node(request.row)
        if not after and len(node.guards) >= MAX_PER_NODE + min(MAX_PROMISES, len(self._fleet.promises)):
            return inf
        start = max(after, self._fleet.now)
        while start <= before and start < inf:
            on_node = node.earliest(request.node, request.duration, start, before)
            start = node.open_from(self._under_quotas(request, on_node), request.duration)
            if start == on_node:
                if after or start > before or start == inf or self.spares_promised_cards(request, start):
                    return start if start <= before else inf
                start = next((step.at for step in node.steps if step.at > start), inf)
        return inf

    def spares_promised_cards(self, request: ReservationRequest, start: float, among: Positions | None = None) -> bool:
        """Return whether a node's promises all have cards beside a job, whose card may have to be `among` some.

        The guards see to that, unless both the job and a promise take a fraction.
        """
        node = self.node(request.row)
        if not (request.shares_card and node.has_promised_fraction):
            return True
        uses = sorted((*node.promised, replace(request.card_use(start), among=among)), key=lambda use: use.start)
        return deal_cards(self._timeline.node(request.row), uses) is not None

    def starts_at(self, request: ReservationRequest, start: float) -> bool:
        return self.earliest(request, start, start) == start

    def _under_quotas(self, request: ReservationRequest, after: float) -> float:
        """Return `after` if every quota has room then, and else a later time before which one of them has not."""
        for key, need in request.quotas.items() if after < inf else ():
            start = self.quota(key).earliest(need, request.duration, after)
            if start > after:
                return start
        return after

    def profiles_with(
        self, request: ReservationRequest, start: float, known: Profiles | None = None
    ) -> dict[ProfileKey, Any]:
        """Return the profiles as they would be with this start reserved. Those that are `known` are not made again."""
        if request.alternatives:
            unchanged: dict[ProfileKey, Any] = {key: self.quota(key) for key in request.quotas}
            return unchanged | self.profiles_with(self._alternative_at(request, start), start)
        end = start + request.duration
        changed = dict(known or {})
        for key, need in request.quotas.items():
            if key not in changed:
                changed[key] = self.quota(key).reserve(need, start, end)
        if request.row not in changed:
            changed[request.row] = self.node(request.row).reserve(request.node, start, end)
        return changed

    def _alternative_at(self, request: ReservationRequest, start: float) -> ReservationRequest:
        """Return the first of a request's alternatives that can start at this time, or else soonest after it."""

        def soonest(way: ReservationRequest) -> tuple[float, bool]:
            on_node = self.node(way.row).earliest(way.without_gpu_reserves.node, way.duration, start)
            spared = any(group.slots & way.node.spared for group in way.node.card_groups)
            return max(on_node, self._under_quotas(way, start)), spared

        return min(request.alternatives, key=soonest)

    def profiles_with_open_ended(self, request: ReservationRequest) -> dict[ProfileKey, Any]:
        """Return the profiles as they would be if a job with no known start kept what it needs from now on.

        While a quota has no end in sight, the node would stand idle for nothing, so only the quotas are reserved.
        """
        if request.alternatives:
            request = self._alternative_at(request, self._fleet.now)
        quotas = request.quotas.items()
        changed: dict[ProfileKey, Any] = {key: self.quota(key).reserve(need, AT_ONCE, inf) for key, need in quotas}
        if all(self.quota(key).earliest(need, request.duration, self._fleet.now) < inf for key, need in quotas):
            changed[request.row] = self.node(request.row).reserve(request.node, AT_ONCE, inf)
        return changed

    def soonest(
        self, feasibility: Feasibility, preferred: int | None = None
    ) -> tuple[float, ReservationRequest] | None:
        """Return the earliest start that any node offers, if one is known.

        Of equal starts it takes the `preferred` node, and else one that is busy until then, which costs others least.
        """
        best: tuple[tuple[float, bool, bool], ReservationRequest] | None = None
        for row in dict.fromkeys(self.candidates(feasibility, preferred)):
            request = ReservationRequest.of(feasibility, row)
            start = self.earliest(request, best[0][0] if best else inf)
            if row == preferred and start == self._fleet.now:
                return start, request
            if start < inf:
                rank = start, row != preferred, self.node(row).steps[0].fits(request.node.taken, ())
                if best is None or rank < best[0]:
                    best = rank, request
        return best and (best[0][0], best[1])

    def candidates(
        self, feasibility: Feasibility, preferred: int | None, most: int = MAX_SAMPLED_NODES
    ) -> Iterator[int]:
        """Yield the nodes that are worth trying: all if they are few, and else `most` of each likely kind."""
        for variant in feasibility.variants:
            nodes = open_nodes(feasibility, variant)
            rows = np.flatnonzero(nodes)
            if preferred is not None and nodes[preferred]:
                yield preferred
            if len(rows) * len(feasibility.variants) <= max(FEW_NODES, most) or len(rows) == 1:
                yield from rows.tolist()
            else:
                yield from self._most_likely(feasibility, variant, nodes, most)

    def _most_likely(self, feasibility: Feasibility, variant: FilledRequest, nodes: Mask, most: int) -> Iterator[int]:
        """Yield a few nodes that have room now and a few that have it soonest, with and without reservations."""
        results = FitCheck(feasibility, variant).results
        roomy = nodes_passing((each for each in results if not each.quota or each.quota.per_node), nodes)
        reserved = self._fleet.columns.mask(key for key in self.reserved if isinstance(key, int))
        yield from np.flatnonzero(roomy & ~reserved)[: most // MAX_SAMPLED_NODES].tolist()
        yield from np.flatnonzero(roomy & reserved)[:most].tolist()
        for some in (nodes & ~roomy & ~reserved, nodes & ~roomy & reserved):
            yield from self._timeline.soonest(variant.taken, some, most)
        if self._fleet.maintenance.upcoming:
            reopens_at = self._fleet.columns["closed_until"]
            closing = np.flatnonzero(nodes & ~roomy & (reopens_at < inf))
            yield from closing[reopens_at[closing].argsort()[:most]].tolist()


def open_nodes(feasibility: Feasibility, variant: FilledRequest) -> Mask:
    """Return the nodes on which the job waits for nothing but other jobs to end. A lent pool has no known future."""
    nodes = variant.possible & ~feasibility.fleet.unschedulable()
    if feasibility.request.tier == PROD:
        return nodes
    return nodes_passing(FitCheck(feasibility, variant).pool_results(), nodes)


def nearest_to_fitting(feasibility: Feasibility, preferred: int | None) -> int | None:
    """Return the `preferred` node if the job can still use it, and else the open node that lacks least."""
    found = []
    for variant in feasibility.variants:
        nodes = open_nodes(feasibility, variant)
        if preferred is not None and nodes[preferred]:
            return preferred
        rows = np.flatnonzero(nodes)
        if len(rows):
            room = {name: feasibility.fleet.columns[room_column(name)][rows] for name in variant.taken}
            shares_short = ((1 - room[name] / amount).clip(0) for name, amount in variant.taken.items())
            lack = sum(shares_short, np.zeros(len(rows)))
            found.append((float(lack.min()), int(rows[lack.argmin()])))
    return min(found)[1] if found else None

"""Reports on one node as pages and replies show it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from headroom.common.cards import CardType
from headroom.common.samples import STALE_AFTER
from headroom.common.units import CARD, CPU, GPU, Amounts, ordered
from jobs.scheduler.filters import Pools, pools
from jobs.scheduler.records import Holding, RunningJob, Unavailable
from jobs.scheduler.state import Fleet, Mask, NodeState
from nodes.records import Card, CardMetrics, CardProcess, NodeMetrics, NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.kinds.lending import Lending
from policies.rules.scope import BATCH, MID, Subject
from policies.rules.stranded import Stranded, stranded


@dataclass(frozen=True)
class Availability:
    """For each resource, `available` and the amounts in `unavailable` add up to what is allocatable."""

    available: Amounts
    unavailable: dict[Unavailable, Amounts]
    """This has only what is not zero."""
    stranded: Stranded
    """This is stranded, or would be if the node were open."""

    def rest(self, resource: str) -> dict[Unavailable, int]:
        """Return where the rest of one resource went."""
        return {cause: amounts[resource] for cause, amounts in self.unavailable.items() if resource in amounts}


@dataclass(frozen=True)
class CardStatus:
    slot: int
    index: int
    uuid: str | None
    type: CardType
    allocated: int
    util: float | None
    memory: int | None
    unbooked: bool
    reserved: bool
    stranded: int
    busy_at: float | None
    """This is when it was last seen in use, unless it has been seen clear since."""
    processes: Sequence[CardProcess] | None
    """These are for those who may view jobs, as are the intruders. It is None if they are unknown."""
    intruders: Sequence[CardProcess]
    """These use the card while it is in use without a job, or is somebody else's."""


@dataclass(frozen=True)
class IntrudedCard:
    node: NodeSpec
    card: Card
    intruders: Sequence[CardProcess]
    holders: Sequence[RunningJob]


@dataclass(frozen=True)
class NodeStatus:
    spec: NodeSpec
    metrics: NodeMetrics
    allocated: Amounts
    free: Amounts
    availability: Availability
    over: Amounts
    stale: bool
    cards: Sequence[CardStatus]
    absent_cards: Sequence[Card]
    absent_slots: tuple[int, ...]
    """These are the slots of the absent cards that are not reserved."""
    offered: Sequence[str]
    """These are the lent tiers that some policy offers here. A tier's pools are None while they are withdrawn."""
    pools: Mapping[str, Pools | None]
    lent: Mapping[str, Amounts]
    running_jobs: Sequence[RunningJob]
    holdings: Sequence[Holding]

    @property
    def stranded(self) -> Stranded:
        return self.availability.stranded

    def error(self, *, private: bool) -> str:
        """Return the last collection error. Another system's own words may name people, so they need `private`."""
        hidden = self.metrics.error and self.spec.mirrored and not private
        return "The system that runs it reports a problem, or cannot be read." if hidden else self.metrics.error


def closed_nodes(fleet: Fleet) -> Mask:
    """Return the nodes that take no job now. One whose sources have yet to report its CPUs is among them."""
    unmeasured = fleet.columns["watched"] & (fleet.columns["has", CPU] == 0)
    return fleet.unschedulable() | fleet.in_maintenance() | unmeasured


def availability_on(fleet: Fleet, node: NodeState, *, closed: bool) -> Availability:
    """Work out what new jobs could really be given on a node, under the policies that bind everybody there.

    Every page, reply and export takes its figure from here. It starts from `NodeState.room`, as admission does.
    `closed` is the node's entry in `closed_nodes`.
    """
    free = node.free
    room = node.room
    lost = _stranded(node, fleet.policy_on(node, Subject()), room)
    rest = {Unavailable.BOOKED: {name: amount - free[name] for name, amount in node.spec.allocatable.items()}}
    if closed:
        available = dict.fromkeys(free, 0)
        rest[Unavailable.NODE_CLOSED] = free
    else:
        available = dict(room)
        if GPU in free:
            present = min(free[GPU], sum(node.free_cards().values()))
            rest[Unavailable.CARD_ABSENT] = {GPU: free[GPU] - present}
            rest[Unavailable.CARD_IN_USE] = {GPU: present - room[GPU]}
            rest[Unavailable.STRANDED] = {GPU: lost.gpu}
            available[GPU] -= lost.gpu
        rest[Unavailable.USED_OUTSIDE] = {name: free[name] - room[name] for name in node.outside}
    unavailable = {
        cause: {name: amount for name, amount in amounts.items() if amount}
        for cause, amounts in rest.items()
        if any(amounts.values())
    }
    return Availability(available, unavailable, lost)


def _stranded(node: NodeState, policy: EffectivePolicy, room: Amounts) -> Stranded:
    """Return the open GPUs that no job could take."""
    left = room.get(GPU, 0)
    if not left or (node.spec.has_sources and CPU not in node.spec.capacity):
        return Stranded()
    cards = []
    for card in sorted(node.open_cards().values(), reverse=True):
        cards.append(min(card, left))  # A shrunken node has less room than its cards show.
        left -= cards[-1]
    return stranded(policy, room, cards)


def node_status(fleet: Fleet, spec: NodeSpec) -> NodeStatus:
    node = fleet.by_id[spec.id]
    allocated = node.allocated
    resources = ordered({*spec.allocatable, *(name for name, amount in allocated.items() if amount)})
    lendings = fleet.lendings_on(node)
    available = availability_on(fleet, node, closed=bool(closed_nodes(fleet)[node.row]))
    return NodeStatus(
        spec=node.spec,
        metrics=node.metrics,
        allocated={name: allocated.get(name, 0) for name in resources},
        free=node.free,
        availability=available,
        over=_over(node, resources),
        stale=bool(fleet.is_stale(fleet.columns["sampled_at"][node.row])),
        cards=_cards(node, available.stranded.gpu),
        absent_cards=node.absent_cards,
        absent_slots=node.absent_slots,
        offered=[tier for tier in (MID, BATCH) if any(lending.offers(tier) for lending in lendings)],
        pools=pools_on(fleet, node),
        lent={tier: dict(node.lent.get(tier, {})) for tier in (MID, BATCH)},
        running_jobs=sorted(node.running_jobs.values(), key=lambda job: job.id),
        holdings=[holding for of_origin in node.holdings.values() for holding in of_origin],
    )


def node_overuse(fleet: Fleet, spec: NodeSpec) -> tuple[Amounts, frozenset[int]]:
    """Return what a node's jobs hold beyond what is allocatable, and the slots that are in use without a job."""
    node = fleet.by_id[spec.id]
    return _over(node, node.allocated), node.unbooked


def unbooked_cards(fleet: Fleet, node_name: str, limit: int) -> tuple[list[tuple[str, CardStatus]], int]:
    """Return the first cards that are in use without a job, each with its node's name, and how many there are."""
    counts = fleet.columns["unbooked"] * fleet.selected(node_name, ())
    nodes = [fleet.nodes[row].spec for row in counts.nonzero()[0][:limit].tolist()]
    cards = [(node.name, card) for node in nodes for card in node_status(fleet, node).cards if card.unbooked]
    return cards[:limit], int(counts.sum())


def intruded_cards(fleet: Fleet, node_name: str = "") -> list[IntrudedCard]:
    """Return the cards that somebody uses without having booked them, as far as samples name that person."""
    intruded = fleet.columns["intruded"] & fleet.selected(node_name, ())
    nodes = (fleet.nodes[row] for row in intruded.nonzero()[0].tolist())
    return [
        IntrudedCard(node.spec, card, intruders, [job for job in node.running_jobs.values() if card.slot in job.slots])
        for node in sorted(nodes, key=lambda node: node.spec.name)
        if not fleet.is_stale(node.metrics.at or 0)
        for card in node.spec.cards
        if (intruders := _intruders(node, card.slot))
    ]


def _intruders(node: NodeState, slot: int) -> Sequence[CardProcess]:
    """Return a card's intruders, unless its sample is old or from before its present jobs. A mirror has none."""
    use = node.metrics.cards.get(slot)
    if use is None or not use.intruders or node.spec.mirrored or use.at < (node.metrics.at or 0) - STALE_AFTER:
        return ()
    starts = [job.started_at for job in node.running_jobs.values() if slot in job.slots]
    return use.intruders if slot in node.unbooked or (starts and max(starts) <= use.at) else ()


def pools_on(fleet: Fleet, node: NodeState) -> dict[str, Pools | None]:
    """Return the node's pools by lent tier."""
    return {tier: pools(fleet, node, _lendings_for(fleet, node, tier), tier) for tier in (MID, BATCH)}


def _lendings_for(fleet: Fleet, node: NodeState, tier: str) -> list[Lending]:
    """Return the lending settings that anybody would meet, or else those that only some would."""
    policy = fleet.policy_on(node, Subject(tier=tier))
    return list(policy.lendings) if policy.offers(tier) else fleet.lendings_on(node)


def _over(node: NodeState, resources: Iterable[str]) -> Amounts:
    allocated = node.allocated
    return {name: max(0, allocated.get(name, 0) - node.spec.allocatable.get(name, 0)) for name in resources}


def _reserved_slots(node: NodeState) -> set[int]:
    """Return the last cards. A job that still holds one counts against the others, so an empty one takes its place."""
    reserved = {card.slot for card in node.spec.cards} - node.free_cards().keys()
    still_booked = sorted(slot for slot in reserved if node.on_card.get(slot))
    empty = sorted((slot for slot, left in node.open_cards().items() if left == CARD), reverse=True)
    for booked, stand_in in zip(still_booked, empty, strict=False):
        reserved ^= {booked, stand_in}
    return reserved


def _cards(node: NodeState, stranded_gpu: int) -> list[CardStatus]:
    """Return the cards by index. The stranded amount is shown on the last open ones, which jobs would get last."""
    free = node.free_cards()
    reserved = _reserved_slots(node)
    open_cards = {slot: left for slot, left in node.open_cards().items() if slot not in reserved}
    cards = []
    for card in sorted(node.spec.cards, key=lambda card: -card.index):
        if card.slot in node.unlisted:
            continue
        last = node.metrics.cards.get(card.slot, CardMetrics(0))
        use = last if last.at >= (node.metrics.at or 0) - STALE_AFTER else CardMetrics(0)
        lost = min(stranded_gpu, open_cards.get(card.slot, 0))
        stranded_gpu -= lost
        cards.append(
            CardStatus(
                slot=card.slot,
                index=card.index,
                uuid=card.uuid,
                type=node.spec.type_of(card),
                allocated=CARD - free[card.slot] if card.slot in free else node.on_card.get(card.slot, 0),
                util=use.util,
                memory=use.memory,
                unbooked=card.slot in node.unbooked,
                reserved=card.slot in reserved,
                stranded=lost,
                busy_at=last.busy_at,
                processes=use.processes,
                intruders=_intruders(node, card.slot),
            )
        )
    return cards[::-1]

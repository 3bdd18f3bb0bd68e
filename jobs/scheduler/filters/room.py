"""Works out the most that one job can have on one node right now."""

from dataclasses import replace

from headroom.common.units import CPU, GPU, Amounts
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.filters import applicable_quotas, limit_on
from jobs.scheduler.filters.lent_pools import pool_free, pools
from jobs.scheduler.filters.quota_limits import within_cards
from jobs.scheduler.records import PendingJob, from_node
from jobs.scheduler.state import Fleet, NodeState, overlapped
from policies.rules.effective_policy import NodeRoom
from policies.rules.kinds.bounds import Maximum
from policies.rules.reasons import Code
from policies.rules.scope import PROD, Subject


def room_beside_reservations(
    fleet: Fleet,
    node: NodeState,
    subject: Subject,
    duration: float,
    job: PendingJob | None = None,
    at_least: Amounts | None = None,
) -> NodeRoom:
    """Return what a job of this duration can have without delaying another job's reservation.

    A pending `job` may take what it has reserved itself, and no maximum is below `at_least`.
    """
    policy = fleet.policy_on(node, subject)
    room = _room_now(fleet, node, subject)
    reservations = BackfillReservations.of(fleet)
    own = reservations.by_job.get(job.id) if job else None
    reserved = own.taken if own and own.row == node.row and own.at and own.at <= fleet.now else None
    limits = {name: maximum.limit for name, maximum in room.maximums.items()}
    if spare := reservations.spare(node.row, duration):
        for name in from_node(limits, subject.tier):
            limits[name] = min(limits[name], spare.get(name, 0) + (reserved or {}).get(name, 0))
    counted = fleet.policies.quotas(int(fleet.columns["policy_group"][node.row]), subject)
    spare_quotas = [
        (quota, left + (reserved or {}).get(quota.resource or "", 0))
        for quota, holder in counted
        if (quota.resource or reserved is None)
        and (left := reservations.spare_under(quota, holder, node.row, duration)) is not None
    ]
    beside = policy.room(limits, subject.tier, spare_quotas)
    limits = {name: beside.maximum(name) for name in limits}
    if overlapped(node.spec.maintenance, fleet.now, duration):
        limits[CPU] = 0
    maximums = {
        name: replace(maximum, limit=max(limits[name], (at_least or {}).get(name, 0)))
        for name, maximum in room.maximums.items()
    }
    return replace(room, maximums=maximums, needs_gpu=room.needs_gpu or beside.needs_gpu)


def _room_now(fleet: Fleet, node: NodeState, subject: Subject) -> NodeRoom:
    policy = fleet.policy_on(node, subject)
    free = node.room
    if subject.tier != PROD:
        sizes = pools(fleet, node, policy.lendings, subject.tier)
        free |= pool_free(node, sizes, subject.tier) if sizes else {CPU: 0}
    left = (
        (quota, limit_on(fleet, quota, node.spec) - fleet.quota_usage.on(quota, holder, node.row))
        for quota, holder in applicable_quotas(policy, subject)
    )
    room = policy.room(free | {CPU: 0} if fleet.unschedulable()[node.row] else free, subject.tier, left)
    if policy.model_quotas:
        room = within_cards(room, fleet, node.spec, policy, node.open_cards(), subject.user)
    piece = min(room.maximum(GPU), int(fleet.columns["open_piece"][node.row]))
    return replace(room, maximums=room.maximums | {GPU: Maximum(None, GPU, piece, Code.NO_ROOM)})

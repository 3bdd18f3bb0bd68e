"""Fills a job's omitted amounts with its cards' share of the node, as far as that is free when it starts.

Such a job is checked and queued at its least legal size. It grows only once it has a node, so it never waits
for an amount that nobody asked for. One that is booked ahead is promised what will be free at its time.
"""

from dataclasses import replace
from fractions import Fraction
from math import inf

import numpy as np

from headroom.common.units import CPU, GPU, RAM, Amounts, nonzero, scale
from jobs.scheduler.backfill.promise_check import PromiseCheck
from jobs.scheduler.filters import Feasibility, FilledRequest, idle_room
from jobs.scheduler.filters.room import room_beside_reservations
from jobs.scheduler.records import ENOUGH_OF_SHARE, Assignment, PendingJob
from jobs.scheduler.state import Mask, NodeState
from policies.rules.effective_policy import EffectivePolicy, NodeRoom
from policies.rules.fill import GIVING_WAY, fill


def roomiest(feasibility: Feasibility, options: list[tuple[FilledRequest, Mask]]) -> list[tuple[FilledRequest, Mask]]:
    """Narrow each variant's nodes to those on which the job gets most of its share."""
    columns = feasibility.fleet.columns
    parts = []
    for variant, nodes in options:
        part = np.where(nodes, ENOUGH_OF_SHARE, -1)
        cards = variant.amounts.get(GPU, 0) / np.maximum(columns["allocatable", GPU], 1)
        for name in {CPU, RAM} - dict(feasibility.request.stated).keys() if GPU in variant.taken else ():
            part = np.minimum(part, columns["room", name] / np.maximum(columns["allocatable", name] * cards, 1))
        parts.append(part)
    most = max(part.max(initial=0) for part in parts)
    return [(variant, part >= most) for (variant, _), part in zip(options, parts, strict=True)]


def grown(feasibility: Feasibility, assignment: Assignment, pending_job: PendingJob | None) -> Assignment:
    """Grow the omitted amounts as near to what the job would like as the node and its reservations allow."""
    fleet = feasibility.fleet
    node = fleet.by_id[assignment.node_id]
    booked = pending_job and pending_job.request.start_at
    duration = pending_job.booked_until - fleet.now if pending_job and booked else assignment.duration or inf
    room = room_beside_reservations(fleet, node, feasibility.subject, duration, pending_job, assignment.amounts)
    return replace(assignment, amounts=_filled(feasibility, node, assignment.amounts, room, node.room))


def promised_share(feasibility: Feasibility, promise: PromiseCheck) -> Amounts | None:
    """Return what the job would get at its time on the node that was found for it, if that can be promised."""
    if promise.row is None:
        return None
    least = feasibility.variant_on(promise.row).amounts
    amounts = _filled(feasibility, feasibility.fleet.nodes[promise.row], least, *promise.room_on(promise.row))
    return amounts if promise.holds_with(promise.row, amounts) else None


def on_idle_node(feasibility: Feasibility, variant: FilledRequest) -> Amounts:
    """Return what the job would get on the first node that could take it, if that node were idle."""
    node = feasibility.fleet.nodes[int(variant.possible.argmax())]
    room = idle_room(feasibility.fleet, node.spec, feasibility.candidates.at(node.row).policy, feasibility.subject)
    return _filled(feasibility, node, variant.amounts, room, node.spec.allocatable)


def _filled(feasibility: Feasibility, node: NodeState, least: Amounts, room: NodeRoom, free: Amounts) -> Amounts:
    policy = feasibility.candidates.at(node.row).policy
    stated = dict(feasibility.request.stated)
    region = room.restrict(policy.region, stated)
    fixed = {GPU: 0} | {name: amount for name, amount in least.items() if name not in GIVING_WAY} | stated
    for name in GIVING_WAY:
        if name not in fixed:
            wanted = _wanted(name, policy, fixed, node.spec.allocatable, free)
            if wanted > room.maximum(name):
                wanted = _whole(name, room.maximum(name))
            amount = region.nearest_amount(name, wanted, fixed, fixed)
            if amount is None:
                return least
            fixed[name] = amount
    found = region.smallest(fixed, fixed)
    return nonzero(found) | stated if found else least


def _wanted(name: str, policy: EffectivePolicy, fixed: Amounts, allocatable: Amounts, free: Amounts) -> int:
    """Return a policy's default, or else the cards' share. The other idle cards keep their part of what is scarce."""
    by_policy = (fill(policy, fixed) or {}).get(name, 0)
    gpu = fixed[GPU]
    if not gpu or name not in (CPU, RAM) or not allocatable.get(name):
        return by_policy
    if name in policy.defaults and name not in policy.unit_defaults:
        return by_policy
    share = Fraction(allocatable[name] * gpu, allocatable[GPU])
    share_of_free = Fraction(free[name] * gpu, max(gpu, free[GPU]))
    wanted = by_policy if name in policy.defaulted else max(by_policy, _whole(name, int(share)))
    scarce = max(share_of_free, wanted * share_of_free / share)
    return wanted if wanted <= scarce else _whole(name, int(scarce))


def _whole(name: str, amount: int) -> int:
    """Round down to whole cores or GiB, unless that leaves nothing."""
    return amount - amount % scale(name) or amount

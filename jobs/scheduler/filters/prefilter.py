"""Rules out, for many pending jobs at once, those that cannot start on some nodes. It never rules out one that can.

It sees only the amounts that a job states. Those that it omits can only add to them.
"""

from collections.abc import Collection

import numpy as np

from headroom.common.units import CPU, GPU
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.filters.quota_limits import UNLIMITED, gpu_reserve_everywhere, limit_everywhere
from jobs.scheduler.records import DAY
from jobs.scheduler.state import Column, Fleet, Mask, room_column
from policies.rules.kinds.quotas import Count, Per

MAX_PAIRS = 500_000
"""With more pairs of a job and a node than this, jobs are compared only with the largest room."""
MAX_SELECTORS = 64


def prefilter(fleet: Fleet, jobs: Mask, among: Collection[int] | None = None) -> Mask:
    """Return those of these jobs that may fit on a node, or on one of those whose rows are given.

    It is a step of the cycle, and notes which quotas and reservations stop the others, so that a change wakes them.
    """
    columns = fleet.pending.columns
    nodes = fleet.columns["live"] if among is None else fleet.columns.mask(among)
    job_rows = np.flatnonzero(jobs)
    if not len(job_rows):
        return columns.mask()
    node_rows = np.flatnonzero(nodes & ~fleet.unschedulable() & ~fleet.in_maintenance())
    room = _room(fleet, node_rows)
    for name, amounts in room.items():
        job_rows = job_rows[columns["need", name][job_rows] <= amounts.max(initial=-1)]
    if not len(job_rows):
        return columns.mask()
    roomy = np.ones(len(node_rows), bool)
    for name, amounts in room.items():
        roomy &= amounts >= columns["need", name][job_rows].min(initial=UNLIMITED)
    node_rows = node_rows[roomy]
    if len(job_rows) * len(node_rows) <= MAX_PAIRS:
        pairs = np.ones((len(job_rows), len(node_rows)), bool)
        for name, amounts in room.items():
            pairs &= columns["need", name][job_rows, None] <= amounts[roomy]
        for narrow in (_narrow_by_selector, _narrow_by_gpu_reserves, _narrow_by_reservations):
            has_node = pairs.any(1)
            job_rows = job_rows[has_node]
            pairs = pairs[has_node]
            if not len(job_rows):
                break
            narrow(fleet, job_rows, node_rows, pairs)
        job_rows = job_rows[pairs.any(1)]
    return columns.mask(job_rows)


def _room(fleet: Fleet, node_rows: Column) -> dict[str, Column]:
    """Return the room on these nodes, as far as the quotas that bind everybody alike let it be used."""
    room = {name: fleet.columns[room_column(name)][node_rows] for name in fleet.pending.resources}
    for ruleset in fleet.policies.binding_everybody:
        for quota in ruleset.quotas:
            name = quota.resource or {Count.TOTAL: CPU, Count.GPU: GPU}.get(quota.count)
            if quota.per not in (Per.NODE, Per.FLEET) or name not in room:
                continue
            left = limit_everywhere(fleet, quota) - fleet.quota_usage.everywhere(quota, "")
            left = min(left, UNLIMITED) if isinstance(left, int) else left[node_rows]
            left = np.maximum(left, 0) if quota.resource else np.where(left > 0, UNLIMITED, 0)
            if (bound := fleet.covered(ruleset)[node_rows] & (left < room[name])).any():
                room[name] = np.where(bound, left, room[name])
                fleet.pending.binding_quotas |= {} if quota.per_node else {quota: ruleset}
    return room


def _narrow_by_selector(fleet: Fleet, job_rows: Column, node_rows: Column, pairs: Mask) -> None:
    selectors = fleet.pending.columns["selector"][job_rows]
    if (selectors == hash(None)).all():
        return
    for first in np.unique(selectors, return_index=True)[1][:MAX_SELECTORS]:
        request = fleet.pending.at(job_rows[first]).request
        if request.selector:
            pairs[selectors == selectors[first]] &= fleet.selected_by(request)[node_rows]


def _narrow_by_gpu_reserves(fleet: Fleet, job_rows: Column, node_rows: Column, pairs: Mask) -> None:
    """Apply `keep_per_idle_gpu` to the jobs to which no rule could add GPUs, since those raise what a job may take."""
    gpus_known = fleet.pending.columns["states_gpu"][job_rows, None] | (not fleet.policies.adds_gpus)
    for ruleset in fleet.policies.binding_everybody:
        for reserve in ruleset.gpu_reserves:
            needs = {name: fleet.pending.columns["need", name][job_rows, None] for name in (reserve.resource, GPU)}
            free, free_gpu = (fleet.columns["room", name][node_rows] for name in (reserve.resource, GPU))
            broken = gpu_reserve_everywhere(fleet, reserve).broken(needs, free, free_gpu, node_rows)
            pairs &= ~(broken & gpus_known & fleet.covered(ruleset)[node_rows])


def _narrow_by_reservations(fleet: Fleet, job_rows: Column, node_rows: Column, pairs: Mask) -> None:
    if fleet.maintenance.upcoming:
        durations = fleet.pending.columns["duration"][job_rows]
        least = np.minimum(np.where(durations < np.inf, durations, DAY), fleet.policies.shortest_duration)
        pairs &= fleet.now + least[:, None] <= fleet.columns["closed_from"][node_rows]
    reservations = BackfillReservations.of(fleet)
    reserved = np.flatnonzero(fleet.columns.mask(reservations.by_row)[node_rows] & pairs.any(0))
    if not len(reserved):
        return
    pending = fleet.pending
    ranks = pending.ranks(fleet.now)[job_rows]
    turns, ids, durations = (pending.columns[name][job_rows] for name in ("turn", "id", "duration"))
    numbers_in_line = np.full(len(job_rows), -1)
    for index in np.flatnonzero(pending.columns["reserving"][job_rows]).tolist():
        numbers_in_line[index] = reservations.count_binding(pending.at(job_rows[index]))
    needs = {name: pending.columns["need", name][job_rows] for name in pending.resources}
    ends_at = fleet.now + np.minimum(durations, fleet.policies.shortest_duration)
    for index, row in zip(reserved.tolist(), node_rows[reserved].tolist(), strict=True):
        delaying = np.zeros(len(job_rows), bool)
        for reservation in reservations.by_row[row]:
            rank, turn = reservation.priority
            behind = (ids > reservation.turn) | (ranks > rank) | ((ranks == rank) & (turns > turn))
            bound = np.where(numbers_in_line < 0, behind, numbers_in_line > reservation.number)
            guard = reservation.entry.after[row].guards[-1]
            delaying |= bound & (ends_at > guard.at) & guard.blocks(needs)
        reservations.hold_back(job_rows[pairs[:, index] & delaying])
        pairs[delaying, index] = False

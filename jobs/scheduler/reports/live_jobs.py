"""Reports on the running and waiting jobs. Where a function takes a user or a node's name, an empty one matches all."""

from collections.abc import Iterable
from dataclasses import dataclass
from heapq import nlargest
from math import inf

import numpy as np

from headroom.common.units import Amounts
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.records import RunningJob
from jobs.scheduler.state import Fleet
from nodes.records import NodeSpec


@dataclass(frozen=True)
class UserShare:
    user: str
    share: float
    allocated: Amounts
    running: int
    waiting: int


@dataclass(frozen=True)
class ReservationStatus:
    """A waiting job has reserved these amounts of a node."""

    job_id: int
    user: str
    amounts: Amounts
    starts_at: float | None
    duration: float
    """It is infinite when the job has no time limit, or its start is unknown."""


@dataclass(frozen=True)
class NodeSchedule:
    node: str
    running_jobs: tuple[RunningJob, ...]
    reservations: tuple[ReservationStatus, ...]


def pending_ids(fleet: Fleet, user: str = "", node: str = "") -> list[int]:
    """Return the ids of the user's waiting jobs that may run on the node, in the queue's order."""
    pending = fleet.pending
    chosen = pending.columns["live"] & (pending.of_users([user]) if user else True)
    if node:
        state = fleet.by_name.get(node)
        rows = np.flatnonzero(chosen)
        _, firsts, selectors = np.unique(pending.columns["selector"][rows], return_index=True, return_inverse=True)
        matches = [
            state and fleet.selected_by(request)[state.row]
            for request in (pending.at(row).request for row in rows[firsts].tolist())
        ]
        chosen[rows] = np.array(matches, bool)[selectors]
    return pending.columns["id"][pending.in_order(chosen, fleet.now)].tolist()


def running_ids(fleet: Fleet, user: str = "", node: str = "", *, among: Iterable[int] | None = None) -> list[int]:
    """Return the ids of the user's running jobs on the node, newest first, or else in the order of `among`."""
    jobs = fleet.fair_share.jobs_by_user.get(user, {}) if user else fleet.running_jobs
    if node:
        on_node = fleet.by_name[node].running_jobs if node in fleet.by_name else {}
        jobs = {job_id: job for job_id, job in on_node.items() if job_id in jobs}
    return sorted(jobs, reverse=True) if among is None else [job_id for job_id in among if job_id in jobs]


def user_shares(fleet: Fleet, *, largest: int, always: set[str]) -> list[UserShare]:
    """Return this many of the largest shares, and the shares of the users in `always` who have live jobs."""
    with_jobs = (*fleet.fair_share.jobs_by_user.items(), *fleet.pending.by_user.items())
    active = {user for user, jobs in with_jobs if jobs}
    users = {*nlargest(largest, sorted(active), key=fleet.fair_share.of), *(always & active)}
    return [
        UserShare(
            user,
            fleet.fair_share.of(user),
            allocated=dict(fleet.fair_share.allocated_by_user.get(user, {})),
            running=len(fleet.fair_share.jobs_by_user.get(user, ())),
            waiting=len(fleet.pending.by_user.get(user, ())),
        )
        for user in sorted(users, key=lambda user: (-fleet.fair_share.of(user), user))
    ]


def busy_nodes(fleet: Fleet, user: str = "", node: str = "", *, viewer: str) -> list[NodeSpec]:
    """Return the nodes with a job or a reservation of the user: reserved ones, the viewer's, then the rest by name."""
    holds = (
        each
        for line in BackfillReservations.of(fleet).by_row.values()
        for each in line
        if each.job.request.start_at is None
    )
    reserved = [fleet.nodes[hold.row] for hold in holds if user in ("", hold.job.request.user)]
    own = [fleet.by_id[job.node_id] for job in fleet.fair_share.jobs_by_user.get(user or viewer, {}).values()]
    own.sort(key=lambda state: state.spec.name)
    first = {state.row: state.spec for state in reserved + own if node in ("", state.spec.name)}
    if user:
        return list(first.values())
    if node:
        rest = [fleet.by_name[node]] if node in fleet.by_name else []
    else:
        rest = fleet.layout.get(busy_nodes, lambda: sorted(fleet.nodes.values(), key=lambda state: state.spec.name))
    return [*first.values(), *(state.spec for state in rest if state.running_jobs and state.row not in first)]


def node_schedule(fleet: Fleet, node: NodeSpec) -> NodeSchedule:
    """Return what runs on a node and what waiting jobs hold there. Dated bookings are in its calendar."""
    state = fleet.by_id[node.id]
    reservations = tuple(
        ReservationStatus(
            job_id=reservation.job.id,
            user=reservation.job.request.user,
            amounts=dict(reservation.taken),
            starts_at=reservation.at,
            duration=reservation.entry.request.duration if reservation.at else inf,
        )
        for reservation in BackfillReservations.of(fleet).by_row.get(state.row, ())
        if reservation.job.request.start_at is None
    )
    return NodeSchedule(node.name, tuple(state.running_jobs.values()), reservations)

"""Keeps the scheduler's state: the nodes, the running and pending jobs, and the policies in force."""

from jobs.scheduler.state.columns import Column, ColumnTable, Mask
from jobs.scheduler.state.fleet import Fleet
from jobs.scheduler.state.maintenance import as_told_to, horizon, overlapped
from jobs.scheduler.state.memo import Memo
from jobs.scheduler.state.node import NodeState, largest_piece, room_column
from jobs.scheduler.state.pending_queue import PendingQueue, SleepReason, policy_class
from jobs.scheduler.state.policy_index import PolicyIndex

__all__ = [
    "Column",
    "ColumnTable",
    "Fleet",
    "Mask",
    "Memo",
    "NodeState",
    "PendingQueue",
    "PolicyIndex",
    "SleepReason",
    "as_told_to",
    "horizon",
    "largest_piece",
    "overlapped",
    "policy_class",
    "room_column",
]

"""Removes the nodes that cannot take a request: `Feasibility` on the idle fleet, and `FitCheck` as it is now."""

from jobs.scheduler.filters.candidates import CandidateNodes, candidate_nodes, unmatched
from jobs.scheduler.filters.card_choice import best_first, matching, take
from jobs.scheduler.filters.card_filters import mixed_rows, no_matching_card, nodes_by_model, over_model_quota
from jobs.scheduler.filters.feasibility import Feasibility, FilledRequest, feasibility_of
from jobs.scheduler.filters.fit_check import FitCheck
from jobs.scheduler.filters.lent_pools import Pools, PoolTable, pools
from jobs.scheduler.filters.node_filters import FilterResult, nodes_passing, over_quota, stranding_gpus
from jobs.scheduler.filters.quota_limits import (
    UNLIMITED,
    allowance,
    applicable_quotas,
    idle_room,
    limit_everywhere,
    limit_on,
    shared_limit,
)

__all__ = [
    "UNLIMITED",
    "CandidateNodes",
    "Feasibility",
    "FilledRequest",
    "FilterResult",
    "FitCheck",
    "PoolTable",
    "Pools",
    "allowance",
    "applicable_quotas",
    "best_first",
    "candidate_nodes",
    "feasibility_of",
    "idle_room",
    "limit_everywhere",
    "limit_on",
    "matching",
    "mixed_rows",
    "no_matching_card",
    "nodes_by_model",
    "nodes_passing",
    "over_model_quota",
    "over_quota",
    "pools",
    "shared_limit",
    "stranding_gpus",
    "take",
    "unmatched",
]

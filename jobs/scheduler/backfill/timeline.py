"""Works out what each node and each quota will have free as the running jobs reach their ends."""

from collections import Counter
from collections.abc import Iterable
from heapq import nsmallest
from itertools import groupby
from math import inf

import numpy as np

from headroom.common.units import GPU, Amounts
from jobs.scheduler.backfill.profiles import NodeProfile, ProfileStep, QuotaProfile
from jobs.scheduler.records import RunningJob, from_node, per_card
from jobs.scheduler.state import ColumnTable, Fleet, Mask, NodeState
from policies.rules.kinds.quotas import Per, Quota

MAX_ENDS = 1024
"""A quota's profile looks this many ends of jobs ahead. What lies beyond them is unknown."""


def ordered_cards(node: NodeState) -> dict[int, int]:
    """Return what is free of each open card by slot, in the order of the positions in a profile."""
    if node.spec.mixed:
        return dict(sorted(node.open_cards().items(), key=lambda card: node.spec.card_types[card[0]]))
    return dict(sorted(node.open_cards().items(), key=lambda card: card[1]))


def future_steps(node: NodeState) -> list[ProfileStep]:
    """Return a node's future. What is in use outside jobs is taken to stay so."""
    allocated = node.allocated
    left = {name: amount - allocated.get(name, 0) for name, amount in node.usable.items()}
    cards = ordered_cards(node)
    slots = tuple(cards) if node.spec.mixed else ()

    def step(at: float) -> ProfileStep:
        free = {name: max(0, amount) for name, amount in left.items()}
        return ProfileStep(at, free, tuple(cards.values()), slots=slots)

    found = [step(-inf)]
    timed = sorted((job for job in node.running_jobs.values() if job.ends_at < inf), key=lambda job: job.ends_at)
    for at, ending in groupby(timed, lambda job: job.ends_at):
        for job in ending:
            for name, amount in from_node(job.amounts, job.tier).items():
                if name in left:
                    left[name] += amount
            for slot in cards.keys() & job.slots:
                cards[slot] += per_card(job.amounts)
        found.append(step(at))
    return found


class Timeline:
    """A memo of the profiles of nodes and quotas without any reservation, which finds the nodes with room soonest."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._nodes: dict[int, tuple[int, NodeProfile]] = {}
        """This has each row's version and profile."""
        self._columns = ColumnTable({"at": inf, "node": 0, "piece": 0}, families=["free"])
        """This has a row for each future step of each node."""
        self._entries: dict[int, list[int]] = {}
        self._version = -1

    @classmethod
    def of(cls, fleet: Fleet) -> "Timeline":
        return fleet.derived.get(cls) or fleet.derived.setdefault(cls, cls(fleet))

    def node(self, row: int) -> NodeProfile:
        """Return a node's profile, which is the same object until the node changes."""
        version = self._fleet.columns["version"].item(row)
        known = self._nodes.get(row)
        if known is None or known[0] != version:
            node = self._fleet.nodes[row]
            known = self._nodes[row] = version, NodeProfile(future_steps(node), (), node.spec.maintenance)
        return known[1]

    def quota(self, quota: Quota, holder: str, row: int | None) -> QuotaProfile:
        """Return a quota's profile, the same object until its usage changes. `row` is None if it spans nodes."""
        usage = self._fleet.quota_usage
        version = None if row is None else self._fleet.columns["version"].item(row)
        known = usage.profiles.get((quota, holder, row))
        if known is None or known[0] != version:
            if row is not None:
                ends = self._ends(quota, holder, self._fleet.nodes[row].running_jobs.values())
            elif (quota, holder) in usage.ends:
                ends = usage.ends[quota, holder]
            else:
                ends = usage.ends[quota, holder] = self._ends(quota, holder, self._jobs_under(quota, holder))
            profile = QuotaProfile.of(usage.on(quota, holder, row or 0), nsmallest(MAX_ENDS, ends.items()))
            known = usage.profiles[quota, holder, row] = version, profile
        return known[1]

    def soonest(self, taken: Amounts, nodes: Mask, most: int) -> list[int]:
        """Return the rows of the nodes on which some job's end first makes room for these amounts, soonest first."""
        if not nodes.any():
            return []
        for row in np.flatnonzero(self._fleet.columns["version"] > self._version).tolist():
            self._rewrite(row)
        self._version = self._fleet.version
        columns = self._columns
        fitting = (columns["at"] < inf) & nodes[columns["node"]]
        for name, amount in taken.items():
            fitting &= columns["piece" if name == GPU else ("free", name)] >= amount
        entries = np.flatnonzero(fitting)
        if len(entries) > 8 * most:
            entries = entries[np.argpartition(columns["at"][entries], 8 * most)[: 8 * most]]
        rows = columns["node"][entries]
        return list(dict.fromkeys(rows[np.lexsort((rows, columns["at"][entries]))].tolist()))[:most]

    def _jobs_under(self, quota: Quota, holder: str) -> Iterable[RunningJob]:
        if quota.per == Per.FLEET:
            return self._fleet.running_jobs.values()
        users = self._fleet.members(holder) if quota.per == Per.GROUP else [holder]
        return (job for user in users for job in self._fleet.fair_share.jobs_by_user.get(user, {}).values())

    def _ends(self, quota: Quota, holder: str, jobs: Iterable[RunningJob]) -> Counter[float]:
        ends: Counter[float] = Counter()
        for job in jobs:
            if job.ends_at < inf and (quota, holder) in self._fleet.quotas_of(job):
                ends[job.ends_at] += self._fleet.demand_of(job, quota)
        return +ends

    def _rewrite(self, row: int) -> None:
        columns = self._columns
        node = self._fleet.nodes.get(row)
        for entry in self._entries.pop(row, ()):
            columns.drop_row(entry)
        if node is None or all(job.ends_at == inf for job in node.running_jobs.values()):
            return
        for step in self.node(row).steps[1:]:
            entry = columns.add_row()
            self._entries.setdefault(row, []).append(entry)
            columns["at"][entry] = step.at
            columns["node"][entry] = row
            columns["piece"][entry] = step.piece
            for name, amount in step.free.items():
                columns.create("free", name)[entry] = amount

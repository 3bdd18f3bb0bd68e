"""Keeps the whole fleet in memory: its nodes, its running and pending jobs, and the policies in force."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import inf
from typing import Any

import numpy as np

from headroom.common.samples import STALE_AFTER
from headroom.common.units import CARD, GPU
from jobs.scheduler.records import Holding, OriginCounts, PendingJob, RunningJob
from jobs.scheduler.scoring.workload_profile import WorkloadProfile
from jobs.scheduler.state.columns import Mask
from jobs.scheduler.state.deadlines import Deadlines
from jobs.scheduler.state.fair_share import FairShare
from jobs.scheduler.state.maintenance import MaintenanceIndex
from jobs.scheduler.state.node import NodeState, write_allocation, write_preferences
from jobs.scheduler.state.node_table import NodeTable
from jobs.scheduler.state.pending_queue import PendingQueue, SleepReason
from jobs.scheduler.state.policy_index import PolicyIndex
from jobs.scheduler.state.quota_usage import QuotaUsage
from nodes.records import JOBS, NodeMetrics, NodeSpec
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.kinds.lending import Lending
from policies.rules.kinds.quotas import Per, Quota
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.relaxing import relaxed
from policies.rules.scope import PROD, Subject


class Fleet(NodeTable):
    """The scheduler's whole state. Each method that changes it also wakes the pending jobs that the change may help."""

    def __init__(self, now: float) -> None:
        super().__init__(now)
        self.parts = 0
        """This many "part" columns are in use."""
        self.running_jobs: dict[int, RunningJob] = {}
        self.origins: Mapping[str, OriginCounts] = {}
        """These other systems have had jobs mirrored."""
        self.preemptible: dict[int, RunningJob] = {}
        """These running jobs hold cards, and are lent or have been warned of an eviction."""
        self.jobs_with_known_end = 0
        self.fair_share = FairShare(self.total)
        self.policies = PolicyIndex((), {}, now)
        self.quota_usage = QuotaUsage(self.columns)
        self.pending = PendingQueue(self.fair_share.of)
        self.promises: dict[int, PendingJob] = {}
        """These jobs are booked ahead. They are not in `pending`, so nothing that counts the queue sees them."""
        self.maintenance = MaintenanceIndex(self.columns)
        self.deadlines = Deadlines()
        self.workload = WorkloadProfile()
        self.last_job_id = 0
        self.version = 0
        """This rises with each change to a node or a job."""
        self.layout_version = 0
        """This rises with each change to a node's spec or to the policies."""
        self.release_version = 0
        """This rises with each change that may bring a start closer, such as a job's end or a new layout."""
        self.derived: dict[Any, Any] = {}
        """The caches in here keep themselves up to date by the versions."""

    def set_time(self, now: float) -> None:
        self.now = now
        for row in self.maintenance.advance(now):
            self._note_release(self.nodes[row])
            self.version += 1
        if now > self.policies.lapses_at:
            self.set_policies(self.policies.written, self.policies.groups)

    def set_policies(self, rulesets: Sequence[Ruleset], groups: Mapping[str, frozenset[str]]) -> None:
        """Replace the policies, and the groups that each user is in."""
        self.policies = PolicyIndex(rulesets, groups, self.now)
        self.quota_usage.clear()
        for row, node in self.nodes.items():
            self.columns["policy_group"][row] = self.policies.policy_group_of(node.spec)
            self._charge_node(node, +1)
        self._note_new_layout()
        self.columns["version"][:] = self.version

    def set_node(self, spec: NodeSpec) -> None:
        """Add a node, or replace its spec."""
        columns = self.columns
        if node := self.by_id.get(spec.id):
            self._index_node(node, -1)
            self._charge_node(node, -1)
            node.spec = spec
        else:
            node = self.by_id[spec.id] = NodeState(spec, columns.add_row())
            self.nodes[node.row] = node
        columns["live"][node.row] = True
        columns["id"][node.row] = spec.id
        columns["name"][node.row] = hash(spec.name.lower())
        columns["draining"][node.row] = spec.draining
        columns["mirrored"][node.row] = spec.mirrored
        columns["watched"][node.row] = spec.has_sources
        self.maintenance.set(node.row, spec.maintenance, self.now)
        columns["mixed"][node.row] = spec.mixed
        columns["card_gigabytes"][node.row] = min(spec.card_types.values()).gigabytes if spec.card_types else 0
        columns["shape"][node.row] = self._shape_of(spec)
        columns["policy_group"][node.row] = self.policies.policy_group_of(spec)
        self._index_node(node, +1)
        self._charge_node(node, +1)
        self._note_new_layout()
        self._refresh(node)

    def drop_node(self, node_id: int) -> None:
        node = self.by_id[node_id]
        for job_id in list(node.running_jobs):
            self.forget(job_id)
        self._index_node(node, -1)
        self._charge_node(node, -1)
        del self.by_id[node_id], self.nodes[node.row]
        self.maintenance.set(node.row, (), self.now)
        self.columns.drop_row(node.row)
        self.pending.freed_rows.discard(node.row)
        self._note_new_layout()
        self.columns["version"][node.row] = self.version

    def set_metrics(self, node_id: int, metrics: NodeMetrics) -> None:
        node = self.by_id[node_id]
        columns = self.columns
        before = node.metrics
        node.metrics = metrics
        if before.policy_use != metrics.policy_use:
            self._charge_policy_use(node, before, -1)
            self._charge_policy_use(node, metrics, +1)
            self._refresh(node)
        for name in before.used.keys() | metrics.used.keys():
            columns.create("used", name)[node.row] = metrics.used.get(name, 0)
            columns.create("measured", name)[node.row] = name in metrics.used
        columns["sampled_at"][node.row] = metrics.at or -inf
        columns["down"][node.row] = not metrics.ready
        if node.spec.has_sources and (not before.ready or self.is_stale(before.at or -inf)):
            self._note_release(node)
            self.version += 1
        if before.unlisted != metrics.unlisted:
            self._note_release(node)
            self._refresh(node)
        elif (
            node.read_outside_use() != (node.unbooked, node.outside)
            or before.allocated != metrics.allocated
            or before.allocated_cards != metrics.allocated_cards
        ):
            self._refresh(node)
        else:
            write_preferences(columns, node)
        columns["intruded"][node.row] = any(card.processes and card.intruders for card in metrics.cards.values())
        columns["failing"][node.row] = bool(metrics.error)
        columns["readings"][node.row] += 1
        self.pending.pools_changed = True

    def set_holdings(self, node_id: int, origin: str, holdings: tuple[Holding, ...]) -> None:
        """Replace what one other system's jobs hold on a node."""
        node = self.by_id[node_id]
        before = node.holdings.get(origin, ())
        node.holdings[origin] = holdings
        released = self._charge_holdings(node, before, -1)
        if self._charge_holdings(node, holdings, +1) or released:
            self._refresh(node)
        if released:
            self.release_version += 1
            if self.pending.jobs:
                self.pending.wake_all()

    def add_running(self, job: RunningJob) -> None:
        """Add a running job, in place of whatever is known under its id."""
        self.forget(job.id)
        node = self.by_id[job.node_id]
        self.running_jobs[job.id] = job
        self._count_job(node, job, +1)
        if job.slots and (job.tier != PROD or job.evictable_at < inf):
            self.preemptible[job.id] = job
        if self.policies.has_gpu_reserves and job.slots:
            self.pending.freed_rows.add(node.row)  # With fewer idle GPUs, less is kept for them.

    def enqueue(self, job: PendingJob) -> None:
        """Add a pending or promised job, or replace what is known of it."""
        known = self.pending.jobs.get(job.id) or self.promises.get(job.id)
        self.release_version += bool(known and known.held_node and known != job)
        if job.request.start_at:
            self.promises[job.id] = job
        else:
            self.pending.put(job)
        self.version += 1

    def forget(self, job_id: int) -> None:
        """Take a job out, whether it is running, pending or promised."""
        if self.promises.pop(job_id, None):
            self.release_version += 1
            self.version += 1
        if pending_job := self.pending.jobs.get(job_id):
            self.release_version += bool(pending_job.held_node)
            self.pending.remove(job_id)
            self.version += 1
        if job := self.running_jobs.pop(job_id, None):
            node = self.by_id[job.node_id]
            self.preemptible.pop(job_id, None)
            self._count_job(node, job, -1)
            self._note_release(node)
            if self.pending.jobs:
                self._wake_after_end(job)

    def set_released(self, node_id: int, released: Mapping[int, float]) -> None:
        """Note when jobs last left these slots. A time that is far in the future came from a wrong clock."""
        node = self.by_id[node_id]
        credible = ((slot, at) for slot, at in released.items() if at < self.now + STALE_AFTER)
        node.released |= {slot: max(at, node.released.get(slot, at)) for slot, at in credible}
        if node.unbooked:
            self._refresh(node)

    def overdue(self) -> list[float]:
        """Return the times of the promised jobs that should have started. Only these count as waiting."""
        times = (job.request.start_at or inf for job in self.promises.values())
        return [start_at for start_at in times if start_at <= self.now]

    @property
    def has_reservations(self) -> bool:
        return bool(self.pending.reserving or self.promises)

    @property
    def has_known_future(self) -> bool:
        """Return whether anything is known to end, which a start that is not now has to follow from."""
        return bool(self.jobs_with_known_end or self.promises or self.maintenance.upcoming)

    def covered(self, ruleset: Ruleset) -> Mask:
        """Return the nodes on which a policy in force applies."""

        def cover() -> Mask:
            groups = self.policies.policy_groups
            by_group = np.array([ruleset.holds_among(group.rulesets) for group in groups] + [False])
            return by_group[self.columns["policy_group"]] & self.columns["live"]

        return self.layout.get(("covered", ruleset), cover)

    def policy_on(self, node: NodeState, subject: Subject, mode: str = ENFORCE) -> EffectivePolicy:
        policy_group = int(self.columns["policy_group"][node.row])
        return self.policies.effective_policy(policy_group, self.policies.about(subject), mode)

    def lendings_on(self, node: NodeState) -> list[Lending]:
        """Return all the enforced lending settings on a node, whoever they are for."""
        rulesets = self.policies.policy_groups[self.columns["policy_group"][node.row]].rulesets
        lending = relaxed((ruleset for ruleset in rulesets if ruleset.lending), for_everybody=True)
        return [ruleset.lending for ruleset in lending if ruleset.lending and ruleset.mode == ENFORCE]

    def quotas_of(self, job: RunningJob) -> list[tuple[Quota, str]]:
        """Return each quota that a job counts against, with the holder whose usage it adds to."""
        policy_group = int(self.columns["policy_group"][self.by_id[job.node_id].row])
        models = self._held_by_model(job) if self.policies.has_model_quotas else ()
        return self.policies.quotas(policy_group, self.policies.subject(job.user, job.app, job.tier), models)

    def demand_of(self, job: RunningJob, quota: Quota) -> int:
        """Return what a job adds to a quota that it counts against."""
        return quota.demand(job.amounts) if quota.model is None else self._held_by_model(job)[quota.model]

    def _held_by_model(self, job: RunningJob) -> Counter[str]:
        return self.by_id[job.node_id].spec.held_by_model(job.slots, job.amounts.get(GPU, 0))

    def members(self, group: str) -> list[str]:
        groups = self.policies.groups
        return self.layout.get(("members", group), lambda: [user for user in groups if group in groups[user]])

    def _count_job(self, node: NodeState, job: RunningJob, sign: int) -> None:
        node.count(job, sign)
        self.fair_share.count(job, sign)
        self.jobs_with_known_end += sign * (job.ends_at < inf)
        self._charge_job(node, job, sign)
        self._refresh(node)

    def _charge_node(self, node: NodeState, sign: int) -> None:
        for job in node.running_jobs.values():
            self._charge_job(node, job, sign)
        self._charge_policy_use(node, node.metrics, sign)
        for holdings in node.holdings.values():
            self._charge_holdings(node, holdings, sign)

    def _charge_job(self, node: NodeState, job: RunningJob, sign: int) -> None:
        for quota, holder in self.quotas_of(job):
            self.quota_usage.add(quota, holder, node.row, sign * self.demand_of(job, quota), job.ends_at)

    def _charge_holdings(self, node: NodeState, holdings: Sequence[Holding], sign: int) -> bool:
        """Count mirrored jobs toward the quotas that cover them, with no known end, and return whether any does.

        Nobody says which cards they have, so they count toward a model only on a node that has no other.
        """
        policy_group = self.policies.policy_group_of(node.spec)
        if not any(ruleset.quotas for ruleset in self.policies.policy_groups[policy_group].rulesets):
            return False
        slots = node.spec.slots
        models = tuple(node.spec.held_by_model(slots, len(slots) * CARD)) if self.policies.has_model_quotas else ()
        charged = False
        for holding in holdings:
            on_one_model = len(models) == 1 and GPU in holding.amounts
            for quota, holder in self.policies.quotas_of_holding(policy_group, holding, models if on_one_model else ()):
                count = 1 if quota.resource else holding.jobs if quota.per_node else holding.first_here
                self.quota_usage.add(quota, holder, node.row, sign * count * quota.demand(holding.amounts), inf)
                charged = True
        return charged

    def _charge_policy_use(self, node: NodeState, metrics: NodeMetrics, sign: int) -> None:
        """Count what a system that lists no jobs has booked under each of the policies that were read from it."""
        if metrics.policy_use:
            for ruleset in self.policies.policy_groups[self.policies.policy_group_of(node.spec)].rulesets:
                if use := metrics.policy_use.get(ruleset.name):
                    for quota in ruleset.quotas:
                        self.quota_usage.add(quota, "", node.row, sign * use.get(quota.resource or JOBS, 0), inf)

    def _note_new_layout(self) -> None:
        self.version += 1
        self.layout_version += 1
        self.release_version += 1
        self.layout.clear()
        self.plans.clear()
        self.fair_share.clear_cache()
        self.pending.wake_all()

    def _note_release(self, node: NodeState) -> None:
        self.pending.freed_rows.add(node.row)
        self.release_version += 1

    def _wake_after_end(self, job: RunningJob) -> None:
        pending = self.pending
        own = pending.of_users([job.user])
        pending.wake(own, SleepReason.RESERVATION)  # With a smaller share, they may now be ahead of the reservation.
        shared_quotas = [(quota, holder) for quota, holder in self.quotas_of(job) if not quota.per_node]
        for quota in pending.binding_quotas.keys() & dict(shared_quotas):
            pending.freed_rows.update(np.flatnonzero(self.covered(pending.binding_quotas.pop(quota).written)).tolist())
        for per, holder in {(quota.per, holder) for quota, holder in shared_quotas}:
            users: Iterable[str] = self.members(holder) if per == Per.GROUP else pending.by_user
            pending.wake(own if per in (Per.USER, Per.USER_ON_MODEL) else pending.of_users(users), SleepReason.QUOTA)

    def _refresh(self, node: NodeState) -> None:
        """Bring a node's row up to date with its jobs and its metrics."""
        unbooked, outside = node.read_outside_use()
        if node.unbooked - unbooked or any(outside.get(name, 0) < lost for name, lost in node.outside.items()):
            self._note_release(node)
        elif unbooked != node.unbooked:
            self.pending.freed_rows.add(node.row)  # A card that turns busy is no longer idle, so less is kept for it.
        node.unbooked = unbooked
        node.outside = outside
        self.parts = write_allocation(self.columns, node, self.parts)
        self.version += 1
        self.columns["version"][node.row] = self.version

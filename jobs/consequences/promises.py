"""Finds what a change does to the jobs that are booked ahead, and which running jobs new maintenance overlaps."""

from collections.abc import Iterator

from django.db.models import Q

from headroom.core.consequences import Consequence
from jobs import rows
from jobs.consequences.comparison import Comparison, titled
from jobs.models import Job
from jobs.scheduler import Fleet, MemoryLedger, promise_changes, promised_row
from nodes.models import Node, Reading
from nodes.records import MaintenanceWindow
from policies.models import Policy


def running_into(node_id: int, window: MaintenanceWindow) -> list[int]:
    """Return the ids of a node's running jobs that may still run when a window begins."""
    jobs = Job.objects.filter(node=node_id, state=Job.State.RUNNING).only("started_at", "start_at", "duration")
    return sorted(job.pk for job in jobs if rows.ends_at(job) > window.starts_at)


def overlapped_jobs(comparison: Comparison) -> Iterator[Consequence]:
    for before, after in comparison.changed_nodes:
        for window in after.maintenance:
            if window not in before.maintenance and (job_ids := running_into(after.id, window)):
                jobs = titled("running job", "running jobs", job_ids)
                yield Consequence("running_jobs", f"This overlaps {jobs} on {after.name}, which it leaves alone.")


def broken_promises(comparison: Comparison) -> Iterator[Consequence]:
    """Play the change on a fleet of its own, and name the bookings that would move and those that could not."""
    change = comparison.change
    changes_nodes = change.deleted_of(Node) or any(before != after for before, after in comparison.changed_nodes)
    changes_policies = any(isinstance(row, Policy) for row in (*change.saved, *change.deleted))
    if not (changes_nodes or changes_policies or change.memberships):
        return
    if not Job.objects.filter(state=Job.State.QUEUED, start_at__isnull=False).exists():
        return
    fleet = _stored_fleet(comparison)
    kept = {job.id for job in fleet.promises.values() if promised_row(fleet, job) is not None}
    fleet.set_policies(comparison.rulesets_after, {**comparison.users_after})
    for node in change.deleted_of(Node):
        if node.pk in fleet.by_id:
            fleet.drop_node(node.pk)
    for _, after in comparison.changed_nodes:
        fleet.set_node(after)
    ledger = MemoryLedger(fleet)
    moved = []
    for promise_change in promise_changes(fleet):
        ledger.change_promise(promise_change)
        if promise_change.job.id in kept and promise_change.node_id != promise_change.job.held_node:
            moved.append(promise_change.job.id)
    if moved:
        jobs = titled("job", "jobs", sorted(moved))
        yield Consequence("moved_bookings", f"This moves the time booked by {jobs} to another node.")
    if broken := [job_id for job_id in kept if promised_row(fleet, fleet.promises[job_id]) is None]:
        jobs = titled("job", "jobs", sorted(broken))
        text = f"This leaves no node for the time booked by {jobs}. Whoever booked it is told at once."
        yield Consequence("broken_bookings", text)


def _stored_fleet(comparison: Comparison) -> Fleet:
    """Return the fleet as it is stored, with the jobs that hold or reserve something."""
    fleet = Fleet(comparison.now)
    fleet.set_policies(comparison.rulesets_before, {**comparison.users_before})
    for node in Node.objects.iterator():
        fleet.set_node(node.spec())
    holding = Q(state=Job.State.RUNNING) | Q(state=Job.State.QUEUED, held_node__isnull=False)
    for job in Job.objects.filter(holding).order_by("pk").values_list(*rows.FIELDS, named=True):
        rows.apply_to_fleet(fleet, job, job.user__username)
    for reading in Reading.objects.defer("reported").iterator():
        if reading.pk in fleet.by_id:
            fleet.set_metrics(reading.pk, reading.metrics())
    return fleet

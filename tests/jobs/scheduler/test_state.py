"""The scheduler's columns are declared, and reading its state does not change it."""

import copy

import pytest

from jobs.scheduler import Decision, Fleet, ResourceRequest, run_cycle
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.filters.room import room_beside_reservations
from jobs.scheduler.reports.fleet_summary import fleet_summary
from jobs.scheduler.reports.node_status import node_status
from nodes.records import NodeSpec
from policies.rules.policy import Ruleset
from tests.support.memory_ledger import SteppedLedger


def request(user, cores, duration=600, **amounts):
    return ResourceRequest(user, (("cpu", 1000 * cores), *amounts.items()), duration=duration)


@pytest.fixture
def ledger():
    """Ann runs on half of a node, Bob has reserved all of it, and Cat's long job is held back for him."""
    fleet = Fleet(1000)
    fleet.set_policies([Ruleset.read({"name": "p", "quotas": [{"per": "user", "resources": {"cpu": 8}}]})], {})
    fleet.set_node(NodeSpec(1, "a", {"cpu": 8000}, {"cpu": 8000}))
    ledger = SteppedLedger(fleet)
    for each in (request("ann", 4), request("bob", 8), request("cat", 2, 9000), request("cat", 2, 9001)):
        ledger.submit(each)
    run_cycle(ledger)
    return ledger


def scheduling_state(fleet):
    pending = fleet.pending
    tables = [{key: array.tolist() for key, array in each.columns._arrays.items()} for each in (fleet, pending)]
    queue = pending.jobs, pending.by_user, pending.freed_rows, pending.binding_quotas, pending.resources
    totals = fleet.fair_share.jobs_by_user, fleet.fair_share.allocated_by_user, fleet.resources, fleet.total
    return copy.deepcopy((tables, queue, repr(totals), fleet.version, fleet.release_version))


@pytest.mark.parametrize("key", ["drainig", ("fre", "cpu"), "free", ("draining", "cpu")])
def test_a_mistyped_column_raises(ledger, key):
    with pytest.raises(KeyError, match="No column is declared"):
        ledger.fleet.columns[key]


def test_a_resource_that_no_node_has_reads_as_zeros_that_cannot_be_written(ledger):
    before = scheduling_state(ledger.fleet)
    column = ledger.fleet.columns["free", "fpga"]
    assert column.tolist() == [0]
    with pytest.raises(ValueError, match="read-only"):
        column[0] = 1
    assert scheduling_state(ledger.fleet) == before


def test_dry_runs_estimates_and_reports_change_nothing_even_when_a_reservation_has_moved(ledger):
    fleet = ledger.fleet
    assert [reservation.at for reservation in BackfillReservations.of(fleet).line] == [1600, 2200]
    fleet.forget(2)
    before = scheduling_state(fleet)
    decisions = [Decision(fleet, each) for each in (request("dan", 2), request("dan", 8), request("eve", 1, fpga=1))]
    decisions += [Decision(fleet, job.request, pending_job=job) for job in fleet.pending.jobs.values()]
    for decision in decisions:
        _ = decision.assignment, decision.reasons, decision.suggestions, decision.warnings, decision.position
    assert decisions[1].estimated_start == 10_000
    fleet_summary(fleet)
    node_status(fleet, fleet.nodes[0].spec)
    room_beside_reservations(fleet, fleet.nodes[0], fleet.policies.subject("dan"), 600)
    assert scheduling_state(fleet) == before
    run_cycle(ledger)
    assert sorted(fleet.running_jobs) == [1, 3, 4]

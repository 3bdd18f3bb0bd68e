"""Decides which jobs start, when and where, on a fleet in memory. It knows no Django and no clock.

Code outside this package imports only the names below, `records` and `reports`. Read `cycle.py` first.

    Fleet           the state: nodes, running and pending jobs, policies
    Decision        whether one request may start now and where, or why not; it changes nothing
    run_cycle       moves the queue on; `admit` takes in one new job; both write to a `Ledger`
    propose_batch   packs many jobs together, and `recheck_batch` confirms that under the ledger's lock
    MemoryLedger    a ledger for simulations; `jobs.ledger` has the one on the database
"""

from jobs.scheduler.backfill.planner import ReservationChange
from jobs.scheduler.batch.search import propose_batch
from jobs.scheduler.batch.simulation import Assignments, recheck_batch
from jobs.scheduler.cycle import (
    AFTER_CHANGE,
    BEFORE_NEW_JOB,
    CLOCK_PASSES,
    MAX_CHANGES,
    admit,
    apply_decision,
    expire_due,
    is_cycle_due,
    run_cycle,
)
from jobs.scheduler.decision import Decision
from jobs.scheduler.extension import (
    delayed_reservation,
    ends_for_promises,
    keeps_promises,
    maintenance_in_the_way,
    too_long,
)
from jobs.scheduler.filters import candidate_nodes, feasibility_of
from jobs.scheduler.idleness import IdleWarning
from jobs.scheduler.impossible import GRACE, jobs_to_mark
from jobs.scheduler.ledger import Ledger, passing_on_protection
from jobs.scheduler.memory_ledger import MemoryLedger, SimulatedJob
from jobs.scheduler.preemption import Victim, preemption_reasons
from jobs.scheduler.pressure import ExcessUse, Points, follow_pressure, pressure_victims
from jobs.scheduler.promises import PromiseChange, promise_changes, promised_row
from jobs.scheduler.records import (
    BY_POLICY,
    DAY,
    FILLS,
    Assignment,
    Holding,
    OriginCounts,
    PendingJob,
    ResourceRequest,
    RunningJob,
    Verdict,
    from_node,
    from_pool,
    per_card,
)
from jobs.scheduler.scoring.workload_profile import LOOK_BACK, MAX_SELECTOR_BYTES
from jobs.scheduler.state import Column, Fleet, Mask, Memo, NodeState, PolicyIndex
from jobs.scheduler.stranding import StrandingMeter

__all__ = [
    "AFTER_CHANGE",
    "BEFORE_NEW_JOB",
    "BY_POLICY",
    "CLOCK_PASSES",
    "DAY",
    "FILLS",
    "GRACE",
    "LOOK_BACK",
    "MAX_CHANGES",
    "MAX_SELECTOR_BYTES",
    "Assignment",
    "Assignments",
    "Column",
    "Decision",
    "ExcessUse",
    "Fleet",
    "Holding",
    "IdleWarning",
    "Ledger",
    "Mask",
    "Memo",
    "MemoryLedger",
    "NodeState",
    "OriginCounts",
    "PendingJob",
    "Points",
    "PolicyIndex",
    "PromiseChange",
    "ReservationChange",
    "ResourceRequest",
    "RunningJob",
    "SimulatedJob",
    "StrandingMeter",
    "Verdict",
    "Victim",
    "admit",
    "apply_decision",
    "candidate_nodes",
    "delayed_reservation",
    "ends_for_promises",
    "expire_due",
    "feasibility_of",
    "follow_pressure",
    "from_node",
    "from_pool",
    "is_cycle_due",
    "jobs_to_mark",
    "keeps_promises",
    "maintenance_in_the_way",
    "passing_on_protection",
    "per_card",
    "preemption_reasons",
    "pressure_victims",
    "promise_changes",
    "promised_row",
    "propose_batch",
    "recheck_batch",
    "run_cycle",
    "too_long",
]

"""Stores samples, pushed or collected: each becomes part of its node's reading, its jobs' use, and history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby

from django.dispatch import Signal

from headroom.common.samples import STALE_AFTER, Sample
from headroom.common.units import CPU, DISK, RAM, Amounts, summed
from headroom.core.database.bulk import batches
from jobs import fleet_cache
from jobs.metering import attribution, balances, job_use, peaks, queries
from jobs.metering.balances import NodeBalance
from jobs.metering.job_use import MeteredJob
from jobs.scheduler import RunningJob, from_node
from nodes import card_use, discovery, history, readings
from nodes.models import Node, NodeUse, Reading
from nodes.records import CardMetrics, NodeSpec

JITTER_PARTS = 1000
"""A change below one such part of capacity is not stored. Every log line would otherwise make the queue plan anew."""
samples_recorded = Signal()
"""This is sent once samples are stored, outside any transaction, with `now`, `points`, `late` and `lending`.

`points` has, by node id, the (Unix time, used) of each sample that became the node's latest `used`, in time order.
`late` has those that arrived after a newer one. `lending` has the ids of the nodes on which a policy lends.
"""


@dataclass(frozen=True)
class NodeReport:
    """A round of collection or a push brought this about one node."""

    samples: Sequence[Sample] = ()
    errors: Mapping[str, str] = field(default_factory=dict)
    """Each kind of source that was tried has the cause of its failure here, or empty text."""


@dataclass(frozen=True)
class _RecordedSample:
    """History and the signal need this much of a sample."""

    at: float
    used: Amounts
    latest: bool
    allocated: Amounts | None
    """This was allocated at the sample's time, if that is too long ago for the ledger to say."""


@dataclass
class _LedgerView:
    """The ledger said this of some nodes, by id, before their samples were stored."""

    balances: dict[int, NodeBalance] = field(default_factory=dict)
    lending: set[int] = field(default_factory=set)
    """These have no balance yet, because the size of their pools depends on the samples."""
    crowded_nodes: dict[int, list[RunningJob]] = field(default_factory=dict)
    """These are the running jobs of the nodes that have too many to track them all."""
    running_jobs: dict[int, dict[int, RunningJob]] = field(default_factory=dict)
    """These are the running jobs, by id, of the nodes whose samples list processes."""


def record(*, reports: Mapping[int, NodeReport], now: datetime) -> None:
    """Store reports, which are given by node id. A node that has been removed meanwhile is skipped."""
    for node_ids in batches(sorted(reports), readings.BATCH):
        record_batch(nodes=list(queries.SAMPLED_NODES.filter(pk__in=node_ids)), reports=reports, now=now)


def record_batch(*, nodes: Sequence[Node], reports: Mapping[int, NodeReport], now: datetime) -> None:
    """Store the reports of these nodes in one transaction. Load the nodes through `queries.SAMPLED_NODES`."""
    by_id = {node.pk: node for node in nodes if hasattr(node, "reading")}
    samples = {pk: sorted(reports[pk].samples, key=lambda sample: sample.at) for pk in by_id}
    described_at = {pk: node.reading.described_at for pk, node in by_id.items()}
    discoveries = discovery.update_nodes(nodes=by_id, samples=samples, described_at=described_at)
    ledger = _read_ledger(samples, now)
    recorded: dict[int, list[_RecordedSample]] = {}
    with readings.editing(discoveries) as edited:
        sampled = {pk: samples[pk] for pk in edited if samples[pk]}
        jobs = job_use.load_jobs(sampled, ledger.crowded_nodes)
        stored = {use.pk: use for use in queries.node_uses(sampled)}
        uses = {pk: stored.get(pk) or NodeUse(node_id=pk) for pk in sampled}
        for pk, reading in list(edited.items()):
            node, found = discoveries[pk]
            error = reading.error
            readings.set_errors(reading, reports[pk].errors)
            if samples[pk]:
                spec = node.spec()
                histograms = uses[pk].histograms
                card_readings = [_attributed(cards, jobs[pk], ledger.running_jobs.get(pk)) for cards in found.readings]
                recorded[pk] = [
                    _apply_sample(reading, spec, jobs[pk], histograms, sample, cards, now)
                    for sample, cards in zip(samples[pk], card_readings, strict=True)
                ]
                reading.peak = peaks.predict(histograms)
                job_use.publish(reading, jobs[pk], now)
            elif reading.error == error:
                del edited[pk]  # Stamping it would have every process load it again for nothing.
        queries.save_use(uses.values())
        queries.save_use(job.use for own in jobs.values() for job in own if job.changed)
        _append_history(recorded, ledger.balances)
    if ledger.lending:
        _append_history(recorded, balances.of_nodes(ledger.lending, now))

    points = {pk: [(sample.at, sample.used) for sample in recorded[pk] if sample.latest] for pk in recorded}
    late = {
        pk: [(sample.at, sample.used) for sample in recorded[pk] if sample.used and not sample.latest]
        for pk in recorded
    }
    if points := {pk: new for pk, new in points.items() if new or late[pk]}:
        samples_recorded.send_robust(None, points=points, late=late, lending=ledger.lending, now=now)


def _read_ledger(samples: Mapping[int, Sequence[Sample]], now: datetime) -> _LedgerView:
    ledger = _LedgerView()
    with fleet_cache.reading(now) as fleet:
        for pk in samples:
            if (node_state := fleet.by_id.get(pk)) is None:
                continue
            if fleet.lendings_on(node_state):
                ledger.lending.add(pk)
            else:
                ledger.balances[pk] = balances.of_node(fleet, node_state)
            if any(card.processes for sample in samples[pk] for card in sample.cards):
                ledger.running_jobs[pk] = dict(node_state.running_jobs)
            if len(node_state.running_jobs) > job_use.MAX_TRACKED_JOBS:
                ledger.crowded_nodes[pk] = list(node_state.running_jobs.values())
    return ledger


def _attributed(
    cards: Mapping[int, CardMetrics], jobs: Sequence[MeteredJob], running: Mapping[int, RunningJob] | None
) -> Mapping[int, CardMetrics]:
    """Return a sample's cards with their processes' jobs. Nobody is accused if a card's holder has ended since."""
    if running is None or not cards:
        return cards
    at = max(card.at for card in cards.values())
    if any(job.slots and job.ran_at(at) and job.id not in running for job in jobs):
        return cards
    return attribution.attribute(cards, [job for job in running.values() if job.started_at <= at])


def _apply_sample(
    reading: Reading,
    spec: NodeSpec,
    jobs: Sequence[MeteredJob],
    histograms: peaks.Histograms,
    sample: Sample,
    cards: Mapping[int, CardMetrics],
    now: datetime,
) -> _RecordedSample:
    at = sample.at
    latest = bool(sample.used) and at >= reading.reported_at
    cards_are_latest = all(at >= card["at"] for card in reading.cards.values())
    gaps = {int(slot) for slot, card in reading.cards.items() if card["at"] < at - STALE_AFTER}
    readings.apply_sample(reading, spec, at=at, used=sample.used, cards=cards)
    if sample.capacity or sample.cards:
        reading.described_at = max(reading.described_at, at)

    own = {slot: card.util for slot, card in cards.items() if card.util is not None}
    utils = readings.utilization(reading) if cards_are_latest else own
    present = [job for job in jobs if job.ran_at(at)]
    # What a card measured before a job started is its last holder's doing.
    fresh = {
        job for job in present if all(reading.cards.get(str(slot), {}).get("at", 0) >= job.start for slot in job.slots)
    }
    left_out = {slot: card_use.read(reading.cards[str(slot)]) for slot in utils.keys() - cards.keys()}
    all_cards = {**left_out, **cards}
    memory_shares = job_use.card_shares(present, all_cards, attribution.by_memory)
    work_shares = job_use.card_shares(present, all_cards, attribution.by_utilization)
    for job in jobs:
        if job.end is None or at < job.end:
            gpu = job_use.gpu_use(work_shares.get(job.id, {}), utils) if cards and job in fresh else {}
            job.add_measurement(at, sample.jobs.get(job.id, {}) | gpu)
    for job in fresh:
        # A job that has a process on a busy card may be the one that keeps it busy.
        shares = memory_shares.get(job.id, {})
        seen = {slot: utils[slot] if share else 0 for slot, share in shares.items() if slot in utils}
        if job.slots and cards_are_latest:
            job.update_idleness(at, seen, after_gap=not gaps.isdisjoint(job.slots))
        else:
            job.note_late_use(at, seen)
    if cards:
        job_use.record_gpu_memory_peaks(present, cards, memory_shares)
    _record_outside_use(reading, spec, sample, present)

    lent_jobs = [job for job in jobs if job.lent and (job.id in sample.jobs or job.ran_at(at))]
    lent = summed(job.counted_at(at) | sample.jobs.get(job.id, {}) for job in lent_jobs)
    peaks.observe(histograms, at, {name: max(0, amount - lent.get(name, 0)) for name, amount in sample.used.items()})

    old = at < now.timestamp() - STALE_AFTER and not spec.mirrored
    used = sample.used | (readings.gpu_use(spec, utils) if cards else {})
    allocated = summed(from_node(job.resources, job.tier) for job in present) if old else None
    return _RecordedSample(at, used, latest, allocated)


def _append_history(recorded: Mapping[int, list[_RecordedSample]], by_node: Mapping[int, NodeBalance]) -> None:
    entries = []
    for pk, balance in by_node.items():
        for at, together in groupby(recorded.get(pk, ()), key=lambda sample: sample.at):
            parts = list(together)  # History has one row for a time.
            allocated = parts[0].allocated
            past = balance if allocated is None else balance._replace(allocated=allocated, pools={})
            used = {name: amount for part in parts for name, amount in part.used.items()}
            entries.append(history.HistoryEntry(pk, at, past.figures(used)))
    history.append(entries=entries)


def _record_outside_use(reading: Reading, spec: NodeSpec, sample: Sample, jobs: Sequence[MeteredJob]) -> None:
    """Update the use that no job booked, for each resource that the sample is the newest to measure.

    `jobs` are those that ran at the sample's time. Each accounts for the smaller of its use and its request, and for
    its request if it was not measured.
    """
    uses = [(job.resources, job.used_at(sample.at) | sample.jobs.get(job.id, {})) for job in jobs]
    for name in sample.used.keys() & {CPU, RAM, DISK}:
        before = reading.outside.get(name)
        if before and sample.at < before["at"]:
            continue
        booked = sum(min(request[name], used.get(name, request[name])) for request, used in uses if name in request)
        amount = max(0, sample.used[name] - booked)
        if before and abs(amount - before["amount"]) * JITTER_PARTS < spec.capacity.get(name, 0):
            amount = before["amount"]
        reading.outside[name] = {"at": sample.at, "amount": amount}

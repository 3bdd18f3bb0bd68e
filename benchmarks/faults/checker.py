"""Judges a run from the database and from what the clients were told. It imports nothing of Headroom's."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.faults import change_log, journal
from benchmarks.faults.journal import TICK, Row, Told
from benchmarks.faults.replay import LIVE, Replay, ends_at, total

ON_TIME = 2
"""A promise is kept on time if its job starts within this many seconds. The queue's clock ticks once a second."""


@dataclass
class Findings:
    faults: list[str]
    checked: Counter[str]
    promises: Counter[str]
    """This counts the jobs that were booked ahead, by what became of them."""


def check(database: Any, told: Told) -> Findings:
    """Nothing may be writing meanwhile."""
    entries = list(journal.read(database))
    replay = Replay(told)
    faults = [fault for source, row in entries for fault in replay.play(source, row)]
    stored = dict(database.execute("SELECT id, state FROM jobs_job").fetchall())
    faults += _own_jobs(replay, stored, told)
    faults += _bookings(replay, told, until=entries[-1][1]["at"])
    faults += _mirrored_jobs(replay, stored, told)
    faults += change_log.faults(database, entries, told, replay.checked)
    for node_id, amounts in database.execute("SELECT node_id, CAST(amounts AS text) FROM jobs_allocation").fetchall():
        if Counter(json.loads(amounts)) != total(job for job in replay.running.values() if job["node_id"] == node_id):
            faults.append(f"The ledger of node {node_id} differs from its running jobs.")
    booked = [rows for rows in replay.history.values() if rows and rows[0]["start_at"] and rows[0]["state"] in LIVE]
    windows = {window["reason"] for _, row in entries for window in row.get("maintenance", ())}
    replay.checked.update({"dated bookings": len(booked), "maintenance windows": len(windows)})
    starts = (next((row for row in rows if row["started_at"]), None) for rows in replay.history.values())
    admissions = [row for row in starts if row and not (row["start_at"] or row["origin_id"])]
    return Findings(faults, replay.checked, Counter(_outcome(rows, admissions) for rows in booked))


def _own_jobs(replay: Replay, stored: dict[int, str], told: Told) -> Iterator[str]:
    accepted: defaultdict[str, list[int]] = defaultdict(list)
    for job_id, (first, *_) in replay.history.items():
        if first["state"] in LIVE and not first["origin_id"]:
            accepted[first["name"]].append(job_id)
    for name, job_id, state in told.jobs:
        replay.checked["acknowledgements"] += 1
        states = [row["state"] for row in replay.history.get(job_id, ())]
        if state not in states or stored.get(job_id) != states[-1]:
            yield f"Job {job_id} was acknowledged as {state}, and that is lost."
        elif job_id not in accepted[name]:
            yield f"{name} was acknowledged as job {job_id}, which is another."
    yield from (f"{name} was accepted twice, as {ids}." for name, ids in accepted.items() if len(ids) > 1)


def _bookings(replay: Replay, told: Told, until: float) -> Iterator[str]:
    for job_id, start_at, duration in told.bookings:
        rows = replay.history.get(job_id, ())
        keeps_its_time = all(abs((row["start_at"] or 0) - start_at) < TICK for row in rows)
        if not keeps_its_time or duration not in (row["duration"] for row in rows):
            yield f"Job {job_id} was acknowledged as booked for {duration} s from {start_at:.3f}, and that is lost."
    for job_id, (*_, last) in replay.history.items():
        if last["state"] == "queued" and last["start_at"] and ends_at(last) < until - ON_TIME:
            yield f"Job {job_id} still waits, though the time that it booked is over."


def _mirrored_jobs(replay: Replay, stored: dict[int, str], told: Told) -> Iterator[str]:
    """Compare each job with each report as of its answer, and the stored job with its last report."""
    copies: defaultdict[str, list[int]] = defaultdict(list)
    for job_id, (first, *_) in replay.history.items():
        if first["origin_id"]:
            copies[first["origin_id"]].append(job_id)
    last: dict[str, str] = {}
    for at, states in told.reports:
        last |= states
        for origin_id, state in states.items():
            rows = [row for job_id in copies[origin_id] for row in replay.history[job_id] if row["at"] <= at + TICK]
            if (found := rows[-1]["state"] if rows else "missing") != state:
                yield f"Slurm's job {origin_id} was {found} when its report as {state} was acknowledged."
    for origin_id, ids in copies.items():
        state = last.get(origin_id, "nothing")
        if len(ids) > 1:
            yield f"Slurm's job {origin_id} was mirrored twice, as {ids}."
        elif ids and (found := stored.get(ids[0], "missing")) != state:
            yield f"Slurm's job {origin_id} is {found}, and was last reported as {state}."
    replay.checked.update({"cluster reports": len(told.reports), "mirrored jobs": len(last)})


def _outcome(rows: list[Row], admissions: list[Row]) -> str:
    """Say what became of a promise. Headroom flags one as at risk when a resize, a quota or a window breaks it.

    Clients never pause, and a due booking goes before their jobs. So the queue stood still unless one of `admissions`
    went first, though it was decided after the booking's time. Other writes, such as a resize, do not move the queue.
    """
    decided = next((row for row in rows if row["state"] != "queued"), None)
    if decided is None:
        return "still ahead"
    on_time = decided["at"] - decided["start_at"] <= ON_TIME
    if decided["state"] == "cancelled" and on_time:
        return "cancelled first"
    if decided["state"] == "running" and on_time:
        return f"kept within {ON_TIME} s"
    what = "started late" if decided["state"] == "running" else "never started"
    if any(row["impossible_since"] for row in rows):
        return f"{what} (flagged as at risk)"
    passed_over = any(decided["start_at"] <= row["started_at"] and row["at"] < decided["at"] for row in admissions)
    return f"{what} ({'passed over' if passed_over else 'the queue stood still'})"

"""Each check of `python -m benchmarks.faults` is shown a history that is wrong in just that way."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from benchmarks.faults import checker, journal

HOUR = 3600
NODE = {"state": "open", "labels": {}, "maintenance": []}
QUOTA = {"quotas": [{"resources": {"cpu": 6}}]}


class History:
    """Two nodes of 4 CPUs, a mirrored one and a quota of 6, with a waiting job, a booking and a job of Slurm's."""

    def __init__(self, database):
        self.database = database
        self.now = int(time.time())
        self.told = journal.Told()
        others = {
            "jobs_allocation": ["node_id", "amounts"],
            "changes_change": ["kind", "name", "action", "before", "after"],
        }
        for table, columns in (journal.WATCHED | others).items():
            declared = ("id INTEGER PRIMARY KEY" if name == "id" else f'"{name}"' for name in columns)
            database.execute(f"CREATE TABLE {table} ({', '.join(declared)})")
        journal.install(database, sqlite=True)
        for name, sources in (("a", []), ("b", []), ("hpc", [{"kind": "slurm"}])):
            self.add("nodes_node", name=name, declared={"cpu": 4000}, sources=sources, **NODE)
            self.log(name, None, NODE)
        self.add("policies_policy", name="quota", document=QUOTA)
        self.add("changes_change", kind="policy", name="quota", action="added", after=QUOTA)
        self.job(name="key", state="queued")
        self.job(name="ahead", state="queued", cpu=2, held_node=1, start_at=HOUR, duration=HOUR)
        self.job(origin_id="7", state="running")
        self.told.jobs += [("key", 1, "queued"), ("ahead", 2, "queued")]
        self.told.bookings.append((2, self.now + HOUR, HOUR))
        self.report({"7": "running"})

    def stored(self, name, value):
        if name in journal.JOB_TIMES:
            return str(datetime.fromtimestamp(self.now + value, UTC).replace(tzinfo=None))
        return json.dumps(value) if isinstance(value, dict | list) else value

    def add(self, table, **row):
        columns = ", ".join(f'"{name}"' for name in row)
        values = [self.stored(*item) for item in row.items()]
        self.database.execute(f"INSERT INTO {table} ({columns}) VALUES ({', '.join('?' * len(row))})", values)

    def change(self, table, key, **row):
        columns = ", ".join(f"{name} = ?" for name in row)
        values = [self.stored(*item) for item in row.items()]
        self.database.execute(f"UPDATE {table} SET {columns} WHERE rowid = {key}", values)

    def job(self, cpu=1, **row):
        self.add("jobs_job", **{"user_id": 1, "resources": {"cpu": 1000 * cpu}, "slots": []} | row)

    def start(self, **row):
        self.job(**{"name": "new", "state": "running", "node_id": 1, "started_at": 0, "duration": 60} | row)

    def book(self, **row):
        self.job(**{"name": "new", "state": "queued", "held_node": 1, "start_at": HOUR, "duration": 60} | row)

    def edit(self, key, **row):
        self.change("jobs_job", key, **row)

    def log(self, name, before, after):
        sides = {"before": before, "after": after}
        sides = {side: state and state | {"capacity": {"cpu": 4}} for side, state in sides.items()}
        self.add("changes_change", kind="node", name=name, action="changed", **sides)

    def close_node(self, start, end):
        windows = [{"starts_at": self.now + start, "ends_at": self.now + end, "reason": "driver"}]
        self.change("nodes_node", 1, maintenance=windows)
        self.log("a", NODE, NODE | {"maintenance": windows})

    def report(self, states):
        self.told.reports.append((time.time(), states))
        time.sleep(3 * journal.TICK)

    def sql(self, statement):
        self.database.execute(statement)

    def check(self):
        return checker.check(self.database, self.told)


@pytest.fixture
def history():
    with closing(sqlite3.connect(":memory:")) as database:
        yield History(database)


def start_a_booking_beside(past, **other):
    past.book(name="due", start_at=0, cpu=2)
    past.start(**other)
    past.edit(4, state="running", node_id=1, started_at=0)


DAMAGE = {
    "Job 1 was acknowledged as queued, and that is lost": lambda past: past.sql("DELETE FROM jobs_job WHERE id = 1"),
    "key was accepted twice, as [1, 4]": lambda past: past.job(name="key", state="queued"),
    "from expired to queued": lambda past: (past.edit(1, state="expired"), past.edit(1, state="queued")),
    "ledger of node 1 differs": lambda past: past.add("jobs_allocation", node_id=1, amounts={"cpu": 1}),
    "Job 2 was acknowledged as queued, and that is lost": lambda past: past.sql("DELETE FROM jobs_job WHERE id = 2"),
    "ahead was accepted twice, as [2, 4]": lambda past: past.book(name="ahead"),
    "Job 2 was acknowledged as booked for 3600 s": lambda past: past.edit(2, start_at=2 * HOUR),
    "Job 2 was acknowledged as booked for 9 s": lambda past: past.told.bookings.append((2, past.now + HOUR, 9)),
    "Job 4 still waits": lambda past: past.book(start_at=-HOUR),
    "Job 2 started before its time": lambda past: past.edit(2, state="running", node_id=1, started_at=HOUR),
    "Job 4 was admitted past its node's cpu": lambda past: start_a_booking_beside(past, cpu=3, user_id=2),
    "Job 4 was admitted past its user's cpu": lambda past: start_a_booking_beside(past, cpu=4, node_id=2),
    "Job 4 was booked past its node's cpu": lambda past: past.book(cpu=3, user_id=2),
    "Job 4 was booked past its user's cpu": lambda past: past.book(cpu=4, held_node=2),
    "Job 4 was admitted into the maintenance of a": lambda past: (past.close_node(30, 90), past.start()),
    "Job 5 was admitted into the maintenance of a": lambda past: (
        past.close_node(9 * HOUR, 10 * HOUR),
        past.start(name="short"),
        past.start(duration=None),
    ),
    "Job 4 was booked into the maintenance of a": lambda past: (past.close_node(HOUR, 2 * HOUR), past.book()),
    "Job 4 was extended into the maintenance of a": lambda past: (
        past.close_node(90, 120),
        past.start(),
        past.edit(4, duration=100),
    ),
    "Job 4 was given the mirrored node hpc": lambda past: past.start(node_id=3),
    "Job 2 was given the mirrored node hpc": lambda past: past.edit(2, held_node=3),
    "job 8 was missing when its report as queued": lambda past: past.report({"8": "queued"}),
    "job 7 was running when its report as finished": lambda past: (
        past.report({"7": "finished"}),
        past.edit(3, state="finished"),
    ),
    "job 7 is missing, and was last reported as running": lambda past: past.sql("DELETE FROM jobs_job WHERE id = 3"),
    "job 7 is finished, and was last reported as running": lambda past: past.edit(3, state="finished"),
    "job 7 was mirrored twice, as [3, 4]": lambda past: past.job(origin_id="7", state="running"),
    "job 9 is running, and was last reported as nothing": lambda past: past.job(origin_id="9", state="running"),
    "a was changed with no entry": lambda past: past.change("nodes_node", 1, declared={"cpu": 5000}),
    "quota was changed with no entry": lambda past: past.change("policies_policy", 1, document=QUOTA | {"mode": "off"}),
    "an entry with no change: a": lambda past: past.log("a", NODE, NODE | {"state": "draining"}),
    "Change 1.0-5 of quota was acknowledged": lambda past: past.told.changes.append(("quota", "1.0-5")),
    "Change driver of a was acknowledged": lambda past: (
        past.close_node(30, 90),
        past.told.changes.append(("a", "driver")),
        past.told.removals.append(("a", "driver")),
    ),
}


@pytest.mark.parametrize("fault", DAMAGE)
def test_the_checker_finds_just_the_damage_that_was_done(history, fault):
    assert history.check().faults == []
    DAMAGE[fault](history)
    (found,) = history.check().faults
    assert fault in found


def test_a_promise_that_is_late_or_broken_is_counted_and_is_no_fault(history):
    history.book(name="due", start_at=0)
    history.edit(4, state="running", node_id=1, started_at=0)
    history.sql(f"UPDATE journal SET at = {history.now + 1} WHERE number = (SELECT max(number) FROM journal)")
    history.book(name="late", start_at=-30)
    history.edit(5, state="running", node_id=1, started_at=-30)
    history.book(name="broken", start_at=-90)
    history.edit(6, impossible_since=-95)
    history.edit(6, state="expired")
    history.book(name="missed", start_at=-200)
    history.start(name="ahead of it", started_at=-199, node_id=2)
    history.sql(f"UPDATE journal SET at = {history.now - 28.5} WHERE number = (SELECT max(number) FROM journal)")
    history.edit(8, state="finished")
    history.edit(7, state="expired")
    history.edit(2, state="cancelled")
    found = history.check()
    assert found.faults == []
    assert found.promises == {
        "kept within 2 s": 1,
        "started late (the queue stood still)": 1,
        "never started (passed over)": 1,
        "never started (flagged as at risk)": 1,
        "cancelled first": 1,
    }

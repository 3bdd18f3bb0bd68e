"""The two records that a run is judged by: what the database did, and what the clients were told.

Triggers copy each change of a job, a node or a policy into a journal, inside the transaction that makes it. Each entry
has the time by the database's clock, so no time that Headroom reports has to be believed.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

JOB_TIMES = ["start_at", "started_at", "impossible_since"]
JOB_COLUMNS = ["id", "name", "state", "user_id", "node_id", "held_node", "resources", "slots", "duration", "origin_id"]
WATCHED = {
    "jobs_job": JOB_COLUMNS + JOB_TIMES,
    "nodes_node": ["id", "name", "state", "declared", "labels", "sources", "maintenance"],
    "policies_policy": ["name", "document"],
}
JSON_COLUMNS = {"resources", "slots", "declared", "labels", "sources", "maintenance", "document"}
TICK = 0.002
"""Times that differ by less than this many seconds are the same, since SQLite's clock counts milliseconds."""

Row = dict[str, Any]


@dataclass
class Told:
    """This holds what Headroom has acknowledged. Times are seconds since 1970."""

    jobs: list[tuple[str, int, str]] = field(default_factory=list)
    """Each has the job's name, which is also its idempotency key, its id and its state."""
    bookings: list[tuple[int, float, int]] = field(default_factory=list)
    """Each has the id of a job that was booked ahead or extended, the start that was asked for, and its duration."""
    changes: list[tuple[str, str]] = field(default_factory=list)
    """Each has the name of a node or a policy, and the word that only this change wrote into it."""
    removals: list[tuple[str, str]] = field(default_factory=list)
    """Each has the name of a node, and the reason of a maintenance window that was removed from it."""
    reports: list[tuple[float, dict[str, str]]] = field(default_factory=list)
    """Each has the time of the answer to a cluster's report, and the state of each of its jobs by Slurm's id."""


def install(database: Any, *, sqlite: bool) -> None:
    key = "INTEGER PRIMARY KEY" if sqlite else "bigserial PRIMARY KEY"
    clock = "(julianday('now') - 2440587.5) * 86400" if sqlite else "extract(epoch FROM clock_timestamp())"
    database.execute(f"CREATE TABLE journal (number {key}, at double precision, source text, row text)")
    for table, columns in WATCHED.items():
        values = {name: f"json(NEW.{name})" if sqlite and name in JSON_COLUMNS else f"NEW.{name}" for name in columns}
        pairs = ", ".join(f"'{name}', {value}" for name, value in values.items())
        row = f"json_{'' if sqlite else 'build_'}object({pairs})"
        note = f"INSERT INTO journal (at, source, row) VALUES ({clock}, '{table}', {row});"
        if sqlite:
            for event in ("INSERT", "UPDATE"):
                database.execute(f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN {note} END")
        else:
            body = f"BEGIN {note} RETURN NULL; END"
            database.execute(f"CREATE FUNCTION note_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
            when = f"AFTER INSERT OR UPDATE ON {table} FOR EACH ROW"
            database.execute(f"CREATE TRIGGER journal {when} EXECUTE FUNCTION note_{table}()")


def read(database: Any) -> Iterator[tuple[str, Row]]:
    """Yield each entry's table and row, in order. The row gains `at`, and its times become seconds since 1970."""
    for at, source, text in database.execute("SELECT at, source, row FROM journal ORDER BY number").fetchall():
        row = json.loads(text)
        yield source, row | {"at": at} | {name: _seconds(row[name]) for name in JOB_TIMES if row.get(name)}


def _seconds(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()

"""Holds the fleet-wide lock, and the counters by which each process learns what has changed.

Advancing a counter locks its row until the transaction ends, so rows stamped with its value become visible in the
order of their stamps. A reader that has seen value N needs only the rows stamped above N.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.db import connection, transaction

FLEET = "fleet"
"""Taking the fleet lock advances this. Jobs are stamped with it."""
NODES = "nodes"
REMOVALS = "removals"
RULES = "rules"
"""A change to policies, or to who belongs to which group, advances this."""
MIRRORS = "mirrors"
"""This is advanced when the jobs that other systems run have changed."""
CLOCK = "clock"
"""This is advanced when stored times follow a step of the system clock. A copy of the fleet is then loaded anew."""
READINGS = "readings"
"""This is the one counter that is advanced without the fleet lock. Never take that lock after advancing it."""


def advance(name: str) -> int:
    """Raise a counter inside the caller's transaction, and return its new value."""
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO nodes_counter (name, value) VALUES (%s, 1)"
            " ON CONFLICT (name) DO UPDATE SET value = nodes_counter.value + 1 RETURNING value",
            [name],
        )
        transaction.on_commit(_committed)
        return cursor.fetchall()[0][0]


def _committed() -> None:
    """Do nothing. As a commit hook, this marks a transaction that has advanced a counter."""


def is_uncommitted(hook: Callable[[], None] = _committed) -> bool:
    """Return whether this thread's transaction still holds a commit hook, by default the one that `advance` adds.

    Django drops a hook when its transaction or savepoint is rolled back.
    """
    return any(callback is hook for _, callback, _ in connection.run_on_commit)


def current() -> dict[str, int]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT name, value FROM nodes_counter")
        return dict.fromkeys((FLEET, NODES, REMOVALS, RULES, MIRRORS, CLOCK, READINGS), 0) | dict(cursor.fetchall())


@contextmanager
def fleet_lock() -> Iterator[int]:
    """Open one transaction, which no other admission, release, or change of capacity or policy overlaps."""
    with transaction.atomic():
        yield advance(FLEET)

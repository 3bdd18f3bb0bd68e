"""A small version of `python -m benchmarks.faults`."""

import pytest

from benchmarks.faults.run import run
from tests.support.databases import POSTGRESQL_URL


@pytest.mark.slow
def test_killing_every_part_loses_nothing_and_overbooks_nothing():
    report = run(operations=800, kill_every=100 if POSTGRESQL_URL else 200, embedded=not POSTGRESQL_URL)
    assert report.faults == []
    assert set(report.kills) >= ({"web", "worker", "PostgreSQL", "Redis"} if POSTGRESQL_URL else {"web", "worker"})
    assert report.checked["admissions"] > 50
    assert min(report.checked[name] for name in ("dated bookings", "maintenance windows", "mirrored jobs")) > 0


@pytest.mark.skipif(not POSTGRESQL_URL, reason="SQLite has one writer even without the lock")
def test_the_checker_fails_when_the_lock_is_taken_out():
    # A race takes some luck, so it gets up to five runs to happen in.
    reports = (run(operations=800, kill_every=800, seed=seed, unlocked=True) for seed in range(5))
    assert any("admitted past" in fault for report in reports for fault in report.faults)

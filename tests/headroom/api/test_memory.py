"""What clients send cannot make a process or the database grow without bound."""

import gc
import tracemalloc

import pytest
from django.utils import timezone

from headroom.core.caches import cache_short_texts
from jobs import fleet_cache
from jobs.metering import usage
from jobs.models import Job
from jobs.scheduler.state import memo
from tests.support.api_driver import codes, complaints

KIB = 1024


def selector(number, *, keys=2, values=256, length=15):
    return {f"k{key}": [f"{number}-{key}-{value}".ljust(length, "x") for value in range(values)] for key in range(keys)}


def memory_kept_by(action):
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def test_a_selector_is_limited_in_sum(driver):
    driver.node(cpu=8)
    assert codes(driver.check(cpu=1, labels=selector(0))) == {"no_matching_node"}
    assert "512 values" in complaints(driver.submit(cpu=1, labels=selector(0, keys=3, length=1)))["labels"]
    assert "8,192 bytes" in complaints(driver.submit(cpu=1, labels=selector(0, length=16)))["labels"]
    assert not Job.objects.exists()


@pytest.mark.slow
def test_large_selectors_leave_little_in_memory(driver, monkeypatch):
    monkeypatch.setattr(memo, "MAX_KEY_BYTES", 128 * KIB)
    driver.node(cpu=8, labels={"k0": "a"})
    driver.submit(cpu=1, labels=selector(0))
    kept, _ = memory_kept_by(lambda: [driver.submit(cpu=1, labels=selector(n)).status_code for n in range(1, 25)])
    assert kept < 600 * KIB  # One selector takes about 55 KiB.


@pytest.mark.slow
def test_stored_jobs_past_the_limit_open_and_only_a_waiting_one_is_loaded(driver):
    driver.node(cpu=1, labels={"k0": "a"})
    driver.start(cpu=1)
    waiting = driver.enqueue(cpu=1)
    refused = driver.submit(cpu=2).json()
    huge = selector(0, keys=32, length=250)
    Job.objects.filter(pk=refused["id"]).update(labels=huge)
    Job.objects.filter(pk=waiting["id"]).update(labels={"k0": ["a", *selector(0, length=40)["k0"]]})

    def load():
        fleet_cache.FLEET_CACHE.seen = None
        with fleet_cache.reading(timezone.now()) as fleet:
            assert len(dict(fleet.pending.jobs[waiting["id"]].request.labels)["k0"]) == 257

    assert memory_kept_by(load)[1] < 1024 * KIB
    assert driver.job(refused)["labels"] == huge


def test_only_each_users_latest_refusals_are_kept(driver, monkeypatch):
    monkeypatch.setattr(usage, "KEPT_PER_USER", 2)
    monkeypatch.setattr(usage, "BATCH", 2)
    driver.node(cpu=1)
    finished = driver.finish(driver.start(cpu=1))["id"]
    bobs = [driver.submit(cpu=2, user="bob").json()["id"] for _ in range(2)]
    anns = [driver.submit(cpu=2).json()["id"] for _ in range(7)]
    usage.delete_oldest_refusals()
    assert sorted(Job.objects.values_list("pk", flat=True)) == [finished, *bobs, *anns[-2:]]


def test_a_long_text_is_not_cached():
    calls = []
    note = cache_short_texts(10)(calls.append)
    for text in ("short", "x" * 999) * 2:
        note(text)
    assert list(map(len, calls)) == [5, 999, 999]

"""Samples and heartbeats are most of a site's requests, so the work that each does is held here."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.db import connection
from django.db.models.sql.compiler import SQLCompiler
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from headroom.common.samples import CardSample, Sample
from headroom.common.units import GIB
from headroom.core.errors import Invalid
from jobs import fleet_cache, leases, lifecycle, polling
from jobs.lookups import find_job
from jobs.metering import job_use, pushes, recording
from jobs.models import Job, JobUse
from jobs.scheduler.state.fleet import Fleet
from nodes import generations
from nodes.models import HistoryRow
from tests.support.api_driver import ok
from tests.support.metering import reading
from tests.support.programs import eventually

CARDS = [{"index": index, "uuid": f"GPU-{index}", "util": 0.5, "memory": 0} for index in range(2)]


@pytest.fixture
def statements(monkeypatch):
    """Collects the statements of a block, without those that begin and end transactions. None may be built anew."""

    @contextmanager
    def collect():
        found = []
        with monkeypatch.context() as patch, CaptureQueriesContext(connection) as captured:
            patch.setattr(SQLCompiler, "pre_sql_setup", lambda self, **_: pytest.fail(f"Built: {self.query.model}"))
            yield found
        found += [query["sql"] for query in captured if "SAVEPOINT" not in query["sql"]]

    return collect


@pytest.fixture
def job(driver):
    driver.node(cpu=8, ram=64, gpu=2)
    return driver.start(cpu=2, gpu=1, lease=60)


def test_a_heartbeat_reads_the_token_and_the_job_and_writes_the_lease(driver, job, statements):
    ok(driver.act(job, "heartbeat"))
    with statements() as found:
        ok(driver.act(job, "heartbeat"))
    assert len(found) == 3


def test_a_heartbeat_with_use_answers_with_it_and_does_not_read_the_job_again(driver, job, statements):
    ok(driver.act(job, "heartbeat", used={"cpu": 1}))
    driver.wait(15)
    with statements() as found:
        reply = ok(driver.act(job, "heartbeat", used={"cpu": 1.5}))
    assert (reply["used"], reply["peak"]) == ({"cpu": 1.5}, {"cpu": 1.5})
    assert len(found) <= 8


def test_a_running_job_is_answered_without_the_snapshot_and_knows_its_cards(driver, job, monkeypatch):
    driver.sample(cards=CARDS)
    driver.sample(cards=[CARDS[0] | {"index": 1}, CARDS[1] | {"index": 0}])
    monkeypatch.setattr(fleet_cache.FLEET_CACHE, "sync", lambda *_: pytest.fail("It read the snapshot."))
    for reply in (ok(driver.act(job, "heartbeat")), driver.job(job)):
        assert (reply["cards"], reply["card_uuids"]) == ([1], ["GPU-0"])


def test_a_sample_takes_few_statements_and_one_transaction(driver, job, statements, monkeypatch):
    for _ in range(3):
        driver.sample(used={"cpu": 1, "ram": 2}, cards=CARDS, jobs={job["id"]: {"cpu": 1}})
        driver.traveller.shift(15)
    with statements() as found:
        driver.sample(used={"cpu": 1, "ram": 2}, cards=CARDS, jobs={job["id"]: {"cpu": 1}})
    assert len(found) <= 13

    stored = reading().at, HistoryRow.objects.count()
    driver.traveller.shift(15)
    monkeypatch.setattr(recording.history, "append", lambda entries: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        driver.sample(used={"cpu": 1})
    assert (reading().at, HistoryRow.objects.count()) == stored


@pytest.mark.slow
def test_the_jobs_that_ended_on_a_node_long_ago_cost_its_sample_nothing(driver, job):
    if connection.vendor != "sqlite":
        pytest.skip("Only SQLite counts its steps.")

    def steps_of_a_sample():
        steps = []
        driver.traveller.shift(15)
        connection.connection.set_progress_handler(lambda: steps.append(1), 100)
        driver.sample(used={"cpu": 1})
        connection.connection.set_progress_handler(None, 0)
        return len(steps)

    steps_of_a_sample()
    before = steps_of_a_sample()
    running, long_ago = Job.objects.get(), timezone.now() - timedelta(days=1)
    times = dict.fromkeys(("submitted_at", "started_at", "ended_at"), long_ago)
    ended = {"user": running.user, "node": running.node, "state": "finished", "revision": 0} | times
    Job.objects.bulk_create(Job(**ended) for _ in range(1000))
    assert steps_of_a_sample() < before + 10


def test_naming_a_nodes_cards_keeps_the_fleets_plans_but_losing_a_card_does_not(driver, job, monkeypatch):
    rearranged = []
    original = Fleet.set_node
    monkeypatch.setattr(Fleet, "set_node", lambda fleet, spec: (rearranged.append(spec.name), original(fleet, spec)))
    driver.sample(cards=CARDS)
    assert driver.start(cpu=1, gpu=1)["card_uuids"] == ["GPU-1"]
    assert rearranged == []
    driver.sample(capacity={"gpu": 1}, cards=CARDS[:1])
    driver.check(cpu=1)
    assert rearranged == ["a"]


def test_a_node_that_is_read_twice_is_taken_in_once(driver, job):
    with fleet_cache.reading(timezone.now()) as fleet:
        before = fleet.version
    fleet_cache.FLEET_CACHE.seen[generations.NODES] -= 1
    with fleet_cache.reading(timezone.now()) as fleet:
        assert fleet.version == before


@pytest.mark.slow
@pytest.mark.parametrize("bad", [False, True], ids=["all good", "one refused"])
def test_samples_that_wait_are_stored_together_and_a_bad_one_costs_no_other(transactional_db, driver, monkeypatch, bad):
    for name in "abc":
        driver.node(name, cpu=8)
    batches, now = [], timezone.now()
    store = pushes.record_batch
    monkeypatch.setattr(pushes, "record_batch", lambda **given: (store(**given), batches.append(len(given["nodes"]))))

    def push(name):
        cards = (CardSample(index=5),) if bad and name == "b" else ()
        with closing(connection):
            sample = Sample(now.timestamp(), {"cpu": 2000}, cards=cards)
            pushes.record_samples(node=pushes.find_node(name), samples=[sample], now=now)

    with ThreadPoolExecutor(3) as pool, pushes.PUSHES._lock:
        outcomes = [pool.submit(push, name) for name in "abc"]
        eventually(lambda: len(pushes.PUSHES._queue) == 3)
    assert [isinstance(each.exception(), Invalid) for each in outcomes] == [False, bad, False]
    assert batches == ([1, 1] if bad else [3])
    assert [driver.show(name)["used"].get("cpu") for name in "abc"] == [2, None if bad else 2, 2]


def test_heartbeats_that_wait_for_sqlite_share_one_commit(transactional_db, driver):
    if connection.vendor != "sqlite":
        pytest.skip("PostgreSQL groups commits by itself.")
    driver.node(cpu=8)
    ids = [driver.start(cpu=1, lease=60)["id"] for _ in range(3)]
    later = timezone.now() + timedelta(seconds=30)

    def beat(pk):
        with closing(connection), CaptureQueriesContext(connection) as captured:
            lifecycle.heartbeat(job=find_job(pk), now=later)
            return sum(query["sql"] == "COMMIT" for query in captured)

    with ThreadPoolExecutor(3) as pool, leases.RENEWALS._lock:
        commits = pool.map(beat, ids)
        eventually(lambda: len(leases.RENEWALS._queue) == 3)
    assert sum(commits) == 1
    assert {job.lease_until for job in Job.objects.all()} == {later + timedelta(seconds=60)}


def test_on_a_busy_site_a_lease_is_written_less_often_and_never_ends_early(driver, job, monkeypatch):
    monkeypatch.setattr(leases.EXACT_RENEWALS, "admit", lambda *_, now: False)
    stored = set()
    for _ in range(9):
        driver.wait(3)
        ok(driver.act(job, "heartbeat"))
        stored.add(until := Job.objects.get().lease_until)
        assert 60 <= (until - timezone.now()).total_seconds() <= 66
    assert len(stored) == 3
    driver.wait(59)
    assert driver.states(job) == ["running"]
    driver.wait(7)
    assert driver.states(job) == ["expired"]


def test_waiting_jobs_that_poll_often_are_judged_less_often_but_learn_at_once_that_they_start(driver, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(polling, "time", clock)
    driver.node(cpu=1)
    running = driver.start(cpu=1)
    *ahead, last = (driver.enqueue(cpu=1) for _ in range(4))

    def poll():
        return ok(driver.act(last, "heartbeat"))

    assert poll()["position"] == 4
    ok(driver.act(ahead[0], "cancel"))
    assert {poll()["position"] for _ in range(polling.BURST)} == {3}
    ok(driver.act(ahead[1], "cancel"))
    assert (poll()["position"], driver.job(last)["position"]) == (3, 2)
    clock.monotonic = lambda: 1 / polling.PER_SECOND
    assert poll()["position"] == 2
    ok(driver.act(ahead[2], "cancel"))
    driver.finish(running)
    assert (poll()["state"], poll()["position"]) == ("running", None)


class TestCrowdedNode:
    @pytest.fixture(autouse=True)
    def few_followed(self, monkeypatch):
        monkeypatch.setattr(job_use, "MAX_TRACKED_JOBS", 4)

    def crowd(self, driver, count):
        jobs = [driver.body(cpu=0.001, ram=1)] * count
        return ok(driver.api.post("/api/v1/job-batches/", {"jobs": jobs}), 201)["jobs"]

    def test_a_sample_loads_no_more_jobs_when_the_node_has_ten_times_as_many(self, driver, monkeypatch):
        loaded = []
        original = job_use.MeteredJob.of
        monkeypatch.setattr(job_use.MeteredJob, "of", lambda job: (loaded.append(job.pk), original(job))[1])
        driver.node(cpu=8, ram=200)
        for count in (10, 90):
            self.crowd(driver, count)
            loaded.clear()
            driver.sample(used={"cpu": 1, "ram": 5})
            assert len(loaded) == 4

    def test_the_largest_jobs_and_those_that_are_named_are_measured_and_the_rest_count_at_their_bookings(self, driver):
        driver.node(cpu=8, ram=200, gpu=2)
        small = self.crowd(driver, 20)
        large = driver.start(cpu=1, ram=10, gpu=1)
        driver.sample(used={"ram": 100}, cards=CARDS, jobs={small[-1]["id"]: {"ram": 0.25}})
        assert driver.job(large)["used"] == {"gpu": 0.5}
        assert driver.job(small[-1])["used"] == {"ram": 0.25}
        assert reading().metrics().outside == {"ram": (100 - 10 - 19 - 0.25) * GIB}

    def test_heartbeats_do_not_grow_the_reading_but_each_job_keeps_its_use(self, driver):
        driver.node(cpu=8, ram=200)
        jobs = self.crowd(driver, 6)
        for job in jobs:
            ok(driver.act(job, "heartbeat", used={"ram": 0.5}))
        assert (len(reading().jobs), JobUse.objects.count()) == (4, 6)

    def test_an_ended_job_leaves_the_reading_of_a_node_that_sends_no_samples(self, driver):
        driver.node(cpu=8, ram=200)
        for _ in range(3):
            job = driver.start(cpu=1)
            ok(driver.act(job, "heartbeat", used={"cpu": 0.5}))
            driver.finish(job)
        assert reading().jobs.keys() == reading().job_peaks.keys() == {str(job["id"])}

"""Whose the processes on a card are, and who gets to see them."""

import pytest
from django.test import Client

from headroom.accounts.users import ensure_user
from tests.support.api_driver import complaints
from tests.support.pages import read


def process(user, memory=10, **more):
    return {"pid": 4242, "user": user, "name": "trainer", "memory": memory} | more


def show(driver, *processes, util=0.8):
    """Push the first card's processes, and return the job of each and whether it intrudes."""
    driver.wait(1)
    driver.sample(cards=[{"index": 0, "util": util, "memory": 30, "processes": processes}])
    return [(each["job"], each["intruder"]) for each in driver.show()["cards"][0]["processes"]]


@pytest.fixture
def job(driver):
    driver.node(cpu=8, gpu=1)
    return driver.start(cpu=1, gpu=1)


def test_a_process_is_a_jobs_by_its_tag_or_its_user(driver, job):
    own = job["id"], False
    assert show(driver, process("ANN")) == [own]
    assert show(driver, process("asmith", job=job["id"]), process("asmith")) == [own, own]


@pytest.mark.parametrize("user", ["asmith", "root", "1000", None])
def test_a_login_that_may_be_the_owners_is_not_accused(driver, job, user):
    assert show(driver, process(user)) == [(None, False)]
    assert (driver.job(job)["used"], driver.job(job)["idle_since"]) == ({"gpu": 0.8}, None)


@pytest.mark.slow
def test_another_persons_process_is_named_and_is_not_the_jobs_use(driver, job, admin):
    ensure_user(name="bob")
    assert show(driver, process("bob")) == [(None, True)]
    assert driver.job(job)["used"] == {"gpu": 0} and driver.job(job)["idle_since"]
    for path, part in (("/nodes/a/", "cards"), ("/jobs/", "intruded"), (f"/jobs/{job['id']}/", "intruded-0")):
        assert "bob trainer pid 4242" in read(admin.get(path), part)
    found = show(driver, process("ann", 30), process("guest"), process("gdm", 0.01))
    assert found == [(job["id"], False), (None, True), (None, False)]
    assert (driver.job(job)["used"], driver.job(job)["peak_gpu_memory"]) == ({"gpu": 0.6}, 30)


@pytest.mark.slow
def test_a_job_is_not_evicted_from_a_card_that_would_stay_in_use(driver, job):
    driver.policy(max_idle=2)
    driver.enqueue(cpu=1, gpu=1, user="bob")
    for _ in range(6):
        show(driver, process("bob"))
    assert [event["kind"] for event in driver.job(job)["events"]] == ["started", "idle"]


def test_jobs_on_one_card_have_the_use_of_their_own_processes(driver):
    driver.node(cpu=8, gpu=1)
    jobs = [driver.start(cpu=1, gpu=0.5, user=user) for user in ("ann", "bob")]
    show(driver, process("bob"))
    assert [driver.job(job)["used"]["gpu"] for job in jobs] == [0, 0.8]
    assert [bool(driver.job(job)["idle_since"]) for job in jobs] == [True, False]
    show(driver)
    assert [driver.job(job)["used"]["gpu"] for job in jobs] == [0.4, 0.4]


def test_a_large_job_that_sleeps_does_not_get_the_work_of_a_small_one_beside_it(driver):
    driver.node(cpu=8, gpu=1)
    jobs = [driver.start(cpu=1, gpu=0.5, user=user) for user in ("ann", "bob")]
    show(driver, process("ann", 29, util=0), process("bob", 1, util=0.6))
    assert [driver.job(job)["used"]["gpu"] for job in jobs] == [0, 0.8]
    assert [driver.job(job)["peak_gpu_memory"] for job in jobs] == [29, 1]
    assert [driver.job(job)["idle_since"] for job in jobs] == [None, None]


@pytest.mark.parametrize("utils", [(None, None), (0, 0), (None, 0.6)])
def test_memory_divides_a_cards_use_where_utilization_does_not(driver, utils):
    driver.node(cpu=8, gpu=1)
    jobs = [driver.start(cpu=1, gpu=0.5, user=user) for user in ("ann", "bob")]
    show(driver, process("ann", 15, util=utils[0]), process("bob", 5, util=utils[1]))
    assert [driver.job(job)["used"]["gpu"] for job in jobs] == [0.6, 0.2]


@pytest.mark.slow
def test_strangers_and_agents_never_see_processes(driver, admin, api_as, settings):
    settings.PUBLIC_READ = True
    driver.node(cpu=8, gpu=1)
    assert show(driver, process("<b>squatter")) == [(None, True)]
    assert "<b>squatter trainer" in read(admin.get("/jobs/"), "unbooked")
    for _ in range(8):
        assert "&lt;b&gt;squatter" in admin.get("/nodes/a/", headers={"HX-Request": "true"}).content.decode()
    for path in ("/", "/nodes/a/", "/api/v1/nodes/", "/api/v1/nodes/a/", "/metrics"):
        for headers in ({}, {"HX-Request": "true"}):
            reply = Client().get(path, headers=headers)
            assert reply.status_code == 200
            body = reply.getvalue()
            assert b"squatter" not in body and b"trainer" not in body
    assert "processes" not in api_as("agent", "agent", "a").get("/api/v1/nodes/a/").json()["cards"][0]


@pytest.mark.parametrize(
    "processes, field", [([process("ann")] * 65, ""), ([process("a" * 65)], ".0.user"), ([{"name": "x"}], ".0.pid")]
)
def test_a_list_past_its_limits_is_refused_by_name(driver, job, processes, field):
    reply = driver.api.post("/api/v1/nodes/a/samples/", {"cards": [{"index": 0, "processes": processes}]})
    assert list(complaints(reply)) == [f"cards.0.processes{field}"]

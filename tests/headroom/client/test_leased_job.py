"""A leased job and its card locks against the real API, reached in this process."""

import time
from types import SimpleNamespace

import httpx
import pytest
from django.test import Client

from headroom.accounts.models import Token, User
from headroom.accounts.tokens import issue_token
from headroom.client.api import Api
from headroom.client.failures import Denied, Failure
from headroom.client.running import card_claim as card_claim_module
from headroom.client.running import leased_job as leased_job_module
from headroom.client.running.card_claim import CardClaim
from headroom.client.running.gpu_driver import Devices
from headroom.client.running.leased_job import LeasedJob, OwnBooking
from jobs.models import Job
from tests.support.api_driver import ok
from tests.support.installations import another_installation, restored_afterwards

pytestmark = pytest.mark.slow


def relay(request):
    reply = Client().generic(
        request.method, request.url.path, request.read(), "application/json", headers=dict(request.headers)
    )
    return httpx.Response(reply.status_code, content=reply.content, headers=dict(reply.headers))


@pytest.fixture
def book(driver, monkeypatch, tmp_path):
    """Submits a job of ann's to a node with two cards, as `headroom run --no-queue` would if `queue` is false."""
    driver.node(cpu=8, ram=8, gpu=2)
    token = issue_token(user=User.objects.create(username="ann"), role="submitter")
    monkeypatch.setenv("HEADROOM_URL", "http://testserver")
    monkeypatch.setenv("HEADROOM_TOKEN", token)
    monkeypatch.setenv("HEADROOM_LOCK_DIR", str(tmp_path))
    monkeypatch.setattr(card_claim_module, "NO_QUEUE_TIMEOUT", 0)
    api = Api()
    api.client = httpx.Client(
        base_url=api.client.base_url, headers=api.client.headers, transport=httpx.MockTransport(relay)
    )

    def submitted(gpu=1, node="a", queue=False):
        leased_job = LeasedJob(api, {"resources": {"cpu": 1, "gpu": gpu}, "queue": queue}, node=node, name="", lease=60)
        leased_job.submit()
        if not queue:
            leased_job.wait()
        return leased_job

    return submitted


def takes_cards(leased_job, *uuids):
    """Whether its command could start now. If so, the cards stay locked as if it ran."""
    try:
        return CardClaim(leased_job, Devices(uuids=uuids, confirmed=bool(uuids))).acquire()
    except Failure as failure:
        assert "still in use" in failure.message
        leased_job.release("cancel", retry_seconds=0)
        return False


def outlive(leased_job, *uuids):
    """Its job ends while its command runs on."""
    assert takes_cards(leased_job, *uuids)
    leased_job.release("cancel", retry_seconds=0)


def test_fractions_share_a_card_until_outlived_ones_would_overfill_it(driver, book):
    driver.change(capacity={"cpu": 8, "gpu": 1})
    outlive(book(0.5))
    assert takes_cards(book(0.3))
    assert not takes_cards(book(0.25))
    assert takes_cards(book(0.2))


def test_a_job_takes_all_its_cards_or_none(book):
    first, second = book(), book()
    outlive(second)
    first.release("cancel", retry_seconds=0)
    assert not takes_cards(book(2))
    assert sorted(map(takes_cards, [book(), book()])) == [False, True]


def test_the_commands_of_one_job_share_its_cards(book):
    leased_job = book(2)
    assert takes_cards(leased_job)
    assert takes_cards(leased_job)


def test_a_lock_follows_its_card_to_another_index(driver, book):
    driver.sample(cards=[{"index": 0, "uuid": "GPU-a"}, {"index": 1, "uuid": "GPU-b"}])
    first = book()
    (uuid,) = first.job["card_uuids"]
    outlive(first)
    driver.sample(cards=[{"index": 1, "uuid": "GPU-a"}, {"index": 0, "uuid": "GPU-b"}])
    for leased_job in [book(), book()]:
        assert takes_cards(leased_job) == (leased_job.job["card_uuids"] != [uuid])


def test_other_nodes_and_servers_are_in_the_way_only_on_a_card_that_the_driver_confirms(driver, book):
    driver.node("b", cpu=8, gpu=2)
    with another_installation(tokens=True):
        outlive(book(2), "GPU-0", "GPU-1")
    assert not takes_cards(book(2, node="b"), "GPU-0", "GPU-1")
    assert takes_cards(book(2))
    assert takes_cards(book(2, node="b"))


def test_another_installation_is_an_outage_but_a_revoked_token_is_not(book, capsys):
    leased_job = book()
    with another_installation():
        assert not leased_job.heartbeat()
    assert "answers as another installation" in capsys.readouterr().err
    assert leased_job.heartbeat()
    assert leased_job.as_granted
    Token.objects.all().delete()
    with pytest.raises(Denied):
        leased_job.heartbeat()


@pytest.mark.parametrize("owner", [None, "ann", "bob"])
def test_a_restore_that_lacks_the_job_ends_it_and_spares_whichever_has_its_id(driver, book, owner):
    with restored_afterwards():
        leased_job = book()
    driver.wait(1)
    other = owner and driver.start(cpu=1, gpu=1, user=owner)
    leased_job.job["id"] = leased_job.granted["id"] = other["id"] if other else leased_job.job["id"]
    with another_installation(tokens=True):
        assert not leased_job.heartbeat()
    assert leased_job.heartbeat()
    assert not leased_job.as_granted
    assert "no longer has job" in leased_job.end_reason()
    leased_job.job = leased_job.granted
    leased_job.release("finish", retry_seconds=0, exit_status=0)
    assert not other or driver.states(other) == ["running"]


def test_a_waiting_job_that_a_restore_lacks_is_submitted_again(driver, book):
    with restored_afterwards():
        driver.start(gpu=2)
        leased_job = book(queue=True)
    leased_job.wait()
    assert driver.states(leased_job.job) == ["running"]


@pytest.mark.parametrize(("ends", "agrees"), [(None, False), (0, True), (1, False)])
def test_after_a_restore_a_command_goes_on_only_if_its_job_has_the_same_cards(driver, book, ends, agrees):
    others = [driver.start(gpu=1), driver.start(gpu=1)]
    leased_job = book(queue=True)
    with restored_afterwards():
        driver.finish(others[0])
        leased_job.wait()
    if ends is not None:
        ok(driver.act(others[ends], "finish"))
    leased_job.heartbeat()
    assert leased_job.as_granted == agrees


def test_a_finish_that_an_outage_delays_is_dated_back(driver, book, monkeypatch):
    leased_job = book()
    began = time.monotonic()
    waits = []

    def fail_twice(request):
        if len(waits) < 2:
            raise httpx.ConnectError("refused")
        return relay(request)

    def wait(_):
        waits.append(10)
        driver.traveller.shift(10)

    clock = SimpleNamespace(time=time.time, sleep=wait, monotonic=lambda: began + sum(waits) + 0.5 * bool(waits))
    monkeypatch.setattr(leased_job_module, "time", clock)
    client = leased_job.api.client
    leased_job.api.client = httpx.Client(
        base_url=client.base_url, headers=client.headers, transport=httpx.MockTransport(fail_twice)
    )
    driver.traveller.shift(5)
    leased_job.release("finish", retry_seconds=60)
    job = Job.objects.get()
    assert (job.state, (job.ended_at - job.started_at).total_seconds()) == ("finished", 5)


def test_no_command_runs_inside_a_mirrored_job(book):
    leased_job = book()
    Job.objects.update(origin="slurm:hpc")
    with pytest.raises(Failure, match="only mirrored here from slurm:hpc"):
        OwnBooking.find(leased_job.api, leased_job.job["id"], {"queue": True}, lease=60)

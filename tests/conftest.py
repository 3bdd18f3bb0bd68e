from datetime import UTC, datetime

import pytest
from django.test import Client
from hypothesis import HealthCheck, settings
from rest_framework.test import APIClient

import headroom.celery  # noqa: F401 (A task that a test runs gets Headroom's app, as in a worker.)
from headroom.accounts.models import User
from headroom.accounts.tokens import issue_token
from headroom.core.web.rates import RateLimiter
from jobs import leases, polling
from jobs.fleet_cache import FLEET_CACHE
from tests.support.api_driver import ApiDriver
from tests.support.change_guard import every_change_logged
from tests.support.metering import NOON
from tests.support.pages import client_as
from tests.support.server import serving

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")

PROGRAM_FIXTURES = {"deployed", "kube", "nvml_samples", "running_slurm", "server", "ssh", "wheel"}
"""These fixtures start a program, which makes every test that uses one slow."""


def pytest_collection_modifyitems(items):
    for item in items:
        if PROGRAM_FIXTURES & set(item.fixturenames) or "browser" in item.path.parts[-2:]:
            item.add_marker("slow")


@pytest.fixture(autouse=True, scope="session")
def no_saved_login(tmp_path_factory):
    """Whoever runs the tests may have run `headroom login`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
        yield


@pytest.fixture(autouse=True)
def forget_fleet():
    """Emptying the database between tests starts its counters again, which the cache could mistake for no change."""
    FLEET_CACHE.seen = None


@pytest.fixture(autouse=True)
def quiet_site(monkeypatch):
    """However fast a test sends heartbeats, each gets an exact lease, and none gets what another test was told."""
    monkeypatch.setattr(leases, "EXACT_RENEWALS", RateLimiter(10**6))
    monkeypatch.setattr(polling, "RECENT", polling.PendingStatusCache())


@pytest.fixture(autouse=True)
def change_guard(monkeypatch):
    """A request fails its test if it changes a node, policy, user, group, token or destination without an entry."""
    send = Client.request

    def guarded(client, **request):
        brings_jobs = any(part in request["PATH_INFO"] for part in ("/import/", "/slurm/report/"))
        with every_change_logged(but_for_new_users=brings_jobs):
            return send(client, **request)

    monkeypatch.setattr(Client, "request", guarded)


@pytest.fixture
def api_as(db):
    """Makes an API client for a user with a role, creating the user if new."""

    def client_for(name, role="submitter", node=""):
        user, _ = User.objects.get_or_create(username=name, defaults={"role": role})
        return APIClient(headers={"Authorization": f"Bearer {issue_token(user=user, role=role, node=node)}"})

    return client_for


@pytest.fixture
def api(api_as):
    return api_as("root", "operator")


@pytest.fixture(scope="module")
def server():
    """A real `headroom serve`, shared by one module's tests."""
    with serving() as running:
        yield running


@pytest.fixture
def driver(api, time_machine):
    """An empty fleet behind the API, at a time that moves only by `driver.wait`."""
    time_machine.move_to(datetime(2030, 1, 1, tzinfo=UTC), tick=False)
    return ApiDriver(api, time_machine)


@pytest.fixture
def clock(time_machine):
    """Stops the time at NOON. `clock.shift(seconds)` moves it."""
    time_machine.move_to(NOON, tick=False)
    return time_machine


@pytest.fixture
def admin(driver):
    """A browser in which the operator behind `driver` is logged in."""
    return client_as("root", "operator")

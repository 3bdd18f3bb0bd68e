import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import psycopg
import pytest
from django.db import OperationalError, connection

from tests.support.databases import POSTGRESQL_URL
from tests.support.pages import client_as, text_of
from tests.support.programs import eventually
from tests.support.server import serving

on_sqlite = pytest.mark.skipif(bool(POSTGRESQL_URL), reason="a fault of SQLite")
on_postgresql = pytest.mark.skipif(not POSTGRESQL_URL, reason="a fault of PostgreSQL")


@contextmanager
def pragma(name, value):
    (before,) = connection.connection.execute(f"PRAGMA {name}").fetchone()
    connection.connection.execute(f"PRAGMA {name} = {value}")
    try:
        yield
    finally:
        connection.connection.execute(f"PRAGMA {name} = {before}")


@contextmanager
def locked():
    with pragma("busy_timeout", 10), closing(sqlite3.connect(connection.settings_dict["NAME"])) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def full_sqlite():
    connection.connection.execute("VACUUM")
    return pragma("max_page_count", 1)


@contextmanager
def gone():
    path = Path(connection.settings_dict["NAME"])
    aside = path.rename(path.with_suffix(".aside"))
    try:
        yield
        with pytest.raises(OperationalError, match="is gone"):
            connection.copy().connect()
    finally:
        aside.rename(path)


@contextmanager
def full_postgresql():
    """The error that PostgreSQL gives when it cannot extend a table."""
    with connection.cursor() as cursor:
        cursor.execute("CREATE FUNCTION no_space() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'")
        cursor.execute("CREATE TRIGGER no_space BEFORE INSERT ON nodes_reading EXECUTE FUNCTION no_space()")
    try:
        yield
    finally:
        connection.cursor().execute("DROP FUNCTION no_space CASCADE")


@pytest.mark.parametrize("fault", [full_postgresql] if POSTGRESQL_URL else [locked, full_sqlite, gone])
def test_a_write_that_the_database_cannot_take_is_a_503_until_it_can(transactional_db, api, fault):
    node = {"name": "gpu-07", "labels": {f"label-{number}": "x" * 200 for number in range(50)}}
    api.raise_request_exception = False
    with fault():
        reply = api.post("/api/v1/nodes/", node)
    assert (reply.status_code, reply.json()["errors"][0]["code"], reply["Retry-After"]) == (503, "unavailable", "1")
    assert api.post("/api/v1/nodes/", node).status_code == 201


@pytest.mark.slow
@on_sqlite
def test_an_outage_is_a_plain_page_in_a_browser(transactional_db):
    client = client_as("ann")
    client.raise_request_exception = False
    with locked():
        page = client.post("/logout/")
    assert page.status_code == 503
    assert "Try again in a moment" in text_of(page)


@on_postgresql
def test_a_lost_database_is_a_503_and_everything_recovers_by_itself():
    with serving() as server, psycopg.connect(POSTGRESQL_URL, autocommit=True) as admin:
        api, name = server.client(server.token()), urlsplit(server.env["DATABASE_URL"]).path[1:]
        eventually(lambda: server.health()["worker_seen_at"])
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name])
        reply = api.get("nodes/")
        assert (reply.status_code, reply.json()["errors"][0]["code"]) == (503, "unavailable")
        page = httpx.get(server.url, cookies={"headroom_session": "a" * 32}, timeout=60, trust_env=False)
        assert (page.status_code, page.headers["Content-Type"]) == (503, "text/html; charset=utf-8")

        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        eventually(lambda: api.get("nodes/").status_code == 200)
        before = eventually(server.health)["worker_seen_at"]
        eventually(lambda: server.health()["worker_seen_at"] > before)
        assert "Traceback" not in server.log.read_text()

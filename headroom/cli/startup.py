"""Prepares a server-side command, and turns each failure to start into a message of one line."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import click

MIGRATION_LOCK = 0x48524D47


def load_settings() -> None:
    from django.conf import settings
    from django.core.exceptions import ImproperlyConfigured

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "headroom.settings")
    try:
        settings.DATABASES  # noqa: B018
    except ImproperlyConfigured as error:
        raise click.ClickException(str(error)) from None


@contextmanager
def django_context(*, migrate: bool = True) -> Iterator[None]:
    """Load Django and bring the database up to date, for the length of a command."""
    import django
    from django.db import DatabaseError, connection

    from headroom.core.errors import HeadroomError
    from headroom.core.health.outages import first_line

    load_settings()
    django.setup()
    try:
        # The pool would hide the reason for a failure behind its timeout.
        with connection.wrap_database_errors:
            connection.Database.connect(**connection.get_connection_params()).close()  # type: ignore[attr-defined]
        if migrate:
            apply_migrations()
        yield
    except DatabaseError as error:
        name = connection.settings_dict["NAME"]
        raise click.ClickException(f"Cannot use the database {name}: {first_line(error)}") from None
    except HeadroomError as error:
        raise click.ClickException(error.detail) from None
    except OSError as error:
        raise click.ClickException(str(error)) from None
    finally:
        connection.close()


def apply_migrations() -> None:
    from django.core.management import call_command
    from django.db import connection
    from django.db.migrations.executor import MigrationExecutor

    from headroom.core.backups.tables import keeping_last_ids
    from headroom.core.database import versions

    with migration_lock():
        new = not versions.applied()
        executor = MigrationExecutor(connection)
        if executor.migration_plan(executor.loader.graph.leaf_nodes()):
            with keeping_last_ids():
                call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
    if new:  # A new database may be a mistake, such as `headroom token` run without the server's settings.
        click.echo(f"Set up a new, empty database: {connection.settings_dict['NAME']}", err=True)


@contextmanager
def migration_lock() -> Iterator[None]:
    """Let commands that start together migrate one at a time."""
    from django.conf import settings
    from django.db import connection

    if connection.vendor == "sqlite":
        with (settings.DATA_DIR / "migration.lock").open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
        return
    with connection.advisory_lock(MIGRATION_LOCK):  # type: ignore[attr-defined]
        connection.store_lock_timeout_if_pooled()  # type: ignore[attr-defined]
        yield


def check_broker() -> None:
    from headroom.celery import app

    with app.connection_for_write(connect_timeout=3) as broker:
        try:
            broker.ensure_connection(max_retries=0)
        except Exception as error:  # Each transport has errors of its own.
            raise click.ClickException(f"Cannot reach the broker {broker.as_uri()}: {error}") from None


def free_address(host: str, port: int) -> str:
    """Return the host's IP address if the port is free. Processes that share a port would not notice a stranger."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(address)
            except OSError:
                time.sleep(0.7)  # The children of a server that was just killed may still be leaving.
                probe.bind(address)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", error)
        raise click.ClickException(f"Cannot listen on {host} port {port}: {reason}. Try --port or --host.") from None
    return str(address[0])

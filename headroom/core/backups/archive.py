"""Writes and restores backups: zip files with a manifest and JSON lines for each table, for either database."""

import json
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import fsync
from pathlib import Path
from typing import IO, Any

from django.conf import settings
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from headroom import __version__
from headroom.core.backups.tables import last_id, read_rows, set_last_id, tables_after, write_rows
from headroom.core.database import versions
from headroom.core.errors import Conflict, Invalid
from headroom.core.health.liveness import LONGEST_PAUSE
from headroom.core.health.models import LastSeen

FORMAT = 1
"""This is the version of the file's layout. A change to a table needs a migration, and no new format."""
HOUSEKEEPING = {
    "accounts_installation",
    "auth_permission",
    "django_content_type",
    "django_session",
    "health_pulse",
    "nodes_counter",
}
"""These tables have rows even where nobody has stored anything."""
JOBS = "jobs_job"
SKIPPED_JOB_IDS = 100_000
"""A restore skips this many job ids if the database cannot tell which were given out after the backup."""


def back_up(*, path: Path) -> int:
    """Write a snapshot of the database while Headroom runs on, and return the number of rows."""
    with (
        snapshot_transaction(),
        atomic_write(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        if not (migrations := versions.applied()):
            raise Invalid(f"The database {connection.settings_dict['NAME']} holds no Headroom.")
        tables: dict[str, dict[str, int]] = {}
        for table in tables_after(migrations):
            name = table._meta.db_table
            with archive.open(f"{name}.jsonl", "w", force_zip64=True) as member:
                lines = sum(bool(member.write(line)) for line in read_rows(table))
            tables[name] = {"rows": lines - 1, "last_id": last_id(table)}
        secret = settings.SECRET_KEY_FILE.read_text() if settings.SECRET_KEY_FILE.exists() else ""
        about = {"format": FORMAT, "version": __version__, "made_at": timezone.now().isoformat()}
        manifest = about | {"migrations": migrations, "tables": tables, "secret": secret}
        archive.writestr("manifest.json", json.dumps(manifest))
    return sum(table["rows"] for table in tables.values())


def restore(*, path: Path, replace: bool, is_latest: bool = False) -> int:
    """Make the database what the backup holds, or else leave it as it was. Return the number of rows.

    `is_latest` says that nothing has been stored anywhere since the backup was made.
    """
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("manifest.json"))
            if manifest["format"] > FORMAT:
                raise Conflict(f"{path} is from Headroom {manifest['version']}, and needs that version or a later one.")
            require_stopped()
            if not replace:
                require_empty()
            with connection.constraint_checks_disabled(), transaction.atomic():
                load(archive, manifest, is_latest=is_latest)
    except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
        raise Invalid(f"{path} is not a whole Headroom backup: {error}") from None
    if manifest["secret"]:
        with atomic_write(settings.SECRET_KEY_FILE) as file:
            file.write(manifest["secret"].encode())
    return sum(table["rows"] for table in manifest["tables"].values())


def load(archive: zipfile.ZipFile, manifest: dict[str, Any], *, is_latest: bool) -> None:
    migrations = versions.known((app, name) for app, name in manifest["migrations"])
    last_ids = {table._meta.db_table: last_id(table) for table in tables_after(versions.applied())}
    last_job = manifest["tables"].get(JOBS, {}).get("last_id", 0)
    if not is_latest and last_ids.get(JOBS, 0) < max(last_job, 1):
        last_ids[JOBS] = last_job + SKIPPED_JOB_IDS
    drop_tables()
    # The dict keeps only the latest migration of each app.
    MigrationExecutor(connection).migrate(sorted(dict(sorted(migrations)).items()))
    tables = tables_after(migrations)
    connection.ops.execute_sql_flush(connection.ops.sql_flush(no_style(), [table._meta.db_table for table in tables]))
    # On PostgreSQL, a migration that adds a foreign key leaves it checked at once. This call defers every key again.
    connection.check_constraints()
    for table in tables:
        name = table._meta.db_table
        with archive.open(f"{name}.jsonl") as member:
            if write_rows(table, member) != manifest["tables"][name]["rows"]:
                raise ValueError(f"{name} lacks rows")
        set_last_id(table, max(manifest["tables"][name]["last_id"], last_ids.get(name, 0)))
    connection.check_constraints()


def present_tables() -> list[str]:
    return [table._meta.db_table for table in tables_after(versions.applied())]


def require_empty() -> None:
    with connection.cursor() as cursor:
        for name in set(present_tables()) - HOUSEKEEPING:
            cursor.execute(f"SELECT 1 FROM {connection.ops.quote_name(name)} LIMIT 1")
            if cursor.fetchall():
                database = connection.settings_dict["NAME"]
                raise Conflict(f"The database {database} is not empty. Pass --replace to discard it.")


def drop_tables() -> None:
    cascade = "" if connection.vendor == "sqlite" else " CASCADE"
    with connection.cursor() as cursor:
        for name in [*present_tables(), "django_migrations"]:
            cursor.execute(f"DROP TABLE IF EXISTS {connection.ops.quote_name(name)}{cascade}")


def require_stopped() -> None:
    def last_seen() -> dict[str, Any]:
        return dict(LastSeen.objects.values_list("name", "at"))

    if LastSeen._meta.db_table not in present_tables():
        return
    before = last_seen()
    if any(timezone.now() - at < 2 * LONGEST_PAUSE for at in before.values()):
        time.sleep(LONGEST_PAUSE.total_seconds())
        if last_seen() != before:
            raise Conflict("Headroom is running on this database. Stop it first.")


@contextmanager
def snapshot_transaction() -> Iterator[None]:
    """Open a transaction that sees one state of the database and blocks no writer."""
    connection.ensure_connection()
    if connection.vendor == "sqlite":
        connection.transaction_mode = "DEFERRED"  # type: ignore[attr-defined]
    with transaction.atomic(), connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
        yield


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a file that only its owner can read, which takes the path's place once it is whole."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.touch(0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            fsync(file.fileno())
        draft.replace(path)

import json
import stat
import zipfile
from pathlib import Path

import pytest

from tests.support.databases import POSTGRESQL_URL, empty_postgresql
from tests.support.server import installation

ROOT = str(Path(__file__).parents[2])


def ok(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def shell(server, call, **env):
    script = f"from tests.platform import rows; rows.{call}"
    return ok(server.command("manage", "shell", "-v0", "-c", script, PYTHONPATH=ROOT, **env))


def contents(server, **env):
    return json.loads(shell(server, "show()", **env))


@pytest.fixture(scope="module")
def source():
    """A SQLite installation with a row in every table, and its backup."""
    with installation(DATABASE_URL="") as server:
        shell(server, "fill()")
        server.contents, server.backup = contents(server), server.folder / "backup.zip"
        assert all(server.contents[name] for name in ("jobs_job", "nodes_node", "accounts_user_groups"))
        assert server.contents["next user id"] == 3
        ok(server.command("backup", server.backup))
        yield server


def test_a_backup_is_private(source):
    assert stat.S_IMODE(source.backup.stat().st_mode) == 0o600


def test_a_restore_brings_back_every_row_and_a_failed_one_changes_nothing(source):
    with installation() as target:
        ok(target.command("restore", source.backup))
        assert (target.data_dir / "secret-key").read_text() == (source.data_dir / "secret-key").read_text()

        assert "--replace" in target.command("restore", source.backup).stderr
        with zipfile.ZipFile(source.backup) as whole, zipfile.ZipFile(target.folder / "short.zip", "w") as short:
            for name in whole.namelist():
                lines = whole.read(name).splitlines(keepends=True)
                short.writestr(name, b"".join(lines[:1] if name == "jobs_job.jsonl" else lines))
        assert "jobs_job lacks rows" in target.command("restore", "short.zip", "--replace").stderr
        assert contents(target) == source.contents


@pytest.mark.skipif(not POSTGRESQL_URL, reason="needs DATABASE_URL")
def test_a_move_there_and_back_loses_nothing(source):
    with empty_postgresql() as there:
        back = f"sqlite:///{source.folder}/back"
        ok(source.command("move", there))
        ok(source.command("move", back, DATABASE_URL=there))
        assert contents(source, DATABASE_URL=back) == source.contents


def test_a_backup_of_an_older_version_is_migrated(source):
    with installation(DATABASE_URL="") as old, installation() as new:
        old.token("ann")
        ok(old.command("manage", "migrate", "dashboard", "zero"))
        ok(old.command("backup", source.folder / "old.zip"))
        ok(new.command("restore", source.folder / "old.zip"))
        restored = contents(new)
        assert [token["role"] for token in restored["accounts_token"]] == ["operator"]
        assert restored["dashboard_destination"] == []

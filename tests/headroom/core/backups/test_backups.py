import json
import stat
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from django.db import connection
from django.db.migrations.recorder import MigrationRecorder

from headroom import __version__
from headroom.cli import main
from headroom.cli.startup import apply_migrations
from headroom.core.backups.archive import SKIPPED_JOB_IDS, restore
from headroom.core.errors import HeadroomError
from tests.support import ROOT
from tests.support.databases import POSTGRESQL_URL, empty_postgresql
from tests.support.server import installation

RELEASES = Path(__file__).with_name("releases")


def ok(done):
    assert done.returncode == 0, done.stderr
    return done.stdout


def shell(server, calls, **env):
    script = f"from tests.headroom.core.backups import released, rows; {calls}"
    return ok(server.command("manage", "shell", "-v0", "-c", script, PYTHONPATH=str(ROOT), **env))


def contents(server, **env):
    return json.loads(shell(server, "rows.show()", **env))


@pytest.fixture(scope="module")
def source():
    """A SQLite installation with a row in every table, and its backup."""
    with installation(DATABASE_URL="") as server:
        shell(server, "rows.fill()")
        server.contents, server.backup = contents(server), server.folder / "backup.zip"
        assert all(server.contents[name] for name in ("jobs_job", "nodes_node", "accounts_user_groups"))
        assert server.contents["next user id"] == 3
        ok(server.command("backup", server.backup))
        yield server


@pytest.mark.slow
def test_a_backup_is_private(source):
    assert stat.S_IMODE(source.backup.stat().st_mode) == 0o600


@pytest.mark.django_db(transaction=True)
def test_a_backup_that_cannot_be_written_names_its_file(tmp_path):
    done = CliRunner().invoke(main, ["backup", str(path := tmp_path / "absent" / "backup.zip")])
    assert done.stderr == f"Error: Cannot write {path}: No such file or directory.\n"


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("release", sorted({__version__, *(file.stem for file in RELEASES.glob("*.zip"))}))
def test_the_backup_of_every_release_restores_whole_and_works(release):
    with zipfile.ZipFile(backup := RELEASES / f"{release}.zip") as archive:
        manifest = json.loads(archive.read("manifest.json"))
    assert (manifest["format"], manifest["version"]) == (1, release)
    with installation() as server:
        ok(server.command("restore", backup))
        restored = json.loads(shell(server, f"rows.show(); released.check({release!r})"))
    # Version 0.1.0 kept the revisions of policies in a table of their own.
    restored["policies_revision"] = [row for row in restored["changes_change"] if row["revision"]]
    for name, table in manifest["tables"].items():
        assert 0 < table["rows"] <= len(restored[name]), name


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        ({"format": 2, "version": "9.0"}, "is from Headroom 9.0"),
        ({"format": 1, "migrations": [["jobs", "0999_later"]]}, "from a later version"),
        (["format"], "not a whole Headroom backup"),
    ],
)
def test_a_backup_that_this_version_cannot_read_is_refused(tmp_path, manifest, words):
    with zipfile.ZipFile(path := tmp_path / "backup.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest))
    with pytest.raises(HeadroomError, match=words):
        restore(path=path, replace=False)


@pytest.mark.django_db
def test_a_database_of_a_later_version_is_not_started_on():
    MigrationRecorder(connection).record_applied("jobs", "0999_later")
    with pytest.raises(HeadroomError, match="from a later version"):
        apply_migrations()


@pytest.mark.slow
def test_a_backup_of_an_older_version_is_migrated(source):
    with installation(DATABASE_URL="") as old, installation() as new:
        old.token("ann")
        ok(old.command("manage", "migrate", "dashboard", "zero"))
        ok(old.command("backup", source.folder / "old.zip"))
        ok(new.command("restore", source.folder / "old.zip"))
        restored = contents(new)
        assert [token["role"] for token in restored["accounts_token"]] == ["operator"]
        assert restored["dashboard_destination"] == []


@pytest.mark.slow
def test_a_command_that_finds_no_database_says_that_it_made_one(source):
    elsewhere = source.folder / "elsewhere"
    done = source.command("audit", HEADROOM_DATA_DIR=str(elsewhere))
    assert done.stderr == f"Set up a new, empty database: {elsewhere / 'headroom.sqlite3'}\n"


@pytest.mark.slow
def test_a_restore_gives_no_job_id_out_again(source):
    def next_id(server):
        return int(shell(server, "print(rows.next_job_id())"))

    with installation(DATABASE_URL="") as target:
        ok(target.command("restore", source.backup))
        in_a_new_database = next_id(target)
        assert in_a_new_database > SKIPPED_JOB_IDS
        ok(target.command("restore", source.backup, "--replace"))
        assert next_id(target) == in_a_new_database + 1

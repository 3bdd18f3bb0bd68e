import re
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import psutil
import pytest

from headroom.cli import COMMANDS
from headroom.cli.parts import WORKER_THREADS
from headroom.core.environment import stored_secret
from headroom.core.web.server.connections import raise_file_limit
from tests.support import ROOT
from tests.support.programs import eventually, free_port
from tests.support.server import Server, installation, serving


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def worker_ticks_again(server):
    before = eventually(server.health)["worker_seen_at"]
    return eventually(lambda: (health := server.health()) and health["worker_seen_at"] != before)


@pytest.mark.slow
def test_the_link_that_creates_the_first_operator_works_as_soon_as_it_is_printed():
    with installation() as server:
        server.process = server.launch("serve", "--port", str(server.port))
        try:
            (link,) = eventually(lambda: re.findall(r"http://\S+/setup/\S+(?=\s)", server.log.read_text()))
            assert link.startswith(server.url)
            assert httpx.get(link, timeout=60, trust_env=False).status_code == 200
        finally:
            server.stop()


def test_the_secret_key_is_generated_and_private(server):
    key = server.data_dir / "secret-key"
    assert len(key.read_text()) >= 50
    assert stat.S_IMODE(key.stat().st_mode) == 0o600


def test_all_who_start_together_get_the_same_secret_key(tmp_path):
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(stored_secret, [tmp_path / "key"] * 64))) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["key"]


def test_a_body_of_unstated_length_is_held_to_the_limit(server):
    reply = server.client().post("nodes/", content=iter([b" " * 2**20] * 9))
    assert (reply.status_code, reply.json()["errors"][0]["code"]) == (413, "too_large")


def test_idle_and_stalled_clients_shut_nobody_out(server):
    raise_file_limit()
    stalled = b"POST /login/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\na="
    with ExitStack() as stack:
        for data in [b""] * 1100 + [stalled] * 64:
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port))).sendall(data)
        assert httpx.get(f"{server.url}/healthz", timeout=20, trust_env=False).status_code == 200


def test_a_second_server_on_the_same_port_is_refused(server):
    done = server.command("serve", "--port", str(server.port))
    assert done.returncode == 1
    assert done.stderr.startswith(f"Error: Cannot listen on 127.0.0.1 port {server.port}: Address already in use.")


def test_a_running_server_can_be_backed_up_but_not_restored_over(server):
    assert server.command("backup", "backup.zip").returncode == 0
    assert "Stop it first" in server.command("restore", "backup.zip", "--replace").stderr


def test_dead_children_are_restarted(server):
    eventually(lambda: server.health()["worker_seen_at"])
    before = server.family()
    for child in psutil.Process(server.process.pid).children():
        child.kill()
    eventually(lambda: all(map(is_gone, before)))
    assert worker_ticks_again(server)


def test_nothing_outlives_a_killed_server(server):
    before = server.family()
    assert len(before) >= 2
    server.process.kill()
    eventually(lambda: all(map(is_gone, before)))
    server.start()


@pytest.mark.slow
def test_hanging_tasks_delay_neither_the_clock_nor_the_stop():
    with serving(DJANGO_SETTINGS_MODULE="tests.headroom.cli.slow_tasks", PYTHONPATH=str(ROOT)) as server:
        marks = server.data_dir / "hanging"
        eventually(lambda: marks.exists() and len(marks.read_text()) == WORKER_THREADS)
        assert worker_ticks_again(server)
        before = server.family()
        server.stop()
        assert server.process.returncode == 0
        assert all(map(is_gone, before))
        assert "Traceback" not in server.log.read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting, value, words",
    [
        ("HEADROOM_COLLECT_SECONDS", "soon", "HEADROOM_COLLECT_SECONDS must be a number"),
        ("HEADROOM_PUBLIC_READ", "maybe", "HEADROOM_PUBLIC_READ must be 1 or 0"),
        ("HEADROOM_PUBLIC_URL", "headroom.example.org", "HEADROOM_PUBLIC_URL takes an address like"),
        ("HEADROOM_DATA_DIR", "{folder}/serve.log/data", "(HEADROOM_DATA_DIR): Not a directory"),
        ("DATABASE_URL", "mysql://ann:hunter2@127.0.0.1/x", "DATABASE_URL must start with"),
        ("DATABASE_URL", "postgres://ann:hunter2@127.0.0.1:port/x", "DATABASE_URL is not a valid URL"),
        ("DATABASE_URL", "postgres://ann:hunter2@127.0.0.1:{closed}/x", "Connection refused"),
        ("CELERY_BROKER_URL", "redis://:hunter2@127.0.0.1:{closed}/0", "Cannot reach the broker"),
        ("CELERY_BROKER_URL", "reddis://:hunter2@127.0.0.1:{closed}/0", "CELERY_BROKER_URL must start with"),
    ],
)
def test_a_bad_setting_gets_one_line_without_its_password(tmp_path, setting, value, words):
    server = Server(tmp_path)
    server.log.touch()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        value = value.format(folder=tmp_path, closed=closed.getsockname()[1])
        done = server.command("serve", "--port", str(free_port()), **{setting: value})
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert words in line and "hunter2" not in line


@pytest.mark.slow
def test_the_demo_keeps_away_from_real_data(tmp_path):
    server = Server(tmp_path, DATABASE_URL="real", CELERY_BROKER_URL="real", HEADROOM_DEMO="1")
    script = (
        "from django.conf import settings; from headroom.celery import app;"
        "print(settings.DATABASES['default']['NAME'], app.connection_for_write().transport_options['folder'])"
    )
    done = subprocess.run([sys.executable, "-c", script], env=server.env, capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"{server.data_dir}/demo/headroom.sqlite3", f"{server.data_dir}/demo/broker"]


@pytest.mark.slow
def test_no_command_needs_django_or_celery_to_be_listed():
    script = (
        "import sys; from headroom.cli import main; main(['--help'], standalone_mode=False);"
        "sys.exit(' '.join({'django', 'celery'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)

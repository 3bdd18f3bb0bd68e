"""Other programs that tests run for real."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest


def program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    folders = [os.environ["PATH"], "/usr/sbin", *sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")))[::-1]]
    if path := shutil.which(name, path=os.pathsep.join(folders)):
        return path
    return missing(f"{name} is not installed")


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, seconds=60):
    """Waits until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds} s"
        time.sleep(0.05)
    return value


@contextmanager
def running(command, *, port, **options):
    """Runs a server until the block ends, entering it once the port is open."""
    process = subprocess.Popen(command, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options)
    try:
        eventually(lambda: process.poll() is not None or listens(port))
        assert process.poll() is None, f"{command[0]} ended with status {process.returncode}"
        yield process
    finally:
        process.terminate()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def redis_server(port=None):
    """A real Redis that keeps nothing on disk. Yields its URL."""
    port = port or free_port()
    with running([program("redis-server"), "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port=port):
        yield f"redis://127.0.0.1:{port}/0"

import itertools
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.programs import eventually
from tests.support.server import HEADROOM, serving

NUMBERS = itertools.count()
NO_SYSTEMD = """#!/bin/sh
[ "$1" = --help ] && exit
echo "System has not been booted with systemd as init system (PID 1). Can't operate." >&2
exit 1
"""


class Lab:
    """One test's node on the shared server, and a submitter's shell. No scope is made on the testing machine."""

    def __init__(self, server, folder):
        self.server, self.folder, self.api = server, folder, server.api
        self.node, self.processes, self.pids = f"node-{next(NUMBERS)}", [], []
        capacity = {"cpu": 8, "ram": 32, "gpu": 2}
        self.post("nodes/", name=self.node, capacity=capacity, labels={"lab": self.node})
        (folder / "bin").mkdir()
        self.script("bin/systemd-run", NO_SYSTEMD)
        self.env = {
            "PATH": os.pathsep.join([str(folder / "bin"), str(Path(HEADROOM).parent), os.environ["PATH"]]),
            "HEADROOM_URL": server.url,
            "HEADROOM_TOKEN": server.tokens["ann"],
            "XDG_CONFIG_HOME": str(folder / "config"),
            "LANG": "C.UTF-8",
        }

    @staticmethod
    def hear_signals():
        """Tests that were started in the background, or under nohup, would hand these down as ignored."""
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    def script(self, name, text):
        (self.folder / name).write_text(text)
        (self.folder / name).chmod(0o755)

    def post(self, path, **body):
        reply = self.api.post(path, json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def policy(self, **fields):
        self.post("policies/", name=f"on-{self.node}", applies_to={"nodes": [self.node]}, **fields)

    def book(self, duration=None, name="", **resources):
        return self.post("jobs/", resources=resources, node=self.node, user="bob", duration=duration, name=name)

    def job(self, number):
        return self.api.get(f"jobs/{number}/").json()

    def newest(self):
        return self.api.get("jobs/", params={"limit": 1}).json()["results"][0]

    def headroom(self, *arguments, input="", **env):
        options = {"capture_output": True, "text": True, "timeout": 60, "start_new_session": True}
        return subprocess.run(
            [HEADROOM, *map(str, arguments)], input=input, env=self.env | env, cwd=self.folder, **options
        )

    def run(self, *arguments, **options):
        return self.headroom("run", "--node", self.node, *arguments, **options)

    def start(self, *arguments, log="stderr", **env):
        """`headroom run`, with no terminal. `said()` is what it has written to stderr."""
        with (self.folder / log).open("w") as stderr:
            process = subprocess.Popen(
                [HEADROOM, "run", "--node", self.node, *arguments],
                env=self.env | env,
                cwd=self.folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
                preexec_fn=self.hear_signals,
            )
        self.processes.append(process)
        return process

    def said(self, text="", log="stderr"):
        return eventually(lambda: text in (said := (self.folder / log).read_text()) and said)

    def watch(self, pids):
        """These processes of the command, which are killed after the test if they are still there."""
        found = [psutil.Process(int(pid)) for pid in pids.split()]
        self.pids += found
        return found

    def close(self):
        for process in self.processes:
            with process:
                process.kill()
        for process in self.pids:
            with suppress(psutil.Error):
                process.kill()


@pytest.fixture(scope="module")
def server(request):
    """A module that sets BASE_PATH is served under it."""
    path = getattr(request.module, "BASE_PATH", "")
    with serving(HEADROOM_PUBLIC_URL=path and f"http://127.0.0.1{path}") as running:
        running.url += path
        running.tokens = {"root": running.token(), "ann": running.token("ann", "submitter")}
        with running.client(running.tokens["root"]) as running.api:
            yield running


@pytest.fixture
def lab(server, tmp_path):
    made = Lab(server, tmp_path)
    yield made
    made.close()

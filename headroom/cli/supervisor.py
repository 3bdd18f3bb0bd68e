"""Keeps child processes running, and makes sure that none outlives its parent."""

import os
import signal
import subprocess
import sys
import threading
import time

import click

HEADROOM = [sys.executable, "-P", "-m", "headroom"]
PARENT = "HEADROOM_PARENT_PID"
GRACE_SECONDS = 6
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def follow_parent() -> None:
    """Exit as soon as the process that supervises this one is gone."""
    parent = int(os.environ.pop(PARENT, 0))

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    if parent:
        threading.Thread(target=watch, name="parent", daemon=True).start()


class Child:
    """A running `headroom` subcommand."""

    def __init__(self, arguments: tuple[str, ...]) -> None:
        self.arguments = arguments
        self.start()

    def start(self) -> None:
        self.started = time.monotonic()
        self.process = subprocess.Popen(
            [*HEADROOM, *self.arguments],
            # With its own heap, each thread would keep the memory of the largest reply that it has made.
            env={"MALLOC_ARENA_MAX": "1"} | os.environ | {PARENT: str(os.getpid())},
            stdin=subprocess.DEVNULL,
        )


class Supervisor:
    def __init__(self) -> None:
        self.children: list[Child] = []
        self.stopping = False

    def __enter__(self) -> "Supervisor":
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        return self

    def __exit__(self, *_: object) -> None:
        for child in self.children:
            child.process.terminate()
        deadline = time.monotonic() + GRACE_SECONDS
        for child in self.children:
            try:
                child.process.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()

    def start(self, *arguments: str) -> Child:
        self.children.append(Child(arguments))
        return self.children[-1]

    def pause(self, seconds: float) -> None:
        """Sleep, and leave the program if it was told to stop."""
        time.sleep(seconds)
        if self.stopping:
            raise SystemExit(0)

    def complete(self, *arguments: str) -> None:
        """Run a subcommand to its end. If it fails, so does this program."""
        child = self.start(*arguments)
        while child.process.poll() is None:
            self.pause(0.02)
        self.pause(0)
        self.children.remove(child)
        if child.process.returncode:
            raise SystemExit(1)

    def keep_running(self) -> None:
        while True:
            dead = [child for child in self.children if child.process.poll() is not None]
            self.pause(0.2)
            for child in dead:
                if time.monotonic() - child.started > 3:
                    status = child.process.returncode
                    click.echo(f"headroom {child.arguments[0]} ended with status {status}. Restarting it.", err=True)
                    child.start()

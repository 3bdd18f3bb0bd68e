"""Runs on the node, under sshd. It forks an ordinary `headroom run`, and connects that to the near side's frames."""

import fcntl
import os
import queue
import signal
import sys
import termios
import threading
import time
import traceback
import tty
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from pathlib import Path
from typing import NoReturn

from headroom.client.api import Api
from headroom.client.failures import ExitStatus, Failure
from headroom.client.remote.frames import CHUNK, GREETING, STDERR, STDIN, STDOUT, Frame, pack, unpack, write_all
from headroom.client.remote.handover import Handover, from_wire, loopback_id
from headroom.client.remote.ssh import PASSED_ON
from headroom.client.running import process_tree
from headroom.client.running.execution import cancelling_on_failure, exit_with, require_runnable, run_here
from headroom.client.running.foreground import CommandResult
from headroom.client.running.leased_job import RETRY_DELAY, TIMEOUT, LeasedJob, OwnBooking

SERVER_VARIABLES = ("HEADROOM_URL", "HEADROOM_TOKEN")
SERVER_ATTEMPTS = 3
POLL_SECONDS = 0.05
STREAMS = (STDIN, STDOUT, STDERR)


def serve() -> int:
    """Take one job from the near side, and return when its command has gone."""
    write_all(STDOUT, GREETING)
    # A thread is still reading at the end, and the interpreter cannot shut down while one reads `sys.stdin`.
    frames = unpack(open(STDIN, "rb", closefd=False))  # noqa: SIM115
    if (first := next(frames, None)) is None:
        return ExitStatus.NOT_RUN
    handover = Handover.decode(first[1])
    os.environ.update({name: handover.variables[name] for name in SERVER_VARIABLES})
    try:
        if not FarRelay(handover).run(frames):
            with suppress(Failure):
                _take_over(handover).release("cancel", retry_seconds=0)
    finally:
        if handover.tunnel:
            with suppress(OSError):
                Path(handover.tunnel).unlink()
    return ExitStatus.OK


def _take_over(handover: Handover) -> LeasedJob:
    kind = LeasedJob if handover.ends_with_command else OwnBooking
    api = Api(timeout=TIMEOUT, tunnel=_tunnel(handover))
    leased_job = kind(api, handover.submission, node=handover.job["node"], name="", lease=handover.lease)
    leased_job.job = handover.job
    return leased_job


def _tunnel(handover: Handover) -> str:
    """Return the socket that leads to the server, if one is needed. The token never goes to another loopback."""
    if not handover.tunnel or handover.loopback == loopback_id():
        return ""
    with suppress(OSError):
        if Path(handover.tunnel).lstat().st_uid == os.getuid():
            return handover.tunnel
    raise Failure(
        f"HEADROOM_URL is a loopback address, and the sshd of {handover.job['node']} does not forward to it. "
        "Set it to an address that the nodes can reach. The command was not run."
    )


def _run(handover: Handover) -> CommandResult:
    node = handover.job["node"]
    leased_job = _take_over(handover)
    invocation = handover.invocation()
    if leased_job.api.tunnel:  # Here the URL would take the command's token to whoever listens on that port.
        variables = {name: value for name, value in invocation.environment.items() if name not in SERVER_VARIABLES}
        invocation = replace(invocation, environment=variables)
    _require_server(leased_job)

    with cancelling_on_failure(leased_job):
        folder = from_wire(handover.folder)
        try:
            os.chdir(folder)
        except OSError as error:
            raise Failure(f"Cannot enter {folder} on {node}: {error.strerror}. The command was not run.") from None
        require_runnable(invocation, node)
        leased_job.heartbeat()
        return run_here(leased_job, invocation)


def _require_server(leased_job: LeasedJob) -> None:
    """Give up soon if this node cannot reach the server, where a running command would wait for it for ever."""
    for attempts_left in reversed(range(SERVER_ATTEMPTS)):
        try:
            leased_job.api.job(leased_job.job["id"])
            return
        except Failure as failure:
            if not attempts_left:
                raise Failure(f"On {leased_job.job['node']}: {failure.message} The command was not run.") from None
        time.sleep(RETRY_DELAY)


class FarRelay:
    def __init__(self, handover: Handover) -> None:
        self.handover = handover
        self.inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.sending = threading.Lock()
        self.unread: set[int] = set()
        self.deadline = time.monotonic() + handover.lease
        """The near side counts as gone if it is silent until then."""
        self.ended = False
        self.ends: dict[int, int] = {}
        """These are this process's ends of the command's standard streams."""
        self.terminal: int | None = None

    def run(self, frames: Iterator[tuple[int, bytes]]) -> bool:
        """Relay until `headroom run` ends. Return False if it had to be stopped because the near side had gone."""
        process_tree.adopt_orphans()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self.child = self._fork()
        outputs = {self.ends[stream]: stream for stream in (STDERR, STDOUT)}  # Two that are terminals share one end.
        pumps = [partial(self._send_output, descriptor, stream) for descriptor, stream in outputs.items()]
        works: list[Callable[[], None]] = [*pumps, self._deliver_input, partial(self._receive, frames)]
        threads = [threading.Thread(target=work, daemon=True) for work in works]
        for thread in threads:
            thread.start()
        while not (ended := os.waitpid(self.child, os.WNOHANG))[0]:
            if time.monotonic() > self.deadline:
                self._abandon()
                return False
            time.sleep(POLL_SECONDS)
        self.ended = True
        for thread in threads[: len(pumps)]:
            while thread.is_alive() and time.monotonic() < self.deadline:
                thread.join(POLL_SECONDS)
        if time.monotonic() < self.deadline:
            self._send(Frame.EXIT, b"%d" % os.waitstatus_to_exitcode(ended[1]))
        return True

    def _abandon(self) -> None:
        """Kill `headroom run`, whose supervisor then stops the command as it would after any `kill -9`."""
        os.kill(self.child, signal.SIGKILL)
        deadline = time.monotonic() + self.handover.grace + process_tree.KILL_TIMEOUT
        while process_tree.descendants() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _fork(self) -> int:
        """Start `headroom run` on a new terminal for the streams that are to have one, and on pipes for the rest."""
        childs_ends = {}
        if terminals := self.handover.terminals:
            self.terminal, device = os.openpty()
            termios.tcsetwinsize(device, self.handover.size)
            if STDIN not in terminals:
                tty.setraw(device)  # The user's own terminal still turns newlines into CR LF.
        for stream in STREAMS:
            if self.terminal is not None and stream in terminals:
                childs_ends[stream], self.ends[stream] = device, self.terminal
            elif stream == STDIN:
                childs_ends[stream], self.ends[stream] = os.pipe()
            else:
                self.ends[stream], childs_ends[stream] = os.pipe()
        if not (child := os.fork()):
            self._become_run(childs_ends)
        for descriptor in set(childs_ends.values()):
            os.close(descriptor)
        return child

    def _become_run(self, streams: dict[int, int]) -> NoReturn:
        status = int(ExitStatus.NOT_RUN)
        try:
            process_tree.prctl(process_tree.PR_SET_PDEATHSIG, signal.SIGKILL)
            os.setsid()
            for stream, descriptor in streams.items():
                os.dup2(descriptor, stream)
            for descriptor in {*streams.values(), *self.ends.values()}:
                os.close(descriptor)
            if STDIN in self.handover.terminals:
                fcntl.ioctl(STDIN, termios.TIOCSCTTY, 0)
            for number in (*PASSED_ON, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            exit_with(partial(_run, self.handover))
        except Failure as failure:
            failure.show()
        except SystemExit as ending:
            status = int(ending.code or 0)
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(OSError):
                sys.stderr.flush()
            os._exit(status)

    def _send(self, kind: Frame, payload: bytes = b"") -> None:
        with self.sending, suppress(OSError):
            write_all(STDOUT, pack(kind, payload))

    def _receive(self, frames: Iterator[tuple[int, bytes]]) -> None:
        with suppress(OSError):
            for kind, payload in frames:
                self.deadline = inf if kind == Frame.SUSPENDED else time.monotonic() + self.handover.lease
                if kind == Frame.INPUT:
                    self.inbox.put(payload)
                elif kind == Frame.UNREAD:
                    self.unread.add(payload[0])
                elif kind == Frame.SIGNAL and not self.ended:
                    os.kill(self.child, payload[0])
                elif kind == Frame.RESIZE and self.terminal is not None:
                    rows, columns = map(int, payload.split())
                    termios.tcsetwinsize(self.terminal, (rows, columns))
        self.deadline = -inf

    def _deliver_input(self) -> None:
        with suppress(OSError):
            while chunk := self.inbox.get():
                write_all(self.ends[STDIN], chunk)
                self._send(Frame.TAKEN)
        if self.ends[STDIN] != self.terminal:
            os.close(self.ends[STDIN])

    def _send_output(self, descriptor: int, stream: int) -> None:
        """Pass an output on until it ends. A pipe that nobody reads is closed, so that the command gets SIGPIPE."""
        with suppress(OSError):  # A terminal ends with EIO.
            while chunk := os.read(descriptor, CHUNK):
                if stream in self.unread and descriptor != self.terminal:
                    os.close(descriptor)
                    return
                self._send(Frame(stream), chunk)

"""Runs where the user typed. It hands the job to its node, and then only passes streams and signals."""

import os
import queue
import select
import signal
import sys
import termios
import threading
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from headroom.client.failures import ExitStatus, Failure
from headroom.client.remote import ssh
from headroom.client.remote.frames import CHUNK, STDERR, STDIN, STDOUT, WINDOW, Frame, pack, unpack, write_all
from headroom.client.remote.handover import Handover, loopback_id, to_wire, variables_to_send, working_folder
from headroom.client.running.execution import Interrupted
from headroom.client.running.foreground import CommandResult, has_terminal
from headroom.client.running.leased_job import LeasedJob
from headroom.client.running.supervisor import SIGNAL_STATUS_BASE, TICK, Invocation

GOODBYE_SECONDS = 2


def run_over_ssh(leased_job: LeasedJob, invocation: Invocation) -> CommandResult:
    """Run the command on the node of a job that has started."""
    folder = working_folder()
    connection = ssh.connect(leased_job)
    terminals = _terminals()
    handover = Handover(
        job=leased_job.job,
        submission=leased_job.submission,
        ends_with_command=leased_job.ends_with_command,
        lease=leased_job.lease,
        grace=invocation.grace,
        signals=[(reminder.lead_time, reminder.signal) for reminder in invocation.signals if reminder.signal],
        folder=to_wire(folder),
        words=list(map(to_wire, invocation.words)),
        variables=variables_to_send(invocation, leased_job.api.credentials),
        tunnel=connection.tunnel,
        loopback=loopback_id(),
        terminals=terminals,
        size=_size(terminals),
    )
    relay = NearRelay(connection, terminals, interval=leased_job.interval)
    try:
        with _raw_keyboard(STDIN in terminals):
            code = relay.run(handover)
    finally:
        connection.close(patience=GOODBYE_SECONDS)
    if code is None:
        raise Failure(f"The connection to {connection.node} was lost, which stops the command.")
    status = code if code >= 0 else SIGNAL_STATUS_BASE - code
    with suppress(Interrupted, Failure):  # The far side has ended the job, unless it could not reach the server.
        leased_job.heartbeat()
        leased_job.release("cancel" if status == ExitStatus.NOT_RUN else "finish", retry_seconds=0)
    typed = code == -signal.SIGINT or (relay.interrupted and has_terminal())
    return CommandResult(status, typed and status == SIGNAL_STATUS_BASE + signal.SIGINT)


class NearRelay:
    """Only the main thread writes to the connection. Other threads and the signal handlers queue their frames."""

    def __init__(self, connection: ssh.SshConnection, terminals: list[int], *, interval: float) -> None:
        self.connection = connection
        self.terminals = terminals
        self.interval = interval
        self.outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        """An empty entry says that the far side has ended."""
        self.window = threading.Semaphore(WINDOW)
        self.code: int | None = None
        self.interrupted = False

    def run(self, handover: Handover) -> int | None:
        """Return the far side's exit code, or None if the connection ended without one."""
        self.outbox.put(pack(Frame.HANDOVER, handover.encode()))
        heard = (*ssh.PASSED_ON, signal.SIGTSTP, signal.SIGWINCH)
        handlers = {
            number: signal.signal(number, self._on_signal)
            for number in heard
            if signal.getsignal(number) != signal.SIG_IGN  # As under nohup.
        }
        for work in (self._send_input, self._receive):
            threading.Thread(target=work, daemon=True).start()
        while frame := self._next_frame():
            with suppress(BrokenPipeError):
                write_all(self.connection.outgoing, frame)
            if frame == pack(Frame.SUSPENDED):
                signal.raise_signal(signal.SIGSTOP)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return self.code

    def _next_frame(self) -> bytes:
        """Wait in short steps, since a signal that another thread took is handled only when this one wakes."""
        deadline = time.monotonic() + self.interval
        while time.monotonic() < deadline:
            with suppress(queue.Empty):
                return self.outbox.get(timeout=TICK)
        return pack(Frame.ALIVE)

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGWINCH:
            self.outbox.put(pack(Frame.RESIZE, b"%d %d" % _size(self.terminals)))
        elif number == signal.SIGTSTP:
            self.outbox.put(pack(Frame.SUSPENDED))
        else:
            self.interrupted |= number == signal.SIGINT
            self.outbox.put(pack(Frame.SIGNAL, bytes([number])))

    def _send_input(self) -> None:
        with suppress(OSError):
            while sys.stdin and self.window.acquire() and (chunk := _read_input()):
                self.outbox.put(pack(Frame.INPUT, chunk))
        self.outbox.put(pack(Frame.INPUT))

    def _receive(self) -> None:
        try:
            for kind, payload in unpack(self.connection.incoming):
                if kind == Frame.EXIT:
                    self.code = int(payload)
                    return
                if kind == Frame.TAKEN:
                    self.window.release()
                elif kind in (STDOUT, STDERR):
                    self._show(kind, payload)
        finally:
            self.outbox.put(b"")

    def _show(self, stream: int, output: bytes) -> None:
        try:
            if sys.stdout if stream == STDOUT else sys.stderr:
                write_all(stream, output)
        except OSError:
            self.outbox.put(pack(Frame.UNREAD, bytes([stream])))


def _read_input() -> bytes:
    """Read from stdin, but never from a terminal while in its background, since that would stop this process."""
    while True:
        select.select([STDIN], [], [])
        if not _in_background():
            with suppress(BlockingIOError):
                return os.read(STDIN, CHUNK)
        time.sleep(TICK)


def _in_background() -> bool:
    try:
        return os.isatty(STDIN) and os.tcgetpgrp(STDIN) != os.getpgrp()
    except OSError:
        return False


def _terminals() -> list[int]:
    """Return the streams that the command gets as a terminal. The keyboard is not taken from a pipeline or a shell."""
    outputs = [stream for stream in (STDOUT, STDERR) if os.isatty(stream)]
    return [STDIN, *outputs] if os.isatty(STDIN) and STDOUT in outputs and not _in_background() else outputs


def _size(terminals: list[int]) -> tuple[int, int]:
    with suppress(termios.error, IndexError):
        return termios.tcgetwinsize(terminals[0])
    return 0, 0


@contextmanager
def _raw_keyboard(wanted: bool) -> Iterator[None]:
    """Pass every key as it is typed, so that the far side's terminal echoes it and makes the signals."""
    if not wanted:
        yield
        return
    before = termios.tcgetattr(STDIN)
    tty.setraw(STDIN, termios.TCSADRAIN)
    try:
        yield
    finally:
        if before[tty.LFLAG] & termios.ICANON:  # Otherwise another run made it raw, and that one puts it back.
            with suppress(termios.error):
                termios.tcsetattr(STDIN, termios.TCSADRAIN, before)

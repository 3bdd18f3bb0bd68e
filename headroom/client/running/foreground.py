"""Runs in the process that the user started. It forks the supervisor, forwards signals to it and waits for it."""

import os
import re
import signal
import subprocess
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from headroom.client.failures import ExitStatus
from headroom.client.running import process_tree
from headroom.client.running.leased_job import LeasedJob
from headroom.client.running.supervisor import (
    SIGNAL_STATUS_BASE,
    TO_THE_COMMAND_ALONE,
    TO_THE_GROUP,
    CommandSupervisor,
    Invocation,
)
from headroom.client.terminal import tell

PENDING = re.compile(r"^ShdPnd:\s*([0-9a-f]+)", re.MULTILINE)
FROM_THE_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGWINCH}
FORWARDED = {signal.SIGHUP, signal.SIGTERM, signal.SIGCONT} | FROM_THE_TERMINAL | TO_THE_COMMAND_ALONE
SI_KERNEL = 0x80


@dataclass(frozen=True)
class CommandResult:
    status: int
    interrupted: bool
    """The command ended by Ctrl-C."""


def has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True


def run_supervised(leased_job: LeasedJob, invocation: Invocation) -> CommandResult:
    """Run the command under a supervisor process, and return once it and all that it started have ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it was inherited as ignored, no status could be had.
    awaited = FORWARDED | {signal.SIGCHLD}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    process_tree.adopt_orphans()
    leased_job.reconnect()
    on_terminal = has_terminal()
    reading, writing = os.pipe()
    if not (supervisor := os.fork()):
        status = int(ExitStatus.NOT_RUN)
        try:
            os.close(writing)
            status = CommandSupervisor(leased_job, invocation, on_terminal=on_terminal).run(signals=reading, mask=mask)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    os.close(reading)

    detector = GroupSignalDetector() if on_terminal else None  # Only there is the command in this process group.
    typed = set()
    while not (ended := os.waitpid(supervisor, os.WNOHANG))[0]:
        received = signal.sigwaitinfo(awaited)
        to_the_group = detector is not None and detector.group_received(received.si_signo)
        if received.si_code == SI_KERNEL and received.si_signo in FROM_THE_TERMINAL:
            typed.add(received.si_signo)  # The command has had it too.
        elif received.si_signo != signal.SIGCHLD and received.si_pid != supervisor:
            with suppress(BrokenPipeError):
                os.write(writing, bytes([received.si_signo | TO_THE_GROUP * to_the_group]))
    if detector:
        detector.close()
    if (status := os.waitstatus_to_exitcode(ended[1])) < 0:
        tell(f"The process that kept job {leased_job.job['id']} was killed, and the command with it.")
        process_tree.stop(0)
        invocation.release_cards()
        status = SIGNAL_STATUS_BASE - status
    while received_late := signal.sigtimedwait(awaited, 0):  # Meant for the command; they must not end the release.
        if received_late.si_code == SI_KERNEL:
            typed.add(received_late.si_signo)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return CommandResult(status, signal.SIGINT in typed and status == SIGNAL_STATUS_BASE + signal.SIGINT)


class GroupSignalDetector:
    """This tells a signal to the whole process group from one to this process alone, which the kernel does not say.

    A second process idles in the group with the signals blocked, and whatever is pending there was sent to the group.
    """

    def __init__(self) -> None:
        """Start the idle process, which inherits this thread's signal mask and ends when this process does."""
        self.pending = 0
        self._start()

    def group_received(self, number: int) -> bool:
        """Return whether the whole group got this signal. Call it once for each signal that this process receives."""
        found = self.process and PENDING.search(Path(f"/proc/{self.process.pid}/status").read_text())
        if found and (pending := int(found[1], 16)):
            self.pending |= pending
            self.close()  # Only a new process has nothing pending.
            self._start()
        bit = 1 << (number - 1)
        had_it = bool(self.pending & bit)
        self.pending &= ~bit
        return had_it

    def close(self) -> None:
        if self.process:
            with self.process:
                self.process.kill()

    def _start(self) -> None:
        self.process = None
        with suppress(OSError):
            quiet = subprocess.DEVNULL
            self.process = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)

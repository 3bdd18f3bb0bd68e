"""Runs as the command's parent. It sends heartbeats, and stops the command when its job or `headroom run` ends.

It is a process and a session of its own, so that it works on after Ctrl-Z and after `kill -9` of `headroom run`.
"""

import errno
import os
import queue
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from headroom.client import wording
from headroom.client.failures import ExitStatus, Failure
from headroom.client.running import process_tree
from headroom.client.running.card_claim import CardClaim
from headroom.client.running.leased_job import LeasedJob
from headroom.client.running.reminders import Reminder, Reminders
from headroom.client.terminal import tell

SIGNAL_STATUS_BASE = 128
MEASURE_EVERY = 15
TO_THE_COMMAND_ALONE = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM}
"""A program gives these a meaning of its own, and its children would die of them."""
TO_THE_GROUP = 0x80
"""This is added to a forwarded signal's number if the whole foreground process group has had the signal."""
TICK = 0.25


@dataclass(frozen=True)
class Invocation:
    """This is the command to run, and how it is to be warned and stopped."""

    words: Sequence[str]
    environment: Mapping[str, str]
    grace: int
    signals: Sequence[Reminder]
    card_claim: CardClaim | None = None
    """It holds the job's cards once they are taken, if the job has any."""

    def release_cards(self) -> None:
        """Unlock the cards after the command is stopped. Whatever could not be stopped keeps the lock."""
        if self.card_claim and not process_tree.descendants():
            self.card_claim.lock.release()


def tell_without_blocking(line: str) -> None:
    """Write a message, but wait only briefly: a full pipe or Ctrl-S would hold up heartbeats and stops for ever."""
    writer = threading.Thread(target=tell, args=[line], daemon=True)
    writer.start()
    writer.join(0.5)


class CommandSupervisor:
    def __init__(self, leased_job: LeasedJob, invocation: Invocation, *, on_terminal: bool) -> None:
        self.leased_job = leased_job
        self.invocation = invocation
        self.on_terminal = on_terminal
        self.foreground_pid = os.getppid()
        self.foreground_group = os.getpgrp()
        self.reminders = Reminders(invocation.signals, leased_job.job["duration"])
        self.stop_reasons: queue.SimpleQueue[str] = queue.SimpleQueue()
        """Each entry says why the command has to be stopped, and is empty when it has ended by itself."""
        self.status: queue.SimpleQueue[int] = queue.SimpleQueue()

    def run(self, *, signals: int, mask: Iterable[int]) -> int:
        """Run the command with the signal mask `mask`, and return its status. `signals` is the foreground's pipe."""
        process_tree.adopt_orphans()
        process_tree.prctl(process_tree.PR_SET_NAME, b"job-keeper")  # `killall -9 headroom` must leave it to clean up.
        meter = process_tree.UsageMeter()
        try:
            self.command = self._start(mask)
        except OSError as error:
            tell(f"{self.invocation.words[0]}: {error.strerror}.")
            return ExitStatus.NOT_FOUND if error.errno == errno.ENOENT else ExitStatus.NOT_EXECUTABLE
        os.setsid()
        self.leased_job.on_outage = tell_without_blocking
        for work in (self._reap, partial(self._forward_signals, signals), partial(self._send_heartbeats, meter)):
            threading.Thread(target=self._stop_on_error, args=[work], daemon=True).start()
        if why := self._wait_for_stop_reason():
            tell_without_blocking(f"{why} Stopping the command.")
        elif left := process_tree.descendants():
            tell_without_blocking(
                f"Stopping what the command left running: {', '.join(str(process.pid) for process in left[:20])}."
            )
        # Where heartbeats are refused, the command has to be gone before the lease runs out.
        process_tree.stop(min(self.invocation.grace, self.leased_job.lease / 2))
        self.invocation.release_cards()
        if self.leased_job.live and not self.leased_job.as_granted:
            self.leased_job.release("cancel", retry_seconds=0)
        try:
            return self.status.get(timeout=1)
        except queue.Empty:
            return ExitStatus.NOT_RUN

    def _start(self, mask: Iterable[int]) -> subprocess.Popen:
        """Start the command. On a terminal it joins the foreground's group, so keys and job control work as usual."""

        def prepare() -> None:
            process_tree.prctl(process_tree.PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            if card_claim := self.invocation.card_claim:
                card_claim.tag.apply()
                os.set_inheritable(card_claim.lock.descriptor, True)

        group = None if self.on_terminal else 0
        command = self.invocation.words
        start = partial(
            subprocess.Popen, env=self.invocation.environment, close_fds=False, process_group=group, preexec_fn=prepare
        )
        try:
            return start(command)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            return start(["/bin/sh", "-c", 'exec "$@"', "headroom", *command])  # A script without a #! line.

    def _wait_for_stop_reason(self) -> str:
        """Return why the command must stop. Its duration runs out even while the server is away."""
        while time.monotonic() < self.leased_job.ends_at + self.leased_job.interval:
            with suppress(queue.Empty):
                return self.stop_reasons.get(timeout=TICK)
            left = self.leased_job.ends_at - time.monotonic()
            for reminder in self.reminders.take_due(left - TICK):
                self._remind(reminder, left)
        return f"The duration of job {self.leased_job.job['id']} is up."

    def _remind(self, reminder: Reminder, left: float) -> None:
        job_id = self.leased_job.job["id"]
        ends = f"Job {job_id} ends in {wording.rough_span(left)}."
        if reminder.signal:
            self._signal(reminder.signal)
            tell_without_blocking(f"{ends} The command was sent {reminder.signal.name}.")
        else:
            tell_without_blocking(f"{ends} For more time: headroom extend {job_id} +1h")

    def _stop_on_error(self, work: Callable[[], None]) -> None:
        """Do the work, and have the command stopped if it fails, since nobody would watch the command any more."""
        try:
            work()
        except Exception as error:
            cause = error.message if isinstance(error, Failure) else f"{error!r}."
            self.stop_reasons.put(f"Job {self.leased_job.job['id']} cannot be kept. {cause}")

    def _reap(self) -> None:
        """Reap children. The foreground stops and goes on with the command, so that the shell learns of Ctrl-Z."""
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WUNTRACED | os.WCONTINUED)
                if pid != self.command.pid:
                    continue
                if self.on_terminal and os.getppid() == self.foreground_pid:
                    os.kill(self.foreground_pid, signal.SIGSTOP if os.WIFSTOPPED(status) else signal.SIGCONT)
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    code = self.command.returncode = os.waitstatus_to_exitcode(status)
                    self.status.put(code if code >= 0 else SIGNAL_STATUS_BASE - code)
                    self.stop_reasons.put("")

    def _forward_signals(self, signals: int) -> None:
        while received := os.read(signals, 1):
            with suppress(ProcessLookupError):
                if not (received[0] & TO_THE_GROUP and os.getpgid(self.command.pid) == self.foreground_group):
                    self._signal(received[0] & ~TO_THE_GROUP)
        self.stop_reasons.put("`headroom run` was killed.")

    def _signal(self, number: int) -> None:
        if self.command.returncode is None:
            group = process_tree.group_of(self.command.pid)
            alone = number in TO_THE_COMMAND_ALONE
            process_tree.send((process for process in group if not alone or process.pid == self.command.pid), number)

    def _send_heartbeats(self, meter: process_tree.UsageMeter) -> None:
        """Send heartbeats while the job is as granted. Measuring costs more, so it thins out as the command ages."""
        leased_job = self.leased_job
        began = time.monotonic()
        warned = wording.idle_warning(leased_job.job)
        while leased_job.as_granted:
            age = time.monotonic() - began
            left = leased_job.ends_at - time.monotonic()
            # A heartbeat just before a reminder learns of a late extension.
            time.sleep(max(TICK, min(leased_job.interval, 1 + age, left, self.reminders.next_in(left) - 3 * TICK)))
            due = time.monotonic() - meter.at >= min(MEASURE_EVERY, age / 4)
            leased_job.heartbeat(used=meter.read() if due and self.command.returncode is None else None)
            if (warning := wording.idle_warning(leased_job.job)) and warning != warned:
                tell_without_blocking(f"Job {leased_job.job['id']}: {warning['text']}")
                warned = warning
        self.stop_reasons.put(leased_job.end_reason())

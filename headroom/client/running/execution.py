"""Runs a command on this machine once its job has started, and ends `headroom run` with the result."""

import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import NoReturn

from headroom.client import wording
from headroom.client.api import Document
from headroom.client.failures import ExitStatus, Failure, NotRun
from headroom.client.running import gpu_driver, process_tree
from headroom.client.running.card_claim import CardClaim
from headroom.client.running.foreground import CommandResult, has_terminal, run_supervised
from headroom.client.running.leased_job import LeasedJob
from headroom.client.running.reminders import Reminder
from headroom.client.running.supervisor import SIGNAL_STATUS_BASE, Invocation
from headroom.client.running.systemd_scope import SystemdScope, scope_for
from headroom.client.terminal import tell
from headroom.common.units import RAM


class Interrupted(BaseException):
    """A signal arrived while there was no command to pass it to."""


def exit_with(work: Callable[[], CommandResult]) -> NoReturn:
    """Do the work, which a signal can interrupt, and end this process as its command ended."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup, which the command inherits.
            signal.signal(number, _interrupt)
    try:
        outcome = work()
    except Failure as failure:
        raise NotRun(failure.message) from None
    except Interrupted as interruption:
        (received,) = interruption.args
        outcome = CommandResult(SIGNAL_STATUS_BASE + received, received == signal.SIGINT and has_terminal())
    if outcome.interrupted:  # A shell ends its loop or script only if the child died of the signal. It shows 130.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    sys.exit(outcome.status)


@contextmanager
def cancelling_on_failure(leased_job: LeasedJob) -> Iterator[None]:
    """Free the job if the block raises anything, an interruption included."""
    try:
        yield
    except BaseException as error:
        leased_job.release("cancel", retry_seconds=0)
        if isinstance(error, Interrupted) and leased_job.job.get("state") == "cancelled":
            tell(f"Job {leased_job.job['id']} is cancelled. The command was not run.")
        raise


def run_here(leased_job: LeasedJob, invocation: Invocation) -> CommandResult:
    """Wait for the job and its cards, run the command, and finish the job."""
    while True:
        leased_job.wait()
        tell(*wording.job(leased_job.job, {}, leased_job.api.now()))
        devices = _devices(leased_job)
        scope = scope_for(leased_job.granted)
        card_claim = CardClaim(leased_job, devices) if devices.visible else None
        if card_claim is None or card_claim.acquire():
            break
    _warn(leased_job, scope, invocation.signals)
    environment = {**invocation.environment, **_job_variables(leased_job.job, devices)}
    words = (*scope.prefix, *invocation.words)
    outcome = run_supervised(
        leased_job, replace(invocation, words=words, environment=environment, card_claim=card_claim)
    )
    if outcome.status == SIGNAL_STATUS_BASE + signal.SIGKILL and RAM in scope.enforced:
        tell("The command was killed. If nobody stopped it, it took more RAM than it booked.")
    with suppress(Interrupted):
        # The server takes an exit status to mean that the command's processes have all gone.
        leased_job.release(
            "finish", retry_seconds=leased_job.lease, exit_status=None if process_tree.descendants() else outcome.status
        )
    return outcome


def require_runnable(invocation: Invocation, node: str = "") -> None:
    """Exit with the status that a shell would give if the program cannot be run."""
    program = invocation.words[0]
    path = invocation.environment.get("PATH")
    if shutil.which(program, path=path):
        return
    exists = os.path.exists(program) if "/" in program else shutil.which(program, os.F_OK, path)  # noqa: PTH110
    where = f" on {node}" if node else ""
    tell(f"{program}: {'It cannot be executed' if exists else 'There is no such command'}{where}.")
    sys.exit(ExitStatus.NOT_EXECUTABLE if exists else ExitStatus.NOT_FOUND)


def _devices(leased_job: LeasedJob) -> gpu_driver.Devices:
    if not leased_job.job["cards"]:
        return gpu_driver.Devices()
    try:
        return leased_job.heartbeat_during(partial(gpu_driver.devices_of, leased_job.job), timeout=gpu_driver.TIMEOUT)
    except TimeoutError:
        raise Failure(f"The NVIDIA driver did not answer in {gpu_driver.TIMEOUT} s. The command was not run.") from None


def _warn(leased_job: LeasedJob, scope: SystemdScope, signals: Sequence[Reminder]) -> None:
    job = leased_job.job
    if not job["resources"].get(RAM):
        remedy = " Add --ram." if leased_job.ends_with_command else ""
        tell(f"Warning: this job books no RAM, so other jobs may be given all of it.{remedy}")
    if scope.notice:
        tell(scope.notice)
    if any(reminder.lead_time >= (job["duration"] or 0) for reminder in signals):
        tell("Warning: --signal sends nothing unless the job has a duration that is longer than the signal's time.")


def _job_variables(job: Document, devices: gpu_driver.Devices) -> dict[str, str]:
    return {
        "CUDA_VISIBLE_DEVICES": ",".join(devices.visible),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "HEADROOM_GPU_UUIDS": ",".join(devices.uuids),
        "HEADROOM_JOB": str(job["id"]),
    }


def _interrupt(number: int, frame: object) -> NoReturn:
    raise Interrupted(number)

"""Defines `headroom run`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click

from headroom.client.api import Api, Document
from headroom.client.commands.jobs import JOB_ID
from headroom.client.failures import InvalidInput
from headroom.client.flags import body_of, request_options, seconds_of
from headroom.client.remote import far_side
from headroom.client.remote.near_side import run_over_ssh
from headroom.client.remote.ssh import FAR_SIDE_FLAG
from headroom.client.running.advice import advice_for
from headroom.client.running.execution import cancelling_on_failure, exit_with, require_runnable, run_here
from headroom.client.running.foreground import CommandResult
from headroom.client.running.leased_job import TIMEOUT, LeasedJob, OwnBooking
from headroom.client.running.local_node import node_to_book, own_node, require_on_node, same_host
from headroom.client.running.reminders import read_signal
from headroom.client.running.supervisor import Invocation
from headroom.client.terminal import escape_controls

MIN_LEASE = 3


def _serve_far_side(context: click.Context, option: click.Parameter, given: bool) -> None:
    if given:
        context.exit(far_side.serve())


@click.command(context_settings={"allow_interspersed_args": False})
@request_options
@click.option("--anywhere", is_flag=True, help="On the best node, through your own ssh, in the same folder.")
@click.option("--job", "job_id", metavar="ID", type=JOB_ID, help="Inside this booking of yours, which stays booked.")
@click.option("--no-queue", is_flag=True, help="Start now or not at all.")
@click.option("--lease", metavar="SECONDS", default="60", show_default=True, help="How long silence frees the job.")
@click.option("--grace", metavar="SECONDS", default="10", show_default=True, help="From SIGTERM to SIGKILL.")
@click.option(
    "--signal",
    "signals",
    metavar="NAME@SECONDS",
    multiple=True,
    help="Send this signal so long before the duration ends: USR1@120. Repeatable.",
)
@click.option(FAR_SIDE_FLAG, is_flag=True, hidden=True, expose_value=False, callback=_serve_far_side)
@click.argument("command", metavar="-- COMMAND [ARGUMENT]...", nargs=-1, type=click.UNPROCESSED)
def run(
    command: tuple[str, ...],
    anywhere: bool,
    job_id: int | None,
    no_queue: bool,
    lease: str,
    grace: str,
    signals: tuple[str, ...],
    **flags: Any,
) -> None:
    """Book room on this machine or on any node, wait, and run a command in it.

    The status is the command's, or 125 if it could not be booked.

    This machine's node is the one with its host name, unless HEADROOM_NODE names another. With --gpu, omitted CPU and
    RAM become a policy's default, or else the cards' share of the node, as far as that is free.

    With --anywhere, the command gets your environment, except what describes the login, such as HOME. A loopback
    HEADROOM_URL is forwarded through ssh. Ctrl-Z does not suspend the command.

    With --job, several commands can share the booking. Their use and exit statuses are not reported.
    """
    body = body_of(flags)
    if job_id and body.keys() - {"node"}:
        raise InvalidInput("--job: The booking already says what the command gets. Leave out the flags of a request.")
    body["queue"] = not no_queue
    if "sku" not in body:
        body["fill"] = "share"
    lease_seconds = seconds_of("--lease", lease)
    grace_seconds = seconds_of("--grace", grace)
    if lease_seconds < MIN_LEASE:
        raise InvalidInput(f"--lease: Give at least {MIN_LEASE} seconds.")
    reminders = [read_signal(written) for written in signals]
    if "duration" in body and any(reminder.lead_time >= body["duration"] for reminder in reminders):
        raise InvalidInput(
            "--signal: Give less time than --duration, or the command would get the signal as it starts."
        )
    if not command:
        raise InvalidInput("Give a command, as in: headroom run --gpu 1 -- python train.py")
    if sys.platform != "linux":
        raise InvalidInput("`headroom run` needs Linux. Elsewhere, book with `headroom submit`.")
    invocation = Invocation(command, os.environ, grace_seconds, reminders)
    if not anywhere:
        require_runnable(invocation)  # Nobody should wait their turn for a typo.
    exit_with(partial(_book_and_run, invocation, body, job_id=job_id, anywhere=anywhere, lease=lease_seconds))


def _book_and_run(
    invocation: Invocation, body: Document, *, job_id: int | None, anywhere: bool, lease: int
) -> CommandResult:
    api = Api(timeout=TIMEOUT)
    asked = body.get("node")
    here = own_node(api) if anywhere else None
    if job_id:
        leased_job: LeasedJob = OwnBooking.find(api, job_id, body, lease=lease)
    else:
        node = (api.node(asked)["name"] if asked else "") if anywhere else node_to_book(api, asked)
        leased_job = LeasedJob(api, body, node=node, name=_default_name(invocation), lease=lease)
        leased_job.advise = partial(advice_for, api, body, node=node, anywhere=anywhere)

    with cancelling_on_failure(leased_job):
        if not job_id:
            leased_job.submit()
        leased_job.wait()
        granted = leased_job.job["node"]
        if anywhere and not (here and same_host(here, granted)):
            return run_over_ssh(leased_job, invocation)
        if anywhere:
            leased_job.submission["node"] = granted  # If it has to be submitted again, the command is still here.
            require_runnable(invocation, granted)
        elif job_id:
            require_on_node(api, leased_job.job, asked)
        return run_here(leased_job, invocation)


def _default_name(invocation: Invocation) -> str:
    """Return only the program and its script, since everybody sees a job's name and arguments can be secret."""
    program, *arguments = invocation.words
    files = [word for word in arguments[:1] if os.path.isfile(word)]  # noqa: PTH113
    return escape_controls(" ".join(Path(word).name for word in (program, *files)))[:200]

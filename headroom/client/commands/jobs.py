"""Defines the commands that check, submit, list and change jobs."""

import sys
from fnmatch import fnmatchcase
from http import HTTPStatus
from itertools import islice
from typing import Any

import click

from headroom.client import wording
from headroom.client.api import PAGE_SIZE, Api, Document
from headroom.client.failures import Denied, ExitStatus, Failure, InvalidInput, Unreachable
from headroom.client.flags import body_of, json_option, request_options, script_text, seconds_of
from headroom.client.terminal import show, show_json, show_reply, tell

LIVE = ("running", "queued")
STATES = click.Choice([*LIVE, "finished", "failed", "cancelled", "expired", "evicted", "refused"], case_sensitive=False)
VERDICTS = {"fits": ExitStatus.OK, "waits": ExitStatus.WAITS, "refused": ExitStatus.REFUSED}


class JobId(click.IntRange):
    name = "job id"


JOB_ID = JobId(1, 10**18 - 1)


@click.command()
@click.argument("numbers", metavar="[ID]...", type=JOB_ID, nargs=-1)
@click.option("--state", type=STATES, multiple=True, help="Only jobs in this state. Repeatable.")
@click.option("--all", "ended_too", is_flag=True, help="Ended jobs too.")
@click.option("--user", metavar="U", help="Only this user's.")
@click.option("--node", metavar="NAME", help="Only those on this node.")
@click.option("--origin", metavar="SYSTEM", help="Only those that it runs: headroom, kubernetes, slurm or slurm:NAME.")
@click.option("--limit", metavar="N", type=click.IntRange(1, 10**9), default=100, show_default=True, help="At most.")
@json_option
def jobs(
    numbers: tuple[int, ...], state: tuple[str, ...], ended_too: bool, limit: int, as_json: bool, **filter_flags: str
) -> None:
    """List running and waiting jobs. With IDs, tell their history."""
    api = Api()
    if numbers:
        found = [api.job(number) for number in numbers]
    else:
        states = list(state) or ([] if ended_too else list(LIVE))
        filters = {key: value for key, value in filter_flags.items() if value}
        found = list(islice(api.listing("jobs/", state=states, limit=min(limit + 1, PAGE_SIZE), **filters), limit + 1))
        if len(found) > limit:
            found.pop()
            tell(f"These are the newest {limit:,}. Raise --limit for more.")
    if as_json:
        show_json(found)
    elif numbers:
        for job in found:
            show(*wording.job(job, {}, api.now()), *wording.history(job))
    else:
        show(*wording.job_table(found, api.now()) if found else ["No jobs."])


@click.command()
@request_options
@click.option("--user", metavar="U", help="Operators only: as this user.")
@click.option("--sbatch", metavar="TEXT-OR-FILE", help="For Slurm: the flags of sbatch, or a job script.")
@json_option
def check(as_json: bool, sbatch: str | None, **flags: Any) -> None:
    """Ask whether a job would run. The status is 0 if it would start now, 3 if it would wait, and 1 if refused."""
    body = body_of(flags)
    if sbatch is not None:
        if body.keys() - {"user"}:
            raise InvalidInput("--sbatch: Put all of the request in it. Only --user goes beside it.")
        body["sbatch"] = script_text(sbatch)
    api = Api(anonymous=True)
    answer = api.post("check/", body)
    show_reply(answer, wording.answer(answer, body, api.now()), as_json=as_json)
    sys.exit(VERDICTS[answer["verdict"]])


@click.command()
@request_options
@click.option("--no-queue", is_flag=True, help="Start now or not at all.")
@click.option("--user", metavar="U", help="Operators only: on behalf of this user.")
@click.option("--key", metavar="TEXT", help="Submitting again with the same key gives the same job.")
@json_option
def submit(no_queue: bool, key: str | None, as_json: bool, **flags: Any) -> None:
    """Book resources until the job expires or you finish it. It runs no command."""
    body = body_of(flags)
    api = Api()
    if key is not None and not (key.strip() and key.isascii() and key.isprintable()):
        raise InvalidInput("--key: Give printable ASCII text.")
    headers = {"Idempotency-Key": key.strip()} if key else {}
    job = api.post("jobs/", body | {"queue": not no_queue}, headers=headers)
    show_reply(job, wording.job(job, body, api.now()), as_json=as_json)
    if job["state"] == "refused":
        sys.exit(ExitStatus.WAITS if api.status == HTTPStatus.CONFLICT else ExitStatus.REFUSED)


@click.command()
@click.argument("numbers", metavar="[ID]...", type=JOB_ID, nargs=-1)
@click.option("--name", metavar="PATTERN", help="Your jobs with such a name: 'sweep-*'.")
@click.option("--state", type=click.Choice(LIVE, case_sensitive=False), help="Your jobs in this state.")
@click.option("--all", "every", is_flag=True, help="All your jobs.")
@click.option("--user", metavar="U", help="Operators only: that user's jobs in place of yours.")
@click.option("--dry-run", is_flag=True, help="List the jobs that these flags select, and cancel nothing.")
@json_option
def cancel(
    numbers: tuple[int, ...],
    name: str | None,
    state: str | None,
    every: bool,
    user: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """End running or waiting jobs, by their IDs or many of your own at once."""
    selects = name is not None or state is not None or every
    if bool(numbers) == selects or (numbers and (dry_run or user is not None)):
        raise InvalidInput("Give either the jobs' IDs, or select jobs with --name, --state or --all.")
    if user is not None and not user.strip():
        raise InvalidInput("--user: Give a name.")
    if selects:
        api = Api()
        selected = _live_jobs(api, user or api.user(), [state] if state else list(LIVE), name)
        if dry_run or not selected:
            lines = wording.job_table(selected, api.now()) if selected else ["No running or waiting job matches."]
            show_reply(selected, lines, as_json=as_json)
            return
        numbers = tuple(job["id"] for job in selected)
    _end(numbers, "cancel", as_json)


def _live_jobs(api: Api, user: str, states: list[str], pattern: str | None) -> list[Document]:
    """Return the user's matching jobs, the waiting ones first, so that none starts in the room that another frees."""
    listed = (job for job in api.listing("jobs/", state=states, user=user) if not job.get("origin"))
    matching = (job for job in listed if pattern is None or pattern == job["name"] or fnmatchcase(job["name"], pattern))
    return sorted(matching, key=lambda job: job["state"] != "queued")


@click.command()
@click.argument("numbers", metavar="ID...", type=JOB_ID, nargs=-1, required=True)
@json_option
def finish(numbers: tuple[int, ...], as_json: bool) -> None:
    """End jobs as done, and free what they hold."""
    _end(numbers, "finish", as_json)


@click.command()
@click.argument("number", metavar="ID", type=JOB_ID)
@click.argument("span", metavar="DURATION")
@json_option
def extend(number: int, span: str, as_json: bool) -> None:
    """Set a job's whole duration (8h), or add to it (+2h)."""
    seconds = seconds_of("duration", span.removeprefix("+"))
    api = Api()
    if span.startswith("+"):
        if not (present := api.job(number)["duration"]):
            raise InvalidInput(f"Job {number} has no duration to add to.")
        seconds += present
    job = api.job(number, "extend", {"duration": seconds})
    show_reply(job, wording.job(job, {}, api.now()), as_json=as_json)


def _end(numbers: tuple[int, ...], action: str, as_json: bool) -> None:
    """End each job, and go on to the others if one cannot be ended."""
    api = Api()
    ended = []
    status = int(ExitStatus.OK)
    for number in numbers:
        try:
            ended.append(api.job(number, action))
        except Failure as failure:
            if isinstance(failure, Unreachable) or api.status == HTTPStatus.UNAUTHORIZED:
                raise
            tell(f"Job {number}: {failure.message}" if isinstance(failure, Denied) else failure.message)
            status = failure.exit_code
        else:
            if not as_json:
                show(wording.end_notice(ended[-1]))
    if as_json:
        show_json(ended)
    sys.exit(status)

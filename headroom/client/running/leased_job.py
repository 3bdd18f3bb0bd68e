"""Submits a job with a lease once, renews the lease through outages, and releases the job."""

import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from datetime import datetime
from math import inf
from typing import Any, Self, TypeVar

from headroom.client import wording
from headroom.client.api import Api, Document
from headroom.client.failures import Failure, NotFound, Unreachable
from headroom.client.terminal import tell
from headroom.common.headers import SUBMITTED_AT

RETRY_DELAY = 1
TIMEOUT = 10
ESTIMATE_DRIFT = 300
"""A waiting job's estimated start is reported again once it has moved by this many seconds."""
REPEAT_STATUS_SECONDS = 600
ADVICE_SECONDS = 60
LOST = "lost"
"""A job has this state here when the server no longer has it, as after a restore."""

Result = TypeVar("Result")


class LeasedJob:
    ends_with_command = True

    def __init__(self, api: Api, body: Document, *, node: str, name: str, lease: int) -> None:
        """`body` is what the user typed, and is what a suggestion repeats. Its own name goes before `name`."""
        self.api = api
        self.body = body
        self.lease = lease
        self.submission: Document = {"name": name} | body | {"node": node, "lease": lease}
        self.interval = min(3, lease / 6)
        """Heartbeats are this many seconds apart, so an ended job goes unnoticed for no longer."""
        self.job: Document = {}
        self.granted: Document = {}
        """This is the job as it was when `wait` returned."""
        self.ends_at = inf
        """Its duration is up at this time, by the monotonic clock."""
        self.on_outage: Callable[[str], None] = tell
        """This is called with a message when the server goes away, and when it is back."""
        self.advise: Callable[[Document], list[str]] = lambda job: []
        """This returns the other ways that there are to run a job that does not start."""
        self._advice: list[str] = []
        self._advised_at = -inf
        self._outage_causes: set[str] = set()
        self._renewed_at = 0.0

    @property
    def live(self) -> bool:
        return self.job.get("state") in ("queued", "running")

    @property
    def as_granted(self) -> bool:
        """Return whether the job still runs with all that it was granted. A restore can queue it again, or move it."""
        if any(self.job[key] != self.granted[key] for key in ("id", "state", "node")):
            return False
        covered = all(
            self.job["resources"].get(name, 0) >= amount for name, amount in self.granted["resources"].items()
        )
        return covered and set(self.job["card_slots"]) == set(self.granted["card_slots"])

    def end_reason(self) -> str:
        """Say why the job is no longer as it was granted."""
        restored = "as after a restore from a backup."
        if self.job["state"] == LOST:
            return f"The server no longer has job {self.job['id']}, {restored}"
        if self.live:
            return f"Job {self.job['id']} no longer has what it was granted, {restored}"
        return wording.end_notice(self.job)

    def submit(self) -> None:
        """Submit the job until the server answers. If a reply is lost, the idempotency key gives the same job again."""
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        while not self._try_request(lambda: self.api.post("jobs/", self.submission, headers=headers)):
            time.sleep(RETRY_DELAY)

    def submit_again(self, why: str) -> None:
        tell(f"{why} Submitting it again.")
        if (start_at := self.submission.get("start_at")) and wording.seconds_until(start_at, self.api.now()) <= 0:
            del self.submission["start_at"]
        self.submit()

    def heartbeat(self, **report: Any) -> bool:
        """Renew the lease and learn the job's state. Return False if the server cannot be reached."""
        return self._post_action("heartbeat", report)

    def poll_delay(self, began: float) -> float:
        """Return the seconds until the next heartbeat of a wait. A short job must not start and expire unseen."""
        return min(self.interval, 0.25 + (time.monotonic() - began) / 10, (self.job["duration"] or inf) / 4)

    def wait(self) -> None:
        """Wait until the job runs, and say why it does not whenever that changes."""
        reported: Document = {}
        reported_at = began = time.monotonic()
        while self.job["state"] in ("queued", LOST):
            if self.job["state"] == LOST:
                self.submit_again(self.end_reason())
                reported = {}
                continue
            if _is_worth_reporting(self.job, reported) or time.monotonic() - reported_at > REPEAT_STATUS_SECONDS:
                tell(*wording.job(self.job, self.body, self.api.now()))
                reported = self.job
                reported_at = time.monotonic()
            self._give_advice()
            renewed_at = self._renewed_at
            time.sleep(self.poll_delay(began))
            self.heartbeat()
            if self.job["state"] == "expired" and time.time() - renewed_at > self.lease:
                self.submit_again(f"Job {self.job['id']} lost its place, since no heartbeat got through.")
                reported = {}
        if self.job["state"] == "refused":
            tell(*wording.job(self.job, self.body, self.api.now()))
            self._give_advice()
            raise Failure("The command was not run.")
        if not self.live:
            raise Failure(f"{self.end_reason()} The command was not run.")
        self.granted = self.job

    def heartbeat_during(self, work: Callable[[], Result], *, timeout: float) -> Result:
        """Send heartbeats while `work` runs in a thread. Raise what it raises, or `TimeoutError` if it hangs."""
        result: Future[Result] = Future()

        def attempt() -> None:
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        deadline = time.monotonic() + timeout
        thread.join(self.interval)
        while thread.is_alive():
            if time.monotonic() > deadline:
                raise TimeoutError
            self.heartbeat()
            thread.join(self.interval)
        return result.result()

    def release(self, action: str, *, retry_seconds: float, **report: Any) -> None:
        """End the job. If the server stays away for longer than `retry_seconds`, the lease will end it."""
        began = time.monotonic()
        try:
            while self.live and not self._post_action(action, report):
                if time.monotonic() >= began + retry_seconds:
                    break
                time.sleep(RETRY_DELAY)
                if action == "finish":
                    report["ended_ago"] = int(time.monotonic() - began)
        except Failure as failure:
            tell(failure.message)
        finally:
            if self.live:
                tell(f"Job {self.job['id']} could not be ended. Its lease will free it.")

    def reconnect(self) -> None:
        """Open a new connection, since two processes must not share one."""
        self.api.reconnect(timeout=min(TIMEOUT, max(2, self.lease / 3)))

    def _give_advice(self) -> None:
        if time.monotonic() - self._advised_at < ADVICE_SECONDS or self._outage_causes:
            return
        advice = self.advise(self.job)
        if news := [line for line in advice if line not in self._advice]:
            tell(*news)
        self._advice = advice
        self._advised_at = time.monotonic()

    def _post_action(self, action: str, report: Document) -> bool:
        body = {key: value for key, value in report.items() if value is not None}
        headers = {SUBMITTED_AT: self.job["submitted_at"]}
        try:
            return self._try_request(lambda: self.api.job(self.job["id"], action, body, headers=headers))
        except NotFound:
            self.job = self.job | {"state": LOST}
            return True

    def _try_request(self, ask: Callable[[], Document]) -> bool:
        asked_at = time.time()
        try:
            job = ask()
        except Unreachable as failure:
            if failure.message not in self._outage_causes:
                self.on_outage(f"{failure.message} Trying again until it answers.")
            self._outage_causes.add(failure.message)
            return False
        if self._outage_causes:
            self.on_outage("The server answers again.")
            self._outage_causes.clear()
        self.job = job
        self._renewed_at = asked_at
        ends_at = inf
        if job["expires_at"]:
            ends_at = time.monotonic() + wording.seconds_until(job["expires_at"], self.api.now())
        self.ends_at = ends_at  # In one step, since another thread watches it.
        return True


def _is_worth_reporting(job: Document, reported: Document) -> bool:
    def summary(reply: Document) -> tuple:
        causes = {(reason["code"], reason["policy"], reason["resource"]) for reason in reply["reasons"]}
        return causes, reply["estimated_start"] is None

    if not reported or summary(job) != summary(reported):
        return True
    estimate = job["estimated_start"]
    return (
        bool(estimate)
        and abs(wording.seconds_until(estimate, datetime.fromisoformat(reported["estimated_start"]))) > ESTIMATE_DRIFT
    )


class OwnBooking(LeasedJob):
    """The user booked this job earlier, for `headroom run --job`. The command never ends it or submits it again."""

    ends_with_command = False

    @classmethod
    def find(cls, api: Api, job_id: int, body: Document, *, lease: int) -> Self:
        """Return the caller's live job, or raise a `Failure` that says why no command can run in it."""
        job = api.job(job_id)
        if job.get("origin"):
            raise Failure(f"Job {job_id} is only mirrored here from {job['origin']}, which runs its commands.")
        if job["user"] != api.user():
            raise Failure(f"Job {job_id} belongs to {job['user']}. A command can run only in a booking of your own.")
        booking = cls(api, body, node="", name="", lease=min(lease, job["lease"] or lease))
        booking.job = job
        if not booking.live:
            raise Failure(f"{wording.end_notice(job)} The command was not run.")
        if job["state"] == "queued" and not body["queue"]:
            raise Failure(f"Job {job_id} has not started, and --no-queue was given. The command was not run.")
        booking.heartbeat()
        return booking

    def submit_again(self, why: str) -> None:
        raise Failure(f"{why} The command was not run.")

    def heartbeat(self, **report: Any) -> bool:
        """Learn the job's state, and report nothing: one command's use or wait is not that of the whole job."""
        return super().heartbeat()

    def release(self, action: str, *, retry_seconds: float, **report: Any) -> None:
        """Leave the job booked."""

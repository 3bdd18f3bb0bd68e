"""Clients that repeat each operation until they get a definite answer, and remember what they were told."""

import json
import random
import time
from collections import Counter
from datetime import UTC, datetime
from http.client import HTTPException
from typing import Any

from benchmarks.faults.journal import Told
from benchmarks.wire import Client

NODES = [f"node-{number}" for number in range(6)]
MIRRORED_NODES = ["hpc-0", "hpc-1"]
USERS = [f"user{number}" for number in range(8)]
GIVE_UP_SECONDS = 180
EXCUSES = {
    "in_the_past",
    "invalid",
    "not_found",
    "job_ended",
    "too_short",
    "booked_ahead",
    "maintenance",
    "held_for_earlier_job",
}
"""An operation that expects an error takes these. Most say that it was repeated too late."""


def capacity(chance: random.Random) -> dict[str, Any]:
    return {"capacity": {"cpu": chance.randint(8, 24), "ram": chance.randint(32, 64), "gpu": chance.choice([2, 4, 4])}}


def policy(chance: random.Random) -> dict[str, Any]:
    quota = {"per": "user", "resources": {"cpu": chance.randint(6, 16), "gpu": chance.randint(2, 5)}}
    return {"name": "quota", "quotas": [quota], "max_queued": 5}


def instant(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Caller:
    def __init__(self, name: str, ports: list[int], token: str, told: Told) -> None:
        self.name = name
        self.chance = random.Random(name)
        self.ports = ports
        self.token = token
        self.told = told
        self.clients = {port: self._connect(port) for port in ports}
        self.answers: Counter[str] = Counter()
        self.faults: list[str] = []

    def ask(self, kind: str, method: str, path: str, body: Any = None, expected: tuple = (200,)) -> tuple[int, Any]:
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while (answer := self._try(method, path, body)) is None:
            assert time.monotonic() < deadline, f"No answer to {method} {path} in {GIVE_UP_SECONDS} s."
            time.sleep(0.2)
        status, reply = answer[0], json.loads(answer[1])
        self.answers[kind] += 1
        if status not in expected or any(error["code"] not in EXCUSES for error in reply.get("errors", ())):
            self.faults.append(f"{method} {path} got {status}: {answer[1][:200]!r}")
        elif path.startswith("jobs") and status < 300:
            self.told.jobs.append((reply["name"], reply["id"], reply["state"]))
        return status, reply

    def _try(self, method: str, path: str, body: Any) -> tuple[int, bytes] | None:
        port = self.chance.choice(self.ports)
        client = self.clients[port]
        client.headers["Idempotency-Key"] = body["name"] if path == "jobs" else ""
        try:
            answer = client.send(method, f"/api/v1/{path}/", body)
        except (OSError, HTTPException):
            self.answers["lost connections"] += 1
            self.clients[port] = self._connect(port)
            return None
        if answer[0] == 503:
            self.answers["503s"] += 1
            return None
        return answer

    def _connect(self, port: int) -> Client:
        return Client(port, {"Authorization": f"Bearer {self.token}"})


class Worker(Caller):
    """A worker is one client. It changes only its own jobs and maintenance windows."""

    def __init__(self, name: str, ports: list[int], token: str, told: Told) -> None:
        super().__init__(name, ports, token, told)
        self.done = 0
        self._accepted: list[dict[str, Any]] = []
        self._live: list[int] = []
        self._booked: list[tuple[int, float]] = []
        self._windows: list[tuple[str, int, str]] = []

    @property
    def word(self) -> str:
        """Return a word that no other operation uses."""
        return f"{self.name}-{self.done}"

    def work(self, operations: int) -> None:
        weights = {self.submit: 42, self.retry: 10, self.finish: 27, self.cancel: 8, self.edit: 1, self.resize: 2}
        weights |= {self.book: 7, self.extend: 1.3, self.unbook: 0.8, self.plan: 0.6, self.unplan: 0.3}
        for operation in self.chance.choices(list(weights), list(weights.values()), k=operations):
            needs = dict.fromkeys((self.retry, self.finish, self.cancel), self._live)
            needs |= {self.extend: self._booked, self.unbook: self._booked, self.unplan: self._windows}
            (operation if needs.get(operation, True) else self.submit)()
            self.done += 1

    def submit(self) -> None:
        chance = self.chance
        resources = {
            "cpu": chance.randint(1, 6),
            "ram": chance.randint(1, 16),
            "gpu": chance.choice([0, 0, 0.3, 0.5, 1, 2]),
        }
        body = {"name": self.word, "user": chance.choice(USERS), "resources": resources}
        body |= {"queue": chance.random() < 0.5, "duration": chance.choice([None, 1, 2, 600])}
        if chance.random() < 0.02:
            body["node"] = chance.choice(MIRRORED_NODES)
        status, job = self.ask("submit", "POST", "jobs", body, expected=(200, 201, 409, 422))
        if status in (200, 201):
            self._accepted = [*self._accepted[-50:], body]
            self._live.append(job["id"])
            if len(self._live) > 12:
                self.finish()

    def retry(self) -> None:
        self.ask("retry", "POST", "jobs", self.chance.choice(self._accepted))

    def finish(self) -> None:
        self.ask("finish", "POST", f"jobs/{self._live.pop(0)}/finish")

    def cancel(self) -> None:
        self.ask("cancel", "POST", f"jobs/{self._live.pop(self.chance.randrange(len(self._live)))}/cancel")

    def edit(self) -> None:
        if self.ask("edit", "PUT", "policies/quota", policy(self.chance) | {"description": self.word})[0] == 200:
            self.told.changes.append(("quota", self.word))

    def resize(self) -> None:
        node = self.chance.choice(NODES)
        body = capacity(self.chance) | {"labels": {"resized-by": self.word}}
        if self.ask("resize", "PATCH", f"nodes/{node}", body)[0] == 200:
            self.told.changes.append((node, self.word))

    def book(self) -> None:
        chance = self.chance
        start_at = round(time.time() + chance.uniform(1, 4), 3)
        resources = {"cpu": chance.randint(1, 4), "ram": chance.randint(1, 8), "gpu": chance.choice([0, 0, 0.5, 1])}
        body = {"name": self.word, "user": chance.choice(USERS), "resources": resources}
        body |= {"start_at": instant(start_at), "duration": chance.randint(2, 4)}
        status, job = self.ask("book", "POST", "jobs", body, expected=(200, 201, 400, 409, 422))
        if status in (200, 201):
            self._accepted = [*self._accepted[-50:], body]
            self._booked = [*self._booked[-1:], (job["id"], start_at)]
            self.told.bookings.append((job["id"], start_at, body["duration"]))

    def extend(self) -> None:
        job_id, start_at = self._booked[-1]
        body = {"duration": self.chance.randint(5, 7)}
        if self.ask("extend", "POST", f"jobs/{job_id}/extend", body, expected=(200, 409, 422))[0] == 200:
            self.told.bookings.append((job_id, start_at, body["duration"]))

    def unbook(self) -> None:
        self.ask("cancel a booking", "POST", f"jobs/{self._booked.pop()[0]}/cancel")

    def plan(self) -> None:
        node = self.chance.choice(NODES)
        start = time.time() + self.chance.uniform(0, 3)
        body = {"from": instant(start), "to": instant(start + self.chance.uniform(1, 2)), "reason": self.word}
        status, window = self.ask("plan maintenance", "POST", f"nodes/{node}/maintenance", body, expected=(201, 400))
        if status == 201:
            self._windows.append((node, window["id"], self.word))
            self.told.changes.append((node, self.word))

    def unplan(self) -> None:
        node, window_id, word = self._windows.pop()
        self.ask("remove maintenance", "DELETE", f"nodes/{node}/maintenance/{window_id}", expected=(200, 404))
        self.told.removals.append((node, word))  # After a 404, a try whose answer was lost has removed it.

    def watch_the_clock(self) -> None:
        """With no other request coming, a job expires only if beat, the broker and a worker have all recovered."""
        self.ask("set-up", "POST", "nodes", {"name": "spare", "capacity": {"cpu": 1000}}, expected=(201,))
        body = {"name": "last", "user": "last", "node": "spare", "resources": {"cpu": 1}, "duration": 1}
        time.sleep(max([0, *(start_at - time.time() for _, start_at, _ in self.told.bookings)]))
        _, job = self.ask("submit", "POST", "jobs", body, expected=(201,))
        deadline = time.monotonic() + GIVE_UP_SECONDS
        while self.ask("read", "GET", f"jobs/{job['id']}")[1]["state"] != "expired":
            if time.monotonic() > deadline:
                self.faults.append("The queue's clock did not come back.")
                return
            time.sleep(0.5)

"""A lean HTTP client and ways to time it. It shares the machine with the servers, so it has to cost little."""

import json
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from typing import Any

from tests.support.server import Server, installation


class Client:
    """This client keeps one connection for each thread."""

    def __init__(self, port: int, headers: dict[str, str]) -> None:
        self.port, self.headers = port, headers | {"Content-Type": "application/json"}
        self._local = threading.local()

    def send(self, method: str, path: str, body: Any = None) -> tuple[int, bytes]:
        if time.monotonic() - getattr(self._local, "used", -99) > 1:  # A server may have closed an idle one.
            self._local.connection = HTTPConnection("127.0.0.1", self.port, timeout=300)
        connection = self._local.connection
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request(method, path, payload, self.headers)
        reply = connection.getresponse()
        content, self._local.used = reply.read(), time.monotonic()
        return reply.status, content

    def fetch(self, path: str) -> bytes:
        status, content = self.send("GET", path)
        assert status == 200, (path, status, content[:300])
        return content

    def call(self, method: str, path: str, body: Any = None) -> Any:
        status, content = self.send(method, path, body)
        assert status < 300, (path, status, content[:600])
        return json.loads(content) if content else None


class Headroom(Client):
    """This is the client of a running server with a seeded fleet. It has an operator's token."""

    def __init__(self, server: Server) -> None:
        super().__init__(server.port, {"Authorization": f"Bearer {server.token()}"})
        self.server = server

    def seed(self, what: str, count: int) -> str:
        command = [sys.executable, "-m", "benchmarks.seed", what, str(count)]
        return subprocess.check_output(command, env=self.server.env, text=True)

    def post(self, path: str, body: Any = None) -> Any:
        return self.call("POST", f"/api/v1/{path}/", body)

    def start(self, body: dict[str, Any]) -> int:
        job = self.post("jobs", body)
        assert job["state"] == "running", job
        return job["id"]


@contextmanager
def headroom(nodes: int, workers: int = 1, *, ended: int = 0) -> Iterator[Headroom]:
    with installation("--workers", str(workers), HEADROOM_COLLECT_SECONDS="15") as server:
        api = Headroom(server)
        api.seed("fleet", nodes)
        if ended:
            api.seed("ended", ended)
        server.start()
        try:
            yield api
        finally:
            server.stop()


def milliseconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - began)


@dataclass(frozen=True)
class Timed:
    work: Callable[[], Any]
    rounds: int
    before: Callable[[], Any] = lambda: None
    """This runs before each round, and is not timed."""


def medians(*rivals: Timed) -> list[float]:
    """Return median milliseconds, after a warm-up. The kinds of work take turns, so a slow spell hits all alike."""
    rounds, times = rivals[0].rounds, [list[float]() for _ in rivals]
    for _ in range(rounds + rounds // 5 + 1):
        for rival, own in zip(rivals, times, strict=True):
            rival.before()
            own.append(milliseconds(rival.work))
    return [statistics.median(own[-rounds:]) for own in times]


def per_second(work: Callable[[Any], Any], items: Iterable[Any], clients: int = 16) -> float:
    items = list(items)
    with ThreadPoolExecutor(clients) as pool:
        return 1000 * len(items) / milliseconds(lambda: list(pool.map(work, items)))

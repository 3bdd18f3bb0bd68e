"""One run: the clients work, the parts are killed in turn, and the checker has the last word."""

import random
import sqlite3
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import psycopg

from benchmarks.faults import checker, journal
from benchmarks.faults.agent import CLUSTER, Agent
from benchmarks.faults.load import NODES, Worker, capacity, policy
from benchmarks.faults.parts import Installation, Part, started

CLIENTS = 8


@dataclass
class Report:
    answers: Counter[str]
    kills: Counter[str]
    checked: Counter[str]
    promises: Counter[str]
    faults: list[str]


def run(*, operations: int, kill_every: int, seed: int = 1, embedded: bool = False, unlocked: bool = False) -> Report:
    chance, kills = random.Random(seed), Counter[str]()
    with started(embedded=embedded, unlocked=unlocked) as installation:
        with closing(_connect(installation)) as database:
            journal.install(database, sqlite=embedded)
        told = journal.Told()
        ports = installation.ports
        workers = [Worker(f"{seed}.{number}", ports, installation.token, told) for number in range(CLIENTS)]
        agent = Agent(f"{seed}.agent", ports, installation.server.token("agent", "agent", "--cluster", CLUSTER), told)
        for name in NODES:
            workers[0].ask("set-up", "POST", "nodes", {"name": name} | capacity(chance), expected=(201,))
        workers[0].ask("set-up", "POST", "policies", policy(chance), expected=(201,))
        agent.begin()
        with ThreadPoolExecutor(CLIENTS + 1) as pool:
            working = [pool.submit(worker.work, operations // CLIENTS) for worker in workers]
            reporting = pool.submit(agent.work, until=lambda: all(future.done() for future in working))
            victims: list[Part] = []
            for _ in _reviving(installation, until=[*working, reporting]):
                if sum(worker.done for worker in workers) >= (kills.total() + 1) * kill_every < operations:
                    victims = victims or chance.sample(installation.parts, len(installation.parts))
                    kills[victims[-1].kind] += 1
                    victims.pop().kill()
            if not unlocked:
                list(_reviving(installation, until=[pool.submit(workers[0].watch_the_clock)]))
        for part in installation.parts:
            if part.kind != "PostgreSQL":
                part.kill()
        with closing(_connect(installation)) as database:
            found = checker.check(database, told)
    callers = [*workers, agent]
    faults = found.faults + [fault for caller in callers for fault in caller.faults]
    return Report(sum((caller.answers for caller in callers), Counter()), kills, found.checked, found.promises, faults)


def _reviving(installation: Installation, *, until: list[Future]) -> Iterator[None]:
    """Restart whatever has ended, several times a second, until this work is done."""
    while wait(until, timeout=0.07).not_done:
        for part in installation.parts:
            part.revive()
        yield
    for future in until:
        future.result()


def _connect(installation: Installation) -> Any:
    if url := installation.server.env.get("DATABASE_URL"):
        return psycopg.connect(url, autocommit=True)
    return sqlite3.connect(installation.server.data_dir / "headroom.sqlite3", timeout=60, isolation_level=None)

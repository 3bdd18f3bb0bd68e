"""Plays two seeded workloads through the real queue on a simulated clock, and through first come, first served.

    python -m benchmarks.fairness [--seeds 1 2 3]

In `flood`, one user queues hundreds of jobs at once, and another submits one now and then. In `stream`, a job needs a
whole node while small jobs of several users keep arriving. First come, first served is played in both its forms:
strict, where the head of the queue blocks the rest, and skipping, where any job that fits may start.
"""

import argparse
import os
import random
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial

import django

NODES, CORES = 2, 8


@dataclass(frozen=True)
class Arrival:
    at: int
    user: str
    cores: int
    duration: int


def flood(chance: random.Random, size: int) -> list[Arrival]:
    heavy = [Arrival(0, "heavy", chance.randint(1, 2), chance.randint(300, 900)) for _ in range(size)]
    return heavy + [Arrival(at, "watched", 2, 300) for at in range(100, 20 * size, 600)]


def stream(chance: random.Random, size: int) -> list[Arrival]:
    """The small jobs ask for a little more than the fleet can do."""
    times = [0] * NODES * CORES + [30 * number for number in range(1, size)]
    small = [Arrival(at, f"user{chance.randrange(4)}", 1, chance.randint(300, 900)) for at in times]
    return sorted([*small, Arrival(100, "watched", CORES, 600)], key=lambda arrival: arrival.at)


def through_headroom(arrivals: list[Arrival]) -> list[float]:
    """Each job's start. The database is left as it was."""
    from django.db import transaction

    from headroom.accounts.users import ensure_user
    from jobs import admission, clock
    from jobs.models import Job
    from jobs.orders import Order
    from nodes import inventory

    origin = datetime(2030, 1, 1, tzinfo=UTC)
    with transaction.atomic():
        for number in range(NODES):
            inventory.add_node(name=f"n{number}", capacity={"cpu": 1000 * CORES})
        pending = list(reversed(arrivals))
        while ends := [job.expires_at for job in Job.objects.filter(state="running")] + [
            origin + timedelta(seconds=arrival.at) for arrival in pending[-1:]
        ]:
            now = min(end for end in ends if end)
            clock.tick(now=now)
            while pending and origin + timedelta(seconds=pending[-1].at) <= now:
                arrival = pending.pop()
                order = Order({"cpu": 1000 * arrival.cores}, duration=arrival.duration)
                admission.submit(user=ensure_user(name=arrival.user), order=order, now=now)
        starts = [
            (at - origin).total_seconds() for at in Job.objects.order_by("pk").values_list("started_at", flat=True)
        ]
        transaction.set_rollback(True)
    return starts


def first_come_first_served(arrivals: list[Arrival], *, skipping: bool) -> list[float]:
    starts: dict[int, float] = {}
    running: list[tuple[int, int, int]] = []
    now = 0
    while len(starts) < len(arrivals):
        running = [job for job in running if job[0] > now]
        for number, arrival in enumerate(arrivals):
            if number in starts or arrival.at > now:
                continue
            free = [CORES - sum(cores for _, on, cores in running if on == node) for node in range(NODES)]
            if fitting := [node for node in range(NODES) if free[node] >= arrival.cores]:
                starts[number] = now
                running.append((now + arrival.duration, min(fitting, key=free.__getitem__), arrival.cores))
            elif not skipping:
                break
        now = min([job[0] for job in running] + [arrival.at for arrival in arrivals if arrival.at > now])
    return [starts[number] for number in range(len(arrivals))]


QUEUES: dict[str, Callable[[list[Arrival]], list[float]]] = {
    "Headroom": through_headroom,
    "strict": partial(first_come_first_served, skipping=False),
    "skipping": partial(first_come_first_served, skipping=True),
}


def waits(arrivals: list[Arrival]) -> dict[str, tuple[float, float]]:
    """By queue: the watched user's longest wait, and the time when the last job ends, in seconds."""
    found = {}
    for name, play in QUEUES.items():
        jobs = list(zip(arrivals, play(arrivals), strict=True))
        longest = max(start - arrival.at for arrival, start in jobs if arrival.user == "watched")
        found[name] = longest, max(start + arrival.duration for arrival, start in jobs)
    return found


def main() -> None:
    from tests.support.server import installation

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--jobs", type=int, default=300)
    options = parser.parse_args()
    with installation() as server:
        os.environ.update(server.env, DJANGO_SETTINGS_MODULE="headroom.settings")
        django.setup()
        print(f"{'':18}{'longest wait, min':>20}{'all done, min':>16}")
        for scenario in (flood, stream):
            runs = [waits(scenario(random.Random(seed), options.jobs)) for seed in options.seeds]
            for name in QUEUES:
                wait, end = (statistics.mean(run[name][part] for run in runs) / 60 for part in (0, 1))
                print(f"{scenario.__name__:8}{name:10}{wait:20.1f}{end:16.1f}")


if __name__ == "__main__":
    main()

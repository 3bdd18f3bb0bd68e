"""Made-up fleets and histories for proposals. Amounts are cores, GiB and cards, and times are hours."""

import random
from datetime import UTC, datetime

from headroom.common import units
from jobs.replays.records import History, PastJob, Scenario
from jobs.scheduler import ResourceRequest
from jobs.scheduler.records import DAY
from nodes.records import NodeSpec

HOUR = 3600
FIRST = 20_000 * DAY
LAB = {
    **{f"a100-{number}": {"cpu": 64, "ram": 512, "disk": 3600, "gpu": 8} for number in (1, 2)},
    **{f"rtx-{number}": {"cpu": 32, "ram": 256, "disk": 1800, "gpu": 4} for number in (1, 2, 3)},
    "plain": {"cpu": 64, "ram": 512, "disk": 3600},
}


def whole(amounts):
    return {name: units.parse(name, amount) for name, amount in amounts.items()}


def fleet(nodes, *policies, labels=None):
    """A scenario of nodes, given as sizes by name. `labels` are by name too."""
    specs = (
        NodeSpec(number, name, whole(size), whole(size), labels=(labels or {}).get(name, {}))
        for number, (name, size) in enumerate(nodes.items(), 1)
    )
    return Scenario(tuple(specs)).with_policies(policies)


def job(user, at, runs, *, peak=None, omits=(), node="", **amounts):
    return {"user": user, "at": at, "runs": runs, "peak": peak, "omits": omits, "node": node, "amounts": amounts}


def daily(jobs, days=range(9)):
    return [each | {"at": each["at"] + 24 * day} for day in days for each in jobs]


def history(jobs, days=9):
    """A history in which no job is said to have waited."""
    past = []
    for number, each in enumerate(sorted(jobs, key=lambda each: each["at"]), 1):
        amounts = whole(each["amounts"])
        stated = tuple(sorted(pair for pair in amounts.items() if pair[0] not in each["omits"]))
        request = ResourceRequest(each["user"], stated, node=each["node"])
        at = FIRST + round(each["at"] * HOUR)
        peak = each["peak"] and whole(each["peak"])
        past.append(PastJob(number, request, amounts, at, at, at + round(each["runs"] * HOUR), peak=peak))
    return History(FIRST, FIRST + days * DAY, past)


def sheet(jobs):
    """The same history as a file for `import/jobs/`."""
    rows = ["id,user,submitted,started,ended,cpu,ram,disk,gpu"]
    for past in history(jobs).jobs:
        times = (
            datetime.fromtimestamp(at, UTC).isoformat() for at in (past.submitted_at, past.started_at, past.ended_at)
        )
        amounts = (units.bare(name, past.amounts.get(name, 0)) for name in units.STANDARD)
        rows.append(",".join(map(str, (past.id, past.request.user, *times, *amounts))))
    return "\n".join(rows)


def lab_month(count=3000, *, load=0.6, seed=1):
    """Thirty days of jobs for `LAB`, mostly by day. They ask for about `load` of its cards.

    On two mornings in three, three jobs without a card each take nearly all the CPUs or the RAM of a large node.
    """
    chance = random.Random(seed)
    hours = load * 28 * 720 / (count * 0.75 * 1.75)
    jobs = []
    for day in chance.sample(range(30), 20):
        cpu, ram = chance.choice([(64, 128), (60, 240), (8, 480)])
        jobs += [job("prep", 24 * day + chance.uniform(7, 9), chance.uniform(4, 8), cpu=cpu, ram=ram, disk=200)] * 3
    while len(jobs) < count:
        at = 24 * chance.randrange(30) + chance.gauss(14, 4) % 24
        user = f"user{chance.randrange(12)}"
        length = min(8, chance.lognormvariate(-0.32, 0.8))
        if chance.random() < 0.25:
            cpu = chance.choice([1, 1, 2, 4])
            jobs.append(job(user, at, length, cpu=cpu, ram=cpu * chance.choice([2, 4, 8]), disk=20))
        else:
            gpu = chance.choice([1, 1, 1, 1, 1, 2, 3, 4])
            cpu, ram = (gpu * chance.choice(sizes) for sizes in ((2, 4, 4, 6, 8), (16, 24, 32, 48, 64)))
            jobs.append(job(user, at, hours * length, cpu=cpu, ram=ram, disk=chance.randint(10, 200), gpu=gpu))
    return jobs

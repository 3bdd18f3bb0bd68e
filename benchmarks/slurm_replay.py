"""Compares a replay with a real Slurm's run of the same jobs. Run `python -m benchmarks.slurm_replay` as root."""

import os
import random
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import mean, median

import django

from tests.support.programs import eventually
from tests.support.slurm import Site, Slurm, slurm_cluster

SEED = 16
JOBS = 60
ARRIVALS_SECONDS = 75
USERS = ("mail", "news", "proxy")
NODES = {"g1": (16, 128, 4), "g2": (16, 128, 4), "c1": (16, 64, 0)}
"""Each node has these CPUs, GiB of RAM and GPUs."""
SHAPES = [(2, 8, 1), (4, 32, 1), (4, 32, 1), (8, 64, 2), (4, 8, 0), (8, 32, 0), (16, 48, 0)]
SITE = Site(
    name="bench",
    nodes={
        name: f"CPUs={cpus} RealMemory={ram * 1024}" + (f" Gres=gpu:{gpus}" if gpus else "")
        for name, (cpus, ram, gpus) in NODES.items()
    },
    settings=["AccountingStorageTRES=gres/gpu", "PartitionName=main Nodes=ALL Default=YES"],
    accounting=["add account lab", f"add user {','.join(USERS)} Account=lab"],
)
COLUMNS = "JobID,User,Account,Partition,State,Submit,Start,End,Elapsed,Timelimit,AllocTRES,NodeList,JobName"


@dataclass(frozen=True)
class Run:
    submitted: float
    started: float
    ended: float


def run_on(slurm: Slurm) -> str:
    """Submit the seeded jobs as they arrive, and return what sacct prints once all have ended."""
    draw = random.Random(SEED)
    began = time.monotonic()
    for arrival in sorted(draw.uniform(0, ARRIVALS_SECONDS) for _ in range(JOBS)):
        cpus, ram, gpus = draw.choice(SHAPES)
        flags = f"-c {cpus} --mem={ram}G -t 1" + (f" --gres=gpu:{gpus}" if gpus else "")
        time.sleep(max(0, began + arrival - time.monotonic()))
        slurm.submit(draw.choice(USERS), flags, f"sleep {draw.randint(6, 20)}")
    command = ["sacct", "-P", "-a", "-S", "now-1hours", "-o", COLUMNS]
    eventually(lambda: time.sleep(1) or slurm.run(*command, "-X").stdout.count("|COMPLETED|") == JOBS, 120)
    return slurm.run("env", "TZ=UTC", *command).stdout


def replay(sacct: str) -> tuple[list[Run], list[Run]]:
    """Import the nodes and the jobs, and return how each job really ran, then how it ran in the replay."""
    from django.core.management import call_command

    from integrations.imports.apply import apply_import
    from integrations.imports.contents import read_file
    from integrations.imports.plan import validate
    from integrations.registry import IMPORTERS
    from jobs.replays.history import load_history
    from jobs.replays.player import play
    from jobs.replays.scenarios import todays_scenario

    call_command("migrate", verbosity=0)
    now = datetime.now(UTC)
    nodes = "\n".join(["name,cpu,ram,gpu", *(",".join(map(str, (name, *size))) for name, size in NODES.items())])
    for kind, text, options in (("nodes", nodes, {}), ("jobs", sacct, {"time_zone": "UTC"})):
        contents = validate(read_file(IMPORTERS[kind], text.encode(), **options))
        apply_import(validated=contents, title=kind, author="benchmark", now=now)
    today = todays_scenario(now)
    outcomes = play(load_history(now - timedelta(hours=1), now, today), today).outcomes
    if sum(not outcome.refused for outcome in outcomes) != JOBS:
        raise SystemExit("The replay did not run every job, so there is nothing to compare.")
    real = [Run(each.job.submitted_at, each.job.started_at, each.job.ended_at) for each in outcomes]
    return real, [Run(each.job.submitted_at, each.started_at, each.ended_at) for each in outcomes]


def mean_wait(runs: list[Run]) -> float:
    return mean(run.started - run.submitted for run in runs)


def makespan(runs: list[Run]) -> float:
    return max(run.ended for run in runs) - min(run.submitted for run in runs)


def main() -> None:
    with slurm_cluster(SITE) as slurm:
        version = slurm.run("sinfo", "--version").stdout.strip()
        sacct = run_on(slurm)
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= {"DJANGO_SETTINGS_MODULE": "headroom.settings", "HEADROOM_DATA_DIR": folder, "DATABASE_URL": ""}
        django.setup()
        real, played = replay(sacct)
    waited = sum(run.started - run.submitted > 5 for run in real)
    print(f"{version}, {len(NODES)} nodes, {JOBS} jobs, of which {waited} waited more than 5 s")
    misses = [abs(ours.started - theirs.started) for ours, theirs in zip(played, real, strict=True)]
    within = sum(miss <= 5 for miss in misses) / JOBS
    print(f"Starts: {within:.0%} within 5 s of Slurm's; median {median(misses):.1f} s off, at most {max(misses):.0f} s")
    for name, figure in (("Mean wait", mean_wait), ("Makespan", makespan)):
        deviation = figure(played) / figure(real) - 1
        print(f"{name}: {figure(real):.1f} s in Slurm, {figure(played):.1f} s in the replay: {deviation:+.1%}")


if __name__ == "__main__":
    main()

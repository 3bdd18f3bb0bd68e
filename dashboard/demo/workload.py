"""Lists the jobs that the lab's people submit again and again, and how much of its request each really uses."""

import math
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from random import Random
from typing import Any

from jobs.serializers import JobSpecSerializer
from jobs.specs import JobSpec

MINUTE = 60
HOUR = 3600
DAY = 86400


@dataclass(frozen=True, eq=False)
class RecurringJob:
    """Its user submits this job again once it has ended. Times are in seconds."""

    user: str
    name: str
    request: dict[str, Any]
    run_time: float
    age: float
    """The first job is submitted this long before the demo opens."""
    pause: float = MINUTE
    """The next job is submitted this long after one ends."""
    cpu: float = 0.7
    ram: float = 0.65
    gpu: float = 0.9
    """`cpu`, `ram` and `gpu` are the shares of its request that the job uses."""
    repeats: bool = True
    held_back: bool = False
    """Each job's command first waits for the processes of the one before."""

    @cached_property
    def spec(self) -> JobSpec:
        step = HOUR if self.run_time >= HOUR else 5 * MINUTE
        duration = math.ceil(1.3 * self.run_time / step) * step
        return JobSpecSerializer().run_validation({"name": self.name, "duration": duration} | self.request)

    def exit_status(self, started_at: datetime) -> int:
        """Return the exit status of its command, which fails about one time in ten."""
        return int(Random(f"{self.name} {started_at:%d %H:%M}").random() < 0.1)

    def run_time_of(self, job_id: int) -> float:
        return self.run_time * Random(job_id).uniform(0.85, 1.15)


def ask(cpu: int, ram: int, gpu: float = 0, disk: int = 0, *, on: str = "", **more: Any) -> dict[str, Any]:
    amounts = {"cpu": cpu, "ram": ram, "gpu": gpu, "disk": disk}
    return {"resources": {name: amount for name, amount in amounts.items() if amount}, "node": on} | more


# These stay with the server that has their data, and together they fit it. The past has them too.
PINNED_JOBS = [
    RecurringJob("vision-1", "vit-pretrain", ask(48, 384, 4, 2400, on="gpu-01"), 30 * HOUR, 14 * HOUR),
    RecurringJob("speech-1", "asr-finetune", ask(24, 192, 2, 900, on="gpu-01"), 9 * HOUR, 4 * HOUR, gpu=0.8),
    RecurringJob(
        "robotics-2", "notebook", ask(12, 96, 1, 200, on="gpu-01"), 8 * HOUR, 2 * HOUR, cpu=0.03, ram=0.2, gpu=0
    ),
    RecurringJob("vision-2", "detector-train", ask(12, 96, 2, 500, on="gpu-02"), 14 * HOUR, 6 * HOUR),
    RecurringJob("robotics-1", "sim-rollouts", ask(20, 48, 1, 150, on="gpu-02"), 20 * HOUR, 9 * HOUR, cpu=0.9, gpu=0.4),
    RecurringJob("vision-3", "diffusion-lora", ask(24, 160, 2, 800, on="gpu-03"), 7 * HOUR, 3 * HOUR),
    RecurringJob("speech-2", "tts-serve", ask(6, 48, 0.5, 100, on="gpu-03"), 40 * HOUR, 20 * HOUR, cpu=0.3, gpu=0.5),
    RecurringJob("language-3", "embed-serve", ask(4, 32, 0.25, 60, on="gpu-03"), 24 * HOUR, 9 * HOUR, cpu=0.4, gpu=0.6),
    RecurringJob(
        "language-1", "lm-pretrain", ask(144, 1408, 8, 6400, on="gpu-04"), 50 * HOUR, 20 * HOUR, cpu=0.5, gpu=0.96
    ),
    RecurringJob("language-2", "reward-model", ask(72, 704, 4, 3200, on="gpu-05"), 9 * HOUR, 6 * HOUR, cpu=0.45),
    RecurringJob("vision-2", "video-encoder", ask(36, 352, 2, 1600, on="gpu-05"), 6 * HOUR, 3 * HOUR),
    RecurringJob("robotics-1", "policy-train", ask(64, 320, 4, 1200, on="gpu-06"), 12 * HOUR, 4 * HOUR, gpu=0.75),
    RecurringJob("language-3", "distill", ask(12, 128, 1, 400, on="gpu-06"), 4 * HOUR, HOUR),
    RecurringJob("speech-2", "vocoder-train", ask(24, 192, 2, 700, on="gpu-07"), 16 * HOUR, 9 * HOUR, repeats=False),
    RecurringJob("vision-3", "depth-train", ask(16, 96, 2, 400, on="gpu-08"), 10 * HOUR, 4 * HOUR, repeats=False),
    RecurringJob(
        "data-1", "feature-store", ask(40, 320, 0, 6000, on="prep-01"), 48 * HOUR, 20 * HOUR, cpu=0.25, ram=0.3
    ),
    RecurringJob("data-2", "tokenize", ask(20, 128, 0, 2000, on="prep-01"), 8 * HOUR, 3 * HOUR, cpu=0.5, ram=0.45),
    RecurringJob("data-1", "ingest", ask(60, 384, 0, 5000, on="prep-02"), 44 * HOUR, 14 * HOUR, cpu=0.22, ram=0.3),
]

# These go wherever admission puts them, or wait, or are refused.
UNPINNED_JOBS = [
    RecurringJob("data-2", "dedupe", ask(12, 96, tier="mid"), 3 * HOUR, HOUR, cpu=0.6),
    RecurringJob("speech-1", "resample-audio", ask(8, 32, on="prep-02", tier="batch"), 2 * HOUR, HOUR, 4 * MINUTE),
    RecurringJob("vision-1", "thumbnails", ask(6, 24, on="prep-02", tier="batch"), HOUR, 40 * MINUTE, 2 * MINUTE),
    RecurringJob(
        "vision-3", "plot-results", ask(20, 160, 1, gpu_model=["A100"]), 15 * MINUTE, HOUR, HOUR, 0.1, 0.08, 0.2
    ),
    RecurringJob("speech-1", "asr-scale-up", {"sku": "h100-8"}, 5 * HOUR, 40 * MINUTE, 20 * MINUTE),
    RecurringJob("robotics-2", "grasp-train", ask(48, 384, 4, gpu_model=["A100"]), 3 * HOUR, 25 * MINUTE, 20 * MINUTE),
    RecurringJob("language-1", "lm-ablation", {"sku": "h100-8"}, 4 * HOUR, 15 * MINUTE, HOUR),
    RecurringJob("robotics-2", "render-scenes", ask(48, 128, 1), HOUR, 25 * MINUTE, 45 * MINUTE),
    RecurringJob("vision-2", "long-baseline", ask(16, 128, 2, duration=7 * DAY), HOUR, 15 * MINUTE, HOUR),
    RecurringJob("language-2", "benchmark-suite", {"sku": "h100-1"}, 25 * MINUTE, 15 * MINUTE),
    RecurringJob("vision-1", "lr-sweep", ask(8, 64, 1, gpu_model=["A100"]), 4 * MINUTE, 2 * MINUTE, 20),
    RecurringJob("speech-2", "wer-eval", ask(4, 24, 0.5, gpu_memory=20), 3 * MINUTE, 2 * MINUTE, 30, gpu=0.7),
    RecurringJob("language-3", "unit-tests", ask(2, 16, 0.25, gpu_model=["L40S"]), 45, 0, 20, gpu=0.5, held_back=True),
]


def _sweep(user: str, name: str, cpu: int, ram: int, model: str, run_time: float, used: float) -> RecurringJob:
    return RecurringJob(user, name, ask(cpu, ram, 1, gpu_model=[model]), run_time, 0, ram=used, repeats=False)


# Only the past has these, several at a time each morning. Those that ask for far more RAM than they use leave
# cards stranded, within what the lab's policies allow.
SWEEPS = {
    _sweep("vision-3", "augment-sweep", 6, 96, "RTX-3090", 2 * HOUR, 0.3): 7,
    _sweep("speech-2", "decoder-sweep", 12, 192, "A100", 3 * HOUR, 0.3): 8,
    _sweep("robotics-2", "seed-sweep", 4, 32, "RTX-3090", HOUR, 0.65): 3,
}

RECURRING_JOBS = {(recurring.user, recurring.name): recurring for recurring in (*PINNED_JOBS, *UNPINNED_JOBS, *SWEEPS)}

"""Measures how far the system clock has been set, by comparing it with a clock that nobody can set."""

import time
from datetime import timedelta

SMALLEST_STEP = timedelta(seconds=10)
"""A smaller step is left alone: its effects pass within as many seconds."""
STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class StepDetector:
    def __init__(self) -> None:
        self._baseline = time.time(), time.clock_gettime(STEADY_CLOCK)

    def step(self) -> timedelta | None:
        """Return how far the clock has been set since this was made, if that is far enough to matter."""
        wall, steady = self._baseline
        elapsed = max(0, time.clock_gettime(STEADY_CLOCK) - steady)
        step = timedelta(seconds=time.time() - wall - elapsed)
        return step if abs(step) >= SMALLEST_STEP else None

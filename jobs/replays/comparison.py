"""Sets a scenario beside the baseline, and the baseline beside what really happened."""

from collections.abc import Sequence
from typing import Any

from headroom.common.units import Amounts
from jobs.replays.player import play
from jobs.replays.records import History, Note, Outcome, Playback, Progress, Scenario, part_of, unwatched
from jobs.replays.summary import as_it_happened, figures, summarize, wait_bands
from policies.rules.sentences import counted

EXACT = 5
NEAR = 300
NEAR_SHARE = 0.25
"""A start is near the real one within `NEAR` seconds, or within this share of the real wait if that is more."""
TRUSTED_JOBS = 0.5
"""A baseline is trusted if its mean wait is near the real one, and at least this share of its starts are."""
TRUSTED_REFUSALS = 0.05


def replay(history: History, today: Scenario, changed: Scenario, progress: Progress = unwatched) -> dict[str, Any]:
    if changed == today:
        baseline = play(history, today, progress)
        return compare(baseline, baseline)
    return compare(play(history, today, part_of(progress, 0, 0.5)), play(history, changed, part_of(progress, 0.5, 1)))


def compare(baseline: Playback, scenario: Playback) -> dict[str, Any]:
    """Return a run's result, from two playbacks of one history."""
    before = summarize(baseline)
    actual = as_it_happened(baseline.history)
    pairs = list(zip(baseline.outcomes, scenario.outcomes, strict=True))
    both = [pair for pair in pairs if not (pair[0].refused or pair[1].refused)]
    notes = list(baseline.history.notes)
    if lost := sum(after.refused and not earlier.refused for earlier, after in pairs):
        message = (
            f"The scenario refuses {counted(lost, 'job')} that the baseline runs. "
            "Refused jobs have no wait and leave room for others, so shorter waits may be no gain."
        )
        notes.insert(0, Note(code="work_refused", message=message))
    if smaller := sum(not after.resized and _has_less(after.amounts, earlier.amounts) for earlier, after in both):
        message = (
            f"The scenario fills in less for {counted(smaller, 'job')} that left an amount out. "
            "They are taken to run as long as before, which may flatter it."
        )
        notes.append(Note(code="smaller_defaults", message=message))
    return {
        "baseline": before,
        "scenario": before if scenario is baseline else summarize(scenario),
        "in_both": {
            "jobs": len(both),
            "baseline_wait_mean": figures([earlier for earlier, _ in both])["wait_mean"],
            "scenario_wait_mean": figures([after for _, after in both])["wait_mean"],
        },
        "actual": figures(actual) | {"waits": wait_bands(actual)},
        "fidelity": _fidelity(baseline, actual),
        "notes": notes,
    }


def _has_less(amounts: Amounts, than: Amounts) -> bool:
    return any(amounts.get(name, 0) < amount for name, amount in than.items())


def _fidelity(baseline: Playback, actual: Sequence[Outcome]) -> dict[str, Any]:
    """Return how near a baseline came to what really happened. A job that it refuses counts as a miss."""
    misses = [
        (abs(played.started_at - real.started_at), real.wait)
        for played, real in zip(baseline.outcomes, actual, strict=True)
    ]
    jobs = len(misses) or 1
    played = figures(baseline.outcomes)
    real_mean = figures(actual)["wait_mean"]
    error = played["wait_mean"] - real_mean
    near = sum(_is_near(miss, wait) for miss, wait in misses) / jobs
    return {
        "within_5s": round(sum(miss <= EXACT for miss, _ in misses) / jobs, 4),
        "near": round(near, 4),
        "wait_mean_error": round(error, 3),
        "trusted": near >= TRUSTED_JOBS and _is_near(error, real_mean) and played["refused"] <= TRUSTED_REFUSALS * jobs,
    }


def _is_near(miss: float, wait: float) -> bool:
    return abs(miss) <= max(NEAR, NEAR_SHARE * wait)

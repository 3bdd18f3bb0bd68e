"""Puts the result of a replay, a proposal or a ranking of servers into sentences, figures and rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import fmean
from typing import Any

from dashboard.figures.what_if import change_figure, savings_figure, series_figure, waits_figure
from dashboard.templatetags.amounts import number
from dashboard.templatetags.times import rough_span
from jobs.models import ReplayRun
from policies.editor.wording import PolicyDescription
from policies.models import Policy
from policies.rules.sentences import counted

Result = Mapping[str, Any]

REFUSAL = "work_refused"
MAX_BARS = 12
MAX_ROWS = 300
STEPS_PER_ROW = 12
BREAKDOWNS = {"user": "By user", "group": "By group", "size": "By job size"}
SERIES = {"waiting_jobs": "Jobs waiting", "stranded_gpus": "GPUs stranded"}
VERDICTS = {
    "offered": "Suggested",
    "helps": "Also helps",
    "no_gain": "Too little gain",
    "noise": "May be chance",
    "refuses": "Refuses jobs",
    "starves": "Leaves somebody behind",
    "did_not_hold": "Did not hold",
}


@dataclass(frozen=True)
class WaitChange:
    """This compares the jobs of one user, group or size in the baseline and in the scenario."""

    name: str
    before: Result
    after: Result

    @property
    def refused(self) -> int:
        """Return how many more of the jobs are refused, or fewer if it is negative."""
        return int(self.after["refused"] - self.before["refused"])

    @property
    def seconds(self) -> int:
        """Return how much longer the mean wait is. Means over different jobs are not compared, so it is then 0."""
        return 0 if self.refused else round(self.after["wait_mean"] - self.before["wait_mean"])

    @property
    def pays(self) -> bool:
        return self.refused > 0 or self.seconds > 0

    @property
    def words(self) -> str:
        if self.refused:
            return f"{abs(self.refused):,} {'more' if self.pays else 'fewer'} refused"
        return f"{rough_span(abs(self.seconds))} {'longer' if self.pays else 'less'}" if self.seconds else "No change"


def outcome_context(run: ReplayRun) -> dict[str, Any]:
    """Return the context of `what_if/outcome.html`. Where nothing differs, it shows the baseline alone."""
    result = run.result or {}
    before = result["baseline"]
    after = result["scenario"]
    differs = before != after
    sides = {"Before": before, "After": after} if differs else {"Replayed": before}
    gpus = any(side["gpu_hours"] for side in (before, after, result["actual"]))
    shown = {
        key: title for key, title in SERIES.items() if any(at[key] for side in sides.values() for at in side["series"])
    }
    notes = {note["message"]: note["code"] for note in result["notes"]}
    breakdowns = [_breakdown(key, before, after) for key in BREAKDOWNS if differs and before[f"{key}s"]]
    return {
        "result": result,
        "refusal": next((message for message, code in notes.items() if code == REFUSAL), ""),
        "notes": [message for message, code in notes.items() if code != REFUSAL],
        "lead": _lead(result, asked=any(run.request.values())),
        "differs": differs,
        "gpus": gpus,
        "sides": sides,
        "columns": {"In reality": result["actual"]} | sides,
        "waits": _waits(sides),
        "series": [_series(key, title, sides) for key, title in shown.items()],
        "breakdowns": breakdowns,
        "refusals_differ": any(row.refused for breakdown in breakdowns for row in breakdown["rows"]),
    }


def proposal_context(run: ReplayRun) -> dict[str, Any]:
    result = run.result or {}
    offers = []
    for document in result["policies"]:
        wording = PolicyDescription.of(document)
        namesake = Policy.named(wording.name)
        stored = PolicyDescription.of(namesake.document) if namesake else None
        is_saved = stored and (stored.scope, stored.rules) == (wording.scope, wording.rules)
        offers.append({"wording": wording, "saved": namesake if is_saved else None})
    candidates = [each | {"label": VERDICTS[each["verdict"]]} for each in result["candidates"]]
    candidates.sort(key=lambda candidate: (candidate["verdict"] != "offered", -candidate["saved_hours"]))
    upcoming = next((offer for offer in offers if not offer["saved"]), None)
    return outcome_context(run) | {
        "offers": offers,
        "upcoming": upcoming,
        "candidates": candidates,
        "split_at": datetime.fromisoformat(result["split_at"]),
    }


def purchase_context(run: ReplayRun) -> dict[str, Any]:
    result = run.result or {}
    servers = result["servers"]
    return {
        "result": result,
        "figure": any(server["saved_hours"] for server in servers) and savings_figure(servers),
        "gpus": bool(result["baseline"]["gpu_hours"]),
        "enables": any(server["enabled"] for server in servers),
        "worse": any(server["saved_hours"] < 0 for server in servers),
    }


def _lead(result: Result, *, asked: bool) -> str:
    """Return what the changes come to. Only jobs that run either way are compared, so that refusing is no gain."""
    before = result["baseline"]
    after = result["scenario"]
    if before == after:
        opening = "These changes make no difference. Either way" if asked else "With today’s nodes and policies"
        return f"{opening}, jobs would have waited {rough_span(before['wait_mean'])} on average."
    both = result["in_both"]
    was = both["baseline_wait_mean"]
    now = both["scenario_wait_mean"]
    waits = f"{rough_span(now)} on average, {'down' if now < was else 'up'} from {rough_span(was)}"
    if rough_span(now) == rough_span(was):
        waits = f"{rough_span(now)} on average, as before"
    if lost := before["jobs"] - before["refused"] - both["jobs"]:
        rest = f" The others would have waited {waits}." if both["jobs"] else ""
        return f"With these changes, {counted(lost, 'more job')} would have been refused.{rest}"
    text = f"With these changes, jobs would have waited {waits}."
    if enabled := before["refused"] - after["refused"]:
        text += f" {counted(enabled, 'more job')} would have run."
    if (resized := after["resized"] - before["resized"]) > 0:
        text += f" {counted(resized, 'job')} would have had to ask for another size."
    return text


def _waits(sides: Mapping[str, Result]) -> dict[str, Any]:
    counts = {name: [band["jobs"] for band in side["waits"]] for name, side in sides.items()}
    labels = [band["wait"] for band in next(iter(sides.values()))["waits"]]
    rows = [(label, {name: number(jobs[band]) for name, jobs in counts.items()}) for band, label in enumerate(labels)]
    return {"figure": waits_figure(labels, counts), "rows": rows}


def _series(key: str, title: str, sides: Mapping[str, Result]) -> dict[str, Any]:
    """Return a chart of one figure over time, and the rows of a coarser table."""
    values = {name: [step[key] for step in side["series"]] for name, side in sides.items()}
    times = [step["at"] for step in next(iter(sides.values()))["series"]]
    rows = []
    for first in range(0, len(times), STEPS_PER_ROW):
        means = {name: number(fmean(side[first : first + STEPS_PER_ROW])) for name, side in values.items()}
        rows.append((datetime.fromisoformat(times[first]), means))
    return {"key": key, "title": title, "figure": series_figure(times, values), "rows": rows}


def _breakdown(key: str, before: Result, after: Result) -> dict[str, Any]:
    """Return who gains and who pays. Of many, those at either end are kept. Sizes stay in their own order."""
    pairs = zip(before[f"{key}s"], after[f"{key}s"], strict=True)
    rows = [WaitChange(earlier[key], earlier, later) for earlier, later in pairs]
    if key != "size":
        rows.sort(key=lambda row: (row.refused, row.seconds))
    changed = [row for row in rows if row.seconds or row.refused]
    drawn = _ends(changed, MAX_BARS)
    paying = sum(row.pays for row in changed)
    return {
        "key": key,
        "title": BREAKDOWNS[key],
        "count": len(rows),
        "gaining": len(changed) - paying,
        "paying": paying,
        "unchanged": len(rows) - len(changed),
        "undrawn": len(changed) - len(drawn),
        "figure": change_figure([(row.name, row.seconds, row.refused, row.words) for row in drawn]) if drawn else None,
        "rows": rows if len(rows) <= MAX_ROWS else _ends(changed, MAX_ROWS),
    }


def _ends(rows: Sequence[WaitChange], most: int) -> list[WaitChange]:
    """Return at most so many of the sorted rows: those that gain most, and those that pay most."""
    if len(rows) <= most:
        return list(rows)
    paying = sum(row.pays for row in rows)
    last = min(paying, max(most // 2, most - (len(rows) - paying)))
    return [*rows[: most - last], *rows[len(rows) - last :]]

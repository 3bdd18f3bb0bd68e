"""Answers "Which server should we add?" by playing the period with one more node of each kind."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from jobs.replays.comparison import compare
from jobs.replays.node_kinds import describe_node, node_kinds
from jobs.replays.player import play
from jobs.replays.records import History, Playback, Progress, Scenario, part_of
from jobs.replays.summary import figures
from policies.rules.node_classes import NodeClass
from policies.rules.sentences import about_hours, counted

MAX_KINDS = 8
NOTICEABLE = 0.01
"""A server that saves less than this share of the waiting is not recommended."""


def work_out(history: History, today: Scenario, request: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """Return the result of a run of the kind "purchase"."""
    kinds = node_kinds(history, today)
    step = 1 / (1 + min(len(kinds), MAX_KINDS))
    baseline = play(history, today, part_of(progress, 0, step))
    servers = []
    for number, kind in enumerate(_most_wanted(kinds, baseline)[:MAX_KINDS], 1):
        larger = today.with_copies(kind.example.name)
        playback = play(history, larger, part_of(progress, number * step, (number + 1) * step))
        servers.append(_server(kind, baseline, playback))
    servers.sort(key=lambda server: (-server["saved_hours"], -server["enabled"]))
    compared = compare(baseline, baseline)
    return {key: compared[key] for key in ("baseline", "actual", "fidelity", "notes")} | {
        "servers": servers,
        "kinds_left_out": len(kinds) - len(servers),
        "conclusion": _conclusion(servers, baseline),
    }


def _most_wanted(kinds: Sequence[NodeClass], baseline: Playback) -> list[NodeClass]:
    """Sort kinds by how long the jobs that ran on them had waited."""
    waited: Counter[int | None] = Counter()
    for outcome in baseline.outcomes:
        waited[outcome.node_id] += 0 if outcome.refused else round(outcome.wait)
    return sorted(kinds, key=lambda kind: -sum(waited[node_id] for node_id in kind.ids))


def _server(kind: NodeClass, baseline: Playback, playback: Playback) -> dict[str, Any]:
    pairs = list(zip(baseline.outcomes, playback.outcomes, strict=True))
    waits = [(before.wait, after.wait) for before, after in pairs if not (before.refused or after.refused)]
    saved = sum(before - after for before, after in waits)
    return figures(playback.outcomes) | {
        "like": kind.example.name,
        "description": describe_node(kind.example),
        "count": kind.count,
        "saved_hours": round(saved / 3600, 3),
        "share": round(saved / (sum(before for before, _ in waits) or 1), 4),
        "enabled": sum(before.refused and not after.refused for before, after in pairs),
        "stranded_gpu_hours": round(playback.stranded_gpu_hours, 6),
    }


def _conclusion(servers: Sequence[Mapping[str, Any]], baseline: Playback) -> str:
    if servers and (best := servers[0])["share"] >= NOTICEABLE:
        return (
            f"One more server like {best['like']}, with {best['description']}, would have saved "
            f"{about_hours(best['saved_hours'])} of waiting, which is {best['share']:.0%} of it."
        )
    waited = any(outcome.wait for outcome in baseline.outcomes if not outcome.refused)
    text = "No one server of today's kinds would have cut the waiting by 1%." if waited else "No job had to wait."
    if enabling := [server for server in servers if server["enabled"]]:
        best = max(enabling, key=lambda server: server["enabled"])
        text += f" One more like {best['like']} would have run {counted(best['enabled'], 'refused job')}."
    return text

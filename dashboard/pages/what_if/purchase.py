"""Prepares the ranking of the servers that could be added."""

from typing import Any

from dashboard.figures.capacity import savings_figure
from jobs.models import ReplayRun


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

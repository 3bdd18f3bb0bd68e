"""Replays the journal, which shows what was running, and which limits were in force, at each admission and promise."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import inf

from benchmarks.faults.journal import TICK, Row, Told

LIVE = ("queued", "running")
DAY = 86400
"""A job without a duration must be clear of maintenance for this long."""


def total(jobs: Iterable[Row]) -> Counter[str]:
    return sum((Counter(job["resources"]) for job in jobs), Counter())


def ends_at(job: Row, unlimited: float = inf) -> float:
    return (job["started_at"] or job["start_at"]) + (job["duration"] or unlimited)


class Replay:
    def __init__(self, told: Told) -> None:
        self.nodes: dict[int, Row] = {}
        self.quota: dict[str, int] = {}
        self.running: dict[int, Row] = {}
        self.promised: dict[int, Row] = {}
        self.history: defaultdict[int, list[Row]] = defaultdict(list)
        self.checked: Counter[str] = Counter()
        self._counts_from = {
            origin_id: at
            for at, states in reversed(told.reports)
            for origin_id, state in states.items()
            if state == "running"
        }
        """A mirrored job must count toward its user's quota once a report that it runs has been answered."""

    def play(self, source: str, row: Row) -> Iterator[str]:
        if source == "nodes_node":
            self.nodes[row["id"]] = row
        elif source == "jobs_job":
            yield from self._job(row)
        elif row["name"] == "quota":
            self.quota = {name: 1000 * amount for name, amount in row["document"]["quotas"][0]["resources"].items()}

    def _job(self, job: Row) -> Iterator[str]:
        history = self.history[job["id"]]
        before = history[-1] if history else None
        history.append(job)
        self.running.pop(job["id"], None)
        self.promised.pop(job["id"], None)
        if job["state"] == "running":
            self.running[job["id"]] = job
        elif job["state"] == "queued" and job["start_at"] and not job["impossible_since"]:
            self.promised[job["id"]] = job
        moved = before is None or before["state"] != job["state"]
        if before and moved and (before["state"] not in LIVE or job["state"] == "queued"):
            yield f"Job {job['id']} went from {before['state']} to {job['state']}."
        if job["origin_id"] or job["state"] not in LIVE:
            return
        node = self.nodes.get(job["node_id"] or job["held_node"])
        if node is None:
            return
        if any(source["kind"] == "slurm" for source in node["sources"]):
            yield f"Job {job['id']} was given the mirrored node {node['name']}."
        elif moved and job["state"] == "running":
            yield from self._admission(job, node)
        elif moved and job["start_at"]:
            yield from self._promise(job, node)
        elif before and (job["id"] in self.running or job["id"] in self.promised):
            yield from _into_maintenance(job, node, ends_at(before), "extended")

    def _admission(self, job: Row, node: Row) -> Iterator[str]:
        self.checked["admissions"] += 1
        if job["start_at"] and min(job["at"], job["started_at"]) < job["start_at"] - TICK:
            yield f"Job {job['id']} started before its time."
        yield from _into_maintenance(job, node, job["at"], "admitted")
        yield from self._overbooking(job, node, list(self.running.values()), "admitted")
        for slot in job["slots"]:
            on_node = (other for other in self.running.values() if other["node_id"] == node["id"])
            if sum(min(1000, other["resources"]["gpu"]) for other in on_node if slot in other["slots"]) > 1000:
                yield f"Job {job['id']} was admitted past what card {slot} holds."

    def _promise(self, job: Row, node: Row) -> Iterator[str]:
        """Hold a new promise against the jobs that will still run at its start, and the other promises for then."""
        start = job["start_at"]
        running = [other for other in self.running.values() if other["origin_id"] or ends_at(other) > start + TICK]
        promised = [other for other in self.promised.values() if other["start_at"] <= start < ends_at(other) - TICK]
        yield from _into_maintenance(job, node, start, "booked")
        yield from self._overbooking(job, node, running + promised, "booked")

    def _overbooking(self, job: Row, node: Row, beside: list[Row], verb: str) -> Iterator[str]:
        beside = [
            other
            for other in beside
            if not other["origin_id"] or self._counts_from.get(other["origin_id"], inf) < job["at"]
        ]
        on_node = total(other for other in beside if (other["node_id"] or other["held_node"]) == node["id"])
        of_user = total(other for other in beside if other["user_id"] == job["user_id"])
        for name in +Counter(job["resources"]):
            if on_node[name] > node["declared"][name]:
                yield f"Job {job['id']} was {verb} past its node's {name}."
            if of_user[name] > self.quota.get(name, inf):
                yield f"Job {job['id']} was {verb} past its user's {name} quota."


def _into_maintenance(job: Row, node: Row, since: float, verb: str) -> Iterator[str]:
    for window in node["maintenance"]:
        if max(since, window["starts_at"]) < min(ends_at(job, DAY), window["ends_at"]) - TICK:
            yield f"Job {job['id']} was {verb} into the maintenance of {node['name']}."

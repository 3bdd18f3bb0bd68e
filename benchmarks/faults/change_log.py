"""Holds the change log against the journal's nodes and policies, and against the changes that were acknowledged."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from benchmarks.faults.journal import Row, Told

KINDS = {"nodes_node": "node", "policies_policy": "policy"}
ENTRIES = """SELECT kind, name, CAST("before" AS text), CAST("after" AS text) FROM changes_change
WHERE kind IN ('node', 'policy') AND action <> ''"""

Step = tuple[str, str, str]
"""A step has the name of a node or a policy, and what it was like before and after, as text."""


def faults(database: Any, journal: Iterable[tuple[str, Row]], told: Told, checked: Counter[str]) -> Iterator[str]:
    made = Counter(_steps(journal))
    logged = Counter(
        (name, _logged(kind, before), _logged(kind, after))
        for kind, name, before, after in database.execute(ENTRIES).fetchall()
    )
    checked["entries of the change log"] = logged.total()
    for name, _, after in made - logged:
        yield f"{name} was changed with no entry in the change log, to {after}."
    for name, _, after in logged - made:
        yield f"The change log has an entry with no change: {name} to {after}."
    added = {(name, word) for name, before, after in logged for word in _words(after) - _words(before)}
    removed = {(name, word) for name, before, after in logged for word in _words(before) - _words(after)}
    for name, word in sorted((set(told.changes) - added) | (set(told.removals) - removed)):
        yield f"Change {word} of {name} was acknowledged, and is not in the change log."


def _steps(journal: Iterable[tuple[str, Row]]) -> Iterator[Step]:
    last: dict[tuple[str, str], str] = {}
    for source, row in journal:
        if kind := KINDS.get(source):
            before = last.get((kind, row["name"]), "")
            after = last[kind, row["name"]] = _described(kind, row.get("document", row))
            if before != after:
                yield row["name"], before, after


def _logged(kind: str, text: str | None) -> str:
    """Describe one side of an entry, which has amounts in cores and GiB where the tables have thousandths and bytes."""
    state = json.loads(text or "null")
    if state is None:
        return ""
    if kind == "node":
        amounts = state.get("declared", state["capacity"]).items()
        state["declared"] = {name: round(size * (2**30 if name == "ram" else 1000)) for name, size in amounts}
    return _described(kind, state)


def _described(kind: str, state: Row) -> str:
    if kind == "node":
        windows = [window["reason"] for window in state["maintenance"]]
        state = {name: state[name] for name in ("state", "declared", "labels")} | {"maintenance": windows}
    return json.dumps(state, sort_keys=True)


def _words(description: str) -> set[str]:
    return set(description.split('"'))

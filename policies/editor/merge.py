"""Carries an edit over to another revision of the document."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

from headroom.core.forms.merge import Merge
from policies.editor.form import PolicyForm
from policies.editor.wording import SentenceChange, difference
from policies.rules.document import PolicyDocument

IDENTITY = {
    "resources": ("id",),
    "constraints": ("id", "per_unit"),
    "quotas": ("per",),
    "job_limits": ("per", "count"),
}
"""These fields tell the rows of each list apart."""
SCOPES = ("applies_to", "except")

Part = Mapping[str, Any]
"""This is a document or any object inside it."""


def carry_over(edited: PolicyDocument, base: PolicyDocument, onto: PolicyDocument) -> PolicyDocument:
    """Return `onto`, with what the form changed in `base`. Where both changed one value, the form's is taken.

    Whatever was not touched keeps its spelling, such as a list of one label value.
    """
    opened = PolicyForm.as_opened(onto)
    if onto != base:
        merge = Merge(_keyed(PolicyForm.as_opened(base)), _keyed(edited), _keyed(opened))
        edited = _document(merge.result)
    merged = _respelled(*map(_resources_by_id, (edited, opened, onto)))
    return merged | ({"resources": list(merged["resources"].values())} if "resources" in merged else {})


def overruled(edited: PolicyDocument, base: PolicyDocument, onto: PolicyDocument) -> list[SentenceChange]:
    """Return the sentences of `onto` that `carry_over` replaces because both edits changed them, and the new ones."""
    before, ours, theirs = map(_keyed, (PolicyForm.as_opened(base), edited, PolicyForm.as_opened(onto)))
    merge = Merge(before, ours, theirs)
    if not merge.conflicts:
        return []
    return difference(_document(Merge(before, theirs, ours).result), _document(merge.result))


def _keyed(document: Part) -> dict[str, Any]:
    """Turn each list into a dict, so that its rows and names are merged one by one."""
    keyed = dict(document)
    for name in IDENTITY.keys() & document.keys():
        if isinstance(document[name], list):  # In a quota, `resources` is a mapping of amounts and no list of rows.
            keyed[name] = _keyed_rows(document[name], IDENTITY[name])
    for name in SCOPES:
        if name in document:
            keyed[name] = _keyed_names(document[name])
    return keyed


def _keyed_rows(rows: list[Part], identity: tuple[str, ...]) -> dict[Hashable, Any]:
    keyed: dict[Hashable, Any] = {}
    counts: Counter[Hashable] = Counter()
    for row in rows:
        fields = tuple((name, row[name]) for name in identity if name in row)
        counts[fields] += 1
        keyed[fields, counts[fields]] = _keyed({name: value for name, value in row.items() if name not in identity})
    return keyed


def _keyed_names(names: Any) -> dict[str, Any]:
    if isinstance(names, dict):
        return {key: _keyed_names(inner) for key, inner in names.items()}
    return dict.fromkeys([names] if isinstance(names, str) else names, True)


def _document(keyed: Part) -> Any:
    """Reverse `_keyed`, and leave out what the merge has emptied."""
    document = dict(keyed)
    for name in IDENTITY.keys() & keyed.keys():
        if all(isinstance(key, tuple) for key in keyed[name]):
            rows = [dict(fields) | _document(row) for (fields, _), row in keyed[name].items()]
            document[name] = [row for row in rows if _states_a_rule(name, row)]
    for name in SCOPES:
        if name in keyed:
            document[name] = _scope(keyed[name])
    return {name: value for name, value in document.items() if value not in ([], {})}


def _states_a_rule(name: str, row: Part) -> bool:
    if name == "job_limits":
        return "max" in row
    return name == "resources" or bool(row.keys() - IDENTITY[name])


def _scope(keyed: Part) -> Part:
    scope: dict[str, Any] = {key: list(names) for key, names in keyed.items() if key != "labels"}
    labels = {key: list(values) for key, values in keyed.get("labels", {}).items() if values}
    scope["labels"] = {key: values[0] if len(values) == 1 else values for key, values in labels.items()}
    return {key: names for key, names in scope.items() if names}


def _resources_by_id(document: PolicyDocument) -> Part:
    entries = {entry["id"]: entry for entry in document.get("resources", [])}
    return dict(document) | ({"resources": entries} if entries else {})


def _respelled(edited: Any, opened: Any, stored: Any) -> Any:
    """Return `edited`, with the stored spelling of each part that is as the untouched form gives it."""
    if edited == opened:
        return stored
    if not (isinstance(edited, dict) and isinstance(stored, dict)):
        return edited
    opened = opened if isinstance(opened, dict) else {}
    parts = {key: _respelled(edited.get(key), opened.get(key), stored.get(key)) for key in edited | stored}
    return {key: value for key, value in parts.items() if value is not None}

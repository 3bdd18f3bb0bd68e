"""Words the entries of the change log: a policy's in its sentences, and any other field by field."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django.urls import reverse

from headroom.common import units
from headroom.common.names import fold
from headroom.core.changes.models import Change, ChangeAction, SubjectKind
from nodes.models import Node
from policies.editor.wording import PolicyDescription, SentenceChange, difference
from policies.models import Policy
from policies.rules.sentences import listing, span

AMOUNTS = {"capacity", "declared", "reserved", "overhead", "used_outside_jobs"}
LABELS = {"is_active": "Active", "url": "URL", "declared": "Capacity given by hand"}
MOST_LISTED = 30


@dataclass(frozen=True)
class FieldChange:
    label: str
    old: str
    new: str


@dataclass(frozen=True)
class ShownChange:
    change: Change
    fields: list[FieldChange]
    sentences: list[SentenceChange]
    url: str
    """Leads to its subject, if that still exists and has a page."""
    restorable: bool


def shown(changes: Iterable[Change]) -> list[ShownChange]:
    changes = list(changes)
    nodes = {fold(name) for name in Node.all_named(each.name for each in changes if each.kind == SubjectKind.NODE)}
    policy_ids = [each.key for each in changes if each.kind == SubjectKind.POLICY]
    policies = set(Policy.objects.filter(pk__in=policy_ids).values_list("pk", flat=True)) if policy_ids else set()
    entries = []
    for change in changes:
        if change.kind != SubjectKind.POLICY:
            entries.append(ShownChange(change, list(field_changes(change)), [], _url(change, nodes), False))
        elif int(change.key) in policies:
            url = reverse("admin:policies_policy_history", args=[change.key])
            entries.append(ShownChange(change, [], _sentences(change), url, False))
        else:
            restorable = change.action == ChangeAction.DELETED and "origin" not in (change.before or {})
            entries.append(ShownChange(change, [], _sentences(change), "", restorable))
    return entries


def _url(change: Change, nodes: set[str]) -> str:
    if change.kind == SubjectKind.JOB and change.name.isdecimal():
        return reverse("job", args=[change.name])
    if change.kind == SubjectKind.NODE and change.folded_name in nodes:
        return reverse("node", args=[change.name])
    return ""


def _sentences(change: Change) -> list[SentenceChange]:
    before: Any = change.before
    after: Any = change.after
    if before and after:
        return difference(before, after)
    return [
        SentenceChange("added" if after else "removed", line) for line in PolicyDescription.of(after or before).lines()
    ]


def field_changes(change: Change) -> Iterator[FieldChange]:
    """Yield a line for each field that differs. Of a list or a mapping, it has only the members that came or went."""
    before = change.before or {}
    after = change.after or {}
    for name in sorted(before.keys() | after.keys()):
        old = _members(name, before.get(name))
        new = _members(name, after.get(name))
        gone = [text for text in old if text not in new]
        came = [text for text in new if text not in old]
        if name == "name" and came + gone == [change.name]:
            continue
        if name == "declared" and all(state.get(name) in (None, state.get("capacity")) for state in (before, after)):
            continue
        if gone or came:
            label = LABELS.get(name, name.replace("_", " ").capitalize())
            yield FieldChange(label, _joined(gone), _joined(came))


def _joined(texts: list[str]) -> str:
    return listing(texts, most=MOST_LISTED) if len(texts) > MOST_LISTED else ", ".join(texts)


def _members(name: str, value: Any) -> dict[str, None]:
    """Return a field's value as an ordered set of texts."""
    if isinstance(value, dict):
        return dict.fromkeys(_pair(name, key, each) for key, each in value.items())
    values = value if isinstance(value, list) else [] if value is None or value == "" else [value]
    return dict.fromkeys(_text(name, each) for each in values)


def _pair(name: str, key: str, value: Any) -> str:
    return units.describe(key, units.parse(key, value, measured=True)) if name in AMOUNTS else f"{key}={value}"


def _text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name == "duration":
        return span(value)
    if name == "maintenance":
        start, end = (f"{value[edge][:16].replace('T', ' ')} UTC" for edge in ("from", "to"))
        return f"{start} to {end}" + (f" ({value['reason']})" if value["reason"] else "")
    if isinstance(value, dict):
        return " ".join(str(value[key]) for key in sorted(value, key=lambda key: (key != "kind", key)))
    return str(value)

"""Writes a plan, all or nothing. Every import and every mirror goes through `apply_plan`."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from datetime import datetime

from headroom.common.names import Names
from headroom.core.changes.authors import Via, acting
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import record
from headroom.core.errors import Conflict, HeadroomError
from integrations.imports.contents import ImportContents, PolicyEntry
from integrations.imports.plan import ImportPlan, ValidatedContents, plan, validate
from jobs.mirrored.store import store_jobs
from nodes import generations, inventory
from nodes.readings import record_mirrors
from policies import store
from policies.models import Policy


class OutdatedPlan(Conflict):
    def __init__(self, current: ImportPlan) -> None:
        super().__init__("The file or the fleet has changed since the preview.", code="outdated_plan")
        self.current = current


def apply_plan(
    make_plan: Callable[[], ImportPlan], *, now: datetime, author: str = "", comment: str = ""
) -> ImportPlan:
    """Make a plan, write it, store its mirrored nodes' readings, and return it. Call this outside the fleet lock.

    Admissions wait for that lock, so the plan is made without it, and one that changes nothing never takes it. The
    plan is made again under the lock if a node or a policy has changed in between.
    """
    planned_at = _generations()
    changes = make_plan()
    if not changes.unchanged:
        with generations.fleet_lock(), acting(user=author, comment=comment):
            if _generations() != planned_at:
                changes = make_plan()
            _write(changes, now=now)
    mirrored = {change.after.pk: change.entry.mirrored for change in changes.nodes}
    record_mirrors(states={node_id: replace(state, at=now) for node_id, state in mirrored.items() if state})
    return changes


def apply_import(
    *, validated: ValidatedContents, title: str, author: str, now: datetime, agreed: str = ""
) -> ImportPlan:
    """Import a file's contents, and return what was done. `title` is that of its importer.

    `agreed` is the fingerprint of a plan that somebody has previewed. Any other plan then raises OutdatedPlan.
    """

    def agreed_plan() -> ImportPlan:
        current = plan(validated).with_warnings()
        if agreed and agreed != current.fingerprint():
            raise OutdatedPlan(current)
        return current

    with acting(via=Via.IMPORT):
        changes = apply_plan(agreed_plan, now=now, author=author, comment=f"Imported from a file: {title}.")
    if validated.jobs:
        nodes = Names(change.after.name for change in changes.nodes)
        counts = store_jobs(origin=validated.origin, jobs=validated.jobs, now=now, nodes=nodes)
        if counts.added or counts.changed or counts.gone:
            with acting(user=author, via=Via.IMPORT):
                record(SubjectKind.JOB, f"list of {validated.origin}", None, asdict(counts))
    if changes.past_jobs:
        changes.past_jobs.store(author=author, now=now)
    return changes


def mirror_policies(
    entries: Sequence[PolicyEntry], *, origin: str, now: datetime, comment: str, if_taken: str, if_invalid: str
) -> ImportPlan:
    """Make these the policies of a mirrored system. One that cannot be written gets a note, and holds up no other.

    The note is `if_taken` where another policy has its `{name}`, and `if_invalid` for any other `{cause}`. Both may
    quote its `{description}`.
    """
    stored = Policy.all_named(entry.document["name"] for entry in entries)
    valid = ValidatedContents([], [], [])
    for entry in entries:
        description = entry.document["description"]
        if (other := stored.get(entry.document["name"])) and other.origin != origin:
            valid.notes.append(if_taken.format(name=other.name, description=description))
            continue
        try:
            one = validate(ImportContents(policies=[entry]))
        except HeadroomError as error:
            valid.notes.append(if_invalid.format(cause=error.detail, description=description))
        else:
            valid.policies.extend(one.policies)
            valid.notes.extend(one.notes)
    return apply_plan(lambda: plan(valid, origin=origin), now=now, comment=comment)


def _generations() -> list[int]:
    """Return counters that differ once a node or a policy has changed."""
    counters = generations.current()
    return [counters[name] for name in (generations.NODES, generations.REMOVALS, generations.RULES)]


def _write(changes: ImportPlan, *, now: datetime) -> None:
    """Write only what differs, so that a repeated import makes no revision."""
    inventory.save_nodes(nodes=[change.after for change in changes.nodes if not change.unchanged])
    for change in changes.policies:
        document = store.stored_form(change.document)
        if change.before is None:
            store.add_policy(document=document, author="", now=now, origin=changes.origin)
        elif not change.unchanged:
            store.change_policy(policy=change.before, document=document, author="", now=now, origin=changes.origin)
    for policy in changes.removed_policies:
        store.remove_policy(policy=policy, origin=changes.origin)

"""Fills the change log from the two histories of version 0.1.0: the policies' revisions and the admin's own log."""

import heapq
from collections.abc import Iterator
from typing import Any

from django.contrib.admin.models import LogEntry
from django.db import migrations

from headroom.common.names import fold
from headroom.core.database.bulk import batches

ACTIONS = {1: "added", 2: "changed", 3: "deleted"}


def revisions(apps: Any) -> Iterator[dict[str, Any]]:
    latest: dict[int, Any] = {}
    for revision in apps.get_model("policies", "Revision").objects.select_related("policy").order_by("pk"):
        before = latest.get(revision.policy_id)
        latest[revision.policy_id] = revision.document
        yield {
            "at": revision.created_at,
            "user": revision.author,
            "kind": "policy",
            "subject": f"policy:{revision.policy_id}",
            "name": revision.policy.name,
            "action": "added" if before is None else "" if before == revision.document else "changed",
            "before": before,
            "after": revision.document,
            "comment": revision.comment,
            "revision": revision.number,
        }


def admin_entries(apps: Any) -> Iterator[dict[str, Any]]:
    """Yield what the admin noted, which names the fields that changed but not their values."""
    logged = apps.get_model("admin", "LogEntry").objects.select_related("user", "content_type").order_by("pk")
    for row in logged.filter(content_type__model__in=["node", "user", "group", "token", "destination"]):
        kind = row.content_type.model
        yield {
            "at": row.action_time,
            "user": row.user.username,
            "via": "admin",
            "kind": kind,
            "subject": f"{kind}:{row.object_id}",
            "name": row.object_repr.rpartition(" token of ")[2] if kind == "token" else row.object_repr,
            "action": ACTIONS[row.action_flag],
            "comment": LogEntry(change_message=row.change_message).get_change_message(),
        }


def fill(apps: Any, schema_editor: Any) -> None:
    Change = apps.get_model("changes", "Change")
    for batch in batches(heapq.merge(revisions(apps), admin_entries(apps), key=lambda row: row["at"]), 500):
        Change.objects.bulk_create(
            Change(**row, folded_user=fold(row["user"]), folded_name=fold(row["name"])) for row in batch
        )


class Migration(migrations.Migration):
    dependencies = [
        ("changes", "0001_initial"),
        ("admin", "0003_logentry_add_action_flag_choices"),
        ("policies", "0002_folded_names"),
    ]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]

"""Holds every request of every test to the change log. It reads the tables themselves, and only once one is written."""

import re
from contextlib import contextmanager

from django.db import connection

KINDS = {
    "nodes_node": "node",
    "policies_policy": "policy",
    "accounts_user": "user",
    "auth_group": "group",
    "accounts_token": "token",
    "dashboard_destination": "destination",
}
TABLES = "|".join([*KINDS, "accounts_user_groups", "changes_change"])
WRITE = re.compile(rf'(?:INSERT (?:OR IGNORE )?INTO|UPDATE|DELETE FROM) "?(?:{TABLES})\b')
BOOKKEEPING = {"revision", "discovered", "cards", "last_login", "due", "failures", "sent_at", "failed_at", "failure"}


def select(query):
    """The driver's own cursor keeps these out of the tests that count queries."""
    cursor = connection.connection.execute(query)
    return [dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor.fetchall()]


def stored():
    rows = {
        f"{kind}:{row['id']}": {name: value for name, value in row.items() if name not in BOOKKEEPING}
        for table, kind in KINDS.items()
        for row in select(f"SELECT * FROM {table}")
    }
    for row in select("SELECT * FROM accounts_user_groups"):
        rows[f"user:{row['user_id']}"].setdefault("groups", set()).add(row["group_id"])
    return rows


@contextmanager
def every_change_logged(*, but_for_new_users=False):
    first = {}

    def note(execute, query, *more):
        if not first and WRITE.match(query):
            first.update(rows=stored(), last=select("SELECT max(id) AS id FROM changes_change")[0]["id"] or 0)
        return execute(query, *more)

    with connection.execute_wrapper(note):
        yield
    if first and connection.connection and not connection.needs_rollback:
        before, after = first["rows"], stored()
        changed = {subject for subject in before | after if before.get(subject) != after.get(subject)}
        if but_for_new_users:
            changed = {subject for subject in changed if subject in before or not subject.startswith("user:")}
        logged = {row["subject"] for row in select(f"SELECT subject FROM changes_change WHERE id > {first['last']}")}
        assert not changed - logged, f"Changed without an entry in the change log: {sorted(changed - logged)}"

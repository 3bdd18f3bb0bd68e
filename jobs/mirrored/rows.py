"""Turns a reported job into the fields of its row, and reads a mirrored job's nodes back from them."""

import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from functools import lru_cache
from hashlib import sha256
from typing import Any, NamedTuple

from django.db import transaction

from headroom.accounts.models import User
from headroom.accounts.users import ensure_user
from headroom.common.units import Amounts, describe_all, nonzero
from headroom.core.changes.tracking import untracked
from headroom.core.database.bulk import batches
from jobs.answers import ReasonReply
from jobs.mirrored.reports import ReportedJob
from jobs.models import Job, JobEvent

MAX_DURATION = 2**31 - 1
MAX_EXIT_STATUS = 255
MAX_TEXT = 1000
USERS_PER_TRANSACTION = 50
EARLIEST = datetime(1990, 1, 1, tzinfo=UTC)


class FirstSeen(NamedTuple):
    """These stand in for the times that an origin does not give."""

    submitted_at: datetime
    started_at: datetime | None = None


def user_ids(names: Iterable[str]) -> dict[str, int]:
    """Return the user's id for each of an origin's names. A new user has no login, and a known one is not changed."""
    spelled = {name: user_name(name) for name in names}
    known = User.all_named(spelled.values())
    for batch in batches((ours for ours in spelled.values() if ours not in known), USERS_PER_TRANSACTION):
        with transaction.atomic(), untracked():  # These users come with their jobs, and cannot log in.
            known.update((ours, ensure_user(name=ours)) for ours in batch)
    return {name: known[ours].pk for name, ours in spelled.items()}


def user_name(name: str) -> str:
    """Return an origin's name for a user as one of ours. If it has to change, a checksum keeps it from another's."""
    safe = re.sub(r"[^\w.@+-]+", "-", name)
    if safe == name and 0 < len(name) <= 150:
        return name
    return f"{safe[:140]}-{sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def node_name(name: str) -> str:
    """Return an origin's name for a node in a form that a page can link to, even if there is no such node."""
    return re.sub(r"[^A-Za-z0-9._:-]", "-", name[:253]) or "-"


def fields_of(
    job: ReportedJob, *, node_names: Mapping[str, str], first_seen: FirstSeen, now: datetime
) -> dict[str, Any]:
    """Return the fields that a report decides. Text is cut to fit, and times are put in their order."""
    waits = job.state == Job.State.QUEUED
    submitted_at = _within(job.submitted_at or job.started_at or first_seen.submitted_at, EARLIEST, now)
    started_at = None if waits else job.started_at
    if job.state == Job.State.RUNNING or (job.nodes and first_seen.started_at and not waits):
        started_at = started_at or first_seen.started_at or now
    started_at = started_at and _within(started_at, submitted_at, now)
    ended_at = None if job.state in Job.LIVE else _within(job.ended_at or now, started_at or submitted_at, now)
    resources = nonzero(job.resources)
    held = () if waits else job.nodes
    nodes = {node_names[name]: even_share(resources, len(held), position) for position, name in enumerate(held)}
    node_count = len(nodes) or max(1, job.node_count)
    on_one_node = next(iter(nodes.values()), None) or even_share(resources, node_count)
    duration = job.duration if job.duration and 0 < job.duration <= MAX_DURATION else None
    reason = _text(job.reason, MAX_TEXT)
    reported = {
        "nodes": nodes if len(nodes) > 1 else None,
        "node_count": node_count if node_count > 1 else None,
        "card_models": [_text(model, 63) for model in job.card_models],
        "wanted_models": [_text(model, 63) for model in job.wanted_models],
        "tasks": job.tasks,
        "exempt": job.exempt,
        "groups": sorted(_text(group, MAX_TEXT) for group in job.groups),
        "details": {_text(key, 63): _text(value, MAX_TEXT) for key, value in job.details.items() if value},
    }
    return {
        "origin_id": _text(job.id, 320),
        "name": _text(job.name, 200),
        "state": str(job.state),
        "app": _text(job.app, 200),
        "account": _text(job.account, 150),
        "labels": {_text(key, 317): _texts(value) for key, value in job.labels.items()},
        # Policies are about what a job takes of one node.
        "stated": job.stated or dict.fromkeys(job.resources, 0) | on_one_node,
        "resources": resources,
        "stated_duration": duration,
        "duration": duration,
        "node_name": next(iter(nodes), ""),
        "submitted_at": submitted_at,
        "started_at": started_at,
        "ended_at": ended_at,
        "exit_status": job.exit_status if 0 <= (job.exit_status or 0) <= MAX_EXIT_STATUS else None,
        "reasons": [_reason(job, reason)] if waits else [],
        "events": _events(job, list(nodes), started_at, ended_at, reason),
        "reported": {key: value for key, value in reported.items() if value},
    }


def nodes_of(job: Any) -> Mapping[str, Amounts]:
    """Return what a job has on each of its nodes, by name."""
    return (job.reported or {}).get("nodes") or ({job.node_name: job.resources} if job.node_name else {})


def even_share(total: Amounts, count: int, position: int = 0) -> Amounts:
    """Return one of `count` shares that add up to the total. Whole cores and cards stay whole where they can."""
    share = {}
    for name, amount in total.items():
        step = 1000 if amount % 1000 == 0 else 1
        each, rest = divmod(amount // step, count)
        share[name] = (each + (position < rest)) * step
    return nonzero(share)


def _within(moment: datetime, earliest: datetime, now: datetime) -> datetime:
    return max(earliest, min(moment, now))


def _reason(job: ReportedJob, message: str) -> ReasonReply:
    return {
        "code": job.reason_code,
        "message": message or "It waits, and its scheduler has not said why.",
        "policy": None,
        "resource": None,
        "requested": None,
        "limit": None,
        "nodes": 0,
        "lasting": job.never_starts,
    }


def _events(
    job: ReportedJob, nodes: list[str], started_at: datetime | None, ended_at: datetime | None, reason: str
) -> list[JobEvent]:
    events: list[JobEvent] = []
    if started_at:
        where = f" on {len(nodes):,} nodes" if len(nodes) > 1 else "".join(f" on {name}" for name in nodes)
        amounts = _with_amounts(*job.resources.items())
        events.append({"at": started_at.isoformat(), "kind": "started", "text": f"Started{where}{amounts}."})
    if ended_at:
        events.append({"at": ended_at.isoformat(), "kind": str(job.state), "text": reason or "It ended."})
    return events


@lru_cache(1024)
def _with_amounts(*amounts: tuple[str, int]) -> str:
    return f" with {described}" if (described := describe_all(nonzero(dict(amounts)))) else ""


def _texts(value: str | list[str]) -> str | list[str]:
    return _text(value, MAX_TEXT) if isinstance(value, str) else [_text(each, MAX_TEXT) for each in value]


def _text(text: str, max_length: int) -> str:
    """Return the text cut to length, with a space for each character that cannot be stored or shown."""
    text = text[:max_length]
    return text if text.isprintable() else "".join(each if each.isprintable() else " " for each in text)

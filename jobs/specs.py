"""Describes what somebody asks for when they check or submit a job."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from headroom.accounts.models import User
from headroom.common.cards import CardSelector, WrittenMemory
from headroom.common.units import STANDARD, Amounts
from headroom.core.errors import Invalid
from headroom.core.rest.serializers import hint
from jobs.lookups import without_use
from jobs.models import Job
from jobs.scheduler import BY_POLICY, Fleet, ResourceRequest
from nodes.labels import trim_labels
from policies.rules.scope import PROD, read_labels
from policies.rules.sentences import utc


@dataclass(frozen=True)
class JobSpec:
    """`JobSpecSerializer` validates a spec. Its `user` is empty for the caller."""

    resources: Amounts = field(default_factory=dict)
    sku: str = ""
    name: str = ""
    app: str = ""
    tier: str = PROD
    node: str = ""
    labels: dict[str, Any] = field(default_factory=dict)
    duration: int | None = None
    lease: int | None = None
    queue: bool = True
    user: str = ""
    fill: str = BY_POLICY
    start_at: datetime | None = None
    gpu_memory: WrittenMemory | None = None
    gpu_model: tuple[str, ...] = ()

    def request(self, fleet: Fleet, user: str) -> ResourceRequest:
        """Return the scheduler's request. Raise `Invalid` for a resource that no node has, which is mostly a typo."""
        for name, amount in self.resources.items():
            if amount and name not in STANDARD and not fleet.resources[name]:
                known = {*STANDARD, *(+fleet.resources)}
                detail = f"No node has a resource named “{name}”. {hint(name, known)}"
                raise Invalid(detail, code="unknown_resource", attr=f"resources.{name}")
        start_at = self.start_at.timestamp() if self.start_at else None
        if start_at and start_at < fleet.now:
            detail = f"{utc(start_at)} is in the past: it is now {utc(fleet.now)}. Give a later time, or none for now."
            raise Invalid(detail, code="in_the_past", attr="start_at")
        return ResourceRequest(
            user,
            stated=tuple(sorted(self.resources.items())),
            sku=self.sku,
            app=self.app,
            tier=self.tier,
            node=self.node,
            labels=read_labels(self.labels),
            duration=self.duration,
            start_at=start_at,
            fill=self.fill,
            cards=CardSelector(self.gpu_memory, self.gpu_model),
        )

    def job(self, user: User, now: datetime) -> Job:
        """Return a new job, unsaved and without a state."""
        job = Job(
            user=user,
            name=self.name,
            app=self.app,
            tier=self.tier,
            stated=self.resources,
            sku=self.sku,
            wanted_node=self.node,
            labels=trim_labels(self.labels),
            stated_duration=self.duration,
            lease=self.lease,
            gpu_memory=self.gpu_memory,
            gpu_model=list(self.gpu_model),
            fill=self.fill,
            start_at=self.start_at,
            lease_until=(self.start_at or now) + timedelta(seconds=self.lease) if self.lease else None,
            submitted_at=now,
        )
        return without_use(job)

    def digest(self) -> str:
        """Return a digest that is the same for two bodies that mean the same, in this release and in any other.

        It is stored beside a job's idempotency key, so no key of the text may ever change. A field that is newer than
        0.1.0 belongs in `newer` with its default, and counts only when it differs from that.
        """
        body = {
            "resources": self.resources,
            "sku": self.sku,
            "name": self.name,
            "app": self.app,
            "tier": self.tier,
            "node": self.node,
            "labels": self.labels,
            "duration": self.duration,
            "lease": self.lease,
            "queue": self.queue,
            "user": "",
        }
        newer: dict[str, tuple[Any, Any]] = {
            "fill": (self.fill, BY_POLICY),
            "gpu_memory": (self.gpu_memory, None),
            "gpu_model": (self.gpu_model, ()),
            "start_at": (self.start_at and str(self.start_at), None),
        }
        body |= {key: value for key, (value, default) in newer.items() if value != default}
        return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()

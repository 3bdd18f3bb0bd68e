from datetime import datetime, timedelta
from typing import Any, TypedDict

from django.conf import settings
from django.db import models
from django.db.models import Q

from headroom.core.errors import Conflict
from nodes.models import Node


class JobEvent(TypedDict):
    """This is one entry of `Job.events`. Its time is in ISO 8601."""

    at: str
    kind: str
    text: str


IDLE_WARNING = "idle"
"""The event that warns a job's owner of its idle cards has this kind."""


class ReportedDetails(TypedDict, total=False):
    """This is `Job.reported`. An empty value is left out."""

    nodes: dict[str, dict[str, int]]
    """A job on several nodes has these amounts on each."""
    node_count: int
    card_models: list[str]
    wanted_models: list[str]
    tasks: int
    exempt: bool
    groups: list[str]
    details: dict[str, str]


FAILED = Q(state="finished", exit_status__gt=0)
"""A job has failed if its command ended by itself, with a status other than 0."""


def unless_running(collector: Any, field: Any, jobs: Any, using: str) -> None:
    """Protect a node that has running jobs from deletion. Ended jobs outlive it, and keep its name."""
    if running := jobs.filter(state=Job.State.RUNNING)[:1]:
        models.PROTECT(collector, field, running, using)
    models.SET_NULL(collector, field, jobs, using)


unless_running.lazy_sub_objs = True  # type: ignore[attr-defined]


class Job(models.Model):
    """A job books resources on one node. Its state changes only under the fleet lock. Amounts are whole units."""

    class State(models.TextChoices):
        QUEUED = "queued"
        RUNNING = "running"
        FINISHED = "finished"
        CANCELLED = "cancelled"
        EXPIRED = "expired"
        EVICTED = "evicted"
        REFUSED = "refused"

    class Tier(models.TextChoices):
        PROD = "prod", "prod"
        MID = "mid", "mid"
        BATCH = "batch", "batch"

    LIVE = (State.QUEUED, State.RUNNING)

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, related_name="jobs", db_index=False)
    name = models.CharField(max_length=200, blank=True)
    state = models.CharField(max_length=16, choices=State)
    revision = models.BigIntegerField(db_index=True, editable=False)

    app = models.CharField(max_length=200, blank=True)
    tier = models.CharField(max_length=8, choices=Tier, default=Tier.PROD)
    stated = models.JSONField(default=dict, help_text="The amounts that the request named.")
    sku = models.CharField(max_length=100, blank=True)
    wanted_node = models.CharField(max_length=253, blank=True)
    labels = models.JSONField(default=dict)
    gpu_memory = models.JSONField(null=True, help_text="GB as on the box, or text with an exact size.")
    gpu_model = models.JSONField(default=list)
    stated_duration = models.PositiveIntegerField(null=True)
    start_at = models.DateTimeField(null=True, help_text="The time that it was booked ahead for.")
    lease = models.PositiveIntegerField(null=True)
    fill = models.CharField(max_length=8, default="policy", help_text="How its omitted amounts are filled in.")

    resources = models.JSONField(default=dict, help_text="The stated amounts, with the omitted ones filled in.")
    duration = models.PositiveIntegerField(null=True)
    node = models.ForeignKey(Node, unless_running, null=True, related_name="jobs", db_index=False)
    node_name = models.CharField(max_length=253, blank=True)
    slots = models.JSONField(default=list)

    submitted_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)
    lease_until = models.DateTimeField(null=True)
    lease_forgiven = models.FloatField(default=0, help_text="Seconds of downtime added to it since the last heartbeat.")
    impossible_since = models.DateTimeField(null=True, help_text="Since when no node could ever take this waiting job.")
    holding_since = models.DateTimeField(null=True, help_text="Since when it has held a node with no start in sight.")

    turn = models.FloatField(null=True, help_text="Where among the ids it became protected, if not on arrival.")
    protected_at = models.DateTimeField(null=True, help_text="When it became protected, if not on arrival.")
    held_node = models.BigIntegerField(null=True, help_text="The id of the node that this waiting job holds.")

    held_back_by = models.JSONField(null=True, help_text="The jobs whose processes keep its command from starting.")
    held_back_since = models.DateTimeField(null=True, help_text="Its first start, if its command was ever held back.")
    idle_warned_at = models.DateTimeField(null=True, help_text="When its owner was last warned of its idle cards.")
    evictable_at = models.DateTimeField(null=True, help_text="From when that warning said that it may be evicted.")
    exit_status = models.PositiveSmallIntegerField(null=True, help_text="Its command's, once all processes have gone.")

    reasons = models.JSONField(default=list, help_text="Why it was refused, as replies give it.")
    suggestions = models.JSONField(default=list)
    warnings = models.JSONField(default=list)
    events = models.JSONField(default=list, help_text="Its history: `at`, `kind` and `text`.")

    idempotency_key = models.CharField(max_length=255, blank=True)
    body_digest = models.CharField(max_length=64, blank=True)

    # Another system runs a job that has an origin. It has no `node`, and only `jobs.mirrored` writes it.
    origin = models.CharField(max_length=120, blank=True, help_text="The system that runs it, if Headroom does not.")
    origin_id = models.CharField(max_length=320, blank=True, help_text="That system's id for it.")
    origin_key = models.BigIntegerField(null=True, help_text="A hash of the origin, that id and the submission's time.")
    account = models.CharField(max_length=150, blank=True, help_text="The group that its origin charges it to.")
    reported = models.JSONField(null=True, help_text="What else its origin says of it: see `ReportedDetails`.")
    imported_at = models.DateTimeField(null=True, help_text="When a file brought it. It is kept as if it ended then.")

    class Meta:
        ordering = ["-id"]
        indexes = [
            # There is one for each scan that `jobs.listing` makes.
            models.Index(fields=["state", "id"], name="job_by_state"),
            models.Index(fields=["user", "state", "id"], name="job_by_user_and_state"),
            models.Index(fields=["node_name", "state", "id"], name="job_by_node_and_state"),
            models.Index(fields=["node_name", "user", "state", "id"], name="job_by_node_user_and_state"),
            models.Index(fields=["id"], name="job_failed", condition=FAILED),
            models.Index(fields=["node", "ended_at"], name="job_by_node_and_end"),
            models.Index(fields=["ended_at"], name="job_by_end", condition=Q(ended_at__isnull=False)),
            models.Index(fields=["origin", "state", "id"], name="job_by_origin", condition=Q(origin_key__isnull=False)),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["user", "idempotency_key"], condition=Q(idempotency_key__gt=""), name="one_job_per_key"
            ),
            models.UniqueConstraint(
                fields=["origin_key"], condition=Q(origin_key__isnull=False), name="one_job_per_origin_key"
            ),
        ]

    def __str__(self) -> str:
        return f"job {self.pk}"

    @property
    def live(self) -> bool:
        return self.state in self.LIVE

    @property
    def node_names(self) -> list[str]:
        """Return all the nodes that it runs or ran on. Only a job with an origin can have several."""
        further = sorted((self.reported or {}).get("nodes", {}).keys() - {self.node_name})
        return [self.node_name, *further] if self.node_name else []

    @property
    def system(self) -> str:
        """Return the name of the system that runs it, such as "Slurm"."""
        return self.origin.partition(":")[0].capitalize()

    def require_own(self) -> None:
        """Raise Conflict if another system runs the job."""
        if self.origin:
            detail = f"Job {self.pk} is read-only: {self.system} runs it, as {self.origin_id}. Change it there."
            raise Conflict(detail, code="mirrored_job")

    @property
    def heard_at(self) -> datetime | None:
        """Return when its lease was last renewed, if it has one."""
        if self.lease and self.lease_until:
            return self.lease_until - timedelta(seconds=self.lease + self.lease_forgiven)
        return None

    @property
    def expires_at(self) -> datetime | None:
        """Return when a running job reaches its duration."""
        if self.state == self.State.RUNNING and self.started_at and self.duration:
            return self.started_at + timedelta(seconds=self.duration)
        return None

    @property
    def idle_deadline(self) -> datetime | None:
        """Return from when it may be evicted, if its cards have been idle ever since it was warned of that."""
        if self.state != self.State.RUNNING or not self.idle_warned_at or not hasattr(self, "use"):
            return None
        return self.evictable_at if self.use.idle_since and self.use.idle_since <= self.idle_warned_at else None

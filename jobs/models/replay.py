"""Defines a request to play past jobs again, with its result."""

from django.db import models
from django.db.models import Q


class ReplayRun(models.Model):
    """Only `jobs.replays.runs` writes a run."""

    class Kind(models.TextChoices):
        REPLAY = "replay"
        PROPOSAL = "proposal"
        PURCHASE = "purchase"

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        DONE = "done"
        FAILED = "failed"
        CANCELLED = "cancelled"

    LIVE = (State.WAITING, State.RUNNING)

    kind = models.CharField(max_length=16, choices=Kind)
    state = models.CharField(max_length=16, choices=State, default=State.WAITING, db_index=True)
    author = models.CharField(max_length=150, blank=True)
    start = models.DateTimeField(help_text="Jobs that were submitted from this time on are played,")
    end = models.DateTimeField(help_text="up to this one.")
    request = models.JSONField(default=dict, help_text="What was asked for besides the period.")
    editor_draft = models.JSONField(null=True, help_text="What was typed in the policy editor, for the way back.")
    progress = models.FloatField(default=0, help_text="From 0 to 1.")
    result = models.JSONField(null=True)
    error = models.TextField(blank=True)
    created_at = models.DateTimeField()
    heard_at = models.DateTimeField(null=True, help_text="When its worker last wrote to it.")
    ended_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["-id"]
        constraints = [
            models.UniqueConstraint(fields=["state"], condition=Q(state="running"), name="one_run_at_a_time")
        ]

    @property
    def live(self) -> bool:
        return self.state in self.LIVE

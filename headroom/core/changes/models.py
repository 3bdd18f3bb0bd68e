from typing import Self

from django.db import models

from headroom.common.names import fold
from headroom.core.changes.authors import Via


class SubjectKind(models.TextChoices):
    NODE = "node"
    POLICY = "policy"
    USER = "user"
    GROUP = "group"
    TOKEN = "token"
    DESTINATION = "destination"
    JOB = "job"


class ChangeAction(models.TextChoices):
    ADDED = "added"
    CHANGED = "changed"
    DELETED = "deleted"


def subject_key(kind: str, key: object) -> str:
    return f"{kind}:{key}"


class ChangeQuerySet(models.QuerySet["Change"]):
    def matching(self, *, name: str = "", user: str = "", **exact: str) -> Self:
        """Return the log, or the part with this name, author and other fields. A name follows its subject's renames.

        A policy's revision that changed nothing has no action, and only the policy's own history shows it.
        """
        found = self.exclude(action="").filter(**exact)
        if name:
            found = found.filter(subject__in=Change.objects.filter(folded_name=fold(name)).values("subject"))
        return found.filter(folded_user=fold(user)) if user else found


class Change(models.Model):
    """An entry of the change log. It refers to no other row, so it outlives its subject and its author."""

    at = models.DateTimeField()
    user = models.TextField(blank=True)
    folded_user = models.TextField(blank=True)
    via = models.CharField(max_length=16, choices=Via, blank=True)
    kind = models.CharField(max_length=16, choices=SubjectKind)
    subject = models.TextField(help_text="The kind and the id of what was changed, which a rename leaves alone.")
    name = models.TextField()
    folded_name = models.TextField()
    action = models.CharField(max_length=8, choices=ChangeAction, blank=True)
    before = models.JSONField(null=True)
    after = models.JSONField(null=True)
    comment = models.TextField(blank=True)
    revision = models.PositiveIntegerField(null=True, help_text="The revision of a policy that this made.")

    objects = ChangeQuerySet.as_manager()

    class Meta:
        ordering = ["-id"]
        indexes = [
            models.Index(fields=["subject", "id"], name="change_by_subject"),
            models.Index(fields=["folded_name"], name="change_by_name"),
            models.Index(fields=["folded_user", "id"], name="change_by_user"),
            models.Index(fields=["kind", "id"], name="change_by_kind"),
        ]

    def __str__(self) -> str:
        return f"{self.kind.capitalize()} {self.name} {self.action or 'saved'}"

    @property
    def key(self) -> str:
        """Return the id of its subject."""
        return self.subject.partition(":")[2]

from django.db import models

from headroom.core.changes.models import Change, ChangeQuerySet, SubjectKind, subject_key
from headroom.core.database.named import Named


class Policy(Named):
    """This is the current form of a policy. Write it through `policies.store`, which keeps its revisions."""

    name = models.CharField(max_length=253, unique=True)
    document = models.JSONField(help_text="As `PolicySerializer` validates it: bare numbers, nothing empty.")
    revision = models.PositiveIntegerField(default=0)
    origin = models.CharField(max_length=300, blank=True, help_text="The mirrored system that it is read from.")
    updated_at = models.DateTimeField()

    class Meta(Named.Meta):
        ordering = ["name"]
        verbose_name_plural = "policies"

    def __str__(self) -> str:
        return self.name

    @property
    def changes(self) -> ChangeQuerySet:
        return Change.objects.filter(subject=subject_key(SubjectKind.POLICY, self.pk))

    @property
    def revisions(self) -> ChangeQuerySet:
        """Return the entries of the change log that each hold a saved form of it, newest first."""
        return self.changes.filter(revision__isnull=False)

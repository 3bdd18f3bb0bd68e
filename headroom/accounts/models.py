import uuid
from collections.abc import Collection
from typing import Any, ClassVar

from axes.models import AccessAttempt
from django.contrib.auth.models import AbstractUser
from django.contrib.auth.models import UserManager as DjangoUserManager
from django.core.exceptions import ValidationError
from django.db import models, transaction

from headroom.accounts.sessions import end_sessions
from headroom.core.changes.tracking import watching
from headroom.core.database.named import FoldedName, Named


class Role(models.TextChoices):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    OPERATOR = "operator"
    AGENT = "agent"


class UserManager(DjangoUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        """Find the user for a login, or for one of Django's own commands."""
        if (user := User.named(username or "")) is None:
            raise User.DoesNotExist
        return user


class User(AbstractUser, Named):
    folded_name = FoldedName(source="username")
    role = models.CharField(max_length=16, choices=Role, default=Role.SUBMITTER)
    wants_mail = models.BooleanField(default=True, help_text="Whether notices of the user’s jobs go to this address.")

    objects: ClassVar[UserManager] = UserManager()

    class Meta(Named.Meta):
        verbose_name = "user"
        verbose_name_plural = "users"

    def clean(self) -> None:
        super().clean()
        if self._state.adding and (other := User.named(self.username or "")):
            raise ValidationError({"username": f"There is already a user named {other.username}."})

    @transaction.atomic
    def save(self, *args: Any, **options: Any) -> None:
        """Derive the admin's flags from the role. A user from `createsuperuser` starts as an operator."""
        if self._state.adding and self.is_superuser:
            self.role = Role.OPERATOR
        is_promoted = self.role == Role.OPERATOR and not self.is_staff
        self.is_staff = self.is_superuser = self.role == Role.OPERATOR
        if "role" in (options.get("update_fields") or ()):
            options["update_fields"] = {*options["update_fields"], "is_staff", "is_superuser"}
        new_password = self._password is not None  # type: ignore[attr-defined]
        if self.pk and User.objects.filter(pk=self.pk).exclude(is_active=self.is_active).exists():
            end_links_and_sessions([self.pk])
        elif self.pk and (new_password or is_promoted or self.role == Role.AGENT):
            # A link that was sent for a lesser role makes no operator, and an agent is not a person.
            Invitation.objects.filter(user=self).withdraw()
        super().save(*args, **options)
        if new_password:
            # Failures with the old password say nothing about the new one, so the lock-out is lifted.
            AccessAttempt.objects.filter(username__iexact=self.username).delete()

    @property
    def has_login(self) -> bool:
        return bool(self.password and self.has_usable_password()) or self.identities.exists()


class Token(models.Model):
    """An API token. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    name = models.CharField(max_length=100, blank=True, help_text="What the token is for.")
    prefix = models.CharField(max_length=16, blank=True, help_text="The secret's first characters, to recognize it by.")
    digest = models.CharField(max_length=64, unique=True)
    role = models.CharField(max_length=16, choices=Role)
    node = models.CharField(max_length=253, blank=True, help_text="The one node that an agent's token speaks for.")
    cluster = models.CharField(max_length=64, blank=True, help_text="Or the one Slurm cluster that it speaks for.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"{self.role} token of {self.user}"


class Installation(models.Model):
    """The one row that tells this database, and its backups, from any other."""

    id = models.PositiveSmallIntegerField(primary_key=True, default=1)
    uuid = models.UUIDField(default=uuid.uuid4)

    def __str__(self) -> str:
        return self.uuid.hex


class Identity(models.Model):
    """A person as a single sign-on provider knows them. One without a user is waiting for approval."""

    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="identities")
    username = models.CharField(max_length=150, blank=True, help_text="The name that the provider suggests.")
    full_name = models.CharField(max_length=150, blank=True)
    email = models.CharField(max_length=254, blank=True)
    email_verified = models.BooleanField(default=False)
    groups = models.JSONField(default=list, help_text="The provider's groups, as of the last sign-in.")
    former_role = models.CharField(
        max_length=16, blank=True, help_text="While a claim makes the user an operator, the role to go back to."
    )
    seen_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_identity_per_subject")]

    def __str__(self) -> str:
        return self.email or self.username or self.full_name or self.subject


class InvitationQuerySet(models.QuerySet["Invitation"]):
    def withdraw(self) -> int:
        """End these links, record that in the change log, and return how many were still there."""
        with watching(User, self.values_list("user", flat=True)):
            return self.delete()[0]


class Invitation(models.Model):
    """A one-time link with which a user gets a login. Only the hash of its key is kept."""

    user = models.OneToOneField(User, models.CASCADE, related_name="invitation")
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()

    objects = InvitationQuerySet.as_manager()

    def __str__(self) -> str:
        return f"the invitation of {self.user}"


def end_links_and_sessions(user_ids: Collection[int]) -> None:
    """End what must not work again once a deactivated user is activated. Passwords and tokens do work again."""
    Invitation.objects.filter(user__in=user_ids).withdraw()
    end_sessions(user_ids)

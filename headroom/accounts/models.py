from django.contrib.auth.models import AbstractUser
from django.db import models


class Role(models.TextChoices):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    OPERATOR = "operator"
    AGENT = "agent"


class User(AbstractUser):
    role = models.CharField(max_length=16, choices=Role, default=Role.SUBMITTER)


class Token(models.Model):
    """An API token. Only its hash is kept."""

    user = models.ForeignKey(User, models.CASCADE, related_name="tokens")
    digest = models.CharField(max_length=64, unique=True)
    role = models.CharField(max_length=16, choices=Role)
    node = models.CharField(max_length=253, blank=True, help_text="The one node that an agent's token speaks for.")
    created_at = models.DateTimeField(auto_now_add=True)

    def __str__(self) -> str:
        return f"{self.role} token of {self.user}"

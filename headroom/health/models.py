from django.db import models


class Pulse(models.Model):
    """When a part of Headroom was last known to be running."""

    WEB = "web"
    WORKER = "worker"

    name = models.CharField(max_length=16, primary_key=True)
    at = models.DateTimeField()

    def __str__(self) -> str:
        return self.name

"""Defines what jobs were measured to use, and the daily totals."""

from django.db import models

from jobs.models.job import Job


class JobUse(models.Model):
    """This row holds a job's measured use, and is written without the fleet lock. An unmeasured job has none."""

    job = models.OneToOneField(Job, models.CASCADE, primary_key=True, related_name="use")
    at = models.DateTimeField(null=True)
    used = models.JSONField(default=dict)
    peak = models.JSONField(default=dict, help_text="The most that was ever measured.")
    mean = models.JSONField(default=dict, help_text="The mean over the time that was measured.")
    gpu_memory_peaks = models.JSONField(default=dict, help_text="By slot: the most bytes that it had on that card.")
    idle_since = models.DateTimeField(null=True)
    clocks = models.JSONField(
        default=dict, help_text="By resource: when it was last measured, and for how long in all."
    )
    self_reported = models.BooleanField(
        default=False, help_text="Some of it is the job's own word, so others' figures take it only up to its booking."
    )
    histograms = models.JSONField(default=dict, help_text="What its peak is predicted from, while it runs.")

    @property
    def peak_gpu_memory(self) -> int | None:
        """Return the most bytes that the job had on any one card, or None if that was never measured."""
        return max(self.gpu_memory_peaks.values(), default=None)


class UsageTotal(models.Model):
    """This row sums what the ended jobs of a user or group held and used in one UTC day. It outlives the jobs."""

    class By(models.TextChoices):
        USER = "user"
        GROUP = "group"

    by = models.CharField(max_length=8, choices=By)
    day = models.IntegerField(help_text="Days since 1970.")
    name = models.CharField(max_length=150)
    resource = models.CharField(max_length=63)
    allocated_hours = models.FloatField(default=0)
    measured_hours = models.FloatField(default=0, help_text="The allocated hours of the jobs that were measured.")
    used_hours = models.FloatField(null=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["by", "day", "name", "resource"], name="one_total_per_day")]


class CapacityTotal(models.Model):
    """This row sums what ended jobs held and waited for on one of the site's days. It names nobody."""

    day = models.DateField()
    resource = models.CharField(max_length=63)
    model = models.CharField(max_length=255, blank=True, help_text="A model of card, or nothing for the whole.")
    figures = models.JSONField(help_text="The fields of `DemandTotal`.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["day", "resource", "model"], name="one_capacity_total_per_day")]


class UsageCursor(models.Model):
    """This row names the last job that one table of totals includes, in the order of revision and id."""

    revision = models.BigIntegerField(default=-1)
    job = models.BigIntegerField(default=0)

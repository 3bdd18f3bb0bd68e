from django.db import models


class HistoryRow(models.Model):
    """A row is one sample of a node or of the fleet, or a rollup of many. `nodes.history` reads and writes these."""

    # This is no foreign key, so that removing a node deletes no rows under the fleet lock. They expire instead.
    series = models.BigIntegerField(help_text="A node's id, or 0 for the fleet.")
    step = models.IntegerField(help_text="The seconds that it spans; 0 for a sample.")
    at = models.FloatField(help_text="Its start, in Unix seconds.")
    figures = models.JSONField()
    pending = models.BooleanField(default=False, help_text="A sample that the rollups do not include yet.")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["series", "step", "at"], name="one_history_row_per_time")]
        indexes = [
            models.Index(fields=["step", "at"], name="history_by_age"),
            models.Index(fields=["series", "at"], name="history_pending", condition=models.Q(pending=True)),
        ]

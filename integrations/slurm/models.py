from django.db import models


class SlurmCluster(models.Model):
    """This row holds what was last read of a cluster. Its nodes, jobs and policies are rows of their own."""

    name = models.CharField(max_length=64, primary_key=True, help_text="In lower case, as Slurm keeps it.")
    reported_at = models.DateTimeField(help_text="When its agent last pushed.")
    outputs = models.JSONField(default=dict, help_text="The last good output of each command that describes it.")
    read_at = models.JSONField(default=dict, help_text="When each command last succeeded, in Unix time.")
    errors = models.JSONField(default=dict, help_text="Why each command that failed in the last round did.")
    usage = models.JSONField(default=list, help_text="Its live jobs, added up as `UsageRow`.")
    node_names = models.JSONField(default=dict, help_text="Our name for each node whose own name was not free.")
    problems = models.JSONField(default=list, help_text="Sentences on what is out of date or hidden.")
    notes = models.JSONField(default=dict, help_text="Sentences on what could not be carried over, by subject.")
    hook_has_asked = models.BooleanField(default=False, help_text="Its controller has asked about a job.")
    accounted_until = models.DateTimeField(help_text="The jobs that ended before this have been read.")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

"""Defines what is stored beside the jobs that other systems run."""

from django.db import models

from jobs.models.job import Job
from nodes.models import Node


class Origin(models.Model):
    """This row names a system whose jobs have been stored."""

    name = models.CharField(max_length=120, primary_key=True)
    read_at = models.DateTimeField(help_text="When it last reported its jobs.")
    running = models.PositiveIntegerField(default=0)
    waiting = models.PositiveIntegerField(default=0)
    problems = models.JSONField(default=list, help_text="What an operator should know of the last reading.")


class FurtherNode(models.Model):
    """This row lets a job on several nodes be found by one that is not its `node_name`."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="further_nodes")
    node_name = models.CharField(max_length=253)

    class Meta:
        indexes = [models.Index(fields=["node_name", "job"], name="further_node_by_name")]


class MirroredUse(models.Model):
    """This row sums an origin's running jobs on one node, so that quotas count them and no process loads them."""

    node = models.ForeignKey(Node, models.CASCADE, related_name="+", db_index=False)
    origin = models.CharField(max_length=120)
    holdings = models.JSONField(default=list, help_text="The fields of each `Holding`, in their order.")
    revision = models.BigIntegerField(db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["node", "origin"], name="one_use_per_node_and_origin")]


class DeletedJob(models.Model):
    """This keeps a job with an origin from being stored again. It was deleted, or counts under another key."""

    origin_key = models.BigIntegerField(primary_key=True)

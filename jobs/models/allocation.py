"""Defines what is stored about the jobs on each node."""

from django.db import models

from nodes.models import Node


class Allocation(models.Model):
    """This row sums what the running jobs hold on one node. Only `jobs.ledger` writes it, and it may be missing."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="allocation")
    amounts = models.JSONField(default=dict, help_text="Taken from the node's allocatable amounts.")
    lent = models.JSONField(default=dict, help_text="By tier: CPU and RAM taken from its pool.")
    cards = models.JSONField(default=dict, help_text="By slot: thousandths taken.")
    released = models.JSONField(default=dict, help_text="By slot: when a job last left it, in Unix seconds.")


class Pressure(models.Model):
    """This row says how long a node that lends has been above its eviction level. Other nodes have no row."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="pressure")
    runs = models.JSONField(
        default=dict, help_text="By resource and policy: its first and last sample, in Unix seconds."
    )

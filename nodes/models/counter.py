from django.db import models


class Counter(models.Model):
    """This number rises with each change of one kind. See `nodes.generations`."""

    name = models.CharField(max_length=16, primary_key=True)
    value = models.BigIntegerField()

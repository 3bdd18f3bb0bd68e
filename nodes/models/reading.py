from django.db import models

from headroom.common.samples import STALE_AFTER
from nodes import card_use
from nodes.models.node import Node
from nodes.records import NodeMetrics
from nodes.sources.registry import kind_of


class Reading(models.Model):
    """These are a node's latest measurements. They are written without the fleet lock, and stamped with `READINGS`."""

    node = models.OneToOneField(Node, models.CASCADE, primary_key=True, related_name="reading")
    revision = models.BigIntegerField(default=0, db_index=True)
    at = models.DateTimeField(null=True)
    used = models.JSONField(default=dict)
    cards = models.JSONField(default=dict, help_text="By slot: `at` in Unix seconds, `util`, and `memory` in bytes.")
    jobs = models.JSONField(default=dict, help_text="By job id: its use.")
    idle_since = models.JSONField(default=dict, help_text="By job id: the Unix time since which its cards are idle.")
    peak = models.JSONField(default=dict)
    job_peaks = models.JSONField(default=dict)
    allocated = models.JSONField(default=dict, help_text="What a mirrored node's own system has booked.")
    allocated_cards = models.JSONField(default=list, help_text="The indexes of the cards among that, if it tells.")
    policy_use = models.JSONField(default=dict, help_text="By mirrored policy: what that system has booked under it.")
    ready = models.BooleanField(default=True)
    error = models.TextField(blank=True, help_text="Which source's last collection failed, and why.")
    reported = models.JSONField(default=dict, help_text="The latest `used` of a sample, before the cards are added.")
    reported_at = models.FloatField(default=0)
    described_at = models.FloatField(default=0, help_text="The time of the latest sample that gave capacity or cards.")
    outside = models.JSONField(default=dict, help_text="By resource: the `amount` in use that no job booked, and `at`.")

    def metrics(self) -> NodeMetrics:
        return NodeMetrics(
            at=self.at.timestamp() if self.at else None,
            used=self.used,
            cards={int(slot): card_use.read(card) for slot, card in self.cards.items()},
            jobs={int(job): used for job, used in self.jobs.items()},
            idle_since={int(job): at for job, at in self.idle_since.items()},
            peak=self.peak,
            job_peaks={int(job): peak for job, peak in self.job_peaks.items()},
            allocated=self.allocated,
            allocated_cards=tuple(self.allocated_cards),
            policy_use=self.policy_use,
            ready=self.ready,
            error=self.error,
            outside={name: use["amount"] for name, use in self.outside.items()},
            unlisted=self._unlisted(),
        )

    def _unlisted(self) -> frozenset[int]:
        """Return the slots of the stale cards, if a source that asks the GPU driver reports an error."""
        failing = (kind_of({"kind": line.partition(":")[0]}) for line in self.error.splitlines())
        if self.at is None or not any(kind.asks_gpu_driver for kind in failing):
            return frozenset()
        since = self.at.timestamp() - STALE_AFTER
        return frozenset(int(slot) for slot, card in self.cards.items() if card["at"] < since)


class Probe(models.Model):
    """This and `NodeUse` keep what is too bulky for `Reading`, which every process loads.

    Removing a node leaves them to be deleted later, so that it never waits for a collector, nor one for it.
    """

    node = models.OneToOneField(Node, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name="probe")
    due = models.FloatField(default=0, help_text="Until this Unix time, a worker that has claimed the node has it.")
    counters = models.JSONField(default=dict, help_text="By source: the CPU counters that it last gave.")


class NodeUse(models.Model):
    node = models.OneToOneField(Node, models.DO_NOTHING, primary_key=True, db_constraint=False, related_name="+")
    histograms = models.JSONField(default=dict, help_text="What the node's peak is predicted from.")

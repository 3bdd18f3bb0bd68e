"""`keep_per_idle_gpu` reserves some CPU, RAM or other resource for each idle GPU, so that none is stranded."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

from headroom.common import units
from headroom.common.units import CARD, GPU, Amounts, describe
from policies.rules.document import PolicyDocument, percentage
from policies.rules.kinds.ratios import Ratio
from policies.rules.node_size import NodeSize
from policies.rules.reasons import Code, Reason
from policies.rules.rule import DocumentField, Rule, RuleKind
from policies.rules.sentences import node_share, number


@dataclass(frozen=True)
class IdleGpuReserve(Rule):
    """No job may widen the gap between a node's free `resource` and `per_gpu` of it for each free GPU."""

    resource: str
    per_gpu: int
    source: Any = None
    """This is the rule as it was written, if that follows the node's own ratio."""
    key = "keep_per_idle_gpu"

    def on(self, size: NodeSize) -> "IdleGpuReserve":
        """Return the reserve itself, since a fixed amount is the same on a node of any size."""
        return self

    def excess(self, amounts: Amounts) -> int:
        """Return how far the resource lies above what is reserved for these GPUs, times `CARD`."""
        return amounts.get(self.resource, 0) * CARD - self.per_gpu * amounts.get(GPU, 0)

    def allows(self, taken: Amounts, free: Amounts) -> bool:
        """Return whether a job passes `as_ratio` on a node, without making the rule."""
        excess = self.excess(taken)
        return excess <= 0 or excess <= self.excess(free)

    def as_ratio(self, free: Amounts) -> Ratio:
        """Return the rule on one node: a job may take what its own GPUs bring, and whatever no free GPU needs."""
        spare = max(0, self.excess(free))
        written = Fraction(self.per_gpu, units.scale(self.resource))
        return ReserveRatio(
            self.policy,
            GPU,
            self.resource,
            True,
            self.per_gpu,
            spare,
            CARD,
            written,
            for_idle_gpus=True,
            source=self.source,
        )

    def sentence(self) -> str:
        share = f", which is {number(self.source.percent)}% of a card's share" if self.source else ""
        return f"Each idle GPU keeps {describe(self.resource, self.per_gpu)} free{share}."


class ReserveRatio(Ratio):
    """A reserve bounds a job on one node as a ratio does, but keeps its own words."""

    def sentence(self) -> str:
        return IdleGpuReserve(self.policy, self.resource, self.slope, self.source).sentence()


@dataclass(frozen=True)
class RelativeIdleGpuReserve(Rule):
    """Each idle GPU keeps a percentage of the node's `resource` per card."""

    resource: str
    percent: Fraction
    key = "keep_per_idle_gpu"

    def on(self, size: NodeSize) -> IdleGpuReserve | None:
        """Return the reserve on a node of this size, or None if the node lacks GPUs or the resource."""
        ratio = size.ratio(self.resource, GPU, self.percent, upper=False)
        if ratio is None:
            return None
        return IdleGpuReserve(self.policy, self.resource, int(ratio * units.scale(self.resource)), source=self)

    def sentence(self) -> str:
        return f"Each idle GPU keeps {node_share(self.percent, self.resource)} free."

    def sentences(self, size: NodeSize) -> list[str]:
        return [(self.on(size) or self).sentence()]


@dataclass(frozen=True)
class IdleGpuReserveColumn:
    """This is an `IdleGpuReserve` on many nodes at once, with each node's own `per_gpu` in an array."""

    resource: str
    per_gpu: Any

    def at_most(self, idle_gpu: Any) -> Any:
        """Return a cheap upper bound of what each node keeps for this much idle GPU."""
        return (self._split[0] + (self._split[1] > 0)) * idle_gpu

    def broken(self, amounts: Mapping[str, Any], free: Any, free_gpu: Any, rows: Any = slice(None)) -> Any:
        """Return a mask of where a job would break the reserve, on nodes that have room for it.

        `free` and `free_gpu` are those of the nodes in `rows`.
        """
        amount = amounts.get(self.resource, 0)
        gpu = amounts.get(GPU, 0)
        idle = (free_gpu - gpu).clip(0)
        whole, rest = (part[rows] for part in self._split)
        return (free - amount < whole * idle - (-rest * idle) // CARD) & (amount > whole * gpu + rest * gpu // CARD)

    @cached_property
    def _split(self) -> tuple[Any, Any]:
        """Split `per_gpu` in two parts, so that the products fit 64 bits."""
        return divmod(self.per_gpu, CARD)


def read(document: PolicyDocument) -> Iterator[Rule]:
    reserves = document.get("keep_per_idle_gpu", {})
    for resource in units.ordered(reserves):
        if (percent := percentage(reserves[resource])) is not None:
            yield RelativeIdleGpuReserve(document["name"], resource, percent)
        else:
            yield IdleGpuReserve(document["name"], resource, units.parse(resource, reserves[resource]))


def _message(reason: Reason) -> str:
    left = f"{reason.limit_text}{' at best' if reason.varies else ''}"
    return f"{reason.rule.sentence()} That leaves this job {left}, and it asks for {reason.requested_text}."


KIND = RuleKind(
    fields={"keep_per_idle_gpu": DocumentField("nested")}, read=read, messages={Code.WOULD_STRAND_GPUS: _message}
)

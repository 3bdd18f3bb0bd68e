"""Rounds the size of a node, for rules that are written as a percentage of the node's own ratio."""

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

from headroom.common import units

MICRO = 10**6
DIGITS = 4
"""A node's RAM and disk count to this many significant digits, and to the GiB at least."""


@dataclass(frozen=True)
class NodeSize:
    """This holds a node's amounts in millionths of a bare unit, each rounded both down and up.

    Machines of one model report sizes that differ by a few MiB. Rounding gives them the same rules, which are then
    evaluated once for them all. Each rule takes the rounding that favours the job, so 100% admits the whole node.
    """

    bounds: tuple[tuple[str, int, int], ...] = ()

    @classmethod
    def of(cls, allocatable: units.Amounts, resources: Iterable[str] | None = None) -> "NodeSize":
        names = sorted(allocatable if resources is None else resources)
        return cls(tuple((name, *_bounds(name, allocatable[name])) for name in names if allocatable.get(name)))

    def only(self, resources: Iterable[str]) -> "NodeSize":
        wanted = set(resources)
        return NodeSize(tuple(bound for bound in self.bounds if bound[0] in wanted))

    def amount(self, resource: str, *, upper: bool) -> Fraction:
        """Return the bare amount, which is 0 if the node lacks the resource."""
        found = (high if upper else low for name, low, high in self.bounds if name == resource)
        return Fraction(next(found, 0), MICRO)

    def ratio(self, resource: str, per: str, percent: Fraction, *, upper: bool) -> Fraction | None:
        """Return a percentage of the node's ratio in bare units, or None if the node lacks either resource."""
        divisor = self.amount(per, upper=not upper)
        if not (divisor and self.amount(resource, upper=True)):
            return None
        return self.amount(resource, upper=upper) / divisor * percent / 100


NO_SIZE = NodeSize()


def _bounds(resource: str, amount: int) -> tuple[int, int]:
    if resource not in units.SIZES:
        exact = amount * MICRO // units.MILLI
        return exact, exact
    grain = min(MICRO, 10 ** max(0, len(str(amount * MICRO // units.GIB)) - DIGITS))
    # Half a byte is forgiven either way, because a size such as 62.7 GiB is not a whole number of bytes.
    low = (2 * amount + 1) * MICRO // (2 * units.GIB * grain)
    high = -(-(2 * amount - 1) * MICRO // (2 * units.GIB * grain))
    return low * grain, high * grain

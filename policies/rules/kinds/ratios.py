"""The `constraints` of an entry of `resources` tie another resource's amount to that entry's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from math import ceil, floor
from typing import Any

from headroom.common import units
from headroom.common.units import Amounts, describe, noun, title
from policies.rules.document import PolicyDocument, percentage
from policies.rules.node_size import NodeSize
from policies.rules.reasons import Code, Reason
from policies.rules.rule import DocumentField, Rule, RuleIdentity, RuleKind
from policies.rules.sentences import node_share, number

RATIO_BELOW_MIN, RATIO_ABOVE_MAX = "ratio_below_min", "ratio_above_max"


@dataclass(frozen=True)
class Ratio(Rule):
    """This bounds `resource` from above or below by (`slope` x amount of `parent` + `offset`) // `divisor`."""

    parent: str
    resource: str
    upper: bool
    slope: int
    offset: int
    divisor: int
    written: Fraction
    """This is the bare number in the policy."""
    per_unit: bool = True
    for_idle_gpus: bool = False
    """The ratio stands for an `IdleGpuReserve`, which also binds a job with none of `parent`.

    Other ratios skip such a job.
    """
    source: Any = None
    """This is the rule as it was written, if that follows the node's own ratio."""

    @classmethod
    def proportional(cls, policy: str | None, parent: str, resource: str, written: Fraction, *, upper: bool) -> "Ratio":
        """Return a bound for each unit of `parent`."""
        exact = written * units.scale(resource) / units.scale(parent)
        divisor = 2 * exact.denominator
        # A size is rounded to the nearest byte. For the rest, no rounding may let through what the ratio forbids.
        inward = 0 if upper else divisor - 1
        offset = divisor // 2 if resource in units.SIZES else inward
        return cls(policy, parent, resource, upper, 2 * exact.numerator, offset, divisor, written)

    @classmethod
    def constant(cls, policy: str | None, parent: str, resource: str, written: Fraction, *, upper: bool) -> "Ratio":
        """Return a bound that is the same for every job with some of `parent`."""
        amount = units.nearest(written * units.scale(resource))
        return cls(policy, parent, resource, upper, 0, amount, 1, written, per_unit=False)

    @property
    def identity(self) -> RuleIdentity:
        return "max" if self.upper else "min", self.resource, self.parent

    @property
    def leaves(self) -> bool:
        """Return whether it stands for a constraint's `leave`, and so is no plain ratio."""
        return getattr(self.source, "leaves", False)

    def limit(self, parent: int) -> int:
        return (self.slope * parent + self.offset) // self.divisor

    def least_parent(self, amount: int) -> int:
        """Return the least parent whose limit reaches `amount`. The slope must not be 0."""
        return -((self.offset - amount * self.divisor) // self.slope)

    def most_parent(self, amount: int) -> int:
        """Return the most parent whose limit stays within `amount`, given that some parent's does not."""
        return max(0, self.least_parent(amount + 1) - 1) if self.slope else 0

    def check(self, amounts: Amounts) -> Reason | None:
        parent = amounts.get(self.parent, 0)
        if not parent and not self.for_idle_gpus:
            return None
        requested = amounts.get(self.resource, 0)
        limit = self.limit(parent)
        if requested <= limit if self.upper else requested >= limit:
            return None
        code = Code.WOULD_STRAND_GPUS if self.for_idle_gpus else RATIO_ABOVE_MAX if self.upper else RATIO_BELOW_MIN
        return Reason(code, self.policy, self.resource, requested, limit, self, given=parent)

    @property
    def figure(self) -> str:
        """Return the bound as text. One that follows a node is rounded inward, so that it can be asked for."""
        if not self.source:
            return number(self.written)
        shift = 1000
        while 0 < self.written * shift < 100:
            shift *= 10
        return number(Fraction((floor if self.upper else ceil)(self.written * shift), shift))

    def sentence(self) -> str:
        if self.leaves:
            return self.source.sentence()
        text = self._sentence(f"at {'most' if self.upper else 'least'} {self.figure}", needs=not self.upper)
        return f"{text[:-1]}, which is {number(self.source.percent)}% of the node's own ratio." if self.source else text

    def range_sentence(self, following: Rule) -> str | None:
        if self.upper or not (isinstance(following, Ratio) and following.upper):
            return None
        if (self.parent, self.resource, self.per_unit) != (following.parent, following.resource, following.per_unit):
            return None
        start = "exactly" if self.written == following.written else f"{number(self.written)} to"
        return following._sentence(f"{start} {number(following.written)}", needs=True)

    def _sentence(self, amount: str, *, needs: bool) -> str:
        if self.upper and not self.written:
            return f"A job with any {title(self.parent)} may take no {title(self.resource)}."
        things = noun(self.resource, plural=self.written != 1)
        if self.per_unit:
            return f"Each {noun(self.parent, plural=False)} {'needs' if needs else 'comes with'} {amount} {things}."
        return f"A job with any {title(self.parent)} {'needs' if needs else 'may take'} {amount} {things}."


@dataclass(frozen=True)
class RelativeRatio(Rule):
    """This bounds `resource` per unit of `parent` by a percentage of the node's own ratio of the two."""

    parent: str
    resource: str
    percent: Fraction
    upper: bool
    leaves: bool = False
    """The percentage is what a job leaves for each unit of `parent` that it does not take."""

    @property
    def identity(self) -> RuleIdentity:
        return "leave" if self.leaves else "max" if self.upper else "min", self.resource, self.parent

    def on(self, size: NodeSize) -> Ratio | None:
        """Return the rule on a node of this size, or None if the node lacks either resource."""
        written = size.ratio(self.resource, self.parent, self.percent, upper=self.upper and not self.leaves)
        if written is None:
            return None
        ratio = Ratio.proportional(self.policy, self.parent, self.resource, written, upper=self.upper)
        if not self.leaves:
            return replace(ratio, source=self)
        rest = size.amount(self.resource, upper=True) - written * size.amount(self.parent, upper=False)
        offset = ratio.offset + floor(rest * units.scale(self.resource) * ratio.divisor)
        return replace(ratio, source=self, offset=offset)

    def sentence(self) -> str:
        verb = "comes with at most" if self.upper else "needs at least"
        verb = "that a job does not take keeps" if self.leaves else verb
        return f"Each {noun(self.parent, plural=False)} {verb} {node_share(self.percent, self.resource)}."

    def sentences(self, size: NodeSize) -> list[str]:
        return [(self.on(size) or self).sentence()]


@dataclass(frozen=True)
class UnitDefault(Rule):
    """A job that takes some `parent` and omits `resource` gets this much of it."""

    parent: str
    resource: str
    written: Fraction
    """This is the bare number, or the percentage if it is `relative`."""
    per_unit: bool = True
    relative: bool = False
    derived: bool = False
    """The default was worked out from a node's size, so it may have more decimals than anybody would type."""
    restricts = False

    @property
    def identity(self) -> RuleIdentity:
        return "default", self.resource, self.parent

    def on(self, size: NodeSize) -> "UnitDefault | None":
        """Return the default on a node of this size, or None if the node lacks either resource."""
        if not self.relative:
            return self
        written = size.ratio(self.resource, self.parent, self.written, upper=False)
        return None if written is None else UnitDefault(self.policy, self.parent, self.resource, written, derived=True)

    def amount(self, parent: int) -> int:
        """Return the default for a job with this much of `parent`. Call it on the result of `on`."""
        bare = self.written * (Fraction(parent, units.scale(self.parent)) if self.per_unit else 1)
        if self.derived and round(bare, 2) != bare:
            whole_from = 10 if self.resource in units.SIZES else 1
            bare = Fraction(floor(bare)) if bare >= whole_from else Fraction(floor(bare * 10), 10) or bare
        return units.nearest(bare * units.scale(self.resource))

    def sentence(self) -> str:
        fixed = f"{number(self.written)} {noun(self.resource, plural=self.written != 1)}"
        amount = node_share(self.written, self.resource) if self.relative else fixed
        if self.per_unit:
            return (
                f"In a job that names no {title(self.resource)}, each {noun(self.parent, plural=False)} gets {amount}."
            )
        return f"A job with any {title(self.parent)} that names no {title(self.resource)} gets {amount}."


def read(document: PolicyDocument) -> Iterator[Rule]:
    policy = document["name"]
    constraints = [
        (entry["id"], row) for entry in document.get("resources", []) for row in entry.get("constraints", [])
    ]
    for parent, row in constraints:
        bound = Ratio.proportional if row.get("per_unit", True) else Ratio.constant
        for written, upper in ((row.get("min"), False), (row.get("max"), True)):
            if (percent := percentage(written)) is not None:
                yield RelativeRatio(policy, parent, row["id"], percent, upper=upper)
            elif written is not None:
                yield bound(policy, parent, row["id"], units.parse_number(written), upper=upper)
        if percent := percentage(row.get("leave")):
            yield RelativeRatio(policy, parent, row["id"], percent, upper=True, leaves=True)
    for parent, row in constraints:
        if (percent := percentage(row.get("default"))) is not None:
            yield UnitDefault(policy, parent, row["id"], percent, relative=True)
        elif "default" in row:
            yield UnitDefault(policy, parent, row["id"], units.parse_number(row["default"]), row.get("per_unit", True))


def _message(reason: Reason) -> str:
    ratio: Ratio = reason.rule
    if not ratio.per_unit:
        return reason.rule_and_request()
    # The sentence has named the resource, so "3 GiB of RAM" becomes "3 GiB".
    limit, requested = (text.partition(" of ")[0] for text in (reason.limit_text, reason.requested_text))
    verb = "leaves this job" if ratio.leaves else "is"
    outcome = (
        f"With {describe(ratio.parent, reason.given or 0)} that {verb} {limit}{' at best' if reason.varies else ''}"
    )
    return f"{ratio.sentence()} {outcome}, and this job asks for {requested}."


KIND = RuleKind(
    fields={"resources": DocumentField("nested")},
    read=read,
    messages={RATIO_BELOW_MIN: _message, RATIO_ABOVE_MAX: _message},
)

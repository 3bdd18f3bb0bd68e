"""`quotas` and `job_limits` bound what running jobs add up to. The scheduler keeps the usage under each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from math import ceil

from headroom.common import units
from headroom.common.units import CARD, CPU, DOWN, GPU, MILLI, Amounts, describe
from policies.rules.document import PolicyDocument, percentage
from policies.rules.reasons import Code, Reason
from policies.rules.rule import DocumentField, Rule, RuleIdentity, RuleKind
from policies.rules.sentences import counted, number, resource_words


class Per(StrEnum):
    NODE = "node"
    USER = "user"
    USER_ON_NODE = "user_on_node"
    USER_ON_MODEL = "user_on_model"
    GROUP = "group"
    FLEET = "fleet"


class Count(StrEnum):
    TOTAL = "total"
    CPU = "cpu"
    GPU = "gpu"


HOLDERS = {
    Per.NODE: "Each node",
    Per.USER: "Each user",
    Per.USER_ON_NODE: "Each user, on any one node,",
    Per.USER_ON_MODEL: "Each user",
    Per.GROUP: "Each group",
    Per.FLEET: "Everybody together",
}


@dataclass(frozen=True, eq=False)
class Quota(Rule):
    """A quota bounds the `resource` that running jobs hold. Without one it is a job limit, and bounds their number."""

    policy: str
    per: Per
    resource: str | None = None
    amount: int = 0
    percent: Fraction | None = None
    count: Count = Count.TOTAL
    per_processor: bool = False
    at_least_one_node: bool = False
    """A percentage of the policy's nodes is never less than the largest of them has."""
    model: str | None = None
    """A quota per `user_on_model` counts nothing itself. Its copy for each model, from `of_model`, has this set."""
    copies: dict[str, "Quota"] = field(default_factory=dict, init=False, repr=False)
    """These are the copies that `of_model` has made, by model."""

    def of_model(self, model: str) -> "Quota":
        """Return the copy that counts one model's cards, which is always the same object."""
        if model not in self.copies:
            self.copies[model] = replace(self, model=model)
        return self.copies[model]

    @property
    def identity(self) -> RuleIdentity:
        return ("quotas", self.resource, self.per) if self.resource else ("job_limits", self.count, self.per)

    @property
    def code(self) -> Code:
        return Code.QUOTA if self.resource else Code.JOB_LIMIT

    @cached_property
    def per_node(self) -> bool:
        """Return whether usage is counted on each node apart."""
        return self.per in (Per.NODE, Per.USER_ON_NODE)

    @cached_property
    def scaled(self) -> bool:
        """Return whether the limit depends on the size of the node."""
        return (self.per_processor and self.count != Count.TOTAL) or (self.percent is not None and self.per_node)

    def holders(self, user: str, groups: frozenset[str]) -> list[str]:
        """Return whose usage a job of this user adds to. "" stands for everybody."""
        if self.per == Per.GROUP:
            return sorted(groups)
        if self.per == Per.USER_ON_MODEL:
            return [] if self.model is None else [user]
        return [user] if self.per in (Per.USER, Per.USER_ON_NODE) else [""]

    def demand(self, amounts: Amounts) -> int:
        """Return what a job adds to the usage."""
        if self.resource:
            return amounts.get(self.resource, 0)
        return int(self.count == Count.TOTAL or (self.count == Count.GPU) == bool(amounts.get(GPU)))

    def limit(self, allocatable: Amounts, capacity: Amounts) -> int:
        """Return the limit. Pass the node's amounts if it is `scaled`, else the total of the policy's nodes."""
        if self.per == Per.USER_ON_MODEL and self.percent is not None:
            return ceil(allocatable.get(GPU, 0) * self.percent / 100 / CARD) * CARD
        if self.resource and self.percent is not None:
            return int(allocatable.get(self.resource, 0) * self.percent / 100)
        if self.scaled:
            return self.amount * capacity.get(GPU if self.count == Count.GPU else CPU, 0) // MILLI
        return self.amount

    def sentence(self) -> str:
        holder = HOLDERS[self.per]
        if self.resource is None:
            which = {Count.TOTAL: "", Count.CPU: " without a GPU", Count.GPU: " with a GPU"}[self.count]
            scale = f" per {'card' if self.count == Count.GPU else 'CPU'} of the node" if self.scaled else ""
            if not self.amount and self.per != Per.GROUP:
                return f"No job{which} may run."
            return f"{holder} runs at most {counted(self.amount, 'job')}{which}{scale} at a time."
        on_model = " of each model" if self.per == Per.USER_ON_MODEL else ""
        if self.percent is None:
            return f"{holder} holds at most {describe(self.resource, self.amount, DOWN)}{on_model} at a time."
        if on_model:
            least = ", or one node's if the fleet has no other model" if self.at_least_one_node else ""
            return f"{holder} holds at most {number(self.percent)}% of the cards{on_model}, rounded up{least}."
        things = resource_words(self.resource)
        whole = f"the node's {things}" if self.per_node else f"the {things} on this policy's nodes"
        least = ", or one node's if that is more" if self.at_least_one_node and not self.per_node else ""
        return f"{holder} holds at most {number(self.percent)}% of {whole}{least}."


def read(document: PolicyDocument) -> Iterator[Quota]:
    policy = document["name"]
    for limit in document.get("job_limits", []):
        count = Count(limit.get("count", Count.TOTAL))
        scaled = limit.get("per_processor", False)
        yield Quota(policy, Per(limit["per"]), amount=limit["max"], count=count, per_processor=scaled)
    for quota in document.get("quotas", []):
        for resource in units.ordered(quota["resources"]):
            written = quota["resources"][resource]
            if (percent := percentage(written)) is not None:
                one_node = quota.get("at_least_one_node", False)
                yield Quota(policy, Per(quota["per"]), resource, percent=percent, at_least_one_node=one_node)
            else:
                yield Quota(policy, Per(quota["per"]), resource, units.parse(resource, written))


def _job_limit_message(reason: Reason) -> str:
    running = f" {counted(reason.given, 'job')} of {reason.limit:,} already run." if reason.given else ""
    return reason.rule.sentence() + running


def _quota_message(reason: Reason) -> str:
    resource = reason.rule.resource
    limit = describe(resource, reason.limit or 0, DOWN, unlike=reason.requested)
    if reason.rule.model is not None:
        limit += f" ({reason.rule.model or 'model unknown'})"
    usage = (
        f"Of {limit}, {units.figure(resource, reason.given)} already taken" if reason.given else f"That allows {limit}"
    )
    return f"{reason.rule.sentence()} {usage}, and this job asks for {reason.requested_text}."


KIND = RuleKind(
    fields={"job_limits": DocumentField("nested"), "quotas": DocumentField("nested")},
    read=read,
    messages={Code.QUOTA: _quota_message, Code.JOB_LIMIT: _job_limit_message},
)

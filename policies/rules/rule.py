"""Defines what every rule has, and what a module in `kinds` declares about its kind of rule."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

from headroom.common.units import Amounts
from policies.rules.document import PolicyDocument
from policies.rules.node_size import NodeSize
from policies.rules.reasons import Reason

RuleIdentity = tuple[str, str | None, str | None]
"""A rule is identified by its key in the document, the resource that it bounds, and what it counts per."""


@dataclass(frozen=True)
class DocumentField:
    """This declares a key of the policy document. The API's serializer and the editor's form are built from it.

    A `span` is a duration in seconds, a `count` a whole number from 0, and a `flag` a checkbox. A `nested` key holds
    rows or a mapping, which have a serializer in `policies.serializers` and a section in `policies.editor.rows`.
    """

    type: Literal["span", "count", "flag", "nested"]
    label: str = ""
    unit: str = ""
    help_text: str = ""
    section: Literal["time", "skus", "other"] = "other"
    hint: str = "no limit"
    """The editor shows this in the field while it is empty."""


@dataclass(frozen=True, eq=False)
class Rule:
    """A rule is one thing that a policy states. A bound that stands for a node's own size has no `policy`."""

    policy: str | None
    key: ClassVar[str]
    """This key of the document states the rule. A class that has several overrides `identity` instead."""
    restricts: ClassVar[bool] = True
    """The rule can refuse or hold back a job. One that only offers something, such as a default, cannot."""

    @property
    def identity(self) -> RuleIdentity:
        """Return what this rule has in common with a rule of another policy that sets the same limit."""
        return self.key, getattr(self, "resource", None), None

    def sentence(self) -> str:
        """Return the rule in plain words."""
        raise NotImplementedError

    def sentences(self, size: NodeSize) -> list[str]:
        """Return the rule's lines in a policy's description, with its figures on a node of this size."""
        return [self.sentence()]

    def range_sentence(self, following: "Rule") -> str | None:
        """Return one sentence for this rule and the next, if they are the two ends of a range."""
        return None


@dataclass(frozen=True)
class RuleKind:
    """A kind of rule has keys in the document, a function that reads them, and a message for each reason code."""

    fields: Mapping[str, DocumentField]
    read: Callable[[PolicyDocument], Iterable[Rule]]
    messages: Mapping[str, Callable[[Reason], str]]


@dataclass(frozen=True)
class ValueRule(Rule):
    """A subclass is a whole kind of rule: one value under one `key`, with one reason `code`."""

    value: Any
    field: ClassVar[DocumentField]
    code: ClassVar[str]

    @classmethod
    def kind(cls) -> RuleKind:
        return RuleKind({cls.key: cls.field}, cls.read, {cls.code: cls.message})

    @classmethod
    def read(cls, document: PolicyDocument) -> list[Self]:
        value = document.get(cls.key)
        return [] if value is None or value is False else [cls(document["name"], value)]

    @staticmethod
    def message(reason: Reason) -> str:
        """Tell the user why the job breaks the rule, with the reason's figures."""
        raise NotImplementedError


class JobRequest(NamedTuple):
    """A request rule sees this much of a job. A policy's scope already selects by user, group and tier."""

    app: str
    duration: int | None
    """The duration is in seconds, and None if the job states none."""
    amounts: Amounts
    """The amounts are in millicores, bytes and thousandths of a GPU, with what defaults or a SKU filled in."""


class RequestRule(ValueRule):
    """A request rule is judged from the request alone, so the scheduler needs no filter for it."""

    def check(self, request: JobRequest) -> Reason | None:
        """Return why the request breaks the rule, or None if it does not."""
        raise NotImplementedError

"""Finds the rules to which an exception can be granted, and writes the document that gives one a new value."""

from collections.abc import Mapping
from math import ceil
from typing import Any

from headroom.common import units
from policies.editor.fields import DurationField
from policies.rules.kinds import bounds, ratios
from policies.rules.kinds.idle_gpus import IdleGpuReserve, RelativeIdleGpuReserve
from policies.rules.kinds.quotas import Quota
from policies.rules.policy import Ruleset
from policies.rules.reasons import Code
from policies.rules.rule import Rule, ValueRule

SPAN = DurationField("")


def refusal_code(rule: Rule) -> str | None:
    """Return the code with which a rule refuses a job, or None if it has no single value that could be changed."""
    match rule:
        case ValueRule():
            return None if rule.field.type == "flag" else rule.code
        case Quota() | bounds.Maximum():
            return rule.code
        case bounds.Minimum():
            return bounds.REAL_BELOW_MIN if rule.real else bounds.BELOW_MIN
        case bounds.Step():
            return bounds.OFF_STEP
        case ratios.Ratio() | ratios.RelativeRatio():
            return ratios.RATIO_ABOVE_MAX if rule.upper else ratios.RATIO_BELOW_MIN
        case IdleGpuReserve() | RelativeIdleGpuReserve():
            return Code.WOULD_STRAND_GPUS
    return None


def rule_key(rule: Rule) -> str:
    """Return what names a rule in a URL or a form, such as "lab:quotas:gpu:user"."""
    return ":".join(part or "" for part in (rule.policy, *rule.identity))


def refusing_rule(ruleset: Ruleset, reason: Mapping[str, Any]) -> Rule | None:
    """Return the policy's rule that gave a reason, which is in the form that replies carry."""
    alike = [
        rule
        for rule in ruleset.rules
        if refusal_code(rule) == reason["code"] and getattr(rule, "resource", None) == reason["resource"]
    ]
    return max(alike, key=lambda rule: _shared_start(rule.sentence(), reason["message"]), default=None)


def _shared_start(one: str, other: str) -> int:
    return next((index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1]), len(one))


def needed_value(rule: Rule, reason: Mapping[str, Any], amounts: units.Amounts) -> str:
    """Return, as typed, the rule's value at which a job of these amounts would pass. It is empty if that is unknown."""
    requested = reason["requested"] or 0
    limit = reason["limit"] or 0
    match rule:
        case ValueRule() if rule.field.type == "span":
            return SPAN.show(ceil(requested)) if requested else ""
        case ValueRule() | Quota(resource=None):
            return str(limit + 1)
        case Quota() if not reason["lasting"]:
            return _plain(limit + requested)
        case IdleGpuReserve() | RelativeIdleGpuReserve():
            return "0"
        case ratios.RelativeRatio(leaves=True):
            return ""
        case ratios.RelativeRatio() | ratios.Ratio(per_unit=True):
            if not (parent := units.bare(rule.parent, amounts.get(rule.parent, 0))):
                return ""
            hundredths = 100 * requested / parent
            return _plain((ceil(hundredths) if rule.upper else int(hundredths)) / 100)
    return _plain(requested)


def _plain(number: float) -> str:
    return str(number).removesuffix(".0")


def stating(rule: Rule, typed: str) -> dict[str, Any]:
    """Return the part of a document that states this rule with another value, for `PolicySerializer` to judge."""
    key, resource, per = rule.identity
    match rule:
        case ValueRule():
            return {key: SPAN.read(typed) if rule.field.type == "span" else typed}
        case Quota(resource=None):
            limit = {"per": rule.per.value, "count": rule.count.value, "max": typed}
            return {key: [limit | ({"per_processor": True} if rule.per_processor else {})]}
        case Quota():
            least = {"at_least_one_node": True} if rule.at_least_one_node and typed.endswith("%") else {}
            return {key: [{"per": rule.per.value, "resources": {resource: typed}} | least]}
        case IdleGpuReserve() | RelativeIdleGpuReserve():
            return {key: {resource: typed}}
        case ratios.Ratio() | ratios.RelativeRatio():
            outright = {} if getattr(rule, "per_unit", True) else {"per_unit": False}
            return {"resources": [{"id": per, "constraints": [{"id": resource, key: typed} | outright]}]}
    return {"resources": [{"id": resource, key: typed}]}

"""Finds what a change does to the nodes and users that the policies cover."""

from collections import defaultdict
from collections.abc import Iterator

from django.contrib.auth.models import Group

from headroom.accounts.models import User
from headroom.core.consequences import Consequence
from jobs.consequences.comparison import Comparison, titled
from nodes.models import Node
from policies.models import Policy
from policies.rules.kinds.quotas import Per
from policies.rules.sentences import listing
from policies.rules.unbound import Coverage, left_unbound

NAMED_IN_SCOPES = (
    (Node, "nodes", "The name stays there, and means any node that is added under it."),
    (User, "users", "The name stays there, and means any user who is added under it."),
    (Group, "groups", "That will no longer hold for its members."),
)


def named_in_scopes(comparison: Comparison) -> Iterator[Consequence]:
    """Name the policies that name a deleted node, user or group."""
    if not comparison.change.deleted:
        return
    # The policies that were read from an Ocean node go with it.
    rulesets = [ruleset for ruleset in comparison.rulesets_before if not ruleset.mirrored]
    for model, key, effect in NAMED_IN_SCOPES:
        for row in comparison.change.deleted_of(model):
            for scope, verb in (("applies_to", "in the scope"), ("exempt", "among the exceptions")):
                if names := [ruleset.name for ruleset in rulesets if str(row) in getattr(getattr(ruleset, scope), key)]:
                    text = f"{row} is named {verb} of {titled('policy', 'policies', names)}. {effect}"
                    yield Consequence("named_by_policy", text)


def orphaned_exceptions(comparison: Comparison) -> Iterator[Consequence]:
    """Name the exceptions to a deleted policy, whose rules go on binding by themselves."""
    for policy in comparison.change.deleted_of(Policy):
        names = [each.name for each in comparison.rulesets_after if Policy.same_name(each.relaxes, policy.name)]
        if names:
            text = (
                f"{policy.name} is relaxed by {titled('policy', 'policies', names)}, whose own rules will still bind."
            )
            yield Consequence("named_by_policy", text)


def left_by_nodes(comparison: Comparison) -> Iterator[Consequence]:
    """Name the policies that stop applying to relabelled nodes."""
    leaving = defaultdict(list)
    for before, after in comparison.changed_nodes:
        if before.labels == after.labels:
            continue
        in_force = [ruleset for ruleset in comparison.rulesets_after if ruleset.in_force(comparison.now)]
        if left := [
            ruleset.name for ruleset in in_force if ruleset.covers_node(before) and not ruleset.covers_node(after)
        ]:
            remaining = Coverage.at(comparison.now, in_force, {}).rulesets
            leaving[tuple(left), any(ruleset.covers_node(after) for ruleset in remaining)].append(after.name)
    for (policies, still_limited), nodes in leaving.items():
        text = f"The new labels take {listing(sorted(nodes))} out of {titled('policy', 'policies', policies)}."
        yield Consequence("leaves_policy", text if still_limited else f"{text} No enforced policy is left there.")


def lost_group_quotas(comparison: Comparison) -> Iterator[Consequence]:
    """Name the users who leave their last group, and with it every quota and job limit per group."""
    if not (comparison.change.memberships or comparison.change.deleted_of(Group)):
        return
    after = Coverage.at(comparison.now, comparison.rulesets_after, comparison.users_after)
    users = sorted(user for user, groups in comparison.users_before.items() if groups and not after.users[user])
    policies = [ruleset.name for ruleset in after.rulesets if any(quota.per == Per.GROUP for quota in ruleset.quotas)]
    if users and policies:
        limits = f"the limits per group of {titled('policy', 'policies', policies)}"
        yield Consequence("no_group", f"This leaves {listing(users)} in no group, and so outside {limits}.")


def unbound_users(comparison: Comparison) -> Iterator[Consequence]:
    """Name the users who lose their last enforced policy on some node."""
    change = comparison.change
    replaced = [policy for policy in change.saved_of(Policy) if policy.pk]
    deleted = any(isinstance(row, Policy | Group) for row in change.deleted)
    if not (replaced or deleted or change.memberships):
        return
    before = Coverage.at(comparison.now, comparison.rulesets_before, comparison.users_before)
    after = Coverage.at(comparison.now, comparison.rulesets_after, comparison.users_after)
    if before.rulesets and (who := left_unbound(before, after, comparison.nodes_after)):
        yield Consequence("unbound", f"After this, no enforced policy limits {who}.")

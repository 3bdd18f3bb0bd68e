"""Sets what is stored beside what a change would make of it. Each part is read only if a check asks for it.

It is read from the database and not from the fleet cache, since the caller may be inside a transaction.
"""

from collections.abc import Iterable
from functools import cached_property

from django.contrib.auth.models import Group

from headroom.accounts.models import Role, User
from headroom.core.consequences import ProposedChange
from headroom.core.database.bulk import batches
from jobs.lookups import groups_by_user
from nodes.models import Node
from nodes.records import NodeSpec
from policies.models import Policy
from policies.rules.policy import Ruleset
from policies.rules.sentences import listing
from policies.rules.unbound import Memberships


class Comparison:
    def __init__(self, change: ProposedChange, now: float) -> None:
        self.change = change
        self.now = now

    @cached_property
    def changed_nodes(self) -> list[tuple[NodeSpec, NodeSpec]]:
        """Return each stored node that is saved, before and after."""
        saved = {node.pk: node for node in self.change.saved_of(Node) if node.pk}
        stored = (node for ids in batches(saved, 900) for node in Node.objects.filter(pk__in=ids))
        return [(node.spec(), saved[node.pk].spec()) for node in stored]

    @cached_property
    def nodes_after(self) -> list[NodeSpec]:
        saved = self.change.saved_of(Node)
        replaced = {node.pk for node in (*saved, *self.change.deleted_of(Node))}
        kept = (node for node in Node.objects.iterator() if node.pk not in replaced)
        return [node.spec() for node in (*kept, *saved)]

    @cached_property
    def rulesets_before(self) -> list[Ruleset]:
        return [Ruleset.read(*stored) for stored in Policy.objects.values_list("document", "origin")]

    @cached_property
    def rulesets_after(self) -> list[Ruleset]:
        saved = self.change.saved_of(Policy)
        replaced = {policy.name for policy in (*saved, *self.change.deleted_of(Policy))}
        kept = [ruleset for ruleset in self.rulesets_before if ruleset.name not in replaced]
        return kept + [Ruleset.read(policy.document, policy.origin) for policy in saved]

    @cached_property
    def users_before(self) -> Memberships:
        return submitters()

    @cached_property
    def users_after(self) -> Memberships:
        deleted = {group.name for group in self.change.deleted_of(Group)}
        return {
            user: frozenset(self.change.memberships.get(user, groups)) - deleted
            for user, groups in self.users_before.items()
        }


def submitters() -> Memberships:
    """Return the groups of each user who may submit jobs."""
    users = User.objects.filter(is_active=True, role__in=[Role.SUBMITTER, Role.OPERATOR])
    return dict.fromkeys(users.values_list("username", flat=True), frozenset()) | groups_by_user(user__in=users)


def titled(singular: str, plural: str, names: Iterable[object]) -> str:
    """Return a list with its noun, such as "policy lab" or "jobs 4 and 7"."""
    words = [str(name) for name in names]
    return f"{singular if len(words) == 1 else plural} {listing(words)}"

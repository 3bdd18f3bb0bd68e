"""Finds who is left with no limits at all when one set of policies takes the place of another."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from headroom.common.names import Names
from nodes.records import NodeSpec
from policies.rules.node_classes import classify
from policies.rules.policy import ENFORCE, Ruleset
from policies.rules.review import MADE_UP, common_subject
from policies.rules.scope import PROD, Subject
from policies.rules.sentences import listing

Memberships = Mapping[str, frozenset[str]]
"""This maps each user to the names of their groups."""
MOST_NAMED = 6


@dataclass(frozen=True)
class Coverage:
    """This holds the enforced policies that limit something at one time, and the users who may submit jobs."""

    rulesets: list[Ruleset]
    users: Memberships

    @classmethod
    def at(cls, now: float, rulesets: Iterable[Ruleset], users: Memberships) -> "Coverage":
        return cls(
            [
                ruleset
                for ruleset in rulesets
                if ruleset.mode == ENFORCE and ruleset.in_force(now) and ruleset.restricts
            ],
            users,
        )

    def about(self, user: str, app: str, tier: str) -> frozenset[Ruleset]:
        subject = Subject(user, self.users.get(user, frozenset()), app, tier)
        return frozenset(ruleset for ruleset in self.rulesets if ruleset.covers_subject(subject))


def left_unbound(before: Coverage, after: Coverage, nodes: Sequence[NodeSpec]) -> str:
    """Say who has limits on a node before and none after, as in "kim and lee on gpu-1". Empty if there is nobody."""
    rulesets = list(dict.fromkeys([*before.rulesets, *after.rulesets]))
    user_classes = _user_classes(rulesets, before.users, after.users)
    node_classes = _node_classes(rulesets, nodes)
    for app, tier in _job_kinds(before.rulesets):
        users: list[str] = []
        unbound_nodes: set[str] = set()
        for alike in user_classes:
            had = before.about(alike[0], app, tier)
            has = after.about(alike[0], app, tier)
            if lost := [names for covering, names in node_classes.items() if covering & had and not covering & has]:
                users += alike
                unbound_nodes.update(*lost)
        if users:
            who = "anybody" if len(users) == sum(map(len, user_classes)) else _named(users)
            jobs = (f" for app {app}" if app else "") + (f" in tier {tier}" if tier != PROD else "")
            return f"{who}{jobs} on {listing(sorted(unbound_nodes), most=MOST_NAMED)}"
    return ""


def without_exceptions(ruleset: Ruleset) -> Ruleset:
    """Return the policy as it would be if it excepted no user or group, and never ended."""
    return replace(ruleset, exempt=replace(ruleset.exempt, users=Names(), groups=Names()), valid_until=None)


def _named(users: Sequence[str]) -> str:
    names = sorted(user for user in users if user != MADE_UP)
    return listing(["new users"] * (MADE_UP in users) + names, most=MOST_NAMED)


def _job_kinds(rulesets: Iterable[Ruleset]) -> list[tuple[str, str]]:
    """Return the app and tier of an ordinary job, then those of a job that each policy covers."""
    subjects = filter(None, (common_subject(ruleset, ruleset) for ruleset in rulesets))
    return list(dict.fromkeys([("", PROD), *((subject.app.strip(MADE_UP), subject.tier) for subject in subjects)]))


def _user_classes(rulesets: Iterable[Ruleset], before: Memberships, after: Memberships) -> list[list[str]]:
    """Group the users whom no policy can tell apart. Those who are named but have no account yet count too."""
    named = Names(
        user for ruleset in rulesets for scope in (ruleset.applies_to, ruleset.exempt) for user in scope.users
    )
    classes = defaultdict(list)
    for user in (MADE_UP, *after, *(named - Names([*before, *after]))):
        classes[user in named and user, before.get(user), after.get(user)].append(user)
    return list(classes.values())


def _node_classes(rulesets: Sequence[Ruleset], nodes: Sequence[NodeSpec]) -> dict[frozenset[Ruleset], list[str]]:
    """Return the nodes' names by the policies that cover them."""
    scopes = [scope for ruleset in rulesets for scope in (ruleset.applies_to, ruleset.exempt)]
    named = Names(name for scope in scopes for name in scope.nodes)
    keys = {key for scope in scopes for key, _ in scope.labels}
    classes: dict[frozenset[Ruleset], list[str]] = defaultdict(list)
    for alike in classify(nodes, ((node.name in named and node.name, *map(node.labels.get, keys)) for node in nodes)):
        covering = frozenset(ruleset for ruleset in rulesets if ruleset.covers_node(alike.example))
        classes[covering] += [node.name for node in alike.nodes]
    return classes

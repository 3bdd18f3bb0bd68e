"""Turns a cluster's limits into policies, and lists those that no rule can express.

Every policy that applies to a job must pass, while in Slurm the first limit that is set wins. So a limit is given only
the apps, which are pairs of a partition and a QOS, in which it wins. A job that names no app stands for one in its
node's main partition, under the usual QOS.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from headroom.common.units import CPU, RAM, bare
from integrations.imports.contents import MAX_POLICIES, Document, slug
from integrations.integration import MIB
from integrations.slurm.cluster import JOBS, WALL, Association, Cluster, Partition
from integrations.slurm.labels import PARTITION_LABEL, app_of, main_partition, selector
from integrations.slurm.limits import Holder, Limit, binding_limits, holder_of, limits_of, memory_setting
from integrations.slurm.wording import RESOURCES, limit_words, unit_of
from jobs.mirrored.rows import user_name
from policies.rules.sentences import span

Pair = tuple[str, str]
"""This is a partition and a QOS."""
PROBE = 1000
SIZE_LIMITS = {"MaxTRESPerJob": "max", "MaxTRESPerNode": "max", "MinTRESPerJob": "min"}
SUM_LIMITS = {"GrpTRES", "MaxTRESPerUser", "MaxTRESPerAccount"}
ACCESS_SETTINGS = {
    **dict.fromkeys(("AllowGroups", "AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos"), "ALL"),
    **dict.fromkeys(("RootOnly", "ReqResv", "ExclusiveUser", "OverSubscribe"), "NO"),
    "MaxCPUsPerSocket": "UNLIMITED",
    "DefaultTime": "NONE",
    "State": "UP",
}
"""No rule expresses these settings of a partition. Each is listed unless it has this value."""


class Reach(NamedTuple):
    """A limit binds these jobs. Without `users` it is everybody's, and `accounts` narrows them as groups do."""

    pairs: frozenset[Pair]
    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    other_accounts: frozenset[str] = frozenset()


def policy_name(cluster: Cluster, holder: Holder) -> str:
    """Return the name of a holder's first policy. Any others add a number to it."""
    return slug(f"{cluster.name}:{holder.kind}:{holder.name}", 200)


def policies_of(cluster: Cluster) -> tuple[list[Document], list[str]]:
    """Return the policies' documents, and a sentence for each limit that they leave out."""
    translation = Translation(cluster)
    documents: list[Document] = []
    numbers: Counter[str] = Counter()
    for (holder, reach), limits in translation.groups.items():
        for scope, rules in translation.scoped_rules(holder, reach, limits):
            if len(documents) == MAX_POLICIES:
                too_many = f"a cluster brings at most {MAX_POLICIES} policies"
                translation.notes += [f"{limit_words(limit)}: {too_many}." for limit in limits]
                break
            name = policy_name(cluster, holder)
            numbers[name.casefold()] += 1
            number = numbers[name.casefold()]
            head = {"name": f"{name}:{number}" if number > 1 else name, "description": _description(cluster, holder)}
            documents.append(head | scope | rules)
    return documents, list(dict.fromkeys(translation.notes))


def _description(cluster: Cluster, holder: Holder) -> str:
    """Return a policy's description. A partition's gives its DefaultTime, which no rule expresses."""
    if holder.kind == "partition" and (seconds := cluster.partitions[holder.name].default_time):
        return f"The limits of {holder}, where a job without --time gets {span(seconds)} (DefaultTime)."
    return f"The limits of {holder}."


class Translation:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.notes: list[str] = []
        self.pairs = frozenset(_pairs(cluster))
        self.groups: defaultdict[tuple[Holder, Reach], list[Limit]] = defaultdict(list)
        """The limits of one holder that bind the same jobs make one policy."""
        self.mains = {
            name: {main_partition(cluster, node) for node in nodes} for name, nodes in cluster.partition_nodes.items()
        }
        defaults = Counter(each.default_qos or "normal" for each in cluster.associations if each.user)
        self.usual_qos = max(defaults, key=defaults.__getitem__, default="normal") if cluster.qos else ""
        for partition in cluster.partitions.values():
            self._add_partition(partition)
        self._add_associations(self._add_qos())

    def _add_partition(self, partition: Partition) -> None:
        holder = Holder("partition", partition.name)
        reach = Reach(frozenset(pair for pair in self.pairs if pair[0] == partition.name))
        limits = self.groups[holder, reach]
        limits += filter(None, (memory_setting(self.cluster, partition, prefix) for prefix in ("MaxMem", "DefMem")))
        if (cpus := partition.number("MaxCPUsPerNode")) is not None:
            limits.append(Limit(holder, "MaxCPUsPerNode", "cpu", cpus))
        self.notes += [
            f"Partition {partition.name} has {name}={partition.settings[name]}: no rule expresses that."
            for name, usual in ACCESS_SETTINGS.items()
            if partition.settings.get(name, usual) != usual
        ]

    def _add_qos(self) -> dict[tuple[str, str], frozenset[Pair]]:
        """Add the limits of partitions and QOS. Return the pairs that leave each limit of an association as it is."""
        cluster = self.cluster
        kinds: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for association in cluster.associations:
            for name, amounts in association.limits.items():
                kinds[name] |= dict.fromkeys(amounts, PROBE)
        probe = Association("", "somebody", limits=kinds)
        wins: defaultdict[Limit, set[Pair]] = defaultdict(set)
        for partition, qos in sorted(self.pairs):
            for limit in binding_limits(cluster, cluster.partitions[partition], cluster.qos.get(qos), probe):
                wins[limit].add((partition, qos))
        left = {}
        for limit, pairs in wins.items():
            if limit.holder.kind != "user":
                self.groups[limit.holder, Reach(frozenset(pairs))].append(limit)
            elif limit.amount == PROBE:
                left[limit.name, limit.tres] = frozenset(pairs)
        self.notes += [
            f"QOS {qos.name} has LimitFactor={qos.limit_factor:g}: the associations' limits under it are not shown."
            for qos in cluster.qos.values()
            if qos.limit_factor not in (None, 1)
        ]
        if cluster.enforces("limits"):
            idle = [limit for qos in cluster.qos.values() for limit in limits_of(qos) if limit not in wins]
            idle += [
                limit
                for each in cluster.associations
                for limit in limits_of(each)
                if (limit.name, limit.tres) not in left
            ]
            self.notes += [f"{limit_words(limit)}: another limit comes first for every job." for limit in idle]
        elif kinds or any(qos.limits for qos in cluster.qos.values()):
            self.notes.append("The limits of QOS and associations are left out: AccountingStorageEnforce lacks limits.")
        return left

    def _add_associations(self, left: dict[tuple[str, str], frozenset[Pair]]) -> None:
        cluster = self.cluster
        members: defaultdict[str, set[str]] = defaultdict(set)
        bound: defaultdict[tuple[Limit, Reach], set[str]] = defaultdict(set)
        for user, associations in cluster.user_associations.items():
            for association in associations:
                for account in cluster.lineage(association.account):
                    members[account.account].add(user)
                for limit in limits_of(association):
                    if pairs := left.get((limit.name, limit.tres)):
                        inherited = Limit(self._setter(association, limit), limit.name, limit.tres, limit.amount)
                        bound[inherited, _reach(association, associations, pairs)].add(user)
        for name, account in cluster.accounts.items():
            limits = [limit for limit in limits_of(account) if limit.name.startswith("Grp")]
            for limit in limits if members[name] else ():
                if pairs := left.get((limit.name, limit.tres)):
                    outside = {
                        association.account
                        for user in members[name]
                        for association in cluster.user_associations[user]
                        if all(level.account != name for level in cluster.lineage(association.account))
                    }
                    reach = Reach(pairs, frozenset(members[name]), other_accounts=frozenset(outside))
                    self.groups[limit.holder, reach].append(limit)
        for (limit, reach), users in sorted(bound.items(), key=lambda item: item[0][0].holder):
            if reach.pairs:
                self.groups[limit.holder, reach._replace(users=frozenset(users))].append(limit)

    def _setter(self, association: Association, limit: Limit) -> Holder:
        """Return the highest account from which a user has this limit, or else the user."""
        holder = limit.holder
        for account in () if limit.name.startswith("Grp") else self.cluster.lineage(association.account):
            if account.limits.get(limit.name, {}).get(limit.tres) != limit.amount:
                break
            holder = holder_of(account)
        return holder

    def scoped_rules(self, holder: Holder, reach: Reach, limits: list[Limit]) -> Iterator[tuple[Document, Document]]:
        """Yield the scope and the rules of the one or two policies that these limits make."""
        rules: Document = {}
        for limit in limits:
            if not _add_rule(rules, limit):
                self.notes.append(f"{limit_words(limit)}: {_why_not(limit)}.")
        if "resources" in rules:
            rules["resources"] = [{"id": resource} | bounds for resource, bounds in rules["resources"].items()]
        if "quotas" in rules:
            rules["quotas"] = [{"per": per, "resources": amounts} for per, amounts in rules["quotas"].items()]
        partitions = sorted({partition for partition, _ in reach.pairs})
        mains = set().union(*(self.mains[partition] for partition in partitions))
        if not rules or not mains:
            return
        labels = selector(self.cluster, partitions if reach.pairs != self.pairs else [])
        if len(partitions) > 1 and mains != set().union(*self.mains.values()):
            labels[PARTITION_LABEL] = sorted(mains)
        people = {"users": sorted(map(user_name, reach.users)), "groups": sorted(reach.accounts)}
        exempt = {"groups": sorted(reach.other_accounts)}
        usual = {partition for partition in mains if (partition, self.usual_qos) in reach.pairs}
        apps = sorted(app_of(*pair) for pair in reach.pairs) + ([""] if usual == mains else [])
        selected = {partition for partition, own in self.mains.items() if own & mains}
        if reach.pairs >= {pair for pair in self.pairs if pair[0] in selected}:
            apps = []
        yield {"applies_to": {"labels": labels, "apps": apps} | people, "except": exempt}, rules
        # A second quota would count the same jobs apart, so only the rules about one job are repeated.
        per_job = {key: rule for key, rule in rules.items() if key in ("resources", "max_duration")}
        if per_job and apps and usual and usual != mains:
            labels = selector(self.cluster, []) | {PARTITION_LABEL: sorted(usual)}
            yield {"applies_to": {"labels": labels, "apps": [""]} | people, "except": exempt}, per_job


def _pairs(cluster: Cluster) -> Iterator[Pair]:
    """Yield each partition with each QOS that a job may have there. One that only serves a partition is no job's."""
    granted = {name for association in cluster.associations for name in association.qos}
    of_partitions = {partition.qos for partition in cluster.partitions.values()} - granted
    for partition in cluster.partitions.values():
        allowed = partition.names("AllowQos") or cluster.qos.keys() - (partition.names("DenyQos") or set())
        usable = (cluster.qos.keys() & allowed) - of_partitions
        yield from ((partition.name, qos) for qos in usable or cluster.qos.keys() & allowed or [""])


def _reach(association: Association, all_own: list[Association], pairs: frozenset[Pair]) -> Reach:
    """Return which of a user's jobs are this association's. One that names no account is in the default one."""
    if len(all_own) == 1 and not association.partition:
        return Reach(pairs)
    apart = {each.partition for each in all_own if each.account == association.account} - {""}
    if association.partition:
        pairs = frozenset(pair for pair in pairs if pair[0] == association.partition)
    elif apart:
        pairs = frozenset(pair for pair in pairs if pair[0] not in apart)
    others = frozenset(each.account for each in all_own) - {association.account}
    if others and not association.is_default:
        return Reach(pairs, accounts=frozenset([association.account]))
    return Reach(pairs, other_accounts=others)


def _add_rule(rules: Document, limit: Limit) -> bool:
    """Add the rule that says the same, with `resources` and `quotas` as mappings, and return if any does."""
    name = limit.name
    shared = name.startswith("Grp") and limit.holder.kind != "user"
    per = "fleet" if shared else "group" if name.endswith("PerAccount") else "user"
    if limit.tres == WALL and name != "GrpWall" and limit.amount:
        rules["max_duration"] = limit.amount
    elif limit.tres == JOBS and "Submit" not in name:
        rules.setdefault("job_limits", []).append({"per": per, "max": limit.amount})
    elif limit.tres not in RESOURCES or "Mins" in name:
        return False
    else:
        resource = RESOURCES[limit.tres]
        amount = bare(resource, limit.amount * unit_of(limit.tres))
        key = "default" if name.startswith("Def") else SIZE_LIMITS.get(name, "max")
        if name in SUM_LIMITS or name == "MaxCPUsPerNode":
            rules.setdefault("quotas", {}).setdefault(per if name in SUM_LIMITS else "node", {})[resource] = amount
        elif name.endswith("MemPerCPU"):
            per_cpu = rules.setdefault("resources", {}).setdefault(CPU, {}).setdefault("constraints", [{"id": RAM}])
            per_cpu[0][key] = bare(RAM, limit.amount * MIB)
        else:
            bounds = rules.setdefault("resources", {}).setdefault(resource, {})
            bounds[key] = min(amount, bounds.get(key, amount))
    return True


def _why_not(limit: Limit) -> str:
    if "Mins" in limit.name or limit.name == "GrpWall":
        return "no rule keeps a budget over time"
    if limit.tres == JOBS:
        return "no rule counts running and waiting jobs together"
    if limit.tres.startswith("gres/gpu:"):
        return "no rule limits the cards of one model alone"
    return "no rule bans jobs by time" if limit.tres == WALL else f"no rule counts {limit.tres}"

"""Turns ResourceQuotas and LimitRanges into read-only policies, each of which describes what it leaves out.

They apply to the user that stands for the namespace. A pod before the webhook has no user, so the webhook leaves
these limits to Kubernetes, which fills in a pod's defaults first and knows what the namespace holds.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from headroom.common import units
from integrations.imports.contents import Document, NodeEntry, first_few, printable, slug
from integrations.kubernetes import quantities
from integrations.kubernetes.objects import KubernetesObject
from jobs.mirrored.rows import user_name
from policies.rules.policy import ENFORCE, WARN

KINDS = {"ResourceQuota": "resourcequotas", "LimitRange": "limitranges"}
LABEL = {"limits:from": "kubernetes"}
"""The policies apply on the nodes with this label. No label in a cluster can have a colon."""
WITHOUT_PREFIX = ("cpu", "memory", "ephemeral-storage")
"""A quota on one of these names is a quota on requests."""
MAX_LABELS = 256
MAX_COUNT = 10**6
MAX_DESCRIPTION = 1000


@dataclass(frozen=True)
class NamespacePolicy:
    document: Document
    left_out: str
    """This sentence says what could not be carried over, if anything."""


def labelled(nodes: list[NodeEntry]) -> list[NodeEntry]:
    """Return the nodes with the policies' label. One that has no room for it loses its last label."""
    labels = (dict(islice((LABEL | node.document["labels"]).items(), MAX_LABELS)) for node in nodes)
    return [replace(node, document=node.document | {"labels": own}) for node, own in zip(nodes, labels, strict=True)]


def policies_of(kind: str, item: KubernetesObject, countable: Collection[str]) -> list[NamespacePolicy]:
    """Return an object's policies. `countable` names the resources that both systems count alike."""
    return [_quota(item, countable)] if kind == "ResourceQuota" else list(_limit_range(item, countable))


def _quota(item: KubernetesObject, countable: Collection[str]) -> NamespacePolicy:
    spec = item["spec"]
    hard = spec["hard"].quantities()
    scopes = spec.words("scopes") + [each.text("scopeName") for each in spec["scopeSelector"].each("matchExpressions")]
    if scopes:
        return _policy(item, "ResourceQuota", {}, [f"all of it, since it has the scope {' and '.join(scopes)}"])
    rules: Document = {}
    amounts: units.Amounts = {}
    left_out = []
    for key, value in sorted(hard.items()):
        name = key.removeprefix("requests.")
        if key == "pods" and value <= MAX_COUNT * quantities.NANO:
            rules["job_limits"] = [{"per": "user", "max": value // quantities.NANO}]
        elif (name != key or key in WITHOUT_PREFIX) and name in countable:
            for resource, amount in _amounts({name: value}).items():
                amounts[resource] = min(amount, amounts.get(resource, amount))
        else:
            left_out.append(key)
    if amounts:
        rules["quotas"] = [{"per": "user", "resources": units.bare_all(amounts)}]
    return _policy(item, "ResourceQuota", rules, left_out)


def _limit_range(item: KubernetesObject, countable: Collection[str]) -> Iterator[NamespacePolicy]:
    """Yield the bounds on a pod. A pod with several containers may pass the `max` of one, so that only warns."""
    bounds: dict[str, dict[str, units.Amounts]] = {ENFORCE: {}, WARN: {}}
    left_out = []
    for limit in item["spec"].each("limits"):
        what = limit.text("type")
        for key in ("min", "max", "defaultRequest", "default", "maxLimitRequestRatio"):
            for name, value in limit[key].quantities().items():
                if what in ("Pod", "Container") and key in ("min", "max", "defaultRequest") and name in countable:
                    of_mode = bounds[WARN if (what, key) == ("Container", "max") else ENFORCE]
                    for resource, amount in _amounts({name: value}).items():
                        entry = of_mode.setdefault(resource, {})
                        bound = key.removesuffix("Request")
                        entry[bound] = (max if key == "min" else min)(amount, entry.get(bound, amount))
                else:
                    left_out.append(f"the {key} {'limit on ' if key == 'default' else 'of '}{name} for a {what}")
    for resource, entry in bounds[ENFORCE].items():
        if "default" in entry and not entry.get("min", 0) <= entry["default"] <= entry.get("max", entry["default"]):
            del entry["default"]
            left_out.append(f"the defaultRequest of {units.title(resource)}, which is outside a Pod's bounds")
    yield _policy(item, "LimitRange", _size_rules(bounds[ENFORCE]), left_out)
    if bounds[WARN]:
        document = _policy(item, "LimitRange", _size_rules(bounds[WARN]), []).document
        description = f"{document['description']} These hold for each container, so a pod with several may have more."
        changes = {"name": f"{document['name']}:container", "mode": WARN, "description": description}
        yield NamespacePolicy(document | changes, "")


def _size_rules(bounds: dict[str, units.Amounts]) -> Document:
    entries = [
        {"id": resource} | {key: units.bare(resource, amount) for key, amount in bounds[resource].items()}
        for resource in units.ordered(bounds)
    ]
    return {"resources": entries} if entries else {}


def _amounts(nanos: quantities.Nanos) -> units.Amounts:
    """Return the amounts by Headroom's names. A limit of zero stays."""
    zeros = {resource: 0 for key in nanos if (resource := quantities.resource_of(key))}
    return quantities.clamped(zeros | quantities.whole_units(nanos))


def _policy(item: KubernetesObject, kind: str, rules: Document, left_out: list[str]) -> NamespacePolicy:
    namespace = item["metadata"].text("namespace") or "default"
    name = item["metadata"].text("name")
    source = f"{kind} {name[:253]} of namespace {namespace[:63]}"
    listed = printable(first_few(left_out, 12))
    description = f"{source}. Not carried over: {listed}." if left_out else f"{source}."
    document = {
        "name": f"{slug(namespace)}:{kind.lower()}:{slug(name, 100)}",
        "description": printable(description)[:MAX_DESCRIPTION],
        "applies_to": {"users": [user_name(namespace)], "labels": LABEL},
    }
    return NamespacePolicy(document | rules, f"Of {source}, this is not carried over: {listed}." if left_out else "")

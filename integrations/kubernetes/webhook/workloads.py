"""Finds the pod in a Kubernetes object, and the nodes that it could land on."""

import re
from collections.abc import Container
from dataclasses import dataclass
from functools import cached_property

from headroom.common.names import Names
from headroom.common.units import GPU, Amounts
from integrations.kubernetes.objects import KubernetesObject
from integrations.kubernetes.pods import effective_request
from integrations.kubernetes.quantities import clamped, resource_of, whole_units
from nodes.records import NodeSpec
from nodes.taints import blocking_taints

APP_LABELS = ("app.kubernetes.io/name", "app")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


@dataclass(frozen=True)
class Workload:
    group: str
    resource: str
    template: tuple[str, ...] = ("spec", "template")


WORKLOADS = {
    "Pod": Workload("", "pods", ()),
    "ReplicationController": Workload("", "replicationcontrollers"),
    "Deployment": Workload("apps", "deployments"),
    "ReplicaSet": Workload("apps", "replicasets"),
    "StatefulSet": Workload("apps", "statefulsets"),
    "DaemonSet": Workload("apps", "daemonsets"),
    "Job": Workload("batch", "jobs"),
    "CronJob": Workload("batch", "cronjobs", ("spec", "jobTemplate", "spec", "template")),
}


@dataclass(frozen=True)
class Requirement:
    key: str | None
    """This is a label, or None for the node's name."""
    operator: str
    values: tuple[str, ...]

    @cached_property
    def _listed(self) -> Container[str | None]:
        return Names(self.values) if self.key is None else self.values

    def met_by(self, node: NodeSpec) -> bool:
        value = node.name if self.key is None else node.labels.get(self.key)
        match self.operator, self.values:
            case "In", _:
                return value in self._listed
            case "NotIn", _:
                return value not in self._listed
            case "Exists", _:
                return value is not None
            case "DoesNotExist", _:
                return value is None
            case "Gt" | "Lt", (bound,) if value and _INTEGER.fullmatch(value) and _INTEGER.fullmatch(bound):
                return int(value) > int(bound) if self.operator == "Gt" else int(value) < int(bound)
        return False


@dataclass(frozen=True)
class Toleration:
    """One of a pod's tolerations. An empty key or effect stands for any."""

    key: str
    operator: str
    value: str
    effect: str

    @classmethod
    def read(cls, part: KubernetesObject) -> "Toleration":
        return cls(part.text("key"), part.text("operator") or "Equal", part.text("value"), part.text("effect"))

    def tolerates(self, key: str, value: str, effect: str) -> bool:
        # Besides Exists, newer clusters have comparisons. Taking those as met refuses no pod wrongly.
        same_value = self.operator != "Equal" or self.value == value
        return self.key in ("", key) and self.effect in ("", effect) and same_value


@dataclass(frozen=True)
class NodeSelector:
    """A node has to meet all the requirements of any one term."""

    terms: tuple[tuple[Requirement, ...], ...]
    tolerations: tuple[Toleration, ...] | None = None
    """This is None where taints do not count."""

    @classmethod
    def read(cls, spec: KubernetesObject, *, template: bool) -> "NodeSelector":
        if name := spec.text("nodeName"):
            return cls(((Requirement(None, "In", (name,)),),))
        # A template's pods may still be given tolerations, as they are for each GPU that they ask for in many clusters.
        tolerations = None if template else tuple(map(Toleration.read, spec.each("tolerations")))
        labels = tuple(Requirement(key, "In", (value,)) for key, value in spec["nodeSelector"].texts().items())
        required = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        if not required:
            return cls((labels,), tolerations)
        # An empty term matches no node.
        return cls(tuple(labels + term for term in map(_term, required.each("nodeSelectorTerms")) if term), tolerations)

    def names(self) -> set[str] | None:
        """Return the only nodes worth trying if each term names some, as for the pods of a DaemonSet, or else None."""
        named = [[each.values for each in term if each.key is None and each.operator == "In"] for term in self.terms]
        return {name for lists in named for name in lists[0]} if all(named) else None

    def matches(self, node: NodeSpec) -> bool:
        return any(all(requirement.met_by(node) for requirement in term) for term in self.terms)

    def tolerates(self, node: NodeSpec) -> bool:
        return self.tolerations is None or all(
            any(each.tolerates(*taint) for each in self.tolerations) for taint in blocking_taints(node.labels)
        )


def _term(term: KubernetesObject) -> tuple[Requirement, ...]:
    keyed = [(each.text("key"), each) for each in term.each("matchExpressions")]
    named = [(None, each) for each in term.each("matchFields")]  # The name is the only field that may be matched.
    return tuple(Requirement(key, each.text("operator"), tuple(each.words("values"))) for key, each in [*keyed, *named])


@dataclass(frozen=True)
class Pod:
    amounts: Amounts
    selector: NodeSelector
    app: str
    gpu_key: str
    """The pod asks for GPUs under this name, if it asks for any."""
    mig_slices: tuple[str, ...] = ()
    """The pod asks for these MIG profiles, each of which is a resource of its own."""
    has_claims: bool = False
    """The pod takes devices through resource claims, which do not say what the devices are."""

    @classmethod
    def within(cls, item: KubernetesObject, workload: Workload) -> "Pod":
        for key in workload.template:
            item = item[key]
        request = effective_request(item["spec"])
        return cls(
            clamped(whole_units(request)),
            NodeSelector.read(item["spec"], template=bool(workload.template)),
            next(filter(None, map(item["metadata"]["labels"].text, APP_LABELS)), ""),
            next((key for key in request if resource_of(key) == GPU), ""),
            tuple(key for key, amount in request.items() if amount and key.startswith("nvidia.com/mig-")),
            bool(item["spec"].each("resourceClaims")),
        )

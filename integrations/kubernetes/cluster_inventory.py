"""Turns a cluster's objects into nodes with their allocations, jobs and policies. No pod is kept whole."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from math import ceil

from headroom.common import units
from headroom.common.samples import MAX_CARDS
from integrations.imports.contents import (
    MAX_NODES,
    MAX_POLICIES,
    ImportContents,
    NodeDocument,
    NodeEntry,
    PolicyEntry,
    first_few,
)
from integrations.kubernetes import KUBERNETES
from integrations.kubernetes.gpus import GpuRequest, GpuSharing, card_type, gpu_requests
from integrations.kubernetes.namespace_limits import MAX_LABELS, WITHOUT_PREFIX, NamespacePolicy, labelled, policies_of
from integrations.kubernetes.objects import KubernetesObject, ParseError
from integrations.kubernetes.pod_jobs import PodJobs
from integrations.kubernetes.pods import ENDED, PHASES, effective_request
from integrations.kubernetes.quantities import SHARED, clamped, resource_of, whole_units
from integrations.kubernetes.settings import kubernetes_settings
from nodes.fields import MAX_RESOURCES
from nodes.readings import MirrorState
from nodes.records import NodeSpec
from nodes.taints import PREFIX

CONDITION_TAINTS = {
    f"node.kubernetes.io/{name}" for name in ("not-ready", "unreachable", "unschedulable", "memory-pressure")
}
"""These taints get no label.

A node's state already says whether it is ready, reachable and schedulable, and any pod that requests CPU or memory
tolerates memory pressure.
"""
UNCOUNTED = {"uncounted:devices": "resource claims"}
"""A node gets this label when its pods hold devices that its figures leave out."""


class ClusterInventory:
    def __init__(self) -> None:
        self._pods = PodJobs(kubernetes_settings().exempt_namespaces)
        self._specs: list[NodeSpec] = []
        """These have the amounts that nodes advertise, which are what a waiting pod needs."""
        self._advertised: set[str] = set()
        self.limits: list[tuple[str, KubernetesObject]] = []
        """These are the ResourceQuotas and LimitRanges, each with its kind."""
        self._nodes: list[NodeEntry] = []
        self._allocated: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._sharing: dict[str, GpuSharing] = {}
        self._gpu_requests: defaultdict[str, Counter[GpuRequest]] = defaultdict(Counter)
        """Requests are kept by node until the end: what they take depends on how the node shares its cards, and a dump
        may list the pods first."""
        self._with_claims: set[str] = set()
        self.caveats: dict[str, str] = {}
        self._notes: defaultdict[str, dict[str, None]] = defaultdict(dict)
        """This holds what each note is about, by its sentence, so that a fleet of like nodes gets one note."""

    def note(self, sentence: str, about: str) -> None:
        self._notes[sentence][about[:120]] = None

    def caveat(self, sentence: str, about: str) -> None:
        """Make a remark about GPUs or limits that are not counted as what they are. A mirror logs these."""
        self.note(sentence, about)
        self.caveats.setdefault(sentence, f"{sentence}: {about[:120]}, and perhaps others.")

    def add_node(self, node: KubernetesObject) -> None:
        name = node["metadata"].text("name")
        if not name:
            raise node.error_at("metadata", "This node has no name.")
        if len(self._nodes) == MAX_NODES:
            raise ParseError(node.path, f"At most {MAX_NODES:,} nodes are read.")
        tainted = _taint_labels(node["spec"])
        labels = node["metadata"]["labels"].texts() | tainted
        if len(labels) > MAX_LABELS:
            self.note(f"Only {MAX_LABELS} labels are kept, those with the shortest keys, on", name)
            kept = sorted(labels, key=lambda key: (key not in tainted, len(key), key))[:MAX_LABELS]
            labels = {key: labels[key] for key in kept}
        sharing = self._sharing[name] = GpuSharing.of(node)
        capacity, reserved = self._amounts(name, node["status"], sharing)
        offered = node["status"]["allocatable"].quantities() or node["status"]["capacity"].quantities()
        self._specs.append(NodeSpec(0, name, whole_units(offered), labels=labels))
        self._advertised.update(key for key, amount in offered.items() if amount and resource_of(key) in capacity)
        if sharing.replicas > 1:
            self.note("GPUs are shared, and each replica counts as a part of its card, on", name)
        elif sharing.key == SHARED:
            self.caveat("GPUs are shared and no label says how, so each replica counts as a card, on", name)
        if units.GPU in capacity and "-MIG-" in labels.get("nvidia.com/gpu.product", ""):
            self.caveat("Each MIG slice counts as a card on", name)
        if tainted:
            self.note("Taints are shown as labels, which a check has to select, on", name)
        conditions = {condition.text("type"): condition for condition in node["status"].each("conditions")}
        ready = "Ready" in conditions and conditions["Ready"].choice("status", "True", "False", "Unknown") == "True"
        if not ready:
            self.note("Not ready, and so taking no jobs", name)
        document: NodeDocument = {
            "name": name,
            "capacity": _with_units(capacity),
            "reserved": _with_units(reserved),
            "labels": labels,
            "state": "draining" if node["spec"].switch("unschedulable") else "open",
        }
        cards = card_type(node["metadata"]["labels"].texts())
        card_types = [cards] * (capacity.get(units.GPU, 0) // units.CARD) if cards else []
        mirrored = MirrorState(KUBERNETES.name, ready=ready, policy_use={})
        self._nodes.append(NodeEntry(document, mirrored=mirrored, card_types=card_types))

    def add_pod(self, pod: KubernetesObject) -> None:
        spec = pod["spec"]
        if pod["status"].choice("phase", *PHASES) in ENDED:
            with suppress(ParseError):  # It takes nothing from its node, so it is not worth a refusal.
                request = effective_request(spec)
                self._pods.add(pod, whole_units(request), list(gpu_requests(spec, request)))
            return
        name = f"{pod['metadata'].text('namespace') or 'default'}/{pod['metadata'].text('name')}"
        if not spec.each("containers"):
            raise pod.error_at("spec", "This pod has no containers.")
        request = effective_request(spec, pod["status"])
        amounts = whole_units(request)
        gpus = list(gpu_requests(spec, request))
        if node := spec.text("nodeName"):
            self._allocated[node].update(amounts)
            self._gpu_requests[node].update(gpus)
        else:
            self.note("Pods that wait for a node are not counted as allocated", name)
        self._pods.add(pod, amounts, gpus)
        if spec.each("resourceClaims"):
            self._with_claims.add(node)
            self.caveat("Devices taken through resource claims are not counted for", name)

    def contents(self) -> ImportContents:
        policies = self._policies()
        for name in sorted(self._allocated.keys() - {entry.document["name"] for entry in self._nodes}):
            self.note("Pods are not counted on nodes that are not listed", name)
        notes = [f"{sentence}: {first_few(list(about))}." for sentence, about in self._notes.items()]
        notes += [policy.left_out for policy in policies if policy.left_out]
        nodes = [self._with_allocation(entry) for entry in self._nodes]
        return ImportContents(
            labelled(nodes) if policies else nodes,
            [PolicyEntry(policy.document) for policy in policies],
            notes,
            origin=KUBERNETES.name,
            jobs=list(self._pods.jobs(self._specs, self._sharing)),
        )

    def _policies(self) -> list[NamespacePolicy]:
        """Return the namespaces' policies. A limit on GPUs carries over only where one name stands for whole cards."""
        gpu_names = {key for key in self._advertised if resource_of(key) == units.GPU}
        whole = len(gpu_names) == 1 and all(each.replicas == 1 and not each.card_mib for each in self._sharing.values())
        countable = {*WITHOUT_PREFIX, *self._advertised} - (set() if whole else gpu_names)
        policies: list[NamespacePolicy] = []
        for kind, item in self.limits:
            found = policies_of(kind, item, countable)
            if len(policies) + len(found) > MAX_POLICIES:
                about = f"{item['metadata'].text('namespace')}/{item['metadata'].text('name')}"
                self.caveat(f"At most {MAX_POLICIES} policies are read, so these limits are left out", about)
            else:
                policies += found
        self.caveats |= {policy.left_out: policy.left_out for policy in policies if policy.left_out}
        return policies

    def _with_allocation(self, entry: NodeEntry) -> NodeEntry:
        assert entry.mirrored
        node = entry.document["name"]
        allocated = dict(self._allocated.get(node, {}))
        if units.GPU in allocated:
            taken = (
                self._sharing[node].taken_by(request) * count for request, count in self._gpu_requests[node].items()
            )
            allocated[units.GPU] = ceil(sum(taken))
        known = {
            name: allocated[name] for name in allocated if name in units.STANDARD or name in entry.document["capacity"]
        }
        if node in self._with_claims and len(entry.document["labels"]) < MAX_LABELS:
            entry.document["labels"] |= UNCOUNTED
        return replace(entry, mirrored=replace(entry.mirrored, allocated=clamped(known)))

    def _amounts(self, name: str, status: KubernetesObject, sharing: GpuSharing) -> tuple[units.Amounts, units.Amounts]:
        """Return the node's capacity, and the part of it that pods cannot have."""
        total = status["capacity"].quantities()
        offered = status["allocatable"].quantities()
        for key, value in (total | offered).items():
            if value and resource_of(key) is None:
                self.note("Headroom has no unit for these resources, so they are left out", key)
            elif value and key.startswith("nvidia.com/") and resource_of(key) != units.GPU:
                self.caveat("These are resources of their own, and do not count as GPUs", key)
        capacity = whole_units(sharing.in_cards(total))
        allocatable = whole_units(sharing.in_cards(offered or total))
        capacity |= {resource: max(amount, capacity.get(resource, 0)) for resource, amount in allocatable.items()}
        if not capacity:
            self.note("No capacity is reported by", name)
        kept: units.Amounts = {}
        for resource in units.ordered(capacity):
            if capacity[resource] <= (MAX_CARDS * units.CARD if resource == units.GPU else units.max_amount(resource)):
                kept[resource] = capacity[resource]
            elif resource in (units.CPU, *units.SIZES):
                raise status.error_at("capacity", f"No node has this much {units.title(resource)}.")
            if resource not in kept or len(kept) > MAX_RESOURCES:
                self.note(f"There is too much of {resource}, or there are too many resources, to keep it on", name)
                kept.pop(resource, None)
        rest = {resource: amount - allocatable.get(resource, 0) for resource, amount in kept.items()}
        return kept, {resource: amount for resource, amount in rest.items() if amount}


def _taint_labels(spec: KubernetesObject) -> dict[str, str]:
    """Return taints as labels: `team=ml:NoSchedule` is the label `taint:team` with the value `ml:NoSchedule`."""
    found: dict[str, list[str]] = {}
    for taint in spec.each("taints"):
        if taint.text("key") not in CONDITION_TAINTS:
            written = f"{taint.text('value')}:{taint.text('effect')}".removeprefix(":")
            found.setdefault(PREFIX + taint.text("key"), []).append(written)
    return {key: " ".join(sorted(values)) for key, values in found.items()}


def _with_units(amounts: units.Amounts) -> dict[str, str]:
    return {name: f"{amount}{'B' if name in units.SIZES else 'm'}" for name, amount in amounts.items()}

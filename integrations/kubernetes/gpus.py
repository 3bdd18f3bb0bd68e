"""Finds a node's real cards, behind the replicas that time-slicing, MPS or HAMi advertise for each."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from headroom.common.cards import MAX_GIGABYTES, MIB, CardType, model_name
from headroom.common.units import CARD
from integrations.kubernetes.objects import KubernetesObject
from integrations.kubernetes.pods import container_request, lasting_containers
from integrations.kubernetes.quantities import GPU_KEYS, HAMI_KEYS, NANO, NVIDIA, SHARED, Nanos

HAMI_REGISTER = "hami.io/node-nvidia-register"
_HAMI_DEVICE = re.compile(r"(?:^|:)[^,:]+,\d+,(\d{1,9}),")


@dataclass(frozen=True)
class GpuRequest:
    """A pod asks for `count` GPUs under one `key`. Memory and cores are HAMi's limits on each card, in billionths."""

    key: str
    count: int
    memory_mib: int = 0
    memory_percent: int = 0
    cores_percent: int = 0


@dataclass(frozen=True)
class GpuSharing:
    """A node advertises each of its cards as this many `replicas`, under the resource name `key`."""

    key: str = NVIDIA
    replicas: Fraction = Fraction(1)
    card_mib: int = 0
    """This is a card's memory, where HAMi gives out the cards by their memory."""

    @classmethod
    def of(cls, node: KubernetesObject) -> "GpuSharing":
        capacity = node["status"]["capacity"].quantities() or node["status"]["allocatable"].quantities()
        key = SHARED if capacity.get(SHARED) else NVIDIA
        advertised = capacity.get(key, 0) // NANO
        if not advertised:
            return cls()
        memories = _hami_memories(node["metadata"]["annotations"].text(HAMI_REGISTER))
        if 0 < len(memories) <= advertised:
            return cls(key, Fraction(advertised, len(memories)), min(memories))
        labels = node["metadata"]["labels"]
        replicas = _whole(labels.text("nvidia.com/gpu.replicas"))
        if replicas > 1 and advertised % replicas == 0:
            return cls(key, Fraction(replicas))
        cards = _whole(labels.text("nvidia.com/gpu.count"))
        if cards and advertised % cards == 0:
            return cls(key, Fraction(advertised // cards))
        return cls(key)

    def in_cards(self, amounts: Nanos) -> Nanos:
        """Return a node's amounts with its replicas as whole cards."""
        if self.key not in amounts:
            return amounts
        return amounts | {self.key: amounts[self.key] // (self.replicas * NANO) * NANO}

    def taken_by(self, request: GpuRequest) -> Fraction:
        """Return the thousandths of a card that a request takes on this node."""
        share = 1 / self.replicas if request.key == self.key else Fraction(1)
        if self.card_mib and request.key == self.key:
            # HAMi gives a container that names no memory all of it.
            memory = Fraction(request.memory_mib, self.card_mib) or Fraction(request.memory_percent, 100) or NANO
            share = min(Fraction(1), max(share, Fraction(memory, NANO), Fraction(request.cores_percent, 100 * NANO)))
        return share * request.count * CARD / NANO


def gpu_requests(spec: KubernetesObject, request: Nanos) -> Iterator[GpuRequest]:
    """Yield what a pod with this effective request asks for in GPUs."""
    limited = not request.keys().isdisjoint(HAMI_KEYS)
    for key in GPU_KEYS:
        if key == NVIDIA and limited:
            for asked in map(container_request, lasting_containers(spec)):
                if asked.get(key):
                    yield GpuRequest(key, asked[key], *(asked.get(limit, 0) for limit in HAMI_KEYS))
        elif request.get(key):
            yield GpuRequest(key, request[key])


def card_type(labels: Mapping[str, str]) -> CardType:
    """Return what GPU feature discovery says of a node's cards. Its memory is in MiB, and it marks shared cards."""
    model = model_name(labels.get("nvidia.com/gpu.product", "").removesuffix("-SHARED"))
    mebibytes = _whole(labels.get("nvidia.com/gpu.memory", ""))
    return CardType(mebibytes * MIB if mebibytes <= MAX_GIGABYTES * 1024 else 0, model or "")


def _hami_memories(register: str) -> list[int]:
    """Return the MiB of each card in HAMi's annotation, which is JSON in newer versions and a list in older ones."""
    try:
        return [_whole(str(device["devmem"])) for device in json.loads(register)]
    except (ValueError, TypeError, KeyError, RecursionError):
        return [int(memory) for memory in _HAMI_DEVICE.findall(register)]


def _whole(text: str) -> int:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else 0

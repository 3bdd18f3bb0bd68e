"""CPU, RAM and disk from a page of Prometheus's node_exporter, 0.16 or later."""

from collections import defaultdict
from collections.abc import Mapping

from nodes.collectors import cpu, exposition
from nodes.collectors.exposition import Series, single
from nodes.collectors.observation import CollectionError, Counters, Observation
from nodes.samples import Sample
from nodes.units import CORE, CPU, DISK, RAM, Amounts

WANTED = exposition.picker(
    "node_(?:cpu_seconds_total|boot_time_seconds|scrape_collector_success"
    "|memory_(?:MemTotal|MemAvailable|MemFree|Buffers|Cached|Slab)_bytes"
    "|filesystem_(?:size_bytes|free_bytes|device_error))"
)
Metrics = Mapping[str, Series]


def observe(page: bytes, *, at: float, before: Counters, mountpoint: str | None = None) -> Observation:
    metrics = exposition.read(page, WANTED)
    if not metrics:
        raise CollectionError("The page has none of node_exporter's metrics. Version 0.16 or later is needed.")
    failed = {labels.get("collector") for labels, ok in metrics.get("node_scrape_collector_success", ()) if ok == 0}
    problems = [f"Its {name} collector failed." for name in ("cpu", "meminfo", "filesystem") if name in failed]
    capacity: Amounts = {}
    used: Amounts = {}
    counters: Counters = {}

    if "cpu" not in failed:
        counters = cpu.counters(_cpu_seconds(metrics), at=at, boot=single(metrics, "node_boot_time_seconds"))
        capacity[CPU] = len(counters["cpus"]) * CORE
        used |= cpu.use(before, counters)
    if "meminfo" not in failed:
        capacity[RAM], available = _memory(metrics)
        if available is not None:
            used[RAM] = max(0, capacity[RAM] - available)
    size, free, broken = (
        _mounted(metrics, name, mountpoint or "/") for name in ("size_bytes", "free_bytes", "device_error")
    )
    if size:
        capacity[DISK] = int(size)
        if free is not None:
            used[DISK] = max(0, int(size - free))
    elif broken:
        problems.append(f"It cannot read the filesystem at {mountpoint or '/'}.")
    elif mountpoint and "filesystem" not in failed:
        problems.append(f"It reports no filesystem at {mountpoint}.")

    if not capacity:
        raise CollectionError(" ".join(problems))
    return Observation(Sample(at, used, capacity, error=" ".join(problems)), counters)


def _cpu_seconds(metrics: Metrics) -> dict[str, dict[str, float]]:
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    for labels, value in metrics.get("node_cpu_seconds_total", ()):
        if value is None:
            raise CollectionError("A value of node_cpu_seconds_total is negative or not a finite number.")
        seconds[labels.get("cpu", "")[:16]][labels.get("mode", "")] = value
    # A page that stops among these lines would pass for a smaller machine.
    if len({len(modes) for modes in seconds.values()}) != 1 or any("idle" not in modes for modes in seconds.values()):
        raise CollectionError("The page is incomplete: node_cpu_seconds_total is missing, or lacks some CPU's modes.")
    return seconds


def _memory(metrics: Metrics) -> tuple[int, int | None]:
    """The total, and what is available."""
    total, available, *parts = (
        single(metrics, f"node_memory_{name}_bytes")
        for name in ("MemTotal", "MemAvailable", "MemFree", "Buffers", "Cached", "Slab")
    )
    if not total:
        raise CollectionError("The page is incomplete: node_memory_MemTotal_bytes is missing or is not a size.")
    if "node_memory_MemAvailable_bytes" not in metrics and parts[0] is not None:  # Kernels before 3.14.
        available = sum(part or 0 for part in parts)
    return int(total), None if available is None else int(available)


def _mounted(metrics: Metrics, name: str, mountpoint: str) -> float | None:
    """The value for one mountpoint. A sum over all would count bind mounts twice, and tmpfs and NFS as disk."""
    path = mountpoint.rstrip("/") or "/"
    values = [
        value
        for labels, value in metrics.get(f"node_filesystem_{name}", ())
        if labels.get("mountpoint") == path and labels.get("fstype") != "rootfs"
    ]
    return values[-1] if values else None

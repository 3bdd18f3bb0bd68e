"""Reads CPU, RAM and disk from a page of Prometheus's node_exporter, 0.16 or later."""

from collections import defaultdict
from collections.abc import Mapping

from headroom.common.machine import cpu, zfs
from headroom.common.samples import CollectionError, Counters, Observation, Sample
from headroom.common.units import CORE, CPU, DISK, GPU, RAM, Amounts
from nodes.scraping.exposition import MEDIA_TYPE, Series, first_value, line_pattern, read
from nodes.sources.local import MOUNTPOINT
from nodes.sources.registry import ScrapedPage, SourceKind, register

WANTED = line_pattern(
    "node_(?:cpu_seconds_total|boot_time_seconds|scrape_collector_success"
    "|memory_(?:MemTotal|MemAvailable|MemFree|Buffers|Cached|Slab|total|free|inactive)_bytes|zfs_arc_(?:size|c_min)"
    "|filesystem_(?:size_bytes|free_bytes|device_error))"
)
CPU_SECONDS = "node_cpu_seconds_total"
BOOT_TIME = "node_boot_time_seconds"
Metrics = Mapping[str, Series]


def parse(page: ScrapedPage) -> Observation:
    """Take what the page has. The figures of a collector that is turned off are unknown, and that is no error."""
    metrics = read(page.body, WANTED)
    mountpoint = page.settings["mountpoint"]
    if not metrics:
        raise CollectionError("The page has none of node_exporter's metrics. Version 0.16 or later is needed.")
    if metrics.keys() <= {CPU_SECONDS, BOOT_TIME} and page.body.rstrip().rpartition(b"\n")[2].startswith(b"node_cpu"):
        raise CollectionError(f"The page is incomplete: it ends among the lines of {CPU_SECONDS}.")
    failed = {labels.get("collector") for labels, ok in metrics.get("node_scrape_collector_success", ()) if ok == 0}
    problems = [f"Its {name} collector failed." for name in ("cpu", "meminfo", "filesystem") if name in failed]
    capacity: Amounts = {}
    used: Amounts = {}
    counters: Counters = {}

    if CPU_SECONDS in metrics and "cpu" not in failed:
        counters = cpu.counters(_cpu_seconds(metrics), at=page.at, boot=first_value(metrics, BOOT_TIME))
        capacity[CPU] = len(counters["cpus"]) * CORE
        used |= cpu.use(page.previous_counters, counters)
    if any(name.startswith("node_memory_") for name in metrics) and "meminfo" not in failed:
        capacity[RAM], available = _memory(metrics)
        if available is not None:
            cache = first_value(metrics, "node_zfs_arc_size")
            min_cache = first_value(metrics, "node_zfs_arc_c_min")
            used[RAM] = zfs.without_cache(max(0, capacity[RAM] - available), size=cache, minimum=min_cache)
    size, free, broken = (
        _filesystem_value(metrics, name, mountpoint or "/") for name in ("size_bytes", "free_bytes", "device_error")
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
        raise CollectionError(" ".join(problems) or "Its cpu, meminfo and filesystem collectors give nothing.")
    return Observation(Sample(page.at, used, capacity, error=" ".join(problems)), counters)


def _cpu_seconds(metrics: Metrics) -> dict[str, dict[str, float]]:
    seconds: dict[str, dict[str, float]] = defaultdict(dict)
    for labels, value in metrics[CPU_SECONDS]:
        if value is None:
            raise CollectionError("A value of node_cpu_seconds_total is negative or not a finite number.")
        seconds[labels.get("cpu", "")[:16]][labels.get("mode", "")] = value
    # A page that stops among these lines would pass for a smaller machine.
    if len({len(modes) for modes in seconds.values()}) != 1 or any("idle" not in modes for modes in seconds.values()):
        raise CollectionError("The page is incomplete: node_cpu_seconds_total lacks some CPU's modes.")
    return seconds


def _memory(metrics: Metrics) -> tuple[int, int | None]:
    """Return the total, and what is available."""

    def size(name: str) -> float | None:
        return first_value(metrics, f"node_memory_{name}_bytes")

    def sum_of(free: str, *reclaimable: str) -> float | None:
        return None if size(free) is None else sum(size(name) or 0 for name in (free, *reclaimable))

    total = size("MemTotal") or size("total")
    if not total:
        raise CollectionError("The page is incomplete: node_memory_MemTotal_bytes is missing or is not a size.")
    if "node_memory_MemAvailable_bytes" in metrics:
        available = size("MemAvailable")
    elif "node_memory_total_bytes" in metrics:
        # This is macOS, whose memory is counted as psutil counts it for the agent.
        available = sum_of("free", "inactive")
    else:  # Linux has MemAvailable only from 3.14 on.
        available = sum_of("MemFree", "Buffers", "Cached", "Slab")
    return int(total), None if available is None else int(available)


def _filesystem_value(metrics: Metrics, name: str, mountpoint: str) -> float | None:
    """Return the value for one mountpoint. A sum would count bind mounts twice, and tmpfs and NFS as disk."""
    path = mountpoint.rstrip("/") or "/"
    values = [
        value
        for labels, value in metrics.get(f"node_filesystem_{name}", ())
        if labels.get("mountpoint") == path and labels.get("fstype") != "rootfs"
    ]
    return values[-1] if values else None


register(
    SourceKind(
        "node_exporter",
        "node_exporter",
        parse=parse,
        settings=(MOUNTPOINT,),
        default_path="/metrics",
        media_type=MEDIA_TYPE,
        cannot_measure=frozenset({GPU}),
        weight=20,
    )
)

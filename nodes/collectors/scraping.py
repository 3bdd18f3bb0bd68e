"""Collects from many nodes at once, and hands over each node's outcome as soon as it has one."""

import asyncio
import hashlib
import logging
import queue
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import aiohttp

from nodes import samples
from nodes.collectors import dcgm, fetch, local, node_exporter, nvml
from nodes.collectors.observation import CollectionError, Counters, Observation
from nodes.samples import Sample

KINDS = ("local", "node_exporter", "dcgm")
LOCAL_TIMEOUT = 3 * nvml.TIMEOUT
GATHER = 0.2
"""Seconds that an outcome waits for others, so that they are stored together."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    node_id: int
    sources: Sequence[Mapping[str, Any]]
    counters: Mapping[str, Counters]
    """By source, from the last outcome."""


@dataclass(frozen=True)
class Outcome:
    node_id: int
    sample: Sample | None
    errors: dict[str, str]
    """For each kind of source that was tried: why it failed, or nothing."""
    counters: dict[str, Counters]


def scrape(targets: Sequence[Target], *, timeout: float) -> Iterator[list[Outcome]]:
    """The requests run in a thread of their own, so the time that the caller spends storing counts against none."""
    outcomes: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
    thread = threading.Thread(target=_run, args=(targets, timeout, outcomes), name="scrape", daemon=True)
    thread.start()
    while thread.is_alive() or not outcomes.empty():
        thread.join(GATHER)
        if ready := [outcomes.get() for _ in range(outcomes.qsize())]:
            yield ready


def _run(targets: Sequence[Target], timeout: float, outcomes: queue.SimpleQueue[Outcome]) -> None:
    async def one(client: aiohttp.ClientSession, target: Target) -> None:
        outcomes.put(await _collect(client, target, timeout))

    async def everything() -> None:
        async with fetch.session() as client:
            await asyncio.gather(*(one(client, target) for target in targets))

    # Names are looked up in threads. `asyncio.run` would share a few among all, and wait at its end for one that hangs.
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(len(targets) + 8))
    try:
        loop.run_until_complete(everything())
    finally:
        loop.close()


async def _collect(client: aiohttp.ClientSession, target: Target, timeout: float) -> Outcome:
    sources = {_key(source): source for source in target.sources if source["kind"] in KINDS}
    results = await asyncio.gather(
        *(_observe(client, source, target.counters.get(key, {}), timeout) for key, source in sources.items())
    )
    kinds = [source["kind"] for source in sources.values()]
    found, errors, counters = [], dict.fromkeys(kinds, ""), {}
    for (key, source), result in zip(sources.items(), results, strict=True):
        if isinstance(result, Observation):
            found.append(result.sample)
            cause, counters[key] = result.sample.error, result.counters
        else:
            cause, counters[key] = result, target.counters.get(key, {})
        if cause:
            which = f"(source {target.sources.index(source) + 1}) " if kinds.count(source["kind"]) > 1 else ""
            errors[source["kind"]] += f"{which}{cause} "
    return Outcome(target.node_id, samples.merge(found) if found else None, errors, counters)


def _key(source: Mapping[str, Any]) -> str:
    """Counters belong to an address, so that a source which is pointed elsewhere starts afresh."""
    return hashlib.sha256(repr(sorted(source.items())).encode()).hexdigest()[:12]


async def _observe(
    client: aiohttp.ClientSession, source: Mapping[str, Any], before: Counters, timeout: float
) -> Observation | str:
    """What a source gave, or why it gave nothing."""
    kind, mountpoint = source["kind"], source.get("mountpoint")
    try:
        if kind == "local":
            reading = asyncio.to_thread(local.observe, before=before, mountpoint=mountpoint)
            return await asyncio.wait_for(reading, LOCAL_TIMEOUT)
        page = await fetch.fetch(client, source["url"], timeout=timeout)
        if kind == "dcgm":
            return dcgm.observe(page, at=time.time())
        return node_exporter.observe(page, at=time.time(), before=before, mountpoint=mountpoint)
    except CollectionError as error:
        return str(error)
    except TimeoutError:
        return f"This machine could not be read within {LOCAL_TIMEOUT} s. Does its disk hang?"
    except Exception as error:
        # Whatever one source provokes, the others of its chunk must still be collected.
        log.exception("A %s source could not be read", kind)
        return f"An unexpected {type(error).__name__}; see the worker's log."

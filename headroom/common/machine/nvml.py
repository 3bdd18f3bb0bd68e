"""Reads this machine's GPUs from NVIDIA's management library."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

import pynvml

from headroom.common.cards import MAX_GIGABYTES, model_name
from headroom.common.samples import MAX_PROCESSES, CardSample, CollectionError, ProcessSample
from headroom.common.units import GIB

TIMEOUT = 5
START_TIMEOUT = 60
"""A reading that may have to start the cards gets this many seconds. Without persistence mode each takes 1 to 3."""
SLOW_START = 0.5
"""A reading that opens the library and takes more seconds than this has had to start a card."""
SCRUB_TIMEOUT = 3
"""A started card's utilization gets this many seconds to become true."""
UTIL_WINDOW = 2
"""A process's utilization is that of this many seconds. The driver's default span shows work that ended long ago."""
NO_CARDS = "The NVIDIA library is gone or finds no card. The cards that were found before still count."
_driver_lock = threading.Lock()


def cards(*, timeout: float | None = None) -> tuple[CardSample, ...]:
    """Return the cards, or none without the library. A driver that fails raises, so it never passes for "no GPUs".

    A reading that outlasts `timeout` goes on in the background, so the next one finds the cards started.
    """
    # A call into a wedged driver never returns and cannot be interrupted. One thread at most is left to it.
    if not _driver_lock.acquire(timeout=timeout or TIMEOUT):
        raise CollectionError("The NVIDIA driver still does not answer.")
    timeout = timeout or (TIMEOUT if _library.is_open else START_TIMEOUT)
    answer: Future[tuple[CardSample, ...]] = Future()

    def ask() -> None:
        try:
            answer.set_result(_library.read())
        except pynvml.NVMLError as error:
            answer.set_exception(error)
        finally:
            _driver_lock.release()

    threading.Thread(target=ask, name="nvml", daemon=True).start()
    try:
        return answer.result(timeout)
    except TimeoutError:
        raise CollectionError(f"The NVIDIA driver did not answer in {timeout:g} s.") from None
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
            return ()
        raise CollectionError(f"The NVIDIA driver failed: {error}.") from None


class _Library:
    """The library stays open only where opening it is slow, since that keeps an operator from reloading the driver.

    Without persistence mode the driver starts an unused card for its first client, and stops it after the last.
    """

    is_open = False

    def read(self) -> tuple[CardSample, ...]:
        keep_open = self.is_open
        began = time.monotonic()
        if not self.is_open:
            pynvml.nvmlInit()
        try:
            found = _read_cards()
            if not self.is_open and time.monotonic() - began > SLOW_START:
                found = _after_scrubbing(found)
                keep_open = True
            return found
        except pynvml.NVMLError:
            keep_open = False
            raise
        finally:
            self.is_open = keep_open
            if not keep_open:
                pynvml.nvmlShutdown()


_library = _Library()


def _read_cards() -> tuple[CardSample, ...]:
    found = []
    failure = None
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            found.append(_card(index))
        except pynvml.NVMLError as error:
            failure = error
            if error.value != pynvml.NVML_ERROR_GPU_IS_LOST:
                found.append(CardSample(index))
    if failure is not None and not any(card.uuid for card in found):
        raise failure
    return tuple(found)


def _after_scrubbing(found: tuple[CardSample, ...]) -> tuple[CardSample, ...]:
    """Read cards that have just started again, because an empty one looks busy while its ECC memory is cleared."""

    def may_be_scrubbing(card: CardSample) -> bool:
        return bool(card.util) and (card.memory or 0) < GIB

    deadline = time.monotonic() + SCRUB_TIMEOUT
    while any(map(may_be_scrubbing, found)) and time.monotonic() < deadline:
        time.sleep(0.25)
        found = _read_cards()
    return tuple(replace(card, util=None) if may_be_scrubbing(card) else card for card in found)


def _card(index: int) -> CardSample:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    rates = _if_supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    # The first version counts the driver's own reserve as used, which can make an empty card look taken.
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    util = rates.gpu / 100 if rates and rates.gpu <= 100 else None
    used = memory.used if memory and memory.used <= memory.total < 2**50 else None
    total = memory.total if memory and memory.total <= MAX_GIGABYTES * GIB else None
    model = model_name(_if_supported(pynvml.nvmlDeviceGetName, handle) or "")
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return CardSample(index, uuid, util, used, model=model, memory_total=total, processes=_processes(handle))


def _processes(handle: Any) -> tuple[ProcessSample, ...] | None:
    """Return a card's largest processes, or None if the driver does not list them. One can be in several lists."""
    # With an old driver, the names without a version raise an error that is no `NVMLError`.
    compute = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if compute is None:
        return None
    graphics = _if_supported(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle) or []
    through_mps = _if_supported(pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3, handle) or []
    largest_first = sorted([*compute, *graphics, *through_mps], key=lambda entry: -(entry.usedGpuMemory or 0))
    utils = _utilization_by_pid(handle) if largest_first else {}
    found: dict[int, ProcessSample] = {}
    for entry in largest_first:
        memory = entry.usedGpuMemory if (entry.usedGpuMemory or 0) < 2**50 else None
        util = utils.get(entry.pid, 0) if utils else None
        found.setdefault(entry.pid, ProcessSample(entry.pid, memory=memory, util=util))
    return tuple(found.values())[:MAX_PROCESSES]


def _utilization_by_pid(handle: Any) -> dict[int, float]:
    """Return the utilization of the processes that did any work. It is empty if none did, or if that is unknown."""
    since = round((time.time() - UTIL_WINDOW) * 1e6)
    entries = _if_supported(pynvml.nvmlDeviceGetProcessUtilization, handle, since) or []
    # Some drivers fill the rest of the list with entries that were never set.
    return {entry.pid: entry.smUtil / 100 for entry in entries if 0 < entry.smUtil <= 100}


def _if_supported(query: Callable[..., Any], *arguments: Any) -> Any:
    """Return None for a query that the card lacks, as utilization under MIG, or memory where it is shared."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None

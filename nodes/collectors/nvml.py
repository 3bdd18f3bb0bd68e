"""This machine's GPUs, from NVIDIA's management library."""

import queue
import threading
from collections.abc import Callable
from typing import Any

import pynvml

from nodes.collectors.observation import CollectionError
from nodes.samples import CardSample

TIMEOUT = 5
NO_CARDS = "The NVIDIA library is gone or finds no card. The cards that were found before still count."
_inside = threading.Lock()


def cards(*, timeout: float = TIMEOUT) -> tuple[CardSample, ...]:
    """Empty on a machine without the library. A driver that fails raises, so that it never passes for "no GPUs"."""
    # A call into a wedged driver never returns and cannot be interrupted. One thread at most is left to it.
    if not _inside.acquire(timeout=timeout):
        raise CollectionError("The NVIDIA driver still does not answer.")
    answers: queue.SimpleQueue[tuple[CardSample, ...] | pynvml.NVMLError] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(_read())
        except pynvml.NVMLError as error:
            answers.put(error)
        finally:
            _inside.release()

    threading.Thread(target=ask, name="nvml", daemon=True).start()
    try:
        answer = answers.get(timeout=timeout)
    except queue.Empty:
        raise CollectionError(f"The NVIDIA driver did not answer in {timeout:g} s.") from None
    if isinstance(answer, tuple):
        return answer
    if answer.value == pynvml.NVML_ERROR_LIBRARY_NOT_FOUND:
        return ()
    raise CollectionError(f"The NVIDIA driver failed: {answer}.")


def _read() -> tuple[CardSample, ...]:
    # Opened for each reading, so that Headroom never keeps an operator from reloading the driver.
    pynvml.nvmlInit()
    try:
        found, failure = [], None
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
    finally:
        pynvml.nvmlShutdown()


def _card(index: int) -> CardSample:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    rates = _if_supported(pynvml.nvmlDeviceGetUtilizationRates, handle)
    # The first version counts the driver's own reserve as used, which can make an empty card look taken.
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    memory = memory or _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    util = rates.gpu / 100 if rates and rates.gpu <= 100 else None
    used = memory.used if memory and memory.used <= memory.total < 2**50 else None
    return CardSample(index, pynvml.nvmlDeviceGetUUID(handle), util, used)


def _if_supported(query: Callable[..., Any], *arguments: Any) -> Any:
    """A card with MIG has no utilization, and one with shared memory no memory. They are still cards."""
    try:
        return query(*arguments)
    except pynvml.NVMLError as error:
        if error.value == pynvml.NVML_ERROR_GPU_IS_LOST:
            raise
        return None

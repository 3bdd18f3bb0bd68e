"""Memoizes values in a cache of bounded size."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from headroom.core.caches import size_of

Value = TypeVar("Value")

MAX_KEY_BYTES = 8 * 2**20


class Memo:
    """A cache of the values that were most recently asked for. Unlike `lru_cache`, it belongs to one object.

    Keys may hold what a client sent, so their bytes are bounded as well as their number.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._key_bytes = 0

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if entry := self._entries.get(key):
            self._entries.move_to_end(key)
            known: Value = entry[0]
            return known
        value = make()
        key_bytes = size_of(key)
        self._entries[key] = value, key_bytes
        self._key_bytes += key_bytes
        while len(self._entries) > self._size or self._key_bytes > MAX_KEY_BYTES:
            _, (_, freed) = self._entries.popitem(last=False)
            self._key_bytes -= freed
        return value

    def clear(self) -> None:
        self._entries.clear()
        self._key_bytes = 0

"""Implements the embedded broker: Kombu's folder of message files, made safe for a reader and a writer at once."""

import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import filesystem, virtual
from kombu.utils.json import dumps, loads


class Channel(filesystem.Channel):
    """A channel that shows a file only once it is written. A worker dies if it reads one of Kombu's too early."""

    supports_fanout = False

    def get_table(self, exchange: str) -> Any:
        # Routes stay in memory, so that no crash or full disk can leave half a routing file behind.
        return virtual.Channel.get_table(self, exchange)

    def _folder(self, queue: str) -> Path:
        folder = Path(self.transport_options["folder"], queue)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _put(self, queue: str, payload: Any, **options: Any) -> None:  # type: ignore[override]
        draft = self._folder(queue) / f"{time.time_ns()}-{uuid.uuid4().hex}.part"
        try:
            draft.write_text(dumps(payload))
            draft.rename(draft.with_suffix(".msg"))
        finally:
            draft.unlink(missing_ok=True)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        for path in sorted(self._folder(queue).glob("*.msg")):
            try:
                content = path.read_bytes()
                path.unlink()  # Of two readers, only one can take the file.
                return loads(content)
            except (FileNotFoundError, ValueError):  # Another reader took the file, or a power cut emptied it.
                continue
        raise Empty

    def _size(self, queue: str) -> int:
        return len(list(self._folder(queue).glob("*.msg")))


class Transport(filesystem.Transport):
    Channel = Channel

"""Django's SQLite backend, with writers taking turns.

SQLite's own waiters sleep for longer and longer, so under load a newcomer nearly always wins, and one request can wait
for seconds. Here a writer first passes a turnstile, which it holds only until it has the database.
"""

import fcntl
import time
from pathlib import Path

from django.db.backends.sqlite3 import base


class DatabaseWrapper(base.DatabaseWrapper):
    def _start_transaction_under_autocommit(self) -> None:
        timeout = self.settings_dict["OPTIONS"]["timeout"]
        arrived = time.monotonic()
        with Path(f"{self.settings_dict['NAME']}-turn").open("a") as turnstile:
            fcntl.flock(turnstile, fcntl.LOCK_EX)
            waited = time.monotonic() - arrived
            if waited < 1:
                super()._start_transaction_under_autocommit()  # type: ignore[misc]
                return
            # The time in line counts, or else each writer behind a stuck one would add a whole timeout.
            self.connection.execute(f"PRAGMA busy_timeout = {max(timeout - waited, 0.1) * 1000:.0f}")
            try:
                super()._start_transaction_under_autocommit()  # type: ignore[misc]
            finally:
                self.connection.execute(f"PRAGMA busy_timeout = {timeout * 1000:.0f}")

"""Adapts Django's PostgreSQL backend to work through a pooler such as PgBouncer.

A pooler refuses unknown startup parameters, and may run each transaction on another of the server's connections.
"""

import select
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.db.backends.postgresql import base

LOCK_TIMEOUT = "15s"


class DatabaseWrapper(base.DatabaseWrapper):
    def _configure_connection(self, connection: Any) -> bool:
        """Give a new connection the lock timeout, unless its URL, role or server has set one."""
        super()._configure_connection(connection)  # type: ignore[misc]
        query = "SELECT set_config('lock_timeout', %s, false) WHERE current_setting('lock_timeout') = '0'"
        connection.execute(query, [LOCK_TIMEOUT])
        return True

    def get_new_connection(self, conn_params: Any) -> Any:
        """Take connections from the pool until one has not been closed by the server.

        An idle connection has nothing to read unless the server has ended it, which spares each request a round trip.
        """
        while True:
            connection = super().get_new_connection(conn_params)
            waiting = select.poll()
            waiting.register(connection.fileno(), select.POLLIN)
            if not (self.pool and waiting.poll(0)):
                return connection
            connection.close()
            self.pool.putconn(connection)

    def chunked_cursor(self) -> Any:
        """Use a server-side cursor only within a transaction, since a pooler loses one that outlives it."""
        return super().chunked_cursor() if self.in_atomic_block else self.cursor()

    def store_lock_timeout_if_pooled(self) -> None:
        """Make the timeout this role's default in this database, for the connections that a pooler opens by itself."""
        with self.cursor() as cursor:
            cursor.execute("SELECT pg_backend_pid(), current_database(), current_setting('lock_timeout')")
            pid, database, timeout = cursor.fetchone()
            if pid != self.connection.info.backend_pid:  # A pooler announces a made-up process id.
                name = self.ops.quote_name(database)
                timeout = LOCK_TIMEOUT if timeout == "0" else timeout
                cursor.execute(f"ALTER ROLE SESSION_USER IN DATABASE {name} SET lock_timeout = %s", [timeout])

    @contextmanager
    def advisory_lock(self, key: int) -> Iterator[None]:
        """Wait for a lock however long it takes, and hold it in a transaction on a connection of its own."""
        with self.wrap_database_errors:
            holder = self.Database.connect(**self.get_connection_params())
        with closing(holder):
            with self.wrap_database_errors:
                holder.execute("SET LOCAL lock_timeout = 0")
                holder.execute("SELECT pg_advisory_xact_lock(%s)", [key])
            yield

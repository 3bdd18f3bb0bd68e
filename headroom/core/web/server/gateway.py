"""Runs a WSGI application behind aiohttp, so that no thread ever waits for a client.

A request is read whole before it gets a thread, and its reply is whole before any of it is sent.
"""

import asyncio
import io
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import IO, Any, cast
from urllib.parse import unquote_to_bytes
from wsgiref.types import WSGIApplication

from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from headroom.core.web.base_path import split_path
from headroom.core.web.bodies import BODY_ERROR, limit_for
from headroom.core.web.server.connections import Connection
from headroom.core.web.server.thread_pools import RequestPools

BLOCK_BYTES = 64 * 1024
"""A client must send or read this much within the timeout. A larger request body goes to a temporary file."""


@dataclass
class WsgiResponse:
    status: int = 500
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: io.BytesIO = field(default_factory=io.BytesIO)

    def start(self, status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
        self.status = int(status[:3])
        self.headers = [("Server", "Headroom"), *((name, value.strip()) for name, value in headers)]
        return self.body.write


class Gateway:
    def __init__(self, application: WSGIApplication, pools: RequestPools, *, timeout: float) -> None:
        self.application = application
        self.pools = pools
        self.timeout = timeout

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        environ = wsgi_environ(request)
        # The thread closes the file, because it may still be reading when the client leaves and this is cancelled.
        body = environ["wsgi.input"] = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
        try:
            environ["CONTENT_LENGTH"] = str(await self.receive(request, body, limit_for(environ["PATH_INFO"])))
        except (OSError, HttpProcessingError, web.RequestPayloadError) as error:
            environ[BODY_ERROR] = error
        except asyncio.CancelledError:
            body.close()
            raise
        threads = self.pools.for_request(environ["PATH_INFO"], request.content.total_bytes)
        reply = await asyncio.get_running_loop().run_in_executor(threads, self.call_application, environ)
        connection.release_buffers()
        try:
            return await self.send(request, reply, keep_alive=request.content.is_eof())
        except (TimeoutError, ConnectionError):
            connection.abort()
            return web.Response()
        finally:
            reply.body.close()
            connection.release_buffers()

    async def receive(self, request: web.BaseRequest, body: IO[bytes], limit: int) -> int:
        """Read the body and return its length. Reading stops once it is known to be over the limit."""
        if (request.content_length or 0) > limit:
            return cast(int, request.content_length)
        if request.version >= HttpVersion11 and request.headers.get("Expect", "").lower() == "100-continue":
            cast(asyncio.Transport, request.transport).write(b"HTTP/1.1 100 Continue\r\n\r\n")
        connection = cast(Connection, request.protocol)
        length = 0
        while length <= limit and not request.content.at_eof():
            block_end = length + BLOCK_BYTES
            async with asyncio.timeout(self.timeout):
                while length < block_end and not request.content.at_eof():
                    length += body.write(await request.content.readany())
                    connection.budgets.memory.charge(connection, length if length <= BLOCK_BYTES else 0)
                    if length > BLOCK_BYTES:
                        connection.budgets.disk.charge(connection, length)
        body.seek(0)
        return length

    def call_application(self, environ: dict[str, Any]) -> WsgiResponse:
        reply = WsgiResponse()
        with environ["wsgi.input"]:
            chunks: Iterable[bytes] = self.application(environ, reply.start)
            try:
                reply.body.writelines(chunks)
            finally:
                if hasattr(chunks, "close"):
                    chunks.close()
        return reply

    async def send(self, request: web.BaseRequest, reply: WsgiResponse, *, keep_alive: bool) -> web.StreamResponse:
        connection = cast(Connection, request.protocol)
        length = reply.body.tell()
        reply.body.seek(0)
        is_small = length <= BLOCK_BYTES or request.method == "HEAD"
        response: web.StreamResponse
        if is_small:  # aiohttp sends this kind of response, headers and all, in one system call.
            response = web.Response(status=reply.status, headers=reply.headers, body=reply.body.read())
        else:
            response = web.StreamResponse(status=reply.status, headers=reply.headers)
            response.content_length = length
        if not keep_alive:
            response.force_close()
        connection.budgets.memory.charge(connection, length)
        await response.prepare(request)
        while block := reply.body.read(BLOCK_BYTES):
            async with asyncio.timeout(self.timeout):
                await response.write(block)
                await request.writer.drain()
            connection.budgets.memory.charge(connection, length)
            connection.budgets.connections.charge(connection, 1)
        async with asyncio.timeout(self.timeout):
            await response.write_eof()
            await request.writer.drain()
        return response


def wsgi_environ(request: web.BaseRequest) -> dict[str, Any]:
    """Return the request's environ as PEP 3333 defines it, but for its body."""
    host, port = cast(tuple[str, int], request.protocol.sockname or ("", 0))[:2]
    url = request.rel_url
    environ = {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote_to_bytes(url.raw_path.encode(errors="surrogateescape")).decode("latin-1"),
        "QUERY_STRING": url.raw_query_string.encode(errors="surrogateescape").decode("latin-1"),
        "SERVER_NAME": host,
        "SERVER_PORT": str(port),
        "SERVER_PROTOCOL": f"HTTP/{request.version.major}.{request.version.minor}",
        "REMOTE_ADDR": request.remote or "",
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": "http",
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": True,
        "wsgi.multiprocess": True,
        "wsgi.run_once": False,
    }
    split_path(environ)
    headers: dict[str, str] = {}
    for raw_name, raw_value in request.raw_headers:
        # `X_Forwarded_For` would get the same key as the `X-Forwarded-For` that a proxy vouches for.
        if b"_" in raw_name:
            continue
        name = raw_name.decode("latin-1").upper().replace("-", "_")
        key = name if name in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{name}"
        value = raw_value.decode("latin-1")
        separator = "; " if name == "COOKIE" else ","
        headers[key] = f"{headers[key]}{separator}{value}" if key in headers else value
    return environ | headers

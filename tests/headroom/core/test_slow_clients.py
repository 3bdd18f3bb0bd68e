"""The HTTP server, with one thread and a short timeout, in front of an application that echoes."""

import asyncio
import json
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
import uvloop

from headroom.core.web.bodies import BODY_ERROR, MIB
from headroom.core.web.server.connections import MAX_HEAD_BYTES, ConnectionBudgets
from headroom.core.web.server.listener import accepting, repeat_on
from headroom.core.web.server.thread_pools import RequestPools
from tests.support.programs import eventually

POST = b"POST /api/ HTTP/1.1\r\nHost: localhost\r\n"
LARGE_REPLY = b"GET /large HTTP/1.1\r\nHost: localhost\r\n\r\n"
HALF_SENT = {
    "nothing": b"",
    "headers": POST + b"X-Slow: ",
    "body": POST + b"Content-Length: 9999\r\n\r\n{",
    "chunk": POST + b"Transfer-Encoding: chunked\r\n\r\nffff\r\n{",
    "refused body": POST + b"Content-Length: 999999999\r\n\r\n{",
}


def echo(environ, start_response):
    start_response("408 Timeout" if BODY_ERROR in environ else "200 OK", [])
    if environ["PATH_INFO"] == "/large":
        return [b"x" * MIB] * 16
    texts = {key: value for key, value in environ.items() if isinstance(value, str)}
    return [json.dumps(texts | {"read": len(environ["wsgi.input"].read())}).encode()]


class Front:
    def __init__(self, stack, port, budgets, threads, loop):
        self.stack, self.port, self.budgets, self.threads, self.loop = stack, port, budgets, threads, loop
        self.http = stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30, trust_env=False))

    def connect(self, data):
        client = self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port), timeout=30))
        client.sendall(data)
        return client


@contextmanager
def front(*, timeout=600, connections=100, **limits):
    budgets = ConnectionBudgets(connections=connections, **limits)
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    loop = uvloop.new_event_loop()
    stop = asyncio.Event()

    async def serve():
        async with accepting(listener, echo, pools=pools, budgets=budgets, timeout=timeout):
            await stop.wait()

    pools = RequestPools(general_threads=1)
    with pools.general as threads:
        thread = threading.Thread(target=loop.run_until_complete, args=[serve()])
        thread.start()
        try:
            with ExitStack() as stack:
                yield Front(stack, port, budgets, threads, loop)
            eventually(lambda: budgets.connections.total == budgets.memory.total == budgets.disk.total == 0)
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()


def read_until_closed(client):
    received = b""
    with suppress(ConnectionError):
        while block := client.recv(MIB):
            received += block
    return received


def test_clients_that_stall_hold_no_thread():
    with front() as server:
        for data in [*HALF_SENT.values(), LARGE_REPLY] * 2:
            server.connect(data)
        assert server.http.post("/", content=b"whole").json()["read"] == 5


@pytest.mark.slow
def test_a_half_sent_request_times_out():
    with front(timeout=0.3) as server:
        clients = {name: server.connect(data) for name, data in HALF_SENT.items()}
        statuses = {name: read_until_closed(client)[9:12] for name, client in clients.items()}
    assert statuses == {"nothing": b"", "headers": b"", "body": b"408", "chunk": b"408", "refused body": b"200"}


@pytest.mark.parametrize("kind", ["headers", "body", "chunk"])
def test_a_trickled_request_times_out(kind):
    with front(timeout=0.2) as server, pytest.raises(ConnectionError):
        client = server.connect(HALF_SENT[kind])
        for _ in range(1000):
            client.sendall(b"a")
            time.sleep(0.02)


@pytest.mark.slow
def test_a_slow_but_steady_upload_may_outlast_the_timeout():
    def blocks():
        for _ in range(15):
            time.sleep(0.1)
            yield b"x" * 70_000

    with front(timeout=1) as server:
        assert server.http.post("/api/", content=blocks()).json()["read"] == 15 * 70_000


def test_a_client_that_does_not_read_its_reply_is_dropped():
    with front(timeout=0.3) as server:
        client = server.connect(LARGE_REPLY)
        client.recv(1)
        eventually(lambda: server.budgets.connections.total == 0)
        assert len(read_until_closed(client)) < 16 * MIB


def test_the_longest_idle_connection_makes_room_for_a_new_one():
    with front(connections=10) as server:
        idle = [server.connect(b"") for _ in range(30)]
        assert server.http.get("/").status_code == 200
        assert read_until_closed(idle[0]) == b""
        assert server.budgets.connections.total == 10


def test_unread_replies_share_a_bounded_memory():
    with front(memory=40 * MIB) as server:
        clients = [server.connect(LARGE_REPLY) for _ in range(4)]
        for client in clients:
            client.recv(1)
        assert server.budgets.memory.total <= 40 * MIB
        assert len(read_until_closed(clients[0])) < 16 * MIB
        assert len(server.http.get("/large").content) == 16 * MIB


def test_large_bodies_wait_on_a_bounded_disk_and_not_in_memory():
    with front(disk=3 * MIB) as server:
        clients = []
        for count in range(1, 5):
            clients.append(server.connect(POST + b"Content-Length: 2000000\r\n\r\n" + b"x" * MIB))
            eventually(lambda count=count: server.budgets.disk.total == min(count, 3) * MIB)
        assert read_until_closed(clients[0]) == b""
        assert server.budgets.memory.total == 0


def test_headers_are_limited_in_sum():
    with front() as server:
        headers = b"".join(b"X-%d: %s\r\n" % (number, b"x" * 8000) for number in range(MAX_HEAD_BYTES // 8000 + 1))
        assert read_until_closed(server.connect(POST + headers)) == b""


def test_a_client_that_asks_first_is_told_to_send_its_body():
    with front() as server:
        client = server.connect(POST + b"Expect: 100-continue\r\nConnection: close\r\nContent-Length: 2\r\n\r\n")
        assert client.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        client.sendall(b"{}")
        assert b'"read": 2' in read_until_closed(client)


def test_the_application_gets_the_request_as_it_was_sent():
    headers = [("X-Forwarded-For", "a"), ("X_Forwarded_For", "b"), ("X-Forwarded-For", "c"), ("Content-Type", "a/b")]
    with front() as server:
        seen = server.http.put("/caf%C3%A9/a%20b?q=%26+x", headers=headers, content=iter([b"ab", b"c"])).json()
        assert server.http.head("/large").content == b""
    assert seen["PATH_INFO"].encode("latin-1").decode() == "/café/a b"
    assert (seen["QUERY_STRING"], seen["CONTENT_TYPE"], seen["CONTENT_LENGTH"]) == ("q=%26+x", "a/b", "3")
    assert (seen["HTTP_X_FORWARDED_FOR"], seen["REMOTE_ADDR"]) == ("a,c", "127.0.0.1")


def test_malformed_http_gets_a_400_and_no_traceback(caplog):
    with front() as server:
        assert read_until_closed(server.connect(POST + b"Content-Length: many\r\n\r\n"))[9:12] == b"400"
    assert not caplog.records


@pytest.mark.slow
def test_the_liveness_report_waits_while_no_thread_can_answer():
    reported = threading.Event()
    freed = threading.Event()
    with front() as server:
        server.threads.submit(freed.wait)
        reports = asyncio.run_coroutine_threadsafe(repeat_on(server.threads, reported.set), server.loop)
        reported_while_busy = reported.wait(1.3)
        freed.set()
        assert not reported_while_busy and reported.wait(30)
        reports.cancel()

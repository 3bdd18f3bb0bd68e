from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty

import pytest
from kombu import Connection

MESSAGES = 600


def channel(folder):
    options = {"folder": folder}
    return Connection(
        "localhost", transport="headroom.core.worker.broker:Transport", transport_options=options
    ).channel()


@pytest.mark.slow
def test_readers_racing_a_writer_get_every_message_whole_and_once(tmp_path):
    def write():
        writer = channel(tmp_path)
        for number in range(MESSAGES):
            writer._put("tasks", {"number": number, "padding": "x" * 20_000})

    def read():
        reader, numbers = channel(tmp_path), []
        while not writing.done() or reader._size("tasks"):
            with suppress(Empty):
                numbers.append(reader._get("tasks")["number"])
        return numbers

    with ThreadPoolExecutor(3) as pool:
        writing = pool.submit(write)
        first, second = pool.submit(read), pool.submit(read)
    assert sorted(first.result() + second.result()) == list(range(MESSAGES))
    assert list((tmp_path / "tasks").iterdir()) == []


def test_a_message_emptied_by_a_power_cut_is_skipped(tmp_path):
    broker = channel(tmp_path)
    broker._put("tasks", {"number": 1})
    (tmp_path / "tasks" / "0-empty.msg").touch()
    assert broker._get("tasks") == {"number": 1}

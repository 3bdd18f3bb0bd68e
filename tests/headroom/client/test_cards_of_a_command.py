"""The driver's numbering of a job's cards, and the locks and tags between Unix users."""

import json
import os
import subprocess
import sys

import pytest

from headroom.client.running.locks import CardLock
from tests.support import ROOT
from tests.support.programs import program

ASK_THE_DRIVER = """
import json, os, sys
from headroom.client.failures import Failure
from headroom.client.running.gpu_driver import devices_of

for fault, cards, uuids in json.loads(sys.argv[1]):
    os.environ["FAKE_NVML"] = fault
    try:
        devices = devices_of({"node": "a", "cards": cards, "card_uuids": uuids})
        print(",".join(devices.visible), ",".join(devices.uuids))
    except Failure as failure:
        print(failure.message.removesuffix(" The command was not run."))
"""
ANSWERS = [
    ("none", [0], ["GPU-3"], "2 GPU-3"),
    ("none", [1], [None], "1 GPU-2"),
    ("reversed", [0, 1], ["GPU-1", "GPU-2"], "1,2 GPU-2,GPU-1"),
    ("one forbidden", [2], ["GPU-3"], "1 GPU-3"),
    ("one lost", [2], ["GPU-3"], "GPU-3 GPU-3"),
    ("no driver", [5], ["GPU-9"], "5 GPU-9"),
    ("none", [0], ["GPU-9"], "This machine's driver does not have card 0 of a (GPU-9)."),
    ("none", [3], [None], "This machine's driver does not have card 3 of a."),
    ("one lost", [1], ["GPU-2"], "This machine's driver does not have card 1 of a (GPU-2)."),
    ("old driver", [0], ["GPU-2"], "1 GPU-2"),
]
AS_ANOTHER_USER = """
import os, sys
from headroom.client.running.locks import CardLock
from headroom.client.running.card_claim import tagged_processes
from headroom.common.machine.processes import ProcessTag

user, card = int(sys.argv[1]), sys.argv[2]
os.setgid(user)
os.setuid(user)
os.umask(0o077)
lock = CardLock(user, [card], 600)
lock.take()
ProcessTag(user, 7).apply()
found = [process.pid for process in tagged_processes().get(ProcessTag(60001, 7), [])]
print(lock.overfilling(lock.shares(card)), found, flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
def test_cards_are_numbered_by_bus_id_and_one_that_the_driver_lacks_is_refused(tmp_path):
    source = ROOT / "tests/support/fake_nvml.c"
    subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    command = [sys.executable, "-c", ASK_THE_DRIVER, json.dumps([row[:3] for row in ANSWERS])]
    output = subprocess.check_output(command, env=os.environ | {"LD_LIBRARY_PATH": path}, text=True)
    assert output.splitlines() == [row[3] for row in ANSWERS]


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can become other users.")
def test_users_see_each_others_locks_and_tags(tmp_path):
    def as_user(user):
        command = [sys.executable, "-c", AS_ANOTHER_USER, str(user), str(tmp_path)]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    with as_user(60001) as first:
        assert first.stdout.readline().startswith("set() ")
        with as_user(60002) as second:
            holders, pids = second.stdout.readline().split(" ", 1)
    assert holders == "{60001}"
    assert first.pid in json.loads(pids)
    lock = CardLock(1, [str(tmp_path)], 1000)
    assert lock.shares(str(tmp_path)) == {}
    lock.close()

"""The local source, with cgroup files laid out as the kernel documents them, and a stand-in for NVIDIA's library."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from headroom.common.machine import local, processes
from headroom.common.samples import CardSample, ProcessSample
from headroom.common.units import GIB
from tests.support import ROOT
from tests.support.programs import program

V2 = {
    "cpu.max": "50000 100000",
    "cpu.stat": "usage_usec 7500000\nuser_usec 1",
    "memory.max": GIB,
    "memory.current": GIB // 2,
    "memory.stat": f"anon 1\nactive_file 5\ninactive_file {GIB // 4}",
}
V1 = {
    "cpu/cpu.cfs_quota_us": 50000,
    "cpu/cpu.cfs_period_us": 100000,
    "cpuacct/cpuacct.usage": 7_500_000_000,
    "memory/memory.limit_in_bytes": GIB,
    "memory/memory.usage_in_bytes": GIB // 2,
    "memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {GIB // 4}",
}


def lay_out(root, files, folder="sys/fs/cgroup"):
    for name, text in files.items():
        (root / folder / name).parent.mkdir(parents=True, exist_ok=True)
        (root / folder / name).write_text(f"{text}\n")


@pytest.mark.parametrize("files", [V1, V2])
def test_a_container_has_its_cgroups_limits_and_use(tmp_path, clock, files):
    lay_out(tmp_path, files)
    sample = local.observe(before={"at": time.time() - 10, "microseconds": 5_000_000}, root=tmp_path).sample
    assert (sample.capacity["cpu"], sample.capacity["ram"]) == (500, GIB)
    assert (sample.used["cpu"], sample.used["ram"]) == (250, GIB // 4)


def test_a_cgroup_without_limits_leaves_the_machines_totals(tmp_path):
    unlimited = {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 9223372036854771712}
    lay_out(tmp_path, V1 | V2 | unlimited | {"cpu.max": "max 100000", "memory.max": "max"})
    sample = local.observe(before={}, mountpoint=str(tmp_path / "absent"), root=tmp_path).sample
    assert sample.capacity["cpu"] == len(os.sched_getaffinity(0)) * 1000
    assert sample.capacity["ram"] == psutil.virtual_memory().total
    assert "disk" not in sample.capacity and "absent cannot be read" in sample.error


@pytest.mark.slow
def test_a_services_own_limit_is_not_the_machines_but_a_pods_is(tmp_path):
    lay_out(tmp_path, V2, "sys/fs/cgroup/outer")
    lay_out(tmp_path, {"memory.max": 2 * GIB}, "sys/fs/cgroup/outer/inner")
    lay_out(tmp_path, {"cgroup": "0::/outer/inner"}, "proc/self")
    assert local.observe(before={}, root=tmp_path).sample.capacity["ram"] == psutil.virtual_memory().total
    (tmp_path / ".dockerenv").touch()
    assert local.observe(before={}, root=tmp_path).sample.capacity["ram"] == GIB


def test_the_cache_that_zfs_gives_back_is_not_used_memory(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()._replace(total=64 * GIB, available=8 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    lines = ["13 1 0x01 98 26656 1920163911 654183491814", "name type data", f"c_min 4 {2 * GIB}", f"size 4 {40 * GIB}"]
    lay_out(tmp_path, {"arcstats": "\n".join([*lines, "memory_available_bytes 3 -5"])}, "proc/spl/kstat/zfs")
    assert local.observe(before={}, root=tmp_path).sample.used["ram"] == 18 * GIB


SCRIPT = """
import ctypes, json, os
from headroom.common.machine import local, nvml
from headroom.common.machine.processes import ProcessTag
from headroom.common.samples import CollectionError
found = {}
library = ctypes.CDLL("libnvidia-ml.so.1")
def counter(name):
    return ctypes.c_int.in_dll(library, name).value
nvml.SLOW_START = 60
for fault in ("none", "old driver", "one lost", "all lost", "no driver", "no cards"):
    os.environ["FAKE_NVML"] = fault
    found[fault] = local.observe(before={}).sample.document()
ProcessTag(1, 77).apply()
os.environ["FAKE_NVML_PID"] = str(os.getpid())
for fault in ("in use", "crowded"):
    os.environ["FAKE_NVML"] = fault
    found[fault] = local.observe(before={}).sample.document()
del os.environ["FAKE_NVML_PID"]
found["left open"] = counter("clients")

# The stand-in's cards start ten times as fast as real ones.
nvml.SLOW_START, nvml.TIMEOUT = 0.05, 0.5
os.environ["FAKE_NVML"] = "no persistence"
found["first"] = local.observe(before={}).sample.document()
nvml.TIMEOUT = 5
found["second"] = local.observe(before={}).sample.document()
found["starts"] = counter("starts")
os.environ["FAKE_NVML"] = "all lost"
local.observe(before={})
found["open after a failure"] = counter("clients")

os.environ["FAKE_NVML"] = "no persistence"
found["impatient"] = local.observe(before={}, gpu_timeout=0.01).sample.document()
found["next round"] = local.observe(before={}, gpu_timeout=30).sample.document()
os.environ["FAKE_NVML"] = "all lost"
local.observe(before={})

os.environ["FAKE_NVML"] = "hangs"
for _ in range(2):
    try:
        nvml.cards(timeout=0.1)
    except CollectionError as error:
        found.setdefault("hangs", []).append(str(error))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def nvml_samples(tmp_path_factory):
    """By fault: what a process makes of the stand-in library, which the real nvidia-ml-py loads."""
    folder = tmp_path_factory.mktemp("nvml")
    source = ROOT / "tests/support/fake_nvml.c"
    subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"LD_LIBRARY_PATH": path})
    return json.loads(output)


def test_nvml_gives_each_card_and_leaves_unknown_what_it_does_not_support(nvml_samples):
    h100 = {"model": "NVIDIA H100 80GB HBM3", "memory_total": 80}
    assert nvml_samples["none"]["capacity"]["gpu"] == 3
    assert nvml_samples["none"]["cards"] == [
        {"index": 0, "uuid": "GPU-1", "util": 0.93, "memory": 2, "processes": []} | h100,
        {"index": 1, "uuid": "GPU-2", "util": 0, "memory": 2, "processes": []} | h100,
        {"index": 2, "uuid": "GPU-3", "util": None, "memory": 2} | h100,
    ]
    assert nvml_samples["old driver"]["cards"][0]["memory"] == 3


def test_a_card_that_fell_off_the_bus_is_no_longer_counted(nvml_samples):
    assert [card["uuid"] for card in nvml_samples["one lost"]["cards"]] == ["GPU-1", "GPU-3"]
    assert nvml_samples["one lost"]["capacity"]["gpu"] == 2


@pytest.mark.parametrize("fault, cause", [("all lost", "lost"), ("no driver", "Driver Not Loaded"), ("no cards", "")])
def test_a_driver_failure_is_never_zero_gpus_and_costs_no_other_reading(nvml_samples, fault, cause):
    assert set(nvml_samples[fault]["capacity"]) == {"cpu", "ram", "disk"}
    assert cause in nvml_samples[fault]["error"]


@pytest.mark.parametrize("reading", ["first", "second", "next round"])
def test_eight_cards_without_persistence_mode_are_eight_idle_cards(nvml_samples, reading):
    assert (nvml_samples[reading]["capacity"]["gpu"], nvml_samples[reading]["error"]) == (8, "")
    assert [(card["util"], card["memory"]) for card in nvml_samples[reading]["cards"]] == [(0, 0)] * 8


def test_a_worker_does_not_wait_for_slow_cards(nvml_samples):
    assert set(nvml_samples["impatient"]["capacity"]) == {"cpu", "ram", "disk"}


def test_the_driver_is_held_only_while_that_spares_starting_the_cards(nvml_samples):
    assert (nvml_samples["left open"], nvml_samples["starts"], nvml_samples["open after a failure"]) == (0, 8, 0)


def test_a_driver_that_hangs_is_left_behind_once(nvml_samples):
    assert nvml_samples["hangs"] == [
        "The NVIDIA driver did not answer in 0.1 s.",
        "The NVIDIA driver still does not answer.",
    ]


def test_a_cards_processes_come_once_each_with_their_user_program_and_job(nvml_samples):
    own, hidden = nvml_samples["in use"]["cards"][0]["processes"]
    name = Path(sys.executable).resolve().name
    user = psutil.Process().username()
    assert own == {"pid": own["pid"], "user": user, "name": name, "memory": 1.5, "job": 77, "util": 0.88}
    assert hidden == {"pid": 2000000001, "user": None, "name": None, "memory": None, "job": None, "util": 0}
    crowded = nvml_samples["crowded"]["cards"][0]["processes"]
    assert (len(crowded), crowded[0]) == (64, own | {"util": None})
    assert "processes" not in nvml_samples["old driver"]["cards"][0]


def test_another_users_rewritten_title_gives_no_arguments(monkeypatch):
    def denied(path):
        raise PermissionError

    monkeypatch.setattr(Path, "readlink", denied)
    script = 'printf "fit --key=abc" > /proc/$$/comm; echo; read line'
    with subprocess.Popen(["sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        card = processes.identify(CardSample(0, processes=(ProcessSample(shell.pid),)))
    assert card.processes[0].name == "fit"

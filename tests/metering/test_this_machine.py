"""The local source, with cgroup files laid out as the kernel documents them, and a stand-in for NVIDIA's library."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from nodes.collectors import local
from nodes.units import GIB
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


def test_a_services_own_limit_is_not_the_machines_but_a_pods_is(tmp_path):
    lay_out(tmp_path, V2, "sys/fs/cgroup/outer")
    lay_out(tmp_path, {"memory.max": 2 * GIB}, "sys/fs/cgroup/outer/inner")
    lay_out(tmp_path, {"cgroup": "0::/outer/inner"}, "proc/self")
    assert local.observe(before={}, root=tmp_path).sample.capacity["ram"] == psutil.virtual_memory().total
    (tmp_path / ".dockerenv").touch()
    assert local.observe(before={}, root=tmp_path).sample.capacity["ram"] == GIB


SCRIPT = """
import json, os
from nodes.collectors import local, nvml
from nodes.collectors.observation import CollectionError
found = {}
for fault in ("none", "old driver", "one lost", "all lost", "no driver", "no cards"):
    os.environ["FAKE_NVML"] = fault
    found[fault] = local.observe(before={}).sample.document()
os.environ["FAKE_NVML"] = "hangs"
for _ in range(2):
    try:
        nvml.cards(timeout=0.1)
    except CollectionError as error:
        found.setdefault("hangs", []).append(str(error))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """By fault: what a process makes of the stand-in library, which the real nvidia-ml-py loads."""
    folder = tmp_path_factory.mktemp("nvml")
    source = Path(__file__).with_name("fake_nvml.c")
    subprocess.run([program("gcc"), "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | {"LD_LIBRARY_PATH": path})
    return json.loads(output)


def test_nvml_gives_each_card_and_leaves_unknown_what_it_does_not_support(samples):
    assert samples["none"]["capacity"]["gpu"] == 3
    assert samples["none"]["cards"] == [
        {"index": 0, "uuid": "GPU-1", "util": 0.93, "memory": 2},
        {"index": 1, "uuid": "GPU-2", "util": 0, "memory": 2},
        {"index": 2, "uuid": "GPU-3", "util": None, "memory": 2},
    ]
    assert samples["old driver"]["cards"][0]["memory"] == 3


def test_a_card_that_fell_off_the_bus_is_no_longer_counted(samples):
    assert [card["uuid"] for card in samples["one lost"]["cards"]] == ["GPU-1", "GPU-3"]
    assert samples["one lost"]["capacity"]["gpu"] == 2


@pytest.mark.parametrize("fault, cause", [("all lost", "lost"), ("no driver", "Driver Not Loaded"), ("no cards", "")])
def test_a_driver_failure_is_never_zero_gpus_and_costs_no_other_reading(samples, fault, cause):
    assert set(samples[fault]["capacity"]) == {"cpu", "ram", "disk"}
    assert cause in samples[fault]["error"]


def test_a_driver_that_hangs_is_left_behind_once(samples):
    assert samples["hangs"] == [
        "The NVIDIA driver did not answer in 0.1 s.",
        "The NVIDIA driver still does not answer.",
    ]

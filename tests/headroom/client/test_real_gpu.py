"""The agent, the local source and `headroom run` on a real NVIDIA card, checked against nvidia-smi and CUDA.

They need a machine with one card that nobody else is using, and are skipped on any other.
"""

import shutil
import subprocess
import sys

import psutil
import pytest

from tests.support import ROOT
from tests.support.programs import eventually
from tests.support.server import HEADROOM

CUDA = (sys.executable, str(ROOT / "tests/support/cuda_program.py"))


def nvidia_smi(fields):
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    return [line.split(", ") for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines()]


def has_one_empty_card():
    used = nvidia_smi("memory.used") if shutil.which("nvidia-smi") else []
    return len(used) == 1 and used[0][0].isdecimal() and int(used[0][0]) < 256


pytestmark = pytest.mark.skipif(not has_one_empty_card(), reason="needs one empty NVIDIA card")


def node(lab):
    return lab.api.get(f"nodes/{lab.node}/").json()


def card(lab):
    return node(lab)["cards"][0]


def gpu_use(lab, job):
    return (lab.job(job["id"])["used"] or {}).get("gpu")


def run(lab, gpu, gib, mode, log="stderr"):
    return lab.start("--gpu", str(gpu), "--ram", "2", "--cpu", "1", "--", *CUDA, str(gib), mode, log=log)


def most_of_the_card(lab):
    return card(lab)["memory_total"] * 0.8


@pytest.fixture
def lab(lab):
    """The lab, with this machine's driver in its shell, on a node that has only what is discovered."""
    lab.node += "-real"
    lab.post("nodes/", name=lab.node)
    lab.env |= {name: value for name, value in lab.server.env.items() if name in ("LD_LIBRARY_PATH", "PYTHONPATH")}
    yield lab
    lab.close()
    eventually(has_one_empty_card)
    lab.api.delete(f"nodes/{lab.node}/")


@pytest.fixture
def agent(lab):
    token = lab.server.token(f"agent-{lab.node}", "agent", "--node", lab.node)
    command = [HEADROOM, "agent", "--node", lab.node, "--interval", "0.5"]
    lab.processes.append(subprocess.Popen(command, env=lab.env | {"HEADROOM_TOKEN": token}))
    eventually(lambda: node(lab)["cards"])


@pytest.fixture
def local_source(lab):
    lab.api.patch(f"nodes/{lab.node}/", json={"sources": [{"kind": "local"}]}).raise_for_status()
    eventually(lambda: node(lab)["cards"])


@pytest.mark.parametrize("source", ["agent", "local_source"])
def test_the_card_is_what_nvidia_smi_says(lab, source, request):
    request.getfixturevalue(source)
    ((uuid, model, total),) = nvidia_smi("uuid,name,memory.total")
    eventually(lambda: card(lab)["util"] == 0)
    found = card(lab)
    assert (found["uuid"], found["model"], found["processes"], found["unbooked"]) == (uuid, model, [], False)
    assert found["memory_total"] == pytest.approx(int(total) / 1024, abs=0.01)
    assert found["memory"] < 0.25
    assert (node(lab)["available"]["gpu"], node(lab)["error"]) == (1, None)


def test_a_command_gets_its_card_and_is_measured(lab, agent):
    command = run(lab, 1, 3, "work")
    assert command.stdout.readline().strip() == card(lab)["uuid"]
    job = lab.newest()
    eventually(lambda: (gpu_use(lab, job) or 0) > 0.5)
    (process,) = card(lab)["processes"]
    assert (process["job"], process["user"], process["intruder"]) == (job["id"], psutil.Process().username(), False)
    ((used,),) = nvidia_smi("memory.used")
    assert card(lab)["memory"] == pytest.approx(int(used) / 1024, abs=0.05)
    command.stdin.close()
    assert command.wait() == 0
    assert 3 < lab.job(job["id"])["peak_gpu_memory"] < 4


def test_a_command_without_a_gpu_finds_no_card(lab, agent):
    assert "cuInit failed with 100" in lab.run("--cpu", 1, "--ram", 2, "--", *CUDA, 1, "sleep").stderr


@pytest.mark.parametrize("ending", ["exits", "cancelled", "killed"])
def test_the_next_command_finds_the_memory_of_the_last_one_free(lab, agent, ending):
    first = run(lab, 1, most_of_the_card(lab), "work", log="first")
    assert first.stdout.readline()
    job = lab.newest()
    second = run(lab, 1, most_of_the_card(lab), "sleep")
    lab.said("waits")
    if ending == "exits":
        first.stdin.close()
    elif ending == "cancelled":
        lab.post(f"jobs/{job['id']}/cancel/")
    else:
        first.kill()
    assert second.stdout.readline().strip() == card(lab)["uuid"], lab.said()


def test_a_card_in_use_without_a_job_is_given_out_only_once_it_is_clear(lab, agent):
    with subprocess.Popen([*CUDA, "3", "sleep"], stdin=subprocess.PIPE) as squatter:
        eventually(lambda: card(lab)["unbooked"])
        assert [(each["pid"], each["intruder"]) for each in card(lab)["processes"]] == [(squatter.pid, True)]
        command = run(lab, 1, 1, "sleep")
        lab.said("waits")
    assert command.stdout.readline().strip() == card(lab)["uuid"]


def test_of_two_commands_on_a_card_the_one_that_works_gets_the_use(lab, agent):
    jobs = []
    for gib, mode in ((most_of_the_card(lab) / 2, "sleep"), (0.5, "work")):
        assert run(lab, 0.5, gib, mode, log=mode).stdout.readline()
        jobs.append(lab.newest())
    sleeper, worker = jobs
    eventually(lambda: (gpu_use(lab, worker) or 0) > 0.5 and gpu_use(lab, sleeper) == 0, 20)
    assert lab.job(worker["id"])["peak_gpu_memory"] < 1.5


def test_a_command_that_only_holds_memory_is_idle(lab, agent):
    assert run(lab, 1, 3, "sleep").stdout.readline()
    job = lab.newest()
    assert eventually(lambda: (found := lab.job(job["id"]))["idle_since"] and found)["used"]["gpu"] < 0.05

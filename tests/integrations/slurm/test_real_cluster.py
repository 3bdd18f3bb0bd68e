"""The mirror, the check and the hook against a real Slurm. They share a file so that they share one cluster."""

import json
import os
import re
import shlex
from dataclasses import replace

import pytest

from headroom.client import slurm_agent
from headroom.common.slurm import COMMANDS
from tests.support.api_driver import ok
from tests.support.programs import eventually
from tests.support.slurm import CAMPUS, slurm_cluster
from tests.support.slurm_replies import RECORDED

AWKWARD_NAME = "a|b\n99|root|RUNNING\x1f~x~"
AWKWARD_REASON = "fan | broken\nNodeName=evil CPUTot=9"
PASS = "function slurm_job_submit() return 0 end function slurm_job_modify() return 0 end"
SITE = replace(CAMPUS, settings=[*CAMPUS.settings, "JobSubmitPlugins=lua"], files={"job_submit.lua": PASS})
CPUS_PER_GPU = {"name": "per-gpu", "resources": [{"id": "gpu", "constraints": [{"id": "cpu", "max": 4}]}]}


@pytest.fixture(scope="module")
def running_slurm():
    with slurm_cluster(SITE) as cluster:
        yield cluster


@pytest.fixture
def slurm(running_slurm):
    yield running_slurm
    running_slurm.cancel_all()


@pytest.fixture(scope="module")
def client(server):
    with server.client(token := server.token()) as operator:
        operator.token = token
        yield operator


@pytest.fixture
def mirrored(slurm, server, client):
    """The cluster, as just read, with 12 CPUs of c1 taken."""
    job = slurm.submit("news", "-w c1 -c 12")
    eventually(lambda: slurm.field(job, "State") == "RUNNING")
    done = server.command("agent", "--slurm", "--once", HEADROOM_TOKEN=client.token, **slurm.login_node("mail"))
    assert done.returncode == 0, done.stderr
    return slurm


@pytest.fixture
def busy(slurm):
    """The ids of running, pending and ended jobs by name, on a cluster whose node c1 drains."""
    jobs = {
        "train": slurm.submit("mail", "-J train -p accel --gres=gpu:a100:1 -c 3 -t 90"),
        "wide": slurm.submit("news", f"-J '{AWKWARD_NAME}' -N 2 -n 6 --mem=8G -t 600 --comment='x\ny'"),
        "sweep": slurm.submit("proxy", "-J sweep -a 1-5%2"),
        "big": slurm.submit("mail", "-J big -n 2 -c 14"),
        "long": slurm.submit("mail", "-J long -p debug -t 60"),
        "second": slurm.submit("mail", "-J second -p accel --gres=gpu:a100:1 -t 90"),
        "bad": slurm.submit("news", "-J bad", "exit 3"),
        "dropped": slurm.submit("news", "-J dropped --hold -a 1-3"),
    }
    eventually(lambda: "dropped" in slurm.run("sacct", "-j", jobs["dropped"]).stdout)
    slurm.run("scancel", jobs["dropped"])
    eventually(lambda: slurm.field(jobs["second"], "Reason") == "QOSMaxGRESPerUser")
    eventually(lambda: slurm.field(jobs["sweep"], "State").count("RUNNING") == 2)
    for name, state in (("bad", "FAILED"), ("dropped", "CANCELLED")):
        eventually(lambda name=name, state=state: state in slurm.run("sacct", "-j", jobs[name]).stdout)
    forged = "x\nNodeName=c2 CPUTot=99"
    slurm.run("scontrol", "update", "NodeName=c1", "State=DRAIN", f"Reason={AWKWARD_REASON}", f"Comment={forged}")
    yield jobs
    slurm.run("scontrol", "update", "NodeName=c1", "State=RESUME")


def test_an_ordinary_user_mirrors_nodes_jobs_and_limits(slurm, busy, server, client, monkeypatch):
    token = server.token("slurm-agent", "agent", "--cluster", "campus")
    personal = {"SQUEUE_USERS": "root", "SLURM_TIME_FORMAT": "relative", "TZ": "Asia/Tokyo", "SACCT_FORMAT": "user"}

    def mirrored_jobs():
        done = server.command(
            "agent", "--slurm", "--once", HEADROOM_TOKEN=token, **slurm.login_node("mail"), **personal
        )
        assert (done.returncode, done.stderr.count("\n")) == (0, 1), done.stderr
        return {job["origin_id"]: job for job in client.get("jobs/").json()["results"]}

    jobs = mirrored_jobs()
    if os.environ.get("RECORD_SLURM"):
        record(slurm, monkeypatch)

    nodes = {node["name"]: node for node in client.get("nodes/").json()["results"]}
    assert list(nodes) == ["c1", "c2", "g1"]
    assert nodes["g1"]["available"] == {"cpu": 28, "ram": 238, "gpu": 3}
    assert [card["model"] for card in client.get("nodes/g1/").json()["cards"]] == ["a100", "a100", "t4", "t4"]
    assert (nodes["c1"]["state"], nodes["c1"]["drain_reason"]) == ("draining", AWKWARD_REASON.replace("\n", " "))
    assert nodes["c2"]["capacity"] == {"cpu": 16, "ram": 64, "disk": 10}

    assert jobs[busy["train"]]["resources"] == {"cpu": 4, "ram": 16, "gpu": 1}
    wide = jobs[busy["wide"]]
    assert (wide["user"], wide["nodes"], wide["name"]) == ("news", ["c1", "c2"], "a|b 99|root|RUNNING ~x~")
    sweep = [jobs[f"{busy['sweep']}_{task}"] for task in (1, 2, "[]")]
    assert ([job["state"] for job in sweep], sweep[2]["array_tasks"]) == (["running", "running", "queued"], 3)
    assert (jobs[busy["bad"]]["state"], jobs[busy["bad"]]["exit_status"]) == ("finished", 3)
    assert [job["state"] for job in jobs.values() if job["name"] == "dropped"] == ["cancelled"]
    for name, never_starts, words in (
        ("big", True, "QOS normal allows a job at most 24 CPUs"),
        ("long", True, "Partition debug allows a job at most 30 minutes"),
        ("second", False, "QOS cards allows each user 1 a100 GPU at a time"),
    ):
        (reason,) = jobs[busy[name]]["reasons"]
        assert (reason["lasting"], words in reason["message"]) == (never_starts, True), reason

    # The partition's QOS comes before the job's, whose 24 CPUs would allow more.
    check = {"user": "news", "node": "g1", "resources": {"cpu": 18, "ram": 8}, "duration": 600}
    assert {reason["policy"] for reason in client.post("check/", json=check).json()["reasons"]} == {"campus:qos:cards"}

    listed = server.command("jobs", "--user", "mail", HEADROOM_TOKEN=client.token).stdout
    assert re.search(rf"queued .* never starts +slurm:campus {busy['big']} +big +QOS normal allows", listed)
    assert re.search(rf"running +g1 +4 +16 +1 .* slurm:campus {busy['train']} +train", listed)
    numbers = [str(jobs[busy[name]]["id"]) for name in ("train", "big")]
    done = server.command("cancel", *numbers, HEADROOM_TOKEN=client.token)
    assert (done.returncode, re.findall(r"Job (\d+) is read-only", done.stderr)) == (1, numbers)

    slurm.run("scancel", busy["train"])
    eventually(lambda: slurm.field(busy["second"], "State") == "RUNNING")
    later = mirrored_jobs()
    assert later.keys() == jobs.keys()
    assert [later[busy[name]]["state"] for name in ("train", "second")] == ["cancelled", "running"]
    assert later[busy["second"]]["id"] == jobs[busy["second"]]["id"]


def check(client, flags, user="mail"):
    return ok(client.post("check/", json={"sbatch": flags, "user": user}))


def started_with(slurm, flags, user="mail"):
    job = slurm.submit(user, flags)
    eventually(lambda: slurm.field(job, "State") == "RUNNING")
    cpus = int(slurm.field(job, "NumCPUs"))
    slurm.run("scancel", job)
    eventually(lambda: slurm.field(job, "State") == "CANCELLED")
    return cpus


def test_sacct_s_own_output_is_imported_and_the_mirror_does_not_count_it_again(slurm, server, client):
    job = slurm.submit("mail", "-J 'past|job' -p accel --gres=gpu:t4:1 -c 2 --mem=3G -t 5 -a 7", "sleep 1")
    columns = "JobID,JobName,User,State,Submit,Start,End,Timelimit,AllocTRES,NodeList,MaxRSS,TotalCPU"
    command = ["env", "TZ=Asia/Kolkata", "sacct", "-P", "-a", "-j", job, "-o", columns]
    # Accounting may hear of a short job's end before its start, and until then it has no name and no task.
    eventually(lambda: "past|job" in slurm.run(*command).stdout)
    printed = eventually(lambda: (text := slurm.run(*command).stdout).count("COMPLETED") == 2 and text)
    done = server.command(
        "import", "jobs", "-", "--time-zone", "Asia/Kolkata", input=printed, HEADROOM_TOKEN=client.token
    )
    assert "Jobs: 1 added." in done.stdout, done.stdout + done.stderr
    server.command(
        "agent", "--slurm", "--once", HEADROOM_TOKEN=client.token, **slurm.login_node("mail")
    ).check_returncode()
    listed = client.get("jobs/", params={"origin": "slurm", "state": "finished"}).json()["results"]
    (found,) = (each for each in listed if each["origin_id"] == f"{job}_7")
    assert (found["name"], found["node"], found["duration"]) == ("past|job", "g1", 300)
    assert found["resources"] == {"cpu": 2, "ram": 3, "gpu": 1}


def test_slurm_does_what_the_check_foretells(mirrored, server, client, tmp_path):
    fitting = {"-p accel -G 1 -c 3 -t 9": 4, "-p accel --gres=gpu:t4:1 --mem=90G -t 9": 6, "--exclusive": 16}
    for flags, cpus in (fitting | {"-N 2 -n 5": 5}).items():
        answer = check(client, flags)
        assert (answer["verdict"], answer["resources"]["cpu"], started_with(mirrored, flags)) == ("fits", cpus, cpus)
    assert "on c1 and 1 more." in server.command("check", "--sbatch", "-N 2", HEADROOM_TOKEN=client.token).stdout

    flags = "-p accel -G 1 -c 20 -t 30"
    answer = check(client, flags)
    job = mirrored.submit("mail", flags)
    eventually(lambda: mirrored.field(job, "Reason") == "QOSMaxCpuPerJobLimit")
    mirrored.run("scancel", job)
    assert answer["verdict"] == "refused"
    assert "QOS cards allows a job at most 16 CPUs (MaxTRESPerJob)" in answer["reasons"][0]["message"]
    assert started_with(mirrored, answer["suggestions"][0]["sbatch"]) == 16

    script = tmp_path / "job.sh"
    script.write_text("#!/bin/sh\n#SBATCH --mem=40G -J '<b>'\nhostname\n")
    done = server.command("check", "--sbatch", str(script), "--user", "proxy", HEADROOM_TOKEN=client.token)
    assert (done.returncode, "#SBATCH --mem=32G" in done.stdout) == (1, True)


def test_the_hook_refuses_warns_and_stands_aside(mirrored, server, client):
    slurm = mirrored
    planted = slurm.folder / "work" / "planted"
    ok(client.post("policies/", json=CPUS_PER_GPU | {"applies_to": {"labels": {"partition": "accel"}}}), 201)

    def sbatch(flags):
        return slurm.run("sbatch", "--hold", "--parsable", *shlex.split(flags), "--wrap=true", user="mail", check=False)

    def install(script):
        path = slurm.folder / "job_submit.lua"
        later = path.stat().st_mtime + 60  # Slurm notices a new script by its time, in whole seconds.
        path.write_text(script)
        os.utime(path, (later, later))

    with slurm.reaching(server.port) as proxy:
        script = server.command("manifests", "slurm", "--url", proxy.url).stdout
        # A busy test machine may be slower than the hook's patience, which is tried last.
        install(script.replace('TIMEOUT_SECONDS = "0.45"', 'TIMEOUT_SECONDS = "9"'))
        refused = sbatch("-p accel --gres=gpu:t4:1 -c 8 -t 30")
        assert refused.returncode
        assert "Policy per-gpu" in refused.stderr
        assert check(client, "-p accel --gres=gpu:t4:1 -c 8 -t 30")["verdict"] == "refused"
        passed = sbatch(refused.stderr.split("This would pass: ")[1].splitlines()[0])
        assert passed.returncode == 0
        job = f"JobId={passed.stdout.strip()}"
        assert slurm.run("scontrol", "update", job, "MinCPUsNode=12", user="mail", check=False).returncode
        slurm.run("scontrol", "update", job, "TimeLimit=10", user="mail")
        sbatch(f"-C {shlex.quote(json.dumps(f'$(touch {planted})'))}")
        assert not planted.exists()
        policy = ok(client.get("policies/per-gpu/"))
        ok(client.put("policies/per-gpu/", json=policy | {"mode": "warn"}))
        warned = sbatch("-p accel -G 1 -c 8")
        assert (warned.returncode, "Warning" in warned.stderr) == (0, True)
        client.delete("policies/per-gpu/").raise_for_status()
        proxy.cut()
        install(script)
        for _ in range(2):
            assert sbatch("-p accel -G 1 -c 8").returncode == 0
    (failure,) = re.findall("Headroom did not answer.*", (slurm.folder / "slurmctld.log").read_text())
    assert "timed out" in failure
    assert client.post("slurm/job-submit/").status_code in (401, 403)


def record(slurm, monkeypatch):
    with monkeypatch.context() as patch:
        for name, value in slurm.login_node("mail").items():
            patch.setenv(name, value)
        results = {key: slurm_agent.run(each, cluster="campus", since=600, until=0) for key, each in COMMANDS.items()}
    outputs = {key: result["output"] for key, result in results.items()}
    kept = (
        "AccountingStorageEnforce",
        "AccountingStorageT",
        "Cluster",
        "Def",
        "MaxMem",
        "Private",
        "Select",
        "SLURM_V",
    )
    outputs["config"] = "".join(line for line in outputs["config"].splitlines(True) if line.startswith(kept))
    outputs["nodes"] = re.sub(r"OS=.*? (?=RealMemory)", "OS=Linux 6.1.0 #1 SMP  ", outputs["nodes"])
    release = slurm.run("sinfo", "--version").stdout.split()[1][:5]
    (RECORDED / f"{release}.json").write_text(json.dumps(outputs, indent=1) + "\n")

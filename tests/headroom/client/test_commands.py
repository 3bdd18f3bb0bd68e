import json
import shlex
import socket

import pytest
from click.testing import CliRunner

from headroom.cli import main
from headroom.client import wording
from headroom.client.flags import flags_of
from headroom.common import units

HOSTILE = "\x1b]0;owned\x07[bold red]x[/]\nforged\u202e\x9b2J"
RATIO = [{"id": "cpu", "constraints": [{"id": "ram", "min": 1.1, "max": 3.3}]}]


@pytest.fixture
def as_operator(lab):
    lab.env["HEADROOM_TOKEN"] = lab.server.tokens["root"]


def one_line(done, status):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr


@pytest.mark.parametrize("command", ["nodes", "check", "run"])
def test_a_client_starts_without_the_servers_libraries(lab, command):
    arguments = ["--node", lab.node, "true"] if command == "run" else []
    done = lab.headroom(command, *arguments, PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert "httpx" in imported
    assert not imported & {"django", "rest_framework", "celery", "kombu", "numpy"}


def test_nodes_shows_what_is_free(lab):
    lab.book(cpu=2.5, ram=8, gpu=1)
    head, row = lab.headroom("nodes", lab.node).stdout.splitlines()
    for column, cell in {"CPU": "5.5 of 8", "RAM (GiB)": "24 of 32", "GPU": "1 of 2"}.items():
        assert row[head.index(f"AVAILABLE {column}") :].startswith(cell)


def test_limits_shows_sizes_ratios_and_rules(lab):
    lab.policy(resources=RATIO, max_duration=7200, quotas=[{"per": "fleet", "resources": {"gpu": 1}}])
    lab.book(cpu=1, ram=2, gpu=0.5)
    _, head, row, _, title, *rules = lab.headroom("limits", lab.node).stdout.splitlines()
    cells = {
        "CPU": "up to 8",
        "RAM (GiB)": "0.002 to 26.4",
        "GPU": "up to 1",
        "RAM (GiB) PER": "1.1 to 3.3",
        "TIME": "2h",
    }
    for column, cell in cells.items():
        assert row[head.index(column) :].startswith(cell)
    assert title == f"Policy on-{lab.node}, on {lab.node}:"
    assert "  - Everybody together holds at most 1 GPU at a time. In use: 0.5 of 1." in rules
    assert any(kind["nodes"] == [lab.node] for kind in json.loads(lab.headroom("limits", "--json").stdout))
    lab.post("nodes/", name=f"{lab.node}-other", capacity={"cpu": 3})
    lab.post("nodes/", name=f"{lab.node}-twin", capacity={"cpu": 3}, labels={"gpu-model": "T4"})
    overview = lab.headroom("limits").stdout
    assert len([line for line in overview.splitlines() if " up to 3 " in f"{line} "]) == 1
    assert "1.1 to 3.3" in overview
    assert "Everybody together" not in overview
    assert "no node named nowhere" in lab.headroom("limits", "nowhere").stderr


def test_an_import_is_tried_then_saved_and_nodes_lists_every_page(lab, as_operator):
    sheet = "name;cpu;ram\n" + "".join(f"sheet-{number};1;1\n" for number in range(1001))
    (lab.folder / "nodes.csv").write_text(sheet)
    tried = lab.headroom("import", "nodes", "nodes.csv", "--dry-run").stdout
    assert "Nodes: 1,001 added (sheet-0, " in tried
    assert "nothing was saved" in tried
    assert lab.api.get("nodes/sheet-0/").status_code == 404
    assert json.loads(lab.headroom("import", "nodes", "-", "--json", input=sheet).stdout)["changes"]["nodes"]["added"]
    assert sum(node["name"].startswith("sheet-") for node in json.loads(lab.headroom("nodes", "--json").stdout)) == 1001


def test_a_bad_file_gets_its_line_and_cause(lab, as_operator):
    assert "line 2" in one_line(lab.headroom("import", "nodes", "-", input="name,cpu\na,many\n"), 2).lower()
    assert "Cannot read absent.csv" in one_line(lab.headroom("import", "nodes", "absent.csv"), 2)


def test_check_has_a_status_for_each_verdict(lab):
    fits = lab.headroom("check", "--cpu", "500m", "--ram", "512Mi", "--label", f"lab={lab.node}", "--label", "lab=b")
    assert (fits.returncode, fits.stdout) == (0, f"Fits: 0.5 CPUs, 0.5 GiB of RAM. It would start now on {lab.node}.\n")
    lab.book(cpu=8, duration=7500)
    waits = lab.headroom("check", "--cpu", 1, "--node", lab.node)
    assert waits.returncode == 3
    assert "It should start in 2h " in waits.stdout
    refused = lab.headroom("check", "--cpu", 9, "--node", lab.node, "--json")
    assert (refused.returncode, json.loads(refused.stdout)["verdict"]) == (1, "refused")


def test_every_suggestion_can_be_pasted(lab):
    lab.policy(resources=RATIO, max_duration=3600)
    refused = lab.headroom("check", "--cpu", 1, "--ram", 20, "--node", lab.node, "--duration", "1d", "--app", "a b")
    assert f"policy on-{lab.node}" in refused.stdout
    suggestions = refused.stdout.partition("Ask instead for:\n")[2].splitlines()
    assert any("--cpu 1 --ram 3.3 " in line and "--app 'a b' --duration 1h" in line for line in suggestions)
    assert [lab.headroom("check", *shlex.split(line, comments=True)).returncode for line in suggestions] == [0, 0, 0]


def test_a_job_is_submitted_once_listed_extended_and_finished(lab):
    submit = ("submit", "--gpu", 1, "--node", lab.node, "--duration", "90m", "--name", "fold", "--key", lab.node)
    job = json.loads(lab.headroom(*submit, "--json").stdout)
    assert (job["user"], job["duration"]) == ("ann", 5400)
    assert lab.headroom(*submit).stdout.startswith(f"Job {job['id']} runs on {lab.node}, card 0: 1 CPU, 1 GPU")
    assert "for 2h." in lab.headroom("extend", job["id"], "+30m").stdout
    _, row = lab.headroom("jobs", "--node", lab.node).stdout.splitlines()
    assert row.split()[:4] == [str(job["id"]), "ann", "running", lab.node]
    assert row.endswith("of 2h  fold")
    assert lab.headroom("finish", job["id"]).stdout == f"Job {job['id']} is finished. Finished by ann.\n"
    assert lab.headroom("jobs", "--node", lab.node).stdout == "No jobs.\n"
    assert "Its duration was set to 2 hours by ann." in lab.headroom("jobs", job["id"]).stdout
    assert "cannot be extended" in one_line(lab.headroom("extend", job["id"], "3h"), 1)


def test_a_full_node_queues_a_job_unless_told_not_to(lab):
    others = lab.book(cpu=8)
    assert lab.headroom("submit", "--node", lab.node, "--no-queue").returncode == 3
    assert lab.headroom("submit", "--node", lab.node, "--cpu", 9).returncode == 1
    queued = lab.headroom("submit", "--node", lab.node)
    assert (queued.returncode, "waits at position" in queued.stdout) == (0, True)
    own = lab.newest()
    done = lab.headroom("cancel", others["id"], own["id"])
    assert (done.returncode, "Only its owner" in done.stderr) == (77, True)
    assert [lab.job(job["id"])["state"] for job in (others, own)] == ["running", "cancelled"]


def test_an_operator_submits_for_another_user(lab, as_operator):
    assert json.loads(lab.headroom("submit", "--node", lab.node, "--user", "cat", "--json").stdout)["user"] == "cat"


def test_other_peoples_text_stays_text(lab):
    lab.book(cpu=1, name=HOSTILE)
    assert lab.api.patch(f"nodes/{lab.node}/", json={"labels": {"note": "[red]\u202e:smile:"}}).is_success
    jobs, nodes = lab.headroom("jobs", "--node", lab.node).stdout, lab.headroom("nodes", lab.node).stdout
    assert jobs.splitlines()[1].endswith(r"\x1b]0;owned\x07[bold red]x[/]\nforged\u202e\x9b2J")
    assert nodes.endswith("note=[red]\\u202e:smile:\n")
    as_json = lab.headroom("jobs", "--node", lab.node, "--json").stdout
    assert as_json.isascii()
    assert json.loads(as_json)[0]["name"] == HOSTILE


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["check", "--ram", "500m"], "--ram: “m” means thousandths"),
        (["check", "--gpu", "1.5"], "gpu: Ask for whole cards"),
        (["submit", "--cpu", "1", "--resource", "cpu=2"], "given twice"),
        (["check", "--resource", "fpgaa=1"], "No node has a resource named"),
        (["check", "--tier", "low"], "Choose from: batch, mid, prod."),
        (["check", "--label", "rack"], "Write KEY=VALUE"),
        (["check", "--name", "\udcff"], "not valid text"),
        (["nodes", "../jobs"], "There is no node named ../jobs."),
        (["cancel", "99999"], "There is no job 99999."),
    ],
)
def test_bad_input_gets_one_line(lab, arguments, cause):
    assert cause in one_line(lab.headroom(*arguments), 2)


def test_a_wrong_address_or_token_gets_one_line(lab):
    assert "does not accept HEADROOM_TOKEN" in one_line(lab.headroom("jobs", HEADROOM_TOKEN="hr_wrong"), 77)
    assert "needs a token" in one_line(lab.headroom("nodes", HEADROOM_TOKEN=""), 77)
    assert "Set HEADROOM_URL" in one_line(lab.headroom("nodes", HEADROOM_URL=""), 2)
    assert "Try http://" in one_line(lab.headroom("nodes", HEADROOM_URL=lab.server.url.replace("http", "https")), 69)
    assert "SSL_CERT_FILE" in one_line(lab.headroom("nodes", SSL_CERT_FILE="absent.pem"), 2)
    assert "ALL_PROXY" in one_line(lab.headroom("nodes", ALL_PROXY=lab.server.url.replace("http", "ftp")), 2)
    assert "not as Headroom does" in one_line(lab.headroom("nodes", HEADROOM_URL=f"{lab.server.url}/jobs"), 69)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        done = lab.headroom("nodes", HEADROOM_URL=f"http://me:secret@{address}")
    assert one_line(done, 69) == f"headroom: Cannot reach http://{address}: Connection refused.\n"


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["chek"], {}, "Did you mean 'check'?"),
        (["jobs", "--state", "waiting"], {}, "'queued'"),
        (["jobs", "first"], {}, "not a valid job id"),
        (["jobs"], {"HEADROOM_URL": "localhost:8000"}, "must start with http://"),
        (["jobs"], {"HEADROOM_URL": "http://localhost", "HEADROOM_TOKEN": "Bearer hr_a"}, "holds a space"),
    ],
)
def test_a_slip_is_answered_with_what_would_do(arguments, env, words):
    done = CliRunner().invoke(main, arguments, env=env)
    assert (done.exit_code, words in done.stderr) == (2, True), done.stderr


def test_a_refusal_says_nothing_twice():
    reason = {"message": "6 nodes have at most 4 GPUs.", "policy": None, "nodes": 6}
    same = [{"kind": kind, "resources": {"cpu": 1}, "duration": 129600} for kind in ("enlarged", "trimmed")]
    reply = {"reasons": [reason], "warnings": [], "suggestions": same}
    assert wording.reasons_and_suggestions(reply, {})[::2] == [
        "  - 6 nodes have at most 4 GPUs.",
        "  --cpu 1 --duration 1d12h  # enlarged",
    ]
    assert len(wording.reasons_and_suggestions(reply, {})) == 3


def test_jobs_shows_an_exit_status_and_a_command_that_is_held_back(lab):
    failed = lab.post(f"jobs/{lab.book(gpu=2)['id']}/finish/", exit_status=3)
    held = lab.post(f"jobs/{lab.book(gpu=2)['id']}/heartbeat/", held_back_by=[failed["id"]])
    head, first, second = lab.headroom("jobs", "--all", "--node", lab.node).stdout.splitlines()
    assert first.endswith(f"held back by job {failed['id']}")
    assert second[head.index("EXIT") :] == "3"
    told = lab.headroom("jobs", failed["id"], held["id"]).stdout
    assert "Its exit status was 3." in told
    assert f"Job {held['id']} is held back on {lab.node}" in told


def test_a_rough_span_has_the_two_largest_units():
    spans = {-3: "0s", 59: "59s", 61: "1m 1s", 3659: "1h", 7500: "2h 5m", 86500: "1d", 90061: "1d 1h"}
    assert {seconds: wording.rough_span(seconds) for seconds in spans} == spans


@pytest.mark.parametrize("size", [1, 2**30 + 1, 3543348019, 10**15 + 1])
def test_a_printed_size_is_exact_to_the_byte(size):
    assert units.parse("ram", flags_of({"resources": {"ram": f"{size}B"}}).removeprefix("--ram ")) == size


@pytest.mark.slow
def test_a_sweep_is_cancelled_without_starting_its_waiting_jobs_or_touching_anybody_elses(lab, as_operator):
    def book(user, name):
        return lab.post("jobs/", resources={"cpu": 4, "ram": 1}, node=lab.node, user=user, name=name)["id"]

    pattern = f"{lab.node}-*"
    others, running, waiting = (
        book("bob", f"{lab.node}-0"),
        book("root", f"{lab.node}-1"),
        book("root", f"{lab.node}-2"),
    )
    spared = book("root", "notebook")
    for mistake in ([], ["--user", "bob"], [running, "--all"], [running, "--dry-run"], ["--all", "--user", ""]):
        one_line(lab.headroom("cancel", *mistake), 2)
    assert lab.headroom("cancel", "--name", "").stdout == "No running or waiting job matches.\n"
    selected = lab.headroom("cancel", "--name", pattern, "--state", "running", "--dry-run", "--json")
    assert [job["id"] for job in json.loads(selected.stdout)] == [running]
    assert lab.headroom("cancel", "--name", pattern).returncode == 0
    states = [lab.job(number)["state"] for number in (others, running, waiting, spared)]
    assert (states, lab.job(waiting)["started_at"]) == (["running", "cancelled", "cancelled", "running"], None)
    assert lab.headroom("cancel", "--all").returncode == 0
    assert [lab.job(number)["state"] for number in (others, spared)] == ["running", "cancelled"]

"""What the server makes of replies that were recorded from a real Slurm."""

import gzip
import re
from datetime import UTC, datetime

import pytest
from rest_framework.test import APIClient

from headroom.accounts.models import User
from headroom.accounts.tokens import issue_token
from headroom.common.slurm import ACCOUNTING, COMMANDS, FIELD_END
from integrations.slurm import formats, store
from integrations.slurm.reader import rows
from integrations.slurm.simulation import printed
from jobs import audit
from tests.support.api_driver import ok
from tests.support.pages import client_as
from tests.support.slurm_replies import push, recorded


@pytest.fixture
def outputs(request, time_machine):
    """A recorded round, a minute after its last job was submitted."""
    replies = recorded(getattr(request, "param", "22.05"))
    last = max(int(row["SubmitTime"]) for row in rows("jobs", replies["jobs"]))
    time_machine.move_to(datetime.fromtimestamp(last + 60, UTC), tick=False)
    store._parsed.clear()  # It tells reports apart by their time, which is the same in all these tests.
    return replies


def listed(api, what, key="name", **query):
    return {each[key]: each for each in ok(api.get(f"/api/v1/{what}/", query))["results"]}


def changed(outputs, command, change):
    """The outputs with each row of one table replaced by what `change` returns, or dropped for None."""
    return outputs | {command: printed(command, filter(None, map(change, rows(command, outputs[command]))))}


def refusing(api, user, node, *, duration=60, app="", **amounts):
    request = {"user": user, "node": node, "app": app, "duration": duration, "resources": {"ram": 1} | amounts}
    answer = ok(api.post("/api/v1/check/", request, "json"))
    return sorted({reason["policy"] for reason in answer["reasons"] if reason["policy"]})


def page(path):
    return " ".join(client_as("root", "operator").get(path).content.decode().split())


@pytest.mark.slow
@pytest.mark.parametrize("outputs", ["22.05", "24.11"], indirect=True)
def test_each_release_gives_the_same_fleet_and_a_repeat_changes_nothing(api, outputs):
    receipt = ok(push(api, outputs))
    assert (receipt["problems"], receipt["recorded"]["nodes"], receipt["recorded"]["jobs"]) == ([], 3, 8)
    nodes = listed(api, "nodes")
    assert nodes["c2"]["labels"] == {
        "slurm-cluster": "campus",
        "partition": "main",
        **dict.fromkeys(("partition.main", "partition.debug", "feature.ib"), "true"),
    }
    assert nodes["g1"]["allocated"] == {"cpu": 4, "ram": 16, "gpu": 1}
    jobs = listed(api, "jobs")
    assert {name for name, job in jobs.items() if job["reasons"] and job["reasons"][0]["lasting"]} == {"big", "long"}
    assert (jobs["train"]["app"], jobs["train"]["duration"], jobs["bad"]["exit_status"]) == ("accel/normal", 5400, 3)
    policies = listed(api, "policies")
    ok(push(api, outputs))
    assert (listed(api, "jobs"), listed(api, "policies")) == (jobs, policies)
    assert not audit.find_mismatches()
    for path in ("/", "/nodes/g1/", "/limits/", "/jobs/", f"/jobs/{jobs['big']['id']}/", "/usage/", "/slurm/campus/"):
        assert client_as("mail", "submitter").get(path).status_code == 200


def test_the_allocated_cards_are_of_the_models_that_slurm_names(api, outputs):
    def allocated():
        return [card["model"] for card in ok(api.get("/api/v1/nodes/g1/"))["cards"] if card["allocated"]]

    ok(push(api, outputs))
    assert allocated() == ["a100"]
    used = "GresUsed=gpu:a100:0(IDX:N/A),gpu:t4:1(IDX:2)"
    ok(push(api, outputs | {"nodes": re.sub(r"GresUsed=gpu:a100\S+", used, outputs["nodes"])}))
    assert allocated() == ["t4"]


def test_limits_bind_in_slurms_order_of_precedence(api, outputs):
    ok(push(api, outputs))
    assert refusing(api, "proxy", "c2", cpu=8) == []  # The QOS allows 24 CPUs, and comes before the user's 4.
    assert refusing(api, "proxy", "c2", cpu=8, app="main/short") == ["campus:user:proxy"]
    assert refusing(api, "news", "g1", cpu=18) == ["campus:qos:cards"]
    assert refusing(api, "news", "c2", cpu=1, duration=3600) == []
    assert refusing(api, "news", "c2", cpu=1, duration=3600, app="debug/normal") == ["campus:partition:debug"]
    assert refusing(api, "news", "c2", cpu=1, duration=60 * 3600) == ["campus:account:physics"]
    assert refusing(api, "proxy", "c2", cpu=1, duration=60 * 3600) == []
    assert refusing(api, "mail", "g1", cpu=1, gpu=3) == ["campus:qos:cards"]  # This user's running job holds one of 3.

    ok(push(api, changed(outputs, "qos", lambda row: row | {"Flags": "OverPartQOS" * (row["Name"] == "normal")})))
    assert refusing(api, "news", "g1", cpu=18) == []


@pytest.mark.slow
def test_what_no_rule_expresses_is_listed(api, outputs):
    ok(push(api, outputs | {"partitions": outputs["partitions"].replace("AllowAccounts=ALL", "AllowAccounts=arts", 1)}))
    text = page("/slurm/campus/")
    for words in ("1 a100 GPU at a time (MaxTRESPerUser)", "900,000 cpu minutes (GrpTRESMins)", "AllowAccounts=arts"):
        assert words in text
    assert "Partition main has DefaultTime=01:00:00" in text
    assert "4 of its limits</a>" in page("/limits/")


@pytest.mark.slow
def test_a_job_without_a_time_limit_is_not_promised_the_longest(api, outputs):
    ok(push(api, outputs))
    asks = ({"node": "c2", "resources": {"cpu": 1}} | stated for stated in ({}, {"duration": 7200}))
    assert [ok(api.post("/api/v1/check/", ask))["duration"] for ask in asks] == [None, 7200]
    limits = page("/limits/?node=c2")
    assert "partition main, where a job without --time gets 1 hour (DefaultTime)" in limits
    assert "Also for a job that states none" not in limits
    assert "3 days</dd>" not in page("/will-it-run/?node=c2&cpu=1")
    assert "2 hours</dd>" in page("/will-it-run/?node=c2&cpu=1&duration=2h")


@pytest.mark.slow
@pytest.mark.parametrize("failing", [["jobs"], ["nodes"], ["node_texts"], ACCOUNTING, COMMANDS])
def test_a_failed_command_keeps_the_last_state_and_says_so(api, outputs, failing):
    def state():
        capacities = {name: node["allocated"] for name, node in listed(api, "nodes").items()}
        return capacities, listed(api, "policies"), [job["state"] for job in listed(api, "jobs", "id").values()]

    ok(push(api, outputs))
    before = state()
    receipt = ok(push(api, outputs, errors=dict.fromkeys(failing, "It gave no answer in 20 s.")))
    assert (state(), receipt["failed"]) == (before, list(failing))
    assert "are as last read" in page("/jobs/")
    assert ok(push(api, outputs))["problems"] == []


@pytest.mark.parametrize("command", ["jobs", "nodes", "qos", "associations"])
def test_output_that_is_cut_short_counts_as_a_failure(api, outputs, command):
    ok(push(api, outputs))
    text = outputs[command]
    cut = text.index("CPUTot", text.rindex("NodeName=g1")) if command == "nodes" else text.rindex(FIELD_END)
    assert ok(push(api, outputs | {command: text[:cut]}))["failed"] == [command]
    assert (len(listed(api, "nodes")), listed(api, "jobs")["train"]["state"]) == (3, "running")


@pytest.mark.slow
def test_hidden_jobs_stay_while_the_agents_own_end(api, outputs):
    ok(push(api, outputs))
    private = changed(outputs, "jobs", lambda row: row if row["UserName"] == "mail" and row["Name"] != "big" else None)
    private["config"] = re.sub(r"PrivateData.*", "PrivateData = jobs", outputs["config"])
    assert "PrivateData hides" in ok(push(api, private))["problems"][0]
    assert listed(api, "jobs")["big"]["state"] == "cancelled"
    assert {job["user"] for job in listed(api, "jobs", "id", state="running").values()} == {"mail", "news", "proxy"}
    assert ok(push(api, outputs | {"config": private["config"]}, user="root"))["problems"] == []


def test_a_cluster_without_accounting_still_has_its_partitions_limits(api, outputs):
    config = re.sub(r"AccountingStorageEnforce.*", "", outputs["config"].replace("/slurmdbd", "/none"))
    (problem,) = ok(push(api, outputs | {"config": config}, errors=dict.fromkeys(ACCOUNTING, "Disabled.")))["problems"]
    assert "keeps no accounting" in problem
    assert list(listed(api, "policies")) == [f"campus:partition:{name}" for name in ("accel", "debug", "main")]
    assert listed(api, "jobs")["bad"]["state"] == "finished"


def test_accounting_is_read_from_where_it_left_off(api, outputs, time_machine):
    def window():
        return ok(api.get("/api/v1/slurm/report/?cluster=campus"))["accounting"]

    assert window() == {"since": 7 * 86400 + 600, "until": 0}
    ok(push(api, outputs))
    time_machine.shift(86400)
    assert window() == {"since": 86400 + 600, "until": 0}
    ok(push(api, outputs, errors={"ended_jobs": "It gave no answer."}))
    assert window() == {"since": 86400 + 600, "until": 86400 - 3600}


@pytest.mark.slow
def test_clusters_with_equal_names_inside_stand_side_by_side(api, outputs, time_machine):
    for cluster in ("campus", "other", "campus", "other"):
        ok(push(api, outputs, cluster=cluster))
    assert list(listed(api, "nodes")) == ["c1", "c2", "g1", "other:c1", "other:c2", "other:g1"]
    assert listed(api, "jobs", origin="slurm:other")["train"]["node"] == "other:g1"
    assert refusing(api, "mail", "other:g1", cpu=1, gpu=2) == []  # The first cluster's card does not count here.

    operator = client_as("root", "operator")
    operator.post("/slurm/campus/remove/")
    assert len(listed(api, "nodes")) == 6
    time_machine.shift(200)
    assert "Its agent last reported" in page("/")
    operator.post("/slurm/campus/remove/")
    ok(push(api, outputs, cluster="other"))
    assert list(listed(api, "nodes")) == ["other:c1", "other:c2", "other:g1"]
    assert {policy["origin"] for policy in listed(api, "policies").values()} == {"slurm:other"}
    assert not listed(api, "jobs", origin="slurm:campus", state="running")


def test_a_measured_node_joins_and_any_other_is_left_alone(api, outputs):
    for node in ({"name": "g1", "sources": [{"kind": "agent"}], "labels": {"rack": "4"}}, {"name": "c2"}):
        assert api.post("/api/v1/nodes/", node | {"capacity": {"cpu": 32}}, "json").status_code == 201
    ok(push(api, outputs))
    sample = {"at": datetime.now(UTC).isoformat(), "used": {"cpu": 3}}
    assert api.post("/api/v1/nodes/g1/samples/", [sample], "json").status_code < 300
    ok(push(api, outputs))
    nodes = listed(api, "nodes")
    assert {name for name, node in nodes.items() if node["mirrored"]} == {"c1", "campus:c2", "g1"}
    assert (nodes["g1"]["used"], nodes["g1"]["allocated"]["cpu"], nodes["g1"]["labels"]["rack"]) == ({"cpu": 3}, 4, "4")

    ok(push(api, changed(outputs, "node_texts", lambda row: row if row["NodeList"] != "g1" else None)))
    nodes = listed(api, "nodes")
    assert (list(nodes), nodes["g1"]["sources"]) == (["c1", "c2", "campus:c2", "g1"], [{"kind": "agent"}])


@pytest.mark.slow
def test_a_clusters_token_writes_that_cluster_and_nothing_else(api_as, outputs):
    user = User.objects.create(username="login", role="agent")
    secret = issue_token(user=user, role="agent", cluster="Campus")
    agent = APIClient(headers={"Authorization": f"Bearer {secret}"})
    assert push(agent, outputs).status_code == 200
    refused = [push(agent, outputs, cluster="other"), agent.get("/api/v1/jobs/"), agent.get("/api/v1/nodes/g1/")]
    refused += [
        agent.post(f"/api/v1/{path}/", {}, "json") for path in ("nodes", "nodes/g1/samples", "policies", "jobs")
    ]
    refused += [push(api_as("kim"), outputs), push(api_as("node", "agent", "campus"), outputs)]
    assert {reply.status_code for reply in refused} == {403}


@pytest.mark.parametrize(
    "body", [b"", b"{}", gzip.compress(b"[]", mtime=0), gzip.compress(b'{"user": "a", "commands": {}}', mtime=0)]
)
def test_a_body_that_is_no_report_is_refused(api, body):
    assert api.post("/api/v1/slurm/report/?cluster=a", body, content_type="application/gzip").status_code == 400


def test_slurms_short_forms_are_read():
    assert formats.hosts("gpu[08-10,12],r[1-2]n1") == ("gpu08", "gpu09", "gpu10", "gpu12", "r1n1", "r2n1")
    assert formats.tres("cpu=2K,mem=1.50G,gres/gpu:a100=2") == {"cpu": 2048, "mem": 1536, "gres/gpu:a100": 2}
    assert formats.gres("gpu:4(S:0-1),shard:8", "gpu:(null):2(IDX:0,3)") == (("gpu", "", 4, 2), ("shard", "", 8, 0))
    assert [formats.seconds(text) for text in ("5:00", "1-02:00:00", "UNLIMITED")] == [300, 93600, None]
    assert formats.task_count("1-9:2,20%4") == 6
    with pytest.raises(formats.UnreadableOutput):
        formats.hosts("n[1-999999999]")


@pytest.mark.slow
def test_strangers_learn_no_name_from_reasons_errors_or_checks(api, outputs, settings):
    settings.PUBLIC_READ = True
    outputs["nodes"] = re.sub(r"State=\S+", "State=DOWN", outputs["nodes"])
    outputs["partitions"] = outputs["partitions"].replace("AllowGroups=ALL", "AllowGroups=staff-of-kim")
    ok(push(api, changed(outputs, "node_texts", lambda row: row | {"Reason": "kim"}), errors={"jobs": "kim may not"}))
    for path in ("/nodes/g1/", "/api/v1/nodes/g1/", "/will-it-run/sbatch/?sbatch=-c+1"):
        assert "kim" in (api if path.startswith("/api/") else client_as("mail", "viewer")).get(path).text
        assert not re.search(r"\b(kim|mail|news|physics)\b", APIClient().get(path).text)


def test_the_pages_offer_nothing_that_the_cluster_would_ignore_or_undo(api, outputs):
    ok(push(api, outputs))
    operator = client_as("root", "operator")
    node = operator.get("/nodes/g1/").text
    assert "campus:qos:cards" in node
    assert "state-form" not in node and "?q=campus" not in node
    assert "headroom submit" not in operator.get("/will-it-run/?cpu=1&duration=10m").text

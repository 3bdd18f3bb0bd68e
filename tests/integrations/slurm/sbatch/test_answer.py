import pytest
from django.utils import timezone

from integrations.slurm import simulation
from integrations.slurm.sbatch.hook import review
from tests.support.api_driver import ok
from tests.support.slurm_replies import push, recorded


def check(api, flags, user="mail"):
    return ok(api.post("/api/v1/check/", {"sbatch": flags, "user": user}, "json"))


def test_a_fleet_without_slurm_shows_no_form_and_says_why_it_cannot_check(api, admin):
    reply = api.post("/api/v1/check/", {"sbatch": "-c 4"}, format="json")
    assert reply.status_code == 400
    assert "No Slurm cluster is mirrored" in reply.content.decode()
    assert b"sbatch" not in admin.get("/will-it-run/").content
    assert admin.get("/will-it-run/sbatch/").status_code == 404


def test_the_page_answers_a_pasted_script_and_keeps_its_text_as_text(api, admin):
    assert push(api, recorded()).status_code == 200
    assert b'id="sbatch-form"' in admin.get("/will-it-run/").content
    script = "#!/bin/sh\r\n#SBATCH -p accel -G 1 -c 20 -t 30 -J '<b>'\r\n"
    page = admin.post("/will-it-run/sbatch/", {"sbatch": script, "user": "mail"}).content.decode()
    assert "never start" in page
    assert "#SBATCH --cpus-per-task=16" in page
    assert "<b>" not in page
    assert "Windows" not in page


def test_own_policies_refuse_only_while_the_cluster_asks_headroom(api):
    def outcome():
        answer = check(api, "-p debug -c 2 -t 9")
        return answer["verdict"], " ".join(warning["message"] for warning in answer["warnings"])

    outputs = recorded()
    ok(push(api, outputs | {"config": outputs["config"] + "JobSubmitPlugins = lua\n"}))
    ok(api.post("/api/v1/policies/", {"name": "own", "resources": [{"id": "cpu", "max": 1}]}, "json"), 201)
    verdict, warnings = outcome()
    assert verdict == "fits"
    assert "Slurm does not enforce this" in warnings and "JobSubmitPlugins (lua) may change" in warnings
    review({"cluster": "campus", "user": "mail"}, timezone.now())
    verdict, warnings = outcome()
    assert (verdict, "JobSubmitPlugins" in warnings) == ("refused", False)
    ok(push(api, outputs))
    assert outcome()[0] == "fits"


def test_the_demos_cluster_answers(api):
    simulation.advance(now=timezone.now())
    asked = (("-c 4", "data-1"), ("-p gpu -G 2", "vision-1"), ("-n 128", "speech-1"))
    assert [check(api, *each)["verdict"] for each in asked] == ["fits", "waits", "refused"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "verdict", "named"),
    [
        ("-w c2 -c 16", "waits", "CPUs free"),
        ("-p debug -t 45", "refused", "MaxTime"),
        ("-p accel -G 1", "refused", "Without --time"),
        ("--qos=cards", "refused", "may not use QOS cards"),
        ("-p accel --gres=gpu:a100:2", "refused", "MaxTRESPerUser"),
        ("-p nowhere --mem=1G --mem-per-cpu=1G", "refused", "no partition"),
        ("-C ib&slow", "refused", "“slow”"),
        ("--licenses=matlab", "fits", "--licenses"),
    ],
)
def test_the_cause_is_named_and_no_suggestion_is_refused(api, flags, verdict, named):
    ok(push(api, recorded()))
    answer = check(api, flags)
    assert answer["verdict"] == verdict
    assert any(named in reason["message"] for reason in answer["reasons"] + answer["warnings"])
    assert bool(answer["suggestions"]) == (verdict == "refused")
    assert all(check(api, other["sbatch"])["verdict"] != "refused" for other in answer["suggestions"])


@pytest.mark.parametrize(
    ("reason", "ahead"), [("Priority", True), ("JobHeldUser", False), ("BeginTime", False), ("Dependency", False)]
)
def test_only_jobs_that_wait_for_room_are_said_to_be_ahead(api, reason, ahead):
    replies = recorded()
    ok(push(api, replies | {"jobs": replies["jobs"].replace("QOSMaxGRESPerUser", reason)}))
    warnings = [warning["message"] for warning in check(api, "-p accel -c 2 -t 30", "news")["warnings"]]
    assert ("Partition accel has 1 job waiting for room, which may get it first." in warnings) is ahead


@pytest.mark.parametrize("path", ["/", "/jobs/"])
def test_booking_is_offered_only_once_there_is_a_node_that_is_not_mirrored(api, admin, path):
    ok(push(api, recorded()))
    assert b"Book resources" not in admin.get(path).content
    ok(api.post("/api/v1/nodes/", {"name": "own", "capacity": {"cpu": 4}}, "json"), 201)
    assert b"Book resources" in admin.get(path).content

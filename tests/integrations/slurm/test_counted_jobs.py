"""A job counts once, whatever time zone or kind of id a file of sacct's gave it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from integrations.slurm import store
from integrations.slurm.simulation import printed
from jobs.metering import usage
from jobs.models import Job
from tests.support.api_driver import ok
from tests.support.imports import noted
from tests.support.slurm_replies import push, recorded

pytestmark = pytest.mark.slow
MORNING = datetime(2025, 3, 14, 8, tzinfo=UTC)
# As in Slurm, the last task of an array has the array's own number as its raw id.
RUNS = [("3", "3", 0), ("4_1", "5", 1), ("4_2", "6", 1), ("4_3", "4", 2)]


@pytest.fixture(autouse=True)
def two_days_later(time_machine):
    time_machine.move_to(MORNING + timedelta(2), tick=False)
    store._parsed.clear()


def row(job_id, raw_id, start, submit=0, user="mail", hours=1):
    """A job that has one CPU. Its times are in hours after the morning."""
    times = {"Submit": submit, "Start": start, "End": start + hours}
    fields = {"JobID": job_id, "JobIDRaw": raw_id, "User": user, "AllocTRES": "cpu=1", "NodeList": "c1"}
    return fields | {"State": "COMPLETED"} | {name: MORNING + timedelta(hours=at) for name, at in times.items()}


def file(id_column, runs=RUNS):
    """The output of sacct on a machine in UTC."""
    columns = (id_column, "User", "Submit", "Start", "End", "AllocTRES")
    lines = [columns, *([str(row(*run)[column]).removesuffix("+00:00") for column in columns] for run in runs)]
    return "\n".join(map("|".join, lines))


def mirror(api, runs=RUNS, queue=()):
    def as_pushed(fields):
        times = {name: int(fields[name].timestamp()) for name in ("Submit", "Start", "End")}
        return fields | times | {"ExitCode": "0:0"}

    ended = printed("ended_jobs", [as_pushed(row(*run)) for run in runs])
    assert ok(push(api, recorded() | {"jobs": printed("jobs", queue), "ended_jobs": ended}))["failed"] == []


def counted():
    """The number of jobs, and their CPU hours."""
    rows = usage.usage(start=None, end=None, now=timezone.now())
    return Job.objects.count(), sum(each.allocated_hours for each in rows if each.resource == "cpu")


@pytest.mark.parametrize(
    ("id_column", "options"),
    [
        ("JobID", {"time_zone": "Asia/Kathmandu"}),
        ("JobID", {"time_zone": "America/Denver", "cluster": "campus"}),
        ("JobIDRaw", {"time_zone": "UTC"}),
        ("JobIDRaw", {"time_zone": "Europe/Paris"}),
    ],
)
def test_a_mirror_does_not_count_again_what_was_imported(api, send, id_column, options):
    send("jobs", file(id_column), **options)
    mirror(api)
    assert counted() == (4, 4)
    mirror(api, RUNS[-1:])  # The next round overlaps the last.
    assert counted() == (4, 4)
    assert send("jobs", file("JobID"), time_zone="UTC")["changes"]["jobs"]["added"] == 0


def test_an_array_alone_shows_the_zone_in_which_its_raw_ids_were_read(api, send):
    send("jobs", file("JobIDRaw", RUNS[1:]), time_zone="Europe/Paris")
    mirror(api, RUNS[1:])
    assert counted() == (3, 3)


def test_a_mirror_still_brings_the_jobs_that_only_resemble_imported_ones(api, send):
    send("jobs", file("JobIDRaw"), time_zone="Europe/Paris")
    later_task, next_day, other_user = ("4_4", "7", 3), ("9_1", "10", 25, 24), ("11_1", "11", 1, 0, "news")
    requeued = ("3", "3", 2.1, 1.1)
    mirror(api, [*RUNS, later_task, next_day, other_user, requeued])
    assert counted() == (8, 8)


def test_a_file_in_the_wrong_zone_is_refused_if_any_of_its_jobs_is_mirrored(api, refusal):
    mirror(api, RUNS[1:2])
    assert re.search("4_1 .* 1 hour later.* time zone", refusal("jobs", file("JobID"), time_zone="Europe/Paris"))


def test_a_file_in_the_wrong_zone_is_refused_while_the_mirror_has_its_job_as_running(api, refusal):
    running = {"ArrayJobID": 3, "UserName": "mail", "State": "RUNNING", "NodeList": "c1", "tres-alloc": "cpu=1"}
    at = int(MORNING.timestamp())
    mirror(api, [], [running | {"SubmitTime": at, "StartTime": at, "exit_code": 0}])
    assert "time zone" in refusal("jobs", file("JobID"), time_zone="Europe/Paris")


@pytest.mark.parametrize(("first", "second"), [("JobID", "JobIDRaw"), ("JobIDRaw", "JobID")])
def test_the_tasks_of_an_array_are_imported_once_under_either_id(send, first, second):
    send("jobs", file(first), time_zone="UTC")
    reply = send("jobs", file(second, [*RUNS, ("8", "8", 5)]), time_zone="UTC")
    assert noted(reply, "left out", "stored already")
    assert counted() == (5, 5)

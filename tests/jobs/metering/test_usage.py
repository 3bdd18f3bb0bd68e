import csv
import io
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone

from headroom.accounts.users import save_user
from headroom.core.rest.spreadsheets import csv_response
from jobs.metering.settling import BATCH
from jobs.metering.usage import expire_jobs, settle
from jobs.models import Job, JobUse, UsageTotal
from tests.support.metering import add_job, add_node, ago, end_job, push

HOUR, DAY = 3600, 86400
pytestmark = [pytest.mark.usefixtures("clock"), pytest.mark.django_db]


def hours(api, since=None, until=None, by="user"):
    period = {key: ago(age).isoformat() for key, age in (("from", since), ("to", until)) if age is not None}
    return {
        (row[by], row["resource"]): pytest.approx((row["allocated_hours"], row["used_hours"]), abs=1e-6)
        for row in api.get("/api/v1/usage/", period | {"by": by}).json()
    }


def tidy():
    settle(now=timezone.now())
    expire_jobs(now=timezone.now())


def test_a_running_job_counts_until_now_and_what_was_never_measured_is_null(api):
    job = add_job(add_node(cpu=8, ram=8, gpu=1), started=2 * HOUR, cpu=4, ram=2, gpu=1, slots=[0])
    for age, cpu in ((2 * HOUR - 60, 4), (2 * HOUR - 240, 0)):
        push(api, at=ago(age), jobs={job.pk: {"cpu": cpu}}, cards=[{"index": 0, "util": 0}])
    assert hours(api) == {("ann", "cpu"): (8, 2), ("ann", "ram"): (4, None), ("ann", "gpu"): (2, 0)}


def test_jobs_that_were_not_measured_do_not_lower_the_share_that_was_used(api):
    node = add_node(cpu=8)
    push(api, jobs={add_job(node, started=HOUR, cpu=2).pk: {"cpu": 1}})
    add_job(node, started=HOUR, cpu=6)
    (row,) = api.get("/api/v1/usage/").json()
    assert row == {"user": "ann", "resource": "cpu", "allocated_hours": 8, "measured_hours": 2, "used_hours": 1}


@pytest.mark.parametrize(
    "since, until, expected",
    [(None, None, 71), (60 * HOUR, 0, 59), (50 * HOUR, 3 * HOUR, 47), (5 * HOUR, 4 * HOUR, 1), (2 * HOUR, -DAY, 1)],
)
def test_any_period_gives_the_same_hours_before_and_after_a_job_joins_the_totals(api, since, until, expected):
    job = add_job(add_node(cpu=8), started=72 * HOUR, ended=HOUR, cpu=1)
    JobUse.objects.create(job=job, mean={"cpu": 500})
    for _ in range(3):
        assert hours(api, since, until) == {("ann", "cpu"): (expected, expected / 2)}
        tidy()


@pytest.mark.slow
def test_totals_outlive_the_jobs_and_the_groups_that_their_users_were_in(api, clock):
    node = add_node(cpu=8)
    save_user(name="ann", groups=["vision", "staff"])
    save_user(name="bob", groups=["vision"])
    first, second = add_job(node, started=HOUR, cpu=1), add_job(node, user="bob", started=HOUR, cpu=2)
    running = add_job(node, user="cy", cpu=1)
    for job in (first, second):
        tidy()
        end_job(job)
        clock.shift(HOUR)
    tidy()
    assert Job.objects.count() == 3
    save_user(name="ann", groups=[])
    clock.shift(91 * DAY)
    tidy()
    assert list(Job.objects.all()) == [running]
    assert hours(api, until=DAY) == {("ann", "cpu"): (1, None), ("bob", "cpu"): (4, None), ("cy", "cpu"): (2162, None)}
    assert hours(api, by="group") == {
        ("", "cpu"): (2186, None),
        ("staff", "cpu"): (1, None),
        ("vision", "cpu"): (5, None),
    }


def test_a_job_that_went_through_the_ledger_counts_once(api, clock):
    add_node(cpu=8)
    job = api.post("/api/v1/jobs/", {"resources": {"cpu": 2}}).json()["id"]
    assert api.post("/api/v1/jobs/", {"resources": {"cpu": 9}}).status_code == 422
    for action in ("finish", "cancel", "heartbeat"):
        clock.shift(HOUR)
        tidy()
        api.post(f"/api/v1/jobs/{job}/{action}/")
        assert hours(api) == {("root", "cpu"): (2, None)}


@pytest.mark.slow
def test_a_job_is_not_deleted_before_the_totals_include_it(api):
    job = add_job(add_node(cpu=8), started=100 * DAY, ended=100 * DAY - HOUR, cpu=1)
    twin = {name: value for name, value in vars(job).items() if name not in ("id", "_state")}
    Job.objects.bulk_create(Job(**twin) for _ in range(BATCH + 9))
    expire_jobs(now=timezone.now())
    assert Job.objects.count() == BATCH + 10
    tidy()
    assert (Job.objects.count(), hours(api)) == (0, {("ann", "cpu"): (BATCH + 10, None)})


@pytest.mark.slow
def test_usage_is_for_those_who_may_see_jobs_and_comes_as_csv_too(api_as, client, settings):
    settings.PUBLIC_READ = True
    save_user(name="ann", groups=["=1+1"])
    add_job(add_node(cpu=8), started=HOUR, cpu=2)
    assert [client.get(f"/api/v1/{path}").status_code for path in ("usage/", "usage.csv")] == [401, 401]
    reply = api_as("vic", "viewer").get("/api/v1/usage.csv?by=group", HTTP_ACCEPT="text/csv")
    assert reply.text.splitlines() == ["group,resource,allocated_hours,measured_hours,used_hours", "'=1+1,cpu,2.0,0,"]


def test_no_cell_can_become_a_formula():
    cells = ["=A1", "+1", "-1", "@SUM(A1)", " =A1", "\t1", 'a,"b"\n=c', -1]
    reply = csv_response([{"=x": cell} for cell in cells], columns=["=x"], filename="x.csv")
    expected = ["'=x", "'=A1", "'+1", "'-1", "'@SUM(A1)", "' =A1", "'\t1", 'a,"b"\n=c', "-1"]
    assert [cell for (cell,) in csv.reader(io.StringIO(reply.text))] == expected


def test_the_migration_gives_stored_hours_of_users_without_a_group_their_own_total(db):
    for name, groups, hours in (("ann", ["vision"], 1), ("bob", [], 2), ("cat", [], 4)):
        save_user(name=name, groups=groups)
        UsageTotal.objects.create(by="user", day=1, name=name, resource="cpu", allocated_hours=hours)
    import_module("jobs.migrations.0007_usage_without_group").count_users_without_a_group(apps, None)
    rows = UsageTotal.objects.filter(by="group").values_list("name", "allocated_hours", "used_hours")
    assert list(rows) == [("", 6, None)]

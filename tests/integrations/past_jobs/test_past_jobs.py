import io
from datetime import UTC, datetime, timedelta

import pytest
from django.conf import settings
from django.utils import timezone
from openpyxl import Workbook

from headroom.common.units import GIB
from integrations.imports.contents import UnreadableFile
from integrations.past_jobs.reader import read
from jobs.metering import usage
from jobs.mirrored.store import store_jobs
from jobs.models import Job, Origin
from tests.support.imports import noted, sample
from tests.support.pages import client_as, text_of

pytestmark = pytest.mark.django_db
SACCT = sample("sacct.txt")
HEADER = "id,user,submitted,started,ended,cpu"
NINE = datetime(2025, 3, 14, 9, 5, tzinfo=UTC)


def jobs_in(file, **options):
    contents = read(file.encode() if isinstance(file, str) else file, **{"time_zone": "UTC"} | options)
    return [job for jobs in contents.past_jobs.values() for job in jobs]


def sheet(*times, user="ann"):
    rows = [f'{number},{user},"' + '","'.join(each) + '",1' for number, each in enumerate(times, 1)]
    return "\n".join([HEADER, *rows])


def hours():
    return {
        (row.name, row.resource): row.allocated_hours for row in usage.usage(start=None, end=None, now=timezone.now())
    }


@pytest.mark.slow
def test_sacct_gives_each_job_once_with_what_its_steps_measured(send):
    reply = send("jobs", SACCT, time_zone="utc")
    assert reply["changes"]["jobs"] == {"added": 3, "changed": 0, "unchanged": 0}
    assert noted(reply, "line 5", "never started")
    assert noted(reply, "line 7", "had not ended")
    assert noted(reply, "read in UTC")
    jobs = {job.origin_id: job for job in Job.objects.all()}
    assert {name: job.state for name, job in jobs.items()} == {"11": "finished", "12_3": "cancelled", "21": "expired"}
    assert (jobs["11"].use.peak, jobs["11"].use.mean) == ({"ram": 2 * GIB}, {"cpu": 2000})
    assert (jobs["11"].duration, jobs["12_3"].node_names) == (86400, ["c01", "c03"])
    assert (hours()["ann", "gpu"], hours()["ann", "cpu"], hours()["bob", "ram"]) == (4, 9, 0.75)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "|\n"),
        lambda text: text.replace("|", ","),
        lambda text: text.replace("|", "~;~"),
        lambda text: text.replace("JobID", "Job Id").replace("AllocTRES", "Alloc Tres").replace("11.batch", "11"),
        lambda text: text.replace("|", "\t").replace("\n", "\r\n"),
        lambda text: "".join('"' + line.replace("|", '","') + '"\n' for line in text.splitlines()),
        lambda text: "".join("|".join(line.split("|")[::-1]) + "\n" for line in text.splitlines()),
        lambda text: f"$ sacct -P\n{text}{text}",
    ],
)
def test_sacct_reads_the_same_however_it_was_printed_or_saved(change):
    assert jobs_in(change(SACCT)) == jobs_in(SACCT)


@pytest.mark.parametrize(("memory", "gib"), [("4Gn", 8), ("512Mc", 4), ("6G", 6), ("0n", 0)])
def test_older_columns_give_the_amounts_and_the_end(memory, gib):
    (job,) = jobs_in(
        "JobIDRaw|JobName|User|Submit|Start|Elapsed|NCPUS|NNodes|ReqMem|ReqGRES\n"
        f"7|a|b|ann|1741943100|1741943100|1-00:00:00|8|2|{memory}|gpu:v100:2"
    )
    assert job.resources == {"cpu": 8000, "ram": gib * GIB, "gpu": 4000, "disk": 0}
    assert (job.name, job.ended_at, job.wanted_models) == ("a|b", NINE + timedelta(days=1), ["v100"])


@pytest.mark.parametrize(
    "written",
    [
        *("2025-03-14T09:05:00Z", "2025-03-14 10:05", "2025/03/14 10:05", "14.03.2025 10:05", "14/03/25 10:05:00"),
        *("3/14/2025 10:05 AM", "14-Mar-2025 10:05", "March 14th, 2025 at 10:05am", "Fri Mar 14 10:05:00 CET 2025"),
        *("Fri, 14 Mar 2025 14:35:00 +0530", "2025-03-14 11:05 UTC+2", "1741943100", "1741943100000", "45730.4201389"),
    ],
)
def test_a_time_is_read_however_it_is_spelled(written):
    assert jobs_in(sheet([written] * 3), time_zone="Europe/Paris")[0].started_at == NINE


def test_one_date_or_an_option_settles_the_order_of_day_and_month():
    unclear = ["03/04/2025 09:00"] * 3
    assert jobs_in(sheet(unclear, ["03/14/2025 09:00"] * 3))[0].started_at.month == 3
    assert jobs_in(sheet(unclear), date_order="day-first")[0].started_at.month == 4


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (sheet(["03/04/2025 09:00"] * 3), "line 2: 03/04/2025 is ambiguous"),
        (sheet(["13/04/2025 09:00"] * 3, ["04/13/2025 09:00"] * 3), "line 3: .* different orders"),
        (sheet(["14 Mar 09:00"] * 3), "line 2: .* lacks its year"),
        (sheet(["2025-03-30 02:30"] * 3), "line 2: .* does not exist in Europe/Paris"),
        (sheet(["2025-10-26 02:30"] * 3), "line 2: .* ambiguous time"),
        (sheet(["14 Mar 2025 09:00 EST"] * 3), "line 2: .* not a time of Europe/Paris"),
        (sheet(["soon"] * 3), "line 2: Under submitted, 'soon' is not a date"),
        ("id,user,started,ended,cpu", "line 1: There is no column submitted"),
        ("JobID|JobName|Partition|AllocCPUS|State", "line 1: .* lacks User, Submit, Start, End"),
        ("JobID    JobName  Partition  AllocCPUS\n-----  ----", "line 1: .* Add -P"),
        (SACCT.partition("\n")[2], "line 1: .* without --noheader"),
        (SACCT[:-30], "line 7: .* cut short"),
    ],
)
def test_what_cannot_be_read_names_its_line_and_cause(file, words):
    with pytest.raises(UnreadableFile, match=words):
        jobs_in(file, time_zone="Europe/Paris")


def test_a_repeated_hour_is_settled_by_the_other_times_or_noted(send):
    day = "2025-10-26 "
    times = [("01:00", "02:50", "02:10"), ("01:00", "01:00", "02:30"), ("08:00", "10:00", "09:00")]
    reply = send("jobs", sheet(*([day + clock for clock in each] for each in times)), time_zone="Europe/Paris")
    job = Job.objects.get()
    assert job.ended_at - job.started_at == timedelta(minutes=20)
    assert noted(reply, "line 3", "ambiguous")
    assert noted(reply, "line 4", "ends before it starts")


@pytest.mark.parametrize("written", ["5 400", "90 min", "1,5 h", "1h30m", "01:30:00"])
def test_a_time_limit_is_read_however_it_is_spelled(written):
    assert jobs_in(f'{HEADER},duration\n1,ann,{NINE},{NINE},{NINE},1,"{written}"')[0].duration == 5400


def test_a_workbook_gives_its_own_dates_and_durations():
    book = Workbook()
    book.active.append(["Job ID", "Owner", "Submit time", "Start time", "End time", "Cores", "RAM (MiB)", "Time limit"])
    midnight = datetime.fromisoformat("2025-03-14")
    book.active.append([1, "ann", midnight, NINE.replace(tzinfo=None), midnight + timedelta(1), 2, 512, timedelta(1.5)])
    book.save(file := io.BytesIO())
    (job,) = jobs_in(file.getvalue())
    assert (job.id, job.started_at, job.duration) == ("1", NINE, 36 * 3600)
    assert job.resources == {"cpu": 2000, "ram": GIB // 2}


def test_old_jobs_are_kept_from_their_import_and_never_count_twice(driver, send):
    assert send("jobs", sample("jobs.csv"), dry_run=1)["changes"]["jobs"]["added"] == 2
    assert not Job.objects.exists()
    for stored in (2, 0):
        send("jobs", sample("jobs.csv"))
        usage.settle(now=timezone.now())
        usage.expire_jobs(now=timezone.now())
        assert Job.objects.count() == stored
        driver.traveller.shift(settings.JOBS_KEEP + 1)
    assert send("jobs", sample("jobs.csv"))["changes"]["jobs"] == {"added": 0, "changed": 0, "unchanged": 2}
    assert (hours()["ann", "gpu"], hours()["zoë", "gpu"]) == (2, 6)


def test_two_sheets_that_number_from_one_stay_apart(send):
    first = ["2025-03-14 09:00", "2025-03-14 09:00", "2025-03-14 10:00"]
    send("jobs", sheet(first))
    send("jobs", sheet(["2025-03-14 08:00", *first[1:]]))
    assert noted(send("jobs", sheet(first, user="bob")), "another user's job", "cluster")
    send("jobs", sheet(first, user="bob"), cluster="annex")
    assert hours() == {("ann", "cpu"): 2, ("bob", "cpu"): 1}


@pytest.mark.parametrize("options", [{}, {"cluster": "Campus"}])
@pytest.mark.parametrize("mirror_first", [True, False])
def test_a_job_that_a_mirror_also_reports_counts_once(send, options, mirror_first):
    steps = [
        lambda: store_jobs(origin="slurm:campus", jobs=jobs_in(SACCT), now=timezone.now()),
        lambda: send("jobs", SACCT, time_zone="UTC", **options),
    ]
    for step in steps if mirror_first else steps[::-1]:
        step()
    assert (Job.objects.count(), hours()["ann", "gpu"]) == (3, 4)


def test_an_import_does_not_make_a_silent_mirror_look_alive(send):
    Origin.objects.create(name="slurm:campus", read_at=NINE)
    send("jobs", SACCT, cluster="campus")
    assert Origin.objects.get().read_at == NINE


@pytest.mark.slow
def test_the_same_jobs_in_another_zone_are_refused(send, refusal):
    send("jobs", SACCT, time_zone="UTC")
    assert "with times 1 hour later" in refusal("jobs", SACCT, time_zone="Europe/Paris")
    assert "not a time zone" in refusal("jobs", SACCT, time_zone="../etc")


@pytest.mark.slow
def test_the_page_previews_and_then_imports():
    client = client_as("root", "operator")
    form = {"kind": "jobs", "pasted": SACCT, "time_zone": "Asia/Tokyo"}
    preview = client.post("/admin/import/", form)
    assert "Jobs: 3 new" in text_of(preview)
    assert "Asia/Tokyo" in text_of(preview)
    assert not Job.objects.exists()
    client.post("/admin/import/", form | {"shown": preview.context["fingerprint"]})
    job = Job.objects.get(origin_id="11")
    assert job.started_at == datetime(2025, 3, 14, tzinfo=UTC)
    assert "imported from a file" in text_of(client.get(f"/jobs/{job.pk}/"))


def test_a_sheets_steps_are_left_out_but_a_dotted_id_without_its_job_is_a_job():
    ids = ("7", "7.batch", "7.0", "7.1", "8.1", "8.2")
    rows = [f"{name},ann,2025-03-14 09:0{row},2025-03-14 10:00,2025-03-14 11:00,4" for row, name in enumerate(ids)]
    contents = read("\n".join([HEADER, *rows]).encode())
    assert [job.id for job in contents.past_jobs["sheet"]] == ["7", "8.1", "8.2"]
    assert any("steps" in note and "3, 4, 5" in note for note in contents.notes)


@pytest.mark.parametrize(("column", "nothing"), [("AllocTRES", ""), ("AllocCPUS", "0")])
def test_a_job_that_ended_at_its_start_with_nothing_allocated_never_started(column, nothing):
    text = f"JobID|User|Submit|Start|End|{column}|ReqCPUS\n1|ann|1741942800|1741946400|1741946400|{nothing}|4"
    contents = read(text.encode())
    assert (contents.past_jobs, contents.notes[0]) == ({}, "line 2: Job 1 never started. It is left out.")


def test_a_date_that_could_begin_with_its_year_is_ambiguous():
    file = sheet(["14-03-25 09:05"] * 3)
    with pytest.raises(UnreadableFile, match="could begin with its year"):
        jobs_in(file)
    assert jobs_in(file, date_order="day-first")[0].started_at == NINE

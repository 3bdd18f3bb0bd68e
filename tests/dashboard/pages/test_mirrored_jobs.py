import pytest
from django.test import Client
from django.utils import timezone

from jobs.models import Job
from jobs.preview import Preview
from nodes.models import Node
from nodes.readings import MirrorState, record_mirrors
from tests.support.mirrored import mirrored_node, report, reported
from tests.support.pages import links_in, read, text_of


@pytest.fixture(autouse=True)
def cluster(driver):
    mirrored_node(driver)
    mirrored_node(driver, "n")
    driver.node("own", cpu=4)
    driver.start(cpu=1, name="booked")
    report(
        reported("11", user="kim", on=["m", "n"], name="wide", gpu=3, cpu=12, details={"partition": "<b>gpu"}),
        reported("12", user="lee", state="queued", name="stuck", reason="Its QOS allows 2 CPUs.", never_starts=True),
        reported("13_[]", user="lee", state="queued", tasks=40, reason="Others are ahead."),
    )


def page_of(admin, origin_id):
    return admin.get(f"/jobs/{Job.objects.get(origin_id=origin_id).pk}/")


def test_the_jobs_page_lists_them_after_headrooms_own(admin):
    page = admin.get("/jobs/")
    assert read(page, "filters").startswith("Overview Waiting 2 Running 2")
    running = read(page, "running")
    assert running.index("booked") < running.index("Slurm 11")
    assert "over 2 nodes kim m and 1 more" in running
    assert "Can never start Its QOS allows 2 CPUs." in read(page, "queue")
    assert "for each of 40 tasks" in read(page, "queue")


@pytest.mark.parametrize(
    ("query", "shown"),
    [("origin=slurm", ["wide"]), ("origin=headroom", ["booked"]), ("node=n", ["wide"]), ("user=ann", ["booked"])],
)
def test_the_jobs_page_filters_them(admin, query, shown):
    text = read(admin.get(f"/jobs/?state=running&{query}"), "running")
    assert [name for name in ("booked", "wide") if name in text] == shown


def test_the_pages_of_a_long_list_have_each_job_once(admin):
    report(*(reported(number) for number in range(100, 140)))
    pages = (admin.get(f"/jobs/?state=running&page={number}") for number in (1, 2))
    links = [link for page in pages for link in links_in(page, "running") if link.removeprefix("/jobs/")[0].isdigit()]
    assert len(links) == len(set(links)) == 41


def test_a_jobs_page_says_who_runs_it_and_offers_no_change(admin, driver):
    page = page_of(admin, "11")
    assert read(page, "origin") == "Slurm runs this job, so it is read-only here."
    assert "m 6 CPUs, 2 GPUs n 6 CPUs, 1 GPU" in read(page, "nodes")
    assert "Partition <b>gpu" in read(page, "facts")
    assert read(page, "actions") == ""
    assert admin.post(page.request["PATH_INFO"] + "cancel/").status_code == 403
    assert "It can never start" in read(page_of(admin, "12"), "prospects")
    driver.wait(600)
    assert "Its last report came" in read(page_of(admin, "11"), "origin")


@pytest.mark.slow
def test_a_nodes_page_lists_the_jobs_that_have_part_of_it(admin):
    assert "wide" in read(admin.get("/nodes/n/"), "jobs")


@pytest.mark.slow
def test_strangers_see_nothing_of_them(settings):
    settings.PUBLIC_READ = True
    for path in ("/", "/nodes/m/", "/limits/", "/api/v1/nodes/m/"):
        page = Client().get(path)
        assert page.status_code == 200
        assert "kim" not in page.text and "wide" not in text_of(page).split()
    assert Client().get("/api/v1/jobs/").status_code == 401


def test_a_preview_counts_every_live_job_that_a_rule_would_refuse(driver):
    report(*(reported(number, cpu=8) for number in range(30)), reported("small", cpu=2), origin="kubernetes")
    report(origin="slurm:main")
    draft = {"name": "small", "resources": [{"id": "cpu", "max": 7}]}
    refused = Preview(documents=[draft], now=timezone.now()).replay(examples=3).newly_refused
    assert (refused.count, refused.examples[0].others) == (30, 29)
    assert "at most 7 CPUs" in refused.examples[0].reasons[0]


@pytest.mark.slow
def test_the_fleets_bars_are_cut_by_their_users_except_for_strangers(admin, settings):
    record_mirrors(states={Node.objects.get(name="n").pk: MirrorState("kubernetes", allocated={"cpu": 7000})})
    assert "1 job of kim: 6 CPUs" in admin.get("/").text
    settings.PUBLIC_READ = True
    assert "kim" not in Client().get("/").text

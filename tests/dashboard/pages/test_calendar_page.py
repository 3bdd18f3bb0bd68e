import html
import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.test import Client

from jobs.models import Job
from nodes.models import Node
from tests.support.api_driver import ok
from tests.support.lab import HOSTILE
from tests.support.pages import client_as, links_in, part_of, read, text_of

HOUR = 3600
THURSDAY = "2030-01-03T09:00:00Z"


@pytest.fixture
def lab(driver):
    """It is Tuesday 1 January 2030, 00:00 UTC."""
    driver.node("a", cpu=8, ram=32, gpu=2)
    return driver


def book(driver, start_at=THURSDAY, user="bob", **resources):
    body = {"user": user, "resources": {"cpu": 1} | resources, "start_at": start_at, "duration": 4 * HOUR}
    return ok(driver.api.post("/api/v1/jobs/", body), 201)


def close(driver, start, end, reason=""):
    ok(driver.api.post("/api/v1/nodes/a/maintenance/", {"from": start, "to": end, "reason": reason}), 201)


def slots(page):
    found = re.findall(r'class="slot" style="[^"]*" href="([^"]*)" title="Book ([^"]*)"', page.text)
    return {title: html.unescape(link) for link, title in found}


@pytest.mark.slow
def test_free_slots_lie_between_what_runs_is_booked_and_is_closed_and_each_can_be_booked(lab):
    lab.start(cpu=1, gpu=1, duration=30 * HOUR + 100)
    book(lab, gpu=2)
    close(lab, "2030-01-04T06:00Z", "2030-01-08T00:00Z")
    ann = client_as("ann")
    free = slots(ann.get("/calendar/"))
    assert [title.removeprefix("GPU 0 of a, ") for title in free if title.startswith("GPU 0")] == [
        "Wed 2 Jan 06:15 to Thu 3 Jan 00:00",
        "Thu 3 Jan 00:00 to Thu 3 Jan 09:00",
        "Thu 3 Jan 13:00 to Fri 4 Jan 00:00",
        "Fri 4 Jan 00:00 to Fri 4 Jan 06:00",
    ]
    assert "start_at" not in free["GPU 1 of a, Tue 1 Jan 00:00 to Wed 2 Jan 00:00"]
    for link in free.values():
        assert re.match("Yes, it (can be booked|would start now)", read(ann.get(link), "verdict-words")), link


def test_no_card_is_free_on_a_draining_node_or_while_all_its_cpus_are_taken(lab):
    lab.start(cpu=8, duration=6 * 24 * HOUR)
    assert len(slots(client_as("ann").get("/calendar/"))) == 2
    lab.change(state="draining")
    assert not slots(client_as("ann").get("/calendar/"))


@pytest.mark.slow
def test_strangers_see_no_names_or_reasons(lab, settings):
    settings.PUBLIC_READ = True
    book(lab, gpu=1, user="secret-person")
    close(lab, "2030-01-05T06:00Z", "2030-01-06T00:00Z", f"secret {HOSTILE}")
    lab.change(state="draining", drain_reason="secret fan")
    for path in ("/calendar/", "/nodes/a/", "/", "/api/v1/nodes/a/"):
        page = Client().get(path)
        assert (page.status_code, "secret" in page.text, "/jobs/" in page.text) == (200, False, False), path
    for path in ("/calendar/", "/nodes/a/"):
        page = client_as("ann").get(path)
        assert "secret-person" in page.text and "secret fan" in page.text and HOSTILE not in page.text


@pytest.mark.parametrize(
    ("zone", "day", "labels"),
    [
        ("Europe/Berlin", "2030-03-31", "00 01 03"),
        ("Europe/Berlin", "2030-10-27", "00 01 02 02 03"),
        ("../x", "2030-03-31", "00 01 02 03"),
    ],
)
def test_a_day_has_the_hours_of_the_viewers_clock(lab, zone, day, labels):
    ann = client_as("ann")
    ann.cookies["headroom_zone"] = zone
    assert read(ann.get("/calendar/", {"day": day, "view": "day"}), "columns").split(" 04")[0] == labels


@pytest.mark.slow
def test_many_nodes_are_paged_and_searched_and_a_bad_day_is_named(lab):
    for number in range(12):
        lab.node(f"prep-{number:02}", cpu=4, labels={"rack": str(number % 2)})
    ann = client_as("ann")
    assert "1–10 of 13 nodes" in text_of(ann.get("/calendar/"))
    assert ann.get("/calendar/", {"q": "rack=1"}).text.count('class="calendar-node"') == 6
    assert "ten years" in text_of(ann.get("/calendar/", {"day": "9999-12-31"}))


def test_a_taken_time_offers_the_earliest_free_one_which_books(lab):
    book(lab, gpu=2)
    ann = client_as("ann")
    page = ann.get("/will-it-run/", {"gpu": 1, "duration": "2 h", "start_at": THURSDAY})
    assert read(page, "verdict-words").startswith("Not at that time The earliest that can be promised is Jan 03, 13:00")
    assert "disabled" in part_of(page, "submit").text
    (link,) = links_in(page, "suggestions")
    job = ann.post("/will-it-run/submit/", dict(parse_qsl(urlsplit(link).query)), follow=True)
    assert read(job, "prospects").startswith("Booked from Jan 03, 13:00 UTC")
    jobs = ann.get("/jobs/")
    assert ("Nothing is waiting" in read(jobs, "queue"), read(jobs, "promised").count("Jan 03")) == (True, 2)


def test_a_job_that_waits_for_maintenance_is_offered_the_duration_that_starts_now(lab):
    close(lab, "2030-01-01T05:00Z", "2030-01-02T00:00Z")
    ann = client_as("ann")
    asked = ann.get("/will-it-run/", {"cpu": 1, "duration": "8 h"})
    assert "Short enough to start now" in read(asked, "suggestions")
    assert '<time datetime="2030-01-01T05:00:00+00:00" data-local>' in part_of(asked, "reasons").text
    path = f"/jobs/{lab.enqueue(cpu=1, duration=8 * HOUR)['id']}/"
    shorter = {"duration": re.search(r'name="duration" value="([^"]+)"', part_of(ann.get(path), "shorter").text)[1]}
    answer = re.search(r'name="agreed" value="(\w+)"', ann.post(path, shorter).text)[1]
    ann.post(path, shorter | {"agreed": answer})
    assert Job.objects.get().state == "running"


@pytest.mark.slow
def test_an_operator_plans_maintenance_on_their_own_clock_and_cancels_it(lab, admin):
    admin.cookies["headroom_zone"] = "Asia/Tokyo"
    window = {"starts_at": "2030-01-02T09:00", "ends_at": "2030-01-02T08:00", "reason": "Fans"}
    assert "ends before it begins" in text_of(admin.post("/nodes/a/maintenance/", window))
    window["ends_at"] = "2030-01-02T12:00"
    assert client_as("ann").post("/nodes/a/maintenance/", window).status_code == 403
    page = admin.post("/nodes/a/maintenance/", window, follow=True)
    assert "Maintenance Jan 02, 00:00 UTC to Jan 02, 03:00 UTC : Fans" in read(page, "ahead")
    admin.post(re.search(r'action="([^"]*/cancel/)"', page.text)[1])
    assert not Node.objects.get().windows


def test_maintenance_over_a_running_job_asks_first(lab, admin):
    job = lab.start(cpu=1)
    page = admin.post("/nodes/a/maintenance/", {"starts_at": "2030-01-02T09:00", "ends_at": "2030-01-03T09:00"})
    assert f"overlaps running job {job['id']}" in read(page, "question")
    assert not Node.objects.get().windows


@pytest.mark.slow
def test_a_drain_reason_shows_beside_the_state_until_the_node_is_opened(lab, admin):
    admin.post("/nodes/a/drain/", {"reason": "A new fan"})
    assert lab.show()["drain_reason"] == "A new fan"
    assert all("A new fan" in text_of(admin.get(path)) for path in ("/", "/nodes/a/", "/admin/nodes/node/"))
    assert lab.change(state="open")["drain_reason"] == ""


def test_a_mixed_node_says_which_cards_are_of_each_model(driver):
    driver.gpu_node("a", ("Tesla T4", 15360), ("NVIDIA L40S", 46068), ("Tesla T4", 15360))
    assert "GPU 0, 2: T4 (16 GB) · GPU 1: L40S (48 GB)" in client_as("ann").get("/calendar/").text

import re
from datetime import UTC
from zoneinfo import ZoneInfo

import pytest
from bs4 import BeautifulSoup

from dashboard.pages import usage
from jobs.replays.runs import run_waiting
from tests.support.metering import add_job, add_node
from tests.support.pages import client_as, figures_of, read, text_of

pytestmark = pytest.mark.slow

HOUR = 3600
MARKUP = '</script><img src=x onerror="alert(1)">'


@pytest.fixture
def lab(driver, settings):
    """Two days, on the first of which a job waited 12 hours for the one card of its model."""
    settings.SITE_TIME_ZONE = UTC
    driver.gpu_node("a", (MARKUP, 81920))
    driver.gpu_node("t", ("Tesla T4", 15360))
    first = driver.start(cpu=8, gpu=1, node="t")
    second = driver.enqueue(cpu=8, gpu=1, node="t", user="bob")
    for job, hours in ((first, 12), (second, 24)):
        driver.wait(hours * HOUR)
        driver.finish(job)
    return driver


def test_usage_says_what_share_was_booked_and_how_long_jobs_waited(lab, admin):
    page = admin.get("/usage/")
    text = read(page, "capacity")
    assert "Capacity: GPU Since 1 Jan 2030." in text
    assert "Booked 50% of 2 cards Really used – No node was measured Median wait 6 h" in text
    assert "T4 (16 GB) 1 card 100% – 2 6 h 11 h 24 min 0.33 cards 0 0" in text
    assert "today’s nodes stand in" in text
    charts = figures_of(page)
    assert [(trace["name"], trace["y"]) for trace in charts["capacity-shares"]["data"]] == [("Booked", [0.5, 0.5])]
    assert charts["capacity-waiting"]["data"][0]["y"] == [0.5, 0]
    assert "capacity-turned-away" not in charts


def test_a_model_can_be_chosen_for_the_charts(lab, admin):
    assert figures_of(admin.get("/usage/", {"of": "T4 (16 GB)"}))["capacity-shares"]["data"][0]["y"] == [1, 1]
    assert "Capacity: GPU" in text_of(admin.get("/usage/", {"of": "gone"}))


def test_a_site_without_gpus_leads_with_cpu_and_jobs_beyond_its_nodes_are_pointed_out(driver, admin, settings):
    settings.SITE_TIME_ZONE = UTC
    add_job(add_node(cpu=4, ram=8), started=24 * HOUR, ended=0, cpu=8, ram=4)
    text = read(admin.get("/usage/"), "capacity")
    assert "Capacity: CPU" in text and "GPU" not in text
    assert "CPU 4 cores 200%" in text and "RAM 8 GiB 50%" in text and "more than the known nodes have" in text


def test_the_report_is_the_whole_page_in_one_file_without_controls_or_secrets(lab, admin, settings, monkeypatch):
    settings.SITE_TIME_ZONE = ZoneInfo("Asia/Tokyo")
    monkeypatch.setattr(usage, "PER_PAGE", 1)
    reply = admin.get("/usage/?first=2030-01-01&report=1")
    assert reply["Content-Disposition"] == 'attachment; filename="headroom-usage-2030-01-02.html"'
    report = BeautifulSoup(reply.text, "html.parser")
    text = " ".join(report.main.get_text(" ").split())
    assert "made on 2030-01-02 21:00. Times are in Asia/Tokyo time. Usage 1 Jan 2030 to 2 Jan 2030." in text
    assert re.search(r"bob 24 .* ann 12 ", text) and MARKUP.upper() in text
    assert not report.select("a, form, input, button, details, nav, img, [src], [hx-get], main script")
    assert "csrf" not in str(report.main).lower() and "/static/" not in reply.text
    assert not re.search(r'url\((?!"data:)', report.style.string)
    assert len(report.select("script")) == 2


def test_a_page_with_nothing_to_report_stays_a_page(lab, admin):
    reply = admin.get("/usage/?first=soon&report=1")
    assert "Content-Disposition" not in reply and "valid date" in text_of(reply)


def test_a_stranger_gets_no_report(lab, client, settings):
    settings.PUBLIC_READ = True
    assert client.get("/usage/?report=1").status_code == 302


def test_the_button_on_usage_leads_to_a_ranking_of_servers_that_downloads_once_it_is_done(driver, admin, settings):
    settings.SITE_TIME_ZONE = ZoneInfo("Asia/Tokyo")
    driver.gpu_node("a", (MARKUP, 81920))
    driver.node("plain", cpu=4)
    for job in (driver.start(cpu=1, gpu=1), driver.enqueue(cpu=1, gpu=1)):
        driver.wait(12 * HOUR)
        driver.finish(job)
    assert "Which server" not in text_of(client_as("vera", "viewer").get("/usage/"))
    form = BeautifulSoup(admin.get("/usage/").text, "html.parser").select_one("main form[method=post]")
    address = admin.post(form["action"], {field["name"]: field["value"] for field in form.select("[name]")}).url
    assert "Content-Disposition" not in admin.get(address, {"report": 1})
    run_waiting(in_child=False)
    page = admin.get(address)
    assert re.search(r"Like a .* You have 1\. 12 100% 0 s .* Like plain .* 0 0% 6 h .* None", read(page, "servers"))
    assert figures_of(page)["savings"]["data"][0]["x"] == [12, 0]
    report = BeautifulSoup(admin.get(address, {"report": 1}).text, "html.parser")
    assert "Jobs submitted from 2029-12-04 00:00 to " in report.main.get_text()
    assert MARKUP in report.main.get_text() and not report.select("img, a, form")

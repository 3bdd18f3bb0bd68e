from datetime import timedelta

from django.utils import timezone
from playwright.sync_api import expect

from headroom.accounts.users import save_user
from jobs.models import Job
from tests.support.metering import add_job, add_node

DAY = 86400
MARKUP = "</script><b>lab</b>"


def test_a_report_opens_from_disk_without_any_request_and_prints_in_light_colours(visit, tmp_path, serious_findings):
    save_user(name="ann", groups=[MARKUP])
    add_job(add_node(cpu=8, gpu=2), started=3 * DAY, ended=DAY, cpu=4, gpu=1)
    Job.objects.update(submitted_at=timezone.now() - timedelta(days=4))
    page = visit("/usage/?by=group")
    assert serious_findings() == []
    with page.expect_download() as download:
        page.get_by_role("link", name="Download report").click()
    file = tmp_path / download.value.suggested_filename
    download.value.save_as(file)

    requests = []
    page.context.set_offline(True)
    page.on("request", lambda request: requests.append(request.url))
    page.emulate_media(color_scheme="dark")
    page.goto(file.as_uri())
    expect(page.locator("#capacity-waits .scatterlayer .point")).to_have_count(1)
    expect(page.locator("#usage-gpu .ytick")).to_have_text([MARKUP])
    expect(page.get_by_text("A wait runs from submission")).to_be_visible()
    expect(page.locator("a[href], button, input, select")).to_have_count(0)
    assert page.evaluate("document.fonts.check('1em \"Inter Variable\"') && document.fonts.size") == 1

    dot = page.locator("#capacity-waits .scatterlayer .point")
    expect(dot).to_have_css("fill", "rgb(238, 241, 246)")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(dot).to_have_css("fill", "rgb(19, 26, 38)")
    assert requests == [file.as_uri()]

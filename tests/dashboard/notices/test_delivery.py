import pytest
from django.urls import reverse

from dashboard.models import Destination, Notice
from tests.support.pages import client_as, text_of
from tests.support.programs import eventually
from tests.support.server import serving

LIST, ADD = "/admin/dashboard/destination/", "/admin/dashboard/destination/add/"


@pytest.fixture
def stale(driver):
    driver.node(cpu=4, sources=[{"kind": "agent"}])


@pytest.mark.slow
def test_a_failed_delivery_is_retried_ever_more_slowly_and_holds_up_no_other(stale, listen, later):
    failing, working = listen(), listen()
    failing.status = 503
    later(0, 60)
    assert (failing.tries, len(working.take())) == (1, 1)
    for tries, wait in enumerate((60, 120, 240), 1):
        later(wait - 1)
        assert failing.tries == tries
        later(1)
        assert failing.tries == tries + 1
    page = text_of(client_as("root", "operator").get(LIST))
    assert "Failing 1 waiting; next try 8 minutes from now" in page
    assert "The service answered HTTP 503." in page
    assert "s3cret" not in page

    failing.status = 200
    later(480, 3600)
    assert failing.texts() == ["a is stale and takes no jobs: it has no sample. (As of 2030-01-01 00:01 UTC.)"]
    assert working.tries == 1


@pytest.mark.parametrize("status", [301, 302, 303])
def test_a_redirect_is_a_failure_that_keeps_the_notice(stale, listen, later, status):
    listen().status = status
    later(0, 60)
    assert Destination.objects.get().failure.startswith(f"The service answered HTTP {status}, a redirect.")
    assert (Destination.objects.get().sent_at, Notice.objects.count()) == (None, 1)


def test_what_cannot_be_delivered_for_days_is_dropped(stale, listen, later):
    listen(query="?rto=0.1").gate.clear()
    later(0, 60, 86400)
    assert Notice.objects.count() == 1
    assert Destination.objects.get().failure == "The service could not be reached, or did not answer."
    later(3 * 86400)
    assert not Notice.objects.exists()


def test_notices_that_come_close_together_share_a_message(driver, listen, later):
    ann = listen("ann")
    driver.node(cpu=4)
    for duration in (400, 420, 440):
        driver.start(cpu=1, duration=duration)
    later(300, 20, 20, 20)
    assert [text.count("expires") for text in ann.texts()] == [1, 2]


@pytest.mark.slow
def test_an_operator_adds_tests_and_edits_a_destination_whose_url_never_shows(
    db, receiver, django_capture_on_commit_callbacks
):
    hook, root = receiver(), client_as("root", "operator")
    assert LIST in root.get("/admin/").text
    assert root.post(ADD, {"name": "<b>chat</b>", "address": hook.url}).status_code == 302
    pk = Destination.objects.get().pk
    edit = reverse("admin:dashboard_destination_change", args=[pk])
    assert all("dashboard_destination_save_and_test" in root.get(form).text for form in (ADD, edit))
    with django_capture_on_commit_callbacks(execute=True):
        root.post(edit, {"name": "<i>chat</i>", "address": "", "dashboard_destination_save_and_test": ""})
    assert [message["title"] for message in hook.take()] == ["Headroom: Test"]

    hook.status = 401
    reply = root.post(LIST, {"action": "send_test", "_selected_action": pk}, follow=True)
    assert "The test to “<i>chat</i>” failed. The service answered HTTP 401." in text_of(reply)
    for page in (
        reply,
        root.get(edit),
        *(root.get(f"{LIST}{pk}/{end}/", follow=True) for end in ("history", "delete")),
    ):
        assert page.status_code == 200
        assert "s3cret" not in page.text
        assert "<i>chat" not in page.text
    assert root.get(LIST, {"url__contains": "a"}).status_code == 400


@pytest.mark.parametrize(
    "url", ["s3cret", "nosuch://s3cret", "tgram://s3cret", "json://[s3cret", "json://s3cret json://b", "json://", ""]
)
def test_a_bad_url_is_refused_without_being_repeated(db, url):
    reply = client_as("root", "operator").post(ADD, {"name": "chat", "address": url})
    assert list(reply.context["adminform"].errors) == ["address"]
    assert "s3cret" not in reply.text
    assert not Destination.objects.exists()


@pytest.mark.parametrize("role", ["viewer", "submitter"])
def test_only_operators_set_destinations(db, receiver, role):
    client = client_as("ann", role)
    assert client.get(LIST).status_code in (302, 403)
    client.post(ADD, {"name": "mine", "address": receiver().url})
    assert not Destination.objects.exists()


@pytest.mark.slow
def test_two_workers_and_a_new_process_tell_once_while_another_service_hangs(receiver):
    hook, hanging = receiver(), receiver()
    hanging.gate.clear()
    with serving() as server, server.client(server.token()) as api:

        def shell(script):
            done = server.command("manage", "shell", "-c", f"from dashboard.models import Destination as D; {script}")
            assert done.returncode == 0, done.stderr
            assert "s3cret" not in done.stderr

        shell(
            "from headroom.accounts.models import User; from dashboard.notices import messages, services;"
            "assert services.send('nosuch://s3cret', messages.test_message());"
            f"[D.objects.create(name=url, url=url, user=User.objects.get()) for url in {[hanging.url, hook.url]}]"
        )
        second = server.launch("worker", "--beat")
        try:
            api.post("nodes/", json={"name": "a", "capacity": {"cpu": 1}})
            jobs = [api.post("jobs/", json={"resources": {"cpu": 1}}).json() for _ in range(2)]
            api.post(f"jobs/{jobs[0]['id']}/finish/")
            eventually(lambda: hook.messages and hanging.tries, 90)
            assert api.post(f"jobs/{jobs[1]['id']}/finish/").json()["state"] == "finished"
        finally:
            second.kill()
            second.wait()
        shell(
            "from dashboard import tasks; tasks.find_notices();"
            f"assert D.objects.get(url='{hanging.url}').notices.count() == 1"
        )
        assert [text.count("started on a") for text in hook.texts()] == [1]
        assert "s3cret" not in server.log.read_text()
        assert "Traceback" not in server.log.read_text()

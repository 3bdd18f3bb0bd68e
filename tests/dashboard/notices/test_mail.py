"""Users' own mail, through a real SMTP server on loopback."""

import socket
from datetime import timedelta
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.utils import timezone

from dashboard import tasks
from dashboard.models import Destination, Notice
from dashboard.notices import delivery
from headroom.accounts.models import User
from headroom.accounts.users import save_user
from headroom.core import environment
from headroom.core.changes.models import Change
from jobs.mirrored.reports import ReportedJob
from jobs.mirrored.store import store_jobs
from tests.support.lab import post
from tests.support.pages import text_of

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")]
PASSWORD = "s3cret-word"


class Mailbox:
    def __init__(self):
        self.received = []

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return "250 OK"

    def recipients(self):
        return sorted(address for addresses, _ in self.received for address in addresses)


def check_login(server, session, envelope, mechanism, login):
    return AuthResult(success=login.password.decode() == PASSWORD, handled=False)


def mail_url(port, password=PASSWORD):
    return f"mailto://headroom:{password}@127.0.0.1:{port}?from=headroom@example.org"


@pytest.fixture
def mailbox(settings):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    mailbox = Mailbox()
    server = Controller(mailbox, "127.0.0.1", port, authenticator=check_login, auth_require_tls=False)
    server.start()
    mailbox.port = port
    settings.MAIL_URL = mail_url(port)
    yield mailbox
    server.stop()


def person(name, email=None, role="submitter"):
    user = save_user(name=name, role=role)
    User.objects.filter(pk=user.pk).update(email=f"{name}@example.org" if email is None else email)
    client = Client()
    client.force_login(user, "django.contrib.auth.backends.ModelBackend")
    return client


def start_after_waiting(driver, later, *users):
    """Each user's job waits for a node, and starts once that is free."""
    post(driver.api, "nodes/", {"name": "a", "capacity": {"cpu": 64, "ram": 64}})
    first = post(driver.api, "jobs/", {"resources": {"cpu": 64, "ram": 1}})
    for user in users:
        post(driver.api, "jobs/", {"resources": {"cpu": 1, "ram": 1}, "user": user, "name": "épreuve"})
    later(30)
    driver.api.post(f"/api/v1/jobs/{first['id']}/finish/")
    later(1)


def save(client, button=None, **typed):
    hidden = {"initial-email": "ann@example.org", "initial-wants_mail": "True"}
    return client.post("/account/mail/", hidden | {"email": "ann@example.org"} | typed | (button or {}), follow=True)


def test_each_user_with_an_address_hears_once_of_their_own_jobs(driver, later, mailbox, settings):
    settings.PUBLIC_URL = "http://testserver"
    for name, email in {"ann": "ann+gpu@example.org", "bob": "bob@bücher.example", "cy": "", "dee": None}.items():
        person(name, email)
    start_after_waiting(driver, later, "ann", "ann", "bob", "cy")
    for _ in range(3):
        tasks.send_mail()
        later(61)
    assert mailbox.recipients() == ["ann+gpu@example.org", "bob@xn--bcher-kva.example"]
    (mail,) = (mail for addresses, mail in mailbox.received if addresses == ["ann+gpu@example.org"])
    assert (mail["Subject"], mail["From"]) == ("Headroom: Jobs started (2)", "headroom@example.org")
    assert mail.get_content_type() == "text/plain"
    assert mail.get_content().count("“épreuve” started on a after waiting 30 s") == 2
    assert "for the user ann. Turn this mail off at http://testserver/account/mail/" in mail.get_content()


def test_opting_out_drops_what_waits_and_changes_nothing_else(driver, later, mailbox):
    ann = person("ann")
    start_after_waiting(driver, later, "ann")
    User.objects.filter(username="ann").update(email="newer@example.org")
    assert "You get no mail." in text_of(save(ann))
    later(61)
    tasks.send_mail()
    assert (mailbox.received, Notice.objects.count()) == ([], 0)
    assert User.objects.values_list("email", "wants_mail").get(username="ann") == ("newer@example.org", False)


def test_a_deactivated_user_gets_nothing_of_what_waits(driver, later, mailbox):
    person("ann")
    start_after_waiting(driver, later, "ann")
    User.objects.filter(username="ann").update(is_active=False)
    tasks.send_mail()
    assert (mailbox.received, Notice.objects.count()) == ([], 1)


def test_many_tests_make_one_message_a_minute(driver, later, mailbox):
    ann = person("ann")
    for _ in range(3):
        save(ann, {"test": "1"}, wants_mail="on")
        save(ann, {"test": "1"}, wants_mail="on")
        tasks.send_mail()
    assert mailbox.recipients() == ["ann@example.org"]
    assert "The last message was sent" in text_of(ann.get("/account/mail/"))
    assert "Enter a valid email address" in text_of(save(ann, email="a@example.org, b@example.org"))


def test_other_systems_jobs_make_no_mail(driver, later, mailbox):
    person("ann")
    now = timezone.now()
    submitted, started, ended = (now - timedelta(minutes=minutes) for minutes in (9, 6, 3))
    mirrored = ReportedJob("1", "ann", "evicted", submitted, {"cpu": 1000}, started_at=started, ended_at=ended)
    store_jobs(origin="slurm:campus", jobs=[mirrored], now=now)
    sheet = f"id,user,submitted,started,ended,cpu\n1,ann,{submitted},{started},{ended},1"
    assert driver.api.post("/api/v1/import/jobs/", sheet, content_type="text/csv").json()["changes"]["jobs"]["added"]
    later(1, 61)
    assert not Notice.objects.exists()


@pytest.mark.parametrize(
    ("address", "password", "cause"),
    [
        ("ann@example.org", f"wrong-{PASSWORD}", "its login"),
        ("gone@example.org", PASSWORD, "refused the user’s address"),
    ],
)
def test_a_failure_is_shown_without_the_secret(driver, later, mailbox, settings, caplog, address, password, cause):
    settings.MAIL_URL = mail_url(mailbox.port, password)
    ann = person("ann", address)
    operator = person("op", role="operator")
    start_after_waiting(driver, later, "ann")
    assert "Jobs of ann" not in text_of(operator.get("/admin/dashboard/destination/"))
    tasks.send_mail()
    failing = Destination.objects.get()
    pages = [
        ann.get("/account/mail/"),
        *(operator.get(f"/admin/dashboard/destination/{end}") for end in ("", f"{failing.pk}/change/")),
    ]
    assert all(cause in text_of(page) for page in pages)
    logged = [record.getMessage() for record in caplog.records if record.name != "mail.log"]
    stored = [*Destination.objects.values(), *Change.objects.values()]
    assert PASSWORD not in str([[page.text for page in pages], logged, stored])
    assert (mailbox.received, Notice.objects.count()) == ([], 1)


def test_a_mail_server_that_hangs_holds_up_no_other_notice(driver, later, listen, settings):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        settings.MAIL_URL = mail_url(silent.getsockname()[1]) + "&cto=0.2"
        person("ann")
        start_after_waiting(driver, later, "ann")
        hook = listen("ann")
        Notice.objects.create(
            destination=Destination.objects.get(service="JSON"), kind="idle", text="Idle.", created_at=timezone.now()
        )
        with delivery._busy[True]:  # The worker's thread for mail holds this while it waits for the server.
            tasks.send_notices()
        assert (hook.texts(), Destination.objects.by_mail().get().failures) == (["Idle."], 0)
        tasks.send_mail()
    assert Destination.objects.by_mail().get().failures == 1


def test_a_site_without_the_setting_sees_nothing_of_it(driver, later):
    ann = person("ann")
    start_after_waiting(driver, later, "ann")
    assert (ann.get("/account/mail/").status_code, Destination.objects.count()) == (404, 0)
    assert "/account/mail/" not in ann.get("/").text


@pytest.mark.parametrize(
    "url", ["smtp://u:{}@host", "mailto://host?pass={}", "mailto://u:{}@host?bcc=a@b.org", "mailto://u:{}@host:x"]
)
def test_a_bad_setting_stops_the_start_without_being_quoted(monkeypatch, url):
    monkeypatch.setenv("HEADROOM_MAIL_URL", url.format(PASSWORD))
    with pytest.raises(ImproperlyConfigured, match="HEADROOM_MAIL_URL") as raised:
        environment.mail_url("HEADROOM_MAIL_URL")
    assert PASSWORD not in str(raised.value)

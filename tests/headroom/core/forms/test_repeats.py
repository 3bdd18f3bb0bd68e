import re
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test import Client
from django.utils import timezone

from headroom.accounts import views
from headroom.accounts.models import Token
from headroom.core.forms import repeats
from headroom.core.forms.models import FormSubmission
from nodes import inventory
from nodes.models import Node
from tests.support.forms import form_of
from tests.support.pages import client_as, text_of

TOKENS = "/account/tokens/"


def secret_in(page):
    return re.search(r"hr_[\w-]{43}", page.text)[0]


def test_a_repeat_shows_the_same_token_for_a_moment_and_never_makes_another(root, time_machine):
    form = form_of(root.get(TOKENS), "Create token")
    secret = secret_in(form.send(root))
    assert secret_in(form.send(root)) == secret
    assert Client().get("/api/v1/nodes/", headers={"Authorization": f"Bearer {secret}"}).status_code == 200
    assert secret[3:] not in str(list(FormSubmission.objects.values()))
    time_machine.move_to(timezone.now() + timedelta(minutes=1))
    page = form.send(root, follow=True)
    assert "cannot be shown again" in text_of(page) and secret not in page.text
    Token.objects.get().delete()
    assert "It has been revoked since" in text_of(form.send(root, follow=True))
    assert not Token.objects.exists()


def test_the_same_text_in_a_page_that_was_opened_anew_is_no_repeat(root):
    assert len({secret_in(form_of(root.get(TOKENS), "Create token").send(root)) for _ in range(2)}) == 2


def test_a_late_repeat_undoes_nothing_and_says_that_it_is_one(root, time_machine):
    node = inventory.add_node(name="a")
    form = form_of(root.get("/nodes/a/"), "Drain")
    form.send(root, follow=True)
    inventory.change_node(node=node, state="open")
    time_machine.move_to(timezone.now() + timedelta(minutes=1))
    assert "not carried out again" in text_of(form.send(root, follow=True))
    assert Node.objects.get().state == "open"


def test_a_repeated_import_is_reported_as_imported(root):
    form = form_of(root.get("/admin/import/"), "Preview")

    def upload(**fields):
        return form.send(root, {"file": SimpleUploadedFile("nodes.csv", b"name,cpu\nn1,8\n"), **fields})

    shown = re.search(r'name="shown" value="(\w+)"', upload().text)[1]
    first, second = upload(shown=shown), upload(shown=shown)
    assert "Imported Nodes: 1 new" in text_of(first) and second.text == first.text


@pytest.mark.slow
@pytest.mark.django_db(transaction=True)
def test_requests_that_overlap_share_one_effect_through_the_database(monkeypatch):
    client = client_as("root", "operator")
    form = form_of(client.get(TOKENS), "Create token")
    issue = views.issue_token
    second_waits = threading.Event()
    monkeypatch.setattr(views, "issue_token", lambda **fields: second_waits.wait(60) and issue(**fields))
    monkeypatch.setattr(repeats, "sleep", lambda seconds: second_waits.set())

    def send(_):
        own = Client()
        own.cookies.update(client.cookies)
        try:
            return secret_in(form.send(own))
        finally:
            connection.close()

    with ThreadPoolExecutor(2) as pool:
        assert len(set(pool.map(send, range(2)))) == Token.objects.count() == 1


def test_a_form_that_a_dead_process_left_unanswered_can_be_sent_again_later(root, monkeypatch, time_machine):
    inventory.add_node(name="a")
    form = form_of(root.get("/nodes/a/"), "Drain")
    form.send(root)
    FormSubmission.objects.update(outcome=None)
    monkeypatch.setattr(repeats, "WAIT_SECONDS", 0.2)
    assert "still being carried out" in text_of(form.send(root))
    time_machine.move_to(timezone.now() + timedelta(minutes=6))
    assert form.send(root).url == "/nodes/a/"

import json
import re

import pytest
from django.contrib.sessions.models import Session
from django.core.files.uploadedfile import SimpleUploadedFile

from nodes import inventory
from nodes.models import Node
from policies.models import Policy
from tests.support.imports import PASSWORD, sample
from tests.support.pages import client_as, text_of


@pytest.fixture
def operator(db):
    return client_as("root", "operator")


def upload(client, kind, text, **fields):
    return client.post("/admin/import/", {"kind": kind, "file": SimpleUploadedFile("f", text.encode()), **fields})


def fingerprint(response):
    return re.search(r'name="shown" value="(\w+)"', response.text)[1]


def test_a_preview_shows_each_change_and_saves_nothing(operator):
    inventory.add_node(name="n1", capacity={"cpu": 8000}, labels={"rack": "r1"})
    preview = upload(operator, "nodes", "name,cpu,rack\nn2,4,<b>\nn1,16,r2")
    assert "Nodes: 1 new, 1 changed Import" in text_of(preview)
    assert "n1 Changed 8 → 16 CPUs · rack: r1 → r2 n2 New 4 CPUs" in text_of(preview)
    assert "<b>" not in preview.text
    assert Node.objects.count() == 1


def test_only_the_plan_that_was_shown_is_carried_out(operator):
    file = "name,cpu\nn1,16"
    shown = fingerprint(upload(operator, "nodes", file))
    inventory.add_node(name="n1", capacity={"cpu": 8000})
    again = upload(operator, "nodes", file, shown=shown)
    assert "changed since the preview" in text_of(again)
    assert Node.objects.get().capacity == {"cpu": 8000}
    assert "Imported" in text_of(upload(operator, "nodes", file, shown=fingerprint(again)))
    assert Node.objects.get().capacity == {"cpu": 16000}
    assert "Nothing would change" in text_of(upload(operator, "nodes", file))


def test_a_boinc_password_is_in_no_page_cookie_or_session(operator):
    preview = upload(operator, "boinc", sample("config.xml"))
    done = upload(operator, "boinc", sample("config.xml"), shown=fingerprint(preview))
    assert Policy.objects.get().revisions.get().user == "root"
    sessions = [session.get_decoded() for session in Session.objects.all()]
    assert PASSWORD not in f"{preview.text} {done.text} {operator.cookies} {sessions}"
    assert re.findall(r'value="([^"]*)"', preview.text) == [fingerprint(preview)]


def test_a_file_s_policies_are_tried_on_the_fleet_before_they_are_imported(driver, operator):
    driver.node(cpu=8)
    driver.policy("big", resources=[{"id": "cpu", "min": 4}])
    driver.start(name="wide", cpu=6)
    file = b'[{"id": "cpu", "max": 2}]'
    assert 'hx-post="/previews/import/"' in upload(operator, "ocean", file.decode()).text
    text = text_of(operator.post("/previews/import/", {"kind": "ocean", "file": SimpleUploadedFile("f", file)}))
    assert "It clashes with big" in text and "Newly refused: 1 wide by ann" in text
    assert operator.post("/previews/import/", {"kind": "ocean", "file": SimpleUploadedFile("f", b"[")}).text == ""


def test_a_fault_or_a_missing_file_is_shown(operator):
    assert "Line 2:" in text_of(upload(operator, "nodes", "name,cpu\nn1,x"))
    assert "Choose a file" in text_of(operator.post("/admin/import/", {"kind": "nodes"}))


def test_only_operators_reach_the_pages(db):
    client = client_as("ann")
    assert upload(client, "nodes", "name\nn1", shown="x").status_code == 302
    assert client.get("/admin/export/ocean/").status_code == 302


def test_the_download_is_the_api_s_list(operator, api):
    inventory.add_node(name="a", capacity={"cpu": 8000})
    api.post("/api/v1/policies/", {"name": "p", "resources": [{"id": "cpu", "max": 2}], "max_queued": 1})
    assert "cannot express max_queued" in text_of(operator.get("/admin/export/ocean/?node=a"))
    download = operator.get("/admin/export/ocean/?node=a&download=")
    assert download["Content-Disposition"] == 'attachment; filename="a-ocean.json"'
    assert json.loads(download.content)["resources"] == api.get("/api/v1/export/ocean/?node=a").json()["resources"]
    assert "no node of this name" in text_of(operator.get("/admin/export/ocean/?node=b&download="))

import re

import pytest
from django.utils import timezone

from headroom.accounts.models import User
from headroom.common.units import GIB
from jobs.models import Job
from nodes import inventory
from nodes.models import Node
from tests.support.pages import client_as, text_of

pytestmark = pytest.mark.django_db
ADD = "/admin/nodes/node/add/"


@pytest.fixture
def root():
    return client_as("root", "operator")


def form(name="gpu-07", **formsets):
    data = {"name": name, "state": "open"}
    for prefix in ("amounts", "labels", "sources"):
        rows = formsets.get(prefix, [])
        data |= {f"{prefix}-TOTAL_FORMS": len(rows), f"{prefix}-INITIAL_FORMS": 0}
        data |= {f"{prefix}-{n}-{field}": value for n, row in enumerate(rows) for field, value in row.items()}
    return data


def as_shown(page):
    """What a browser would send back from the editor, untouched."""
    inputs = re.findall(r'<input type="\w+" name="([\w-]+)"(?: value="([^"]*)")?', page.text)
    selects = re.findall(r'<select name="([\w-]+)".*?value="(\w*)" selected', page.text, re.S)
    return dict(inputs + selects)


def test_rows_with_units_become_a_node(root):
    amounts = [
        {"resource": "cpu", "capacity": "32", "reserved": "500m", "overcommit": "1.5"},
        {"resource": "ram", "capacity": "1 TiB"},
        {"resource": "disk"},
        {"resource": "fpga", "capacity": "2"},
    ]
    reply = root.post(
        ADD, form(amounts=amounts, labels=[{}, {"key": "rack", "value": "b"}], sources=[{"kind": "agent"}])
    )
    node = Node.objects.get()
    assert reply.url == "/nodes/gpu-07/"
    assert node.allocatable == {"cpu": 47_250, "ram": 1024 * GIB, "fpga": 2000}
    assert (node.labels, node.sources) == ({"rack": "b"}, [{"kind": "agent"}])


@pytest.mark.parametrize(
    ("rows", "field", "message"),
    [
        ({"amounts": [{"resource": "ram", "capacity": "1,5"}]}, "amounts-0-capacity", "with a point"),
        ({"amounts": [{"resource": "gpu", "capacity": "4", "overcommit": "2"}]}, "amounts-0-overcommit", "cannot"),
        ({"amounts": [{"resource": "cpu", "capacity": "4", "reserved": "8"}]}, "amounts-0-reserved", "More is"),
        ({"amounts": [{"capacity": "4"}]}, "amounts-0-resource", "a name"),
        ({"labels": [{"key": "a", "value": "1"}, {"key": "a", "value": "2"}]}, "labels-1-key", "twice"),
        ({"sources": [{}, {"kind": "dcgm"}]}, "sources-1-url", "needs a URL"),
        ({"sources": [{"url": "http://127.0.0.1:1/"}]}, "sources-0-kind", "required"),
        ({"name": "two words"}, "name", "starts with a letter"),
    ],
)
def test_an_error_stands_beside_its_field_and_what_was_typed_is_kept(root, rows, field, message):
    sent = form(**rows)
    reply = root.post(ADD, sent)
    assert message in re.search(rf'id="id_{field}_error">(.*?)</ul>', reply.text)[1]
    assert {name: str(value) for name, value in sent.items()}.items() <= as_shown(reply).items()
    assert not Node.objects.exists()


@pytest.mark.slow
def test_saving_untouched_changes_nothing_and_never_shows_a_password(root):
    fields = {
        "capacity": {"cpu": 1500, "ram": 123_456_789_012},
        "reserved": {"cpu": 0},
        "overcommit": {"cpu": 1.1},
        "labels": {"empty": ""},
        "sources": [{"kind": "node_exporter", "url": "http://probe:hunter2@127.0.0.1:1/metrics"}],
    }
    node = inventory.add_node(name="gpu-07", **fields)
    path = f"/admin/nodes/node/{node.pk}/change/"
    for page in (path, "/admin/nodes/node/", "/nodes/gpu-07/"):
        assert "hunter2" not in root.get(page).text
    assert root.post(path, as_shown(root.get(path)) | {"name": "renamed"}).url == "/nodes/gpu-07/"
    node.refresh_from_db()
    assert {field: getattr(node, field) for field in fields} == fields


def test_removing_the_last_source_keeps_the_capacity_that_it_reported(root):
    node = inventory.add_node(name="a", sources=[{"kind": "agent"}], discovered={"cpu": 8000})
    path = f"/admin/nodes/node/{node.pk}/change/"
    root.post(path, as_shown(root.get(path)) | {"sources-0-kind": ""})
    node.refresh_from_db()
    assert (node.sources, node.capacity) == ([], {"cpu": 8000})


def test_selected_nodes_are_drained_and_opened(root):
    first, _ = (inventory.add_node(name=name) for name in "ab")
    for action, states in (("drain", ["draining", "open"]), ("reopen", ["open", "open"])):
        root.post("/admin/nodes/node/", {"action": action, "_selected_action": [first.pk]})
        assert [node.state for node in Node.objects.all()] == states


def test_a_node_is_deleted_only_once_its_jobs_have_ended(root):
    node = inventory.add_node(name="a")
    times = {"submitted_at": timezone.now(), "started_at": timezone.now()}
    Job.objects.create(user=User.objects.get(), node=node, state="running", revision=0, **times)
    path = f"/admin/nodes/node/{node.pk}/delete/"
    assert "Drain it and let them end first" in text_of(root.post(path, {"post": "yes"}))
    Job.objects.update(state="finished")
    root.post(path, {"post": "yes"})
    assert (Node.objects.count(), Job.objects.count()) == (0, 1)

import pytest
from django.db import connection
from django.utils import timezone

from headroom.common.units import GIB
from headroom.core.changes.models import Change
from integrations.imports.apply import apply_import
from integrations.imports.contents import ImportContents, NodeEntry
from integrations.imports.plan import validate
from nodes import generations, inventory
from nodes.models import Node
from nodes.readings import MirrorState
from policies.models import Policy

SHEET = "name,cpu,ram,rack\nn1,16,64,r1\nn2,8,32,r2\n"
HOST = '[{id: "paid", resources: [{id: "cpu", total: 16, max: 8}, {id: "ram", total: 64}]}]'


def test_an_import_adds_nodes_with_their_readings(send):
    reply = send("nodes", SHEET)
    assert reply["changes"]["nodes"] == {"added": 2, "changed": 0, "unchanged": 0}
    node = Node.objects.get(name="n1")
    assert (node.capacity, node.labels, node.reading.at) == ({"cpu": 16000, "ram": 64 * GIB}, {"rack": "r1"}, None)
    assert node.revision == generations.current()[generations.NODES]


def test_a_dry_run_answers_the_same_and_saves_nothing(send):
    dry = send("ocean", HOST, dry_run=1)
    assert not Node.objects.exists()
    assert not Policy.objects.exists()
    assert dry == send("ocean", HOST)


def test_a_misspelt_dry_run_imports_nothing(send):
    assert "dry_run" in send("nodes", SHEET, 400, dryrun=1)["errors"][0]["detail"]
    assert not Node.objects.exists()


def test_repeating_an_import_makes_no_revision(send):
    send("ocean", HOST)
    before = generations.current()
    again = send("ocean", HOST)["changes"]
    assert (again["nodes"]["unchanged"], again["policies"]["unchanged"]) == (1, 2)
    assert all(generations.current()[name] == before[name] for name in (generations.NODES, generations.RULES))
    assert Change.objects.filter(kind="policy").count() == 2


def test_a_changed_file_makes_a_revision_that_names_its_author(send):
    send("ocean", HOST)
    send("ocean", HOST.replace("max: 8", "max: 4"))
    latest = Policy.objects.get(name="ocean-paid").revisions.first()
    assert (latest.revision, latest.user, latest.after["resources"]) == (2, "root", [{"id": "cpu", "max": 4}])


def test_an_existing_node_keeps_what_the_file_does_not_mention(send):
    sources = [{"kind": "agent"}]
    inventory.add_node(name="n1", capacity={"cpu": 1000, "gpu": 2000}, labels={"zone": "a"}, sources=sources)
    assert send("nodes", SHEET)["changes"]["nodes"] == {"added": 1, "changed": 1, "unchanged": 0}
    node = Node.objects.get(name="n1")
    assert node.capacity == {"cpu": 16000, "ram": 64 * GIB, "gpu": 2000}
    assert (node.labels, node.sources) == ({"zone": "a", "rack": "r1"}, sources)


def test_one_bad_row_imports_nothing(refusal):
    assert refusal("nodes", SHEET + "n3,many,1,r\n").startswith("line 4:")
    assert not Node.objects.exists()


def test_a_mirrored_namesake_stops_the_whole_import(send):
    send("ocean", HOST)
    Node.objects.all().delete()
    Policy.objects.filter(name="ocean-paid").update(origin="Ocean node far")
    assert "Ocean node far" in send("ocean", HOST, 409)["errors"][0]["detail"]
    assert not Node.objects.exists()


def test_naming_a_node_confines_the_policies_to_it(send):
    reply = send("ocean", HOST, node="gpu-07")
    assert [node["name"] for node in reply["nodes"]] == ["gpu-07"]
    assert {policy["name"]: policy["applies_to"]["nodes"] for policy in reply["policies"]} == {
        "gpu-07-ocean-paid": ["gpu-07"],
        "gpu-07-ocean-any.other.app": ["gpu-07"],
    }


@pytest.mark.parametrize("content_type", ["application/json", "application/x-www-form-urlencoded", "text/csv", "x/y"])
def test_any_content_type_is_taken_as_the_file(send, content_type):
    assert len(send("nodes", SHEET, content_type=content_type)["nodes"]) == 2


def test_only_operators_import(api_as):
    assert api_as("ann").post("/api/v1/import/nodes/?dry_run=1", SHEET, content_type="text/csv").status_code == 403


def test_an_unknown_kind_lists_the_known(send):
    assert "“ocean”" in send("oceans", HOST, 404)["errors"][0]["detail"]


@pytest.mark.parametrize("kind", ["nodes", "ocean", "boinc"])
def test_empty_and_oversized_files_are_refused(refusal, kind):
    assert "empty" in refusal(kind, "")
    assert "too large" in refusal(kind, b"x" * (16 * 2**20 + 1))


def test_queries_do_not_grow_with_each_node(send, django_assert_max_num_queries):
    sheet = "name,cpu\n" + "".join(f"n{number},8\n" for number in range(1000))
    for file in (sheet, sheet.replace(",8", ",9")):
        with django_assert_max_num_queries(50):
            send("nodes", file)
    assert Node.objects.filter(declared__cpu=9000).count() == 1000


def test_a_mirrored_entry_gives_discovered_capacity_and_a_fresh_reading(db):
    def mirror(labels):
        entry = NodeEntry(
            {"name": "k1", "capacity": {"cpu": 4}, "labels": labels},
            None,
            MirrorState("kubernetes", allocated={"cpu": 500}),
        )
        apply_import(validated=validate(ImportContents([entry])), title="", author="", now=now)

    now = timezone.now()
    mirror({"old": "1"})
    mirror({"new": "1"})
    node = Node.objects.get()
    assert (node.declared, node.discovered, node.labels) == ({}, {"cpu": 4000}, {"new": "1"})
    assert (node.sources, node.reading.allocated, node.reading.at) == ([{"kind": "kubernetes"}], {"cpu": 500}, now)


def test_a_repeated_import_does_not_take_the_fleet_lock(send):
    send("nodes", "name,cpu\nn1,4")
    before = generations.current()
    send("nodes", "name,cpu\nn1,4")
    assert generations.current() == before


def test_a_change_between_the_plan_and_the_lock_is_kept(driver, send):
    late = [{"name": "n1", "labels": {"rack": "r1"}}]

    def get_in_first(execute, sql, params, *rest):
        if late and "nodes_counter" in sql and generations.FLEET in (params or ()):
            inventory.add_node(**late.pop())
        return execute(sql, params, *rest)

    with connection.execute_wrapper(get_in_first):
        assert send("nodes", "name,cpu\nn1,4")["changes"]["nodes"]["changed"] == 1
    assert (driver.show("n1")["capacity"], driver.show("n1")["labels"]) == ({"cpu": 4}, {"rack": "r1"})

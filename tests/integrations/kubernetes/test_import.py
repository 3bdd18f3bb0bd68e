import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from hypothesis import given, settings
from hypothesis import strategies as st

from integrations.imports.contents import UnreadableFile, read_file
from integrations.imports.plan import validate
from integrations.registry import IMPORTERS
from tests.support.api_driver import codes
from tests.support.imports import noted
from tests.support.kubernetes import container, dump, node, pod
from tests.support.pages import client_as, text_of

ITEMS = [
    node("g", cpu=32, memory="256Gi", gpu=4, pods=110, allocatable={"cpu": "31500m"}, labels={"zone": "a"}),
    pod("train", on="g", cpu=4, memory="1.5Gi", gpu=1, spec={"initContainers": [container("fetch", cpu=6)]}),
    pod("web", on="g", cpu="250m", status={"phase": "Running"}),
    pod("done", on="g", cpu=9, status={"phase": "Succeeded"}),
    pod("waiting", cpu=9),
]
FILE = dump(*ITEMS)


def fault(load, text):
    return load(text, status=400)["errors"][0]["detail"]


def line_of(text, part):
    return text[: text.index(part)].count("\n") + 1


def test_a_dump_gives_mirrored_nodes_with_their_pods_requests(driver, load):
    reply = load(FILE)
    shown = driver.show("g")
    assert shown["capacity"] == {"cpu": 32, "ram": 256, "gpu": 4}
    assert shown["allocatable"] == {"cpu": 31.5, "ram": 256, "gpu": 4}
    assert shown["allocated"] == {"cpu": 6.25, "ram": 1.5, "gpu": 1}
    assert (shown["labels"], shown["sources"], shown["stale"]) == ({"zone": "a"}, [{"kind": "kubernetes"}], False)
    assert noted(reply, "no unit", "pods") and noted(reply, "wait for a node", "default/waiting")
    assert driver.check(cpu=25)["verdict"] == "fits"
    assert codes(driver.submit(cpu=1).json()) == {"node_mirrored"}
    driver.wait(181)
    assert driver.show("g")["stale"]
    assert load(FILE)["changes"]["nodes"] == {"added": 0, "changed": 0, "unchanged": 1}
    assert not driver.show("g")["stale"]


def test_a_dry_run_s_node_can_be_posted_as_it_is(driver, api):
    reply = api.post("/api/v1/import/kubernetes/?dry_run=1", FILE.encode(), content_type="application/json").json()
    posted = api.post("/api/v1/nodes/", reply["nodes"][0]).json()
    assert (posted["sources"], posted["allocatable"]["cpu"]) == ([{"kind": "kubernetes"}], 31.5)


def test_the_admin_previews_a_dump(db):
    form = {"kind": "kubernetes", "file": SimpleUploadedFile("dump.json", FILE.encode())}
    preview = text_of(client_as("root", "operator").post("/admin/import/", form))
    assert "g New 32 CPUs" in preview and "default/waiting" in preview


def test_cordoned_and_not_ready_nodes_take_no_jobs_until_that_ends(driver, load):
    load(node("a", cpu=4, spec={"unschedulable": True}), node("b", cpu=4, ready="Unknown"))
    assert [codes(driver.check(node=name, cpu=1)) for name in "ab"] == [{"node_draining"}, {"node_unreachable"}]
    load(node("a", cpu=4), node("b", cpu=4))
    assert driver.check(cpu=1)["fitting_nodes"] == 2


def test_a_device_that_recovers_or_leaves_is_no_longer_reserved(driver, load):
    load(node("a", cpu=4, gpu=2, allocatable={"gpu": 1, "x.io/fpga": 0}, **{"x.io/fpga": 1}))
    assert driver.show("a")["reserved"] == {"gpu": 1, "x.io/fpga": 1}
    load(node("a", cpu=4, gpu=2))
    assert driver.show("a")["allocatable"] == {"cpu": 4, "gpu": 2}


def test_devices_keep_their_names_and_what_has_no_place_is_noted(load):
    devices = {"amd.com/gpu": 2, "nvidia.com/mig-1g.5gb": 7, "hugepages-2Mi": "1Gi", "sgx.intel.com/epc": "64Gi"}
    tainted = node("a", cpu=4, spec={"taints": [{"key": "mine"}]}, **devices)
    shared = node("b", cpu=4, gpu=80, labels={"nvidia.com/gpu.replicas": "10"})
    reply = load(tainted, shared, pod(on="elsewhere", cpu=1), {"kind": "Service"})
    assert reply["nodes"][0]["capacity"] == {"cpu": 4, "gpu": 2, "nvidia.com/mig-1g.5gb": 7, "sgx.intel.com/epc": 2**36}
    for word in ("hugepages-2Mi", "mig-1g.5gb", "Taints", "replica", "elsewhere", "Service"):
        assert noted(reply, word), word


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        ("nvidia.com/gpu", {"nvidia.com/gpu.replicas": "10"}),
        ("nvidia.com/gpu.shared", {"nvidia.com/gpu.replicas": "10"}),
        ("nvidia.com/gpu.shared", {"nvidia.com/gpu.count": "2"}),
    ],
)
def test_replicas_count_as_parts_of_their_cards(driver, load, key, labels):
    load(pod(on="a", **{key: 3}), node("a", cpu=4, labels=labels, allocatable={key: 10}, **{key: 20}))
    assert [driver.show("a")[figure]["gpu"] for figure in ("capacity", "allocatable", "allocated")] == [2, 1, 0.3]


@pytest.mark.parametrize(
    "register",
    [
        "GPU-a,10,40000,100,NVIDIA-A100,0,true:GPU-b,10,40000,100,NVIDIA-A100,0,true:",
        json.dumps([{"id": uuid, "count": 10, "devmem": 40000, "devcore": 100} for uuid in ("GPU-a", "GPU-b")]),
    ],
    ids=["list", "json"],
)
def test_hami_gives_out_real_cards_by_their_memory(driver, load, register):
    shared = node("a", cpu=4, gpu=20)
    shared["metadata"]["annotations"] = {"hami.io/node-nvidia-register": register}
    load(
        shared,
        pod("whole", on="a", gpu=1),
        pod("quarter", on="a", gpu=1, **{"nvidia.com/gpumem": "10k"}),
        pod("busy", on="a", gpu=1, **{"nvidia.com/gpumem-percentage": 10, "nvidia.com/gpucores": 30}),
    )
    assert (driver.show("a")["capacity"], driver.show("a")["allocated"]["gpu"]) == ({"cpu": 4, "gpu": 2}, 1.55)


def test_a_node_whose_pods_hold_resource_claims_says_so(driver, load):
    load(node("a", cpu=4), pod(on="a", cpu=1, spec={"resourceClaims": [{"name": "card"}]}))
    assert driver.show("a")["labels"] == {"uncounted:devices": "resource claims"}


def test_an_extended_resource_in_bytes_is_booked_and_checked(driver, load):
    name = "example.com/scratch"
    load(node("a", cpu=4, **{name: "60Gi"}), pod(on="a", **{name: "512Mi"}))
    assert driver.show("a")["free"][name] == 59.5 * 2**30
    assert [driver.check(cpu=1, **{name: size})["verdict"] for size in ("59Gi", "60Gi")] == ["fits", "waits"]


@pytest.mark.parametrize(("key", "value"), [("team", "ml"), ("node.kubernetes.io/disk-pressure", "")])
def test_a_tainted_node_fits_only_a_check_that_selects_its_taint(driver, load, key, value):
    load(
        node("kept", cpu=64, spec={"taints": [{"key": key, "value": value, "effect": "NoSchedule"}]}),
        node("shy", cpu=4, spec={"taints": [{"key": key, "effect": "PreferNoSchedule"}]}),
    )
    assert driver.check(cpu=1)["fitting_nodes"] == 1
    refused = driver.check(node="kept", cpu=8)
    assert (refused["verdict"], codes(refused)) == ("refused", {"node_tainted"})
    label = f"taint:{key}", driver.show("kept")["labels"][f"taint:{key}"]
    assert "=".join(label) in refused["reasons"][0]["message"]
    assert driver.check(cpu=8, labels=dict([label]))["verdict"] == "fits"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE.replace("\n", "\r\n"),
        f"```json\n{FILE}\n```\n",
        FILE.replace('"32"', "32"),
        json.dumps(ITEMS),
        dump(*ITEMS[::-1], ITEMS[1]),
    ],
    ids=["windows", "markdown", "bare-number", "bare-list", "pods-first-and-twice"],
)
def test_other_forms_of_a_dump_give_the_same_nodes(load, text):
    assert load(text)["nodes"] == load(FILE)["nodes"]


def test_one_node_and_the_apis_own_list_are_read(load):
    unnamed = {key: value for key, value in ITEMS[0].items() if key != "kind"}
    for document in (ITEMS[0], {"kind": "NodeList", "items": [unnamed]}):
        reply = load(json.dumps(document))
        assert reply["nodes"][0]["name"] == "g" and noted(reply, "no pods")


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ('"1.5Gi"', '"1.5GB"', "not a Kubernetes quantity"),
        ('"250m"', '"0,25"', "with a point"),
        ('"250m"', '"-1"', "negative"),
        ('"250m"', "[7]", "text in quotes"),
        ('"250m"', "250m", "not JSON"),
        ('"250m"', '"250m",', "no comma"),
        ('"requests"', '"reqests"', "Did you mean 'requests'"),
        ('"nodeName"', '"nodename"', "letter case"),
        ('"Pod"', '"Pod "', "Node or Pod"),
        ('"Node"', '"node"', "Node or Pod"),
        ('"250m"', '"250m" // small', "no comments"),
        ('"Succeeded"', '"Succeded"', "not one of"),
    ],
)
def test_a_typo_names_its_line_and_nothing_is_imported(api, load, right, wrong, cause):
    detail = fault(load, FILE.replace(right, wrong, 1))
    assert detail.startswith(f"line {line_of(FILE, right)}: ") and cause in detail
    assert api.get("/api/v1/nodes/").json()["results"] == []


def test_a_fault_of_a_whole_node_names_the_line_where_it_starts(load):
    text = json.dumps([ITEMS[0], ITEMS[1], ITEMS[0]]).replace('{"apiVersion"', '\n{"apiVersion"')
    assert fault(load, text) == "line 4: The node g is listed twice, first on line 2."


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[" * 10**6, "nested more than 32"),
        (FILE.replace('"idle"', "[" * 40 + "]" * 40), "nested more than 32"),
        ("[" + "0," * 4_000_000, "more than 4,000,000 values"),
        ("apiVersion: v1\nitems: []", "-o json"),
        (FILE + FILE, "More follows"),
        (FILE[: FILE.index('"spec"')], "ends too early"),
        (dump(ITEMS[1]), "no nodes"),
    ],
    ids=["deep", "deep-inside", "huge", "yaml", "two", "cut", "pods"],
)
def test_what_is_no_dump_is_refused_with_the_cause(load, text, cause):
    assert cause in fault(load, text)


SCRAPS = st.sampled_from([*'"{}[],:\n\\-e9', "null", "true", "[]", "{}", '"x"', "\\ud800", "\\u0000", "1e999", "NaN"])


@pytest.mark.slow
@settings(max_examples=200)
@given(st.lists(st.tuples(st.floats(0, 1), SCRAPS, st.booleans()), min_size=1, max_size=2))
def test_a_damaged_dump_is_read_or_refused_with_a_line(edits):
    text = json.dumps(ITEMS)
    for where, scrap, whole_value in edits:
        start = end = int(where * len(text))
        if whole_value and (found := text.find(': "', start)) > 0:
            start, end = found + 2, text.find('"', found + 3) + 1
        text = text[:start] + scrap + text[end:]
    try:
        found = validate(read_file(IMPORTERS["kubernetes"], text.encode())).documents()
    except UnreadableFile as refusal:
        assert refusal.detail.startswith("line ")
    else:
        assert json.dumps(found, ensure_ascii=False, allow_nan=False).encode() and len(found["nodes"]) == 1

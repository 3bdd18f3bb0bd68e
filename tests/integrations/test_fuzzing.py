"""Whatever a file holds, an importer gives documents that the API takes again, or a fault with its line."""

import csv
import io
import json
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from integrations.imports.contents import UnreadableFile, read_file
from integrations.imports.plan import plan, validate
from integrations.ocean import reply
from integrations.registry import IMPORTERS
from nodes.serializers import NodeSerializer
from policies.serializers import PolicySerializer
from tests.support.imports import PASSWORD, sample

pytestmark = pytest.mark.django_db

SAMPLES = [
    ("jobs", "sacct.txt"),
    ("jobs", "jobs.csv"),
    ("nodes", "nodes.csv"),
    ("ocean", "ocean-next.json"),
    ("boinc", "config.xml"),
    ("boinc", "config_aux.xml"),
]
SCRAPS = st.binary(max_size=3) | st.sampled_from(
    [*(bytes([byte]) for byte in b"\"',;:{}[]<>/&\\\n\r\t\0-.e09"), b"\\ud800", b"1e999", b"/*", b"null", b"9" * 30]
)
KEYS = "id type kind total min max inUse constraints perUnit aggregate shareable cpuList resources environments free"
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 2.5, -1, 1e-9, 1e9, 1e300, 10**40, "", "cpu", "gpu", "left", "8Gi", "\0\ud800"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*KEYS.split(), "\ud800"]), inner),
    max_leaves=4,
)


def survives(kind, data):
    try:
        checked = validate(read_file(IMPORTERS[kind], data))
        plan(checked)
    except UnreadableFile as fault:
        assert fault.detail.startswith("line ")
        return fault.detail
    found = checked.documents()
    brought = {"resources": {name for node in found["nodes"] for name in node["capacity"]}}
    assert all(NodeSerializer(data=node).is_valid() for node in found["nodes"])
    assert [PolicySerializer(context=brought).run_validation(each) for each in found["policies"]] == found["policies"]
    return json.dumps(found, ensure_ascii=False, allow_nan=False).encode().decode()


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), SAMPLES)
@settings(max_examples=60)
@given(edits=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), SCRAPS), min_size=1, max_size=3))
def test_a_damaged_file_never_crashes_or_leaks(kind, name, edits):
    data = sample(name).encode()
    for where, cut, scrap in edits:
        at = int(where * len(data))
        data = data[:at] + scrap + data[at + cut :]
    assert PASSWORD not in survives(kind, data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["nodes", "ocean", "boinc"])
@given(scraps=st.lists(SCRAPS, max_size=12))
def test_noise_never_crashes(kind, scraps):
    survives(kind, b"".join(scraps))


def objects(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(inner)


@pytest.mark.slow
@settings(max_examples=50)
@given(edits=st.lists(st.tuples(st.integers(0, 99), st.sampled_from(KEYS.split()), VALUES), min_size=1, max_size=2))
def test_any_value_anywhere_in_an_ocean_file_never_crashes_the_importer_or_the_mirror(edits):
    config = json.loads(sample("ocean-next.json"))
    places = list(objects(config))
    for place, key, value in edits:
        places[place % len(places)][key] = json.loads(json.dumps(value))
    data = json.dumps(config).encode()
    survives("ocean", data)
    try:
        mirrored = validate(reply.contents(reply.read_environments(data), node="sea", machine={}))
    except UnreadableFile as fault:
        assert fault.detail.isprintable()
    else:
        assert all(policy["applies_to"]["nodes"] == ["sea"] for policy in mirrored.policies)


LABELS = st.text(st.characters(categories=["L", "N", "P", "Zs"]), min_size=1, max_size=8).map(str.strip).filter(bool)


@pytest.mark.slow
@given(
    rows=st.lists(st.tuples(st.integers(1, 99_999), LABELS), min_size=1, max_size=4),
    separator=st.sampled_from(",;\t"),
    point=st.sampled_from(".,"),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_any_sheet_that_a_spreadsheet_writes_is_read_back(rows, separator, point, ending, quoting):
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=ending, quoting=quoting)
    writer.writerow(["Name", "CPU", "Rack"])
    writer.writerows([f"n{i}", f"{cpu / 100:.2f}".replace(".", point), rack] for i, (cpu, rack) in enumerate(rows))
    nodes = validate(read_file(IMPORTERS["nodes"], file.getvalue().encode())).documents()["nodes"]
    assert [(round(node["capacity"]["cpu"] * 100), node["labels"]["rack"]) for node in nodes] == [
        (cpu, normalize("NFC", rack)) for cpu, rack in rows
    ]

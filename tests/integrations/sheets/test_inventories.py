"""Lists of nodes in their owners' words, in workbooks and on wiki pages."""

import io
from datetime import date
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from integrations.imports.contents import UnreadableFile, decode_text, read_file
from integrations.imports.plan import validate
from integrations.registry import IMPORTERS
from tests.support.imports import noted, sample

pytestmark = pytest.mark.django_db

NODES = [
    {"name": "gpu_1", "capacity": {"cpu": 32, "ram": 256, "gpu": 4}, "labels": {"rack": "r1", "gpu-model": "A100"}},
    {"name": "cpu-1", "capacity": {"cpu": 8, "ram": 62.5}, "labels": {"rack": "r1"}},
]
ROWS = [
    ["Hostname", "Cores", "Memory", "GPUs", "Rack"],
    ["gpu_1", 32, 256, "4x A100", "r1"],
    ["cpu-1", 8, 62.5, None, "r1"],
]
SHEET = "xl/worksheets/sheet1.xml"


def read(file, kind="nodes"):
    return validate(read_file(IMPORTERS[kind], file.encode() if isinstance(file, str) else file)).documents()


def only(file):
    (node,) = read(file)["nodes"]
    return node["capacity"], node["labels"]


def fault(file):
    with pytest.raises(UnreadableFile) as raised:
        read(file)
    return raised.value.detail


def workbook(rows=ROWS, change=lambda sheet: None):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    change(book.active)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def with_xml(data, old, new):
    file = io.BytesIO()
    with ZipFile(io.BytesIO(data)) as source, ZipFile(file, "w", ZIP_DEFLATED) as target:
        assert old in source.read(SHEET)
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new) if name == SHEET else source.read(name))
    return file.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    ("kind", "name"), [("nodes", "nodes.csv"), ("ocean", "ocean-next.json"), ("boinc", "config_aux.xml")]
)
def test_a_file_saved_on_windows_gives_the_same(kind, name, encoding):
    assert read(sample(name).replace("\n", "\r\n").encode(encoding), kind) == read(sample(name), kind)


@pytest.mark.slow
@given(st.text("™€×é’°Å東京🚀;,8 \n", min_size=1))
def test_utf8_is_never_taken_for_another_encoding(text):
    assert decode_text(f"name;room\n{text}".encode()) == f"name;room\n{text}"


@pytest.mark.parametrize(
    "header",
    [
        "Hostname,Cores,Memory,GPUs",
        "Server,Processors,RAM,GPU",
        "HOST NAME,CPU cores,Total memory (GiB),# GPUs",
        "node_name,num_cpus,mem_gib,gpu_count",
        'Machine,vCPUs,"RAM\n[GiB]",Number of GPUs',
        "Node,No. of cores,Memory in GiB,Graphics cards",
    ],
)
def test_headers_as_inventories_have_them(header):
    assert only(f"{header}\na,32,256,4") == ({"cpu": 32, "ram": 256, "gpu": 4}, {})


def test_a_unit_may_be_part_of_a_header():
    assert only("name,cpu_milli,memory_mib,Storage TiB\na,1500,512,2")[0] == {"cpu": 1.5, "ram": 0.5, "disk": 2048}


def test_units_may_have_a_row_of_their_own():
    assert only("name,cpu,ram\n,cores,MiB\na,8,512")[0] == {"cpu": 8, "ram": 0.5}


def test_another_header_for_the_model_gives_the_label_too():
    assert only("name,gpus,GPU type\na,4,A100")[1] == {"gpu-type": "A100", "gpu-model": "A100"}


def test_cores_beside_sockets_are_not_multiplied_and_a_note_says_so():
    reply = read("name,sockets,cores\na,2,32")
    assert reply["nodes"][0]["capacity"] == {"cpu": 32} and noted(reply, "not multiplied by 'sockets'")


def test_a_column_of_models_beside_one_of_counts_is_a_label():
    capacity, labels = only("Hostname,Server,CPU,Cores,Threads,GPU,GPU count\na,R750,2x Xeon 6338,64,128,RTX 4090,2")
    assert capacity == {"cpu": 64, "gpu": 2}
    assert labels == {"server": "R750", "cpu-model": "2x Xeon 6338", "threads": "128", "gpu-model": "RTX 4090"}


def test_the_documented_headers_win_and_a_column_of_words_stays_a_label():
    reply = read("name,host,cpu,cores,storage\na,b,64,32,lustre")
    assert reply["nodes"][0]["labels"] == {"host": "b", "cores": "32", "storage": "lustre"}
    assert noted(reply, "'cores'", "cpu is read from 'cpu'") and noted(reply, "'storage'", "no amounts")


@pytest.mark.parametrize(
    ("cell", "count", "model"),
    [
        *((cell, 4, "A100") for cell in ("4x A100", "4 x A100", "4×A100", "4xA100", "4X A100", "4*A100", "4 A100s")),
        *((cell, 4, "A100") for cell in ("A100 x4", "A100 × 4", "A100x4", "A100 (4)", "A100 (4x)", "4 (A100)")),
        ("gpu:a100:4", 4, "a100"),
        ("8x NVIDIA A100-SXM4 (80 GB)", 8, "NVIDIA A100-SXM4 (80 GB)"),
        ("4x A100, 80GB", 4, "A100, 80GB"),
        ("2 x 4090", 2, "4090"),
        ("RTX 4090 x 2", 2, "RTX 4090"),
        ("4x Titan X", 4, "Titan X"),
        ("8x MI300X", 8, "MI300X"),
        ("2x L40S", 2, "L40S"),
        ("2x A100 + 1x V100", 3, None),
        ("4 cards", 4, None),
        ("None", 0, None),
    ],
)
def test_cards_with_their_model(cell, count, model):
    assert only(f"name;gpus\na;{cell}") == ({"gpu": count}, {"gpu-model": model} if model else {})


def test_modules_and_sockets_are_multiplied_out():
    assert only("name,cores,ram,disk\na,2x32,8 x 32 GiB DDR4,2 TiB NVMe")[0] == {"cpu": 64, "ram": 256, "disk": 2048}


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        ("name,gpus\na,A100", "how many cards"),
        ("name,gpus\na,RTX 4090", "how many cards"),
        ("name,gpus\na,3090 Ti", "how many cards"),
        ("name,gpus\na,24 GB", "how many cards"),
        ("name,gpus\na,2x4", "how many cards"),
        ("name,gpus\na,2x A100 2x V100", "how many cards"),
        ("name,disk\na,2x 960 GB", "mirrored"),
        ("name,processors\na,2x Xeon 6338", "number of cores"),
        ("name\tram\na\t1.024", "Write 1024, or else 1.0240"),
        ('name,ram\na,1.024\nb,"62,5"', "Write 1024, or else 1.0240"),
        ("name,memory\na,257000", "MiB or GiB"),
        ("name,processors,cores\na,2,64", "could both be cpu"),
        ("name,processors,cores per processor\na,2,32", "may count sockets"),
        ("name,gpus,gpu model\na,4x A100,V100", "'A100' in one column and 'V100' in another"),
        ("Server,a,b\nCores,8,16\nMemory,64,128", "Transpose"),
        ("host,server\na,b", "could both be name"),
        ("| name | gpus |\n|--|--|\n| ~~a~~ | 4 |", "struck out"),
    ],
)
def test_what_is_ambiguous_names_its_cause(file, cause):
    assert cause in fault(file)


def test_ram_that_may_be_in_another_unit_is_noted():
    reply = read("name,ram\na,256 GB\nb,65536")
    assert noted(reply, "238.4 GiB", "line 2") and noted(reply, "ram (MiB)", "line 3")


def test_headings_subtotals_and_footnotes_are_skipped_with_a_note():
    reply = read("rack,name,cpu\nGPU servers,,\nr1,a,8\nSubtotal,1,8\nr2,b,8\n,Total:,16\nSource: IT\n")
    assert [node["name"] for node in reply["nodes"]] == ["a", "b"]
    assert noted(reply, "Skipped", "lines 2, 4, 6, 7")


@pytest.mark.parametrize(
    "page",
    [
        """# Servers
Ask Kim, or see the rota.

| **Hostname** | Cores | Memory | GPUs | Rack |
|:---|--:|--:|---|---|
| [gpu\\_1](https://wiki.example/gpu) | 32 | 256 | 4x A100 | `r1` |

## Without cards
Server | Rack | RAM | Cores
--- | --- | --- | ---
**cpu-1** | r1 | 62.5 | 8

Last checked in May.""",
        """h1. Servers
||Hostname||Cores||Memory||GPUs||Rack||
|[gpu_1|https://wiki.example/gpu]|32|256|4x A100|{{r1}}|
|*cpu-1*|8|62,5| |r1|""",
        """== Servers ==
{| class="wikitable"
|+ The lab
! Hostname !! Cores !! Memory
! scope="col" | GPUs
! Rack
|-
| [[Servers/1|gpu_1]] || 32 || style="text-align: right" | 256 || 4&times; A100 || rowspan="2" | r1
|-
! '''cpu-1'''
| 8
| 62.5
|
|}
[[Category:Lab]]""",
        "Servers\nHostname \tCores \tMemory \tGPUs \tRack\n"
        "gpu_1 \t32 \t256 \t4×\u00a0A100 \tr1\ncpu-1 \t8 \t62.5 \t– \tr1",
    ],
    ids=["markdown", "confluence", "mediawiki", "copied-from-the-page"],
)
def test_a_table_from_a_wiki(page):
    assert read(page)["nodes"] == NODES


@pytest.mark.slow
def test_a_workbook_with_a_cover_a_title_merged_cells_and_a_total(send):
    def dress(sheet):
        sheet.parent.create_sheet("Cover", 0).append(["Name", "Kim"])
        sheet.merge_cells("E4:E5")

    reply = send("nodes", workbook([["The lab"], [], *ROWS, ["Total", "=SUM(B4:B5)"]], dress))
    assert reply["nodes"] == NODES
    assert noted(reply, "Only the sheet 'Sheet'", "'Cover'") and noted(reply, "Skipped", "lines 1, 6")


def test_a_point_before_three_digits_is_a_decimal_point_where_the_file_shows_that():
    for file in ("name,ram\na,1.125", "name\tram\tcpu\na\t1.125\t0.5", workbook([["name", "ram"], ["a", 1.125]])):
        assert only(file)[0]["ram"] == 1.125
    assert "ambiguous" in fault(workbook([["name", "ram", "cpu"], ["a", "1.125", 0.5]]))


def test_colours_wide_digits_and_separate_accents_read_as_plain_text():
    assert only("name,cpu,room\n\x1b[32ma\x1b[0m,\uff16\uff14,Zu\u0308rich") == ({"cpu": 64}, {"room": "Zürich"})


def test_a_workbooks_cells_read_as_they_are_shown():
    def dress(sheet):
        sheet["B2"].number_format = '0.0 "TiB"'
        sheet["D2"].number_format = "000"

    data = workbook([["name", "disk", "bought", "rack", "cpu"], ["a", 1.5, date(2024, 2, 1), 7, "=2*32"]], dress)
    assert "line 2: The formula in E2 has no result" in fault(data)
    calculated = with_xml(data, b"</f><v />", b"</f><v>64</v>")
    assert only(calculated) == ({"cpu": 64, "disk": 1536}, {"bought": "2024-02-01", "rack": "007"})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (b"<sheetData>", b"<sheetData>" + b" " * 2**24, "unpacked"),
        (b"<sheetData>", b"<sheetData>" + b"<a>" * 40, "nested 32 deep"),
        (b"<worksheet", b'<!DOCTYPE w [<!ENTITY a "b">]><worksheet', "entities"),
        (b'<row r="3"', b'<row r="999999999"', "200,000 lines"),
        (b"</sheetData>", b'<row><c r="XFD1"/></row>' * 200 + b"</sheetData>", "2,000,000 cells"),
        (b"</sheetData>", b"", "damaged"),
    ],
    ids=["large", "deep", "entity", "far-row", "wide", "damaged"],
)
def test_a_workbook_past_the_limits_is_refused(old, new, cause):
    assert cause in fault(with_xml(workbook(), old, new))


def test_other_spreadsheet_files_are_named():
    assert ".xls workbook" in fault(b"\xd0\xcf\x11\xe0" + bytes(100))
    assert "damaged" in fault(workbook()[:-100])

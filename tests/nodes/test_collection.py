import base64
import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from django.db import connection
from django.utils import timezone

from headroom.common.units import GIB
from headroom.core.credentials import mask_url
from headroom.core.errors import Invalid
from jobs.metering import collection
from nodes import inventory, readings
from nodes.models import Node, NodeUse, Probe
from nodes.scraping.scraper import ScrapeTarget, scrape
from nodes.source_urls import mask_sources
from tests.support.exporters import dcgm_page, exporter, hang, node_page
from tests.support.metering import add_node, ago, host, reading, used
from tests.support.programs import eventually, free_port, program, running

pytestmark = pytest.mark.django_db


def collect_round():
    for chunk in collection.plan_round():
        collection.collect(node_ids=chunk, clock=timezone.now)
    collection.forget_removed_sources()


def source(url, kind="node_exporter"):
    return {"kind": kind, "url": url}


@pytest.mark.slow
def test_a_real_node_exporter_and_the_local_source_see_this_machine():
    port = free_port()
    with running([program("prometheus-node-exporter"), f"--web.listen-address=127.0.0.1:{port}"], port=port):
        add_node("scraped", sources=[source(f"http://127.0.0.1:{port}")])
        add_node("local", sources=[{"kind": "local"}])
        eventually(lambda: collect_round() or "cpu" in used("scraped"))
    scraped, local = host("scraped").capacity, host("local").capacity
    assert (scraped["cpu"], scraped["ram"]) == (psutil.cpu_count() * 1000, psutil.virtual_memory().total)
    assert 0 < local["cpu"] <= scraped["cpu"] and 0 < local["ram"] <= scraped["ram"]
    assert local["disk"] == psutil.disk_usage("/").total
    for name in ("scraped", "local"):
        assert reading(name).error == ""
        assert 0 < reading(name).used["ram"] < host(name).capacity["ram"]
    assert 0 <= reading("scraped").used["cpu"] <= scraped["cpu"]


def test_a_nodes_sources_make_one_sample_and_a_failed_one_keeps_what_it_found():
    with exporter(node_page(100)) as machine, exporter(dcgm_page(A=(50, 1024), B=(25, 0))) as gpus:
        node = add_node(sources=[source(machine.url), source(gpus.url, "dcgm")])
        collect_round()
        machine.page = node_page(115)
        collect_round()
        assert used() == {"cpu": 1, "ram": 32, "gpu": 0.75}

        machine.page, gpus.page = node_page(130, available=500), b"# The driver is gone.\n"
        collect_round()
        assert reading().error.startswith("dcgm: The page lists no GPU.")
        assert (host().capacity, used()["ram"]) == ({"cpu": 4000, "ram": 512 * GIB, "gpu": 2000}, 12)

        inventory.change_node(node=node, sources=[source(machine.url)])
        collect_round()
        assert (reading().error, "gpu" in host().capacity) == ("", False)


def endless(request):
    request.answer(200, Content_Length=None)
    while True:
        request.wfile.write(b"# more\n" * 10000)


def dripping(request):
    request.answer(200, Content_Length=None)
    while not request.server.closing.wait(0.02):
        request.wfile.write(b"#\n")


FAULTS = {
    "is HTML": b"<!doctype html>\n<title>Node Exporter</title>\n",
    "is empty": b"",
    "cut off in the middle": node_page(1)[:-3],
    "is incomplete": b"".join(node_page(1).splitlines(keepends=True)[:4]),
    "The page is cut off,": lambda request: request.answer(200, node_page(1), Content_Length=10**5),
    "larger than 8 MiB": endless,
    "is larger than": lambda request: request.answer(200, gzip.compress(b"#" * 2**24, 1), Content_Encoding="gzip"),
    "No complete reply within 2 s": hang,
    "No complete reply": dripping,
    "redirect (HTTP 302)": lambda request: request.answer(302, Location="/elsewhere"),
    "HTTP 500": lambda request: request.answer(500),
    "refused access": lambda request: request.answer(401),
    "without a reply": lambda request: None,
    "is not HTTP": lambda request: request.wfile.write(b"SSH-2.0-OpenSSH\r\n\r\n") and None,
}


@pytest.mark.slow
def test_each_fault_becomes_its_nodes_error_and_shows_no_address(settings, caplog):
    settings.SCRAPE_SECONDS = 2
    causes = list(FAULTS)

    def page(request):
        fault = FAULTS[causes[int(request.path[1:].partition("?")[0])]]
        return fault(request) if callable(fault) else fault

    with exporter(page) as server:
        urls = {cause: f"http://ann:s3cret@127.0.0.1:{server.server_port}/{n}" for n, cause in enumerate(causes)}
        urls["Connection refused"] = f"http://ann:s3cret@127.0.0.1:{free_port()}/"
        urls["TLS failed"] = server.url.replace("http:", "https:")
        for number, url in enumerate(urls.values()):
            add_node(f"n{number}", cpu=8, sources=[source(f"{url}?token=s3cret")])
        collect_round()
    assert "/elsewhere" not in [request.path for request in server.requests]
    assert server.requests[0].headers["Authorization"] == f"Basic {base64.b64encode(b'ann:s3cret').decode()}"
    for number, cause in enumerate(urls):
        found = reading(f"n{number}")
        assert found.error.startswith("node_exporter: ") and cause in found.error
        assert (found.at, host(f"n{number}").capacity) == (None, {"cpu": 8000})
        assert "s3cret" not in found.error + caplog.text and "127.0.0.1" not in found.error


def test_an_error_goes_when_the_source_recovers_and_a_mirrors_error_stays():
    with exporter(b"") as server:
        node = add_node(sources=[source(server.url), source(server.url, "ocean")])
        readings.record_mirrors(states={node.pk: readings.MirrorState("ocean", error="No reply.")})
        collect_round()
        assert reading().error == "node_exporter: The page is empty.\nocean: No reply."
        stamp = reading().revision
        collect_round()
        assert reading().revision == stamp
        server.page = lambda request: request.answer(200, gzip.compress(node_page(1)), Content_Encoding="gzip")
        collect_round()
    assert (reading().error, used(), host().capacity) == ("ocean: No reply.", {"ram": 32}, {})


def test_a_node_is_handed_over_while_another_of_its_chunk_still_hangs():
    with exporter(hang) as slow, exporter(node_page(1)) as quick:
        outcomes = scrape(
            [ScrapeTarget(1, [source(slow.url)], {}), ScrapeTarget(2, [source(quick.url)], {})], timeout=60
        )
        assert [replies.target.node_id for replies in next(outcomes)] == [2]
    assert [replies.target.node_id for ready in outcomes for replies in ready] == [1]


@pytest.mark.django_db(transaction=True)
def test_a_node_that_is_being_scraped_is_not_scraped_again(settings):
    settings.SCRAPE_SECONDS = 60

    def collect():
        collection.collect(node_ids=[node.pk], clock=timezone.now)
        connection.close()

    with ThreadPoolExecutor(4) as pool, exporter(hang) as server:
        node = add_node(sources=[source(server.url)])
        rounds = [pool.submit(collect) for _ in range(4)]
        eventually(lambda: sum(each.done() for each in rounds) == 3 and server.requests)
        assert len(server.requests) == 1
    assert [each.result() for each in rounds] == [None] * 4


def test_the_claim_of_a_worker_that_died_lapses(settings):
    def dying_clock():
        if Probe.objects.exists():
            raise SystemExit
        return timezone.now()

    with exporter(node_page(1)) as server:
        node_ids = [add_node(sources=[source(server.url)]).pk]
        with pytest.raises(SystemExit):
            collection.collect(node_ids=node_ids, clock=dying_clock)
        collection.collect(node_ids=node_ids, clock=timezone.now)
        assert used() == {}
        collection.collect(node_ids=node_ids, clock=lambda: ago(-3 * settings.COLLECT_SECONDS))
        assert used() == {"ram": 32}


def test_a_round_starts_with_those_that_waited_longest_and_keeps_failing_nodes_apart():
    nodes = [add_node(name, sources=[{"kind": "local"}]) for name in "abc"]
    add_node("pushes", sources=[{"kind": "agent"}])
    add_node("unwatched")
    Probe.objects.bulk_create(
        Probe(node=node, due=time.time() - age) for node, age in zip(nodes, (1, 2, 3), strict=True)
    )
    with readings.editing([nodes[1].pk]) as edited:
        readings.set_errors(edited[nodes[1].pk], {"local": "It failed."})
    assert collection.plan_round() == [[nodes[2].pk, nodes[0].pk], [nodes[1].pk]]


def test_a_node_may_be_removed_while_it_is_scraped():
    with exporter(node_page(1)) as server:
        node = add_node(sources=[source(server.url)])
        collect_round()
        collection.collect(node_ids=[node.pk], clock=lambda: inventory.remove_node(node=node) or timezone.now())
    assert len(server.requests) == 2
    readings.delete_orphans()
    assert (Node.objects.count(), Probe.objects.count(), NodeUse.objects.count()) == (0, 0, 0)


@pytest.mark.parametrize(
    "url, shown",
    [
        ("http://ann:p@ss@gpu-07:9100/metrics", "http://***@gpu-07:9100/metrics"),
        ("https://t0ken@gpu-07/", "https://***@gpu-07/"),
        ("http://gpu-07/m?collect[]=cpu&API_KEY=abc&x=1", "http://gpu-07/m?collect[]=cpu&API_KEY=***&x=1"),
        ("http://gpu-07:9100/metrics", "http://gpu-07:9100/metrics"),
    ],
)
def test_a_masked_url_that_comes_back_keeps_its_credentials(url, shown):
    assert mask_url(url) == shown
    node = add_node(sources=[source(url)])
    changed = inventory.change_node(node=node, sources=[{"kind": "agent"}, *mask_sources(node.sources)])
    assert changed.sources == [{"kind": "agent"}, source(url)]


def test_stored_credentials_do_not_follow_a_masked_url_to_another_host():
    node = add_node(sources=[source("http://ann:s3cret@gpu-07/")])
    with pytest.raises(Invalid) as refusal:
        inventory.change_node(node=node, sources=[source("http://***@gpu-08/")])
    assert refusal.value.attr == "sources.0.url"

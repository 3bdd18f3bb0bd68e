"""Cards by model on Fleet, Node, Limits, "Will it run?" and a job's page."""

import pytest

from headroom.client.flags import flags_of
from headroom.client.wording import node_table
from tests.support.pages import client_as, links_in, read, text_of

T4, L40S, H100 = ("Tesla T4", 15360), ("NVIDIA L40S", 46068), ("NVIDIA H100 80GB HBM3", 81559)


@pytest.fixture
def ann(driver):
    driver.gpu_node("big", *[H100] * 4)
    driver.gpu_node("mixed", T4, L40S)
    driver.gpu_node("small", T4, T4)
    return client_as("ann")


@pytest.mark.slow
def test_a_site_whose_cards_are_not_described_sees_no_models(driver):
    driver.node(cpu=8, gpu=2)
    for path in ("/", "/limits/", "/will-it-run/"):
        assert b"gpu_model" not in client_as("ann").get(path).content
    assert "CARDS" not in node_table([driver.show()])[0]


@pytest.mark.slow
def test_fleet_says_what_is_available_of_each_model_and_links_to_a_request(ann, driver):
    driver.start(cpu=1, gpu_model=["l40s"])
    page = ann.get("/")
    for figures in ("4 of 4 On big", "0 of 1 See when one is free", "3 of 3 Up to 2 on small"):
        assert figures in read(page, "models")
    assert "big" in read(ann.get(links_in(page, "models")[0]), "verdict")


def test_a_node_names_each_of_its_cards(ann, driver):
    assert "L40S (48 GB)" in read(ann.get("/nodes/mixed/"), "card-1")
    assert "1 x T4 (16 GB), 1 x L40S (48 GB)" in node_table([driver.show("mixed")])[1]


def test_the_form_offers_the_models_and_keeps_those_of_a_link(ann):
    page = ann.get("/will-it-run/?gpu_model=t4,+l40s&gpu_memory=20")
    assert "Any T4 (16 GB) L40S (48 GB) H100 80GB HBM3 (80 GB) t4, l40s" in read(page, "card-kind")
    assert flags_of({"gpu_memory": 20, "gpu_model": ["t4", "l40s"]}) in text_of(page)
    assert "mixed" in read(page, "verdict")
    assert "40960Mi" in read(ann.get("/will-it-run/?gpu_memory=40960"), "card-kind")


def test_limits_narrows_to_the_nodes_with_a_model(ann, driver):
    driver.policy(quotas=[{"per": "user_on_model", "resources": {"gpu": "50%"}}])
    page = ann.get("/limits/?gpu_model=H100")
    assert "4 × H100 80GB HBM3 (80 GB)" in read(page, "groups") and "T4" not in read(page, "groups")
    assert "0 of 2 GPUs You, on H100 80GB HBM3" in read(page, "quotas")
    assert "contains “b200”" in text_of(ann.get("/limits/?gpu_model=b200"))
    assert "no card of this model" in text_of(ann.get("/limits/?gpu_model=H100&node=small"))


@pytest.mark.slow
def test_a_models_name_stays_text(driver):
    driver.gpu_node("a", ('<b>"x"</b>', 8192))
    for path in ("/", "/nodes/a/", "/limits/", "/will-it-run/?gpu_memory=99"):
        assert b'<b>"x"' not in client_as("ann").get(path).content
    assert "&lt;b&gt;" in str(client_as("ann").get("/").content)


@pytest.mark.slow
@pytest.mark.parametrize(
    "gpu, util, gib, enough",
    [
        (1, 0.9, 10, "cpu=1&gpu=1&gpu_memory=16"),
        (1, 0.9, 14, "cpu=1&gpu=1&gpu_memory=48"),
        (1, 0.9, 60, None),
        (4, 0.1, 30, "cpu=1&gpu=2&gpu_memory=80"),
        (4, 0.1, 70, None),
    ],
)
def test_right_sizing_counts_the_peak_of_gpu_memory(ann, driver, gpu, util, gib, enough):
    job = driver.start(cpu=1, gpu=gpu, gpu_memory=80)
    for memory in (gib, 1):
        driver.wait(10)
        driver.sample("big", cards=[{"index": index, "util": util, "memory": memory} for index in range(4)])
    assert driver.finish(job)["peak_gpu_memory"] == gib
    page = ann.get(f"/jobs/{job['id']}/")
    assert f"peaked at {gib} GiB" in read(page, "gpu-memory")
    assert links_in(page, "use") == ([f"/will-it-run/?{enough}"] if enough else [])

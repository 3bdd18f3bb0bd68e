import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dashboard.figures.region import gpu_choices, region_figure, region_label
from headroom.common import units
from policies.rules.effective_policy import EffectivePolicy
from policies.rules.feasible_region import violations
from policies.rules.policy import Ruleset

NODE = {"cpu": 16_000, "ram": 64 * units.GIB, "gpu": 4000}
RATIO = {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 3}]}


def space(*resources, free=NODE, **document):
    terms = EffectivePolicy([Ruleset.read({"name": "p", "resources": resources, **document})], {})
    return terms.room(free).restrict(terms.region)


def points(trace):
    return [(x, y) for x, y in zip(trace["x"], trace["y"], strict=True) if x is not None]


def test_a_ratio_is_a_wedge():
    (trace,) = region_figure([space(RATIO)], 0)["data"]
    assert trace["fill"] == "toself"
    assert {(16, 16), (16, 48)} <= set(points(trace))
    assert region_label([space(RATIO | {"min": 1})], 0) == (
        "A job without a GPU may take 1 to 16 CPUs and 1 to 48 GiB of RAM."
    )


def test_a_step_is_drawn_as_lines_and_two_steps_as_dots():
    figure = region_figure([space(RATIO | {"step": 8})], 0)
    assert points(figure["data"][0]) == [(8, 8), (8, 24), (16, 16), (16, 48)]
    assert "fill" not in figure["data"][0]
    assert figure["layout"]["xaxis"]["title"]["text"] == "CPU (cores), in steps of 8"

    (level,) = region_figure([space(RATIO, {"id": "ram", "step": 12, "max": 24})], 0)["data"]
    assert points(level) == [(4, 12), (12, 12), (8, 24), (16, 24)]

    (dots,) = region_figure([space(RATIO | {"step": 8}, {"id": "ram", "step": 16})], 0)["data"]
    assert (dots["mode"], points(dots)) == ("markers", [(8, 16), (16, 16), (16, 32), (16, 48)])


def test_what_fits_now_the_skus_and_the_request_lie_over_the_region():
    skus = {"one": {"cpu": 2000, "ram": 4 * units.GIB, "gpu": 1000}, "plain": {"cpu": 1000}}
    now = [space(RATIO, free=NODE | {"cpu": 4000})]
    _, fits, marks, request = region_figure([space(RATIO)], 1000, now=now, skus=skus, request={"cpu": 9000})["data"]
    assert max(points(fits)) == (4, 12)
    assert (marks["text"], points(marks), points(request)) == (["one"], [(2, 4)], [(9, 0)])


def test_only_skus_leave_only_points():
    menu = space(skus={"half": {"cpu": 2, "ram": 4, "gpu": 0.5}}, skus_only=True)
    assert gpu_choices([menu]) == [0, 500]
    assert [points(trace) for trace in region_figure([menu], 500)["data"]] == [[(2, 4)]]
    assert region_figure([menu], 0)["layout"]["annotations"][0]["text"] == "No job without a GPU is allowed."


def test_only_legal_counts_of_cards_are_offered():
    assert gpu_choices([space({"id": "gpu", "step": 2})]) == [0, 2000, 4000]


@pytest.mark.slow
@settings(max_examples=30)
@given(st.sampled_from([0.001, 0.5, 3]), st.sampled_from([0.001, 5, 12]), st.integers(0, 3), st.integers(0, 4))
def test_every_drawn_point_is_a_legal_request(cpu_step, ram_step, least, more):
    ratio = {"id": "cpu", "step": cpu_step, "constraints": [{"id": "ram", "min": least, "max": least + more + 1}]}
    legal = space(ratio, {"id": "ram", "step": ram_step})
    traces = region_figure([legal], 0)["data"]
    drawn = [point for trace in traces for point in points(trace)]
    hovered = [point for trace in traces for point in zip(trace["x"], trace["customdata"], strict=True) if point[0]]
    assert len(drawn) == len(hovered) > 0
    for cpu, ram in drawn + hovered:
        assert not violations(legal.rules, {"cpu": units.parse("cpu", cpu), "ram": units.parse("ram", ram)})

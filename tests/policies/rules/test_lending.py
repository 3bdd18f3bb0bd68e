from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from policies.rules.kinds.lending import JobLoad, Lending, NodeLoad, Pool, mid_pool, pool, reclaimable


def size(load, tier, warm_up=0, **settings):
    return pool(load, [Lending.read("p", {tier: settings, "warm_up": warm_up})], tier, "cpu")


@pytest.mark.parametrize(
    ("use", "spare", "threshold", "unallocated", "mid", "capped"),
    [(20, 10, 100, 0, 10, 10), (30, 15, 10, 10, 18, 10), (90, 20, 100, 0, 10, 10)],
)
def test_koordinators_figures(use, spare, threshold, unallocated, mid, capped):
    load = NodeLoad(100, 0, use, use, [JobLoad("prod", 20, 0, use=use)])
    settings = {"threshold_percent": threshold, "unallocated_percent": unallocated}
    forms = (Lending.read("p", {"mid": settings | {"cap_total": cap}}).mid for cap in (False, True))
    assert [mid_pool(load, Pool(spare, "by_job"), form, "cpu").size for form in forms] == [mid, capped]


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (NodeLoad(100, 0, 10, 11, [JobLoad("prod", 60, 99, 10, 30)]), Pool(30, "by_job")),
        (NodeLoad(100, 0, 40, 44, [JobLoad("prod", 60, 99)]), Pool(16, "by_node")),
        (NodeLoad(100, 10, 5, 6, [JobLoad("prod", 200, 99)]), Pool(84, "by_node")),
        (
            NodeLoad(100, 0, 0, 0, [JobLoad("prod", 60, 49), JobLoad("prod", 5, 50), JobLoad("mid", 9, 99)]),
            Pool(5, "by_job"),
        ),
    ],
)
def test_what_is_reclaimable_is_bounded_by_job_and_by_node(load, expected):
    assert reclaimable(load, warm_up=50) == expected


@pytest.mark.parametrize(("by", "expected"), [("usage", 60 - 7 - 41), ("request", 60 - 2 - 35), ("max", 60 - 7 - 49)])
def test_batch_is_what_the_system_and_the_higher_tiers_leave(by, expected):
    tenants = [JobLoad("prod", 20, 0, 12), JobLoad("mid", 10, 0, 24), JobLoad("prod", 5, 0), JobLoad("batch", 30, 0, 9)]
    assert size(NodeLoad(100, 2, 52, 52, tenants), "batch", by=by).size == expected


def test_percentages_round_down_and_the_smallest_pool_wins():
    load = NodeLoad(999, 0, 0, 0, [])
    lendings = [
        Lending.read(name, {"batch": {"threshold_percent": {"ram": share}}}) for name, share in (("a", 50), ("b", 33.3))
    ]
    assert pool(load, lendings, "batch", "ram") == Pool(332, "taken", "b")
    assert pool(load, lendings, "batch", "cpu").size == int(999 * Fraction(60, 100))


amounts = st.integers(0, 400)
tenants = st.builds(
    JobLoad, st.sampled_from(["prod", "mid", "batch"]), amounts, amounts, st.none() | amounts, st.none() | amounts
)


@pytest.mark.slow
@given(
    st.builds(NodeLoad, amounts, amounts, amounts, amounts, st.lists(tenants, max_size=6)),
    st.integers(0, 100),
    st.booleans(),
)
def test_the_idle_part_of_mid_never_exceeds_what_the_node_is_not_using(load, threshold, cap_total):
    assert (
        0
        <= size(load, "mid", threshold_percent=threshold, cap_total=cap_total).size
        <= max(0, load.capacity - load.use)
    )

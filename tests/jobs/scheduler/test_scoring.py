from collections import Counter
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.scheduler.batch.program import new_solver
from jobs.scheduler.scoring.fragmentation import (
    MISFIT_WEIGHT,
    RATIO_FACTORS,
    SCARCITY_WEIGHT,
    STARVED_WEIGHT,
    FreeCapacity,
    costs,
)
from jobs.scheduler.scoring.prices import piece_values
from jobs.scheduler.scoring.workload_profile import LOOK_BACK, MAX_LEVELS, WINDOW, WorkloadProfile, summarize

gpus = st.sampled_from([100, 250, 300, 470, 500, 700, 810, 1000, 2000, 4000])
shapes = st.tuples(st.integers(1, 16), st.integers(0, 64), gpus | st.just(0))
cards = st.lists(st.sampled_from([0, 190, 300, 500, 530, 900, 1000, 1000]), max_size=4)
nodes = st.tuples(st.integers(0, 40), st.integers(0, 160), cards, st.floats(0, 1))


def waste(mix, values, cpu, ram, cards):
    """The definition, shape by shape and card by card."""

    def unusable(shape):
        gpu = shape[2]
        fits = cards.count(1000) * 1000 >= gpu or any(left >= gpu for left in cards)
        if not gpu or shape[0] > cpu or shape[1] > ram or not fits:
            return sum(cards)
        return sum(left for left in cards if left < min(gpu, 1000))

    asked = [sum(shape[axis] for shape in mix if shape[2]) for axis in range(3)]
    fed = min(free * asked[2] / total for free, total in zip((cpu, ram), asked, strict=False) if total)
    worth = sum(values[left] for left in cards)
    unfed = np.mean([max(0, worth - fed / appetite) for appetite in RATIO_FACTORS])
    return sum(cards) - worth + MISFIT_WEIGHT * np.mean([unusable(shape) for shape in mix]) + STARVED_WEIGHT * unfed


@pytest.mark.slow
@given(st.lists(shapes, max_size=12), gpus, st.lists(nodes, min_size=1, max_size=5), shapes)
def test_each_way_to_place_a_job_costs_what_it_adds_to_the_waste(mix, gpu, nodes, job):
    mix = [*mix, (4, 8, gpu)]
    demand = summarize(Counter((*shape, ()) for shape in mix))
    expected = {}
    for index, (cpu, ram, cards, scarcity) in enumerate(nodes):
        count, each = -(-job[2] // 1000), min(job[2], 1000)
        for left in set(cards) if count else [0]:
            if left >= each and cards.count(left) >= count:
                after = sorted(cards, key=lambda card: card != left)
                after[:count] = [left - each] * count
                added = waste(mix, demand.piece_values, cpu, ram, after)
                added -= waste(mix, demand.piece_values, cpu + job[0], ram + job[1], cards)
                expected[index, left] = added + SCARCITY_WEIGHT * scarcity * job[2]
    columns = FreeCapacity(
        cpu=np.array([node[0] + job[0] for node in nodes]),
        ram=np.array([node[1] + job[1] for node in nodes]),
        whole=np.array([node[2].count(1000) for node in nodes]),
        parts=np.array([[left % 1000 for left in [*node[2], 0, 0, 0, 0][:4]] for node in nodes]).T,
        scarcity=np.array([node[3] for node in nodes]),
    )
    node, card, cost = costs(demand, columns, dict(zip(("cpu", "ram", "gpu"), job, strict=True)))
    assert dict(zip(zip(node.tolist(), card.tolist(), strict=True), cost, strict=True)) == pytest.approx(
        expected, abs=1e-6
    )


@given(st.dictionaries(st.integers(120, 999), st.integers(1, 500), min_size=1, max_size=4))
def test_the_worths_of_all_jobs_cover_the_fewest_cards_that_could_hold_them(jobs):
    sizes, counts = np.array(sorted(jobs.items())).T
    highs = new_solver()
    highs.addRows(len(sizes), counts.astype(float), np.full(len(sizes), np.inf), 0, [], [], [])
    for filling in product(*(range(1000 // size + 1) for size in sizes)):
        if sizes @ filling <= 1000:
            highs.addCol(1000, 0, np.inf, len(sizes), np.arange(len(sizes)), filling)
    highs.run()
    assert piece_values(sizes, counts)[sizes] @ counts == pytest.approx(highs.getObjectiveValue(), rel=2e-3)


def test_a_gap_is_worth_nothing_when_its_fillers_have_gaps_to_spare():
    values = piece_values(np.array([150, 470, 800]), np.array([10, 100, 100]))
    assert values[[200, 530, 850, 1000]] == pytest.approx([0, 500, 1000, 1000])


def test_the_mix_stays_small_however_varied_the_jobs():
    mix = WorkloadProfile()
    for number in range(2 * WINDOW):
        mix.observe(
            {"cpu": number + 1, "ram": number**2, "gpu": number % 999 + 1}, (("job", frozenset([str(number)])),)
        )
    demand = mix.demand((2**62,) * 3, (1, 1, 1000))
    assert max(demand.misses.shape) <= MAX_LEVELS + 1
    assert demand.fractions == WINDOW
    assert len(demand.selectors) < 100


@pytest.mark.parametrize("count", [100, WINDOW + 300, 2 * WINDOW + 511])
def test_a_process_that_has_just_started_has_the_same_mix(count):
    old, new = WorkloadProfile(), WorkloadProfile()
    sizes = (2**62,) * 3, (1, 1, 1000)
    for pk in range(1, count + 1):
        for mix in (old, new) if pk > count - LOOK_BACK else (old,):
            mix.observe({"cpu": pk, "gpu": 1000}, (), pk)
        if pk == count - 3:
            old.demand(*sizes)
    assert old.demand(*sizes).cpu_per_gpu == new.demand(*sizes).cpu_per_gpu > 0.4 * count / 1000


def test_a_request_that_no_node_could_take_teaches_nothing():
    mix = WorkloadProfile()
    mix.observe({"cpu": 4000, "gpu": 1000}, ())
    mix.observe({"cpu": 10**12, "gpu": 1000}, ())
    assert mix.demand((64_000, 0, 8000), (1, 1, 1000)).cpu_per_gpu == 4

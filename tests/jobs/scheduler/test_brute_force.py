"""The batch search against a trial of every order, node and card, which shares no code with the engine."""

from contextlib import nullcontext
from fractions import Fraction
from functools import cache
from itertools import combinations, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.scheduler.batch.program import Variable, solve
from jobs.scheduler.batch.search import BatchSearch
from jobs.scheduler.records import ResourceRequest, RunningJob
from jobs.scheduler.state.fleet import Fleet
from nodes.records import NodeSpec
from policies.rules.policy import Ruleset

NAMES = ("cpu", "ram", "gpu")
TIB = 2**40

cores = st.integers(1, 6).map(lambda count: 1000 * count)
sizes = st.builds(lambda tib, odd: tib * TIB + odd, st.integers(1, 3), st.sampled_from([0, 0, 1, -1]))
nodes = st.tuples(
    st.sampled_from([6000, 8000, 11000]), st.sampled_from([4 * TIB, 6 * TIB]), st.sampled_from([0, 1000, 2000])
)
jobs = st.tuples(cores, sizes, st.sampled_from([0, 0, 0, 300, 400, 600, 1000, 2000]), st.sampled_from(["ann", "bob"]))
rules = st.fixed_dictionaries(
    {}, optional={"quota": st.integers(4, 12), "per_node": st.integers(1, 3), "keep": st.integers(1, 4)}
)


class World:
    """`placed` is a set of (job, node, cards)."""

    def __init__(self, nodes, jobs, rules):
        self.nodes, self.jobs, self.rules = nodes, jobs, rules
        self.totals = [sum(node[axis] for node in nodes) for axis in range(3)]

    def allows(self, placed, index, node, cards):
        job, size = self.jobs[index], self.nodes[node]
        here = [(self.jobs[other], own) for other, where, own in placed if where == node]
        free = [size[axis] - sum(other[axis] for other, _ in here) for axis in range(3)]
        on_cards = [min(job[2], 1000) + sum(min(o[2], 1000) for o, own in here if card in own) for card in cards]
        spent = job[0] + sum(self.jobs[other][0] for other, _, _ in placed if self.jobs[other][3] == job[3])
        keep = self.rules.get("keep", 0)

        def strands(cpu, gpu):
            return keep * (gpu - job[2]) - (cpu - job[0]) > max(0, keep * gpu - cpu)

        return (
            all(job[axis] <= free[axis] for axis in range(3))
            and len(set(cards)) == -(-job[2] // 1000)
            and max(on_cards, default=0) <= 1000
            and spent <= 1000 * self.rules.get("quota", 999)
            and len(here) < self.rules.get("per_node", 999)
            and not strands(free[0], free[2])
            and not strands(size[0], size[2])
        )

    def merit(self, indexes):
        shares = [Fraction(self.jobs[i][axis], self.totals[axis] or 1) for i in indexes for axis in range(3)]
        return len(indexes), sum(shares)

    def best(self, before, first):
        """With `before` running, and the jobs from `first` on to choose from."""

        @cache
        def best_from(placed):
            done = {index for index, _, _ in placed}
            moves = [
                (index, node, cards)
                for index, node in product(set(range(first, len(self.jobs))) - done, range(len(self.nodes)))
                for cards in combinations(range(self.nodes[node][2] // 1000), -(-self.jobs[index][2] // 1000))
            ]
            onward = [best_from(placed | {move}) for move in moves if self.allows(placed, *move)]
            return max(onward) if onward else self.merit(done)

        return best_from(before)

    def fleet(self):
        fleet, rules = Fleet(0), self.rules
        document = {
            "name": "all",
            "quotas": [{"per": "user", "resources": {"cpu": rules["quota"]}}] if "quota" in rules else [],
            "job_limits": [{"per": "node", "max": rules["per_node"]}] if "per_node" in rules else [],
            "keep_per_idle_gpu": {"cpu": rules["keep"]} if "keep" in rules else {},
        }
        fleet.set_policies([Ruleset.read(document)], {})
        for number, node in enumerate(self.nodes):
            fleet.set_node(NodeSpec(number + 1, f"n{number}", {k: v for k, v in zip(NAMES, node, strict=True) if v}))
        return fleet


def request(job):
    return ResourceRequest(job[3], tuple(sorted(zip(NAMES, job, strict=False))))


@pytest.mark.slow
@settings(max_examples=120)
@given(st.lists(nodes, min_size=1, max_size=3), st.lists(jobs, min_size=4, max_size=7), st.integers(0, 2), rules)
def test_a_small_batch_starts_the_most_jobs_and_then_the_most_resources(nodes, jobs, earlier, rules):
    world = World(nodes, jobs, rules)
    fleet = world.fleet()
    access = (lambda: nullcontext(fleet), lambda: 60)
    placed = set()
    for first, last in ((0, earlier), (earlier, len(jobs))):
        before = frozenset(placed)
        seats = BatchSearch([request(job) for job in jobs[first:last]], *access).run()
        assert len(fleet.running_jobs) == len(placed)
        for index, start in seats.items():
            move = first + index, start.node_id - 1, start.slots
            assert world.allows(placed, *move)
            placed.add(move)
            fleet.add_running(RunningJob(move[0] + 1, jobs[move[0]][3], start.node_id, start.amounts, start.slots))
    (count, worth), (most, fullest) = world.merit([move[0] for move in placed]), world.best(before, earlier)
    assert count == most
    assert worth == pytest.approx(fullest, rel=1e-6)


@settings(max_examples=60)
@given(st.lists(st.tuples(sizes, st.integers(1, 2)), min_size=2, max_size=5), st.integers(2, 7))
def test_the_program_counts_single_bytes_among_tebibytes(items, tib):
    def used(counts):
        return sum(size * count for (size, _), count in zip(items, counts, strict=True))

    options = [Variable({"ram": size}, most, 1, 1) for size, most in items]
    solution = solve(options, {"ram": tib * TIB}, [0] * len(items), 60)
    every = product(*(range(most + 1) for _, most in items))
    assert used(solution.counts) <= tib * TIB
    assert sum(solution.counts) == max(sum(counts) for counts in every if used(counts) <= tib * TIB)


@pytest.mark.slow
def test_a_batch_too_large_for_one_program_is_improved_a_few_nodes_at_a_time():
    jobs = [(1000 * cpu, 0, 0, "ann") for cpu in (5, 4, 3, 3, 3, 2) * 2 + (10,) * 306]
    fleet = World([(10_000, 0, 0)] * 310, jobs, {}).fleet()

    def seated(seconds):
        return BatchSearch([request(job) for job in jobs], lambda: nullcontext(fleet), lambda: seconds).run()

    assert len(seated(0)) < len(seated(60)) == len(jobs)

"""Mixed cards and quotas on models, against a trial of every choice of cards that shares no code with the engine."""

from collections import Counter
from contextlib import nullcontext
from functools import cache
from itertools import combinations
from random import Random

import pytest

from headroom.common.cards import CardSelector, CardType
from jobs.scheduler import Decision, Fleet, ResourceRequest, RunningJob
from jobs.scheduler.backfill.reservations import BackfillReservations
from jobs.scheduler.batch.search import BatchSearch
from nodes.records import Card, NodeSpec
from policies.rules.policy import Ruleset
from tests.support.memory_ledger import SteppedLedger

SIZES = {"T4": 16, "A40": 48, "H100": 80}


class World:
    """A job that is placed is a (request, node id, slots)."""

    def __init__(self, random):
        self.random = random
        self.nodes = {
            number: random.choices(random.sample(list(SIZES), random.choice([1, 2, 3])), k=random.randint(1, 4))
            for number in range(1, random.randint(2, 3))
        }
        self.percent = random.choice([None, 50, 50, 70])
        self.fleet = Fleet(1000)
        quotas = [{"per": "user_on_model", "resources": {"gpu": f"{self.percent}%"}}] if self.percent else []
        self.fleet.set_policies([Ruleset.read({"name": "all", "quotas": quotas})], {})
        for number, models in self.nodes.items():
            cards = tuple(Card(n, n, type=CardType(SIZES[model] * 2**30, model)) for n, model in enumerate(models))
            self.fleet.set_node(
                NodeSpec(number, f"n{number}", {"cpu": 8000, "gpu": 1000 * len(cards)}, known_cards=cards)
            )

    def request(self, users=("ann", "bob"), duration=None):
        choice = self.random.choice
        amounts = ("cpu", choice([1000, 1000, 3000])), ("gpu", choice([400, 500, 1000, 1000, 2000, 3000]))
        cards = CardSelector(choice([None, None, 16, 24]), choice([(), (), (), ("t4",), ("a40", "h1")]))
        return ResourceRequest(choice(users), amounts, duration=duration, cards=cards)

    def allows(self, placed, request, node, slots):
        gpu = request.stated[1][1]
        held = Counter()
        for other, where, own in (*placed, (request, node, slots)):
            held["cpu", where] += other.stated[0][1]
            for slot in own:
                held["card", where, slot] += min(1000, other.stated[1][1])
                held[other.user, self.nodes[where][slot]] += min(1000, other.stated[1][1])
        in_fleet = Counter(model for models in self.nodes.values() for model in models)
        wanted = request.cards
        return (
            len(set(slots)) == -(-gpu // 1000)
            and held["cpu", node] <= 8000
            and all(
                held["card", node, slot] <= 1000
                and SIZES[model] * min(gpu, 1000) >= 1000 * (wanted.memory or 0)
                and any(part in model.lower() for part in wanted.models or [""])
                and held[request.user, model] <= 1000 * -(-in_fleet[model] * (self.percent or 100) // 100)
                for slot, model in enumerate(self.nodes[node])
                if slot in slots
            )
        )

    def places(self, placed, request):
        count = -(-request.stated[1][1] // 1000)
        every = ((node, slots) for node in self.nodes for slots in combinations(range(len(self.nodes[node])), count))
        return [place for place in every if self.allows(placed, request, *place)]

    def largest_card(self, node, slots):
        return max(SIZES[self.nodes[node][slot]] for slot in slots)


@pytest.mark.slow
def test_a_job_starts_if_any_choice_of_cards_allows_it_and_gets_the_smallest():
    verdicts = Counter()
    for seed in range(200):
        world = World(Random(seed))
        placed = []
        for number in range(8):
            request = world.request()
            decision = Decision(world.fleet, request)
            places = world.places(placed, request)
            expected = "fits" if places else "waits" if world.places([], request) else "refused"
            assert (decision.verdict, bool(decision.reasons)) == (expected, not places), seed
            verdicts[expected] += 1
            if given := decision.assignment:
                place = given.node_id, tuple(sorted(given.slots))
                assert place in places, seed
                assert world.largest_card(*place) == min(world.largest_card(*other) for other in places), seed
                placed.append((request, *place))
                world.fleet.add_running(RunningJob.starting(number, request, given, 0))
    assert min(verdicts.values()) > 200


@pytest.mark.slow
def test_a_batch_starts_as_many_jobs_as_any_choice_of_cards_could():
    for seed in range(80):
        world = World(Random(seed))
        requests = [world.request() for _ in range(5)]

        @cache
        def most(index, placed, world=world, requests=requests):
            if index == len(requests):
                return len(placed)
            moves = [((requests[index], *place),) for place in world.places(placed, requests[index])]
            return max(most(index + 1, placed + move) for move in [(), *moves])

        placed = []
        for index, given in (
            BatchSearch(requests, lambda world=world: nullcontext(world.fleet), lambda: 60).run().items()
        ):
            assert world.allows(placed, requests[index], given.node_id, given.slots), seed
            placed.append((requests[index], given.node_id, given.slots))
        assert len(placed) == most(0, ()), seed


@pytest.mark.slow
def test_later_jobs_never_delay_the_first_waiting_job_and_the_queue_drains():
    waited = 0
    for seed in range(120):
        random = Random(seed)
        world = World(random)
        ledger = SteppedLedger(world.fleet)
        jobs = []
        first = None
        for _ in range(12):
            jobs.append(ledger.submit(world.request(("ann", "bob", "cat"), duration=random.randint(50, 900))))
            if first is None and jobs[-1].id in world.fleet.pending.jobs:
                first = jobs[-1], BackfillReservations.of(world.fleet).by_job[jobs[-1].id].at
            ledger.advance_to(world.fleet.now + random.randint(1, 60))
        ledger.advance_to(10**5)
        assert not world.fleet.pending.jobs, seed
        started = [job for job in jobs if job.assignment]
        for job in started:
            others = [each for each in started if each is not job and each.started_at <= job.started_at < each.ended_at]
            placed = [(each.request, each.assignment.node_id, each.assignment.slots) for each in others]
            assert world.allows(placed, job.request, job.assignment.node_id, job.assignment.slots), seed
        if first:
            waited += 1
            assert first[0].started_at <= first[1], seed
    assert waited > 80

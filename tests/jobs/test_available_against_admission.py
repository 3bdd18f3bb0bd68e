"""Holds `available` against what admission really grants, on random nodes with random histories."""

from collections import Counter
from random import Random

import pytest
from django.utils import timezone

from jobs.fleet_view import viewing
from tests.support.api_driver import ok

SEEDS = 8
NODES_PER_SEED = 6
MEMORY = {"T4": 15, "L40S": 45}
CAUSES = {"booked", "node_closed", "card_absent", "card_in_use", "stranded", "used_outside"}


class History:
    """One node, on which jobs, samples and an operator take turns."""

    def __init__(self, driver, random, name):
        self.driver = driver
        self.random = random
        self.name = name
        self.running = []
        self.cards = random.choice([1, 2, 4])
        self.size = {"cpu": random.choice([6, 16]), "ram": random.choice([31.3, 64]), "disk": 200, "gpu": self.cards}
        driver.node(
            name,
            **self.size,
            reserved=random.choice([{}, {}, {"ram": 6}, {"cpu": 1, "disk": 40}]),
            overcommit=random.choice([{}, {}, {"cpu": 2}, {"ram": 1.3}]),
            sources=random.choice([[], [{"kind": "agent"}]]),
        )
        self.step = random.choice([0.5, 1])
        self.per_gpu = random.choice([{"cpu": 1, "ram": 2}, {"cpu": 4, "ram": 2}, {"cpu": 1, "ram": 16}])
        self.models = Random(name).choices(list(MEMORY), k=self.cards)
        self.keeps = random.random() < 0.3

    def play(self):
        self.sample()
        events = [self.sample, self.submit, self.finish, self.clear, self.drain, self.shrink, self.fall_silent]
        for event in self.random.choices(events, weights=[8, 10, 3, 1, 0.5, 1, 0.7], k=8):
            event()
            self.driver.traveller.shift(1)
        constraints = [{"id": name, "min": amount} for name, amount in self.per_gpu.items()]
        self.driver.policy(
            self.name,
            applies_to={"nodes": [self.name]},
            resources=[{"id": "gpu", "step": self.step, "constraints": constraints}],
            **({"keep_per_idle_gpu": self.per_gpu} if self.keeps else {}),
        )

    def sample(self):
        random = self.random
        used = {name: self.size[name] * random.random() for name in ("cpu", "ram", "disk") if random.random() < 0.6}
        listed = self.cards - (self.cards > 1 and random.random() < 0.25)
        cards = [
            {"index": index, "util": random.choice([0, 0, 0, None, 0.9]), "memory": random.choice([0, 0, 1, None, 30])}
            for index in range(listed)
        ]
        for card, model in zip(cards, self.models, strict=False):
            card |= {"model": model, "memory_total": MEMORY[model]}
        jobs = {job["id"]: {"ram": random.uniform(0, 12)} for job in self.running if random.random() < 0.5}
        self.driver.sample(self.name, used=used, capacity={"gpu": listed}, cards=cards, jobs=jobs)

    def submit(self):
        sizes = {"cpu": [1, 2, 4], "ram": [0, 4, 12], "disk": [0, 50], "gpu": [0, 0, 0.5, 1]}
        reply = self.driver.submit(node=self.name, **{name: self.random.choice(each) for name, each in sizes.items()})
        if reply.status_code == 201:
            self.running.append(reply.json())

    def finish(self):
        if self.running:
            self.driver.finish(self.running.pop(0))

    def clear(self):
        ok(self.driver.api.post(f"/api/v1/nodes/{self.name}/clear/", {}))

    def drain(self):
        self.driver.change(self.name, state="draining")

    def shrink(self):
        self.driver.change(self.name, capacity=self.size | {"cpu": 3, "ram": 20})

    def fall_silent(self):
        self.driver.traveller.shift(400)

    def fits(self, **amounts):
        return self.driver.check(node=self.name, **{"cpu": 0.001, "gpu": 0} | amounts)["verdict"] == "fits"

    def take_all_gpus(self, **cards):
        """Start the least GPU jobs that the policy allows until one is turned down, and return what they got."""
        least = {name: amount * self.step for name, amount in self.per_gpu.items()}
        taken = 0
        while self.driver.submit(node=self.name, gpu=self.step, **least, **cards).status_code == 201:
            taken += self.step
        return taken


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_is_available_is_granted_and_nothing_more(driver, seed):
    random = Random(seed)
    seen = Counter()
    for number in range(NODES_PER_SEED):
        history = History(driver, random, f"n{number}")
        history.play()
        node = driver.show(history.name)
        available = node["available"]
        exported = [row for row in ok(driver.api.get("/api/v1/export/nodes.json")) if row["node"] == history.name]
        assert {row["resource"]: row["available"] for row in exported} == available
        for name, whole in node["allocatable"].items():
            rest = [amounts.get(name, 0) for amounts in node["unavailable"].values()]
            assert available[name] + sum(rest) == pytest.approx(whole), node
        for name in ("cpu", "ram", "disk"):
            assert not history.fits(**{name: available[name] + 0.002}), node
        # Every job needs some CPU, and what is kept for idle GPUs goes only to jobs that take them.
        if available["cpu"] and not history.keeps:
            assert history.fits(**available | {"gpu": 0}), node
        with viewing(timezone.now()) as fleet:
            before = {each.card.model: each.available for each in fleet.model_availability(fleet.fleet_summary())}
        taken = {model: history.take_all_gpus(gpu_model=[model]) for model in MEMORY}
        assert sum(taken.values()) == available["gpu"], node
        with viewing(timezone.now()) as fleet:
            for each in fleet.model_availability(fleet.fleet_summary()):
                assert before[each.card.model] - each.available == 1000 * taken.get(each.card.model, 0), node
        seen.update(cause for cause, amounts in node["unavailable"].items() if amounts)
    assert len(seen.keys() & CAUSES) >= 4

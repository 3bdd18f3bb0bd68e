"""Notices name whoever is on a card, and warn the owner of an idle one."""

import pytest

from headroom.accounts.users import ensure_user


def card(index, user):
    return {"index": index, "util": 0.9, "memory": 30, "processes": [{"pid": 7, "user": user, "name": "python"}]}


def test_operators_and_the_owner_hear_who_uses_a_card(driver, listen, later):
    driver.node(cpu=8, gpu=2)
    ensure_user(name="bob")
    operators, owner = listen(), listen("ann")
    (booked,) = driver.start(cpu=1, gpu=1)["cards"]
    later(1, 90, 90, cards=[card(booked, "bob"), card(1 - booked, "@all")])
    (text,) = operators.texts()
    assert f"card {1 - booked} in use without a job, by \uff20all (python)." in text
    assert f"card {booked} booked by ann, but in use by bob (python)." in text
    assert "which is in use by bob (python)." in owner.texts()[0]


@pytest.mark.slow
def test_the_owner_of_an_idle_job_hears_before_and_after_its_eviction(driver, listen, later):
    driver.node(cpu=8, gpu=1)
    driver.policy(max_idle=300)
    owner = listen("ann")
    driver.start(cpu=1, gpu=1)
    driver.enqueue(cpu=1, gpu=1, user="bob")
    later(*[60] * 8, cards=[{"index": 0, "util": 0}])
    warning, eviction = owner.texts()
    assert "evicts it as soon as a waiting job needs its place" in warning
    assert "was evicted from a. Its cards were idle for" in eviction

import pytest

from dashboard.models import Episode
from dashboard.notices.messages import escape
from headroom.accounts.models import User
from nodes import generations, inventory
from nodes.models import Node
from tests.support.api_driver import ok

AGENT = [{"kind": "agent"}]
ALIVE = {"used": {"cpu": 1}}


@pytest.mark.slow
def test_a_stale_node_is_told_once_for_each_episode(driver, listen, later, settings):
    settings.PUBLIC_URL = "https://headroom.example"
    operators, ann = listen(), listen("ann")
    driver.node(cpu=4, sources=AGENT)
    driver.node("unwatched", cpu=4)
    later(0, **ALIVE)
    later(200, 60, 600, 86400)
    (message,) = operators.take()
    assert (message["title"], message["type"]) == ("Headroom: Stale nodes (1)", "warning")
    assert message["message"] == (
        "a is stale and takes no jobs: its last sample is from 2030-01-01 00:00 UTC. https://headroom.example/nodes/a/"
    )

    for _ in range(3):
        later(10, 600, **ALIVE)
        later(200, 60, 60)
    assert not operators.take()

    later(10, 1800, **ALIVE)
    assert not Episode.objects.exists()
    later(200, 60)
    assert len(operators.take()) == 1
    assert not ann.take()


def test_a_destination_added_later_hears_once_of_trouble_that_goes_on_or_comes_back(driver, listen, later):
    first = listen()
    driver.node(cpu=4, sources=AGENT)
    later(0, 60, 600)
    second = listen()
    later(10, 600)
    assert (len(first.take()), second.texts()) == (1, ["a is stale and takes no jobs: it has no sample."])

    later(10, **ALIVE)
    third = listen()
    later(10, **ALIVE)
    assert not third.tries
    later(200, 600)
    assert [len(each.take()) for each in (first, second, third)] == [0, 0, 1]


def test_a_users_later_destination_hears_of_an_expiry_but_not_of_an_earlier_start(driver, listen, later):
    first = listen("ann")
    driver.node(cpu=1)
    ahead = driver.start(cpu=1, user="bob")
    driver.enqueue(cpu=1, duration=1200)
    later(10)
    driver.finish(ahead)
    later(10, 950)
    second = listen("ann")
    later(10)
    assert len(first.take()) == 2
    assert [message["title"] for message in second.take()] == ["Headroom: Jobs about to expire (1)"]


def test_a_short_flap_tells_nobody(driver, listen, later):
    operators = listen()
    driver.node(cpu=4, sources=AGENT)
    for _ in range(4):
        later(10, **ALIVE)
        later(190, 30)
        assert Episode.objects.exists()
    assert not operators.tries


@pytest.mark.slow
def test_a_thousand_stale_nodes_make_one_short_message(listen, later):
    operators = listen()
    with generations.fleet_lock():
        inventory.save_nodes(nodes=[Node(name=f"n{n:04}", declared={"cpu": 1000}, sources=AGENT) for n in range(1000)])
    later(0, 60, 60, 60)
    (message,) = operators.take()
    assert message["title"] == "Headroom: Stale nodes (1,000)"
    assert message["message"].splitlines()[10:] == ["And 990 more."]


@pytest.mark.slow
def test_operators_hear_of_overfull_nodes_unbooked_cards_and_stranded_gpus(driver, listen, later):
    operators = listen()
    driver.node(cpu=8, ram=16, gpu=2)
    driver.start(cpu=8, ram=4)
    driver.change(capacity={"cpu": 6, "ram": 16, "gpu": 2})
    later(0, 60, 60, 480, 600, cards=[{"index": 0, "util": 0}, {"index": 1, "util": 0.9}])
    assert operators.texts() == [
        "a is overfull by 2 CPUs.",
        "a has card 1 in use without a job.",
        "a has 1 GPU stranded, with 0 CPUs and 12 GiB of RAM available.",
    ]


def test_operators_hear_of_a_card_that_the_driver_does_not_list(driver, listen, later):
    operators = listen()
    driver.node(cpu=8, gpu=2, sources=AGENT)
    later(0, 60, 60, 60, capacity={"gpu": 1}, cards=[{"index": 0, "util": 0}])
    assert operators.texts() == ["a has 1 card in its capacity that its driver does not list."]


@pytest.mark.slow
def test_only_its_owner_hears_that_a_job_started_after_waiting(driver, listen, later):
    operators, ann, bob = listen(), listen("ann"), listen("bob")
    driver.node(cpu=4)
    first, second = driver.start(cpu=4, user="bob"), driver.enqueue(cpu=4, name="lr_sweep-1.5")
    later(300)
    driver.finish(first)
    driver.finish(second)
    later(5, 600, 3600, 3600)
    assert ann.texts() == [f"Job {second['id']} “lr_sweep-1.5” started on a after waiting 5 minutes."]
    assert not bob.tries + operators.tries


@pytest.mark.slow
def test_a_job_is_idle_after_a_quarter_of_an_hour(driver, listen, later):
    ann = listen("ann")
    driver.node(cpu=4, gpu=1)
    job = driver.start(cpu=1, gpu=1)
    later(1, *[150] * 4, cards=[{"index": 0, "util": 0}])
    later(60, cards=[{"index": 0, "util": 0.9}])
    later(60, *[150] * 4, cards=[{"index": 0, "util": 0}])
    assert not ann.tries
    later(*[150] * 8, cards=[{"index": 0, "util": 0}])
    assert ann.texts() == [f"Job {job['id']} has left 1 GPU on a idle for 15 minutes."]


def test_a_job_is_warned_before_it_expires_and_again_once_extended(driver, listen, later):
    ann = listen("ann")
    driver.node(cpu=4)
    job = driver.start(cpu=1, duration=4 * 3600)
    later(3 * 3600, 1700)
    assert not ann.tries
    later(100, 600)
    assert ann.texts() == [
        f"Job {job['id']} expires at 2030-01-01 04:00 UTC, in 30 minutes. Extend it if it needs longer."
    ]
    ok(driver.act(job, "extend", duration=5 * 3600))
    later(60, 3000)
    assert ["05:00 UTC" in text for text in ann.texts()] == [True]


def test_an_eviction_is_told_once(driver, listen, later):
    ann = listen("ann")
    driver.node(cpu=10, ram=10)
    driver.policy(lending={"batch": {}})
    later(0, used={"cpu": 1, "ram": 1})
    job = driver.start(cpu=2, ram=1, tier="batch")
    later(10, 70, 70, 70, used={"cpu": 10, "ram": 1})
    (text,) = ann.texts()
    assert text.startswith(f"Job {job['id']} was evicted from a")


def test_a_deactivated_user_is_told_nothing(driver, listen, later):
    ann = listen("ann")
    driver.node(cpu=4)
    driver.start(cpu=1, duration=600)
    User.objects.filter(username="ann").update(is_active=False)
    later(500)
    assert not ann.tries


@pytest.mark.parametrize("query", ["", "?format=markdown", "?format=html", "?emojis=yes"])
def test_a_jobs_name_stays_text(driver, listen, later, query):
    ann = listen("ann", query)
    driver.node(cpu=4)
    driver.start(cpu=1, duration=600, name="@everyone <!here> <b>*x*</b> [y](z) `c` :smile: _i_\r\nBcc: e\u202e {{t}}")
    later(500)
    (message,) = ann.take()
    name = message["message"].split("“")[1].split("”")[0].replace("&nbsp;", " ")
    assert name == "＠everyone ＜！here＞ ＜b＞＊x＊＜/b＞ ［y］（z） ｀c｀ ：smile： ＿i＿ Bcc： e ｛｛t｝｝"  # noqa: RUF001
    assert "everyone" not in message["title"]


def test_percentages_possessives_and_times_read_as_written_but_their_look_alikes_do_not():
    sentence = "Use stayed above 90%, which is 200% of the node's own ratio, until 2030-01-01 09:00 UTC."
    assert escape(sentence) == sentence
    assert not set(escape("1%40all 'x' a's' 10:100:10 :10:10 UTC")) & set("%':")


def test_the_owner_hears_when_a_booking_moves_is_at_risk_and_starts(driver, listen, later):
    hook = listen("ann")
    driver.node("a", cpu=1)
    driver.book(600, 7200, cpu=1)
    driver.node("b", cpu=1)
    for name, state, news in [("a", "draining", "moved to b"), ("b", "draining", "cannot be kept")]:
        driver.change(name, state=state)
        later(100, 100)
        assert [news in message["message"] for message in hook.take()] == [True]
    driver.change("b", state="open")
    later(200)
    assert ["started on b, as booked" in message["message"] for message in hook.take()] == [True]

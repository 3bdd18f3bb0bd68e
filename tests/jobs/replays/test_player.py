"""What becomes of past jobs in a scenario, with no database."""

import pickle
import subprocess
import sys
from dataclasses import replace

import pytest

from jobs.replays.comparison import replay
from jobs.replays.player import play
from jobs.replays.records import MIRRORED, OWN, History, PastJob, Scenario
from jobs.scheduler import ResourceRequest
from nodes.records import MaintenanceWindow, NodeSpec
from tests.support import ROOT
from tests.support.replays import NODES, POLICIES, arrivals, whole

START = 1.8e9
HOUR = 3600


def job(at=0, hours=1, *, waited=0, user="ann", peak=None, ran_on="", system="", request=(), **size):
    amounts, submitted = whole(size), START + at * HOUR
    asked = ResourceRequest(user, tuple(sorted(amounts.items())), **dict(request))
    started = submitted + waited * HOUR
    known = {"node": ran_on, "system": system, "peak": peak and whole(peak)}
    return PastJob(0, asked, amounts, submitted, started, started + hours * HOUR, **known)


def history(*jobs):
    return History(START, START + 24 * HOUR, sorted(jobs, key=lambda each: each.submitted_at))


def site(*policies, **nodes):
    specs = (NodeSpec(pk, name, whole(size), whole(size)) for pk, (name, size) in enumerate(nodes.items(), 1))
    documents = [{"name": f"p{number}"} | rules for number, rules in enumerate(policies)]
    return Scenario(tuple(specs)).with_policies(documents)


def waits(jobs, scenario):
    return [None if each.refused else each.wait / HOUR for each in play(history(*jobs), scenario).outcomes]


def at_most(resource, amount):
    return {"resources": [{"id": resource, "max": amount}]}


BOX = {"cpu": 32, "ram": 128, "disk": 100, "gpu": 4}


@pytest.mark.parametrize(
    "policy, peak, hours",
    [
        (at_most("cpu", 4), None, 4),
        (at_most("gpu", 1), None, 2),
        ({"resources": [{"id": "cpu", "max": 8}, {"id": "gpu", "max": 1}]}, None, 2),
        ({"resources": [{"id": "cpu", "min": 24}]}, None, 1),
        (at_most("ram", 32), {"ram": 32}, 1),
        (at_most("ram", 32), {"ram": 33}, None),
        (at_most("ram", 32), {"cpu": 1}, None),
        (at_most("disk", 5), {"ram": 1}, None),
        (at_most("gpu", 0), None, None),
        (at_most("cpu", 4) | {"max_duration": 3 * HOUR}, None, None),
        (at_most("cpu", 4) | {"max_duration": 5 * HOUR}, None, 4),
    ],
)
@pytest.mark.parametrize("duration", [None, 2 * HOUR])
def test_a_job_of_an_illegal_size_runs_longer_or_is_refused(policy, peak, hours, duration):
    past = job(cpu=16, ram=64, disk=10, gpu=2, peak=peak, request={"duration": duration})
    (outcome,) = play(history(past), site(policy, a=BOX)).outcomes
    ran = None if outcome.refused else (outcome.ended_at - outcome.started_at) / HOUR
    assert (ran, outcome.resized) == (hours, hours is not None)


@pytest.mark.parametrize(
    "size, scenario, resized, hours, gpu_hours",
    [
        ({"gpu": 1}, site(at_most("gpu", 0.25), a=BOX), True, 4, 1),
        ({"gpu": 0.5}, site({"resources": [{"id": "gpu", "min": 1}]}, a=BOX), True, 1, 1),
        ({"gpu": 0.5}, site(at_most("cpu", 2), a=BOX), True, 2, 1),
        ({"gpu": 8}, site(a=BOX, b=BOX | {"gpu": 8}), False, 1, 8),
        ({"gpu": 8}, site(a=BOX, b=BOX | {"gpu": 8}).without_nodes(["b"]), True, 2, 8),
        ({"gpu": 1, "ram": 200}, site(a=BOX, b=BOX | {"ram": 256}).without_nodes(["b"]), False, None, 0),
        ({"gpu": 2}, site(at_most("gpu", 1), a=BOX).without_policies(["p0"]), False, 1, 2),
        ({"gpu": 2, "request": {"node": "a"}}, site(a=BOX | {"gpu": 1}, b=BOX), True, 2, 2),
        ({"gpu": 2, "request": {"node": "a"}}, site(a=BOX, b=BOX).without_nodes(["a"]), False, None, 0),
    ],
)
def test_cards_and_nodes_that_a_scenario_takes_away_are_paid_for_in_time(size, scenario, resized, hours, gpu_hours):
    (outcome,) = play(history(job(cpu=4, **size)), scenario).outcomes
    ran = None if outcome.refused else (outcome.ended_at - outcome.started_at) / HOUR
    assert (outcome.resized, ran, outcome.gpu_hours) == (resized, hours, gpu_hours)


def test_a_resized_job_delays_the_next_and_every_count_takes_it_in():
    jobs = history(job(cpu=32, gpu=2), job(0.5, cpu=16, gpu=4, user="bob"), job(0.5, cpu=1, ram=100, user="bob"))
    limits = {"resources": [{"id": "cpu", "max": 16}, {"id": "ram", "max": 64}]}
    found = replay(jobs, site(a=BOX), site(limits, a=BOX))["scenario"]
    counts = [(row["jobs"], row["resized"], row["refused"], row["wait_mean"]) for row in (found, *found["users"])]
    assert counts == [(3, 1, 1, 0.75 * HOUR), (1, 1, 0, 0), (2, 0, 1, 1.5 * HOUR)]
    assert (found["gpu_hours"], found["stranded_gpu_hours"]) == (8, 0)


def test_a_real_start_has_no_say_in_a_replay():
    assert waits([job(cpu=32), job(cpu=32, waited=1 + 1 / HOUR)], site(a=BOX)) == [0, 1]


def test_cards_that_were_stranded_before_the_period_do_not_count():
    earlier = history(job(-1, 3, cpu=32), job(-1, waited=3, cpu=1, gpu=1), job(cpu=1))
    playback = play(replace(earlier, opens_at=START - HOUR), site(a=BOX))
    assert (len(playback.outcomes), playback.stranded_gpu_hours) == (1, 2)


def test_a_job_is_never_cut_short_to_fit_a_longest_duration():
    short = {"max_duration": HOUR, "applies_to": {"nodes": ["a"]}}
    jobs = [job(hours=3, cpu=32), job(hours=3, cpu=32), job(hours=1, cpu=32)]
    assert waits(jobs, site(short, a=BOX, b=BOX)) == [0, 3, 0]
    assert waits(jobs, site(short, a=BOX)) == [None, None, 0]


def test_a_job_that_overran_its_duration_runs_as_long_as_it_did():
    limited = {"duration": HOUR}
    assert waits([job(hours=2, cpu=32, request=limited), job(cpu=32)], site(a=BOX)) == [0, 2]
    overran = job(hours=1.01, cpu=32, request=limited)
    assert waits([overran, job(cpu=32)], site({"max_duration": HOUR}, a=BOX)) == pytest.approx([0, 1.01])


HOG = job(hours=2, cpu=32, user="hog")


@pytest.mark.parametrize(
    "jobs, policies, hours",
    [
        ([HOG], [], 0),
        ([HOG, job(cpu=1)], [], 0),
        ([HOG, job(cpu=1, gpu=1)], [], 2),
        ([HOG, job(cpu=1, gpu=0.25), job(cpu=1, gpu=0.5)], [], 1.5),
        ([HOG, *(job(cpu=1, gpu=1) for _ in range(6))], [], 8),
        ([HOG, job(cpu=1, gpu=3), job(cpu=1, gpu=3)], [], 6),
        ([job(hours=2, cpu=1, ram=128), job(cpu=1, ram=1, gpu=1)], [], 2),
        ([job(hours=2, cpu=1, disk=100), job(cpu=1, disk=1, gpu=1)], [], 2),
        ([job(hours=2, cpu=32, gpu=1), job(cpu=1, gpu=4)], [], 0),
        ([HOG, *(job(cpu=1, gpu=1) for _ in range(3))], [{"quotas": [{"per": "user", "resources": {"gpu": 2}}]}], 4),
        ([job(hours=2, cpu=32), job(cpu=1, gpu=1)], [{"job_limits": [{"per": "user", "max": 1}]}], 0),
        ([job(hours=2, cpu=16), job(cpu=8, gpu=1)], [{"keep_per_idle_gpu": {"cpu": 4}}], 2),
    ],
)
def test_a_card_is_stranded_only_while_a_waiting_job_would_take_it(jobs, policies, hours):
    assert play(history(*jobs), site(*policies, a=BOX)).stranded_gpu_hours == hours


def test_a_waiting_job_strands_cards_on_one_node_and_only_where_it_may_run():
    hogs = [job(hours=2, cpu=32), job(hours=2, cpu=32, gpu=4)]
    assert play(history(HOG, job(hours=2, cpu=32), job(cpu=1, gpu=1)), site(a=BOX, b=BOX)).stranded_gpu_hours == 2
    pinned = [replace(each, request=replace(each.request, node=node)) for each, node in zip(hogs, "ab", strict=True)]
    assert play(history(*pinned, job(cpu=1, gpu=1, request={"node": "b"})), site(a=BOX, b=BOX)).stranded_gpu_hours == 0


def test_earlier_jobs_take_room_where_they_were_and_are_not_counted():
    running = job(-1, 3, cpu=32, ran_on="b")
    waiting = job(-1, 1, waited=3, cpu=32, request={"node": "b"})
    jobs = [running, waiting, job(cpu=32, request={"node": "b"})]
    assert waits(jobs, site(a=BOX, b=BOX)) == [3]


def test_the_earlier_work_of_a_removed_node_moves_to_the_others():
    scenario = site(a=BOX, b=BOX).without_nodes(["B"])
    assert waits([job(-1, 3, cpu=32, ran_on="b"), job(cpu=32)], scenario) == [2]


def test_a_job_that_never_started_holds_its_place_until_it_was_cancelled():
    hour = {"duration": HOUR}
    cancelled = replace(job(0.1, 0.4, cpu=32, user="bob", request=hour), started_at=None)
    jobs = [job(cpu=16, request=hour), cancelled, job(0.2, cpu=16, user="cy", request=hour)]
    assert waits(jobs, site(a=BOX)) == pytest.approx([0, 0.3])


def test_refused_work_is_named_and_left_out_of_the_like_for_like_waits():
    jobs = history(job(cpu=32, request={"node": "b"}), job(waited=1, cpu=32, request={"node": "b"}), job(cpu=1))
    result = replay(jobs, site(a=BOX, b=BOX), site(a=BOX))
    assert (result["baseline"]["wait_mean"], result["scenario"]["wait_mean"], result["scenario"]["refused"]) == (
        1200,
        0,
        2,
    )
    assert result["in_both"] == {"jobs": 1, "baseline_wait_mean": 0, "scenario_wait_mean": 0}
    assert [note["code"] for note in result["notes"]] == ["work_refused"]
    assert replay(jobs, site(a=BOX, b=BOX), site())["scenario"]["refused"] == 3


def test_a_smaller_default_is_named_since_it_costs_a_job_nothing():
    before, after = (site({"resources": [{"id": "ram", "default": ram}]}, a=BOX) for ram in (64, 8))
    assert [note["code"] for note in replay(history(job(cpu=1)), before, after)["notes"]] == ["smaller_defaults"]
    assert replay(history(job(cpu=1)), after, before)["notes"] == []


def test_a_copy_of_a_node_is_bound_by_the_policies_that_name_it():
    one_job = {"applies_to": {"nodes": ["a"]}, "job_limits": [{"per": "node", "max": 1}]}
    assert waits([job(cpu=1) for _ in range(4)], site(one_job, a=BOX).with_copies("A", 2)) == [0, 0, 0, 1]


def test_nodes_are_open_whatever_their_state_and_keep_to_their_own_system():
    own, other = site(a=BOX, b=BOX).nodes
    closed = replace(own, draining=True, has_sources=True, maintenance=(MaintenanceWindow(1, START, START + HOUR),))
    scenario = Scenario((closed, replace(other, mirrored=True)))
    jobs = [job(cpu=32, system=OWN), job(cpu=32, system=OWN), job(0.5, cpu=32, system=MIRRORED)]
    assert waits(jobs, scenario) == [0, 1, 0]


def test_a_booking_waits_from_its_time_and_comes_as_a_job_if_it_cannot_be_made():
    booking = {"start_at": START + 2 * HOUR, "duration": HOUR}
    jobs = [job(waited=2, cpu=32, request=booking), job(0.1, waited=1.9, cpu=32, user="bob", request=booking)]
    assert waits(jobs, site(a=BOX, b=BOX)) == [0, 0]
    assert waits(jobs, site(a=BOX)) == [0, 1]


def test_a_job_on_several_nodes_counts_once_and_waits_for_its_last_share():
    wide = replace(job(0.5, cpu=64, gpu=8), shares=(("", whole({"cpu": 32, "gpu": 4})),) * 2)
    _, outcome = play(history(job(cpu=32), wide), site(a=BOX, b=BOX)).outcomes
    assert (outcome.wait, outcome.gpu_hours) == (HOUR / 2, 8)


def test_a_job_that_has_waited_a_day_is_no_longer_overtaken():
    stream = [job(at, 2, cpu=16, user=f"user{at}") for at in range(40)]
    (wide,) = (
        each
        for each in play(history(*stream, job(0.5, cpu=32)), site(a=BOX)).outcomes
        if each.job.request.user == "ann"
    )
    assert wide.wait == 25.5 * HOUR


def test_the_result_has_rows_a_series_and_a_verdict_on_itself():
    jobs = [replace(job(hours=12, cpu=32), groups=("lab",)), job(waited=12, hours=6, cpu=1, gpu=2, user="bob")]
    result = replay(history(*jobs), site(a=BOX), site(a=BOX, b=BOX))
    baseline = result["baseline"]
    assert [(row["size"], row["wait_mean"]) for row in baseline["sizes"]] == [
        ("Over 16 cores", 0),
        ("2 GPUs", 12 * HOUR),
    ]
    assert [(row["group"], row["jobs"]) for row in baseline["groups"]] == [("lab", 1)]
    assert [row["wait"] for row in baseline["waits"] if row["jobs"]] == ["Under a minute", "4 to 24 hours"]
    assert [step["stranded_gpus"] for step in baseline["series"]] == [2] * 60 + [0] * 60
    assert [step["gpus_in_use"] for step in baseline["series"]] == [0] * 60 + [2] * 30 + [0] * 30
    assert result["fidelity"] == {"within_5s": 1, "near": 1, "wait_mean_error": 0, "trusted": True}
    larger = replay(history(*jobs), site(a=BOX, b=BOX), site(a=BOX))["fidelity"]
    assert larger == {"within_5s": 0.5, "near": 0.5, "wait_mean_error": -6 * HOUR, "trusted": False}


def test_progress_can_stop_a_replay():
    def stop(done):
        if done > 0.2:
            raise InterruptedError(done)

    with pytest.raises(InterruptedError) as stopped:
        play(history(*(job(at, cpu=1) for at in range(400))), site(a=BOX), stop)
    assert stopped.value.args[0] < 0.6


@pytest.mark.slow
def test_another_process_gives_the_same_result():
    jobs = [
        job(
            each.at / HOUR,
            each.runtime / HOUR,
            user=each.body["user"],
            request={"duration": 2 * HOUR},
            **each.body["resources"],
        )
        for each in arrivals(100, start=0, load=1.2)
    ]
    given = history(*jobs), site(**NODES), site(*POLICIES, **NODES)
    code = (
        "import pickle, sys; from jobs.replays.comparison import replay; print(replay(*pickle.load(sys.stdin.buffer)))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code], input=pickle.dumps(given), cwd=ROOT, env={"PYTHONHASHSEED": "7"}
    )
    result = replay(*given)
    assert result["scenario"]["wait_mean"] > 0
    assert printed.decode().strip() == str(result)

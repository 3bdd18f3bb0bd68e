"""Each history lasts nine days: limits are chosen on six, and tested on three."""

import json

import pytest

from jobs.replays.proposals.search import MAX_TRIALS, propose
from policies.rules.policy import Ruleset
from policies.serializers import PolicySerializer
from tests.support.past_jobs import HOUR, daily, fleet, history, job

CARDS = {"cpu": 32, "ram": 256, "disk": 1000, "gpu": 4}
PLAIN = {"cpu": 32, "ram": 256, "disk": 1000}
NODES = {"a": CARDS, "b": CARDS, "c": PLAIN}
TRAINING = [job("train", 9, 4, cpu=4, ram=32, disk=100, gpu=1)] * 8
CPU_HOGS = [job("prep", 8, 6, cpu=32, ram=64)] * 3


def proposal(jobs, nodes=NODES, *policies, days=9, labels=None, saved=()):
    result = propose(history(jobs, days), fleet(nodes, *policies, labels=labels), saved)
    assert len(result["candidates"]) <= MAX_TRIALS
    assert [PolicySerializer().run_validation(each) for each in result["policies"]] == result["policies"]
    if result["policies"]:
        assert result["scenario"]["wait_mean"] < result["baseline"]["wait_mean"]
        assert result["scenario"]["refused"] == result["baseline"]["refused"]
    else:
        assert (result["scenario"], result["gain"]) == (result["baseline"], None)
    return result


def rules(result):
    keys = ("applies_to", "keep_per_idle_gpu", "resources")
    return [{key: document[key] for key in keys if key in document} for document in result["policies"]]


def verdicts(result):
    return {candidate["verdict"] for candidate in result["candidates"]}


def test_the_gain_and_the_price_are_those_of_the_last_third():
    result = proposal(daily(CPU_HOGS + TRAINING))
    assert rules(result) == [{"applies_to": {"nodes": ["a", "b"]}, "keep_per_idle_gpu": {"cpu": "50%"}}]
    assert (result["baseline"]["jobs"], result["scenario"]["stranded_gpu_hours"]) == (3 * 11, 0)
    assert result["gain"] == {
        "saved_hours": 3 * (8 * 5 - 6 - 12),
        "share": 0.55,
        "resized": 0,
        "refused": 0,
        "longer_hours": 0,
        "payers": [{"user": "prep", "jobs": 9, "delay_mean": 6 * HOUR}],
    }
    assert "save 66 hours, or 55% of the waiting" in result["conclusion"]
    assert "prep pay most, and end 6 hours later" in result["conclusion"]
    (offered,) = (each for each in result["candidates"] if each["verdict"] == "offered")
    assert offered["saved_hours"] == 6 * 22
    assert offered["sentences"][0] == "Each idle GPU keeps 4 CPUs free, which is 50% of a card's share."


@pytest.mark.slow
@pytest.mark.parametrize(("hog", "kept"), [({"ram": 250}, {"ram": "50%"}), ({"disk": 990}, {"disk": "50%"})])
def test_idle_cards_keep_whatever_strands_them(hog, kept):
    result = proposal(daily([job("prep", 8, 6, cpu=2, **hog)] * 3 + TRAINING))
    assert [document["keep_per_idle_gpu"] for document in result["policies"]] == [kept]


@pytest.mark.slow
def test_two_kinds_of_hog_get_two_rules():
    odd = daily([job("prep", 8, 6, cpu=2, ram=250)] * 3, range(1, 9, 2))
    result = proposal(daily(TRAINING) + daily(CPU_HOGS, range(0, 9, 2)) + odd)
    assert [document["keep_per_idle_gpu"] for document in result["policies"]] == [{"cpu": "50%", "ram": "50%"}]


def test_a_job_that_is_given_fewer_cpus_pays_with_its_longer_run():
    greedy = [job("greedy", 8, 5, cpu=32, ram=32, gpu=1)] * 2
    result = proposal(daily(greedy + TRAINING[:6]), {"a": CARDS, "b": CARDS})
    assert rules(result) == [{"keep_per_idle_gpu": {"cpu": "50%"}}]
    longer = 3 * 2 * (5 * 32 / 20 - 5)
    assert (result["gain"]["resized"], result["gain"]["longer_hours"]) == (6, longer)
    assert result["gain"]["saved_hours"] == 3 * 6 * 4 - longer


def test_shrinking_a_long_job_for_a_short_wait_is_no_gain():
    result = proposal(daily([job("greedy", 0, 10, cpu=32, gpu=1), job("train", 9, 1, cpu=4, gpu=1)]), {"a": CARDS})
    assert (result["policies"], verdicts(result)) == ([], {"no_gain"})
    assert min(candidate["wait_mean"] for candidate in result["candidates"]) == 0


@pytest.mark.parametrize("peak", [None, {"ram": 240}, {"ram": 40}])
def test_ram_is_taken_only_from_jobs_that_were_measured_not_to_use_it(peak):
    sweep = job("sweep", 8, 6, cpu=4, ram=250, gpu=1, peak=peak)
    result = proposal(daily([sweep, *TRAINING[:3]]), {"a": CARDS})
    if peak == {"ram": 40}:
        assert (result["gain"]["share"], result["gain"]["resized"], result["gain"]["longer_hours"]) == (1, 3, 0)
    else:
        assert (result["policies"], verdicts(result)) == ([], {"refuses"})
        assert "would refuse jobs" in result["conclusion"]


@pytest.mark.parametrize("peak", [None, {"ram": 20}])
def test_a_generous_default_is_lowered_if_jobs_leave_it_unused(peak):
    generous = {"name": "generous", "resources": [{"id": "ram", "default": 128}]}
    jobs = daily([job("train", 9, 4, cpu=4, ram=128, gpu=1, omits=["ram"], peak=peak)] * 4)
    result = proposal(jobs, {"a": CARDS}, generous)
    lower = [{"resources": [{"id": "gpu", "constraints": [{"id": "ram", "default": "75%"}]}]}]
    assert rules(result) == (lower if peak else [])


def test_a_ratio_sends_jobs_that_need_much_ram_to_the_node_that_has_it():
    nodes = {"lean": {"cpu": 32, "ram": 128}, "fat": {"cpu": 4, "ram": 128}}
    jobs = [job("graph", 8, 6, cpu=1, ram=128)] * 2 + [job("sim", 9, 2, cpu=8, ram=8)] * 4
    result = proposal(daily(jobs), nodes)
    ratio = [{"id": "cpu", "constraints": [{"id": "ram", "max": "100%"}]}]
    assert rules(result) == [{"applies_to": {"nodes": ["lean"]}, "resources": ratio}]


@pytest.mark.slow
def test_only_the_kind_that_needs_a_rule_gets_one_and_a_label_names_it():
    nodes = NODES | {"big": {"cpu": 256, "ram": 2048, "gpu": 8}}
    labels = {name: {"host": name, "site": "x", "gpu-model": "T4"} for name in "ab"}
    labels["big"] = {"host": "big", "site": "x", "gpu-model": "H100"}
    jobs = [*CPU_HOGS, *TRAINING, job("large", 7, 12, cpu=250, ram=1024, gpu=8)]
    assert [each["applies_to"] for each in rules(proposal(daily(jobs), nodes, labels=labels))] == [
        {"labels": {"gpu-model": "T4"}}
    ]


@pytest.mark.slow
def test_kinds_that_would_pass_a_hog_to_each_other_share_one_policy():
    result = proposal(daily(CPU_HOGS + TRAINING), NODES | {"b": CARDS | {"ram": 512}})
    assert rules(result) == [{"applies_to": {"nodes": ["a", "b"]}, "keep_per_idle_gpu": {"cpu": "50%"}}]


def test_no_rule_is_even_tried_where_cards_are_simply_too_few():
    result = proposal(daily(TRAINING * 3))
    assert result["candidates"] == []
    assert "For 100% of the waiting, the GPUs that a job could use were taken" in result["conclusion"]


def test_waits_under_a_quota_are_blamed_on_the_quota():
    result = proposal(daily(TRAINING), NODES, {"name": "two", "quotas": [{"per": "user", "resources": {"gpu": 2}}]})
    assert result["candidates"] == []
    assert "a node had room, but a policy" in result["conclusion"]


def test_no_limit_is_needed_where_nobody_waits():
    assert proposal(daily(TRAINING))["conclusion"].startswith("No limit is needed")


@pytest.mark.slow
def test_a_backlog_that_grows_without_end_is_no_price_to_pay():
    hogs = [job("prep", 8, 9, cpu=32, ram=64)] * 3
    many = [job("train", 8.5, 0.5, cpu=4, ram=32, gpu=1)] * 24
    result = proposal(daily(hogs + many))
    assert result["policies"] == []
    assert result["candidates"][0]["saved_hours"] > 500
    assert "jobs of prep falling far behind" in result["candidates"][0]["reason"]
    assert verdicts(result) == {"starves"}


def test_a_rule_that_is_already_in_force_leaves_nothing_to_gain():
    assert (
        proposal(daily(CPU_HOGS + TRAINING), NODES, {"name": "kept", "keep_per_idle_gpu": {"cpu": 4}})["policies"] == []
    )


@pytest.mark.slow
def test_a_proposal_takes_no_name_that_is_in_use():
    warning = {"name": "Keep-CPU-per-idle-GPU", "mode": "warn", "keep_per_idle_gpu": {"cpu": 4}}
    result = proposal(daily(CPU_HOGS + TRAINING), NODES, warning, saved=["keep-cpu-per-idle-gpu-2"])
    assert [document["name"] for document in result["policies"]] == ["keep-cpu-per-idle-gpu-3"]


def test_no_candidate_contradicts_a_policy_in_force():
    floor = {"name": "floor", "resources": [{"id": "gpu", "constraints": [{"id": "cpu", "min": 10}]}]}
    jobs = [job("greedy", 8, 5, cpu=32, gpu=1), *[job("train", 9, 4, cpu=10, gpu=1)] * 2]
    result = proposal(daily(jobs), {"a": CARDS}, floor)
    said = [
        sentence
        for each in result["candidates"]
        for document in each["policies"]
        for sentence in Ruleset.read(document).sentences()
    ]
    assert said
    assert not any("at most 100%" in sentence for sentence in said)


@pytest.mark.slow
@pytest.mark.parametrize(("later", "reason"), [(TRAINING, "saves too little"), (CPU_HOGS, "54 hours later")])
def test_what_fails_on_the_last_third_is_not_offered(later, reason):
    result = proposal(daily(CPU_HOGS + TRAINING, range(6)) + daily(later, range(6, 9)))
    assert result["policies"] == []
    assert "did_not_hold" in verdicts(result)
    assert reason in result["conclusion"]


def test_the_last_third_plays_no_part_in_the_choice():
    result = proposal(daily(TRAINING) + daily(CPU_HOGS, range(6, 9)))
    assert (result["candidates"], result["baseline"]["stranded_gpu_hours"]) == ([], 3 * 40)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 21, 100])
def test_the_thirds_are_those_of_the_jobs_where_the_period_is_much_wider(first):
    result = proposal(daily(CPU_HOGS + TRAINING, range(first, first + 9)), days=109)
    assert (len(result["policies"]), result["baseline"]["jobs"]) == (1, 3 * 11)


@pytest.mark.slow
def test_whoever_a_rule_would_refuse_is_named():
    outlier = daily([job("big", 2, 1, cpu=32, ram=250)], [8])
    result = proposal(daily(CPU_HOGS + TRAINING) + outlier, NODES | {"c": PLAIN | {"ram": 128}})
    assert result["policies"] == []
    assert "It refuses 1 job of big that could run" in result["conclusion"]


def test_one_bad_day_is_no_evidence():
    result = proposal(daily(TRAINING) + daily(CPU_HOGS, [2, 7]))
    assert (result["policies"], verdicts(result)) == ([], {"noise"})


def test_a_history_too_short_to_test_on_says_so():
    result = proposal(daily(CPU_HOGS + TRAINING, [0]), days=1)
    assert result["policies"] == []
    assert result["conclusion"].startswith("There is too little history")
    assert "from 2024-10-04 08:00 UTC to 2024-10-04 09:00 UTC" in result["conclusion"]


@pytest.mark.slow
def test_the_same_history_gives_the_same_result_and_progress_never_falls():
    jobs = history(daily(CPU_HOGS + TRAINING))
    nodes = fleet(NODES | {"b": CARDS | {"ram": 512}})
    reports = []
    assert json.dumps(propose(jobs, nodes, progress=reports.append)) == json.dumps(propose(jobs, nodes))
    assert reports == sorted(reports)
    assert reports[-1] >= 0.95


def test_cards_that_are_free_only_in_parts_count_as_taken():
    parts = [job("serve", 8, 6, cpu=1, gpu=0.6)] * 4
    result = proposal(daily([*parts, TRAINING[0]]), {"a": CARDS})
    assert "For 100% of the waiting, the GPUs that a job could use were taken" in result["conclusion"]


def test_cards_that_a_job_from_before_the_period_holds_count_as_taken():
    result = proposal([job("long", -5, 300, cpu=4, gpu=3), *daily(TRAINING[:2])], {"a": CARDS})
    assert "For 100% of the waiting, the GPUs that a job could use were taken" in result["conclusion"]


def test_refusing_a_job_from_before_the_period_is_no_gain():
    result = proposal([job("long", -5, 300, cpu=1, ram=200), *daily(TRAINING[:4])], {"a": CARDS})
    assert (result["policies"], verdicts(result)) == ([], {"refuses"})

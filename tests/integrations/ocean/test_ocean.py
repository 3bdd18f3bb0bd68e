import json

import pytest

from tests.support.imports import by_name, noted, rules, sample

LIST = '[\n{id: "cpu", max: 8,\n constraints: [{id: "ram", min: 1, max: 3}]},\n]'
RULES = {"cpu": {"max": 8, "constraints": [{"id": "ram", "min": 1, "max": 3}]}}
OLDER = [
    {
        "socketPath": "/var/run/docker.sock",
        "maxJobDuration": 3600,
        "resources": [{"id": "disk", "total": 107374182400}, {"id": "myGPU", "type": "gpu", "total": 1}],
        "free": {"resources": [{"id": "cpu", "max": 1}, {"id": "ram", "max": 1073741824}, {"id": "myGPU"}]},
    }
]


def card(name, *constraints):
    return {"id": name, "type": "gpu", "total": 1, "constraints": list(constraints)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        LIST,
        f"{{resources: {LIST}}}",
        f'// ours\n"resources": {LIST}, // the end',
        "\ufeff" + LIST.replace("\n", " // why\r"),
        LIST.upper(),
        f"```json\n{LIST}\n```",
        LIST.replace('"', "'").replace("max: 8", "max: '8', min: null").replace("max: 3", "max: '3072Mi'"),
    ],
)
def test_a_list_as_people_write_it_is_one_policy_for_every_job(send, file):
    reply = send("ocean", file)
    (policy,) = reply["policies"]
    assert (rules(policy), "applies_to" in policy, reply["nodes"], len(reply["notes"])) == (RULES, False, [], 1)
    assert noted(reply, "drops the constraints on cpu")


def test_the_older_shape_has_its_resources_on_the_connection(send):
    reply = send("ocean", json.dumps(OLDER))
    policies = by_name(reply)
    assert reply["nodes"] == [{"name": "ocean", "capacity": {"disk": 100, "gpu": 1}}]
    assert (policies["ocean-default"]["max_duration"], rules(policies["ocean-default"])) == (3600, {"gpu": {"max": 1}})
    free = {"cpu": {"max": 1}, "ram": {"max": 1}, "gpu": {"max": 1}, "disk": {"max": 0}}
    assert rules(policies["ocean-default-free"]) == free
    assert noted(reply, "RAM", "bytes")
    assert noted(reply, "every node")


@pytest.mark.slow
@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: f"PRIVATE_KEY=0xabc\n# DOCKER_COMPUTE_ENVIRONMENTS=[]\nDOCKER_COMPUTE_ENVIRONMENTS={text}\nA=1",
        lambda text: f"export DOCKER_COMPUTE_ENVIRONMENTS='{text}'",
        lambda text: f"export DOCKER_COMPUTE_ENVIRONMENTS={json.dumps(text)}",
        lambda text: f"    environment:\n      DOCKER_COMPUTE_ENVIRONMENTS: >-\n        {text}\n    ports: []",
        lambda text: f'{{"keys": {{"privateKey": "0xabc"}}, "dockerComputeEnvironments": {text}}}',
        lambda text: text[1:-1],
    ],
)
def test_the_configuration_is_found_wherever_ocean_keeps_it(send, wrap):
    text = json.dumps(OLDER)
    assert send("ocean", wrap(text), dry_run=1) == send("ocean", text, dry_run=1)


def test_the_current_shape_shares_one_host_between_environments(send):
    environments = [
        {"id": "big", "resources": [{"id": "cpu", "total": 16}, card("a"), card("b")]},
        {"id": "small", "resources": [{"id": "cpu", "total": 4}, card("b")]},
    ]
    reply = send("ocean", json.dumps([{"environments": environments}]))
    assert reply["nodes"][0]["capacity"] == {"cpu": 16, "gpu": 2}
    assert by_name(reply)["ocean-small"]["quotas"] == [{"per": "node", "resources": {"cpu": 4, "gpu": 1}}]


def test_the_next_shape_refers_to_the_connection_s_hardware(send):
    reply = send("ocean", sample("ocean-next.json"))
    policies = by_name(reply)
    assert reply["nodes"][0]["capacity"] == {"cpu": 32, "ram": 120, "disk": 900, "gpu": 2}
    train = policies["ocean-train"]
    assert rules(train)["gpu"] == {"max": 2, "constraints": [{"id": "cpu", "min": 2, "max": 8}]}
    assert (train["job_limits"], train["max_duration"]) == ([{"per": "node", "max": 4}], 7200)
    assert train["quotas"][0]["resources"] == {"cpu": 24, "ram": 120, "gpu": 2}
    assert rules(policies["ocean-infer"])["gpu"]["constraints"] == [{"id": "ram", "min": 8, "per_unit": False}]
    assert "job_limits" not in policies["ocean-infer"]
    assert rules(policies["ocean-plain"]) == {"gpu": {"max": 0}}
    assert noted(reply, "train", "fees", "access")
    assert noted(reply, "nic0", "shareable")


def test_imported_environments_give_ocean_s_verdicts(send, api):
    send("ocean", sample("ocean-next.json"))

    def reasons(app, **resources):
        answer = api.post("/api/v1/check/", {"app": app, "resources": resources}).json()
        return {reason["code"] for reason in answer["reasons"]}

    assert reasons("train", cpu=4, ram=8, gpu=2) == set()
    assert reasons("train", cpu=3, ram=8, gpu=2) == {"ratio_below_min"}
    assert reasons("train-free", cpu=1, ram=2) == set()
    assert reasons("train-free", cpu=1, ram=2, disk=1) == {"above_max"}
    assert reasons("made-up", cpu=17, ram=34) == {"above_max"}


def test_constraints_of_several_cards_add_up_only_with_aggregate(send):
    rule = {"id": "cpu", "min": 2}
    reply = send("ocean", json.dumps([card("a", rule), card("b", rule)]))
    assert rules(reply["policies"][0])["gpu"]["constraints"] == [rule | {"per_unit": False}]
    assert noted(reply, "aggregate")


def test_cards_that_differ_get_the_loosest_constraint_and_a_note(send):
    cards = [card(name, {"id": "ram", "min": ram, "aggregate": True}) for name, ram in (("a", 8), ("b", 4))]
    reply = send("ocean", json.dumps(cards))
    assert rules(reply["policies"][0])["gpu"]["constraints"] == [{"id": "ram", "min": 4}]
    assert noted(reply, "different constraints")


@pytest.mark.slow
def test_a_constraint_on_a_type_bounds_all_cards_together(send):
    on_all, on_one = {"type": "gpu", "min": 1, "perUnit": False}, {"id": "a", "max": 0}
    reply = send("ocean", json.dumps([{"id": "cpu", "constraints": [on_all, on_one]}, card("a"), card("b")]))
    assert rules(reply["policies"][0])["cpu"]["constraints"] == [{"id": "gpu", "min": 1, "per_unit": False}]
    assert noted(reply, "some gpu and not the others")


def test_each_docker_host_is_a_node_with_policies_of_its_own(send):
    file = json.dumps([{"host": host, "resources": [{"id": "cpu", "total": 8}]} for host in ("east", "west")])
    reply = send("ocean", file)
    assert [node["name"] for node in reply["nodes"]] == ["east", "west"]
    assert by_name(reply)["west-default"]["applies_to"] == {"apps": ["default"], "nodes": ["west"]}
    assert send("ocean", file, 400, node="one")["errors"][0]["attr"] == "node"


def test_a_hashed_id_also_has_a_short_name(send):
    name = f"0x{'a' * 64}-0x12345678{'b' * 56}"
    reply = send("ocean", json.dumps([{"id": name, "resources": [{"id": "cpu", "total": 8, "inUse": 2}]}]))
    assert by_name(reply)["ocean-12345678"]["applies_to"]["apps"] == ["12345678", name]
    assert noted(reply, "inUse")


def test_escaped_text_is_the_same_text(send):
    file = json.dumps([{"id": "a", "maxJobs": 1, "description": "Zürich 👩\u200d🎨"}])
    assert by_name(send("ocean", file))["ocean-a"]["description"] == "Zürich 👩\u200d🎨"


def test_an_unsatisfiable_list_comes_in_switched_off(send):
    reply = send("ocean", '[{id: "cpu", min: 1, constraints: [{id: "disk", min: 10}]}, {id: "disk", max: 1}]')
    assert reply["policies"][0]["mode"] == "off"
    assert noted(reply, "unsatisfiable", "disk")


def test_an_unknown_key_is_noted_with_its_line(send):
    assert noted(send("ocean", LIST.replace("max: 3", "maxx: 3")), "line 3", "“maxx”", "“max”")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "line", "cause"),
    [
        (LIST.replace("max: 3", "max 3"), 3, "colon"),
        (LIST.replace("max: 3", "max: 1,5"), 3, "decimals with a point"),
        (LIST.replace("max: 3", 'max: "lots"'), 3, "not an amount"),
        (LIST.replace("max: 3", "max: NaN"), 3, "finite"),
        (LIST.replace("max: 3", "max: 0.5"), 3, "above max"),
        (LIST.replace("max: 3", "min: 3"), 3, "twice"),
        (LIST.replace('"ram"', '"rma"'), 3, "“ram”"),
        (LIST.replace('"ram"', '"cpu"'), 3, "by itself"),
        (LIST.replace('"ram"', "“ram”"), 3, "straight quotes"),
        (LIST.replace("max: 8", "max: -8"), 2, "negative"),
        (LIST.replace("max: 8", "max: 8.0001"), 2, "finer"),
        (LIST.replace('id: "cpu", ', ""), 2, "needs an id"),
        (LIST[:-1], 3, "ends too early"),
        (LIST[:-1] + '{id: "CPU"}]', 4, "listed twice"),
        ("A=1\nDOCKER_COMPUTE_ENVIRONMENTS=[{\nmaxJobs: 1.5}]", 3, "whole number"),
        ('[{id: "a", maxJobs: 1},\n{id: "a", maxJobs: 2}]', 2, "Two environments"),
        ('{"hello": 1}', 1, "“resources”"),
        ("{resources:\n3}", 1, "a list"),
        pytest.param("[" + "1," * 200_000 + "]", 1, "10,000 values", id="wide"),
        pytest.param("[" * 100_000, 1, "nested", id="deep"),
    ],
)
def test_a_fault_names_its_line_and_cause(refusal, file, line, cause):
    detail = refusal("ocean", file)
    assert detail.startswith(f"line {line}: ")
    assert cause in detail


@pytest.mark.slow
def test_a_configuration_is_read_as_ocean_starts_it(send):
    cpu = '{id: "cpu", total: 8, min: 1, max: 0, constraints: [{id: "ram", max: 2}]}'
    cards = '{id: "gpu", total: 2, max: 0}, {id: "fpga", total: 0, max: 0}'
    reply = send("ocean", f'[{{id: "a", resources: [{cpu}, {cards}]}}]')
    assert rules(by_name(reply)["ocean-a"]) == {
        "cpu": {"min": 1, "constraints": [{"id": "ram", "max": 2}]},
        "gpu": {"max": 2},
        "fpga": {"max": 0},
    }
    for words in ("max: 0 for cpu", "max: 0 for gpu", "drops the constraints on cpu", "no total of disk"):
        assert noted(reply, words), words


def test_zero_stays_a_ban_in_a_free_block_and_in_a_reply(send):
    free = 'free: {resources: [{id: "cpu", max: 1}, {id: "gpu", max: 0}]}'
    config = send("ocean", f'[{{id: "a", resources: [{{id: "gpu", total: 2}}], {free}}}]', dry_run=1)
    reply = send("ocean", '[{id: "a", runningJobs: 0, resources: [{id: "gpu", total: 2, max: 0}]}]', dry_run=1)
    assert rules(by_name(config)["ocean-a-free"])["gpu"] == rules(by_name(reply)["ocean-a"])["gpu"] == {"max": 0}

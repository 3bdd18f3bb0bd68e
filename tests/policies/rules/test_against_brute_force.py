"""The interval routine against trying every request, on nodes of a few millicores and bytes.

`legal` reads the policy documents by itself, and shares no code with the evaluator.
"""

from fractions import Fraction
from functools import cache
from itertools import product
from math import floor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from policies.rules.effective_policy import EffectivePolicy, widest
from policies.rules.feasible_region import violations
from policies.rules.fill import fill
from policies.rules.limits import extremes
from policies.rules.node_size import NodeSize
from policies.rules.policy import Ruleset
from policies.rules.stranded import stranded
from policies.rules.suggest import CandidateGroup, suggest

SCALE = {"gpu": 1000, "cpu": 1000, "ram": 2**30, "fpga": 1000}
VALUES = {"gpu": [0, 500, 1000, 2000, 3000], "cpu": range(1, 7), "ram": range(7), "fpga": range(3)}
GRAIN = {"gpu": 1000, "cpu": 1, "ram": 1, "fpga": 1}
HALF_CARDS = {"name": "halves", "resources": [{"id": "gpu", "step": 0.5}]}
EVERY = [dict(zip(VALUES, amounts, strict=True)) for amounts in product(*VALUES.values())]


def amount_of(name, least=0):
    return st.sampled_from([value / SCALE[name] for value in VALUES[name] if value >= least])


@st.composite
def constraints(draw, parent):
    child = draw(st.sampled_from([name for name in VALUES if name != parent]))
    form = draw(st.integers(0, 4))
    if form == 0:
        bound, extra = amount_of(child), {"per_unit": False}
    elif form < 3 and "ram" not in (parent, child):  # A node's RAM counts to four digits of GiB, so not in bytes.
        bound = st.sampled_from(["0%", "50%", "100%", "150%", "200%"])
        extra = draw(st.sampled_from([{}, {}, {"leave": "50%"}]))
    else:
        unit = GRAIN[child] / SCALE[child] / (GRAIN[parent] / SCALE[parent])
        bound, extra = st.sampled_from([ratio * unit for ratio in (0, 0.3, 0.5, 1, 1.5, 2, 3)]), {}
    return {"id": child} | extra | draw(st.fixed_dictionaries({}, optional={"min": bound, "max": bound}))


def entries(name):
    optional = dict.fromkeys(("min", "max"), amount_of(name)) | {"step": amount_of(name, 1)}
    chosen = st.lists(st.sampled_from(sorted(optional)), max_size=1)
    bounds = chosen.flatmap(lambda keys: st.fixed_dictionaries({key: optional[key] for key in keys}))
    return st.builds(
        lambda own, links: {"id": name, "constraints": links} | own, bounds, st.lists(constraints(name), max_size=2)
    )


requests = st.sampled_from(EVERY)
skus = st.lists(requests, min_size=1, max_size=3).map(
    lambda chosen: {
        "skus_only": True,
        "skus": {str(at): {name: value / SCALE[name] for name, value in sku.items()} for at, sku in enumerate(chosen)},
    }
)
keeps = st.sampled_from([0.001, 0.002, "100%", "50%"]).map(lambda cpu: {"keep_per_idle_gpu": {"cpu": cpu}})
documents = st.builds(
    lambda resources, more: {"name": "p", "resources": resources} | more,
    st.lists(st.sampled_from(sorted(VALUES)), unique=True, max_size=3).flatmap(
        lambda ids: st.tuples(*map(entries, ids))
    ),
    st.one_of(st.just({}), st.just({}), keeps, keeps, skus),
)
policies = st.lists(documents, min_size=1, max_size=2).map(lambda found: [HALF_CARDS, *found])
nodes = st.fixed_dictionaries(
    {
        "gpu": st.sampled_from([0, 1000, 3000]),
        "cpu": st.integers(3, 6),
        "ram": st.integers(3, 6),
        "fpga": st.integers(0, 2),
    }
)


@cache
def exact(name, written):
    return Fraction(repr(written)) * SCALE[name]


@cache
def whole(name, written):
    return floor(exact(name, written) + Fraction(1, 2))


@cache
def product_of(child, ratio, parent, amount):
    bound = exact(child, ratio) * amount / SCALE[parent]
    return floor(bound + Fraction(1, 2)) if child == "ram" else bound


def share(written):
    return Fraction(written[:-1]) / 100


def legal(policies, request, node):
    if any(request[name] > node[name] for name in request):
        return False
    return all(obeys(document, request, node) for document in policies)


def obeys(document, request, node):
    for entry in document["resources"]:
        name, amount = entry["id"], request[entry["id"]]
        if amount < whole(name, entry.get("min", 0)) or amount > whole(name, entry.get("max", 99)):
            return False
        if "step" in entry and amount % whole(name, entry["step"]):
            return False
        for rule in entry.get("constraints", []) if amount else []:
            child = rule["id"]
            own = Fraction(node[child], node[name])
            if "leave" in rule and node[child] - request[child] < share(rule["leave"]) * own * (node[name] - amount):
                return False
            for key, sign in (("min", 1), ("max", -1)):
                if isinstance(rule.get(key), str):
                    if sign * request[child] < sign * share(rule[key]) * own * amount:
                        return False
                elif key in rule:
                    per_unit = rule.get("per_unit", True)
                    bound = (
                        product_of(rule["id"], rule[key], name, amount) if per_unit else whole(rule["id"], rule[key])
                    )
                    if sign * request[rule["id"]] < sign * bound:
                        return False
    for name, written in document.get("keep_per_idle_gpu", {}).items() if node["gpu"] else ():
        relative = isinstance(written, str)
        kept = floor(share(written) * node[name] * 1000 / node["gpu"]) if relative else exact(name, written)
        before = Fraction(kept) * node["gpu"] / 1000 - node[name]
        after = Fraction(kept) * (node["gpu"] - request["gpu"]) / 1000 - (node[name] - request[name])
        if after > max(0, before):
            return False
    menu = [{name: whole(name, value) for name, value in sku.items()} for sku in document.get("skus", {}).values()]
    return not document.get("skus_only") or request in menu


def terms_of(policies, node):
    return EffectivePolicy([Ruleset.read(document) for document in policies], {}, NodeSize.of(node))


def options_of(policies, fleet):
    """Nodes share their terms, as in the engine, unless a rule follows their size."""
    sized_by = {name for document in policies for name in Ruleset.read(document).sized_by}
    groups = {}
    for node in fleet:
        groups.setdefault(NodeSize.of(node, sized_by), []).append(node)
    pairs = [(terms_of(policies, nodes[0]), nodes) for nodes in groups.values()]
    return [CandidateGroup(terms, widest(map(terms.room, nodes))) for terms, nodes in pairs]


def departure(request, wanted):
    """GPUs count first, then what is lowered, then what is raised."""
    others = [(request[name], wanted[name]) for name in wanted if name != "gpu"]
    return (
        wanted["gpu"] > 0 == request["gpu"],
        abs(request["gpu"] - wanted["gpu"]),
        sum(1 - Fraction(given, asked) for given, asked in others if given < asked),
        sum(Fraction(given, asked) - 1 if asked else 1 for given, asked in others if given > asked),
    )


def full(amounts):
    return {name: amounts.get(name, 0) for name in VALUES}


def order(request):
    return request["gpu"], request["cpu"], request["ram"], request["fpga"]


@pytest.mark.slow
@settings(max_examples=100)
@given(policies, nodes)
def test_verdicts_and_limits_agree_with_brute_force(policies, node):
    terms = terms_of(policies, node)
    space = terms.room(node).restrict(terms.region, VALUES)
    allowed = [request for request in EVERY if legal(policies, request, node)]
    assert [request for request in EVERY if not violations(space.rules, request)] == allowed
    found = {name: (limit.min, limit.max) for name, limit in extremes(space, VALUES).items()}
    columns = {name: [request[name] for request in allowed] for name in VALUES if allowed}
    assert found == {name: (min(column), max(column)) for name, column in columns.items()}
    assert (space.contradiction({}) is None) == bool(allowed)


@pytest.mark.slow
@settings(max_examples=200)
@given(policies, st.lists(nodes, min_size=1, max_size=3), requests)
def test_suggestions_are_legal_and_the_least_or_the_greatest(policies, fleet, wanted):
    allowed = [request for request in EVERY if any(legal(policies, request, node) for node in fleet)]
    found = {each.kind: full(each.amounts) for each in suggest(options_of(policies, fleet), wanted)}
    above = [request for request in allowed if all(request[name] >= wanted[name] for name in wanted)]
    below = [request for request in allowed if all(request[name] <= wanted[name] for name in wanted)]
    assert found.get("enlarged") == min(above, key=order, default=None)
    assert found.get("trimmed") == max(below, key=order, default=None)
    assert ("nearest" in found) == bool(allowed and not above and not below)
    if allowed:
        assert next(iter(found)) == "closest"
        assert departure(found["closest"], wanted) == min(departure(request, wanted) for request in allowed)
    assert all(request in allowed for request in found.values())


@pytest.mark.slow
@settings(max_examples=150)
@given(policies, nodes, requests, st.sets(st.sampled_from(sorted(VALUES))))
def test_omitted_amounts_are_the_least_legal_ones(policies, node, request, named):
    policies = [{key: value for key, value in each.items() if key != "keep_per_idle_gpu"} for each in policies]
    terms, stated = terms_of(policies, node), {name: request[name] for name in named}
    allowed = [each for each in EVERY if stated.items() <= each.items() and legal(policies, each, node)]
    found = fill(terms, stated, terms.room(node).restrict(terms.region, VALUES))
    assert (found and full(found)) == min(allowed, key=order, default=None)


@pytest.mark.slow
@settings(max_examples=150)
@given(policies, nodes, st.lists(st.sampled_from([500, 1000, 1000]), min_size=1, max_size=3))
def test_stranded_gpus_are_what_no_set_of_legal_jobs_can_take(policies, node, cards):
    node |= {"gpu": sum(cards)}
    jobs = [request for request in EVERY if request["gpu"] and legal(policies, request, node)]
    jobs = [job for job in jobs if not any(below(other, job) for other in jobs)]

    @cache
    def most(cards, *left):
        best = 0
        for job in jobs:
            after = tuple(have - job[name] for name, have in zip(("cpu", "ram", "fpga"), left, strict=True))
            for rest in ways(cards, job["gpu"]) if min(after) >= 0 else ():
                best = max(best, job["gpu"] + most(rest, *after))
        return best

    takeable = most(tuple(sorted(cards)), node["cpu"], node["ram"], node["fpga"])
    assert stranded(terms_of(policies, node), node, cards).gpu == sum(cards) - takeable


def below(one, other):
    return one != other and one["gpu"] == other["gpu"] and all(one[name] <= other[name] for name in one)


def ways(cards, gpu):
    if gpu >= 1000:
        return [cards[: -gpu // 1000]] if cards.count(1000) >= gpu // 1000 else []
    return [tuple(sorted((*cards[:at], left - gpu, *cards[at + 1 :]))) for at, left in enumerate(cards) if left >= gpu]


@settings(max_examples=100)
@given(
    st.fixed_dictionaries({"cpu": st.integers(4, 12), "ram": st.integers(8, 24), "gpu": st.integers(1, 3)}),
    st.fixed_dictionaries({"cpu": st.integers(1, 14), "ram": st.integers(1, 30), "gpu": st.integers(0, 3)}),
    st.sampled_from([30, 50, 70]),
    st.sampled_from([100, 130, 250]),
    st.sampled_from([100, 110, 170]),
)
def test_the_closest_request_is_the_best_one_in_whole_cores_and_gib(node, wanted, least, most, per_card):
    def allows(cpu, ram, gpu):
        ram_percent = Fraction(100 * ram * node["cpu"], cpu * node["ram"])
        return least <= ram_percent <= most and (not gpu or 100 * cpu * node["gpu"] <= per_card * gpu * node["cpu"])

    def scaled(amounts):
        return {name: amount * SCALE[name] for name, amount in amounts.items()}

    resources = [
        {"id": "cpu", "constraints": [{"id": "ram", "min": f"{least}%", "max": f"{most}%"}]},
        {"id": "gpu", "step": 1, "constraints": [{"id": "cpu", "max": f"{per_card}%"}]},
    ]
    sizes = product(range(1, node["cpu"] + 1), range(node["ram"] + 1), range(node["gpu"] + 1))
    allowed = [scaled(dict(zip(("cpu", "ram", "gpu"), size, strict=True))) for size in sizes if allows(*size)]
    keeping = [request for request in allowed if request["gpu"] == 1000 * min(wanted["gpu"], node["gpu"])]
    assume(keeping)
    found = suggest(options_of([{"name": "p", "resources": resources}], [scaled(node)]), scaled(wanted))[0]
    assert found.amounts == min(keeping, key=lambda request: departure(request, scaled(wanted)))

import pytest

from policies.models import Policy
from tests.support.forms import errors_of, inputs_of
from tests.support.pages import client_as, figures_of, text_of

NEW = "/previews/policy/"
AT_MOST_4 = {"mode": "enforce", "resources:0:id": "cpu", "resources:0:max": "4"}


@pytest.fixture(autouse=True)
def fleet(add_node):
    for name in ("gpu-1", "gpu-2"):
        add_node(name, {"kind": "gpu"}, cpu=32, ram=256, gpu=4)
    add_node("plain", cpu=16, ram=64)


@pytest.fixture
def submit(api_as):
    return lambda name, **resources: api_as("ann").post("/api/v1/jobs/", {"name": name, "resources": resources})


def test_a_draft_without_a_name_shows_its_words_nodes_and_region(operator):
    response = operator.post(NEW, AT_MOST_4 | {"applies_to:labels:0:name": "kind", "applies_to:labels:0:values": "gpu"})
    text = text_of(response)
    for expected in ("A job takes at most 4 CPUs.", "2 nodes covered", "Nodes covered gpu-1 gpu-2", "No conflicts"):
        assert expected in text
    assert max(figures_of(response)["region"]["data"][0]["x"]) == 4
    assert not Policy.objects.exists()


def test_the_region_follows_the_chosen_nodes_and_gpus(operator):
    keeps = {"mode": "off", "keep_per_idle_gpu:cpu": "4"}
    for chosen, most in (({}, 16), ({"gpu": 3000}, 28), ({"node_class": "plain", "gpu": 3000}, 16)):
        assert max(figures_of(operator.post(NEW, keeps | chosen))["region"]["data"][0]["x"]) == most


@pytest.mark.slow
def test_an_edit_names_the_jobs_that_it_would_newly_refuse_and_allow(operator, add_policy, submit):
    policy = add_policy(resources=[{"id": "cpu", "max": 4}, {"id": "ram", "max": 64}])
    submit("<i>wide</i>", cpu=8)
    submit("deep", cpu=1, ram=48)
    submit("modest", cpu=1)
    typed = inputs_of(operator.get(f"/admin/policies/policy/{policy.pk}/change/"))
    text = text_of(operator.post(f"{NEW}{policy.pk}/", typed | {"resources:0:max": "8", "resources:1:max": "32"}))
    assert "Newly refused: 1 deep by ann: 1 CPU, 48 GiB of RAM" in text
    assert "Newly allowed: 1 <i>wide</i> by ann: 8 CPUs" in text
    assert "Added: A job takes at most 32 GiB of RAM." in text
    assert "modest" not in text


@pytest.mark.slow
def test_like_requests_are_shown_once_and_the_commonest_first(operator, submit):
    for cpu in (6, 6, 6, 7, 8, 9, 10, 11, 12):
        submit(f"take-{cpu}", cpu=cpu)
    text = text_of(operator.post(NEW, AT_MOST_4))
    assert "Newly refused: 9 take-6 and 2 like it by ann: 6 CPUs A job takes at most 4 CPUs" in text
    assert "And 2 more." in text


def test_like_nodes_count_in_full_and_are_told_apart_where_a_job_chose_one(api, add_node):
    for rack in "abc":
        add_node(f"rack-{rack}", {"rack": rack}, cpu=16, ram=64)
    for where in ({}, {"node": "rack-b"}, {"labels": {"rack": "c"}}):
        assert api.post("/api/v1/jobs/", {"resources": {"cpu": 16}} | where).status_code == 201
    for share, refused in (("12.5%", 0), ("12.4%", 3)):
        draft = {"name": "p", "quotas": [{"per": "user", "resources": {"cpu": share}}]}
        assert api.post("/api/v1/policy-preview/", draft).json()["newly_refused"] == refused


def test_a_policy_that_only_warns_shows_what_enforcing_it_would_refuse(operator, submit):
    submit("wide", cpu=8)
    text = text_of(operator.post(NEW, AT_MOST_4 | {"mode": "warn"}))
    assert "0 jobs newly refused" in text
    assert "Refused if it were enforced: 1 wide by ann" in text


def test_a_quick_answer_claims_nothing_about_jobs(operator, submit):
    submit("wide", cpu=8)
    text = text_of(operator.post(NEW, AT_MOST_4 | {"quick": ""}))
    assert "A job takes at most 4 CPUs." in text
    assert "… jobs newly refused" in text


def test_a_clash_and_a_scope_without_nodes_are_warned_of(operator, add_policy):
    add_policy("big-jobs", resources=[{"id": "cpu", "min": 8}])
    assert "It clashes with big-jobs" in text_of(operator.post(NEW, AT_MOST_4))
    assert "Its scope matches no node." in text_of(operator.post(NEW, AT_MOST_4 | {"applies_to:nodes": "gpu1"}))


def test_the_list_loads_each_policys_warnings(operator, add_policy):
    policy = add_policy(applies_to={"nodes": ["gone"]})
    assert 'hx-get="/previews/warnings/?name=fair"' in operator.get("/admin/policies/policy/").text
    warnings = operator.get("/previews/warnings/?name=fair")
    assert f'id="warnings-{policy.pk}"' in warnings.text
    assert "Its scope matches no node." in warnings.text


@pytest.mark.parametrize(
    ("typed", "field"),
    [({"resources:0:min": "9"}, "resources:0:min"), ({"skus_only": "on"}, "resources"), ({"name": "fair"}, "name")],
)
def test_what_a_save_would_refuse_is_named_before_saving(operator, add_policy, typed, field):
    add_policy()
    assert list(errors_of(operator.post(NEW, AT_MOST_4 | typed))) == [field]


@pytest.mark.slow
def test_an_editor_learns_while_typing_that_somebody_else_has_saved(operator, add_policy):
    url = f"/admin/policies/policy/{(pk := add_policy().pk)}/change/"
    typed = inputs_of(operator.get(url))
    assert "Somebody has saved" not in operator.post(f"{NEW}{pk}/", typed).text
    client_as("bob", "operator").post(url, typed | {"max_queued": "1"})
    text = text_of(operator.post(f"{NEW}{pk}/", typed | {"max_duration": "1h"}))
    assert "Somebody has saved" in text
    assert "A job runs for at most 1 hour. Each user has at most 1 job waiting." in text


def test_a_mirrored_policy_is_shown_as_it_is_though_its_fields_are_disabled(operator, add_policy):
    text = text_of(operator.post(f"{NEW}{add_policy(origin='ocean-1', max_queued=2).pk}/", {"revision": 1}))
    assert "As it is saved" in text
    assert "at most 2 jobs waiting" in text


def test_names_that_nothing_has_are_pointed_out(operator):
    text = text_of(operator.post(NEW, {"applies_to:nodes": "gpu-1 gpu2", "except:users": "olga", "except:groups": "x"}))
    assert "No node is named “gpu2”. No group is named “x”." in text
    assert "No user" not in text


@pytest.mark.parametrize("url", [NEW, "/previews/preset/lab/", "/previews/import/", "/previews/warnings/"])
def test_previews_are_for_operators(url):
    assert client_as("sam", "submitter").post(url).status_code == 403

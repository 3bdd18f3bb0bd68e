import pytest

from policies.models import Policy
from tests.support.forms import errors_of, inputs_of
from tests.support.pages import client_as, text_of

ADD = "/admin/policies/policy/add/"
CPU = {"resources:0:id": "cpu"}
RATIO = CPU | {"resources:0:constraints:0:id": "ram"}


def save(client, typed):
    return client.post(ADD, {"name": "p", "mode": "enforce"} | typed)


@pytest.mark.slow
def test_a_ratio_is_saved_from_rows_and_shown_back_as_a_sentence(operator):
    save(operator, RATIO | {"resources:0:constraints:0:min": "1", "resources:0:constraints:0:max": "3072Mi"})
    assert Policy.objects.get().document["resources"] == [
        {"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 3}]}
    ]
    assert "Each CPU needs 1 to 3 GiB of RAM." in text_of(operator.get("/admin/policies/policy/"))


@pytest.mark.parametrize(
    ("typed", "document"),
    [
        ({"max_duration": "1.5 Days"}, {"max_duration": 129600}),
        ({"max_duration": "1h30m"}, {"max_duration": 5400}),
        ({"applies_to:nodes": "a b\r\nc;d,\te, "}, {"applies_to": {"nodes": ["a", "b", "c", "d", "e"]}}),
        ({"except:groups": 'lab one, "a, b"'}, {"except": {"groups": ["lab one", "a, b"]}}),
        ({"valid_until": "2031-02-03T04:05"}, {"valid_until": "2031-02-03T04:05:00Z"}),
        ({"lending:mid:offered": "on", "lending:batch:by": "max"}, {"lending": {"mid": {}}}),
        ({"lending:evict_above_percent:ram": "80 %"}, {"lending": {"evict_above_percent": {"ram": 80}}}),
        ({"quotas:0:per": "user", "job_limits:0:per": "node", "skus:0:name": " "}, {}),
        (CPU | {"resources:0:max": "0"}, {"resources": [{"id": "cpu", "max": 0}]}),
    ],
)
def test_fields_are_read_as_people_type_them(operator, typed, document):
    assert save(operator, typed).status_code == 302
    assert Policy.objects.get().document == {"name": "p", "mode": "enforce"} | document


@pytest.mark.slow
@pytest.mark.parametrize(
    ("typed", "field", "message"),
    [
        ({"name": "two words"}, "name", "holds only letters"),
        ({"name": ""}, "name", "required"),
        (CPU | {"resources:0:min": "8", "resources:0:max": "2"}, "resources:0:min", "min (8) is above max (2)"),
        (CPU | {"resources:0:max": "1,5"}, "resources:0:max", "Write decimals with a point"),
        (CPU | {"resources:7:id": "cpu"}, "resources:7:id", "cpu is listed twice"),
        ({"resources:0:id": "rma"}, "resources:0:id", "Did you mean “ram”?"),
        (
            RATIO | {"resources:0:constraints:x:id": "cpu", "resources:0:constraints:x:max": "2"},
            "resources:0:constraints:x:id",
            "cannot be constrained by itself",
        ),
        (
            RATIO
            | {"resources:0:min": "4", "resources:0:constraints:0:min": "2"}
            | {"resources:1:id": "ram", "resources:1:max": "4"},
            "resources",
            "A job takes at least 4 CPUs. Each CPU needs at least 2 GiB of RAM. A job takes at most 4 GiB of RAM.",
        ),
        ({"max_duration": "1h30"}, "max_duration", "Give a number and its unit"),
        ({"max_duration": "3 fortnights"}, "max_duration", "Give a number and its unit"),
        ({"max_duration": "1,5 h"}, "max_duration", "Give a number and its unit"),
        ({"max_duration": "9999 weeks"}, "max_duration", "at most 10 years"),
        ({"max_queued": "-1"}, "max_queued", "at least 0"),
        ({"valid_until": "soon"}, "valid_until", "wrong format"),
        ({"applies_to:apps": '"open'}, "applies_to:apps", "Close each quote"),
        ({"applies_to:apps": '"\\ud800"'}, "applies_to:apps", "Surrogate"),
        ({"except:labels:0:name": "rack"}, "except:labels:0:values", "List from 1 to 256 values"),
        ({"except:labels:0:values": "a"}, "except:labels:0:name", "Give it a name"),
        ({"keep_per_idle_gpu:ram": "500m"}, "keep_per_idle_gpu:ram", "not a size"),
        ({"keep_per_idle_gpu:fpga": "1"}, "keep_per_idle_gpu:fpga", "No node has a resource named"),
        ({"skus:0:name": "a.b", "skus:0:amounts:ram": "4", "skus_only": "on"}, "skus:0:name", "states its cpu"),
        ({"skus:0:name": "a.b", "skus:0:amounts:gpu": "1.5"}, "skus:0:amounts:gpu", "whole cards"),
        ({"skus:0:name": "a", "skus:0:amounts:cpu": "1", "skus:1:name": "a"}, "skus:1:name", "used twice"),
        (
            {"quotas:0:per": "user", "quotas:1:per": "user", "quotas:1:resources:gpu": "150%"},
            "quotas:1:resources:gpu",
            "from 0 to 100",
        ),
        ({"job_limits:0:per": "node", "job_limits:0:max": "2.5"}, "job_limits:0:max", "whole number"),
        (
            {"lending:mid:offered": "on", "lending:mid:threshold_percent:ram": "101"},
            "lending:mid:threshold_percent:ram",
            "from 0 to 100",
        ),
        ({"comment": "x" * 501}, "comment", "500 characters"),
    ],
)
def test_bad_input_is_named_at_its_field_and_kept(operator, typed, field, message):
    response = save(operator, typed)
    errors = errors_of(response)
    assert list(errors) == [field]
    assert message in errors[field]
    assert typed.items() <= inputs_of(response).items()
    assert not Policy.objects.exists()


def test_a_name_in_use_is_refused(operator, add_policy):
    add_policy("p")
    assert errors_of(save(operator, {})) == {"name": "There is already a policy named p."}


def test_a_size_is_shown_as_it_was_written(operator, add_policy):
    policy = add_policy(resources=[{"id": "ram", "min_real": 2.3}], max_duration=90000)
    shown = inputs_of(operator.get(f"/admin/policies/policy/{policy.pk}/change/"))
    assert (shown["resources:0:min_real"], shown["max_duration"]) == ("2.3", "1 day 1 hour")


def test_more_rows_than_any_policy_has_are_refused(operator):
    assert save(operator, {f"quotas:{row}:per": "user" for row in range(2000)}).status_code == 400


@pytest.mark.parametrize("page", ["", "add/", "presets/", "{}/change/", "{}/history/", "{}/delete/"])
def test_only_operators_get_in(add_policy, page):
    url = "/admin/policies/policy/" + page.format(add_policy().pk)
    submitter = client_as("sam", "submitter")
    for response in (submitter.get(url), submitter.post(url, {"name": "other"})):
        assert "login" in response.url
    assert [policy.name for policy in Policy.objects.all()] == ["fair"]

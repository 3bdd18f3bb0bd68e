from datetime import timedelta

import pytest
from django.utils import timezone

from headroom.accounts.access import Caller
from headroom.accounts.models import User
from jobs.audit import find_mismatches
from jobs.batches import BatchRefused, JobBatch
from jobs.ledger import open_ledger
from jobs.models import Job
from jobs.serializers import JobSpecSerializer


def post(api, path, body, status=201, **options):
    reply = api.post(f"/api/v1/{path}", body, format="json", **options)
    assert reply.status_code == status, reply.content
    return reply.json()


def node(api, name, **capacity):
    post(api, "nodes/", {"name": name, "capacity": capacity})


def job(cpu, *, gpu=0, ram=0, **more):
    return {"resources": {"cpu": cpu, "ram": ram, "gpu": gpu}} | more


def batch(api, jobs, status=201, key=None, **more):
    headers = {"Idempotency-Key": key} if key else {}
    return post(api, "job-batches/", {"jobs": jobs} | more, status, headers=headers)


def states(reply):
    return [each["state"] for each in reply["jobs"]]


def running(reply):
    return [index for index, state in enumerate(states(reply)) if state == "running"]


def attrs(reply):
    return [error["attr"] for error in reply["errors"]]


@pytest.fixture(autouse=True)
def no_hurry(settings):
    settings.BATCH_SECONDS = 60


@pytest.fixture
def pair(api):
    node(api, "large", cpu=16)
    node(api, "small", cpu=8)
    return api


def test_jobs_that_each_fit_are_not_together_too_much(pair):
    reply = batch(pair, [job(cpu) for cpu in (4.5, 6, 6, 6)])
    assert states(reply) == ["queued", "running", "running", "running"]
    assert sorted(each["node"] for each in reply["jobs"][1:]) == ["large", "large", "small"]
    assert reply["jobs"][0]["reasons"][0]["code"] == "no_room"
    assert reply["jobs"][0]["position"] == 1
    assert not find_mismatches()


def test_all_start_where_no_order_by_size_would_do(api):
    node(api, "a", cpu=10)
    node(api, "b", cpu=10)
    reply = batch(api, [job(cpu) for cpu in (5, 4, 3, 3, 3, 2)], all_or_nothing=True)
    assert states(reply) == ["running"] * 6
    assert "batch" in reply["jobs"][0]["events"][0]["text"]


def test_replies_and_ids_keep_the_order_given_and_match_what_is_stored(pair):
    reply = batch(pair, [job(99, name="a"), job(16, name="b"), job(16, name="c"), job(16, name="d", queue=False)])
    assert [each["name"] for each in reply["jobs"]] == list("abcd")
    assert states(reply) == ["refused", "running", "queued", "refused"]
    assert reply["jobs"][0]["suggestions"][0]["resources"]["cpu"] == 16
    assert pair.get("/api/v1/jobs/").json()["results"][::-1] == reply["jobs"]


def test_a_queued_job_of_a_batch_starts_when_room_is_freed(pair):
    first, second = batch(pair, [job(16), job(16)])["jobs"]
    post(pair, f"jobs/{first['id']}/finish/", {}, 200)
    assert Job.objects.get(pk=second["id"]).state == "running"


def test_the_rest_count_against_max_queued(pair):
    post(pair, "policies/", {"name": "short-queue", "max_queued": 2})
    reply = batch(pair, [job(16)] * 5)
    assert states(reply) == ["running", "queued", "queued", "refused", "refused"]
    assert reply["jobs"][4]["reasons"][0]["code"] == "queue_full"


def test_all_or_nothing_leaves_no_trace_and_says_which_job_is_left_over(pair):
    reply = batch(pair, [job(6, user="new"), job(6), job(6), job(6)], 409, all_or_nothing=True)
    assert [(error["code"], error["attr"]) for error in reply["errors"]] == [("no_room", "jobs.3")]
    assert not Job.objects.exists()
    assert not User.objects.filter(username="new").exists()
    assert post(pair, "check/", job(16), 200)["verdict"] == "fits"


def test_one_byte_too_many_is_too_many_and_an_exact_fit_is_a_fit(api):
    node(api, "a", cpu=8, ram=2048)
    sizes = [2**40 + 1, 2**40 + 3, 2**40 - 1, 2**40 + 2]
    assert running(batch(api, [job(1, ram=f"{size}B") for size in sizes[::-1]])) == [1, 3]


def test_fractions_share_cards_but_never_span_them(api):
    node(api, "a", cpu=64, gpu=3)
    reply = batch(api, [job(1, gpu=gpu) for gpu in (0.5, 0.4, 0.3, 0.3, 0.3, 0.2, 1)])
    assert states(reply) == ["running"] * 7
    assert not find_mismatches()
    node(api, "b", cpu=64, gpu=2)
    assert len(running(batch(api, [job(1, gpu=0.6)] * 3))) == 2


def test_a_quota_is_spent_on_the_most_jobs_and_then_in_full(pair):
    post(pair, "policies/", {"name": "q", "quotas": [{"per": "user", "resources": {"cpu": 10}}]})
    assert running(batch(pair, [job(cpu) for cpu in (9, 3, 4, 6, 5)])) == [2, 3]


@pytest.mark.slow
def test_under_a_limit_per_processor_the_jobs_on_the_small_node_start_first(pair):
    limit = {"per": "user", "count": "cpu", "max": 1, "per_processor": True}
    post(pair, "policies/", {"name": "boinc", "job_limits": [limit]})
    reply = batch(pair, [job(0.5, node="large")] * 8 + [job(0.5, node="small")] * 9)
    assert len(running(reply)) == 16


def test_a_job_with_a_gpu_starts_first_to_free_what_was_kept_for_it(api):
    node(api, "a", cpu=10, gpu=2)
    post(api, "policies/", {"name": "keep", "keep_per_idle_gpu": {"cpu": 4}})
    assert running(batch(api, [job(2), job(2), job(1, gpu=1)], all_or_nothing=True)) == [0, 1, 2]


def test_a_job_without_a_gpu_keeps_off_free_gpus_in_a_repacked_batch(api):
    node(api, "gpus", cpu=64, gpu=4)
    for name in "ab":
        post(api, "nodes/", {"name": name, "capacity": {"cpu": 10}, "labels": {"rack": "x"}})
    node(api, "plain", cpu=1)
    jobs = [job(cpu, labels={"rack": "x"}) for cpu in (5, 4, 3, 3, 3, 2)]
    reply = batch(api, [*jobs, job(1)])
    assert states(reply) == ["running"] * 7
    assert reply["jobs"][6]["node"] == "plain"


def test_lent_jobs_share_their_pool(api):
    node(api, "a", cpu=20, ram=64)
    post(api, "policies/", {"name": "lend", "lending": {"batch": {"threshold_percent": 50}}})
    assert api.post("/api/v1/nodes/a/samples/", {"used": {"cpu": 0, "ram": 0}}, format="json").status_code < 300
    assert running(batch(api, [job(cpu, tier="batch") for cpu in (9, 3, 4, 6, 5)])) == [2, 3]


def test_a_batch_takes_only_what_cannot_delay_a_job_that_holds_the_node(api):
    node(api, "a", cpu=16)
    post(api, "jobs/", job(6, duration=600))
    assert post(api, "jobs/", job(11, user="bob"))["holds"] == "a"
    reply = batch(api, [job(4), job(3), job(2), job(6), job(5, duration=60)])
    assert running(reply) == [1, 2, 4]


def test_a_job_that_is_ahead_in_the_order_does_not_delay_the_holder(api):
    node(api, "a", cpu=16)
    post(api, "jobs/", job(3, duration=600, user="bob"))
    post(api, "jobs/", job(16, user="bob"))
    assert running(batch(api, [job(6, duration=60), job(6, duration=6000)])) == [0]


def test_warnings_and_durations_are_those_of_single_jobs(pair):
    post(pair, "policies/", {"name": "soft", "mode": "warn", "job_limits": [{"per": "user", "max": 1}]})
    post(pair, "policies/", {"name": "hour", "max_duration": 3600})
    first, second = batch(pair, [job(1), job(1, duration=60)])["jobs"]
    assert (first["duration"], first["warnings"]) == (3600, [])
    assert (second["duration"], second["warnings"][0]["code"]) == (60, "job_limit")


def test_with_no_time_to_search_jobs_are_placed_one_by_one(pair, settings):
    settings.BATCH_SECONDS = 0
    assert running(batch(pair, [job(cpu) for cpu in (16, 8, 4, 4)])) == [0, 1]


class TestWhenTheFleetChangesAfterTheSearch:
    def searched(self, cpus, *, all_or_nothing=False):
        orders = [JobSpecSerializer().run_validation(job(cpu)) for cpu in cpus]
        root = User.objects.get(username="root")
        planned = JobBatch(Caller(root, root.role), orders, all_or_nothing, "")
        return planned, planned.search(timezone.now)

    def admit(self, planned, proposed):
        with open_ledger(timezone.now() + timedelta(seconds=1)) as ledger:
            return [(each.state, each.node_name) for each in planned.admit(ledger, proposed)]

    def test_a_job_whose_node_was_taken_gets_another_or_waits(self, pair):
        searched = self.searched([8, 8, 8])
        post(pair, "jobs/", job(8, node="small"))
        assert sorted(self.admit(*searched)) == [("queued", ""), ("running", "large"), ("running", "large")]
        assert not find_mismatches()

    def test_a_deleted_node_gets_no_job(self, pair):
        searched = self.searched([8])
        assert pair.delete("/api/v1/nodes/small/").status_code == 200
        assert self.admit(*searched) == [("running", "large")]

    def test_suggestions_follow_a_new_policy(self, pair):
        searched = self.searched([99])
        post(pair, "policies/", {"name": "four", "resources": [{"id": "cpu", "max": 4}]})
        self.admit(*searched)
        assert Job.objects.get().suggestions[0]["resources"]["cpu"] == 4

    def test_a_new_policy_binds(self, pair):
        searched = self.searched([1, 1], all_or_nothing=True)
        post(pair, "policies/", {"name": "one", "job_limits": [{"per": "user", "max": 1}]})
        with pytest.raises(BatchRefused):
            self.admit(*searched)
        assert not Job.objects.exists()


class TestIdempotency:
    def test_a_repeat_gives_the_same_jobs_refused_ones_too(self, pair):
        jobs = [job(99), job(16, user="bob"), job(16)]
        first = batch(pair, jobs, key="k")
        assert batch(pair, jobs, 200, key="k") == first
        assert Job.objects.count() == 3

    def test_another_body_is_a_conflict(self, pair):
        batch(pair, [job(1)], key="k")
        for body in ([job(2)], [job(1), job(1)], [job(1, user="bob")]):
            assert attrs(batch(pair, body, 409, key="k")) == ["Idempotency-Key"]

    def test_a_key_belongs_to_its_caller_and_not_to_single_jobs(self, pair, api_as):
        batch(pair, [job(1)], key="k")
        batch(api_as("ann"), [job(1)], key="k")
        post(pair, "jobs/", job(1), headers={"Idempotency-Key": "k"})

    def test_a_batch_with_no_accepted_job_leaves_its_key_free(self, pair):
        batch(pair, [job(99)], key="k")
        batch(pair, [job(16)] * 2, 409, key="k", all_or_nothing=True)
        assert states(batch(pair, [job(1)], key="k")) == ["running"]


@pytest.mark.parametrize(
    ("body", "attr"),
    [
        ({}, "jobs"),
        ({"jobs": []}, "jobs"),
        ({"jobs": {"resources": {}}}, "jobs"),
        ({"jobs": [{"nonsense": 1}] * 1001}, "jobs"),
        ({"jobs": [job(1), None]}, "jobs.1"),
        ({"jobs": [job(1), job(-1)]}, "jobs.1.resources.cpu"),
        ({"jobs": [job(1), job(1, durtion=5)]}, "jobs.1.durtion"),
        ({"jobs": [job(1), {"resources": {"cpus": 1}}]}, "jobs.1.resources.cpus"),
        ({"jobs": [job(1)], "all_or_none": True}, "all_or_none"),
        ({"jobs": [job(1)], "all_or_nothing": "perhaps"}, "all_or_nothing"),
    ],
)
def test_bad_input_names_its_place_and_changes_nothing(pair, body, attr):
    assert attrs(post(pair, "job-batches/", body, 400)) == [attr]
    assert not Job.objects.exists()


@pytest.mark.slow
def test_only_submitters_submit_and_only_operators_for_others(pair, api_as):
    batch(api_as("vic", "viewer"), [job(1)], 403)
    assert attrs(batch(api_as("ann"), [job(1), job(1, user="bob")], 403)) == ["jobs.1.user"]
    assert [each["user"] for each in batch(pair, [job(1), job(1, user="bob")])["jobs"]] == ["root", "bob"]

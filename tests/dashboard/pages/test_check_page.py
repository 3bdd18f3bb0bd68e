import html
import json
import re
import subprocess

import pytest
from django.test import Client

from headroom.accounts.users import save_user
from jobs.models import Job
from tests.support.lab import HOSTILE, post
from tests.support.pages import client_as, figures_of, links_in, part_of, read, text_of

PAGE, SUBMIT = "/will-it-run/", "/will-it-run/submit/"
RATIO = {
    "name": "ratio",
    "resources": [{"id": "cpu", "constraints": [{"id": "ram", "min": 1, "max": 3}]}],
    "max_duration": 7200,
    "skus": {"light": {"cpu": 2, "ram": 4}},
}


@pytest.fixture
def ann(api):
    capacity = {"cpu": 8, "ram": 24, "gpu": 2, "fpga": 1}
    post(api, "nodes/", {"name": "a", "capacity": capacity, "labels": {"model": "NVIDIA A100", "zone": "x"}})
    post(api, "policies/", RATIO)
    return client_as("ann")


def trace(page, name):
    return next(each for each in figures_of(page)["region"]["data"] if each["name"] == name)


def may_submit(page):
    return "disabled" not in part_of(page, "submit").text


def test_a_request_that_fits_says_where_and_what_was_filled_in(ann):
    page = ann.get(PAGE, {"cpu": "2", "resources.fpga": "1"})
    assert read(page, "verdict-words") == "Yes, it would start now On a ."
    assert read(page, "filled") == "CPU 2 cores RAM filled in 2 GiB fpga 1 unit Duration filled in 2 hours"
    assert (trace(page, "Your request")["x"], trace(page, "Your request")["y"]) == ([2], [2])
    assert may_submit(page)
    assert not Job.objects.exists()


@pytest.mark.slow
def test_a_refusal_gives_the_apis_reasons_and_each_suggestion_passes(ann, api):
    page = ann.get(PAGE, {"cpu": "1", "ram": "23.7", "name": "mine", "duration": "1 h"})
    (reason,) = post(api, "check/", {"resources": {"cpu": 1, "ram": 23.7}})["reasons"]
    assert read(page, "reasons") == f"Why not {reason['message']} ratio"
    assert not may_submit(page)
    links = links_in(page, "suggestions")
    sizes = ("cpu=8&ram=23.7", "cpu=7.9&ram=23.7", "cpu=1&ram=3")
    assert links == [f"{PAGE}?{amounts}&duration=1+hour&name=mine" for amounts in sizes]
    assert read(page, "suggestions").startswith("What would pass Closest to your request 8")
    assert all("it would start now" in text_of(ann.get(link)) for link in links)


def test_a_job_that_is_only_too_long_is_offered_the_longest_duration(ann):
    page = ann.get(PAGE, {"cpu": "1", "duration": "3d"})
    assert links_in(page, "suggestions") == [f"{PAGE}?cpu=1&ram=1&duration=2+hours"]


def test_a_suggestion_that_repeats_the_closest_is_not_shown(ann):
    assert links_in(ann.get(PAGE, {"cpu": "1", "ram": "6"}), "suggestions") == [
        f"{PAGE}?cpu=2&ram=6",
        f"{PAGE}?cpu=1&ram=3",
    ]


@pytest.mark.slow
def test_a_job_that_may_not_wait_is_offered_only_what_starts_now(ann, api):
    asked = {"cpu": "1", "ram": "12", "no_queue": "on"}
    post(api, "jobs/", {"resources": {"cpu": 6}})
    assert links_in(ann.get(PAGE, asked), "suggestions") == [f"{PAGE}?cpu=1&ram=3&no_queue=on"]
    post(api, "jobs/", {"resources": {"cpu": 2}})
    assert links_in(ann.get(PAGE, asked), "only-waiting") == [f"{PAGE}?cpu=1&ram=12"]


def test_a_link_for_another_user_gives_ones_own_verdict(ann, client, settings):
    settings.PUBLIC_READ = True
    for visitor, whose in ((ann, "you"), (client, "anybody")):
        page = visitor.get(PAGE, {"cpu": "1", "user": "kim"})
        assert read(page, "verdict-words").startswith("Yes, it would start now")
        assert read(page, "other-user").endswith(f"This is the answer for {whose}.")
        assert "kim" not in part_of(page, "order").text


def test_a_viewer_is_told_why_there_is_no_submit(ann):
    assert "you cannot book" in read(client_as("vic", "viewer").get(PAGE, {"cpu": "1"}), "no-submit")


def test_a_wait_has_its_place_and_start_and_folds_away_the_nodes_that_are_too_small(ann, api):
    post(api, "nodes/", {"name": "tiny", "capacity": {"cpu": 1, "ram": 24}})
    post(api, "jobs/", {"resources": {"cpu": 8}, "duration": 5400})
    page = ann.get(PAGE, {"cpu": "4"})
    assert re.match(
        r"Yes, but it would wait Number 1 in the queue. It could start in 1 h (29|30) min", read(page, "verdict-words")
    )
    deciding, lesser = read(page, "reasons").split("Why other nodes could never take it")
    room, size = post(api, "check/", {"resources": {"cpu": 4}})["reasons"]
    assert (room["code"], size["code"]) == ("no_room", "exceeds_node")
    assert room["message"] in deciding and size["message"] in lesser
    assert may_submit(page)
    assert not may_submit(ann.get(PAGE, {"cpu": "4", "no_queue": "on"}))


def test_a_lent_tier_is_offered_only_when_it_would_start_now(ann, api):
    post(api, "policies/", {"name": "lend", "lending": {"batch": {}}})
    assert not read(ann.get(PAGE, {"cpu": "2"}), "offers")
    job = post(api, "jobs/", {"resources": {"cpu": 8}})
    assert not read(ann.get(PAGE, {"cpu": "2"}), "offers")
    used = {"cpu": 0.5, "ram": 1}
    post(api, "nodes/a/samples/", {"used": used, "jobs": {job["id"]: used}})
    (link,) = links_in(ann.get(PAGE, {"cpu": "2"}), "offers")
    assert link == f"{PAGE}?cpu=2&tier=batch"
    assert "it would start now" in text_of(ann.get(link))


def test_a_policy_in_warn_mode_is_shown_and_blocks_nothing(ann, api):
    post(api, "policies/", {"name": "soon", "mode": "warn", "resources": [{"id": "cpu", "max": 1}]})
    page = ann.get(PAGE, {"cpu": "2"})
    assert "at most 1 CPU" in read(page, "warnings") and "soon" in read(page, "warnings")
    assert may_submit(page)


def test_a_sku_replaces_the_amounts_and_can_be_turned_back_into_them(ann):
    [sku] = links_in(ann.get(PAGE, {"cpu": "7", "name": "n"}), "skus")
    assert sku == f"{PAGE}?sku=light&name=n"
    page = ann.get(sku)
    assert read(page, "filled").startswith("CPU 2 cores RAM 4 GiB")
    assert links_in(page, "skus")[-1] == f"{PAGE}?cpu=2&ram=4&name=n"


@pytest.mark.parametrize(
    ("typed", "starts"),
    [
        ("model=NVIDIA A100", True),
        ("model = H100, NVIDIA A100; zone=x", True),
        ("model=NVIDIA A100 zone=x", True),
        ("model=H100, model=NVIDIA A100", True),
        ("model=NVIDIA A100, zone=y", False),
    ],
)
def test_labels_are_read_as_people_type_them(ann, typed, starts):
    assert ("it would start now" in text_of(ann.get(PAGE, {"labels": typed}))) == starts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "typed", "said"),
    [
        ("cpu", "0", "CPU: A job needs some CPU"),
        ("cpu", "1,5", "CPU: '1,5' is not an amount"),
        ("ram", "500m", "RAM: “m” means thousandths"),
        ("ram", "1e999", "RAM: An amount cannot be over"),
        ("gpu", "1.5", "GPU: Ask for whole cards"),
        ("resources.fgpa", "1", "fgpa: No node has a resource named “fgpa”. Did you mean “fpga”?"),
        ("resources.<B>", "1", "<B>: A resource's name is lower case"),
        ("duration", "1h30", "Duration: Give a number and its unit"),
        ("duration", "0", "Duration: Give at least 1 s"),
        ("duration", "99999 days", "Duration: Give at most 10 years"),
        ("labels", "A100", "Node labels: Write each label with its value"),
        ("labels", f"a={'x' * 300}", "Node labels: Use at most 253"),
        ("name", "x" * 201, "Name: Use at most 200"),
    ],
)
def test_bad_input_names_its_field_keeps_what_was_typed_and_submits_nothing(ann, name, typed, said):
    page = ann.post(SUBMIT, {name: typed, "key": "k"}, follow=True)
    assert "Nothing was booked." in text_of(page)
    assert said in read(page, "verdict-words")
    assert f'value="{html.escape(typed)}"' in part_of(page, "order").text
    assert not Job.objects.exists()


@pytest.mark.slow
def test_a_sku_with_amounts_and_an_unknown_tier_are_named(ann):
    assert "SKU: Give either a sku or resources" in text_of(ann.get(PAGE, {"sku": "light", "cpu": "1"}))
    assert "Tier: Select a valid choice. gold" in text_of(ann.get(PAGE, {"tier": "gold"}))


def test_check_without_javascript_leads_to_an_address_that_holds_only_the_request(ann):
    sent = {"cpu": "2", "ram": "", "resources.fpga": "1", "tier": "", "key": "k", "csrfmiddlewaretoken": "t"}
    assert ann.post(PAGE, sent).url == f"{PAGE}?cpu=2&resources.fpga=1"
    assert not Job.objects.exists()


def test_a_form_that_is_sent_twice_makes_one_job_and_a_changed_or_new_form_another(ann):
    def key():
        return re.search(r'name="key" value="([^"]+)"', ann.get(PAGE).text)[1]

    sent = {"cpu": "1", "name": "once", "key": key()}
    first = ann.post(SUBMIT, sent).url
    assert ann.post(SUBMIT, sent).url == first == f"/jobs/{Job.objects.get().pk}/"
    ann.post(SUBMIT, sent | {"cpu": "2"})
    ann.post(SUBMIT, sent | {"key": key()})
    assert [job.user.username for job in Job.objects.filter(state="running")] == ["ann"] * 3


def test_the_server_refuses_what_the_button_would_not_send(ann):
    page = ann.post(SUBMIT, {"cpu": "1", "ram": "24", "key": "k"}, follow=True)
    assert "The job was refused. Each CPU" in text_of(page)
    assert Job.objects.get().state == "refused"


@pytest.mark.slow
def test_an_operator_checks_and_submits_for_another_user(ann, api):
    post(api, "policies/", {"name": "bobs", "applies_to": {"users": ["bob"]}, "resources": [{"id": "cpu", "max": 1}]})
    root = client_as("root", "operator")
    assert "it would be refused" in text_of(root.get(PAGE, {"cpu": "2", "user": "bob"}))
    root.post(SUBMIT, {"cpu": "1", "user": "bob", "key": "k"})
    assert Job.objects.get().user.username == "bob"


def test_a_viewer_checks_and_cannot_submit(ann):
    viewer = client_as("vera", "viewer")
    page = viewer.get(PAGE, {"cpu": "1"})
    assert "it would start now" in text_of(page) and not part_of(page, "submit").text
    assert viewer.post(SUBMIT, {"cpu": "1"}).status_code == 403


def test_a_shell_reads_the_commands_back_as_what_was_typed(ann, api, tmp_path):
    name = f"-{HOSTILE} $(touch x) `touch y` ; \\ !"
    query = {"cpu": "1500m", "ram": "2.3", "resources.fpga": "1", "labels": "zone=x, y", "duration": "90 min"}
    page = ann.get(PAGE, query | {"name": name, "no_queue": "on"})

    def words(command):
        script = f'headroom() {{ printf "%s\\n" "$@"; }}; curl() {{ headroom "$@"; }}; {html.unescape(command)}'
        return subprocess.check_output(["sh", "-c", script], text=True, cwd=tmp_path).splitlines()

    run, anywhere, submit, curl, *_ = map(words, re.findall(r"<pre>(.*?)</pre>", page.text, re.S))
    flags = "--cpu 1.5 --ram 2.3 --resource fpga=1 --label zone=x --label zone=y --name"
    assert run == ["run", *flags.split(), name, "--duration", "1h30m", "--", "COMMAND"]
    assert anywhere == ["run", "--anywhere", *run[1:]]
    assert submit == ["submit", *run[1:-2], "--no-queue"]
    assert curl[0] == "http://testserver/api/v1/jobs/"
    job = post(api, "jobs/", json.loads(curl[-1]))
    assert (job["name"], job["labels"], job["duration"]) == (name, {"zone": ["x", "y"]}, 5400)
    assert not list(tmp_path.iterdir())


def test_a_mirrored_node_is_drawn_only_when_it_is_asked_for_and_takes_no_submission(ann, api):
    post(api, "nodes/", {"name": "pod-host", "capacity": {"cpu": 64, "ram": 192}, "sources": [{"kind": "kubernetes"}]})
    post(api, "nodes/pod-host/samples/", {"used": {"cpu": 1}})
    assert max(trace(ann.get(PAGE), "Allowed")["x"]) == 8
    page = ann.get(PAGE, {"node": "pod-host"})
    assert max(trace(page, "Allowed")["x"]) == 64
    assert "only mirrored here" in read(page, "verdict") and not may_submit(page)


def test_an_empty_fleet_is_the_reason(db):
    assert read(client_as("ann").get(PAGE), "verdict").startswith("No nodes yet")


@pytest.mark.slow
@pytest.mark.parametrize("path", [PAGE, "/limits/", "/limits/?node=a"])
def test_strangers_read_only_with_public_read_and_see_nothing_private(ann, api, settings, path):
    save_user(name="zelda", groups=["skunkworks"])
    quota = [{"per": "group", "resources": {"cpu": 8}}]
    post(api, "policies/", {"name": "most", "except": {"users": ["zelda"], "groups": ["skunkworks"]}, "quotas": quota})
    post(api, "policies/", {"name": "for-zelda", "applies_to": {"users": ["zelda"]}, "max_queued": 5})
    for _ in range(2):
        post(api, "jobs/", {"user": "zelda", "name": "secret-plan", "resources": {"cpu": 8}})
    assert Client().get(path).url.startswith("/login/")
    settings.PUBLIC_READ = True
    page = Client().get(path)
    assert figures_of(page)["region"]["data"]
    assert not re.findall("zelda|skunkworks|secret-plan|in the queue", page.text)
    assert Client().post(SUBMIT, {"cpu": "1"}).url.startswith("/login/")


def test_an_amount_with_a_unit_is_a_bare_number_in_the_commands(ann):
    assert "--ram 1.862645" in text_of(ann.get(PAGE, {"cpu": 1, "ram": "2 GB"}))

from datetime import UTC, timedelta

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

from headroom.accounts.users import save_user
from jobs.models import ReplayRun
from jobs.replays.runs import run_waiting
from policies.models import Policy
from tests.support.crowded_lab import DAILY, KEEP, add_nodes, import_days
from tests.support.forms import form_of
from tests.support.pages import client_as, figures_of, links_in, read, text_of

PAGE = "/usage/what-if/"
EDITOR = "/admin/policies/policy/add/"


@pytest.fixture
def root(driver, settings):
    settings.SITE_TIME_ZONE = UTC
    return client_as("root", "operator")


@pytest.fixture
def crowded(driver):
    add_nodes(driver.api)
    import_days(driver.api, days=3)


def press(client, button, typed=(), page=PAGE):
    return form_of(client.get(page), button).send(client, typed)


def outcome(client, *pressed, **options):
    started = press(client, *pressed, **options)
    assert started.status_code == 302, text_of(started)
    run_waiting(in_child=False)
    return client.get(started.url)


def test_a_new_site_is_told_what_a_replay_needs(root, driver):
    assert "There are no nodes" in text_of(root.get(PAGE))
    add_nodes(driver.api)
    page = root.get(PAGE)
    assert "no jobs to replay" in text_of(page)
    assert "/admin/import/?kind=jobs" in links_in(page, "main")


def test_the_period_is_the_last_month_that_has_jobs(root, driver, monkeypatch):
    add_nodes(driver.api)
    last = import_days(driver.api, DAILY[:1], days=40, days_ago=300) + timedelta(39)
    data = form_of(root.get(PAGE), "Replay").data
    assert (data["first"], data["last"]) == (str(last - timedelta(29)), str(last))
    monkeypatch.setattr("dashboard.pages.what_if.period.MAX_JOBS", 20)
    assert form_of(root.get(PAGE), "Replay").data["first"] == str(last - timedelta(9))


def test_a_policy_that_warns_is_tried_as_enforced_and_shows_who_gains_and_pays(root, driver, crowded):
    driver.policy(**KEEP, mode="warn")
    page = outcome(root, "Replay", {"enforce": "keep"})
    assert "waited 1 h 38 min on average, down from 3 h 38 min" in read(page, "verdict")
    assert "close to what really happened" in read(page, "fidelity")
    assert "GPU-hours stranded – 120 0" in read(page, "totals")
    assert "train 24 5 h 0 s 5 h less 0 0 prep 9 0 s 6 h 6 h longer" in read(page, "by-user")
    figure = figures_of(page)["change-user"]
    assert figure["layout"]["yaxis"]["ticktext"] == ["train", "prep"]
    assert figure["data"][0]["x"] == pytest.approx([-5 / 6, 1])
    assert not read(page, "by-group")
    assert Policy.objects.get().document["mode"] == "warn"


def test_refusing_somebodys_jobs_is_never_shown_as_their_gain(root, crowded):
    page = outcome(root, "Replay", {"remove": "A, b"})
    assert "24 more jobs would have been refused" in read(page, "verdict")
    assert "train 24 5 h – 24 more refused" in read(page, "by-user")
    assert "0 gain, 2 pay" in read(page, "by-user")


def test_a_baseline_far_from_what_happened_is_warned_of(root, driver):
    add_nodes(driver.api)
    import_days(driver.api, [("ann", 9, 5, 1, 4, 1)], days=2)
    page = outcome(root, "Replay")
    assert "far from what really happened" in read(page, "fidelity")
    assert "The mean wait is 0 s, and really was 5 h." in read(page, "fidelity")


def test_a_site_without_gpus_reads_nothing_of_them_and_many_users_stay_readable(root, driver):
    add_nodes(driver.api, gpu=0)
    import_days(driver.api, [(f"user{number}", 9, number // 3, 1, 32, 0) for number in range(30)], days=1, group="lab")
    page = outcome(root, "Replay", {"add:a": 3})
    assert "GPU" not in text_of(page) + text_of(root.get(PAGE))
    assert "27 gain, 0 pay, and 3 wait as before" in read(page, "by-user")
    assert len(figures_of(page)["change-user"]["data"][0]["x"]) == 12
    assert "lab 30" in read(page, "by-group")


def test_a_run_can_be_changed_and_run_again(root, driver, crowded):
    driver.policy(**KEEP, mode="warn", valid_until=(timezone.now() + timedelta(9)).isoformat())
    driver.policy("short", max_duration=86400)
    outcome(root, "Replay", {"enforce": "keep", "without": "short", "add:c": 2, "remove": "b"})
    first = ReplayRun.objects.get()
    press(root, "Replay", page=f"{PAGE}?again={first.pk}")
    again = ReplayRun.objects.first()
    assert again != first
    assert (again.start, again.end, again.request) == (first.start, first.end, first.request)
    assert "Try keep · Leave out short · Add 2 nodes like c · Remove b" in read(root.get(PAGE), "recent")
    assert "Try, unsaved" not in text_of(root.get(f"{PAGE}?again={first.pk}"))


@pytest.mark.parametrize(
    "typed, message",
    [
        ({"first": "2020-01-01", "last": "2020-01-02"}, "No job that ran was submitted"),
        ({"last": "2020-01-01"}, "This is before the first day."),
        ({"first": "2999-01-01", "last": "2999-12-31"}, "No job that ran was submitted"),
        ({"first": "1970-01-01", "last": "1970-01-01"}, "Give a time after 1990."),
        ({"remove": "a nowhere"}, "There is no node named “nowhere”."),
        ({"add:gone": "1"}, "There is no longer a node named gone"),
        ({"add:a": "900", "add:c": "900"}, "adds at most 1,000 nodes"),
    ],
)
def test_a_form_that_cannot_be_played_says_why_and_keeps_its_text(root, crowded, typed, message):
    page = press(root, "Replay", typed)
    assert message in text_of(page)
    assert all(form_of(page, "Replay").data.get(name, text) == text for name, text in typed.items())
    assert not ReplayRun.objects.exists()


def test_a_run_says_what_it_waits_for_and_how_it_ended(root, crowded):
    press(root, "Replay")
    url = press(root, "Suggest limits").url
    progress = read(root.get(url), "progress")
    assert "1 earlier run goes first" in progress and "No worker is running" in progress
    assert root.get(url, HTTP_X_REFRESH="1").status_code == 200
    press(root, "Cancel", page=url)
    assert "This run was cancelled" in text_of(root.get(url))
    assert root.get(url, HTTP_X_REFRESH="1").status_code == 286
    ReplayRun.objects.update(state="failed", error="It ran out of memory.")
    assert "This run failed. It ran out of memory." in text_of(root.get(url))


def test_an_unsaved_draft_is_replayed_and_comes_back_as_it_was_typed(root, driver, crowded):
    driver.policy("keep", mode="warn", max_queued=50)
    editor = f"/admin/policies/policy/{Policy.objects.get().pk}/change/"
    typed = {"keep_per_idle_gpu:cpu": "4.0", "comment": "Half a thought"}
    sent = form_of(root.get(editor), "Save").data | typed
    outcome(root, "What if?", typed, page=editor)
    page = outcome(root, "Replay", {"add:c": 0}, page=f"{PAGE}?again={ReplayRun.objects.get().pk}")
    assert "down from 3 h 38 min" in read(page, "verdict")
    back = form_of(client_as("root", "operator").get(links_in(page, "back")[0], follow=True), "Save")
    assert (back.action, back.data | {"csrfmiddlewaretoken": ""}) == (editor, sent | {"csrfmiddlewaretoken": ""})
    assert Policy.objects.get().revision == 1


@pytest.mark.parametrize(
    "typed, message", [({"max_queued": "many"}, "has errors"), ({"max_queued": "3"}, "No job has")]
)
def test_a_draft_that_cannot_be_replayed_returns_to_the_editor(root, typed, message):
    page = form_of(root.get(EDITOR), "What if?").send(root, typed, follow=True)
    assert message in text_of(page)
    assert form_of(page, "Save").data["max_queued"] == typed["max_queued"]


def test_a_draft_sent_with_an_expired_login_is_not_lost(root, crowded):
    save_user(name="root", password="long and odd")
    form = form_of(client_as("root", "operator").get(EDITOR), "What if?")
    Session.objects.all().delete()
    login = form_of(form.send(root, {"name": "typed"}, follow=True), "Log in")
    page = login.send(root, {"username": "root", "password": "long and odd"}, follow=True)
    assert form_of(page, "Save").data["name"] == "typed"


@pytest.mark.slow
def test_each_proposed_policy_opens_in_warn_mode_and_saving_leads_to_the_next(root, driver):
    add_nodes(driver.api)
    import_days(driver.api)
    page = outcome(root, "Suggest limits")
    assert "One policy would have cut the mean wait from 3 h 38 min" in read(page, "verdict")
    assert "Suggested" in read(page, "candidates")
    run = ReplayRun.objects.get()
    run.result["policies"].append({"name": "second", "mode": "enforce", "max_queued": 9})
    run.save()
    for saved in range(2):
        link = links_in(root.get(page.wsgi_request.path), "offers")[saved]
        form = form_of(root.get(link, follow=True), "Save")
        assert Policy.objects.count() == saved
        assert read(form.send(root, follow=True), "offers").count("Saved, only warns") == saved + 1


def test_the_editor_leads_on_to_no_other_site(root):
    saved = press(root, "Save", {"name": "p", "next": "https://example.org/"}, page=EDITOR)
    assert saved.url == f"/admin/policies/policy/{Policy.objects.get().pk}/change/"


def test_a_proposal_says_when_nothing_helps(root, driver):
    add_nodes(driver.api)
    import_days(driver.api, [("ann", 9, 0, 1, 4, 1)] * 4)
    page = outcome(root, "Suggest limits")
    assert "No limit is needed" in read(page, "verdict")
    assert not read(page, "offers") and not read(page, "by-user")

import json
import threading
from datetime import timedelta

import pytest
from axes.models import AccessAttempt
from django.contrib import admin as django_admin
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.db import connections, transaction
from django.test import Client
from django.utils import timezone

from dashboard.models import Destination
from headroom.accounts.models import Identity, Token, User
from headroom.accounts.tokens import issue_token
from headroom.accounts.users import save_user
from headroom.core.changes.authors import Via, acting
from headroom.core.changes.models import Change
from headroom.core.changes.tasks import delete_old_changes
from headroom.core.database.compiled import RowWriter
from jobs import lifecycle
from jobs.ledger import ADMISSIONS
from jobs.models import Job
from nodes import inventory
from nodes.models import Node
from tests.support.api_driver import ok
from tests.support.change_guard import every_change_logged
from tests.support.forms import form_of
from tests.support.pages import client_as
from tests.support.programs import eventually


def differing(entry):
    return {name: (was, entry["after"][name]) for name, was in entry["before"].items() if was != entry["after"][name]}


def everything():
    return json.dumps(list(Change.objects.values()), default=str)


def test_a_nodes_life_is_told_with_each_author_and_means(driver, api, log):
    driver.node("GPU-1", cpu=8, ram=1.5)
    client_as("Olga", "operator").post("/nodes/gpu-1/drain/", {"reason": "Fan"})
    window = {"from": "2090-01-01T09:00:00Z", "to": "2090-01-02T09:00:00Z", "reason": "Move"}
    ok(api.post("/api/v1/nodes/gpu-1/maintenance/", window), 201)
    client_as("Olga", "operator").post(f"/admin/nodes/node/{Node.objects.get().pk}/delete/", {"post": "yes"})
    User.objects.get(username="Olga").delete()

    deleted, planned, drained, added = log(kind="node", name="gpu-1")
    assert (added["action"], added["user"], added["via"], added["before"]) == ("added", "root", "api", None)
    assert added["after"]["capacity"] == {"cpu": 8, "ram": 1.5}
    assert differing(drained) == {"state": ("open", "draining"), "drain_reason": ("", "Fan")}
    assert differing(planned) == {"maintenance": ([], [window])}
    assert (deleted["action"], deleted["before"], deleted["after"]) == ("deleted", planned["after"], None)
    assert [(each["user"], each["via"]) for each in log(user="OLGA")] == [("Olga", "admin"), ("Olga", "page")]


def test_what_changes_nothing_leaves_no_entry(driver, api, api_as, log):
    ann = api_as("ann")
    driver.node("a", cpu=8, sources=[{"kind": "agent"}])
    policy = driver.policy("p", max_duration=60)
    driver.sample("a", used={"cpu": 0})
    job = driver.start(cpu=1)
    before = log()

    ok(api.patch("/api/v1/nodes/a/", {"state": "open"}))
    ok(api.patch("/api/v1/nodes/a/", {"reserved": {"cpu": 9}}), 400)
    ok(api.post("/api/v1/nodes/a/clear/"))
    assert ok(api.put("/api/v1/policies/p/", policy))["revision"] == 2
    ok(api.post("/api/v1/policy-preview/", {"name": "p", "max_duration": 5}))
    ok(api.post("/api/v1/import/nodes/?dry_run=1", b"name,cpu\nb,4", content_type="text/csv"))
    ok(api.post("/api/v1/import/nodes/", b"name,cpu\na,8", content_type="text/csv"))
    driver.sample("a", used={"cpu": 1}, capacity={"ram": 64})
    ok(api.post(f"/api/v1/jobs/{job['id']}/heartbeat/"))
    ok(ann.post(f"/api/v1/jobs/{job['id']}/finish/"))
    save_user(name="root", role="operator", groups=[])
    with transaction.atomic():
        inventory.add_node(name="undone")
        save_user(name="undone", groups=["undone"])
        transaction.set_rollback(True)
    assert log() == before


def test_a_change_is_undone_if_its_entry_cannot_be_written(db, monkeypatch):
    user = save_user(name="ann")
    monkeypatch.setattr(Change, "save", lambda *args, **options: 1 / 0)
    monkeypatch.setattr(RowWriter, "insert", lambda *args, **options: 1 / 0)
    user.role = "operator"
    for change in (user.save, lambda: inventory.add_node(name="a"), lambda: issue_token(user=user, role="viewer")):
        with pytest.raises(ZeroDivisionError):
            change()
    assert (User.objects.get().role, Node.objects.count(), Token.objects.count()) == ("submitter", 0, 0)


def test_an_import_records_each_node_that_it_changes(driver, api, log):
    driver.node("a", cpu=8)
    driver.node("same", cpu=8)
    ok(api.post("/api/v1/import/nodes/", b"name,cpu\nA,4\nsame,8\nb,2", content_type="text/csv"))
    added, changed = log(via="import")
    assert (added["name"], added["action"], added["user"]) == ("b", "added", "root")
    assert differing(changed) == {"capacity": ({"cpu": 8}, {"cpu": 4})}
    assert changed["comment"].startswith("Imported from a file")


def test_an_agent_registers_under_its_own_name(api_as, log):
    ok(api_as("probe", "agent", "a").post("/api/v1/nodes/", {"name": "a", "sources": [{"kind": "agent"}]}), 201)
    assert [(each["user"], each["via"]) for each in log(kind="node")] == [("probe", "agent")]


def test_clearing_use_says_what_was_forgotten(driver, api, log):
    driver.node("a", cpu=8, gpu=2)
    driver.sample("a", cards=[{"index": 0, "util": 0, "memory": 0}, {"index": 1, "util": 0.9, "memory": 20}])
    ok(api.post("/api/v1/nodes/a/clear/", {"cards": [1]}))
    assert differing(log(kind="node")[0]) == {"cards_seen_in_use": ([1], [])}


@pytest.mark.parametrize("url", ["http://me:{}@a/m", "http://{}@a/m", "http://a/m?x={}&y=1", "http://a/m?{}"])
def test_a_sources_secret_is_left_out_but_its_change_shows(driver, api, log, url):
    driver.node("a", cpu=8, sources=[{"kind": "node_exporter", "url": url.format("hunter2")}])
    ok(api.patch("/api/v1/nodes/a/", {"sources": [{"kind": "node_exporter", "url": url.format("hunter3")}]}))
    (old,), (new,) = differing(log(kind="node")[0])["sources"]
    assert new["url"] == f"{old['url']} (changed)"
    assert "hunter" not in everything()


def test_one_save_of_a_user_is_one_entry_without_secrets(log):
    save_user(name="Ann", groups=["vision"], password="first secret")
    first_hash = User.named("ann").password
    user = save_user(name="ann", role="viewer", groups=["speech"], password="second secret")
    token = issue_token(user=user, role="viewer", name="laptop")
    changed, added = log(kind="user", name="ANN")
    assert (added["via"], added["after"]["groups"]) == ("command", ["vision"])
    assert differing(changed) == {
        "role": ("submitter", "viewer"),
        "groups": (["vision"], ["speech"]),
        "password": ("***", "*** (changed)"),
    }
    secrets = (first_hash, user.password, "secret", token[:8], user.tokens.get().digest)
    assert [secret for secret in secrets if secret in everything()] == []


def test_a_login_is_no_change_even_if_it_renews_the_hash(db, settings):
    settings.PASSWORD_HASHERS = [f"django.contrib.auth.hashers.{name}PasswordHasher" for name in ("MD5", "Scrypt")]
    User.objects.create(username="ann", password=make_password("long and odd", hasher="scrypt"))
    ann = User.objects.get()
    assert ann.check_password("long and odd") and User.objects.get().password.startswith("md5")
    assert Client().post("/login/", {"username": "ann", "password": "long and odd"}).status_code == 302
    assert Change.objects.count() == 1


def test_declining_a_newcomer_is_recorded_apart_from_the_user_of_that_name(log):
    save_user(name="ann")
    newcomer = Identity.objects.create(issuer="https://id.example.org", subject="7", username="ann")
    client_as("olga", "operator").post(f"/admin/accounts/identity/{newcomer.pk}/delete/", {"post": "yes"})
    [declined] = log(user="olga")
    assert (declined["kind"], declined["name"], declined["via"]) == ("user", "ann", "admin")
    assert differing(declined) == {"newcomer": ("waiting", "declined")}
    assert declined["after"]["identities"] == ["7 at https://id.example.org"]
    assert len({change.subject for change in Change.objects.filter(name="ann")}) == 2


def test_lifting_a_lock_out_is_recorded_but_not_a_name_that_may_be_a_mistyped_password(log):
    save_user(name="ann")
    attempts = [
        AccessAttempt.objects.create(username=name, ip_address="127.0.0.1", failures_since_start=5).pk
        for name in ("ann", "correct horse")
    ]
    selected = {"action": "delete_selected", "_selected_action": attempts, "post": "yes"}
    client_as("olga", "operator").post("/admin/axes/accessattempt/", selected)
    [lifted] = log(user="olga")
    assert (lifted["kind"], lifted["name"]) == ("user", "ann")
    assert differing(lifted) == {"failed_logins": (["5 from 127.0.0.1"], [])}
    assert not AccessAttempt.objects.exists() and "horse" not in everything()


def test_what_goes_with_a_group_or_a_user_is_recorded(log):
    ann = save_user(name="ann", groups=["vision"])
    issue_token(user=ann, role="viewer")
    Destination.objects.create(name="chat", user=ann, url="json://a/")
    with acting(user="olga"):
        Group.objects.get().delete()
    assert log(kind="group")[0]["before"]["members"] == ["ann"]
    assert differing(log(kind="user")[0]) == {"groups": (["vision"], [])}
    with acting(user="boris"):
        ann.delete()
    gone = {(each["kind"], each["name"], each["action"]) for each in log(user="boris")}
    assert gone == {("user", "ann", "deleted"), ("token", "ann", "deleted"), ("destination", "chat", "deleted")}


def test_a_destination_is_followed_through_a_rename_and_never_shows_its_url(log):
    olga = client_as("olga", "operator")
    page = f"/admin/dashboard/destination/{Destination.objects.create(name='Old', url='json://a/hunter2').pk}/change/"
    form_of(olga.get(page), "Save").send(olga, {"name": "New", "address": "json://a/hunter3"})
    renamed, _ = log(name="new")
    assert log(name="old") == log(name="new")
    assert differing(renamed)["url"] == ("***", "*** (changed)")
    assert "hunter" not in everything()


def test_ordinary_work_on_jobs_is_left_out_and_the_rest_names_who_did_it(driver, api, api_as, log):
    driver.node("a", cpu=8)
    ann = api_as("ann")
    own, reported, finished, cancelled = (driver.start(user="ann", cpu=1, duration=60)["id"] for _ in range(4))
    client_as("ann", "submitter").post(f"/jobs/{own}/finish/")
    ok(ann.post(f"/api/v1/jobs/{cancelled}/extend/", {"duration": 120}))
    client_as("root", "operator").post(f"/jobs/{finished}/finish/")
    for action, job in (("finish", reported), ("cancel", cancelled), ("cancel", cancelled)):
        ok(api.post(f"/api/v1/jobs/{job}/{action}/"))
    assert [(each["name"], each["user"], differing(each)) for each in log(kind="job")] == [
        (str(cancelled), "root", {"state": ("running", "cancelled")}),
        (str(finished), "root", {"state": ("running", "finished")}),
        (str(cancelled), "ann", {"duration": (60, 120)}),
    ]


@pytest.mark.slow
def test_cancellations_that_share_a_commit_keep_their_own_authors(transactional_db, driver):
    driver.node("a", cpu=8)
    authors = {driver.start(cpu=1)["id"]: author for author in (("ann", Via.API), ("bob", Via.PAGE))}

    def cancel(job_id, user, via):
        with acting(via=via):
            lifecycle.cancel(job=Job(pk=job_id), by=user, now=timezone.now())
        connections.close_all()

    threads = [threading.Thread(target=cancel, args=(job_id, *author)) for job_id, author in authors.items()]
    with ADMISSIONS._lock:
        for thread in threads:
            thread.start()
        eventually(lambda: len(ADMISSIONS._queue) == 2)
    for thread in threads:
        thread.join()
    assert {int(each.name): (each.user, each.via) for each in Change.objects.filter(kind="job")} == authors


def test_the_log_is_paged_and_names_a_wrong_kind(driver, api, log):
    for name in "abc":
        driver.node(name, cpu=1)
    first = ok(api.get("/api/v1/changes/?kind=node&name=&user=&limit=2"))
    assert [each["name"] for each in first["results"] + ok(api.get(first["next"]))["results"]] == ["c", "b", "a"]
    assert "Choose from: node, policy" in api.get("/api/v1/changes/?kind=nodes").text


def test_old_entries_go_but_for_those_of_policies(driver, settings):
    driver.node("old", cpu=1)
    driver.policy("p", max_duration=60)
    Change.objects.update(at=timezone.now() - timedelta(seconds=settings.CHANGES_KEEP + 1))
    driver.node("new", cpu=1)
    delete_old_changes()
    assert [each.name for each in Change.objects.all()] == ["new", "p"]


def test_the_guard_notices_a_write_that_goes_round_the_log(db):
    save_user(name="ann")
    with pytest.raises(AssertionError, match="without an entry"), every_change_logged():
        User.objects.update(role="operator")


def test_every_action_of_the_admin_is_held_to_the_log(driver, rf):
    """The guard in `tests/conftest.py` checks each of these requests, as it does those of all other tests."""
    driver.node("a", cpu=1)
    driver.node("b", cpu=1, state="draining")
    issue_token(user=save_user(name="ann", groups=["vision"]), role="viewer")
    User.objects.create(username="bob", is_active=False)
    Destination.objects.create(name="chat", url="json://127.0.0.1:1/")
    olga = client_as("olga", "operator")
    request = rf.get("/")
    request.user = User.named("olga")
    recorded = set()
    for model, model_admin in django_admin.site._registry.items():
        rows = [row.pk for row in model.objects.all() if str(row) in {"a", "b", "ann", "bob"} or model is not User]
        for action in model_admin.get_actions(request).keys() - {"send_test"}:
            with transaction.atomic():
                path = f"/admin/{model._meta.app_label}/{model._meta.model_name}/"
                olga.post(path, {"action": action, "_selected_action": rows, "post": "yes"})
                if Change.objects.matching(user="olga", via="admin"):
                    recorded.add(f"{model._meta.model_name} {action}")
                transaction.set_rollback(True)
    deletions = {f"{name} delete_selected" for name in ("node", "group", "token", "destination")}
    assert recorded >= deletions | {"node drain", "node reopen", "user activate", "user deactivate"}

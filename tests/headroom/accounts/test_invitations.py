"""Inviting a pasted list of people, and what their links do."""

import re
from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.contrib.sessions.models import Session
from django.test import Client
from django.utils import timezone

from headroom.accounts.invitations.roster import MOST_PEOPLE, read_roster
from headroom.accounts.models import Identity, Invitation, User
from headroom.accounts.users import ensure_user, save_user
from headroom.core.changes.models import Change
from headroom.core.errors import Invalid
from headroom.core.forms.models import FormSubmission
from tests.support.forms import form_of, forms_of
from tests.support.pages import client_as, read, text_of
from tests.support.server import installation

PASSWORD = "long and odd"
LIST = "/admin/accounts/invitation/"
CLEAN = [("ann", "ann@uni.example", ["vision", "speech"]), ("bob", "", [])]


@pytest.mark.parametrize(
    "text",
    [
        "ann, ann@uni.example, vision, speech\nbob",
        "\ufeffann;vision;speech;ann@uni.example\r\n\r\n;;;\r\nbob;;;\r\n",
        "ann\tvision, speech\tann@uni.example\nbob\t\t\n",
        "Name\tE-mail\tGroups\nann\tann@uni.example\tvision; speech\nbob",
        'Groups,Full name,User name,Room,Email\n"vision,speech","Lee, Ann",ann,12,ann@uni.example\n,Bob Ray,bob,,',
        "name,email,groups\nann,ann@uni.example,vision,speech\nbob",
        "Ann Lee <ann@uni.example>, vision; speech\nbob,",
        '"Lee, Ann" <ann@uni.example>; vision; speech\nbob',
        "# autumn\nnames:\n- ann@uni.example,\u00a0vision, speech\n2. bob\u200b ",
        "Students\nAutumn 2026,,\n,,\nname,email,group 1,group 2\nann,ann@uni.example,vision,speech\nbob,,-,N/A",
        "name,groups,email\nann,vision;speech,ann@uni.example\nname,groups,email\nbob",
        "Ann Lee (ann@uni.example), vision, speech\nbob",
        "ann, vision\nbob\nANN, Vision, speech, ann@uni.example",
    ],
)
def test_a_list_as_people_type_or_copy_it_reads_as_the_clean_one(text):
    assert [(person.name, person.email, person.groups) for person in read_roster(text).people] == CLEAN


@pytest.mark.parametrize(
    "text, names",
    [
        ("user01, vision\nuser02, speech", ["user01", "user02"]),
        ("ann, users\nbob, users", ["ann", "bob"]),
        ("ann, mail, lab\nbob", ["ann", "bob"]),
        ("ann@uni.example, bob@uni.example, cy@uni.example,", ["ann", "bob", "cy"]),
        ('Ann Lee <ann@uni.example>, "Ray, Bob" <bob@uni.example>', ["ann", "bob"]),
        ("Lee, Ann <ann@uni.example>; Ray, Bob <bob@uni.example>", ["ann", "bob"]),
    ],
)
def test_nobody_is_taken_for_a_header_or_for_another_persons_address(text, names):
    assert [person.name for person in read_roster(text).people] == names


@pytest.mark.parametrize(
    "text, message",
    [
        ("ann\n\nBob Ray, vision", "Line 3: “Bob Ray” cannot be a user’s name"),
        ("ann vision", "Line 1: .* Put a comma before each group"),
        ("ann, ann@", "Line 1: “ann@” is not a mail address"),
        ("ann ann@uni.example vision", "Line 1: .* is not a mail address"),
        ("Ann <ann@uni.example>, vision, Bob <bob@uni.example>", "Line 1: It has more than one address"),
        ("ann@uni.example, bob@uni.example", "Line 1: It has more than one address"),
        ("ann@uni.example\nann@other.example", "Line 2: Line 1 has the name ann with another address"),
        ("ann\n,vision", "Line 2: It has no name"),
        ("name,groups,email\nann,vision,speech,ann@uni.example", "Line 2: It has more cells than the header"),
        ("ann, " + "g" * 151, "Line 1: A group’s name"),
        ("name, groups\n", "must name 1 to"),
        pytest.param("\n".join(f"u{number}" for number in range(MOST_PEOPLE + 1)), "must name 1 to", id="too many"),
    ],
)
def test_an_unclear_list_is_refused_with_its_line_and_cause(text, message):
    with pytest.raises(Invalid, match=message):
        read_roster(text)


@pytest.fixture
def operator(db):
    return client_as("root", "operator")


def preview(operator, people):
    return form_of(operator.get(f"{LIST}add/"), "Preview").send(operator, {"people": people})


def links_on(page):
    return list(dict.fromkeys(re.findall(r"http://testserver/invitation/\?key=\w+", page.text)))


def invite(operator, people):
    return links_on([*forms_of(preview(operator, people))][-1].send(operator))


def take_up(link, password=PASSWORD):
    client = Client()
    form = form_of(client.get(link, follow=True), "Set password")
    return form.send(client, {"password": password, "again": password}, follow=True)


def works(link):
    return Client().get(link, follow=True).status_code == 200


@pytest.mark.slow
def test_a_link_sets_the_password_once_and_is_stored_nowhere(operator):
    Group.objects.create(name="Vision")
    page = preview(operator, "ann, vision, ann@uni.example\nbob, speech")
    assert "ann ann@uni.example Vision New submitter" in read(page, "plan") and "New groups: speech." in text_of(page)
    assert User.objects.count() == 1
    form = form_of(page, "Make 2 links")
    ann, bob = links_on(form.send(operator))
    assert links_on(form.send(operator)) == [ann, bob]

    assert Client().get(ann).url == "/invitation/"
    assert "too common" in text_of(take_up(ann, "password"))
    late = Client()
    late_form = form_of(late.get(ann, follow=True), "Set password")
    assert take_up(ann).wsgi_request.user.username == "ann"
    assert late_form.send(late, {"password": "another odd one", "again": "another odd one"}).status_code == 404
    assert User.named("ann").check_password(PASSWORD) and User.named("ann").groups.get().name == "Vision"
    assert (works(ann), works(bob)) == (False, True)
    assert [change.user for change in Change.objects.filter(name="ann").order_by("pk")] == ["root", "ann"]

    stored = [list(model.objects.values()) for model in (Invitation, FormSubmission, Change)]
    stored += [session.get_decoded() for session in Session.objects.all()]
    assert not any(link.partition("=")[2] in str(stored) for link in (ann, bob))


def test_an_error_names_its_line_and_nothing_is_done(operator):
    User.objects.create(username="gone", is_active=False)
    ensure_user(name="probe", role="agent")
    text = text_of(preview(operator, "ann, vision\nGONE\nprobe"))
    assert "Line 2: The user gone is deactivated" in text and "Line 3: The user probe is an agent" in text
    assert not (User.named("ann") or Group.objects.exists())


def test_a_namesake_with_another_address_gets_neither_the_account_nor_its_groups(operator):
    invite(operator, "Ann Lee <ann@uni.example>")
    text = text_of(preview(operator, "Ann Kim <Ann@other.example>, vision\nalee, ANN@uni.example"))
    assert "Line 1: The user ann has another address" in text and "Line 2: The user ann has that address" in text


def test_a_list_that_was_edited_after_its_preview_is_shown_again(operator):
    ensure_user(name="script", role="operator")
    page = form_of(preview(operator, "ann"), "Make 1 link").send(operator, {"people": "SCRIPT"})
    assert "Gets the existing account (operator)" in read(page, "plan") and not Invitation.objects.exists()


@pytest.mark.slow
def test_an_account_with_a_login_or_a_working_link_gets_only_its_groups(operator):
    save_user(name="ann", password=PASSWORD, groups=["data"])
    Identity.objects.create(issuer="https://id.example.org", subject="1", user=ensure_user(name="bob"))
    [link] = invite(operator, "carla")
    assert invite(operator, "ANN, vision\nbob\ncarla") == [] and works(link)
    assert {group.name for group in User.named("ann").groups.all()} == {"data", "vision"}


@pytest.mark.slow
def test_a_link_ends_with_time_a_password_or_deactivation(operator, time_machine):
    ann, bob, carla = invite(operator, "ann\nbob\ncarla")
    save_user(name="ann", password=PASSWORD)
    User.objects.filter(username="bob").update(is_active=False)
    assert [works(link) for link in (ann, bob, carla)] == [False, False, True]
    time_machine.move_to(timezone.now() + timedelta(days=7, minutes=1))
    assert not works(carla) and "No longer works" in text_of(operator.get(LIST))


def by_action(operator, user):
    for action in ("deactivate", "activate"):
        operator.post("/admin/accounts/user/", {"action": action, "_selected_action": user.pk})


def by_form(operator, user):
    for is_active in ({}, {"is_active": "on"}):
        operator.post(f"/admin/accounts/user/{user.pk}/change/", {"role": "submitter"} | is_active)


def by_role(operator, user):
    for role in ("agent", "submitter"):
        save_user(name=user.username, role=role)


@pytest.mark.slow
@pytest.mark.parametrize("shut_out_and_let_back", [by_action, by_form, by_role])
def test_a_link_stays_dead_when_its_user_is_let_back_in(operator, shut_out_and_let_back):
    ann, bob = invite(operator, "ann\nbob")
    shut_out_and_let_back(operator, User.named("ann"))
    assert (works(ann), works(bob)) == (False, True)
    ending = Change.objects.filter(name="ann")[1]
    assert "invitation" in ending.before and "invitation" not in ending.after
    [new] = invite(operator, "ann")
    assert works(new)


@pytest.mark.slow
@pytest.mark.parametrize("shut_out_and_let_back", [by_action, by_form])
def test_a_browser_stays_logged_out_when_its_user_is_activated_again(operator, shut_out_and_let_back):
    ann = client_as("ann")
    bob = client_as("bob")
    shut_out_and_let_back(operator, User.named("ann"))
    assert User.named("ann").is_active
    assert [client.get("/account/tokens/").status_code for client in (ann, bob, operator)] == [302, 200, 200]


@pytest.mark.slow
def test_a_link_that_was_sent_to_a_submitter_never_opens_an_operators_account(operator):
    [link] = invite(operator, "ann")
    page = operator.get(f"/admin/accounts/user/{User.named('ann').pk}/change/")
    asked = form_of(page, "Save").send(operator, {"role": "operator"})
    assert "The invitation of ann will stop working" in text_of(asked) and works(link)
    save_user(name="ann", role="operator")
    assert not works(link)
    [link] = invite(operator, "ann")
    save_user(name="ann", groups=["vision"])
    assert works(link)


@pytest.mark.slow
def test_a_link_is_made_anew_or_withdrawn(operator):
    [old] = invite(operator, "ann")
    selected = {"_selected_action": Invitation.objects.get().pk}
    [new] = links_on(operator.post(LIST, selected | {"action": "renew"}))
    assert (works(old), works(new)) == (False, True)
    form_of(operator.post(LIST, selected | {"action": "delete_selected"}), "Withdraw").send(operator)
    assert not works(new) and User.named("ann")


@pytest.mark.slow
def test_a_form_never_sets_the_password_of_a_link_opened_later(operator):
    ann, bob = invite(operator, "ann\nbob")
    client = Client()
    form = form_of(client.get(ann, follow=True), "Set password")
    client.get(bob)
    form.send(client, {"password": PASSWORD, "again": PASSWORD})
    assert Invitation.objects.count() == 2


@pytest.mark.slow
def test_the_command_prints_a_link_for_each_person():
    with installation(HEADROOM_PUBLIC_URL="https://example.org/headroom") as server:
        printed = server.command("invite", input="Ann Lee <ann@uni.example>, vision\n").stdout
        assert re.fullmatch(r"ann\tann@uni.example\thttps://example.org/headroom/invitation/\?key=\w{40}\n", printed)
        assert server.command("invite", "--withdraw", input="ANN\n").stdout == "Withdrew 1 invitation(s).\n"


def test_a_line_of_unusual_white_space_is_blank():
    assert [person.name for person in read_roster("ann\n\x1f\n\u1680\nbob").people] == ["ann", "bob"]

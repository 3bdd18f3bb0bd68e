"""Works out what inviting a list of people would do, and does it."""

from collections import defaultdict
from dataclasses import dataclass

from django.db import transaction

from headroom.accounts.invitations import links
from headroom.accounts.invitations.roster import Invitee, read_roster, refuse
from headroom.accounts.models import User
from headroom.accounts.users import check_can_be_given, describe_account, ensure_group, ensure_user, groups_by_name
from headroom.common.names import ByName, Names, fold
from headroom.core.changes.tracking import RowWatch, untracked
from headroom.core.consequences import ProposedChange
from headroom.core.errors import Invalid


@dataclass(frozen=True)
class PlannedInvitation:
    person: Invitee
    """The person's names are spelt as they are stored, with only the groups and the address that would be added."""
    gets_link: bool
    outcome: str
    hands_over: bool = False
    """This is true if the link opens an account that exists."""


@dataclass(frozen=True)
class InvitationPlan:
    entries: list[PlannedInvitation]
    role: str
    notes: list[str]

    @property
    def link_count(self) -> int:
        return sum(entry.gets_link for entry in self.entries)

    @transaction.atomic
    def carry_out(self, keys: links.InvitationKeys) -> list[User]:
        """Make the users, memberships and links, and return the users who got a link."""
        names = [entry.person.name for entry in self.entries]
        watch = RowWatch(User, [user.pk for user in User.all_named(names).values()], lock=True)
        invited = []
        joining = defaultdict(list)
        # The log compares all the users at once, which holds the database's lock for far less time than one by one.
        with untracked():
            users = [ensure_user(name=name, role=self.role) for name in names]
        for entry, user in zip(self.entries, users, strict=True):
            if entry.person.email:
                User.objects.filter(pk=user.pk).update(email=entry.person.email)
                user.email = entry.person.email
            for group in entry.person.groups:
                joining[group].append(user)
            if entry.gets_link:
                invited.append(user)
        keys.issue(invited)
        watch.keys = [user.pk for user in users]
        watch.record()
        for group, members in joining.items():
            ensure_group(name=group).user_set.add(*members)
        return invited


def plan_invitations(text: str, *, role: str, renew: bool = False) -> InvitationPlan:
    """Compare the list with what is stored. A link that still works is kept, unless `renew` is set."""
    roster = read_roster(text)
    users = User.all_named(person.name for person in roster.people)
    holders = ByName(User.objects.exclude(email="").values_list("email", "username"))
    groups = groups_by_name()
    new_groups: dict[str, str] = {}
    invited = set() if renew else set(links.usable().values_list("user", flat=True))
    entries = []
    memberships = {}
    problems = []
    for person in roster.people:
        names = [
            groups.spelling(name) if name in groups else new_groups.setdefault(name.casefold(), name)
            for name in person.groups
        ]
        user = users.get(person.name)
        if problem := _other_person(person, user, holders):
            problems.append(f"Line {person.line}: {problem}")
        if user is None:
            entries.append(
                PlannedInvitation(Invitee(person.line, person.name, person.email, names), True, f"New {role}")
            )
            continue
        try:
            check_can_be_given(user)
        except Invalid as error:
            problems.append(f"Line {person.line}: {error.detail}")
        held = Names(user.groups.values_list("name", flat=True))
        joined = [name for name in names if name not in held]
        if joined:
            memberships[user.username] = [*held, *joined]
        added = Invitee(person.line, user.username, "" if user.email else person.email, joined)
        if user.has_login:
            entries.append(PlannedInvitation(added, False, "No link: can already log in"))
        elif user.pk in invited:
            entries.append(PlannedInvitation(added, False, "No new link: the earlier one still works"))
        else:
            entries.append(
                PlannedInvitation(added, True, f"Gets the existing account ({describe_account(user)})", True)
            )
    refuse(problems)
    lists = {"New groups": list(new_groups.values()), "Not used": roster.unused}
    notes = [f"{title}: {', '.join(names)}." for title, names in lists.items() if names]
    return InvitationPlan(
        entries, role, notes + (ProposedChange(memberships=memberships).warnings() if memberships else [])
    )


def _other_person(person: Invitee, user: User | None, holders: ByName[str]) -> str:
    """Say why the line may be about somebody other than the user of its name, or return an empty string."""
    if user and user.email and person.email and fold(user.email) != fold(person.email):
        return (
            f"The user {user} has another address, {user.email}. "
            "If this is somebody else, give them another name. If not, leave the address out."
        )
    if user is None and person.email in holders:
        return (
            f"The user {holders[person.email]} has that address. "
            "If this is the same person, give that name. If not, leave the address out."
        )
    return ""

"""Creates and changes users."""

from collections.abc import Mapping
from typing import Any

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX, make_password
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.template.defaultfilters import pluralize

from headroom.accounts.models import Identity, Role, User
from headroom.common.names import ByName, fold
from headroom.core.changes.authors import acting
from headroom.core.errors import Invalid

BACKEND = "django.contrib.auth.backends.ModelBackend"
HAS_PASSWORD = ~Q(password="") & ~Q(password__startswith=UNUSABLE_PASSWORD_PREFIX)


def find_user(name: str) -> User:
    check_name(name)
    if user := User.named(name):
        return user
    raise Invalid(f"There is no user “{name}”.", attr="user")


def check_name(name: str) -> None:
    try:
        User._meta.get_field("username").clean(name, None)
    except ValidationError:
        raise Invalid("A user's name is 1 to 150 letters, digits and @ . + - _", attr="user") from None


def ensure_user(*, name: str, role: str = Role.SUBMITTER) -> User:
    """Return the user of that name, creating one with the role and no password if needed."""
    check_name(name)
    if user := User.named(name):
        return user
    fields = {"username": name, "role": role, "password": make_password(None)}
    return User.objects.get_or_create(folded_name=fold(name), defaults=fields)[0]


def with_login() -> QuerySet[User]:
    """Return the active people who have a password or an identity."""
    people = User.objects.filter(is_active=True).exclude(role=Role.AGENT)
    return people.filter(HAS_PASSWORD | Q(pk__in=Identity.objects.values("user")))


def describe_account(user: User) -> str:
    """Return what somebody gets who is given this account, such as “submitter, 3 jobs, 1 token”."""
    counts = {"job": user.jobs.count(), "token": user.tokens.count()}
    return ", ".join([user.role, *(f"{count:,} {noun}{pluralize(count)}" for noun, count in counts.items() if count)])


def check_can_be_given(user: User) -> None:
    if not user.is_active:
        raise Invalid(f"The user {user} is deactivated. An operator has to activate them first.", attr="user")
    if user.role == Role.AGENT:
        raise Invalid(f"The user {user} is an agent, not a person.", attr="user")


def groups_by_name() -> ByName[Group]:
    """Return all groups. The model is Django's own and has no folded name, but groups are few."""
    return ByName((group.name, group) for group in Group.objects.all())


def ensure_group(*, name: str) -> Group:
    """Return the group of that name, creating it if needed."""
    name = name.strip()
    if not (0 < len(name) <= 150 and name.isprintable()):
        raise Invalid("A group's name is 1 to 150 printable characters.", attr="groups")
    return groups_by_name().get(name) or Group.objects.get_or_create(name=name)[0]


def login_name(request: HttpRequest, credentials: Mapping[str, Any] | None) -> str:
    """Return the name under which a failed login is counted, so that another spelling gets no further tries."""
    typed = (credentials or request.POST).get("username") or ""
    return user.username if (user := User.named(typed)) else fold(typed)


@transaction.atomic
@acting()
def save_user(
    *, name: str, role: str | None = None, groups: list[str] | None = None, password: str | None = None
) -> User:
    """Create or change a user. An argument that is None leaves its field as it is."""
    user = ensure_user(name=name)
    user.role = role or user.role
    if password is not None:
        try:
            validate_password(password, user)
        except ValidationError as error:
            raise Invalid(" ".join(error.messages), attr="password") from None
        user.set_password(password)
    user.save()
    if groups is not None:
        user.groups.set([ensure_group(name=group) for group in groups])
    return user

"""Creates and changes users."""

from collections.abc import Mapping
from typing import Any

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction
from django.http import HttpRequest

from headroom.accounts.models import Role, User
from headroom.common.names import ByName, fold
from headroom.core.changes.authors import acting
from headroom.core.errors import Invalid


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

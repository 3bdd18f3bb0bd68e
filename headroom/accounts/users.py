"""Creates and changes users."""

from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import Group
from django.contrib.auth.password_validation import validate_password
from django.core.exceptions import ValidationError
from django.db import transaction

from headroom.accounts.models import Role, User
from headroom.database.direct import Lookup, columns, loaded
from headroom.errors import Invalid

_named = Lookup(User.objects.filter(username="name").values_list(*columns(User)))


def find_user(name: str) -> User:
    check_name(name)
    if user := User.objects.filter(username=name).first():
        return user
    raise Invalid(f"There is no user “{name}”.", attr="user")


def check_name(name: str) -> None:
    try:
        User._meta.get_field("username").clean(name, None)
    except ValidationError:
        raise Invalid("A user's name is 1 to 150 letters, digits and @ . + - _", attr="user") from None


def ensure_user(*, name: str, role: str = Role.SUBMITTER) -> User:
    """The user of that name. A new one gets the role, and no password."""
    check_name(name)
    for row in _named(name):
        return loaded(User, columns(User), row)
    return User.objects.get_or_create(username=name, defaults={"role": role, "password": make_password(None)})[0]


@transaction.atomic
def save_user(
    *, name: str, role: str | None = None, groups: list[str] | None = None, password: str | None = None
) -> User:
    """Creates or changes a user. Whatever is None stays as it is."""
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
        if not all(0 < len(group) <= 150 and group.isprintable() for group in groups):
            raise Invalid("A group's name is 1 to 150 printable characters.", attr="groups")
        user.groups.set([Group.objects.get_or_create(name=group)[0] for group in groups])
    return user

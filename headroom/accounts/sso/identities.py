"""Decides whose account an identity opens, and lets groups and the operator role follow its claims.

Only the issuer and the subject find an account. A name or an address that is already in use makes a newcomer wait.
"""

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.db import IntegrityError, transaction
from django.db.models import Q, QuerySet

from headroom.accounts.changes import record_declined
from headroom.accounts.models import Identity, Invitation, Role, User
from headroom.accounts.sso.provider import provider_settings
from headroom.accounts.users import check_can_be_given, check_name, ensure_group, with_login
from headroom.common.names import Names, fold
from headroom.core.changes.authors import Via, acting
from headroom.core.changes.tracking import watching
from headroom.core.errors import Conflict, Forbidden, HeadroomError

CLAIMED = ("username", "full_name", "email", "email_verified", "groups")


@transaction.atomic
def sign_in(claimed: Identity) -> User | None:
    """Return the user to log in, or None for somebody who has to wait for approval."""
    identity, before = _store(claimed)
    if identity.user:
        if not identity.user.is_active:
            raise Forbidden("Your account is deactivated. Ask an operator.")
        with acting(user=identity.user.username, via=Via.SIGN_ON):
            _follow_claims(identity, identity.user, before)
    elif is_allowed(identity):
        with acting(user=identity.username, via=Via.SIGN_ON):
            approve_as_new(identity)
    return identity.user


def approve_as_new(identity: Identity) -> bool:
    """Make a submitter of the name that the provider suggests, and return False if an operator has to choose one."""
    if namesakes(identity):
        return False
    try:
        approve(identity, name=identity.username, role=Role.SUBMITTER)
    except HeadroomError:
        return False
    return True


@transaction.atomic
def link(claimed: Identity, user: User) -> None:
    """Give the account to an identity that the account's holder has just signed in with."""
    attach(_store(claimed)[0], user)


@transaction.atomic
def approve(identity: Identity, *, name: str, role: str) -> User:
    """Give a waiting identity a new account. It is never one that exists, even if that was made a moment ago."""
    check_name(name)
    try:
        with transaction.atomic():
            user = User.objects.create(username=name, role=role, password=make_password(None))
    except IntegrityError:
        raise Conflict(f"There is already a user named {name}.", attr="user") from None
    attach(identity, user)
    return user


@transaction.atomic
def attach(identity: Identity, user: User) -> None:
    check_can_be_given(user)
    with watching(User, [user.pk]):
        if not Identity.objects.filter(Q(user=None) | Q(user=user), pk=identity.pk).update(user=user):
            raise Conflict(f"{identity} already signs in to another account. An operator can remove that link.")
        Invitation.objects.filter(user=user).delete()
    identity.user = user
    _follow_claims(identity, user, Identity())


def remove(rows: QuerySet[Identity]) -> None:
    """Forget these identities. Their accounts stay, and those who were waiting are declined."""
    with watching(User, set(rows.exclude(user=None).values_list("user", flat=True))):
        for newcomer in rows.filter(user=None):
            record_declined(newcomer)
        rows.delete()


def is_allowed(identity: Identity) -> bool:
    """Return whether the identity is in a domain or a group that needs no approval."""
    provider = provider_settings()
    local_part, _, domain = identity.email.partition("@")
    if identity.email_verified and local_part and domain.isascii() and domain.lower() in provider.allowed_domains:
        return True
    return not {*provider.allowed_groups, *provider.operator_groups}.isdisjoint(identity.groups)


def namesakes(identity: Identity) -> QuerySet[User]:
    """Return the users who have the identity's name or address. They may or may not be the same person."""
    same = Q(folded_name=fold(identity.username))
    if identity.email:
        same |= Q(folded_name=fold(identity.email)) | Q(email__iexact=identity.email)
    return User.objects.filter(same).order_by("username")


def _store(claimed: Identity) -> tuple[Identity, Identity]:
    """Store the claims, and return the identity's row and an unsaved copy of what it claimed before."""
    rows = Identity.objects.select_for_update()
    identity, _ = rows.get_or_create(issuer=claimed.issuer, subject=claimed.subject)
    before = Identity(**{name: getattr(identity, name) for name in CLAIMED})
    for name in CLAIMED:
        setattr(identity, name, getattr(claimed, name))
    identity.save()
    return identity, before


def _follow_claims(identity: Identity, user: User, before: Identity) -> None:
    """Give the user the groups and the role of the new claims, and take away only those that earlier claims gave."""
    if identity.email_verified and user.email in ("", before.email) and user.email != identity.email:
        user.email = identity.email
        user.save(update_fields=["email"])
    if settings.DEMO:  # It has no provider whose groups it could follow.
        return
    provider = provider_settings()
    if provider.operator_groups and user.role != Role.AGENT:
        _follow_operator_role(identity, user)
    wanted = Names(name.strip() for name in provider.local_groups(identity.groups) if 0 < len(name.strip()) <= 150)
    given = Names(name.strip() for name in provider.local_groups(before.groups))
    current = list(user.groups.all())
    held = Names(group.name for group in current)
    # `add` and `remove` always take the fleet lock, so a sign-in that changes no group calls neither.
    if left := [group for group in current if group.name in given and group.name not in wanted]:
        user.groups.remove(*left)
    if joined := [ensure_group(name=name) for name in wanted if name not in held]:
        user.groups.add(*joined)


def _follow_operator_role(identity: Identity, user: User) -> None:
    role = user.role
    if set(provider_settings().operator_groups) & set(identity.groups):
        identity.former_role = role if role != Role.OPERATOR else identity.former_role or Role.SUBMITTER
        role = Role.OPERATOR
    elif identity.former_role:
        if role == Role.OPERATOR:
            # The lock keeps two operators who sign in at once from each counting on the other.
            operators = with_login().filter(role=Role.OPERATOR).order_by("pk").select_for_update(no_key=True)
            if all(operator == user for operator in operators):
                return
            role = identity.former_role
        identity.former_role = ""
    Identity.objects.filter(pk=identity.pk).update(former_role=identity.former_role)
    if role != user.role:
        user.role = role
        user.save(update_fields=["role"])

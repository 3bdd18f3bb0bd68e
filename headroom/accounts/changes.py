"""Says what the change log keeps of users, groups and tokens."""

from collections.abc import Collection
from typing import Any

from axes.models import AccessAttempt
from django.contrib.auth.models import Group
from django.db.models.signals import m2m_changed, post_delete, pre_delete

from headroom.accounts.models import Identity, Invitation, Token, User
from headroom.core.changes.models import SubjectKind
from headroom.core.changes.recording import Secret, State, record
from headroom.core.changes.tracking import RowWatch, TrackedModel, track


def user_state(user: User) -> State:
    logins = {
        "identities": sorted(map(_identity_text, user.identities.all())),
        "invitation": next(map(Secret, Invitation.objects.filter(user=user).values_list("digest", flat=True)), None),
    }
    return {name: value for name, value in logins.items() if value} | {
        "name": user.username,
        "role": user.role,
        "is_active": user.is_active,
        "email": user.email,
        "wants_mail": user.wants_mail,
        "groups": sorted(user.groups.values_list("name", flat=True)),
        "password": Secret(user.password) if user.password and user.has_usable_password() else None,
    }


def group_state(group: Group) -> State:
    return {"name": group.name, "members": sorted(group.user_set.values_list("username", flat=True))}


def token_state(token: Token) -> State:
    return {"user": token.user.username} | {name: getattr(token, name) for name in ("name", "role", "node", "cluster")}


def record_declined(newcomer: Identity) -> None:
    """Record that a waiting identity was declined. Its key keeps the entry apart from a user of the same name."""
    about = {"identities": [_identity_text(newcomer)]}
    before = about | {"newcomer": "waiting"}
    after = about | {"newcomer": "declined"}
    record(SubjectKind.USER, str(newcomer), before, after, key=f"identity {newcomer.pk}")


def record_forgotten(attempt: AccessAttempt) -> None:
    """Record that a user's failed logins were forgotten. A name that no user has may be a password, and is left out."""
    if user := User.named(attempt.username or ""):
        failures = f"{attempt.failures_since_start} from {attempt.ip_address}"
        record(SubjectKind.USER, user.username, {"failed_logins": [failures]}, {"failed_logins": []}, key=user.pk)


def _identity_text(identity: Identity) -> str:
    return f"{identity.subject} at {identity.issuer}"


def _is_login(user: Any, fields: Collection[str]) -> bool:
    """Return whether a save only notes a login, or stores the same password under a newer hash."""
    rehashed = set(fields) == {"password"} and user._password is None and user.has_usable_password()
    return rehashed or set(fields) == {"last_login"}


def _membership_changed(instance: Any, action: str, pk_set: set[int] | None, **details: Any) -> None:
    """Record the users who join or leave, and the group too if it is the group that was edited."""
    if action.startswith("post"):
        _record_members(instance)
    elif isinstance(instance, User):
        vars(instance)["_member_watches"] = [RowWatch(User, [instance.pk])]
    else:
        moving = instance.user_set.values_list("pk", flat=True) if pk_set is None else pk_set
        instance._member_watches = [RowWatch(User, moving), RowWatch(Group, [instance.pk])]


def _watch_members(instance: Any, **details: Any) -> None:
    instance._member_watches = [RowWatch(User, instance.user_set.values_list("pk", flat=True))]


def _record_members(instance: Any, **details: Any) -> None:
    for watch in vars(instance).pop("_member_watches"):
        watch.record()


def track_accounts() -> None:
    track(User, TrackedModel(SubjectKind.USER, user_state, is_routine=_is_login))
    track(Group, TrackedModel(SubjectKind.GROUP, group_state))
    track(Token, TrackedModel(SubjectKind.TOKEN, token_state, name=lambda token: token.user.username))
    m2m_changed.connect(_membership_changed, User.groups.through)
    pre_delete.connect(_watch_members, Group)
    post_delete.connect(_record_members, Group)

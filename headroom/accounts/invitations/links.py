"""Makes, finds and spends the one-time links."""

import hmac
import secrets
from collections.abc import Iterable
from datetime import timedelta

from django.contrib.sessions.backends.base import SessionBase
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from headroom.accounts.models import Invitation, InvitationQuerySet, Role, User
from headroom.accounts.users import with_login
from headroom.common.tokens import digest
from headroom.core.database.bulk import upsert
from headroom.core.errors import Conflict
from headroom.core.web.base_path import absolute_url

VALID_FOR = timedelta(days=7)
SESSION_KEY = "invitation"
"""The session keeps the hash of the key that its browser has opened."""


class InvitationKeys:
    """Derives each user's key from one seed, so that the second click of a double click can show the same links."""

    def __init__(self, seed: bytes | None = None) -> None:
        self.seed = seed or secrets.token_bytes(32)

    def issue(self, users: Iterable[User]) -> None:
        """Give each user a new link, which ends any earlier one. The caller records the change."""
        expires_at = timezone.now() + VALID_FOR
        rows = [Invitation(user=user, digest=digest(self._key(user)), expires_at=expires_at) for user in users]
        upsert(rows, key=["user"])

    def links(self, users: Iterable[User], request: HttpRequest | None = None) -> list[tuple[User, str]]:
        """Return the users whose link from this seed still works, each with that link."""
        working = set(usable().values_list("digest", flat=True))
        # The key goes in the query, which Django never logs.
        page = absolute_url(reverse("invitation"), request)
        return [(user, f"{page}?key={self._key(user)}") for user in users if digest(self._key(user)) in working]

    def _key(self, user: User) -> str:
        return hmac.new(self.seed, str(user.pk).encode(), "sha256").hexdigest()[:40]


def usable() -> InvitationQuerySet:
    """Return the invitations whose links work. None does once its user has a login or is deactivated."""
    unexpired = Invitation.objects.filter(expires_at__gt=timezone.now(), user__is_active=True)
    return unexpired.exclude(user__role=Role.AGENT).exclude(user__in=with_login())


def invited_user(session: SessionBase) -> User | None:
    invitation = usable().filter(digest=session.get(SESSION_KEY, "")).first()
    return invitation.user if invitation else None


def spend(session: SessionBase) -> None:
    """End the link that this browser has opened. Of two transactions that try at once, one fails."""
    if not usable().filter(digest=session.get(SESSION_KEY, "")).withdraw():
        raise Conflict("This invitation no longer works.")

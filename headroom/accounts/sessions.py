"""Logs users out of their browsers."""

from collections.abc import Iterable

from django.contrib.auth import SESSION_KEY
from django.contrib.sessions.models import Session


def end_sessions(user_ids: Iterable[int], *, keep: str | None = None) -> None:
    """Delete these users' sessions, except the one with the key `keep`. Only a session's data says whose it is."""
    wanted = set(map(str, user_ids))
    if not wanted:
        return
    for session in Session.objects.all():
        if session.get_decoded().get(SESSION_KEY) in wanted and session.pk != keep:
            session.delete()

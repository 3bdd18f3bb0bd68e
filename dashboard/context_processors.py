"""Gives every page what its frame needs: the caller, the navigation and the banners."""

from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils import timezone

from headroom.accounts.access import AccessLevel, Caller
from headroom.accounts.models import Identity
from headroom.core.health import liveness
from headroom.core.health.models import LastSeen

SILENT_AFTER = timedelta(seconds=30)
SECTIONS = [
    ("Fleet", "/", AccessLevel.PUBLIC),
    ("Limits", "/limits/", AccessLevel.PUBLIC),
    ("Will it run?", "/will-it-run/", AccessLevel.PUBLIC),
    ("Calendar", "/calendar/", AccessLevel.PUBLIC),
    ("Jobs", "/jobs/", AccessLevel.VIEW),
    ("Usage", "/usage/", AccessLevel.VIEW),
    ("Admin", "/admin/", AccessLevel.OPERATE),
]


class WorkerStatus:
    """Says whether the worker is running. It asks the database only if a template wants to know."""

    @cached_property
    def seen_at(self) -> datetime | None:
        return liveness.seen_at(LastSeen.WORKER)

    @property
    def silent(self) -> bool:
        return self.seen_at is None or timezone.now() - self.seen_at > SILENT_AFTER


def context(request: HttpRequest) -> dict[str, Any]:
    # A request can be refused before it has been given a user.
    caller = Caller.of(request) if hasattr(request, "user") else Caller(None)
    route = request.path_info
    current = "/" if route.startswith("/nodes/") else "/".join(route.split("/")[:2]).rstrip("/") + "/"
    return {
        "caller": caller,
        "may": {level.name.lower(): caller.may(level) for level in AccessLevel},
        "sections": [
            {"title": title, "path": settings.BASE_PATH + path, "current": path == current}
            for title, path, level in SECTIONS
            if caller.may(level)
        ],
        "demo": settings.DEMO,
        # The identities are counted only if a template wants to know.
        "sign_on": {"enabled": bool(settings.OIDC), "waiting": Identity.objects.filter(user=None).count},
        "sends_mail": bool(settings.MAIL_URL),
        "worker": WorkerStatus(),
    }

"""Knows who is making the changes of this thread, and by which means."""

import os
import pwd
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import models
from django.http import HttpRequest, HttpResponse


class Via(models.TextChoices):
    PAGE = "page", "Page"
    ADMIN = "admin", "Admin"
    API = "api", "API"
    COMMAND = "command", "Command line"
    IMPORT = "import", "Import"
    MIRROR = "mirror", "Mirror"
    AGENT = "agent", "Agent"
    SIGN_ON = "sign-on", "Single sign-on"


@dataclass(frozen=True)
class Author:
    user: str
    via: str
    comment: str = ""
    written: dict[str, Any] = field(default_factory=dict)
    """This holds the entries of this request or command by subject, so that several saves of a row make only one."""


_acting: ContextVar[Author | HttpRequest | None] = ContextVar("acting", default=None)


def current_author() -> Author:
    """Return who is acting. Outside a request and `acting`, that is the account that runs the command."""
    source = _acting.get()
    if isinstance(source, Author):
        return source
    if source is None:
        return Author(_shell_user(), Via.COMMAND)
    user = getattr(source, "user", None)
    return Author(getattr(user, "username", ""), _via(source), written=vars(source).setdefault("changes_written", {}))


@contextmanager
def acting(**known: str) -> Iterator[None]:
    """Give the changes made inside another `user`, `via` or `comment`. What is empty or left out stays as it was."""
    given: dict[str, Any] = {name: value for name, value in known.items() if value}
    outer = _acting.set(replace(current_author(), **given))
    try:
        yield
    finally:
        _acting.reset(outer)


def note_author(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Make the caller the author of a request's changes. Who that is, is looked up only when something changes."""

    def middleware(request: HttpRequest) -> HttpResponse:
        outer = _acting.set(request)
        try:
            return get_response(request)
        finally:
            _acting.reset(outer)

    return middleware


def _via(request: HttpRequest) -> Via:
    if token := getattr(request, "auth", None):
        return Via.AGENT if token.role == Via.AGENT else Via.API
    if request.path_info.startswith("/api/"):
        return Via.API
    return Via.ADMIN if request.path_info.startswith("/admin/") else Via.PAGE


def _shell_user() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"

"""Reads settings from the environment, with errors that name the variable."""

import os
import secrets
import tempfile
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.core.exceptions import ImproperlyConfigured
from tzlocal import get_localzone_name

SWITCHES = dict.fromkeys(["1", "true", "yes", "on"], True) | dict.fromkeys(["0", "false", "no", "off"], False)


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def words(name: str) -> list[str]:
    return text(name).replace(",", " ").split()


def url(name: str, *schemes: str) -> str:
    """Return a URL that may hold a password, which no error message repeats."""
    value = text(name)
    if value and value.partition("://")[0] not in schemes:
        raise ImproperlyConfigured(f"{name} must start with one of: {', '.join(f'{scheme}://' for scheme in schemes)}")
    try:
        urlsplit(value).port  # noqa: B018
    except ValueError:
        raise ImproperlyConfigured(
            f"{name} is not a valid URL. Check its port, and percent-encode the password."
        ) from None
    return value


def mail_url(name: str) -> str:
    """Return an Apprise URL for a mail server, which names a sender and no recipient."""
    value = url(name, "mailto", "mailtos")
    parts = urlsplit(value)
    options = parse_qs(parts.query)
    if value and not (parts.hostname and (parts.username or options.keys() & {"from", "user"})):
        raise ImproperlyConfigured(
            f"{name} needs a server and a sender, as in mailtos://HOST?from=headroom@example.org"
        )
    if options.keys() & {"to", "cc", "bcc"} or parts.path.strip("/"):
        raise ImproperlyConfigured(f"{name} must name no recipient: each user's mail goes to their own address.")
    return value


def switch(name: str) -> bool:
    value = text(name, "0")
    if value.lower() not in SWITCHES:
        raise ImproperlyConfigured(f"{name} must be 1 or 0, not {value!r}.")
    return SWITCHES[value.lower()]


def choice(name: str, default: str, choices: list[str]) -> str:
    value = text(name, default)
    if value.lower() not in choices:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(choices)}, not {value!r}.")
    return value.lower()


def number(name: str, default: float, *, least: float = 0, most: float = 10**9) -> float:
    value = text(name, str(default))
    try:
        if least <= float(value) <= most:
            return float(value)
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be a number from {least:g} to {most:,.0f}, not {value!r}.")


def time_zone(name: str) -> ZoneInfo:
    """Return the time zone that the variable names, or else this machine's."""
    try:
        zone = ZoneInfo(text(name) or get_localzone_name() or "UTC")
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ImproperlyConfigured(f"{name} must name a time zone, such as Europe/Paris.") from None
    # Django sets TZ to UTC, so a process that this one starts could no longer find the machine's zone.
    os.environ[name] = zone.key
    return zone


def data_folder(path: Path) -> Path:
    try:
        path = path.expanduser().resolve()
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot write to {path} (HEADROOM_DATA_DIR): {error.strerror}.") from None
    return path


def stored_secret(path: Path) -> str:
    """Return the secret in that file, creating it if needed. Processes that start together get the same one."""
    try:
        if not path.exists():
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(secrets.token_urlsafe(48))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)  # Unlike a rename, this never replaces the winner's file.
    except FileExistsError:
        pass
    except OSError as error:
        raise ImproperlyConfigured(f"Cannot write {path}: {error.strerror}.") from None
    if not os.access(path, os.R_OK) or not (secret := path.read_text().strip()):
        raise ImproperlyConfigured(f"{path} is empty or belongs to another user.")
    return secret

"""Finds the server's address and the token, in the environment or in the file that `headroom login` wrote."""

import json
import os
import tempfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

import click

from headroom.client.failures import InvalidInput


@dataclass(frozen=True)
class Credentials:
    url: str = ""
    token: str = field(default="", repr=False)


def login_file() -> Path:
    return Path(click.get_app_dir("headroom")) / "login.json"


def server_url(written: str) -> str:
    return written.strip().rstrip("/").removesuffix("/api/v1")


def from_environment() -> Credentials:
    return Credentials(server_url(os.environ.get("HEADROOM_URL", "")), os.environ.get("HEADROOM_TOKEN", "").strip())


def saved() -> Credentials:
    try:
        stored = json.loads(login_file().read_bytes())
        return Credentials(server_url(stored["url"]), stored["token"].strip())
    except (FileNotFoundError, NotADirectoryError):
        return Credentials()
    except OSError as error:
        raise InvalidInput(f"Cannot read {login_file()}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InvalidInput(f"{login_file()} is damaged. Delete it, and run `headroom login URL`.") from None


def current() -> Credentials:
    """Return the variables, completed from the saved login. A saved token goes only to the server that it is for."""
    given = from_environment()
    if given.url and given.token:
        return given
    login = saved()
    return Credentials(login.url, given.token or login.token) if given.url in ("", login.url) else given


def save(credentials: Credentials) -> None:
    """Replace the file in one step, with one that only its owner can read."""
    path = login_file()
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
            json.dump(asdict(credentials), file, indent=2)
        Path(file.name).replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}.") from None

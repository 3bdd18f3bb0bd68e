"""Defines `headroom login` and `headroom logout`.

The token is made here, and the page that approves it gets only its hash. So any browser will do, on any device.
"""

import os
import secrets
import socket
import threading
import time
import webbrowser
from contextlib import suppress
from urllib.parse import urlencode

import click

from headroom.client import credentials
from headroom.client.api import Api
from headroom.client.credentials import Credentials
from headroom.client.failures import Denied, Failure, InvalidInput, Unreachable
from headroom.client.terminal import show, tell
from headroom.common.tokens import PREFIX_LENGTH, confirmation_code, digest, secret_of

WAIT_MINUTES = 10
POLL_SECONDS = 1


@click.command()
@click.argument("url", required=False, default="")
@click.option("--no-browser", is_flag=True, help="Only print the link. Over ssh, that is the default.")
def login(url: str, no_browser: bool) -> None:
    """Get a token through the browser, and keep it for the other commands.

    URL is the server's address. It defaults to HEADROOM_URL, and then to the last login's.
    """
    earlier = credentials.saved()
    new = Credentials(credentials.server_url(url) or credentials.current().url, secret_of(secrets.token_bytes(32)))
    if not new.url:
        raise InvalidInput("Give the server's address: headroom login https://headroom.example.org")
    api = Api(credentials=new)
    with suppress(Denied):
        api.user()  # A wrong address fails now, and not after the wait.

    query = {"digest": digest(new.token), "begins": new.token[:PREFIX_LENGTH], "machine": socket.gethostname()}
    link = f"{new.url}/account/terminal/?{urlencode(query)}"
    code = confirmation_code(digest(new.token))
    show("Open this link, on any device:", f"  {link}", f"Then type this code there: {code[:3]} {code[3:]}")
    if not no_browser and "SSH_CONNECTION" not in os.environ:
        threading.Thread(target=webbrowser.open, args=[link], daemon=True).start()

    user = _await_approval(api)
    credentials.save(new)
    show(f"Logged in to {new.url} as {user}. The token is in {credentials.login_file()}.")
    if earlier.token:
        _revoke(earlier)
    if credentials.current() != new:
        tell("HEADROOM_URL or HEADROOM_TOKEN is set in this shell, and wins over the login. Unset them.")


@click.command()
def logout() -> None:
    """Revoke the token that `headroom login` kept, and delete it."""
    earlier = credentials.saved()
    if not earlier.token:
        show("You are not logged in.")
        return
    _revoke(earlier)
    credentials.login_file().unlink()
    show(f"Logged out of {earlier.url}.")


def _await_approval(api: Api) -> str:
    """Return the name of the user who approved the token."""
    deadline = time.monotonic() + WAIT_MINUTES * 60
    while time.monotonic() < deadline:
        with suppress(Denied, Unreachable):
            return api.user()
        time.sleep(POLL_SECONDS)
    raise Failure(f"The login was not approved within {WAIT_MINUTES} minutes.")


def _revoke(earlier: Credentials) -> None:
    try:
        with suppress(Denied):  # It has been revoked already.
            Api(credentials=earlier).request("DELETE", "me/token/")
    except Failure as failure:
        prefix = earlier.token[:PREFIX_LENGTH]
        tell(f"The token {prefix}... still works: revoke it on the API tokens page. {failure.message}")

"""Calls the REST API, for the agent and every client command."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

import httpx

from headroom.client.credentials import Credentials, current, from_environment
from headroom.client.failures import Denied, Failure, InvalidInput, NotFound, Unreachable
from headroom.client.times import in_local_zone
from headroom.common.headers import INSTALLATION

Document = dict[str, Any]

TIMEOUT = 30
PAGE_SIZE = 1000
MAX_ERRORS = 5
DATE_LAG = timedelta(seconds=2)
ANSWER_KEYS = {"results", "state", "verdict", "changes", "recorded", "role"}
"""Every answer that a client command asks for has one of these. Other JSON is an error, or not Headroom's."""


def _connect(credentials: Credentials, *, timeout: float, anonymous: bool = False, tunnel: str = "") -> httpx.Client:
    """Return a client for the server. With `anonymous` the token may be missing, as public read allows."""
    url = credentials.url
    token = credentials.token
    if not url:
        raise InvalidInput(
            "Set HEADROOM_URL to the server's address, or run `headroom login https://headroom.example.org`."
        )
    if not re.match(r"https?://[^/]", url):
        raise InvalidInput(
            "The address (HEADROOM_URL) must start with http:// or https://, and then the server's name."
        )
    if not token and not anonymous:
        raise InvalidInput("Set HEADROOM_TOKEN to a token from the server's API tokens page, or run `headroom login`.")
    if not re.fullmatch(r"[!-~]*", token):
        raise InvalidInput("HEADROOM_TOKEN holds a space or another character that no token has.")
    try:
        base_url = httpx.URL(f"{url}/api/v1/")
        base_url.host.encode("idna")
    except (httpx.InvalidURL, UnicodeError) as error:
        raise InvalidInput(f"HEADROOM_URL is not a URL: {error}") from None
    if not 0 < (base_url.port or 1) < 2**16:
        raise InvalidInput("HEADROOM_URL has a port that does not exist.")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        trust = httpx.create_ssl_context()
        if base_url.scheme == "https":
            trust.load_default_certs()  # httpx by itself ignores the authorities that are installed on this machine.
        transport = httpx.HTTPTransport(uds=tunnel, verify=trust) if tunnel else None
        return httpx.Client(base_url=base_url, headers=headers, timeout=timeout, verify=trust, transport=transport)
    except OSError as error:
        raise InvalidInput(f"Cannot read the certificates in SSL_CERT_FILE: {error.strerror}.") from None
    except (ImportError, ValueError, httpx.InvalidURL):
        raise InvalidInput("HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must each be an http or https address.") from None


class Api:
    def __init__(
        self,
        *,
        timeout: float = TIMEOUT,
        anonymous: bool = False,
        tunnel: str = "",
        credentials: Credentials | None = None,
    ) -> None:
        """With `tunnel`, the server is reached through that Unix socket."""
        self.tunnel = tunnel
        self.credentials = credentials or current()
        self.client = _connect(self.credentials, timeout=timeout, anonymous=anonymous, tunnel=tunnel)
        self.address = f"{self.client.base_url.scheme}://{self.client.base_url.netloc.decode()}"
        self.status = 0
        """This is the HTTP status of the latest reply."""
        self.installation = ""
        """This installation last accepted the token. A refusal by another one counts as an outage."""
        self._skew: timedelta | None = None

    def reconnect(self, *, timeout: float) -> None:
        self.client.close()
        self.client = _connect(self.credentials, timeout=timeout, tunnel=self.tunnel)

    def now(self) -> datetime:
        """Return the time by the server's clock, which wrote the times in its replies. It may lag by a second."""
        return datetime.now(UTC) + (self._skew or timedelta())

    def get(self, path: str, **params: Any) -> Document:
        return self.request("GET", path, params=params)

    def post(self, path: str, body: object = None, **options: Any) -> Document:
        return self.request("POST", path, json=body, **options)

    def user(self) -> str:
        """Return the name of the token's user."""
        return self.get("me/")["user"]

    def node(self, name: str) -> Document:
        if name.strip(".") and "/" not in name:
            with suppress(NotFound):
                return self.get(f"nodes/{quote(name, safe='')}/")
        raise NotFound(f"There is no node named {name}. `headroom nodes` lists them.")

    def job(self, job_id: int, action: str = "", body: Document | None = None, **options: Any) -> Document:
        try:
            return self.post(f"jobs/{job_id}/{action}/", body, **options) if action else self.get(f"jobs/{job_id}/")
        except NotFound:
            raise NotFound(f"There is no job {job_id}.") from None

    def listing(self, path: str, **params: Any) -> Iterator[Document]:
        """Yield every page's results. Only the cursor is taken from `next`, so the token goes nowhere else."""
        params = {"limit": PAGE_SIZE} | params
        while True:
            page = self.get(path, **params)
            if "results" not in page:
                raise self._not_headroom()
            yield from page["results"]
            if not page["next"]:
                return
            params["cursor"] = httpx.URL(page["next"]).params["cursor"]

    def request(self, method: str, path: str, **options: Any) -> Document:
        """Return the server's answer, or raise a `Failure`. A refused job is an answer."""
        try:
            reply = self.client.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Unreachable(f"Cannot reach {self.address}: {_cause(error)}.") from None
        except (httpx.InvalidURL, UnicodeError):
            raise InvalidInput("An argument is too long, or is not valid text.") from None
        self.status = reply.status_code
        document = None
        with suppress(ValueError):
            document = reply.json()
        if reply.is_redirect:
            target = reply.headers.get("Location", "").partition("/api/v1/")[0]
            raise Unreachable(f"{self.address} redirects to {target}. Check HEADROOM_URL.")
        if not isinstance(document, dict):
            raise self._not_headroom()
        with suppress(ValueError):
            self._follow_clock(parsedate_to_datetime(reply.headers.get("Date")))
        installation = reply.headers.get(INSTALLATION, "")
        if document.keys() & ANSWER_KEYS:
            self.installation = installation
            return document
        failure = self._failure(reply.status_code, document.get("errors"))
        if self.installation not in ("", installation) and not isinstance(failure, Unreachable):
            raise Unreachable(
                f"{self.address} answers as another installation of Headroom, as it would from an empty data folder."
            )
        raise failure

    def _follow_clock(self, date: datetime) -> None:
        """Keep the largest of the recent offsets, since a reply's date is cut to whole seconds."""
        skew = date - datetime.now(UTC)
        if self._skew is None or not self._skew - DATE_LAG < skew < self._skew:
            self._skew = skew

    def _not_headroom(self) -> Failure:
        return Unreachable(f"{self.address} answered HTTP {self.status}, but not as Headroom does. Check HEADROOM_URL.")

    def _failure(self, status: int, errors: Any) -> Failure:
        if not isinstance(errors, list) or not all(isinstance(error, dict) and "detail" in error for error in errors):
            return self._not_headroom()
        cause = in_local_zone(" ".join(_sentence(error) for error in errors[:MAX_ERRORS]))
        if status == HTTPStatus.UNAUTHORIZED:
            if "Authorization" not in self.client.headers:
                return Denied(f"{self.address} needs a token. Run `headroom login`, or set HEADROOM_TOKEN.")
            if not from_environment().token:
                return Denied(f"{self.address} no longer accepts your login. Run `headroom login` again.")
            return Denied(f"{self.address} does not accept HEADROOM_TOKEN: it is unknown or revoked.")
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return Unreachable(f"{self.address} answered HTTP {status}. {cause}")
        failure = {403: Denied, 404: NotFound, 409: Failure, 422: Failure}.get(status, InvalidInput)(cause)
        failure.fields = tuple(str(error.get("attr")) for error in errors)
        return failure


def _cause(error: httpx.HTTPError) -> str:
    if "WRONG_VERSION_NUMBER" in str(error):
        return "It does not speak TLS. Try http:// in HEADROOM_URL"
    return re.sub(r"^\[Errno -?\d+] ", "", str(error)).rstrip(".") or type(error).__name__


def _sentence(error: Document) -> str:
    return f"{error['attr']}: {error['detail']}" if error.get("attr") else str(error["detail"])

"""Sends messages through Apprise, which is imported on first use because its many services take memory."""

import re
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.utils.encoding import punycode

from dashboard.notices.messages import Message
from headroom.core.errors import Invalid

TIMEOUT = 20
REDIRECT_ADVICE = "Give the URL that it leads to, which may only differ in using TLS, or one that needs no login."
UNREACHABLE = "The service could not be reached, or did not answer."
NOT_TAKEN = "The service did not take the message. Check the URL’s credentials and recipients."
MAIL_FAILURES = {
    UNREACHABLE: "The mail server of HEADROOM_MAIL_URL could not be reached, or refused its TLS or its login.",
    NOT_TAKEN: "The mail server refused the user’s address, the sender or the message.",
}


def service_of(url: str) -> str:
    """Return the name of the service that a URL is for. The error for a bad URL never quotes it."""
    if any(character.isspace() or not character.isprintable() for character in url):
        raise Invalid("Give one URL, with no spaces in it. Write a space as %20.", attr="url")
    if (service := _load(url)) is None:
        detail = "Apprise does not accept this URL: its service is unknown, or a part such as a token is missing."
        raise Invalid(f"{detail} A plain webhook starts with json:// or jsons://.", attr="url")
    return str(service.service_name)


def send(url: str, message: Message) -> str:
    """Send a message, and return why that failed, or an empty string."""
    service = _load(url)
    return "Apprise no longer accepts its URL." if service is None else _notify(service, message)


def send_mail(address: str, message: Message) -> str:
    """Send a message as plain text through the site's mail server, and return why that failed, or an empty string."""
    try:
        validate_email(address)
        mailbox, _, domain = address.rpartition("@")
        recipient = f"{mailbox}@{punycode(domain)}"
    except (ValidationError, UnicodeError):
        return "The user’s address is not a valid one."
    if (service := _load(f"{settings.MAIL_URL}{'&' if '?' in settings.MAIL_URL else '?'}format=text")) is None:
        return "Apprise does not accept HEADROOM_MAIL_URL. Check its sender and its mode."
    service.targets = [(False, recipient)]  # In the URL, an address could be read as several, or as options.
    failure = _notify(service, message)
    return MAIL_FAILURES.get(failure, failure)


def _notify(service: Any, message: Message) -> str:
    """Return a failure in our own words, since Apprise's may quote the URL."""
    from apprise import Apprise, NotifyFormat, NotifyType

    kind = NotifyType.WARNING if message.warning else NotifyType.INFO
    # Told that it is text, Apprise escapes it for the services that take HTML or Markdown.
    with Apprise(service).notify(message.body, message.title, kind, NotifyFormat.TEXT, timeout=TIMEOUT) as result:
        if result:
            return ""
        if result.timeout_count:
            return f"The service did not answer within {TIMEOUT} seconds."
        log = " ".join(entry.message for entry in result.logs())
    if status := re.search(r"error=([1-5]\d\d)\b", log):
        if status[1].startswith("3"):
            return f"The service answered HTTP {status[1]}, a redirect. {REDIRECT_ADVICE}"
        return f"The service answered HTTP {status[1]}."
    if "connection" in log.lower():
        return UNREACHABLE
    return NOT_TAKEN


def _load(url: str) -> Any:
    from apprise import Apprise, AppriseAsset

    # A redirected POST becomes a GET without the message, and a login page answers that with 200.
    asset = AppriseAsset(app_id="Headroom", app_desc="Headroom", interpret_emojis=False, http_redirects=False)
    try:
        return Apprise.instantiate(url, asset)
    except Exception:  # Each service parses its own URLs, and a traceback could quote this one.
        return None

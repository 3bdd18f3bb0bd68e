"""Puts notices into the words of a message."""

import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from django.conf import settings
from django.urls import reverse

from dashboard.models import Notice, NoticeKind
from headroom.core.web.base_path import absolute_url

MAX_LISTED = 10
"""A message spells out this many notices of each kind."""
LATE = timedelta(minutes=5)
# All of ASCII's punctuation, but for that which no service acts on, and that which is harmless inside a word.
MARKUP = re.compile(r"[!-+:;<>?@\[-^`{-~]|(?<![^\W_])[_=]|[_=](?![^\W_])")
# These occur in Headroom's own sentences, and cannot be part of any markup: "90%", "the node's" and "09:00 UTC".
PROSE = re.compile(r"(?<=\d)%(?=[ ,.])|(?<=[a-z])'(?=s[ ,.])|(?<= \d\d):(?=\d\d UTC)")
FULL_WIDTH = 0xFEE0
TEST_BY_USER = "You asked for this test. Notices about your jobs arrive here."


class Message(NamedTuple):
    title: str
    body: str
    warning: bool = False


def escape(name: str) -> str:
    """Return a name on one line, with full-width characters where a chat could see markup, a link or a mention.

    Services differ in what they escape, and none has an escape for a mention.
    """
    line = " ".join("".join(character if character.isprintable() else " " for character in name).split())
    prose = {found.start() for found in PROSE.finditer(line)}
    return MARKUP.sub(lambda found: found[0] if found.start() in prose else chr(ord(found[0]) + FULL_WIDTH), line)


def digest(notices: Sequence[Notice], now: datetime) -> Message:
    """Return one message for all these notices. Its title may become a header, so it holds nobody's text."""
    by_kind = {kind: found for kind in NoticeKind if (found := [notice for notice in notices if notice.kind == kind])}
    parts = []
    for kind, found in by_kind.items():
        lines = [f"{kind.label}:"] if len(by_kind) > 1 else []
        lines += [_line(notice, now) for notice in found[:MAX_LISTED]]
        lines += [f"And {len(found) - MAX_LISTED:,} more."] if len(found) > MAX_LISTED else []
        parts.append("\n".join(lines))
    counts = ", ".join(f"{kind.label} ({len(found):,})" for kind, found in by_kind.items())
    return Message(f"{_sender()}: {counts}", "\n\n".join(parts), warning=list(by_kind) != [NoticeKind.STARTED])


def as_mail(message: Message, user: str) -> Message:
    """Return a message that says how to get no more of them. Users type their own addresses, so it names its user."""
    where = f"at {absolute_url(reverse('mail'))}" if settings.PUBLIC_URL else "in Headroom, under “Mail about my jobs”."
    return message._replace(body=f"{message.body}\n\nThis is for the user {user}. Turn this mail off {where}")


def test_message() -> Message:
    return Message(f"{_sender()}: Test", "An operator sent this to test that Headroom’s notices arrive here.")


def _line(notice: Notice, now: datetime) -> str:
    late = f" (As of {notice.created_at:%Y-%m-%d %H:%M} UTC.)" if now - notice.created_at > LATE else ""
    link = f" {absolute_url(notice.path)}" if settings.PUBLIC_URL and notice.path else ""
    return notice.text + late + link


def _sender() -> str:
    return "Headroom demo" if settings.DEMO else "Headroom"

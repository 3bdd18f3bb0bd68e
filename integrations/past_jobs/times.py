"""Reads the times in a file of jobs, as people, spreadsheets and sacct spell them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from dateutil import parser
from dateutil.tz import tzoffset

from integrations.imports.contents import DAY_FIRST, MONTH_FIRST, UnreadableFile

MAX_LENGTH = 80
YEARS = range(1990, 2200)
SPREADSHEET_EPOCH = datetime.fromisoformat("1899-12-30")
UNLIKE_DAYS = (datetime.fromisoformat("2000-01-01"), datetime.fromisoformat("2004-03-02"))
"""The library fills a date's gaps from a default, so a whole date reads the same with both of these."""
NO_TIME = {"", "-", "--", "–", "—", "?", "0", "n/a", "#n/a", "na", "nan", "nat", "never", "none", "null", "unknown"}
EXAMPLE = "Write it like 2030-01-31 09:00, or run sacct with SLURM_TIME_FORMAT=standard."
GIVE_ORDER = f"Give the date order, {DAY_FIRST} or {MONTH_FIRST}, or write dates like 2030-01-31."

_NUMERIC_DATE = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_WITHIN_HOUR = re.compile(r"(?<=\d):([0-5]\d)(?::([0-5]\d)(?:[.,]\d+)?)?")
_SIGNED_UTC = re.compile(r"(?:UTC|GMT) ?(?=[+-]\d)")
"""People mean two hours east by UTC+2, and the library two hours west."""


class Abbreviation(tzoffset):
    """A name such as CST stands for several zones, so it only has to agree with the stated one."""


class UnreadableTime(ValueError):
    """Its text follows the time as it was written, to make a sentence."""


class TimeReader:
    """Reads one file's times. Whether the day or the month comes first is the same throughout a file."""

    def __init__(self, zone: ZoneInfo, date_order: str, written: Iterable[tuple[int, str]]) -> None:
        """`written` has the line and the text of each time in the file."""
        self.zone = zone
        self.date_order = date_order or _date_order(written)
        self.used_zone = False
        self.numeric_date = ""
        """This is a time from the file whose day and month are both numbers."""

    def notes(self) -> list[str]:
        notes = [f"Times without a zone are read in {self.zone.key}."] if self.used_zone else []
        if self.numeric_date:
            day = _parse(self.numeric_date, self.date_order == DAY_FIRST)
            notes.append(f"Dates are read {self.date_order}: {self.numeric_date} is on {day.day} {day:%B %Y}.")
        return notes

    def instants(self, text: str) -> list[datetime]:
        """Return what a cell may mean, in UTC: nothing if it has no time, and two times in an hour that repeats."""
        if text.lower() in NO_TIME:
            return []
        moment = self._as_written(text)
        if moment.year not in YEARS:
            raise UnreadableTime(f"is read as in the year {moment.year}. {EXAMPLE}")
        if moment.tzinfo and not isinstance(moment.tzinfo, Abbreviation):
            return [moment.astimezone(UTC)]
        self.used_zone = True
        early = moment.replace(tzinfo=self.zone)
        late = early.replace(fold=1)
        shift = (early.utcoffset() or timedelta()) - (late.utcoffset() or timedelta())
        if shift < timedelta():
            raise UnreadableTime(f"does not exist in {self.zone.key}, whose clocks skip it. Give the file's time zone.")
        meant = [early, late] if shift else [early]
        if moment.tzinfo:
            meant = [each for each in meant if each.tzname() == moment.tzname()]
        if not meant:
            raise UnreadableTime(f"is not a time of {self.zone.key}. Give the file's time zone.")
        return [each.astimezone(UTC) for each in meant]

    def _as_written(self, text: str) -> datetime:
        if re.fullmatch(r"\d{9,10}(?:\.\d+)?|\d{13}", text):
            return datetime.fromtimestamp(int(text.partition(".")[0][:10]), UTC)
        if re.fullmatch(r"\d{5}(?:[.,]\d+)?", text):
            return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        with suppress(ValueError):
            return datetime.fromisoformat(text)
        numeric = _NUMERIC_DATE.search(text[:MAX_LENGTH])
        moment = _parse(text, bool(numeric) and self.date_order == DAY_FIRST)
        if numeric:
            if moment.day != int(numeric[1 if self.date_order == DAY_FIRST else 3]):
                raise UnreadableTime(f"is not a date when read {self.date_order}.")
            self.numeric_date = self.numeric_date or text
        return moment


def _parse(text: str, day_first: bool) -> datetime:
    """Return a time in any spelling. The library is slow, so it is asked only once for each hour."""
    if len(text) > MAX_LENGTH:
        raise UnreadableTime(f"is not a date and time. {EXAMPLE}")
    clock = _WITHIN_HOUR.search(text)
    if clock is None:
        return _parse_hour(text, day_first)
    hour = _parse_hour(f"{text[: clock.start()]}:00:00{text[clock.end() :]}", day_first)
    return hour + timedelta(minutes=int(clock[1]), seconds=int(clock[2] or 0))


@lru_cache(16_384)
def _parse_hour(text: str, day_first: bool) -> datetime:
    text = _SIGNED_UTC.sub("", " ".join(text.split()))
    try:
        first, second = (
            parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone_named) for default in UNLIKE_DAYS
        )
    except (ValueError, ArithmeticError):
        raise UnreadableTime(f"is not a date and time. {EXAMPLE}") from None
    if first.date() != second.date():
        raise UnreadableTime(f"lacks its year, month or day. {EXAMPLE}")
    return first


def _zone_named(name: str | None, offset: int | None) -> tzinfo | None:
    if offset is not None:
        return timezone(timedelta(seconds=offset))
    return Abbreviation(name, 0) if name else None


def _date_order(written: Iterable[tuple[int, str]]) -> str:
    """Return the order that a file's dates show, or raise UnreadableFile if they leave it in doubt."""
    shown: dict[str, tuple[int, str]] = {}
    for line, text in written:
        if found := _NUMERIC_DATE.search(text[:MAX_LENGTH]):
            first = int(found[1])
            second = int(found[3])
            if re.fullmatch(r"[0-3]\d-(?:0\d|1[0-2])-[0-3]\d", found[0]):
                raise UnreadableFile(line, f"{found[0]} is ambiguous: it could begin with its year. {GIVE_ORDER}")
            if first > 12 or second > 12:
                shown.setdefault(DAY_FIRST if first > 12 else MONTH_FIRST, (line, found[0]))
            elif first != second:
                shown.setdefault("", (line, found[0]))
    unsettled = shown.pop("", None)
    if len(shown) > 1:
        (line, text), (other_line, other) = sorted(shown.values(), reverse=True)
        raise UnreadableFile(line, f"{text} and {other} on line {other_line} have day and month in different orders.")
    if unsettled and not shown:
        raise UnreadableFile(
            unsettled[0],
            f"{unsettled[1]} is ambiguous: it could have its day or its month first, and no other date settles that."
            f" {GIVE_ORDER}",
        )
    return next(iter(shown), DAY_FIRST)

"""Provides the pieces of plain English that the sentences about rules, jobs and nodes share."""

from collections.abc import Iterable
from datetime import UTC, datetime
from fractions import Fraction

from headroom.common.units import GPU, SIZES, noun, title
from policies.rules.rule import Rule


def listing(words: Iterable[str], joint: str = "and", most: int = 8) -> str:
    words = list(words)
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} {joint} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"


def span(seconds: int) -> str:
    """Return the exact span, such as "1 day 2 hours"."""
    parts = []
    for size, name in ((86400, "day"), (3600, "hour"), (60, "minute"), (1, "second")):
        count, seconds = divmod(seconds, size)
        parts += [counted(count, name)] if count else []
    return " ".join(parts) or "0 seconds"


def about_hours(hours: float) -> str:
    """Return a rounded span, such as "40 minutes", "2.5 hours" or "1,200 hours"."""
    if hours < 1:
        return counted(round(hours * 60), "minute")
    return counted(round(hours), "hour") if hours >= 10 or round(hours, 1) % 1 == 0 else f"{hours:.1f} hours"


def utc(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M} UTC"


def number(value: Fraction) -> str:
    """Return the number as it was typed, so that 3.9999999 is not 4. One converted from another unit is rounded."""
    return f"{float(value):,.{15 if round(value, 9) == value else 6}g}"


def resource_words(resource: str) -> str:
    """Return "RAM" or "GPUs", as in "the node's GPUs"."""
    return title(resource) if resource in SIZES else noun(resource)


def node_share(percent: Fraction, resource: str) -> str:
    return f"{number(percent)}% of its share of the node's {resource_words(resource)}"


def chain_sentences(rules: Iterable[Rule]) -> list[str]:
    """Return the sentences of rules from several policies, each with its policy's name."""
    return [rule.sentence()[:-1] + (f" ({rule.policy})." if rule.policy else ".") for rule in rules]


def stranded_cause(short: tuple[str, ...]) -> str:
    return f"too little {listing(map(title, short))} left" if short else f"the rules allow no job for this {title(GPU)}"

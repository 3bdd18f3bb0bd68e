"""Reads amounts as inventories write them: `1.024,5`, `32 cores`, `8 x 32 GiB DDR4` or `4x A100`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from unicodedata import normalize

from headroom.common import units

MAX_LENGTH = 100
NOTHING = {"", "-", "--", "–", "—", "n/a", "na", "n.a.", "#n/a", "?", "unknown", "tbd", "null"}
"""These say nothing of an amount, which is not the same as zero."""
ZERO = {"none", "no"}
NOUNS = {
    units.CPU: ("c", "core", "cores", "cpu", "cpus", "vcpu", "vcpus"),
    units.GPU: ("x", "card", "cards", "gpu", "gpus"),
}

_AMOUNT = re.compile(r"([.,]?\d(?:[\d.,'’\s]*\d)?)\.?\s*([A-Za-z]*)")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,'’\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")
_DECIMALS = re.compile(r"([.,])(?:\d\d?|\d{4,})$")
_MEDIUM = re.compile(r"(?:\s+\(?(?:ram|ecc|(?:lp)?ddr\d[\w-]*|r?dimms?|ssds?|hdds?|nvme|sata|sas)\)?)+$", re.I)
_MULTIPLE = re.compile(r"(\d{1,2})\s*[x×*]\s*(\S.*)", re.I)
_COUNT_AND_MODEL = [
    re.compile(pattern)
    for pattern in (
        r"(?:gres/)?(?:gpu:)?(?:(?P<model>[A-Za-z][\w .-]*):)? ?(?P<count>\d{1,2})(?:\(S:[\d,-]+\))?",
        r"(?P<count>\d{1,2})(?: ?[x×*] ?|X ?| X )(?P<model>\w.*)",
        r"(?P<model>\w.*?)(?: ?[×*]| [xX]|(?<=\d)x) ?(?P<count>\d{1,2})",
        r"(?P<model>\w.*?) ?\([x×]?(?P<count>\d{1,2})[x×]?\)",
        r"(?P<model>\w.*?) (?P<count>\d{1,2})[x×]",
        r"(?P<count>\d{1,2})(?: GPUs?| cards?)? \((?P<model>\w[^()]*)\)",
        r"(?P<count>\d{1,2}) (?P<model>[A-Za-z].*|\d{4}.*)",
    )
]
_MODEL = re.compile(r"(?![\d.]+ ?[GM]i?B$|[GM]i?B\b|(?:or|to|of)\b).*(?:[A-Za-z]|\d{3})", re.I)
_SEVERAL_MODELS = re.compile(r"\s*(?:[+;&\n]|,(?! ?\d+ ?Gi?B$)|\s/\s|\band\b)\s*")
_SECOND_COUNT = re.compile(r"(?:^|[\s/(])(?:\d{1,2} ?[x×*](?![a-z]{2})|[x×*] ?\d{1,2}\b)")


class NumberCell(str):
    """A cell that a workbook stores as a number, so that its point is surely a decimal point."""


@dataclass(frozen=True)
class GpuCell:
    count: str
    models: tuple[str, ...] = ()


def has_decimal_point(amounts: Iterable[str], separator: str) -> bool:
    """Return whether a table with these amounts surely writes decimals with a point.

    Semicolons or a decimal comma mark a country that groups thousands with a point.
    """
    numbers = (match[1] for cell in amounts if not isinstance(cell, NumberCell) and (match := _AMOUNT.match(cell)))
    marks = {match[1] for number in numbers if (match := _DECIMALS.search(number))}
    return separator != ";" and "," not in marks and (separator == "," or "." in marks)


def read_amount(resource: str, cell: str, *, unit: str = "", decimal_point: bool = True) -> str:
    """Return the amount as `headroom.common.units` reads it, or the cell itself for that module to refuse.

    `unit` is that of a bare number, and `decimal_point` says that 1.024 is known to be a decimal. Raises AmountError
    for an amount that can be read in two ways.
    """
    if len(cell) > MAX_LENGTH:
        return cell
    if cell.lower() in ZERO:
        return "0"
    text = _MEDIUM.sub("", cell) if resource in units.SIZES else cell
    if resource != units.GPU and (multiple := _MULTIPLE.fullmatch(text)):
        return _product(resource, cell, int(multiple[1]), multiple[2], unit=unit, decimal_point=decimal_point)
    match = _AMOUNT.fullmatch(text)
    if match is None:
        return cell
    own_unit = "" if match[2].lower() in NOUNS.get(resource, ()) else match[2] or unit
    return f"{_plain_number(match[1], cell, decimal_point)} {own_unit}".strip()


def _product(resource: str, cell: str, count: int, each: str, *, unit: str, decimal_point: bool) -> str:
    """Multiply out memory modules, or sockets with their cores. Several disks may mirror each other."""
    if resource == units.DISK and count > 1:
        raise units.AmountError(
            f"{cell!r} is ambiguous, since disks may be mirrored. Write the space that jobs can use."
        )
    if resource == units.CPU and not re.fullmatch(r"\d{1,3}(?:[ -]?(?:c|cores?))?", each, re.I):
        raise units.AmountError(f"{cell!r} does not give the number of cores. Add a column “cores”.")
    number, _, suffix = read_amount(resource, each.replace("-", " "), unit=unit, decimal_point=decimal_point).partition(
        " "
    )
    return f"{units.plain(count * units.parse_number(number))} {suffix}".strip()


def _plain_number(number: str, cell: str, decimal_point: bool) -> str:
    """Return the number with a decimal point and no thousands separator."""
    number = normalize("NFKC", number)  # East Asian keyboards type digits in full width.
    grouped = _GROUPED.fullmatch(number)
    if grouped is None:
        return number.replace(",", ".")
    mark = grouped[1]
    if mark not in ",." or grouped[2] or number.count(mark) > 1:
        return number.replace(mark, "").replace(",", ".")
    if mark == "," or not (decimal_point or isinstance(cell, NumberCell)):
        decimal = number.replace(",", ".")
        decimal = decimal[:-1] if decimal.endswith("0") else f"{decimal}0"
        raise units.AmountError(f"{cell!r} is ambiguous. Write {number.replace(mark, '')}, or else {decimal}.")
    return number


def read_cards(cell: str, *, decimal_point: bool = True) -> GpuCell:
    """Return the number of cards, with the models that the cell names. Raises AmountError if it gives no number."""
    number = _AMOUNT.fullmatch(cell[:MAX_LENGTH])
    plain = number and number[2].lower() in ("", *NOUNS[units.GPU])
    if plain or len(cell) > MAX_LENGTH or cell.lower() in ZERO or re.fullmatch(r"[-+\d.eE]+", cell):
        return GpuCell(read_amount(units.GPU, cell, decimal_point=decimal_point))
    if cell == "(null)":  # Slurm prints this for a node without cards.
        return GpuCell("0")
    groups = [_count_and_model(" ".join(part.split())) for part in _SEVERAL_MODELS.split(cell)]
    found = [group for group in groups if group]
    if len(found) < len(groups):
        raise units.AmountError(f"{cell!r} does not say how many cards there are. Write it like 4, or 4x A100.")
    models = tuple(dict.fromkeys(model for count, model in found if count and model))
    return GpuCell(str(sum(count for count, _ in found)), models)


def _count_and_model(text: str) -> tuple[int, str] | None:
    for pattern in _COUNT_AND_MODEL:
        if match := pattern.fullmatch(text):
            model = re.sub(r"(?:^| )(?:GPUs?|cards?)$|(?<=\d00)s$", "", match["model"] or "", flags=re.ASCII)
            if not model or (_MODEL.match(model) and not _SECOND_COUNT.search(model)):
                return int(match["count"]), model
    return None


def looks_like_amount(resource: str, cell: str) -> bool:
    """Return whether a cell holds an amount, as against words such as the model of a processor."""
    if cell.lower() in ZERO:
        return False
    try:
        if resource == units.GPU:
            return units.parse_number(read_cards(cell).count) < 100
        units.parse_exact(resource, read_amount(resource, cell))
    except units.AmountError:
        return bool(_GROUPED.fullmatch(cell))
    return True

"""Reads a table in text: CSV with any usual separator, or the markup of Markdown, Confluence or MediaWiki."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from integrations.imports.contents import UnreadableFile
from integrations.sheets import wiki
from integrations.sheets.rows import (
    MAX_CELLS,
    MAX_LINES,
    MAX_TITLE_LINES,
    NODE_HEADER,
    TOO_MANY_CELLS,
    TOO_MANY_LINES,
    HeaderRule,
    Sheet,
    SheetRow,
    is_empty,
)

SEPARATORS = ",;\t|"
MAX_LINE = 65_536
MAX_HEADER_LINES = 8
"""A quoted header may hold line breaks."""
ADVICE = " Separate the columns with commas, semicolons or tabs."


def read(text: str) -> Sheet:
    """Return a table of nodes."""
    return wiki.read(_lines(text)) or read_delimited(text, NODE_HEADER)


def read_delimited(text: str, header: HeaderRule) -> Sheet:
    lines = _lines(text)
    titles = enumerate(lines[:MAX_TITLE_LINES], 1)
    written = [number for number, line in titles if not is_empty(re.split(r'[,;|"\s]+', line))]
    headers = list(_possible_headers(lines, header))
    if not headers:
        raise UnreadableFile(written[0] if written else 1, header.missing + ADVICE)
    _, start, _, _, separator = min(headers)
    return Sheet(list(_rows(lines, separator, start)), [number for number in written if number < start], separator)


def _lines(text: str) -> list[str]:
    lines = []
    for number, line in enumerate(io.StringIO(text), 1):
        if len(line) > MAX_LINE:
            raise UnreadableFile(number, f"A line holds at most {MAX_LINE:,} characters.")
        if number > MAX_LINES:
            raise UnreadableFile(number, TOO_MANY_LINES)
        lines.append(line)
    if sum(map(text.count, SEPARATORS)) > 2 * MAX_CELLS:
        raise UnreadableFile(1, TOO_MANY_CELLS)
    return lines


def _possible_headers(lines: Sequence[str], header: HeaderRule) -> Iterator[tuple[int, int, int, int, str]]:
    """Yield each reading of a line as the header. The best sorts first: by rank, line, most cells and separator."""
    for index in range(min(len(lines), MAX_TITLE_LINES)):
        for order, separator in enumerate(SEPARATORS):
            try:
                cells = next(
                    csv.reader(lines[index : index + MAX_HEADER_LINES], delimiter=separator, skipinitialspace=True)
                )
            except csv.Error:
                continue
            if (rank := header.rank([cell.strip() for cell in cells])) is not None:
                yield rank, index + 1, -len(cells), order, separator


def _rows(lines: Sequence[str], separator: str, start: int) -> Iterator[SheetRow]:
    reader = csv.reader(lines[start - 1 :], delimiter=separator, skipinitialspace=True)
    line = start
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            # The reader takes the rest of the file for one cell when a quote is left open.
            if any(separator in cell.partition("\n")[2] for cell in cells):
                raise csv.Error
            if not is_empty(cells):
                yield SheetRow(line, cells)
            line = start + reader.line_num
    except csv.Error:
        raise UnreadableFile(line, "A quote opens here and is not closed.") from None

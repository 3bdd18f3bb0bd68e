"""Reads tables in the markup of Markdown, Confluence and MediaWiki, with the rest of their page around them."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from integrations.imports.contents import UnreadableFile
from integrations.sheets.rows import MAX_CELLS, MAX_TITLE_LINES, TOO_MANY_CELLS, Sheet, SheetRow, header_rank, is_empty

MAX_MARKED_UP = 1000
"""A longer cell is left as it is. No label may be that long."""

_LINKS = re.compile(
    r"""\[\[ (?:[^\[\]|]*\|)? ([^\[\]|]*) \]\]     # [[page|text]]
      | \[ ([^\[\]]*) \] \([^()]*\)                # [text](address)
      | \[ ([^\[\]|]*) \|[^\[\]]* \]               # [text|address]
      | \[ https?://[^\s\[\]]+ [ ] ([^\[\]]*) \]   # [address text]
    """,
    re.VERBOSE,
)
_EMPHASIS = re.compile(r"(?<![\w\\])(\*{1,3}|_{1,2}|`|'{2,5})(?=\S)([^*`']*?\S)\1(?!\w)|\{\{([^{}]*)\}\}")
_TAGS = re.compile(r"</?(?:b|i|em|strong|code|tt|span|small|nowiki)\b[^<>]*>|\{color[^{}]*\}", re.I)
_STRUCK = re.compile(r"~~|<(?:s|del|strike)>", re.I)
_BAR_CELL = re.compile(r"((?:\\.|\[[^\[\]]{0,300}\]|[^|])*+)(?:\||$)")
_ATTRIBUTES = re.compile(r"""((?:\s*[a-z-]+\s*=\s*(?:"[^"]*"|'[^']*'|[^\s|"']+);?)++)\s*\|""")


@dataclass(frozen=True)
class WikiCell:
    text: str
    rows: int = 1
    columns: int = 1


def read(lines: Sequence[str]) -> Sheet | None:
    """Return the page's table, from its header on, or None if the text holds no such table."""
    stripped = [line.strip() for line in lines]
    opening = stripped[:MAX_TITLE_LINES]
    outside: list[int] = []
    if any(line.startswith("{|") for line in opening):
        rows = _spread(_mediawiki_rows(stripped, outside))
    elif any(line.startswith("|") or re.match(r":?--+:? ?\|", line) for line in opening):
        rows = _bar_rows(stripped, outside)
    else:
        return None
    found = [row for row in rows if not is_empty(row.cells)]
    ranks = [(header_rank(row.cells), index) for index, row in enumerate(found[:MAX_TITLE_LINES])]
    headers = [(rank, index) for rank, index in ranks if rank is not None]
    if not headers:
        return None
    _, start = min(headers)
    return Sheet(found[start:], outside + [row.line for row in found[:start]], "|")


def _row(line: int, cells: Sequence[str]) -> SheetRow:
    struck = any(_STRUCK.search(cell) for cell in cells)
    error = "Some of this row is struck out. Delete what no longer holds." if struck else ""
    return SheetRow(line, [_without_markup(cell.strip()) for cell in cells], error)


def _without_markup(cell: str) -> str:
    if len(cell) > MAX_MARKED_UP or cell.isalnum():
        return cell
    text = _LINKS.sub(lambda link: "".join(filter(None, link.groups())), _TAGS.sub("", cell))
    for _ in range(2):  # Markup may be nested, as in bold code.
        text = _EMPHASIS.sub(lambda marked: marked[2] or marked[3], text)
    text = re.sub(r"<br ?/?>|\\\\", "\n", text)
    return html.unescape(re.sub(r"\\([^\w\s]|_)", r"\1", text)).strip()


def _bar_rows(lines: Sequence[str], outside: list[int]) -> Iterator[SheetRow]:
    """Yield the rows of Markdown or Confluence, whose headers have double bars. Other lines go into `outside`."""
    for number, line in enumerate(lines, 1):
        if "|" not in line:
            if not is_empty([line]):
                outside.append(number)
            continue
        if line.startswith("||") and "|" not in line.replace("||", ""):
            line = line.replace("||", "|")
        yield _row(number, [cell[1] for cell in _BAR_CELL.finditer(line.removeprefix("|")) if cell[0]])


def _mediawiki_rows(lines: Sequence[str], outside: list[int]) -> Iterator[tuple[int, list[WikiCell]]]:
    """Yield each row with the line of its first cell. Lines outside the tables go into `outside`."""
    inside = False
    start = 0
    cells: list[WikiCell] = []
    for number, line in enumerate([*lines, "|}"], 1):
        if line.startswith(("{|", "|-", "|}")):
            if inside and line.startswith("{|"):
                raise UnreadableFile(number, "A table inside a table cannot be read.")
            inside = not line.startswith("|}")
            if cells:
                yield start, cells
            cells = []
        elif inside and line.startswith(("|", "!")) and not line.startswith("|+"):
            start = start if cells else number
            cells += map(_mediawiki_cell, re.split(r"!!|\|\|" if line[0] == "!" else r"\|\|", line[1:]))
        elif line and cells and len(cells[-1].text) <= MAX_MARKED_UP:
            cells[-1] = replace(cells[-1], text=f"{cells[-1].text}\n{line}")
        elif line:
            outside.append(number)


def _mediawiki_cell(source: str) -> WikiCell:
    attributes = _ATTRIBUTES.match(source)
    if attributes is None:
        return WikiCell(source)
    spans = {key: max(1, int(count)) for key, count in re.findall(r"(row|col)span\W+(\d{1,3})", attributes[1])}
    return WikiCell(source[attributes.end() :], spans.get("row", 1), spans.get("col", 1))


def _spread(rows: Iterator[tuple[int, list[WikiCell]]]) -> Iterator[SheetRow]:
    """Repeat a cell in each row that it spans, and leave the further columns that it spans empty."""
    spanning: dict[int, tuple[str, int]] = {}
    count = 0
    for line, cells in rows:
        placed = {column: text for column, (text, _) in spanning.items()}
        spanning = {column: (text, left - 1) for column, (text, left) in spanning.items() if left > 1}
        column = 0
        for cell in cells:
            for text in [cell.text] + [""] * (cell.columns - 1):
                while column in placed:
                    column += 1
                placed[column] = text
                if cell.rows > 1:
                    spanning[column] = text, cell.rows - 1
            if count + len(placed) > MAX_CELLS:
                raise UnreadableFile(line, TOO_MANY_CELLS)
        count += max(placed) + 1
        yield _row(line, [placed.get(column, "") for column in range(max(placed) + 1)])

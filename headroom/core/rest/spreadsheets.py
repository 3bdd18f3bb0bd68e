"""Writes CSV in which no cell can become a formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from django.http import HttpResponse
from django.utils.http import content_disposition_header

FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def cell(text: str) -> str:
    """Return the text, with an apostrophe in front if a spreadsheet would evaluate it."""
    if text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(FORMULA_STARTS):
        return f"'{text}"
    return text


def csv_response(rows: Iterable[Mapping[str, Any]], *, columns: Sequence[str], filename: str) -> HttpResponse:
    """Return a download with a header row. `None` is an empty cell."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(cell, columns))
    for row in rows:
        values = map(row.__getitem__, columns)
        writer.writerow([cell(value) if isinstance(value, str) else value for value in values])
    disposition = content_disposition_header(True, filename)
    return HttpResponse(text.getvalue(), "text/csv; charset=utf-8", headers={"Content-Disposition": disposition})

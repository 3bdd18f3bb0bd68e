"""Writes CSV in which no cell can become a formula."""

import csv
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
    headers = {"Content-Disposition": content_disposition_header(True, filename)}
    response = HttpResponse(content_type="text/csv; charset=utf-8", charset="utf-8", headers=headers)
    writer = csv.writer(response)
    writer.writerow(map(cell, columns))
    for row in rows:
        values = map(row.__getitem__, columns)
        writer.writerow([cell(value) if isinstance(value, str) else value for value in values])
    return response

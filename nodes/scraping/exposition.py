"""Picks a few metrics out of a page in Prometheus's text format."""

import re
from collections import defaultdict
from collections.abc import Mapping

from prometheus_client.parser import text_string_to_metric_families

from headroom.common.samples import CollectionError
from headroom.core.caches import cache_short_texts

MEDIA_TYPE = "text/plain; version=0.0.4"
MAX_VALUE = 10**18
"""No real size or count of seconds is larger than this, but DCGM's markers for "no value" are."""
MAX_SERIES = 50_000
MAX_LABEL_CHARACTERS = 4000

Series = list[tuple[Mapping[str, str], float | None]]


def line_pattern(names: str) -> re.Pattern[bytes]:
    """Return a pattern for the lines of these metrics. Parsing only those is several times cheaper than the page."""
    return re.compile(rb"\n(%b)(?=[{ \t])([^\n]*)" % names.encode())


def read(page: bytes, wanted: re.Pattern[bytes]) -> dict[str, Series]:
    """Return each metric's series, as labels and a value. A value that cannot be a measurement is `None`."""
    if not page.strip():
        raise CollectionError("The page is empty.")
    if page.lstrip().startswith(b"<"):
        raise CollectionError("The reply is HTML, not metrics. The URL usually ends in /metrics.")
    if not page.rstrip(b" \t").endswith(b"\n"):
        raise CollectionError("The page is cut off in the middle of a line, or is not in Prometheus's text format.")
    metrics = defaultdict(list)
    for count, line in enumerate(wanted.finditer(b"\n" + page)):
        if count == MAX_SERIES:
            raise CollectionError(f"The page has over {MAX_SERIES:,} series of the metrics that are read.")
        name = line[1].decode()
        labels, brace, rest = line[2].rpartition(b"}")
        if len(labels) > MAX_LABEL_CHARACTERS:
            raise CollectionError(f"The labels of a series are over {MAX_LABEL_CHARACTERS:,} characters long.")
        try:
            value = float(rest.split()[0])
            metrics[name].append((_labels(labels + brace), value if 0 <= value <= MAX_VALUE else None))
        except (ValueError, IndexError):
            raise CollectionError(f"A line of {name[:60]} is not in Prometheus's text format.") from None
    return metrics


@cache_short_texts(16384)
def _labels(written: bytes) -> Mapping[str, str]:
    """Parse a series' labels. Most lines are per CPU, and have the same labels on every node and in every round."""
    (family,) = text_string_to_metric_families(f"m{written.decode(errors='replace')} 0\n")
    return family.samples[0].labels


def first_value(metrics: Mapping[str, Series], name: str) -> float | None:
    return next((value for _, value in metrics.get(name, ())), None)

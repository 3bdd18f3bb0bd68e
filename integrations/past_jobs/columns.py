"""Works out what the headers of a table of jobs mean."""

import re
from collections.abc import Sequence

from headroom.common import units
from integrations.imports.contents import UnreadableFile
from integrations.sheets.columns import Column

SACCT_COMMAND = (
    "sacct -P -a -D -S now-90days -o"
    " JobID,User,Account,Partition,QOS,State,Submit,Start,End,Elapsed,Timelimit,AllocTRES,ReqTRES,NodeList,JobName"
)
NO_HEADER = (
    "There is no header row. A sheet needs the columns id, user, submitted, started, ended and cpu."
    " Run sacct with -P and without --noheader."
)
TIMES = ("submitted", "started", "ended")
SACCT_CPUS = ("alloctres", "alloccpus", "ncpus", "reqtres", "reqcpus")

_WHEN = "(?:at|on|time|date|datetime|timestamp)?(?:utc)?"
_HEADERS = {
    "id": ("id|jobid", "job(?:no|nr|number)|jobidraw", "job|no|nr|number"),
    "user": ("user", "username|login|owner|userid|submittedby"),
    "submitted": (f"(?:submit|submitted|submission){_WHEN}", f"(?:queued|created){_WHEN}"),
    "started": (f"(?:start|started){_WHEN}", f"(?:begin|began){_WHEN}"),
    "ended": (f"(?:end|ended){_WHEN}", f"(?:finish|finished|completed|completion|stop|stopped){_WHEN}"),
    "group": ("group", "account|project|team"),
    "node": ("node|nodelist", "nodename|host|hostname|server|machine"),
    "duration": ("(?:duration|timelimit)(?:in)?(?P<unit>s|secs?|seconds|mins?|minutes|h|hrs?|hours|d|days)?",),
    "name": ("name|jobname",),
}
"""These match the headers of each role, without spaces or punctuation. Of two columns, the earlier pattern wins."""
_PATTERNS = [(role, rank, re.compile(words)) for role, ranked in _HEADERS.items() for rank, words in enumerate(ranked)]


def letters(header: str) -> str:
    return re.sub(r"[\W_]", "", header[:100].lower())


def read_column(header: str) -> Column:
    key = letters(header)
    for role, rank, pattern in _PATTERNS:
        if found := pattern.fullmatch(key):
            return Column(header, role, rank, "utc" if key.endswith("utc") else found.groupdict().get("unit") or "")
    column = Column.read(re.sub("(?i)requested|allocated", "", header).strip(" _-"))
    return Column(header, column.role, column.rank, column.unit) if column.is_amount else Column(header)


def header_rank(cells: Sequence[str]) -> int | None:
    """Return how well a row serves as the header, where 0 is best, or None if it names too few of a job's fields."""
    roles = {read_column(cell).role for cell in cells[:200]}
    missing = len({"id", "user", *TIMES, units.CPU} - roles)
    return missing if missing <= 4 else None


def is_sacct(header: Sequence[str]) -> bool:
    """Return whether a header is sacct's. A sheet may have a JobID too, but its own words for the rest."""
    names = set(map(letters, header))
    has_own_words = not names.isdisjoint({"cpu", "cpus", "cores", "submitted", "submittime", "started", "starttime"})
    is_spelled_so = "JobID" in header and not names.isdisjoint({"jobname", "elapsed", "state"})
    has_cpus = not names.isdisjoint({"jobid", "jobidraw"}) and not names.isdisjoint(SACCT_CPUS)
    return (is_spelled_so or has_cpus) and not has_own_words


def sheet_columns(line: int, header: Sequence[str]) -> dict[str, tuple[int, Column]]:
    """Return the position and the column of each role, or raise UnreadableFile if one is missing or given twice."""
    chosen: dict[str, tuple[int, Column]] = {}
    for position, column in sorted(enumerate(map(read_column, header)), key=lambda pair: pair[1].rank):
        _, first = chosen.setdefault(column.role, (position, column))
        if column.role and first is not column and first.rank == column.rank:
            both = f"{first.key[:60]!r} and {column.key[:60]!r}"
            raise UnreadableFile(line, f"Columns {both} could both be {column.role}. Rename or delete one.")
    chosen.pop("", None)
    if missing := [role for role in ("id", "user", *TIMES, units.CPU) if role not in chosen]:
        needed = "A sheet needs id, user, submitted, started, ended and cpu."
        raise UnreadableFile(line, f"There is no column {' or '.join(missing)}. {needed}")
    return chosen

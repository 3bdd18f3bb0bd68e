"""Defines `headroom nodes` and `headroom import`."""

import click

from headroom.client import wording
from headroom.client.api import Api, Document
from headroom.client.failures import InvalidInput
from headroom.client.flags import json_option
from headroom.client.terminal import show, show_json, show_reply

IMPORT_TIMEOUT = 300
MAX_BYTES = 64 * 2**20
MAX_NAMES = 20


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@json_option
def nodes(names: tuple[str, ...], as_json: bool) -> None:
    """List the nodes, with what is available on each."""
    api = Api(anonymous=True)
    found = [api.node(name) for name in names] or list(api.listing("nodes/"))
    if as_json:
        show_json(found)
    else:
        show(*wording.node_table(found) if found else ["There are no nodes yet."])


@click.command("import")
@click.argument("kind")
@click.argument("file")
@click.option("--dry-run", is_flag=True, help="Say what would change, and save nothing.")
@click.option("--node", metavar="NAME", help="For ocean and boinc: the one node that the file is about.")
@click.option("--time-zone", metavar="ZONE", help="For jobs: the zone of times that have none. By default the site's.")
@click.option("--date-order", type=click.Choice(["day-first", "month-first"]), help="For jobs: how to read 03/04/2030.")
@click.option("--cluster", metavar="NAME", help="For jobs: where they ran.")
@json_option
def import_file(kind: str, file: str, dry_run: bool, as_json: bool, **options: str | None) -> None:
    """Import nodes, policies or past jobs from a file. A fault in it changes nothing.

    KIND is nodes (CSV, .xlsx or a wiki's table), jobs (sacct -P, CSV or .xlsx), ocean, boinc or
    kubernetes (JSON or YAML). FILE may be - for the standard input.
    """
    api = Api(timeout=IMPORT_TIMEOUT)
    if not (kind.isascii() and kind.isalnum()):
        raise InvalidInput(f"{kind[:40]!r} is not a kind of import. Write the kind first, then the file.")
    params = ({"dry_run": "1"} if dry_run else {}) | {name: value for name, value in options.items() if value}
    reply = api.post(f"import/{kind.lower()}/", content=_read(file), params=params)
    lines = [
        _changes(reply, section) for section in (["jobs"] if "jobs" in reply["changes"] else ["nodes", "policies"])
    ]
    lines += [f"Note: {note}" for note in reply["notes"]]
    show_reply(reply, [*lines, "This was a dry run: nothing was saved."] if dry_run else lines, as_json=as_json)


def _read(file: str) -> bytes:
    try:
        with click.open_file(file, "rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"{file} is larger than the limit of {MAX_BYTES // 2**20} MiB.")
    return data


def _changes(reply: Document, section: str) -> str:
    counts = ", ".join(f"{count:,} {how}" for how, count in reply["changes"][section].items() if count)
    names = [document["name"] for document in reply.get(section, ())]
    listed = ", ".join(names[:MAX_NAMES]) + (", ..." if len(names) > MAX_NAMES else "")
    return f"{section.capitalize()}: {counts or 'none'}{f' ({listed})' if listed else ''}."

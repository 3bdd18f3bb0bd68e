"""Defines `headroom limits`."""

import click

from headroom.client import wording
from headroom.client.api import Api, Document
from headroom.client.flags import json_option
from headroom.client.terminal import show, show_json, table
from headroom.common import units
from headroom.common.units import DOWN, SIZES, UP, Rounding

MAX_APPS = 12


@click.command()
@click.argument("names", metavar="[NODE]...", nargs=-1)
@click.option("--app", metavar="A", help="For jobs of this app. In Slurm, that is PARTITION/QOS.")
@click.option("--tier", metavar="T", help="prod (the default), mid or batch.")
@json_option
def limits(names: tuple[str, ...], app: str | None, tier: str | None, as_json: bool) -> None:
    """Show what one job of yours may ask for, on each kind of node."""
    api = Api(anonymous=True)
    query = {"app": app or "", "tier": (tier or "").lower()}
    kinds = [kind for name in names or [""] for kind in api.get("limits/", node=name, **query)["results"]]
    if as_json:
        show_json(kinds)
    elif kinds:
        in_full = names or len(kinds) == 1
        rules = [line for kind in kinds for line in _rules(kind)] if in_full else _common_rules(kinds)
        show("One job may ask for:", *_table(kinds), *rules, *_apps(kinds))
    else:
        show("There are no nodes yet.")


def _table(kinds: list[Document]) -> list[str]:
    resources = wording.resources_in(kinds, "resources")
    pairs = list(dict.fromkeys((ratio["resource"], ratio["per"]) for kind in kinds for ratio in kind["ratios"]))
    nodes_with: dict[tuple[str, ...], list[str]] = {}
    for kind in kinds:
        ratios = {(ratio["resource"], ratio["per"]): _ratio(ratio) for ratio in kind["ratios"]}
        figures = (
            *(_range(name, kind["resources"].get(name)) for name in resources),
            *(ratios.get(pair, "") for pair in pairs),
            wording.rough_span(kind["max_duration"]) if kind["max_duration"] else "",
            " ".join(_notes(kind)),
        )
        nodes_with.setdefault(figures, []).extend(kind["nodes"])
    rows = [(_names(nodes), *figures) for figures, nodes in nodes_with.items()]
    per = (f"{wording.headings([resource])[0]} PER {per.upper()}" for resource, per in pairs)
    return table(("NODES", *wording.headings(resources), *per, "TIME", "NOTES"), rows)


def _names(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more"


def _range(resource: str, limit: Document | None) -> str:
    if limit is None or limit["max"] is None:
        return ""
    least, most = (units.parse(resource, limit[end], measured=True) for end in ("min", "max"))
    if least == most:
        return units.figure(resource, most, units.EXACT)
    digits = 1 if resource in SIZES and limit["max"] > 10 else 3
    start = f"{units.figure(resource, least, UP)} to" if least > 1 else "up to"
    return f"{start} {units.decimals(resource, most, digits, DOWN)}"


def _ratio(ratio: Document) -> str:
    def figure(end: str, rounding: Rounding) -> str:
        return units.figure(units.RAM, round(ratio[end] * units.GIB), rounding)

    if ratio["min"] == ratio["max"]:
        return figure("max", units.NEAREST)
    if ratio["max"] is None:
        return f"at least {figure('min', UP)}"
    start = f"{figure('min', UP)} to" if ratio["min"] else "up to"
    return f"{start} {figure('max', DOWN)}"


def _notes(kind: Document) -> list[str]:
    is_allowed = any(limit["max"] is not None for limit in kind["resources"].values())
    notes = {
        "No job is allowed.": not is_allowed,
        "Only SKUs.": is_allowed and kind["only_sizes"] is not None,
        "Mirrored.": kind["mirrored"],
    }
    return [note for note, applies in notes.items() if applies]


def _rules(kind: Document) -> list[str]:
    uses = {cap["sentence"]: _use(cap) for cap in kind["caps"] if cap["used"] and "node" not in cap["per"]}
    lines = []
    for policy in kind["policies"]:
        title = f"Policy {policy['name']}" + (", which only warns" if policy["mode"] == "warn" else "")
        lines += ["", f"{title}, on {_names(kind['nodes'])}:"] if policy["sentences"] else []
        lines += [f"  - {sentence}{uses.get(sentence, '')}" for sentence in policy["sentences"]]
    return lines


def _common_rules(kinds: list[Document]) -> list[str]:
    """Return the sentences that hold on every kind of node, since all of them together would bury the table."""
    first, *others = (
        [sentence for policy in kind["policies"] if policy["mode"] != "warn" for sentence in policy["sentences"]]
        for kind in kinds
    )
    common = [f"  - {sentence}" for sentence in dict.fromkeys(first) if all(sentence in other for other in others)]
    hint = f"For all the rules on a node, name it: headroom limits {kinds[0]['node']}"
    return [*(["", "On every node:", *common] if common else []), "", hint]


def _apps(kinds: list[Document]) -> list[str]:
    apps = sorted({app for kind in kinds for app in kind["apps"]})
    listed = ", ".join(apps[:MAX_APPS]) + (", ..." if len(apps) > MAX_APPS else "")
    return ["", f"Other rules apply with --app: {listed}"] if apps else []


def _use(cap: Document) -> str:
    if "model" in cap or cap["per"] == "group":  # One sentence stands for several of these.
        return ""
    return f" In use: {round(cap['used'], 3):g} of {round(cap['limit'], 3):g}."

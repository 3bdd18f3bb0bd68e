"""Words the API's replies as lines for people."""

from collections import Counter
from datetime import datetime
from itertools import pairwise

from headroom.client.api import Document
from headroom.client.flags import SECONDS, flags_of, span_parts
from headroom.client.terminal import table
from headroom.client.times import in_local_zone
from headroom.common import units
from headroom.common.cards import CardType
from headroom.common.slurm import directives


def amounts(bare: Document) -> str:
    return units.describe_all({name: units.parse(name, amount, measured=True) for name, amount in bare.items()})


def rough_span(seconds: float) -> str:
    """Return a duration in its two largest units, such as "2h 5m"."""
    whole = max(0, round(seconds))
    finest = next((smaller for larger, smaller in pairwise(SECONDS.values()) if whole >= larger), 1)
    return " ".join(span_parts(whole - whole % finest)) or "0s"


def seconds_until(time: str, now: datetime) -> float:
    return (datetime.fromisoformat(time) - now).total_seconds()


def estimate(reply: Document, now: datetime) -> str:
    if not reply["estimated_start"]:
        return "Its start cannot be estimated yet."
    local = datetime.fromisoformat(reply["estimated_start"]).astimezone()
    return f"It should start in {rough_span(seconds_until(reply['estimated_start'], now))}, at {local:%a %H:%M %Z}."


def date_and_time(instant: str) -> str:
    return f"{datetime.fromisoformat(instant).astimezone():%a %Y-%m-%d %H:%M %Z}"


def reason(found: Document) -> str:
    about = [f"policy {found['policy']}"] if found["policy"] else []
    nodes = f"{found['nodes']:,} nodes"
    about += [f"on {nodes}"] if found["nodes"] > 1 and nodes not in found["message"] else []
    message = in_local_zone(found["message"])
    return f"{message} ({', '.join(about)})" if about else message


def reasons_and_suggestions(reply: Document, body: Document) -> list[str]:
    """Return the reasons, warnings and suggestions of a check or a job. A suggestion repeats the rest of `body`."""
    lines = [f"  - {reason(cause)}" for cause in reply["reasons"]]
    lines += [f"Warning: {reason(warning)}" for warning in reply["warnings"]]
    lines += ["Ask instead for:"] if reply["suggestions"] else []
    if "sbatch" in body:
        for position, suggestion in enumerate(reply["suggestions"]):
            lines += ["Or for:"] if position else []
            lines += directives(suggestion["sbatch"])
        return lines
    kinds: dict[str, str] = {}
    for suggestion in reply["suggestions"]:
        kinds.setdefault(flags_of(body | {"sku": ""} | suggestion), suggestion["kind"])
    return lines + [f"  {flags}  # {kind}" for flags, kind in kinds.items()]


def request_summary(reply: Document) -> str:
    """Return the text that follows a verdict, such as ": 1 CPU, for 2h"."""
    parts = [amounts(reply["resources"]), f"for {rough_span(reply['duration'])}" if reply["duration"] else ""]
    return f": {', '.join(filter(None, parts))}" if any(parts) else ""


def answer(reply: Document, body: Document, now: datetime) -> list[str]:
    others = reply.get("slurm", {}).get("node_count", 1) - 1
    where = f"{reply['node']} and {others:,} more" if others else reply["node"]
    head = {
        "fits": f"Fits{request_summary(reply)}. It would start now on {where}.",
        "waits": f"Waits{request_summary(reply)}. {estimate(reply, now)}",
        "refused": f"Refused{request_summary(reply)}.",
    }
    if body.get("start_at"):
        when = date_and_time(body["start_at"])
        head["fits"] = f"Fits{request_summary(reply)}. It can be booked for {when} on {reply['node']}."
        head["waits"] = f"Not free on {when}{request_summary(reply)}.{_earliest(reply)}"
    return [head[reply["verdict"]], *reasons_and_suggestions(reply, body)]


def _earliest(reply: Document) -> str:
    start = reply["estimated_start"]
    return f" The earliest that can be booked is {date_and_time(start)}." if start else ""


def job(reply: Document, body: Document, now: datetime) -> list[str]:
    job_id = reply["id"]
    state = reply["state"]
    if reply.get("origin"):
        where = f" on {_nodes(reply)}" if reply["node"] else ""
        head = f"Job {job_id} is {state}{where}{request_summary(reply)}."
        head += f" It is {reply['origin_id']} of {reply['origin']}, and read-only here."
    elif state == "running":
        cards = f", card{'s' * (len(reply['cards']) > 1)} {_cards(reply)}" if reply["cards"] else ""
        verb = "runs" if reply["held_back_by"] is None else "is held back"
        head = f"Job {job_id} {verb} on {reply['node']}{cards}{request_summary(reply)}."
    elif state == "queued" and reply.get("start_at"):
        where = f" on {reply['holds']}" if reply["holds"] else ""
        head = f"Job {job_id} is booked{where} from {date_and_time(reply['start_at'])}{request_summary(reply)}."
        head += "" if reply["holds"] else " That cannot be kept as things stand."
    elif state == "queued":
        head = f"Job {job_id} waits at position {reply['position']}{request_summary(reply)}. {estimate(reply, now)}"
    else:
        head = f"Job {job_id} is {state}{request_summary(reply)}.{_earliest(reply)}"
        head += "" if reply["exit_status"] is None else f" Its exit status was {reply['exit_status']}."
    return [head, *reasons_and_suggestions(reply, body)]


def end_notice(reply: Document) -> str:
    last = [event["text"] for event in reply["events"] if event["kind"] == reply["state"]][-1:]
    return " ".join([f"Job {reply['id']} is {reply['state']}.", *last])


def idle_warning(reply: Document) -> Document | None:
    """Return the event with which a job was last warned of its idle cards."""
    return next((event for event in reversed(reply["events"]) if event["kind"] == "idle"), None)


def history(reply: Document) -> list[str]:
    times = (datetime.fromisoformat(event["at"]).astimezone() for event in reply["events"])
    events = zip(times, reply["events"], strict=True)
    return [f"  {at:%Y-%m-%d %H:%M:%S}  {event['kind']:9}  {in_local_zone(event['text'])}" for at, event in events]


def job_table(jobs: list[Document], now: datetime) -> list[str]:
    names = resources_in(jobs, "resources")
    head = ("ID", "USER", "STATE", "NODE", "CARDS", "TIER", *headings(names))
    rows = [
        (
            *(
                str(listed_job["id"]),
                listed_job["user"],
                listed_job["state"],
                _nodes(listed_job),
                _cards(listed_job),
            ),
            "" if listed_job["tier"] == "prod" else listed_job["tier"],
            *(
                _figure(name, listed_job["resources"][name]) if listed_job["resources"].get(name) else ""
                for name in names
            ),
            _timing(listed_job, now),
            "" if listed_job["exit_status"] is None else str(listed_job["exit_status"]),
            " ".join(filter(None, [listed_job.get("origin"), listed_job.get("origin_id")])),
            listed_job["name"],
            in_local_zone(listed_job["reasons"][0]["message"]) if listed_job["reasons"] else "",
        )
        for listed_job in jobs
    ]
    return table((*head, "TIME", "EXIT", "ORIGIN", "NAME", "REASON"), rows)


def _nodes(reply: Document) -> str:
    if reply["state"] == "queued" and reply.get("start_at"):
        return reply["holds"] or ""
    others = len(reply.get("nodes", ())) - 1
    return f"{reply['node']} +{others}" if others > 0 else reply["node"] or ""


def _timing(reply: Document, now: datetime) -> str:
    if reply["ended_at"]:
        return f"ended {rough_span(-seconds_until(reply['ended_at'], now))} ago"
    if reply["state"] == "queued" and reply.get("origin"):
        if any(reason["lasting"] for reason in reply["reasons"]):
            return "never starts"
        return f"waited {rough_span(-seconds_until(reply['submitted_at'], now))}"
    if reply["state"] == "queued" and reply.get("start_at"):
        return f"booked for {date_and_time(reply['start_at'])}"
    if reply["state"] == "queued":
        start = reply["estimated_start"]
        return f"#{reply['position']}" + (f", starts in {rough_span(seconds_until(start, now))}" if start else "")
    if reply["held_back_by"] is not None:
        return " by job ".join(["held back", *map(str, reply["held_back_by"][:1])])
    ran = -seconds_until(reply["started_at"], now)
    limit = f" of {rough_span(reply['duration'])}" if reply["duration"] else ""
    return rough_span(ran) + limit + (", idle" if reply["idle_since"] else "")


def node_table(nodes: list[Document]) -> list[str]:
    names = resources_in(nodes, "allocatable")
    models = ["CARDS"] if any(map(_card_models, nodes)) else []
    rows = [
        (
            node["name"],
            node["state"]
            + (f" ({node['drain_reason']})" if node.get("drain_reason") else "")
            + (", mirrored" if node["mirrored"] else ""),
            *(_available(node, name) for name in names),
            *([_card_models(node)] if models else []),
            " ".join(_notes(node)),
            " ".join(f"{key}={value}" for key, value in node["labels"].items()),
        )
        for node in nodes
    ]
    return table(
        ("NODE", "STATE", *(f"AVAILABLE {head}" for head in headings(names)), *models, "NOTES", "LABELS"), rows
    )


def _card_models(node: Document) -> str:
    cards = (
        CardType(int((card.get("memory_total") or 0) * units.GIB), card.get("model") or "") for card in node["cards"]
    )
    return ", ".join(f"{count} x {card}" for card, count in Counter(map(str, filter(None, cards))).items())


def _available(node: Document, name: str) -> str:
    if name not in node["allocatable"]:
        return ""
    return " of ".join(_rounded_down(name, node[field][name]) for field in ("available", "allocatable"))


def _rounded_down(name: str, bare: float) -> str:
    """Round down, so that a request for what is printed is admitted."""
    digits = 1 if name in units.SIZES and bare > 10 else 3
    return units.decimals(name, units.parse(name, bare, measured=True), digits, units.DOWN)


def _notes(node: Document) -> list[str]:
    unbooked = ",".join(str(card["index"]) for card in node["cards"] if card["unbooked"])
    absent = ",".join(map(str, node["absent_cards"]))
    outside = node["unavailable"]["used_outside"]
    notes = (
        "Stale." if node["stale"] and node["sources"] else "",
        *(
            f"Maintenance from {date_and_time(window['from'])} to {date_and_time(window['to'])}."
            for window in node.get("maintenance", [])[:1]
        ),
        f"Over by {amounts(node['over'])}." if any(node["over"].values()) else "",
        f"{amounts({'gpu': node['stranded_gpus']})} stranded." if node["stranded_gpus"] else "",
        f"In use without a job: card {unbooked}." if unbooked else "",
        f"Absent: card {absent}." if absent else "",
        f"Used outside jobs: {amounts(outside)}." if outside else "",
        "; ".join((node["error"] or "").splitlines()),
    )
    return [note for note in notes if note]


def resources_in(replies: list[Document], field: str) -> list[str]:
    return units.ordered({name for reply in replies for name in reply[field]})


def headings(names: list[str]) -> list[str]:
    return [
        (name.upper() if name in units.STANDARD else name) + (" (GiB)" if name in units.SIZES else "") for name in names
    ]


def _figure(name: str, bare: float) -> str:
    return units.figure(
        name, units.parse(name, round(bare, 1) if name in units.SIZES and bare > 10 else bare, measured=True)
    )


def _cards(reply: Document) -> str:
    return ",".join(map(str, reply["cards"]))

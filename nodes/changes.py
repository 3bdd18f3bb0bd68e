"""Says what the change log keeps of a node."""

import re
from datetime import UTC, datetime

from headroom.common import units
from headroom.core.changes.recording import Secret, State
from headroom.core.credentials import MASK, mask_url
from nodes.models import Node
from nodes.sources.registry import Source

_QUERY = re.compile(r"(?<=[?#]).+")


def node_state(node: Node) -> State:
    """Return what the change log keeps of a node: its settings, named and written as in the API."""
    state = {
        "name": node.name,
        "state": str(node.state),
        "drain_reason": node.drain_reason,
        "capacity": units.bare_all(node.capacity),
        "reserved": units.bare_all(node.reserved),
        "overcommit": node.overcommit,
        "overhead": units.bare_all(node.overhead),
        "labels": node.labels,
        "sources": [_source_state(source) for source in node.sources],
        "maintenance": [
            {"from": _instant(window.starts_at), "to": _instant(window.ends_at), "reason": window.reason}
            for window in node.windows
        ],
    }
    return state | {"declared": units.bare_all(node.declared)} if node.sources else state


def _source_state(source: Source) -> State:
    """Return a source with its URL's whole query masked, since a secret may be under a parameter of any name."""
    if "url" not in source:
        return dict(source)
    return {**source, "url": Secret(source["url"], _QUERY.sub(MASK, mask_url(source["url"])))}


def _instant(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")

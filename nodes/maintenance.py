"""Plans and cancels a node's maintenance. The windows are stored on the node, so they travel with its spec."""

from copy import copy
from dataclasses import asdict
from datetime import datetime
from typing import Any

from rest_framework import serializers

from headroom.core.consequences import ProposedChange
from headroom.core.errors import Invalid
from headroom.core.rest.serializers import InstantField, StrictSerializer
from nodes import generations, inventory
from nodes.models import MAX_REASON, Node
from nodes.records import MaintenanceWindow

MAX_WINDOWS = 100
"""A node has at most this many windows that are not over."""
KEPT_SECONDS = 30 * 86400
"""A window that has been over for this long is dropped when the next one is added."""


class WindowRequestSerializer(StrictSerializer):
    """A node starts no job that would run between `from` and `to`."""

    def get_fields(self) -> dict[str, Any]:
        return {
            "id": serializers.IntegerField(read_only=True),
            "from": InstantField(source="starts_at"),
            "to": InstantField(source="ends_at"),
            "reason": serializers.CharField(max_length=MAX_REASON, allow_blank=True, default=""),
        }


def proposed_change(*, node: Node, now: datetime, **window: Any) -> ProposedChange:
    """Return what `add_window` would write. It raises what that would."""
    after = copy(node)
    after.maintenance = _stored_with(node, _window(0, now=now, **window), now)
    return ProposedChange(saved=[after])


def add_window(*, node: Node, starts_at: datetime, ends_at: datetime, reason: str, now: datetime) -> MaintenanceWindow:
    """Add a window, or return the same one if the node has it already."""
    with generations.fleet_lock() as revision:
        node = Node.objects.filter(pk=node.pk).first() or node
        window = _window(revision, starts_at, ends_at, reason, now)
        for other in node.windows:
            if (other.starts_at, other.ends_at, other.reason) == (window.starts_at, window.ends_at, reason):
                return other
        inventory.change_node(node=node, maintenance=_stored_with(node, window, now))
        return window


def remove_windows(*, node: Node, window_id: int | None = None) -> list[MaintenanceWindow]:
    """Remove one window, or all of them, and return those that were removed."""
    with generations.fleet_lock():
        node = Node.objects.filter(pk=node.pk).first() or node
        removed = [window for window in node.windows if window_id in (None, window.id)]
        if removed:
            kept = [asdict(window) for window in node.windows if window not in removed]
            inventory.change_node(node=node, maintenance=kept)
        return removed


def _window(window_id: int, starts_at: datetime, ends_at: datetime, reason: str, now: datetime) -> MaintenanceWindow:
    if ends_at <= starts_at:
        cause = "before it begins" if ends_at < starts_at else "as soon as it begins"
        raise Invalid(f"This window ends {cause}. Give an end that is after its start.", attr="to")
    if ends_at <= now:
        raise Invalid("This window is already over: its end is in the past.", attr="to")
    return MaintenanceWindow(window_id, starts_at.timestamp(), ends_at.timestamp(), reason)


def _stored_with(node: Node, window: MaintenanceWindow, now: datetime) -> list[dict[str, Any]]:
    if node.mirrored:
        raise Invalid(f"{node.name} is only mirrored here. Plan its maintenance in the system that runs it.")
    if sum(other.ends_at > now.timestamp() for other in node.windows) >= MAX_WINDOWS:
        raise Invalid(f"{node.name} already has {MAX_WINDOWS} maintenance windows, which is the most.")
    kept = [other for other in node.windows if other.ends_at > now.timestamp() - KEPT_SECONDS]
    return [asdict(each) for each in sorted([*kept, window], key=lambda each: each.starts_at)]

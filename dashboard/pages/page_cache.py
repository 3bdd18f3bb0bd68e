"""Renders a page once for all the viewers who would see the same, when it is asked for often.

A change to any job, node or policy shows at once. Only measurements and relative times lag, by a few seconds.
"""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from dashboard.pages.refresh_budget import View, within_refresh_budget
from headroom.accounts.access import Caller
from headroom.core.web.rates import RateLimiter
from jobs.fleet_view import CacheVersion, FleetView, viewing

RENDER_INTERVAL = 4
"""A page in demand is rendered once in this many seconds."""
BURST = 5
"""A page is in demand after this many renderings in quick succession."""
MAX_PAGES = 64
MAX_BYTES = 2**20
"""A larger page is not kept."""


@dataclass(frozen=True)
class Rendering:
    content: bytes
    version: CacheVersion
    at: float


@dataclass
class CachedPage:
    """Holds the latest rendering of one address, for one class of viewers."""

    latest: Rendering | None = None
    rates: RateLimiter = field(
        default_factory=lambda: RateLimiter(1 / RENDER_INTERVAL, burst_seconds=BURST * RENDER_INTERVAL)
    )
    lock: threading.Lock = field(default_factory=threading.Lock)
    lagging_until: float = 0
    """Until then, samples come faster than the page is rendered, so nothing else need ask for a rendering."""

    def reusable(self, version: CacheVersion, now: float) -> Rendering | None:
        """Return the latest rendering, unless it is outdated or the page may be rendered again."""
        latest = self.latest
        if latest is None or latest.version.changes < version.changes or now - latest.at > 2 * RENDER_INTERVAL:
            return None
        # Counted apart, so that polling an unchanged page does not delay the next sample's showing.
        sampled = latest.version.readings < version.readings
        if not sampled and now < self.lagging_until:
            return latest
        if self.rates.admit(sampled, now=now):
            return None
        if sampled:
            self.lagging_until = now + RENDER_INTERVAL
        return latest


def same_user(fleet: FleetView, caller: Caller) -> Hashable:
    return caller.name


def same_policies(fleet: FleetView, caller: Caller) -> Hashable:
    """Group the viewers of a page that shows what they may ask for, and nothing else about them."""
    subject = fleet.subject(caller.name)
    return fleet.policies_about(subject), bool(subject.groups)


def cached_for(viewer_key: Callable[[FleetView, Caller], Hashable]) -> Callable[[View], View]:
    """Share a page among the viewers who have the same role and for whom `viewer_key` returns the same."""

    def decorate(view: View) -> View:
        render = within_refresh_budget(view)

        @wraps(view)
        def cached(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
            caller = Caller.of(request)
            # A whole page has the viewer's name and messages around it. A reply to htmx has neither.
            partial = bool(getattr(request, "htmx", False))
            if request.method != "GET" or (not partial and (caller.user or messages.get_messages(request))):
                return render(request, *args, **kwargs)
            now = time.monotonic()
            with viewing(timezone.now()) as fleet:
                version = fleet.version
                key = request.get_full_path(), partial, caller.role, viewer_key(fleet, caller)
                page = fleet.remember_while_loaded(key, CachedPage, limit=MAX_PAGES)
            before = page.latest
            if rendering := page.reusable(version, now):
                return HttpResponse(rendering.content)
            with page.lock:
                if page.latest and page.latest is not before and page.latest.version.changes >= version.changes:
                    return HttpResponse(page.latest.content)  # Another request rendered it while this one waited.
                response = render(request, *args, **kwargs)
                has_csrf_token = request.META.get("CSRF_COOKIE_NEEDS_UPDATE")
                if response.status_code == 200 and not has_csrf_token and len(response.content) <= MAX_BYTES:
                    page.latest = Rendering(response.content, version, now)
                return response

        return cached

    return decorate

"""Defines the WSGI application. Importing this module starts nothing."""

import gc
import os
import sys
import threading
from collections.abc import Iterable
from functools import cache, partial
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.core.wsgi import get_wsgi_application
from django.urls import reverse

from headroom.core.web.base_path import split_path

LARGE_BODY = 256 * 1024

_starting = threading.Lock()


def application(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Answer a request under a server other than `headroom web`. The first request starts the process's threads."""
    with _starting:
        handler = _start_standalone()
    split_path(environ)
    return handler(environ, start_response)


@cache
def _start_standalone() -> WSGIApplication:
    handler = start_application()
    from headroom.core.health import liveness

    liveness.run_periodic(liveness.report_web_liveness)
    liveness.run_every_second(liveness.report_web_liveness)
    return handler


def start_application() -> WSGIApplication:
    """Load Django, tune the interpreter and start refreshing the fleet cache. The caller reports the liveness."""
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "headroom.settings")
    handler = get_wsgi_application()
    from headroom.core.health import clock_steps, liveness
    from jobs.fleet_cache import keep_current

    reverse("healthz")  # Imports every view now, rather than during the first request.
    gc.freeze()  # All that is loaded by now stays, so the collector need not walk it again and again.
    gc.set_threshold(20_000)
    sys.setswitchinterval(0.001)  # Beside a page that is being rendered, a check waits this long after each query.
    clock_steps.watch_clock()
    liveness.run_every_second(keep_current)
    return partial(_respond, handler)


def _respond(handler: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """Call Django's handler without letting large bodies pile up in memory.

    Views keep their request and response in reference cycles, and the garbage collector counts objects, not bytes. So
    a response is emptied, and a large request first clears out earlier ones.
    """
    if int(environ.get("CONTENT_LENGTH") or 0) > LARGE_BODY:
        gc.collect(1)
    response: Any = handler(environ, start_response)
    if getattr(response, "streaming", True):  # A server's own file wrapper has no such attribute.
        return response
    # Closing here frees the database connection before the client has read anything, and a list is sent in one piece.
    response.close()
    content = response.content
    response.content = b""
    return [content]

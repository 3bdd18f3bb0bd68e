"""Serves Headroom under the path of HEADROOM_PUBLIC_URL, which the proxy passes on.

The path becomes WSGI's SCRIPT_NAME. So `request.path` and `reverse()` have it, and `request.path_info` does not.
"""

from collections.abc import Callable
from urllib.parse import urlsplit
from wsgiref.types import WSGIEnvironment

from django.conf import settings
from django.core.exceptions import MiddlewareNotUsed
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import get_script_prefix, set_script_prefix

from headroom.core.web.problems import problem

OUTSIDE = "headroom.outside_base_path"
"""This key of a request's environ is true if its path does not begin with the base path."""


def split_path(environ: WSGIEnvironment) -> None:
    """Move the base path from the start of PATH_INFO to SCRIPT_NAME."""
    if base := settings.BASE_PATH:
        path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        is_inside = path.startswith(f"{base}/")
        environ[OUTSIDE] = not is_inside and path != "/healthz"
        environ["SCRIPT_NAME"] = base if is_inside else ""
        environ["PATH_INFO"] = path.removeprefix(environ["SCRIPT_NAME"])


def keep_to_base_path(get_response: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    """Answer requests outside the base path, and keep cookies from the host's other applications."""
    if not settings.BASE_PATH:
        raise MiddlewareNotUsed
    root = f"{settings.BASE_PATH}/"

    def middleware(request: HttpRequest) -> HttpResponse:
        if request.path_info == settings.BASE_PATH and request.META.get(OUTSIDE):
            return HttpResponseRedirect(f"{root}?{request.GET.urlencode()}".removesuffix("?"))
        if request.META.get(OUTSIDE):
            # A redirect would go round for ever behind a proxy that strips the path.
            detail = f"Headroom is at {settings.PUBLIC_URL}/. If you asked for that, the proxy must pass the path on."
            return problem(request, 404, "not_found", detail)
        response = get_response(request)
        for cookie in response.cookies.values():
            cookie["path"] = root
        return response

    return middleware


def reverse_with_base_path() -> None:
    """Make `reverse()` include the base path in this thread, as Django does for the main thread and for requests."""
    set_script_prefix(settings.BASE_PATH)


def absolute_url(path: str, request: HttpRequest | None = None, *, address: str = "") -> str:
    """Return the full URL of a path from `reverse()`: at `address`, or else the public URL, or else the request's host.

    An `address` without a path of its own gets the base path. With none of the three, the path is returned.
    """
    if address and not urlsplit(address).path:
        address += settings.BASE_PATH
    if address := address or settings.PUBLIC_URL:
        return f"{address}/{path.removeprefix(get_script_prefix()).lstrip('/')}"
    return request.build_absolute_uri(path) if request else path

"""Defines the middleware that runs before every view."""

import time
from collections.abc import Callable

from django.conf import settings
from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse
from django.template.response import SimpleTemplateResponse
from django.urls import resolve
from django.utils.deprecation import MiddlewareMixin

from headroom.core.errors import HeadroomError
from headroom.core.health.clock_steps import follow_clock
from headroom.core.health.outages import is_outage, is_unreachable
from headroom.core.web.bodies import BODY_ERROR, MIB, limit_for
from headroom.core.web.problems import problem, unavailable
from headroom.core.web.rates import RateLimiter

View = Callable[[HttpRequest], HttpResponse]

# Plotly and the bars set styles inline. Only the admin's theme, which is built on Alpine, evaluates text.
CSP = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'; script-src 'self'"
)
ADMIN_CSP = f"{CSP} 'unsafe-eval'"
FRAMED_PATH = "/embed/"


def content_security_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        policy = ADMIN_CSP if request.path_info.startswith("/admin/") else CSP
        if request.path_info == FRAMED_PATH and settings.PUBLIC_READ and settings.FRAME_ORIGINS:
            policy = policy.replace("frame-ancestors 'none'", " ".join(["frame-ancestors", *settings.FRAME_ORIGINS]))
        response["Content-Security-Policy"] = policy
        return response

    return middleware


def reject_bad_requests(get_response: View) -> View:
    """Refuse what can be judged from a request's head, before its body is parsed or the database is asked."""

    def middleware(request: HttpRequest) -> HttpResponse:
        try:
            request.get_host()
        except DisallowedHost:
            detail = "Headroom does not answer to this host name. An operator can add it to HEADROOM_ALLOWED_HOSTS."
            return problem(request, 400, "unknown_host", detail)
        if settings.BEHIND_PROXY and (forwarded := request.META.get("HTTP_X_FORWARDED_FOR")):
            request.META["REMOTE_ADDR"] = forwarded.rpartition(",")[2].strip()  # The proxy's own entry is the last.
        if error := request.META.get(BODY_ERROR):
            return unread_body(request, error)
        if int(request.META.get("CONTENT_LENGTH") or 0) > (limit := limit_for(request.path_info)):
            return problem(request, 413, "too_large", f"The request is larger than the limit of {limit // MIB} MiB.")
        query = request.META.get("QUERY_STRING", "")
        if "\0" in request.path_info or "%00" in query:
            return problem(request, 400, "invalid", "The address holds a NUL character.")
        if is_unreachable():
            return unavailable(request)
        follow_clock()
        return get_response(request)

    return middleware


def unread_body(request: HttpRequest, error: Exception) -> HttpResponse:
    if isinstance(error, TimeoutError):
        return problem(request, 408, "timeout", "The request's body arrived too slowly, so nothing was done.")
    if is_outage(error):
        return problem(request, 503, "unavailable", "The server has no disk space left to receive a body this large.")
    return problem(request, 400, "invalid", "The request's body is malformed or incomplete.")


def limit_rate(get_response: View) -> View:
    """Count requests per token. One that has not yet been seen to be valid counts against its address."""
    if not settings.REQUESTS_PER_SECOND:
        return get_response
    rates = RateLimiter(settings.REQUESTS_PER_SECOND)

    def middleware(request: HttpRequest) -> HttpResponse:
        token = hash(request.META.get("HTTP_AUTHORIZATION"))
        client = token if token in rates else request.META.get("REMOTE_ADDR")
        if not rates.admit(client, now=time.monotonic()):
            detail = f"Too many requests. The limit is {settings.REQUESTS_PER_SECOND:g} a second."
            return problem(request, 429, "throttled", detail)
        response = get_response(request)
        if client != token and getattr(request, "auth", None):
            rates.refund(client)
            rates.admit(token, now=time.monotonic())
        return response

    return middleware


class DomainErrorMiddleware(MiddlewareMixin):
    """Shows a refusal that a page has no form for, such as a change to a node that has just been deleted."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return problem(request, error.status, error.code, error.detail) if isinstance(error, HeadroomError) else None


def call_api_directly(get_response: View) -> View:
    """Call an API view without the middleware that is listed later: the API has no sessions, forms or messages.

    That middleware would cost a heartbeat a tenth of its time. The view that other sites frame goes the same
    way, so that no cookie is ever read or set for it.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        if not request.path_info.startswith("/api/v1/") and request.path_info != FRAMED_PATH:
            return get_response(request)
        match = request.resolver_match = resolve(request.path_info)
        response = match.func(request, *match.args, **match.kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.render()
        if not response.streaming:
            response["Content-Length"] = len(response.content)
        return response

    return middleware

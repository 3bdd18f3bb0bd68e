"""Answers a request that went wrong outside any view: in the API's error shape, or else as a page."""

import sys
from http import HTTPStatus

from django.http import HttpRequest, HttpResponse, HttpResponsePermanentRedirect, JsonResponse
from django.template.loader import render_to_string
from django.urls import resolve, reverse
from django.views import defaults
from django.views.decorators.csrf import csrf_exempt

from headroom.core.health.outages import is_outage

FOR_PROGRAMS = ("/api/", "/healthz", "/metrics")


def problem(request: HttpRequest, status: int, code: str, detail: str) -> HttpResponse:
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    if request.path_info.startswith(FOR_PROGRAMS):
        errors = [{"code": code, "detail": detail, "attr": None}]
        return JsonResponse({"errors": errors}, status=status, headers=headers)
    context = {"status": status, "heading": HTTPStatus(status).phrase.capitalize(), "detail": detail}
    return HttpResponse(render_to_string("problem.html", context), status=status, headers=headers)


def unavailable(request: HttpRequest) -> HttpResponse:
    detail = "Headroom's database is unreachable, busy or out of space. Try again in a moment."
    return problem(request, 503, "unavailable", detail)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if request.path_info.startswith(FOR_PROGRAMS):
        return problem(request, 400, "invalid", "The request is malformed, or has too many fields.")
    return defaults.bad_request(request, exception)


def server_error(request: HttpRequest) -> HttpResponse:
    # Every unhandled error ends here, from a view or from middleware.
    if is_outage(sys.exception()):
        return unavailable(request)
    if request.path_info.startswith(FOR_PROGRAMS):
        return problem(request, 500, "error", "Headroom failed to answer. Its log says why.")
    return defaults.server_error(request)


@csrf_exempt
def unknown_api_path(request: HttpRequest) -> HttpResponse:
    if request.path_info.endswith("/") or resolve(f"{request.path_info}/").func is unknown_api_path:
        return problem(request, 404, "not_found", f"The API has no such path. {reverse('api-docs')} lists them all.")
    if request.method in ("GET", "HEAD"):
        return HttpResponsePermanentRedirect(request.get_full_path(force_append_slash=True))
    # A client would follow a redirect without its body, and take the list it gets for success.
    return problem(request, 404, "not_found", "This path needs a slash at its end.")

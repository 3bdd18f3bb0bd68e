"""Takes API requests past the middleware that only pages need, which would cost a heartbeat a tenth of its time."""

from django.http import HttpRequest, HttpResponse
from django.template.response import SimpleTemplateResponse
from django.urls import resolve

from headroom.core.web.middleware import FRAMED_PATH, View


def call_api_directly(get_response: View) -> View:
    """Call an API view without the middleware that is listed later: the API has no sessions, forms or messages.

    The view that other sites frame goes the same way, so that no cookie is ever read or set for it.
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

"""Brings somebody back to a form, with their text, after it was sent with an expired login or CSRF token.

1. The form is redirected, with its body, to the login page.
2. That page drops its secrets and carries the rest in a hidden field, so nothing is stored for an anonymous caller.
3. Once logged in, the text waits in the session for the page that it came from.
4. That page's view puts `pop_draft` into its form. Nothing is carried out until the form is sent again.
"""

import re
from dataclasses import astuple, dataclass
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

from django import forms
from django.conf import settings
from django.contrib import messages
from django.core import signing
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.urls import is_valid_path, reverse
from django.utils.deprecation import MiddlewareMixin
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.views import csrf

from headroom.core.credentials import mask_url
from headroom.core.forms.repeats import TOKEN_FIELD

Form = TypeVar("Form", bound=forms.BaseForm)

FIELD = SESSION_KEY = SALT = "unsent"
SECRET_FIELD = re.compile(r".*(password\d?|secret)|again|address|pasted")
"""Fields with these names are never kept. A file that is pasted for import may hold a password."""


@dataclass(frozen=True)
class FormDraft:
    """The input of a form that was submitted but not processed."""

    action: str
    """This is the path that the form was sent to."""
    text: str
    """This holds the form's fields as a query string."""
    had_secrets: bool

    @classmethod
    def of(cls, action: str, data: QueryDict) -> Self:
        kept = {}
        had_secrets = False
        for name, values in data.lists():
            if is_secret(name):
                had_secrets |= any(values)
            elif name != TOKEN_FIELD:
                kept[name] = [mask_url(value) for value in values] if name.endswith("url") else values
                had_secrets |= kept[name] != values
        return cls(action, urlencode(kept, doseq=True), had_secrets)

    @classmethod
    def from_request(cls, request: HttpRequest) -> Self | None:
        """Return the form that a request to the login page brings: as its own body, or in the hidden field."""
        if request.method != "POST" or not from_own_page(request):
            return None
        if FIELD in request.POST:
            try:
                return cls(*signing.loads(request.POST[FIELD], salt=SALT))
            except signing.BadSignature:
                return None
        action = request.GET.get(FIELD)
        return cls.of(action, request.POST) if action and action != request.path else None

    @property
    def signed(self) -> str:
        return signing.dumps(astuple(self), salt=SALT, compress=True)

    def keep(self, request: HttpRequest) -> None:
        """Keep the text for the next page that this logged-in user opens."""
        request.session[SESSION_KEY] = astuple(self)

    def save_in_session(self, request: HttpRequest, notice: str) -> None:
        """Keep the text, and tell the user why the form is back."""
        self.keep(request)
        again = " Passwords and other secrets were not kept: type them again." if self.had_secrets else ""
        messages.warning(request, notice + again)


def is_secret(name: str) -> bool:
    return bool(SECRET_FIELD.fullmatch(name)) and name != "usable_password"


def pop_draft(request: HttpRequest, *actions: str) -> QueryDict | None:
    """Remove the session's draft, and return its fields if it belongs to one of `actions`, or else to this path."""
    if request.method != "GET" or _is_background(request) or SESSION_KEY not in request.session:
        return None
    draft = FormDraft(*request.session.pop(SESSION_KEY))
    return QueryDict(draft.text) if draft.action in (actions or [request.path]) else None


def prefill(form: forms.BaseForm, draft: QueryDict | None) -> None:
    """Make an unbound form show a draft's fields."""
    if draft is None:
        return
    for name, field in form.fields.items():
        if not is_secret(name):
            form.initial[name] = field.widget.value_from_datadict(draft, {}, form.add_prefix(name))


def form_for(request: HttpRequest, form_class: type[Form], **options: Any) -> Form:
    """Return the form bound to what was posted, or else unbound and showing any draft that waits for this page."""
    form = form_class(request.POST or None, **options)
    prefill(form, pop_draft(request))
    return form


def from_own_page(request: HttpRequest) -> bool:
    """Return whether a request may be from one of Headroom's pages. No other website may fill in a form."""
    origin = request.headers.get("Origin") or request.headers.get("Referer")
    return origin is None or _is_own(request, origin)


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a form whose token has expired, as it does when its user logs in again in another tab."""
    # A proxy that is set up wrongly fails every form, and the first operator has no login to come back through.
    cannot_retry = (
        reason.startswith(("Origin", "Referer")) or getattr(request.resolver_match, "url_name", "") == "setup"
    )
    cookieless = request.path == reverse("login") and settings.CSRF_COOKIE_NAME not in request.COOKIES
    if _is_form(request) and not (cannot_retry or cookieless):
        return _to_login(request)
    return csrf.csrf_failure(request, reason)


class FormDraftMiddleware(MiddlewareMixin):
    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        needs_login = response.status_code == 302 and _asks_for_login(response["Location"])
        # A login that succeeds may itself lead on to the admin's login address.
        if needs_login and _is_form(request) and not request.user.is_authenticated:
            return _to_login(request)
        if response.status_code == 405 and request.method == "GET" and _expects_page(request):
            # A login sends the browser on to the address that it asked for, which may be one that only takes forms.
            return HttpResponseRedirect(settings.BASE_PATH + _page_above(request.path_info))
        return response


def _is_background(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers


def _is_form(request: HttpRequest) -> bool:
    if request.method != "POST" or _is_background(request):
        return False
    return TOKEN_FIELD in request.POST and from_own_page(request)


def _is_own(request: HttpRequest, url: str) -> bool:
    hosts = {request.get_host(), urlsplit(settings.PUBLIC_URL).netloc}
    return "://" in url and url_has_allowed_host_and_scheme(url, hosts)


def _asks_for_login(location: str) -> bool:
    return location.startswith((f"{reverse('login')}?next=", f"{reverse('admin:login')}?next="))


def _expects_page(request: HttpRequest) -> bool:
    if request.path_info.startswith("/api/"):
        return False
    return "text/html" in request.headers.get("Accept", "") or SESSION_KEY in request.session


def _to_login(request: HttpRequest) -> HttpResponse:
    referer = request.headers.get("Referer", "")
    page = request.get_full_path()
    if request.path == reverse("login"):
        page = request.POST.get("next", "")
    elif _is_own(request, referer):
        page = urlsplit(referer)._replace(scheme="", netloc="").geturl()
    query = urlencode({"next": page, FIELD: request.path})
    return HttpResponseRedirect(f"{reverse('login')}?{query}", preserve_request=True)


def _page_above(path: str) -> str:
    while path != "/":
        path = path.rstrip("/").rpartition("/")[0] + "/"
        if is_valid_path(path):
            break
    return path

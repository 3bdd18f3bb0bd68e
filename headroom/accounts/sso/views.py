"""Serves the way to the provider and back, and the pages on which people link an identity to their account."""

from collections.abc import Callable
from dataclasses import astuple
from functools import wraps
from typing import Any, cast

from django.conf import settings
from django.contrib import auth, messages
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils.http import urlencode
from django.views.decorators.cache import never_cache

from headroom.accounts.access import AccessLevel, requires
from headroom.accounts.invitations import links
from headroom.accounts.models import Identity, User
from headroom.accounts.sso import identities, provider
from headroom.accounts.users import BACKEND
from headroom.accounts.views import EXPIRED_NOTICE, Login
from headroom.core.changes.authors import Via, acting
from headroom.core.errors import HeadroomError
from headroom.core.forms.drafts import FormDraft

OFFER = "identity to link"
"""The session keeps an identity under this key, from the provider's answer until its holder agrees to the link."""
PAGE_OF_PURPOSE = {"account": "sso_account", "invitation": "invitation"}


def if_turned_on(view: Callable[[HttpRequest], HttpResponse]) -> Callable[[HttpRequest], HttpResponse]:
    @never_cache
    @wraps(view)
    def guarded(request: HttpRequest) -> HttpResponse:
        if not settings.OIDC:
            raise Http404
        return view(request)

    return guarded


@if_turned_on
def start(request: HttpRequest) -> HttpResponse:
    draft = FormDraft.from_request(request)
    errand = {
        "purpose": request.GET.get("for") if request.GET.get("for") in PAGE_OF_PURPOSE else None,
        "next": Login(request=request).get_redirect_url(),
        "draft": draft and astuple(draft),
    }
    try:
        address = provider.begin(request, errand)
    except HeadroomError as error:
        return _failed(request, errand, error.detail)
    if request.method == "POST":  # The policy `form-action 'self'` lets no form redirect to the provider.
        return render(request, "accounts/sso/leaving.html", {"address": address})
    return HttpResponseRedirect(address)


@if_turned_on
def callback(request: HttpRequest) -> HttpResponse:
    errand = provider.errand_of(request)
    if errand is None:
        if request.user.is_authenticated:  # The browser's Back button leads here.
            return redirect(settings.LOGIN_REDIRECT_URL)
        if "error" in request.GET:  # Some providers leave the state out of a refusal.
            return _failed(request, {}, provider.REFUSED)
        return _failed(request, {}, "That sign-in has expired, or began in another browser. Try again.")
    try:
        claimed = provider.finish(request)
        if errand["purpose"]:
            return _offer_link(request, claimed, errand)
        user = identities.sign_in(claimed)
    except HeadroomError as error:
        return _failed(request, errand, error.detail)
    if user is None:
        return redirect("sso_waiting")
    auth.login(request, user, BACKEND)
    if errand["draft"]:
        FormDraft(*errand["draft"]).save_in_session(request, EXPIRED_NOTICE)
    return HttpResponseRedirect(errand["next"] or reverse(settings.LOGIN_REDIRECT_URL))


@if_turned_on
def waiting(request: HttpRequest) -> HttpResponse:
    return render(request, "accounts/sso/waiting.html")


@if_turned_on
def confirm_link(request: HttpRequest) -> HttpResponse:
    """Ask before linking, because another website can send a browser through the provider unnoticed."""
    offer = request.session.get(OFFER)
    user = offer and _account_to_link(request, offer["purpose"])
    if not offer or not user or user.pk != offer["user"]:
        return redirect("sso_account")
    claimed = Identity(**offer["identity"])
    if request.method != "POST" or request.POST.get("subject") != claimed.subject:
        return render(request, "accounts/sso/confirm.html", {"identity": claimed, "account": user})
    del request.session[OFFER]
    try:
        with transaction.atomic(), acting(user=user.username, via=Via.SIGN_ON):
            if offer["purpose"] == "invitation":
                links.spend(request.session)
            identities.link(claimed, user)
    except HeadroomError as error:
        return _failed(request, offer, error.detail)
    auth.login(request, user, BACKEND)
    messages.success(request, f"Single sign-on as {claimed} now opens your account, {user}.")
    return redirect("sso_account" if offer["purpose"] == "account" else settings.LOGIN_REDIRECT_URL)


@requires(AccessLevel.VIEW)
@if_turned_on
def account(request: HttpRequest) -> HttpResponse:
    user = cast(User, request.user)
    if request.method == "POST":
        if user.has_usable_password():
            identities.remove(user.identities.all())
            messages.success(request, "Single sign-on no longer opens your account.")
        else:
            messages.error(request, "You have no password, so this is your only way in. Ask an operator for one.")
        return redirect("sso_account")
    return render(request, "accounts/sso/account.html", {"identities": user.identities.order_by("pk")})


def _offer_link(request: HttpRequest, claimed: Identity, errand: dict[str, Any]) -> HttpResponse:
    user = _account_to_link(request, errand["purpose"])
    if user is None:
        return redirect(PAGE_OF_PURPOSE[errand["purpose"]])
    fields = {name: getattr(claimed, name) for name in ("issuer", "subject", *identities.CLAIMED)}
    request.session[OFFER] = {"purpose": errand["purpose"], "user": user.pk, "identity": fields}
    return redirect("sso_confirm")


def _account_to_link(request: HttpRequest, purpose: str) -> User | None:
    if purpose == "invitation":
        return links.invited_user(request.session)
    return request.user if request.user.is_authenticated else None


def _failed(request: HttpRequest, errand: dict[str, Any], message: str) -> HttpResponse:
    """Go back to the page that the sign-in began on."""
    messages.error(request, message)
    query = f"?{urlencode({'next': errand['next']})}" if errand.get("next") else ""
    return HttpResponseRedirect(reverse(PAGE_OF_PURPOSE.get(errand.get("purpose", ""), "login")) + query)

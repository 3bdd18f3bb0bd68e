"""Talks to the provider through Authlib: discovery, then the code flow with PKCE, state and nonce.

Authlib checks the ID token's signature, issuer, audience, nonce and times. Nothing is kept between sign-ins, so the
provider's new keys work at once. Authlib is imported on first use, because most sites have no provider.
"""

import logging
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from headroom.accounts.models import Identity
from headroom.accounts.sso.config import DISCOVERY_PATH, ProviderSettings
from headroom.core.errors import HeadroomError
from headroom.core.web.base_path import absolute_url

TIMEOUT_SECONDS = 5
REFUSED = "Single sign-on was cancelled, or the provider refused it."

log = logging.getLogger(__name__)


class SignOnFailed(HeadroomError):
    """The provider did not answer, refused, or gave an answer that cannot be trusted."""


def provider_settings() -> ProviderSettings:
    assert settings.OIDC
    return settings.OIDC


def begin(request: HttpRequest, errand: dict[str, Any]) -> str:
    """Return the provider's login address. `errand` waits in the session for the browser to come back."""
    client = _client()
    callback = absolute_url(reverse("sso_callback"), request)
    with _plain_errors():
        attempt = client.create_authorization_url(callback)
    client.save_authorize_data(request, redirect_uri=callback, errand=errand, **attempt)
    return attempt["url"]


def errand_of(request: HttpRequest) -> dict[str, Any] | None:
    """Return what `begin` was given, or None if this browser began no such sign-in or has finished it."""
    attempt = _client().framework.get_state_data(request.session, request.GET.get("state"))
    return attempt["errand"] if attempt else None


def finish(request: HttpRequest) -> Identity:
    """Return the identity that the provider vouches for, unsaved."""
    client = _client()
    with _plain_errors():
        metadata = client.load_server_metadata()
        if "client_secret_basic" not in metadata.get("token_endpoint_auth_methods_supported", ["client_secret_basic"]):
            client.client_kwargs["token_endpoint_auth_method"] = "client_secret_post"
        token = client.authorize_access_token(request)
        # Without an ID token Authlib checks nothing, and `userinfo` would be whatever the answer holds.
        if not token.get("id_token"):
            raise ValueError("The answer has no ID token.")
        # Many providers give the address and the groups only here.
        details = client.userinfo(token=token) if metadata.get("userinfo_endpoint") else {}
        return _identity(token["userinfo"], details)


def _client() -> Any:
    from authlib.integrations.django_client import OAuth

    provider = provider_settings()
    options = {"scope": " ".join(provider.scopes), "code_challenge_method": "S256", "default_timeout": TIMEOUT_SECONDS}
    return OAuth().register(
        "provider",
        client_id=provider.client_id,
        client_secret=provider.client_secret,
        server_metadata_url=provider.issuer + DISCOVERY_PATH,
        client_kwargs=options,
    )


@contextmanager
def _plain_errors() -> Iterator[None]:
    from authlib.integrations.base_client import OAuthError
    from requests import ConnectionError, Timeout

    try:
        yield
    except Exception as error:  # A malformed answer can raise anything in the library.
        cause = _text(str(error).replace(provider_settings().client_secret, "***"), 300).rstrip(".: ")
        log.warning("Single sign-on failed: %s: %s", type(error).__name__, cause)
        if isinstance(error, ConnectionError | Timeout):
            raise SignOnFailed("The single sign-on provider does not answer. Try again later.") from None
        if isinstance(error, OAuthError) and error.error == "access_denied":
            raise SignOnFailed(REFUSED) from None
        if isinstance(error, OAuthError):
            raise SignOnFailed(f"Single sign-on failed ({cause}). If it happens again, tell an operator.") from None
        raise SignOnFailed("The single sign-on provider’s answer could not be used. Headroom’s log says why.") from None


def _identity(signed: Mapping[str, Any], details: Mapping[str, Any]) -> Identity:
    provider = provider_settings()
    subject = signed["sub"]
    if not subject or subject != _text(subject, 255):
        raise ValueError("The subject is not 1 to 255 printable characters.")
    claims = {**details, **signed}
    # An address and the word that it is verified must come from the same answer.
    mail = next((each for each in (signed, details) if "email" in each and "email_verified" in each), None)
    email = _text((mail or claims).get("email"), 254)
    groups = _claim(claims, provider.groups_claim)
    return Identity(
        issuer=signed["iss"],
        subject=subject,
        username=unicodedata.normalize("NFKC", _text(_claim(claims, provider.username_claim), 150) or email)[:150],
        full_name=_text(claims.get("name"), 150),
        email=email,
        email_verified=mail is not None and mail["email_verified"] in (True, "true"),
        groups=[
            name for name in (groups if isinstance(groups, list) else [groups]) if name and name == _text(name, 500)
        ],
    )


def _claim(claims: Mapping[str, Any], name: str) -> Any:
    """Return the claim of that name, or else follow its dots, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, inner = name.partition(".")
    return _claim(claims[outer], inner) if isinstance(claims.get(outer), dict) else None


def _text(value: Any, longest: int) -> str:
    text = value[:longest] if isinstance(value, str) else ""
    return "".join(character if character.isprintable() else " " for character in text)

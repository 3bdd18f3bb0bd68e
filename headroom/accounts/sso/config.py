"""Reads the settings of single sign-on. It runs before Django starts, and does not ask the provider."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from headroom.core import environment as env

REQUIRED = ("HEADROOM_OIDC_ISSUER", "HEADROOM_OIDC_CLIENT_ID", "HEADROOM_OIDC_CLIENT_SECRET")
DISCOVERY_PATH = "/.well-known/openid-configuration"
LOOPBACK = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class ProviderSettings:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    scopes: list[str]
    username_claim: str
    groups_claim: str
    allowed_domains: list[str]
    allowed_groups: list[str]
    operator_groups: list[str]
    followed_groups: list[tuple[str, str]]
    """Each pair is a group of the provider, or `*` for all, and its name in Headroom, or nothing for the same."""

    def local_groups(self, claimed: Iterable[str]) -> list[str]:
        """Return the groups in Headroom that follow from these groups of the provider."""
        return [ours or name for name in claimed for theirs, ours in self.followed_groups if theirs in (name, "*")]


def read_provider() -> ProviderSettings | None:
    """Return the settings, or None if single sign-on is off."""
    missing = [name for name in REQUIRED if not env.text(name)]
    if len(missing) == len(REQUIRED):
        return None
    if missing:
        raise ImproperlyConfigured(f"Single sign-on also needs {' and '.join(missing)}.")
    issuer = env.url("HEADROOM_OIDC_ISSUER", "https", "http").removesuffix(DISCOVERY_PATH).rstrip("/")
    if issuer.startswith("http:") and urlsplit(issuer).hostname not in LOOPBACK:
        raise ImproperlyConfigured("HEADROOM_OIDC_ISSUER must start with https://, unless it is on this machine.")
    return ProviderSettings(
        issuer=issuer,
        client_id=env.text("HEADROOM_OIDC_CLIENT_ID"),
        client_secret=env.text("HEADROOM_OIDC_CLIENT_SECRET"),
        scopes=list(dict.fromkeys(["openid", *(env.words("HEADROOM_OIDC_SCOPES") or ["profile", "email"])])),
        username_claim=env.text("HEADROOM_OIDC_USERNAME_CLAIM", "preferred_username"),
        groups_claim=env.text("HEADROOM_OIDC_GROUPS_CLAIM", "groups"),
        allowed_domains=[domain.lower().removeprefix("@") for domain in env.words("HEADROOM_OIDC_ALLOWED_DOMAINS")],
        allowed_groups=_names("HEADROOM_OIDC_ALLOWED_GROUPS"),
        operator_groups=_names("HEADROOM_OIDC_OPERATOR_GROUPS"),
        followed_groups=[_renaming(entry) for entry in _names("HEADROOM_OIDC_GROUPS")],
    )


def _names(setting: str) -> list[str]:
    """Split at commas only, because a group's name may hold spaces."""
    return [name.strip() for name in env.text(setting).split(",") if name.strip()]


def _renaming(entry: str) -> tuple[str, str]:
    theirs, _, ours = entry.partition("=")
    return theirs.strip(), ours.strip()
